//! What the stages so far have done to each buffer.

use rustc_hash::FxHashMap;

use super::cost::Residence;
use super::cut::Touch;
use crate::form::{BufferId, Home, Kernel, Kernels};

#[derive(Clone, Copy)]
pub struct State {
    /// Its size if it lies in the arena, else 0.
    pub bytes: usize,
    /// The first buffer with the same memory: a variable's old and new values share theirs.
    pub memory: BufferId,
    /// Arguments that name it in kernels which have no stage yet, and one more for an output.
    pub touches_left: usize,
    pub is_born: bool,
    pub residence: Residence,
}

pub struct Progress {
    states: Vec<State>,
    pub live_bytes: usize,
    /// The most that is alive in the schedule as it came.
    pub peak_bytes: usize,
}

impl Progress {
    pub fn new(kernels: &Kernels, peak_bytes: usize) -> Self {
        let mut progress = Self { states: Vec::new(), live_bytes: 0, peak_bytes };
        let mut first_in_slot = FxHashMap::default();
        for buffer in &kernels.buffers {
            let id = progress.add_buffer(buffer.arena_bytes());
            if let Home::Slot(slot) = buffer.home {
                progress.states[id.index()].memory = *first_in_slot.entry(slot).or_insert(id);
            }
        }
        kernels.kernels.iter().for_each(|kernel| progress.expect(kernel));
        kernels.outputs.iter().for_each(|output| progress.states[output.index()].touches_left += 1);
        progress
    }

    pub fn add_buffer(&mut self, bytes: usize) -> BufferId {
        let memory = BufferId::new(self.states.len());
        self.states.push(State {
            bytes,
            memory,
            touches_left: 0,
            is_born: false,
            residence: Residence::Unknown,
        });
        memory
    }

    pub fn state(&self, buffer: BufferId) -> &State {
        &self.states[buffer.index()]
    }

    pub fn residence(&self, touch: &Touch) -> Residence {
        self.state(self.state(touch.buffer).memory).residence
    }

    pub fn expect(&mut self, kernel: &Kernel) {
        buffers(kernel).for_each(|buffer| self.states[buffer.index()].touches_left += 1);
    }

    /// For a kernel that others replace.
    pub fn withdraw(&mut self, kernel: &Kernel) {
        buffers(kernel).for_each(|buffer| self.states[buffer.index()].touches_left -= 1);
    }

    pub fn record(&mut self, touch: &Touch, residence: Residence) {
        let state = &mut self.states[touch.buffer.index()];
        if !std::mem::replace(&mut state.is_born, true) {
            self.live_bytes += state.bytes;
        }
        state.touches_left -= 1;
        if state.touches_left == 0 {
            self.live_bytes -= state.bytes;
        }
        let memory = state.memory.index();
        if touch.writes || self.states[memory].residence != Residence::Everywhere {
            self.states[memory].residence = residence;
        }
    }
}

fn buffers(kernel: &Kernel) -> impl Iterator<Item = BufferId> {
    kernel.args.iter().filter_map(|&arg| Some(arg.address()?.buffer))
}
