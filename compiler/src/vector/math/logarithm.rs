//! `log`, `log1p` and `pow`.

use std::f64::consts::FRAC_1_SQRT_2;

use graphc_ir::graph::{Compare, Unary};
use graphc_runtime::LibraryFunction;

use super::exponential::exp_of_sum;
use super::{ByType, Coefficients, EXPONENT_BIAS, FRACTION_BITS, LN_2_PARTS, ROUNDER};
use crate::vector::{Builder, Op, Ty, Vreg};

/// `(ln((1 + s) / (1 - s)) - 2 s) / s³`, in powers of `s²`, for `|s| <= 3 - 2 sqrt(2)`.
#[rustfmt::skip]
const LOG: Coefficients = ByType {
    single: &[0.66666776, 0.39977568, 0.29871458],
    double: &[
        0.6666666666666735, 0.39999999999409264, 0.2857142874371548, 0.22222198425296555,
        0.18183572580706595, 0.15313825479321327, 0.14798335208630614,
    ],
};

/// `pow` leaves a lane to the runtime when the logarithm of its result is larger than this.
const POW_LIMIT: f64 = 80.0;

/// A positive number as `2^exponent * (1 + fraction)`, with `1 + fraction` within `sqrt(2)` of 1.
struct Parts {
    exponent: Vreg,
    fraction: Vreg,
}

fn parts(b: &mut Builder, x: Vreg) -> Parts {
    let ty = b.ty(x);
    let (fraction_bits, bias) = (FRACTION_BITS.of(ty), EXPONENT_BIAS.of(ty));
    let bits_of = |value: f64| match ty {
        Ty::F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    };
    let bits = b.reinterpret(ty.integer(), x);
    let carried = b.with_bits(Op::Add, bits, bits_of(1.0) - bits_of(FRAC_1_SQRT_2));
    let biased = b.shift(ty, Op::ShiftRight(fraction_bits), carried);
    let biased = b.with_number(Op::Or, biased, ROUNDER.of(ty));
    let exponent = b.with_number(Op::Sub, biased, ROUNDER.of(ty) + bias as f64);
    let low = b.with_bits(Op::And, carried, (1 << fraction_bits) - 1);
    let near_one = b.with_bits(Op::Add, low, bits_of(FRAC_1_SQRT_2));
    let near_one = b.reinterpret(ty, near_one);
    Parts { exponent, fraction: b.with_number(Op::Sub, near_one, 1.0) }
}

/// `log(x) + correction`, where the correction only matters for a positive, finite `x`.
fn corrected_log(b: &mut Builder, x: Vreg, correction: Option<Vreg>) -> Vreg {
    let ty = b.ty(x);
    let Parts { exponent, fraction } = parts(b, x);
    let sum = b.with_number(Op::Add, fraction, 2.0);
    let s = b.apply(Op::Div, fraction, sum);
    let square = b.mul(s, s);
    let series = b.polynomial(square, LOG.of(ty));
    // 2 s is `fraction - s * fraction`, so the exact fraction leads and the rest is small.
    let shortfall = b.neg_mul_add(series, square, fraction);
    let [first, second] = LN_2_PARTS.of(ty);
    let correction = correction.unwrap_or_else(|| b.beside(x, 0.0));
    let tail = b.scale_add(exponent, second, correction);
    let tail = b.neg_mul_add(s, shortfall, tail);
    let of_fraction = b.add(fraction, tail);
    let result = b.scale_add(exponent, first, of_fraction);

    let [zero, infinity, lowest, nan] =
        [0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN].map(|value| b.beside(x, value));
    let (finite, positive) = (b.compare(Compare::Lt, x, infinity), b.compare(Compare::Lt, zero, x));
    let is_zero = b.compare(Compare::Eq, x, zero);
    let (inside, outside) = (b.select(finite, result, x), b.select(is_zero, lowest, nan));
    b.select(positive, inside, outside)
}

pub fn log(b: &mut Builder, x: Vreg) -> Vreg {
    corrected_log(b, x, None)
}

