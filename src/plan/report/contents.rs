//! What the page shows. Operations and files are listed once, and referred to by number.

use std::collections::HashMap;

use serde::Serialize;

use crate::Location;
use crate::plan::{self, Lifetime, Phase, Plan, Profile};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Contents {
    arena_bytes: usize,
    lower_bound_bytes: usize,
    persistent_bytes: usize,
    peak_stage: usize,
    has_times: bool,
    /// Smaller budgets, each with its time as a multiple of that with none.
    curve: Vec<(String, f64)>,
    stages: Vec<Stage>,
    kernels: Vec<Kernel>,
    buffers: Vec<Buffer>,
    operations: Vec<Operation>,
    files: Vec<File>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Stage {
    live_bytes: usize,
    threads: usize,
}

#[derive(Serialize)]
struct Kernel {
    operation: usize,
    summary: String,
    stage: usize,
    seconds: f64,
    flops: u64,
    bytes: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Buffer {
    offset: usize,
    bytes: usize,
    born: usize,
    dies: usize,
    kind: &'static str,
    contents: String,
    made_by: usize,
    last_reader: Option<usize>,
    reason: String,
    in_place: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Operation {
    name: &'static str,
    result: Option<String>,
    phase: &'static str,
    file: usize,
    line: u32,
    module: Option<String>,
}

#[derive(Serialize)]
struct File {
    name: String,
    /// Empty if it cannot be found.
    lines: Vec<String>,
}

impl Contents {
    pub fn new(plan: &Plan, profile: Option<&Profile>) -> Self {
        let (memory, mut index) = (plan.memory(), Index::new(plan));
        let times = profile.map(|profile| &profile.kernels);
        let times = times.filter(|times| times.len() == memory.kernels);
        let operations = memory.stages.iter().enumerate().flat_map(|(number, stage)| {
            stage.kernels.iter().map(move |operation| (number, operation))
        });
        let stages = &plan.0.planned.plan.stages;
        let kernels = operations.zip(&stages.kernels).enumerate();
        let kernels = kernels.map(|(number, ((stage, operation), kernel))| Kernel {
            operation: index.operation(operation),
            summary: kernel.summary(),
            stage,
            seconds: times.map_or(0.0, |times| times[number].time.as_secs_f64()),
            flops: graphc_compiler::cost::flops(kernel),
            bytes: kernel.bytes_moved(&stages.buffers),
        });
        let kernels = kernels.collect();
        let buffers = memory.buffers.into_iter().map(|buffer| Buffer {
            offset: buffer.offset,
            bytes: buffer.bytes,
            born: buffer.born,
            dies: buffer.dies,
            kind: kind(&buffer),
            made_by: index.operation(&buffer.made_by),
            last_reader: buffer.last_reader.as_ref().map(|reader| index.operation(reader)),
            contents: buffer.contents,
            reason: buffer.reason,
            in_place: buffer.is_in_place,
        });
        let stage =
            |stage: &plan::Stage| Stage { live_bytes: stage.live_bytes, threads: stage.threads };
        let curve = plan.has_quick_curve().then(|| plan.curve().ok()).flatten();
        let smaller = curve.iter().flat_map(|curve| &curve.points).skip(1);
        Self {
            curve: smaller.map(|point| (point.budget(), point.time)).collect(),
            arena_bytes: memory.arena_bytes,
            lower_bound_bytes: memory.lower_bound_bytes,
            persistent_bytes: memory.persistent_bytes,
            peak_stage: memory.peak_stage,
            has_times: times.is_some(),
            stages: memory.stages.iter().map(stage).collect(),
            kernels,
            buffers: buffers.collect(),
            operations: index.operations,
            files: index.files,
        }
    }
}

/// Which colour it gets.
fn kind(buffer: &plan::Buffer) -> &'static str {
    match buffer.lifetime {
        _ if buffer.is_recomputed => "recomputed",
        Lifetime::Scratch => "scratch",
        Lifetime::Output => "output",
        Lifetime::Retained => "retained",
        Lifetime::AwaitsUpdate => "update",
        Lifetime::Saved | Lifetime::Checkpoint => "saved",
        Lifetime::Temporary => phase(buffer.made_by.phase),
    }
}

fn phase(phase: Phase) -> &'static str {
    match phase {
        Phase::Forward => "forward",
        Phase::Backward => "backward",
        Phase::Update => "update",
    }
}

struct Index<'a> {
    plan: &'a Plan,
    numbers: HashMap<Operation, usize>,
    operations: Vec<Operation>,
    files: Vec<File>,
}

impl<'a> Index<'a> {
    fn new(plan: &'a Plan) -> Self {
        let mut index =
            Self { plan, numbers: HashMap::new(), operations: Vec::new(), files: Vec::new() };
        // A step with no kernels still has its source.
        if let Some((name, _)) = &plan.program().source {
            index.file(name);
        }
        index
    }

    fn operation(&mut self, operation: &plan::Operation) -> usize {
        let Location(span) = &operation.location;
        let operation = Operation {
            name: operation.name,
            result: operation.result.clone(),
            phase: phase(operation.phase),
            file: self.file(&span.file),
            line: span.line,
            module: operation.location.module().map(str::to_owned),
        };
        *self.numbers.entry(operation).or_insert_with_key(|operation| {
            self.operations.push(operation.clone());
            self.operations.len() - 1
        })
    }

    fn file(&mut self, name: &std::sync::Arc<str>) -> usize {
        self.files.iter().position(|file| *file.name == **name).unwrap_or_else(|| {
            let lines = self.plan.program().texts.with(|sources| {
                sources.find(name);
                let lines = (1..).map_while(|number| sources.line(name, number));
                lines.map(|line| line.trim_end().to_owned()).collect()
            });
            self.files.push(File { name: name.to_string(), lines });
            self.files.len() - 1
        })
    }
}
