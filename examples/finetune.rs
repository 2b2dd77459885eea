//! Fine-tunes an ONNX model as a classifier, with a new head on its first output.
//!
//! ```sh
//! cargo run --release --example finetune -- minilm.onnx reviews.safetensors --classes 2 \
//!     --dim batch_size=8 --dim sequence_length=128 --steps 100 --out tuned.safetensors
//! ```
//!
//! The data has a tensor for each of the model's inputs, and `labels`. Each has one more leading
//! axis, along which the batches lie.

use std::error::Error;
use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use graphc::nn::Module;
use graphc::{Model, Tensor, View, data, nn, onnx, optim};

#[derive(Parser)]
struct Options {
    model: PathBuf,
    data: PathBuf,
    #[arg(long)]
    classes: usize,
    /// Fix a symbolic dimension, as NAME=SIZE
    #[arg(long)]
    dim: Vec<String>,
    /// The ONNX name of the value that the head reads, if that is not the first output
    #[arg(long)]
    features: Option<String>,
    #[arg(long, default_value_t = 10)]
    steps: usize,
    #[arg(long, default_value_t = 1e-3)]
    lr: f64,
    /// Where to write the weights
    #[arg(long)]
    out: Option<PathBuf>,
}

struct Classifier {
    body: nn::Loaded,
    head: nn::Linear,
}

impl Classifier {
    fn forward(&self, inputs: &[Tensor]) -> Tensor {
        let features = self.body.forward(inputs)[0];
        // Of a sequence, the first token stands for the whole.
        let is_sequence = features.shape().len() == 3;
        self.head.forward(if is_sequence { features.select(1, 0) } else { features })
    }
}

impl Module for Classifier {
    fn parts(&self) -> Vec<&dyn Module> {
        vec![&self.body, &self.head]
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let mut importer = options.features.iter().fold(onnx::Importer::new(), onnx::Importer::output);
    for dim in &options.dim {
        let (name, size) = dim.split_once('=').ok_or("--dim takes NAME=SIZE")?;
        importer = importer.dim(name, size.parse()?);
    }
    let imported = importer.read(&options.model)?;
    let width = imported.program().outputs().next().and_then(|(_, ty)| ty.shape().last().copied());
    let head = nn::Linear::new("head", width.ok_or("the features have no axes")?, options.classes);
    let net = Classifier { body: imported.module("body"), head };
    let opt = optim::Sgd::new("opt", net.params()).lr(options.lr).momentum(0.9);

    let mut model = Model::builder();
    let train = model.step(|batch: Vec<Tensor>| {
        let loss = net.forward(&batch[1..]).cross_entropy(batch[0]);
        opt.zero_grad();
        loss.backward();
        opt.step();
        loss
    });
    let mut model = model.build()?;

    let tensors = data::read_safetensors(&options.data)?;
    let mut columns = Vec::new();
    for name in ["labels"].into_iter().chain(imported.program().inputs().map(|(name, _)| name)) {
        let column = tensors.get(name).map(|data| data.view());
        let column = column.filter(|column| matches!(column.shape().first(), Some(1..)));
        columns.push(column.ok_or_else(|| format!("the data has no batches of `{name}`"))?);
    }
    for step in 0..options.steps {
        let batch: Vec<View> = columns.iter().map(|all| all.row(step % all.shape()[0])).collect();
        let start = Instant::now();
        let loss = model.run(train, &batch)?.scalar::<f32>();
        println!("step {step}  loss {loss}  {:.1} ms", start.elapsed().as_secs_f64() * 1e3);
    }
    if let Some(path) = &options.out {
        model.save_weights(path, &net)?;
    }
    Ok(())
}
