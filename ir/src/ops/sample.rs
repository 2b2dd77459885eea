//! Reading an image at places that are data.

use super::autograd::Saves;
use super::call::ranked;
use super::elementwise::{at_least, at_most};
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::signature::{Bound, Result, refuse};
use crate::types::DType;

pub fn operations() -> Vec<Operation> {
    const SIGNATURE: &str =
        "input, grid, mode='bilinear', padding_mode='zeros', align_corners=none";
    vec![op("grid_sample", SIGNATURE, grid_sample).saving(Saves::Arguments)]
}

/// One pixel that each sample reads.
#[derive(Clone, Copy)]
struct Tap<'t> {
    position: Term<'t>,
    is_inside: Term<'t>,
    weight: Term<'t>,
}

/// How one axis of the image is read.
struct Axis {
    size: f64,
    mode: &'static str,
    padding: &'static str,
    /// Whether -1 and 1 are the centres of the outermost pixels, and not their edges.
    aligns: bool,
}

impl Axis {
    fn taps<'t>(&self, coordinate: Term<'t>) -> Vec<Tap<'t>> {
        let place = match self.aligns {
            true => (coordinate + 1.0) * ((self.size - 1.0) / 2.0),
            false => (coordinate + 1.0) * (self.size / 2.0) - 0.5,
        };
        // As in PyTorch, the cubic mode pads each tap, and the others pad the place.
        let place = if self.mode == "bicubic" { place } else { self.padded(place) };
        let (below, t) = (place.floor(), place - place.floor());
        let weighted = match self.mode {
            "nearest" => vec![(place.round(), place.filled(1.0).tied_to(place))],
            "bilinear" => vec![(below, 1.0 - t), (below + 1.0, t)],
            _ => (-1..3).map(|k| (self.padded(below + f64::from(k)), cubic(t, k))).collect(),
        };
        let tap = |(place, weight): (Term<'t>, _)| {
            let is_inside = place.ge(0.0) & place.lt(self.size);
            Tap { position: is_inside.select(place, 0.0).cast(DType::I64), is_inside, weight }
        };
        weighted.into_iter().map(tap).collect()
    }

    fn padded<'t>(&self, place: Term<'t>) -> Term<'t> {
        let clipped =
            |place| at_most(at_least(place, place.filled(0.0)), place.filled(self.size - 1.0));
        let (edge, span) = if self.aligns { (0.0, self.size - 1.0) } else { (-0.5, self.size) };
        match self.padding {
            "zeros" => place,
            "reflection" if span > 0.0 => {
                let round_trip = (place - edge).abs().fmod(2.0 * span);
                clipped(round_trip.replace(round_trip.gt(span), 2.0 * span - round_trip) + edge)
            }
            _ => clipped(place),
        }
    }
}

/// Keys's weight for the pixel `k` places after the one that lies `t` before the sample.
fn cubic(t: Term<'_>, k: i32) -> Term<'_> {
    const A: f64 = -0.75;
    let distance = if k <= 0 { t - f64::from(k) } else { f64::from(k) - t };
    distance.polynomial(match k {
        0 | 1 => [1.0, 0.0, -(A + 3.0), A + 2.0],
        _ => [-4.0 * A, 8.0 * A, -5.0 * A, A],
    })
}

fn grid_sample<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let x = ranked(call.float("input")?, 4..=5)?;
    let (grid, rank) = (ranked(call.typed("grid", x.dtype())?, x.rank()..=x.rank())?, x.rank() - 2);
    if (grid.size(0), grid.size(rank + 1)) != (x.size(0), rank) || x.shape()[2..].contains(&0) {
        refuse!(Shape, "cannot sample {} at the grid {}", x.ty(), grid.ty());
    }
    let mode = call.choice("mode", &["bilinear", "nearest", "bicubic"])?;
    let padding = call.choice("padding_mode", &["zeros", "border", "reflection"])?;
    let aligns = call.optional("align_corners", Bound::flag)?.unwrap_or(false);

    let samples = &grid.shape()[1..=rank];
    let shape = [x.size(0), x.size(1), samples.iter().product()];
    let grid = grid.reshape(&[shape[0], shape[2], rank]);
    // A grid gives the last axis of the image first.
    let along = |axis: usize| {
        Axis { size: x.size(2 + axis) as f64, mode, padding, aligns }
            .taps(grid.at(2, rank - 1 - axis))
    };
    let taps = (1..rank).fold(along(0), |outer, axis| {
        let (inner, size) = (along(axis), x.size(2 + axis) as i64);
        let joined = |outer: Tap<'t>| {
            inner.iter().map(move |inner| Tap {
                position: outer.position * size + inner.position,
                is_inside: outer.is_inside & inner.is_inside,
                weight: outer.weight * inner.weight,
            })
        };
        outer.into_iter().flat_map(joined).collect()
    });
    let pixels = x.reshape(&[shape[0], shape[1], x.shape()[2..].iter().product()]);
    let read = |tap: Tap<'t>| {
        let [position, is_inside, weight] =
            [tap.position, tap.is_inside, tap.weight].map(|each| each.spread(&shape, &[0, 2]));
        is_inside.select(pixels.gather(2, position), 0.0) * weight
    };
    let sum =
        taps.into_iter().map(read).reduce(|sum, term| sum + term).expect("a sample has a tap");
    Ok(sum.reshape(&[&shape[..2], samples].concat()))
}
