//! `fmod`, which is exact.

use graphc_ir::graph::{Compare, Unary};
use graphc_runtime::LibraryFunction;

use super::FRACTION_BITS;
use crate::vector::{Builder, Op, Vreg};

pub fn fmod(b: &mut Builder, x: Vreg, y: Vreg) -> Vreg {
    super::fused_or_library(b, LibraryFunction::Fmod, of_small_quotient, [x, y])
}

/// While floats hold every integer near the quotient, its floor is right or one too large, and a
/// fused multiply-add leaves the exact rest. Also gives the lanes where that does not hold.
fn of_small_quotient(b: &mut Builder, x: Vreg, y: Vreg) -> (Vreg, Vreg) {
    let limit = 2f64.powi(FRACTION_BITS.of(b.ty(x)).into());
    let [zero, limit, infinity] = [0.0, limit, f64::INFINITY].map(|value| b.beside(x, value));
    let [dividend, divisor] = [x, y].map(|value| b.unary(Unary::Abs, value));
    let quotient = b.apply(Op::Div, dividend, divisor);
    let quotient = b.unary(Unary::Floor, quotient);
    let rest = b.neg_mul_add(quotient, divisor, dividend);
    let (overshot, mended) = (b.compare(Compare::Lt, rest, zero), b.add(rest, divisor));
    let rest = b.select(overshot, mended, rest);

    let is_small = b.compare(Compare::Lt, quotient, limit);
    let is_finite = b.compare(Compare::Lt, divisor, infinity);
    let is_easy = b.apply(Op::And, is_small, is_finite);
    (b.copy_sign(rest, x), b.unary(Unary::Not, is_easy))
}
