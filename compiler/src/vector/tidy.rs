//! What each instruction reads and writes, and the removal of those that are not needed.

use super::{Areg, Function, Inst, Op, Vreg};

impl Inst {
    pub fn vector_written(&self) -> Option<Vreg> {
        match *self {
            Self::Compute { dst, .. }
            | Self::Library { dst, .. }
            | Self::Load { dst, .. }
            | Self::Broadcast { dst, .. }
            | Self::LoadBlocks { dst, .. }
            | Self::Gather { dst, .. }
            | Self::Splat { dst, .. } => Some(dst),
            _ => None,
        }
    }

    pub fn address_written(&self) -> Option<Areg> {
        match *self {
            Self::FirstLane { dst, .. }
            | Self::Argument { dst, .. }
            | Self::SetInteger { dst, .. }
            | Self::LoadInteger { dst, .. }
            | Self::Scalar { dst, .. } => Some(dst),
            _ => None,
        }
    }

    pub fn each_vector_read(&self, mut each: impl FnMut(Vreg)) {
        match *self {
            Self::Compute { ref operands, .. } => operands.iter().for_each(|&read| each(read)),
            Self::Library { dst, mask, operands: [x, y], .. } => {
                [dst, mask, x, y].into_iter().for_each(each);
            }
            Self::Gather { indices: read, .. }
            | Self::Store { value: read, .. }
            | Self::FirstLane { from: read, .. } => each(read),
            Self::Scatter { value, indices, .. } => [value, indices].into_iter().for_each(each),
            _ => {}
        }
    }
}

/// How many instructions read and write each vector register.
pub struct Counts {
    pub reads: Vec<u32>,
    pub writes: Vec<u32>,
}

impl Function {
    pub fn counts(&self) -> Counts {
        let (mut reads, mut writes) = (vec![0; self.vectors.len()], vec![0; self.vectors.len()]);
        for inst in &self.body {
            inst.each_vector_read(|register| reads[register.index()] += 1);
            if let Some(register) = inst.vector_written() {
                writes[register.index()] += 1;
            }
        }
        Counts { reads, writes }
    }

    /// Drops the results that nothing reads, and computes what is only assigned to a variable
    /// straight into it.
    pub(super) fn tidy(&mut self) {
        let Counts { mut reads, writes } = self.counts();
        let mut kept: Vec<Inst> = Vec::with_capacity(self.body.len());
        for mut inst in std::mem::take(&mut self.body).into_iter().rev() {
            if inst.vector_written().is_some_and(|dst| reads[dst.index()] == 0) {
                inst.each_vector_read(|register| reads[register.index()] -= 1);
                continue;
            }
            if let Inst::Compute { dst, .. } = &mut inst
                && let Some(Inst::Compute { dst: variable, op: Op::Move, operands }) = kept.last()
                && operands[0] == *dst
                && (reads[dst.index()], writes[dst.index()]) == (1, 1)
                && self.ty(*dst) == self.ty(*variable)
            {
                *dst = *variable;
                kept.pop();
            }
            kept.push(inst);
        }
        kept.reverse();
        self.body = kept;
    }
}
