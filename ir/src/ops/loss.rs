//! Losses.

use super::activation::log_sigmoid;
use super::autograd::{Kind, Saves};
use super::call::{expanded, ranked};
use super::index::is_class;
use super::reduction::log_softmax;
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::graph::{Op, Rule};
use crate::signature::Result;
use crate::types::DType;

pub fn operations() -> Vec<Operation> {
    vec![
        op(
            "mse_loss",
            "input, target, size_average=none!, reduce=none!, reduction='mean', weight=none!",
            |c| reduced(c, error(c)?.square()),
        ).saving(Saves::Arguments).of_kind(Kind::Distance),
        op(
            "l1_loss",
            "input, target, size_average=none!, reduce=none!, reduction='mean', weight=none!",
            |c| reduced(c, error(c)?.abs()),
        ).saving(Saves::Copies).piecewise_linear().of_kind(Kind::Distance),
        op(
            "smooth_l1_loss",
            "input, target, size_average=none!, reduce=none!, reduction='mean', beta=1",
            |c| reduced(c, smooth_l1(error(c)?, c.non_negative("beta")?)),
        ).saving(Saves::Arguments).of_kind(Kind::Distance),
        op("huber_loss", "input, target, reduction='mean', delta=1, weight=none!", |c| {
            let delta = c.non_negative("delta")?;
            reduced(c, smooth_l1(error(c)?, delta) * delta)
        }).saving(Saves::Arguments).doubting(|given| (given.number("delta").ok()? == 0.0).then_some("is always zero with `delta=0`, which PyTorch refuses")).of_kind(Kind::Distance),
        op(
            "binary_cross_entropy",
            "input, target, weight=none, size_average=none!, reduce=none!, reduction='mean'",
            binary_cross_entropy,
        ).saving(Saves::Arguments).of_kind(Kind::Distance),
        op(
            "binary_cross_entropy_with_logits",
            "input, target, weight=none, size_average=none!, reduce=none!, reduction='mean', pos_weight=none",
            binary_cross_entropy_with_logits,
        ).saving(Saves::Arguments).of_kind(Kind::LogitLoss),
        op(
            "nll_loss",
            "input, target, weight=none, size_average=none!, ignore_index=-100, reduce=none!, reduction='mean'",
            |c| {
                let (x, axis) = with_classes(c)?;
                of_labels(c, x.reached_by_every_order(), axis, 0.0)
            },
        ).saving(Saves::Arguments).of_kind(Kind::LikelihoodLoss),
        op(
            "cross_entropy",
            "input, target, weight=none, size_average=none!, ignore_index=-100, reduce=none!, reduction='mean', label_smoothing=0",
            cross_entropy,
        ).saving(Saves::Intermediate).of_kind(Kind::LogitLoss),
    ]
}

fn reduced<'t>(call: &Call<'_, 't>, losses: Term<'t>) -> Result<Term<'t>> {
    reduced_over(call, losses, losses.tape.fill(losses.dtype(), &[], losses.elements() as f64))
}

/// `count` is what a mean divides by.
fn reduced_over<'t>(call: &Call<'_, 't>, losses: Term<'t>, count: Term<'t>) -> Result<Term<'t>> {
    Ok(match call.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => losses.sum_all() / count,
        "sum" => losses.sum_all(),
        _ => losses,
    })
}

fn error<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = call.float("input")?;
    Ok(x - call.beside("target", x)?)
}

fn smooth_l1(error: Term<'_>, beta: f64) -> Term<'_> {
    match beta {
        0.0 => error.abs(),
        _ => error.abs().lt(beta).select(error.square() * (0.5 / beta), error.abs() - 0.5 * beta),
    }
}

/// An optional factor for each element.
fn weights<'t>(call: &Call<'_, 't>, name: &str, x: Term<'t>) -> Result<Term<'t>> {
    if call.is_given(name) {
        expanded(call.typed(name, x.dtype())?, &x.shape())
    } else {
        Ok(x.filled(1.0))
    }
}

