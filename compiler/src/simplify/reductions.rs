//! Rules for reductions and products: those that turn out to sum nothing.

use graphc_ir::graph::{Binary, Einsum, Op, Reduction, View};
use graphc_ir::types::Axes;
use graphc_ir::{Scalar, Shape, TensorType, Value};

use super::Rewriter;

impl Rewriter<'_> {
    pub fn reduce(&mut self, kind: Reduction, axes: &[usize], x: Value, ty: &TensorType) -> Value {
        let shape = self.shape(x);
        let count: usize = axes.iter().map(|&axis| shape[axis]).product();
        match (count, self.constant(x), kind) {
            (0, ..) => self.fill(kind.identity(ty.dtype), &ty.shape),
            (1, ..) => self.reshape(x, &ty.shape),
            (_, Some(Scalar::I64(each)), Reduction::Sum) => {
                self.fill(Scalar::I64(each.wrapping_mul(count as i64)), &ty.shape)
            }
            (_, Some(each), Reduction::Sum) => {
                self.fill(Scalar::from_f64(ty.dtype, each.to_f64() * count as f64), &ty.shape)
            }
            (_, Some(each), Reduction::Max | Reduction::Min) => self.fill(each, &ty.shape),
            _ => self.intern(Op::Reduce { kind, axes: axes.into() }, &[x], ty),
        }
    }

    pub fn einsum(&mut self, labels: &Einsum, left: Value, right: Value) -> Value {
        let axis_of = |list: &[u8], label: u8| list.iter().position(|&other| other == label);
        let extent = |&label: &u8| match axis_of(&labels.left, label) {
            Some(axis) => self[left].ty.shape[axis],
            None => self[right].ty.shape[axis_of(&labels.right, label).expect("a known label")],
        };
        let shape: Shape = labels.result.iter().map(extent).collect();
        let sums = labels.left.iter().any(|l| !labels.result.contains(l) && extent(l) > 1);
        if sums {
            let ty = TensorType { dtype: self.dtype(left), shape };
            return self.intern(Op::Einsum(renumbered(labels).into()), &[left, right], ty);
        }
        let [left, right] = [(left, &labels.left), (right, &labels.right)].map(|(operand, own)| {
            let axes = labels.result.iter().map(|&label| axis_of(own, label));
            self.view(operand, View::of_axes(own.len(), axes), &shape)
        });
        self.binary(Binary::Mul, left, right)
    }
}

/// Numbers the labels as they first appear, so that equal products compare equal.
fn renumbered(labels: &Einsum) -> Einsum {
    let mut seen: Axes<u8> = Axes::new();
    let mut renumber = |list: &[u8]| {
        let number = |label: &u8| {
            seen.iter().position(|other| other == label).unwrap_or_else(|| {
                seen.push(*label);
                seen.len() - 1
            }) as u8
        };
        list.iter().map(number).collect()
    };
    Einsum {
        left: renumber(&labels.left),
        right: renumber(&labels.right),
        result: renumber(&labels.result),
    }
}
