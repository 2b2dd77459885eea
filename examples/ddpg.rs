//! DDPG (Lillicrap et al., 2016) learns to swing a pendulum up and hold it there. The actor and
//! the critic share an encoder, and both of their optimizers update it.
//!
//! The mistake that this invites is to encode the state once and use it for both losses. The
//! critic's update then changes the encoder between the actor's forward and backward passes, which
//! graphc reports as `stale-gradient`. Here the actor's loss encodes the state again.

mod picture;

use std::error::Error;
use std::f32::consts::PI;
use std::path::PathBuf;

use clap::Parser;
use fastrand::Rng;
use graphc::ndarray::{Array2, Array4, aview1};
use graphc::nn::{self, Module};
use graphc::optim::Adam;
use graphc::{Model, Step, Tensor, frozen, no_grad};

const MAX_TORQUE: f64 = 2.0;
const EPISODE: usize = 200;
const BATCH: usize = 128;
const DISCOUNT: f64 = 0.98;
/// The share of a network that its target takes over in each step.
const TRACKING: f64 = 0.01;
const TRIALS: usize = 50;

/// Trains a policy that balances a pendulum
#[derive(Parser)]
struct Options {
    /// Episodes of 200 steps to learn from
    #[arg(long, value_name = "N", default_value_t = 60)]
    episodes: usize,
    /// Where the picture goes
    #[arg(long, value_name = "FILE", default_value = "target/ddpg.png")]
    out: PathBuf,
}

/// Its motor is too weak to lift it, so it has to swing. The angle is 0 at the top.
struct Pendulum {
    angle: f32,
    speed: f32,
}

impl Pendulum {
    fn random(rng: &mut Rng) -> Self {
        Self { angle: PI * (2.0 * rng.f32() - 1.0), speed: 2.0 * rng.f32() - 1.0 }
    }

    fn observe(&self) -> [f32; 3] {
        [self.angle.cos(), self.angle.sin(), self.speed / 4.0]
    }

    /// Advances a twentieth of a second, and gives the reward.
    fn push(&mut self, torque: f32) -> f32 {
        let cost = self.angle.powi(2) + 0.1 * self.speed.powi(2) + 0.001 * torque.powi(2);
        self.speed += (15.0 * self.angle.sin() + 3.0 * torque) * 0.05;
        self.speed = self.speed.clamp(-8.0, 8.0);
        self.angle = (self.angle + self.speed * 0.05 + PI).rem_euclid(2.0 * PI) - PI;
        -cost
    }
}

struct Agent {
    encoder: nn::Mlp,
    actor: nn::Mlp,
    critic: nn::Mlp,
}

impl Agent {
    fn new(name: &str) -> Self {
        Self {
            encoder: nn::Mlp::new(format!("{name}.encoder"), [3, 64, 64]),
            actor: nn::Mlp::new(format!("{name}.actor"), [64, 64, 1]),
            critic: nn::Mlp::new(format!("{name}.critic"), [65, 64, 1]),
        }
    }

    fn encode(&self, state: Tensor) -> Tensor {
        self.encoder.forward(state).relu()
    }

    fn act(&self, state: Tensor) -> Tensor {
        MAX_TORQUE * self.actor.forward(self.encode(state)).tanh()
    }

    fn value(&self, state: Tensor, torque: Tensor) -> Tensor {
        self.critic.forward(Tensor::cat([self.encode(state), torque], -1))
    }

    /// Moves every parameter this share of the way to the other's.
    fn follow(&self, other: &Self, share: f64) {
        for (own, other) in self.params().iter().zip(other.params()) {
            own.assign(own.get().lerp(other.get(), share));
        }
    }
}

