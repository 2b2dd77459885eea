//! A plan's memory, in terms of the user's source.

use std::fmt;

use graphc_compiler::check;
use graphc_compiler::memory::{self, Bytes, Reason};
use graphc_ir::graph;

use super::Plan;
use crate::Location;

/// How many of the lines at the peak the summary lists.
const LINES_SHOWN: usize = 8;

/// Every byte that a step uses. It prints as a summary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Memory {
    /// Everything but the persistent bytes: intermediates, gradients, outputs and scratch memory.
    pub arena_bytes: usize,
    /// The most bytes that are alive at once. No placement of this schedule needs less.
    pub lower_bound_bytes: usize,
    /// Inputs, parameters, states, optimizer state and the gradients that a later run reads.
    pub persistent_bytes: usize,
    /// How many kernels a run calls.
    pub kernels: usize,
    /// The stretches of a run, in order. Lifetimes are counted in these.
    pub stages: Vec<Stage>,
    /// The first stage with the most bytes alive.
    pub peak_stage: usize,
    /// The source lines whose values are alive then, largest first.
    pub peak_lines: Vec<Line>,
    /// The arena's buffers, in the order of their births.
    pub buffers: Vec<Buffer>,
    /// What each `backward` keeps for a later pass.
    pub retention: Vec<Retention>,
}

/// Kernels that the threads run together, between two barriers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stage {
    /// The bytes of the arena that are in use.
    pub live_bytes: usize,
    /// How many threads share it.
    pub threads: usize,
    /// What each of its kernels is named after.
    pub kernels: Vec<Operation>,
}

/// The user's operation that a kernel or a buffer comes from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Operation {
    /// Where it was written.
    pub location: Location,
    /// Its name in `.gir`.
    pub name: &'static str,
    /// What the user called its result.
    pub result: Option<String>,
    /// Whether this is the operation itself or its derivative.
    pub phase: Phase,
}

/// A part of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// The operations as written.
    Forward,
    /// A `backward` or a `grad`.
    Backward,
    /// Clipping and optimizers.
    Update,
}

/// One source line's share of the peak.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Line {
    /// The line.
    pub location: Location,
    /// Its text, if its file can be found.
    pub text: Option<String>,
    /// The bytes of its buffers.
    pub bytes: usize,
    /// How many buffers that is.
    pub buffers: usize,
}

/// A stretch of the arena for a stretch of a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Buffer {
    /// Where it starts.
    pub offset: usize,
    /// Its size.
    pub bytes: usize,
    /// The type of its value, such as `f32[64, 10]`, or `scratch`.
    pub contents: String,
    /// What makes it.
    pub made_by: Operation,
    /// What reads it last.
    pub last_reader: Option<Operation>,
    /// The first stage that uses it.
    pub born: usize,
    /// The last stage that uses it; for an output, the number of stages.
    pub dies: usize,
    /// Why it lives that long.
    pub lifetime: Lifetime,
    /// The same as a phrase, with the place of the pass that needs it.
    pub reason: String,
    /// It holds a value for the second time, to save memory.
    pub is_recomputed: bool,
    /// It is written over an operand of its kernel.
    pub is_in_place: bool,
}

/// Why a buffer lives as long as it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lifetime {
    /// The working memory of one stage.
    Scratch,
    /// It is read within the pass that made it.
    Temporary,
    /// A backward pass reads it.
    Saved,
    /// One backward pass has read it, and a later one reads it again.
    Retained,
    /// Clipping or an optimizer reads it, or has made it.
    AwaitsUpdate,
    /// Other values are computed again from it, to save memory.
    Checkpoint,
    /// The caller reads it.
    Output,
}

/// What `retain_graph=True` would have had to keep at one `backward`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Retention {
    /// The `backward`.
    pub pass: Location,
    /// The values that it uses and that a later pass uses again.
    pub kept: Vec<Kept>,
}

/// A value that outlives one backward pass for the sake of another.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Kept {
    /// Where it is made.
    pub location: Location,
    /// What the user called it.
    pub name: Option<String>,
    /// Its size. The plan may keep less, such as only a mask of it.
    pub bytes: usize,
    /// The later pass.
    pub for_pass: Location,
}

impl Memory {
    pub(super) fn new(plan: &Plan) -> Self {
        let (planned, program) = (&plan.0.planned, plan.program());
        let report = memory::report(&planned.graph, &planned.plan);
        let stage = |stage: memory::StageReport| Stage {
            live_bytes: stage.live_bytes,
            threads: stage.threads,
            kernels: stage.sources.into_iter().map(Operation::new).collect(),
        };
        let line = |memory::Line { span, bytes, buffers }| Line {
            text: program.texts.line(&span),
            location: Location(span),
            bytes,
            buffers,
        };
        let kept = |kept: check::Kept| Kept {
            location: Location(kept.span),
            name: kept.name.as_deref().map(str::to_owned),
            bytes: kept.ty.bytes(),
            for_pass: Location(kept.for_pass),
        };
        let retention = |pass: check::Retention| Retention {
            pass: Location(pass.pass),
            kept: pass.kept.into_iter().map(kept).collect(),
        };
        Self {
            arena_bytes: report.arena_bytes,
            lower_bound_bytes: report.lower_bound_bytes,
            persistent_bytes: plan.persistent_bytes(),
            kernels: planned.plan.stages.kernels.len(),
            stages: report.stages.into_iter().map(stage).collect(),
            peak_stage: report.peak_stage,
            peak_lines: report.peak_lines.into_iter().map(line).collect(),
            buffers: report.buffers.into_iter().map(Buffer::new).collect(),
            retention: check::retention(&program.inner).into_iter().map(retention).collect(),
        }
    }
}

