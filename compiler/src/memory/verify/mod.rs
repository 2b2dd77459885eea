//! Checks a placed step, sharing no logic with the planner.
//!
//! # Why a plan that passes is right
//!
//! Give every buffer memory of its own, and the step computes what the kernels say. The claim is
//! that the placed step reads the same bytes at every read. The walk keeps a map from byte ranges,
//! of the arena and of the variables, to the buffer that was last written there. It learns what is
//! read and written from the calls themselves, never from the planner's lists, and requires:
//!
//! 1. Every access lies inside its buffer, and every buffer inside the arena. So a write can harm
//!    only the buffers whose ranges meet its own buffer's, and the map forgets exactly those.
//! 2. A buffer that is read, that gets a further piece, or that is an output at the end, is still in
//!    the map. So nothing has been written over it since its first write. No piece comes after a
//!    read, so the read saw the whole value.
//! 3. The calls of one stage run in no fixed order, so two buffers that it uses may overlap only if
//!    one is written, the other only read, and each element is read before it is replaced whatever
//!    the threads do: see [`touch::replaces_safely`].
//! 4. No variable is written before the last check, so a failed step changes none.
//! 5. Inside a stage's scratch buffer, the same holds for each task's blocks: see [`scratch`].
//! 6. A scan's body has passed as a step of its own, whose slots and arena are all that it touches.
//!    Here the scan counts as using each of those whole, in every round.
//!
//! By induction over the stages, 2 and 3 give each read the bytes that it would have had. What is
//! taken on trust is that the calls compute their kernel, with each element stored by one call.

mod scratch;
#[cfg(test)]
mod tests;
mod touch;

use std::collections::BTreeMap;

use graphc_ir::graph::SlotId;

use self::touch::Touch;
use super::{ALIGNMENT, Placement};
use crate::form::{Buffer, BufferId, Callee, Home, Routine, Stage, Stages};
use crate::{Target, nest};

