//! The commands that time a step: `bench` and `profile`.

use std::time::{Duration, Instant};

use crate::View;
use clap::Args;
use serde_json::{Value, json};

use super::console;
use super::data::{Files, Inputs};
use super::failure::Outcome;
use super::options::{Compiling, Input, Loaded};

const WARM_UP: Duration = Duration::from_millis(300);
const MEASURED: Duration = Duration::from_millis(1200);
const LEAST_STEPS: usize = 5;
const MOST_STEPS: usize = 100_000;

/// Time the compiling of a step, and its median warm run
#[derive(Args)]
#[command(after_help = "Example:\n  graphc bench step.gir --threads 4 --json")]
pub struct Bench {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    files: Files,
    /// How many steps to time [default: about a second's worth]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    steps: Option<u32>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compiling: Compiling,
}

/// Warms a step up, and says how many runs fill the time for measuring.
fn warm_up((model, step): &mut Loaded, batch: &[(&str, View)]) -> Outcome<usize> {
    let (start, mut runs) = (Instant::now(), 0);
    while runs < 2 || start.elapsed() < WARM_UP {
        model.run(*step, batch)?;
        runs += 1;
    }
    Ok((MEASURED.div_duration_f64(start.elapsed() / runs) as usize).clamp(LEAST_STEPS, MOST_STEPS))
}

impl Bench {
    pub fn perform(self) -> Outcome {
        let start = Instant::now();
        let program = self.input.program()?;
        let (mut loaded, inputs) = self.files.load_for_timing(&program, &self.compiling)?;
        let batch = inputs.first_batch();
        loaded.0.compile(loaded.1, ())?;
        let compile_ms = start.elapsed().as_secs_f64() * 1e3;

        let filling = warm_up(&mut loaded, &batch)?;
        let ((mut model, step), mut times) = (loaded, Vec::new());
        for _ in 0..self.steps.map_or(filling, |steps| steps as usize) {
            let start = Instant::now();
            model.run(step, &batch)?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        times.sort_by(f64::total_cmp);
        let (step_ms, fastest, steps) = (times[times.len() / 2], times[0], times.len());
        match self.json {
            true => console::print(
                json!({ "step_ms": step_ms, "compile_ms": compile_ms, "fastest_ms": fastest, "steps": steps }),
            ),
            false => console::print(format_args!(
                "step     {step_ms:.3} ms (median of {steps}; fastest {fastest:.3} ms)\ncompile  {compile_ms:.1} ms"
            )),
        }
    }
}

/// Show where a step's time goes, by kernel and by source line
#[derive(Args)]
#[command(after_help = "Example:\n  graphc profile step.gir --all")]
pub struct Profile {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    files: Files,
    /// List every kernel and line, not only the slowest
    #[arg(long)]
    all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compiling: Compiling,
}

/// More runs than this only cost memory.
const MOST_PROFILED: usize = 200;

pub fn profile(loaded: &mut Loaded, inputs: &Inputs) -> Outcome<crate::plan::Profile> {
    let batch = inputs.first_batch();
    let runs = warm_up(loaded, &batch)?.min(MOST_PROFILED);
    Ok(loaded.0.profile(loaded.1, &batch, runs)?)
}

impl Profile {
    pub fn perform(self) -> Outcome {
        let program = self.input.program()?;
        let (mut loaded, inputs) = self.files.load_for_timing(&program, &self.compiling)?;
        let profile = profile(&mut loaded, &inputs)?;
        if !self.json {
            return if self.all {
                console::print(format_args!("{profile:#}"))
            } else {
                console::print(profile)
            };
        }
        let kernels = profile.kernels.iter().map(|kernel| {
            json!({
                "kernel": kernel.summary,
                "operation": kernel.operation.name,
                "line": kernel.operation.location.line(),
                "stage": kernel.stage,
                "ms": kernel.time.as_secs_f64() * 1e3,
                "flops": kernel.flops,
                "bytes": kernel.bytes,
            })
        });
        console::print(json!({
            "step_ms": profile.step.as_secs_f64() * 1e3,
            "peak_gflops": profile.peak_flops / 1e9,
            "peak_gbps": profile.peak_bandwidth / 1e9,
            "kernels": kernels.collect::<Value>(),
        }))
    }
}
