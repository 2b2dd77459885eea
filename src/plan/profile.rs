//! Where the time of a run goes.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use graphc_compiler::cost;
use graphc_compiler::memory::Source;
use graphc_compiler::nest::Probe;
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
}

impl Profile {
    pub(crate) fn new(plan: &Plan, runs: &[Timings]) -> Result<Self> {
        let median = |of: &dyn Fn(&Timings) -> Duration| {
            let mut times: Vec<_> = runs.iter().map(of).collect();
            *times.select_nth_unstable(runs.len() / 2).1
        };
        let (stages, target) = (&plan.0.planned.plan.stages, plan.0.planned.target);
        let mut kernels = Vec::new();
        for (index, stage) in stages.stages.iter().enumerate() {
            let busy = |kernel: usize| {
                median(&|run| run.labels.get(kernel).copied().unwrap_or_default()).as_secs_f64()
                    + 1e-12
            };
            let (whole, total) =
                (median(&|run| run.stages[index]), stage.kernels.clone().map(busy).sum::<f64>());
            kernels.extend(stage.kernels.clone().zip(&stages.kernels[stage.kernels.clone()]).map(
                |(number, kernel)| KernelTime {
                    operation: Operation::new(Source::of(plan.graph(), kernel.value)),
                    summary: kernel.summary(),
                    stage: index,
                    time: whole.mul_f64(busy(number) / total),
                    flops: cost::flops(kernel),
                    bytes: kernel.bytes_moved(&stages.buffers),
                },
            ));
        }
        let [peak_flops, peak_bandwidth] =
            [Probe::arithmetic(target.isa), Probe::memory(target.isa, STREAMED_BYTES)]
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
        let seconds = total(kernels).as_secs_f64().max(1e-12);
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

fn total(kernels: &[&KernelTime]) -> Duration {
    kernels.iter().map(|kernel| kernel.time).sum()
}

/// The kernels with equal keys, slowest group first.
fn grouped<'a, K: Eq + std::hash::Hash>(
    kernels: &'a [KernelTime],
    key: impl Fn(&'a KernelTime) -> K,
) -> Vec<Vec<&'a KernelTime>> {
    let mut groups: HashMap<K, Vec<&KernelTime>> = HashMap::new();
    kernels.iter().for_each(|kernel| groups.entry(key(kernel)).or_default().push(kernel));
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (std::cmp::Reverse(total(group)), group[0].stage));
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
        self.row(f, &self.kernels.iter().collect::<Vec<_>>(), format_args!("the whole step"))?;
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
        for group in grouped(&self.kernels, same_work).iter().take(shown) {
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
        grouped(&self.kernels, line).iter().take(shown).try_for_each(|group| {
            self.row(f, group, format_args!("{}", group[0].operation.location))
        })
    }
}
