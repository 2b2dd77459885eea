//! The processes of a data-parallel job.
//!
//! MPI hangs, or mixes up messages, when ranks make different calls. So every exchange starts with
//! a meeting at which each rank says what it has come for. All ranks hear the same, so on a
//! disagreement all of them stop with an error, and none is left waiting.

#[cfg_attr(not(feature = "mpi"), path = "without_mpi.rs")]
mod world;

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use graphc_runtime::Exchange;

use self::world::World;
use crate::{Error, ErrorKind, Result};

/// This process as one rank of a job that `mpirun` started. It needs the cargo feature `mpi`.
///
/// Every rank runs the same training steps in the same order, each on its own batch of the same
/// shape. A step that does not train, such as a prediction, may run on any rank alone.
///
/// ```no_run
/// use graphc::data::Batches;
/// use graphc::{Job, Model, Tensor, nn, optim};
///
/// # let (x, y) = (graphc::ndarray::Array2::<f32>::zeros((640, 64)), graphc::ndarray::Array1::<i64>::zeros(640));
/// let job = Job::join()?;
/// let net = nn::Mlp::new("net", [64, 32, 10]);
/// let opt = optim::Adam::new("opt", net.params());
/// let mut model = Model::builder().data_parallel(&job);
/// let train = model.step(|x: Tensor, y: Tensor| {
///     let loss = net.forward(x).cross_entropy(y);
///     opt.zero_grad();
///     loss.backward();
///     opt.step();
///     loss
/// });
/// let mut model = model.build()?;
///
/// for batch in job.share(Batches::new(y.len(), 32).drop_last().epoch(0)) {
///     let loss = job.mean(model.run(train, (batch.of(&x), batch.of(&y)))?.scalar())?;
///     if job.rank() == 0 {
///         println!("{loss}");
///     }
/// }
/// if job.rank() == 0 {
///     model.save("run.safetensors")?;
/// }
/// # Ok::<(), graphc::Error>(())
/// ```
///
/// The rank leaves the job when this, its clones and its models are all dropped, on any thread.
/// `mpirun` takes a process that exits before then to have died, and ends the others. If the rank
/// is panicking, or one of its training runs failed, the others may be waiting for it, so leaving
/// aborts the whole job.
#[derive(Clone)]
pub struct Job {
    rank: usize,
    size: usize,
    threads: usize,
    shared: Arc<Shared>,
}

struct Shared(Mutex<Member>);

struct Member {
    world: World,
    state: State,
    /// What each rank said at the latest meeting.
    heard: Vec<[u64; 4]>,
    /// A child that `fork` made is not a rank.
    process: u32,
}

#[derive(PartialEq)]
enum State {
    InStep,
    /// Every rank knows that there will be no more meetings.
    Over,
    /// This rank broke off an exchange, for this reason. The others may still be waiting in it.
    Broken(String),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Leave,
    Synchronize,
    Run,
    Mean,
}

/// The fingerprints of what the ranks must have in common.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms {
    pub program: u64,
    pub settings: u64,
    pub exchanges: u64,
}

