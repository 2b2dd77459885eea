//! Shapes, and rearranging, cutting and padding tensors.

use graphc_ir::program::Arguments;
use graphc_ir::{Scalar, limits};

use super::{Operator, op, op_many};
use crate::onnx::Attempt;
use crate::onnx::node::Node;
use crate::onnx::value::{Value, axes_of, last_axis_first, list, sizes_of};

pub fn operators() -> Vec<Operator> {
    vec![
        op("Shape", "start end", shape),
        op("Size", "", |n| n.graph.scalar(Scalar::I64(n.input(0)?.elements() as i64))),
        op("Reshape", "allowzero", reshape),
        op("Flatten", "axis", flatten),
        op("Squeeze", "axes", squeeze),
        op("Unsqueeze", "axes", unsqueeze),
        op("Transpose", "perm", |n| {
            let x = n.input(0)?;
            let mut order = axes_of(n.ints("perm"), x.rank())?;
            if n.ints("perm").is_none() {
                order.reverse();
            }
            x.permute(&order)
        }),
        op("Expand", "", |n| n.input(0)?.broadcast(&sizes_of(&n.required_setting("shape", 1)?)?)),
        op("Tile", "", |n| call!(repeat(n.input(0)?, list(&n.required_setting("repeats", 1)?)))),
        op("Concat", "axis", |n| {
            n.graph.call("cat", Arguments::new([list(&n.all()?), n.required("axis")?.i.into()]))
        }),
        op_many("Split", "axis split num_outputs", split),
        op("Slice", "", slice),
        op("Pad", "mode", pad),
        op("Trilu", "upper", trilu),
        op("DepthToSpace", "blocksize mode", depth_to_space),
        op("SpaceToDepth", "blocksize mode", space_to_depth),
    ]
}

/// Counts a negative position from the end.
fn from_start(position: i64, size: usize) -> i64 {
    if position < 0 { position + size as i64 } else { position }
}

fn shape<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let shape = node.input(0)?.shape();
    let bound = |at| from_start(at, shape.len()).clamp(0, shape.len() as i64) as usize;
    let (start, end) = (bound(node.int("start", 0)), bound(node.int("end", i64::MAX)));
    node.graph.indices(shape[start..end.max(start)].iter().map(|&size| size as i64))
}

fn reshape<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (x, mut shape) = (node.input(0)?, node.required_setting("shape", 1)?);
    if !node.flag("allowzero", false) {
        let copied = shape.iter_mut().zip(x.shape()).filter(|(size, _)| **size == 0);
        copied.for_each(|(size, own)| *size = own as i64);
    }
    match sizes_of(&shape) {
        Ok(shape) => x.reshape(&shape),
        Err(_) => call!(reshape(x, list(&shape))),
    }
}

fn flatten<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let x = node.input(0)?;
    let is_past_last = node.int("axis", 1) == x.rank() as i64;
    match if is_past_last { x.rank() } else { node.axis(1, x.rank())? } {
        1 if x.rank() > 1 => call!(flatten(x, 1)),
        axis => as_matrix(x, axis),
    }
}

/// The axes before `axis` become rows, and the others columns.
pub fn as_matrix(x: Value, axis: usize) -> Attempt<Value> {
    let shape = x.shape();
    x.reshape(&[shape[..axis].iter().product(), shape[axis..].iter().product()])
}

fn squeeze<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let x = node.input(0)?;
    let Some(axes) = node.setting("axes", 1)?.filter(|axes| !axes.is_empty()) else {
        return call!(squeeze(x));
    };
    let axes = axes_of(Some(&axes), x.rank())?;
    if let Some(axis) = axes.iter().find(|&&axis| x.size(axis) != 1) {
        refuse!("axis {axis} of {} is not of length 1", x.ty());
    }
    call!(squeeze(x, list(&axes)))
}

fn unsqueeze<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (x, axes) = (node.input(0)?, node.required_setting("axes", 1)?);
    if x.rank() + axes.len() > limits::MAX_RANK {
        refuse!("it would have more than {} axes", limits::MAX_RANK);
    }
    let mut axes = axes_of(Some(&axes), x.rank() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().try_fold(x, |x, axis| call!(unsqueeze(x, axis)))
}

fn split<'g>(node: &Node<'_, 'g>) -> Attempt<Vec<Value<'g>>> {
    let x = node.input(0)?;
    let (axis, count) = (node.axis(0, x.rank())?, node.outputs.max(1));
    let sizes = match node.setting("split", 1)? {
        Some(sizes) => sizes_of(&sizes)?,
        None => even_sizes(x.size(axis), x.size(axis).div_ceil(count), count),
    };
    pieces(x, axis, &sizes)
}

