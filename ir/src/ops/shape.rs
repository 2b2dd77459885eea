//! Operations that rearrange whole tensors.

use super::autograd::{Checked, Kind, Saves, Sharing};
use super::call::{expanded, ranked, same_dtype};
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::signature::{Result, refuse, within_limits};
use crate::types::{Axes, Shape};

pub fn operations() -> Vec<Operation> {
    vec![
        op("reshape", "input, shape", reshape)
            .saving(Saves::Nothing)
            .viewing(reshaped)
            .of_kind(Kind::Rearrange),
        op("flatten", "input, start_dim=0, end_dim=-1", flatten)
            .saving(Saves::Nothing)
            .viewing(reshaped)
            .of_kind(Kind::Rearrange),
        op("squeeze", "input, dim=none", squeeze)
            .saving(Saves::Nothing)
            .viewing(|_| Sharing::InOrder)
            .of_kind(Kind::Rearrange),
        op("unsqueeze", "input, dim", |c| {
            let x = c.tensor("input")?;
            Ok(x.unsqueeze(c.axis("dim", x.rank() + 1)?))
        })
        .saving(Saves::Nothing)
        .viewing(|_| Sharing::InOrder)
        .of_kind(Kind::Rearrange),
        op("expand", "input, size", expand).saving(Saves::Nothing).viewing(|_| Sharing::Scattered),
        op("repeat", "input, repeats", repeat).saving(Saves::Nothing),
        op("permute", "input, dims", permute)
            .saving(Saves::Nothing)
            .viewing(|_| Sharing::Scattered)
            .of_kind(Kind::Rearrange),
        op("transpose", "input, dim0, dim1", transpose)
            .saving(Saves::Nothing)
            .viewing(|_| Sharing::Scattered)
            .of_kind(Kind::Rearrange),
        op("flip", "input, dims", |c| {
            let x = c.tensor("input")?;
            Ok(c.axes("dims", x.rank())?.into_iter().fold(x, Term::flip))
        })
        .saving(Saves::Nothing),
        op("cat", "tensors, dim=0", cat).saving(Saves::Nothing),
        op("stack", "tensors, dim=0", stack).saving(Saves::Nothing),
        op("tril", "input, diagonal=0", |c| triangle(c, Term::le)).saving(Saves::Nothing),
        op("triu", "input, diagonal=0", |c| triangle(c, Term::ge)).saving(Saves::Nothing),
    ]
}

fn reshaped(call: &Checked) -> Sharing {
    if call.keeps_type { Sharing::InOrder } else { Sharing::IfInOrder }
}

fn reshape<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, wanted) = (call.tensor("input")?, call.ints("shape")?);
    let free = wanted.iter().filter(|&&size| size == -1).count();
    call.require(
        "shape",
        free <= 1 && wanted.iter().all(|&size| size >= -1),
        "sizes, of which one may be -1",
    )?;
    let mut shape: Shape = wanted.iter().map(|size| size.unsigned_abs() as usize).collect();
    within_limits(&shape)?;
    let known: usize = shape.iter().product();
    if let Some(axis) = wanted.iter().position(|&size| size == -1) {
        shape[axis] = x.elements() / known.max(1);
    }
    if shape.iter().product::<usize>() != x.elements() || (free == 1 && known == 0) {
        refuse!(Shape, "cannot give {} the shape {wanted:?}", x.ty());
    }
    Ok(x.reshape(&shape))
}

fn flatten<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = call.tensor("input")?;
    let shape = if x.rank() == 0 { Shape::from_slice(&[1]) } else { x.shape() };
    let (start, end) = (call.axis("start_dim", shape.len())?, call.axis("end_dim", shape.len())?);
    call.require("end_dim", start <= end, "an axis that is not before `start_dim`")?;
    Ok(x.reshape(
        &[&shape[..start], &[shape[start..=end].iter().product()], &shape[end + 1..]].concat(),
    ))
}

