//! The passes after lowering, in order.

use graphc_ir::Graph;

use crate::fuse::fuse;
use crate::memory::{self, Plan};
use crate::simplify::simplify;
use crate::stage::stage;
use crate::target::Target;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub target: Target,
    /// The most bytes that the arena may have.
    pub budget: Option<usize>,
    /// Poisons each buffer when it dies and guards its edges.
    pub poison: bool,
}

/// A verified plan, ready for [`crate::emit`].
#[derive(Clone, Debug)]
pub struct Planned {
    /// The graph that the plan's buffers and kernels refer to.
    pub graph: Graph,
    pub plan: Plan,
    pub target: Target,
}

pub fn plan(graph: Graph, options: &Options) -> Result<Planned, memory::Error> {
    let Options { target, budget, poison } = *options;
    let (graph, kernels) = fuse(simplify(graph));
    let in_stages = |kernels| stage(kernels, target);
    let plan = memory::plan(&graph, kernels, memory::Options { budget, poison }, in_stages)?;
    Ok(Planned { graph, plan, target })
}

/// A pass whose result [`dump`] can show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Simplify,
    Fuse,
    Schedule,
    /// The stages, with every buffer in its place.
    Place,
}

pub fn dump(graph: Graph, options: &Options, after: Pass) -> Result<String, memory::Error> {
    Ok(match after {
        Pass::Simplify => simplify(graph).to_string(),
        Pass::Fuse => {
            let (graph, kernels) = fuse(simplify(graph));
            kernels.listing(&graph)
        }
        Pass::Schedule => {
            let (graph, kernels) = fuse(simplify(graph));
            memory::schedule(kernels).listing(&graph)
        }
        Pass::Place => {
            let Planned { graph, plan, .. } = plan(graph, options)?;
            plan.stages.listing(&graph, |buffer| plan.placement.offsets[buffer.index()])
        }
    })
}
