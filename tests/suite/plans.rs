//! The kernels and the stages of small models, so that a change to a plan shows in review.

use graphc::plan::Form;
use graphc::{Isa, Model, Program};

const TRAIN: &str = "zero_grad(opt)\nbackward(loss)\nstep(opt)";

/// Each stage, with the arguments and the source of its kernels.
fn stages(model: &str, has_tiny_caches: bool) -> String {
    let builder = Model::builder().threads(2).isa(Isa::Portable);
    let mut builder = if has_tiny_caches { builder.tiny_caches() } else { builder };
    let step =
        builder.load(&Program::parse("plan.gir", format!("graphc 1\n{model}\n{TRAIN}")).unwrap());
    let plan = builder.build().unwrap().plan(step, ()).unwrap();
    let listing = plan.dump(Form::Placed).unwrap();
    let is_shown =
        |line: &&str| ["stage", "k", "  over"].iter().any(|start| line.starts_with(start));
    listing.lines().filter(is_shown).collect::<Vec<_>>().join("\n").replace("\n  over", ", over")
}

#[test]
fn a_dense_network() {
    let model = "input x: f32[256, 64]\nparam a: f32[128, 64]\nparam b: f32[16, 128]
        optim opt = sgd([a, b])\nloss = mean(square(linear(gelu(linear(x, a)), b)))";
    insta::assert_snapshot!(stages(model, false));
}

#[test]
fn two_convolutions() {
    let model = "input x: f32[4, 8, 16, 16]\nparam a: f32[8, 8, 3, 3]\noptim opt = sgd([a])
        loss = mean(square(conv2d(relu(conv2d(x, a, padding=1)), a, padding=1)))";
    insta::assert_snapshot!(stages(model, false));
}

#[test]
fn tiles_for_tiny_caches() {
    let model = "input x: f32[8, 4]\nparam w: f32[64, 4]\noptim opt = sgd([w])
        loss = sum(sin(linear(x, w)))";
    insta::assert_snapshot!(stages(model, true));
}
