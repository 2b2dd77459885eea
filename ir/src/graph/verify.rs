//! The typing rules of the primitives.

use super::{Binary, Compare, Conv, ConvForm, Einsum, Graph, Node, Op, Region, Rule, SlotKind};
use super::{Unary, Value, View};
use crate::types::{DType, Shape, TensorType};

/// A graph that breaks a rule, which is always the compiler's fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed graph at {value}: {reason}")]
pub struct Malformed {
    pub value: Value,
    pub reason: String,
}

impl Graph {
    /// The type of `op`'s result, where its operands fix it.
    pub fn infer(&self, op: &Op, operands: &[Value]) -> Option<TensorType> {
        let ty = |position: usize| operands.get(position).map(|&operand| &*self[operand].ty);
        let with = |dtype| Some(TensorType::new(dtype, &ty(0)?.shape));
        match op {
            Op::Slot(slot) => self.slots.get(slot.index()).map(|slot| slot.ty.clone()),
            Op::Literal(data) => Some(data.ty().clone()),
            Op::Fill(_) | Op::Iota { .. } | Op::Random { .. } | Op::Cast => None,
            Op::View(_) | Op::Reshape | Op::Conv(..) | Op::Loop(_) => None,
            Op::Unary(_) | Op::Binary(_) | Op::MulAdd | Op::Cumulative { .. } => ty(0).cloned(),
            Op::Assemble(_) | Op::Copy | Op::AllReduce | Op::Scatter { .. } => ty(0).cloned(),
            Op::Compare(_) => with(DType::Bool),
            Op::Argsort { .. } => with(DType::I64),
            Op::Select => ty(1).cloned(),
            Op::Gather { .. } => Some(TensorType::new(ty(0)?.dtype, &ty(1)?.shape)),
            Op::Reduce { axes, .. } => {
                let kept = ty(0)?.shape.iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
                Some(TensorType { dtype: ty(0)?.dtype, shape: kept.map(|(_, &n)| n).collect() })
            }
            Op::Einsum(einsum) => {
                let (left, right) = (ty(0)?, ty(1)?);
                let size = |label| {
                    let axes = einsum.left.iter().zip(&left.shape);
                    let mut axes = axes.chain(einsum.right.iter().zip(&right.shape));
                    axes.find(|(other, _)| *other == label).map(|(_, &size)| size)
                };
                let shape = einsum.result.iter().map(size).collect::<Option<Shape>>()?;
                Some(TensorType { dtype: left.dtype, shape })
            }
        }
    }

    /// Checks every node and every root.
    pub fn verify(&self) -> Result<(), Malformed> {
        let fault = |value, reason: &str| Err(Malformed { value, reason: reason.into() });
        for value in self.values() {
            let node = &self[value];
            if node.operands.iter().any(|&operand| operand >= value) {
                return fault(value, "an operand comes later");
            }
            if node.origin.index() >= self.origins.len() {
                return fault(value, "it has no origin");
            }
            let inferred = self.infer(&node.op, &node.operands);
            if inferred.is_some_and(|ty| ty != *node.ty) || !self.is_well_typed(node) {
                let operands: Vec<_> =
                    node.operands.iter().map(|&v| self[v].ty.to_string()).collect();
                let operands = operands.join(", ");
                return fault(value, &format!("{} of ({operands}) is not {}", node.op, node.ty));
            }
        }
        if let Some(root) = self.roots().find(|root| root.index() >= self.len()) {
            return fault(root, "no such node");
        }
        let mut written = vec![false; self.slots.len()];
        for &(id, value) in &self.updates {
            let slot = self.slots.get(id.index());
            if !slot
                .is_some_and(|slot| slot.kind == SlotKind::Variable && slot.ty == *self[value].ty)
                || std::mem::replace(&mut written[id.index()], true)
            {
                return fault(value, "it is not the one update of a variable of its type");
            }
        }
        let misapplied = self.checks.iter().find(|check| match check.rule {
            Rule::InRange { .. } | Rule::Never(_) => self.dtype(check.value) != DType::I64,
            Rule::Finite => !self.dtype(check.value).is_float(),
        });
        misapplied.map_or(Ok(()), |check| fault(check.value, "its check is for another type"))
    }

