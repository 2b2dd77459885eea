//! One step for one set of shapes, ready to run.

use std::sync::Once;

use graphc_compiler::emit::CodeCache;
use graphc_compiler::{interpret, lower};
use graphc_ir::graph::{Check, Phase, Rule, SlotKind};
use graphc_ir::{Graph, TensorType};
use graphc_runtime::{ALIGNMENT, Buffer, Executable, Failure, Pool, RunError, Source, Timings};

use super::arguments::sealed::Feed;
use super::builder::Settings;
use super::outputs::{Output, Outputs};
use super::packed::PackedWeight;
use super::parallel::Part;
use super::store::{self, Store};
use crate::error::did_you_mean;
use crate::plan::Plan;
use crate::{Error, ErrorKind, Job, Result};

/// What all the steps of a model run on.
pub(super) struct Machine {
    pub pool: Pool,
    pub arena: Buffer,
    pub store: Store,
    pub code: CodeCache,
    pub job: Option<Job>,
    /// Whether the ranks have taken rank 0's variables.
    pub is_synchronized: bool,
}

pub(super) struct Compiled {
    pub step: usize,
    pub arguments: Vec<TensorType>,
    pub plan: Plan,
    /// Whether the arena holds its outputs.
    pub has_results: bool,
    /// Only in a data-parallel job.
    pub part: Option<Part>,
    engine: Engine,
    /// One for each slot, apart from the packed ones that come last.
    bindings: Vec<Binding>,
    /// The variables that it changes.
    written: Vec<usize>,
    packed: Vec<PackedWeight>,
    outputs: Vec<Output>,
}

enum Engine {
    Native(Executable),
    Interpreted(Graph),
}

enum Binding {
    Variable(usize),
    /// `given` is its place among a run's arguments. Where it has none, `initial` is read.
    Input {
        given: Option<usize>,
        initial: Option<Buffer>,
    },
}

impl Compiled {
    pub fn new(
        step: usize,
        arguments: Vec<TensorType>,
        plan: Plan,
        settings: &Settings,
        machine: &mut Machine,
    ) -> Result<Self> {
        mention_slow_build();
        let graph = plan.graph();
        let (engine, places, arena_bytes) = if settings.interpret {
            let mut end = 0;
            let place = |(_, value): &(_, graphc_ir::Value)| {
                let start = usize::next_multiple_of(end, ALIGNMENT);
                end = start + graph[*value].ty.bytes();
                start..end
            };
            let places: Vec<_> = graph.outputs.iter().map(place).collect();
            let lowered = plan.lowered_graph()?;
            plan.refuse_unless_room_for(interpret::peak_bytes(&lowered), "the interpreter needs")?;
            (Engine::Interpreted(lowered), places, end)
        } else {
            plan.refuse_if_too_large()?;
            let mut executable = plan.image_from(&mut machine.code)?.load().map_err(Error::emit)?;
            machine.job.iter().for_each(|job| executable.set_exchange(job.exchange()));
            let (places, bytes) = (executable.tables().outputs.clone(), executable.arena_bytes());
            (Engine::Native(executable), places, bytes)
        };
        if machine.arena.len() < arena_bytes {
            // The old one goes first, unless it is needed again because the new one is refused.
            let earlier = std::mem::take(&mut machine.arena).len();
            let grown = Buffer::zeroed(arena_bytes)
                .inspect_err(|_| machine.arena = Buffer::zeroed(earlier).unwrap_or_default());
            machine.arena = grown.map_err(Error::memory)?;
        }
        let mut bindings = Vec::new();
        for (position, slot) in graph.slots.iter().enumerate().take(plan.slots().len()) {
            bindings.push(match slot.kind {
                SlotKind::Input => Binding::Input { given: Some(position), initial: None },
                SlotKind::Variable => Binding::Variable(machine.store.find(&slot.name)?),
            });
            // One without an initialiser may still be set before the first run.
            if let Binding::Variable(index) = bindings[position]
                && machine.store.entries[index].init.is_some()
            {
                machine.store.fill(index)?;
            }
        }
        let updated = graph.updates.iter().map(|(slot, _)| &graph.slots[slot.index()].name);
        let written = updated.map(|name| machine.store.find(name)).collect::<Result<_>>()?;
        let packers = plan.packers()?;
        let packed = packers.iter().map(|(_, packer)| PackedWeight::new(packer, machine));
        let packed = packed.collect::<Result<_>>()?;
        let output = |((name, value), in_arena): (&(_, graphc_ir::Value), _)| Output {
            name: Clone::clone(name),
            ty: TensorType::clone(&graph[*value].ty),
            in_arena,
        };
        let outputs = graph.outputs.iter().zip(places).map(output).collect();
        let part = settings.data_parallel.then(|| Part::new(&plan, settings, &machine.store));
        Ok(Self {
            step,
            arguments,
            has_results: false,
            part: part.transpose()?,
            engine,
            bindings,
            written,
            packed,
            outputs,
            plan,
        })
    }

