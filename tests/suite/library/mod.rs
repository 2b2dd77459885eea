//! The Rust API, as a training script uses it.

mod checkpoints;
mod distributions;
mod failures;
mod files;
mod func;
mod gradients;
mod initialisers;
mod layers;
mod lbfgs;
mod methods;
mod modules;
mod optimizers;
mod selections;
mod sizes;
mod steps;

use std::collections::BTreeMap;

use graphc::ndarray::{Array1, Array2};
use graphc::nn::{self, Module};
use graphc::optim::Adam;
use graphc::{Builder, Data, Model, Step, Tensor, Warnings};

/// One in which a warning fails the test.
fn builder<'a>() -> Builder<'a> {
    Model::builder().warnings(Warnings::Deny)
}

/// What a step without arguments gives in its first run.
#[track_caller]
fn evaluate(step: impl Fn() -> Vec<Tensor> + Send) -> Vec<Data> {
    let mut model = builder();
    let step = model.step(step);
    let mut model = model.build().unwrap();
    model.run(step, ()).unwrap().iter().map(|(_, view)| view.to_data()).collect()
}

/// What PyTorch gave, as `tests/fixtures/pytorch/record_library.py` recorded it.
fn recorded() -> BTreeMap<String, Data> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/pytorch/library.safetensors");
    graphc::data::read_safetensors(path).unwrap()
}

fn numbers(data: &Data) -> Vec<f64> {
    data.view().to_array::<f64>().into_iter().collect()
}

#[track_caller]
fn assert_close(found: &Data, expected: &Data) {
    assert_eq!(found.view().ty(), expected.view().ty());
    let is_close = |(a, b): (f64, f64)| (a - b).abs() <= 1e-5 * b.abs().max(1.0);
    assert!(
        numbers(found).into_iter().zip(numbers(expected)).all(is_close),
        "{found:?} is not {expected:?}"
    );
}

#[track_caller]
fn assert_mentions(error: impl ToString, parts: &[&str]) {
    let text = error.to_string();
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in: {text}");
    }
}

fn snapshot(model: &Model) -> BTreeMap<String, Data> {
    model.variables().map(|(name, view)| (name.to_owned(), view.to_data())).collect()
}

/// Rows of four features, each with one of three classes.
fn examples(count: usize) -> (Array2<f32>, Array1<i64>) {
    let feature = |(row, column)| ((row * 4 + column) as f32 * 1.7).sin();
    (Array2::from_shape_fn((count, 4), feature), Array1::from_shape_fn(count, |row| row as i64 % 3))
}

/// Has every kind of variable: parameters, running statistics, random and optimizer state.
struct Classifier {
    hidden: nn::Linear,
    norm: nn::BatchNorm,
    head: nn::Linear,
    opt: Adam,
}

type Train = Step<(Tensor, Tensor), Tensor>;
type Predict = Step<(Tensor,), Tensor>;

impl Classifier {
    fn new(width: usize) -> Self {
        let (hidden, head) =
            (nn::Linear::new("hidden", 4, width), nn::Linear::new("head", width, 3));
        let norm = nn::BatchNorm::new("norm", width);
        let opt = Adam::new("opt", [hidden.params(), norm.params(), head.params()].concat());
        Self { hidden, norm, head, opt }
    }

    fn forward(&self, x: Tensor) -> Tensor {
        self.head.forward(self.norm.forward(self.hidden.forward(x)).relu().dropout(0.25))
    }

    fn model(&self, seed: u64) -> (Model<'_>, Train, Predict) {
        let mut model = builder().seed(seed);
        let train = model.step(|x: Tensor, y: Tensor| {
            let loss = self.forward(x).cross_entropy(y);
            self.opt.zero_grad();
            loss.backward();
            self.opt.step();
            loss
        });
        let predict = model.step(|x: Tensor| nn::eval(|| self.forward(x)));
        (model.build().unwrap(), train, predict)
    }
}

impl Module for Classifier {
    fn parts(&self) -> Vec<&dyn Module> {
        vec![&self.hidden, &self.norm, &self.head]
    }
}
