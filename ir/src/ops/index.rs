//! Operations that read at positions which are data. Each checks its indices when the step runs.

use super::autograd::Saves;
use super::call::ranked;
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::graph::Rule;
use crate::program::Arg;
use crate::signature::{Bound, Result, refuse, within_limits};
use crate::types::DType;

pub fn operations() -> Vec<Operation> {
    vec![
        op(
            "embedding",
            "input, weight, padding_idx=none, max_norm=none!, norm_type=2!, scale_grad_by_freq=false!, sparse=false!",
            embedding,
        ).saving(Saves::Selection),
        op("index_select", "input, dim, index", |c| {
            let (x, axis, index) = with_vector(c)?;
            let is_scalar = c.tensor("input")?.rank() == 0;
            c.require("index", !is_scalar || index.size(0) == 1, "one position of a scalar")?;
            let slices = x.index_select(axis, index);
            Ok(if is_scalar { slices.at(0, 0) } else { slices })
        }).saving(Saves::Selection).keeping_masks(),
        op("gather", "input, dim, index, sparse_grad=false!", gather).saving(Saves::InertArguments).keeping_masks(),
        op("one_hot", "input, num_classes=-1", one_hot).saving(Saves::NoGradient),
    ]
}

fn indices<'t>(call: &Call<'_, 't>, name: &str, size: usize) -> Result<Term<'t>> {
    let index = call.typed(name, DType::I64)?;
    index.check(Rule::InRange { low: 0, high: size as i64, ignored: None });
    Ok(index)
}

fn embedding<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let table = ranked(call.tensor("weight")?, 2..=2)?;
    let (rows, index) = (table.size(0) as i64, indices(call, "input", table.size(0))?);
    let flat = index.reshape(&[index.elements()]);
    let mut found = table.index_select(0, flat);
    if let Some(padding) = call.optional("padding_idx", Bound::int)? {
        call.require("padding_idx", (-rows..rows).contains(&padding), "a row of `weight`")?;
        found = flat
            .eq(padding.rem_euclid(rows))
            .spread(&found.shape(), &[0])
            .select(found.detach(), found);
    }
    Ok(found.reshape(&[&index.shape()[..], &[table.size(1)]].concat()))
}

/// Checks positions of which the negative ones count from the end, and counts all from the start.
pub fn from_either_end(index: Term<'_>, size: usize) -> Term<'_> {
    let size = size as i64;
    index.check(Rule::InRange { low: -size, high: size, ignored: None });
    index.replace(index.lt(0), index + size)
}

/// As in PyTorch, a scalar stands for a vector of one element.
pub fn lifted(x: Term<'_>) -> Term<'_> {
    if x.rank() == 0 { x.unsqueeze(0) } else { x }
}

/// Reads `input`, `dim` and `index`.
pub fn with_index<'t>(call: &Call<'_, 't>) -> Result<(Term<'t>, usize, Term<'t>)> {
    let x = lifted(call.tensor("input")?);
    let axis = call.axis("dim", x.rank())?;
    Ok((x, axis, lifted(indices(call, "index", x.size(axis))?)))
}

/// The same, where `index` must be a vector.
pub fn with_vector<'t>(call: &Call<'_, 't>) -> Result<(Term<'t>, usize, Term<'t>)> {
    let (x, axis, index) = with_index(call)?;
    Ok((x, axis, ranked(index, 0..=1)?))
}

/// The part of `x` that `index` covers on every axis but `free`.
pub fn covered<'t>(x: Term<'t>, index: Term<'t>, free: Option<usize>) -> Result<Term<'t>> {
    let axes = || (0..x.rank()).filter(|&axis| Some(axis) != free);
    if index.rank() != x.rank() || axes().any(|axis| index.size(axis) > x.size(axis)) {
        refuse!(Shape, "has the index {}, which does not fit {}", index.ty(), x.ty());
    }
    Ok(axes().fold(x, |x, axis| x.narrow(axis, 0, index.size(axis))))
}

fn gather<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let ((x, axis, index), shape) = (with_index(call)?, call.tensor("index")?.shape());
    // As in PyTorch, an empty index need not fit.
    if index.elements() == 0 {
        return Ok(call.tape.fill(x.dtype(), &shape, 0.0).tied_to(x));
    }
    Ok(covered(x, index, Some(axis))?.gather(axis, index).reshape(&shape))
}

fn one_hot<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    if *call.arg("num_classes") == Arg::Int(-1) {
        refuse!(Unsupported, "needs `num_classes`, because no shape can depend on data");
    }
    let classes = call.count("num_classes", 1)?;
    let index = indices(call, "input", classes)?;
    let shape = [&index.shape()[..], &[classes]].concat();
    within_limits(&shape)?;
    Ok(is_class(index, &shape, index.rank()).cast(DType::I64))
}

/// Where the position along `axis` of `shape` is the one that `index` names.
pub fn is_class<'t>(index: Term<'t>, shape: &[usize], axis: usize) -> Term<'t> {
    index.tape.iota(DType::I64, shape, axis).eq(index.repeat_along(shape, &[axis]))
}
