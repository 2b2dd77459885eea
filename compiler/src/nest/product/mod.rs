//! Nests with a product: matrix products and convolutions of any strides.

mod plan;
mod prefetch;
mod register_tile;
mod shape;
mod sums;

use graphc_ir::graph::Reduction;
use graphc_ir::{DType, Scalar};

use self::plan::{Layout, Plan};
use self::prefetch::NextPanel;
pub use self::shape::Shape;
use super::body::{Body, Known, address};
use super::tiling::Point;
use super::writer::{Motion, Writer};
use super::{analysis, loops};
use crate::Profile;
use crate::form::{Access, ExprKind, Nest};
use crate::vector::{Format, Vreg};

pub fn scratch_bytes(nest: &Nest, format: Format, profile: &'static Profile) -> usize {
    Plan::new(&Shape::new(nest, format, profile)).scratch_bytes()
}

/// How many columns a tile of registers has, with vectors along the result's last axis.
pub fn tile_width(nest: &Nest, format: Format, profile: &'static Profile) -> Option<usize> {
    let (shape, last) = (Shape::new(nest, format, profile), nest.extents.len() - 1);
    Some(register_tile::RegisterTile::along(&shape, last)?.extents[last])
}

/// Writes a nest whose arguments are the writer's pointers. `scratch` is an argument's number.
pub fn write(writer: &mut Writer, nest: &Nest, scratch: usize) {
    let shape = Shape::new(nest, writer.code.format(), writer.profile);
    write_planned(writer, Plan::new(&shape), shape, scratch);
}

/// The same for a shallow product with a short epilogue, whose operands lie in a cache and run along
/// the last axis. It needs no scratch memory.
pub fn write_in_cache(writer: &mut Writer, nest: &Nest) {
    let shape = Shape::new(nest, writer.code.format(), writer.profile);
    write_planned(writer, Plan::in_cache(&shape), shape, 0);
}

/// What a nest does with its product, over a box whose sums are in memory.
pub fn epilogue(nest: &Nest, extents: &[usize], sums: &Access) -> Nest {
    let free = ..nest.extents.len();
    let mut nest = Nest { extents: extents[free].into(), product: None, ..nest.clone() };
    for expr in nest.body.iter_mut().filter(|expr| expr.kind == ExprKind::Product) {
        expr.kind = ExprKind::Load(Access { arg: sums.arg, strides: sums.strides[free].into() });
    }
    nest
}

fn write_planned(writer: &mut Writer, plan: Plan, shape: Shape, scratch: usize) {
    let nest = shape.nest;
    let mut used = 0;
    let mut place = |layout: &Layout| {
        let arg = writer.add_pointer(scratch, used);
        used += layout.bytes;
        Access { arg, strides: layout.strides.clone() }
    };
    let mut operands = shape.operands.map(Access::clone);
    if let Some(packed) = &plan.packed {
        operands[plan.resident] = place(packed);
    }
    if let Some(gathered) = &plan.gathered {
        operands[1 - plan.resident] = place(gathered);
    }
    let stage = plan.staged.as_ref().map(place);

    let sized = |access| (access, shape.ty.bytes());
    let outer = Motion::new(shape.operands.map(sized).into_iter().chain(analysis::accesses(nest)));
    let results = analysis::accesses(nest).filter(|_| stage.is_none());
    let inner = Motion::new(operands.iter().chain(&stage).map(sized).chain(results));
    let panels = Motion::new([shape.operands[plan.resident]].into_iter().chain(&stage).map(sized));
    let dtype = nest.product.as_ref().expect("the nest has a product").dtype;
    Product { shape, plan, dtype, operands, stage, outer, panels, inner }.write(writer);
}

struct Product<'a> {
    shape: Shape<'a>,
    plan: Plan,
    dtype: DType,
    /// What the inner loop reads: the operands, or a packed copy in the place of one.
    operands: [Access; 2],
    stage: Option<Access>,
    /// From block to block, from panel to panel of a block, and within a panel.
    outer: Motion,
    panels: Motion,
    inner: Motion,
}

