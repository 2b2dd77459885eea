//! Trains a classifier of handwritten digits.
//!
//! ```sh
//! cargo run --release --example digits
//! cargo run --release --example digits -- --data /usr/share/datasets/fashion-mnist
//! ```

use std::error::Error;
use std::io::read_to_string;
use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use flate2::read::GzDecoder;
use graphc::data::{Batches, Images};
use graphc::ndarray::{Array1, Array2, Array4, Axis, s};
use graphc::optim::{Adam, Schedule};
use graphc::{DType, Model, Tensor, f32s, i64s, nn};

const BATCH: usize = 64;

/// Trains a classifier on 1,797 handwritten digits, or on images in MNIST's format
#[derive(Parser)]
struct Options {
    /// A folder of IDX files, plain or gzipped, named as MNIST's are
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Passes over the training images [default: 20, or 5 with --data]
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
}

struct Labelled {
    images: Array4<f32>,
    labels: Array1<i64>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let epochs = options.epochs.unwrap_or(if options.data.is_some() { 5 } else { 20 });
    let (training, held_out) = match &options.data {
        Some(folder) => {
            let read = |part| Images::read_mnist(folder, part).map(Labelled::from);
            (read("train")?, read("t10k")?)
        }
        None => digits()?,
    };
    let (count, _, height, width) = training.images.dim();
    let classes = training.labels.iter().max().map_or(1, |&last| last as usize + 1);

    let net = nn::Mlp::new("net", [height * width, 256, 128, classes]);
    let opt = Adam::new("opt", net.params());

    let mut model = Model::builder().seed(0);
    let train = model.step(|images: Tensor, labels: Tensor| {
        let loss = net.forward(images.flatten(1)).cross_entropy(labels);
        opt.zero_grad();
        loss.backward();
        opt.step();
        loss
    });
    let accuracy = model.step(|images: Tensor, labels: Tensor| {
        net.forward(images.flatten(1)).argmax(1).eq(labels).to(DType::F32).mean(..)
    });
    let mut model = model.build()?;

    let plan = model.compile(train, (f32s([BATCH, 1, height, width]), i64s([BATCH])))?;
    println!("{}\n", plan.memory());

    let batches = Batches::new(count, BATCH).shuffled(0);
    let schedule = Schedule::one_cycle(3e-3, epochs * batches.per_epoch());
    let start = Instant::now();
    for epoch in 0..epochs {
        let mut total = 0.0;
        for batch in batches.epoch(epoch) {
            model.set_lr(&opt, schedule.at(model.runs(train)))?;
            let loss =
                model.run(train, (batch.of(&training.images), batch.of(&training.labels)))?;
            total += loss.scalar::<f64>();
        }
        let (loss, seconds) = (total / batches.per_epoch() as f64, start.elapsed().as_secs_f64());
        println!("epoch {:2}/{epochs}  loss {loss:.4}  {seconds:.1} s", epoch + 1);
    }

    let right: f64 = model.run(accuracy, (&held_out.images, &held_out.labels))?.scalar();
    println!("accuracy on {} held-out images: {:.1}%", held_out.labels.len(), 100.0 * right);
    Ok(())
}

/// The UCI digits, credited in `data/README.md`: four fifths to train on, and every fifth one.
fn digits() -> Result<(Labelled, Labelled), Box<dyn Error>> {
    let text = read_to_string(GzDecoder::new(&include_bytes!("data/digits.csv.gz")[..]))?;
    let fields = text.lines().flat_map(|line| line.split(','));
    let numbers = fields.map(str::parse).collect::<Result<Vec<f32>, _>>()?;
    let table = Array2::from_shape_vec((numbers.len() / 65, 65), numbers)?;
    let take = |held_out: bool| -> Result<_, Box<dyn Error>> {
        let rows: Vec<_> = (0..table.nrows()).filter(|row| (row % 5 == 0) == held_out).collect();
        let chosen = table.select(Axis(0), &rows);
        let pixels = &chosen.slice(s![.., ..64]) / 16.0;
        let images = pixels.into_shape_clone((rows.len(), 1, 8, 8))?;
        Ok(Labelled { images, labels: chosen.column(64).mapv(|label| label as i64) })
    };
    Ok((take(false)?, take(true)?))
}

impl From<Images> for Labelled {
    fn from(Images { images, labels, .. }: Images) -> Self {
        Self { images, labels }
    }
}
