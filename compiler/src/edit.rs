//! Making one graph from another, node by node.

use graphc_ir::graph::Node;
use graphc_ir::{Graph, Value};

/// Gives `replace` each node in turn, under its old number but with its operands already replaced.
/// It pushes what it likes and returns the value that stands for the node from then on.
pub fn rewrite(
    mut graph: Graph,
    mut replace: impl FnMut(&mut Graph, Value, Node) -> Value,
) -> Graph {
    let nodes = graph.take_nodes();
    let mut replaced: Vec<Value> = Vec::with_capacity(nodes.len());
    for (index, mut node) in nodes.into_iter().enumerate() {
        node.operands.iter_mut().for_each(|operand| *operand = replaced[operand.index()]);
        replaced.push(replace(&mut graph, Value::new(index), node));
    }
    graph.map_roots(|value| replaced[value.index()]);
    graph
}

/// How often each value is an operand or a root, not counting uses by dead nodes.
pub fn use_counts(graph: &Graph) -> Vec<u32> {
    let mut uses = vec![0; graph.len()];
    graph.roots().for_each(|root| uses[root.index()] += 1);
    for value in graph.values().rev() {
        if uses[value.index()] > 0 {
            graph[value].operands.iter().for_each(|operand| uses[operand.index()] += 1);
        }
    }
    uses
}

pub fn remove_dead(graph: Graph) -> Graph {
    let uses = use_counts(&graph);
    // Only dead nodes see what a dead node is replaced by.
    rewrite(graph, |graph, old, node| if uses[old.index()] > 0 { graph.push(node) } else { old })
}

/// The value that `value` is a view of, or `value` itself.
pub fn viewed(graph: &Graph, value: Value) -> Value {
    match graph[value].op {
        graphc_ir::graph::Op::View(_) => graph[value].operands[0],
        _ => value,
    }
}
