//! Pooling. A window is a few strided slices, combined element by element.

use super::autograd::{Checked, Saves};
use super::call::ranked;
use super::slice::padded;
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::limits::MAX_TAPS;
use crate::signature::{Result, refuse};
use crate::types::Scalar;

/// A larger window is pooled one axis after the other.
const JOINT_TAPS: usize = 4;

pub fn operations() -> Vec<Operation> {
    const MAX: &str = "input, kernel_size, stride=none, padding=0, dilation=1, ceil_mode=false, return_indices=false!";
    const AVERAGE: &str = "input, kernel_size, stride=none, padding=0, ceil_mode=false, count_include_pad=true, divisor_override=none";
    vec![
        op("max_pool1d", MAX, |c| max_pool(c, 1)).saving(Saves::Arguments).piecewise_linear(),
        op("max_pool2d", MAX, |c| max_pool(c, 2)).saving(Saves::Arguments).piecewise_linear(),
        op("max_pool3d", MAX, |c| max_pool(c, 3)).saving(Saves::Arguments).piecewise_linear(),
        op("avg_pool1d", AVERAGE, |c| avg_pool(c, 1)).saving(Saves::Arguments),
        op("avg_pool2d", AVERAGE, |c| avg_pool(c, 2)).saving(Saves::Arguments),
        op("avg_pool3d", AVERAGE, |c| avg_pool(c, 3)).saving(Saves::Arguments),
        op("adaptive_avg_pool1d", "input, output_size", |c| adaptive_avg_pool(c, 1))
            .saving(Saves::Arguments)
            .but_if(None, |c| is_mean(c, 1), Saves::Nothing),
        op("adaptive_avg_pool2d", "input, output_size", |c| adaptive_avg_pool(c, 2))
            .saving(Saves::Arguments)
            .but_if(None, |c| is_mean(c, 2), Saves::Nothing),
        op("adaptive_avg_pool3d", "input, output_size", |c| adaptive_avg_pool(c, 3))
            .saving(Saves::Arguments)
            .but_if(None, |c| is_mean(c, 3), Saves::Nothing),
    ]
}

/// Then PyTorch takes a mean, and not a pool.
fn is_mean(call: &Checked, axes: usize) -> bool {
    call.result.shape.iter().rev().take(axes).all(|&size| size == 1)
}

/// The windows along one axis.
#[derive(Clone, Copy)]
struct Windows {
    axis: usize,
    taps: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
    count: usize,
}

