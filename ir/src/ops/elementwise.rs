//! Arithmetic and the functions of one element.

use std::f64::consts::{LOG2_E, LOG10_E};

use super::activation::sigmoid;
use super::autograd::{Kind, Saves, Sharing};
use super::call::{common_shape, floating, numeric};
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::program::Arg;
use crate::signature::{Result, refuse};
use crate::types::DType;

pub fn operations() -> Vec<Operation> {
    vec![
        op("add", "input, other, alpha=1", |c| scaled_pair(c).map(|(a, b)| a + b))
            .saving(Saves::Nothing)
            .of_kind(Kind::Add),
        op("sub", "input, other, alpha=1", |c| scaled_pair(c).map(|(a, b)| a - b))
            .saving(Saves::Nothing)
            .of_kind(Kind::Subtract),
        op("mul", "input, other", mul).saving(Saves::Factors).of_kind(Kind::Scale).keeping_masks(),
        op("pow", "input, exponent", pow)
            .saving(Saves::Arguments)
            .but("exponent", Saves::ArgumentsAndOutput),
        op("maximum", "input, other", |c| numbers(c).map(|(a, b)| a.max(b)))
            .saving(Saves::InertArguments)
            .keeping_masks(),
        op("minimum", "input, other", |c| numbers(c).map(|(a, b)| a.min(b)))
            .saving(Saves::InertArguments)
            .keeping_masks(),
        op("clamp", "input, min=none, max=none", |c| clamp(c, c.numeric("input")?, "min", "max"))
            .saving(Saves::InertArguments),
        op("lerp", "input, end, weight", lerp)
            .saving(Saves::Weight)
            .but_if(None, |c| !matches!(c.given.arg("weight"), Arg::Tensor(_)), Saves::Nothing)
            .but("weight", Saves::Arguments)
            .of_kind(Kind::Blend),
        op("neg", "input", |c| Ok(-c.numeric("input")?))
            .saving(Saves::Nothing)
            .of_kind(Kind::Scale),
        op("abs", "input", |c| Ok(c.numeric("input")?.abs()))
            .saving(Saves::Arguments)
            .piecewise_linear(),
        op("sign", "input", |c| Ok(c.numeric("input")?.sign()))
            .saving(Saves::Nothing)
            .piecewise_constant(),
        op("floor", "input", |c| rounded(c, Term::floor))
            .saving(Saves::Nothing)
            .piecewise_constant(),
        op("ceil", "input", |c| rounded(c, |x| -(-x).floor()))
            .saving(Saves::Nothing)
            .piecewise_constant(),
        op("round", "input, decimals=0!", |c| rounded(c, Term::round))
            .saving(Saves::Nothing)
            .piecewise_constant(),
        op("trunc", "input", |c| rounded(c, trunc)).saving(Saves::Nothing).piecewise_constant(),
        op("square", "input", |c| Ok(power(c.numeric("input")?, 2.0))).saving(Saves::Arguments),
        op("reciprocal", "input", |c| Ok(power(c.float("input")?, -1.0))).saving(Saves::Output),
        op("sqrt", "input", |c| Ok(c.float("input")?.sqrt())).saving(Saves::Output),
        op("rsqrt", "input", |c| Ok(rsqrt(c.float("input")?))).saving(Saves::Output),
        op("exp", "input", |c| Ok(c.float("input")?.exp())).saving(Saves::Output),
        op("expm1", "input", |c| Ok(c.float("input")?.expm1())).saving(Saves::Output),
        op("log", "input", |c| Ok(c.float("input")?.log())).saving(Saves::Arguments),
        op("log1p", "input", |c| Ok(c.float("input")?.log1p())).saving(Saves::Arguments),
        op("log2", "input", |c| Ok(c.float("input")?.log() * LOG2_E)).saving(Saves::Arguments),
        op("log10", "input", |c| Ok(c.float("input")?.log() * LOG10_E)).saving(Saves::Arguments),
        op("logaddexp", "input, other", |c| {
            let (a, b) = c.pair("input", "other")?;
            Ok(logaddexp(floating(a)?, b))
        })
        .saving(Saves::Arguments),
        op("to", "input, dtype", |c| Ok(c.tensor("input")?.cast(c.dtype("dtype")?)))
            .saving(Saves::Nothing)
            .viewing(|c| if c.keeps_type { Sharing::InOrder } else { Sharing::None })
            .of_kind(Kind::Rearrange),
        op("clone", "input", |c| c.tensor("input")).saving(Saves::Nothing).of_kind(Kind::Rearrange),
    ]
}

