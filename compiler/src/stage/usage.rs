//! How the kernels of one stage use each buffer: which shrink to a block, and which share memory.

use rustc_hash::FxHashMap;

use super::progress::Progress;
use crate::cut::{Cuttable, Move, Split};
use crate::form::{Buffer, BufferId};
use crate::memory::{ALIGNMENT, Block, may_overwrite, pack_quickly};
use crate::partial::Sums;

/// A kernel of a stage.
pub struct Member {
    pub whole: Cuttable,
    /// The number of its cut, unless it runs whole.
    pub cut: Option<usize>,
    /// A further cut, along which each task of the first is split again.
    pub across: Option<(usize, Split)>,
    pub sums: Vec<Sums>,
}

impl Member {
    pub fn step(&self, touch: usize) -> Option<Move> {
        self.cut.map(|cut| {
            if self.across.is_some() { Move::Other } else { self.whole.cuts[cut].moves[touch] }
        })
    }
}

/// How a stage's members use one buffer.
pub struct Usage {
    first: usize,
    last: usize,
    touches: usize,
    pub writers: usize,
    /// The stride of its rows in bytes, if all members keep to the same ones.
    rows: Option<usize>,
    /// The offset and the size of its block in a task's scratch memory, if it lives only inside the chain.
    pub block: Option<(usize, usize)>,
}

/// The buffers in the order of their first use, and how each is used.
pub fn usage(members: &[Member]) -> (Vec<BufferId>, FxHashMap<BufferId, Usage>) {
    let (mut order, mut all) = (Vec::new(), FxHashMap::default());
    for (index, member) in members.iter().enumerate() {
        for (place, touch) in member.whole.touches.iter().enumerate() {
            let rows = match member.step(place) {
                Some(Move::Rows(stride)) => Some(stride),
                _ => None,
            };
            let usage = all.entry(touch.buffer).or_insert_with(|| {
                order.push(touch.buffer);
                Usage { first: index, last: index, touches: 0, writers: 0, rows, block: None }
            });
            usage.last = index;
            usage.touches += 1;
            usage.writers += usize::from(touch.writes);
            usage.rows = usage.rows.filter(|_| usage.rows == rows);
        }
    }
    (order, all)
}

/// Gives a place in the scratch memory to each buffer that lives only inside the chain.
pub fn place_blocks(
    order: &[BufferId],
    usage: &mut FxHashMap<BufferId, Usage>,
    split: Split,
    progress: &Progress,
) -> usize {
    let block = |&buffer: &BufferId| {
        let (state, used) = (progress.live.get(buffer), &usage[&buffer]);
        let is_inside = state.bytes > 0
            && !state.is_born
            && used.touches == state.uses_left
            && used.rows.is_some();
        let size = (state.bytes / split.extent * split.block).next_multiple_of(ALIGNMENT);
        is_inside.then_some((buffer, Block { lower: used.first, upper: used.last + 1, size }))
    };
    let (inside, blocks): (Vec<BufferId>, Vec<Block>) = order.iter().filter_map(block).unzip();
    let packing = pack_quickly(&blocks);
    for ((buffer, block), offset) in inside.iter().zip(blocks).zip(packing.offsets) {
        usage.entry(*buffer).and_modify(|used| used.block = Some((offset, block.size)));
    }
    packing.height
}

/// In a chain, the other members must be done with a row of the old buffer before it is replaced.
pub fn in_place(
    members: &[Member],
    usage: &FxHashMap<BufferId, Usage>,
    writes: &[BufferId],
    buffers: &[Buffer],
) -> Vec<(BufferId, BufferId)> {
    let mut pairs = Vec::new();
    for &written in writes {
        let new = &usage[&written];
        let kernel = &members[new.first].whole.kernel;
        for read in kernel.reads() {
            let old = &usage[&read];
            let is_last = old.first == new.first && old.last == new.first;
            let stays_in_rows = new.rows.is_some() && new.rows == old.rows;
            if old.writers == 0
                && buffers[read.index()].bytes == buffers[written.index()].bytes
                && (members.len() == 1 || (is_last && stays_in_rows && new.writers == 1))
                && may_overwrite(kernel, written, read)
            {
                pairs.push((written, read));
            }
        }
    }
    pairs
}