fn binary_cross_entropy<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    /// PyTorch's floors, which keep a certain mistake finite.
    const LEAST_LOG: f64 = -100.0;
    const LEAST_SPREAD: f64 = 1e-12;
    let x = call.float("input")?;
    let target = call.shaped("target", x.dtype(), &x.shape())?;
    let (hit, miss) = (x.log().max(LEAST_LOG), (-x).log1p().max(LEAST_LOG));
    let losses = ((target - 1.0) * miss - target * hit).with_derivative(
        [x, target],
        [hit, miss],
        |g, _, [x, target], [hit, miss]| {
            [g * (x - target) / ((1.0 - x) * x).max(LEAST_SPREAD), g * (miss - hit)]
        },
    );
    reduced(call, losses * weights(call, "weight", x)?)
}

fn binary_cross_entropy_with_logits<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = call.float("input")?;
    let target = call.shaped("target", x.dtype(), &x.shape())?;
    let losses = (target - 1.0) * log_sigmoid(-x)
        - target * weights(call, "pos_weight", x)? * log_sigmoid(x);
    reduced(call, losses * weights(call, "weight", x)?)
}

fn with_classes<'t>(call: &Call<'_, 't>) -> Result<(Term<'t>, usize)> {
    let x = ranked(call.float("input")?, 1..=usize::MAX)?;
    Ok((x, usize::from(x.rank() > 1)))
}

fn class_weights<'t>(call: &Call<'_, 't>, x: Term<'t>, axis: usize) -> Result<Option<Term<'t>>> {
    Ok(call
        .shaped_or_none("weight", x.dtype(), &[x.size(axis)])?
        .map(|each| each.spread(&x.shape(), &[axis])))
}

fn cross_entropy<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let ((x, axis), smoothing) = (with_classes(call)?, call.fraction("label_smoothing")?);
    let logs = log_softmax(x, axis);
    if !call.tensor("target")?.dtype().is_float() {
        return of_labels(call, logs, axis, smoothing);
    }
    let target = call.shaped("target", x.dtype(), &x.shape())? * (1.0 - smoothing)
        + smoothing / x.size(axis) as f64;
    reduced(
        call,
        -(logs * target * class_weights(call, x, axis)?.unwrap_or(x.filled(1.0))).sum(&[axis]),
    )
}

/// A mask picks each label's element, which unlike a gather fuses with its neighbours both ways.
fn of_labels<'t>(
    call: &Call<'_, 't>,
    logs: Term<'t>,
    axis: usize,
    smoothing: f64,
) -> Result<Term<'t>> {
    let (mut shape, ignored) = (logs.shape(), call.int("ignore_index")?);
    let classes = shape.remove(axis);
    let labels = call.shaped("target", DType::I64, &shape)?;
    labels.check(Rule::InRange { low: 0, high: classes as i64, ignored: Some(ignored) });
    let (counts, is_label) = (labels.ne(ignored), is_class(labels, &logs.shape(), axis));
    // What is being computed anyway passes a mask on its way, and need never be stored whole.
    let places = (smoothing == 0.0 && is_stored(logs)).then(|| {
        let mut with_axis = shape.clone();
        with_axis.insert(axis, 1);
        counts.select(labels, 0.0).reshape(&with_axis)
    });
    let picked = |each: Term<'t>| match places {
        Some(places) => each.gather(axis, places).reshape(&shape),
        None => is_label.select(each, 0.0).sum(&[axis]),
    };
    let weights = class_weights(call, logs, axis)?;
    let weighted = weights.map_or(logs, |weights| logs * weights);
    let own = match weights.filter(|_| places.is_some()) {
        Some(weights) => picked(logs) * picked(weights),
        None => picked(weighted),
    };
    let mut losses = own * (smoothing - 1.0);
    if smoothing > 0.0 {
        losses = losses - weighted.sum(&[axis]) * (smoothing / classes as f64);
    }
    let count = counts.select(weights.map_or(losses.filled(1.0), picked), 0.0).sum_all();
    reduced_over(call, counts.select(losses, 0.0), count)
}

/// Whether it is an input or a variable, perhaps in another shape.
fn is_stored(x: Term<'_>) -> bool {
    let (graph, mut value) = (x.tape.graph(), x.value);
    while let Op::View(_) | Op::Reshape = graph[value].op {
        value = graph[value].operands[0];
    }
    matches!(graph[value].op, Op::Slot(_))
}
