//! The full text of diagnostics.

use graphc::Diagnostic;

use super::{POSTED, diagnose, explain};

fn text(found: &[Diagnostic]) -> String {
    found.iter().map(|diagnostic| format!("{diagnostic}\n\n")).collect()
}

#[test]
fn the_posted_programs_are_explained_in_full() {
    for (name, source) in POSTED {
        let file = format!("{name}.gir");
        let [plain, eager] = [false, true].map(|eager| text(&diagnose(&file, source, eager)));
        if !plain.is_empty() {
            insta::assert_snapshot!(name, plain);
        }
        if eager != plain {
            insta::assert_snapshot!(format!("{name}_eager"), eager);
        }
    }
}

#[test]
fn every_code_has_a_message() {
    let wrong =
        |code| text(&diagnose("step.gir", &explain::programs(code)[0], code == "leaked-history"));
    insta::assert_snapshot!("every_code", explain::step_codes().map(wrong).collect::<String>());
}

#[test]
fn carried_history_never_advises_retaining() {
    let found = POSTED.map(|(name, source)| diagnose(name, source, true)).concat();
    let carried: Vec<_> = found.iter().filter(|found| found.code() == "carried-history").collect();
    assert_eq!(carried.len(), 3);
    assert!(carried.iter().all(|found| found.helps().count() == 2));
    assert!(carried.iter().flat_map(|found| found.helps()).all(|help| !help.contains("retain")));
}
