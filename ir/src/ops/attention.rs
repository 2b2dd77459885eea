//! Attention, whose derivative needs of the scores only what can be computed again from `q` and `k`.

use super::autograd::Saves;
use super::call::{expanded, ranked};
use super::creation::dropout_scales;
use super::product::product;
use super::shape::repeat_axis;
use super::{Call, Operation, op};
use crate::compose::{Term, broadcast_shapes};
use crate::signature::{Bound, Result, refuse, within_limits};
use crate::types::{DType, Shape};

/// Causal attention is cut into a few bands of at least this many queries.
const BAND_ROWS: usize = 64;
const MOST_BANDS: usize = 8;
/// A band then sees a whole number of vectors of keys.
const ROW_MULTIPLE: usize = 16;

pub fn operations() -> Vec<Operation> {
    const SIGNATURE: &str = "query, key, value, attn_mask=none, dropout_p=0, is_causal=false, scale=none, enable_gqa=false, safe_softmax=true";
    vec![op("scaled_dot_product_attention", SIGNATURE, attention).saving(Saves::Arguments).but_if(
        None,
        |c| c.result.rank() == 2,
        Saves::Attention,
    )]
}

fn attention<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let [q, k, v] = operands(call)?;
    let row = q.rank() - 2;
    within_limits(&scores_shape(q, k))?;
    let (queries, keys) = (q.size(row), k.size(row));
    let bands = (queries.min(keys) / BAND_ROWS).min(MOST_BANDS);
    if bands < 2 || !call.flag("is_causal")? {
        return attend(call, [q, k, v], 0);
    }
    // Each band of queries skips the keys that none of its rows may see.
    let rows = queries.div_ceil(bands).next_multiple_of(ROW_MULTIPLE);
    let band = |first: usize| {
        let end = queries.min(first + rows);
        let [k, v] = [k, v].map(|x| x.narrow(row, 0, keys.min(end)));
        attend(call, [q.narrow(row, first, end - first), k, v], first)
    };
    Ok(Term::cat(&(0..queries).step_by(rows).map(band).collect::<Result<Vec<_>>>()?, row))
}

fn scores_shape(q: Term<'_>, k: Term<'_>) -> Shape {
    let mut shape = q.shape();
    shape[q.rank() - 1] = k.size(q.rank() - 2);
    shape
}

/// `first` is the position of the first query.
fn attend<'t>(call: &Call<'_, 't>, [q, k, v]: [Term<'t>; 3], first: usize) -> Result<Term<'t>> {
    let (shape, last) = (scores_shape(q, k), q.rank() - 1);
    let scale =
        call.optional("scale", Bound::number)?.unwrap_or((q.size(last) as f64).sqrt().recip());
    let bias = bias(call, q.dtype(), &shape, first)?;
    let kept = dropout_scales(bias, call.fraction("dropout_p")?)?;

    // A row that is masked throughout gets zeros, or else the NaN of a plain softmax.
    let of_empty_row = if call.flag("safe_softmax")? { 0.0 } else { f64::NAN };
    let scores = product(q, transposed(k)) * scale + bias;
    let most = scores.amax(&[last]);
    let shift = most.replace(most.eq(f64::NEG_INFINITY), of_empty_row).detach();
    let powers = (scores - shift.repeat_along(&shape, &[last])).exp();
    let sum = powers.sum(&[last]);
    let share = 1.0 / sum.replace(sum.eq(0.0), 1.0);
    let weighted = product(powers * kept, v);
    let result = weighted * share.repeat_along(&weighted.shape(), &[last]);

    Ok(result.with_derivative(
        [q, k, v, bias],
        [shift, share, kept],
        move |g, result, [q, k, v, bias], [shift, share, kept]| {
            let [shift, share] = [shift, share].map(|row| row.repeat_along(&bias.shape(), &[last]));
            let weights = (product(q, transposed(k)) * scale + bias - shift).exp() * share;
            let of_weights = product(g, transposed(v)) * kept;
            // It equals the sum of `weights * of_weights`, and spares a pass over the scores.
            let mean = (g * result).sum(&[last]).repeat_along(&bias.shape(), &[last]);
            let of_scores = weights * (of_weights - mean);
            [
                product(of_scores, k) * scale,
                product(transposed(of_scores), q) * scale,
                product(transposed(weights * kept), g),
                of_scores,
            ]
        },
    ))
}

/// The queries, keys and values, with the same leading axes.
pub(super) fn operands<'t>(call: &Call<'_, 't>) -> Result<[Term<'t>; 3]> {
    let q = ranked(call.float("query")?, 2..=usize::MAX)?;
    let other = |name| -> Result<Term<'t>> {
        let x = ranked(call.typed(name, q.dtype())?, 2..=usize::MAX)?;
        match (call.flag("enable_gqa")?, x.rank().checked_sub(3), q.rank().checked_sub(3)) {
            (true, Some(own), Some(heads)) if x.size(own) > 0 => {
                if !q.size(heads).is_multiple_of(x.size(own)) {
                    refuse!(Shape, "cannot share the heads of {} evenly among {}", x.ty(), q.ty());
                }
                repeat_axis(x, own, q.size(heads) / x.size(own), own + 1)
            }
            _ => Ok(x),
        }
    };
    let all = [q, other("key")?, other("value")?];
    let shapes = all.map(Term::shape);
    let [(q_batch, q_last), (k_batch, k_last), (v_batch, v_last)] =
        shapes.each_ref().map(|shape| shape.split_at(shape.len() - 2));
    let batch =
        broadcast_shapes(q_batch, k_batch).and_then(|batch| broadcast_shapes(&batch, v_batch));
    let Some(batch) = batch.filter(|_| q_last[1] == k_last[1] && k_last[0] == v_last[0]) else {
        let [q, k, v] = all.map(Term::ty);
        refuse!(Shape, "cannot match the queries {q}, the keys {k} and the values {v}");
    };
    Ok(all.map(|x| x.expand(&[&batch[..], &x.shape()[x.rank() - 2..]].concat())))
}

/// What is added to the scores.
fn bias<'t>(call: &Call<'_, 't>, dtype: DType, shape: &[usize], first: usize) -> Result<Term<'t>> {
    let barrier =
        |allowed: Term<'t>| allowed.select(call.tape.fill(dtype, &[], 0.0), f64::NEG_INFINITY);
    let zeros = call.tape.fill(dtype, shape, 0.0);
    let bias =
        match (call.optional("attn_mask", |_, name| call.tensor(name))?, call.flag("is_causal")?) {
            (None, false) => zeros,
            (None, true) => barrier(
                zeros
                    .positions(shape.len() - 1)
                    .le(zeros.positions(shape.len() - 2) + first as f64),
            ),
            (Some(mask), false) if mask.dtype() == DType::Bool => barrier(mask),
            (Some(_), false) => call.typed("attn_mask", dtype)?,
            (Some(_), true) => refuse!(Argument, "takes `attn_mask` or `is_causal`, not both"),
        };
    expanded(bias, shape)
}

pub(super) fn transposed(x: Term<'_>) -> Term<'_> {
    let mut order = x.all_axes();
    order.swap(x.rank() - 2, x.rank() - 1);
    x.permute(&order)
}
