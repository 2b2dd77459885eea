//! The attention operators of opset 23.

use graphc_ir::DType;
use graphc_ir::program::Arguments;

use super::index::take;
use super::{Operator, op, op_many};
use crate::onnx::Attempt;
use crate::onnx::node::Node;
use crate::onnx::value::{Value, list};

pub fn operators() -> Vec<Operator> {
    const ATTENTION: &str =
        "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision";
    vec![
        op_many("Attention", ATTENTION, attention),
        op("RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", rotary_embedding),
    ]
}

fn joined<'g>(parts: &[Value<'g>], axis: usize) -> Attempt<Value<'g>> {
    parts[0].graph.call("cat", Arguments::new([list(parts), axis.into()]))
}

/// As batch, heads, positions and features. With three axes, the heads lie within the last.
fn with_heads<'g>(node: &Node, x: Value<'g>, heads: &str) -> Attempt<Value<'g>> {
    let Ok([batch, length, width]) = x.dims() else { return x.dims::<4>().map(|_| x) };
    let heads = node.count(heads)?;
    x.reshape(&[batch, length, heads, width / heads])?.permute(&[0, 2, 1, 3])
}

/// Undoes [`with_heads`], if that changed `like`.
fn without_heads<'g>(x: Value<'g>, like: Value) -> Attempt<Value<'g>> {
    if like.rank() == 4 { Ok(x) } else { call!(flatten(x.permute(&[0, 2, 1, 3])?, 2)) }
}

fn attention<'g>(node: &Node<'_, 'g>) -> Attempt<Vec<Value<'g>>> {
    if node.float("softcap", 0.0) != 0.0 || node.optional(6)?.is_some() {
        refuse!("`softcap` and `nonpad_kv_seqlen` are not supported");
    }
    let with_past = |new, past| {
        let new = with_heads(node, node.input(new)?, "kv_num_heads")?;
        node.optional(past)?.map_or(Ok(new), |past| joined(&[past, new], 2))
    };
    let (q, k, v) =
        (with_heads(node, node.input(0)?, "q_num_heads")?, with_past(1, 4)?, with_past(2, 5)?);
    let past = node.optional(4)?.map_or(0, |past| past.size(2));
    let mut mask = node.optional(3)?.map(|mask| full_length(mask, k.size(2))).transpose()?;
    let mut is_causal = node.flag("is_causal", false);
    if is_causal && (mask.is_some() || past > 0) {
        let all = Arguments::new([list(&[q.size(2), k.size(2)]), DType::Bool.into()]);
        let earlier = call!(tril(node.graph.call("ones", all)?, past))?;
        mask = Some(match mask {
            Some(mask) if mask.dtype() == DType::Bool => call!(logical_and(earlier, mask))?,
            Some(mask) => call!(where(earlier, mask, f64::NEG_INFINITY))?,
            None => earlier,
        });
        is_causal = false;
    }
    let arguments = Arguments::new([q.into(), k.into(), v.into(), mask.into()])
        .with_some("is_causal", is_causal.then_some(true))
        .with_some("scale", node.attribute("scale").map(|_| node.float("scale", 1.0)))
        .with_some("enable_gqa", (q.size(1) != k.size(1)).then_some(true));
    let y = node.graph.call("scaled_dot_product_attention", arguments)?;
    Ok(vec![without_heads(y, node.input(0)?)?, k, v])
}

/// The keys past the end of a short mask are hidden.
fn full_length(mask: Value, keys: usize) -> Attempt<Value> {
    let missing = match mask.shape().last() {
        None | Some(1) => 0,
        Some(&length) => keys.saturating_sub(length) as i64,
    };
    match mask.dtype() {
        DType::Bool => mask.pad(&[[0, missing]], false),
        _ => mask.pad(&[[0, missing]], f64::NEG_INFINITY),
    }
}

fn rotary_embedding<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let x = with_heads(node, node.input(0)?, "num_heads")?;
    let width = match node.int("rotary_embedding_dim", 0) {
        0 => x.size(3),
        _ => node.count("rotary_embedding_dim")?,
    };
    let (turned, half) = (x.narrow(3, 0, width)?, width / 2);
    let angles = |index| {
        let table = node.input(index)?.with_rank_from(2)?;
        let rows = node.optional(3)?.map_or(Ok(table), |positions| take(table, 0, positions))?;
        rows.dims::<3>()?;
        call!(unsqueeze(rows.narrow(2, 0, half)?, 1))
    };
    let (cos, sin, is_interleaved) = (angles(1)?, angles(2)?, node.flag("interleaved", false));
    let part = |index: usize| match is_interleaved {
        true => call!(slice(turned, 3, index, width, 2)),
        false => turned.narrow(3, index * half, half),
    };
    let (a, b) = (part(0)?, part(1)?);
    let real = call!(sub(call!(mul(a, cos))?, call!(mul(b, sin))?))?;
    let imaginary = call!(add(call!(mul(a, sin))?, call!(mul(b, cos))?))?;
    let axis = if is_interleaved { 4 } else { 3 };
    let pairs =
        node.graph.call("stack", Arguments::new([list(&[real, imaginary]), axis.into()]))?;
    let turned = pairs.reshape(&turned.shape())?;
    let whole = match x.size(3) - width {
        0 => turned,
        rest => joined(&[turned, x.narrow(3, width, rest)?], 3)?,
    };
    without_heads(whole, node.input(0)?)
}
