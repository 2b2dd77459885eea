//! What a scan does when it runs, and what it costs.

use graphc::options::Scan;
use graphc::{Model, Program, Tensor, scan, scan_with};

use super::{agree, arena, program, run, smallest_arena};

/// A damped wave on a line, and the gradient of where it ends.
fn wave(rounds: usize) -> Program {
    program(&format!(
        "param speed: f64[256] = uniform(0.1, 0.2)
        input start: f64[256] = normal(0, 1)
        input source: f64[{rounds}] = normal(0, 1)
        now, before, push = scan([start, start], [source])
            bend = roll(now, 1, 0) + roll(now, -1, 0) - 2 * now
            next = 1.99 * now - 0.995 * before + speed * bend + push * rand([256], dtype=f64)
        now, before, heard = end_scan([next, now], [select(next, 0, 9)])
        slope = grad(mean(square(now)) + mean(square(heard)), [speed])
        output slope = slope"
    ))
}

#[test]
fn a_longer_loop_has_no_more_kernels() {
    let listing = |rounds| {
        let mut model = Model::builder().threads(1);
        let step = model.load(&wave(rounds));
        model.build().unwrap().plan(step, ()).unwrap().dump(graphc::plan::Form::Placed).unwrap()
    };
    let kernels = |rounds| listing(rounds).matches("  # ").count();
    assert_eq!(kernels(100), kernels(1_000_000));
    assert!(listing(100).contains("body 1: 100 rounds in reverse"), "{}", listing(100));
}

#[test]
fn a_budget_keeps_a_root_of_the_rounds_and_draws_the_same_numbers() {
    // The second length is a prime, so its last segment is short.
    for rounds in [4096, 4099] {
        let (wave, builder) = (wave(rounds), || Model::builder().threads(1));
        let (whole, wanted) = (arena(builder(), &wave), run(builder(), &wave).unwrap());
        assert!(whole > rounds * 256 * 8);
        let least = smallest_arena(builder(), &wave);
        assert!(least < whole / 30, "{least} of {whole}");
        for budget in [whole / 10, least] {
            assert!(arena(builder().budget(budget), &wave) <= budget);
            agree("under a budget", &run(builder().budget(budget), &wave).unwrap(), &wanted)
                .unwrap();
        }
    }
}

#[test]
fn each_round_and_each_run_draws_afresh() {
    let rounds = |count| Scan::new().length(count);
    let draws = || {
        let inner = || scan_with((), (), rounds(3), |(), ()| ((), Tensor::rand([2]))).1;
        scan_with((), (), rounds(4), |(), ()| ((), inner())).1
    };
    let [compiled, interpreted] = [false, true].map(|interpret| {
        let mut model = Model::builder().interpret(interpret);
        let step = model.step(draws);
        let mut model = model.build().unwrap();
        [(); 3].map(|()| model.run(step, ()).unwrap().as_slice::<f32>().to_vec()).concat()
    });
    assert_eq!(compiled, interpreted);
    let distinct: std::collections::HashSet<_> = compiled.iter().map(|x| x.to_bits()).collect();
    assert_eq!(distinct.len(), 3 * 4 * 3 * 2);
}

#[test]
fn a_length_that_is_a_tensor_skips_the_other_rounds_without_compiling_again() {
    let mut model = Model::builder();
    let step = model.step(|xs: Tensor, length: Tensor| {
        let options = Scan::new().length(length).reverse(true);
        let (total, sums) = scan_with(Tensor::zeros(()), xs, options, |sum, x| (sum + x, sum + x));
        Tensor::cat([total.unsqueeze(0), sums], 0)
    });
    let mut model = model.build().unwrap();
    let xs = &[1.0_f32, 2.0, 4.0, f32::NAN][..];
    assert_eq!(model.run(step, (xs, 3_i64)).unwrap().as_slice::<f32>(), [7.0, 7.0, 6.0, 4.0, 0.0]);
    assert_eq!(model.run(step, (xs, 1_i64)).unwrap().as_slice::<f32>(), [1.0, 1.0, 0.0, 0.0, 0.0]);
    assert_eq!(model.run(step, (xs, 0_i64)).unwrap().as_slice::<f32>(), [0.0; 5]);
    for wrong in [-1_i64, 5] {
        let error = model.run(step, (xs, wrong)).unwrap_err().to_string();
        assert!(error.contains("a length that is negative or above its bound"), "{error}");
    }
}

