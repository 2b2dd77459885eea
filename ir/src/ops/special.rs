//! The error function and the gamma function, with their kin.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, TAU};

use super::autograd::Saves;
use super::elementwise::power;
use super::{Operation, op};
use crate::compose::Term;
use crate::signature::refuse;
use crate::types::DType;

/// The Bernoulli numbers B₂, B₄ and so on.
const BERNOULLI: [f64; 8] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
];
/// Fits for `f32`, by least squares in the relative error at Chebyshev's nodes. The first is of
/// `exp(x²) erfc(x) / t` in `t - 1/4`, where `t = 1 / (1 + x)` and `x > 1`.
const SCALED_ERFC: [f64; 9] = [
    0.716004597,
    0.615806121,
    -0.116919726,
    -0.588836671,
    0.314393364,
    0.797843295,
    -1.16022083,
    -0.607201504,
    2.1079301,
];
/// Of `erfinv(x) / x` in Giles's variable `w = -log(1 - x²)`: in `w - 2.5` up to 5, then in `√w - 3`.
const CENTRAL_ERFINV: [f64; 10] = [
    1.50140936,
    0.246640278,
    -0.00417738847,
    -0.00125272523,
    0.000218345887,
    -4.97306967e-06,
    -3.46309307e-06,
    4.68266974e-07,
    2.32648001e-08,
    -8.94141409e-09,
];
const OUTER_ERFINV: [f64; 10] = [
    2.83297679,
    1.00167509,
    0.00944582091,
    -0.00763948639,
    0.00568204898,
    -0.00358626644,
    0.0014988167,
    -7.87926116e-05,
    -0.000321172333,
    0.000130970997,
];
/// From here on, Stirling's series with those terms is as accurate as an `f64`.
const ASYMPTOTIC: u32 = 10;
/// The factorials of this order and of its derivatives stay finite.
const MOST_POLYGAMMA: usize = 64;

pub fn operations() -> Vec<Operation> {
    vec![
        op("erf", "input", |c| Ok(c.float("input")?.erf())).saving(Saves::Arguments),
        op("erfc", "input", |c| c.float("input").map(erfc)).saving(Saves::Arguments),
        op("erfinv", "input", |c| c.float("input").map(erfinv)).saving(Saves::Output),
        op("lgamma", "input", |c| c.float("input").map(lgamma)).saving(Saves::Arguments),
        op("digamma", "input", |c| Ok(polygamma(0, c.float("input")?))).saving(Saves::Arguments),
        op("polygamma", "n, input", |c| match c.count("n", 0)? {
            order @ ..=MOST_POLYGAMMA => Ok(polygamma(order as u32, c.float("input")?)),
            _ => refuse!(Limit, "has an order above {MOST_POLYGAMMA}"),
        })
        .saving(Saves::Arguments),
    ]
}

