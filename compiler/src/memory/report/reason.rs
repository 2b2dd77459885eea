//! Why each buffer of a plan lives as long as it does.

use std::fmt;

use graphc_ir::graph::Phase;
use graphc_ir::{Graph, Span};
use rustc_hash::FxHashSet;

use crate::form::{BufferId, Stages};
use crate::memory::Plan;
use crate::memory::lifetimes::Life;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The working memory of one stage.
    Scratch,
    /// It is read within the pass that made it.
    Temporary,
    /// The `backward` or `grad` at this place reads it.
    Saved(Span),
    /// An earlier pass has read it, and the one at this place reads it again.
    Retained(Span),
    /// Clipping or an optimizer reads it.
    AwaitsUpdate,
    /// A value is computed from it again, to save memory.
    Checkpoint,
    Output,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scratch => f.write_str("working memory of one kernel"),
            Self::Temporary => f.write_str("an intermediate of its own pass"),
            Self::Saved(pass) => write!(f, "saved for the backward pass at {pass}"),
            Self::Retained(pass) => write!(f, "retained for a further backward pass, at {pass}"),
            Self::AwaitsUpdate => f.write_str("kept until clipping or the optimizer reads it"),
            Self::Checkpoint => f.write_str("kept to recompute other values from"),
            Self::Output => f.write_str("an output of the step"),
        }
    }
}

/// Who reads each buffer.
pub struct Readers<'a> {
    graph: &'a Graph,
    plan: &'a Plan,
    scratch: FxHashSet<BufferId>,
    /// The last kernel that does.
    pub last: Vec<Option<usize>>,
    /// The first backward pass that does.
    first_pass: Vec<Option<usize>>,
}

impl<'a> Readers<'a> {
    pub fn new(graph: &'a Graph, plan: &'a Plan) -> Self {
        let Stages { buffers, kernels, stages, .. } = &plan.stages;
        let mut last = vec![None; buffers.len()];
        let mut first_pass = vec![None; buffers.len()];
        for (index, kernel) in kernels.iter().enumerate() {
            for read in kernel.reads() {
                last[read.index()] = Some(index);
                if let Phase::Backward(pass) = graph.origin(kernel.value).phase {
                    first_pass[read.index()].get_or_insert(pass);
                }
            }
        }
        let scratch = stages.iter().flat_map(|stage| &stage.scratch).copied().collect();
        Self { graph, plan, scratch, last, first_pass }
    }

    pub fn reason(&self, buffer: BufferId, life: Life) -> Reason {
        let stages = &self.plan.stages;
        if life.last == stages.stages.len() {
            return Reason::Output;
        }
        let Some(reader) = self.last[buffer.index()].filter(|_| !self.scratch.contains(&buffer))
        else {
            return Reason::Scratch;
        };
        let reader = &stages.kernels[reader];
        let is_recomputed = |buffer: BufferId| stages.buffers[buffer.index()].is_recomputed;
        if reader.writes().any(is_recomputed) {
            return if is_recomputed(buffer) { Reason::Temporary } else { Reason::Checkpoint };
        }
        let made_in = self.graph.origin(stages.buffers[buffer.index()].value).phase;
        let first_pass = self.first_pass[buffer.index()];
        let place = |pass: usize| self.graph.passes.get(pass).cloned().unwrap_or_default();
        match (self.graph.origin(reader.value).phase, first_pass) {
            (phase, _) if phase == made_in => Reason::Temporary,
            // Such as a step size, which the update in a gradient's kernel reads.
            _ if made_in == Phase::Update => Reason::AwaitsUpdate,
            (Phase::Backward(pass), Some(first)) if first != pass => Reason::Retained(place(pass)),
            (Phase::Backward(pass), _) => Reason::Saved(place(pass)),
            // The kernel is a weight's gradient with the update fused into it.
            (Phase::Update, Some(pass)) if made_in == Phase::Forward => Reason::Saved(place(pass)),
            (Phase::Update, _) => Reason::AwaitsUpdate,
            (Phase::Forward, _) => Reason::Temporary,
        }
    }
}
