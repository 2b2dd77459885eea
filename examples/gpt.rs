//! A small GPT learns to add three-digit numbers, one character at a time.
//!
//! The mistake that this invites is to let a position see its own target, through a missing causal
//! mask or targets that are not shifted. The loss then falls to nothing and the model has learned
//! nothing, which no compiler can know. So the score here comes from generating each answer, for
//! sums that were never trained on. Each length of prompt is compiled when it first appears.

use std::error::Error;

use clap::Parser;
use fastrand::Rng;
use graphc::ndarray::{Array2, Axis, concatenate, s};
use graphc::nn::{self, Module};
use graphc::optim::{AdamW, Schedule, clip_grad_norm};
use graphc::options::Attention;
use graphc::{Model, Tensor};

const ALPHABET: &[u8] = b"0123456789+=";
/// `123+989=2111`: the answer has its units first, the order in which digits are worked out.
const LENGTH: usize = 12;
const PROMPT: usize = 8;
const WIDTH: usize = 48;
const BATCH: usize = 64;
const TESTS: usize = 1000;

/// Trains a small transformer to add
#[derive(Parser)]
struct Options {
    /// Training steps
    #[arg(long, value_name = "N", default_value_t = 2000)]
    steps: usize,
}

struct Block {
    name: String,
    norms: [nn::LayerNorm; 2],
    attention: nn::MultiheadAttention,
    mlp: nn::Mlp,
}

impl Block {
    fn new(name: String) -> Self {
        Self {
            norms: [1, 2].map(|number| nn::LayerNorm::new(format!("{name}.norm{number}"), [WIDTH])),
            attention: nn::MultiheadAttention::new(format!("{name}.attention"), WIDTH, 3),
            mlp: nn::Mlp::new(format!("{name}.mlp"), [WIDTH, 4 * WIDTH, WIDTH])
                .activation(|x| x.gelu()),
            name,
        }
    }

    fn forward(&self, mut x: Tensor) -> Tensor {
        let _scope = nn::scope(&self.name);
        let normed = self.norms[0].forward(x);
        x += self.attention.forward_with(normed, normed, normed, Attention::new().is_causal(true));
        x + self.mlp.forward(self.norms[1].forward(x))
    }
}

impl Module for Block {
    fn parts(&self) -> Vec<&dyn Module> {
        vec![&self.norms, &self.attention, &self.mlp]
    }
}

struct Gpt {
    tokens: nn::Embedding,
    positions: nn::Embedding,
    blocks: Vec<Block>,
    norm: nn::LayerNorm,
    head: nn::Linear,
}

impl Gpt {
    fn new(depth: usize) -> Self {
        Self {
            tokens: nn::Embedding::new("tokens", ALPHABET.len(), WIDTH),
            positions: nn::Embedding::new("positions", LENGTH, WIDTH),
            blocks: (0..depth).map(|index| Block::new(format!("blocks.{index}"))).collect(),
            norm: nn::LayerNorm::new("norm", [WIDTH]),
            head: nn::Linear::new("head", WIDTH, ALPHABET.len()),
        }
    }

    /// From `[batch, time]` to the logits of each next character.
    fn forward(&self, text: Tensor) -> Tensor {
        let x = self.tokens.forward(text) + self.positions.forward(Tensor::arange(text.size(1)));
        let x = self.blocks.iter().fold(x, |x, block| block.forward(x));
        self.head.forward(self.norm.forward(x))
    }
}

impl Module for Gpt {
    fn parts(&self) -> Vec<&dyn Module> {
        vec![&self.tokens, &self.positions, &self.blocks, &self.norm, &self.head]
    }
}

/// Random sums as rows of tokens. One pair of numbers in thirteen is held out, in either order.
fn sums(rng: &mut Rng, count: usize, held_out: bool) -> Array2<i64> {
    let pairs = std::iter::repeat_with(|| (rng.i64(0..1000), rng.i64(0..1000)));
    let chosen = pairs.filter(|&(a, b)| ((a.min(b) * 1000 + a.max(b)) % 13 == 0) == held_out);
    let rows = chosen.take(count).map(|(a, b)| {
        let [a, b, sum] =
            [a, b, a + b].map(|number| [1, 10, 100, 1000].map(|unit| number / unit % 10));
        [a[2], a[1], a[0], 10, b[2], b[1], b[0], 11, sum[0], sum[1], sum[2], sum[3]]
    });
    Array2::from(rows.collect::<Vec<_>>())
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let gpt = Gpt::new(2);
    let opt = AdamW::new("opt", gpt.params()).betas((0.9, 0.98)).weight_decay(0.1);

    let mut model = Model::builder().seed(0);
    let train = model.step(|text: Tensor| {
        // Only the answer can be predicted, and each of its characters from the position before.
        let logits =
            gpt.forward(text.narrow(1, 0, LENGTH - 1)).narrow(1, PROMPT - 1, LENGTH - PROMPT);
        let loss = logits.transpose(1, 2).cross_entropy(text.narrow(1, PROMPT, LENGTH - PROMPT));
        opt.zero_grad();
        loss.backward();
        clip_grad_norm(opt.params(), 1.0);
        opt.step();
        loss
    });
    let next = model.step(|text: Tensor| gpt.forward(text).narrow(1, -1, 1).argmax(2));
    let mut model = model.build()?;

    let mut rng = Rng::with_seed(0);
    let schedule = Schedule::one_cycle(5e-3, options.steps);
    for step in 1..=options.steps {
        model.set_lr(&opt, schedule.at(step - 1))?;
        let loss = model.run(train, &sums(&mut rng, BATCH, false))?;
        if step % 250 == 0 {
            println!("step {step:4}  loss {loss:.4}");
        }
    }

    let truth = sums(&mut rng, TESTS, true);
    let mut text = truth.slice(s![.., ..PROMPT]).to_owned();
    while text.ncols() < LENGTH {
        let chosen = model.run(next, &text)?.as_array().into_dimensionality()?;
        text = concatenate(Axis(1), &[text.view(), chosen])?;
    }
    for row in text.outer_iter().take(5) {
        let mut line: Vec<_> =
            row.iter().map(|&token| char::from(ALPHABET[token as usize])).collect();
        line[PROMPT..].reverse();
        println!("{}", String::from_iter(line));
    }
    let right = text.outer_iter().zip(truth.outer_iter()).filter(|(ours, truth)| ours == truth);
    println!("{} of {TESTS} held-out sums are exactly right", right.count());
    Ok(())
}
