//! Rewrites a graph into a smaller one that computes the same, in the few forms that `fuse` takes.
//!
//! Afterwards there is no `Conv` and no `Again`, a `Reshape` only merges axes, no view is taken of
//! a view, an `Einsum` sums over something, and only a `Fill` is ever empty. No rule changes
//! whether a result is NaN or infinite: `x * 0` and `x - x` stay.

mod contract;
mod conv;
mod elementwise;
mod integers;
mod movement;
mod pieces;
mod reductions;
mod regions;
mod rewriter;

use graphc_ir::Graph;

use self::rewriter::Rewriter;
use crate::edit::{remove_dead, rewrite};

/// Merging pieces lets more slices see through to them, and that leaves more pieces to merge.
const ROUNDS: usize = 2;

pub fn simplify(mut graph: Graph) -> Graph {
    graph = Rewriter::rebuild(remove_dead(graph), |rewriter, _, node| rewriter.add(node));
    for _ in 0..ROUNDS {
        graph = remove_dead(graph);
        if !pieces::any(&graph) {
            break;
        }
        graph = pieces::merge(graph);
    }
    remove_dead(contract::multiply_adds(remove_dead(without_again(graph))))
}

/// Once nothing more is merged, `Again` has done its work.
fn without_again(graph: Graph) -> Graph {
    use graphc_ir::graph::Op;
    rewrite(graph, |graph, _, mut node| match (&node.op, node.operands.first()) {
        (Op::Again, Some(&operand)) => operand,
        (Op::View(outer), Some(&operand)) => {
            if let Op::View(inner) = &graph[operand].op {
                node.op = Op::View(inner.then(outer).into());
                node.operands = graph[operand].operands.clone();
            }
            graph.push(node)
        }
        _ => graph.push(node),
    })
}
