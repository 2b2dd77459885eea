//! Times `graphc check`, from start to exit, on programs of 100,000 statements.
//!
//!     cargo bench --bench check

use std::process::Command;
use std::time::Instant;

const STATEMENTS: usize = 100_000;
const RUNS: usize = 5;
const HEADER: &str = "graphc 1
input x: f32[8, 8] requires_grad
param w: f32[8, 8]
state hidden: f32[8, 8]
optim opt = sgd([w], lr=0.1)
";

/// Enough copies of `block`, with `{}` replaced by a count, to reach the size.
fn repeated(block: &str) -> String {
    let copies = 0..STATEMENTS.div_ceil(block.lines().count());
    copies.map(|copy| block.replace("{}", &copy.to_string())).collect()
}

fn main() -> std::io::Result<()> {
    let train = "zero_grad(opt)\nbackward(mean(h))\nstep(opt)\n";
    let layers = repeated("h = h @ w\nh = tanh(h)\n");
    let own_layers = repeated("param w{}: f32[8, 8]\nh = h @ w{}\nh = tanh(h)\nh = h + x\n");
    let slopes = repeated("u = x @ w\nu = tanh(u)\nu = sum(u)\nd = grad(u, [x])\nh = h + d\n");
    let programs = [
        ("one deep graph", format!("h = x\n{layers}{train}"), 0),
        ("25,000 parameters", format!("h = x @ w\n{own_layers}{train}"), 0),
        ("20,000 updates", repeated(&format!("h = x @ w\nh = tanh(h)\n{train}")), 0),
        ("20,000 gradients of gradients", format!("h = x\n{slopes}{train}"), 0),
        ("a carried history", format!("h = hidden\n{layers}assign(hidden, h)\n{train}"), 1),
    ];

    let folder = tempfile::tempdir()?;
    let file = folder.path().join("step.gir");
    for (name, body, status) in programs {
        std::fs::write(&file, format!("{HEADER}{body}"))?;
        let mut times = Vec::new();
        for _ in 0..RUNS {
            let start = Instant::now();
            let output =
                Command::new(env!("CARGO_BIN_EXE_graphc")).arg("check").arg(&file).output()?;
            times.push(start.elapsed());
            assert_eq!(
                output.status.code(),
                Some(status),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
        times.sort();
        println!("{name:<32}{:>6} ms", times[RUNS / 2].as_millis());
    }
    Ok(())
}
