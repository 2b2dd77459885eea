//! Reductions: a partial result for each vector of the tile, combined when the loops have ended.

use graphc_ir::Scalar;
use graphc_ir::graph::Reduction;
use graphc_ir::types::Axes;

use super::{Loops, Region};
use crate::form::{Mode, Store};
use crate::nest::analysis::{self, AxisSet, contains};
use crate::nest::body::address;
use crate::nest::tiling::{Point, grow, points, tile_count};
use crate::nest::writer::Writer;
use crate::vector::{Builder, Ty, Vreg};

/// No register takes more terms than this: a longer sum adds up the sums of blocks. The error then
/// grows with the logarithm of the length.
const CHAIN: usize = 256;

struct Reducer<'a> {
    store: &'a Store,
    kind: Reduction,
    resume: bool,
    identity: Scalar,
    ty: Ty,
}

/// For each vector of a tile, a register for each reducer.
type Partials = Vec<(Point, Vec<Vreg>)>;

struct Reductions<'a> {
    loops: &'a Loops<'a>,
    reducers: Vec<Reducer<'a>>,
    reduced: AxisSet,
    /// The reduced axes, in the order of their loops.
    axes: &'a [usize],
}

impl Loops<'_> {
    /// Writes a nest with any number of `Reduce` stores, none included.
    pub(super) fn write_with_reductions(&self, writer: &mut Writer) {
        let reducers = self.nest.stores.iter().filter_map(|store| {
            let Mode::Reduce { kind, resume } = store.mode else { return None };
            let dtype = self.nest.body[store.value.index()].dtype;
            Some(Reducer { store, kind, resume, identity: kind.identity(dtype), ty: dtype.into() })
        });
        let (order, reduced) = (&self.plan.order, analysis::reduced_axes(self.nest));
        let (kept, axes) = order.split_at(order.len() - reduced.count_ones() as usize);
        let reductions = Reductions { loops: self, reducers: reducers.collect(), reduced, axes };
        self.walk(writer, kept, self.whole(), &self.plan.tile, &mut |writer, region| {
            let partials = reductions.partials(writer, region);
            reductions.finish(writer, &partials);
        });
    }
}

