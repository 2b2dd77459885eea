//! Which nodes are needed, and whether all of them can be translated.

use std::collections::{BTreeSet, HashSet};

use super::names::listed;
use super::translate::{Functions, callee};
use super::{Attempt, operators, proto};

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
        } else if node.op_type != "If" && operators::find(&node.op_type).is_none() {
            unsupported.insert(node.op_type.clone());
        }
    }
    if !unsupported.is_empty() {
        refuse!("these operators are not supported: {}", listed(unsupported));
    }
    Ok(())
}
