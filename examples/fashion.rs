//! A whole training run: a small convolutional network on Fashion-MNIST, with validation, a
//! schedule and checkpoints.
//!
//! Stop it with Ctrl-C and start it again with `--resume`: it ends with the same bits as a run that
//! was never stopped. The learning rate and the order of the batches are functions of the step
//! count, and the checkpoint holds that count.
//!
//! ```sh
//! sudo apt install dataset-fashion-mnist
//! cargo run --release --example fashion
//! ```

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Parser;
use graphc::data::{Batches, Images};
use graphc::ndarray::{ArrayView1, ArrayView4, Axis};
use graphc::nn::{self, Module};
use graphc::optim::{AdamW, Schedule};
use graphc::{Model, Step, Tensor};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};

/// Trains a convolutional network on Fashion-MNIST
#[derive(Parser)]
struct Options {
    /// The folder of IDX files
    #[arg(long, value_name = "DIR", default_value = "/usr/share/datasets/fashion-mnist")]
    data: PathBuf,
    /// Passes over the training images
    #[arg(long, value_name = "N", default_value_t = 3)]
    epochs: usize,
    /// Where the run is saved, after each epoch and on Ctrl-C
    #[arg(long, value_name = "FILE", default_value = "target/fashion.safetensors")]
    checkpoint: PathBuf,
    /// Continue from the checkpoint
    #[arg(long)]
    resume: bool,
}

/// Halves the height and the width of an image.
struct Block {
    conv: nn::Conv2d,
    norm: nn::BatchNorm,
}

impl Block {
    fn new(name: &str, inputs: usize, outputs: usize) -> Self {
        let conv = nn::Conv2d::new(format!("{name}.conv"), inputs, outputs, 3).padding(1).no_bias();
        Self { conv, norm: nn::BatchNorm::new(format!("{name}.norm"), outputs) }
    }

    fn forward(&self, x: Tensor) -> Tensor {
        self.norm.forward(self.conv.forward(x)).max_pool2d(2).relu()
    }
}

impl Module for Block {
    fn parts(&self) -> Vec<&dyn Module> {
        vec![&self.conv, &self.norm]
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let known = Images::read_mnist(&options.data, "train")?;
    let test = Images::read_mnist(&options.data, "t10k")?;
    let kept = known.labels.len() / 12 * 11;
    let (images, validation_images) = known.images.view().split_at(Axis(0), kept);
    let (labels, validation_labels) = known.labels.view().split_at(Axis(0), kept);

    let blocks = [Block::new("block1", 1, 16), Block::new("block2", 16, 32)];
    let head = nn::Mlp::new("head", [32 * 7 * 7, 128, 10]);
    let classify = |images: Tensor| {
        let features = blocks.iter().fold(images, |x, block| block.forward(x));
        head.forward(features.flatten(1).dropout(0.2))
    };
    let opt = AdamW::new("opt", [blocks.params(), head.params()].concat());

    let mut model = Model::builder().seed(0);
    let train = model.step(|images: Tensor, labels: Tensor| {
        let loss = classify(images).cross_entropy(labels);
        opt.zero_grad();
        loss.backward();
        opt.step();
        loss
    });
    // In evaluation mode dropout does nothing, and batch norm uses its running statistics.
    let count_right = model.step(|images: Tensor, labels: Tensor| {
        nn::eval(|| classify(images)).argmax(1).eq(labels).sum(..)
    });
    let mut model = model.build()?;
    if options.resume {
        model.resume(&options.checkpoint)?;
        println!("resuming after step {}", model.runs(train));
    }
    if let Some(folder) = options.checkpoint.parent() {
        std::fs::create_dir_all(folder)?;
    }
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }

    let batches = Batches::new(kept, 64).shuffled(0);
    let (done, steps) = (model.runs(train), options.epochs * batches.per_epoch());
    let schedule = Schedule::one_cycle(4e-3, steps);
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len}  {eta} left  {msg}")?;
    let bar = ProgressBar::new(steps as u64).with_style(style).with_position(done as u64);
    for (step, batch) in (done..steps).zip(batches.starting_at(done)) {
        if interrupted.load(Ordering::Relaxed) {
            bar.finish_and_clear();
            model.save(&options.checkpoint)?;
            println!("stopped after step {step}; continue with --resume");
            return Ok(());
        }
        model.set_lr(&opt, schedule.at(step))?;
        let loss: f32 = model.run(train, (batch.of(&images), batch.of(&labels)))?.scalar();
        bar.set_message(format!("loss {loss:.3}"));
        bar.inc(1);

        if (step + 1) % batches.per_epoch() == 0 {
            let right = accuracy(&mut model, count_right, validation_images, validation_labels)?;
            let epoch = (step + 1) / batches.per_epoch();
            bar.suspend(|| println!("epoch {epoch}/{}  validation {right:.1}%", options.epochs));
            model.save(&options.checkpoint)?;
        }
    }
    bar.finish_and_clear();

    let right = accuracy(&mut model, count_right, test.images.view(), test.labels.view())?;
    println!("accuracy on {} test images: {right:.1}%", test.labels.len());
    Ok(())
}

/// The percentage of the images that the model classifies rightly.
fn accuracy(
    model: &mut Model,
    count_right: Step<(Tensor, Tensor), Tensor>,
    images: ArrayView4<f32>,
    labels: ArrayView1<i64>,
) -> graphc::Result<f64> {
    let mut right = 0.0;
    for batch in Batches::new(labels.len(), 250).epoch(0) {
        right += model.run(count_right, (batch.of(&images), batch.of(&labels)))?.scalar::<f64>();
    }
    Ok(100.0 * right / labels.len() as f64)
}
