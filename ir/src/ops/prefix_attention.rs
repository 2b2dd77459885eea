//! Attention over the first `length` keys, so that a key-value cache costs what is in it.
//!
//! It is a scan over blocks of keys that runs only as far as `length`. Each round updates a running
//! softmax (Milakov and Gimelshein, 2018).

use super::attention::{operands, transposed};
use super::autograd::Saves;
use super::product::product;
use super::{Call, Operation, op};
use crate::compose::Term;
use crate::graph::Rounds;
use crate::signature::{Bound, Result};
use crate::types::DType;

/// The keys of one round.
const BLOCK: usize = 64;

pub fn operations() -> Vec<Operation> {
    const SIGNATURE: &str =
        "query, key, value, length, is_causal=false, scale=none, enable_gqa=false!";
    vec![op("prefix_attention", SIGNATURE, prefix_attention).saving(Saves::Arguments)]
}

fn prefix_attention<'t>(call: &Call<'_, 't>) -> Result<Term<'t>> {
    let ([q, k, v], tape) = (operands(call)?, call.tape);
    let (length, is_causal) = (call.shaped("length", DType::I64, &[])?, call.flag("is_causal")?);
    let (row, last) = (q.rank() - 2, q.rank() - 1);
    let scale =
        call.optional("scale", Bound::number)?.unwrap_or((q.size(last) as f64).sqrt().recip());
    let keys = k.size(row);
    (length.lt(0_i64) | length.gt(keys as i64))
        .forbid("was given a length that is negative or above its keys");
    let (length, block) = (length.max(0_i64).min(keys as i64), BLOCK.min(keys));
    let shape = [&q.shape()[..last], &[v.size(last)]].concat();
    if keys == 0 {
        return Ok(tape.fill(q.dtype(), &shape, 0.0).tied_to(q));
    }

    let count = (length + (block as i64 - 1)) / block as i64;
    let round = tape.start_scan(Rounds::new(keys.div_ceil(block)), Some(count));
    let start = |shape: &[usize], value| round.carry(tape.fill(q.dtype(), shape, value));
    let (most, sum) = (start(&shape[..last], f64::NEG_INFINITY), start(&shape[..last], 0.0));
    let weighted = start(&shape, 0.0);
    let positions = round * block as i64 + tape.iota(DType::I64, &[block], 0);
    // Whatever lies past `length`, NaN too, must not reach a product.
    let [k, v] = [k, v].map(|all| {
        let part = all.index_select(row, positions);
        part.replace(positions.spread(&part.shape(), &[row]).ge(length), 0.0)
    });
    let scores = product(q, transposed(k)) * scale;
    // The queries are those of the latest positions.
    let later = scores.positions(row) - (q.size(row) as i64 - 1);
    let seen = if is_causal { later + length } else { length };
    let scores = scores.replace(positions.ge(seen), f64::NEG_INFINITY);
    let next_most = most.max(scores.amax(&[last])).detach();
    let shift = next_most.replace(next_most.eq(f64::NEG_INFINITY), 0.0);
    let powers = (scores - shift.repeat_along(&scores.shape(), &[last])).exp();
    let decay = (most - shift).exp();
    let end = round.end(&[
        (most, next_most),
        (sum, sum * decay + powers.sum(&[last])),
        (weighted, weighted * decay.repeat_along(&shape, &[last]) + product(powers, v)),
    ]);
    let sum = end.last(sum);
    Ok(end.last(weighted) / sum.replace(sum.eq(0.0), 1.0).repeat_along(&shape, &[last]))
}
