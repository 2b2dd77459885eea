//! One node, on whole tensors. Every tensor is kept in row-major order.

use std::cmp::Ordering;

use graphc_ir::graph::{Node, Op, Reduction, View};
use graphc_ir::{DType, Data, Scalar, TensorType, random};
use ndarray::{Axis, Zip};
use smallvec::SmallVec;

use super::element::{binary, elementwise};
use super::{Tensor, product};

pub fn compute(Node { op, ty, .. }: &Node, operands: &[&Tensor], slots: &[Data]) -> Tensor {
    let (dtype, shape) = (ty.dtype, ty.shape.as_slice());
    let indices = 0..ty.elements();
    let flat: Vec<&[Scalar]> = operands.iter().map(|operand| elements(operand)).collect();
    match op {
        Op::Loop(_) => unreachable!("`scan` runs the parts of a loop"),
        Op::Slot(slot) => collect(shape, slots[slot.index()].scalars()),
        Op::Literal(data) => collect(shape, data.scalars()),
        Op::Fill(value) => Tensor::from_elem(shape, *value),
        Op::Iota { axis } => {
            let inner: usize = shape[axis + 1..].iter().product();
            collect(
                shape,
                indices.map(|index| Scalar::from_f64(dtype, (index / inner % shape[*axis]) as f64)),
            )
        }
        Op::Random { stream } => {
            let words =
                indices.map(|index| random::words(flat[0][0].bits(), *stream, index as u32));
            let draw = |words| match dtype {
                DType::F32 => Scalar::F32(random::uniform_f32(words)),
                _ => Scalar::F64(random::uniform_f64(words)),
            };
            collect(shape, words.map(draw))
        }
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast | Op::MulAdd => {
            let mut scalars: SmallVec<[Scalar; 3]> =
                flat.iter().map(|_| Scalar::Bool(false)).collect();
            let scalars = scalars.as_mut_slice();
            let element = |index: usize| {
                for position in 0..scalars.len() {
                    scalars[position] = flat[position][index];
                }
                elementwise(op, scalars, dtype)
            };
            collect(shape, indices.map(element))
        }
        Op::Reduce { kind, axes } => reduce(*kind, axes, operands[0], ty),
        Op::Cumulative { kind, axis } => {
            let mut sums = operands[0].mapv(widen);
            sums.accumulate_axis_inplace(Axis(*axis), |&sum, next| {
                *next = binary(kind.binary(), sum, *next)
            });
            sums.mapv(|sum| narrow(sum, dtype))
        }
        Op::Argsort { axis, descending } => argsort(operands[0], Axis(*axis), *descending),
        Op::View(view) => {
            let offsets = offsets(view, operands[0].shape(), shape);
            collect(shape, offsets.into_iter().map(|offset| flat[0][offset]))
        }
        Op::Reshape | Op::Copy | Op::AllReduce => collect(shape, flat[0].iter().copied()),
        Op::Assemble(regions) => {
            let mut whole = flat[0].to_vec();
            for (region, piece) in regions.iter().zip(&operands[1..]) {
                let offsets = offsets(&region.view(), shape, piece.shape());
                offsets
                    .into_iter()
                    .zip(elements(piece))
                    .for_each(|(offset, &new)| whole[offset] = new);
            }
            collect(shape, whole)
        }
        Op::Einsum(einsum) => product::einsum(einsum, operands[0], operands[1], ty),
        Op::Conv(form, conv) => product::conv(*form, conv, operands[0], operands[1], ty),
        Op::Gather { axis } => {
            let offsets = indexed(operands[1], operands[0].shape(), *axis);
            collect(shape, offsets.map(|offset| flat[0][offset]))
        }
        Op::Scatter { axis, combine } => {
            let mut whole = flat[0].to_vec();
            for (offset, &update) in indexed(operands[1], shape, *axis).zip(flat[2]) {
                whole[offset] =
                    combine.map_or(update, |kind| binary(kind.binary(), whole[offset], update));
            }
            collect(shape, whole)
        }
    }
}

pub fn collect(shape: &[usize], elements: impl IntoIterator<Item = Scalar>) -> Tensor {
    Tensor::from_shape_vec(shape, elements.into_iter().collect())
        .expect("one element for each position")
}

pub fn elements(tensor: &Tensor) -> &[Scalar] {
    tensor.as_slice().expect("row-major order")
}

/// Where in a row-major `source` each element of a view lies.
fn offsets(view: &View, source: &[usize], shape: &[usize]) -> Vec<usize> {
    let stride = |axis: usize| source[axis + 1..].iter().product::<usize>();
    let mut offsets =
        vec![(0..source.len()).map(|axis| view.start[axis] * stride(axis)).sum::<usize>()];
    for (walk, &size) in view.walks.iter().zip(shape) {
        let step = walk.map_or(0, |walk| walk.step * stride(walk.axis) as isize);
        let along =
            |&start: &usize| (0..size as isize).map(move |n| start.wrapping_add_signed(n * step));
        offsets = offsets.iter().flat_map(along).collect();
    }
    offsets
}

/// Where in a row-major `source` each index points.
fn indexed<'a>(
    index: &'a Tensor,
    source: &[usize],
    axis: usize,
) -> impl Iterator<Item = usize> + 'a {
    let (inner, size, count) =
        (source[axis + 1..].iter().product::<usize>(), source[axis], index.shape()[axis]);
    elements(index).iter().enumerate().map(move |(position, chosen)| {
        let chosen = (chosen.bits() as i64).clamp(0, size as i64 - 1) as usize;
        (position / (inner * count) * size + chosen) * inner + position % inner
    })
}

fn reduce(kind: Reduction, axes: &[usize], source: &Tensor, ty: &TensorType) -> Tensor {
    let mut kept = 0..;
    let walks =
        (0..source.ndim()).map(|axis| if axes.contains(&axis) { None } else { kept.next() });
    let targets = offsets(&View::of_axes(ty.rank(), walks), &ty.shape, source.shape());
    let mut totals = vec![widen(kind.identity(ty.dtype)); ty.elements()];
    for (target, &element) in targets.into_iter().zip(elements(source)) {
        totals[target] = binary(kind.binary(), totals[target], widen(element));
    }
    collect(&ty.shape, totals.into_iter().map(|total| narrow(total, ty.dtype)))
}

fn argsort(source: &Tensor, axis: Axis, descending: bool) -> Tensor {
    let ascending = |a: Scalar, b: Scalar| match (a, b) {
        (Scalar::I64(a), Scalar::I64(b)) => a.cmp(&b),
        _ => {
            let (a, b) = (a.to_f64(), b.to_f64());
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        }
    };
    let direction = if descending { Ordering::reverse } else { std::convert::identity };
    let mut result = Tensor::from_elem(source.shape(), Scalar::I64(0));
    Zip::from(result.lanes_mut(axis)).and(source.lanes(axis)).for_each(|positions, lane| {
        let mut order: Vec<usize> = (0..lane.len()).collect();
        order.sort_by(|&a, &b| direction(ascending(lane[a], lane[b])));
        positions
            .into_iter()
            .zip(order)
            .for_each(|(slot, position)| *slot = Scalar::I64(position as i64));
    });
    result
}

fn widen(element: Scalar) -> Scalar {
    elementwise(
        &Op::Cast,
        &[element],
        if element.dtype().is_float() { DType::F64 } else { DType::I64 },
    )
}

fn narrow(element: Scalar, dtype: DType) -> Scalar {
    elementwise(&Op::Cast, &[element], dtype)
}
