//! The one model of time. It is rough, and good enough to rank the ways to run a kernel.
//!
//! Arithmetic is counted in operations and time in nanoseconds, those of a typical core.

use graphc_ir::graph::{Binary, Op, Unary};

use crate::cut::{Cut, Cuttable, Grid, Move, Residence, Split, Touch, touches};
use crate::form::{Buffer, ExprKind, Kernel, Kernels, Routine, Work};
use crate::{Target, nest};

/// The time to move a byte from a core's own cache, and from any other.
pub const NEAR: f64 = 1.0 / 40.0;
pub const FAR: f64 = 1.0 / 7.0;
/// The same from memory.
const MEMORY: f64 = 1.0 / 4.0;
/// Packing an operand takes this long for each byte, besides reading it.
const PACKING: f64 = 1.0 / 20.0;
/// The hardware prefetches poorly in shorter stretches of memory.
pub const LONG_STRETCH: usize = 1024;

/// About how many vector instructions a pointwise primitive takes.
pub fn operations(op: &Op) -> usize {
    match op {
        Op::Fill(_) | Op::Copy => 0,
        Op::Unary(Unary::Neg | Unary::Abs | Unary::Not | Unary::Floor | Unary::Round) => 1,
        Op::Unary(Unary::Sqrt) | Op::Binary(Binary::Div) => 8,
        Op::Unary(Unary::Sin | Unary::Cos) | Op::Binary(Binary::Pow) | Op::Random { .. } => 64,
        Op::Unary(_) | Op::Binary(Binary::Rem) => 24,
        _ => 1,
    }
}

/// The same for an expression of a nest.
pub fn expr_operations(kind: &ExprKind) -> usize {
    match *kind {
        ExprKind::Const(_) | ExprKind::Product => 0,
        ExprKind::Unary(op, _) => operations(&Op::Unary(op)),
        ExprKind::Binary(op, ..) => operations(&Op::Binary(op)),
        ExprKind::Random { stream, .. } => operations(&Op::Random { stream }),
        ExprKind::Gather(..) | ExprKind::Position(_) => 3,
        _ => 1,
    }
}

/// Arithmetic operations, counting a function such as `exp` as the polynomial that computes it.
pub fn flops(kernel: &Kernel) -> u64 {
    let count = |extents: &[usize]| extents.iter().map(|&extent| extent as f64).product::<f64>();
    match &kernel.work {
        Work::Nest(nest) => {
            let depth = nest.product.as_ref().map_or(0.0, |product| count(&product.depth));
            let computed = nest.body.iter().filter(|expr| !matches!(expr.kind, ExprKind::Load(_)));
            let body: usize = computed.map(|expr| expr_operations(&expr.kind)).sum();
            (count(&nest.extents) * (2.0 * depth + body as f64)) as u64
        }
        &Work::Routine(Routine::Argsort { rows, length, .. }) => {
            count(&[rows, length, length.max(2).ilog2() as usize]) as u64
        }
        Work::Routine(Routine::Scan { flops, .. }) => *flops,
        Work::Routine(_) => 0,
    }
}

impl Target {
    pub(crate) fn barrier(&self, tasks: usize) -> f64 {
        if tasks > 1 { self.profile.barrier.into() } else { 0.0 }
    }

    pub(crate) fn call(&self) -> f64 {
        self.profile.call.into()
    }

    /// The time to move a byte of a buffer of this size that is in no core's own cache.
    pub(crate) fn far(&self, bytes: usize) -> f64 {
        if bytes > self.profile.outer_bytes { MEMORY } else { FAR }
    }

    /// The time of a kernel's arithmetic on one thread.
    pub(crate) fn work(&self, kernel: &Kernel) -> f64 {
        let vector = self.vector_bytes() as f64;
        let per_nanosecond = match &kernel.work {
            Work::Routine(Routine::Scan { nanoseconds, .. }) => return *nanoseconds as f64,
            Work::Nest(nest) if nest.product.is_some() => {
                1.5 * vector / nest::winograd(nest, self).map_or(1.0, |winograd| winograd.share)
            }
            Work::Nest(nest) if nest::vectorises(nest) => 0.6 * vector,
            _ => 1.0,
        };
        flops(kernel) as f64 / per_nanosecond + self.call()
    }

    /// How long the threads take over what would take one of them `alone`.
    pub(crate) fn in_parallel(&self, alone: f64) -> f64 {
        alone.min(alone / self.threads as f64 + self.barrier(self.threads))
    }

    /// The time of a kernel, before it is known which caches hold its operands.
    pub(crate) fn time(&self, kernel: &Kernel, buffers: &[Buffer]) -> f64 {
        if kernel.body().is_some() {
            return self.work(kernel);
        }
        let moved = |touch: &Touch| traffic(touch, touch.bytes as f64, self.far(touch.bytes));
        self.in_parallel(
            self.work(kernel) + touches(kernel, buffers).iter().map(moved).sum::<f64>(),
        )
    }