fn squeeze<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = call.tensor("input")?;
    let axes = if call.is_given("dim") { call.axes("dim", x.rank().max(1))? } else { x.all_axes() };
    let kept: Axes<usize> =
        (0..x.rank()).filter(|axis| x.size(*axis) != 1 || !axes.contains(axis)).collect();
    Ok(x.permute(&kept))
}

fn expand<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (x, wanted) = (call.tensor("input")?, call.ints("size")?);
    let size =
        |(axis, &size): (usize, &i64)| match (size, (axis + x.rank()).checked_sub(wanted.len())) {
            (-1, Some(own)) => Ok(x.size(own)),
            _ => usize::try_from(size)
                .map_err(|_| call.expected("size", "sizes, or -1 for an axis that stays")),
        };
    let shape = wanted.iter().enumerate().map(size).collect::<Result<Shape>>()?;
    within_limits(&shape)?;
    expanded(x, &shape)
}

fn repeat<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (mut x, times) = (call.tensor("input")?, call.shape("repeats")?);
    call.require("repeats", times.len() >= x.rank(), "a count for every axis")?;
    while x.rank() < times.len() {
        x = x.unsqueeze(0);
    }
    for (axis, &count) in times.iter().enumerate().filter(|(_, count)| **count != 1) {
        x = repeat_axis(x, axis, count, axis)?;
    }
    Ok(x)
}

/// Makes `axis` longer by `count` times. The copies lie on a new axis at `place` before they merge.
pub fn repeat_axis(x: Term<'_>, axis: usize, count: usize, place: usize) -> Result<Term<'_>> {
    let (mut spread, mut merged) = (x.shape(), x.shape());
    merged[axis] = merged[axis].saturating_mul(count);
    within_limits(&merged)?;
    spread.insert(place, count);
    Ok(x.repeat_along(&spread, &[place]).reshape(&merged))
}

fn permute<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = call.tensor("input")?;
    let order = call.axes("dims", x.rank())?;
    if order.len() != x.rank() {
        refuse!(Shape, "needs all {} axes of {}, but was given {}", x.rank(), x.ty(), order.len());
    }
    Ok(x.permute(&order))
}

fn transpose<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = call.tensor("input")?;
    let (first, second) =
        (call.axis("dim0", x.rank().max(1))?, call.axis("dim1", x.rank().max(1))?);
    let mut order = x.all_axes();
    if first != second {
        order.swap(first, second);
    }
    Ok(x.permute(&order))
}

fn cat<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let parts = call.tensors("tensors")?;
    joined(&parts, call.axis("dim", parts[0].rank())?)
}

fn stack<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let parts = call.tensors("tensors")?;
    let axis = call.axis("dim", parts[0].rank() + 1)?;
    if let Some(other) = parts.iter().find(|part| part.shape() != parts[0].shape()) {
        refuse!(
            Shape,
            "needs tensors of one shape, but was given {} and {}",
            parts[0].ty(),
            other.ty()
        );
    }
    joined(&parts.iter().map(|part| part.unsqueeze(axis)).collect::<Vec<_>>(), axis)
}

fn joined<'t>(parts: &[Term<'t>], axis: usize) -> Result<Term<'t>> {
    let first = parts[0];
    for &part in parts {
        same_dtype(first, part)?;
        let agrees = |other: usize| other == axis || part.size(other) == first.size(other);
        if part.rank() != first.rank() || !(0..first.rank()).all(agrees) {
            refuse!(Shape, "cannot join {} and {} along axis {axis}", first.ty(), part.ty());
        }
    }
    Ok(Term::cat(parts, axis))
}

fn triangle<'t>(
    call: &Call<'_, 't>,
    keeps: fn(Term<'t>, Term<'t>) -> Term<'t>,
) -> Result<Term<'t>> {
    let x = ranked(call.tensor("input")?, 2..=usize::MAX)?;
    let (row, column) = (x.rank() - 2, x.rank() - 1);
    let diagonal = call.int("diagonal")?.clamp(-(x.size(row) as i64), x.size(column) as i64);
    Ok(keeps(x.positions(column), x.positions(row) + diagonal).select(x, 0.0))
}
