//! Rematerialization: decides which values are computed again instead of being kept.
//!
//! | file | when | what is computed again |
//! |---|---|---|
//! | `expanded` | always | What is blown up from small tensors: attention's scores, a padded image. |
//! | `inline` | always | A cheap pointwise value or a large gather, inside each kernel that reads it. |
//! | `evict` | under a limit | Whatever costs least for the bytes that it frees. With no budget, the pipeline tries a limit just below the peak, and keeps the result if it is nearly free. |
//!
//! The first two run on the graph, so that `fuse` can put the repeated work inside its readers.
//! The third needs the order of the kernels. No operation has a say. Only the rounds of a scan are
//! decided elsewhere, in `loops/checkpoint.rs` and `lower/pass/scan.rs`.

mod evict;
mod expanded;
mod inline;
mod prune;
mod recipes;

use graphc_ir::Graph;

pub use self::evict::evict;
pub use self::inline::Policy;
use crate::Target;
use crate::edit::remove_dead;

/// The recomputation that pays at any budget. Gives `fuse` a policy for each value.
pub fn always(graph: Graph, target: Target) -> (Graph, Vec<Policy>) {
    inline::choose(remove_dead(expanded::repeat(graph, target)), target)
}
