//! Constants and random draws.

use std::f64::consts::TAU;

use super::autograd::{Checked, Kind, Saves, Sharing};
use super::call::{floating, numeric, ranked};
use super::order::first_positions;
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::limits::MAX_RANDOM_ELEMENTS;
use crate::program::Arg;
use crate::signature::{Bound, Result, element, refuse, within_limits};
use crate::types::{DType, Data, Scalar, Shape, TensorType};

pub fn operations() -> Vec<Operation> {
    const SIZED: &str = "size, dtype=none";
    const LIKE: &str = "input, dtype=none";
    vec![
        op("zeros", SIZED, sized).saving(Saves::NoGradient),
        op("ones", SIZED, |c| Ok(sized(c)?.filled(1.0))).saving(Saves::NoGradient),
        op("full", "size, fill_value, dtype=none", |c| full(c, sized(c)?))
            .saving(Saves::Arguments)
            .keeping_masks(),
        op("zeros_like", LIKE, like).saving(Saves::NoGradient).of_kind(Kind::Like),
        op("ones_like", LIKE, |c| Ok(like(c)?.filled(1.0)))
            .saving(Saves::NoGradient)
            .of_kind(Kind::Like),
        op("full_like", "input, fill_value, dtype=none", |c| full(c, like(c)?))
            .saving(Saves::NoGradient)
            .of_kind(Kind::Like)
            .keeping_masks(),
        op("eye", "n, m=none, dtype=none", eye).saving(Saves::NoGradient),
        op("arange", "start, end=none, step=1, dtype=none", arange)
            .saving(Saves::NoGradient)
            .doubting(truncated_range),
        op("linspace", "start, end, steps, dtype=none", linspace).saving(Saves::NoGradient),
        op("tensor", "data, dtype=none", tensor).saving(Saves::Arguments).keeping_masks(),
        op("rand", SIZED, |c| uniform(sized(c)?)).saving(Saves::NoGradient),
        op("randn", SIZED, |c| normal(sized(c)?)).saving(Saves::NoGradient),
        op("rand_like", LIKE, |c| uniform(like(c)?)).saving(Saves::NoGradient).of_kind(Kind::Like),
        op("randn_like", LIKE, |c| normal(like(c)?)).saving(Saves::NoGradient).of_kind(Kind::Like),
        op("randint", "low, high, size=none, dtype=none", randint).saving(Saves::NoGradient),
        op("multinomial", "input, num_samples, replacement=false", multinomial)
            .saving(Saves::NoGradient),
        op("dropout", "input, p=0.5, training=true, inplace=false!", |c| {
            let (x, p) = (c.float("input")?, c.fraction("p")?);
            Ok(x * dropout_scales(x, if c.flag("training")? { p } else { 0.0 })?)
        })
        .saving(Saves::Selection)
        .but_if(None, drops_nothing, Saves::Nothing)
        .viewing(|c| if drops_nothing(c) { Sharing::InOrder } else { Sharing::None }),
    ]
}

/// Then PyTorch's `dropout` returns its argument.
fn drops_nothing(call: &Checked) -> bool {
    *call.given.arg("training") == Arg::Bool(false)
        || call.given.number("p").is_ok_and(|p| p == 0.0)
}

fn sized<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    Ok(call.tape.fill(call.dtype_or(DType::F32)?, &call.shape("size")?, 0.0))
}

fn like<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = call.tensor("input")?;
    Ok(call.tape.fill(call.dtype_or(x.dtype())?, &x.shape(), 0.0))
}

fn full<'t>(call: &Call<'_, 't>, like: Term<'t>) -> Result<Term<'t>> {
    Ok(call.tape.fill_with(&like.shape(), call.scalar("fill_value", like.dtype())?))
}

