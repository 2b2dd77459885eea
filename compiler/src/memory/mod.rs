//! Memory planning: the order of the kernels, what is recomputed, and every buffer's offset.

mod budget;
mod cost;
mod footprint;
mod liveness;
mod overwrite;
mod pack;
mod place;
mod poison;
mod report;
mod schedule;
mod uses;
mod verify;

use std::ops::Range;

use graphc_ir::Graph;

pub use self::cost::flops;
pub use self::footprint::live_bytes;
pub use self::overwrite::may_overwrite;
pub use self::pack::{Block, PackError, Packing, pack, pack_quickly};
pub use self::place::Placement;
pub use self::report::{BufferReport, Bytes, Line, Reason, Report, Source, StageReport, report};
pub use self::schedule::schedule;
pub use self::verify::{Fault, FaultKind, verify};
use crate::form::{Kernels, Stages};

pub use graphc_runtime::ALIGNMENT;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The most bytes that the arena may have.
    pub budget: Option<usize>,
    /// Poisons each buffer when it dies and guards its edges. The budget does not count the guards.
    pub poison: bool,
}

/// A step whose every buffer has its place.
#[derive(Clone, Debug)]
pub struct Plan {
    pub stages: Stages,
    pub placement: Placement,
    /// The numbers of the buffers that hold a value for the second time, to meet the budget.
    pub recomputed: Range<usize>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// `smallest` is the smallest plan that was found.
    #[error(
        "the step does not fit in a budget of {} ({budget} bytes): the smallest arena found is {} \
         ({} bytes)\n{}",
        Bytes(*budget), Bytes(smallest.arena_bytes), smallest.arena_bytes, smallest.describe_peak()
    )]
    OverBudget { budget: usize, smallest: Box<Report> },
    #[error("internal error: the verifier rejected the memory plan: {0}")]
    Unsound(#[from] Fault),
}

/// Orders `kernels`, turns them into stages with `stage`, places the buffers and verifies the
/// result. Under a budget it may call `stage` several times.
pub fn plan(
    graph: &Graph,
    kernels: Kernels,
    options: Options,
    stage: impl Fn(Kernels) -> Stages,
) -> Result<Plan, Error> {
    let kernels = schedule(kernels);
    let mut plan = match options.budget {
        None => Plan::new(stage(kernels), 0..0),
        Some(budget) => budget::fit(kernels, budget, stage).map_err(|smallest| {
            Error::OverBudget { budget, smallest: Box::new(report(graph, &smallest)) }
        })?,
    };
    if options.poison {
        plan.placement = place::place(&plan.stages, poison::GUARD_BYTES);
    }
    verify(&plan.stages, &plan.placement)?;
    if options.poison {
        poison::instrument(&mut plan);
    }
    Ok(plan)
}

impl Plan {
    fn new(stages: Stages, recomputed: Range<usize>) -> Self {
        Self { placement: place::place(&stages, 0), stages, recomputed }
    }
}

fn aligned(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}
