//! Taking parts of a tensor, putting them back, and padding.

use std::ops::Range;

use super::autograd::{Checked, Saves, Sharing};
use super::{Call, Operation, op, op_many};
use crate::compose::Term;
use crate::graph::Region;
use crate::limits::{MAX_ELEMENTS, MAX_RESULTS};
use crate::program::Arg;
use crate::signature::{Bound, Result, refuse, within_limits};
use crate::types::Scalar;

pub fn operations() -> Vec<Operation> {
    vec![
        op("narrow", "input, dim, start, length", narrow).saving(Saves::Nothing).viewing(sliced),
        op("select", "input, dim, index", |c| {
            let (x, axis) = with_axis(c)?;
            Ok(x.at(axis, position(c, x, axis)?))
        })
        .saving(Saves::Nothing)
        .viewing(sliced),
        op("slice", "input, dim=0, start=none, end=none, step=1", |c| {
            let (x, axis) = with_axis(c)?;
            let (start, count, step) = range(c, x.size(axis))?;
            Ok(x.slice(axis, start, count, step as isize))
        })
        .saving(Saves::Nothing)
        .viewing(sliced),
        op("slice_scatter", "input, src, dim=0, start=none, end=none, step=1", slice_scatter)
            .saving(Saves::Nothing),
        op("select_scatter", "input, src, dim, index", select_scatter).saving(Saves::Nothing),
        op("pad", "input, pad, mode='constant', value=none", pad).saving(Saves::Nothing).but_if(
            None,
            |c| c.given.choice("mode", &["reflect", "replicate"]).is_ok(),
            Saves::Arguments,
        ),
        op_many("split", "input, split_size_or_sections, dim=0", split)
            .saving(Saves::Nothing)
            .viewing(sliced),
        op_many("chunk", "input, chunks, dim=0", chunk).saving(Saves::Nothing).viewing(sliced),
        op_many("unbind", "input, dim=0", |c| {
            let (x, axis) = with_axis(c)?;
            Ok(pieces(x.size(axis))?.map(|position| x.at(axis, position)).collect())
        })
        .saving(Saves::Nothing)
        .viewing(sliced),
    ]
}

fn sliced(call: &Checked) -> Sharing {
    if *call.given.arg("dim") == Arg::Int(0) { Sharing::InOrder } else { Sharing::Scattered }
}

fn with_axis<'t>(call: &Call<'_, 't>) -> Result<(Term<'t>, usize)> {
    let x = call.tensor("input")?;
    Ok((x, call.axis("dim", x.rank())?))
}

fn position(call: &Call, x: Term, axis: usize) -> Result<usize> {
    let (index, size) = (call.int("index")?, x.size(axis) as i64);
    if !(-size..size).contains(&index) {
        refuse!(Shape, "has no position {index} on axis {axis} of {}", x.ty());
    }
    Ok(index.rem_euclid(size) as usize)
}

/// Python's `start:end:step` as a start, a count and a step.
fn range(call: &Call, size: usize) -> Result<(usize, usize, usize)> {
    let bound = |name, default: usize| -> Result<usize> {
        let from_start =
            |at: i64| if at < 0 { at + size as i64 } else { at }.clamp(0, size as i64) as usize;
        Ok(call.optional(name, Bound::int)?.map_or(default, from_start))
    };
    let (start, end, step) = (bound("start", 0)?, bound("end", size)?, call.count("step", 1)?);
    Ok((start, end.saturating_sub(start).div_ceil(step), step))
}

fn narrow<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let ((x, axis), given, length) =
        (with_axis(call)?, call.int("start")?, call.count("length", 0)?);
    let start = if given < 0 { given + x.size(axis) as i64 } else { given };
    if start < 0 || start as usize + length > x.size(axis) {
        refuse!(Shape, "cannot take {length} positions from {given} on axis {axis} of {}", x.ty());
    }
    Ok(x.narrow(axis, start as usize, length))
}

fn slice_scatter<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, axis) = with_axis(call)?;
    let (start, count, step) = range(call, x.size(axis))?;
    let mut shape = x.shape();
    shape[axis] = count;
    let piece = call.shaped("src", x.dtype(), &shape)?;
    Ok(replaced(x, axis, start, if count > 1 { step } else { 1 }, piece))
}

fn select_scatter<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, axis) = with_axis(call)?;
    let mut shape = x.shape();
    shape.remove(axis);
    let (position, piece) = (position(call, x, axis)?, call.shaped("src", x.dtype(), &shape)?);
    Ok(replaced(x, axis, position, 1, piece.unsqueeze(axis)))
}

fn replaced<'t>(x: Term<'t>, axis: usize, start: usize, step: usize, piece: Term<'t>) -> Term<'t> {
    let mut region = Region::dense(&vec![0; x.rank()]);
    (region.start[axis], region.step[axis]) = (start, step);
    x.assemble([(region, piece)])
}

