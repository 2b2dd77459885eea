//! Runs that fail, and what they leave.

use graphc::optim::Sgd;
use graphc::{ErrorKind, Init, Param, Tensor, f32s};

use super::{Classifier, assert_mentions, builder, examples, snapshot};

#[test]
fn a_class_out_of_range_is_named_and_changes_no_variable() {
    let (net, (x, y)) = (Classifier::new(8), examples(6));
    let (mut model, train, _) = net.model(0);
    model.run(train, (&x, &y)).unwrap();
    let before = snapshot(&model);
    for class in [3, -1, i64::MAX, i64::MIN] {
        let error = model.run(train, (&x, &[0, 1, 2, 0, class, 1])).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Run);
        assert_mentions(error, &["cross_entropy", "library/mod.rs:", &format!("index {class}")]);
        assert_eq!(snapshot(&model), before);
    }
    assert_eq!(model.runs(train), 1);
    model.run(train, (&x, &y)).unwrap();
}

#[test]
fn an_index_computed_after_the_update_still_leaves_the_variables_whole() {
    let weight = Param::new("weight", [], Init::constant(0.0));
    let opt = Sgd::new("opt", [weight.clone()]).lr(1.0);
    let mut model = builder();
    let train = model.step(|table: Tensor| {
        opt.zero_grad();
        (-weight.get()).backward();
        opt.step();
        table.index_select(0, weight.get().to(graphc::DType::I64).unsqueeze(0))
    });
    let mut model = model.build().unwrap();
    assert_eq!(model.run(train, &[5f32, 6.0]).unwrap().scalar::<f32>(), 6.0);
    assert_mentions(model.run(train, &[5f32, 6.0]).unwrap_err(), &["index 2", "0..2"]);
    assert_eq!(model.get(&weight).unwrap().scalar::<f32>(), 1.0);
}

#[test]
fn stopping_at_nan_names_the_line_forward_and_backward() {
    let weight = Param::new("weight", [], Init::constant(1.0));
    let opt = Sgd::new("opt", [weight.clone()]);
    let mut model = builder().stop_at_nan(true);
    let place = format!("failures.rs:{}", line!() + 2);
    let train = model.step(|x: Tensor| {
        let root = (weight.get() * x).sqrt();
        opt.zero_grad();
        (root + 1).backward();
        opt.step();
    });
    let mut model = model.build().unwrap();
    let forward = model.run(train, -1f32).unwrap_err().to_string();
    assert!(forward.starts_with("`sqrt` at"), "{forward}");
    assert_mentions(forward, &[&place, "NaN"]);
    assert_mentions(
        model.run(train, 0f32).unwrap_err(),
        &["the gradient of `sqrt`", &place, "inf"],
    );
    assert_eq!(model.get(&weight).unwrap().scalar::<f32>(), 1.0);
    model.run(train, 1f32).unwrap();
}

#[test]
fn an_infinity_may_be_allowed_until_it_reaches_a_parameter() {
    let weight = Param::new("weight", [], Init::constant(1.0));
    let opt = Sgd::new("opt", [weight.clone()]);
    for allows in [false, true] {
        let mut model = builder().stop_at_nan(true).allow_infinity(allows);
        let masked = model.step(|x: Tensor| x.gt(0).if_else(x.log(), 0));
        let train = model.step(|x: Tensor| {
            opt.zero_grad();
            (weight.get() * x.reciprocal()).backward();
            opt.step();
        });
        let mut model = model.build().unwrap();
        assert_eq!(model.run(masked, 0f32).is_ok(), allows);
        assert_mentions(model.run(masked, -1f32).unwrap_err(), &["`log`", "NaN"]);
        assert_mentions(
            model.run(train, 0f32).unwrap_err(),
            &[if allows { "`step`" } else { "`reciprocal`" }, "inf"],
        );
    }
}

#[test]
fn a_shape_that_does_not_fit_leaves_the_model_usable() {
    let (net, (x, y)) = (Classifier::new(8), examples(6));
    let (mut model, train, predict) = net.model(0);
    let error = model.compile(predict, f32s([6, 5])).unwrap_err();
    assert_eq!(error.diagnostics()[0].location().module(), Some("hidden"));
    assert_mentions(error, &["f32[6, 5]", "f32[8, 4]"]);
    model.run(train, (&x, &y)).unwrap();
}

#[test]
fn a_step_of_another_model_is_refused() {
    let net = Classifier::new(8);
    let ((mut model, ..), (_, _, foreign)) = (net.model(0), net.model(0));
    assert_eq!(model.run(foreign, &examples(2).0).unwrap_err().kind(), ErrorKind::Usage);
}

#[test]
fn setting_a_variable_checks_its_name_and_type() {
    let net = Classifier::new(8);
    let (mut model, ..) = net.model(0);
    assert_mentions(
        model.set(&net.head.weight, &[1f32]).unwrap_err(),
        &["head.weight", "f32[3, 8]", "f32[1]"],
    );
    assert_mentions(model.get("head.wieght").unwrap_err(), &["did you mean `head.weight`"]);
}

#[test]
fn too_many_pieces_are_a_mistake() {
    let mut model = builder();
    let step = model.step(|x: Tensor| x.unbind(0)[0] + x.split(1, 0)[0]);
    let error = model.build().unwrap().plan(step, f32s([1 << 40])).unwrap_err();
    assert_eq!(error.diagnostics()[0].code(), "limit");
}

#[test]
fn a_tensor_from_outside_cannot_lend_its_shape_to_a_draw() {
    let outside = Tensor::ones([3]);
    let mut model = builder();
    model.step(move || outside.randn_like());
    assert_mentions(model.build().unwrap_err(), &["outside any step"]);
}