    fn is_well_typed(&self, Node { op, operands, ty, .. }: &Node) -> bool {
        if let Op::Loop(op) = op {
            return self.loop_fits(op, operands, ty);
        }
        let ty: &TensorType = ty;
        let operands: Vec<_> = operands.iter().map(|&operand| &*self[operand].ty).collect();
        let (float, boolean) = (ty.dtype.is_float(), ty.dtype == DType::Bool);
        match (op, operands.as_slice()) {
            (Op::Slot(slot), []) => slot.index() < self.slots.len(),
            (Op::Literal(_), []) => true,
            (Op::Fill(value), []) => value.dtype() == ty.dtype,
            (Op::Iota { axis }, []) => *axis < ty.rank() && !boolean,
            (Op::Random { .. }, [key]) => float && **key == TensorType::new(DType::I64, &[]),
            (Op::Unary(Unary::Not), [_]) => boolean,
            (Op::Unary(Unary::Neg | Unary::Abs), [_]) => !boolean,
            (Op::Unary(_) | Op::AllReduce, [_]) => float,
            (Op::Binary(Binary::And | Binary::Or), [a, b]) => a == b && boolean,
            (Op::Binary(Binary::Pow | Binary::Rem), [a, b]) => a == b && float,
            (Op::Binary(_), [a, b]) => a == b && !boolean,
            (Op::Compare(Compare::Eq | Compare::Ne), [a, b]) => a == b,
            (Op::Compare(_), [a, b]) => a == b && a.dtype != DType::Bool,
            (Op::Select, [mask, a, b]) => {
                a == b && **mask == TensorType::new(DType::Bool, &a.shape)
            }
            (Op::Cast, [a]) => a.shape == ty.shape,
            (Op::MulAdd, [a, b, c]) => a == b && b == c && float,
            (Op::Reduce { axes, .. }, [a]) => {
                axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&n| n < a.rank()) && !boolean
            }
            (Op::Cumulative { axis, .. } | Op::Argsort { axis, .. }, [a]) => {
                *axis < a.rank() && a.dtype != DType::Bool
            }
            (Op::View(view), [a]) => a.dtype == ty.dtype && view_fits(view, &a.shape, &ty.shape),
            (Op::Reshape, [a]) => a.dtype == ty.dtype && a.elements() == ty.elements(),
            (Op::Assemble(regions), [_, pieces @ ..]) => {
                let fits = |(region, piece): (&Region, &&TensorType)| {
                    piece.dtype == ty.dtype
                        && !region.step.contains(&0)
                        && view_fits(&region.view(), &ty.shape, &piece.shape)
                };
                regions.len() == pieces.len() && regions.iter().zip(pieces).all(fits)
            }
            (Op::Copy, [_]) => true,
            (Op::Einsum(einsum), [a, b]) => {
                float && a.dtype == b.dtype && einsum_fits(einsum, [&a.shape, &b.shape, &ty.shape])
            }
            (Op::Conv(form, conv), [a, b]) => {
                let [image, weight, features] = match form {
                    ConvForm::Features => [a, b, ty],
                    ConvForm::Image => [ty, b, a],
                    ConvForm::Weight => [a, ty, b],
                };
                let alike = float && a.dtype == ty.dtype && b.dtype == ty.dtype;
                alike && conv_fits(conv, &image.shape, &weight.shape, &features.shape)
            }
            (Op::Gather { axis }, [source, index]) => indexes(index, source, *axis),
            (Op::Scatter { axis, combine }, [base, index, updates]) => {
                indexes(index, base, *axis)
                    && **updates == TensorType::new(base.dtype, &index.shape)
                    && (!boolean || combine.is_none())
            }
            _ => false,
        }
    }
}

fn view_fits(view: &View, source: &[usize], shape: &[usize]) -> bool {
    let walks = || view.walks.iter().zip(shape).filter_map(|(walk, &size)| Some(((*walk)?, size)));
    let inside = |axis: usize| {
        let (mut low, mut high) = (view.start[axis] as i128, view.start[axis] as i128);
        for (walk, size) in walks().filter(|(walk, _)| walk.axis == axis) {
            let distance = walk.step as i128 * (size as i128 - 1);
            *(if distance < 0 { &mut low } else { &mut high }) += distance;
        }
        low >= 0 && high < source[axis] as i128
    };
    (view.start.len(), view.walks.len()) == (source.len(), shape.len())
        && walks().all(|(walk, _)| walk.axis < source.len())
        && (shape.contains(&0) || (0..source.len()).all(inside))
}

fn einsum_fits(einsum: &Einsum, shapes: [&Shape; 3]) -> bool {
    let lists = [&einsum.left, &einsum.right, &einsum.result];
    let axes = || lists.iter().zip(shapes).flat_map(|(labels, shape)| labels.iter().zip(shape));
    let distinct = |labels: &[u8]| (0..labels.len()).all(|n| !labels[..n].contains(&labels[n]));
    let shared = |(label, size)| {
        let sizes = || axes().filter(|(other, _)| *other == label).map(|(_, size)| size);
        sizes().count() >= 2 && sizes().all(|other| other == size)
    };
    lists.iter().zip(shapes).all(|(labels, shape)| labels.len() == shape.len() && distinct(labels))
        && axes().all(shared)
}

fn conv_fits(conv: &Conv, image: &[usize], weight: &[usize], features: &[usize]) -> bool {
    [image, weight, features].iter().all(|shape| shape.len() == 4)
        && ![conv.stride, conv.dilation, [conv.groups; 2]].as_flattened().contains(&0)
        && (image[0], image[1]) == (features[0], weight[1] * conv.groups)
        && features[1] == weight[0]
        && weight[0].is_multiple_of(conv.groups)
}

fn indexes(index: &TensorType, source: &TensorType, axis: usize) -> bool {
    index.dtype == DType::I64
        && index.rank() == source.rank()
        && axis < source.rank()
        && (source.shape[axis] > 0 || index.elements() == 0)
        && (0..source.rank())
            .all(|other| other == axis || index.shape[other] == source.shape[other])
}
