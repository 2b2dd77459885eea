//! `exp`, and the functions that are built on `expm1`.

use std::f64::consts::{LN_2, LOG2_E};

use graphc_ir::graph::{Compare, Unary};

use super::{ByType, Coefficients, EXPONENT_BIAS, FRACTION_BITS, LN_2_PARTS, ROUNDER};
use crate::vector::{Builder, Op, Vreg};

/// `exp(r)` for `|r| <= ln 2 / 2`.
#[rustfmt::skip]
const EXP: Coefficients = ByType {
    single: &[1.0, 0.9999997, 0.49999142, 0.16667645, 0.041898828, 0.008290047],
    double: &[
        1.0, 1.0, 0.5000000000000012, 0.16666666666666213, 0.04166666666651541,
        0.008333333333551586, 0.0013888888947048482, 0.0001984126943453396, 2.4801489861269938e-5,
        2.7557627236176695e-6, 2.763132803993349e-7, 2.4991715954119688e-8,
    ],
};

/// `(expm1(r) - r) / r²` for `|r| <= ln 2 / 2`.
#[rustfmt::skip]
const EXPM1: Coefficients = ByType {
    single: &[0.49999997, 0.16666542, 0.041667204, 0.008366643, 0.0013882555],
    double: &[
        0.5000000000000006, 0.16666666666666588, 0.04166666666657559, 0.008333333333390675,
        0.0013888888931992507, 0.0001984126971604584, 2.4801504712945372e-5, 2.755741029489018e-6,
        2.7626277051868497e-7, 2.5052959265021653e-8,
    ],
};

/// `ln(erfc(a)) / a` up to [`ERF_SATURATES`].
#[rustfmt::skip]
#[expect(clippy::approx_constant, reason = "the series starts with -2 / sqrt(pi) and -2 / pi")]
const LOG_ERFC: Coefficients = ByType {
    single: &[
        -1.1283792, -0.63661516, -0.10282906, 0.019378295, -0.0003042412, -0.0011680108,
        0.00034735742, -3.5637975e-5,
    ],
    double: &[
        -1.1283791670955126, -0.6366197723675898, -0.10277260330135926, 0.019128446993853954,
        0.00020919484644576293, -0.0016962076230460984, 0.0005901322300270309,
        -2.590388687136956e-5, -6.442186414182595e-5, 2.9578072512477482e-5, -3.172890141877125e-6,
        -3.129580696462641e-6, 2.0343726439198413e-6, -5.687630257086313e-7, 1.0716029583954679e-8,
        6.61542406666174e-8, -3.4726747034701536e-8, 1.0811093861241806e-8, -2.3683190670782824e-9,
        3.7729754043114053e-10, -4.3159166685484366e-11, 3.3755924247366665e-12,
        -1.6203834650686435e-13, 3.604734281474387e-15,
    ],
};

/// Arguments beyond which each result rounds to its limit.
const EXP_OVERFLOWS: ByType<f64> = ByType { single: 89.0, double: 710.0 };
const EXP_UNDERFLOWS: ByType<f64> = ByType { single: -104.0, double: -746.0 };
const EXPM1_SATURATES: ByType<f64> = ByType { single: -20.0, double: -40.0 };
const TANH_SATURATES: ByType<f64> = ByType { single: 10.0, double: 20.0 };
const ERF_SATURATES: ByType<f64> = ByType { single: 4.0, double: 6.0 };

/// A whole number of times that ln 2 goes into an argument.
struct Octaves {
    count: Vreg,
    /// A float whose low bits are the count plus the bias that was asked for.
    biased: Vreg,
}

/// The integer nearest to `x * factor`.
fn octaves(b: &mut Builder, x: Vreg, factor: f64, bias: u64) -> Octaves {
    let rounder = b.beside(x, ROUNDER.of(b.ty(x)) + bias as f64);
    let biased = b.scale_add(x, factor, rounder);
    Octaves { count: b.sub(biased, rounder), biased }
}

/// `x - count * ln 2`
fn remainder(b: &mut Builder, x: Vreg, count: Vreg) -> Vreg {
    LN_2_PARTS.of(b.ty(x)).iter().fold(x, |rest, part| b.scale_add(count, -part, rest))
}

/// The float whose exponent field is the low bits of `biased`.
fn power_of_two(b: &mut Builder, float: Vreg, biased: Vreg) -> Vreg {
    b.shift(b.ty(float), Op::ShiftLeft(FRACTION_BITS.of(b.ty(float))), biased)
}

/// `expm1(r)` for `|r| <= ln 2 / 2`.
fn expm1_near_zero(b: &mut Builder, r: Vreg) -> Vreg {
    let (square, rest) = (b.mul(r, r), b.polynomial(r, EXPM1.of(b.ty(r))));
    b.mul_add(rest, square, r)
}

