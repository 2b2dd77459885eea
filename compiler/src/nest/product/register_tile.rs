//! Chooses a product's vector axis and the tile of sums that stays in registers, by estimated cycles.
//!
//! One loop serves three forms. Along an axis of the result where one operand is constant, that
//! operand is broadcast; along a batch axis both are vectors; along a summed axis both are vectors
//! too, and the lanes of each sum are added up at the end.

use graphc_ir::types::Axes;
use smallvec::SmallVec;

use super::shape::Shape;
use crate::nest::analysis;
use crate::nest::body::CACHE_WAY_BYTES;
use crate::nest::tiling::even_part;
use crate::target::{Architecture, Core};

#[derive(Clone, Debug)]
pub struct RegisterTile {
    pub vector: usize,
    /// The operand of which a panel stays in cache while the other passes by.
    pub resident: usize,
    /// For every axis, in elements.
    pub extents: Axes<usize>,
    cycles: f64,
}

/// One of the tile's three axes, in vectors or in rows.
#[derive(Clone, Copy)]
struct Edge {
    extent: usize,
    size: usize,
    varies: [bool; 2],
}

impl Edge {
    /// The sizes of the whole parts and of the remainder, each with how many there are.
    fn parts(self) -> impl Iterator<Item = (usize, usize)> {
        let parts = [(self.size, self.extent / self.size), (self.extent % self.size, 1)];
        parts.into_iter().filter(|&(size, count)| size > 0 && count > 0)
    }
}

impl RegisterTile {
    pub fn choose(shape: &Shape) -> Self {
        let tiles = (0..shape.extents.len()).rev().filter_map(|axis| Self::along(shape, axis));
        tiles.min_by(|a, b| a.cycles.total_cmp(&b.cycles)).expect("a product has a depth axis")
    }

    pub fn along(shape: &Shape, vector: usize) -> Option<Self> {
        let resident = resident(shape, vector);
        let lanes = shape.format.lanes();
        let rows = row_axes(shape, vector, resident);
        let edge = |axis: Option<usize>, unit: usize| Edge {
            extent: axis.map_or(1, |axis| shape.extents[axis].div_ceil(unit)),
            size: 1,
            varies: [0, 1].map(|side| axis.is_some_and(|axis| shape.varies(side, axis))),
        };
        let mut edges = [edge(Some(vector), lanes), edge(rows[0], 1), edge(rows[1], 1)];
        let model = Model::new(shape, vector, resident, rows[0]);
        let room = shape.format.registers() - 2;
        let most_vectors = if shape.format.overwrites_factor() { 2 } else { 8 };
        let widest = if shape.is_free(vector) { edges[0].extent.min(most_vectors) } else { 1 };
        let mut best: Option<(f64, [usize; 3])> = None;
        for wide in 1..=widest {
            for first in (1..=edges[1].extent.min(room / wide)).rev() {
                let most = edges[2].extent.min(room / wide / first);
                for second in [1, even_part(edges[2].extent, most), most, most.max(2) - 1] {
                    let sizes = [wide, first, second];
                    edges.iter_mut().zip(sizes).for_each(|(edge, size)| edge.size = size);
                    // On a tie the wider wins, which reads a panel as it lies.
                    if let Some(cycles) = model.cycles(edges)
                        && best.is_none_or(|(least, [before, ..])| {
                            cycles < least * if wide > before { 1.0 + 1e-9 } else { 1.0 }
                        })
                    {
                        best = Some((cycles, sizes));
                    }
                }
            }
        }
        let (cycles, [wide, first, second]) = best?;
        let mut extents = Axes::from_elem(1, shape.extents.len());
        extents[vector] = shape.extents[vector].min(wide * lanes);
        let mut repeats = shape.extents.iter().map(|&n| n as f64).product::<f64>();
        repeats /= shape.extents[vector] as f64;
        for (axis, size) in rows.into_iter().zip([first, second]) {
            if let Some(axis) = axis {
                extents[axis] = size;
                repeats /= shape.extents[axis] as f64;
            }
        }
        let cycles = cycles * repeats + packing_cycles(shape, vector, resident);
        Some(Self { vector, resident, extents, cycles: cycles + result_cycles(shape, vector) })
    }
}

/// Whether an operand has to be rearranged before it can be read in vectors.
pub fn is_scattered(shape: &Shape, side: usize, vector: usize) -> bool {
    shape.format.lanes() > 1 && !matches!(shape.stride(side, vector), 0 | 1)
}

fn resident(shape: &Shape, vector: usize) -> usize {
    let merit = |side: usize| {
        let smallness = usize::MAX - shape.elements(side, &shape.extents);
        (shape.varies(side, vector), is_scattered(shape, side, vector), smallness)
    };
    usize::from(merit(1) >= merit(0))
}

/// The other axes of the result that the tile may span, inner first.
fn row_axes(shape: &Shape, vector: usize, resident: usize) -> [Option<usize>; 2] {
    let others = || shape.free().rev().filter(move |&axis| axis != vector);
    let sharing = |side: usize| others().filter(move |&axis| !shape.varies(side, axis));
    let both_are_vectors = shape.varies(1 - resident, vector);
    let first = sharing(resident).take(1);
    let second = sharing(1 - resident).take(usize::from(both_are_vectors));
    let mut axes = SmallVec::<[usize; 8]>::new();
    for axis in first.chain(second).chain(sharing(resident)).chain(others()) {
        if !axes.contains(&axis) {
            axes.push(axis);
        }
    }
    [axes.first().copied(), axes.get(1).copied()]
}

