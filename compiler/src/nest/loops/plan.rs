//! Chooses the vector axis, the tile and the loop order of a nest that has no product.

use graphc_ir::DType;
use graphc_ir::types::Axes;

use crate::form::{Mode, Nest};
use crate::nest::analysis::{self, AxisSet, contains};
use crate::nest::tiling::even_part;
use crate::vector::{Format, Ty, Width};

/// A tile holds copies of the body up to about this many instructions.
const TILE_INSTRUCTIONS: usize = 40;
/// A short row is written out whole, so that what depends only on its columns leaves the loops.
const ROW_INSTRUCTIONS: usize = 160;
/// Copies of a longer body are interleaved, up to so many instructions in all.
const SHORT_BODY: usize = 16;
const ABREAST_INSTRUCTIONS: usize = 1000;
/// A running sum longer than this is kept in `f64`, which vectors of `f32` cannot hold.
const SHORT_RUNNING_SUM: usize = 256;
/// The narrowest strip that is worth transposing.
const TRANSPOSED_STRIP: usize = 4;

pub struct Plan {
    pub vector: Option<usize>,
    /// The axis along which some loads run, which are read in blocks and transposed.
    pub across: Option<usize>,
    pub tile: Axes<usize>,
    /// How many of a tile's vectors are computed side by side.
    pub abreast: usize,
    /// Outermost first. The axes that are reduced or summed along come last.
    pub order: Axes<usize>,
}

pub fn has_vector_axis(nest: &Nest, float: Ty) -> bool {
    let sequential = analysis::sequential_axes(nest, float);
    let long_sum = nest.running_axis().is_some_and(|axis| nest.extents[axis] > SHORT_RUNNING_SUM);
    // A lookup that moves along rows is not worth vectors that run down the columns.
    let along_rows =
        |axis: usize| nest.stores.iter().any(|store| store.access.strides[axis].abs() <= 1);
    let is_lookup = nest.reaches().iter().any(|reach| reach.indirect.is_some());
    let suits = |axis| !contains(sequential, axis) && (!is_lookup || along_rows(axis));
    !long_sum && (0..nest.extents.len()).any(suits)
}

impl Plan {
    pub fn new(nest: &Nest, format: Format) -> Self {
        let reduced = analysis::reduced_axes(nest);
        let vector = match format.width {
            Width::Scalar => None,
            Width::Narrow(float) | Width::Wide(float) => {
                let sequential = analysis::sequential_axes(nest, float);
                let axes = (0..nest.extents.len()).rev().filter(|&a| !contains(sequential, a));
                let costs = axes.map(|axis| (axis, cost(nest, axis, reduced, format.lanes())));
                costs.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(axis, _)| axis)
            }
        };
        let across = vector.and_then(|vector| transposed_axis(nest, vector));
        let tile = Axes::from_elem(1, nest.extents.len());
        let abreast = abreast(nest, format);
        let mut plan = Self { vector, across, tile, abreast, order: Axes::new() };
        plan.choose_order(nest, reduced);
        plan.choose_tile(nest, reduced, format);
        plan
    }

    fn choose_order(&mut self, nest: &Nest, reduced: AxisSet) {
        let running = nest.running_axis();
        // A vector may stay outside a few short axes: it then visits memory nearly in order.
        let sinks = |axis: usize| nest.extents[axis + 1..].iter().product::<usize>() > 16;
        self.order = (0..nest.extents.len()).collect();
        self.order.sort_by_key(|&axis| {
            let inner = contains(reduced, axis) || Some(axis) == running;
            let vector = Some(axis) == self.vector && (sinks(axis) || self.across.is_some());
            (inner, Some(axis) == self.across, vector)
        });
    }

    fn choose_tile(&mut self, nest: &Nest, reduced: AxisSet, format: Format) {
        let Some(vector) = self.vector else { return };
        let (lanes, extents, size) = (format.lanes(), &nest.extents, analysis::size(nest));
        self.tile[vector] = lanes.min(extents[vector]);
        if let Some(across) = self.across {
            let whole = reduced == 0 && size * lanes <= ROW_INSTRUCTIONS;
            let strip = if whole { lanes } else { TRANSPOSED_STRIP.min(lanes) };
            self.tile[across] = strip.min(extents[across]);
            return;
        }
        // Cranelift's time goes by the instruction, and a few points need no help.
        let few = !format.is_wide() && extents.iter().product::<usize>() <= 16 * lanes;
        if nest.running_axis().is_some() || few && reduced == 0 {
            return;
        }
        let sums = nest.stores.iter().filter(|s| matches!(s.mode, Mode::Reduce { .. })).count();
        let most = (format.registers() / 2 / sums.max(1)).clamp(1, 8);
        let (budget, unrolled) = if reduced == 0 { (1, 4) } else { (2, 8) };
        let copies = (budget * TILE_INSTRUCTIONS / size).max(self.abreast).min(most.min(unrolled));
        let vectors = extents[vector].div_ceil(lanes);
        let whole_row = vectors <= most && vectors * size <= ROW_INSTRUCTIONS && extents.len() > 1;
        let wide = if whole_row { vectors } else { even_part(vectors, copies) };
        self.tile[vector] = extents[vector].min(wide * lanes);

        // Rows that are each reduced share their shuffles; other rows hide a sum's latency.
        let rows = |axis: &&usize| {
            **axis != vector && !(contains(reduced, vector) && contains(reduced, **axis))
        };
        if let Some(&axis) = self.order.iter().rev().find(rows) {
            let needs_no_loop = reduced == 1 << vector && wide == vectors;
            let shared =
                if needs_no_loop { (2 * ROW_INSTRUCTIONS / (wide * size)).min(most) } else { 1 };
            self.tile[axis] = even_part(extents[axis], shared.max(copies / wide));
        }
    }
}

