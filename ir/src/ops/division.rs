//! Quotients and remainders.

use super::autograd::{Kind, Saves};
use super::call::floating;
use super::elementwise::{numbers, trunc};
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::program::Arg;
use crate::signature::Result;
use crate::types::DType;

pub fn operations() -> Vec<Operation> {
    vec![
        op("div", "input, other, rounding_mode=none", div)
            .saving(Saves::Arguments)
            .but("input", Saves::Divisor)
            .but_if(
                "other",
                |c| !matches!(c.given.arg("input"), Arg::Tensor(_)),
                Saves::Intermediate,
            )
            .of_kind(Kind::Scale)
            .keeping_masks(),
        op("floor_divide", "input, other", |c| numbers(c).map(|(a, b)| floor_divide(a, b)))
            .saving(Saves::Arguments)
            .piecewise_constant(),
        op("remainder", "input, other", |c| numbers(c).map(|(a, b)| remainder(a, b)))
            .saving(Saves::Arguments)
            .but("input", Saves::Nothing),
        op("fmod", "input, other", |c| numbers(c).map(|(a, b)| fmod(a, b)))
            .saving(Saves::Arguments)
            .but("input", Saves::Nothing),
    ]
}

fn div<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (a, b) = numbers(call)?;
    if !call.is_given("rounding_mode") {
        return Ok(floating(a)? / b);
    }
    Ok(match call.choice("rounding_mode", &["trunc", "floor"])? {
        "trunc" => trunc(a / b),
        _ => floor_divide(a, b),
    })
}

/// Not the floor of `a / b`, which may have been rounded up to an integer: `1 / 0.1` is 10.
fn floor_divide<'t>(a: Term<'t>, b: Term<'t>) -> Term<'t> {
    let rest = fmod(a, b);
    let truncated = (a - rest) / b;
    let quotient = truncated.replace(opposes(rest, b), truncated - 1.0);
    if !a.dtype().is_float() {
        return quotient;
    }
    // The nearest integer, and as in PyTorch the lower one at a tie.
    let quotient = quotient.replace(b.eq(0.0), a / b);
    let below = quotient.floor();
    below.replace((quotient - below).gt(0.5), below + 1.0)
}

/// Has the sign of `b`.
fn remainder<'t>(a: Term<'t>, b: Term<'t>) -> Term<'t> {
    let rest = fmod(a, b);
    rest.replace(opposes(rest, b), rest + b)
}

fn opposes<'t>(rest: Term<'t>, divisor: Term<'t>) -> Term<'t> {
    rest.ne(0.0) & rest.lt(0.0).ne(divisor.lt(0.0))
}

/// Has the sign of `a`. It is exact while the quotient is below 2^53.
fn fmod<'t>(a: Term<'t>, b: Term<'t>) -> Term<'t> {
    if !a.dtype().is_float() {
        return a - a / b * b;
    }
    let [whole, part] = [a, b].map(|x| x.abs().cast(DType::F64));
    let (product, error) = exact_product((whole / part).floor(), part);
    let rest = whole - product - error;
    let rest = rest.replace(rest.lt(0.0), rest + part).cast(a.dtype());
    let result = a.lt(0.0).select(-rest, rest).replace(whole.lt(part), a);
    result.with_derivative([a, b], [], |g, y, [a, b], []| {
        [g.sum_to(&a.shape()), (g * ((y - a) / b).round()).sum_to(&b.shape())]
    })
}

/// The rounded product of two `f64` and what it lacks, by Dekker's method.
fn exact_product<'t>(a: Term<'t>, b: Term<'t>) -> (Term<'t>, Term<'t>) {
    let [[a_high, a_low], [b_high, b_low]] = [a, b].map(|x| {
        let scaled = x * f64::from((1 << 27) + 1);
        let high = scaled - (scaled - x);
        [high, x - high]
    });
    let product = a * b;
    let error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
    // Splitting a number near the largest overflows.
    (product, error.replace(error.is_nan(), 0.0))
}
