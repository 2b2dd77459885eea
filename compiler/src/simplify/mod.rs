//! Rewrites a graph into a smaller one that computes the same, in the few forms that `fuse` takes.
//!
//! Afterwards there is no `Conv`, a `Reshape` only merges axes, no view is taken of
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
mod sparse;

use graphc_ir::Graph;
use rustc_hash::FxHashSet;

use self::rewriter::Rewriter;
use crate::edit::remove_dead;

/// Merging pieces lets more slices see through to them, and that leaves more pieces to merge.
const ROUNDS: usize = 2;

pub fn simplify(mut graph: Graph) -> Graph {
    graph = Rewriter::rebuild(remove_dead(graph), |rewriter, _, node| rewriter.add(node));
    // A check that an earlier one has made can never fail.
    let mut made = FxHashSet::default();
    graph.checks.retain(|check| made.insert((check.value, check.rule)));
    for _ in 0..ROUNDS {
        graph = remove_dead(graph);
        if !pieces::any(&graph) {
            break;
        }
        graph = pieces::merge(graph);
    }
    if sparse::any(&graph) {
        graph = sparse::apply_in_place(graph);
    }
    remove_dead(contract::multiply_adds(remove_dead(graph)))
}
