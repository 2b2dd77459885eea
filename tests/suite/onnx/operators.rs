//! Operators whose meaning differs from that of graphc's nearest operation. `x` counts from 0.

use super::model::*;

fn x(dims: &str) -> Onnx {
    opset(20).input("x", FLOAT, dims)
}

#[track_caller]
fn check(model: Onnx, nodes: &str, shape: &[usize], expected: &[f32]) {
    let counting: Vec<f32> = (0..64).map(|index| index as f32).collect();
    let found = run(&model.nodes(nodes).output("y").import(), &counting);
    assert_eq!(found.shape(), shape);
    assert_close(&found, expected);
}

#[test]
fn shape_computations_leave_only_their_result() {
    let model =
        opset(11).input("x", FLOAT, "batch 3 4").ints("first", &[], &[0]).list("rest", &[-1]);
    let nodes = "shape = Shape x
        batch = Gather shape first
        list = Unsqueeze batch; axes=[0]
        flat = Concat list rest; axis=0
        y = Reshape x flat";
    let importer = graphc::onnx::Importer::new().dim("batch", 2);
    let imported = model.nodes(nodes).output("y").import_with(importer).unwrap();
    let expected = "graphc 1\ninput x: f32[2, 3, 4]\n\ny = reshape(x, [2, -1])\noutput y = y\n";
    assert_eq!(imported.program().to_string(), expected);
}

#[test]
fn a_zero_in_a_shape_copies_the_axis() {
    check(x("2 1 2").list("s", &[0, -1]), "y = Reshape x s", &[2, 2], &[0., 1., 2., 3.]);
}

#[test]
fn slices_clamp_their_bounds_and_run_backwards() {
    let slice = |[start, end, step]: [i64; 3], expected: &[f32]| {
        let model = x("5").list("a", &[start]).list("b", &[end]).list("c", &[step]);
        check(model, "y = Slice x a b _ c", &[expected.len()], expected);
    };
    slice([-2, i64::MAX, 1], &[3., 4.]);
    slice([-1, i64::MIN, -2], &[4., 2., 0.]);
    slice([3, 0, -1], &[3., 2., 1.]);
    slice([9, -9, i64::MIN], &[4.]);
    slice([3, 1, 1], &[]);
}

#[test]
fn indices_count_from_the_end_even_when_computed() {
    let nodes = "negated = Neg x\n index = Cast negated; to=7\n y = Gather x index";
    check(x("4"), nodes, &[4], &[0., 3., 2., 1.]);
    check(x("2 3").ints("i", &[2, 2], &[1, -1, 0, 1]), "y = GatherND x i", &[2], &[5., 1.]);
    check(x("2 3").ints("i", &[2, 1], &[2, 0]), "y = GatherND x i; batch_dims=1", &[2], &[2., 3.]);
}

#[test]
fn scattering_overwrites_or_adds() {
    let model = || x("4").ints("i", &[2, 1], &[-1, 1]).floats("u", &[2], &[10., 20.]);
    check(model(), "y = ScatterND x i u", &[4], &[0., 20., 2., 10.]);
    check(model(), "y = ScatterND x i u; reduction=add", &[4], &[0., 21., 2., 13.]);
}

#[test]
fn a_repeated_index_keeps_the_last_update_or_combines_them_all() {
    let model = |shape: &[i64]| x("3").ints("i", shape, &[1, -2]).floats("u", &[2], &[5., 3.]);
    for (reduction, combined) in
        [("none", 3.), ("add", 9.), ("mul", 15.), ("max", 5.), ("min", 1.), ("mean", 3.)]
    {
        for (operator, shape) in [("ScatterND", &[2, 1][..]), ("ScatterElements", &[2])] {
            check(
                model(shape),
                &format!("y = {operator} x i u; reduction={reduction}"),
                &[3],
                &[0., combined, 2.],
            );
        }
    }
}

#[test]
fn powers_of_integers_are_exact() {
    let model =
        || x("1").list("a", &[3, -1, 2]).list("big", &[3i64.pow(39), -1, 1 << 39]).list("n", &[39]);
    check(model(), "p = Pow a n\n y = Sub p big", &[3], &[0.; 3]);
    check(model().number("f", 39.), "p = Pow a f\n y = Sub p big", &[3], &[0.; 3]);
    check(model().list("m", &[-1]), "y = Pow a m", &[3], &[0., -1., 0.]);
}

#[test]
fn a_norm_survives_tiny_huge_and_zero_rows() {
    let model = x("1").floats("rows", &[3, 2], &[3e-20, 4e-20, 3e20, -4e20, 0., 0.]);
    check(model, "y = LpNormalization rows", &[3, 2], &[0.6, 0.8, 0.6, -0.8, 0., 0.]);
}

#[test]
fn losses_weigh_and_ignore_labels() {
    let model = || x("2 2").list("labels", &[1, 0]).floats("w", &[2], &[3., 1.]);
    check(model(), "y = NegativeLogLikelihoodLoss x labels w", &[], &[-7. / 4.]);
    let nodes = "y = SoftmaxCrossEntropyLoss x labels; ignore_index=1 reduction=none";
    check(model(), nodes, &[2], &[0., 1f32.exp().ln_1p()]);
}

#[test]
fn softmax_covers_the_later_axes_before_opset_13() {
    let nodes = "zeros = Sub x x\n y = Softmax zeros; axis=1";
    check(opset(11).input("x", FLOAT, "1 2 2"), nodes, &[1, 2, 2], &[0.25; 4]);
    check(x("1 2 2"), nodes, &[1, 2, 2], &[0.5; 4]);
}

