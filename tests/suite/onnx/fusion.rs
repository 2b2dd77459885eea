//! Layers that an exporter spelled out become one operation, and what only looks like one does not.

use graphc::{Model, Program, View};

use super::model::*;

/// The model must have `operation` or not, and compute what the `.gir` expression does.
#[track_caller]
fn check(model: Onnx, nodes: &str, (operation, is_fused): (&str, bool), expression: &str) {
    let imported = model.input("x", FLOAT, "2 3 3").nodes(nodes).output("y").import();
    let text = imported.program().to_string();
    assert_eq!(text.contains(&format!("{operation}(")), is_fused, "{text}");

    let declarations = text.split_once("\n\n").unwrap().0;
    let program = Program::parse("", format!("{declarations}\noutput y = {expression}")).unwrap();
    let (mut model, x) = (Model::builder().interpret(true), wavy(18));
    let step = model.load(&program);
    let mut model = model.build().unwrap();
    let expected = model.run(step, &[("x", View::new(&x, &[2, 3, 3]))]).unwrap();
    assert_close(&run(&imported, &x), expected.at(0).as_slice());
}

#[test]
fn gelu_needs_its_own_constants() {
    let nodes = "a = Div x root\n b = Erf a\n c = Add b one\n d = Mul x c\n y = Mul d half";
    let model = |root| opset(11).number("root", root).number("one", 1.0).number("half", 0.5);
    check(model(std::f32::consts::SQRT_2), nodes, ("gelu", true), "gelu(x)");
    check(model(1.414), nodes, ("gelu", false), "x * (erf(x / 1.414) + 1) / 2");
}

#[test]
fn gelu_with_tanh_and_silu_are_found() {
    let model = opset(11).number("three", 3.0).number("k", 0.044715).number("r", 0.797_884_6);
    let nodes = "a = Pow x three\n b = Mul a k\n c = Add x b\n d = Mul r c\n e = Tanh d
        f = Add one e\n g = Mul x half\n y = Mul g f";
    let model = model.number("one", 1.0).number("half", 0.5);
    check(model, nodes, ("gelu", true), "gelu(x, approximate=\"tanh\")");
    check(opset(11), "s = Sigmoid x\n y = Mul s x", ("silu", true), "x * sigmoid(x)");
}

#[test]
fn layer_norm_needs_the_last_axes() {
    let model =
        || opset(11).number("two", 2.0).number("eps", 0.25).weight("w", &[3]).weight("b", &[3]);
    let nodes = |axis: i32| {
        format!(
            "m = ReduceMean x; axes=[{axis}]\n d = Sub x m\n p = Pow d two
            v = ReduceMean p; axes=[{axis}]\n e = Add v eps\n s = Sqrt e\n n = Div d s
            scaled = Mul n w\n y = Add scaled b"
        )
    };
    check(model(), &nodes(-1), ("layer_norm", true), "layer_norm(x, [3], w, b, 0.25)");
    let across = "transpose(layer_norm(transpose(x, 1, 2), [3], eps=0.25), 1, 2) * w + b";
    check(model(), &nodes(1), ("layer_norm", false), across);
}

#[test]
fn attention_needs_softmax_over_the_keys() {
    const ATTENTION: &str = "scaled_dot_product_attention";
    let model = || opset(13).number("root", 2.0).weight("k", &[2, 3, 3]).weight("mask", &[2, 1, 3]);
    let nodes = |axis: i32| {
        format!(
            "a = MatMul x k\n b = Div a root\n c = Add mask b\n p = Softmax c; axis={axis}
            y = MatMul p x"
        )
    };
    check(model(), &nodes(-1), (ATTENTION, true), "softmax(x @ k / 2 + mask, 2) @ x");
    check(model(), &nodes(1), (ATTENTION, false), "softmax(x @ k / 2 + mask, 1) @ x");

    let model = opset(13).number("low", f32::NEG_INFINITY).list("hidden", &[0, 1, 0]);
    let nodes = "a = MatMul x x\n h = Cast hidden; to=9\n b = Where h low a\n p = Softmax b
        y = MatMul p x";
    let expression = "softmax(masked_fill(x @ x, tensor([false, true, false]), -inf), 2) @ x";
    check(model, nodes, (ATTENTION, true), expression);
}

#[test]
fn a_transposed_weight_gets_back_its_layout_and_name_unless_it_is_shared() {
    let model = opset(13)
        .input("x", FLOAT, "1 2")
        .floats("onnx::MatMul_7", &[2, 3], &[1., 2., 3., 4., 5., 6.])
        .floats("fc.bias", &[3], &[0.5; 3])
        .nodes("p = MatMul x onnx::MatMul_7\n y = Add fc.bias p")
        .output("y");
    let variables = |model: &Onnx| {
        let imported = model.import();
        assert_close(&run(&imported, &[1., 10.]), &[41.5, 52.5, 63.5]);
        imported.program().variables().map(|(name, ty)| format!("{name}: {ty}")).collect::<Vec<_>>()
    };
    assert_eq!(variables(&model), ["fc.weight: f32[3, 2]", "fc.bias: f32[3]"]);
    let shared = model.nodes("z = Neg onnx::MatMul_7").output("z");
    assert_eq!(variables(&shared), ["onnx_MatMul_7: f32[2, 3]", "fc.bias: f32[3]"]);
}
