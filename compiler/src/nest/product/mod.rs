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
use self::shape::Shape;
use super::body::{Body, Known, address};
use super::tiling::Point;
use super::writer::{Motion, Writer};
use super::{analysis, loops};
use crate::form::{Access, Expr, ExprId, ExprKind, Mode, Nest, Store};
use crate::vector::{Format, Vreg};

pub fn scratch_bytes(nest: &Nest, format: Format) -> usize {
    Plan::new(&Shape::new(nest, format)).scratch_bytes()
}

/// Writes a nest whose arguments are the writer's pointers. `scratch` is an argument's number.
pub fn write(writer: &mut Writer, nest: &Nest, scratch: usize) {
    let shape = Shape::new(nest, writer.code.format());
    let plan = Plan::new(&shape);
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
                self.finish_stage(writer, rows);
            });
        });
    }

    fn sum_in_blocks(&self, writer: &mut Writer, rows: &[usize]) {
        let (plan, free) = (&self.plan, self.shape.free());
        let stage = self.stage.as_ref().expect("sums wait between blocks of depth");
        let zero = ExprKind::Const(Scalar::from_f64(self.dtype, 0.0));
        let stage = Access { arg: stage.arg, strides: stage.strides[free.clone()].into() };
        self.fill(writer, &rows[free], stage, zero);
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
        let (source, copy) = (self.shape.operands[side], &self.operands[side]);
        let mut axes: Vec<_> = (0..block.len()).filter(|&axis| copy.strides[axis] != 0).collect();
        axes.sort_by_key(|&axis| -copy.strides[axis]);
        let [source, copy] = [source, copy].map(|access| Access {
            arg: access.arg,
            strides: axes.iter().map(|&axis| access.strides[axis]).collect(),
        });
        let extents: Vec<usize> = axes.iter().map(|&axis| block[axis]).collect();
        self.fill(writer, &extents, copy, ExprKind::Load(source));
    }

    /// Writes one expression to every point of a box.
    fn fill(&self, writer: &mut Writer, extents: &[usize], access: Access, kind: ExprKind) {
        let nest = Nest {
            extents: extents.into(),
            product: None,
            body: vec![Expr { dtype: self.dtype, kind }],
            stores: vec![Store { value: ExprId::new(0), access, mode: Mode::Write }],
            args: 0,
        };
        loops::write(writer, &nest);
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
            if let Some(stage) = &self.stage {
                prefetch::waiting_sums(writer, &self.shape, plan, stage, tile);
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

    /// Runs the epilogue over a block whose sums are on the stage.
    fn finish_stage(&self, writer: &mut Writer, block: &[usize]) {
        let Some(stage) = &self.stage else { return };
        let free = self.shape.free();
        let sums = Access { arg: stage.arg, strides: stage.strides[free.clone()].into() };
        let mut nest =
            Nest { extents: block[free].into(), product: None, ..self.shape.nest.clone() };
        for expr in nest.body.iter_mut().filter(|expr| expr.kind == ExprKind::Product) {
            expr.kind = ExprKind::Load(sums.clone());
        }
        loops::write(writer, &nest);
    }
}
