//! Comparisons, masks and choices.

use super::autograd::Saves;
use super::call::{common_shape, expanded};
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::program::Arg;
use crate::signature::Result;
use crate::types::DType;

pub fn operations() -> Vec<Operation> {
    vec![
        op("eq", "input, other", |c| c.pair("input", "other").map(|(a, b)| a.eq(b)))
            .saving(Saves::NoGradient),
        op("ne", "input, other", |c| c.pair("input", "other").map(|(a, b)| a.ne(b)))
            .saving(Saves::NoGradient),
        op("lt", "input, other", |c| ordered(c).map(|(a, b)| a.lt(b))).saving(Saves::NoGradient),
        op("le", "input, other", |c| ordered(c).map(|(a, b)| a.le(b))).saving(Saves::NoGradient),
        op("gt", "input, other", |c| ordered(c).map(|(a, b)| a.gt(b))).saving(Saves::NoGradient),
        op("ge", "input, other", |c| ordered(c).map(|(a, b)| a.ge(b))).saving(Saves::NoGradient),
        op("logical_not", "input", |c| Ok(!c.tensor("input")?.cast(DType::Bool)))
            .saving(Saves::NoGradient),
        op("logical_and", "input, other", |c| truths(c).map(|(a, b)| a & b))
            .saving(Saves::NoGradient),
        op("logical_or", "input, other", |c| truths(c).map(|(a, b)| a | b))
            .saving(Saves::NoGradient),
        op("logical_xor", "input, other", |c| truths(c).map(|(a, b)| a.ne(b)))
            .saving(Saves::NoGradient),
        op("isnan", "input", |c| Ok(c.tensor("input")?.is_nan())).saving(Saves::NoGradient),
        op("isinf", "input", |c| Ok(magnitude(c)?.eq(f64::INFINITY))).saving(Saves::NoGradient),
        op("isfinite", "input", |c| Ok(magnitude(c)?.lt(f64::INFINITY))).saving(Saves::NoGradient),
        op("assert_all", "condition", |c| {
            let condition = c.typed("condition", DType::Bool)?;
            (!condition).forbid("was given a false element");
            Ok(condition)
        })
        .saving(Saves::NoGradient),
        op("where", "condition, input, other", choose).saving(Saves::Selection).keeping_masks(),
        op("masked_fill", "input, mask, value", masked_fill)
            .saving(Saves::Selection)
            .keeping_masks(),
    ]
}

fn ordered<'t>(call: &Call<'_, 't>) -> Result<(Term<'t>, Term<'t>)> {
    let (left, right) = call.pair("input", "other")?;
    let dtype = if left.dtype() == DType::Bool { DType::F32 } else { left.dtype() };
    Ok((left.cast(dtype), right.cast(dtype)))
}

fn truths<'t>(call: &Call<'_, 't>) -> Result<(Term<'t>, Term<'t>)> {
    let (left, right) = call.pair("input", "other")?;
    Ok((left.cast(DType::Bool), right.cast(DType::Bool)))
}

fn magnitude<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = call.tensor("input")?;
    Ok(if x.dtype().is_float() { x } else { x.cast(DType::F64) }.abs())
}

fn choose<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let condition = call.typed("condition", DType::Bool)?;
    let (yes, no) = match [call.arg("input"), call.arg("other")] {
        [Arg::Tensor(_), _] | [_, Arg::Tensor(_)] => call.pair("input", "other")?,
        numbers => {
            let dtype = match numbers {
                [Arg::Float(_), _] | [_, Arg::Float(_)] => DType::F32,
                [Arg::Bool(_), Arg::Bool(_)] => DType::Bool,
                _ => DType::I64,
            };
            let like = call.tape.fill(dtype, &[], 0.0);
            (call.beside("input", like)?, call.beside("other", like)?)
        }
    };
    common_shape(condition, yes).and(common_shape(condition, no))?;
    Ok(condition.select(yes, no))
}

fn masked_fill<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, mask) = (call.tensor("input")?, call.typed("mask", DType::Bool)?);
    let shape = common_shape(x, mask)?;
    Ok(x.replace(mask, expanded(call.beside("value", x)?, &shape)?))
}
