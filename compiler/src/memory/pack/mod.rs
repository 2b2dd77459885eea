//! Gives offsets to blocks of known sizes and lifetimes, so that those alive together never overlap.

mod greedy;
mod search;

use self::greedy::Conflicts;

/// Steps of search that a step's arena may take: a few tens of milliseconds.
const ARENA_WORK: u64 = 12_000_000;
/// Steps of search that [`pack`] may take: some seconds.
const PACK_WORK: u64 = 4_000_000_000;
/// An arena within one part in this many of its lower bound is not worth a search.
const CLOSE_ENOUGH: usize = 400;
/// How often first fit is tried again with the blocks that ended too high moved forward.
const RETRIES: usize = 24;

/// `size` bytes, alive from time `lower` up to but not including `upper`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub lower: usize,
    pub upper: usize,
    pub size: usize,
}

/// Each offset is a sum of sizes, so it has any alignment that all of the sizes have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    pub offsets: Vec<usize>,
    /// The end of the highest block.
    pub height: usize,
    /// The most bytes alive at once.
    pub lower_bound: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PackError {
    #[error("buffer {0} (counting from 0) ends before it starts")]
    Backwards(usize),
    #[error("the sizes add up to more than this machine can address")]
    TooLarge,
    #[error("nothing can fit in {capacity} bytes: {lower_bound} are alive at once")]
    BelowBound { capacity: usize, lower_bound: usize },
    #[error("no placement was found in {capacity} bytes: the smallest found takes {height}")]
    NotFound { capacity: usize, height: usize },
}

/// Fits the blocks in `capacity`, or without one packs them as a step's arena is packed.
pub fn pack(blocks: &[Block], capacity: Option<usize>) -> Result<Packing, PackError> {
    if let Some(index) = blocks.iter().position(|block| block.upper < block.lower) {
        return Err(PackError::Backwards(index));
    }
    let total = blocks.iter().try_fold(0_usize, |total, block| total.checked_add(block.size));
    total.filter(|&total| total <= usize::MAX / 4).ok_or(PackError::TooLarge)?;
    let Some(capacity) = capacity else { return Ok(pack_arena(blocks)) };

    let mut packer = Packer::new(blocks);
    let lower_bound = packer.best.lower_bound;
    if capacity < lower_bound {
        return Err(PackError::BelowBound { capacity, lower_bound });
    }
    packer.try_greedy(capacity, RETRIES);
    packer.try_search(capacity, 0, PACK_WORK);
    match packer.best.height {
        height if height > capacity => Err(PackError::NotFound { capacity, height }),
        _ => Ok(packer.best),
    }
}

/// Greedy placement alone.
pub fn pack_quickly(blocks: &[Block]) -> Packing {
    let mut packer = Packer::new(blocks);
    packer.try_greedy(packer.best.lower_bound, 2);
    packer.best
}

/// Greedy placement, and then a short search for each of a few goals that it misses.
pub(super) fn pack_arena(blocks: &[Block]) -> Packing {
    let mut packer = Packer::new(blocks);
    let bound = packer.best.lower_bound;
    let slack = bound / CLOSE_ENOUGH;
    packer.try_greedy(bound + slack, RETRIES);
    for goal in [bound + slack, bound + 4 * slack, bound + 12 * slack] {
        // Tiny blocks multiply the search's choices, and nearly always fit in the gaps afterwards.
        packer.try_search(goal, slack / 4, ARENA_WORK / 3);
    }
    packer.best
}

struct Packer {
    /// With times renumbered from 0, so that each holds a largest set of blocks alive together.
    blocks: Vec<Block>,
    /// `None` if there are too many for the methods that look at pairs of blocks.
    conflicts: Option<Conflicts>,
    best: Packing,
}

impl Packer {
    fn new(blocks: &[Block]) -> Self {
        let blocks = renumbered(blocks);
        let lower_bound = totals(&blocks).into_iter().max().unwrap_or(0);
        let offsets = greedy::stack(&blocks);
        let best = Packing { height: height(&blocks, &offsets), offsets, lower_bound };
        Self { conflicts: Conflicts::new(&blocks), blocks, best }
    }

    fn offer(&mut self, offsets: Vec<usize>) {
        let height = height(&self.blocks, &offsets);
        if height < self.best.height {
            self.best = Packing { offsets, height, ..self.best };
        }
    }

    fn try_greedy(&mut self, goal: usize, retries: usize) {
        if self.best.height <= goal {
            return;
        }
        self.offer(greedy::in_time_order(&self.blocks));
        if let Some(conflicts) = &self.conflicts {
            self.offer(greedy::best_first_fit(&self.blocks, conflicts, goal, retries));
        }
    }

    /// Searches for a placement of the blocks larger than `tiny`, and fits the others around it.
    fn try_search(&mut self, goal: usize, tiny: usize, work: u64) {
        let Some(conflicts) = self.conflicts.as_ref().filter(|_| self.best.height > goal) else {
            return;
        };
        let by_size = greedy::by_size(&self.blocks);
        let large = by_size.partition_point(|&index| self.blocks[index].size > tiny);
        let (large, small) = by_size.split_at(large.min(search::MOST_BLOCKS));
        let chosen: Vec<Block> = large.iter().map(|&index| self.blocks[index]).collect();
        if let Some(found) = search::search(&renumbered(&chosen), goal, work) {
            let mut offsets = vec![None; self.blocks.len()];
            large.iter().zip(found).for_each(|(&index, offset)| offsets[index] = Some(offset));
            self.offer(greedy::first_fit(&self.blocks, conflicts, small, offsets));
        }
    }
}

fn height(blocks: &[Block], offsets: &[usize]) -> usize {
    blocks.iter().zip(offsets).map(|(block, offset)| offset + block.size).max().unwrap_or(0)
}

/// The bytes that are alive at each time.
fn totals(blocks: &[Block]) -> Vec<usize> {
    let end = blocks.iter().map(|block| block.upper).max().unwrap_or(0);
    let mut changes = vec![(0, 0); end + 1];
    for block in blocks {
        changes[block.lower].0 += block.size;
        changes[block.upper].1 += block.size;
    }
    let mut live = 0;
    let totals = changes[..end].iter().map(|(born, dead)| {
        live = live + born - dead;
        live
    });
    totals.collect()
}

/// The same conflicts in the fewest times: time advances only where a death follows a birth.
/// A block that takes no memory or no time conflicts with nothing.
fn renumbered(blocks: &[Block]) -> Vec<Block> {
    let mut result = vec![Block { lower: 0, upper: 0, size: 0 }; blocks.len()];
    let mut events = Vec::with_capacity(2 * blocks.len());
    for (index, block) in blocks.iter().enumerate() {
        if block.size > 0 && block.lower < block.upper {
            events.extend([(block.lower, true, index), (block.upper, false, index)]);
            result[index].size = block.size;
        }
    }
    events.sort_unstable();
    let (mut time, mut after_birth) = (0, false);
    for (_, is_birth, index) in events {
        time += usize::from(after_birth && !is_birth);
        after_birth = is_birth;
        *if is_birth { &mut result[index].lower } else { &mut result[index].upper } = time;
    }
    result
}
