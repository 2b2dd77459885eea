//! Compiles and times training steps: `cargo bench --bench models [-- NAME..]`.
//!
//! The steps are the files in `benches/workloads`. `products`, `threads`, `budgets` and `scaling`
//! name the other tables. `benches/peers/bench.py` sets PyTorch and JAX beside the first.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use graphc::plan::Plan;
use graphc::{Builder, Emitter, Model, Named, Program, Result, Step, Warnings};
use graphc_compiler::memory::Bytes;

const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(200);

struct Compiled {
    model: Model<'static>,
    step: Step<Named, Named>,
    compile_ms: f64,
    plan: Plan,
}

impl Compiled {
    fn new(text: &str, builder: Builder<'static>) -> Result<Self> {
        let (start, mut builder) = (Instant::now(), builder.warnings(Warnings::Hide));
        let step = builder.load(&Program::parse("bench.gir", text)?);
        let mut model = builder.build()?;
        let plan = model.compile(step, ())?;
        let compile_ms = start.elapsed().as_secs_f64() * 1e3;
        Ok(Self { model, step, compile_ms, plan })
    }

    fn arena(&self) -> String {
        Bytes(self.plan.memory().arena_bytes).to_string()
    }

    /// The median step of one round.
    fn round_ms(&mut self) -> Result<f64> {
        let (begun, mut times) = (Instant::now(), Vec::new());
        while times.len() < 3 || begun.elapsed() < ROUND {
            let start = Instant::now();
            self.model.run(self.step, ())?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        times.sort_by(f64::total_cmp);
        Ok(times[times.len() / 2])
    }
}

/// The best round of each. They take turns, so that a busy spell slows them alike.
fn step_ms<const N: usize>(mut rivals: [&mut Compiled; N]) -> Result<[f64; N]> {
    let mut best = [f64::INFINITY; N];
    for _ in 0..ROUNDS {
        for (rival, best) in rivals.iter_mut().zip(&mut best) {
            *best = best.min(rival.round_ms()?);
        }
    }
    Ok(best)
}

fn folder() -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/workloads")
}

fn workload(name: &str) -> String {
    match name {
        "chain" => dense_chain(256, 1024, 256),
        _ => std::fs::read_to_string(folder().join(format!("{name}.gir")))
            .expect("the workload exists"),
    }
}

fn dense_chain(layers: usize, rows: usize, width: usize) -> String {
    let each = |line: &dyn Fn(usize) -> String| (0..layers).map(line).collect::<String>();
    format!(
        "graphc 1\ninput x: f32[{rows}, {width}] = normal(0, 1)\n{}optim opt = sgd([{}])\nh = x\n{}zero_grad(opt)\nbackward(mean(square(h)))\nstep(opt)",
        each(&|n| format!(
            "param w{n}: f32[{width}, {width}] = normal(0, 0.06)\nparam b{n}: f32[{width}] = constant(0)\n"
        )),
        each(&|n| format!("w{n}, b{n}, ")),
        each(&|n| format!("h = tanh(linear(h, w{n}, b{n}))\n")),
    )
}

fn products() -> Result<()> {
    println!("\nproduct of 2048 x 2048   emitter    GFLOP/s   of the FMA peak at its width");
    for call in ["a @ b", "linear(a, b)", "transpose(a, 0, 1) @ b"] {
        let text = format!(
            "graphc 1\ninput a: f32[2048, 2048] = normal(0, 1)\ninput b: f32[2048, 2048] = normal(0, 1)\noutput c = {call}"
        );
        let narrow = Model::builder().emitter(Emitter::Cranelift);
        for (name, builder) in [("default", Model::builder()), ("Cranelift", narrow)] {
            let mut product = Compiled::new(&text, builder)?;
            let rate = 2.0 * 2048f64.powi(3) / step_ms([&mut product])?[0] * 1e3;
            let peak = product.model.profile(product.step, (), 1)?.peak_flops;
            println!("{call:<24} {name:<10} {:>7.0} {:>16.0}%", rate / 1e9, 100.0 * rate / peak);
        }
    }
    Ok(())
}

