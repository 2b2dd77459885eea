//! Where the time of a run goes.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use graphc_compiler::cost;
use graphc_compiler::form::{Kernel, Stages};
use graphc_compiler::memory::Source;
use graphc_compiler::nest::Probe;
use graphc_ir::Graph;
use graphc_runtime::Timings;

use super::{Operation, Plan};
use crate::{Error, Location, Result};

/// How many kernels, and how many lines, the summary lists. `{:#}` lists all.
const SHOWN: usize = 20;
/// More than any processor's caches hold, for each thread.
const STREAMED_BYTES: usize = 64 << 20;

/// The median times of several runs, beside what the machine can do. It prints as two tables.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// A whole run, with the clocks in it.
    pub step: Duration,
    /// In the order that they run.
    pub kernels: Vec<KernelTime>,
    /// Floating-point operations a second, in a loop of nothing but multiply-adds on every thread.
    pub peak_flops: f64,
    /// Bytes a second that all threads move in a copy that is too large for the caches.
    pub peak_bandwidth: f64,
}

/// One kernel's share of a run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTime {
    /// What it is named after. Others may be fused into it.
    pub operation: Operation,
    /// Its kind and extents, in a few words.
    pub summary: String,
    /// The stage that it runs in.
    pub stage: usize,
    /// Its share of that stage's time, waiting included.
    pub time: Duration,
    /// Its arithmetic, counting a function such as `exp` as the polynomial that computes it.
    pub flops: u64,
    /// What it reads and writes.
    pub bytes: usize,
    /// For a scan, the kernels of its body, each over all the rounds. They share its time.
    pub body: Vec<KernelTime>,
}

impl KernelTime {
    fn settle(&mut self, stage: usize, scale: f64) {
        (self.stage, self.time) = (stage, self.time.mul_f64(scale));
        self.body.iter_mut().for_each(|inner| inner.settle(stage, scale));
    }

    /// Itself, or else all that its body runs.
    fn leaves(&self) -> Vec<&Self> {
        if self.body.is_empty() {
            vec![self]
        } else {
            self.body.iter().flat_map(Self::leaves).collect()
        }
    }
}

/// The kernels of a step that runs `rounds` times, each with the time in its own calls.
fn busy_times(
    graph: &Graph,
    step: &Stages,
    first_label: usize,
    rounds: usize,
    busy: &dyn Fn(usize) -> f64,
) -> Vec<KernelTime> {
    let timed = |(number, kernel): (usize, &Kernel)| {
        let body = kernel.body().map_or(Vec::new(), |index| {
            let (body, first) =
                (&step.bodies[index], first_label + step.kernels_before_body(index));
            let rounds = rounds.saturating_mul(body.rounds.length);
            busy_times(&body.graph, &body.plan.stages, first, rounds, busy)
        });
        let repeats = if rounds > 1 { format!(" in {rounds} rounds") } else { String::new() };
        KernelTime {
            operation: Operation::new(Source::of(graph, kernel.value)),
            summary: kernel.summary() + &repeats,
            stage: 0,
            time: Duration::from_secs_f64(busy(first_label + number)) + total(&body),
            flops: cost::flops(kernel).saturating_mul(rounds as u64),
            bytes: kernel.bytes_moved(&step.buffers).saturating_mul(rounds),
            body,
        }
    };
    step.kernels.iter().enumerate().map(timed).collect()
}

