//! Positions of extremes, and sorting.

use super::autograd::Saves;
use super::call::ranked;
use super::reduction::{inhabited, reduce};
use super::{Call, Operation, op, op_many};
use crate::compose::Term;
use crate::graph::{Op, Reduction};
use crate::signature::{Bound, Result, refuse};
use crate::types::DType;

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

pub fn argsort(x: Term<'_>, axis: usize, descending: bool) -> Term<'_> {
    x.apply(Op::Argsort { axis, descending }, &[])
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
    let positions = argsort(x, axis, call.flag("largest")?).narrow(axis, 0, k);
    Ok(vec![x.gather(axis, positions), positions])
}
