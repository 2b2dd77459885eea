//! The owner of variables, compiled steps, the arena and the threads.

mod arguments;
mod builder;
mod cache;
mod checkpoint;
mod compiled;
mod export;
#[allow(missing_docs)]
pub mod hosted;
mod outputs;
mod packed;
mod parallel;
mod signature;
mod steps;
mod store;
mod variables;
mod weights;

use graphc_compiler::lower::accumulator_names;
use graphc_ir::TensorType;
use graphc_runtime::{Buffer, Pool};

pub use self::arguments::{Argument, Arguments};
use self::arguments::{MAX_ARGUMENTS, sealed::Feed};
use self::builder::Settings;
pub use self::builder::{Builder, Emitter, Isa, Warnings};
use self::cache::Cache;
use self::compiled::{Compiled, Machine};
pub use self::export::{Export, Exported};
pub use self::outputs::Outputs;
use self::signature::sealed::Views;
pub use self::signature::{Named, Results, Step, StepFn, Types};
use self::steps::Steps;
use self::store::Store;
pub use self::variables::VariableName;
use crate::plan::{Plan, Profile, Source};
use crate::{Data, Diagnostic, Error, ErrorKind, Program, Result, View};

/// Steps that share their variables, one arena and one pool of threads.
///
/// A step is traced, checked and compiled when it first meets a set of shapes. After that a run
/// allocates nothing. A model is `Send`, and dropping it frees its memory, code and threads.
///
/// A run's results borrow the arena, so keeping one across the next run does not compile:
///
/// ```compile_fail,E0499
/// # use graphc::{Model, Tensor};
/// let mut model = Model::builder();
/// let double = model.step(|x: Tensor| x * 2);
/// let mut model = model.build()?;
/// let first = model.run(double, 1f32)?;
/// let second = model.run(double, 2f32)?;
/// println!("{first} {second}");
/// # Ok::<(), graphc::Error>(())
/// ```
pub struct Model<'a> {
    id: u64,
    settings: Settings,
    steps: Steps<'a>,
    cache: Cache,
    machine: Machine,
    /// Where arguments that are not in row-major order are gathered.
    staging: Vec<Data>,
}

