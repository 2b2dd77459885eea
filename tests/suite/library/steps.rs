//! Several steps and several shapes in one model.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use graphc::ndarray::{array, s};
use graphc::optim::Sgd;
use graphc::{Init, Program, State, Tensor, View, f32s, i64s, nn};

use super::{Classifier, assert_close, assert_mentions, builder, examples, snapshot};

#[test]
fn evaluation_follows_training_and_changes_nothing() {
    let (net, (x, y)) = (Classifier::new(8), examples(6));
    let (mut model, train, predict) = net.model(0);
    let untrained = model.run(predict, &x).unwrap().to_data();
    model.run(train, (&x, &y)).unwrap();
    assert_ne!(model.get(&net.norm.running_mean).unwrap().as_slice::<f32>(), [0.0; 8]);

    let before = snapshot(&model);
    let trained = model.run(predict, &x).unwrap().to_data();
    assert_ne!(trained, untrained);
    assert_eq!(model.run(predict, &x).unwrap(), trained.view(), "dropout is off");
    let alone = model.run(predict, x.slice(s![..1, ..])).unwrap().row(0).to_data();
    assert_close(&alone, &trained.view().row(0).to_data());
    assert_eq!(snapshot(&model), before);
}

#[test]
fn training_draws_a_new_dropout_mask_in_each_run() {
    let (net, (x, y)) = (Classifier::new(8), examples(6));
    let (mut model, train, _) = net.model(0);
    model.set_lr(&net.opt, 0.0).unwrap();
    let first = model.run(train, (&x, &y)).unwrap().to_data();
    assert_ne!(model.run(train, (&x, &y)).unwrap(), first.view());
}

#[test]
fn each_shape_is_traced_once_until_the_cache_drops_it() {
    let (traces, total) = (AtomicUsize::new(0), State::new("total", [], Init::constant(0.0)));
    let mut model = builder().cache_limit(2);
    let add = model.step(|x: Tensor| {
        traces.fetch_add(1, Relaxed);
        total.assign(total.get() + x.sum(..));
    });
    let mut model = model.build().unwrap();
    for (length, traced) in [(4, 1), (2, 2), (4, 2), (2, 2), (3, 3), (2, 3), (4, 4)] {
        model.run(add, &vec![1f32; length]).unwrap();
        assert_eq!(traces.load(Relaxed), traced, "at length {length}");
    }
    assert_eq!(model.get(&total).unwrap().scalar::<f32>(), 21.0);
}

#[test]
fn rates_and_scalars_change_without_tracing_again() {
    let (traces, scale) = (AtomicUsize::new(0), State::new("scale", [], Init::constant(1.0)));
    let weight = graphc::Param::new("weight", [], Init::constant(0.0));
    let opt = Sgd::new("opt", [weight.clone()]).lr(1.0);
    let mut model = builder();
    let train = model.step(|x: Tensor| {
        traces.fetch_add(1, Relaxed);
        opt.zero_grad();
        (-weight.get() * scale.get() * x).backward();
        opt.step();
        weight.get()
    });
    let mut model = model.build().unwrap();
    assert_eq!(model.run(train, 1f32).unwrap().scalar::<f32>(), 1.0);
    model.set_lr(&opt, 0.5).unwrap();
    assert_eq!(model.run(train, 1f32).unwrap().scalar::<f32>(), 1.5);
    model.set(&scale, 8.0).unwrap();
    assert_eq!(model.run(train, 2f32).unwrap().scalar::<f32>(), 9.5);
    assert_eq!(traces.load(Relaxed), 1);
}

#[test]
fn arguments_may_have_any_layout() {
    let mut model = builder();
    let flatten = model.step(|x: Tensor| x.flatten(0));
    let mut model = model.build().unwrap();
    let x = array![[1i64, 2, 3], [4, 5, 6]];
    assert_eq!(model.run(flatten, x.t()).unwrap().as_slice::<i64>(), [1, 4, 2, 5, 3, 6]);
    assert_eq!(
        model.run(flatten, x.slice(s![..;-1, ..;2])).unwrap().as_slice::<i64>(),
        [4, 6, 1, 3]
    );
    assert_eq!(model.run(flatten, &[true, false]).unwrap().as_slice::<bool>(), [true, false]);
    assert_eq!(model.run(flatten, &[0f32; 0]).unwrap().shape(), [0]);
}

#[test]
fn a_step_takes_and_gives_any_number_of_tensors() {
    let mut model = builder();
    let reverse = model.step(|all: Vec<Tensor>| all.into_iter().rev().collect::<Vec<_>>());
    let mut model = model.build().unwrap();
    let given = [View::new(&[1f32], &[1]), View::new(&[2i64, 3], &[2])];
    let outputs = model.run(reverse, &given).unwrap();
    assert_eq!([outputs.at(1), outputs.at(0)], given);
}

#[test]
fn a_watched_intermediate_can_be_read_after_a_run() {
    let mut model = builder();
    let step = model.step(|x: Tensor| (x * 2).watch("doubled").sum(..));
    let mut model = model.build().unwrap();
    assert!(model.watched("doubled").is_err());
    assert_eq!(model.run(step, &[1f32, 2.0]).unwrap().scalar::<f32>(), 6.0);
    assert_eq!(model.watched("doubled").unwrap().as_slice::<f32>(), [2.0, 4.0]);
    assert_mentions(model.watched("doubeld").unwrap_err(), &["did you mean `doubled`"]);
}

