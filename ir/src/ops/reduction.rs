//! Sums, products, extremes, moments and softmax.

use super::autograd::{Kind, Saves};
use super::call::floating;
use super::elementwise::power;
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::program::Arg;
use crate::signature::{Result, refuse};
use crate::types::{Axes, DType, Shape};

pub fn operations() -> Vec<Operation> {
    const TYPED: &str = "input, dim=none, keepdim=false, dtype=none";
    const PLAIN: &str = "input, dim=none, keepdim=false";
    const SPREAD: &str = "input, dim=none, unbiased=none, keepdim=false, correction=none";
    vec![
        op("sum", TYPED, |c| counting(c, |x| reduce(c, x, |x, axes| Ok(x.sum(axes)))))
            .saving(Saves::Nothing),
        op("mean", TYPED, |c| reduce(c, floating(converted(c)?)?, |x, axes| Ok(x.mean(axes))))
            .saving(Saves::Nothing),
        op("prod", TYPED, |c| counting(c, |x| reduce(c, x, |x, axes| Ok(x.prod(axes)))))
            .saving(Saves::ArgumentsAndOutput),
        op("var", SPREAD, |c| reduce(c, c.float("input")?, |x, axes| variance(c, x, axes)))
            .saving(Saves::Arguments),
        op("std", SPREAD, |c| {
            reduce(c, c.float("input")?, |x, axes| Ok(root(variance(c, x, axes)?)))
        })
        .saving(Saves::ArgumentsAndOutput),
        op("amax", PLAIN, |c| {
            reduce(c, c.numeric("input")?, |x, axes| Ok(inhabited(x, axes)?.amax(axes)))
        })
        .saving(Saves::Extremum),
        op("amin", PLAIN, |c| {
            reduce(c, c.numeric("input")?, |x, axes| Ok(inhabited(x, axes)?.amin(axes)))
        })
        .saving(Saves::Extremum),
        op("any", PLAIN, |c| any(c, c.tensor("input")?.cast(DType::Bool)))
            .saving(Saves::NoGradient),
        op("all", PLAIN, |c| Ok(!any(c, !c.tensor("input")?.cast(DType::Bool))?))
            .saving(Saves::NoGradient),
        op("logsumexp", PLAIN, |c| {
            reduce(c, c.float("input")?, |x, axes| Ok(log_sum_exp(x, axes)))
        })
        .saving(Saves::ArgumentsAndOutput),
        op("vector_norm", "input, ord=2, dim=none, keepdim=false, dtype=none", |c| {
            reduce(c, floating(converted(c)?)?, |x, axes| norm(x, c.number("ord")?, axes))
        })
        .saving(Saves::ArgumentsAndOutput),
        op("softmax", "input, dim, dtype=none", |c| along(c, floating(converted(c)?)?, softmax))
            .saving(Saves::Output)
            .of_kind(Kind::Probabilities),
        op("log_softmax", "input, dim, dtype=none", |c| {
            along(c, floating(converted(c)?)?, log_softmax)
        })
        .saving(Saves::Output)
        .of_kind(Kind::LogSoftmax)
        .keeping_masks(),
    ]
}

fn converted<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = call.tensor("input")?;
    Ok(x.cast(call.dtype_or(x.dtype())?))
}

/// Reads `input` and `dtype`. Truths are combined as integers.
pub fn counting<'t>(
    call: &Call<'_, 't>,
    combine: impl FnOnce(Term<'t>) -> Result<Term<'t>>,
) -> Result<Term<'t>> {
    let x = converted(call)?;
    let result = combine(if x.dtype() == DType::Bool { x.cast(DType::I64) } else { x })?;
    Ok(result.cast(call.dtype_or(result.dtype())?))
}

/// Reads `dim`. As in PyTorch, a scalar has an axis 0, and no axes means all.
pub fn reduced_axes(call: &Call, x: Term) -> Result<Axes<usize>> {
    let mut axes =
        if call.is_given("dim") { call.axes("dim", x.rank().max(1))? } else { Axes::new() };
    if axes.is_empty() || x.rank() == 0 {
        axes = x.all_axes();
    }
    axes.sort_unstable();
    Ok(axes)
}

/// Reads `dim` and `keepdim`.
pub fn reduce<'t>(
    call: &Call<'_, 't>,
    x: Term<'t>,
    combine: impl FnOnce(Term<'t>, &[usize]) -> Result<Term<'t>>,
) -> Result<Term<'t>> {
    let axes = reduced_axes(call, x)?;
    let result = combine(x, &axes)?;
    let kept: Shape =
        (0..x.rank()).map(|axis| if axes.contains(&axis) { 1 } else { x.size(axis) }).collect();
    Ok(if call.flag("keepdim")? { result.reshape(&kept) } else { result })
}