/// The processor overlaps the copies of a short body by itself. A long one fills its queues with
/// instructions that wait for each other, unless they alternate with those of other copies.
fn abreast(nest: &Nest, format: Format) -> usize {
    let size = analysis::size(nest);
    if size <= SHORT_BODY || format.width == Width::Scalar {
        return 1;
    }
    let most = if format.is_wide() { 4 } else { 2 };
    let fitting = (format.registers() - 3) / analysis::pressure(nest);
    1 << fitting.min(ABREAST_INSTRUCTIONS / size).clamp(1, most).ilog2()
}

/// The axis along which the first load runs that does not run along the vector.
fn transposed_axis(nest: &Nest, vector: usize) -> Option<usize> {
    let runs_along = |(access, dtype): (&crate::form::Access, DType)| {
        let axis = access.strides.iter().position(|&stride| stride == 1)?;
        let far = access.strides[vector].unsigned_abs() > TRANSPOSED_STRIP;
        (far && dtype != DType::Bool && nest.extents[axis] >= TRANSPOSED_STRIP).then_some(axis)
    };
    let plain = nest.stores.iter().all(|s| matches!(s.mode, Mode::Write | Mode::Reduce { .. }));
    let integers = nest.body.iter().any(|expr| expr.dtype == DType::I64);
    analysis::loads(nest).find_map(runs_along).filter(|_| plain && !integers)
}

/// About how many instructions a point takes with vectors along `axis`.
fn cost(nest: &Nest, axis: usize, reduced: AxisSet, lanes: usize) -> f64 {
    let extent = nest.extents[axis];
    let count = extent as f64 / extent.div_ceil(lanes) as f64;
    let across = transposed_axis(nest, axis);
    let loads = analysis::loads(nest).map(|(access, _)| match access.strides[axis] {
        0 | 1 => 0.0,
        _ if across.is_some_and(|across| access.strides[across] == 1) => 6.0,
        stride => (2.0 * stride.unsigned_abs() as f64).min(2.0 * count),
    });
    let summed = (0..nest.extents.len()).filter(|&axis| contains(reduced, axis));
    let summed: f64 = summed.map(|axis| nest.extents[axis] as f64).product();
    let stores = nest.stores.iter().map(|store| {
        let share = if matches!(store.mode, Mode::Reduce { .. }) { 1.0 / summed } else { 1.0 };
        share
            * match store.access.strides[axis] {
                0 => 6.0 * count,
                1 => 0.0,
                -1 => 2.0,
                _ => 3.0 * count,
            }
    });
    (analysis::size(nest) as f64 + 1.0 + loads.chain(stores).sum::<f64>()) / count
}
