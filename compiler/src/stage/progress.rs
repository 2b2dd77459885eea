//! What the stages so far have done to each buffer.

use cranelift::codegen::entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::cut::{Residence, Touch};
use crate::form::{BufferId, Kernels};
use crate::memory::Live;

pub struct Progress {
    /// It expects a use for each argument of the kernels that have no stage yet.
    pub live: Live,
    pub ceiling: usize,
    /// A variable's new value has the memory of its old one.
    same_memory: SecondaryMap<BufferId, Option<BufferId>>,
    pub residences: SecondaryMap<BufferId, Residence>,
}

impl Progress {
    /// `start` says where the buffer of a slot is at first.
    pub fn new(step: &Kernels, ceiling: usize, start: impl Fn(BufferId) -> Residence) -> Self {
        let mut residences = SecondaryMap::new();
        let (mut first_in_slot, mut same_memory) = (FxHashMap::default(), SecondaryMap::new());
        for (buffer, slot) in step.slots() {
            same_memory[buffer] = Some(*first_in_slot.entry(slot).or_insert(buffer));
            residences[buffer] = start(buffer);
        }
        let mut live = Live::of(&step.buffers);
        let uses = step.kernels.iter().flat_map(|kernel| kernel.buffers());
        uses.chain(step.outputs.iter().copied()).for_each(|buffer| live.expect(buffer));
        Self { live, ceiling, same_memory, residences }
    }

    /// The first buffer that has the same memory.
    pub fn memory(&self, touch: &Touch) -> BufferId {
        self.same_memory[touch.buffer].unwrap_or(touch.buffer)
    }

    pub fn residence(&self, touch: &Touch) -> Residence {
        self.residences[self.memory(touch)]
    }

    pub fn record(&mut self, touch: &Touch, residence: Residence) {
        self.live.touch(touch.buffer);
        let memory = self.memory(touch);
        if touch.writes || self.residences[memory] != Residence::Everywhere {
            self.residences[memory] = residence;
        }
    }
}