pub fn log1p(b: &mut Builder, x: Vreg) -> Vreg {
    let sum = b.with_number(Op::Add, x, 1.0);
    let kept = b.with_number(Op::Sub, sum, 1.0);
    let lost = b.sub(x, kept);
    let correction = b.apply(Op::Div, lost, sum);
    let result = corrected_log(b, sum, Some(correction));
    b.copy_sign(result, x)
}

pub fn pow(b: &mut Builder, x: Vreg, y: Vreg) -> Vreg {
    super::fused_or_library(b, LibraryFunction::Pow, ordinary_pow, [x, y])
}

/// `exp(y * log(x))` with the product in twice the precision, and the lanes where that is wrong.
fn ordinary_pow(b: &mut Builder, x: Vreg, y: Vreg) -> (Vreg, Vreg) {
    let [zero, infinity, limit, nan] =
        [0.0, f64::INFINITY, POW_LIMIT, f64::NAN].map(|value| b.beside(x, value));
    let magnitude = b.unary(Unary::Abs, x);
    let (log_high, log_low) = precise_log(b, magnitude);
    let high = b.mul(y, log_high);
    let excess = b.neg_mul_add(y, log_high, high);
    let low = b.mul(y, log_low);
    let low = b.sub(low, excess);
    let power = exp_of_sum(b, high, low);

    let size = b.unary(Unary::Abs, high);
    let ordinary = [(size, limit), (zero, magnitude), (magnitude, infinity)]
        .map(|(low, high)| b.compare(Compare::Lt, low, high));
    let ordinary = ordinary.into_iter().reduce(|all, next| b.apply(Op::And, all, next));
    // A zero base is common after `relu`.
    let (is_zero, grows) = (b.compare(Compare::Eq, x, zero), b.compare(Compare::Lt, zero, y));
    let vanishes = b.apply(Op::And, is_zero, grows);
    let power = b.select(vanishes, zero, power);
    let easy = b.apply(Op::Or, vanishes, ordinary.expect("there are three conditions"));

    let half = b.with_number(Op::Mul, y, 0.5);
    let [is_whole, is_even] = [y, half].map(|value| {
        let floor = b.unary(Unary::Floor, value);
        b.compare(Compare::Eq, floor, value)
    });
    let (is_odd, signed) = (b.apply(Op::AndNot, is_even, is_whole), b.copy_sign(power, x));
    let power = b.select(is_odd, signed, power);
    let is_negative = b.compare(Compare::Lt, x, zero);
    let is_complex = b.apply(Op::AndNot, is_whole, is_negative);
    (b.select(is_complex, nan, power), b.unary(Unary::Not, easy))
}

/// The logarithm of a positive number as the sum of two floats.
fn precise_log(b: &mut Builder, x: Vreg) -> (Vreg, Vreg) {
    let ty = b.ty(x);
    let Parts { exponent, fraction } = parts(b, x);
    let two = b.beside(x, 2.0);
    let (sum, sum_low) = exact_sum(b, two, fraction);
    let s = b.apply(Op::Div, fraction, sum);
    let rest = b.neg_mul_add(s, sum, fraction);
    let rest = b.neg_mul_add(s, sum_low, rest);
    let s_low = b.apply(Op::Div, rest, sum);

    let [first, second] = LN_2_PARTS.of(ty);
    let (of_exponent, twice) = (b.with_number(Op::Mul, exponent, first), b.add(s, s));
    let (high, low) = exact_sum(b, of_exponent, twice);
    let square = b.mul(s, s);
    let slope = b.scale_add(square, 2.0, two);
    let low = b.mul_add(s_low, slope, low);
    let low = b.scale_add(exponent, second, low);
    let (cube, series) = (b.mul(square, s), b.polynomial(square, LOG.of(ty)));
    let low = b.mul_add(cube, series, low);
    exact_sum(b, high, low)
}

/// The rounded sum and its error. `large` is zero or the larger in magnitude.
fn exact_sum(b: &mut Builder, large: Vreg, small: Vreg) -> (Vreg, Vreg) {
    let sum = b.add(large, small);
    let kept = b.sub(sum, large);
    (sum, b.sub(small, kept))
}
