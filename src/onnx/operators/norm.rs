//! Normalisation.

use graphc_ir::program::Arg;

use super::{Operator, op, op_many};
use crate::onnx::Attempt;
use crate::onnx::graph::Role;
use crate::onnx::node::Node;
use crate::onnx::value::{Value, list};

pub fn operators() -> Vec<Operator> {
    vec![
        op("BatchNormalization", "epsilon momentum training_mode", batch_norm),
        op_many("LayerNormalization", "axis epsilon stash_type", layer_norm),
        op("RMSNormalization", "axis epsilon stash_type", |n| {
            let x = n.input(0)?;
            let shape = list(&x.shape()[n.axis(-1, x.rank())?..]);
            call!(mul(call!(rms_norm(x, shape; eps = epsilon(n)))?, n.input(1)?))
        }),
        op("InstanceNormalization", "epsilon", |n| {
            let x = n.input(0)?.with_rank_from(2)?;
            call!(group_norm(x, x.size(1), n.input(1)?, n.input(2)?, epsilon(n)))
        }),
        op("GroupNormalization", "epsilon num_groups stash_type", group_norm),
        op("LpNormalization", "axis p", lp_norm),
    ]
}

fn epsilon(node: &Node) -> f64 {
    node.float("epsilon", 1e-5)
}

fn batch_norm<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (x, weight, bias) = (node.input(0)?, node.input(1)?, node.input(2)?);
    let (mean, variance) =
        (node.graph.statistic(node.input(3)?)?, node.graph.statistic(node.input(4)?)?);
    if !node.flag("training_mode", node.opset < 14 && node.outputs > 1) {
        return call!(batch_norm(x, mean, variance, weight, bias; eps = epsilon(node)));
    }
    let are_states = [mean, variance].iter().all(|statistic| statistic.role() == Some(Role::State));
    let [mean, variance] = [mean, variance].map(|statistic| are_states.then_some(statistic));
    let momentum = 1.0 - node.float("momentum", 0.9);
    call!(batch_norm(x, mean, variance, weight, bias, true, momentum, epsilon(node)))
}

/// ONNX adds nothing to the norm. So the largest element is first scaled to 1, or the squares of
/// small numbers would vanish and those of large ones overflow.
fn lp_norm<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (x, axis) = (node.input(0)?, node.int("axis", -1));
    if x.elements() == 0 {
        return Ok(x);
    }
    let most = call!(amax(call!(abs(call!(detach(x))?))?, axis, true))?;
    let scaled = call!(div(x, call!(masked_fill(most, call!(eq(most, 0))?, 1))?))?;
    call!(normalize(scaled, node.int("p", 2), axis))
}

fn layer_norm<'g>(node: &Node<'_, 'g>) -> Attempt<Vec<Value<'g>>> {
    let (x, eps) = (node.input(0)?, epsilon(node));
    let first = node.axis(-1, x.rank())?;
    // The weight and the bias may broadcast. If they need not, fusion takes them into the call.
    let plain = call!(layer_norm(x, list(&x.shape()[first..]); eps = eps))?;
    let mut results = vec![call!(mul(plain, node.input(1)?))?.plus(node.optional(2)?)?];
    if node.outputs > 1 {
        let axes: Arg = (first..x.rank()).collect();
        let variance = call!(var(x, axes.clone(); correction = 0, keepdim = true))?;
        results.extend([call!(mean(x, axes, true))?, call!(rsqrt(call!(add(variance, eps))?))?]);
    }
    Ok(results)
}

fn group_norm<'g>(node: &Node<'_, 'g>) -> Attempt<Value<'g>> {
    let (x, groups) = (node.input(0)?.with_rank_from(2)?, node.count("num_groups")?);
    // Before opset 21 there is one scale for each group.
    let of_channels = |index| match node.input(index)? {
        given if given.elements() == x.size(1) => Ok(given),
        given => {
            let repeated = given.reshape(&[groups, 1])?.broadcast(&[groups, x.size(1) / groups])?;
            repeated.reshape(&[x.size(1)])
        }
    };
    call!(group_norm(x, groups, of_channels(1)?, of_channels(2)?, epsilon(node)))
}
