//! The functions between layers. Each derivative stays finite where the composed one would not.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::autograd::{Kind, Saves};
use super::call::same_dtype;
use super::elementwise::{at_least, at_most, clamp};
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::signature::{Result, refuse};

pub fn operations() -> Vec<Operation> {
    vec![
        op("relu", "input, inplace=false!", |c| Ok(relu(c.numeric("input")?)))
            .saving(Saves::Output)
            .piecewise_linear(),
        op("relu6", "input, inplace=false!", |c| Ok(between(c.float("input")?, 0.0, 6.0)))
            .saving(Saves::Arguments)
            .piecewise_linear(),
        op("hardtanh", "input, min_val=-1, max_val=1, inplace=false!", |c| {
            clamp(c, c.numeric("input")?.reached_by_every_order(), "min_val", "max_val")
        })
        .saving(Saves::Arguments)
        .piecewise_linear(),
        op("hardsigmoid", "input, inplace=false!", |c| Ok(hard_sigmoid(c.float("input")?)))
            .saving(Saves::Arguments)
            .piecewise_linear(),
        op("hardswish", "input, inplace=false!", |c| c.float("input").map(|x| x * hard_sigmoid(x)))
            .saving(Saves::Arguments),
        op("leaky_relu", "input, negative_slope=0.01, inplace=false!", leaky_relu)
            .saving(Saves::Arguments)
            .piecewise_linear(),
        op("prelu", "input, weight", prelu).saving(Saves::Arguments).piecewise_linear(),
        op("elu", "input, alpha=1, inplace=false!", elu).saving(Saves::Arguments),
        op("gelu", "input, approximate='none'", gelu).saving(Saves::Arguments),
        op("sigmoid", "input", |c| Ok(sigmoid(c.float("input")?)))
            .saving(Saves::Output)
            .of_kind(Kind::Probabilities),
        op("logsigmoid", "input", |c| Ok(log_sigmoid(c.float("input")?))).saving(Saves::Arguments),
        op("silu", "input, inplace=false!", |c| Ok(silu(c.float("input")?)))
            .saving(Saves::Arguments),
        op("softplus", "input, beta=1, threshold=20", softplus).saving(Saves::Arguments),
    ]
}

/// The slope is read off the result, which the next layer keeps anyway.
fn relu(x: Term<'_>) -> Term<'_> {
    x.max(0.0).with_derivative([x], [], |g, y, _, []| [g.replace(y.le(0.0), 0.0).tied_to(y)])
}

fn between(x: Term<'_>, low: f64, high: f64) -> Term<'_> {
    at_most(at_least(x.reached_by_every_order(), x.filled(low)), x.filled(high))
}

fn hard_sigmoid(x: Term<'_>) -> Term<'_> {
    between(x + 3.0, 0.0, 6.0) / 6.0
}

fn leaky_relu<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, slope) = (call.float("input")?, call.number("negative_slope")?);
    Ok(x.gt(0.0).select(x, x * slope).with_derivative([x], [], move |g, y, [x], []| {
        let signed = if slope >= 0.0 { y } else { x };
        [signed.gt(0.0).select(g, g * slope).tied_to(signed)]
    }))
}

fn prelu<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, weight) = (call.float("input")?, call.float("weight")?);
    same_dtype(x, weight)?;
    let slope = match weight.shape()[..] {
        [] | [1] => weight.reshape(&[]).expand(&x.shape()),
        [channels] if x.shape().get(1) == Some(&channels) => weight.spread(&x.shape(), &[1]),
        _ => refuse!(
            Shape,
            "needs one slope, or one for each channel of {}, but was given {}",
            x.ty(),
            weight.ty()
        ),
    };
    Ok(x.gt(0.0).select(x, x * slope).with_derivative([x, slope], [], |g, _, [x, slope], []| {
        [x.gt(0.0).select(g, g * slope).tied_to(x), (g * x).replace(x.gt(0.0), 0.0)]
    }))
}

fn elu<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, alpha) = (call.float("input")?, call.number("alpha")?);
    let result = x.gt(0.0).select(x, x.expm1() * alpha);
    Ok(result.with_derivative([x], [], move |g, _, [x], []| {
        [x.gt(0.0).select(g, g * (x.replace(x.gt(0.0), 0.0).exp() * alpha))]
    }))
}

fn gelu<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    const ROOT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    const CUBIC: f64 = 0.044715;
    fn distribution(x: Term<'_>) -> Term<'_> {
        (x * FRAC_1_SQRT_2).erf() * 0.5 + 0.5
    }
    fn approximation(x: Term<'_>) -> Term<'_> {
        (x * (x.square() * (CUBIC * ROOT_2_OVER_PI) + ROOT_2_OVER_PI)).tanh()
    }
    let x = call.float("input")?;
    if call.choice("approximate", &["none", "tanh"])? == "none" {
        return Ok((x * distribution(x)).with_derivative([x], [], |g, _, [x], []| {
            [g * (distribution(x) + x * (ROOT_2_OVER_PI * 0.5) * (x.square() * -0.5).exp())]
        }));
    }
    Ok((x * (approximation(x) * 0.5 + 0.5)).with_derivative([x], [], |g, _, [x], []| {
        let (t, slope) =
            (approximation(x), x.square() * (1.5 * CUBIC * ROOT_2_OVER_PI) + 0.5 * ROOT_2_OVER_PI);
        [g * (t * 0.5 + 0.5 + x * slope * (1.0 - t.square()))]
    }))
}

pub fn sigmoid(x: Term<'_>) -> Term<'_> {
    (1.0 / ((-x).exp() + 1.0)).with_derivative([x], [], |g, y, _, []| [g * (y * (1.0 - y))])
}

pub fn log_sigmoid(x: Term<'_>) -> Term<'_> {
    (x.min(0.0) - (-x.abs()).exp().log1p())
        .with_derivative([x], [], |g, _, [x], []| [g * sigmoid(-x)])
}

fn silu(x: Term<'_>) -> Term<'_> {
    (x * sigmoid(x)).with_derivative([x], [], |g, _, [x], []| {
        let gate = sigmoid(x);
        [g * gate * (x * (1.0 - gate) + 1.0)]
    })
}

fn softplus<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, beta, threshold) =
        (call.float("input")?, call.number("beta")?, call.number("threshold")?);
    let result = (x * beta).gt(threshold).select(x, (x * beta).exp().log1p() / beta);
    Ok(result.with_derivative([x], [], move |g, _, [x], []| {
        [(x * beta).gt(threshold).select(g, g * sigmoid(x * beta))]
    }))
}
