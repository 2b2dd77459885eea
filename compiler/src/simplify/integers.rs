//! Moves arithmetic on positions from `i64` to floats, where that is exact.
//!
//! A causal mask or a one-hot row then has the lanes of the floats around it, and fuses with them.

use graphc_ir::graph::{Binary, Op, Operands};
use graphc_ir::{DType, TensorType, Value};

use super::Rewriter;

/// Every integer of a smaller magnitude is an `f32`.
const EXACT: u64 = 1 << 24;
const DEPTH: usize = 6;

impl Rewriter<'_> {
    pub fn in_floats(&mut self, op: &Op, operands: &[Value], dtype: DType) -> Option<Value> {
        let is_small = |value| self.magnitude(value, DEPTH).is_some();
        if self.dtype(operands[0]) != DType::I64 || !operands.iter().copied().any(is_small) {
            return None;
        }
        match op {
            // Rounding keeps order, and cannot bring a large operand among the small one's values.
            Op::Compare(_)
                if operands.iter().all(|&v| self.constant(v).is_none() || is_small(v)) =>
            {
                let is_position = |&v: &Value| is_small(v) && self.constant(v).is_none();
                if !operands.iter().any(is_position) {
                    return None;
                }
                let operands = self.cast_all(operands, DType::F32);
                Some(self.elementwise(op.clone(), &operands, dtype))
            }
            Op::Cast if dtype.is_float() => {
                let source = self[operands[0]].clone();
                let operands = self.cast_all(&source.operands, dtype);
                let ty = self.graph.shared(&TensorType::new(dtype, &source.ty.shape));
                Some(self.add(graphc_ir::graph::Node { operands, ty, ..source }))
            }
            _ => None,
        }
    }

    fn cast_all(&mut self, values: &[Value], dtype: DType) -> Operands {
        values.iter().map(|&value| self.elementwise(Op::Cast, &[value], dtype)).collect()
    }

    /// A bound below [`EXACT`] on an integer made of positions and constants.
    fn magnitude(&self, value: Value, depth: usize) -> Option<u64> {
        let node = &self[value];
        let operand = |index: usize| self.magnitude(node.operands[index], depth.checked_sub(1)?);
        let bound = match node.op {
            Op::Fill(graphc_ir::Scalar::I64(number)) => number.unsigned_abs(),
            Op::Iota { axis } => node.ty.shape[axis] as u64,
            Op::View(_) => operand(0)?,
            Op::Binary(Binary::Add | Binary::Sub) => operand(0)? + operand(1)?,
            _ => return None,
        };
        (bound < EXACT).then_some(bound)
    }
}
