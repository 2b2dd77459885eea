//! Losses over classes.

use graphc_ir::program::Arguments;

use super::{Operator, op, op_many};
use crate::onnx::Attempt;
use crate::onnx::node::Node;
use crate::onnx::value::Value;

pub fn operators() -> Vec<Operator> {
    const ATTRIBUTES: &str = "ignore_index reduction";
    vec![
        op("NegativeLogLikelihoodLoss", ATTRIBUTES, |n| loss(n, "nll_loss")),
        op_many("SoftmaxCrossEntropyLoss", ATTRIBUTES, |n| {
            Ok(vec![loss(n, "cross_entropy")?, call!(log_softmax(n.input(0)?, 1))?])
        }),
    ]
}

fn loss<'g>(node: &Node<'_, 'g>, operation: &'static str) -> Attempt<Value<'g>> {
    let (scores, labels) = (node.input(0)?.with_rank_from(2)?, node.input(1)?);
    if labels.dtype().is_float() {
        refuse!("the labels must be integers, and are {}", labels.ty());
    }
    // Unlike PyTorch, ONNX ignores no label unless it is told to.
    let arguments = Arguments::new([scores.into(), labels.into(), node.optional(2)?.into()])
        .with("ignore_index", node.int("ignore_index", -i64::MAX))
        .with("reduction", node.choice("reduction", &["mean", "sum", "none"])?);
    node.graph.call(operation, arguments)
}
