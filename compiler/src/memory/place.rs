//! Gives every arena buffer its offset.

use super::Block;
use super::liveness::Liveness;
use super::pack::pack_arena;
use crate::form::Stages;

#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// For each buffer; `None` if it lives elsewhere or no stage uses it.
    pub offsets: Vec<Option<usize>>,
    pub arena_bytes: usize,
    /// The most bytes that are alive at once, each buffer rounded up to the alignment.
    pub lower_bound_bytes: usize,
}

/// Leaves `margin` bytes free on both sides of each buffer.
pub fn place(stages: &Stages, margin: usize) -> Placement {
    let tenancies = Liveness::new(stages).tenancies;
    let blocks: Vec<Block> = (tenancies.iter())
        .map(|tenancy| Block { size: tenancy.block.size + 2 * margin, ..tenancy.block })
        .collect();
    let packing = pack_arena(&blocks);
    let mut offsets = vec![None; stages.buffers.len()];
    for (tenancy, offset) in tenancies.iter().zip(packing.offsets) {
        tenancy.buffers.iter().for_each(|buffer| offsets[buffer.index()] = Some(offset + margin));
    }
    Placement { offsets, arena_bytes: packing.height, lower_bound_bytes: packing.lower_bound }
}