#[test]
fn the_first_bad_index_of_any_round_fails_the_step_and_changes_nothing() {
    let text = "input ids: i64[4, 2] = values([0, 1, 2, -7, 9, 0, 1, 1])
        input length: i64[] = constant(LENGTH)
        param table: f32[3, 2] = constant(1)
        state seen: f32[2, 2] = constant(0)
        total, id = scan([seen], [ids], length=length)
        total = end_scan([total + embedding(id, table)])
        assign(seen, total)";
    for interpret in [false, true] {
        let outcome = |length| {
            let mut model = Model::builder().interpret(interpret);
            let step = model.load(&program(&text.replace("LENGTH", length)));
            let mut model = model.build().unwrap();
            let error = model.run(step, &[]).err().map(|error| error.to_string());
            (error, model.get("seen").unwrap().as_slice::<f32>()[0])
        };
        assert_eq!(outcome("1"), (None, 1.0));
        let (error, seen) = outcome("4");
        assert!(
            error.as_ref().unwrap().contains("`embedding` at loop.gir:7 was given the index -7"),
            "{error:?}"
        );
        assert_eq!(seen, 0.0);
    }
}

#[test]
fn stopping_at_nan_names_the_operation_of_the_earliest_round() {
    let falling = program(
        "x = scan([full([2], 2.5)], length=9)
            y = x * 1
            root = sqrt(y)
        x = end_scan([root * root - 1])
        output x = x",
    );
    let error = run(Model::builder().stop_at_nan(true), &falling).unwrap_err();
    assert!(error.contains("`sqrt` at loop.gir:4 gives NaN"), "{error}");
}

#[test]
fn no_rounds_and_empty_tensors_are_ordinary() {
    let empty = program(
        "param w: f64[2] = constant(3)
        h, x = scan([w], [zeros([0, 2], dtype=f64)])
        h, ys = end_scan([h * x], [h])
        k, nothing = scan([h, zeros([0])], length=2)
        k, nothing, more = end_scan([k * w, nothing + 1], [nothing])
        output slope = grad(sum(k) + sum(ys), [w])
        output more = more",
    );
    for interpret in [false, true] {
        let outputs = run(Model::builder().interpret(interpret), &empty).unwrap();
        assert_eq!(outputs[0].1.as_slice().unwrap(), [27.0; 2]);
        assert_eq!(outputs[1].1.shape(), [2, 0]);
    }
}

#[test]
fn a_custom_derivative_may_hold_a_scan_and_lie_in_one() {
    let mut model = Model::builder();
    let step = model.step(|x: Tensor| {
        let x = x.requires_grad();
        let times = |count, start: Tensor, factor: Tensor| {
            scan_with(start, (), Scan::new().length(count), |y, ()| (y * factor, ())).0
        };
        let cube = |x: Tensor| x.detach().pow(3).with_gradient(x, |g| times(2, g * 3, x));
        let (ninth, ()) = scan(x, Tensor::zeros([2]), |y, _| (cube(y), ()));
        let slope = ninth.grad(x);
        Tensor::stack([slope, slope.grad(x)], 0)
    });
    let mut model = model.build().unwrap();
    assert_eq!(model.run(step, 2.0).unwrap().as_slice::<f64>(), [9.0 * 256.0, 72.0 * 128.0]);
}

#[test]
fn a_weights_gradient_is_one_product_over_all_the_rounds() {
    let rnn = program(
        "input xs: f32[50, 4, 16] = normal(0, 1)
        param wx: f32[32, 16] = normal(0, 0.1)
        param wh: f32[32, 32] = normal(0, 0.1)
        h, x = scan([zeros([4, 32])], [xs])
        h = end_scan([tanh(linear(x, wx) + linear(h, wh))])
        dx, dh = grad(sum(h), [wx, wh])
        output dx = dx
        output dh = dh",
    );
    let mut model = Model::builder().threads(1);
    let step = model.load(&rnn);
    let plan = model.build().unwrap().plan(step, ()).unwrap();
    let listing = plan.dump(graphc::plan::Form::Placed).unwrap();
    let products = |text: &str| text.matches("product").count();
    let parts: Vec<_> = listing.split("\nbody ").map(products).collect();
    assert_eq!(
        parts.iter().map(|count| count / parts[1]).collect::<Vec<_>>(),
        [3, 1, 1],
        "{listing}"
    );
}
