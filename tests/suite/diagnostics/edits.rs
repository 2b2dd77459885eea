//! Each suggested edit makes its diagnostic go away. The public API shows edits only as text, so
//! this goes through the internal crates.

use std::collections::BTreeSet;

use graphc_compiler::check::check;
use graphc_ir::diagnostic::{Code, Diagnostic};
use graphc_ir::text;

use super::{POSTED, explain, source};

/// Stays on the reported line, wherever an edit moves it.
const MARK: &str = "  # here";

fn diagnose(source: &str, eager: bool) -> Vec<Diagnostic> {
    text::parse("step.gir", source.as_bytes()).map_or_else(|errors| errors, |p| check(&[&p], eager))
}

/// Tries every help that has edits, and gives the code of each.
fn apply_all(source: &str) -> Vec<Code> {
    let mut mended = Vec::new();
    for eager in [false, true] {
        for found in diagnose(source, eager) {
            let mark = |(number, line)| {
                format!("{line}{}\n", if number == found.span.line { MARK } else { "" })
            };
            let marked: String = (1..).zip(source.lines()).map(mark).collect();
            for help in found.helps.iter().filter(|help| !help.edits.is_empty()) {
                let edited = text::apply(&marked, &help.edits).expect("the edits fit the text");
                let context = format!("{}\n{marked}\n{edited}", help.message);
                assert!(text::parse("step.gir", edited.as_bytes()).is_ok(), "{context}");
                let line =
                    edited.lines().position(|line| line.ends_with(MARK)).map(|at| at as u32 + 1);
                let is_it =
                    |other: &Diagnostic| other.code == found.code && Some(other.span.line) == line;
                assert!(!diagnose(&edited, eager).iter().any(is_it), "{context}");
                mended.push(found.code);
            }
        }
    }
    mended
}

#[test]
fn the_posted_programs_are_mended() {
    for (name, source) in POSTED {
        assert!(apply_all(source).len() >= 2, "{name}");
    }
}

#[test]
fn every_mistake_about_gradients_has_an_edit_that_mends_it() {
    let mut sources: Vec<_> =
        explain::step_codes().map(|code| explain::programs(code).remove(0)).collect();
    sources.push(source("backward(sum(detach(w + u) * 2))"));
    let mended: BTreeSet<_> = sources.iter().flat_map(|source| apply_all(source)).collect();
    let wanted: BTreeSet<_> = Code::ALL
        .iter()
        .copied()
        .filter(|code| (Code::NoHistory..Code::SharedTarget).contains(code))
        .collect();
    assert_eq!(mended, wanted);
}

#[test]
fn each_other_kind_of_edit_mends_its_mistake() {
    for (body, edits) in [
        ("backward(sum(s * u)); assign(s, tanh(w))", 4),
        ("h = s * u; assign(s, h); backward(sum(s))", 2),
        ("h = tanh(w); backward(sum(h)); backward(mean(h)); backward(sum(h * u))", 3),
        ("h = x + 1; g = grad(sum(h * w), [h])", 2),
        ("zero_grad(opt_w); step(opt_w); backward(sum(w))", 2),
        ("zero_grad(opt_w); backward(sum(w * u), inputs=[u]); step(opt_w)", 2),
        ("zero_grad(opt_w); backward(sum(detach(w) * u)); step(opt_w)", 2),
        ("step(opt_w); backward(sum(w))", 2),
        ("zero_grad(opt_w); clip_grad_norm([w], 1); backward(sum(w)); step(opt_w)", 2),
        ("output y = tanh(X)", 2),
    ] {
        let mended = apply_all(&source(body));
        let others = mended.iter().filter(|&&code| code != Code::LostGradient);
        assert_eq!(others.count(), edits, "{body}");
    }
}
