//! The elementwise primitives, on one element.

use graphc_ir::graph::{Binary, Compare, Op, Unary};
use graphc_ir::{DType, Scalar};

/// Panics unless `op` is elementwise and the operands suit it.
pub fn elementwise(op: &Op, operands: &[Scalar], result: DType) -> Scalar {
    match (op, operands) {
        (Op::Unary(kind), &[x]) => unary(*kind, x),
        (Op::Binary(kind), &[a, b]) => binary(*kind, a, b),
        (Op::Compare(kind), &[Scalar::I64(a), Scalar::I64(b)]) => compare(*kind, a, b),
        (Op::Compare(kind), &[a, b]) => compare(*kind, a.to_f64(), b.to_f64()),
        (Op::Select, &[Scalar::Bool(true), chosen, _] | &[Scalar::Bool(false), _, chosen]) => {
            chosen
        }
        (Op::Cast, &[Scalar::I64(x)]) if result == DType::F32 => Scalar::F32(x as f32),
        (Op::Cast, &[x]) if x.dtype() == result => x,
        (Op::Cast, &[x]) => Scalar::from_f64(result, x.to_f64()),
        (Op::MulAdd, &[Scalar::F32(a), Scalar::F32(b), Scalar::F32(c)]) => {
            Scalar::F32(a.mul_add(b, c))
        }
        (Op::MulAdd, &[Scalar::F64(a), Scalar::F64(b), Scalar::F64(c)]) => {
            Scalar::F64(a.mul_add(b, c))
        }
        _ => panic!("{op} is not elementwise on {operands:?}"),
    }
}

fn unary(kind: Unary, x: Scalar) -> Scalar {
    let function: fn(f64) -> f64 = match (kind, x) {
        (Unary::Not, _) => return Scalar::Bool(x == Scalar::Bool(false)),
        (Unary::Neg, Scalar::I64(x)) => return Scalar::I64(x.wrapping_neg()),
        (Unary::Abs, Scalar::I64(x)) => return Scalar::I64(x.wrapping_abs()),
        (Unary::Neg, _) => |x| -x,
        (Unary::Abs, _) => f64::abs,
        (Unary::Floor, _) => f64::floor,
        (Unary::Round, _) => f64::round_ties_even,
        (Unary::Sqrt, _) => f64::sqrt,
        (Unary::Exp, _) => libm::exp,
        (Unary::Expm1, _) => libm::expm1,
        (Unary::Log, _) => libm::log,
        (Unary::Log1p, _) => libm::log1p,
        (Unary::Sin, _) => libm::sin,
        (Unary::Cos, _) => libm::cos,
        (Unary::Tanh, _) => libm::tanh,
        (Unary::Erf, _) => libm::erf,
    };
    Scalar::from_f64(x.dtype(), function(x.to_f64()))
}

pub fn binary(kind: Binary, left: Scalar, right: Scalar) -> Scalar {
    match (left, right) {
        (Scalar::Bool(a), Scalar::Bool(b)) => {
            Scalar::Bool(if kind == Binary::And { a & b } else { a | b })
        }
        (Scalar::I64(a), Scalar::I64(b)) => Scalar::I64(match kind {
            Binary::Add => a.wrapping_add(b),
            Binary::Sub => a.wrapping_sub(b),
            Binary::Mul => a.wrapping_mul(b),
            Binary::Div if b == 0 => 0,
            Binary::Div => a.wrapping_div(b),
            Binary::Max => a.max(b),
            Binary::Min => a.min(b),
            Binary::Pow | Binary::Rem | Binary::And | Binary::Or => {
                panic!("{kind:?} does not take integers")
            }
        }),
        _ => {
            let (a, b) = (left.to_f64(), right.to_f64());
            let result = match kind {
                Binary::Add => a + b,
                Binary::Sub => a - b,
                Binary::Mul => a * b,
                Binary::Div => a / b,
                Binary::Max | Binary::Min if a.is_nan() || b.is_nan() => f64::NAN,
                Binary::Max => a.max(b),
                Binary::Min => a.min(b),
                Binary::Pow => libm::pow(a, b),
                Binary::Rem => a % b,
                Binary::And | Binary::Or => panic!("{kind:?} does not take floats"),
            };
            Scalar::from_f64(left.dtype(), result)
        }
    }
}

fn compare<T: PartialOrd>(kind: Compare, a: T, b: T) -> Scalar {
    Scalar::Bool(match kind {
        Compare::Eq => a == b,
        Compare::Ne => a != b,
        Compare::Lt => a < b,
        Compare::Le => a <= b,
    })
}
