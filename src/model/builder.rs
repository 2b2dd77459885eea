//! Collecting a model's steps and settings.

use std::marker::PhantomData;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};

use graphc_compiler::{Target, pipeline};

use super::steps::{Definition, Steps};
use super::{Model, Named, Results, Step, StepFn};
use crate::{Error, Job, Program, Result, Tensor};

/// The widest vector instructions that kernels may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// 128-bit vectors, on any processor that Cranelift supports.
    Portable,
    /// AVX2 with FMA.
    Avx2,
    /// AVX-512 F, DQ, BW and VL.
    Avx512,
}

impl Isa {
    /// Those that this processor has, narrowest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let widest = graphc_compiler::Isa::detect();
        let all = [Self::Portable, Self::Avx2, Self::Avx512];
        all.into_iter().filter(move |isa| isa.internal() <= widest)
    }

    pub(crate) fn internal(self) -> graphc_compiler::Isa {
        match self {
            Self::Portable => graphc_compiler::Isa::Portable,
            Self::Avx2 => graphc_compiler::Isa::Avx2,
            Self::Avx512 => graphc_compiler::Isa::Avx512,
        }
    }
}

impl std::fmt::Display for Isa {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        })
    }
}

/// What makes the machine code of a step's large kernels. Cranelift always makes the small ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Emitter {
    /// 128-bit vectors on any processor, with FMA if the [`Isa`] has it.
    Cranelift,
    /// graphc's own, for the whole width of AVX2 and AVX-512. It needs one of those.
    Wide,
}

/// What a model does with warnings about its steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warnings {
    /// Prints each on standard error, once.
    #[default]
    Show,
    /// Prints nothing. [`Model::warnings`] still lists them.
    Hide,
    /// Makes them errors.
    Deny,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub target: Target,
    pub budget: Option<usize>,
    pub warnings: Warnings,
    pub cache_limit: Option<usize>,
    pub stop_at_nan: bool,
    pub allow_infinity: bool,
    pub poison: bool,
    pub interpret: bool,
    pub data_parallel: bool,
}

impl Settings {
    pub fn pipeline(&self) -> pipeline::Options {
        let Self { target, budget, poison, interpret, .. } = *self;
        pipeline::Options { target, budget, poison, packs_weights: !interpret }
    }
}

/// Collects the steps and the settings of a [`Model`]. It comes from [`Model::builder`].
#[must_use]
pub struct Builder<'a> {
    id: u64,
    seed: u64,
    settings: Settings,
    definitions: Vec<Definition<'a>>,
    has_chosen_threads: bool,
    needs_wide: bool,
    job: Option<Job>,
}

