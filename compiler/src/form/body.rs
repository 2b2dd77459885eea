//! The body of a scan: a step of its own, whose arena and slots are buffers of the step around it.

use graphc_ir::Graph;
use graphc_ir::graph::Rounds;

use super::{Kernel, Routine, Stages, Work};
use crate::memory::Plan;

/// The scan's kernel has these arguments: one for each slot whose role reads, the count if there
/// is one, one for each slot whose role writes, and the body's arena.
#[derive(Clone, Debug)]
pub struct Body {
    pub graph: Graph,
    /// Verified as any step is. Its slots are all that it shares with the step around it.
    pub plan: Plan,
    /// One for each slot.
    pub roles: Vec<Role>,
    pub rounds: Rounds,
    /// Whether an `i64[]` says how many of the rounds run.
    pub has_count: bool,
}

/// Where a slot of a body lies in each round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// In the tensor that is read.
    Shared,
    /// In the round's row of the tensor that is read.
    Sliced,
    /// In the tensor that is written, which starts as a copy of the one that is read.
    Carried,
    /// In the tensor that is written, which starts as zeros.
    Zeroed,
    /// In the round's row of the tensor that is written. The body does not read it.
    Stacked,
}

impl Kernel {
    /// The entry of [`Stages::bodies`] that it runs, if it is a scan.
    pub fn body(&self) -> Option<usize> {
        match self.work {
            Work::Routine(Routine::Scan { body, .. }) => Some(body),
            _ => None,
        }
    }
}

impl Stages {
    /// A profile numbers a step's own kernels first, and then all those of each body in turn.
    pub fn kernels_before_body(&self, body: usize) -> usize {
        let all =
            |Body { plan, .. }: &Body| plan.stages.kernels_before_body(plan.stages.bodies.len());
        self.kernels.len() + self.bodies[..body].iter().map(all).sum::<usize>()
    }

    /// Gives the buffer that is each body's arena the size which that has now.
    pub(crate) fn make_room_for_bodies(&mut self) {
        for kernel in &self.kernels {
            if let (Some(body), Some(arena)) = (kernel.body(), kernel.writes().last()) {
                self.buffers[arena.index()].bytes = self.bodies[body].plan.placement.arena_bytes;
            }
        }
    }
}

impl Role {
    pub fn reads(self) -> bool {
        matches!(self, Self::Shared | Self::Sliced | Self::Carried)
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Carried | Self::Zeroed | Self::Stacked)
    }

    pub fn has_rows(self) -> bool {
        matches!(self, Self::Sliced | Self::Stacked)
    }
}
