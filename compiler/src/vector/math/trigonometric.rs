//! `sin` and `cos`.

use std::f64::consts::FRAC_2_PI;

use graphc_ir::graph::{Compare, Unary};
use graphc_runtime::LibraryFunction;

use super::{ByType, Coefficients, ROUNDER};
use crate::vector::{Builder, Inst, Op, Vreg};

/// `sin(r) / r`, in powers of `r²`, for `|r| <= pi / 4`.
#[rustfmt::skip]
const SIN: Coefficients = ByType {
    single: &[1.0, -0.16666654, 0.008332101, -0.00019506602],
    double: &[
        1.0, -0.16666666666666627, 0.008333333333321079, -0.00019841269828700854,
        2.7557313296018057e-6, -2.505069448285737e-8, 1.5893022313166577e-10,
    ],
};

/// `cos(r)`, likewise.
#[rustfmt::skip]
const COS: Coefficients = ByType {
    single: &[1.0, -0.5, 0.041666646, -0.0013887298, 2.4430086e-5],
    double: &[
        1.0, -0.5, 0.04166666666666658, -0.001388888888887138, 2.4801587287784934e-5,
        -2.7557313866096016e-7, 2.087565764345785e-9, -1.1356270121101877e-11,
    ],
};

/// Parts that sum to a quarter turn, and the largest argument that they reduce accurately. The
/// runtime takes the lanes beyond it.
type QuarterTurn = ByType<(&'static [f64], f64)>;

#[expect(clippy::approx_constant, reason = "each first part is a rounding of pi / 2")]
const FUSED_QUARTER: QuarterTurn = ByType {
    single: (&[1.5707963705062866, -4.371138828673793e-8, -1.7151245100058819e-15], 1e5),
    double: (&[1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33], 1e9),
};

/// Without a fused multiply-add, the parts are short enough for their products to be exact.
const SHORT_QUARTER: QuarterTurn = ByType {
    single: (&[1.57080078125, -4.453584551811218e-6, -8.706138032721356e-10, 6.223372e-14], 6e3),
    double: (
        &[1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32],
        1e6,
    ),
};

pub fn sin(b: &mut Builder, x: Vreg) -> Vreg {
    sine_after(b, x, 0, LibraryFunction::Sin)
}

pub fn cos(b: &mut Builder, x: Vreg) -> Vreg {
    sine_after(b, x, 1, LibraryFunction::Cos)
}

/// The sine of `x` plus some quarter turns.
fn sine_after(b: &mut Builder, x: Vreg, quarters: u8, function: LibraryFunction) -> Vreg {
    let ty = b.ty(x);
    let (parts, limit) = if b.format().has_fma() { FUSED_QUARTER } else { SHORT_QUARTER }.of(ty);
    let rounder = b.beside(x, ROUNDER.of(ty) + f64::from(quarters));
    let quadrant = b.scale_add(x, FRAC_2_PI, rounder);
    let count = b.sub(quadrant, rounder);
    let r = parts.iter().fold(x, |rest, part| b.scale_add(count, -part, rest));
    let square = b.mul(r, r);
    let (slope, cosine) = (b.polynomial(square, SIN.of(ty)), b.polynomial(square, COS.of(ty)));
    let sine = b.mul(slope, r);

    // The lowest bit of the quadrant picks the polynomial, and the next one is the sign.
    let top = (8 * ty.bytes() - 1) as u8;
    let odd = b.shift(ty.integer(), Op::ShiftLeft(top), quadrant);
    let zero = b.beside(odd, 0.0);
    let is_odd = b.compare(Compare::Lt, odd, zero);
    let unsigned = b.select(is_odd, cosine, sine);
    let sign = b.shift(ty, Op::ShiftLeft(top - 1), quadrant);
    let sign = b.with_number(Op::And, sign, -0.0);
    let result = b.apply(Op::Xor, unsigned, sign);

    let dst = b.variable(result);
    let (magnitude, limit) = (b.unary(Unary::Abs, x), b.beside(x, limit));
    let mask = b.compare(Compare::Lt, limit, magnitude);
    b.push(Inst::Library { dst, function, mask, operands: [x, x] });
    dst
}
