//! The programs in `graphc explain` and in the manual.

use graphc::Diagnostic;

use super::{codes, diagnose};

fn blocks(markdown: &str) -> Vec<String> {
    let programs = markdown.split("```gir\n").skip(1);
    programs.map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// The codes that a step can get. The Python tests run the scripts that explain the other.
pub fn step_codes() -> impl Iterator<Item = &'static str> {
    Diagnostic::codes().filter(|code| *code != "inplace-overwrite")
}

/// The wrong program of a code's explanation, and then the right ones.
pub fn programs(code: &str) -> Vec<String> {
    blocks(&Diagnostic::explain(code).unwrap())
}

#[test]
fn each_wrong_program_has_its_mistake_and_no_other() {
    for code in step_codes() {
        let found = diagnose("wrong.gir", &programs(code)[0], code == "leaked-history");
        assert_eq!(codes(&found), [code], "{found:#?}");
    }
}

#[test]
fn each_right_program_is_clean_and_compiles() {
    for code in step_codes() {
        let programs = programs(code);
        assert!(programs.len() > 1, "{code} has no right program");
        for right in &programs[1..] {
            let found = diagnose("right.gir", right, code == "leaked-history");
            assert!(found.is_empty(), "{code}: {found:#?}");
        }
    }
}

#[test]
fn the_manual_lists_every_code() {
    let manual = include_str!("../../../docs/diagnostics.md");
    for code in Diagnostic::codes() {
        assert!(manual.contains(&format!("| `{code}` |")), "{code}");
    }
}