fn threads() -> Result<()> {
    println!("\nms on         one thread        two   speed-up");
    for name in ["gpt", "resnet"] {
        let [one, two] =
            [1, 2].map(|threads| Compiled::new(&workload(name), Model::builder().threads(threads)));
        let [one, two] = step_ms([&mut one?, &mut two?])?;
        println!("{name:<13} {one:>10.1} {two:>10.1} {:>10.2}", one / two);
    }
    Ok(())
}

fn budgets() -> Result<()> {
    println!("\nbudget              arena without       with   time with / without");
    for (name, mebibytes) in
        [("gpt", 8), ("resnet", 20), ("srgan", 18), ("pinn_wave", 3), ("chain", 40)]
    {
        let mut free = Compiled::new(&workload(name), Model::builder())?;
        let mut capped = Compiled::new(&workload(name), Model::builder().budget(mebibytes << 20))?;
        let [without, with] = step_ms([&mut free, &mut capped])?;
        let [before, after] = [free.arena(), capped.arena()];
        println!("{name:<10} {mebibytes:>3} MiB {before:>14} {after:>10} {:>21.2}", with / without);
    }
    Ok(())
}

fn elementwise_chain(operations: usize) -> String {
    let body = "h = tanh(h * w) + x\n".repeat(operations / 3);
    format!(
        "graphc 1\ninput x: f32[64] = normal(0, 1)\nparam w: f32[64] = normal(0, 1)\nh = x\n{body}output g = grad(sum(h), [w])"
    )
}

type Text = fn(usize) -> String;

const GROWING: [(&str, Text); 2] = [
    ("elementwise chain", elementwise_chain),
    ("dense layers", |operations| dense_chain(operations / 2, 16, 16)),
];

fn scaling() -> Result<()> {
    println!("\nms to compile operations:    1,000     10,000    100,000   MiB for the last");
    for (name, text) in GROWING {
        print!("{name:<23}");
        for count in [1_000, 10_000, 100_000] {
            let tries = (0..3).map(|_| {
                Compiled::new(&text(count), Model::builder()).map(|compiled| compiled.compile_ms)
            });
            print!(
                " {:>10.0}",
                tries.collect::<Result<Vec<_>>>()?.into_iter().fold(f64::INFINITY, f64::min)
            );
        }
        // A process of its own holds nothing that earlier steps have left.
        let own = std::env::current_exe().and_then(|own| Command::new(own).arg(name).output());
        let peak = own.expect("the bench can run itself").stdout;
        println!(" {:>18}", String::from_utf8_lossy(&peak));
    }
    Ok(())
}

/// The most memory that this process has held, where Linux tells it.
fn peak_mebibytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<usize>().ok()? >> 10)
}

fn main() -> Result<()> {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let Some((_, text)) = GROWING.iter().find(|(name, _)| wanted == [*name]) {
        Compiled::new(&text(100_000), Model::builder())?;
        peak_mebibytes().inspect(|peak| print!("{peak}"));
        return Ok(());
    }
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name);
    let files = std::fs::read_dir(folder()).expect("the workloads are there").flatten();
    let mut names: Vec<String> = files
        .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".gir")?.to_owned()))
        .collect();
    names.sort();
    println!("workload         step, ms   compile, ms        arena");
    for name in names.iter().filter(|name| is_wanted(name)) {
        let mut compiled = Compiled::new(&workload(name), Model::builder())?;
        let [ms] = step_ms([&mut compiled])?;
        println!("{name:<14} {ms:>10.3} {:>13.0} {:>12}", compiled.compile_ms, compiled.arena());
    }
    let tables = [
        ("products", products as fn() -> Result<()>),
        ("threads", threads),
        ("budgets", budgets),
        ("scaling", scaling),
    ];
    tables.into_iter().filter(|(name, _)| is_wanted(name)).try_for_each(|(_, table)| table())
}