#[test]
fn models_move_to_other_threads_and_run_at_once() {
    let (net, (x, y)) = (Classifier::new(8), examples(6));
    let finish = |(mut model, train, _): (graphc::Model, super::Train, _)| {
        for _ in 0..50 {
            model.run(train, (&x, &y)).unwrap();
        }
        snapshot(&model)
    };
    let alone = finish(net.model(0));
    std::thread::scope(|scope| {
        let running = [0, 0, 1].map(|seed| {
            let mut built = net.model(seed);
            built.0.compile(built.1, (f32s([6, 4]), i64s([6]))).unwrap();
            scope.spawn(|| finish(built))
        });
        let same = running.map(|thread| thread.join().unwrap() == alone);
        assert_eq!(same, [true, true, false]);
    });
}

#[test]
fn an_initial_value_depends_only_on_the_seed_and_the_name() {
    let (first, second) = (nn::Linear::new("first", 3, 3), nn::Linear::new("second", 3, 3));
    let [mut one, mut other] = [(); 2].map(|()| builder().seed(5).build().unwrap());
    let unrelated = one.get(&first.weight).unwrap().to_data();
    assert_eq!(one.get(&second.weight).unwrap(), other.get(&second.weight).unwrap());
    assert_ne!(one.get(&second.weight).unwrap(), unrelated.view());
}

#[test]
fn a_traced_step_printed_and_read_back_gives_the_same_bits() {
    let (net, (x, y)) = (Classifier::new(8), examples(6));
    let attention = nn::MultiheadAttention::new("attention", 4, 2);
    let opt = net.opt.clone().group(attention.params()).lr(0.1 / 3.0).amsgrad(true);
    let mut traced = builder().seed(3);
    let step = traced.step(|x: Tensor, y: Tensor| {
        let x = (x + Tensor::constant(&[0.1f32, -1e-30, 1.0 / 3.0, 7.0]) * x.randn_like())
            .requires_grad();
        let rounded = x.round().with_gradient(x, |gradient| gradient * 0.7);
        let logits = net.forward(attention.forward(x, rounded, x)).named("logits");
        let penalty = logits.sum(..).grad(x).square().mean(..);
        let loss =
            logits.cross_entropy(y) + 0.1 * penalty + graphc::no_grad(|| logits.amax(..)) * penalty;
        opt.zero_grad();
        loss.backward();
        graphc::optim::clip_grad_norm(opt.params(), 0.5);
        opt.step();
        loss
    });
    let mut traced = traced.build().unwrap();

    let text = traced.program(step, (f32s([6, 4]), i64s([6]))).unwrap().to_string();
    let program = Program::parse("printed.gir", &text).unwrap();
    assert_eq!(program.to_string(), text);
    let mut loaded = builder().seed(3);
    let read_back = loaded.load(&program);
    let mut loaded = loaded.build().unwrap();

    let (x, y) = (graphc::Data::from(&x), graphc::Data::from(&y));
    for _ in 0..3 {
        let outputs = loaded.run(read_back, &[("arg0", x.view()), ("arg1", y.view())]).unwrap();
        assert!(outputs.at(0).scalar::<f32>().is_finite());
        assert_eq!(outputs.get("result0").unwrap(), traced.run(step, (&x, &y)).unwrap());
    }
    assert_eq!(snapshot(&loaded), snapshot(&traced));
}

#[test]
fn a_printed_step_keeps_its_lines_and_modules() {
    let layer = nn::Linear::new("net.fc", 4, 2);
    let mut traced = builder();
    let line = line!() + 2;
    let step = traced.step(|x: Tensor, at: Tensor| {
        let hidden = layer.forward(x);
        graphc::allow("stale-gradient", || hidden.index_select(0, at))
    });
    let text =
        traced.build().unwrap().program(step, (f32s([3, 4]), i64s([1]))).unwrap().to_string();
    let [first, second] = [line, line + 1].map(|line| format!("{}:{line}", file!()));
    let comments =
        [format!("# at {first} (in net.fc)"), format!("# allow(stale-gradient) at {second}")];
    assert_mentions(&text, &comments.each_ref().map(String::as_str));
    assert_eq!(Program::format("printed.gir", &text).unwrap(), text);

    let mut loaded = builder();
    let step = loaded.load(&Program::parse("printed.gir", &text).unwrap().with_stand_ins());
    let mut loaded = loaded.build().unwrap();
    assert_mentions(loaded.profile(step, (), 1).unwrap(), &[&format!("(in net.fc, from {first})")]);
    let error = loaded.run(step, &[("arg1", graphc::View::new(&[3i64], &[1]))]).unwrap_err();
    assert_mentions(error, &["at printed.gir:", &format!("(from {second})")]);
}

#[test]
fn tensors_sum_and_multiply_as_iterators() {
    let found = super::evaluate(|| {
        let terms = [1.0, 2.0, 4.0].map(|number| number * Tensor::ones([2]));
        vec![terms.iter().sum(), terms.into_iter().product(), terms[..0].iter().sum()]
    });
    assert_eq!(
        Vec::from_iter(found.iter().map(super::numbers)),
        [vec![7.0; 2], vec![8.0; 2], vec![0.0]]
    );

    let mut model = builder();
    model.step(|| (2..4).map(|length| Tensor::ones([length])).sum::<Tensor>());
    let place = model.build().unwrap_err().diagnostics()[0].location();
    assert_eq!((place.file(), place.line()), (file!(), line!() - 2));
}
