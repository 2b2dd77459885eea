//! `graphc::func` against `torch.func`.

use graphc::func::{hessian, jacfwd, jacrev, jvp};
use graphc::{Init, Param, Tensor, no_grad};

use super::distributions::{a_and_b, value};
use super::{assert_close, assert_mentions, builder, evaluate, numbers, recorded};

fn function([a, b]: [Tensor; 2]) -> Tensor {
    (a * b).tanh().matmul(b.square())
}

fn flat(step: impl Fn() -> Vec<Tensor> + Send) -> Vec<f64> {
    evaluate(step).iter().flat_map(numbers).collect()
}

#[test]
fn transforms_have_pytorchs_values() {
    let found = evaluate(|| {
        let (a, b) = a_and_b();
        let (_, slopes) =
            jvp(|[a, b]| [function([a, b]), a.softmax(1)], [a, b], [a.cos(), value()]);
        let second = hessian(|b| function([a, b]), b);
        [&slopes[..], &jacrev(function, [a, b]), &jacfwd(function, [a, b]), &[second]].concat()
    });
    let names =
        ["jvp/0", "jvp/1", "jacobian/0", "jacobian/1", "jacobian/0", "jacobian/1", "hessian"];
    assert_eq!(found.len(), names.len());
    found.iter().zip(names).for_each(|(found, name)| assert_close(found, &recorded()[name]));
}

#[test]
fn only_the_argument_varies() {
    let weight = Param::new("weight", [], Init::constant(3.0));
    let found = flat(|| {
        let (x, one) = (weight.get(), Tensor::ones(()));
        let captured = jvp(|own| own * x * weight.get(), x, one).1;
        let [first, second] = jacrev(|[a, b]| a * b.square(), [x, x]);
        let [unused, constant] = [jacfwd(|_| x * 2, x), jvp(|_| one, x, one).1];
        vec![captured, first, second, unused, constant, hessian(|own| own.relu(), x)]
    });
    assert_eq!(found, [9.0, 9.0, 18.0, 0.0, 0.0, 0.0]);
}

#[test]
fn transforms_nest_and_train_the_parameters_that_they_use() {
    let weight = Param::new("weight", [], Init::constant(3.0));
    let found = flat(|| {
        let (x, one) = (Tensor::constant(2f32), Tensor::ones(()));
        let slope = |x| jvp(|x: Tensor| weight.get() * x.pow(3), x, one).1;
        let curvature = jvp(slope, x, one).1;
        let fixed = no_grad(|| slope(x));
        graphc::optim::zero_grad([weight.clone()]);
        (curvature * (1.0 + fixed)).backward();
        // The inner derivative must not take the outer one's variation of `x` for its own.
        let confusable = jvp(|x| x * jvp(|y| x + y, x, one).1, x, one).1;
        vec![curvature, fixed, weight.grad(), confusable]
    });
    assert_eq!(found, [36.0, 36.0, 12.0 * 37.0, 1.0]);
}

#[test]
fn a_mistake_is_reported_at_the_callers_line() {
    type Step = fn() -> Tensor;
    let mistakes: [(Step, &str); 3] = [
        (|| jvp(|x| x.exp(), Tensor::ones([2]), Tensor::ones([3])).1, "f32[3]"),
        (|| jvp(|[x, y]| x * y, [Tensor::ones([2]); 2], [Tensor::ones([1]); 2]).1, "the tangent"),
        (|| jacrev(|x| x.exp(), Tensor::ones([100_000])), "the limit is 8192"),
    ];
    for (step, words) in mistakes {
        let mut model = builder();
        model.step(step);
        let error = model.build().unwrap_err();
        assert_eq!(error.diagnostics()[0].location().file(), file!());
        assert_mentions(error, &[words]);
    }
}