/// `input` and `other`, as tensors of floats or of integers.
pub fn numbers<'t>(call: &Call<'_, 't>) -> Result<(Term<'t>, Term<'t>)> {
    let (left, right) = call.pair("input", "other")?;
    Ok((numeric(left)?, right))
}

fn scaled_pair<'t>(call: &Call<'_, 't>) -> Result<(Term<'t>, Term<'t>)> {
    let (left, right) = numbers(call)?;
    if *call.arg("alpha") == Arg::Int(1) {
        return Ok((left, right));
    }
    Ok((left, right * call.tape.fill_with(&right.shape(), call.scalar("alpha", right.dtype())?)))
}

fn mul<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (left, right) = call.pair("input", "other")?;
    Ok(if left.dtype() == DType::Bool { left & right } else { left * right })
}

pub fn trunc(x: Term<'_>) -> Term<'_> {
    if x.dtype().is_float() { x.lt(0.0).select(-(-x).floor(), x.floor()) } else { x }
}

fn rounded<'t>(call: &Call<'_, 't>, round: fn(Term<'t>) -> Term<'t>) -> Result<Term<'t>> {
    let x = call.numeric("input")?;
    Ok(if x.dtype().is_float() { round(x) } else { x })
}

fn pow<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (base, exponent) = call.pair("input", "exponent")?;
    if call.is_tensor("exponent") {
        let is_float = numeric(base)?.dtype().is_float();
        return Ok(if is_float { base.pow(exponent) } else { integer_power(base, exponent) });
    }
    let exponent = call.number("exponent")?;
    if !numeric(base)?.dtype().is_float() && exponent < 0.0 {
        refuse!(Type, "cannot raise the integers {} to a negative power", base.ty());
    }
    Ok(power(base, exponent))
}

/// Squares and multiplies, once for each bit of the exponent. A negative power is rounded to zero.
fn integer_power<'t>(base: Term<'t>, exponent: Term<'t>) -> Term<'t> {
    let (mut result, mut rest) = (base.filled(1.0), exponent.abs());
    for bit in (0..63).rev().map(|place| 1i64 << place) {
        let is_set = rest.ge(bit);
        (result, rest) =
            (result.square() * is_set.select(base, 1), rest.replace(is_set, rest - bit));
    }
    result.replace(exponent.lt(0) & base.abs().ne(1), 0)
}