/// What the inner loop costs.
struct Model {
    core: Core,
    registers: usize,
    /// Whether a multiply-add can read a vector, and an element, from memory.
    folds_loads: bool,
    folds_broadcasts: bool,
    /// The cycles that a load of each operand keeps the cache busy.
    load: [f64; 2],
    /// Whether each operand is read in vectors.
    is_vector: [bool; 2],
    /// The most rows that the cache can hold a line of each.
    most_rows: usize,
    /// How many steps a tile's sums take.
    steps: f64,
}

impl Model {
    fn new(shape: &Shape, vector: usize, resident: usize, row: Option<usize>) -> Self {
        let (format, passing) = (shape.format, 1 - resident);
        let core = format.architecture.core();
        let is_vector = [0, 1].map(|side| shape.varies(side, vector));
        let load = [0, 1].map(|side| match side == passing && is_scattered(shape, side, vector) {
            true => format.lanes() as f64,
            false if is_vector[side] => core.load,
            false => core.broadcast,
        });
        let pitch =
            row.map_or(0, |row| shape.stride(passing, row).unsigned_abs() * shape.ty.bytes());
        let crowded = pitch > 0 && pitch.is_multiple_of(CACHE_WAY_BYTES);
        let unit = if shape.is_free(vector) { 1 } else { format.lanes() };
        Self {
            core,
            // Unless it is added in place, the product needs a register of its own.
            registers: format.registers()
                - usize::from(!format.has_fma() || format.overwrites_factor()),
            folds_loads: format.architecture == Architecture::X86,
            folds_broadcasts: format.is_avx512(),
            load,
            is_vector,
            most_rows: if crowded { 8 } else { usize::MAX },
            steps: (shape.points(shape.depth()) / unit).max(1) as f64,
        }
    }

    /// The cycles that one step of every tile takes, unless a tile overflows the registers.
    fn cycles(&self, edges: [Edge; 3]) -> Option<f64> {
        let loads = |sizes: [usize; 3]| {
            [0, 1].map(|side| (0..3).filter(|&i| edges[i].varies[side]).map(|i| sizes[i]).product())
        };
        let sizes = edges.map(|edge| edge.size);
        let [left, right]: [usize; 2] = loads(sizes);
        let rows = sizes[1] * sizes[2];
        if sizes[0] * rows + left.min(right) + 1 > self.registers || rows > self.most_rows {
            return None;
        }
        let (mut cycles, mut shapes) = (0.0, 0);
        for (wide, wide_count) in edges[0].parts() {
            for (first, first_count) in edges[1].parts() {
                for (second, second_count) in edges[2].parts() {
                    let step = self.step(wide * first * second, loads([wide, first, second]));
                    cycles += step * (wide_count * first_count * second_count) as f64;
                    shapes += 1;
                }
            }
        }
        // Each shape of tile is more code to compile and to fetch.
        Some(cycles * (1.0 + 0.005 * f64::from(shapes)))
    }

    fn step(&self, sums: usize, loads: [usize; 2]) -> f64 {
        let separate = |side: usize| {
            let folds = self.folds_loads
                && loads[side] == sums
                && (self.is_vector[side] || self.folds_broadcasts);
            if folds { 0 } else { loads[side] }
        };
        let arithmetic = (sums as f64 / self.core.multiply_adds as f64).max(1.0);
        let memory = loads[0] as f64 * self.load[0] + loads[1] as f64 * self.load[1];
        let issue = (sums + separate(0) + separate(1) + 1) as f64 / self.core.instructions;
        arithmetic.max(memory).max(issue) + 0.15 * memory + 0.2 + 16.0 / self.steps
    }
}

fn packing_cycles(shape: &Shape, vector: usize, resident: usize) -> f64 {
    if !is_scattered(shape, resident, vector) {
        return 0.0;
    }
    let (extent, lanes) = (shape.extents[vector], shape.format.lanes());
    let vectors = shape.elements(resident, &shape.extents) / extent * extent.div_ceil(lanes);
    vectors as f64 * rearranging_cycles(shape, &shape.operands[resident].strides, vector)
}

/// The cycles to make one vector along `vector` from an access that does not run along it.
fn rearranging_cycles(shape: &Shape, strides: &[isize], vector: usize) -> f64 {
    let lanes = shape.format.lanes() as f64;
    let run = strides.iter().position(|&stride| stride == 1).map_or(0, |axis| shape.extents[axis]);
    let piecemeal = lanes.min(shape.extents[vector] as f64).min(2.0 * strides[vector].abs() as f64);
    1.0 + if run >= 4 { piecemeal.min(lanes / 3.0) } else { piecemeal }
}

/// The cycles from the sums to the stores.
fn result_cycles(shape: &Shape, vector: usize) -> f64 {
    let (results, lanes) = (shape.points(shape.free()), shape.format.lanes());
    let body = analysis::size(shape.nest) as f64 / 2.0 + 1.0;
    if !shape.is_free(vector) {
        return results as f64 * (3.0 + body / lanes as f64);
    }
    let extent = shape.extents[vector];
    let vectors = (results / extent * extent.div_ceil(lanes)) as f64;
    match shape.nest.stores.iter().find(|store| store.access.strides[vector] != 1) {
        None => vectors * body,
        Some(store) => {
            vectors * (body + 2.0 + rearranging_cycles(shape, &store.access.strides, vector))
        }
    }
}
