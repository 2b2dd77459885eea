//! The one model of the arena's live bytes. Ordering, tiling, rematerialization and staging all
//! keep their count here.

use cranelift::codegen::entity::SecondaryMap;
use smallvec::SmallVec;

use super::{aligned, may_overwrite};
use crate::form::{Buffer, BufferId, Kernel, Kernels};

/// The arena buffers that one kernel needs.
#[derive(Default)]
pub struct Footprint {
    /// Ascending, and each once.
    pub touched: SmallVec<[BufferId; 6]>,
    /// `(written, read)`: the first may take the place of the second, if that dies here.
    in_place: SmallVec<[(BufferId, BufferId); 2]>,
}

impl Footprint {
    pub fn new(kernel: &Kernel, buffers: &[Buffer]) -> Self {
        let size = |buffer: BufferId| aligned(buffers[buffer.index()].arena_bytes());
        let mut touched: SmallVec<_> = kernel.buffers().filter(|&id| size(id) > 0).collect();
        touched.sort_unstable();
        touched.dedup();
        let mut in_place = SmallVec::new();
        for written in kernel.writes().filter(|&written| size(written) > 0) {
            let fits =
                |&read: &_| size(read) == size(written) && may_overwrite(kernel, written, read);
            in_place.extend(kernel.reads().filter(fits).map(|read| (written, read)));
        }
        Self { touched, in_place }
    }

    pub fn of_each(step: &Kernels) -> Vec<Self> {
        step.kernels.iter().map(|kernel| Self::new(kernel, &step.buffers)).collect()
    }
}

#[derive(Clone, Copy, Default)]
pub struct Tracked {
    /// Its size if it lies in the arena, else 0.
    pub bytes: usize,
    pub uses_left: usize,
    pub is_born: bool,
}

/// A buffer is alive from its first use to its last. That holds whichever way time runs.
#[derive(Default)]
pub struct Live {
    buffers: SecondaryMap<BufferId, Tracked>,
    pub bytes: usize,
    is_backward: bool,
}

impl Live {
    /// With no use expected yet.
    pub fn of(buffers: &[Buffer]) -> Self {
        let mut live = Self::default();
        for (index, buffer) in buffers.iter().enumerate() {
            live.add(BufferId::new(index), buffer.arena_bytes());
        }
        live
    }

    /// Before the first kernel of a step or, going backward, after its last.
    pub fn new(step: &Kernels, footprints: &[Footprint], is_backward: bool) -> Self {
        let mut live = Self { is_backward, ..Self::of(&step.buffers) };
        footprints.iter().flat_map(|each| &each.touched).for_each(|&buffer| live.expect(buffer));
        // The caller is an output's last user.
        for &output in &step.outputs {
            if is_backward { live.claim(output) } else { live.expect(output) }
        }
        live
    }

    pub fn add(&mut self, buffer: BufferId, bytes: usize) {
        self.buffers[buffer].bytes = bytes;
    }

    pub fn get(&self, buffer: BufferId) -> Tracked {
        self.buffers[buffer]
    }

    pub fn expect(&mut self, buffer: BufferId) {
        self.buffers[buffer].uses_left += 1;
    }

    /// For an expected use that will not come.
    pub fn withdraw(&mut self, buffer: BufferId) {
        self.buffers[buffer].uses_left -= 1;
    }

    pub fn claim(&mut self, buffer: BufferId) {
        if !std::mem::replace(&mut self.buffers[buffer].is_born, true) {
            self.bytes += aligned(self.buffers[buffer].bytes);
        }
    }

    pub fn release(&mut self, buffer: BufferId) {
        if std::mem::take(&mut self.buffers[buffer].is_born) {
            self.bytes -= aligned(self.buffers[buffer].bytes);
        }
    }

    /// One of the expected uses.
    pub fn touch(&mut self, buffer: BufferId) {
        self.claim(buffer);
        self.withdraw(buffer);
        if self.buffers[buffer].uses_left == 0 {
            self.release(buffer);
        }
    }

    /// The bytes that would be alive while a kernel runs, if the buffers for which `dies` holds end
    /// with it.
    pub fn during(&self, kernel: &Footprint, dies: impl Fn(BufferId) -> bool) -> usize {
        let mut born: SmallVec<[BufferId; 6]> =
            kernel.touched.iter().copied().filter(|&id| !self.buffers[id].is_born).collect();
        let mut taken = SmallVec::<[BufferId; 6]>::new();
        for &(written, read) in &kernel.in_place {
            let (new, old) = if self.is_backward { (read, written) } else { (written, read) };
            if born.contains(&new) && dies(old) && !taken.contains(&old) {
                born.retain(|other| *other != new);
                taken.push(old);
            }
        }
        self.bytes + born.iter().map(|&id| aligned(self.buffers[id].bytes)).sum::<usize>()
    }

    /// Runs a kernel, and returns the bytes that are alive meanwhile.
    pub fn run(&mut self, kernel: &Footprint) -> usize {
        let during = self.during(kernel, |buffer| self.buffers[buffer].uses_left == 1);
        kernel.touched.iter().for_each(|&buffer| self.touch(buffer));
        during
    }

    /// The most bytes alive while these kernels would run, and the bytes alive after them.
    pub fn try_out<'a>(&mut self, kernels: impl Iterator<Item = &'a Footprint>) -> (usize, usize) {
        let (before, mut peak) = (self.bytes, 0);
        let mut saved = SmallVec::<[(BufferId, Tracked); 16]>::new();
        for kernel in kernels {
            saved.extend(kernel.touched.iter().map(|&buffer| (buffer, self.buffers[buffer])));
            peak = peak.max(self.run(kernel));
        }
        saved.into_iter().rev().for_each(|(buffer, tracked)| self.buffers[buffer] = tracked);
        (peak, std::mem::replace(&mut self.bytes, before))
    }
}

/// For each kernel, the bytes that are alive before it and while it runs.
pub fn live_bytes(step: &Kernels) -> Vec<(usize, usize)> {
    let footprints = Footprint::of_each(step);
    let mut live = Live::new(step, &footprints, false);
    footprints.iter().map(|kernel| (live.bytes, live.run(kernel))).collect()
}

pub fn peak_bytes(step: &Kernels) -> usize {
    live_bytes(step).into_iter().map(|(_, during)| during).max().unwrap_or(0)
}