/// `x` to a constant power.
pub fn power(x: Term<'_>, exponent: f64) -> Term<'_> {
    /// Up to here, repeated multiplication is as accurate as the general function.
    const MULTIPLIED: f64 = 8.0;
    let result = match exponent {
        0.0 => return x.filled(1.0).tied_to(x),
        1.0 => return x.reached_by_every_order(),
        0.5 => return x.sqrt(),
        -0.5 => return rsqrt(x),
        -1.0 | -2.0 => 1.0 / multiplied(x, -exponent as u64),
        _ if !x.dtype().is_float() => return multiplied(x, exponent as u64),
        2.0..=MULTIPLIED if exponent.fract() == 0.0 => multiplied(x, exponent as u64),
        _ => x.pow(exponent),
    };
    result.with_derivative(
        [x],
        [],
        move |g, _, [x], []| [g * (power(x, exponent - 1.0) * exponent)],
    )
}

fn multiplied(x: Term<'_>, times: u64) -> Term<'_> {
    (0..times.ilog2()).rev().fold(x, |product, bit| match times >> bit & 1 {
        0 => product.square(),
        _ => product.square() * x,
    })
}

pub fn rsqrt(x: Term<'_>) -> Term<'_> {
    (1.0 / x.sqrt()).with_derivative([x], [], |g, y, _, []| [g * (y * y * y * -0.5)])
}

pub fn logaddexp<'t>(a: Term<'t>, b: Term<'t>) -> Term<'t> {
    // Equal infinities have no difference.
    let distance = (a - b).abs().replace(a.eq(b), 0.0);
    (a.max(b) + (-distance).exp().log1p()).with_derivative([a, b], [], |g, _, [a, b], []| {
        let lead = (a - b).replace(a.eq(b) & a.abs().eq(f64::INFINITY), 0.0);
        [(g * sigmoid(lead)).sum_to(&a.shape()), (g * sigmoid(-lead)).sum_to(&b.shape())]
    })
}

/// Clamps `x` between the arguments called `low` and `high`.
pub fn clamp<'t>(call: &Call<'_, 't>, x: Term<'t>, low: &str, high: &str) -> Result<Term<'t>> {
    if !call.is_given(low) && !call.is_given(high) {
        refuse!(Argument, "needs `{low}` or `{high}`");
    }
    let [least, most] = [low, high].map(|name| call.optional(name, |_, name| call.beside(name, x)));
    let (least, most) = (least?, most?);
    if !call.is_tensor(low) && !call.is_tensor(high) {
        let raised = least.map_or(x, |least| at_least(x, least));
        return Ok(most.map_or(raised, |most| at_most(raised, most)));
    }
    // With tensors for bounds, PyTorch splits the gradient at a tie, and passes it at NaN.
    let raised = least.map_or(x, |least| x.max(least));
    let Some(most) = most else { return Ok(raised) };
    common_shape(raised, most)?;
    let Some(least) = least else { return Ok(x.min(most)) };
    Ok(raised.min(most).with_derivative([x, least, most], [], |g, _, [x, least, most], []| {
        let (is_ordered, is_open) = (least.le(most), least.lt(most));
        let part = |of: Term, takes_all, is_tie| {
            Term::select(takes_all, g, 0.0).replace(is_open & is_tie, g * 0.5).sum_to(&of.shape())
        };
        [
            part(x, !(x.lt(least) | x.gt(most)), x.eq(least) | x.eq(most)),
            part(least, x.lt(least) & is_ordered, x.eq(least)),
            part(most, (x.gt(most) & is_ordered) | most.lt(least), x.eq(most)),
        ]
    }))
}

/// As `max`, but at a tie neither operand gets a gradient.
pub fn at_least<'t>(x: Term<'t>, low: Term<'t>) -> Term<'t> {
    x.max(low).with_derivative([x, low], [], |g, _, [x, low], []| winner_takes(g, x, low, Term::gt))
}

/// As `min`, but at a tie neither operand gets a gradient.
pub fn at_most<'t>(x: Term<'t>, high: Term<'t>) -> Term<'t> {
    x.min(high)
        .with_derivative([x, high], [], |g, _, [x, high], []| winner_takes(g, x, high, Term::lt))
}

fn winner_takes<'t>(
    gradient: Term<'t>,
    a: Term<'t>,
    b: Term<'t>,
    beats: fn(Term<'t>, Term<'t>) -> Term<'t>,
) -> [Term<'t>; 2] {
    [(a, b), (b, a)]
        .map(|(own, other)| beats(own, other).select(gradient, 0.0).sum_to(&own.shape()))
}

fn lerp<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let start = call.float("input")?;
    let end = call.beside("end", start)?;
    let distance = end - start;
    let weight = call.beside("weight", distance)?;
    // Measuring from the nearer end makes both ends exact.
    Ok(weight.abs().lt(0.5).select(start + weight * distance, end - distance * (1.0 - weight)))
}
