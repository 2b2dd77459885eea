//! `Resize`, one axis after the other. The positions and their weights are worked out at import.

use graphc_ir::Scalar;
use graphc_ir::limits::MAX_WINDOW;

use super::{Operator, op};
use crate::onnx::Attempt;
use crate::onnx::node::Node;
use crate::onnx::value::{Value, axes_of};

/// The most positions that are blended on each side of a place.
const MAX_REACH: f64 = 128.0;
/// The most weights for one axis.
const MAX_WEIGHTS: usize = 1 << 20;

pub fn operators() -> Vec<Operator> {
    const ATTRIBUTES: &str = "antialias axes coordinate_transformation_mode cubic_coeff_a \
        exclude_outside extrapolation_value keep_aspect_ratio_policy mode nearest_mode";
    vec![op("Resize", ATTRIBUTES, resize)]
}

#[derive(Clone, Copy)]
struct Change {
    axis: usize,
    from: usize,
    to: usize,
    scale: f64,
}

fn resize<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (mut x, mode) = (node.input(0)?, node.choice("mode", &["nearest", "linear", "cubic"])?);
    for change in changes(node, x)?.into_iter().filter(|change| change.scale != 1.0) {
        if change.from == 0 || !(1..=MAX_WINDOW).contains(&change.to) {
            refuse!("axis {} of {} cannot have the length {}", change.axis, x.ty(), change.to);
        }
        let places = places(node, change)?;
        x = match mode {
            "nearest" => nearest(node, x, change, &places)?,
            _ => blended(node, x, change, &places, mode == "cubic")?,
        };
    }
    Ok(x)
}

fn changes(node: &Node, x: Value) -> Attempt<Vec<Change>> {
    let axes = axes_of(node.ints("axes"), x.rank())?;
    let given = |index, what| match node.optional(index)?.filter(|given| given.elements() > 0) {
        Some(given) if given.elements() != axes.len() => {
            refuse!("{what} needs {} numbers", axes.len())
        }
        Some(given) => Ok(Some(given.known(what)?.into_iter().map(Scalar::to_f64))),
        None => Ok(None),
    };
    let change = |axis, to: f64, scale| Change { axis, from: x.size(axis), to: to as usize, scale };
    let Some(sizes) = given(3, "`sizes`")? else {
        let scales = given(2, "`scales`")?.ok_or("it needs `scales` or `sizes`")?;
        // In single precision, where 0.7 times 10 is 7.
        let length = |axis, scale| f64::from(x.size(axis) as f32 * scale as f32);
        return Ok(axes.iter().zip(scales).map(|(&a, s)| change(a, length(a, s), s)).collect());
    };
    let stretched = axes.iter().zip(sizes).map(|(&a, to)| change(a, to, to / x.size(a) as f64));
    let stretched: Vec<_> = stretched.collect();
    let scales = stretched.iter().map(|change| change.scale);
    let scale =
        match node.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])? {
            "stretch" => return Ok(stretched),
            "not_larger" => scales.fold(f64::INFINITY, f64::min),
            _ => scales.fold(0.0, f64::max),
        };
    Ok(axes.iter().map(|&a| change(a, (x.size(a) as f64 * scale).round(), scale)).collect())
}

/// Where each position of the result lies in the input.
fn places(node: &Node, Change { from, to, scale, .. }: Change) -> Attempt<Vec<f64>> {
    let modes =
        ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"];
    let mode = node.choice("coordinate_transformation_mode", &modes)?;
    let (size, count) = (from as f64, to as f64);
    let place = |at: f64| match mode {
        "asymmetric" => at / scale,
        "align_corners" | "pytorch_half_pixel" if to == 1 => 0.0,
        "align_corners" => at * (size - 1.0) / (count - 1.0),
        "half_pixel_symmetric" => (size - count / scale) / 2.0 + (at + 0.5) / scale - 0.5,
        _ => (at + 0.5) / scale - 0.5,
    };
    Ok((0..to).map(|at| place(at as f64)).collect())
}

fn nearest<'g>(node: &Node, x: Value<'g>, change: Change, places: &[f64]) -> Attempt<Value<'g>> {
    let Change { axis, from, to, .. } = change;
    let modes = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
    let round: fn(f32) -> f32 = match node.choice("nearest_mode", &modes)? {
        "round_prefer_floor" => |place| (place - 0.5).ceil(),
        "round_prefer_ceil" => |place| (place + 0.5).floor(),
        "floor" => f32::floor,
        _ => f32::ceil,
    };
    let picked = || places.iter().map(|&place| (round(place as f32) as usize).min(from - 1));
    if !to.is_multiple_of(from) || !picked().eq((0..to).map(|at| at / (to / from))) {
        return call!(index_select(x, axis, x.graph.indices(picked().map(|at| at as i64))?));
    }
    x.graph.spend(to / 64)?;
    let (mut spread, mut merged) = (x.shape(), x.shape());
    spread.insert(axis + 1, to / from);
    merged[axis] = to;
    call!(unsqueeze(x, axis + 1))?.broadcast(&spread)?.reshape(&merged)
}

fn blended<'g>(
    node: &Node,
    x: Value<'g>,
    Change { axis, from, to, scale }: Change,
    places: &[f64],
    is_cubic: bool,
) -> Attempt<Value<'g>> {
    let a = node.float("cubic_coeff_a", -0.75);
    let curve = |distance: f64| match (is_cubic, distance.abs()) {
        (false, d) => (1.0 - d).max(0.0),
        (true, d @ ..=1.0) => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
        (true, d @ ..2.0) => (((d - 5.0) * d + 8.0) * d - 4.0) * a,
        (true, _) => 0.0,
    };
    let narrowing = if node.flag("antialias", false) { scale.min(1.0) } else { 1.0 };
    let reach = (if is_cubic { 2.0 } else { 1.0 } / narrowing).ceil();
    if !x.dtype().is_float() || reach > MAX_REACH || 2 * reach as usize * to > MAX_WEIGHTS {
        refuse!("axis {axis} of {} cannot be blended to the length {to}", x.ty());
    }
    let (last, excludes) = (from as f64 - 1.0, node.flag("exclude_outside", false));
    let offsets = || (1 - reach as i64..=reach as i64).map(|offset| offset as f64);
    let weight = |place: f64, offset: f64| match place.floor() + offset {
        at if excludes && !(0.0..=last).contains(&at) => 0.0,
        at => curve((at - place) * narrowing),
    };
    let totals = places.iter().map(|&place| offsets().map(|offset| weight(place, offset)).sum());
    let totals: Vec<f64> = totals.collect();
    let mut sum = None;
    for offset in offsets() {
        let positions = places.iter().map(|place| (place.floor() + offset).clamp(0.0, last) as i64);
        let weights =
            places.iter().zip(&totals).map(|(&place, total)| weight(place, offset) / total);
        let weights = weights.map(|weight| Scalar::from_f64(x.dtype(), weight)).collect();
        let weights = x.graph.vector(x.dtype(), weights)?.along(axis, x.rank())?;
        let taken = call!(index_select(x, axis, x.graph.indices(positions)?))?;
        sum = Some(call!(mul(taken, weights))?.plus(sum)?);
    }
    Ok(sum.expect("the reach is at least 1"))
}