/// What is wrong with a plan, and in which stage. The end of the step counts as a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("in stage {stage}, {kind}")]
pub struct Fault {
    pub stage: usize,
    pub kind: FaultKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FaultKind {
    #[error("a call's operands do not match its function")]
    Malformed,
    #[error("{0} has no aligned place inside the arena")]
    Unplaced(BufferId),
    #[error("an access leaves {0}")]
    OutOfBounds(BufferId),
    #[error("{0} is needed, but its memory does not hold it")]
    Missing(BufferId),
    #[error("{0} is written, but it is a constant or has been read already")]
    Finished(BufferId),
    #[error("{0} and {1} overlap unsafely")]
    Overlap(BufferId, BufferId),
    #[error("a check comes after a write to a variable")]
    LateCheck,
}

pub fn verify(stages: &Stages, placement: &Placement, target: &Target) -> Result<(), Fault> {
    let scratch: Vec<_> =
        stages.nests.iter().map(|nest| nest::scratch_bytes(nest, target)).collect();
    let at = |stage| move |kind| Fault { stage, kind };
    // A large step has too many touches to keep, so they are worked out twice.
    let touches =
        |index: usize| touch::of_stage(&stages.stages[index], stages, &scratch).map_err(at(index));
    let mut is_written = vec![false; stages.buffers.len()];
    for index in 0..stages.stages.len() {
        touches(index)?.iter().for_each(|touch| is_written[touch.buffer.index()] |= touch.writes);
    }
    let mut memory = Memory::new(stages, placement, &is_written);
    for (index, stage) in stages.stages.iter().enumerate() {
        memory.run(stage, &touches(index)?).map_err(at(index))?;
    }
    let outputs = stages.outputs.iter().try_for_each(|&output| {
        memory.extent(output)?;
        memory.expect(output)
    });
    outputs.map_err(at(stages.stages.len()))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Space {
    Arena,
    Slot(SlotId),
    Constant(BufferId),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Extent {
    space: Space,
    start: usize,
    end: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unwritten,
    /// In memory, and more pieces may follow.
    Open,
    /// In memory, and complete.
    Closed,
    Overwritten,
}

struct Memory<'a> {
    stages: &'a Stages,
    placement: &'a Placement,
    states: Vec<State>,
    /// What each range holds. Ranges are equal or disjoint.
    holders: BTreeMap<Extent, Vec<BufferId>>,
    variable_written: bool,
}

impl<'a> Memory<'a> {
    /// At the start there are the constants, and the slots' buffers that nothing writes.
    fn new(stages: &'a Stages, placement: &'a Placement, is_written: &[bool]) -> Self {
        let initial = |(buffer, &is_written): (&Buffer, _)| match buffer.home {
            Home::Arena => State::Unwritten,
            Home::Slot(_) if is_written => State::Unwritten,
            _ => State::Closed,
        };
        let states = stages.buffers.iter().zip(is_written).map(initial).collect();
        let mut memory =
            Self { stages, placement, states, holders: BTreeMap::new(), variable_written: false };
        for buffer in (0..stages.buffers.len()).map(BufferId::new) {
            if let (State::Closed, Ok(extent)) =
                (memory.states[buffer.index()], memory.extent(buffer))
            {
                memory.holders.entry(extent).or_default().push(buffer);
            }
        }
        memory
    }

    fn extent(&self, id: BufferId) -> Result<Extent, FaultKind> {
        let buffer = &self.stages.buffers[id.index()];
        let whole = |space| Ok(Extent { space, start: 0, end: usize::MAX });
        match buffer.home {
            Home::Slot(slot) => whole(Space::Slot(slot)),
            Home::Constant(_) => whole(Space::Constant(id)),
            Home::Within { .. } => Err(FaultKind::Unplaced(id)),
            Home::Arena => {
                let start = self.placement.offsets.get(id.index()).copied().flatten();
                let start = start.filter(|start| start % ALIGNMENT == 0);
                let end = start.and_then(|start| start.checked_add(buffer.bytes));
                match (start, end.filter(|&end| end <= self.placement.arena_bytes)) {
                    (Some(start), Some(end)) => Ok(Extent { space: Space::Arena, start, end }),
                    _ => Err(FaultKind::Unplaced(id)),
                }
            }
        }
    }

    fn expect(&self, buffer: BufferId) -> Result<(), FaultKind> {
        match self.states[buffer.index()] {
            State::Open | State::Closed => Ok(()),
            _ if self.stages.buffers[buffer.index()].bytes == 0 => Ok(()),
            State::Unwritten | State::Overwritten => Err(FaultKind::Missing(buffer)),
        }
    }

    fn run(&mut self, stage: &Stage, touches: &[Touch]) -> Result<(), FaultKind> {
        // Each buffer that the stage uses, and whether it writes it.
        let mut used = BTreeMap::<(Extent, BufferId), bool>::new();
        for touch in touches {
            let buffer = touch.buffer;
            if !touch.is_within(self.stages.buffers[buffer.index()].bytes) {
                return Err(FaultKind::OutOfBounds(buffer));
            }
            if let Home::Within { parent, .. } = self.stages.buffers[buffer.index()].home {
                used.insert((self.extent(parent)?, parent), true);
                continue;
            }
            let is_written = used.entry((self.extent(buffer)?, buffer)).or_default();
            *is_written |= touch.writes;
            if !*is_written {
                self.expect(buffer)?;
            }
        }
        let used: Vec<_> = used.into_iter().collect();
        check_overlaps(&used, touches)?;
        scratch::check(&self.stages.buffers, touches)?;

        for &((extent, buffer), is_written) in &used {
            self.variable_written |= is_written && extent.space != Space::Arena;
            if !is_written {
                self.states[buffer.index()] = State::Closed;
            }
        }
        for &((extent, buffer), _) in used.iter().filter(|(_, is_written)| *is_written) {
            match self.states[buffer.index()] {
                State::Unwritten => self.claim(extent, buffer),
                State::Open => {}
                State::Closed => return Err(FaultKind::Finished(buffer)),
                State::Overwritten => return Err(FaultKind::Missing(buffer)),
            }
        }
        let mut calls = stage.tasks.iter().flat_map(|task| &task.runs).flat_map(|run| &run.calls);
        let checks =
            calls.any(|call| matches!(call.callee, Callee::Routine(Routine::Check { .. })));
        if checks && self.variable_written { Err(FaultKind::LateCheck) } else { Ok(()) }
    }

    fn claim(&mut self, extent: Extent, buffer: BufferId) {
        self.states[buffer.index()] = State::Open;
        if extent.start == extent.end {
            return;
        }
        let above = Extent { start: extent.end, end: 0, ..extent };
        while let Some((&other, _)) = self.holders.range(..above).next_back()
            && other.space == extent.space
            && other.end > extent.start
        {
            for lost in self.holders.remove(&other).into_iter().flatten() {
                self.states[lost.index()] = State::Overwritten;
            }
        }
        self.holders.insert(extent, vec![buffer]);
    }
}

/// `used` ascends by address.
fn check_overlaps(used: &[((Extent, BufferId), bool)], touches: &[Touch]) -> Result<(), FaultKind> {
    for (index, &((low, a), writes_a)) in used.iter().enumerate() {
        for &((high, b), writes_b) in &used[index + 1..] {
            if high.space != low.space || high.start >= low.end {
                break;
            }
            let is_safe = match (writes_a, writes_b) {
                _ if high.start == high.end => true,
                (false, false) => true,
                (true, true) => false,
                (true, false) => low.start == high.start && touch::replaces_safely(a, b, touches),
                (false, true) => low.start == high.start && touch::replaces_safely(b, a, touches),
            };
            if !is_safe {
                return Err(FaultKind::Overlap(a, b));
            }
        }
    }
    Ok(())
}