pub fn along<'t>(
    call: &Call<'_, 't>,
    x: Term<'t>,
    apply: fn(Term<'t>, usize) -> Term<'t>,
) -> Result<Term<'t>> {
    let axis = call.axis("dim", x.rank().max(1))?;
    Ok(if x.rank() == 0 { apply(x.unsqueeze(0), 0).at(0, 0) } else { apply(x, axis) })
}

/// Refuses to look for an extreme among no elements.
pub fn inhabited<'t>(x: Term<'t>, axes: &[usize]) -> Result<Term<'t>> {
    if x.count(axes) == 0.0 {
        refuse!(Shape, "has no element to pick along an empty axis of {}", x.ty());
    }
    Ok(x)
}

/// Here, unlike elsewhere, an empty list of axes means none.
fn any<'t>(call: &Call<'_, 't>, mask: Term<'t>) -> Result<Term<'t>> {
    if call.items("dim").is_empty() {
        return call.flag("keepdim").map(|_| mask);
    }
    reduce(call, mask, |mask, axes| Ok(mask.cast(DType::F32).amax(axes).gt(0.0)))
}

/// Subtracting the mean first keeps the digits of a small spread far from zero.
pub fn centered<'t>(x: Term<'t>, axes: &[usize]) -> Term<'t> {
    x - x.mean(axes).repeat_along(&x.shape(), axes)
}

fn variance<'t>(call: &Call<'_, 't>, x: Term<'t>, axes: &[usize]) -> Result<Term<'t>> {
    let correction = match (call.arg("unbiased"), call.is_given("correction")) {
        (Arg::None, true) => call.number("correction")?,
        (Arg::None, false) => 1.0,
        (_, false) => call.flag("unbiased")?.into(),
        (_, true) => refuse!(Argument, "takes `unbiased` or `correction`, not both"),
    };
    Ok(centered(x, axes).square().sum(axes) / (x.count(axes) - correction).max(0.0))
}

/// A square root whose slope at 0 is 0.
fn root(x: Term<'_>) -> Term<'_> {
    x.sqrt().with_derivative([x], [], |g, y, _, []| {
        [(g / (y.replace(y.eq(0.0), 1.0) * 2.0)).replace(y.eq(0.0), 0.0)]
    })
}

pub fn norm<'t>(x: Term<'t>, order: f64, axes: &[usize]) -> Result<Term<'t>> {
    Ok(match order {
        0.0 => x.ne(0.0).cast(x.dtype()).sum(axes).tied_to(x),
        1.0 => x.abs().sum(axes),
        2.0 => root(x.square().sum(axes)),
        f64::INFINITY => inhabited(x, axes)?.abs().amax(axes),
        f64::NEG_INFINITY => inhabited(x, axes)?.abs().amin(axes),
        _ => {
            // Powers are taken away from zero, where their slopes may be infinite.
            let raised = |x: Term<'t>, by: f64| {
                power(x.replace(x.eq(0.0), 1.0), by).replace(x.eq(0.0), 0f64.powf(by))
            };
            raised(raised(x.abs(), order).sum(axes), order.recip())
        }
    })
}

fn log_sum_exp<'t>(x: Term<'t>, axes: &[usize]) -> Term<'t> {
    let (most, axes) = (x.amax(axes), Axes::from_slice(axes));
    let shift = most.replace(most.abs().eq(f64::INFINITY), 0.0);
    let result = (x - shift.repeat_along(&x.shape(), &axes)).exp().sum(&axes).log() + shift;
    result.with_derivative([x], [], move |g, y, [x], []| {
        [g.repeat_along(&x.shape(), &axes) * (x - y.repeat_along(&x.shape(), &axes)).exp()]
    })
}

/// The sum along an axis, repeated along it.
pub fn total(x: Term<'_>, axis: usize) -> Term<'_> {
    x.sum(&[axis]).repeat_along(&x.shape(), &[axis])
}

fn shifted(x: Term<'_>, axis: usize) -> Term<'_> {
    x - x.amax(&[axis]).repeat_along(&x.shape(), &[axis])
}

fn softmax(x: Term<'_>, axis: usize) -> Term<'_> {
    let powers = shifted(x, axis).exp();
    (powers * (1.0 / total(powers, axis)))
        .with_derivative([x], [], move |g, y, _, []| [y * (g - total(g * y, axis))])
}

pub fn log_softmax(x: Term<'_>, axis: usize) -> Term<'_> {
    let shifted = shifted(x, axis);
    let result = shifted - total(shifted.exp(), axis).log();
    result.with_derivative([x], [], move |g, y, _, []| [g - y.exp() * total(g, axis)])
}
