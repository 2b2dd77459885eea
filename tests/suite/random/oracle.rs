//! Compares a compiled program, in the poisoning mode, with the interpreter.

use graphc::ndarray::ArrayD;
use graphc::{Builder, DType, Data, Emitter, ErrorKind, Isa, Model, Program, Warnings};

const STEPS: usize = 2;

#[derive(Debug)]
pub enum Verdict {
    Right,
    /// The program is refused, or rounding alone changes its results.
    Unjudged,
    Wrong(#[expect(dead_code, reason = "it is printed")] String),
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    isa: Isa,
    is_cranelift_alone: bool,
    threads: usize,
    /// As a share of the arena that there is without one.
    budget: Option<f64>,
    /// Lets small programs reach every way to tile, chain and share out.
    has_tiny_caches: bool,
}

impl Settings {
    pub fn drawn(seed: u64) -> Self {
        let isas: Vec<_> = Isa::available().collect();
        let draw =
            |stream, count: usize| graphc_ir::random::words(seed, stream, 0)[0] as usize % count;
        Self {
            budget: [None, Some(0.3), Some(0.95), Some(0.8), Some(0.6)][draw(0, 5)],
            isa: isas[draw(1, isas.len())],
            is_cranelift_alone: seed % 4 == 2,
            // With eight, a kernel is split along two axes.
            threads: if seed % 7 == 5 { 8 } else { [1, 2, 2, 3, 5][draw(2, 5)] },
            has_tiny_caches: draw(3, 3) > 0,
        }
    }
}

/// The outputs of every step, and then the variables.
type Results = Vec<(String, DType, ArrayD<f64>)>;

/// `noise` seeds a change of a few units in the last place of each float input and variable.
fn run(builder: Builder<'_>, program: &Program, noise: Option<u32>) -> graphc::Result<Results> {
    let mut builder = builder.warnings(Warnings::Hide);
    let step = builder.load(program);
    let (mut model, mut inputs) = (builder.build()?, Vec::new());
    if let Some(noise) = noise {
        let declared = program.to_string();
        let declared: Vec<_> = declared
            .lines()
            .filter_map(|line| line.strip_prefix("input "))
            .map(|rest| format!("state {rest}"))
            .collect();
        let mut holder = Model::builder();
        holder.load(&Program::parse("", format!("graphc 1\n{}", declared.join("\n")))?);
        let mut holder = holder.build()?;
        for (name, _) in program.inputs() {
            inputs.push((name, shaken(holder.get(name)?, noise)));
        }
        for (name, _) in program.variables() {
            let value = shaken(model.get(name)?, noise);
            model.set(name, &value)?;
        }
    }
    let inputs: Vec<_> = inputs.iter().map(|(name, data)| (*name, data.view())).collect();
    let mut results = Results::new();
    let mut note = |name: &str, view: graphc::View<'_>| {
        results.push((name.into(), view.dtype(), view.to_array()))
    };
    for _ in 0..STEPS {
        match model.run(step, &inputs) {
            Ok(outputs) => outputs.iter().for_each(|(name, view)| note(name, view)),
            Err(error) if error.kind() == ErrorKind::Run => {
                note(&error.to_string(), graphc::View::new(&[0i64], &[]))
            }
            Err(error) => return Err(error),
        }
    }
    model.variables().for_each(|(name, view)| note(name, view));
    Ok(results)
}

fn shaken(view: graphc::View<'_>, noise: u32) -> Data {
    let mut index = 0;
    let mut shake = |epsilon: f64| {
        let factor = |value: f64| {
            index += 1;
            value
                * (1.0
                    + epsilon
                        * (f64::from(
                            graphc_ir::random::words(view.numel() as u64, noise, index)[0] % 9,
                        ) - 4.0))
        };
        view.to_array::<f64>().mapv(factor)
    };
    match view.dtype() {
        DType::F32 => Data::from(&shake(f32::EPSILON.into()).mapv(|value| value as f32)),
        DType::F64 => Data::from(&shake(f64::EPSILON)),
        _ => view.to_data(),
    }
}