    pub(crate) fn step_time(&self, step: &Kernels) -> f64 {
        step.kernels.iter().map(|kernel| self.time(kernel, &step.buffers)).sum()
    }

    /// [`Self::time`] for a kernel that runs as `tiles` kernels along a cut. Each of them reads
    /// what the rows share, and passes the sums on. Threads that split a product both ways read each
    /// operand about the root of their number of times.
    pub(crate) fn tiled_time(&self, whole: &Cuttable, cut: &Cut, tiles: usize) -> f64 {
        let (count, readers) = (tiles as f64, (self.threads as f64).sqrt());
        let moved = |(touch, step): (&Touch, &Move)| match step {
            Move::Shared => traffic(touch, touch.bytes as f64 * readers, self.far(touch.bytes)),
            Move::InTotal => traffic(touch, touch.bytes as f64 / count, self.far(touch.bytes)),
            _ => traffic(touch, touch.bytes as f64 / count, self.far(touch.bytes / tiles)),
        };
        let sums = cut.partial_bytes.map_or(0.0, |bytes| 2.0 * bytes as f64 * self.far(bytes));
        let moved: f64 = whole.touches.iter().zip(&cut.moves).map(moved).sum();
        let work = (whole.work - self.call()) / count + self.call();
        count * self.in_parallel(work + moved + sums * (count - 1.0) / count)
    }

    /// The fastest way to run a kernel as a stage by itself, and its time.
    pub(crate) fn alone(
        &self,
        whole: &Cuttable,
        residence: impl Fn(&Touch) -> Residence,
    ) -> (f64, Grid) {
        let on_caller = |touch: &Touch| {
            let is_near = self.threads == 1
                || matches!(residence(touch), Residence::Caller | Residence::Everywhere);
            let is_near = is_near && touch.bytes <= self.profile.near_bytes;
            traffic(touch, touch.bytes as f64, if is_near { NEAR } else { FAR })
        };
        let time = whole.work + whole.touches.iter().map(on_caller).sum::<f64>();
        let tasks = self.threads.min((time / self.barrier(2)) as usize).max(1);
        let mut best = (time, Grid::new());
        for grid in whole.grids(tasks, self.profile) {
            let time = self.share(whole, &grid, &residence, |_, _| false) + self.barrier(2);
            if time < best.0 {
                best = (time, grid);
            }
        }
        best
    }

    /// The time that the busiest task spends on its share of a kernel, totalling included.
    /// `is_at_hand` says that the task has only just used those rows.
    pub(crate) fn share(
        &self,
        whole: &Cuttable,
        grid: &[(usize, Split)],
        residence: impl Fn(&Touch) -> Residence,
        is_at_hand: impl Fn(&Touch, Move) -> bool,
    ) -> f64 {
        let sides = || grid.iter().map(|&(cut, split)| (&whole.cuts[cut], split));
        let moved = |(index, touch): (usize, &Touch)| {
            let moving = || sides().filter(|(cut, _)| cut.moves[index] != Move::Shared);
            let bytes =
                moving().fold(touch.bytes as f64, |bytes, (_, split)| bytes * split.fraction());
            let step =
                if grid.len() == 1 { whole.cuts[grid[0].0].moves[index] } else { Move::Other };
            let is_left_there = bytes <= self.profile.near_bytes as f64
                && step != Move::Other
                && [Residence::after(step), Residence::Everywhere].contains(&residence(touch));
            let rate = if is_left_there || is_at_hand(touch, step) { NEAR } else { FAR };
            let is_broken = moving().any(|(cut, split)| {
                matches!(cut.moves[index], Move::Rows(stride) if stride * split.share() < LONG_STRETCH.min(bytes as usize))
            });
            traffic(touch, bytes, rate) * if is_broken { 1.5 } else { 1.0 }
        };
        // Each task writes its sums, and reads its part of all the others'.
        let fraction = |(_, split): (_, Split)| split.fraction();
        let totalling = |(cut, _): (&Cut, _)| {
            cut.partial_bytes.map(|bytes| {
                2.0 * bytes as f64 * sides().skip(1).map(fraction).product::<f64>() * FAR
                    + 4.0 * self.call()
            })
        };
        whole.work * sides().map(fraction).product::<f64>()
            + whole.touches.iter().enumerate().map(moved).sum::<f64>()
            + sides().filter_map(totalling).sum::<f64>()
    }
}

pub fn traffic(touch: &Touch, bytes: f64, rate: f64) -> f64 {
    bytes * (rate + if touch.is_packed { PACKING } else { 0.0 })
}
