//! Gives every arena buffer its offset.

use super::Block;
use super::lifetimes::Lifetimes;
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
    let allocations = Lifetimes::new(stages).allocations;
    let blocks: Vec<Block> = (allocations.iter())
        .map(|allocation| Block { size: allocation.block.size + 2 * margin, ..allocation.block })
        .collect();
    let packing = pack_arena(&blocks);
    let mut offsets = vec![None; stages.buffers.len()];
    for (allocation, offset) in allocations.iter().zip(packing.offsets) {
        allocation
            .buffers
            .iter()
            .for_each(|buffer| offsets[buffer.index()] = Some(offset + margin));
    }
    Placement { offsets, arena_bytes: packing.height, lower_bound_bytes: packing.lower_bound }
}
