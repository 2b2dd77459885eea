//! Optimizers across steps: rates, groups, accumulation and schedules.

use graphc::ndarray::s;
use graphc::optim::{self, Adam, AdamW, Optimizer, RmsProp, Schedule, Sgd};
use graphc::{Init, Model, Param, Tensor, nn};

use super::{assert_close, builder, evaluate, examples, numbers};

fn scalar(name: &str, value: f64) -> Param {
    Param::new(name, [], Init::constant(value))
}

fn value(model: &mut Model, param: &Param) -> f32 {
    model.get(param).unwrap().scalar()
}

#[test]
fn steps_run_at_different_rates() {
    let (critic, generator) = (scalar("critic", 0.0), scalar("generator", 1.0));
    let critic_opt = Sgd::new("critic_opt", [critic.clone()]).lr(1.0);
    let generator_opt = Sgd::new("generator_opt", [generator.clone()]).lr(0.5);
    let descend = |opt: &Optimizer| {
        opt.zero_grad();
        (-critic.get() * generator.get()).backward();
        opt.step();
    };
    let mut model = builder();
    let train_critic = model.step(|| descend(&critic_opt));
    let train_generator = model.step(|| descend(&generator_opt));
    let mut model = model.build().unwrap();
    for expected in [[5.0, 3.5], [22.5, 14.75]] {
        (0..5).for_each(|_| model.run(train_critic, ()).unwrap());
        model.run(train_generator, ()).unwrap();
        assert_eq!([&critic, &generator].map(|param| value(&mut model, param)), expected);
    }
    assert_eq!((model.runs(train_critic), model.runs(train_generator)), (10, 2));
}

#[test]
fn gradients_accumulated_over_micro_batches_equal_those_of_the_whole_batch() {
    let (net, (x, y)) = (nn::Mlp::new("net", [4, 5, 3]), examples(6));
    let opt = Sgd::new("opt", net.params()).lr(0.1).momentum(0.9);
    let train = |pieces: &[usize]| {
        let mut model = builder();
        let accumulate = model.step(|x: Tensor, y: Tensor| {
            (net.forward(x).cross_entropy(y) * x.size(0) / 6).backward();
        });
        let apply = model.step(|| {
            opt.step();
            opt.zero_grad();
        });
        let mut model = model.build().unwrap();
        for _ in 0..3 {
            for ends in pieces.windows(2) {
                let rows = ends[0]..ends[1];
                model.run(accumulate, (x.slice(s![rows.clone(), ..]), y.slice(s![rows]))).unwrap();
            }
            model.run(apply, ()).unwrap();
        }
        model.get(&net.layers[0].weight).unwrap().to_data()
    };
    let whole = train(&[0, 6]);
    assert_close(&train(&[0, 2, 4, 5, 6]), &whole);
    assert_ne!(train(&[]), whole, "with no gradient there is no update");
}

#[test]
fn a_step_that_is_traced_late_finds_the_gradient_that_another_applied() {
    let weight = Param::new("weight", [], Init::constant(1.0));
    let opt = Sgd::new("opt", [weight.clone()]);
    for reads in [true, false] {
        let mut model = builder();
        let train = model.step(|x: Tensor| {
            opt.zero_grad();
            (weight.get() * x).backward();
            opt.step();
        });
        let later = model.step(|x: Tensor| if reads { weight.grad() * x } else { x });
        let mut model = model.build().unwrap();
        model.run(train, 3f32).unwrap();
        assert_eq!(model.run(later, 2f32).unwrap().scalar::<f32>(), if reads { 6.0 } else { 2.0 });
        // Once it is known that nothing reads the gradient, it is dropped.
        model.run(train, 3f32).unwrap();
        assert_eq!(model.variables().any(|(name, _)| name == "weight/grad"), reads);
    }
}

#[test]
fn groups_have_their_own_rates_and_what_no_optimizer_has_stays() {
    let [fast, slow, fixed] = ["fast", "slow", "fixed"].map(|name| scalar(name, 0.0));
    let opt = Sgd::new("opt", [fast.clone()]).lr(4.0).group([slow.clone()]).lr(1.0).maximize(true);
    let mut model = builder();
    let train = model.step(|| {
        opt.zero_grad();
        (fast.get() + slow.get() + fixed.get()).backward();
        opt.step();
        Tensor::stack([fast.get(), slow.get(), fixed.get()], 0)
    });
    let mut model = model.build().unwrap();
    assert_eq!(model.run(train, ()).unwrap().as_slice::<f32>(), [-4.0, 1.0, 0.0]);
    model.set_lr(&opt, 2.0).unwrap();
    assert_eq!(model.run(train, ()).unwrap().as_slice::<f32>(), [-6.0, 1.5, 0.0]);
    model.set_group_lr(&opt, 1, 10.0).unwrap();
    assert_eq!(model.run(train, ()).unwrap().as_slice::<f32>(), [-8.0, 11.5, 0.0]);
    assert!(model.set_group_lr(&opt, 2, 1.0).is_err() && model.set_lr(&opt, f64::NAN).is_err());
}

