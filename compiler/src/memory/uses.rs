//! Which kernels use each buffer.

use cranelift::codegen::entity::SecondaryMap;
use smallvec::SmallVec;

use crate::form::{Arg, BufferId, Kernels};

/// The kernels that use a buffer, in order and each once.
#[derive(Clone, Default)]
pub struct Uses {
    pub writers: SmallVec<[usize; 2]>,
    pub amenders: SmallVec<[usize; 2]>,
    pub readers: SmallVec<[usize; 2]>,
}

impl Uses {
    pub fn of(kernels: &Kernels) -> SecondaryMap<BufferId, Self> {
        let mut uses = SecondaryMap::<BufferId, Self>::with_capacity(kernels.buffers.len());
        for (index, kernel) in kernels.kernels.iter().enumerate() {
            for arg in &kernel.args {
                let list = match *arg {
                    Arg::Read { buffer, .. } => &mut uses[buffer].readers,
                    Arg::Write { buffer, .. } => &mut uses[buffer].writers,
                    Arg::Amend { buffer, .. } => &mut uses[buffer].amenders,
                    Arg::Integer(_) => continue,
                };
                if list.last() != Some(&index) {
                    list.push(index);
                }
            }
        }
        uses
    }

    pub fn makers(&self) -> impl Iterator<Item = usize> + '_ {
        self.writers.iter().chain(&self.amenders).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = usize> + '_ {
        self.makers().chain(self.readers.iter().copied())
    }
}