fn eye<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let shape = [call.count("n", 0)?, call.count(if call.is_given("m") { "m" } else { "n" }, 0)?];
    within_limits(&shape)?;
    let [row, column] = [0, 1].map(|axis| call.tape.iota(DType::I64, &shape, axis));
    Ok(row.eq(column).cast(call.dtype_or(DType::F32)?))
}

fn arange<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let zero = Arg::Int(0);
    let (start, end) =
        if call.is_given("end") { (call.arg("start"), "end") } else { (&zero, "start") };
    let step = call.number("step")?;
    call.require("step", step != 0.0 && step.is_finite(), "a number other than 0")?;
    let (count, first, step) = match (start, call.arg(end), call.arg("step")) {
        (&Arg::Int(start), &Arg::Int(end), &Arg::Int(step)) => {
            let distance = (i128::from(end) - i128::from(start)) * i128::from(step.signum());
            let count = if distance < 0 {
                -1.0
            } else {
                distance.unsigned_abs().div_ceil(step.unsigned_abs().into()) as f64
            };
            (count, Scalar::I64(start), Scalar::I64(step))
        }
        _ => {
            let start = if call.is_given("end") { call.number("start")? } else { 0.0 };
            let count = ((call.number(end)? - start) / step).ceil();
            // Cut to integers, the numbers must still be a step apart.
            let span = (count - 1.0) * step;
            let is_even = step.fract() == 0.0 && (start + span).trunc() == start.trunc() + span;
            if count > 1.0 && !is_even && call.dtype_or(DType::F32)? == DType::I64 {
                refuse!(Argument, "cannot give integers that go from {start} in steps of {step}");
            }
            (count, Scalar::F64(start), Scalar::F64(step))
        }
    };
    call.require(end, count >= 0.0, "a number that the steps lead to")?;
    let shape = [count as usize];
    within_limits(&shape)?;
    let numbers = call.tape.iota(first.dtype(), &shape, 0) * call.tape.fill_with(&shape, step)
        + call.tape.fill_with(&shape, first);
    numeric(numbers.cast(call.dtype_or(if first.dtype().is_float() {
        DType::F32
    } else {
        DType::I64
    })?))
}

fn truncated_range(given: &Bound) -> Option<&'static str> {
    let is_fraction = |name| given.number(name).is_ok_and(|number| number.fract() != 0.0);
    let has_fractions = is_fraction("step") || (given.is_given("end") && is_fraction("start"));
    (has_fractions && given.dtype("dtype").ok()? == DType::I64)
        .then_some("cuts fractions to integers")
}

/// Each half is measured from its own end, so both ends are exact, and so are whole steps.
fn linspace<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (dtype, count) = (call.dtype_or(DType::F32)?, call.count("steps", 0)?);
    let [start, end] = [call.number("start")?, call.number("end")?]
        .map(|bound| if dtype.is_float() { bound } else { bound.trunc() });
    let (index, last) = (call.tape.iota(DType::F64, &[count], 0), (count.max(2) - 1) as f64);
    let step = (end - start) / last;
    let in_first_half = index.lt((count.max(2) / 2) as f64);
    numeric(in_first_half.select(index * step + start, (index - last) * step + end).cast(dtype))
}

/// A constant written as lists within lists.
fn tensor<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    fn has_shape(arg: &Arg, shape: &[usize]) -> bool {
        match (arg, shape.split_first()) {
            (Arg::List(items), Some((&size, inner))) => {
                items.len() == size && items.iter().all(|item| has_shape(item, inner))
            }
            (arg, first) => first.is_none() && !matches!(arg, Arg::List(_)),
        }
    }
    let (data, mut shape) = (call.arg("data"), Shape::new());
    let mut first = Some(data);
    while let Some(Arg::List(items)) = first {
        shape.push(items.len());
        first = items.first();
    }
    call.require("data", has_shape(data, &shape), "lists of equal lengths")?;
    within_limits(&shape)?;
    let mut leaves = Vec::new();
    data.for_each_leaf(&mut |leaf| leaves.push(leaf));
    let are_truths = !leaves.is_empty() && leaves.iter().all(|leaf| matches!(leaf, Arg::Bool(_)));
    let dtype = call.dtype_or(if are_truths { DType::Bool } else { DType::F32 })?;
    let read = |leaf| element(leaf, dtype)?.ok_or_else(|| call.expected("data", "numbers"));
    let elements = leaves.into_iter().map(read).collect::<Result<Vec<_>>>()?;
    Ok(call.tape.literal(Data::from_scalars(TensorType { dtype, shape }, elements)))
}

