//! What compiling decided about a step: its memory, its kernels and where its time goes.

mod curve;
mod dot;
mod memory;
mod profile;
mod report;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use graphc_compiler::lower::{self, Lowered, Sharing, SlotInfo};
use graphc_compiler::memory::Bytes;
use graphc_compiler::pipeline::{self, Planned};
use graphc_compiler::{emit, memory as planner};
use graphc_ir::Graph;
use graphc_ir::graph::{Slot, SlotId};

pub use self::curve::{Curve, Tradeoff};
pub use self::memory::{Buffer, Kept, Lifetime, Line, Memory, Operation, Phase, Retention, Stage};
pub use self::profile::{KernelTime, Profile};
use crate::{Error, ErrorKind, Program, Result};

/// A step for one set of shapes, with every buffer in its place.
///
/// It comes from [`Model::compile`](crate::Model::compile) or [`Model::plan`](crate::Model::plan).
#[derive(Clone)]
pub struct Plan(Arc<Inner>);

struct Inner {
    program: Program,
    results: usize,
    lowering: lower::Options,
    options: pipeline::Options,
    slots: Vec<SlotInfo>,
    planned: Planned,
}

/// A step that has been checked and lowered.
pub(crate) struct Source {
    pub program: Program,
    /// How many of its outputs, the last ones, are its results.
    pub results: usize,
    pub options: lower::Options,
    pub lowered: Lowered,
}

/// A form that a step passes through, in order. Its text is for people, and may change in any release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// Primitives, with gradients and optimizers written out.
    Lowered,
    /// The same after simplifying.
    Simplified,
    /// Kernels.
    Fused,
    /// Kernels in the order that they run.
    Scheduled,
    /// Stages, with the offset of each buffer.
    Placed,
    /// Each function as loops over vector registers.
    Vector,
    /// Cranelift's IR of the functions that it compiles.
    Cranelift,
    /// Machine instructions.
    Assembly,
}

impl Plan {
    pub(crate) fn new(source: Source, options: &pipeline::Options) -> Result<Self> {
        let Source { program, results, options: lowering, lowered: Lowered { graph, slots, .. } } =
            source;
        let planned = pipeline::plan(graph, options).map_err(plan_error)?;
        Ok(Self(Arc::new(Inner { program, results, lowering, options: *options, slots, planned })))
    }

    /// How much memory it needs, and what for. Print it for a summary.
    pub fn memory(&self) -> Memory {
        Memory::new(self)
    }

    /// The step that was planned.
    pub fn program(&self) -> &Program {
        &self.0.program
    }

    /// The step in one of its forms, as text.
    pub fn dump(&self, form: Form) -> Result<String> {
        let after =
            |pass| pipeline::dump(self.lowered_graph()?, &self.0.options, pass).map_err(plan_error);
        let code = |level| {
            emit::dump(&self.0.planned.plan.stages, &self.0.options.target, level)
                .map_err(Error::emit)
        };
        match form {
            Form::Lowered => Ok(self.lowered_graph()?.to_string()),
            Form::Simplified => after(pipeline::Pass::Simplify),
            Form::Fused => after(pipeline::Pass::Fuse),
            Form::Scheduled => after(pipeline::Pass::Schedule),
            Form::Placed => after(pipeline::Pass::Place),
            Form::Vector => code(emit::Level::Vector),
            Form::Cranelift => code(emit::Level::Cranelift),
            Form::Assembly => code(emit::Level::Assembly),
        }
    }

    /// Its kernels and the values between them, in Graphviz's DOT.
    pub fn to_dot(&self) -> String {
        dot::render(&self.0.planned)
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.0.planned.graph
    }

    pub(crate) fn lowered_graph(&self) -> Result<Graph> {
        let lowered = lower::lower(&self.0.program.inner, &self.0.lowering);
        Ok(lowered.map_err(|limit| self.0.program.texts.error([*limit]))?.graph)
    }

    pub(crate) fn slots(&self) -> &[SlotInfo] {
        &self.0.slots
    }

    pub(crate) fn kernels(&self) -> &[graphc_compiler::form::Kernel] {
        &self.0.planned.plan.stages.kernels
    }

    pub(crate) fn results(&self) -> usize {
        self.0.results
    }

    pub(crate) fn sharing(&self) -> &Sharing {
        &self.0.lowering.sharing
    }

    pub(crate) fn packers(&self) -> Result<Vec<(SlotId, Planned)>> {
        self.0.planned.packers().map_err(plan_error)
    }

    pub(crate) fn own_slots(&self) -> &[Slot] {
        self.0.planned.own_slots()
    }

    pub(crate) fn image(&self) -> Result<emit::Image> {
        let Planned { graph, plan, target, .. } = &self.0.planned;
        emit::image(graph, plan, *target).map_err(Error::emit)
    }

    pub(crate) fn image_from(&self, cache: &mut emit::CodeCache) -> Result<emit::Image> {
        let Planned { graph, plan, target, .. } = &self.0.planned;
        cache.image(graph, plan, *target).map_err(Error::emit)
    }

    fn persistent_bytes(&self) -> usize {
        self.graph().slots.iter().fold(0, |bytes, slot| bytes.saturating_add(slot.ty.bytes()))
    }

    pub(crate) fn refuse_if_too_large(&self) -> Result<()> {
        self.refuse_unless_room_for(
            self.0.planned.plan.placement.arena_bytes,
            "the step needs an arena of",
        )
    }

    pub(crate) fn refuse_unless_room_for(&self, arena: usize, need: &str) -> Result<()> {
        let persistent = self.persistent_bytes();
        let machine = graphc_runtime::machine_memory();
        if arena.saturating_add(persistent) <= machine {
            return Ok(());
        }
        let [arena, persistent, machine] = [arena, persistent, machine].map(Bytes);
        let message = format!(
            "{need} {arena} beside {persistent} of inputs and variables, and this machine has {machine} of memory"
        );
        Err(Error::new(ErrorKind::Memory, message))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan({} kernels)", self.0.planned.plan.stages.kernels.len())
    }
}

fn plan_error(error: pipeline::Error) -> Error {
    match error {
        pipeline::Error::OverBudget { .. } => Error::new(ErrorKind::Memory, error),
        pipeline::Error::Unsound(fault) => {
            Error::internal(format!("the verifier rejected the memory plan: {fault}"))
        }
    }
}

/// Places blocks of memory as a step's arena is placed, and gives the offset of each.
///
/// A block is the times at which it is alive and its size. Two that are alive at once do not
/// overlap. With a `capacity` the search is longer, and it is an error if no placement within it
/// is found.
///
/// ```
/// let offsets = graphc::plan::pack([(0..2, 64), (1..3, 64), (2..4, 64)], Some(128))?;
/// assert!(offsets[0] == offsets[2] && offsets[0].abs_diff(offsets[1]) == 64);
/// # Ok::<(), graphc::Error>(())
/// ```
pub fn pack(
    blocks: impl IntoIterator<Item = (Range<usize>, usize)>,
    capacity: Option<usize>,
) -> Result<Vec<usize>> {
    let block = |(Range { start, end }, size)| planner::Block { lower: start, upper: end, size };
    let blocks: Vec<_> = blocks.into_iter().map(block).collect();
    Ok(planner::pack(&blocks, capacity).map_err(Error::data)?.offsets)
}
