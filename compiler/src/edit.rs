//! Making one graph from another, node by node.

use graphc_ir::graph::{Binary, Node, Op, Region};
use graphc_ir::{Graph, Value};
use petgraph::visit::{GraphBase, GraphRef, IntoNeighbors, Visitable};
use rustc_hash::FxHashSet;

/// Gives `replace` each node in turn, under its old number but with its operands already replaced.
/// It pushes what it likes and returns the value that stands for the node from then on.
pub fn rewrite(
    mut graph: Graph,
    mut replace: impl FnMut(&mut Graph, Value, Node) -> Value,
) -> Graph {
    /// The old nodes' memory is given back this many at a time, so both graphs are never whole at once.
    const RELEASED: usize = 1 << 15;
    let mut nodes = graph.take_nodes();
    nodes.reverse();
    let mut replaced: Vec<Value> = Vec::with_capacity(nodes.len());
    while let Some(mut node) = nodes.pop() {
        node.operands.iter_mut().for_each(|operand| *operand = replaced[operand.index()]);
        replaced.push(replace(&mut graph, Value::new(replaced.len()), node));
        if replaced.len().is_multiple_of(RELEASED) {
            nodes.shrink_to_fit();
        }
    }
    graph.map_roots(|value| replaced[value.index()]);
    graph
}

/// The graph as petgraph walks it: from each value to its operands.
#[derive(Clone, Copy)]
pub struct Operands<'a>(pub &'a Graph);

impl GraphBase for Operands<'_> {
    type NodeId = Value;
    type EdgeId = (Value, Value);
}

impl GraphRef for Operands<'_> {}

impl<'a> IntoNeighbors for Operands<'a> {
    type Neighbors = std::iter::Copied<std::slice::Iter<'a, Value>>;

    fn neighbors(self, value: Value) -> Self::Neighbors {
        self.0[value].operands.iter().copied()
    }
}

impl Visitable for Operands<'_> {
    /// A set, so that a short walk costs little in a large graph.
    type Map = FxHashSet<Value>;

    fn visit_map(&self) -> Self::Map {
        FxHashSet::default()
    }

    fn reset_map(&self, map: &mut Self::Map) {
        map.clear();
    }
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
        Op::View(_) => graph[value].operands[0],
        _ => value,
    }
}

/// `x`, if `piece` is `x` added to what `base` holds in `region`.
pub fn addend(graph: &Graph, base: Value, region: &Region, piece: Value) -> Option<Value> {
    let node = &graph[piece];
    let is_below = |&operand: &Value| match &graph[operand].op {
        Op::View(view) => {
            let own = region.view();
            let mut walks = view.walks.iter().zip(&own.walks).zip(&node.ty.shape);
            graph[operand].operands[0] == base
                && view.start == own.start
                && walks.all(|((walk, own), &extent)| extent == 1 || walk == own)
        }
        _ => false,
    };
    let below = node.operands.iter().position(is_below);
    below.filter(|_| node.op == Op::Binary(Binary::Add)).map(|below| node.operands[1 - below])
}
