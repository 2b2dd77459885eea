//! The arena memory that kernels need in a given order, before they are split into stages.

use smallvec::SmallVec;

use super::{aligned, may_overwrite};
use crate::form::{BufferId, Kernel, Kernels};

/// The bytes that are alive while each kernel runs.
pub fn live_bytes(kernels: &Kernels) -> Vec<usize> {
    let order: Vec<usize> = (0..kernels.kernels.len()).collect();
    Footprints::new(kernels).live_bytes(&order)
}

/// A buffer is alive from the first kernel that touches it to the last.
pub(super) struct Footprints {
    /// For each buffer; 0 outside the arena.
    pub sizes: Vec<usize>,
    /// The buffers that outlive every kernel.
    pub outputs: Vec<usize>,
    kernels: Vec<Footprint>,
}

struct Footprint {
    touched: SmallVec<[usize; 6]>,
    /// `(written, read)`
    in_place: SmallVec<[(usize, usize); 2]>,
}

impl Footprints {
    pub fn new(kernels: &Kernels) -> Self {
        let sizes: Vec<usize> =
            (kernels.buffers.iter()).map(|buffer| aligned(buffer.arena_bytes())).collect();
        Self {
            kernels: kernels.kernels.iter().map(|kernel| Footprint::new(kernel, &sizes)).collect(),
            outputs: kernels.outputs.iter().map(|buffer| buffer.index()).collect(),
            sizes,
        }
    }

    /// The arena buffers that a kernel reads or writes, each once. Numbers past the last kernel
    /// touch nothing.
    pub fn touched(&self, kernel: usize) -> &[usize] {
        self.kernels.get(kernel).map_or(&[], |footprint| &footprint.touched)
    }

    /// The bytes that are alive at each entry of `order`.
    pub fn live_bytes(&self, order: &[usize]) -> Vec<usize> {
        let mut first = vec![usize::MAX; self.sizes.len()];
        let mut last = vec![0; self.sizes.len()];
        for (time, &kernel) in order.iter().enumerate() {
            for &buffer in self.touched(kernel) {
                first[buffer] = first[buffer].min(time);
                last[buffer] = time;
            }
        }
        self.outputs.iter().for_each(|&output| last[output] = usize::MAX);

        let mut live = 0;
        let mut profile = Vec::with_capacity(order.len());
        for (time, &kernel) in order.iter().enumerate() {
            let bytes_at = |times: &[usize]| -> usize {
                let now = self.touched(kernel).iter().filter(|&&buffer| times[buffer] == time);
                now.map(|&buffer| self.sizes[buffer]).sum()
            };
            live += bytes_at(&first);
            let reused = self.reused(kernel, |new| first[new] == time, |old| last[old] == time);
            profile.push(live - reused);
            live -= bytes_at(&last);
        }
        profile
    }

    /// The bytes that a kernel saves by writing buffers that are born over buffers that die.
    pub fn reused(
        &self,
        kernel: usize,
        is_born: impl Fn(usize) -> bool,
        dies: impl Fn(usize) -> bool,
    ) -> usize {
        let Some(footprint) = self.kernels.get(kernel) else { return 0 };
        let mut taken = SmallVec::<[usize; 8]>::new();
        let mut bytes = 0;
        for &(written, read) in &footprint.in_place {
            if is_born(written) && dies(read) && !taken.iter().any(|&b| b == written || b == read) {
                taken.extend([written, read]);
                bytes += self.sizes[written];
            }
        }
        bytes
    }
}

impl Footprint {
    fn new(kernel: &Kernel, sizes: &[usize]) -> Self {
        let size = |buffer: BufferId| sizes[buffer.index()];
        let all = kernel.reads().chain(kernel.writes());
        let mut touched: SmallVec<_> =
            all.filter(|&id| size(id) > 0).map(|id| id.index()).collect();
        touched.sort_unstable();
        touched.dedup();

        let mut in_place = SmallVec::new();
        for written in kernel.writes().filter(|&written| size(written) > 0) {
            for read in kernel.reads() {
                if size(read) == size(written) && may_overwrite(kernel, written, read) {
                    in_place.push((written.index(), read.index()));
                }
            }
        }
        Self { touched, in_place }
    }
}