impl Operation {
    pub(super) fn new(source: memory::Source) -> Self {
        let phase = match source.phase {
            graph::Phase::Forward => Phase::Forward,
            graph::Phase::Backward(_) => Phase::Backward,
            graph::Phase::Update => Phase::Update,
        };
        Self { location: Location(source.span), name: source.operation, result: source.name, phase }
    }
}

impl Buffer {
    fn new(buffer: memory::BufferReport) -> Self {
        let lifetime = match buffer.reason {
            Reason::Scratch => Lifetime::Scratch,
            Reason::Temporary => Lifetime::Temporary,
            Reason::Saved(_) => Lifetime::Saved,
            Reason::Retained(_) => Lifetime::Retained,
            Reason::AwaitsUpdate => Lifetime::AwaitsUpdate,
            Reason::Checkpoint => Lifetime::Checkpoint,
            Reason::Output => Lifetime::Output,
        };
        Self {
            offset: buffer.offset,
            bytes: buffer.bytes,
            contents: if buffer.ty.is_empty() { "scratch".into() } else { buffer.ty },
            made_by: Operation::new(buffer.source),
            last_reader: buffer.last_reader.map(Operation::new),
            born: buffer.born,
            dies: buffer.dies,
            lifetime,
            reason: buffer.reason.to_string(),
            is_recomputed: buffer.recomputed,
            is_in_place: buffer.in_place,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.phase == Phase::Backward && !matches!(self.name, "backward" | "grad") {
            f.write_str("the gradient of ")?;
        }
        match &self.result {
            Some(result) => write!(f, "`{result}` ({}) at {}", self.name, self.location),
            None => write!(f, "{} at {}", self.name, self.location),
        }
    }
}

/// A few lines: where it is born, who reads it last and why.
impl fmt::Display for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}, {} at offset {}", self.contents, Bytes(self.bytes), self.offset)?;
        let how = if self.is_recomputed { ", computed again to save memory" } else { "" };
        writeln!(f, "  born in stage {}: {}{how}", self.born, self.made_by)?;
        if let Some(reader) = &self.last_reader {
            writeln!(f, "  last read by {reader}")?;
        }
        write!(f, "  lives until stage {}: {}", self.dies, self.reason)
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |bytes| Bytes(bytes).to_string();
        writeln!(
            f,
            "arena       {:>11}  (lower bound {})",
            size(self.arena_bytes),
            size(self.lower_bound_bytes)
        )?;
        writeln!(
            f,
            "persistent  {:>11}  (inputs, variables and optimizer state)",
            size(self.persistent_bytes)
        )?;
        writeln!(
            f,
            "total       {:>11}",
            size(self.arena_bytes.saturating_add(self.persistent_bytes))
        )?;
        write!(
            f,
            "{} kernels in {} stages, {} buffers",
            self.kernels,
            self.stages.len(),
            self.buffers.len()
        )?;
        match self.buffers.iter().filter(|buffer| buffer.is_recomputed).count() {
            0 => {}
            count => write!(f, ", {count} of them recomputed")?,
        }
        if let Some(kernel) =
            self.stages.get(self.peak_stage).and_then(|stage| stage.kernels.first())
        {
            write!(f, "\n\nalive at the peak, during {kernel}:")?;
        }
        for Line { location, text, bytes, .. } in self.peak_lines.iter().take(LINES_SHOWN) {
            write!(
                f,
                "\n{:>11}  {location}  {:.70}",
                size(*bytes),
                text.as_deref().unwrap_or_default()
            )?;
        }
        if let Some(rest @ [_, ..]) = self.peak_lines.get(LINES_SHOWN..) {
            write!(
                f,
                "\n{:>11}  on {} more lines",
                size(rest.iter().map(|line| line.bytes).sum()),
                rest.len()
            )?;
        }
        for Retention { pass, kept } in self.retention.iter().filter(|pass| !pass.kept.is_empty()) {
            write!(
                f,
                "\n\nthe backward at {pass} keeps {} for later passes:",
                size(kept.iter().map(|kept| kept.bytes).sum())
            )?;
            let mut largest: Vec<_> = kept.iter().collect();
            largest.sort_by_key(|kept| std::cmp::Reverse(kept.bytes));
            for Kept { location, name, bytes, for_pass } in largest.into_iter().take(LINES_SHOWN) {
                let name = name.as_ref().map_or("a value".into(), |name| format!("`{name}`"));
                write!(f, "\n{:>11}  {name} at {location}, for {for_pass}", size(*bytes))?;
            }
            if let Some(rest @ 1..) = kept.len().checked_sub(LINES_SHOWN) {
                write!(f, "\n{:>11}  and {rest} smaller values", "")?;
            }
        }
        Ok(())
    }
}
