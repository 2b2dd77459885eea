//! Looks for cliffs in memory: `cargo bench --bench cliffs [-- WORKLOAD..]`.
//!
//! It plans each workload at sizes from half to sixteen times its own, along one dimension at a
//! time, and fails if a step that is at most a tenth larger needs half as much memory again.

use std::path::Path;
use std::process::ExitCode;

use graphc::{Model, Program, Result, Warnings};
use graphc_compiler::memory::Bytes;

const CLIFF: f64 = 1.5;
const GROWTH: f64 = 1.047;

/// Makes a step's text from the workload's own and a size.
type Resize = fn(&str, usize) -> String;

/// The workload, the dimension, its size in the file, and how to change it.
const SWEEPS: [(&str, &str, usize, Resize); 24] = [
    ("chebnet", "batch", 16, |text, n| at(text, &["[#, 64,", "i64[#]"], 16, n)),
    ("chebnet", "nodes", 64, |text, n| {
        text.replace("[16, 64, 64]", &format!("[16, {n}, {n}]"))
            .replace("[16, 64, 16]", &format!("[16, {n}, 16]"))
    }),
    ("chebnet", "nodes and width", 64, |text, n| {
        scaled(text, &[1, 4], 64, n).replace(
            &format!("l0.mix.weight: f32[{n}, {n}]"),
            &format!("l0.mix.weight: f32[{n}, 64]"),
        )
    }),
    ("ddpg", "batch", 64, |text, n| scaled(text, &[1], 64, n)),
    ("ddpg", "width", 256, |text, n| {
        scaled(&scaled(text, &[1], 262, 9999), &[1], 256, n).replace("9999", &(n + 6).to_string())
    }),
    ("gpt", "batch", 12, |text, n| scaled(text, &[1], 12, n)),
    ("gpt", "length", 64, |text, n| scaled(text, &[1], 64, n)),
    ("gpt", "width", 32, |text, n| scaled(text, &[1, 4, 12, 16], 32, n)),
    ("lstm", "batch", 32, |text, n| at(text, &["[#, 128]", "[32, #]"], 32, n)),
    ("lstm", "length", 32, lstm_of_length),
    ("lstm", "width", 128, |text, n| scaled(text, &[1, 2, 3, 4], 128, n)),
    ("mlp", "batch", 128, |text, n| scaled(text, &[1], 128, n)),
    ("mlp", "width", 256, |text, n| scaled(text, &[1, 2], 256, n)),
    ("pinn_wave", "points", 256, |text, n| {
        let side = n.isqrt();
        scaled(&scaled(text, &[1], 256, 999_999), &[1], 16, side)
            .replace("999999", &(side * side).to_string())
    }),
    ("pinn_wave", "width", 64, |text, n| scaled(text, &[1], 64, n)),
    ("resnet", "batch", 32, |text, n| at(text, &["x: f32[#,", "i64[#]"], 32, n)),
    ("resnet", "image", 32, |text, n| text.replace("3, 32, 32]", &format!("3, {n}, {n}]"))),
    ("resnet", "width", 16, |text, n| inputs_of(text, &scaled(text, &[1, 2, 4], 16, n))),
    ("srgan", "batch", 2, |text, n| at(text, &["_res: f32[#,"], 2, n)),
    ("srgan", "image", 24, |text, n| scaled(text, &[1, 4], 24, n)),
    ("srgan", "width", 32, |text, n| scaled(text, &[1, 2, 4, 8], 32, n)),
    ("unrolled_gan", "batch", 100, |text, n| at(text, &["i64[#]", "f32[#,"], 100, n)),
    ("unrolled_gan", "width", 128, |text, n| scaled(text, &[1, 2, 4, 8], 128, n)),
    ("unrolled_gan", "pixels", 784, |text, n| scaled(text, &[1], 784, n)),
];

/// Changes each number that is one of these multiples of `old` to that multiple of `new`.
fn scaled(text: &str, multiples: &[usize], old: usize, new: usize) -> String {
    let is_separator = |c: char| !(c.is_alphanumeric() || "._".contains(c));
    let changed = |piece: &str| {
        let word = piece.trim_end_matches(is_separator);
        match multiples.iter().find(|&&multiple| word.parse() == Ok(multiple * old)) {
            Some(multiple) => format!("{}{}", multiple * new, &piece[word.len()..]),
            None => piece.to_owned(),
        }
    };
    text.split_inclusive(is_separator).map(changed).collect()
}

