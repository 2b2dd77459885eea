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

/// Where `1 - erf(x)` would cancel, it is the even part of Laplace's continued fraction.
fn erfc(x: Term<'_>) -> Term<'_> {
    /// The result is zero from here on.
    const UNDERFLOW: f64 = 28.0;
    let (start, depth) = if x.dtype() == DType::F32 { (1.0, 20) } else { (2.0, 28) };
    let far = x.min(UNDERFLOW);
    let level = |k: i32| far.square() * 2.0 + f64::from(4 * k + 1);
    let deeper = |rest, k: i32| level(k) - f64::from((2 * k + 1) * (2 * k + 2)) / rest;
    let fraction = (0..depth).rev().fold(level(depth), deeper);
    let result = x.gt(start).select(far * slope_of_erf(far) / fraction, 1.0 - x.erf());
    result.with_derivative([x], [], |g, _, [x], []| [-g * slope_of_erf(x)])
}

/// Winitzki's approximation gives three digits, and each step of Halley's method triples them.
fn erfinv(x: Term<'_>) -> Term<'_> {
    const WINITZKI: f64 = 0.147;
    let (size, tail) = (x.abs(), 1.0 - x.abs());
    let logarithm = (tail * (size + 1.0)).log();
    let middle = logarithm * 0.5 + 2.0 / (PI * WINITZKI);
    let mut y = ((middle.square() - logarithm / WINITZKI).sqrt() - middle).max(0.0).sqrt();
    for _ in 0..if x.dtype() == DType::F32 { 2 } else { 3 } {
        let step = size.lt(0.5).select(y.erf() - size, tail - erfc(y)) / slope_of_erf(y);
        y = y - step / (y * step + 1.0);
    }
    let result = y.replace(tail.eq(0.0), f64::INFINITY).signed_as(x);
    result.with_derivative([x], [], |g, y, _, []| [g * y.square().exp() * FRAC_2_SQRT_PI.recip()])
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
    let direct =
        stirling + power(z, -2.0).polynomial(terms) / z - is_small.select(rising, 1.0).log();
    let result = x.lt(0.0).select((PI / angle.sin().abs()).log() - direct, direct);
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

    let cotangent = angle.cos() / angle.sin();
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
