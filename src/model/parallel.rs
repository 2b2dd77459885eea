//! A model as one rank of a data-parallel job.

use graphc_compiler::form::{Routine, Work};
use graphc_compiler::lower::Role;
use graphc_ir::compose::RANDOM_KEY;
use graphc_ir::text;
use serde::{Deserialize, Serialize};

use super::Model;
use super::builder::Settings;
use super::checkpoint::parse_type;
use super::compiled::{Compiled, Machine};
use super::store::Store;
use crate::job::{Purpose, Terms, fingerprint};
use crate::plan::Plan;
use crate::{Error, Job, Result};

/// How far apart the ranks' random keys are. A run adds one to its key, so they never meet.
const KEY_SPACING: u64 = 0x9E37_79B9_7F4A_7C15;

/// What a compiled step has to do with the other ranks.
#[derive(Clone, Copy)]
pub(super) struct Part {
    /// `None` if it neither exchanges gradients nor leaves any, and so may run on one rank alone.
    terms: Option<Terms>,
    /// The variable that it draws random numbers from.
    random_key: Option<usize>,
}

impl Part {
    pub fn new(plan: &Plan, settings: &Settings, store: &Store) -> Result<Self> {
        if settings.interpret {
            return Err(Error::usage("the interpreter cannot be data-parallel"));
        }
        let exchanges = plan.kernels().iter().filter_map(|kernel| match kernel.work {
            Work::Routine(Routine::AllReduce { dtype, count }) => Some((dtype.bytes(), count)),
            _ => None,
        });
        let exchanges: Vec<_> = exchanges.collect();
        let has_role = |slot: usize, role| plan.slots()[slot].role == role;
        let leaves_gradients =
            plan.graph().updates.iter().any(|(slot, _)| has_role(slot.index(), Role::Accumulator));
        let terms = (leaves_gradients || !exchanges.is_empty()).then(|| Terms {
            program: fingerprint(text::print(&plan.program().inner)),
            settings: settings_fingerprint(settings),
            exchanges: fingerprint(exchanges),
        });
        let draws = (0..plan.slots().len()).any(|slot| has_role(slot, Role::RandomKey));
        Ok(Self { terms, random_key: draws.then(|| store.find(RANDOM_KEY)).transpose()? })
    }
}

/// What decides the last bits of an update. Were it to differ, the ranks would drift apart.
fn settings_fingerprint(Settings { target, budget, .. }: &Settings) -> u64 {
    fingerprint((
        env!("CARGO_PKG_VERSION"),
        target.isa,
        target.is_wide(),
        target.winograd,
        target.threads,
        budget,
    ))
}

/// What rank 0 says before it sends its variables.
#[derive(Serialize, Deserialize)]
struct Contents {
    seed: u64,
    runs: Vec<u64>,
    /// The name, element type and shape of each that has a value.
    variables: Vec<(String, String, Vec<usize>)>,
}

impl Model<'_> {
    /// Gives every rank of a [data-parallel](super::Builder::data_parallel) model rank 0's
    /// variables, seed and counts of runs. Every rank must call it. Otherwise it does nothing.
    ///
    /// The first run of a training step does this by itself. Call it after rank 0 alone has
    /// resumed, or has changed a variable later on.
    pub fn synchronize(&mut self) -> Result<()> {
        let Some(job) = self.machine.job.clone() else { return Ok(()) };
        // A traced step may be known to only some of the ranks as yet.
        let loaded = self.steps.known.iter().map(|known| {
            let program = &known.as_ref()?.program;
            program.source.is_some().then(|| text::print(&program.inner))
        });
        let terms = Terms {
            program: fingerprint(loaded.collect::<Vec<_>>()),
            settings: settings_fingerprint(&self.settings),
            ..Terms::default()
        };
        job.together(Purpose::Synchronize, terms, || self.take_from_first_rank(&job))
    }

    pub(crate) fn is_data_parallel(&self) -> bool {
        self.settings.data_parallel
    }

    /// Acts on the latest compiled step, with the other ranks if there are any.
    pub(super) fn in_company<T>(
        &mut self,
        act: impl FnOnce(&mut Compiled, &mut Machine) -> Result<T>,
    ) -> Result<T> {
        let compiled = self.cache.latest_mut().expect("a step has been compiled");
        let (Some(job), Some(part)) = (self.machine.job.clone(), compiled.part) else {
            return act(compiled, &mut self.machine);
        };
        let work = || {
            if part.terms.is_some() && !self.machine.is_synchronized {
                self.synchronize()?;
            }
            // Between runs every rank holds rank 0's key, so one checkpoint serves them all.
            let offset = KEY_SPACING.wrapping_mul(job.rank() as u64);
            move_key(&mut self.machine.store, part.random_key, offset)?;
            let result = act(self.cache.latest_mut().expect("as above"), &mut self.machine);
            move_key(&mut self.machine.store, part.random_key, offset.wrapping_neg())?;
            result
        };
        match part.terms {
            Some(terms) => job.together(Purpose::Run, terms, work),
            None => work(),
        }
    }

    fn take_from_first_rank(&mut self, job: &Job) -> Result<()> {
        let spelled = self
            .variables()
            .map(|(name, view)| (name.to_owned(), view.dtype().to_string(), view.shape().to_vec()));
        let (seed, runs) = (self.machine.store.seed, self.steps.runs.clone());
        let own = Contents { seed, runs, variables: spelled.collect() };
        let Contents { seed, runs, variables } = broadcast_contents(job, &own)?;

        let store = &mut self.machine.store;
        (store.seed, self.steps.runs) = (seed, runs);
        // What rank 0 has not yet drawn, each rank will draw from rank 0's seed.
        store.entries.iter_mut().for_each(|entry| entry.is_filled = false);
        for (name, dtype, shape) in variables {
            let ty =
                parse_type(&dtype, &shape).ok_or_else(|| Error::internal("an unknown type"))?;
            let index = store.declare(&name.into(), &ty, None)?;
            let mut buffer = std::mem::take(&mut store.lend(&[index])[index]);
            if buffer.len() != ty.bytes() {
                buffer = graphc_runtime::Buffer::zeroed(ty.bytes()).map_err(Error::memory)?;
            }
            job.broadcast(buffer.bytes_mut());
            store.replace(index, buffer);
        }
        self.machine.is_synchronized = true;
        Ok(())
    }
}

fn broadcast_contents(job: &Job, own: &Contents) -> Result<Contents> {
    let mut text = serde_json::to_vec(own).map_err(Error::internal)?;
    let mut length = (text.len() as u64).to_le_bytes();
    job.broadcast(&mut length);
    text.resize(u64::from_le_bytes(length) as usize, 0);
    job.broadcast(&mut text);
    serde_json::from_slice(&text).map_err(Error::internal)
}

fn move_key(store: &mut Store, key: Option<usize>, by: u64) -> Result<()> {
    let Some(index) = key else { return Ok(()) };
    store.fill(index)?;
    let key: &mut u64 = bytemuck::from_bytes_mut(store.bytes_mut(index));
    *key = key.wrapping_add(by);
    Ok(())
}
