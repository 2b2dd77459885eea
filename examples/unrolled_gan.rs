//! An unrolled GAN (Metz et al., 2017) learns a ring of eight Gaussians. The generator is trained
//! against the discriminator as it would be after ten more updates, and differentiates through them.
//!
//! The mistake that this invites is to make the inner updates with an optimizer, or to detach
//! their gradients. The step still runs, but the generator no longer sees how the discriminator
//! would answer it. Here the inner weights are plain tensors and `grad` can always be
//! differentiated again, so there is no `create_graph` or `retain_graph` to forget.

mod picture;

use std::error::Error;
use std::f64::consts::TAU;
use std::path::PathBuf;

use clap::Parser;
use graphc::ndarray::{Array4, ArrayViewD};
use graphc::optim::{Adam, Schedule};
use graphc::{DType, Model, Param, Tensor, nn};

const MODES: usize = 8;
const RADIUS: f64 = 2.0;
const SPREAD: f64 = 0.05;
const NOISE: usize = 16;
const BATCH: usize = 128;
const INNER_RATE: f64 = 0.02;
const SAMPLES: usize = 4000;
const PIXELS: usize = 160;

/// Trains an unrolled GAN on a ring of Gaussians
#[derive(Parser)]
struct Options {
    /// Inner updates of the discriminator; 0 gives an ordinary GAN, which collapses
    #[arg(long, value_name = "N", default_value_t = 10)]
    unroll: usize,
    /// Training steps
    #[arg(long, value_name = "N", default_value_t = 4000)]
    steps: usize,
    /// Where the picture goes
    #[arg(long, value_name = "FILE", default_value = "target/unrolled_gan.png")]
    out: PathBuf,
}

fn centres() -> Tensor {
    let angles = Tensor::arange(MODES).to(DType::F32) * (TAU / MODES as f64);
    Tensor::stack([angles.cos(), angles.sin()], 1) * RADIUS
}

fn real_points(count: usize) -> Tensor {
    let modes = Tensor::randint(0, MODES as i64, [count]);
    centres().index_select(0, modes) + Tensor::randn([count, 2]) * SPREAD
}

/// It takes the discriminator's weights and biases, so that it can be given updated ones.
fn discriminator_loss(weights: &[Tensor], real: Tensor, fake: Tensor) -> Tensor {
    let mut x = Tensor::cat([real, fake], 0);
    for (index, layer) in weights.chunks(2).enumerate() {
        x = if index == 0 { x } else { x.leaky_relu(0.2) }.linear(layer[0], Some(layer[1]));
    }
    let truth = Tensor::cat([Tensor::ones([BATCH, 1]), Tensor::zeros([BATCH, 1])], 0);
    x.binary_cross_entropy_with_logits(truth)
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let generator = nn::Mlp::new("generator", [NOISE, 64, 64, 2]);
    let discriminator = nn::Mlp::new("discriminator", [2, 64, 64, 1]).params();
    let generator_opt = Adam::new("generator_opt", generator.params()).betas((0.5, 0.999));
    let discriminator_opt = Adam::new("discriminator_opt", &*discriminator).betas((0.5, 0.999));
    let generate = |count: usize| generator.forward(Tensor::randn([count, NOISE]));

    let mut model = Model::builder().seed(0);
    let train = model.step(|| {
        let (real, fake) = (real_points(BATCH), generate(BATCH));
        let current = || discriminator.iter().map(Param::get).collect::<Vec<_>>();

        let loss = discriminator_loss(&current(), real, fake.detach());
        discriminator_opt.zero_grad();
        loss.backward();
        discriminator_opt.step();

        let mut weights = current();
        for _ in 0..options.unroll {
            let gradients = discriminator_loss(&weights, real, fake).grad(&weights);
            for (weight, gradient) in weights.iter_mut().zip(gradients) {
                *weight -= gradient * INNER_RATE;
            }
        }
        generator_opt.zero_grad();
        (-discriminator_loss(&weights, real, fake)).backward();
        generator_opt.step();
        loss
    });
    let sample = model.step(|| {
        let fake = generate(SAMPLES);
        let distances = (fake.unsqueeze(1) - centres()).vector_norm(2);
        let shares = distances.lt(3.0 * SPREAD).to(DType::F32).mean(0);
        let covered = shares.gt(0.25 / MODES as f64).sum(..);
        (covered, shares.sum(..), Tensor::stack([real_points(SAMPLES), fake], 0))
    });
    let mut model = model.build()?;

    let schedule = Schedule::cosine(2e-3, 1e-5, options.steps);
    for step in 1..=options.steps {
        model.set_lr(&generator_opt, schedule.at(step))?;
        model.set_lr(&discriminator_opt, 0.3 * schedule.at(step))?;
        let loss: f32 = model.run(train, ())?.scalar();
        if step % 500 == 0 {
            let covered = model.run(sample, ())?.0;
            println!("step {step:4}  discriminator's loss {loss:.3}  modes {covered}");
        }
    }

    let (covered, near, points) = model.run(sample, ())?;
    picture::save(&options.out, scatter(points.as_array()).view().into_dyn(), 2)?;
    println!("real and generated points are in {}", options.out.display());
    println!(
        "{covered} of {MODES} modes have at least a quarter of their share; \
         {:.0}% of the points lie within three deviations of a mode",
        100.0 * near.scalar::<f32>()
    );
    Ok(())
}

/// One panel for each of `[sets, points, 2]`, darker where points are denser.
fn scatter(sets: ArrayViewD<f32>) -> Array4<f32> {
    let pixel = |at: f32| ((f64::from(at) / (2.6 * RADIUS) + 0.5) * PIXELS as f64) as usize;
    let mut panels = Array4::from_elem((1, sets.shape()[0], PIXELS, PIXELS), 0.95);
    for (panel, points) in sets.outer_iter().enumerate() {
        for point in points.outer_iter() {
            if let Some(grey) = panels.get_mut((0, panel, pixel(point[1]), pixel(point[0]))) {
                *grey *= 0.7;
            }
        }
    }
    panels
}
