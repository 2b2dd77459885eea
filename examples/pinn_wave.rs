//! A physics-informed network recovers the hidden wave speed of a square medium from recordings of
//! a wave inside it. One network fits the wave `u(x, y, t)`. Another gives the speed `c(x, y)`, and
//! learns only from the equation `u_tt = c² (u_xx + u_yy)`.
//!
//! The mistake that this invites is a derivative without a history, from a forgotten
//! `create_graph=True` or a stray `detach`: the equation's loss is printed, and trains nothing.
//! Here `grad` can always be differentiated again, and a term that gives no parameter a gradient
//! is reported as `detached-loss`.

mod picture;

use std::error::Error;
use std::f32::consts::PI;
use std::path::PathBuf;

use clap::Parser;
use graphc::data::Batches;
use graphc::ndarray::{Array2, Axis};
use graphc::optim::{Adam, Schedule};
use graphc::{Model, Tensor, nn};

/// The points along each side of the simulated square, which reaches from -1 to 1.
const GRID: usize = 65;
/// Every fourth point in each direction has a sensor.
const SENSOR_SPACING: usize = 4;
/// Time also runs from -1 to 1.
const TICKS: usize = 200;
const BATCH: usize = 256;
const EQUATION_WEIGHT: f64 = 1e-3;

/// Recovers a hidden wave speed with a physics-informed network
#[derive(Parser)]
struct Options {
    /// Training steps
    #[arg(long, value_name = "N", default_value_t = 6000)]
    steps: usize,
    /// Where the picture goes
    #[arg(long, value_name = "FILE", default_value = "target/pinn_wave.png")]
    out: PathBuf,
}

fn coordinate(index: usize) -> f32 {
    2.0 * index as f32 / (GRID - 1) as f32 - 1.0
}

/// A fast patch and a slow one.
fn hidden_speed() -> Array2<f32> {
    Array2::from_shape_fn((GRID, GRID), |(row, column)| {
        let (x, y) = (coordinate(column), coordinate(row));
        let patch = |cx: f32, cy: f32| (-((x - cx).powi(2) + (y - cy).powi(2)) / 0.15).exp();
        1.0 + 0.4 * patch(0.35, 0.3) - 0.3 * patch(-0.35, -0.3)
    })
}

/// Simulates a membrane by finite differences. Each row is a reading: `x`, `y`, `t` and `u`.
fn record(speed: &Array2<f32>) -> Array2<f32> {
    let courant = (GRID - 1) as f32 / TICKS as f32;
    let mut now = Array2::from_shape_fn((GRID, GRID), |(row, column)| {
        let mode = |waves: f32, index| (waves * PI * (coordinate(index) + 1.0) / 2.0).sin();
        mode(1.0, row) * mode(2.0, column) + mode(3.0, row) * mode(1.0, column)
    });
    let (mut before, mut readings) = (now.clone(), Vec::new());
    for tick in 0..TICKS {
        let time = 2.0 * tick as f32 / TICKS as f32 - 1.0;
        let mut next = Array2::zeros((GRID, GRID));
        for ((row, column), &u) in now.indexed_iter() {
            if row % SENSOR_SPACING == 0 && column % SENSOR_SPACING == 0 {
                readings.push([coordinate(column), coordinate(row), time, u]);
            }
            if [row, column].iter().all(|index| (1..GRID - 1).contains(index)) {
                let at = (row, column);
                let around = now[(row - 1, column)]
                    + now[(row + 1, column)]
                    + now[(row, column - 1)]
                    + now[(row, column + 1)];
                next[at] =
                    2.0 * u - before[at] + (speed[at] * courant).powi(2) * (around - 4.0 * u);
            }
        }
        (before, now) = (now, next);
    }
    Array2::from(readings)
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let truth = hidden_speed();
    let readings = record(&truth);

    let wave_net = nn::Mlp::new("wave", [3, 48, 48, 48, 1]).activation(|x| x.sin());
    let speed_net = nn::Mlp::new("speed", [2, 32, 32, 1]).activation(|x| x.tanh());
    let wave = |points: Tensor| wave_net.forward(4.0 * points);
    let speed = |places: Tensor| 1.0 + 0.5 * speed_net.forward(2.0 * places);
    let opt = Adam::new("opt", [wave_net.params(), speed_net.params()].concat());

    let mut model = Model::builder().seed(0);
    let train = model.step(|readings: Tensor| {
        let [sensed, heights] = readings.split_sizes([3, 1], 1);
        let data_loss = wave(sensed).mse_loss(heights);

        // Each output depends on its own point alone, so the gradient of a sum has every slope.
        let points = (2.0 * Tensor::rand([BATCH, 3]) - 1.0).requires_grad();
        let slopes = wave(points).sum(..).grad(points);
        let [u_xx, u_yy, u_tt] =
            [0, 1, 2].map(|axis| slopes.narrow(1, axis, 1).sum(..).grad(points).narrow(1, axis, 1));
        let c = speed(points.narrow(1, 0, 2));
        let equation_loss = u_tt.mse_loss(c.square() * (u_xx + u_yy));

        opt.zero_grad();
        (data_loss + EQUATION_WEIGHT * equation_loss).backward();
        opt.step();
        (data_loss, equation_loss)
    });
    let evaluate = model.step(|| {
        let x = Tensor::linspace(-1.0, 1.0, GRID).expand([GRID, GRID]);
        let found = speed(Tensor::stack([x, x.transpose(0, 1)], 2)).squeeze(2);
        let truth = Tensor::constant(&truth);
        let error = |guess: Tensor| 100.0 * (guess - truth).vector_norm(..) / truth.vector_norm(..);
        let panels = (Tensor::stack([truth, found], 0) - 0.6) / 0.9;
        (error(found), error(truth.mean(..)), panels.unsqueeze(0))
    });
    let mut model = model.build()?;

    let batches = Batches::new(readings.len_of(Axis(0)), BATCH).shuffled(0).drop_last();
    let schedule = Schedule::one_cycle(1e-2, options.steps);
    for (step, batch) in (1..=options.steps).zip(batches.starting_at(0)) {
        model.set_lr(&opt, schedule.at(step - 1))?;
        let (data, equation) = model.run(train, batch.of(&readings))?;
        if step % 500 == 0 {
            println!("step {step:4}  data loss {data:.6}  equation loss {equation:.3}");
        }
    }

    let (error, uniform, panels) = model.run(evaluate, ())?;
    picture::save(&options.out, panels.as_array(), 5)?;
    println!("the hidden and the recovered speed are in {}", options.out.display());
    println!("the speed is off by {error:.1}%, against {uniform:.1}% for its true mean everywhere");
    Ok(())
}
