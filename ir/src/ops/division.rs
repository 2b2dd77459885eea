//! Quotients and remainders.

use super::autograd::{Kind, Saves};
use super::call::floating;
use super::elementwise::{numbers, trunc};
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::program::Arg;
use crate::signature::Result;
use crate::types::{DType, Scalar};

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
        op("floor_divide", "input, other", |c| divisible(c).map(|(a, b)| floor_divide(a, b)))
            .saving(Saves::Arguments)
            .piecewise_constant(),
        op("remainder", "input, other", |c| divisible(c).map(|(a, b)| remainder(a, b)))
            .saving(Saves::Arguments)
            .but("input", Saves::Nothing),
        op("fmod", "input, other", |c| divisible(c).map(|(a, b)| fmod(a, b)))
            .saving(Saves::Arguments)
            .but("input", Saves::Nothing),
    ]
}

/// A dividend and a divisor, which for integers must not be zero.
fn divisible<'t>(call: &Call<'_, 't>) -> Result<(Term<'t>, Term<'t>)> {
    let (a, b) = numbers(call)?;
    if !a.dtype().is_float() && a.elements() > 0 {
        match call.is_tensor("other") {
            true => b.eq(0).forbid("divides an integer by zero"),
            false => call.require(
                "other",
                call.scalar("other", DType::I64)? != Scalar::I64(0),
                "an integer other than 0",
            )?,
        }
    }
    Ok((a, b))
}

fn div<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    if !call.is_given("rounding_mode") {
        let (a, b) = numbers(call)?;
        return Ok(floating(a)? / b);
    }
    let (a, b) = divisible(call)?;
    Ok(match call.choice("rounding_mode", &["trunc", "floor"])? {
        "trunc" => trunc(a / b),
        _ => floor_divide(a, b),
    })
}

/// Not the floor of `a / b`, which may have been rounded up to an integer: `1 / 0.1` is 10.
pub fn floor_divide<'t>(a: Term<'t>, b: Term<'t>) -> Term<'t> {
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

/// Has the sign of `a`.
fn fmod<'t>(a: Term<'t>, b: Term<'t>) -> Term<'t> {
    if a.dtype().is_float() { a.fmod(b) } else { a - a / b * b }
}
