//! A plan as plain data, in terms of the user's source.

mod reason;

use std::cmp::Reverse;
use std::fmt::{self, Write};

use graphc_ir::graph::Phase;
use graphc_ir::{Graph, Span, Value};
use rustc_hash::FxHashMap;

use self::reason::Readers;
pub use self::reason::Reason;
use super::lifetimes::Lifetimes;
use super::{Plan, aligned};
use crate::cost::flops;
use crate::form::BufferId;

/// How many buffers the error for a missed budget lists.
const BUFFERS_DESCRIBED: usize = 10;

/// Values are those of the simplified graph, whose origins give their source and phase.
#[derive(Clone, Debug)]
pub struct Report {
    pub arena_bytes: usize,
    pub lower_bound_bytes: usize,
    pub stages: Vec<StageReport>,
    /// The arena's buffers, in the order of their births.
    pub buffers: Vec<BufferReport>,
    /// The first stage with the most bytes alive.
    pub peak_stage: usize,
    /// The source lines whose buffers are alive at the peak, largest first.
    pub peak_lines: Vec<Line>,
}

#[derive(Clone, Debug)]
pub struct StageReport {
    pub live_bytes: usize,
    pub flops: u64,
    pub threads: usize,
    /// One for each kernel that it runs.
    pub sources: Vec<Source>,
}

/// The user's operation that a kernel or a buffer comes from.
#[derive(Clone, Debug)]
pub struct Source {
    pub span: Span,
    pub operation: &'static str,
    pub name: Option<String>,
    pub phase: Phase,
}

#[derive(Clone, Debug)]
pub struct BufferReport {
    pub id: BufferId,
    pub offset: usize,
    pub bytes: usize,
    /// Such as `f32[64, 10]`; empty for scratch memory.
    pub ty: String,
    pub source: Source,
    /// The first and the last stage that use it. An output's last is the number of stages.
    pub born: usize,
    pub dies: usize,
    pub last_reader: Option<Source>,
    pub reason: Reason,
    /// It holds a value for the second time, to save memory.
    pub recomputed: bool,
    /// It is written over an operand of its kernel.
    pub in_place: bool,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub span: Span,
    pub bytes: usize,
    pub buffers: usize,
}

pub fn report(graph: &Graph, plan: &Plan) -> Report {
    let Plan { stages, placement, .. } = plan;
    let Lifetimes { lives, allocations } = Lifetimes::new(stages);
    let mut changes = vec![(0, 0); stages.stages.len() + 2];
    let mut in_place = vec![false; lives.len()];
    for allocation in &allocations {
        changes[allocation.block.lower].0 += allocation.block.size;
        changes[allocation.block.upper].1 += allocation.block.size;
        allocation.buffers[1..].iter().for_each(|later| in_place[later.index()] = true);
    }
    let mut live_bytes = 0;
    let stage_reports: Vec<_> = (stages.stages.iter().zip(changes))
        .map(|(stage, (born, dead))| {
            live_bytes = live_bytes + born - dead;
            let kernels = &stages.kernels[stage.kernels.clone()];
            StageReport {
                live_bytes,
                flops: kernels.iter().map(flops).fold(0, u64::saturating_add),
                threads: stage.tasks.len(),
                sources: kernels.iter().map(|kernel| Source::of(graph, kernel.value)).collect(),
            }
        })
        .collect();

    let readers = Readers::new(graph, plan);
    let mut buffers = Vec::new();
    for (index, (buffer, life)) in stages.buffers.iter().zip(&lives).enumerate() {
        let (Some(life), Some(offset)) = (*life, placement.offsets[index]) else { continue };
        let id = BufferId::new(index);
        let reason = readers.reason(id, life);
        buffers.push(BufferReport {
            id,
            offset,
            bytes: buffer.bytes,
            ty: if reason == Reason::Scratch {
                String::new()
            } else if buffer.bytes < graph[buffer.value].ty.bytes() {
                format!("a tile of {}", graph[buffer.value].ty)
            } else {
                graph[buffer.value].ty.to_string()
            },
            source: Source::of(graph, buffer.value),
            born: life.first,
            dies: life.last,
            last_reader: readers.last[index].map(|k| Source::of(graph, stages.kernels[k].value)),
            reason,
            recomputed: buffer.is_recomputed,
            in_place: in_place[index],
        });
    }
    buffers.sort_by_key(|buffer| buffer.born);

    let highest = stage_reports.iter().enumerate().min_by_key(|(_, s)| Reverse(s.live_bytes));
    let mut report = Report {
        arena_bytes: placement.arena_bytes,
        lower_bound_bytes: placement.lower_bound_bytes,
        peak_stage: highest.map_or(0, |(index, _)| index),
        stages: stage_reports,
        buffers,
        peak_lines: Vec::new(),
    };
    report.peak_lines = lines(&report.peak_buffers());
    report
}

impl Report {
    /// The buffers that take memory at the peak, largest first.
    pub fn peak_buffers(&self) -> Vec<&BufferReport> {
        let peak = self.peak_stage;
        let is_alive = |buffer: &&BufferReport| {
            (buffer.born..=buffer.dies).contains(&peak) && !(buffer.in_place && buffer.born == peak)
        };
        let mut alive: Vec<_> = self.buffers.iter().filter(is_alive).collect();
        alive.sort_by_key(|buffer| Reverse(buffer.bytes));
        alive
    }

    pub(crate) fn describe_peak(&self) -> String {
        let alive = self.peak_buffers();
        let mut text = String::from("alive at its peak:");
        for buffer in alive.iter().take(BUFFERS_DESCRIBED) {
            let (size, source) = (Bytes(buffer.bytes).to_string(), &buffer.source);
            let ty = if buffer.ty.is_empty() { "scratch" } else { &buffer.ty };
            let _ = write!(text, "\n  {size:>10}  {ty} of {source}");
        }
        if let Some(rest @ [_, ..]) = alive.get(BUFFERS_DESCRIBED..) {
            let size = Bytes(rest.iter().map(|buffer| buffer.bytes).sum()).to_string();
            let _ = write!(text, "\n  {size:>10}  in {} smaller buffers", rest.len());
        }
        text
    }
}

fn lines(buffers: &[&BufferReport]) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    let mut indices = FxHashMap::default();
    for buffer in buffers {
        let span = &buffer.source.span;
        let index = *indices.entry((&span.file, span.line, &span.module)).or_insert(lines.len());
        if index == lines.len() {
            lines.push(Line { span: span.clone(), bytes: 0, buffers: 0 });
        }
        lines[index].bytes += aligned(buffer.bytes);
        lines[index].buffers += 1;
    }
    lines.sort_by_key(|line| Reverse(line.bytes));
    lines
}

impl Source {
    pub fn of(graph: &Graph, value: Value) -> Self {
        let origin = graph.origin(value);
        Self {
            span: origin.span.clone(),
            operation: origin.operation,
            name: origin.name.as_deref().map(str::to_owned),
            phase: origin.phase,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Phase::Backward(_) = self.phase {
            f.write_str("the gradient of ")?;
        }
        match &self.name {
            Some(name) => write!(f, "`{name}` ({}) at {}", self.operation, self.span),
            None => write!(f, "{} at {}", self.operation, self.span),
        }
    }
}

/// Displays a size in binary units.
pub struct Bytes(pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        match self.0.max(1).ilog2() as usize / 10 {
            0 => write!(f, "{} B", self.0),
            power => {
                write!(f, "{:.2} {}", self.0 as f64 / 1024_f64.powi(power as i32), UNITS[power - 1])
            }
        }
    }
}
