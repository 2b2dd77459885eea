//! Which loops each value lies in, and the tools that the passes over loops share.

use graphc_ir::compose::{Tape, Term};
use graphc_ir::graph::{Loop, Node};
use graphc_ir::{Graph, Value};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

/// Follows a graph as it grows.
#[derive(Default)]
pub struct Scopes {
    /// For each value, the rounds that it depends on, from the outermost in.
    rounds: Vec<SmallVec<[Value; 2]>>,
}

impl Scopes {
    /// The round of the innermost loop in which `value` changes.
    pub fn innermost(&mut self, graph: &Graph, value: Value) -> Option<Value> {
        for new in (self.rounds.len()..=value.index()).map(Value::new) {
            let operands = graph[new].operands.iter();
            let mut own: SmallVec<[Value; 2]> =
                operands.flat_map(|operand| &self.rounds[operand.index()]).copied().collect();
            own.sort_unstable();
            own.dedup();
            let end = graph.loop_behind(new).unwrap_or(new);
            match graph.loop_op(end) {
                Some(Loop::Round(_)) => own.push(new),
                Some(Loop::End) => own.retain(|round| *round != graph[end].operands[0]),
                _ => {}
            }
            self.rounds.push(own);
        }
        self.rounds[value.index()].last().copied()
    }
}

/// As [`crate::edit::rewrite`], on a tape that has the origin of the node in hand.
pub fn rebuild(
    mut graph: Graph,
    mut replace: impl for<'t> FnMut(&'t Tape, Value, &Node) -> Option<Term<'t>>,
) -> Graph {
    let (nodes, tape) = (graph.take_nodes(), Tape::default());
    *tape.graph_mut() = graph;
    let mut replaced: Vec<Value> = Vec::with_capacity(nodes.len());
    for (index, mut node) in nodes.into_iter().enumerate() {
        node.operands.iter_mut().for_each(|operand| *operand = replaced[operand.index()]);
        tape.set_origin(node.origin);
        let new = replace(&tape, Value::new(index), &node).map(|term| term.value);
        replaced.push(new.unwrap_or_else(|| tape.graph_mut().push(node)));
    }
    let mut graph = tape.into_graph();
    graph.map_roots(|value| replaced[value.index()]);
    graph
}

/// `starts` and all that they are computed from, in ascending order. The walk goes no further than
/// a value that it does not enter, and lists that too.
pub fn ancestors(
    graph: &Graph,
    starts: impl IntoIterator<Item = Value>,
    mut enters: impl FnMut(Value) -> bool,
) -> Vec<Value> {
    let (mut pending, mut seen) = (Vec::from_iter(starts), FxHashSet::default());
    while let Some(value) = pending.pop() {
        if seen.insert(value) && enters(value) {
            pending.extend(&graph[value].operands);
        }
    }
    let mut found = Vec::from_iter(seen);
    found.sort_unstable();
    found
}

pub fn operand(term: Term<'_>, position: usize) -> Term<'_> {
    term.tape.term(term.tape.graph()[term.value].operands[position])
}

pub fn node_of(term: Term) -> Node {
    term.tape.graph()[term.value].clone()
}