pub fn exp(b: &mut Builder, x: Vreg) -> Vreg {
    let ty = b.ty(x);
    let x = b.at_least(x, EXP_UNDERFLOWS.of(ty));
    let x = b.at_most(x, EXP_OVERFLOWS.of(ty));
    let Octaves { count, biased } = octaves(b, x, LOG2_E, 2 * EXPONENT_BIAS.of(ty));
    let r = remainder(b, x, count);
    let near_one = b.polynomial(r, EXP.of(ty));
    if b.format().is_avx512() {
        return b.apply(Op::Scale, near_one, count);
    }
    // The power of two may be out of range when the result is not, so it comes in two halves.
    let whole = b.reinterpret(ty.integer(), biased);
    let half = b.shift(ty.integer(), Op::ShiftRight(1), whole);
    let other_half = b.sub(whole, half);
    [half, other_half].into_iter().fold(near_one, |product, exponent| {
        let power = power_of_two(b, x, exponent);
        b.mul(product, power)
    })
}

/// `exp(high + low)`, rounded with more care, where `low` is tiny and the result is far from the
/// ends of the range.
pub(super) fn exp_of_sum(b: &mut Builder, high: Vreg, low: Vreg) -> Vreg {
    let ty = b.ty(high);
    let Octaves { count, biased } = octaves(b, high, LOG2_E, EXPONENT_BIAS.of(ty));
    let [first, second] = LN_2_PARTS.of(ty);
    let (exact, tail) = (b.scale_add(count, -first, high), b.scale_add(count, -second, low));
    let r = b.add(exact, tail);
    let (small, power) = (expm1_near_zero(b, r), power_of_two(b, high, biased));
    b.mul_add(small, power, power)
}

pub fn expm1(b: &mut Builder, x: Vreg) -> Vreg {
    let ty = b.ty(x);
    let clamped = b.at_least(x, EXPM1_SATURATES.of(ty));
    let clamped = b.at_most(clamped, EXP_OVERFLOWS.of(ty));
    // Half of the result, because the largest power of two would overflow by itself.
    let Octaves { count, biased } = octaves(b, clamped, LOG2_E, EXPONENT_BIAS.of(ty) - 1);
    let r = remainder(b, clamped, count);
    let (small, power) = (expm1_near_zero(b, r), power_of_two(b, x, biased));
    let base = b.with_number(Op::Sub, power, 0.5);
    let half = b.mul_add(small, power, base);
    let whole = b.add(half, half);
    let (magnitude, tiny) = (b.unary(Unary::Abs, x), b.beside(x, 1e-20));
    let is_tiny = b.compare(Compare::Lt, magnitude, tiny);
    b.select(is_tiny, x, whole)
}

/// `t / (t + 2)` with `t = expm1(2 |x|)`.
pub fn tanh(b: &mut Builder, x: Vreg) -> Vreg {
    let ty = b.ty(x);
    let magnitude = b.unary(Unary::Abs, x);
    let magnitude = b.at_most(magnitude, TANH_SATURATES.of(ty));
    let Octaves { count, biased } = octaves(b, magnitude, 2.0 * LOG2_E, EXPONENT_BIAS.of(ty));
    // One part of ln 2 is enough, since the result flattens faster than the error grows.
    let half_r = b.scale_add(count, -LN_2 / 2.0, magnitude);
    let doubled = EXPM1.of(ty).iter().zip(2..).map(|(term, power)| term * 2f64.powi(power));
    let slope = b.polynomial(half_r, &[2.0].into_iter().chain(doubled).collect::<Vec<_>>());
    let (small, power) = (b.mul(slope, half_r), power_of_two(b, x, biased));
    let base = b.with_number(Op::Sub, power, 1.0);
    let t = b.mul_add(small, power, base);
    let sum = b.with_number(Op::Add, t, 2.0);
    let ratio = b.apply(Op::Div, t, sum);
    b.copy_sign(ratio, x)
}

/// `-expm1(ln(erfc(|x|)))`, which is accurate both near zero and near one with no division.
pub fn erf(b: &mut Builder, x: Vreg) -> Vreg {
    let ty = b.ty(x);
    let magnitude = b.unary(Unary::Abs, x);
    let magnitude = b.at_most(magnitude, ERF_SATURATES.of(ty));
    let slope = b.polynomial(magnitude, LOG_ERFC.of(ty));
    let logarithm = b.mul(slope, magnitude);
    let Octaves { count, biased } = octaves(b, logarithm, LOG2_E, EXPONENT_BIAS.of(ty));
    // As for `tanh`.
    let r = b.scale_add(count, -LN_2, logarithm);
    let (small, power) = (expm1_near_zero(b, r), power_of_two(b, x, biased));
    let base = b.with_number(Op::Sub, power, 1.0);
    let negated = b.mul_add(small, power, base);
    b.copy_sign(negated, x)
}
