//! What averaging gradients adds to a step. Start it with `mpirun`; any arguments are `.gir` files.

use std::time::Instant;

use graphc::{Job, Model, Program, Result};
use graphc_compiler::memory::Bytes;

const ROUNDS: usize = 10;
const RUNS: usize = 10;

fn main() -> Result<()> {
    let job = Job::join()?;
    if job.rank() == 0 {
        println!("{:<32} {:>10} {:>10} {:>10}", "fastest run, ms", "alone", "in the job", "added");
    }
    for bytes in [4, 64 << 10, 1 << 20, 16 << 20] {
        let text = format!(
            "graphc 1\nparam w: f32[{}] = constant(1)\noptim opt = sgd([w], lr=0.001)
             zero_grad(opt)\nbackward(sum(w * w))\nstep(opt)",
            bytes / 4
        );
        let name = format!("{} of gradients", Bytes(bytes));
        compare(&job, &name, &Program::parse("decay.gir", text)?)?;
    }
    for file in std::env::args().filter(|argument| argument.ends_with(".gir")) {
        compare(&job, &file, &Program::read(&file)?)?;
    }
    Ok(())
}

/// The two take turns, and every rank is busy in both, so that they meet the same machine.
/// The fastest run is the one that other processes disturbed least.
fn compare(job: &Job, name: &str, program: &Program) -> Result<()> {
    let mut models = Vec::new();
    for builder in [Model::builder(), Model::builder().data_parallel(job)] {
        let mut builder = builder.threads(1);
        let step = builder.load(program);
        models.push((builder.build()?, step, f64::INFINITY));
    }
    for _ in 0..ROUNDS {
        for (model, step, fastest) in &mut models {
            for _ in 0..RUNS {
                let start = Instant::now();
                model.run(*step, ())?;
                *fastest = fastest.min(start.elapsed().as_secs_f64() * 1e3);
            }
        }
    }
    let (alone, together) = (models[0].2, models[1].2);
    if job.rank() == 0 {
        println!("{name:<32} {alone:>10.3} {together:>10.3} {:>10.3}", together - alone);
    }
    Ok(())
}
