//! Steps that share variables are checked together.

use graphc::{Model, Program, Warnings};

use super::{codes, source};

/// The codes of the errors, or where there is none, of the warnings.
fn check(bodies: &[&str]) -> Vec<&'static str> {
    let mut model = Model::builder().warnings(Warnings::Hide);
    for (index, body) in bodies.iter().enumerate() {
        model.load(&Program::parse(&format!("step{index}.gir"), source(body)).unwrap());
    }
    match model.build() {
        Ok(model) => codes(model.warnings()),
        Err(error) => codes(error.diagnostics()),
    }
}

#[test]
fn one_step_can_carry_a_history_into_another() {
    let train = "zero_grad(opt_u); backward(sum(s * u)); step(opt_u)";
    assert_eq!(check(&["assign(s, tanh(w))", train]), ["carried-history"]);
    assert_eq!(check(&["assign(s, t)", train, "assign(t, tanh(w))"]), ["carried-history"]);
    assert!(check(&["assign(s, detach(tanh(w)))", train]).is_empty());
}

#[test]
fn one_step_can_gather_gradients_for_another() {
    let (gather, update) =
        ("backward(sum(w))", "clip_grad_norm([w], 1); step(opt_w); zero_grad(opt_w)");
    assert!(check(&[gather, update]).is_empty());
    assert_eq!(check(&[update]), ["late-clip", "no-gradient"]);
    assert_eq!(check(&[gather, "step(opt_w)"]), ["never-zeroed"]);
}

#[test]
fn one_step_can_leave_a_gradient_that_another_mixes_in() {
    let other = "zero_grad(opt_u); backward(sum(w * u)); step(opt_u)";
    assert_eq!(
        check(&["backward(sum(w)); step(opt_w); zero_grad(opt_w)", other]),
        ["mixed-gradients"]
    );
    assert!(check(&["zero_grad(opt_w); backward(sum(w)); step(opt_w)", other]).is_empty());
}