impl Module for Agent {
    fn parts(&self) -> Vec<&dyn Module> {
        vec![&self.encoder, &self.actor, &self.critic]
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let (agent, target) = (Agent::new("agent"), Agent::new("target"));
    let critic_opt =
        Adam::new("critic_opt", [agent.critic.params(), agent.encoder.params()].concat()).lr(2e-3);
    let actor_opt = Adam::new("actor_opt", agent.actor.params())
        .lr(1e-3)
        .group(agent.encoder.params())
        .lr(1e-4);

    let mut model = Model::builder().seed(0);
    let copy_to_target = model.step(|| target.follow(&agent, 1.0));
    let act = model.step(|state: Tensor, noise: Tensor| {
        (agent.act(state) + noise * Tensor::randn([1])).clamp(-MAX_TORQUE, MAX_TORQUE)
    });
    let learn = model.step(|moves: Tensor| {
        let [state, torque, reward, next] = moves.split_sizes([3, 1, 1, 3], 1);
        let wanted = no_grad(|| 0.1 * reward + DISCOUNT * target.value(next, target.act(next)));
        critic_opt.zero_grad();
        agent.value(state, torque).mse_loss(wanted).backward();
        critic_opt.step();

        // The actor must raise the value by its torque, not by changing what the critic sees.
        let torque = agent.act(state);
        let value = frozen(critic_opt.params(), || agent.value(state, torque));
        actor_opt.zero_grad();
        (-value.mean(..)).backward();
        actor_opt.step();

        target.follow(&agent, TRACKING);
    });
    let mut model = model.build()?;
    model.run(copy_to_target, ())?;
    let (before, _) = try_out(&mut model, act)?;

    let (mut rng, mut memory) = (Rng::with_seed(0), Vec::<[f32; 8]>::new());
    let mut moves = Array2::zeros((BATCH, 8));
    for episode in 1..=options.episodes {
        let (mut pendulum, mut total) = (Pendulum::random(&mut rng), 0.0);
        for _ in 0..EPISODE {
            let state @ [a, b, c] = pendulum.observe();
            let torque = model.run(act, (&state, 0.4f32))?.scalar();
            let reward = pendulum.push(torque);
            let [x, y, z] = pendulum.observe();
            memory.push([a, b, c, torque, reward, x, y, z]);
            total += reward;

            for mut row in moves.rows_mut() {
                row.assign(&aview1(&memory[rng.usize(..memory.len())]));
            }
            model.run(learn, &moves)?;
        }
        if episode % 5 == 0 {
            println!("episode {episode:3}  return {total:.0}");
        }
    }

    let (after, angles) = try_out(&mut model, act)?;
    let upright =
        angles.iter().filter(|angles| angles[EPISODE - 40..].iter().all(|angle| angle.abs() < 0.3));
    picture::save(&options.out, plot(&angles).view().into_dyn(), 3)?;
    println!("the angle over time is in {}, with upright in the middle", options.out.display());
    println!(
        "upright for the last two seconds in {} of {TRIALS} trials; mean return {after:.0}, and {before:.0} untrained",
        upright.count()
    );
    Ok(())
}

/// The mean return without noise, and the angles of each trial. The starts are always the same.
fn try_out(
    model: &mut Model,
    act: Step<(Tensor, Tensor), Tensor>,
) -> graphc::Result<(f32, Vec<[f32; EPISODE]>)> {
    let (mut rng, mut total, mut trials) = (Rng::with_seed(1), 0.0, vec![[0.0; EPISODE]; TRIALS]);
    for angles in &mut trials {
        let mut pendulum = Pendulum::random(&mut rng);
        for angle in angles {
            *angle = pendulum.angle;
            total += pendulum.push(model.run(act, (&pendulum.observe(), 0f32))?.scalar());
        }
    }
    Ok((total / TRIALS as f32, trials))
}

fn plot(trials: &[[f32; EPISODE]]) -> Array4<f32> {
    let mut panel = Array4::from_elem((1, 1, 101, EPISODE), 0.95);
    for (time, angle) in trials.iter().flat_map(|angles| angles.iter().enumerate()) {
        panel[(0, 0, (50.0 - 50.0 * angle / PI).round() as usize, time)] *= 0.5;
    }
    panel
}
