//! What each `backward` keeps for later passes.

use graphc::{Model, Program};

use super::{DECLARATIONS, source};

/// For each `backward`, its kept values: name, bytes, and the statement that they are kept for.
fn kept(body: &str) -> Vec<Vec<(String, usize, u32)>> {
    let mut model = Model::builder();
    let step = model.load(&Program::parse("step.gir", source(body)).unwrap());
    let memory = model.build().unwrap().plan(step, ()).unwrap().memory();
    let first_line = DECLARATIONS.lines().count() as u32 + 1;
    let row = |kept: &graphc::plan::Kept| {
        (kept.name.clone().unwrap_or_default(), kept.bytes, kept.for_pass.line() - first_line)
    };
    memory.retention.iter().map(|pass| pass.kept.iter().map(row).collect()).collect()
}

#[test]
fn a_shared_value_is_kept_for_the_next_pass_that_needs_it() {
    let body = "h = tanh(x @ w); backward(sum(h)); backward(sum(u)); backward(sum(exp(h))); g = grad(sum(h), [w])";
    assert_eq!(kept(body), [vec![("h".into(), 64, 3)], vec![], vec![("h".into(), 64, 4)]]);
}

#[test]
fn passes_that_share_only_inputs_and_parameters_keep_nothing() {
    assert_eq!(kept("h = x @ w + u; backward(sum(h)); backward(sum(tanh(h)))"), [[], []]);
}

#[test]
fn a_view_counts_as_its_tensor_once() {
    let body = "h = w + u; y = sin(h) * transpose(h, 0, 1); backward(sum(y)); backward(sum(y))";
    assert_eq!(kept(body)[0], [("h".into(), 64, 3), (String::new(), 64, 3)]);
}
