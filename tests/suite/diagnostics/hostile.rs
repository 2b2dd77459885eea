//! Input that is broken or extreme gets an answer, and no panic.

use graphc::Program;

use super::{POSTED, codes, diagnose, source};

/// Reads, checks, lays out and prints, and gives the codes.
fn survive(text: &str) -> Vec<&'static str> {
    let found = diagnose("step.gir", text, true);
    for diagnostic in found.iter().take(3) {
        assert!(diagnostic.to_string().contains(diagnostic.code()));
    }
    if let Ok(formatted) = Program::format("step.gir", text) {
        assert_eq!(Program::format("step.gir", &formatted).unwrap(), formatted);
    }
    codes(&found)
}

#[test]
fn deep_nesting_is_refused_and_long_chains_are_read() {
    for (open, close) in [("(", ")"), ("tanh(", ")"), ("[", "]"), ("-", "")] {
        let body = format!("y = {}x{}", open.repeat(20_000), close.repeat(20_000));
        assert_eq!(survive(&source(&body)), ["limit"], "{open}");
    }
    let chain = format!("backward(sum(w){})", " + sum(s)".repeat(2_000));
    assert_eq!(
        survive(&source(&format!("{chain}; assign(s, w)"))),
        ["carried-history", "lost-gradient"]
    );
}

#[test]
fn whatever_is_past_a_limit_gets_that_code() {
    let image = "reshape(x, [1, 1, 4, 4])";
    for call in [
        format!("conv2d({image}, {image}, stride=2000000)"),
        format!("max_pool2d({image}, 2, dilation=[1, 2000000])"),
        format!("interpolate({image}, size=2000000)"),
        format!("interpolate({image}, scale_factor=1e30)"),
        format!("tensor({}1{})", "[".repeat(17), "]".repeat(17)),
        format!("stack([zeros([{}])])", "1, ".repeat(16)),
        format!("split(x, [{}4])", "0, ".repeat(1 << 16)),
        "pad(x, [0, 2000000000000])".into(),
    ] {
        assert_eq!(survive(&source(&call)), ["limit"], "{call:.60}");
    }
}

#[test]
fn a_few_lines_cannot_make_primitives_without_end() {
    let body = format!("long = zeros([65536]){}", "; unbind(long)".repeat(10_000));
    assert_eq!(codes(&diagnose("step.gir", &source(&body), false)), ["limit"]);
}

#[test]
fn heads_that_cannot_be_shared_are_refused() {
    let body = "k = zeros([2, 4, 4]); q = zeros([1, 4, 4]); \
                scaled_dot_product_attention(q, k, k, enable_gqa=true)";
    assert_eq!(survive(&source(body)), ["shape-mismatch"]);
}

#[test]
fn a_program_that_is_cut_off_or_damaged_anywhere_gets_an_answer() {
    let (_, text) = POSTED[0];
    for (turn, at) in (0..text.len()).step_by(13).enumerate() {
        let junk = ["é", "(", "]", "\0", "\"", "\r", "-", "99999999999999999999", "\n"][turn % 9];
        survive(&text[..at]);
        survive(&format!("{}{junk}{}", &text[..at], &text[at..]));
    }
}

#[test]
fn a_negated_nan_prints_as_text_that_reads_back() {
    let text = "graphc 1\ninput x: f32[2] = values([-nan, inf - inf])\n";
    let read = |text: &str| graphc_ir::text::parse("step.gir", text.as_bytes()).unwrap();
    assert_eq!(read(&graphc_ir::text::print(&read(text))), read(text));
}