impl Windows {
    fn of<'t>(
        call: &Call<'_, 't>,
        rank: usize,
        dilations: &[usize],
    ) -> Result<(Term<'t>, Vec<Self>)> {
        let x = ranked(call.float("input")?, rank + 1..=rank + 2)?;
        let (taps, paddings) =
            (call.window("kernel_size", rank, 1)?, call.window("padding", rank, 0)?);
        let strides =
            if call.is_given("stride") { call.window("stride", rank, 1)? } else { taps.clone() };
        let along = |index: usize| {
            let (axis, taps, stride) = (x.rank() - rank + index, taps[index], strides[index]);
            let (size, padding, dilation) = (x.size(axis), paddings[index], dilations[index]);
            call.require("padding", padding <= taps / 2, "at most half of the window")?;
            if taps > MAX_TAPS {
                refuse!(Limit, "has a window above {MAX_TAPS}");
            }
            let overhang = if call.flag("ceil_mode")? { stride - 1 } else { 0 };
            let Some(room) = (size + 2 * padding + overhang)
                .checked_sub((taps - 1) * dilation + 1)
                .filter(|_| size > 0)
            else {
                refuse!(Shape, "has a window of {taps}, which does not fit in {}", x.ty());
            };
            // A window must start before the far padding.
            let count = (room / stride + 1).min((size + padding).div_ceil(stride));
            Ok(Self { axis, taps, stride, padding, dilation, count })
        };
        Ok((x.reached_by_every_order(), (0..rank).map(along).collect::<Result<_>>()?))
    }

    /// What each position of the window sees, in order. `outside` lies beyond the edges.
    fn taps(self, x: Term<'_>, outside: f64) -> Result<Vec<Term<'_>>> {
        let end = (self.count - 1) * self.stride + (self.taps - 1) * self.dilation + 1;
        let mut margins = vec![[0; 2]; x.rank()];
        margins[self.axis] = [self.padding, end.saturating_sub(self.padding + x.size(self.axis))];
        let x = padded(x, &margins, Scalar::from_f64(x.dtype(), outside))?;
        Ok((0..self.taps)
            .map(|tap| x.slice(self.axis, tap * self.dilation, self.count, self.stride as isize))
            .collect())
    }

    fn sum(self, x: Term<'_>) -> Result<Term<'_>> {
        if (self.stride, self.padding) == (self.taps, 0)
            && self.count * self.taps <= x.size(self.axis)
        {
            return Ok(in_runs(x, self.axis, self.count, self.taps).sum(&[self.axis + 1]));
        }
        Ok(self.taps(x, 0.0)?.into_iter().reduce(|sum, tap| sum + tap).expect("a window has a tap"))
    }
}

/// Splits the start of an axis into `count` runs of `length`.
fn in_runs(x: Term<'_>, axis: usize, count: usize, length: usize) -> Term<'_> {
    let shape = x.shape();
    x.narrow(axis, 0, count * length)
        .reshape(&[&shape[..axis], &[count, length], &shape[axis + 1..]].concat())
}

fn max_pool<'t>(call: &Call<'_, 't>, rank: usize) -> Result<Term<'t>> {
    let (x, windows) = Windows::of(call, rank, &call.window("dilation", rank, 1)?)?;
    // Pooling rows before columns still picks the first maximum in row-major order.
    let is_joint = windows.iter().map(|along| along.taps).product::<usize>() <= JOINT_TAPS;
    windows.rchunks(if is_joint { rank } else { 1 }).try_fold(x, |x, together| {
        let taps = together.iter().try_fold(vec![x], |taps, along| {
            taps.into_iter()
                .map(|x| along.taps(x, f64::NEG_INFINITY))
                .collect::<Result<Vec<_>>>()
                .map(|all| all.concat())
        })?;
        Ok(taps
            .into_iter()
            .reduce(|best, tap| (tap.gt(best) | tap.is_nan()).select(tap, best))
            .expect("a window has a tap"))
    })
}

fn avg_pool<'t>(call: &Call<'_, 't>, rank: usize) -> Result<Term<'t>> {
    let (x, windows) = Windows::of(call, rank, &[1; 3])?;
    let sums = windows.iter().rev().try_fold(x, |x, along| along.sum(x))?;
    if call.is_given("divisor_override") {
        let divisor = call.int("divisor_override")?;
        call.require("divisor_override", divisor != 0, "an integer other than 0")?;
        return Ok(sums / divisor as f64);
    }
    let mut divisor = sums.filled(1.0);
    for Windows { axis, taps, stride, padding, count, .. } in windows {
        let (low, high) = match call.flag("count_include_pad")? {
            true => (0, x.size(axis) + 2 * padding),
            false => (padding, x.size(axis) + padding),
        };
        let start = call.tape.iota(x.dtype(), &sums.shape(), axis) * stride as f64;
        divisor = match low == 0 && (count - 1) * stride + taps <= high {
            true => divisor * taps as f64,
            false => divisor * ((start + taps as f64).min(high as f64) - start.max(low as f64)),
        };
    }
    Ok(sums / divisor)
}

fn adaptive_avg_pool<'t>(call: &Call<'_, 't>, rank: usize) -> Result<Term<'t>> {
    let mut x = ranked(call.float("input")?, rank + 1..=rank + 2)?;
    let counts = call.window("output_size", rank, 1)?;
    // PyTorch takes a plain mean for a single window.
    if counts.iter().any(|&count| count > 1) {
        x = x.reached_by_every_order();
    }
    for (axis, count) in (x.rank() - rank..x.rank()).zip(counts).rev() {
        let size = x.size(axis);
        if size == 0 {
            refuse!(Shape, "has nothing to average in {}", x.ty());
        }
        if size.is_multiple_of(count) {
            x = in_runs(x, axis, count, size / count).mean(&[axis + 1]);
            continue;
        }
        if count > MAX_TAPS {
            refuse!(Limit, "has more than {MAX_TAPS} uneven windows");
        }
        let window = |index: usize| {
            let (start, end) = (index * size / count, ((index + 1) * size).div_ceil(count));
            x.narrow(axis, start, end - start).mean(&[axis]).unsqueeze(axis)
        };
        x = Term::cat(&(0..count).map(window).collect::<Vec<_>>(), axis);
    }
    Ok(x)
}
