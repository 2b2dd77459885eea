//! Which kernels use each buffer.

use crate::form::{Arg, Kernels};

/// The kernels that use a buffer, in order and each once.
#[derive(Clone, Default)]
pub struct Uses {
    pub writers: Vec<usize>,
    pub amenders: Vec<usize>,
    pub readers: Vec<usize>,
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
