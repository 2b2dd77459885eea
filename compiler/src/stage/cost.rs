//! A rough model of time, in nanoseconds, that is good enough to rank the ways to run a kernel.
//!
//! Its figures are those of a typical core, never measured at run time, so that one program gets
//! one plan and the same bits.

use super::cut::{Cut, Move, Pending, Touch};
use crate::form::{Kernel, Work};
use crate::{Target, memory, nest};

/// What one core keeps close, about half of its second-level cache.
pub const NEAR_BYTES: usize = 512 << 10;
/// The time to move a byte from that cache, and from anywhere else, another core's included.
pub const NEAR: f64 = 1.0 / 40.0;
pub const FAR: f64 = 1.0 / 7.0;
/// A larger buffer goes out to memory and back, which takes this long for each byte.
pub const OUTER_CACHE_BYTES: usize = 8 << 20;
pub const MEMORY: f64 = 1.0 / 2.0;
/// Packing an operand takes this long for each byte, besides reading it.
const PACKING: f64 = 1.0 / 20.0;
const BARRIER: f64 = 900.0;
pub const CALL: f64 = 25.0;
/// Less work than this is not worth a thread.
const LEAST_TASK: f64 = 1000.0;
/// The hardware prefetches poorly in shorter stretches of memory.
const LONG_STRETCH: usize = 1024;

/// Which cache a buffer was last in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Residence {
    Unknown,
    Caller,
    /// Shared out by rows of this stride.
    Rows(usize),
    Everywhere,
}

impl Residence {
    pub fn after(step: Move) -> Self {
        match step {
            Move::Rows(stride) => Self::Rows(stride),
            Move::Shared => Self::Everywhere,
            Move::Other | Move::InTotal => Self::Unknown,
        }
    }
}

/// How the rows of a stage are dealt out.
#[derive(Clone, Copy)]
pub struct Split {
    pub extent: usize,
    pub granule: usize,
    pub tasks: usize,
    /// The most rows in a block.
    pub block: usize,
}

impl Split {
    pub const WHOLE: Self = Self { extent: 1, granule: 1, tasks: 1, block: 1 };

    /// One block for each of up to `tasks` tasks.
    pub fn new(extent: usize, granule: usize, tasks: usize) -> Self {
        let units = extent.div_ceil(granule);
        let tasks = units.div_ceil(units.div_ceil(tasks));
        Self { extent, granule, tasks, block: extent.min(units.div_ceil(tasks) * granule) }
    }

    /// The rows of every task but the last, which may have fewer.
    pub fn share(self) -> usize {
        self.extent.min(self.extent.div_ceil(self.granule).div_ceil(self.tasks) * self.granule)
    }

    pub fn fraction(self) -> f64 {
        self.share() as f64 / self.extent as f64
    }

    /// With blocks that are as equal as they can be, and of about `rows` at the most.
    pub fn in_blocks_of(self, rows: usize) -> Self {
        let blocks = self.share().div_ceil(rows.max(1));
        Self {
            block: self.share().div_ceil(blocks).next_multiple_of(self.granule).min(self.share()),
            ..self
        }
    }

    pub fn blocks(self) -> usize {
        self.share().div_ceil(self.block)
    }
}

pub struct Model {
    pub target: Target,
}

impl Model {
    pub fn new(target: Target) -> Self {
        Self { target }
    }

    pub fn barrier(&self, tasks: usize) -> f64 {
        if tasks > 1 { BARRIER } else { 0.0 }
    }

    pub fn work(&self, kernel: &Kernel) -> f64 {
        let vector = self.target.isa.vector_bytes() as f64;
        let per_nanosecond = match &kernel.work {
            Work::Nest(nest) if nest.product.is_some() => 1.5 * vector,
            Work::Nest(nest) if nest::vectorises(nest) => 0.6 * vector,
            _ => 1.0,
        };
        memory::flops(kernel) as f64 / per_nanosecond + CALL
    }

    /// The fastest way to run a kernel as a stage by itself: its time, cut and split.
    pub fn alone(
        &self,
        pending: &Pending,
        residence: impl Fn(&Touch) -> Residence,
    ) -> (f64, Option<usize>, Split) {
        let on_caller = |touch: &Touch| {
            let is_near = self.target.threads == 1
                || matches!(residence(touch), Residence::Caller | Residence::Everywhere);
            traffic(touch, touch.bytes as f64, is_near && touch.bytes <= NEAR_BYTES)
        };
        let whole = pending.work + pending.touches.iter().map(on_caller).sum::<f64>();
        let tasks = self.target.threads.min((whole / LEAST_TASK) as usize).max(1);
        let mut best = (whole, None, Split::WHOLE);
        for (index, cut) in pending.cuts.iter().enumerate() {
            let split = Split::new(cut.extent, cut.granule, tasks);
            let is_near = |touch: &Touch, step: Move, bytes: f64| {
                bytes <= NEAR_BYTES as f64
                    && [Residence::after(step), Residence::Everywhere].contains(&residence(touch))
                    && step != Move::Other
            };
            let time = self.share(pending, cut, split, is_near) + self.barrier(2);
            if split.tasks > 1 && time < best.0 {
                best = (time, Some(index), split);
            }
        }
        best
    }

    /// The time that the busiest task spends on a kernel in one block, totalling included.
    pub fn share(
        &self,
        pending: &Pending,
        cut: &Cut,
        split: Split,
        is_near: impl Fn(&Touch, Move, f64) -> bool,
    ) -> f64 {
        let moved = |(touch, &step): (&Touch, &Move)| {
            let bytes =
                touch.bytes as f64 * if step == Move::Shared { 1.0 } else { split.fraction() };
            let is_broken = matches!(step, Move::Rows(stride) if stride * split.share() < LONG_STRETCH.min(bytes as usize));
            traffic(touch, bytes, is_near(touch, step, bytes)) * if is_broken { 1.5 } else { 1.0 }
        };
        let totalling =
            cut.partial_bytes.map_or(0.0, |bytes| (bytes * split.tasks) as f64 * FAR + 4.0 * CALL);
        pending.work * split.fraction()
            + pending.touches.iter().zip(&cut.moves).map(moved).sum::<f64>()
            + totalling
    }
}

pub fn traffic(touch: &Touch, bytes: f64, is_near: bool) -> f64 {
    bytes * (if is_near { NEAR } else { FAR } + if touch.is_packed { PACKING } else { 0.0 })
}
