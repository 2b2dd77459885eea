//! Checkpoints, and weights from elsewhere.

use std::fs;

use graphc::data::{Batches, read_safetensors, write_safetensors};
use graphc::optim::{Adam, Schedule, Sgd};
use graphc::{ErrorKind, Init, Model, Param, Tensor, View, nn};
use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use super::{Classifier, Train, assert_mentions, builder, examples, snapshot};

fn train_until(net: &Classifier, model: &mut Model, train: Train, steps: usize) {
    let ((x, y), done) = (examples(10), model.runs(train));
    for (step, batch) in (done..steps).zip(Batches::new(10, 4).shuffled(1).starting_at(done)) {
        model.set_lr(&net.opt, Schedule::cosine(0.1, 0.0, 10).at(step)).unwrap();
        model.run(train, (batch.of(&x), batch.of(&y))).unwrap();
    }
}

#[test]
fn a_resumed_run_has_the_bits_of_an_unbroken_one() {
    let (net, folder) = (Classifier::new(8), tempfile::tempdir().unwrap());
    let path = folder.path().join("run.safetensors");
    let (mut unbroken, train, _) = net.model(7);
    train_until(&net, &mut unbroken, train, 4);
    unbroken.save(&path).unwrap();
    train_until(&net, &mut unbroken, train, 8);
    let expected = snapshot(&unbroken);

    let (mut fresh, fresh_train, _) = net.model(99);
    for (model, train) in [(&mut fresh, fresh_train), (&mut unbroken, train)] {
        model.resume(&path).unwrap();
        assert_eq!(model.runs(train), 4);
        train_until(&net, model, train, 8);
        assert_eq!(snapshot(model), expected);
    }
}

#[test]
fn a_checkpoint_between_micro_batches_keeps_their_gradient() {
    let (weight, folder) =
        (Param::new("weight", [], Init::constant(0.0)), tempfile::tempdir().unwrap());
    let (opt, path) = (Sgd::new("opt", [weight.clone()]).lr(1.0), folder.path().join("run"));
    let start = || {
        let mut model = builder();
        let accumulate = model.step(|x: Tensor| (weight.get() * x).backward());
        let apply = model.step(|| {
            opt.step();
            opt.zero_grad();
        });
        (model.build().unwrap(), accumulate, apply)
    };
    let (mut model, accumulate, _) = start();
    model.run(accumulate, 2f32).unwrap();
    model.save(&path).unwrap();

    let (mut model, accumulate, apply) = start();
    model.resume(&path).unwrap();
    model.run(accumulate, 3f32).unwrap();
    model.run(apply, ()).unwrap();
    assert_eq!(model.get(&weight).unwrap().scalar::<f32>(), -5.0);
}

#[test]
fn an_optimizer_resumes_when_its_step_was_added_before_that_of_its_gradients() {
    let (weight, folder) =
        (Param::new("weight", [], Init::constant(0.0)), tempfile::tempdir().unwrap());
    let (opt, path) = (Adam::new("opt", [weight.clone()]), folder.path().join("run"));
    let train = |resumes: bool, inputs: &[f32]| {
        let mut model = builder();
        let apply = model.step(|| {
            opt.step();
            opt.zero_grad();
        });
        let accumulate = model.step(|x: Tensor| (weight.get() * x).backward());
        let mut model = model.build().unwrap();
        if resumes {
            model.resume(&path).unwrap();
        }
        for &x in inputs {
            model.run(apply, ()).unwrap();
            model.run(accumulate, x).unwrap();
        }
        model.save(&path).unwrap();
        snapshot(&model)
    };
    let inputs = [1.0, -3.0, 2.0];
    let unbroken = train(false, &inputs);
    for (before, after) in [1, 2].map(|done| inputs.split_at(done)) {
        train(false, before);
        assert_eq!(train(true, after), unbroken);
    }
}

#[test]
fn variables_that_no_step_has_used_yet_are_resumed() {
    let (net, folder) = (Classifier::new(8), tempfile::tempdir().unwrap());
    let (spare, path) = (Param::new("spare", [], Init::constant(0.0)), folder.path().join("run"));
    let grouped = Sgd::new("grouped", net.head.params()).group([spare.clone()]);
    for steps in [0, 1] {
        let (mut model, train, _) = net.model(0);
        model.set(&net.norm.bias, &[0.5f32; 8]).unwrap();
        model.set(&spare, 2.0).unwrap();
        model.set_lr(&grouped, 0.25).unwrap();
        train_until(&net, &mut model, train, steps);
        model.save(&path).unwrap();

        let (mut resumed, resumed_train, _) = net.model(1);
        resumed.resume(&path).unwrap();
        train_until(&net, &mut model, train, 2);
        train_until(&net, &mut resumed, resumed_train, 2);
        assert_eq!(snapshot(&resumed), snapshot(&model));
    }
}

#[test]
fn a_checkpoint_with_a_layer_that_the_steps_have_lost_is_refused() {
    let [kept, lost] = ["kept", "lost"].map(|name| Param::new(name, [], Init::constant(1.0)));
    let path = tempfile::NamedTempFile::new().unwrap();
    let (mut earlier, mut later) = (builder(), builder());
    earlier.step(|| kept.get() * lost.get());
    later.step(|| kept.get());
    earlier.build().unwrap().save(&path).unwrap();
    assert_mentions(later.build().unwrap().resume(&path).unwrap_err(), &["`lost` is not in"]);
}

