//! Lists of tensors, which exist only at import.

use graphc_ir::program::Arguments;

use super::shape::{even_sizes, pieces};
use super::{Operator, op, op_sequence};
use crate::onnx::Attempt;
use crate::onnx::node::{MAX_LIST, Node};
use crate::onnx::value::{Value, list, sizes_of};

pub fn operators() -> Vec<Operator> {
    vec![
        op_sequence("SequenceEmpty", "dtype", |_| Ok(Vec::new())),
        op_sequence("SequenceConstruct", "", |n| n.all()),
        op_sequence("SequenceInsert", "", insert),
        op_sequence("SplitToSequence", "axis keepdims", split),
        op("SequenceAt", "", |n| {
            let items = n.sequence(0)?;
            let item = items.get(position(n.input(1)?, items.len())?);
            Ok(*item.ok_or("the position is past the end")?)
        }),
        op("SequenceLength", "", |n| {
            n.graph.scalar(graphc_ir::Scalar::I64(n.sequence(0)?.len() as i64))
        }),
        op("ConcatFromSequence", "axis new_axis", |n| {
            let arguments = Arguments::new([list(n.sequence(0)?), n.required("axis")?.i.into()]);
            n.graph.call(if n.flag("new_axis", false) { "stack" } else { "cat" }, arguments)
        }),
    ]
}

/// From 0 to `length`.
fn position(given: Value, length: usize) -> Attempt<usize> {
    let (given, length) = (given.number("the position")? as i64, length as i64);
    if !(-length..=length).contains(&given) {
        refuse!("there is no position {given} among {length}");
    }
    Ok(if given < 0 { given + length } else { given } as usize)
}

fn insert<'g>(node: &Node<'_, 'g>) -> Attempt<Vec<Value<'g>>> {
    let mut items = node.sequence(0)?.to_vec();
    let at = node.optional(2)?.map_or(Ok(items.len()), |given| position(given, items.len()))?;
    items.insert(at, node.input(1)?);
    Ok(items)
}

fn split<'g>(node: &Node<'_, 'g>) -> Attempt<Vec<Value<'g>>> {
    let (x, given) = (node.input(0)?, node.optional(1)?);
    let axis = node.axis(0, x.rank())?;
    let mut sizes = sizes_of(&node.setting("split", 1)?.unwrap_or(vec![1]))?;
    if given.is_none_or(|given| given.rank() == 0) {
        let count = x.size(axis).div_ceil(sizes[0].max(1));
        if count > MAX_LIST {
            refuse!("it would give more than {MAX_LIST} pieces");
        }
        sizes = even_sizes(x.size(axis), sizes[0], count);
    }
    let pieces = pieces(x, axis, &sizes)?;
    if given.is_some() || node.flag("keepdims", true) {
        return Ok(pieces);
    }
    pieces.into_iter().map(|piece| call!(squeeze(piece, axis))).collect()
}
