//! Changing the size of images.

use super::autograd::Saves;
use super::call::ranked;
use super::shape::repeat_axis;
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::limits::MAX_WINDOW;
use crate::signature::{Bound, Result, refuse};
use crate::types::{DType, Data, Scalar, TensorType};

pub fn operations() -> Vec<Operation> {
    const RESIZE: &str = "input, size=none, scale_factor=none, mode='nearest', align_corners=none, recompute_scale_factor=none!, antialias=false!";
    vec![
        op("pixel_shuffle", "input, upscale_factor", pixel_shuffle).saving(Saves::Nothing),
        op("interpolate", RESIZE, interpolate).saving(Saves::Nothing),
    ]
}

fn pixel_shuffle<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, factor) =
        (ranked(call.tensor("input")?, 3..=usize::MAX)?, call.window("upscale_factor", 1, 1)?[0]);
    let shape = x.shape();
    let (batch, &[channels, rows, columns]) = shape.split_last_chunk().expect("it has three axes");
    if !channels.is_multiple_of(factor * factor) {
        refuse!(Shape, "needs channels that {} divides, but was given {}", factor * factor, x.ty());
    }
    let channels = channels / (factor * factor);
    let order: Vec<usize> =
        (0..batch.len()).chain([0, 3, 1, 4, 2].map(|axis| batch.len() + axis)).collect();
    let apart = x.reshape(&[batch, &[channels, factor, factor, rows, columns]].concat());
    Ok(apart
        .permute(&order)
        .reshape(&[batch, &[channels, rows * factor, columns * factor]].concat()))
}

fn interpolate<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let mut x = ranked(call.float("input")?, 3..=5)?;
    let rank = x.rank() - 2;
    if call.choice("mode", &["area", "bicubic", "nearest-exact"]).is_ok() {
        refuse!(Unsupported, "supports only the nearest and the linear modes");
    }
    let is_linear = call
        .choice("mode", &["nearest", ["linear", "bilinear", "trilinear"][rank - 1]])?
        != "nearest";
    call.require(
        "align_corners",
        is_linear || !call.is_given("align_corners"),
        "nothing in the nearest mode",
    )?;
    let aligns = call.optional("align_corners", Bound::flag)?.unwrap_or(false);
    if call.is_given("size") == call.is_given("scale_factor") {
        refuse!(Argument, "needs either `size` or `scale_factor`");
    }
    for index in 0..rank {
        let (axis, size) = (2 + index, x.size(2 + index));
        let (count, step) = if call.is_given("size") {
            let count = call.window("size", rank, 1)?[index];
            (count, size as f64 / count as f64)
        } else {
            let factors = call.numbers("scale_factor")?;
            call.require(
                "scale_factor",
                [1, rank].contains(&factors.len()),
                "one number, or one for each axis of the image",
            )?;
            let factor = factors[index % factors.len()];
            call.require("scale_factor", factor > 0.0, "numbers above 0")?;
            ((size as f64 * factor) as usize, factor.recip())
        };
        if count > MAX_WINDOW {
            refuse!(Limit, "would make axis {axis} of {} longer than 2^20", x.ty());
        }
        if size == 0 || count == 0 {
            refuse!(Shape, "cannot give axis {axis} of {} the length {count}", x.ty());
        }
        x = if is_linear && count == size {
            // PyTorch copies, whatever the factor.
            x
        } else if is_linear {
            let step = if aligns { (size - 1) as f64 / (count - 1).max(1) as f64 } else { step };
            let half = if aligns { 0.0 } else { 0.5 };
            blended(
                x,
                axis,
                (0..count).map(|at| ((at as f64 + half) * step - half).max(0.0)).collect(),
            )
        } else if count.is_multiple_of(size) && step == size as f64 / count as f64 {
            repeat_axis(x, axis, count / size, axis + 1)?
        } else {
            // PyTorch finds the position in single precision.
            picked(x, axis, (0..count).map(|at| (at as f32 * step as f32).into()).collect())
        };
    }
    Ok(x)
}

fn vector<'t>(like: Term<'t>, dtype: DType, numbers: Vec<f64>) -> Term<'t> {
    let ty = TensorType::new(dtype, &[numbers.len()]);
    like.tape.literal(Data::from_scalars(
        ty,
        numbers.into_iter().map(|number| Scalar::from_f64(dtype, number)),
    ))
}

/// The slices at these places, rounded down. One beyond the end is the last.
fn picked(x: Term<'_>, axis: usize, places: Vec<f64>) -> Term<'_> {
    x.index_select(axis, vector(x, DType::I64, places))
}

fn blended(x: Term<'_>, axis: usize, places: Vec<f64>) -> Term<'_> {
    let (next, weights) = places.iter().map(|place| (place + 1.0, place.fract())).unzip();
    let (low, high) = (picked(x, axis, places), picked(x, axis, next));
    let weight = vector(x, x.dtype(), weights).spread(&low.shape(), &[axis]);
    low * (1.0 - weight) + high * weight
}
