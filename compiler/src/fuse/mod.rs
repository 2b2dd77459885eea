//! Gathers the nodes of a simplified graph into kernels, and decides which values get memory.
//!
//! Views and reshapes become strides, so nothing is copied in order to be read.

mod build;
mod group;
mod lanes;
mod layout;
mod merge;
mod recompute;
mod sink;
mod uses;

use graphc_ir::Graph;

use crate::form::Kernels;

/// Also returns the graph that the kernels refer to, in which `Again` is a copy.
pub fn fuse(graph: Graph) -> (Graph, Kernels) {
    let (graph, policies) = recompute::choose(graph);
    let (graph, policies, layouts) = layout::choose(graph, &policies);
    let groups = sink::into_groups(&graph, &policies, &layouts);
    let groups = merge::neighbours(&graph, groups);
    let kernels = build::kernels(&graph, &layouts, &groups);
    (graph, kernels)
}