impl<'a> Builder<'a> {
    /// More than any machine has, and few enough that splitting a step over them stays quick.
    const MAX_THREADS: usize = 1024;

    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let threads = graphc_runtime::default_threads().min(Self::MAX_THREADS);
        let settings = Settings {
            target: Target::new(graphc_compiler::Isa::detect(), threads),
            budget: None,
            warnings: Warnings::default(),
            cache_limit: None,
            stop_at_nan: false,
            allow_infinity: false,
            poison: false,
            interpret: false,
            data_parallel: false,
        };
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Self {
            id,
            seed: 0,
            settings,
            definitions: Vec::new(),
            has_chosen_threads: false,
            needs_wide: false,
            job: None,
        }
    }

    /// The seed of initial values and of every random draw. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// The most threads that a run uses, from 1 to 1,024. The default is the processors that this
    /// process may use. It decides how sums are split, and so their last bits.
    pub fn threads(mut self, threads: usize) -> Self {
        (self.settings.target.threads, self.has_chosen_threads) = (threads, true);
        self
    }

    /// A cap on the arena, in bytes. Values are recomputed, cheapest first, until each step fits.
    pub fn budget(mut self, bytes: usize) -> Self {
        self.settings.budget = Some(bytes);
        self
    }

    /// The instructions that kernels use. The default is the widest that the processor has.
    pub fn isa(mut self, isa: Isa) -> Self {
        self.settings.target.isa = isa.internal();
        self
    }

    /// What compiles the kernels. The default is the wide emitter where the instruction set allows.
    pub fn emitter(mut self, emitter: Emitter) -> Self {
        self.needs_wide = emitter == Emitter::Wide;
        self.settings.target.emitter = match emitter {
            Emitter::Cranelift => graphc_compiler::Emitter::Cranelift,
            Emitter::Wide => graphc_compiler::Emitter::Wide,
        };
        self
    }

    /// Whether a 3 x 3 convolution of `f32` may use Winograd's method where that is faster, as it
    /// does by default. It rounds a few times as much, and spreads a NaN or an infinity further.
    pub fn winograd(mut self, allow: bool) -> Self {
        self.settings.target.winograd = allow;
        self
    }

    /// What to do with warnings. The default is to show them. [`allow`](crate::allow) accepts one
    /// at one place.
    pub fn warnings(mut self, warnings: Warnings) -> Self {
        self.settings.warnings = warnings;
        self
    }

    /// How many compiled steps are kept, counting each set of shapes as one. Past that, the one
    /// that is expected to run last is dropped. At least one is always kept. The default starts at 32,
    /// and grows up to 256 as dropped ones come back.
    pub fn cache_limit(mut self, steps: usize) -> Self {
        self.settings.cache_limit = Some(steps.max(1));
        self
    }

    /// Makes a run stop at the first operation or gradient that gives a NaN or an infinity, with
    /// an error that names its line. It costs time and memory.
    pub fn stop_at_nan(mut self, stop: bool) -> Self {
        self.settings.stop_at_nan = stop;
        self
    }

    /// Lets [`stop_at_nan`](Self::stop_at_nan) pass an infinity, such as one that the next line
    /// masks, unless an optimizer gives it to a parameter.
    pub fn allow_infinity(mut self, allow: bool) -> Self {
        self.settings.allow_infinity = allow;
        self
    }

    /// Checks the compiler: each buffer is filled with NaN when it dies, and its edges are guarded.
    pub fn poison(mut self, poison: bool) -> Self {
        self.settings.poison = poison;
        self
    }

    /// For graphc's own tests, and no part of its interface: plans as if the caches were tiny.
    #[doc(hidden)]
    pub fn tiny_caches(mut self) -> Self {
        self.settings.target.profile = &graphc_compiler::Profile::TINY;
        self
    }

    /// Trains as one rank of a job: each gradient is averaged over the ranks before anything reads
    /// it. The default threads become this rank's share of its machine.
    pub fn data_parallel(mut self, job: &Job) -> Self {
        if !self.has_chosen_threads {
            self.settings.target.threads = job.threads().min(Self::MAX_THREADS);
        }
        (self.settings.data_parallel, self.job) = (true, Some(job.clone()));
        self
    }

    /// Checks the compiler: steps run on a slow interpreter, with nothing simplified, fused or
    /// placed. It allocates as it goes, and cannot be profiled or data-parallel.
    pub fn interpret(mut self, interpret: bool) -> Self {
        self.settings.interpret = interpret;
        self
    }

    /// Adds a step, which is a function of tensors. Annotate its arguments: `|x: Tensor| ..`.
    ///
    /// The function does not run for each batch. It runs when the step first meets a new set of
    /// shapes, and what it does to tensors, variables and optimizers is compiled. So a Rust value
    /// that it reads is fixed at that moment, and a Rust loop is unrolled.
    #[track_caller]
    pub fn step<A, R: Results, F: StepFn<A, R> + 'a>(&mut self, function: F) -> Step<A, R> {
        self.add(Definition::Traced {
            body: Box::new(move |arguments: &[Tensor]| function.call(arguments).tensors()),
            arity: F::ARITY,
            defined_at: Location::caller(),
        })
    }

    /// Adds a program as a step. It shares variables with the other steps by name.
    pub fn load(&mut self, program: &Program) -> Step<Named, Named> {
        self.add(Definition::Loaded(program.clone()))
    }

    /// Makes the model, and checks the steps whose shapes are already known.
    pub fn build(self) -> Result<Model<'a>> {
        let Target { isa, threads, .. } = self.settings.target;
        if !(1..=Self::MAX_THREADS).contains(&threads) {
            let most = Self::MAX_THREADS;
            return Err(Error::usage(format!("a model has 1 to {most} threads, not {threads}")));
        }
        if !Isa::available().any(|available| available.internal() == isa) {
            let available: Vec<_> = Isa::available().map(|isa| isa.to_string()).collect();
            let available = available.join(", ");
            return Err(Error::usage(format!(
                "this processor has only these instruction sets: {available}"
            )));
        }
        if self.needs_wide && !self.settings.target.is_wide() {
            return Err(Error::usage("the wide emitter needs the instruction set avx2 or avx512"));
        }
        let steps = Steps::new(self.definitions, self.settings.warnings)?;
        let mut model = Model::new(self.id, self.seed, self.settings, steps)?;
        model.machine.job = self.job;
        Ok(model)
    }

    fn add<A, R>(&mut self, definition: Definition<'a>) -> Step<A, R> {
        self.definitions.push(definition);
        Step { model: self.id, index: self.definitions.len() - 1, signature: PhantomData }
    }
}

impl std::fmt::Debug for Builder<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").field("steps", &self.definitions.len()).finish_non_exhaustive()
    }
}