#[test]
fn a_checkpoint_of_another_model_loads_nothing() {
    let (narrow, wide, folder) =
        (Classifier::new(2), Classifier::new(8), tempfile::tempdir().unwrap());
    let path = folder.path().join("narrow.safetensors");
    let (mut model, train, _) = narrow.model(0);
    train_until(&narrow, &mut model, train, 1);
    model.save(&path).unwrap();

    let (mut model, train, _) = wide.model(0);
    train_until(&wide, &mut model, train, 2);
    let before = snapshot(&model);
    assert_mentions(
        model.resume(&path).unwrap_err(),
        &["`head.weight` is f32[3, 2]", "nothing was loaded"],
    );
    assert_eq!((snapshot(&model), model.runs(train)), (before, 2));
}

#[test]
fn a_later_version_and_a_plain_file_are_not_resumed() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut model) = (folder.path().join("run"), builder().build().unwrap());
    model.save(&path).unwrap();
    let later =
        fs::read_to_string(&path).unwrap().replace(r#"checkpoint":"1""#, r#"checkpoint":"2""#);
    fs::write(&path, later).unwrap();
    assert_mentions(model.resume(&path).unwrap_err(), &["version 2"]);
    write_safetensors(&path, []).unwrap();
    assert_mentions(model.resume(&path).unwrap_err(), &["not a checkpoint"]);
}

#[test]
fn a_step_count_that_would_overflow_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut model) = (folder.path().join("run"), builder().build().unwrap());
    let progress = format!(r#"{{"seed":0,"steps":[{{"runs":{},"arguments":[]}}]}}"#, u64::MAX);
    let notes = [("graphc.checkpoint".into(), "1".into()), ("graphc.progress".into(), progress)];
    let tensor = TensorView::new(Dtype::U8, vec![1], &[0]).unwrap();
    safetensors::serialize_to_file([("a", tensor)], Some(notes.into()), &path).unwrap();
    assert_mentions(model.resume(&path).unwrap_err(), &["no step can have run"]);
}

#[test]
fn weights_load_from_a_weights_file_and_from_a_checkpoint() {
    let (net, folder) = (Classifier::new(8), tempfile::tempdir().unwrap());
    let [weights, checkpoint] = ["weights", "checkpoint"].map(|name| folder.path().join(name));
    let (mut trained, train, predict) = net.model(0);
    train_until(&net, &mut trained, train, 2);
    trained.save_weights(&weights, &net).unwrap();
    trained.save(&checkpoint).unwrap();
    assert_eq!(read_safetensors(&weights).unwrap().len(), 8);

    let x = examples(3).0;
    let expected = trained.run(predict, &x).unwrap();
    for path in [weights, checkpoint] {
        let (mut model, _, predict) = net.model(1);
        model.load_weights(path, &net).unwrap();
        assert_eq!(model.run(predict, &x).unwrap(), expected);
    }
}

#[test]
fn a_state_dict_loads_in_any_float_type() {
    let (norm, folder) = (nn::BatchNorm::new("", 1), tempfile::tempdir().unwrap());
    let path = folder.path().join("state_dict.safetensors");
    let stored = [
        ("weight", Dtype::F16, &f16::from_f32(1.5).to_le_bytes()[..]),
        ("bias", Dtype::BF16, &bf16::from_f32(-2.5).to_le_bytes()),
        ("running_mean", Dtype::F64, &3.5f64.to_le_bytes()),
        ("running_var", Dtype::F32, &4.5f32.to_le_bytes()),
        ("num_batches_tracked", Dtype::I64, &9i64.to_le_bytes()),
    ];
    let tensors =
        stored.map(|(name, dtype, bytes)| (name, TensorView::new(dtype, vec![1], bytes).unwrap()));
    safetensors::serialize_to_file(tensors, None, &path).unwrap();

    let mut model = builder().build().unwrap();
    model.load_weights(&path, &norm).unwrap();
    let loaded = ["weight", "bias", "running_mean", "running_var"]
        .map(|name| model.get(name).unwrap().as_slice::<f32>()[0]);
    assert_eq!(loaded, [1.5, -2.5, 3.5, 4.5]);
}

#[test]
fn missing_extra_and_misshapen_weights_are_all_named_and_none_is_loaded() {
    let (norm, folder) = (nn::BatchNorm::new("norm", 1), tempfile::tempdir().unwrap());
    let path = folder.path().join("weights.safetensors");
    let (one, two) = (View::new(&[7f32], &[1]), View::new(&[7f32, 7.0], &[2]));
    write_safetensors(
        &path,
        [("norm.weight", one), ("norm.bias", two), ("norm.running_var", one), ("norm.\x1b", one)],
    )
    .unwrap();

    let mut model = builder().build().unwrap();
    let error = model.load_weights(&path, &norm).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Data);
    assert_mentions(
        error,
        &[
            "`norm.running_mean` is missing",
            r"`norm.\u{1b}` is not in the model",
            "`norm.bias` is f32[2]",
        ],
    );
    assert_eq!(model.get(&norm.weight).unwrap().scalar::<f32>(), 1.0);
}
