//! Which kernels use each buffer.

use smallvec::SmallVec;

use crate::form::{Arg, Kernels};

/// The kernels that use a buffer, in order and each once.
#[derive(Clone, Default)]
pub struct Uses {
    pub writers: SmallVec<[usize; 2]>,
    pub amenders: SmallVec<[usize; 2]>,
    pub readers: SmallVec<[usize; 2]>,
}

impl Uses {
    pub fn of(kernels: &Kernels) -> Vec<Self> {
        let mut uses = vec![Self::default(); kernels.buffers.len()];
        for (index, kernel) in kernels.kernels.iter().enumerate() {
            for arg in &kernel.args {
                let list = match *arg {
                    Arg::Read { buffer, .. } => &mut uses[buffer.index()].readers,
                    Arg::Write { buffer, .. } => &mut uses[buffer.index()].writers,
                    Arg::Amend { buffer, .. } => &mut uses[buffer.index()].amenders,
                    Arg::Integer(_) => continue,
                };
                if list.last() != Some(&index) {
                    list.push(index);
                }
            }
        }
        uses
    }
}
