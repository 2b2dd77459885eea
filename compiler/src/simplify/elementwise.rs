//! Rules for elementwise nodes: constants, identities, and computing before broadcasting.

use graphc_ir::graph::{Binary, Op, Operands, Unary, View};
use graphc_ir::types::Axes;
use graphc_ir::{DType, Scalar, Shape, TensorType, Value};

use super::Rewriter;
use crate::interpret;

impl Rewriter<'_> {
    pub fn elementwise(&mut self, op: Op, operands: &[Value], dtype: DType) -> Value {
        let shape = self.shape(operands[0]);
        let constants: Option<Axes<Scalar>> = operands.iter().map(|&v| self.constant(v)).collect();
        if let Some(constants) = constants {
            return self.fill(interpret::elementwise(&op, &constants, dtype), &shape);
        }
        if let Some(value) = self.identity(&op, operands, dtype) {
            return value;
        }
        if let Some(value) = self.before_broadcast(&op, operands, dtype) {
            return value;
        }
        if let Some(value) = self.in_floats(&op, operands, dtype) {
            return value;
        }
        let mut operands = Operands::from(operands);
        if matches!(op, Op::Binary(Binary::Add | Binary::Mul)) {
            operands.sort_by_key(|&operand| (self.constant(operand).is_some(), operand));
        }
        self.intern(op, &operands, TensorType { dtype, shape })
    }

    pub fn binary(&mut self, op: Binary, left: Value, right: Value) -> Value {
        self.elementwise(Op::Binary(op), &[left, right], self.dtype(left))
    }

    fn identity(&mut self, op: &Op, operands: &[Value], dtype: DType) -> Option<Value> {
        let negated = |this: &Self, value: Value| {
            (this[value].op == Op::Unary(Unary::Neg)).then(|| this[value].operands[0])
        };
        Some(match (op, operands) {
            (Op::Cast, &[x]) if self.dtype(x) == dtype => x,
            (Op::Unary(Unary::Neg), &[x]) => negated(self, x)?,
            (Op::Unary(Unary::Abs), &[x]) => {
                let x = negated(self, x)?;
                self.elementwise(op.clone(), &[x], dtype)
            }
            (Op::Select, &[condition, yes, _]) if self.is_all(condition, 1.0) => yes,
            (Op::Select, &[condition, yes, no]) if self.is_all(condition, 0.0) || yes == no => no,
            (Op::Binary(Binary::Add | Binary::Sub | Binary::Or), &[x, y])
                if self.is_all(y, 0.0) =>
            {
                x
            }
            (Op::Binary(Binary::Add | Binary::Or), &[x, y]) if self.is_all(x, 0.0) => y,
            (Op::Binary(Binary::Mul | Binary::Div | Binary::And), &[x, y])
                if self.is_all(y, 1.0) =>
            {
                x
            }
            (Op::Binary(Binary::Mul | Binary::And), &[x, y]) if self.is_all(x, 1.0) => y,
            (Op::Binary(Binary::Add), &[x, y]) => match (negated(self, x), negated(self, y)) {
                (_, Some(y)) => self.intern_like(Binary::Sub, x, y),
                (Some(x), None) => self.intern_like(Binary::Sub, y, x),
                (None, None) => return None,
            },
            (Op::Binary(Binary::Div), &[x, y]) => {
                let reciprocal = exact_reciprocal(self.constant(y)?)?;
                let factor = self.fill(reciprocal, &self.shape(x));
                self.binary(Binary::Mul, x, factor)
            }
            _ => return None,
        })
    }

    fn intern_like(&mut self, op: Binary, left: Value, right: Value) -> Value {
        self.intern(Op::Binary(op), &[left, right], self[left].ty.clone())
    }

    /// Where every operand repeats along an axis, computes once and repeats the result.
    fn before_broadcast(&mut self, op: &Op, operands: &[Value], dtype: DType) -> Option<Value> {
        let shape = self.shape(operands[0]);
        let varies = |axis: usize| {
            operands.iter().any(|&operand| match &self[operand].op {
                Op::Fill(_) => false,
                Op::View(view) => view.walks[axis].is_some(),
                _ => true,
            })
        };
        let kept: Axes<usize> = (0..shape.len()).filter(|&axis| varies(axis)).collect();
        if kept.len() == shape.len() {
            return None;
        }
        let small: Shape = kept.iter().map(|&axis| shape[axis]).collect();
        let narrow = View::of_axes(shape.len(), kept.iter().copied().map(Some));
        let operands: Operands =
            operands.iter().map(|&operand| self.view(operand, narrow.clone(), &small)).collect();
        let result = self.elementwise(op.clone(), &operands, dtype);
        let axes = (0..shape.len()).map(|axis| kept.iter().position(|&kept| kept == axis));
        Some(self.view(result, View::of_axes(kept.len(), axes), &shape))
    }
}

/// Multiplying by the reciprocal of a power of two gives the bits that dividing would.
fn exact_reciprocal(divisor: Scalar) -> Option<Scalar> {
    const FRACTION: u64 = (1 << 52) - 1;
    let value = divisor.to_f64();
    let is_safe = (1e-30..1e30).contains(&value.abs()) && value.to_bits() & FRACTION == 0;
    (divisor.dtype().is_float() && is_safe).then(|| Scalar::from_f64(divisor.dtype(), 1.0 / value))
}