#[test]
fn integers_divide_towards_zero() {
    let model = || x("1").list("a", &[-7, 7]).list("b", &[2, -2]);
    check(model(), "y = Div a b", &[2], &[-3., -3.]);
    check(model(), "y = Mod a b", &[2], &[1., -1.]);
    check(model(), "y = Mod a b; fmod=1", &[2], &[-1., 1.]);
}

#[test]
fn convolutions_take_uneven_margins() {
    let model = || x("1 1 3").floats("w", &[1, 1, 2], &[1., 10.]).floats("b", &[1], &[0.5]);
    check(model(), "y = Conv x w; auto_pad=SAME_UPPER", &[1, 1, 3], &[10., 21., 2.]);
    check(model(), "y = Conv x w b; auto_pad=SAME_LOWER", &[1, 1, 3], &[0.5, 10.5, 21.5]);
    let transposed = "y = ConvTranspose x w b; strides=[2] pads=[2,0] output_padding=[1]";
    check(model(), transposed, &[1, 1, 5], &[1.5, 10.5, 2.5, 20.5, 0.5]);
}

#[test]
fn pools_take_uneven_margins_and_round_up() {
    let pool = |node, expected: &[f32]| check(x("1 1 4"), node, &[1, 1, expected.len()], expected);
    pool("y = AveragePool x; kernel_shape=[2] pads=[0,1]", &[0.5, 1.5, 2.5, 3.]);
    pool(
        "y = AveragePool x; kernel_shape=[2] pads=[0,1] count_include_pad=1",
        &[0.5, 1.5, 2.5, 1.5],
    );
    pool("y = MaxPool x; kernel_shape=[2] strides=[2] pads=[1,0] ceil_mode=1", &[0., 2., 3.]);
    pool("y unread = MaxPool x; kernel_shape=[3] strides=[2] ceil_mode=1", &[2., 3.]);
}

#[test]
fn resizing_follows_the_coordinate_mode() {
    let resize = |settings: &str, expected: &[f32]| {
        let node = format!("y = Resize x _ scales; {settings}");
        check(x("1 2").floats("scales", &[2], &[1., 2.]), &node, &[1, 4], expected);
    };
    resize("mode=nearest", &[0., 0., 1., 1.]);
    resize("coordinate_transformation_mode=asymmetric nearest_mode=ceil", &[0., 1., 1., 1.]);
    resize("mode=linear", &[0., 0.25, 0.75, 1.]);
    resize("mode=linear coordinate_transformation_mode=align_corners", &[0., 1. / 3., 2. / 3., 1.]);
    resize("mode=cubic", &[-0.105_468_75, 0.226_562_5, 0.773_437_5, 1.105_468_8]);
}

#[test]
fn products_transpose_scale_and_sum() {
    check(x("2 2"), "y = Gemm x x x; transA=1 alpha=2.0 beta=0.5", &[2, 2], &[8., 12.5, 13., 21.5]);
    let batched = x("2 2 2").floats("b", &[2, 1], &[1., 10.]);
    check(batched, "y = Gemm x b; transA=1", &[2, 2, 1], &[20., 31., 64., 75.]);
    check(x("2 2"), "y = Einsum x x; equation=ij,kj->ki", &[2, 2], &[1., 3., 3., 13.]);
    check(x("2 2"), "y = Einsum x x; equation=...j,...j", &[2], &[1., 13.]);
    check(x("2 3"), "y = ReduceProd x; axes=[1] keepdims=0", &[2], &[0., 60.]);
}

#[test]
fn pieces_and_sequences_keep_their_order() {
    check(
        x("5"),
        "a b = Split x; num_outputs=2\n y = Concat b a; axis=0",
        &[5],
        &[3., 4., 0., 1., 2.],
    );
    let nodes = "rows = SplitToSequence x; keepdims=0\n y = SequenceAt rows last";
    check(x("2 2").ints("last", &[], &[-1]), nodes, &[2], &[2., 3.]);
}

#[test]
fn attention_with_a_past_sees_all_of_it() {
    let model =
        x("1 1 3 1").floats("new", &[1, 1, 2, 1], &[3., 4.]).floats("q", &[1, 1, 2, 1], &[0.; 2]);
    check(model, "y = Attention q new new _ x x; is_causal=1", &[1, 1, 2, 1], &[1.5, 2.]);
}

#[test]
fn functions_are_inlined_with_their_callers_attributes() {
    let model = x("2").function("Leak", "n = Neg a\n b = LeakyRelu n; alpha=@slope");
    check(model.clone(), "y = local.Leak x; slope=0.5", &[2], &[0., -0.5]);
    check(model, "y = local.Leak x", &[2], &[0., -0.01]);
}

#[test]
fn a_known_condition_chooses_its_branch() {
    let branch = |name: &str, node: &str| {
        message().bytes(1, name).bytes(6, opset(20).nodes(node).output("z").graph.0).0
    };
    let choice = node("y = If is_pair")
        .bytes(5, branch("then_branch", "z = Neg x"))
        .bytes(5, branch("else_branch", "z = Add x x"));
    for (dims, expected) in [("2", &[0., -1.][..]), ("3", &[0., 2., 4.])] {
        let model = x(dims).ints("two", &[], &[2]).nodes("n = Size x\n is_pair = Equal n two");
        check(model.node(choice.clone()), "", &[expected.len()], expected);
    }
}

#[test]
fn narrow_element_types_widen() {
    let half = tensor("half", 10, &[2]).int(5, 0x3c00).int(5, 0xc100);
    let signed = tensor("signed", 3, &[2]).bytes(9, [0xff, 7]);
    let nodes = "wide = Cast signed; to=10\n y = Mul half wide";
    check(x("1").stored(half).stored(signed), nodes, &[2], &[-1., -17.5]);
}