    pub fn outputs<'a>(&'a self, arena: &'a Buffer) -> Outputs<'a> {
        Outputs { outputs: &self.outputs, arena: arena.bytes() }
    }

    pub fn results<'a>(&'a self, arena: &'a Buffer) -> Outputs<'a> {
        Outputs {
            outputs: &self.outputs[self.outputs.len() - self.plan.results()..],
            arena: arena.bytes(),
        }
    }

    pub fn run(&mut self, machine: &mut Machine, feed: Feed<'_>) -> Result<()> {
        self.bind(machine, feed)?;
        let Machine { pool, arena, store, .. } = machine;
        let source = |slot| source(&self.bindings, &self.packed, slot, feed);
        match &mut self.engine {
            Engine::Native(executable) => executable
                .run(pool, arena, store.lend(&self.written), source)
                .map_err(|error| run_error(&self.plan, error))?,
            Engine::Interpreted(graph) => {
                let data = |(slot, declared): (usize, &graphc_ir::graph::Slot)| {
                    let bytes = match source(slot) {
                        Source::Input(bytes) => bytes,
                        Source::Variable(index) => store.bytes(index),
                    };
                    graphc_ir::Data::from_bytes(declared.ty.clone(), bytes.into())
                };
                let slots: Vec<_> = graph.slots.iter().enumerate().map(data).collect();
                let outcome = interpret::run(graph, &slots).map_err(|failure| {
                    failed_check(&self.plan, &graph.checks[failure.check], graph, &failure.element)
                })?;
                for (output, data) in self.outputs.iter().zip(outcome.outputs) {
                    arena.bytes_mut()[output.in_arena.clone()].copy_from_slice(data.bytes());
                }
                for (slot, data) in outcome.updates {
                    if let Source::Variable(index) = source(slot.index()) {
                        store.bytes_mut(index).copy_from_slice(data.bytes());
                    }
                }
            }
        }
        self.has_results = true;
        Ok(())
    }

    pub fn time(&mut self, machine: &mut Machine, feed: Feed<'_>) -> Result<Timings> {
        self.bind(machine, feed)?;
        let (Machine { pool, arena, store, .. }, Engine::Native(executable)) =
            (machine, &mut self.engine)
        else {
            return Err(Error::usage("the interpreter has no kernels to time"));
        };
        let source = |slot| source(&self.bindings, &self.packed, slot, feed);
        let timings = executable.profile(pool, arena, store.lend(&self.written), source);
        self.has_results = timings.is_ok();
        timings.map_err(|error| run_error(&self.plan, error))
    }

