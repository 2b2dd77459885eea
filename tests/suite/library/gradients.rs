//! What steers a gradient: custom derivatives, seeds and scopes.

use graphc::options::{Backward, Grad};
use graphc::{Init, Param, State, Tensor, frozen, no_grad};

use super::{evaluate, numbers};

#[track_caller]
fn check<const N: usize>(step: impl Fn() -> [Tensor; N] + Send, expected: [f64; N]) {
    let found = evaluate(move || step().into());
    assert_eq!(found.iter().flat_map(numbers).collect::<Vec<_>>(), expected);
}

fn variable(value: f32) -> Tensor {
    Tensor::constant(value).requires_grad()
}

#[test]
fn a_custom_derivative_replaces_the_composed_one() {
    let weight = Param::new("weight", [], Init::constant(1.25));
    let step = || {
        let x = weight.get();
        let y = 3.0 * x.round().with_gradient(x, |gradient| gradient * 2);
        y.backward();
        [y, weight.grad()]
    };
    check(step, [3.0, 6.0]);
}

#[test]
fn a_custom_derivative_of_several_inputs_can_be_differentiated_again() {
    let step = || {
        let (a, b) = (variable(2.0), variable(5.0));
        let y = (a + b).with_gradient([a, b], |gradient| [gradient * a * a * b, -gradient]);
        let [da, db] = y.grad([a, b]);
        let [daa, dab] = da.grad([a, b]);
        [y, da, db, daa, dab]
    };
    check(step, [7.0, 20.0, -1.0, 20.0, 4.0]);
}

#[test]
fn gradients_have_any_order() {
    let step = || {
        let x = variable(2.0);
        let mut y = x * x * x * x;
        [(); 5].map(|()| {
            y = graphc::allow("unused-target", || y.grad(x));
            y
        })
    };
    check(step, [32.0, 48.0, 48.0, 24.0, 0.0]);
}

#[test]
fn a_pass_takes_a_seed_and_a_list_of_parameters() {
    let [chosen, other] = ["chosen", "other"].map(|name| Param::new(name, [], Init::constant(2.0)));
    let state = State::new("state", [], Init::constant(3.0)).requires_grad();
    let step = || {
        let (seed, s) = (Tensor::constant(&[1f32, 10.0]), state.get());
        let y = Tensor::stack([chosen.get() * s, chosen.get() * other.get()], 0);
        let of_state = y.grad_with(s, Grad::new().grad_outputs(seed).retain_graph(true));
        y.backward_with(Backward::new().gradient(seed).inputs(std::slice::from_ref(&chosen)));
        [of_state, chosen.grad(), other.grad()]
    };
    check(step, [2.0, 23.0, 0.0]);
}

#[test]
fn freezing_lets_a_gradient_through_and_no_grad_does_not() {
    let [inner, outer] = ["inner", "outer"].map(|name| Param::new(name, [], Init::constant(3.0)));
    let step = || {
        let x = inner.get();
        let through = frozen([outer.clone()], || outer.get() * x);
        (through * no_grad(|| outer.get() * x) * x.detach()).backward();
        [inner.grad(), outer.grad()]
    };
    check(step, [81.0, 0.0]);
}

#[test]
fn a_gradient_for_a_parameter_counts_all_its_uses() {
    let weight = Param::new("weight", [], Init::constant(2.0));
    let step = || {
        let y = weight.get() * weight.get() * weight.get();
        let slope = y.grad(weight.get());
        [slope, slope.grad(weight.get())]
    };
    check(step, [12.0, 12.0]);
}
