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

/// The operations that the nodes of a step's simplified graph come from.
fn operations(body: &str) -> Vec<&'static str> {
    let source = format!("graphc 1\n{}", body.replace(';', "\n"));
    let lowered = lower(&text::parse("step.gir", source.as_bytes()).unwrap(), &Options::default());
    let graph = crate::edit::remove_dead(lowered.unwrap().graph);
    graph.values().map(|value| graph.origin(value).operation).collect()
}

#[test]
fn a_layer_that_is_written_out_is_lowered_as_one_and_keeps_its_values() {
    const INPUT: &str = "input x: f64[2, 3, 3] requires_grad = normal(0, 1)";
    for (layer, body) in [
        ("silu", "h = sigmoid(x); y = x * h"),
        (
            "gelu",
            "h = tanh(0.7978845608028654 * (x + 0.044715 * pow(x, 3))); y = 0.5 * x * (1 + h)",
        ),
        ("layer_norm", "h = x - mean(x, -1, true); y = h * rsqrt(mean(square(h), 2, true) + 0.1)"),
        (
            "scaled_dot_product_attention",
            "h = masked_fill(x @ transpose(x, 1, 2) / 2, triu(ones([3, 3], bool), 1), -inf);
             y = softmax(h, -1) @ x",
        ),
    ] {
        let found = format!("{INPUT}; {body}; output y = y; output g = grad(sum(sin(y)), [x])");
        assert!(operations(&found).contains(&layer), "{layer}");
        // A gradient with respect to a part must go through that part.
        let as_written = format!("{found}; output part = grad(sum(sin(y)), [h])");
        assert!(!operations(&as_written).contains(&layer), "{layer}");
        let pairs = outputs(&found).into_iter().zip(outputs(&as_written));
        assert!(pairs.into_iter().all(|(a, b)| (a - b).abs() < 1e-12), "{layer}");
    }
}

#[test]
fn recognising_a_layer_changes_no_result() {
    let masked =
        "x = ones([2, 2]); y = softmax(x @ x + tensor([[0], [-inf]]), 1) @ x; output y = y";
    assert_eq!(
        outputs(masked).iter().map(|y| y.is_nan()).collect::<Vec<_>>(),
        [false, false, true, true]
    );
    let assigned =
        "state s: f32[] = constant(0); h = sigmoid(s); assign(s, s + 2); output y = s * h";
    assert_eq!(outputs(assigned), [1.0]);
}

#[test]
fn an_optimizers_options_may_be_variables() {
    for (optimizer, value) in [
        ("sgd([w], 0.1, momentum=V, dampening=V, weight_decay=V)", 0.25),
        ("adamw([w], 0.1, betas=[V, V], eps=V, weight_decay=V)", 0.5),
        ("rmsprop([w], 0.1, alpha=V, momentum=V, centered=true)", 0.75),
    ] {
        let after = |spelling: &str| {
            let step = "zero_grad(opt); backward(sum(sin(w))); step(opt)";
            outputs(&format!(
                "param w: f64[3] = normal(0, 1); state v: f32[] = constant({value});
                 optim opt = {}; {step}; {step}; output y = w",
                optimizer.replace('V', spelling)
            ))
        };
        assert_eq!(after("v"), after(&value.to_string()), "{optimizer}");
    }
}
