//! Which nodes are needed, and whether all of them can be translated.

use std::collections::{BTreeSet, HashSet};

use super::names::{listed, quoted};
use super::translate::{Functions, callee};
use super::{Attempt, NEWEST_OPSET, operators, proto};

/// The nodes on which the outputs depend, in order.
pub fn needed<'m>(main: &'m proto::Graph, outputs: &[&'m str]) -> Vec<&'m proto::Node> {
    let mut read: HashSet<&str> = outputs.iter().copied().collect();
    let mut needed = Vec::new();
    for node in main.node.iter().rev() {
        if !node.output.iter().any(|name| !name.is_empty() && read.contains(&**name)) {
            continue;
        }
        needed.push(node);
        let mut pending = vec![node];
        while let Some(node) = pending.pop() {
            read.extend(node.input.iter().map(String::as_str));
            for branch in node.subgraphs() {
                read.extend(branch.output.iter().map(|output| &*output.name));
                pending.extend(&branch.node);
            }
        }
    }
    needed.reverse();
    needed
}

/// Names every operator that has no translation, in branches and called functions too.
pub fn check_supported<'m>(nodes: &[&'m proto::Node], functions: &Functions<'m>) -> Attempt<()> {
    let (mut pending, mut called, mut unsupported) =
        (nodes.to_vec(), HashSet::new(), BTreeSet::new());
    while let Some(node) = pending.pop() {
        pending.extend(node.subgraphs().flat_map(|branch| &branch.node));
        if let Some(function) = functions.get(&callee(node)) {
            if called.insert(callee(node)) {
                pending.extend(&function.node);
            }
        } else if !proto::is_standard(&node.domain) {
            unsupported.insert(format!("{}.{}", node.domain, node.op_type));
        } else if !["If", "Scan"].contains(&&*node.op_type)
            && operators::find(&node.op_type).is_none()
        {
            unsupported.insert(node.op_type.clone());
        }
    }
    if !unsupported.is_empty() {
        refuse!("these operators are not supported: {}", listed(unsupported));
    }
    Ok(())
}

/// What may make the import differ from the model that the user has in mind.
pub fn doubts(nodes: &[&proto::Node], opset: i64) -> Vec<String> {
    /// PyTorch's default exporter names a node after the call that it stands for.
    const TRAINING_NORM: &str = "_native_batch_norm_legit_functional";
    let mut doubts = Vec::new();
    if opset > NEWEST_OPSET {
        doubts.push(format!(
            "it uses opset {opset}, and its operators are read as those of {NEWEST_OPSET}, the latest that graphc knows"
        ));
    }
    let trains =
        |node: &proto::Node| node.attribute.iter().any(|a| a.name == "training_mode" && a.i != 0);
    let is_frozen = |node: &&proto::Node| {
        node.op_type == "BatchNormalization" && node.name.contains(TRAINING_NORM) && !trains(node)
    };
    if nodes.iter().any(is_frozen) {
        doubts.push(
            "it was exported in training mode, but its batch norms were written to use their running statistics; to train them, export with `dynamo=False, training=torch.onnx.TrainingMode.TRAINING`".into(),
        );
    }
    doubts
}

/// A line for the inputs, and then one for each node.
pub fn listing(nodes: &[&proto::Node]) -> String {
    let line = |node: &&proto::Node| {
        format!("{} = {}({})\n", listed(&node.output), quoted(&node.op_type), listed(&node.input))
            .replace('`', "")
    };
    std::iter::once("the inputs\n".to_owned()).chain(nodes.iter().map(line)).collect()
}