impl Job {
    /// Starts MPI, which a process can do only once, and waits for the other ranks.
    pub fn join() -> Result<Self> {
        let mut world = World::join()?;
        let (rank, size) = (world.rank(), world.size());
        let mut heard = vec![[0; 4]; size];
        let processors = fingerprint((world.machine(), allowed_processors()));
        world.gather([processors, graphc_runtime::default_threads() as u64, 0, 0], &mut heard);
        let share = |&[processors, count, ..]: &[u64; 4]| {
            count as usize / heard.iter().filter(|other| other[0] == processors).count()
        };
        let threads = heard.iter().map(share).min().unwrap_or(1).max(1);
        let member = Member { world, state: State::InStep, heard, process: std::process::id() };
        Ok(Self { rank, size, threads, shared: Arc::new(Shared(Mutex::new(member))) })
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// This rank's batches, when the ranks take them in turn. The last few are left out if they do
    /// not go round, so that every rank gets as many.
    pub fn share<I: IntoIterator>(&self, batches: I) -> impl Iterator<Item = I::Item> + use<I> {
        let (mut batches, before, after) =
            (batches.into_iter(), self.rank, self.size - self.rank - 1);
        std::iter::from_fn(move || {
            let own = batches.nth(before)?;
            (batches.by_ref().take(after).count() == after).then_some(own)
        })
    }

    /// The mean of a number over the ranks, such as a loss. Every rank must call it.
    pub fn mean(&self, value: f64) -> Result<f64> {
        self.meet(Purpose::Mean, Terms::default())?;
        let mut sum = [value];
        self.shared.sum_f64(&mut sum);
        Ok(sum[0] / self.size as f64)
    }

    /// The most threads that every rank can have to itself.
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    pub(crate) fn exchange(&self) -> Arc<dyn Exchange> {
        self.shared.clone()
    }

    /// Meets the other ranks, and then does the `work` that they all came for.
    pub(crate) fn together<T>(
        &self,
        purpose: Purpose,
        terms: Terms,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.meet(purpose, terms)?;
        work().inspect_err(|error| self.shared.lock().break_off(error))
    }

    /// Overwrites the bytes with rank 0's. Only for the work of [`Self::together`].
    pub(crate) fn broadcast(&self, bytes: &mut [u8]) {
        self.shared.lock().world.broadcast(bytes);
    }

    fn meet(&self, purpose: Purpose, terms: Terms) -> Result<()> {
        self.shared.lock().meet(purpose, terms).map_err(|why| Error::new(ErrorKind::Job, why))
    }
}

impl Member {
    fn meet(&mut self, purpose: Purpose, terms: Terms) -> Result<(), String> {
        if self.state != State::InStep {
            return Err("the job has ended with an earlier error".into());
        }
        let Terms { program, settings, exchanges } = terms;
        self.world.gather([purpose as u64, program, settings, exchanges], &mut self.heard);
        let first = self.heard[0];
        let Some(other) = self.heard.iter().position(|said| *said != first) else { return Ok(()) };
        self.state = State::Over;
        if let Some(gone) = self.heard.iter().position(|said| said[0] == Purpose::Leave as u64) {
            return Err(format!("rank {gone} has left the job"));
        }
        let how = match (0..4).find(|&term| self.heard[other][term] != first[term]) {
            Some(0) => "are out of step: every rank must make the same calls in the same order",
            Some(1) => "have different programs: steps, shapes and declarations must be the same",
            Some(2) => "differ in their version of graphc, instruction set, threads or budget",
            _ => "would exchange their gradients in different orders",
        };
        Err(format!("ranks 0 and {other} {how}"))
    }

    fn break_off(&mut self, error: &Error) {
        if self.state == State::InStep {
            self.state = State::Broken(error.to_string());
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            return;
        }
        let why = match &self.state {
            _ if self.heard.len() == 1 => None,
            // The program may never get to show the error that it was given.
            State::Broken(why) => Some(why.as_str()),
            State::InStep if std::thread::panicking() => Some("it has panicked"),
            State::InStep | State::Over => None,
        };
        if let Some(why) = why {
            crate::error::notify(&format!("rank {} aborts the job: {why}", self.world.rank()));
            return self.world.abort();
        }
        _ = self.meet(Purpose::Leave, Terms::default());
        self.world.finish();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Member> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Exchange for Shared {
    fn ranks(&self) -> usize {
        self.lock().heard.len()
    }

    fn sum_f32(&self, values: &mut [f32]) {
        self.lock().world.sum(values);
    }

    fn sum_f64(&self, values: &mut [f64]) {
        self.lock().world.sum(values);
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Job(rank {} of {})", self.rank, self.size)
    }
}

/// The same in every process of one build.
pub(crate) fn fingerprint(of: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}

/// The processors that `mpirun` bound this process to, where the system tells.
fn allowed_processors() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find(|line| line.starts_with("Cpus_allowed_list")).map(str::to_owned)
}
