//! The circular and hyperbolic functions, and their inverses.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LN_2, PI, SQRT_2};

use super::autograd::Saves;
use super::call::floating;
use super::elementwise::rsqrt;
use super::{Operation, op};
use crate::compose::Term;
use crate::types::DType;

/// Above this, `exp(-x)` is lost beside `exp(x)`.
const ONE_SIDED: f64 = 40.0;
/// Above this, 1 is lost beside `x²`.
const FAR: f64 = 1e9;

pub fn operations() -> Vec<Operation> {
    vec![
        op("sin", "input", |c| Ok(c.float("input")?.sin())).saving(Saves::Arguments),
        op("cos", "input", |c| Ok(c.float("input")?.cos())).saving(Saves::Arguments),
        op("tan", "input", |c| c.float("input").map(|x| x.sin() / x.cos())).saving(Saves::Output),
        op("sinh", "input", |c| c.float("input").map(sinh)).saving(Saves::Arguments),
        op("cosh", "input", |c| c.float("input").map(cosh)).saving(Saves::Arguments),
        op("tanh", "input", |c| Ok(c.float("input")?.tanh())).saving(Saves::Output),
        op("asin", "input", |c| c.float("input").map(asin)).saving(Saves::Arguments),
        op("acos", "input", |c| c.float("input").map(acos)).saving(Saves::Arguments),
        op("atan", "input", |c| c.float("input").map(atan)).saving(Saves::Arguments),
        op("atan2", "input, other", |c| {
            let (y, x) = c.pair("input", "other")?;
            Ok(atan2(floating(y)?, x))
        })
        .saving(Saves::Arguments),
        op("asinh", "input", |c| c.float("input").map(asinh)).saving(Saves::Arguments),
        op("acosh", "input", |c| c.float("input").map(acosh)).saving(Saves::Arguments),
        op("atanh", "input", |c| c.float("input").map(atanh)).saving(Saves::Arguments),
    ]
}

/// `exp(|x|)` overflows before half of it does, so a large one is the square of `exp(|x| / 2)`.
fn sinh(x: Term<'_>) -> Term<'_> {
    let (size, is_large) = (x.abs(), x.abs().gt(ONE_SIDED));
    let less_one = size.replace(is_large, size * 0.5).expm1();
    let power = less_one + 1.0;
    let result = is_large.select(power * 0.5 * power, (less_one + less_one / power) * 0.5);
    result.signed_as(x).with_derivative([x], [], |g, _, [x], []| [g * cosh(x)])
}

fn cosh(x: Term<'_>) -> Term<'_> {
    let (size, is_large) = (x.abs(), x.abs().gt(ONE_SIDED));
    let power = size.replace(is_large, size * 0.5).exp();
    let result = is_large.select(power * 0.5 * power, (power + 1.0 / power) * 0.5);
    result.with_derivative([x], [], |g, _, [x], []| [g * sinh(x)])
}

/// The angle of the point `(x, y)`. Symmetries bring it within π/8 of zero, where the series of
/// the arctangent converges quickly.
fn angle<'t>(y: Term<'t>, x: Term<'t>) -> Term<'t> {
    let (low, high) = (y.abs().min(x.abs()), y.abs().max(x.abs()));
    let slope = (low / high).replace(low.eq(high), 1.0).replace(high.eq(0.0), 0.0);
    let is_turned = slope.gt(SQRT_2 - 1.0);
    let t = slope.replace(is_turned, (slope - 1.0) / (slope + 1.0));
    let terms = if y.dtype() == DType::F32 { 9 } else { 20 };
    let series = (0..terms).map(|k| (-1f64).powi(k) / f64::from(2 * k + 1));
    let small = t * t.square().polynomial(series);
    let in_octant = small.replace(is_turned, small + FRAC_PI_4);
    let in_quadrant = in_octant.replace(y.abs().gt(x.abs()), FRAC_PI_2 - in_octant);
    in_quadrant.replace(x.has_sign_bit(), PI - in_quadrant).signed_as(y)
}

fn atan2<'t>(y: Term<'t>, x: Term<'t>) -> Term<'t> {
    angle(y, x).with_derivative([y, x], [], |g, _, [y, x], []| {
        let radius_squared = x.square() + y.square();
        let scaled = g / radius_squared.replace(radius_squared.eq(0.0), f64::INFINITY);
        [(scaled * x).sum_to(&y.shape()), (-scaled * y).sum_to(&x.shape())]
    })
}

fn atan(x: Term<'_>) -> Term<'_> {
    angle(x, x.filled(1.0)).with_derivative([x], [], |g, _, [x], []| [g / (x.square() + 1.0)])
}

/// `1 - x²`, without losing digits near 1.
fn complement(x: Term<'_>) -> Term<'_> {
    (1.0 - x) * (x + 1.0)
}

fn asin(x: Term<'_>) -> Term<'_> {
    angle(x, complement(x).sqrt())
        .with_derivative([x], [], |g, _, [x], []| [g * rsqrt(complement(x))])
}

fn acos(x: Term<'_>) -> Term<'_> {
    angle(complement(x).sqrt(), x)
        .with_derivative([x], [], |g, _, [x], []| [-g * rsqrt(complement(x))])
}

/// `log1p(excess)`, or `log(2 * size)` where `excess` may have overflowed.
fn area<'t>(size: Term<'t>, excess: Term<'t>) -> Term<'t> {
    let logarithm = size.gt(FAR).select(size, excess).log1p();
    logarithm.replace(size.gt(FAR), logarithm + (LN_2 - 1.0 / size))
}

fn asinh(x: Term<'_>) -> Term<'_> {
    let excess = x.abs() + x.square() / ((x.square() + 1.0).sqrt() + 1.0);
    let result = area(x.abs(), excess).signed_as(x);
    result.with_derivative([x], [], |g, _, [x], []| [g * rsqrt(x.square() + 1.0)])
}

fn acosh(x: Term<'_>) -> Term<'_> {
    let result = area(x, x - 1.0 + (x - 1.0).sqrt() * (x + 1.0).sqrt());
    result.with_derivative([x], [], |g, _, [x], []| [g * rsqrt((x - 1.0) * (x + 1.0))])
}

fn atanh(x: Term<'_>) -> Term<'_> {
    let result = ((x.abs() * 2.0 / (1.0 - x.abs())).log1p() * 0.5).signed_as(x);
    result.with_derivative([x], [], |g, _, [x], []| [g / complement(x)])
}
