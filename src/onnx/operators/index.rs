//! Operators whose positions are data. ONNX counts a negative position from the end.

use graphc_ir::program::Arguments;
use graphc_ir::{DType, Scalar};

use super::{Operator, op};
use crate::onnx::Attempt;
use crate::onnx::node::Node;
use crate::onnx::value::{Value, list};

pub fn operators() -> Vec<Operator> {
    vec![
        op("Gather", "axis", |n| take(n.input(0)?, n.axis(0, n.input(0)?.rank())?, n.input(1)?)),
        op("GatherElements", "axis", |n| {
            let x = n.input(0)?;
            let axis = n.axis(0, x.rank())?;
            call!(gather(x, axis, from_start(n.input(1)?, x.size(axis))?))
        }),
        op("GatherND", "batch_dims", gather_nd),
        op("ScatterElements", "axis reduction", scatter_elements),
        op("ScatterND", "reduction", scatter_nd),
        op("GridSample", "align_corners mode padding_mode", grid_sample),
        op("OneHot", "axis", one_hot),
    ]
}

fn from_start(index: Value, size: usize) -> Attempt<Value> {
    call!(where(call!(lt(index, 0))?, call!(add(index, size))?, index))
}

fn positions(like: Value, count: usize) -> Attempt<Value> {
    like.graph.call("arange", Arguments::new([count.into()]))
}

/// Puts the axes of `index` in the place of `axis`.
pub fn take<'g>(x: Value<'g>, axis: usize, index: Value<'g>) -> Attempt<Value<'g>> {
    if let (Some(Scalar::I64(position)), 0) = (index.single(), index.rank()) {
        return call!(select(x, axis, position));
    }
    let index = from_start(index, x.size(axis))?;
    if (axis, x.rank()) == (0, 2) {
        return call!(embedding(index, x));
    }
    let (shape, flat) = (x.shape(), index.reshape(&[index.elements()])?);
    let taken = call!(index_select(x, axis, flat))?;
    taken.reshape(&[&shape[..axis], &index.shape(), &shape[axis + 1..]].concat())
}

/// The rows of a tensor of `shape` that the tuples along the last axis of `index` name, when the
/// axes that they index are merged. Also how many axes those are, with the `batch` that both share.
fn merged<'g>(index: Value<'g>, shape: &[usize], batch: usize) -> Attempt<(Value<'g>, usize)> {
    let last = index.with_rank_from(batch + 1)?.rank() - 1;
    let covered = batch + index.size(last);
    if covered > shape.len() || index.shape()[..batch] != shape[..batch] {
        refuse!("the indices {} do not fit the shape {shape:?}", index.ty());
    }
    let mut leading = shape[..batch].to_vec();
    leading.resize(last, 1);
    let mut rows = positions(index, leading.iter().product())?.reshape(&leading)?;
    for (place, &size) in shape[batch..covered].iter().enumerate() {
        let position = call!(select(index, last, place))?;
        // Looking it up checks its range, which the merged number would hide.
        let checked = take(positions(index, size)?, 0, position)?;
        rows = call!(add(call!(mul(rows, size))?, checked))?;
    }
    Ok((rows.broadcast(&index.shape()[..last])?, covered))
}

fn merge_leading(x: Value, count: usize) -> Attempt<Value> {
    let shape = x.shape();
    x.reshape(&[&[shape[..count].iter().product()], &shape[count..]].concat())
}

fn gather_nd<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let x = node.input(0)?;
    let batch =
        usize::try_from(node.int("batch_dims", 0)).map_err(|_| "`batch_dims` is negative")?;
    let (rows, covered) = merged(node.input(1)?, &x.shape(), batch)?;
    take(merge_leading(x, covered)?, 0, rows)
}

fn scatter_nd<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let x = node.input(0)?;
    let (rows, covered) = merged(node.input(1)?, &x.shape(), 0)?;
    let updates = merge_leading(node.input(2)?.with_rank_from(rows.rank())?, rows.rank())?;
    let (table, rows) = (merge_leading(x, covered)?, rows.reshape(&[rows.elements()])?);
    let scattered = match reduction(node)? {
        None => call!(index_copy(table, 0, rows, updates))?,
        Some("sum") => call!(index_add(counted(table)?, 0, rows, counted(updates)?))?,
        Some(how) => call!(index_reduce(counted(table)?, 0, rows, counted(updates)?, how))?,
    };
    scattered.cast(x.dtype())?.reshape(&x.shape())
}

fn scatter_elements<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (x, updates) = (node.input(0)?, node.input(2)?);
    let axis = node.axis(0, x.rank())?;
    let index = from_start(node.input(1)?, x.size(axis))?;
    match reduction(node)? {
        None => call!(scatter(x, axis, index, updates)),
        Some(how) => {
            call!(scatter_reduce(counted(x)?, axis, index, counted(updates)?, how))?.cast(x.dtype())
        }
    }
}

/// PyTorch's name for how updates are combined. With none, the last update of a position stays.
fn reduction(node: &Node) -> Attempt<Option<&'static str>> {
    Ok(match node.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])? {
        "none" => None,
        "add" => Some("sum"),
        "mul" => Some("prod"),
        "max" => Some("amax"),
        "min" => Some("amin"),
        _ => Some("mean"),
    })
}

/// Truths are combined as 0 and 1.
fn counted(x: Value) -> Attempt<Value> {
    if x.dtype() == DType::Bool { x.cast(DType::I64) } else { Ok(x) }
}

fn grid_sample<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    // Before opset 20 the modes had PyTorch's names.
    let mode = match node.choice("mode", &["linear", "nearest", "cubic", "bilinear", "bicubic"])? {
        "linear" => "bilinear",
        "cubic" => "bicubic",
        same => same,
    };
    let (x, padding) =
        (node.input(0)?, node.choice("padding_mode", &["zeros", "border", "reflection"])?);
    call!(grid_sample(
        x,
        node.input(1)?.cast(x.dtype())?,
        mode,
        padding,
        node.flag("align_corners", false)
    ))
}

fn one_hot<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (index, values) = (node.input(0)?.cast(DType::I64)?, node.input(2)?);
    let (depth, rank) = (node.input(1)?.number("`depth`")? as usize, index.rank() + 1);
    let axis = node.axis(-1, rank)?;
    let classes = positions(index, depth)?.along(axis, rank)?;
    let is_hot = call!(eq(call!(unsqueeze(from_start(index, depth)?, axis))?, classes))?;
    let values = call!(reshape(values, list(&[2])))?;
    call!(where(is_hot, call!(select(values, 0, 1))?, call!(select(values, 0, 0))?))
}
