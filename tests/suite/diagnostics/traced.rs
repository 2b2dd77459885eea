//! Mistakes in traced Rust.

use graphc::{Init, Model, State, Tensor, Warnings, allow, f32s, nn, optim};

use super::{codes, diagnose, source};

#[test]
fn a_mistake_points_at_the_users_lines_also_through_a_module() {
    let cell = nn::Linear::new("rnn.cell", 4, 4);
    let hidden = State::new("hidden", [2, 4], Init::constant(0.0));
    let opt = optim::Sgd::new("opt", cell.params());
    let mut model = Model::builder();
    let above = line!();
    let train = model.step(|x: Tensor| {
        let h = (x + cell.forward(hidden.get())).tanh();
        hidden.assign(h);
        h.mse_loss(x).backward();
        opt.step();
        opt.zero_grad();
    });
    let error = model.build().unwrap().compile(train, f32s([2, 4])).unwrap_err();

    let [found] = error.diagnostics() else { panic!("{error}") };
    assert_eq!(found.code(), "carried-history");
    assert_eq!((found.location().file(), found.location().line()), (file!(), above + 4));
    let labels: Vec<_> = found.labels().map(|(at, _)| at).collect();
    assert!(labels.iter().all(|at| at.file() == file!()), "{found}");
    assert!(
        labels.iter().any(|at| at.line() == above + 2 && at.module() == Some("rnn.cell")),
        "{found}"
    );
    assert!(labels.iter().any(|at| at.line() == above + 3), "{found}");
    assert!(found.to_string().contains("|         hidden.assign(h);"), "{found}");
}

#[test]
fn a_cloned_target_network_is_the_same_network() {
    let net = nn::Linear::new("net", 4, 4);
    for (target, wanted) in [(net.clone(), 1), (nn::Linear::new("target", 4, 4), 0)] {
        let mut model = Model::builder().warnings(Warnings::Hide);
        let follow = model.step(|| {
            for (own, other) in target.params().iter().zip(net.params()) {
                own.assign(own.get().lerp(other.get(), 0.01));
            }
        });
        let mut model = model.build().unwrap();
        model.run(follow, ()).unwrap();
        assert_eq!(codes(model.warnings()), vec!["shared-target"; wanted]);
    }
}

#[test]
fn a_help_is_spelled_in_rust() {
    let mut model = Model::builder();
    let step = model.step(|x: Tensor| x + x.to(graphc::DType::F64));
    let error = model.build().unwrap().compile(step, f32s([2])).unwrap_err();
    assert!(error.to_string().contains("`x.to(DType::F32)`"), "{error}");
}

#[test]
fn a_variable_cannot_have_a_name_that_its_text_would_read_as_a_number() {
    let bound = State::new("inf", [2], Init::constant(0.0));
    let mut model = Model::builder();
    let step = model.step(|x: Tensor| x + bound.get());
    let error = model.build().unwrap().compile(step, f32s([2])).unwrap_err();
    assert_eq!(codes(error.diagnostics()), ["bad-argument"], "{error}");
    assert!(diagnose("step.gir", &source("output nan = isnan(x)"), false).is_empty());
}

/// The warnings about a training step, while an evaluation step has not been traced yet.
fn warnings(finish: impl Fn(&optim::Sgd, Tensor) + Send + Sync) -> Vec<&'static str> {
    let net = nn::Linear::new("net", 4, 4);
    let opt = optim::Sgd::new("opt", net.params());
    let mut model = Model::builder().warnings(Warnings::Hide);
    let train = model.step(|x: Tensor| finish(&opt, net.forward(x).mse_loss(x)));
    model.step(|x: Tensor| net.forward(x));
    let mut model = model.build().unwrap();
    model.compile(train, f32s([2, 4])).unwrap();
    codes(model.warnings())
}

#[test]
fn a_whole_training_step_is_judged_before_the_others_are_traced() {
    let forgetful = |opt: &optim::Sgd, loss: Tensor| {
        loss.backward();
        opt.step();
    };
    let hasty = |opt: &optim::Sgd, loss: Tensor| {
        loss.backward();
        opt.zero_grad();
        opt.step();
    };
    assert_eq!(warnings(forgetful), ["never-zeroed"]);
    assert_eq!(warnings(hasty), ["no-gradient"]);
    assert!(warnings(|opt, loss| allow("never-zeroed", || forgetful(opt, loss))).is_empty());
}

#[test]
fn half_a_training_step_waits_for_the_others() {
    let gather = |opt: &optim::Sgd, loss: Tensor| {
        loss.backward();
        let _ = optim::clip_grad_norm(opt.params(), 1.0);
    };
    let update = |opt: &optim::Sgd, _: Tensor| {
        opt.step();
        opt.zero_grad();
    };
    assert!(warnings(gather).is_empty());
    assert!(warnings(update).is_empty());
}