#[test]
fn every_optimizer_with_every_option_finds_a_minimum() {
    let [a, b, c, d, e] = ["a", "b", "c", "d", "e"].map(|name| [scalar(name, 0.0)]);
    let optimizers: [Optimizer; 5] = [
        Sgd::new("sgd", a).lr(0.05).momentum(0.5).dampening(0.1).weight_decay(1e-4).into(),
        Sgd::new("nesterov", b).lr(0.05).momentum(0.5).nesterov(true).into(),
        Adam::new("adam", c)
            .lr(0.05)
            .betas((0.8, 0.9))
            .eps(1e-6)
            .weight_decay(1e-4)
            .amsgrad(true)
            .into(),
        AdamW::new("adamw", d)
            .lr(0.05)
            .betas((0.8, 0.99))
            .eps(1e-6)
            .weight_decay(1e-4)
            .amsgrad(true)
            .into(),
        RmsProp::new("rmsprop", e)
            .alpha(0.999)
            .eps(1e-6)
            .weight_decay(1e-4)
            .momentum(0.5)
            .centered(true)
            .into(),
    ];
    let mut model = builder();
    let train = model.step(|| {
        for opt in &optimizers {
            opt.zero_grad();
            (opt.params()[0].get() - 1).square().backward();
            opt.step();
        }
    });
    let mut model = model.build().unwrap();
    (0..200).for_each(|_| model.run(train, ()).unwrap());
    for param in optimizers.iter().flat_map(Optimizer::params) {
        assert!((value(&mut model, &param) - 1.0).abs() < 1e-2, "{}", param.name());
    }
}

#[test]
fn accumulators_can_be_set_clipped_and_emptied() {
    let params = [Param::new("weight", [2], Init::constant(0.0))];
    let [weight] = &params;
    let opt = Sgd::new("opt", params.clone()).lr(1.0);
    let found = evaluate(|| {
        weight.set_grad(Tensor::constant(&[3f32, -12.0]));
        optim::clip_grad_value(&params, 4.0);
        let norm = optim::clip_grad_norm(&params, 2.5);
        opt.step();
        optim::zero_grad(&params);
        vec![Tensor::cat([norm.unsqueeze(0), weight.get(), weight.grad()], 0)]
    });
    let expected = evaluate(|| vec![Tensor::constant(&[5f32, -1.5, 2.0, 0.0, 0.0])]);
    assert_close(&found[0], &expected[0]);
    assert_eq!(numbers(&found[0])[3..], [0.0, 0.0]);
}

#[test]
fn schedules_have_their_shapes() {
    let cases = [
        (Schedule::constant(2.0), [2.0, 2.0, 2.0, 2.0, 2.0]),
        (Schedule::step(8.0, 2, 0.5), [8.0, 8.0, 4.0, 4.0, 2.0]),
        (Schedule::multi_step(8.0, [1, 4], 0.5), [8.0, 4.0, 4.0, 4.0, 2.0]),
        (Schedule::exponential(8.0, 0.5), [8.0, 4.0, 2.0, 1.0, 0.5]),
        (Schedule::linear(3.0, 0.0, 3), [3.0, 2.0, 1.0, 0.0, 0.0]),
        (Schedule::cosine(4.0, 0.0, 3), [4.0, 3.0, 1.0, 0.0, 0.0]),
        (Schedule::linear(4.0, 0.0, 2).warmup(2), [2.0, 4.0, 4.0, 2.0, 0.0]),
    ];
    for (schedule, rates) in cases {
        let is_right = |(step, rate): (usize, &f64)| (schedule.at(step) - rate).abs() < 1e-12;
        assert!(rates.iter().enumerate().all(is_right), "{schedule:?}");
    }
    let cycle = Schedule::one_cycle(25.0, 10);
    assert_eq!([0, 2, 9, 100].map(|step| cycle.at(step)), [1.0, 25.0, 1e-4, 1e-4]);
}
