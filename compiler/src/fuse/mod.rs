//! Gathers the nodes of a simplified graph into kernels, and decides which values get memory.
//!
//! Views and reshapes become strides, so nothing is copied in order to be read.

mod build;
mod group;
mod lanes;
mod layout;
mod merge;
mod sink;
mod uses;

use graphc_ir::Graph;

pub use self::lanes::Lanes;
pub use self::uses::{Epoch, Uses, epochs, is_pointwise, reads_from_memory, uses};
use crate::Target;
use crate::form::Kernels;
use crate::memory::remat::Policy;

/// `policies` says which values their readers compute again, and `is_steady` which slots `packing`
/// will put in order. Also returns the graph that the
/// kernels refer to, which has the copies that layouts need.
pub fn fuse(
    graph: Graph,
    policies: &[Policy],
    is_steady: &[bool],
    target: Target,
) -> (Graph, Kernels) {
    let (graph, policies, layouts) = layout::choose(graph, policies, is_steady, target);
    let groups = sink::into_groups(&graph, &policies, &layouts);
    let groups = merge::neighbours(&graph, groups, target);
    let kernels = build::kernels(&graph, &layouts, groups);
    (graph, kernels)
}