impl<'a> Model<'a> {
    /// Starts a model: add its steps, then [`build`](Builder::build) it.
    pub fn builder() -> Builder<'a> {
        Builder::new()
    }

    fn new(id: u64, seed: u64, settings: Settings, steps: Steps<'a>) -> Result<Self> {
        let pool = Pool::new(settings.target.threads).map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot start a thread: {cause}"))
        })?;
        let mut machine = Machine {
            pool,
            arena: Buffer::default(),
            store: Store::new(seed, settings.target.threads),
            code: Default::default(),
            job: None,
            is_synchronized: false,
        };
        steps.programs().try_for_each(|program| machine.store.declare_program(program))?;
        let (cache, staging) =
            (Cache::new(settings.cache_limit), vec![Data::empty(); MAX_ARGUMENTS]);
        Ok(Self { id, settings, steps, cache, machine, staging })
    }

    /// Runs a step once, and gives its results. After an error, no variable has changed.
    pub fn run<A, R: Results>(
        &mut self,
        step: Step<A, R>,
        arguments: impl Arguments<A>,
    ) -> Result<R::Views<'_>> {
        self.with_compiled(step, arguments, |compiled, machine, feed| compiled.run(machine, feed))?;
        self.steps.runs[step.index] += 1;
        Ok(Views::of(self.cache.latest().expect("it has just run").results(&self.machine.arena)))
    }

    /// Makes a step ready to run on arguments of these types, and gives its plan.
    ///
    /// [`run`](Self::run) does this by itself. Calling it first finds mistakes, and a lack of memory,
    /// before any data is loaded.
    pub fn compile<A, R>(&mut self, step: Step<A, R>, types: impl Types<A>) -> Result<Plan> {
        let (index, types) = (self.index_of(step)?, ir_types(types));
        Ok(self.compiled(index, |known| known == types, || types.clone())?.plan.clone())
    }

    /// Checks and plans a step without generating code or allocating anything that it would use.
    pub fn plan<A, R>(&mut self, step: Step<A, R>, types: impl Types<A>) -> Result<Plan> {
        self.make_plan(self.index_of(step)?, &ir_types(types))
    }

    /// What a step does to arguments of these types. Print it to get its `.gir` text.
    ///
    /// Its inputs are called `arg0`, `arg1` and so on, and its outputs `result0`, `result1`.
    pub fn program<A, R>(&self, step: Step<A, R>, types: impl Types<A>) -> Result<Program> {
        Ok(self.steps.trace(self.index_of(step)?, &ir_types(types))?.program)
    }

    /// Runs a step `runs` times with a clock round each kernel, and measures the machine's peaks.
    pub fn profile<A, R>(
        &mut self,
        step: Step<A, R>,
        arguments: impl Arguments<A>,
        runs: usize,
    ) -> Result<Profile> {
        let profile = self.with_compiled(step, arguments, |compiled, machine, feed| {
            let timings = (0..runs.max(1))
                .map(|_| compiled.time(machine, feed))
                .collect::<Result<Vec<_>>>()?;
            Profile::new(&compiled.plan, &timings)
        })?;
        self.steps.runs[step.index] += runs.max(1) as u64;
        Ok(profile)
    }

    /// How often a step has run, counting the runs before the checkpoint that was resumed.
    pub fn runs<A, R>(&self, step: Step<A, R>) -> usize {
        self.index_of(step).map_or(0, |index| self.steps.runs[index] as usize)
    }

    /// What the latest run left in a tensor that it [watches](crate::Tensor::watch).
    pub fn watched(&self, name: &str) -> Result<View<'_>> {
        let latest = self.cache.latest().filter(|latest| latest.has_results);
        latest
            .ok_or_else(|| Error::usage("no run has just ended"))?
            .outputs(&self.machine.arena)
            .get(name)
    }

    /// The warnings about the steps that have been traced so far.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.steps.warnings
    }

    fn index_of<A, R>(&self, step: Step<A, R>) -> Result<usize> {
        (step.model == self.id)
            .then_some(step.index)
            .ok_or_else(|| Error::usage("this step belongs to another model"))
    }

    fn with_compiled<A, R, T>(
        &mut self,
        step: Step<A, R>,
        arguments: impl Arguments<A>,
        act: impl FnOnce(&mut Compiled, &mut Machine, Feed<'_>) -> Result<T>,
    ) -> Result<T> {
        let index = self.index_of(step)?;
        let mut staging = std::mem::take(&mut self.staging);
        staging.resize_with(MAX_ARGUMENTS, Data::empty);
        let result = arguments.feed(&mut staging, |feed| {
            let views = match feed {
                Feed::Positional(views) => views,
                Feed::Named(_) => &[],
            };
            let suits = |types: &[TensorType]| {
                types.len() == views.len()
                    && views.iter().zip(types).all(|(view, ty)| view.has_type(ty))
            };
            self.compiled(index, suits, || views.iter().map(|view| view.ty().0).collect())?;
            self.in_company(|compiled, machine| act(compiled, machine, feed))
        });
        self.staging = staging;
        result
    }

    /// Makes the step with suitable arguments the latest in the cache.
    fn compiled(
        &mut self,
        index: usize,
        suits: impl Fn(&[TensorType]) -> bool,
        types: impl FnOnce() -> Vec<TensorType>,
    ) -> Result<&Compiled> {
        if !self.cache.promote(|known| known.step == index && suits(&known.arguments)) {
            let (arguments, start) = (types(), std::time::Instant::now());
            let plan = self.make_plan(index, &arguments)?;
            self.cache.forget_results();
            let compiled = Compiled::new(index, arguments, plan, &self.settings, &mut self.machine);
            let note = self.cache.insert(compiled?, start.elapsed());
            if let Some(note) = note.filter(|_| self.settings.warnings != Warnings::Hide) {
                crate::error::notify(&note);
            }
        }
        Ok(self.cache.latest().expect("it was found or inserted"))
    }

    fn make_plan(&mut self, index: usize, types: &[TensorType]) -> Result<Plan> {
        Plan::new(self.lower(index, types)?, &self.settings.pipeline())
    }

    /// Traces, checks and lowers a step, and declares its variables.
    fn lower(&mut self, index: usize, types: &[TensorType]) -> Result<Source> {
        let carried = self.steps.sharing.carried.clone();
        let source = self.steps.lower(index, types, &self.settings);
        for param in carried.difference(&self.steps.sharing.carried) {
            accumulator_names(param).iter().for_each(|name| self.machine.store.forget(name));
        }
        self.cache.retain(|compiled| *compiled.plan.sharing() == self.steps.sharing);
        let source = source?;
        self.machine.store.declare_slots(&source.lowered)?;
        Ok(source)
    }
}

fn ir_types<A>(types: impl Types<A>) -> Vec<TensorType> {
    types.list().into_iter().map(|ty| ty.0).collect()
}

impl std::fmt::Debug for Model<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Model")
            .field("steps", &self.steps.runs.len())
            .field("arena", &self.machine.arena)
            .finish_non_exhaustive()
    }
}
