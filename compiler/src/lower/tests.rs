//! Edge cases of operations, each with the answer that PyTorch gives.

use graphc_ir::text;

use super::{Options, lower};
use crate::interpret;

/// The elements of all outputs of one step, whose statements are separated by semicolons.
fn outputs(body: &str) -> Vec<f64> {
    let source = format!("graphc 1\n{}", body.replace(';', "\n"));
    let program = text::parse("step.gir", source.as_bytes()).unwrap();
    let lowered = lower(&program, &Options::default()).unwrap();
    lowered.graph.verify().unwrap();
    let slots: Vec<_> = (lowered.graph.slots.iter().zip(&lowered.slots))
        .map(|(slot, info)| info.init.as_ref().unwrap().draw(&slot.ty, 0, &slot.name))
        .collect();
    let outcome = interpret::run(&lowered.graph, &slots).unwrap();
    outcome.outputs.iter().flat_map(|data| data.scalars().map(|x| x.to_f64())).collect()
}

#[test]
fn remainders_are_exact_where_the_quotient_is_not() {
    let of = |operation: &str| {
        outputs(&format!(
            "a = tensor([1, -1, 1e15, -1, 7], f64); b = tensor([0.1, 0.1, 0.7, inf, -2], f64);
             output y = {operation}(a, b)"
        ))
    };
    let (tenth, large) = (1.0 % 0.1, 1e15 % 0.7);
    assert_eq!(of("fmod"), [tenth, -tenth, large, -1.0, 1.0]);
    assert_eq!(of("remainder"), [tenth, 0.1 - tenth, large, f64::INFINITY, -1.0]);
    assert_eq!(of("floor_divide"), [9.0, -10.0, 1428571428571428.0, -1.0, -4.0]);
    assert_eq!(outputs("output y = fmod(tensor(1e10), 3)"), [1.0]);
    assert_eq!(outputs("output y = floor_divide(tensor(1), 0)"), [f64::INFINITY]);
}

#[test]
fn linspace_hits_every_whole_step() {
    assert_eq!(outputs("output y = linspace(0, 49, 50, i64)"), outputs("output y = arange(50)"));
    assert_eq!(outputs("output y = linspace(0.9, 10.9, 4, i64)"), [0.0, 3.0, 6.0, 10.0]);
    assert_eq!(outputs("output y = linspace(2, 4, 1)"), [2.0]);
}

#[test]
fn linear_interpolation_to_the_same_size_copies() {
    let resized = "output y = interpolate(tensor([[[0, 1, 2]]]), scale_factor=1.1, mode='linear')";
    assert_eq!(outputs(resized), [0.0, 1.0, 2.0]);
}

#[test]
fn an_empty_axis_gives_every_chunk() {
    assert_eq!(outputs("a, b, c = chunk(zeros([0]), 3); output y = sum(c)"), [0.0]);
}

#[test]
fn an_empty_batch_gives_the_weight_of_a_norm_zeros() {
    let body = "param w: f32[2] = constant(1);
        output g = grad(sum(batch_norm(zeros([0, 2]), none, none, w, training=true)), [w])";
    assert_eq!(outputs(body), [0.0, 0.0]);
}

#[test]
fn an_empty_list_of_axes_means_all_but_to_any_and_all() {
    let of = |call: &str| outputs(&format!("x = tensor([0, 3, 4], f64); output y = {call}"));
    assert_eq!(of("sum(x, [])"), [7.0]);
    assert_eq!(of("normalize(x, dim=[])"), [0.0, 0.6, 0.8]);
    assert_eq!(of("any(x, [])"), [0.0, 1.0, 1.0]);
    assert_eq!(of("all(x, [])"), [0.0, 1.0, 1.0]);
}

#[test]
fn a_fixed_option_accepts_its_default_as_a_float() {
    let found = "output y = embedding(arange(1), tensor([[7]]), norm_type=2.0)";
    assert_eq!(outputs(found), [7.0]);
}

#[test]
fn a_penalty_on_a_slope_decays_the_biases_that_pytorch_gives_zeros() {
    let bias_after = |call: &str| {
        outputs(&format!(
            "input x: f32[1, 1, 4, 4] requires_grad = normal(0, 1);
             param w: f32[] = constant(1); param b: f32[] = constant(1);
             optim opt = sgd([w, b], lr=0.5, weight_decay=1);
             h = x * w + b; zero_grad(opt); backward(sum(square(grad(sum({call}), [x]))));
             step(opt); output after = b"
        ))
    };
    for reaching in [
        "relu(h)",
        "relu6(h)",
        "hardtanh(h)",
        "leaky_relu(h)",
        "prelu(h, ones([1]))",
        "abs(h)",
        "pow(h, 1)",
        "max_pool2d(h, 2)",
        "avg_pool2d(h, 2)",
        "adaptive_avg_pool2d(h, 2)",
        "pad(h, [1, 1, 1, 1], 'reflect')",
        "nll_loss(h, zeros([1, 4, 4], i64))",
    ] {
        assert_eq!(bias_after(reaching), [0.5], "{reaching}");
    }
    for missing in ["h", "clamp(h, 0)", "adaptive_avg_pool2d(h, 1)", "pad(h, [1, 1])"] {
        assert_eq!(bias_after(missing), [1.0], "{missing}");
    }
}