/// Changes `old` to `new` where `#` stands in one of the patterns.
fn at(text: &str, patterns: &[&str], old: usize, new: usize) -> String {
    let with = |pattern: &str, size: usize| pattern.replace('#', &size.to_string());
    patterns
        .iter()
        .fold(text.to_owned(), |text, each| text.replace(&with(each, old), &with(each, new)))
}

/// `changed` with the inputs of `text`.
fn inputs_of(text: &str, changed: &str) -> String {
    let pairs = text.lines().zip(changed.lines());
    let lines = pairs.map(|(old, new)| if old.starts_with("input ") { old } else { new });
    lines.collect::<Vec<_>>().join("\n")
}

/// Repeats the workload's first round.
fn lstm_of_length(text: &str, length: usize) -> String {
    let (head, rest) = text.split_at(text.find("g = select(xs, 0, 0)").expect("a first round"));
    let round = rest.lines().take(3).collect::<Vec<_>>().join("\n");
    let rounds = (0..length).map(|n| {
        let round =
            round.replace("h1 =", &format!("h{} =", n + 1)).replace("(h0,", &format!("(h{n},"));
        round.replace("xs, 0, 0", &format!("xs, 0, {n}")) + "\n"
    });
    let all: Vec<_> = (1..=length).map(|n| format!("h{n}")).collect();
    format!(
        "{}{}assign(hidden, detach(h{length}))\nassign(cell, detach(c))\nall = cat([{}])\n{}",
        at(head, &["i64[#,"], 32, length),
        rounds.collect::<String>(),
        all.join(", "),
        &rest[rest.find("loss =").expect("a loss")..]
    )
}

fn arena(text: &str) -> Result<usize> {
    let mut builder = Model::builder().threads(2).warnings(Warnings::Hide);
    let step = builder.load(&Program::parse("sweep.gir", text)?);
    Ok(builder.build()?.plan(step, ())?.memory().arena_bytes)
}

fn main() -> Result<ExitCode> {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let mut has_cliff = false;
    println!("workload      dimension         sizes   steepest rise within a tenth");
    for (name, dimension, own, resize) in SWEEPS {
        if !wanted.is_empty() && !wanted.iter().any(|wanted| wanted == name) {
            continue;
        }
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("benches/workloads/{name}.gir"));
        let text = std::fs::read_to_string(path).expect("the workload exists");
        let sizes = std::iter::successors(Some(own as f64 / 2.0), |size| Some(size * GROWTH));
        let mut sizes: Vec<_> =
            sizes.map(|size| size as usize).take_while(|&n| n <= 16 * own).collect();
        sizes.extend([own, 2 * own, 4 * own, 8 * own, 16 * own]);
        sizes.sort_unstable();
        sizes.dedup();
        // A step's size is that of its largest activations, which may grow with a dimension's square.
        let power = if ["image", "nodes", "nodes and width"].contains(&dimension) { 2 } else { 1 };
        let arenas: Vec<_> =
            sizes.iter().map(|&size| arena(&resize(&text, size))).collect::<Result<_>>()?;
        let pairs = (0..sizes.len()).flat_map(|large| (0..large).map(move |small| (small, large)));
        let near = pairs.filter(|&(a, b)| (sizes[b] as f64 / sizes[a] as f64).powi(power) <= 1.1);
        let rise = |&(small, large): &(usize, usize)| arenas[large] as f64 / arenas[small] as f64;
        let pair @ (small, large) =
            near.max_by(|a, b| rise(a).total_cmp(&rise(b))).expect("a pair");
        has_cliff |= rise(&pair) >= CLIFF;
        println!(
            "{name:<13} {dimension:<17} {:>5}   {:.2}: {} at {}, {} at {}",
            sizes.len(),
            rise(&pair),
            Bytes(arenas[small]),
            sizes[small],
            Bytes(arenas[large]),
            sizes[large],
        );
    }
    Ok(if has_cliff { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