/// The last are shorter if `whole` runs out.
pub fn even_sizes(whole: usize, each: usize, count: usize) -> Vec<usize> {
    (0..count).map(|index| each.min(whole.saturating_sub(index * each))).collect()
}

pub fn pieces<'g>(x: Value<'g>, axis: usize, sizes: &[usize]) -> Attempt<Vec<Value<'g>>> {
    if sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size)) != Some(x.size(axis)) {
        refuse!("the sizes of the pieces do not add up to axis {axis} of {}", x.ty());
    }
    let mut end = 0;
    let piece = |&size| {
        end += size;
        x.narrow(axis, end - size, size)
    };
    sizes.iter().map(piece).collect()
}

fn slice<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let mut x = node.input(0)?;
    let (starts, ends) = (node.required_setting("starts", 1)?, node.required_setting("ends", 2)?);
    let axes = node.setting("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = node.setting("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
        refuse!("it needs a start, an end and a step other than 0 for each axis");
    }
    for (index, axis) in axes_of(Some(&axes), x.rank())?.into_iter().enumerate() {
        let [start, end] = [starts[index], ends[index]].map(|at| from_start(at, x.size(axis)));
        let (size, step) = (x.size(axis) as i64, steps[index]);
        let (start, end) = if step > 0 || size == 0 {
            (start.clamp(0, size), end.clamp(0, size))
        } else {
            x = call!(flip(x, list(&[axis])))?;
            (size - 1 - start.clamp(0, size - 1), size - 1 - end.clamp(-1, size - 1))
        };
        x = match step.unsigned_abs().min(size.max(1) as u64) as usize {
            1 => x.narrow(axis, start as usize, (end - start).max(0) as usize)?,
            step => call!(slice(x, axis, start, end, step))?,
        };
    }
    Ok(x)
}

fn pad<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (x, pads) = (node.input(0)?, node.required_setting("pads", 1)?);
    let axes = axes_of(node.setting("axes", 3)?.as_deref(), x.rank())?;
    if pads.len() != 2 * axes.len() {
        refuse!("`pads` needs two amounts for each of {} axes, and has {}", axes.len(), pads.len());
    }
    let mut margins = vec![[0; 2]; x.rank()];
    for (index, &axis) in axes.iter().enumerate() {
        margins[axis] = [pads[index], pads[axes.len() + index]];
    }
    let mode = match node.choice("mode", &["constant", "reflect", "edge", "wrap"])? {
        "constant" => return pad_with(x, &margins, node.optional(2)?),
        "edge" => "replicate",
        "wrap" => "circular",
        same => same,
    };
    call!(pad(x, last_axis_first(&margins), mode))
}

fn pad_with<'g>(x: Value<'g>, margins: &[[i64; 2]], value: Option<Value>) -> Attempt<Value<'g>> {
    match value.filter(|value| value.elements() > 0) {
        Some(value) if value.single().is_none() => {
            let is_inside = call!(ones_like(x, graphc_ir::DType::Bool))?.pad(margins, false)?;
            call!(where(is_inside, x.pad(margins, 0)?, value.reshape(&[])?))
        }
        value => x.pad(margins, value.map(Value::arg)),
    }
}

fn trilu<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let diagonal = node.optional(1)?.map_or(Ok(Scalar::I64(0)), |k| k.scalar("`k`"))?;
    match node.flag("upper", true) {
        true => call!(triu(node.input(0)?, diagonal)),
        false => call!(tril(node.input(0)?, diagonal)),
    }
}

fn depth_to_space<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (x, block) = (node.input(0)?, node.count("blocksize")?);
    if node.choice("mode", &["DCR", "CRD"])? == "CRD" {
        return call!(pixel_shuffle(x, block));
    }
    let [batch, channels, rows, columns] = x.dims()?;
    let channels = channels / (block * block);
    let apart = x.reshape(&[batch, block, block, channels, rows, columns])?;
    apart.permute(&[0, 3, 4, 1, 5, 2])?.reshape(&[batch, channels, rows * block, columns * block])
}

fn space_to_depth<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (x, block) = (node.input(0)?, node.count("blocksize")?);
    let [batch, channels, rows, columns] = x.dims()?;
    let (rows, columns) = (rows / block, columns / block);
    let apart = x.reshape(&[batch, channels, rows, block, columns, block])?;
    let order = match node.choice("mode", &["DCR", "CRD"])? {
        "DCR" => [0, 3, 5, 1, 2, 4],
        _ => [0, 1, 3, 5, 2, 4],
    };
    apart.permute(&order)?.reshape(&[batch, channels * block * block, rows, columns])
}