fn slope_of_erf(x: Term<'_>) -> Term<'_> {
    (-x.square()).exp() * FRAC_2_SQRT_PI
}

/// `1 - erf(x)` would cancel for a large `x`.
fn erfc(x: Term<'_>) -> Term<'_> {
    /// The result is zero from here on.
    const UNDERFLOW: f64 = 28.0;
    let far = x.min(UNDERFLOW);
    let (start, tail) = if x.dtype() == DType::F32 {
        let t = 1.0 / (far + 1.0);
        (1.0, (t - 0.25).polynomial(SCALED_ERFC) * t * (-far.square()).exp())
    } else {
        // The even part of Laplace's continued fraction.
        const DEPTH: i32 = 28;
        let level = |k: i32| far.square() * 2.0 + f64::from(4 * k + 1);
        let deeper = |rest, k: i32| level(k) - f64::from((2 * k + 1) * (2 * k + 2)) / rest;
        (2.0, far * slope_of_erf(far) / (0..DEPTH).rev().fold(level(DEPTH), deeper))
    };
    let result = x.gt(start).select(tail, 1.0 - x.erf());
    result.with_derivative([x], [], |g, _, [x], []| [-g * slope_of_erf(x)])
}

/// The fits give seven digits, and each step of Halley's method triples them.
fn erfinv(x: Term<'_>) -> Term<'_> {
    let (size, tail) = (x.abs(), 1.0 - x.abs());
    let w = -(tail * (size + 1.0)).log();
    let outer = (w.sqrt() - 3.0).polynomial(OUTER_ERFINV);
    let mut y = w.lt(5.0).select((w - 2.5).polynomial(CENTRAL_ERFINV), outer) * size;
    if x.dtype() == DType::F64 {
        // Past the last `f32`, the first terms of the asymptotic series give three digits.
        y = y.replace(w.gt(16.0), (w - (w * (PI / 4.0)).log() * 0.5).sqrt());
        for _ in 0..2 {
            let step = size.lt(0.5).select(y.erf() - size, tail - erfc(y)) / slope_of_erf(y);
            y = y - step / (y * step + 1.0);
        }
    }
    let result = y.replace(tail.eq(0.0), f64::INFINITY).signed_as(x);
    result.with_derivative([x], [], |g, y, _, []| [g * y.square().exp() * FRAC_2_SQRT_PI.recip()])
}

/// Taylor's series, for an angle of at most a quarter turn. It needs no reduction, as `sin` does.
fn small_sine(angle: Term<'_>) -> Term<'_> {
    let next = |term: &mut f64, k: i32| {
        Some(std::mem::replace(term, -*term / f64::from((2 * k + 2) * (2 * k + 3))))
    };
    angle * angle.square().polynomial((0..11).scan(1.0, next).collect::<Vec<_>>())
}

/// The argument in `f64`, since the terms cancel; the positive number that it reflects to; and π
/// times its distance from the nearest integer.
fn reflected(x: Term<'_>) -> [Term<'_>; 3] {
    let x = x.cast(DType::F64);
    [x, x.replace(x.lt(0.0), 1.0 - x), (x - x.round()) * PI]
}

fn lgamma(given: Term<'_>) -> Term<'_> {
    let [x, positive, angle] = reflected(given);
    let is_small = positive.lt(f64::from(ASYMPTOTIC));
    let z = positive.replace(is_small, positive + f64::from(ASYMPTOTIC));
    let rising = (1..ASYMPTOTIC).fold(positive, |product, k| product * (positive + f64::from(k)));
    let terms = BERNOULLI.iter().zip(1..9).map(|(b, k)| b / f64::from(2 * k * (2 * k - 1)));
    let stirling = (z - 0.5) * (z.log() - 1.0) + (TAU.ln() - 1.0) / 2.0;
    let inverse = 1.0 / z;
    let whole = stirling + inverse.square().polynomial(terms) * inverse;
    // One logarithm takes both the recurrence and the reflection. The scale keeps its argument normal.
    const SCALE: f64 = (1_u64 << 40) as f64;
    let (is_negative, rising) = (x.lt(0.0), is_small.select(rising, 1.0));
    let reflection = small_sine(angle).abs() * (SCALE / PI) / rising;
    let logarithm = is_negative.select(reflection, rising).log();
    let result = is_negative.select(SCALE.ln() - whole, whole) - logarithm;
    let result =
        result.replace(x.eq(1.0) | x.eq(2.0), 0.0).replace(x.eq(f64::NEG_INFINITY), f64::INFINITY);
    result.cast(given.dtype()).with_derivative([given], [], |g, _, [x], []| [g * polygamma(0, x)])
}

/// The derivative of `lgamma` of order `n + 1`.
fn polygamma(n: u32, given: Term<'_>) -> Term<'_> {
    let factorial = |n: u32| (1..=n).map(f64::from).product::<f64>();
    let inverse_power = |x, exponent: u32| power(1.0 / x, exponent.into());
    let [x, positive, angle] = reflected(given);

    // The recurrence moves the argument up to where the asymptotic series holds.
    let z = positive + f64::from(ASYMPTOTIC);
    let passed = (0..ASYMPTOTIC).map(|k| inverse_power(positive + f64::from(k), n + 1));
    let passed = passed.fold(inverse_power(z, n + 1) * 0.5, |sum, term| sum + term);
    let terms =
        BERNOULLI.iter().zip(1..9).map(|(b, k)| b * factorial(2 * k + n - 1) / factorial(2 * k));
    let leading = if n == 0 { -z.log() } else { inverse_power(z, n) * factorial(n - 1) };
    let size = leading
        + passed * factorial(n)
        + inverse_power(z, n + 2) * inverse_power(z, 2).polynomial(terms);

    let cotangent = angle.cos() / small_sine(angle);
    let poles = cotangent.polynomial(derivative_of_cotangent(n)) * PI.powi(n as i32 + 1);
    let poles = if n == 0 { poles.replace(angle.eq(0.0), f64::NAN) } else { poles };
    let result = x.lt(0.0).select(-size - poles, if n.is_multiple_of(2) { -size } else { size });
    let result = result.cast(given.dtype());
    result.with_derivative([given], [], move |g, _, [x], []| [g * polygamma(n + 1, x)])
}

/// Derivative `n` of the cotangent as a polynomial in it, lowest power first. `cot' = -1 - cot²`.
fn derivative_of_cotangent(n: u32) -> Vec<f64> {
    (0..n).fold(vec![0.0, 1.0], |coefficients, _| {
        let mut next = vec![0.0; coefficients.len() + 1];
        for (degree, coefficient) in coefficients.into_iter().enumerate().skip(1) {
            next[degree - 1] -= degree as f64 * coefficient;
            next[degree + 1] -= degree as f64 * coefficient;
        }
        next
    })
}
