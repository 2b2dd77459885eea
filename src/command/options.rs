//! The arguments that several commands share.

use std::io::Read;
use std::path::PathBuf;

use crate::{Builder, Emitter, Isa, Job, Model, Named, Program, Step, Warnings};
use clap::{Args, ValueEnum};

use super::failure::{Failure, Outcome};

#[derive(Args)]
pub struct Input {
    /// A .gir file, or `-` for standard input
    pub file: PathBuf,
}

impl Input {
    pub fn is_stdin(&self) -> bool {
        self.file.as_os_str() == "-"
    }

    pub fn name(&self) -> String {
        if self.is_stdin() { "<stdin>".into() } else { self.file.to_string_lossy().into_owned() }
    }

    /// What to name other files after.
    pub fn stem(&self) -> String {
        let stem = self.file.file_stem().filter(|_| !self.is_stdin());
        stem.map_or("step".into(), |stem| stem.to_string_lossy().into_owned())
    }

    pub fn bytes(&self) -> Outcome<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut read = |source: &mut dyn Read| {
            source.take(Program::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)
        };
        let result = match self.is_stdin() {
            true => read(&mut std::io::stdin()),
            false => std::fs::File::open(&self.file).and_then(|mut file| read(&mut file)),
        };
        result.map_err(|error| Failure::Usage(format!("cannot read {}: {error}", self.name())))?;
        Ok(bytes)
    }

    pub fn program(&self) -> Outcome<Program> {
        Ok(Program::parse(&self.name(), self.bytes()?)?)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Deny {
    Warnings,
}

#[derive(Clone, Copy, ValueEnum)]
enum InstructionSet {
    Portable,
    Avx2,
    Avx512,
}

#[derive(Clone, Copy, ValueEnum)]
enum CodeGenerator {
    Cranelift,
    Wide,
}

#[derive(Args)]
#[command(next_help_heading = "Compiling")]
pub struct Compiling {
    /// The seed of initial values and random draws
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The most threads to use [default: all that this process may]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// A cap on the arena, such as 64MiB; values are recomputed to meet it
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    budget: Option<usize>,
    /// The instructions that kernels use [default: the widest that the processor has]
    #[arg(long)]
    isa: Option<InstructionSet>,
    /// What compiles the large kernels [default: wide, with avx2 or avx512]
    #[arg(long)]
    emitter: Option<CodeGenerator>,
    /// Compute 3 x 3 convolutions directly, which is slower and rounds less
    #[arg(long)]
    no_winograd: bool,
    /// Fail on any warning that is not allowed at its line
    #[arg(long)]
    deny: Option<Deny>,
    /// Stop at the first NaN or infinity, and name its line
    #[arg(long)]
    stop_at_nan: bool,
    /// With --stop-at-nan, pass an infinity unless it reaches a parameter
    #[arg(long, requires = "stop_at_nan")]
    allow_infinity: bool,
    /// Check the compiler: fill each buffer with NaN when it dies, and guard its edges
    #[arg(long)]
    poison: bool,
    /// Check the compiler: run on a slow interpreter instead of generated code
    #[arg(long)]
    interpret: bool,
}

pub type Loaded = (Model<'static>, Step<Named, Named>);

impl Compiling {
    pub fn builder(&self) -> Builder<'static> {
        let warnings = if self.deny.is_some() { Warnings::Deny } else { Warnings::Show };
        let mut builder = Model::builder()
            .seed(self.seed)
            .warnings(warnings)
            .stop_at_nan(self.stop_at_nan)
            .allow_infinity(self.allow_infinity)
            .winograd(!self.no_winograd)
            .poison(self.poison)
            .interpret(self.interpret);
        if let Some(threads) = self.threads {
            builder = builder.threads(threads.into());
        }
        if let Some(budget) = self.budget {
            builder = builder.budget(budget);
        }
        builder = match self.emitter {
            Some(CodeGenerator::Cranelift) => builder.emitter(Emitter::Cranelift),
            Some(CodeGenerator::Wide) => builder.emitter(Emitter::Wide),
            None => builder,
        };
        match self.isa {
            Some(InstructionSet::Portable) => builder.isa(Isa::Portable),
            Some(InstructionSet::Avx2) => builder.isa(Isa::Avx2),
            Some(InstructionSet::Avx512) => builder.isa(Isa::Avx512),
            None => builder,
        }
    }

    pub fn load(&self, program: &Program) -> Outcome<Loaded> {
        let mut builder = self.builder();
        let step = builder.load(program);
        Ok((builder.build()?, step))
    }

    /// Only rank 0 shows warnings.
    pub fn load_in(&self, program: &Program, job: &Job) -> Outcome<Loaded> {
        let mut builder = self.builder().data_parallel(job);
        if job.rank() > 0 && self.deny.is_none() {
            builder = builder.warnings(Warnings::Hide);
        }
        let step = builder.load(program);
        Ok((builder.build()?, step))
    }

    pub fn plan(&self, program: &Program) -> Outcome<crate::plan::Plan> {
        let (mut model, step) = self.load(program)?;
        Ok(model.plan(step, ())?)
    }
}

/// `KiB` and a bare `K` are powers of 1,024, and `kB` is a power of 1,000.
pub fn parse_bytes(text: &str) -> Result<usize, String> {
    let wrong = || "expected a size such as 1048576, 512KiB, 64MiB or 1.5GB".to_owned();
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let power = "kmgt".find(unit.chars().next().unwrap_or('b')).map_or(0, |place| place + 1);
    let base: usize = match &unit[power.min(1)..] {
        "b" => 1000,
        "" => 1024,
        "ib" | "i" if power > 0 => 1024,
        _ => return Err(wrong()),
    };
    let (number, scale) = (number.trim(), base.pow(power as u32));
    match (number.parse::<usize>(), number.parse::<f64>()) {
        (Ok(whole), _) => whole.checked_mul(scale).ok_or_else(wrong),
        (_, Ok(part)) if (0.0..1e18).contains(&(part * scale as f64)) => {
            Ok((part * scale as f64) as usize)
        }
        _ => Err(wrong()),
    }
}

#[cfg(test)]
mod tests {
    use super::parse_bytes;

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        for (text, bytes) in
            [("12", 12), ("12B", 12), ("64MiB", 64 << 20), ("1.5 k", 1536), ("2GB", 2_000_000_000)]
        {
            assert_eq!(parse_bytes(text), Ok(bytes));
        }
        for text in ["", "MiB", "-1", "1e9", "3 apples", "99999999999TiB", "1ib"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }
}
