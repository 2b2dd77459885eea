//! What the builder and the checker say of scans.

use graphc::{Model, Program, Tensor};

use super::program;

const DECLARED: &str = "graphc 1
input xs: f32[5, 2] = normal(0, 1)
param w: f32[2] = constant(1)
state kept: f32[2] = constant(0)
";

#[test]
fn each_misuse_is_one_error_that_names_its_cause() {
    let deep = "scan([], length=2); ".repeat(7) + &"end_scan([]); ".repeat(7);
    for (lines, message) in [
        ("h = scan([w]); h = end_scan([h])", "needs `xs` or `length`"),
        ("x = scan([], [xs], length=4); end_scan([])", "has 4 rounds, but is given f32[5, 2]"),
        ("x = scan([], [sum(w)]); end_scan([])", "f32[] has none"),
        ("scan([], length=sum(w)); end_scan([])", "a number or an i64[]"),
        ("scan([], length=2, max_length=3); end_scan([])", "only when `length` is a tensor"),
        ("scan([], length=argmax(w)); end_scan([])", "needs `xs` or `max_length`"),
        (
            "h = scan([w], length=2); h = end_scan([sum(h)])",
            "carry 0 as f32[2], but gets back f32[]",
        ),
        ("h = scan([w], length=2); end_scan([])", "starts with 1 carries, and gets 0"),
        ("h = scan([w], length=2)", "has no `end_scan`"),
        ("h = scan([w], length=2, vectorize=true); h = end_scan([h])", "cannot `vectorize`"),
        ("end_scan([w])", "has no `scan`"),
        ("h = scan([w], length=2); k = end_scan([h]); y = h + k", "a scan that has ended"),
        ("h = scan([w], length=2); k = end_scan([h]); output h = h", "a scan that has ended"),
        ("h = scan([w], length=2); output h = h; h = end_scan([h])", "cannot be an output inside"),
        (
            "h = scan([w], length=2); backward(sum(h)); h = end_scan([h])",
            "`backward` cannot be used",
        ),
        ("h = scan([w], length=2); assign(kept, h); h = end_scan([h])", "`assign` cannot be used"),
        (
            "scan([], length=2); y = batch_norm(xs, kept, kept, training=true); end_scan([])",
            "cannot assign `kept`",
        ),
        (
            "h = scan([w], length=2); h = end_scan([grad(sum(h), [w])])",
            "a tensor of the same round",
        ),
        (&deep, "is nested in 6 others"),
    ] {
        let error = Program::parse("loop.gir", DECLARED.to_owned() + &lines.replace("; ", "\n"));
        let error = error.err().unwrap_or_else(|| panic!("accepted: {lines}"));
        assert!(error.to_string().contains(message), "{lines}\n{error}");
        assert_eq!(error.diagnostics().len(), 1, "{lines}\n{error}");
    }
}

#[test]
fn the_checker_follows_histories_through_any_number_of_rounds() {
    // `w` reaches `c` only in the third round.
    let relay = |last: &str| {
        format!(
            "a, b, c = scan([kept, kept, kept], length=9)
            a, b, c = end_scan([a + w * w, a, {last}])"
        )
    };
    let codes = |lines: String| {
        let text =
            format!("{DECLARED}optim opt = sgd([w], lr=1)\nzero_grad(opt)\n{lines}\nstep(opt)");
        let found = Program::parse("loop.gir", text).unwrap().check_eager();
        found.iter().map(|diagnostic| diagnostic.code().to_owned()).collect::<Vec<_>>()
    };
    assert!(codes(relay("b") + "\nbackward(sum(c))").is_empty());
    assert_eq!(codes(relay("detach(b)") + "\nbackward(sum(c))")[0], "constant-loss");
    assert_eq!(codes(relay("b") + "\nbackward(sum(c))\nbackward(sum(b))"), ["freed-graph"]);
    assert_eq!(codes(relay("b") + "\nbackward(sum(c))\nassign(kept, a)"), ["carried-history"]);
    // The slope at the start depends on `w` only through the rounds after the first.
    let curved =
        "start = requires_grad(kept)\nh = scan([start], length=3)\nh = end_scan([h * h + w])";
    assert!(codes(format!("{curved}\nbackward(sum(grad(sum(h), [start])))")).is_empty());
}

#[test]
fn a_tensor_that_leaves_a_rust_body_is_refused_at_its_use() {
    let mut model = Model::builder();
    let step = model.step(|xs: Tensor| {
        let mut leaked = xs;
        let _ = graphc::scan((), xs, |(), x| ((), std::mem::replace(&mut leaked, x * 2)));
        leaked + 1
    });
    let line = format!("mistakes.rs:{}", line!() - 2);
    let error = model.build().unwrap().run(step, &[1.0_f32, 2.0][..]).unwrap_err().to_string();
    assert!(error.contains("a scan that has ended") && error.contains(&line), "{error}");
}

#[test]
fn bodies_are_printed_and_formatted_with_an_indent() {
    let text = "graphc 1\ninput xs: f32[5, 2]\n\nh, x = scan([zeros([2])], [xs], reverse=true)\n    \
                sum = h + x\nlast, sums = end_scan([sum], [sum])\n";
    assert_eq!(program(text.strip_prefix("graphc 1").unwrap()).to_string(), text);
    assert_eq!(Program::format("loop.gir", text.replace("    ", "")).unwrap(), text);
}