fn split<'t>(call: &Call<'_, 't>) -> Result<Vec<Term<'t>>> {
    const SIZES: &str = "split_size_or_sections";
    let (x, axis) = with_axis(call)?;
    if !matches!(call.arg(SIZES), Arg::List(_)) {
        return even_pieces(x, axis, call.count(SIZES, 1)?);
    }
    let sizes = call.ints(SIZES)?;
    pieces(sizes.len())?;
    let total =
        sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size.try_into().ok()?));
    if total != Some(x.size(axis)) || sizes.is_empty() {
        refuse!(
            Shape,
            "needs sizes that add up to the {} of axis {axis} of {}",
            x.size(axis),
            x.ty()
        );
    }
    let mut end = 0;
    let piece = |&size: &i64| {
        end += size as usize;
        x.narrow(axis, end - size as usize, size as usize)
    };
    Ok(sizes.iter().map(piece).collect())
}

fn chunk<'t>(call: &Call<'_, 't>) -> Result<Vec<Term<'t>>> {
    let ((x, axis), count) = (with_axis(call)?, call.count("chunks", 1)?);
    match x.size(axis) {
        0 => Ok(pieces(count)?.map(|_| x).collect()),
        whole => even_pieces(x, axis, whole.div_ceil(count)),
    }
}

fn even_pieces(x: Term<'_>, axis: usize, size: usize) -> Result<Vec<Term<'_>>> {
    let whole = x.size(axis);
    let starts = pieces(whole.div_ceil(size).max(1))?.map(|piece| piece * size);
    Ok(starts.map(|start| x.narrow(axis, start, size.min(whole - start))).collect())
}

fn pieces(count: usize) -> Result<Range<usize>> {
    if count > MAX_RESULTS {
        refuse!(Limit, "would give more than {MAX_RESULTS} pieces");
    }
    Ok(0..count)
}

fn pad<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (mut x, amounts) = (call.tensor("input")?, call.ints("pad")?);
    let mode = call.choice("mode", &["constant", "reflect", "replicate", "circular"])?;
    let is_paired = amounts.len().is_multiple_of(2) && amounts.len() <= 2 * x.rank();
    call.require("pad", is_paired, "two amounts for each of the last few axes")?;
    if amounts.iter().any(|amount| amount.unsigned_abs() > MAX_ELEMENTS as u64) {
        refuse!(Limit, "has an amount above 2^40");
    }
    let zero = Scalar::from_f64(x.dtype(), 0.0);
    let value = call.optional("value", |call, name| call.scalar(name, x.dtype()))?.unwrap_or(zero);
    call.require(
        "value",
        mode == "constant" || value == zero,
        "nothing, unless `mode` is \"constant\",",
    )?;

    let mut margins = vec![[0; 2]; x.rank()];
    for (axis, pair) in (0..x.rank()).rev().zip(amounts.chunks(2)) {
        let [before, after] = [pair[0], pair[1]].map(|amount| (-amount).max(0) as usize);
        let Some(kept) = x.size(axis).checked_sub(before + after) else {
            refuse!(
                Shape,
                "cannot cut {} positions from axis {axis} of {}",
                before + after,
                x.ty()
            );
        };
        x = x.narrow(axis, before, kept);
        margins[axis] = [pair[0], pair[1]].map(|amount| amount.max(0) as usize);
    }
    if mode == "constant" {
        return padded(x, &margins, value);
    }
    if mode != "circular" {
        x = x.reached_by_every_order();
    }
    let mut sides = margins.into_iter().enumerate().filter(|(_, margin)| *margin != [0, 0]);
    sides.try_fold(x, |x, (axis, margin)| continued(x, axis, margin, mode))
}

/// `margins` has the positions before and after each axis.
pub fn padded<'t>(x: Term<'t>, margins: &[[usize; 2]], value: Scalar) -> Result<Term<'t>> {
    let shape: Vec<usize> = x
        .shape()
        .iter()
        .zip(margins)
        .map(|(size, [before, after])| before + size + after)
        .collect();
    within_limits(&shape)?;
    let start: Vec<usize> = margins.iter().map(|[before, _]| *before).collect();
    Ok(x.tape.fill_with(&shape, value).assemble([(Region::dense(&start), x)]))
}

/// Pads one axis with the tensor's own elements.
fn continued<'t>(
    x: Term<'t>,
    axis: usize,
    [before, after]: [usize; 2],
    mode: &str,
) -> Result<Term<'t>> {
    let (size, most) = (x.size(axis), before.max(after));
    let repeated = |at: usize, count: usize| {
        let mut shape = x.shape();
        shape[axis] = count;
        x.at(axis, at).repeat_along(&shape, &[axis])
    };
    let (first, last) = match mode {
        "reflect" if most < size => (
            x.narrow(axis, 1, before).flip(axis),
            x.narrow(axis, size - 1 - after, after).flip(axis),
        ),
        "circular" if most <= size => {
            (x.narrow(axis, size - before, before), x.narrow(axis, 0, after))
        }
        "replicate" if size > 0 => (repeated(0, before), repeated(size - 1, after)),
        _ => {
            refuse!(Shape, "cannot pad axis {axis} of {} by {most} in the mode \"{mode}\"", x.ty())
        }
    };
    Ok(Term::cat(&[first, x, last], axis))
}
