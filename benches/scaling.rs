//! Predicts the speed on more threads than this machine has:
//! `cargo bench --bench scaling [-- [--stages] FILE.gir..]`.
//!
//! It runs the plan for many threads on one, a task at a time. The critical path is the longest task
//! of each stage, and a barrier after each stage that has several. Real threads also share the
//! memory's bandwidth and the last cache, which this cannot see.

use std::path::PathBuf;

use graphc::{Program, hosted};
use graphc_compiler::form::Stages;
use graphc_compiler::{Isa, Target, emit, lower, pipeline};
use graphc_ir::graph::SlotKind;
use graphc_runtime::{Buffer, Executable, Pool, Source};

const THREADS: [usize; 3] = [1, 16, 64];
/// The seconds that threads take to meet, for each doubling of their number.
const BARRIER: f64 = 0.9e-6;
const RUNS: usize = 4;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

struct Timed {
    stages: Stages,
    executable: Executable,
    /// The least seconds that each task has taken.
    tasks: Vec<f64>,
}

impl Timed {
    /// The seconds of each stage's longest task with its barrier, and of all its tasks.
    fn stage_times(&self) -> impl Iterator<Item = (f64, f64)> {
        let mut times = self.tasks.iter().copied();
        self.stages.stages.iter().map(move |stage| {
            let own: Vec<f64> = times.by_ref().take(stage.tasks.len()).collect();
            let longest = own.iter().copied().fold(0.0, f64::max);
            (longest + BARRIER * (own.len() as f64).log2(), own.iter().sum())
        })
    }

    fn critical_path(&self) -> f64 {
        self.stage_times().map(|(path, _)| path).sum()
    }

    fn print_worst_stages(&self, threads: usize) {
        let mut all: Vec<_> = self.stages.stages.iter().zip(self.stage_times()).collect();
        let lost = |(path, work): (f64, f64)| path - work / threads as f64;
        all.sort_by(|a, b| lost(b.1).total_cmp(&lost(a.1)));
        let work: f64 = self.tasks.iter().sum();
        println!(
            "  on {threads}: {:.2} ms of work, {:.2} on the path",
            work * 1e3,
            self.critical_path() * 1e3
        );
        for (stage, times) in all.into_iter().take(8) {
            let kernels = self.stages.kernels[stage.kernels.clone()].iter().take(4);
            let kernels: Vec<_> = kernels.map(|kernel| kernel.summary()).collect();
            println!(
                "  {:.3} ms lost in {} tasks: {}",
                lost(times) * 1e3,
                stage.tasks.len(),
                kernels.join("; ")
            );
        }
    }
}

fn measure(program: &Program) -> Outcome<Vec<Timed>> {
    let lower::Lowered { graph, slots, .. } = hosted::lower(program, &lower::Options::default())?;
    let mut values = Vec::new();
    for (slot, info) in graph.slots.iter().zip(&slots) {
        let mut buffer = Buffer::zeroed(slot.ty.bytes())?;
        info.init
            .iter()
            .for_each(|init| init.draw_into(&slot.ty, 0, &slot.name, 2, buffer.bytes_mut()));
        values.push(buffer);
    }
    let is_input = |slot: usize| graph.slots[slot].kind == SlotKind::Input;
    let inputs: Vec<Buffer> = (values.iter_mut().enumerate())
        .map(|(slot, value)| if is_input(slot) { std::mem::take(value) } else { Buffer::default() })
        .collect();
    let mut all = Vec::new();
    for threads in THREADS {
        let target = Target::new(Isa::detect(), threads);
        let planned = pipeline::plan(graph.clone(), &pipeline::Options::new(target))?;
        let image = emit::image(&planned.graph, &planned.plan, target)?.one_task_at_a_time();
        let tasks = vec![f64::INFINITY; image.tables().stages.len()];
        all.push(Timed { stages: planned.plan.stages, executable: image.load()?, tasks });
    }
    let arena_bytes = all.iter().map(|timed| timed.executable.arena_bytes()).max();
    let (mut arena, mut pool) = (Buffer::zeroed(arena_bytes.unwrap_or(0))?, Pool::new(1)?);
    for turn in 0..RUNS * THREADS.len() {
        let Timed { executable, tasks, .. } = &mut all[turn % THREADS.len()];
        let source = |slot| {
            if is_input(slot) {
                Source::Input(inputs[slot].bytes())
            } else {
                Source::Variable(slot)
            }
        };
        let timings = executable.profile(&mut pool, &mut arena, &mut values, source)?;
        for (least, time) in tasks.iter_mut().zip(timings.stages) {
            *least = least.min(time.as_secs_f64());
        }
    }
    Ok(all)
}

fn main() -> Outcome<()> {
    let words = || std::env::args().skip(1);
    let mut files: Vec<PathBuf> =
        words().filter(|word| !word.starts_with('-')).map(Into::into).collect();
    if files.is_empty() {
        for folder in ["large", "workloads"] {
            let entries =
                std::fs::read_dir(format!("{}/benches/{folder}", env!("CARGO_MANIFEST_DIR")))?;
            let mut own = entries.map(|entry| Ok(entry?.path())).collect::<Outcome<Vec<_>>>()?;
            own.sort();
            files.extend(own);
        }
    }
    println!("| step | ms on one thread | predicted speed-up on 16 | on 64 |\n|---|--:|--:|--:|");
    for file in files {
        let all = measure(&Program::parse(&file.to_string_lossy(), std::fs::read(&file)?)?)?;
        let [one, some, many] = [0, 1, 2].map(|index| all[index].critical_path());
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        println!("| `{name}` | {:.1} | {:.1} | {:.1} |", one * 1e3, one / some, one / many);
        if words().any(|word| word == "--stages") {
            all[1].print_worst_stages(THREADS[1]);
        }
    }
    Ok(())
}
