//! Seeded random programs: compiled against interpreted, and derivatives against differences.
//!
//! `GRAPHC_TEST_SEEDS=START..END` tries other programs than the usual few hundred.

mod differences;
mod generator;
mod operations;
mod oracle;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use graphc::Program;

use self::generator::Generator;
use self::oracle::{Settings, Verdict};

fn seeds(usual: u64) -> Range<u64> {
    let Ok(range) = std::env::var("GRAPHC_TEST_SEEDS") else { return 0..usual };
    let (start, end) = range.split_once("..").expect("START..END");
    start.parse().unwrap()..end.parse().unwrap()
}

/// Drops every line that the fault does not need.
fn shrink(text: &str, fails: impl Fn(&str) -> bool) -> String {
    let mut lines: Vec<&str> = text.lines().collect();
    loop {
        let before = lines.len();
        for index in (1..before).rev() {
            let without = [&lines[..index], &lines[index + 1..]].concat();
            if Program::parse("", without.join("\n")).is_ok() && fails(&without.join("\n")) {
                lines = without;
            }
        }
        if lines.len() == before {
            return lines.join("\n");
        }
    }
}

/// Panics with the shrunk programs that `judge` finds wrong, or if it cannot judge most of them.
fn try_all(seeds: Range<u64>, make: impl Fn(u64) -> String, judge: impl Fn(u64, &str) -> Verdict) {
    const MOST_FAULTS: usize = 8;
    let judge = |seed, text: &str| {
        catch_unwind(AssertUnwindSafe(|| judge(seed, text)))
            .unwrap_or_else(|_| Verdict::Wrong("a panic".into()))
    };
    let (mut faults, mut right) = (Vec::new(), 0);
    for seed in seeds.clone() {
        let text = make(seed);
        match judge(seed, &text) {
            Verdict::Right => right += 1,
            Verdict::Unjudged => {}
            Verdict::Wrong(_) => {
                let small = shrink(&text, |text| matches!(judge(seed, text), Verdict::Wrong(_)));
                faults.push(format!("seed {seed}: {:?}\n{small}\n", judge(seed, &small)));
            }
        }
        if faults.len() == MOST_FAULTS {
            break;
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    println!("{right} of {seeds:?} were right, and the rest could not be judged");
    assert!(right * 10 >= (seeds.end - seeds.start) * 8);
}

#[test]
fn compiled_programs_agree_with_the_interpreter() {
    try_all(
        seeds(300),
        |seed| Generator::new(seed, false).training_step(),
        |seed, text| oracle::compare(text, Settings::drawn(seed)),
    );
}

#[test]
fn first_and_second_derivatives_agree_with_finite_differences() {
    try_all(
        seeds(150),
        |seed| Generator::new(seed, true).derivatives(),
        |_, text| differences::compare(text),
    );
}

#[test]
fn printed_programs_read_back_the_same() {
    for seed in seeds(100) {
        let printed =
            Program::parse("", Generator::new(seed, false).training_step()).unwrap().to_string();
        assert_eq!(Program::parse("", &printed).unwrap().to_string(), printed);
    }
}

#[test]
fn programs_that_once_went_wrong_are_right() {
    for text in include_str!("regressions.gir").split("\n\n") {
        // The last seeds draw the threads and the budgets that some of them need.
        for seed in (0..12).chain([1123, 44598, 66129]) {
            let verdict = oracle::compare(text, Settings::drawn(seed));
            assert!(matches!(verdict, Verdict::Right), "{verdict:?}\n{text}");
        }
    }
}
