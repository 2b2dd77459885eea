//! Scans, against the unrolled programs that they stand for.

mod caches;
mod layers;
mod mistakes;
mod random;
mod running;
mod vmap;

use graphc::ndarray::ArrayD;
use graphc::{Builder, ErrorKind, Program, Warnings};

type Outputs = Vec<(String, ArrayD<f64>)>;

#[track_caller]
fn program(text: &str) -> Program {
    Program::parse("loop.gir", format!("graphc 1\n{text}"))
        .unwrap_or_else(|error| panic!("{error}"))
}

/// The outputs of a program's first run.
fn run(builder: Builder<'_>, program: &Program) -> Result<Outputs, String> {
    let mut builder = builder.warnings(Warnings::Hide);
    let step = builder.load(program);
    let mut model = builder.build().map_err(|error| error.to_string())?;
    let outputs = model.run(step, &[]).map_err(|error| error.to_string())?;
    Ok(outputs.iter().map(|(name, view)| (name.to_owned(), view.to_array())).collect())
}

fn plan_within(builder: Builder<'_>, program: &Program) -> graphc::Result<usize> {
    let mut builder = builder.warnings(Warnings::Hide);
    let step = builder.load(program);
    Ok(builder.build()?.plan(step, ())?.memory().arena_bytes)
}

fn arena(builder: Builder<'_>, program: &Program) -> usize {
    plan_within(builder, program).unwrap()
}

/// What the refusal of a budget offers.
fn smallest_arena(builder: Builder<'_>, program: &Program) -> usize {
    let error = plan_within(builder.budget(1), program).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Memory, "{error}");
    let text = error.to_string();
    let offer = text.lines().next().and_then(|line| line.rsplit_once('(')?.1.split(' ').next());
    offer.unwrap().parse().unwrap()
}

/// Of programs in `f64`.
fn agree(how: &str, found: &Outputs, wanted: &Outputs) -> Result<(), String> {
    assert_eq!(found.len(), wanted.len());
    for ((name, found), (_, wanted)) in found.iter().zip(wanted) {
        let scale = wanted.iter().fold(1.0, |most, value| value.abs().max(most));
        let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-9 * scale;
        if found.shape() != wanted.shape() || !found.iter().zip(wanted).all(is_close) {
            return Err(format!("{how}: `{name}` is\n{found}\nand should be\n{wanted}"));
        }
    }
    Ok(())
}
