//! Placements that never take a decision back.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Block, height};

/// With more pairs of blocks alive together than this, only the near-linear methods run.
const MOST_CONFLICTS: usize = 1_500_000;
/// First fit stops trying again when it has looked at this many pairs in all.
const RETRY_CONFLICTS: usize = 3_000_000;

/// For each block, the others that are alive at some time when it is.
pub struct Conflicts {
    pub lists: Vec<Vec<u32>>,
    pairs: usize,
}

impl Conflicts {
    pub fn new(blocks: &[Block]) -> Option<Self> {
        let mut order: Vec<usize> = (0..blocks.len()).filter(|&i| blocks[i].size > 0).collect();
        order.sort_by_key(|&index| blocks[index].lower);
        let born_during = |rank: usize| {
            let (end, later) = (blocks[order[rank]].upper, &order[rank + 1..]);
            &later[..later.partition_point(|&other| blocks[other].lower < end)]
        };
        let pairs = (0..order.len()).map(|rank| born_during(rank).len()).sum();
        if pairs > MOST_CONFLICTS {
            return None;
        }
        let mut lists = vec![Vec::new(); blocks.len()];
        for (rank, &index) in order.iter().enumerate() {
            for &other in born_during(rank) {
                lists[index].push(other as u32);
                lists[other].push(index as u32);
            }
        }
        Some(Self { lists, pairs })
    }
}

pub fn by_size(blocks: &[Block]) -> Vec<usize> {
    sorted(blocks, |block| Reverse((block.size, block.upper - block.lower)))
}

fn by_length(blocks: &[Block]) -> Vec<usize> {
    sorted(blocks, |block| Reverse((block.upper - block.lower, block.size)))
}

fn by_area(blocks: &[Block]) -> Vec<usize> {
    sorted(blocks, |block| Reverse((block.upper - block.lower) as u128 * block.size as u128))
}

fn sorted<K: Ord>(blocks: &[Block], key: impl Fn(&Block) -> K) -> Vec<usize> {
    let mut order: Vec<usize> = (0..blocks.len()).collect();
    order.sort_by_key(|&index| key(&blocks[index]));
    order
}

/// First fit in several orders. Then, while the goal is missed, the blocks that end above it move
/// forward in the best order and it is tried again.
pub fn best_first_fit(
    blocks: &[Block],
    conflicts: &Conflicts,
    goal: usize,
    retries: usize,
) -> Vec<usize> {
    let attempt = |order: &[usize]| {
        let offsets = first_fit(blocks, conflicts, order, vec![None; blocks.len()]);
        (height(blocks, &offsets), offsets)
    };
    let mut order = by_size(blocks);
    let mut best = attempt(&order);
    for other in [by_length, by_area] {
        if best.0 > goal {
            let other = other(blocks);
            let result = attempt(&other);
            if result.0 < best.0 {
                (best, order) = (result, other);
            }
        }
    }

    let mut offsets = best.1.clone();
    for _ in 0..retries.min(RETRY_CONFLICTS / (2 * conflicts.pairs).max(1)) {
        if best.0 <= goal {
            break;
        }
        let mut ranked: Vec<(usize, usize)> = order.iter().copied().enumerate().collect();
        for (rank, index) in &mut ranked {
            if offsets[*index] + blocks[*index].size > goal {
                *rank /= 2;
            } else {
                *rank += 1;
            }
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        order = ranked.into_iter().map(|(_, index)| index).collect();
        let result = attempt(&order);
        offsets.clone_from(&result.1);
        best = best.min(result);
    }
    best.1
}

/// Gives each block of `order` the lowest offset that is free, around those that have one.
pub fn first_fit(
    blocks: &[Block],
    conflicts: &Conflicts,
    order: &[usize],
    mut offsets: Vec<Option<usize>>,
) -> Vec<usize> {
    let mut taken = Vec::new();
    for &index in order {
        taken.clear();
        taken.extend(conflicts.lists[index].iter().filter_map(|&other| {
            offsets[other as usize].map(|start| (start, start + blocks[other as usize].size))
        }));
        taken.sort_unstable_by_key(|&(start, _)| start);
        let mut offset = 0;
        for &(start, end) in &taken {
            if start >= offset + blocks[index].size {
                break;
            }
            offset = offset.max(end);
        }
        offsets[index] = Some(offset);
    }
    offsets.into_iter().map(Option::unwrap_or_default).collect()
}

/// Drops the blocks on a skyline, the longest lived first. That is optimal when lifetimes nest, as
/// those of a backward pass's saved values do.
pub fn stack(blocks: &[Block]) -> Vec<usize> {
    // The height from each time up to the next that is listed.
    let mut skyline = BTreeMap::from([(0, 0)]);
    let mut offsets = vec![0; blocks.len()];
    for index in by_length(blocks).into_iter().filter(|&index| blocks[index].size > 0) {
        let Block { lower, upper, size } = blocks[index];
        let height_at = |time| skyline.range(..=time).next_back().map_or(0, |(_, &height)| height);
        let (mut floor, after) = (height_at(lower), height_at(upper));
        while let Some((&time, &height)) = skyline.range(lower..upper).next() {
            floor = floor.max(height);
            skyline.remove(&time);
        }
        skyline.extend([(lower, floor + size), (upper, after)]);
        offsets[index] = floor;
    }
    offsets
}

/// Allocates and frees as time passes, taking the smallest gap that is large enough.
pub fn in_time_order(blocks: &[Block]) -> Vec<usize> {
    let mut events = Vec::new();
    for (index, block) in blocks.iter().enumerate().filter(|(_, block)| block.size > 0) {
        events.push((block.lower, true, Reverse(block.upper), index));
        events.push((block.upper, false, Reverse(0), index));
    }
    events.sort_unstable();

    let mut gaps = Gaps::default();
    gaps.insert(0, usize::MAX);
    let mut offsets = vec![0; blocks.len()];
    for (_, is_birth, _, index) in events {
        match is_birth {
            true => offsets[index] = gaps.take(blocks[index].size),
            false => gaps.give_back(offsets[index], blocks[index].size),
        }
    }
    offsets
}

#[derive(Default)]
struct Gaps {
    sizes: BTreeMap<usize, usize>,
    /// `(size, start)`
    by_size: BTreeSet<(usize, usize)>,
}

impl Gaps {
    fn insert(&mut self, start: usize, size: usize) {
        if size > 0 {
            self.sizes.insert(start, size);
            self.by_size.insert((size, start));
        }
    }

    /// The size of the gap that started there, or 0.
    fn remove(&mut self, start: usize) -> usize {
        let size = self.sizes.remove(&start).unwrap_or(0);
        self.by_size.remove(&(size, start));
        size
    }

    fn take(&mut self, size: usize) -> usize {
        let &(room, start) =
            self.by_size.range((size, 0)..).next().expect("the last gap is endless");
        self.remove(start);
        self.insert(start + size, room - size);
        start
    }

    fn give_back(&mut self, mut start: usize, mut size: usize) {
        size += self.remove(start + size);
        if let Some((&before, &room)) = self.sizes.range(..start).next_back()
            && before + room == start
        {
            size += self.remove(before);
            start = before;
        }
        self.insert(start, size);
    }
}
