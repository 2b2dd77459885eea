//! Full-waveform inversion finds the speed of sound in the ground from what its edges hear. Each step
//! simulates eight shots by finite differences, compares their echoes with the recorded ones, and
//! sends the gradient back through every tick of the simulation.
//!
//! The ticks are a `scan`, so they are compiled once. The backward pass needs the wave at each tick,
//! and `--budget` has it keep only some and simulate the others again.

mod picture;

use std::error::Error;
use std::f64::consts::PI;
use std::path::PathBuf;

use clap::Parser;
use graphc::optim::Adam;
use graphc::{Init, Model, Param, Tensor};

/// The cells along each side. Speeds are in cells a tick.
const GRID: usize = 64;
const TICKS: usize = 400;
/// The cells at each edge that absorb the wave. Sources and receivers stand just inside them.
const SPONGE: usize = 8;
const BACKGROUND: f64 = 0.4;
/// Of the source, in cycles a tick.
const FREQUENCY: f64 = 0.03;
/// The row and the column of each shot.
const SHOTS: [[i32; 2]; 8] =
    [[9, 20], [9, 43], [54, 20], [54, 43], [20, 9], [43, 9], [20, 54], [43, 54]];

/// Recovers a hidden speed of sound by differentiating through a wave's simulation
#[derive(Parser)]
struct Options {
    /// Training steps
    #[arg(long, value_name = "N", default_value_t = 150)]
    steps: usize,
    /// A cap on the step's working memory
    #[arg(long, value_name = "MIB")]
    budget: Option<usize>,
    /// Where the picture goes
    #[arg(long, value_name = "FILE", default_value = "target/seismic.png")]
    out: PathBuf,
}

/// The row and the column of each cell.
fn cells() -> (Tensor, Tensor) {
    let column = Tensor::linspace(0.0, (GRID - 1) as f64, GRID).expand([GRID, GRID]);
    (column.transpose(0, 1), column)
}

fn squared_distance([row, column]: [i32; 2]) -> Tensor {
    let (y, x) = cells();
    (y - row).square() + (x - column).square()
}

/// A fast disc and a slow one.
fn hidden_speed() -> Tensor {
    let disc = |centre, radius: f64| ((radius - squared_distance(centre).sqrt()) * 2.0).sigmoid();
    BACKGROUND + 0.05 * disc([26, 25], 8.0) - 0.05 * disc([39, 40], 6.0)
}

/// What four lines of receivers hear of each shot, at each tick.
fn simulate(speed: Tensor) -> Tensor {
    let (y, x) = cells();
    let middle = (GRID - 1) as f64 / 2.0;
    let depth = ((y - middle).abs().maximum((x - middle).abs()) - middle + SPONGE).relu();
    let damping = (-0.003 * depth.square()).exp();
    let sources = Tensor::stack(SHOTS.map(|shot| (-squared_distance(shot)).exp()), 0);
    let phase = (Tensor::linspace(0.0, (TICKS - 1) as f64, TICKS) * FREQUENCY - 1.2) * PI;
    let ricker = (1.0 - 2.0 * phase.square()) * (-phase.square()).exp();

    let (still, stiffness) = (sources.zeros_like(), speed.square());
    let (_, heard) = graphc::scan((still, still), ricker, |(now, before), push| {
        let padded = now.pad([1, 1, 1, 1]);
        let shifted = |row, column| padded.narrow(1, row, GRID).narrow(2, column, GRID);
        let bend = shifted(0, 1) + shifted(2, 1) + shifted(1, 0) + shifted(1, 2) - 4.0 * now;
        let next = damping * (2.0 * now - damping * before + stiffness * bend + push * sources);
        let lines = [SPONGE, GRID - 1 - SPONGE].map(|at| [next.select(1, at), next.select(2, at)]);
        ((next, now), Tensor::cat(lines.as_flattened(), 1))
    });
    heard
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let speed = Param::new("speed", [GRID, GRID], Init::constant(BACKGROUND));
    let opt = Adam::new("opt", [speed.clone()]).lr(1.5e-3).eps(1e-3);

    let mut model = Model::builder().budget(options.budget.map_or(usize::MAX, |mib| mib << 20));
    let record = model.step(|| simulate(hidden_speed()));
    let train = model.step(|recorded: Tensor| {
        let misfit = simulate(speed.get()).mse_loss(recorded) / recorded.square().mean(..);
        opt.zero_grad();
        misfit.backward();
        opt.step();
        misfit
    });
    let evaluate = model.step(|| {
        let (truth, found) = (hidden_speed() - BACKGROUND, speed.get() - BACKGROUND);
        let error = 100.0 * (found - truth).vector_norm(..) / truth.vector_norm(..);
        (error, (Tensor::stack([truth, found], 0) / 0.14 + 0.5).unsqueeze(0))
    });
    let mut model = model.build()?;

    let recorded = model.run(record, ())?.to_data();
    let arena = model.compile(train, recorded.view().ty())?.memory().arena_bytes;
    println!("a step takes {:.1} MiB", arena as f64 / f64::from(1 << 20));
    for step in 1..=options.steps {
        let misfit = model.run(train, &recorded)?;
        if step == 1 || step % 25 == 0 {
            println!("step {step:3}  misfit {misfit:.6}");
        }
    }

    let (error, panels) = model.run(evaluate, ())?;
    picture::save(&options.out, panels.as_array(), 5)?;
    println!("the hidden and the recovered speed are in {}", options.out.display());
    println!("the two discs are recovered with an error of {error:.1}%");
    Ok(())
}
