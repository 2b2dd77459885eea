//! What each further saving of memory would cost in time.

use std::fmt;

use graphc_compiler::memory::Bytes;
use graphc_compiler::pipeline;

use super::Plan;
use crate::Result;

/// The curve of a step with more kernels takes seconds, so it is made only when it is asked for.
const QUICK_KERNELS: usize = 5000;

/// Time against memory for one step. It prints as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Curve {
    /// From the plan with no budget down to the smallest that was found.
    pub points: Vec<Tradeoff>,
}

/// An arena that the step fits in. A [budget](crate::Builder::budget) of that size is met.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Tradeoff {
    /// Its size.
    pub arena_bytes: usize,
    /// The time of a run, as a multiple of that with no budget. It is an estimate: nothing is run.
    pub time: f64,
}

impl Plan {
    /// What smaller arenas would cost in time. It plans the step several times over.
    pub fn curve(&self) -> Result<Curve> {
        let points = pipeline::curve(self.lowered_graph()?, self.0.options.target).into_iter();
        let point = |pipeline::Tradeoff { arena_bytes, time }| Tradeoff { arena_bytes, time };
        Ok(Curve { points: points.map(point).collect() })
    }

    pub(crate) fn has_quick_curve(&self) -> bool {
        self.kernels().len() <= QUICK_KERNELS
    }
}

impl Tradeoff {
    /// The budget as the command takes it, rounded up.
    pub(crate) fn budget(&self) -> String {
        let (unit, name) =
            if self.arena_bytes < 1 << 20 { (1 << 10, "KiB") } else { (1 << 20, "MiB") };
        let hundredths = (self.arena_bytes as u128 * 100).div_ceil(unit);
        format!("{}.{:02}{name}", hundredths / 100, hundredths % 100)
    }
}

impl fmt::Display for Curve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [whole, smaller @ ..] = &self.points[..] else { return Ok(()) };
        if smaller.is_empty() {
            return write!(f, "no plan smaller than {} was found", Bytes(whole.arena_bytes));
        }
        write!(f, "what a budget would cost, as estimated:")?;
        for point in smaller {
            write!(f, "\n{:>11}  {:.2} times the time", point.budget(), point.time)?;
        }
        Ok(())
    }
}