impl Product<'_> {
    fn write(&self, writer: &mut Writer) {
        let (plan, cuts_depth) = (&self.plan, self.plan.cuts_depth(&self.shape));
        let whole = &self.shape.extents;
        writer.walk(&self.outer, &plan.panel_axes, whole, &plan.block, &mut |writer, panel| {
            if !cuts_depth {
                self.pack(writer, panel);
            }
            writer.walk(&self.outer, &plan.row_axes, panel, &plan.block, &mut |writer, rows| {
                if cuts_depth {
                    self.sum_in_blocks(writer, rows);
                } else {
                    self.tiles(writer, rows);
                }
                if let Some(stage) = &self.stage {
                    loops::write(writer, &epilogue(self.shape.nest, rows, stage));
                }
            });
        });
    }

    fn sum_in_blocks(&self, writer: &mut Writer, rows: &[usize]) {
        let (plan, free) = (&self.plan, self.shape.free());
        let stage = self.stage.as_ref().expect("sums wait between blocks of depth");
        let zero = ExprKind::Const(Scalar::from_f64(self.dtype, 0.0));
        let stage = Access { arg: stage.arg, strides: stage.strides[free.clone()].into() };
        loops::fill(writer, &rows[free], stage, self.dtype, zero);
        writer.walk(&self.outer, &plan.depth_axes, rows, &plan.block, &mut |writer, block| {
            if plan.gathered.is_some() {
                self.copy(writer, 1 - plan.resident, block);
            }
            writer.walk(&self.panels, &plan.panel_axes, block, &plan.tile, &mut |writer, panel| {
                self.pack(writer, panel);
                self.tiles(writer, panel);
            });
        });
    }

    fn pack(&self, writer: &mut Writer, block: &[usize]) {
        if self.plan.packed.is_some() {
            self.copy(writer, self.plan.resident, block);
        }
    }

    /// Copies an operand's part of a block to the scratch memory.
    fn copy(&self, writer: &mut Writer, side: usize, block: &[usize]) {
        loops::copy(writer, block, self.shape.operands[side], &self.operands[side], self.dtype);
    }

    fn tiles(&self, writer: &mut Writer, block: &[usize]) {
        let plan = &self.plan;
        let next_panel = NextPanel::new(writer, &self.shape, plan, block);
        let finishes_each =
            self.stage.is_none() || plan.row_axes.iter().all(|&a| plan.block[a] == plan.tile[a]);
        writer.walk(&self.inner, &plan.row_axes, block, &plan.tile, &mut |writer, tile| {
            let mut streams =
                Vec::from_iter(next_panel.as_ref().map(|next| next.next_share(&mut writer.code)));
            if finishes_each {
                streams.extend(prefetch::results(writer, &self.shape, plan, tile));
            }
            if plan.fetches_sums {
                let sums = self.stage.as_ref().unwrap_or(&self.shape.nest.stores[0].access);
                prefetch::waiting_sums(writer, &self.shape, plan, sums, tile);
            }
            let sums = self.sums(writer, tile, &streams);
            match &self.stage {
                Some(stage) => self.put_on_stage(writer, stage, sums),
                None => self.finish_registers(writer, sums),
            }
        });
    }

    fn finish_registers(&self, writer: &mut Writer, sums: Vec<(Point, Vreg)>) {
        let body = Body::new(self.shape.nest, Some(self.plan.vector));
        let mut known = Known::default();
        for (point, sum) in sums {
            body.provide_product(&point, sum, &mut known);
            let values = body.evaluate(writer, std::slice::from_ref(&point), &mut known);
            body.store(writer, &point, &values[0]);
        }
    }

    fn put_on_stage(&self, writer: &mut Writer, stage: &Access, mut sums: Vec<(Point, Vreg)>) {
        let (ty, lanes) = (self.shape.ty, self.shape.format.lanes());
        if !self.shape.is_free(self.plan.vector) {
            // The totals of neighbouring sums become the lanes of one vector.
            let place = |(point, _): &(Point, Vreg)| point.distance(&stage.strides);
            sums.sort_by_key(place);
            let runs = sums.chunk_by(|a, b| place(a) + 1 == place(b));
            let totals = runs.flat_map(|run| run.chunks(lanes)).map(|run| {
                let registers: Vec<Vreg> = run.iter().map(|&(_, sum)| sum).collect();
                let point = Point { count: run.len(), ..run[0].0.clone() };
                (point, writer.code.reduce_each(Reduction::Sum, &registers))
            });
            sums = totals.collect();
        } else {
            sums.iter_mut().for_each(|(point, _)| point.count = lanes);
        }
        for (point, mut sum) in sums {
            let to = address(writer, stage, ty.bytes(), &point);
            if self.plan.cuts_depth(&self.shape) {
                let earlier = writer.code.load(ty, to, point.count);
                sum = writer.code.add(sum, earlier);
            }
            writer.code.store(sum, to, point.count);
        }
    }
}