fn uniform(like: Term<'_>) -> Result<Term<'_>> {
    if floating(like)?.elements() > MAX_RANDOM_ELEMENTS {
        refuse!(Limit, "would draw {}, and the limit is 2^32 numbers", like.ty());
    }
    Ok(like.tape.random(like.dtype(), &like.shape()))
}

/// By the method of Box and Muller.
fn normal(like: Term<'_>) -> Result<Term<'_>> {
    Ok(((1.0 - uniform(like)?).log() * -2.0).sqrt() * (uniform(like)? * TAU).cos())
}

/// `randint(high, size)` or `randint(low, high, size)`.
fn randint<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    /// One draw has only this many different values.
    const WIDEST: u64 = 1 << 53;
    let (low, high, size) = match call.is_given("size") {
        true => (call.int("low")?, call.int("high")?, "size"),
        false => (0, call.int("low")?, "high"),
    };
    if low >= high || high.abs_diff(low) > WIDEST {
        refuse!(Argument, "needs a range of 1 to 2^53 integers, but was given {low}..{high}");
    }
    let draws = uniform(call.tape.fill(DType::F64, &call.shape(size)?, 0.0))?;
    let offsets = (draws * high.abs_diff(low) as f64).cast(DType::I64).min(high - 1 - low);
    numeric((offsets + low).cast(call.dtype_or(DType::I64)?))
}

fn multinomial<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (weights, count) = (ranked(call.float("input")?, 1..=2)?, call.count("num_samples", 1)?);
    let (last, replaces) = (weights.rank() - 1, call.flag("replacement")?);
    if weights.size(last) < if replaces { 1 } else { count } {
        refuse!(Shape, "cannot draw {count} from each row of {}", weights.ty());
    }
    (!(weights.ge(0.0) & weights.lt(f64::INFINITY)))
        .forbid("was given a weight that is negative, infinite or NaN");
    weights.amax(&[last]).eq(0.0).forbid("was given a row of weights that are all zero");
    if !replaces {
        // The first to arrive, when each weight is the rate of an exponential clock.
        let arrivals = -(-uniform(weights)?).log1p() / weights;
        return Ok(first_positions(arrivals, last, count, false));
    }
    let mut shape = weights.shape();
    let length = std::mem::replace(&mut shape[last], count);
    within_limits(&shape)?;
    let running = weights.cumsum(last);
    let total = running.at(last, length - 1).repeat_along(&shape, &[last]);
    let marks = uniform(total)? * total;
    // A binary search for how many running sums each mark has passed. The last is never passed.
    let mut passed = call.tape.fill(DType::I64, &shape, 0.0);
    for bit in (0..length.next_power_of_two().ilog2()).rev() {
        let further = passed + (1usize << bit) as f64;
        let sums = running.gather(last, further.min(length as f64) - 1.0);
        passed = (sums.le(marks) & sums.lt(total)).select(further, passed);
    }
    Ok(passed)
}

/// For each element of `like`: 0 with chance `p`, and otherwise what keeps the mean at 1.
pub fn dropout_scales(like: Term<'_>, p: f64) -> Result<Term<'_>> {
    Ok(match p {
        0.0 | 1.0 => like.filled(1.0 - p),
        _ => uniform(like)?.lt(p).select(like.filled(0.0), (1.0 - p).recip()),
    })
}
