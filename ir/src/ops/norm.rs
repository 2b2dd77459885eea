//! Normalisation. The derivatives are written out, since they need only two sums.

use super::autograd::Saves;
use super::call::ranked;
use super::elementwise::{at_least, rsqrt};
use super::reduction::{centered, norm, reduced_axes};
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::signature::{Bound, Result, refuse};
use crate::types::{Axes, DType};

pub fn operations() -> Vec<Operation> {
    vec![
        op(
            "batch_norm",
            "input, running_mean, running_var, weight=none, bias=none, training=false, momentum=0.1, eps=1e-5",
            batch_norm,
        ).saving(Saves::Arguments).but("running_mean", Saves::NoGradient).but("running_var", Saves::NoGradient).never_saving(&["bias"]),
        op("layer_norm", "input, normalized_shape, weight=none, bias=none, eps=1e-5", layer_norm).saving(Saves::Arguments),
        op("rms_norm", "input, normalized_shape, weight=none, eps=none", rms_norm).saving(Saves::Arguments).but("weight", Saves::Copies),
        op("group_norm", "input, num_groups, weight=none, bias=none, eps=1e-5", group_norm).saving(Saves::Arguments).never_saving(&["bias"]),
        op("normalize", "input, p=2, dim=1, eps=1e-12", normalize).saving(Saves::ArgumentsAndOutput),
    ]
}

/// An optional argument with the sizes of `axes`, or `default` in that shape.
fn setting<'t>(
    call: &Call<'_, 't>,
    name: &str,
    x: Term<'t>,
    axes: &[usize],
    default: f64,
) -> Result<Term<'t>> {
    let shape: Axes<usize> = axes.iter().map(|&axis| x.size(axis)).collect();
    Ok(call
        .shaped_or_none(name, x.dtype(), &shape)?
        .unwrap_or_else(|| call.tape.fill(x.dtype(), &shape, default)))
}

fn scaled_and_shifted<'t>(call: &Call<'_, 't>, x: Term<'t>, axes: &[usize]) -> Result<Term<'t>> {
    let (weight, bias) =
        (setting(call, "weight", x, axes, 1.0)?, setting(call, "bias", x, axes, 0.0)?);
    Ok(x * weight.spread(&x.shape(), axes) + bias.spread(&x.shape(), axes))
}

/// Gives `axes` mean 0 and variance 1, and then scales and shifts by what does not change along them.
fn standardised<'t>(
    x: Term<'t>,
    axes: &[usize],
    eps: f64,
    [weight, bias]: [Term<'t>; 2],
) -> Term<'t> {
    // An empty batch has no variance, and must not make the weight's gradient NaN.
    let (axes, shape, count) = (Axes::from_slice(axes), x.shape(), x.count(axes).max(1.0));
    let offsets = centered(x, &axes);
    let precision = rsqrt(offsets.square().sum(&axes) / count + eps);
    let result = offsets * (precision * weight).repeat_along(&shape, &axes)
        + bias.repeat_along(&shape, &axes);
    result.with_derivative(
        [x, weight, bias],
        [offsets, precision],
        move |g, _, [_, weight, _], [offsets, precision]| {
            let (of_bias, of_weight) = (g.sum(&axes), (g * offsets).sum(&axes) * precision);
            let gain = precision * weight;
            let [gain, slope, level] =
                [gain, gain * precision * of_weight / -count, gain * of_bias / -count]
                    .map(|factor| factor.repeat_along(&shape, &axes));
            [g * gain + (offsets * slope + level), of_weight, of_bias]
        },
    )
}

fn plainly_standardised<'t>(x: Term<'t>, axes: &[usize], eps: f64) -> Term<'t> {
    let kept: Axes<usize> =
        (0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.size(axis)).collect();
    standardised(x, axes, eps, [1.0, 0.0].map(|value| x.tape.fill(x.dtype(), &kept, value)))
}

fn batch_norm<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = ranked(call.float("input")?, 2..=usize::MAX)?;
    let axes: Axes<usize> = (0..x.rank()).filter(|&axis| axis != 1).collect();
    let (weight, bias) =
        (setting(call, "weight", x, &[1], 1.0)?, setting(call, "bias", x, &[1], 0.0)?);
    let (eps, momentum, count) =
        (call.non_negative("eps")?, call.number("momentum")?, x.count(&axes));
    let running = |name| call.shaped(name, x.dtype(), &[x.size(1)]).map(Term::detach);
    if !call.flag("training")? {
        let gain = weight * rsqrt(running("running_var")? + eps);
        let [mean, gain, bias] =
            [running("running_mean")?, gain, bias].map(|each| each.spread(&x.shape(), &[1]));
        return Ok((x - mean) * gain + bias);
    }
    if count == 1.0 {
        refuse!(
            Shape,
            "needs more than one value for each channel in training, but was given {}",
            x.ty()
        );
    }
    let unbiased = centered(x, &axes).square().sum(&axes) / (count - 1.0);
    for (name, seen) in [("running_mean", x.mean(&axes)), ("running_var", unbiased)] {
        if call.is_given(name) {
            let old = running(name)?;
            call.assign(
                name,
                if count == 0.0 { old } else { old * (1.0 - momentum) + seen * momentum }.detach(),
            )?;
        }
    }
    Ok(standardised(x, &axes, eps, [weight, bias]))
}

fn last_axes<'t>(call: &Call<'_, 't>) -> Result<(Term<'t>, Axes<usize>)> {
    let (x, shape) = (call.float("input")?, call.shape("normalized_shape")?);
    if shape.is_empty() || !x.shape().ends_with(&shape) {
        refuse!(Shape, "needs a tensor whose last axes are {shape:?}, but was given {}", x.ty());
    }
    Ok((x, (x.rank() - shape.len()..x.rank()).collect()))
}

fn layer_norm<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, axes) = last_axes(call)?;
    scaled_and_shifted(call, plainly_standardised(x, &axes, call.non_negative("eps")?), &axes)
}

fn rms_norm<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, axes) = last_axes(call)?;
    let least = if x.dtype() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
    let eps = call.optional("eps", Bound::non_negative)?.unwrap_or(least);
    let precision = rsqrt(x.square().mean(&axes) + eps).repeat_along(&x.shape(), &axes);
    Ok(x * precision * setting(call, "weight", x, &axes, 1.0)?.spread(&x.shape(), &axes))
}

fn group_norm<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, groups) = (ranked(call.float("input")?, 2..=usize::MAX)?, call.count("num_groups", 1)?);
    let shape = x.shape();
    if !shape[1].is_multiple_of(groups) {
        refuse!(Shape, "cannot make {groups} equal groups of the channels of {}", x.ty());
    }
    let grouped = x.reshape(&[&[shape[0], groups, shape[1] / groups], &shape[2..]].concat());
    let result = plainly_standardised(grouped, &grouped.all_axes()[2..], call.non_negative("eps")?);
    scaled_and_shifted(call, result.reshape(&shape), &[1])
}

fn normalize<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = call.float("input")?;
    let axes = reduced_axes(call, x)?;
    let length = norm(x, call.number("p")?, &axes)?;
    Ok(x / at_least(length, length.filled(call.non_negative("eps")?))
        .repeat_along(&x.shape(), &axes))
}
