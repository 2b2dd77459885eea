//! Sums, extremes, orders and softmax.

use graphc_ir::DType;
use graphc_ir::program::Arguments;

use super::shape::as_matrix;
use super::{Operator, op, op_many};
use crate::onnx::Attempt;
use crate::onnx::node::Node;
use crate::onnx::value::{Value, axes_of, axis_of, list, number_arg};

pub fn operators() -> Vec<Operator> {
    const REDUCE: &str = "axes keepdims noop_with_empty_axes";
    const POSITION: &str = "axis keepdims select_last_index";
    vec![
        op("ReduceSum", REDUCE, |n| reduce(n, "sum", n.input(0)?)),
        op("ReduceMean", REDUCE, |n| in_floats(n.input(0)?, |x| reduce(n, "mean", x))),
        op("ReduceMax", REDUCE, |n| extreme(n, "amax", "any")),
        op("ReduceMin", REDUCE, |n| extreme(n, "amin", "all")),
        op("ReduceProd", REDUCE, |n| reduce(n, "prod", n.input(0)?)),
        op("ReduceL1", REDUCE, |n| reduce(n, "sum", call!(abs(n.input(0)?))?)),
        op("ReduceL2", REDUCE, |n| in_floats(n.input(0)?, |x| length(n, x))),
        op("ReduceSumSquare", REDUCE, |n| reduce(n, "sum", call!(square(n.input(0)?))?)),
        op("ReduceLogSum", REDUCE, |n| call!(log(reduce(n, "sum", n.input(0)?)?))),
        op("ReduceLogSumExp", REDUCE, |n| reduce(n, "logsumexp", n.input(0)?)),
        op("ArgMax", POSITION, |n| position(n, "argmax")),
        op("ArgMin", POSITION, |n| position(n, "argmin")),
        op_many("TopK", "axis largest sorted", top_k),
        op("CumSum", "exclusive reverse", |n| cumulative(n, "cumsum", 0)),
        op("CumProd", "exclusive reverse", |n| cumulative(n, "cumprod", 1)),
        op("LogCumSumExp", "axis", |n| call!(logcumsumexp(n.input(0)?, n.int("axis", 0)))),
        op("Softmax", "axis", |n| softmax(n, "softmax")),
        op("LogSoftmax", "axis", |n| softmax(n, "log_softmax")),
    ]
}

fn reduced_axes(node: &Node, rank: usize) -> Attempt<Vec<usize>> {
    match node.setting("axes", 1)?.filter(|axes| !axes.is_empty()) {
        None if node.flag("noop_with_empty_axes", false) => Ok(Vec::new()),
        axes => axes_of(axes.as_deref(), rank),
    }
}

fn reduce<'g>(node: &Node<'_, 'g>, operation: &'static str, x: Value<'g>) -> Attempt<Value<'g>> {
    let axes = reduced_axes(node, x.rank())?;
    if axes.is_empty() {
        return Ok(x);
    }
    let arguments = Arguments::new([x.into(), list(&axes)]);
    node.graph.call(operation, arguments.with("keepdim", node.flag("keepdims", true)))
}

fn in_floats<'g>(x: Value<'g>, f: impl Fn(Value<'g>) -> Attempt<Value<'g>>) -> Attempt<Value<'g>> {
    f(if x.dtype().is_float() { x } else { x.cast(DType::F64)? })?.cast(x.dtype())
}

fn extreme<'g>(
    node: &Node<'_, 'g>,
    numbers: &'static str,
    truths: &'static str,
) -> Attempt<Value<'g>> {
    let x = node.input(0)?;
    reduce(node, if x.dtype() == DType::Bool { truths } else { numbers }, x)
}

fn length<'g>(node: &Node<'_, 'g>, x: Value<'g>) -> Attempt<Value<'g>> {
    match &reduced_axes(node, x.rank())?[..] {
        [] => call!(abs(x)),
        axes => call!(vector_norm(x, 2, list(axes), node.flag("keepdims", true))),
    }
}

fn position<'g>(node: &Node<'_, 'g>, operation: &'static str) -> Attempt<Value<'g>> {
    let x = node.input(0)?;
    let axis = node.axis(0, x.rank())?;
    let first = |x: Value| {
        let arguments = Arguments::new([x.into(), axis.into(), node.flag("keepdims", true).into()]);
        node.graph.call(operation, arguments)
    };
    if !node.flag("select_last_index", false) {
        return first(x);
    }
    let from_end = first(call!(flip(x, list(&[axis])))?)?;
    call!(add(call!(neg(from_end))?, x.size(axis) - 1))
}

fn top_k<'g>(node: &Node<'_, 'g>) -> Attempt<Vec<Value<'g>>> {
    let (x, count) = (node.input(0)?, node.input(1)?.scalar("`K`")?);
    let axis = node.axis(-1, x.rank())?;
    let largest = node.flag("largest", true);
    if x.data().is_none() {
        let arguments = [x.into(), number_arg(count), axis.into(), largest.into()];
        return x.graph.record("topk", Arguments::new(arguments));
    }
    // Only an operation with one result can be folded.
    let order = call!(argsort(x, axis; descending = largest))?;
    let positions = call!(narrow(order, axis, 0, count))?;
    Ok(vec![call!(gather(x, axis, positions))?, positions])
}

fn cumulative<'g>(
    node: &Node<'_, 'g>,
    operation: &'static str,
    identity: i64,
) -> Attempt<Value<'g>> {
    let x = node.input(0)?;
    let axis = axis_of(node.input(1)?.number("`axis`")? as i64, x.rank())?;
    let directed = |x: Value<'g>| match node.flag("reverse", false) {
        true => call!(flip(x, list(&[axis]))),
        false => Ok(x),
    };
    let mut shift = vec![[0; 2]; x.rank() - axis];
    if node.flag("exclusive", false) && x.size(axis) > 0 {
        shift[0] = [1, -1];
    }
    let shifted = directed(x)?.pad(&shift, identity)?;
    directed(node.graph.call(operation, Arguments::new([shifted.into(), axis.into()]))?)
}

/// Before opset 13 it covers every axis from `axis` on.
fn softmax<'g>(node: &Node<'_, 'g>, operation: &'static str) -> Attempt<Value<'g>> {
    let (x, is_old) = (node.input(0)?, node.opset < 13);
    let axis = node.axis(if is_old { 1 } else { -1 }, x.rank())?;
    let along =
        |x: Value, axis: usize| node.graph.call(operation, Arguments::new([x.into(), axis.into()]));
    if is_old && axis + 1 < x.rank() {
        return along(as_matrix(x, axis)?, 1)?.reshape(&x.shape());
    }
    along(x, axis)
}