    /// Finds a value for every slot.
    fn bind(&mut self, machine: &mut Machine, feed: Feed<'_>) -> Result<()> {
        self.has_results = false;
        let (slots, store) = (&self.plan.graph().slots, &mut machine.store);
        let mut used = 0;
        for ((binding, slot), lower::SlotInfo { init, .. }) in
            self.bindings.iter_mut().zip(slots).zip(self.plan.slots())
        {
            match (binding, feed) {
                (Binding::Variable(index), _) => store.fill(*index)?,
                (Binding::Input { .. }, Feed::Positional(_)) => {}
                (Binding::Input { given, initial }, Feed::Named(all)) => {
                    *given = all.iter().position(|(name, _)| **name == *slot.name);
                    match given.map(|place| all[place].1) {
                        Some(view) if view.has_type(&slot.ty) => used += 1,
                        Some(view) => {
                            return Err(Error::data(format!(
                                "`{}` is {}, but was given {}",
                                slot.name,
                                slot.ty,
                                view.ty()
                            )));
                        }
                        None if initial.is_some() => {}
                        None => {
                            *initial = Some(store::initial(
                                &slot.name,
                                &slot.ty,
                                init.as_ref(),
                                store.seed,
                                store.threads,
                            )?)
                        }
                    }
                }
            }
        }
        self.packed.iter_mut().try_for_each(|packed| packed.refresh(machine))?;
        let Feed::Named(all) = feed else { return Ok(()) };
        let inputs =
            || slots.iter().filter(|slot| slot.kind == SlotKind::Input).map(|slot| &*slot.name);
        match all.iter().find(|(name, _)| used < all.len() && inputs().all(|input| input != *name))
        {
            Some((name, _)) => Err(Error::usage(format!(
                "the step has no input called `{name}`{}",
                did_you_mean(name, inputs())
            ))),
            None if used < all.len() => Err(Error::usage("an input is given twice")),
            None => Ok(()),
        }
    }
}

fn source<'a>(
    bindings: &'a [Binding],
    packed: &'a [PackedWeight],
    slot: usize,
    feed: Feed<'a>,
) -> Source<'a> {
    match slot.checked_sub(bindings.len()) {
        Some(copy) => Source::Input(packed[copy].bytes()),
        None => bindings[slot].source(feed),
    }
}

impl Binding {
    fn source<'a>(&'a self, feed: Feed<'a>) -> Source<'a> {
        match (self, feed) {
            (&Self::Variable(index), _) => Source::Variable(index),
            (&Self::Input { given: Some(place), .. }, Feed::Positional(views)) => {
                Source::Input(views[place].bytes)
            }
            (&Self::Input { given: Some(place), .. }, Feed::Named(all)) => {
                Source::Input(all[place].1.bytes)
            }
            (Self::Input { initial, .. }, _) => {
                Source::Input(initial.as_ref().map_or(&[], Buffer::bytes))
            }
        }
    }
}

pub(super) fn run_error(plan: &Plan, error: RunError) -> Error {
    match error {
        RunError::Failed(Failure::Check { check, value, .. }) => {
            failed_check(plan, &plan.graph().checks[check], plan.graph(), &value)
        }
        other => Error::internal(other),
    }
}

pub(super) fn failed_check(
    plan: &Plan,
    check: &Check,
    graph: &Graph,
    value: &dyn std::fmt::Display,
) -> Error {
    let origin = &graph.origins[check.origin.index()];
    let (operation, span) = (origin.operation, &origin.span);
    let what = match (check.rule, origin.phase) {
        (Rule::InRange { low, high, .. }, _) => {
            format!("`{operation}` at {span} was given the index {value}, outside {low}..{high}")
        }
        (Rule::Never(what), _) => format!("`{operation}` at {span} {what}"),
        (Rule::Finite, Phase::Backward(pass)) => format!(
            "the gradient of `{operation}` at {span} is {value} in the pass at {}",
            graph.passes[pass]
        ),
        (Rule::Finite, _) => format!("`{operation}` at {span} gives {value}"),
    };
    let line = plan
        .program()
        .texts
        .line(span)
        .map_or(String::new(), |line| format!("\n  {} | {line:.200}", span.line));
    Error::new(ErrorKind::Run, format!("{what}; no variable has changed{line}"))
}

fn mention_slow_build() {
    static MENTIONED: Once = Once::new();
    if !graphc_runtime::IS_OPTIMISED {
        MENTIONED.call_once(|| {
            crate::error::notify(
                "note: graphc was built unoptimised, so it compiles steps and calls kernels slowly.\n\
                 Use `--release`, or add this to Cargo.toml:\n\n    [profile.dev.package.\"*\"]\n    opt-level = 2",
            );
        });
    }
}
