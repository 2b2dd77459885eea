//! Nests that have no product.

mod lookup;
mod plan;
mod reduce;

use graphc_ir::DType;
use graphc_ir::graph::Reduction;
use graphc_ir::types::Axes;

use self::lookup::Lookups;
pub use self::lookup::scattered_rows;
use self::plan::Plan;
pub use self::plan::has_vector_axis;
use super::body::{Body, Known, Values};
use super::tiling::{Point, points};
use super::writer::{Motion, Writer};
use super::{analysis, normal};
use crate::form::{Access, ExprKind, Mode, Nest, Store};
use crate::vector::Width;

/// Writes the loops of a nest whose arguments are the writer's pointers.
pub fn write(writer: &mut Writer, nest: &Nest) {
    match Lookups::new(nest, writer.code.format().is_wide(), writer.profile) {
        Some(lookups) => lookups.write(writer, write_plain),
        None => write_plain(writer, nest),
    }
}

/// Writes one expression to every point of a box.
pub fn fill(writer: &mut Writer, extents: &[usize], access: Access, dtype: DType, kind: ExprKind) {
    let mut nest = Nest::over(extents);
    let value = nest.push(dtype, kind);
    nest.stores.push(Store { value, access, mode: Mode::Write });
    write_plain(writer, &nest);
}

/// Copies the part of a box that `to` has room for, in the order of `to`.
pub fn copy(writer: &mut Writer, extents: &[usize], from: &Access, to: &Access, dtype: DType) {
    let mut axes: Vec<_> = (0..extents.len()).filter(|&axis| to.strides[axis] != 0).collect();
    axes.sort_by_key(|&axis| -to.strides[axis]);
    let [from, to] = [from, to].map(|access| Access {
        arg: access.arg,
        strides: axes.iter().map(|&axis| access.strides[axis]).collect(),
    });
    let extents: Vec<usize> = axes.iter().map(|&axis| extents[axis]).collect();
    fill(writer, &extents, to, dtype, ExprKind::Load(from));
}

fn write_plain(writer: &mut Writer, nest: &Nest) {
    let mut nest = nest.clone();
    normal::coalesce(&mut nest);
    let plan = Plan::new(&nest, writer.code.format());
    let (body, motion) = (Body::new(&nest, plan.vector), Motion::new(analysis::accesses(&nest)));
    let loops = Loops { nest: &nest, plan, body, motion };
    match nest.stores.first().map(|store| store.mode) {
        Some(Mode::Cumulative { kind, .. }) => loops.write_cumulative(writer, kind),
        _ => loops.write_with_reductions(writer),
    }
}

struct Loops<'a> {
    nest: &'a Nest,
    plan: Plan,
    body: Body<'a>,
    motion: Motion,
}

/// A box that is still to be covered, and the values that hold all over it.
#[derive(Clone)]
struct Region {
    extents: Axes<usize>,
    known: Known,
}

impl Loops<'_> {
    fn whole(&self) -> Region {
        Region { extents: self.nest.extents.clone(), known: Known::default() }
    }

    /// As [`Writer::walk`], but before each loop it computes what does not change in it.
    fn walk(
        &self,
        writer: &mut Writer,
        axes: &[usize],
        mut region: Region,
        steps: &[usize],
        part: &mut dyn FnMut(&mut Writer, Region),
    ) {
        let Some((&axis, inner)) = axes.split_first() else { return part(writer, region) };
        if region.extents[axis] <= steps[axis] {
            return self.walk(writer, inner, region, steps, part);
        }
        self.body.hoist(writer, &region.extents, &self.plan.tile, &mut region.known);
        writer.split(&self.motion, axis, region.extents[axis], steps[axis], &mut |writer, size| {
            let mut region = region.clone();
            region.extents[axis] = size;
            self.walk(writer, inner, region, steps, part);
        });
    }

    /// Evaluates the body and makes its plain stores at each point of a tile, and calls `then`.
    fn tile(
        &self,
        writer: &mut Writer,
        mut tile: Region,
        mut then: impl FnMut(&mut Writer, &Point, &Values),
    ) {
        if let Some(across) = self.plan.across {
            self.body.transpose(writer, &tile.extents, across, &mut tile.known);
        }
        let points = points(&tile.extents, self.plan.vector, writer.code.lanes());
        for group in points.chunks(self.plan.abreast) {
            let values = self.body.evaluate(writer, group, &mut tile.known);
            for (point, values) in group.iter().zip(&values) {
                self.body.store(writer, point, values);
                then(writer, point, values);
            }
        }
    }

    fn write_cumulative(&self, writer: &mut Writer, kind: Reduction) {
        let (store, tile) = (&self.nest.stores[0], &self.plan.tile);
        let dtype = self.nest.body[store.value.index()].dtype;
        let widens = dtype == DType::F32 && writer.code.format().width == Width::Scalar;
        let total_type = if widens { DType::F64 } else { dtype };
        let (others, running) = self.plan.order.split_at(self.plan.order.len() - 1);
        self.walk(writer, others, self.whole(), tile, &mut |writer, line| {
            let identity = writer.code.constant(kind.identity(total_type));
            let total = writer.code.variable(identity);
            self.walk(writer, running, line, tile, &mut |writer, part| {
                self.tile(writer, part, |writer, point, values| {
                    let term = writer.code.cast(total_type.into(), values.lanes(store.value));
                    let next = writer.code.combine(kind, total, term);
                    writer.code.assign(total, next);
                    let rounded = writer.code.cast(dtype.into(), total);
                    self.body.write(writer, store, point, rounded);
                });
            });
        });
    }
}