impl Reductions<'_> {
    fn partials(&self, writer: &mut Writer, region: Region) -> Partials {
        let plan = &self.loops.plan;
        let tiles = tile_count(&plan.tile, &region.extents, self.axes);
        if tiles == 1 {
            return self.fold(writer, region);
        }
        let sums = self.reducers.iter().any(|r| r.kind == Reduction::Sum && r.ty.is_float());
        let block = if sums { CHAIN.pow((tiles - 1).ilog(CHAIN)) } else { 1 };
        let block = if block > 1 { block.min(tiles.div_ceil(2)) } else { 1 };
        let steps = grow(&plan.tile, &region.extents, self.axes, block);

        let tile: Axes<usize> =
            region.extents.iter().zip(&plan.tile).map(|(a, b)| *a.min(b)).collect();
        let mut totals = Partials::new();
        for point in points(&tile, plan.vector, writer.code.lanes()) {
            let start = self.reducers.iter().map(|reducer| {
                let identity = writer.code.constant(reducer.identity);
                writer.code.variable(identity)
            });
            totals.push((point, start.collect()));
        }
        let add = |code: &mut Builder, point: &Point, terms: Vec<Vreg>| {
            let same = totals.iter().find(|(other, _)| other.offsets == point.offsets);
            let (_, totals) = same.expect("a part of a tile has the tile's points");
            for ((reducer, &total), term) in self.reducers.iter().zip(totals).zip(terms) {
                let next = code.combine(reducer.kind, total, term);
                code.assign(total, next);
            }
        };
        self.loops.walk(writer, self.axes, region, &steps, &mut |writer, part| {
            if tile_count(&plan.tile, &part.extents, self.axes) == 1 {
                return self.terms(writer, part, add);
            }
            for (point, terms) in self.partials(writer, part) {
                add(&mut writer.code, &point, terms);
            }
        });
        totals
    }

    /// Reduces a tile that needs no loop, with one register for each result.
    fn fold(&self, writer: &mut Writer, tile: Region) -> Partials {
        let mut results = Partials::new();
        self.terms(writer, tile, |code, point, terms| {
            match results.iter_mut().find(|(other, _)| self.have_one_result(point, other)) {
                None => results.push((point.clone(), terms)),
                Some((_, totals)) => {
                    for ((reducer, total), term) in self.reducers.iter().zip(totals).zip(terms) {
                        *total = code.combine(reducer.kind, *total, term);
                    }
                }
            }
        });
        results
    }

    fn have_one_result(&self, a: &Point, b: &Point) -> bool {
        let mut kept = (0..a.offsets.len()).filter(|&axis| !contains(self.reduced, axis));
        kept.all(|axis| a.offsets[axis] == b.offsets[axis])
    }

    /// Calls `each` with what each vector of a tile contributes.
    fn terms(
        &self,
        writer: &mut Writer,
        tile: Region,
        mut each: impl FnMut(&mut Builder, &Point, Vec<Vreg>),
    ) {
        self.loops.tile(writer, tile, |writer, point, values| {
            let code = &mut writer.code;
            let term = |reducer: &Reducer| {
                let value = values.lanes(reducer.store.value);
                if !self.is_horizontal() || point.count == code.lanes() {
                    return value;
                }
                let (inside, identity) =
                    (code.first_lanes(point.count), code.constant(reducer.identity));
                code.select(inside, value, identity)
            };
            let terms = self.reducers.iter().map(term).collect();
            each(code, point, terms);
        });
    }

    /// Whether the lanes of a vector belong to one result.
    fn is_horizontal(&self) -> bool {
        self.loops.plan.vector.is_some_and(|axis| contains(self.reduced, axis))
    }

    fn finish(&self, writer: &mut Writer, partials: &Partials) {
        let plan = &self.loops.plan;
        let is_first = |point: &&Point| self.axes.iter().all(|&axis| point.offsets[axis] == 0);
        let results: Vec<&Point> =
            partials.iter().map(|(point, _)| point).filter(is_first).collect();
        for (index, reducer) in self.reducers.iter().enumerate() {
            let mut vectors = Vec::new();
            for result in &results {
                let own = partials.iter().filter(|(point, _)| self.have_one_result(point, result));
                let own: Vec<Vreg> = own.map(|(_, registers)| registers[index]).collect();
                vectors.push(reducer.combine_all(&mut writer.code, &own));
            }
            if self.is_horizontal() {
                // The tile has one axis that is kept, and its results become the lanes.
                let lanes = writer.code.lanes();
                let stride =
                    results.get(1).map_or(0, |p| p.distance(&reducer.store.access.strides));
                for (run, points) in vectors.chunks(lanes).zip(results.chunks(lanes)) {
                    let value = writer.code.reduce_each(reducer.kind, run);
                    let point = Point { count: run.len(), ..points[0].clone() };
                    reducer.write(writer, &point, stride as isize, value);
                }
            } else {
                let stride = plan.vector.map_or(0, |axis| reducer.store.access.strides[axis]);
                for (point, value) in results.iter().zip(vectors) {
                    reducer.write(writer, point, stride, value);
                }
            }
        }
    }
}

impl Reducer<'_> {
    fn combine_all(&self, code: &mut Builder, values: &[Vreg]) -> Vreg {
        if let [value] = values {
            return *value;
        }
        let (first, second) = values.split_at(values.len() / 2);
        let (first, second) = (self.combine_all(code, first), self.combine_all(code, second));
        code.combine(self.kind, first, second)
    }

    fn write(&self, writer: &mut Writer, point: &Point, stride: isize, mut value: Vreg) {
        let to = address(writer, &self.store.access, self.ty.bytes(), point);
        if self.resume {
            let earlier = writer.code.load_strided(self.ty, to, stride, point.count);
            value = writer.code.combine(self.kind, earlier, value);
        }
        writer.code.store_strided(value, to, stride, point.count);
    }
}
