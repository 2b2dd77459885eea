//! What each instruction reads and writes.

use smallvec::SmallVec;

use super::{Areg, Function, Inst, Integer, Vreg};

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

    pub fn addresses_read(&self) -> SmallVec<[Areg; 4]> {
        let register = |integer| match integer {
            Integer::Register(register) => Some(register),
            Integer::Constant(_) => None,
        };
        match *self {
            Self::Load { from: at, .. }
            | Self::Broadcast { from: at, .. }
            | Self::Gather { from: at, .. }
            | Self::LoadInteger { from: at, .. }
            | Self::Store { to: at, .. }
            | Self::Scatter { to: at, .. }
            | Self::Prefetch { at, .. } => SmallVec::from_slice(&[at.base]),
            Self::LoadBlocks { ref from, .. } => from.iter().map(|at| at.base).collect(),
            Self::Splat { from, .. } => SmallVec::from_slice(&[from]),
            Self::SetInteger { value, .. } => register(value).into_iter().collect(),
            Self::Scalar { left, right, .. } | Self::IfBelow { value: left, bound: right } => {
                register(right).into_iter().chain([left]).collect()
            }
            _ => SmallVec::new(),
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
}
