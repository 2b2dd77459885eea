//! Three steps for which PyTorch says "Trying to backward through the graph a second time", and
//! one that it runs without a word. graphc looks at each before it has seen any data.
//!
//!     cargo run --example mistakes

use graphc::options::Backward;
use graphc::{Init, Model, Result, State, Tensor, Warnings, f32s, nn, optim};

const BATCH: [usize; 2] = [32, 8];

fn main() -> Result<()> {
    shared_encoder()?;
    hidden_state()?;
    cached_features()?;
    zeroed_too_early()
}

/// Two losses share an encoder. That needs no flag, but this step promises the opposite.
fn shared_encoder() -> Result<()> {
    let encoder = nn::Linear::new("encoder", 8, 8);
    let head = nn::Linear::new("head", 8, 8);
    let opt = optim::Adam::new("opt", [encoder.params(), head.params()].concat());
    show("two losses share an encoder", |x, y| {
        let code = encoder.forward(x).tanh().named("code");
        opt.zero_grad();
        code.mse_loss(x).backward_with(Backward::new().retain_graph(false));
        head.forward(code).mse_loss(y).backward();
        opt.step();
    })
}

/// A recurrent network keeps its hidden state, history and all.
fn hidden_state() -> Result<()> {
    let cell = nn::Linear::new("cell", 8, 8);
    let hidden = State::new("hidden", BATCH, Init::constant(0.0));
    let opt = optim::Adam::new("opt", cell.params());
    show("a hidden state is carried over", |x, y| {
        let h = (x + cell.forward(hidden.get())).tanh();
        hidden.assign(h);
        opt.zero_grad();
        h.mse_loss(y).backward();
        opt.step();
    })
}

/// Features come from trainable parameters and are cached. Detaching them would stop the learning.
fn cached_features() -> Result<()> {
    let encoder = nn::Linear::new("encoder", 8, 8);
    let head = nn::Linear::new("head", 8, 8);
    let features = State::new("features", BATCH, Init::constant(0.0));
    let opt = optim::Adam::new("opt", [encoder.params(), head.params()].concat());
    show("features are cached", |x, y| {
        opt.zero_grad();
        head.forward(features.get()).mse_loss(y).backward();
        opt.step();
        features.assign(encoder.forward(x));
    })
}

/// The generator's loss leaves a gradient in the critic, and nothing zeroes it in time.
fn zeroed_too_early() -> Result<()> {
    let generator = nn::Linear::new("generator", 8, 8);
    let critic = nn::Linear::new("critic", 8, 1);
    let opt_g = optim::Adam::new("opt_g", generator.params());
    let opt_c = optim::Adam::new("opt_c", critic.params());
    show("each optimizer is zeroed after its step", |noise, real| {
        let fake = generator.forward(noise);
        (critic.forward(fake.detach()) - critic.forward(real)).mean(..).backward();
        opt_c.step();
        opt_c.zero_grad();
        (-critic.forward(fake).mean(..)).backward();
        opt_g.step();
        opt_g.zero_grad();
    })
}

/// Compiles a step from the shapes of its arguments, and prints what is wrong with it.
fn show(title: &str, step: impl Fn(Tensor, Tensor) + Send) -> Result<()> {
    let mut model = Model::builder().warnings(Warnings::Deny);
    let step = model.step(step);
    println!("# {title}\n");
    match model.build()?.compile(step, (f32s(BATCH), f32s(BATCH))) {
        Ok(_) => println!("nothing is wrong\n"),
        Err(error) => error.diagnostics().iter().for_each(|found| println!("{found}\n")),
    }
    Ok(())
}
