//! Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016), for a convolution and both of its gradients.
//!
//! It is another way to write a nest's product, so the nest keeps its epilogue and its cuts, and
//! nothing that is transformed ever leaves the scratch memory:
//!
//! ```text
//! for each block of the result
//!     for each block of the depth
//!         transform both operands' patches
//!         add 36 matrix products to the sums
//!     transform the sums back, and run the epilogue
//! ```

mod plan;
mod transform;

use std::cmp::Reverse;

use graphc_ir::graph::Binary;
use graphc_ir::types::Axes;
use graphc_ir::{DType, Scalar};

pub use self::plan::Plan;
use self::transform::{POINTS, TAPS, Tensor};
use super::writer::{Motion, Writer};
use super::{analysis, loops, product};
use crate::form::{Access, ExprKind, Mode, Nest, Product, Store};
use crate::target::LINE_BYTES;
use crate::vector::{Builder, Mem, Ty};

const BYTES: usize = size_of::<f32>();
const TENSORS: [Tensor; 3] = [Tensor::Image, Tensor::Filter, Tensor::Features];

impl Plan<'_> {
    pub fn scratch_bytes(&self) -> usize {
        self.areas().iter().sum()
    }

    /// Writes the nest, whose arguments are the writer's pointers. `scratch` is an argument's number.
    pub fn write(&self, writer: &mut Writer, scratch: usize) {
        let mut used = 0;
        let [image, filter, features, patches] = self.areas().map(|bytes| {
            used += bytes;
            writer.add_pointer(scratch, used - bytes)
        });
        Convolution { plan: self, planes: [image, filter, features], patches }.write(writer);
    }

    /// The bytes of each tensor's transformed block, and of patches that are not transformed.
    fn areas(&self) -> [usize; 4] {
        let [image, filter, features] =
            TENSORS.map(|tensor| POINTS * POINTS * self.plane(tensor) * BYTES);
        let packed = self.is_packed().then(|| self.dense(self.other(), &self.block).1);
        let staged = self.dense(self.result, &self.stage_steps()).1;
        let patches = packed.unwrap_or(0).max(staged) * BYTES;
        [image, filter, features, patches.next_multiple_of(LINE_BYTES)]
    }

    /// The elements from one of the 36 points to the next. An odd number of lines uses every set of
    /// a cache.
    fn plane(&self, tensor: Tensor) -> usize {
        let elements = self.vectors(tensor, &self.block) * self.shape.format.lanes();
        (elements.div_ceil(LINE_BYTES / BYTES) | 1) * LINE_BYTES / BYTES
    }

    /// Whether the filter, or the features, have to be rearranged before they are read in vectors.
    fn is_packed(&self) -> bool {
        self.shape.stride(1 - self.image, self.feature) != 1
    }

    /// The part of a block that the epilogue takes at a time: a row of tiles, or a few channels.
    fn stage_steps(&self) -> Axes<usize> {
        let mut steps = self.block.clone();
        match self.result {
            Tensor::Filter => steps[self.channel] = self.tile[self.channel],
            _ => self.tiles.iter().rev().skip(1).for_each(|&axis| steps[axis] = self.tile[axis]),
        }
        steps
    }

    /// The axes within a patch.
    fn patch(&self, tensor: Tensor) -> [usize; 2] {
        if tensor == Tensor::Filter { self.taps } else { self.positions }
    }

    /// The strides and the elements of a box of the filter or the features, as it is.
    fn dense(&self, tensor: Tensor, extents: &[usize]) -> (Axes<isize>, usize) {
        let mut axes = self.axes(tensor);
        if tensor == Tensor::Filter {
            axes.insert_from_slice(1, &self.taps);
        }
        let (mut strides, mut elements) = (Axes::from_elem(0, extents.len()), 1);
        for axis in axes.into_iter().rev() {
            strides[axis] = elements as isize;
            let unit = if axis == self.feature { self.tile[axis] } else { 1 };
            elements *= extents[axis].next_multiple_of(unit);
        }
        (strides, elements)
    }
}

struct Convolution<'a> {
    plan: &'a Plan<'a>,
    /// The pointers to the scratch memory's areas.
    planes: [usize; 3],
    patches: usize,
}

