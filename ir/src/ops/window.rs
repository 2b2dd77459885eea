//! Sliding windows, rotations and diagonals.

use super::autograd::{Saves, Sharing};
use super::index::lifted;
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::signature::{Result, axis_of, refuse, within_limits};
use crate::types::{Axes, DType};

pub fn operations() -> Vec<Operation> {
    vec![
        op("unfold", "input, dimension, size, step", unfold)
            .saving(Saves::Nothing)
            .viewing(|_| Sharing::Scattered),
        op("roll", "input, shifts, dims=none", roll).saving(Saves::Nothing),
        op("diagonal", "input, offset=0, dim1=0, dim2=1", |c| {
            let x = c.tensor("input")?;
            let axes = [c.axis("dim1", x.rank())?, c.axis("dim2", x.rank())?];
            c.require("dim2", axes[0] != axes[1], "another axis than `dim1`")?;
            Ok(diagonal(x, axes, c.int("offset")?))
        })
        .saving(Saves::Nothing)
        .viewing(|_| Sharing::Scattered),
    ]
}

/// `count` windows along one axis, each of `taps` elements.
#[derive(Clone, Copy)]
pub struct Sliding {
    pub count: usize,
    pub stride: usize,
    pub taps: usize,
    pub dilation: usize,
}

impl Sliding {
    /// Where each tap of each window lies, as a vector.
    fn positions(self, like: Term<'_>) -> Term<'_> {
        let [window, tap] =
            [0, 1].map(|axis| like.tape.iota(DType::I64, &[self.count, self.taps], axis));
        (window * self.stride as i64 + tap * self.dilation as i64)
            .reshape(&[self.count * self.taps])
    }

    /// Puts an axis of windows and one of their taps in the place of `axis`.
    pub fn read(self, x: Term<'_>, axis: usize) -> Result<Term<'_>> {
        let mut shape = x.shape();
        shape[axis] = self.taps;
        shape.insert(axis, self.count);
        within_limits(&shape)?;
        let taken = match (self.stride, self.dilation) == (self.taps, 1) || self.taps == 0 {
            true => x.narrow(axis, 0, self.count * self.taps),
            false => x.index_select(axis, self.positions(x)),
        };
        Ok(taken.reshape(&shape))
    }

    /// The transpose of [`Self::read`]: sums the windows into an axis of `size`.
    pub fn add_up(self, windows: Term<'_>, axis: usize, size: usize) -> Term<'_> {
        let mut shape = windows.shape();
        shape.remove(axis);
        shape[axis] = self.count * self.taps;
        let (index, updates) =
            (self.positions(windows).spread(&shape, &[axis]), windows.reshape(&shape));
        shape[axis] = size;
        windows.tape.fill(windows.dtype(), &shape, 0.0).scatter_add(axis, index, updates)
    }
}

/// `Tensor.unfold`, whose windows lie along a new last axis.
fn unfold<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let given = call.tensor("input")?;
    let (x, taps, stride) = (lifted(given), call.count("size", 0)?, call.count("step", 1)?);
    let axis = call.axis("dimension", x.rank())?;
    let Some(room) = x.size(axis).checked_sub(taps) else {
        refuse!(Shape, "has a window of {taps}, which does not fit axis {axis} of {}", given.ty());
    };
    let windows = Sliding { count: room / stride + 1, stride, taps, dilation: 1 }.read(x, axis)?;
    let mut order = windows.all_axes();
    order[axis + 1..].rotate_left(1);
    Ok(if given.rank() == 0 { windows.at(0, 0) } else { windows.permute(&order) })
}

fn roll<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let (given, shifts) = (call.tensor("input")?, call.ints("shifts")?);
    let dims = if call.is_given("dims") { call.ints("dims")? } else { Axes::new() };
    call.require("shifts", shifts.len() == dims.len().max(1), "one amount for each of `dims`")?;
    let mut x = if dims.is_empty() { given.reshape(&[given.elements()]) } else { given };
    for (place, shift) in shifts.into_iter().enumerate() {
        let axis = axis_of(dims.get(place).copied().unwrap_or(0), x.rank())?;
        let wrapped = shift.rem_euclid(x.size(axis).max(1) as i64) as usize;
        let rest = x.size(axis) - wrapped;
        x = Term::cat(&[x.narrow(axis, rest, wrapped), x.narrow(axis, 0, rest)], axis);
    }
    Ok(x.reshape(&given.shape()))
}

/// Puts a diagonal of two axes last. It lies `offset` along the second.
pub fn diagonal(x: Term<'_>, axes: [usize; 2], offset: i64) -> Term<'_> {
    let others: Axes<usize> = (0..x.rank()).filter(|axis| !axes.contains(axis)).collect();
    let [rows, columns] = axes.map(|axis| x.size(axis));
    let offset = offset.clamp(-(rows as i64), columns as i64);
    let [row, column] = [-offset, offset].map(|skipped| skipped.max(0) as usize);
    let moved = x.permute(&[&others[..], &axes].concat());
    let flat = moved.reshape(&[&moved.shape()[..others.len()], &[rows * columns]].concat());
    let count = (rows - row).min(columns - column);
    flat.slice(others.len(), row * columns + column, count, columns as isize + 1)
}
