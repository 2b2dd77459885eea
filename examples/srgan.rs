//! SRGAN (Ledig et al., 2017) learns to enlarge pictures of discs and boxes four times.
//!
//! Both losses use one pass of the discriminator over the enlarged pictures. In PyTorch the second
//! `backward` finds that pass freed. With `retain_graph=True` it finds the discriminator's weights
//! changed by the update, and if that is moved, each loss leaks its gradient into the other
//! network. Here the compiler keeps what the second pass needs, each `backward` names the
//! parameters that it is for, and leaving that out is reported as `mixed-gradients`.

mod picture;

use std::error::Error;
use std::path::PathBuf;

use clap::Parser;
use graphc::nn::{self, Module};
use graphc::optim::{Adam, Schedule};
use graphc::options::Backward;
use graphc::{Model, Tensor};

const SIZE: usize = 32;
const SCALE: usize = 4;
const WIDTH: usize = 32;
const BATCH: usize = 16;
const ADVERSARIAL_WEIGHT: f64 = 1e-3;

/// Trains a network that enlarges pictures
#[derive(Parser)]
struct Options {
    /// Training steps
    #[arg(long, value_name = "N", default_value_t = 2000)]
    steps: usize,
    /// Where the picture goes
    #[arg(long, value_name = "FILE", default_value = "target/srgan.png")]
    out: PathBuf,
}

/// New pictures in each run: two boxes and two discs, of random places, sizes and greys.
fn pictures(count: usize) -> Tensor {
    let x = Tensor::linspace(0.0, 1.0, SIZE);
    let y = x.unsqueeze(1);
    let random = || Tensor::rand([count, 1, 1, 1]);
    let mut picture = random().expand([count, 1, SIZE, SIZE]);
    for is_box in [true, false, true, false] {
        let (dx, dy) = ((x - random()).abs(), (y - random()).abs());
        let distance = if is_box { dx.maximum(dy) } else { (dx * dx + dy * dy).sqrt() };
        let depth = (0.12 + 0.2 * random() - distance) * SIZE;
        picture = picture.lerp(random(), (depth + 0.5).clamp(0, 1));
    }
    picture
}

struct Generator {
    first: nn::Conv2d,
    blocks: Vec<[nn::Conv2d; 2]>,
    last: nn::Conv2d,
}

impl Generator {
    fn new() -> Self {
        let conv = |name: &str, inputs, outputs| {
            nn::Conv2d::new(format!("generator.{name}"), inputs, outputs, 3).padding(1)
        };
        let block =
            |index| [0, 1].map(|half| conv(&format!("blocks.{index}.{half}"), WIDTH, WIDTH));
        Self {
            first: conv("first", 1, WIDTH),
            blocks: (0..2).map(block).collect(),
            last: conv("last", WIDTH, SCALE * SCALE),
        }
    }

    fn forward(&self, small: Tensor) -> Tensor {
        let mut x = self.first.forward(4.0 * small - 2.0);
        for [inner, outer] in &self.blocks {
            x += outer.forward(inner.forward(x).leaky_relu(0.2));
        }
        small.interpolate(SIZE) + 0.25 * self.last.forward(x).pixel_shuffle(SCALE)
    }
}

impl Module for Generator {
    fn parts(&self) -> Vec<&dyn Module> {
        vec![&self.first, &self.blocks, &self.last]
    }
}

/// The peak signal-to-noise ratio, in decibels.
fn psnr(enlarged: Tensor, truth: Tensor) -> Tensor {
    -10.0 * enlarged.clamp(0, 1).mse_loss(truth).log10()
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::parse();
    let generator = Generator::new();
    let discriminator = [
        nn::Conv2d::new("discriminator.0", 1, 16, 4).stride(2).padding(1),
        nn::Conv2d::new("discriminator.1", 16, 16, 4).stride(2).padding(1),
        nn::Conv2d::new("discriminator.2", 16, 1, 3),
    ];
    let judge = |picture: Tensor| {
        let [first, second, last] = &discriminator;
        last.forward(second.forward(first.forward(picture).leaky_relu(0.2)).leaky_relu(0.2))
    };
    let generator_opt = Adam::new("generator_opt", generator.params());
    let discriminator_opt = Adam::new("discriminator_opt", discriminator.params());

    let mut model = Model::builder().seed(0);
    let train = model.step(|| {
        let truth = pictures(BATCH);
        let enlarged = generator.forward(truth.avg_pool2d(SCALE));
        let (real, fake) = (judge(truth), judge(enlarged));

        let discriminator_loss = (-real).softplus().mean(..) + fake.softplus().mean(..);
        let pixel_loss = enlarged.mse_loss(truth);
        let generator_loss = pixel_loss + ADVERSARIAL_WEIGHT * (-fake).softplus().mean(..);

        discriminator_opt.zero_grad();
        discriminator_loss.backward_with(Backward::new().inputs(&discriminator.params()));
        generator_opt.zero_grad();
        generator_loss.backward_with(Backward::new().inputs(&generator.params()));
        discriminator_opt.step();
        generator_opt.step();
        (pixel_loss, discriminator_loss)
    });
    let evaluate = model.step(|| {
        let truth = pictures(256);
        let small = truth.avg_pool2d(SCALE);
        let (bilinear, enlarged) =
            (small.interpolate_bilinear(SIZE, false), generator.forward(small));
        let panels = Tensor::cat([small.interpolate(SIZE), bilinear, enlarged, truth], 1);
        (psnr(enlarged, truth), psnr(bilinear, truth), panels.narrow(0, 0, 6).transpose(0, 1))
    });
    let mut model = model.build()?;

    let schedule = Schedule::one_cycle(3e-3, options.steps);
    for step in 1..=options.steps {
        model.set_lr(&generator_opt, schedule.at(step - 1))?;
        let (pixels, discriminator) = model.run(train, ())?;
        if step % 200 == 0 {
            println!(
                "step {step:4}  pixel loss {pixels:.5}  discriminator's loss {discriminator:.3}"
            );
        }
    }

    let (ours, bilinear, panels) = model.run(evaluate, ())?;
    picture::save(&options.out, panels.as_array(), 4)?;
    println!("the rows of {} are: input, bilinear, generated, true", options.out.display());
    println!(
        "PSNR on 256 new pictures: {ours:.1} dB, against {bilinear:.1} dB for bilinear enlargement"
    );
    Ok(())
}
