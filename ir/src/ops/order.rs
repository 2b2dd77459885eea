//! Positions of extremes, and sorting.

use super::autograd::Saves;
use super::call::ranked;
use super::reduction::{inhabited, reduce};
use super::{Call, Operation, op, op_many};
use crate::compose::Term;
use crate::graph::{Op, Reduction};
use crate::limits::MAX_RANK;
use crate::signature::{Bound, Result, refuse};
use crate::types::{DType, Scalar, Shape};

pub fn operations() -> Vec<Operation> {
    const EXTREME: &str = "input, dim=none, keepdim=false";
    const SORT: &str = "input, dim=-1, descending=false, stable=false";
    vec![
        op("argmax", EXTREME, |c| first_extreme(c, Reduction::Max)).saving(Saves::NoGradient),
        op("argmin", EXTREME, |c| first_extreme(c, Reduction::Min)).saving(Saves::NoGradient),
        op("argsort", SORT, |c| Ok(sort(c)?[1])).saving(Saves::NoGradient),
        op_many("sort", SORT, sort).saving(Saves::Selection),
        op_many("topk", "input, k, dim=-1, largest=true, sorted=true", topk)
            .saving(Saves::Selection),
    ]
}

fn first_extreme<'t>(call: &Call<'_, 't>, kind: Reduction) -> Result<Term<'t>> {
    /// Up to here a position is exact in a float, and so shares its vectors.
    const EXACT: usize = 1 << 24;
    // Unlike other reductions, it takes no list of axes.
    call.optional("dim", Bound::int)?;
    reduce(call, call.numeric("input")?, |x, axes| {
        inhabited(x, axes)?;
        let (x, axis) = match *axes {
            [axis] => (x, axis),
            _ => (x.reshape(&[x.elements()]), 0),
        };
        let wins = x.eq(x.reduce(kind, &[axis]).repeat_along(&x.shape(), &[axis])) | x.is_nan();
        let dtype = if x.size(axis) < EXACT { x.dtype() } else { DType::I64 };
        let positions = call.tape.iota(dtype, &x.shape(), axis);
        Ok(wins.select(positions, x.size(axis) as f64).amin(&[axis]).cast(DType::I64))
    })
}

fn argsort(x: Term<'_>, axis: usize, descending: bool) -> Term<'_> {
    x.apply(Op::Argsort { axis, descending }, &[])
}

/// The first `k` positions that `argsort` gives, without sorting a long axis.
///
/// If the axis is cut into blocks, the first `k` elements lie in the `k` blocks whose own first
/// elements come first. Choosing those blocks, and then among their elements, are two smaller
/// problems of the same kind.
pub fn first_positions(x: Term<'_>, axis: usize, k: usize, descending: bool) -> Term<'_> {
    /// Blocks shorter than this save less than they cost.
    const LEAST_BLOCK: usize = 4;
    let (length, is_float) = (x.size(axis), x.dtype().is_float());
    let block = length.checked_div(k).unwrap_or(0).isqrt();
    if block < LEAST_BLOCK || x.rank() == MAX_RANK || x.elements() == 0 {
        return argsort(x, axis, descending).narrow(axis, 0, k);
    }
    let sized = |sizes: &[usize]| -> Shape {
        let shape = x.shape();
        [&shape[..axis], sizes, &shape[axis + 1..]].concat().into()
    };
    // The last block is filled up with what sorts after everything else.
    let (blocks, mut x) = (length.div_ceil(block), x.detach());
    if blocks * block > length {
        let filler = match (is_float, descending) {
            (true, true) => Scalar::from_f64(x.dtype(), f64::NEG_INFINITY),
            (true, false) => Scalar::from_f64(x.dtype(), f64::NAN),
            (false, true) => Scalar::I64(i64::MIN),
            (false, false) => Scalar::I64(i64::MAX),
        };
        x = Term::cat(&[x, x.tape.fill_with(&sized(&[blocks * block - length]), filler)], axis);
    }
    let (cut, within) = (x.reshape(&sized(&[blocks, block])), [axis + 1]);
    let leaders = match (is_float, descending) {
        (_, true) => cut.amax(&within),
        (false, false) => cut.amin(&within),
        // A NaN sorts last, so it leads only a block that has nothing else.
        (true, false) => {
            let has_number = cut.is_nan().select(cut.filled(0.0), 1.0).amax(&within).gt(0.0);
            has_number.select((!cut.is_nan()).select(cut, f64::INFINITY).amin(&within), f64::NAN)
        }
    };
    // Back in their own order, so that equal elements keep theirs.
    let chosen = first_positions(leaders, axis, k, descending);
    let chosen = chosen.gather(axis, argsort(chosen, axis, false));
    let shape = sized(&[k, block]);
    let places = chosen.repeat_along(&shape, &within) * block as f64
        + x.tape.iota(DType::I64, &shape, axis + 1);
    let places = places.reshape(&sized(&[k * block]));
    places.gather(axis, first_positions(x.gather(axis, places), axis, k, descending))
}

fn sort<'t>(call: &Call<'_, 't>) -> Result<Vec<Term<'t>>> {
    let x = ranked(call.numeric("input")?, 1..=usize::MAX)?;
    let (axis, _always_stable) = (call.axis("dim", x.rank())?, call.flag("stable")?);
    let positions = argsort(x, axis, call.flag("descending")?);
    Ok(vec![x.gather(axis, positions), positions])
}

fn topk<'t>(call: &Call<'_, 't>) -> Result<Vec<Term<'t>>> {
    let x = ranked(call.numeric("input")?, 1..=usize::MAX)?;
    let (axis, k, _always_sorted) =
        (call.axis("dim", x.rank())?, call.count("k", 0)?, call.flag("sorted")?);
    if k > x.size(axis) {
        refuse!(Shape, "cannot take {k} elements from axis {axis} of {}", x.ty());
    }
    let positions = first_positions(x, axis, k, call.flag("largest")?);
    Ok(vec![x.gather(axis, positions), positions])
}