impl Convolution<'_> {
    fn write(&self, writer: &mut Writer) {
        let (plan, shape) = (self.plan, &self.plan.shape);
        let operands = shape.operands.map(|access| (access, BYTES));
        let motion = Motion::new(operands.into_iter().chain(analysis::accesses(shape.nest)));
        let depth: Axes<usize> = shape.depth().collect();
        let is_cut = depth.iter().any(|&axis| plan.block[axis] < shape.extents[axis]);
        let (columns, rows): (Axes<usize>, Axes<usize>) =
            shape.free().partition(|&axis| shape.varies(1 - plan.image, axis));
        writer.walk(&motion, &columns, &shape.extents, &plan.block, &mut |writer, panel| {
            if !is_cut {
                self.expand_other(writer, panel);
            }
            writer.walk(&motion, &rows, panel, &plan.block, &mut |writer, block| {
                if is_cut {
                    self.clear_sums(writer);
                }
                writer.walk(&motion, &depth, block, &plan.block, &mut |writer, part| {
                    if is_cut {
                        self.expand_other(writer, part);
                    }
                    self.expand(writer, Tensor::Image, shape.operands[plan.image], part);
                    self.multiply(writer, part, is_cut);
                });
                self.finish(writer, block);
            });
        });
    }

    fn clear_sums(&self, writer: &mut Writer) {
        let result = self.plan.result;
        let sums = Access { arg: self.planes[result as usize], strides: [1][..].into() };
        let zero = ExprKind::Const(Scalar::F32(0.0));
        loops::fill(writer, &[POINTS * POINTS * self.plan.plane(result)], sums, DType::F32, zero);
    }

    fn expand_other(&self, writer: &mut Writer, block: &[usize]) {
        let (plan, tensor) = (self.plan, self.plan.other());
        let source = plan.shape.operands[1 - plan.image];
        if !plan.is_packed() {
            return self.expand(writer, tensor, source, block);
        }
        let packed = Access { arg: self.patches, strides: plan.dense(tensor, block).0 };
        loops::copy(writer, block, source, &packed, DType::F32);
        self.expand(writer, tensor, &packed, block);
    }

    /// Where a box of a tensor has its values at the first point.
    fn transformed(&self, tensor: Tensor, extents: &[usize]) -> Access {
        let (plan, mut strides) = (self.plan, Axes::from_elem(0, extents.len()));
        let axes = plan.axes(tensor);
        let vector = axes[axes.len() - 1];
        let mut elements = extents[vector].next_multiple_of(plan.tile[vector]);
        strides[vector] = 1;
        for &axis in axes.iter().rev().skip(1) {
            // A vector has at least four lanes, so a tile's side divides it.
            strides[axis] = (elements / plan.step(axis)) as isize;
            elements *= extents[axis].div_ceil(plan.step(axis));
        }
        Access { arg: self.planes[tensor as usize], strides }
    }

    /// Visits each vector of patches in a box of a tensor, which lies at `plain`.
    fn each_patch(
        &self,
        writer: &mut Writer,
        (tensor, plain): (Tensor, &Access),
        extents: &[usize],
        visit: impl Fn(&mut Builder, &Patch),
    ) {
        let (plan, transformed) = (self.plan, self.transformed(tensor, extents));
        let axes = plan.axes(tensor);
        let vector = axes[axes.len() - 1];
        let mut steps: Axes<usize> = (0..extents.len()).map(|axis| plan.step(axis)).collect();
        steps[vector] = plan.tile[vector];
        let motion = Motion::new([(plain, BYTES), (&transformed, BYTES)]);
        writer.walk(&motion, &axes, extents, &steps, &mut |writer, part| {
            let within = plan.patch(tensor);
            let mut patch = Patch {
                size: within.map(|axis| part[axis]),
                lanes: part[vector],
                first: writer.pointer(plain.arg),
                steps: within.map(|axis| (plain.strides[axis] * BYTES as isize) as i64),
                points: writer.pointer(transformed.arg),
                plane: plan.plane(tensor) * BYTES,
            };
            for side in 0..2 {
                // Windows that run backward start at their last tap, and meet the filter reversed.
                let is_backward = plan.shape.stride(plan.image, plan.taps[side]) < 0;
                let to_last = patch.steps[side] * (TAPS - 1) as i64 * i64::from(is_backward);
                if tensor == Tensor::Image {
                    patch.size[side] += TAPS - 1;
                    patch.first = patch.first.plus(-to_last);
                } else if tensor == Tensor::Filter && is_backward {
                    (patch.first, patch.steps[side]) =
                        (patch.first.plus(to_last), -patch.steps[side]);
                }
            }
            visit(&mut writer.code, &patch);
        });
    }

    fn expand(&self, writer: &mut Writer, tensor: Tensor, source: &Access, extents: &[usize]) {
        self.each_patch(writer, (tensor, source), extents, |code, patch| {
            let get = |code: &mut Builder, at| code.load(Ty::F32, patch.element(at), patch.lanes);
            let put =
                |code: &mut Builder, at, value| code.store(value, patch.point(at), code.lanes());
            tensor.expand(code, patch.size, get, put);
        });
    }

    fn multiply(&self, writer: &mut Writer, extents: &[usize], resumes: bool) {
        let (plan, lanes) = (self.plan, self.plan.shape.format.lanes());
        let tiles =
            plan.tiles.iter().map(|&axis| extents[axis].div_ceil(plan.tile[axis])).product();
        let channels = extents[plan.channel];
        let width = extents[plan.feature].next_multiple_of(lanes);
        let [pitch, across] = [channels.next_multiple_of(lanes), width].map(|each| each as isize);
        let (rows, depth, [along_rows, along_depth]) = match plan.result {
            Tensor::Filter => (channels, tiles, [1, pitch]),
            _ => (tiles, channels, [pitch, 1]),
        };
        let access = |tensor: Tensor, strides: &[isize]| Access {
            arg: self.planes[tensor as usize],
            strides: [&[plan.plane(tensor) as isize], strides].concat().into(),
        };
        let mut nest = Nest::over(&[POINTS * POINTS, rows, width]);
        nest.product = Some(Product {
            dtype: DType::F32,
            depth: [depth][..].into(),
            left: access(Tensor::Image, &[along_rows, 0, along_depth]),
            right: access(plan.other(), &[0, 1, across]),
        });
        let (sums, mut value) =
            (access(plan.result, &[across, 1]), nest.push(DType::F32, ExprKind::Product));
        if resumes {
            let earlier = nest.push(DType::F32, ExprKind::Load(sums.clone()));
            value = nest.push(DType::F32, ExprKind::Binary(Binary::Add, value, earlier));
        }
        nest.stores.push(Store { value, access: sums, mode: Mode::Write });
        product::write_in_cache(writer, &nest);
    }

    fn finish(&self, writer: &mut Writer, block: &[usize]) {
        let (plan, nest, free) = (self.plan, self.plan.shape.nest, self.plan.shape.free());
        let (tensor, sums) = (plan.result, self.transformed(plan.result, block));
        let motion = Motion::new(analysis::accesses(nest).chain([(&sums, BYTES)]));
        writer.walk(
            &motion,
            &plan.axes(tensor),
            block,
            &plan.stage_steps(),
            &mut |writer, part| {
                let stage = Access { arg: self.patches, strides: plan.dense(tensor, part).0 };
                self.each_patch(writer, (tensor, &stage), part, |code, patch| {
                    let get =
                        |code: &mut Builder, at| code.load(Ty::F32, patch.point(at), code.lanes());
                    let put = |code: &mut Builder, at, value| {
                        code.store(value, patch.element(at), code.lanes())
                    };
                    tensor.contract(code, patch.size, get, put);
                });
                let mut order: Axes<usize> = free.clone().collect();
                order.sort_by_key(|&axis| Reverse(nest.stores[0].access.strides[axis].abs()));
                loops::write(writer, &product::epilogue(nest, part, &stage).with_axes(&order));
            },
        );
    }
}

/// One vector of channels of one patch, in its tensor and at the 36 points.
struct Patch {
    size: [usize; 2],
    /// How many channels there are.
    lanes: usize,
    first: Mem,
    steps: [i64; 2],
    points: Mem,
    plane: usize,
}

impl Patch {
    fn element(&self, [row, column]: [usize; 2]) -> Mem {
        self.first.plus(row as i64 * self.steps[0] + column as i64 * self.steps[1])
    }

    fn point(&self, [row, column]: [usize; 2]) -> Mem {
        self.points.plus(((column * POINTS + row) * self.plane) as i64)
    }
}
