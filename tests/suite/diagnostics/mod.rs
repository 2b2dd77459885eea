//! What `check` finds, what it says, and whether its advice works.

mod edits;
mod explain;
mod hostile;
mod messages;
mod retention;
mod several_steps;
mod traced;
mod verdicts;

use graphc::{Diagnostic, Program};

/// Five steps that PyTorch cannot run as they are written.
const POSTED: [(&str, &str); 5] = [
    ("chebnet", include_str!("posted/chebnet.gir")),
    ("ddpg", include_str!("posted/ddpg.gir")),
    ("pinn_wave", include_str!("posted/pinn_wave.gir")),
    ("srgan", include_str!("posted/srgan.gir")),
    ("unrolled_gan", include_str!("posted/unrolled_gan.gir")),
];

/// What the small programs of these tests have in common.
const DECLARATIONS: &str = "graphc 1
input x: f32[4, 4]
param w: f32[4, 4] = constant(1)
param u: f32[4, 4] = constant(1)
state s: f32[4, 4] = constant(0)
state t: f32[4, 4] = constant(0)
state r: f32[4, 4] requires_grad = constant(0)
optim opt_w = sgd([w])
optim opt_u = sgd([u])
";

/// A whole program, from statements that are separated by semicolons.
fn source(body: &str) -> String {
    body.split(';').fold(DECLARATIONS.into(), |text, line| text + line.trim() + "\n")
}

fn diagnose(file: &str, source: &str, eager: bool) -> Vec<Diagnostic> {
    match Program::parse(file, source) {
        Ok(program) if eager => program.check_eager(),
        Ok(program) => program.check(),
        Err(error) => error.diagnostics().to_vec(),
    }
}

fn codes(found: &[Diagnostic]) -> Vec<&'static str> {
    found.iter().map(Diagnostic::code).collect()
}
