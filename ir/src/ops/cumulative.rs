//! Running sums, products and extremes.

use super::autograd::Saves;
use super::elementwise::logaddexp;
use super::index::lifted;
use super::reduction::{along, counting};
use super::{Call, Operation, op, op_many};
use crate::compose::Term;
use crate::graph::Reduction;
use crate::signature::Result;
use crate::types::DType;

pub fn operations() -> Vec<Operation> {
    const TYPED: &str = "input, dim, dtype=none";
    vec![
        op("cumsum", TYPED, |c| counting(c, |x| along(c, x, Term::cumsum))).saving(Saves::Nothing),
        op("cumprod", TYPED, |c| {
            counting(c, |x| along(c, x, |x, axis| x.cumulative(Reduction::Product, axis)))
        })
        .saving(Saves::ArgumentsAndOutput),
        op_many("cummax", "input, dim", |c| extreme(c, Reduction::Max))
            .saving(Saves::InertArguments),
        op_many("cummin", "input, dim", |c| extreme(c, Reduction::Min))
            .saving(Saves::InertArguments),
        op("logcumsumexp", "input, dim", |c| along(c, c.float("input")?, log_cumsum_exp))
            .saving(Saves::ArgumentsAndOutput),
    ]
}

/// The running extreme, and where each comes from.
fn extreme<'t>(call: &Call<'_, 't>, kind: Reduction) -> Result<Vec<Term<'t>>> {
    let given = call.numeric("input")?;
    let x = lifted(given);
    let axis = call.axis("dim", x.rank())?;
    let running = x.cumulative(kind, axis);
    Ok([running, x.sources_of(running, axis)].map(|result| result.reshape(&given.shape())).into())
}

/// No one shift suits every prefix, so each round doubles the elements that a result covers.
/// The rounds are in `f64`, or the rounding of large partial results would show in the gradient.
fn log_cumsum_exp(given: Term<'_>, axis: usize) -> Term<'_> {
    let (mut x, size) = (given.cast(DType::F64), given.size(axis));
    for covered in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
        let [earlier, later] = [0, covered].map(|start| x.narrow(axis, start, size - covered));
        x = Term::cat(&[x.narrow(axis, 0, covered), logaddexp(earlier, later)], axis);
    }
    x.cast(given.dtype())
}
