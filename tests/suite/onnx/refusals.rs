//! Models that cannot be imported get an error, whatever is wrong with them.

use graphc::ErrorKind;
use graphc::onnx::Importer;

use super::model::*;

fn x(dims: &str) -> Onnx {
    opset(20).input("x", FLOAT, dims)
}

#[track_caller]
fn check(model: Onnx, nodes: &str, cause: &str) {
    let refusal = model.nodes(nodes).output("y").refusal();
    assert!(refusal.contains(cause), "{refusal}");
}

#[test]
fn unsupported_operators_are_listed_together() {
    let model = x("2").function("Block", "b = Det a");
    let nodes = "a = NonZero x\n b = com.example.Relu a\n c = local.Block b\n y = NonZero c";
    check(model, nodes, "these operators are not supported: `Det`, `NonZero`, `com.example.Relu`");
}

#[test]
fn what_is_not_understood_is_never_ignored() {
    check(x("2"), "y = Relu x; leak=1", "the attribute `leak` is not supported");
    check(x("1 1 2"), "z y = MaxPool x; kernel_shape=[1]", "output 1 of its node");
    check(x("2"), "y = Gelu x; approximate=fast", "`approximate` is `fast`");
    check(opset(9).input("x", FLOAT, "2"), "y = Relu x", "opset 11 or later");
}

#[test]
fn a_shape_cannot_depend_on_data() {
    check(x("2").input("s", INT64, "1"), "y = Reshape x s", "`shape` must be known at import");
}

#[test]
fn a_wrong_graph_is_refused() {
    check(x("2"), "y = Add x y", "nothing gives `y` a value");
    check(x("2").list("n", &[1, 0]), "y = Div n n", "divides an integer by zero");
    check(x("2"), "y = Add x", "input 1 is missing");
    check(x("2").list("i", &[0, 5]).list("t", &[1]), "y = Gather t i", "index 5 is out of range");
    check(x("2").ints("w", &[1 << 40], &[1]), "y = Neg w", "and it has 8");
    check(x("2").ints("w", &[-1], &[]), "y = Neg w", "negative size");
}

#[test]
fn a_function_cannot_call_itself() {
    check(x("2").function("Again", "b = local.Again a"), "y = local.Again x", "nest more than");
}

#[test]
fn functions_that_double_the_work_at_each_level_are_stopped() {
    let long = "n".repeat(1 << 16);
    let first = x("2").function("F0", &format!("{long} = Identity a\n b = Identity {long}"));
    let model = (0..30).fold(first, |model, n| {
        model.function(&format!("F{}", n + 1), &format!("t = local.F{n} a\n b = local.F{n} t"))
    });
    check(model, "y = local.F30 x", "too many operations");
}

#[test]
fn a_huge_constant_is_not_computed_at_import() {
    let model = x("2").list("s", &[1 << 20, 1 << 19]).nodes("c = ConstantOfShape s\n y = Exp c");
    assert_eq!(model.output("y").import().program().variables().count(), 0);
    check(x("2").list("s", &[1 << 40, 1 << 40]), "y = ConstantOfShape s", "2^40 elements");
}

#[test]
fn deeply_nested_branches_do_not_overflow_the_stack() {
    let nested = (0..1000).fold(x("2"), |inner, _| {
        x("2").node(node("y = If x").bytes(5, message().bytes(6, inner.graph.0).0))
    });
    check(nested, "", "not a valid ONNX file");
}

#[test]
fn every_truncated_file_is_refused() {
    let (folder, whole) =
        (tempfile::tempdir().unwrap(), x("2").nodes("y = Relu x").output("y").file());
    let path = folder.path().join("cut.onnx");
    for length in 0..whole.len() {
        std::fs::write(&path, &whole[..length]).unwrap();
        assert_eq!(Importer::new().read(&path).unwrap_err().kind(), ErrorKind::Data);
    }
}