/// The program with each value that it names moved by a few units in the last place.
fn rounded_differently(text: &str, noise: u32) -> Program {
    let epsilon = if text.contains("f32") { f32::EPSILON.into() } else { f64::EPSILON };
    let (most, frequency) = (2.0 * epsilon, f64::from(noise + 100) / epsilon.sqrt());
    let moved = |line: &str| match line.split_once(" = ") {
        Some((v, _)) if v.starts_with('v') => format!(
            "{line}\nphase = where(isfinite({v}), detach({v}), 0) + cumsum(ones_like({v}), -1)
            {v} = {v} * (1 + {most:e} * sin(phase * {frequency:e}))\n"
        ),
        _ => format!("{line}\n"),
    };
    Program::parse("random.gir", text.lines().map(moved).collect::<String>()).unwrap()
}

/// The greatest difference. One in what is not a number is infinite.
fn distance(left: &ArrayD<f64>, right: &ArrayD<f64>) -> f64 {
    let each = |(a, b): (&f64, &f64)| {
        if a == b || (a.is_nan() && b.is_nan()) { 0.0 } else { (a - b).abs().min(f64::INFINITY) }
    };
    left.iter().zip(right).map(each).fold(0.0, f64::max)
}

/// A budget that is refused gives way to the one that the refusal offers, which must be met.
fn compiled(program: &Program, settings: Settings) -> graphc::Result<Results> {
    let compiler = || {
        let builder = Model::builder().isa(settings.isa).threads(settings.threads);
        let builder =
            if settings.is_cranelift_alone { builder.emitter(Emitter::Cranelift) } else { builder };
        if settings.has_tiny_caches { builder.tiny_caches() } else { builder }
    };
    let Some(share) = settings.budget else { return run(compiler().poison(true), program, None) };
    let mut model = compiler().warnings(Warnings::Hide);
    let step = model.load(program);
    let whole = model.build()?.plan(step, ())?.memory().arena_bytes;
    let within = |budget| run(compiler().poison(true).budget(budget), program, None);
    within((whole as f64 * share) as usize).or_else(|error| {
        let offered = crate::budget::offered(&error).ok_or(error)?;
        within(offered)
    })
}

pub fn compare(text: &str, settings: Settings) -> Verdict {
    let program = Program::parse("random.gir", text).unwrap();
    let interpreter = || Model::builder().threads(1).interpret(true);
    let wanted = match run(interpreter(), &program, None) {
        Ok(wanted) => wanted,
        Err(error) if error.kind() == ErrorKind::Program => return Verdict::Unjudged,
        Err(error) => return Verdict::Wrong(format!("{error}")),
    };
    let found = match compiled(&program, settings) {
        Ok(found) => found,
        Err(error) => return Verdict::Wrong(format!("{settings:?}: {error}")),
    };

    let names = |results: &Results| {
        results
            .iter()
            .map(|(name, dtype, values)| format!("{name}: {dtype}{:?}", values.shape()))
            .collect::<Vec<_>>()
    };
    if names(&found) != names(&wanted) {
        return Verdict::Wrong(format!(
            "{settings:?}: {:?} for {:?}",
            names(&found),
            names(&wanted)
        ));
    }
    let tolerance = if text.contains("f32") { 5e-5 } else { 1e-11 };
    let is_wrong = |index: &usize| {
        let scale = wanted[*index]
            .2
            .iter()
            .filter(|value| value.is_finite())
            .fold(1.0, |most, value| value.abs().max(most));
        distance(&found[*index].2, &wanted[*index].2) > tolerance * scale
    };
    let Some(index) = (0..wanted.len()).find(is_wrong) else { return Verdict::Right };
    // Kernels multiply by a convolution's padding, as docs/gir.md says, and the interpreter skips it.
    let is_finite = wanted.iter().flat_map(|(_, _, values)| values).all(|value| value.is_finite());
    if !is_finite && text.lines().any(|line| line.contains("conv") && line.contains("padding")) {
        return Verdict::Unjudged;
    }
    // A result that moves as much when values are rounded differently proves nothing.
    let (name, _, values) = &wanted[index];
    let error = distance(&found[index].2, values);
    let moves = |noise| {
        run(interpreter(), &rounded_differently(text, noise), Some(noise))
            .unwrap()
            .get(index)
            .is_none_or(|(_, _, moved)| distance(moved, values) * 20.0 >= error)
    };
    if (0..24).any(moves) {
        Verdict::Unjudged
    } else {
        Verdict::Wrong(format!("{settings:?}: `{name}` is off by {error}"))
    }
}
