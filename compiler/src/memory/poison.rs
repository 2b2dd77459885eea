//! The checking mode. A buffer is poison before its first write and after its last read, so that a
//! stray read shows in the results, and poison lies on both its sides, so that a stray write fails
//! the step.

use super::lifetimes::Lifetimes;
use super::{ALIGNMENT, Plan};
use crate::form::{Buffer, BufferId, Call, Callee, Operand, Routine, Run, Stage, Task};

/// The least room that the placement leaves on each side of a buffer.
pub const GUARD_BYTES: usize = ALIGNMENT;

/// Adds a stage wherever buffers are born or die. The placement must have left [`GUARD_BYTES`].
pub fn instrument(plan: &mut Plan) {
    let Plan { stages, placement, .. } = plan;
    let count = stages.stages.len();
    // The calls before each stage, and after the last.
    let mut deaths = vec![Vec::new(); count + 1];
    let mut births = vec![Vec::new(); count + 1];
    for allocation in Lifetimes::new(stages).allocations {
        let buffer = allocation.buffers[0];
        let sizes = allocation.buffers.iter().map(|id| stages.buffers[id.index()].bytes);
        let end = GUARD_BYTES + sizes.max().unwrap_or(0);
        let bytes = allocation.block.size + 2 * GUARD_BYTES;

        // A buffer of its own covers the guards and what lies between them.
        let frame = BufferId::new(stages.buffers.len());
        stages.buffers.push(Buffer { bytes, ..stages.buffers[buffer.index()].clone() });
        placement.offsets.push(placement.offsets[buffer.index()].map(|at| at - GUARD_BYTES));

        let (birth, death) = (allocation.block.lower, allocation.block.upper.min(count));
        births[birth].push((Routine::Poison { bytes }, frame, 0));
        if birth < death {
            deaths[death].push((Routine::Guard { bytes: GUARD_BYTES, buffer }, frame, 0));
            deaths[death].push((Routine::Guard { bytes: bytes - end, buffer }, frame, end));
        }
        if allocation.block.upper <= count {
            deaths[death].push((Routine::Poison { bytes }, frame, 0));
        }
    }

    let mut original = std::mem::take(&mut stages.stages).into_iter();
    let mut kernels_done = 0;
    for (mut calls, births) in deaths.into_iter().zip(births) {
        calls.extend(births);
        if !calls.is_empty() && count > 0 {
            stages.stages.push(routines(&calls, kernels_done));
        }
        if let Some(stage) = original.next() {
            kernels_done = kernels_done.max(stage.kernels.end);
            stages.stages.push(stage);
        }
    }
}

/// A stage that calls each routine on a buffer at an offset.
fn routines(calls: &[(Routine, BufferId, usize)], kernels_done: usize) -> Stage {
    let call = |&(routine, buffer, offset): &(Routine, BufferId, usize)| Call {
        callee: Callee::Routine(routine),
        operands: [Operand { buffer: Some(buffer), offset: offset as i64, stride: 0 }].into(),
        kernel: kernels_done.saturating_sub(1),
    };
    let run = Run { repeat: 1, calls: calls.iter().map(call).collect() };
    Stage {
        kernels: kernels_done..kernels_done,
        tasks: [Task { runs: [run].into() }].into(),
        reads: Default::default(),
        writes: Default::default(),
        scratch: None,
        in_place: Default::default(),
    }
}