impl Profile {
    pub(crate) fn new(plan: &Plan, runs: &[Timings]) -> Result<Self> {
        let median = |of: &dyn Fn(&Timings) -> Duration| {
            let mut times: Vec<_> = runs.iter().map(of).collect();
            *times.select_nth_unstable(runs.len() / 2).1
        };
        let (stages, target) = (&plan.0.planned.plan.stages, plan.0.planned.target);
        let busy = |label: usize| {
            median(&|run| run.labels.get(label).copied().unwrap_or_default()).as_secs_f64() + 1e-9
        };
        let mut kernels = busy_times(plan.graph(), stages, 0, 1, &busy);
        for (index, stage) in stages.stages.iter().enumerate() {
            let own = &mut kernels[stage.kernels.clone()];
            let scale =
                median(&|run| run.stages[index]).as_secs_f64() / total(own.iter()).as_secs_f64();
            own.iter_mut().for_each(|kernel| kernel.settle(index, scale));
        }
        let [peak_flops, peak_bandwidth] =
            [Probe::arithmetic(&target), Probe::memory(&target, STREAMED_BYTES)]
                .map(|probe| probe.rate(target.threads).map_err(Error::memory));
        Ok(Self {
            step: median(&|run| run.stages.iter().sum()),
            kernels,
            peak_flops: peak_flops?,
            peak_bandwidth: peak_bandwidth?,
        })
    }

    fn row(
        &self,
        f: &mut fmt::Formatter<'_>,
        kernels: &[&KernelTime],
        what: fmt::Arguments<'_>,
    ) -> fmt::Result {
        let seconds = total(kernels.iter().copied()).as_secs_f64().max(1e-12);
        let rate = |amount: fn(&KernelTime) -> f64| {
            kernels.iter().map(|kernel| amount(kernel)).sum::<f64>() / seconds / 1e9
        };
        let (share, flops, bytes) = (
            100.0 * seconds / self.step.as_secs_f64(),
            rate(|k| k.flops as f64),
            rate(|k| k.bytes as f64),
        );
        write!(f, "\n{:>9.3} {share:>5.1} {flops:>8.1} {bytes:>6.1}  {what}", seconds * 1e3)
    }
}

fn total<'a>(kernels: impl IntoIterator<Item = &'a KernelTime>) -> Duration {
    kernels.into_iter().map(|kernel| kernel.time).sum()
}

/// The kernels with equal keys, slowest group first.
fn grouped<'a, K: Eq + std::hash::Hash>(
    kernels: &[&'a KernelTime],
    key: impl Fn(&'a KernelTime) -> K,
) -> Vec<Vec<&'a KernelTime>> {
    let mut groups: HashMap<K, Vec<&KernelTime>> = HashMap::new();
    kernels.iter().for_each(|&kernel| groups.entry(key(kernel)).or_default().push(kernel));
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (std::cmp::Reverse(total(group.iter().copied())), group[0].stage));
    groups
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HEAD: &str = "       ms     %  GFLOP/s   GB/s";
        let shown = if f.alternate() { usize::MAX } else { SHOWN };
        write!(
            f,
            "measured peaks: {:.0} GFLOP/s, and {:.0} GB/s beyond the caches\n\n{HEAD}",
            self.peak_flops / 1e9,
            self.peak_bandwidth / 1e9
        )?;
        let kernels: Vec<_> = self.kernels.iter().flat_map(KernelTime::leaves).collect();
        self.row(f, &kernels, format_args!("the whole step"))?;
        write!(f, "\n\n{HEAD}  kernel")?;
        let same_work = |kernel: &'_ KernelTime| {
            (
                kernel.summary.clone(),
                kernel.operation.name,
                kernel.flops,
                kernel.bytes,
                kernel.operation.phase as u8,
            )
        };
        for group in grouped(&kernels, same_work).iter().take(shown) {
            self.row(
                f,
                group,
                format_args!("{} x {}: {}", group.len(), group[0].summary, group[0].operation),
            )?;
        }
        write!(f, "\n\n{HEAD}  line")?;
        let line = |kernel: &KernelTime| {
            let Location(span) = &kernel.operation.location;
            (span.file.clone(), span.line, span.module.clone())
        };
        grouped(&kernels, line).iter().take(shown).try_for_each(|group| {
            self.row(f, group, format_args!("{}", group[0].operation.location))
        })
    }
}
