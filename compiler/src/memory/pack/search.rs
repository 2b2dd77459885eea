//! Exact search for a placement within a capacity, after the method of MiniMalloc (Moffitt,
//! ASPLOS 2023).
//!
//! Any placement can be lowered until each block rests on another or on the floor, and its blocks
//! listed by offset and then by a fixed rank. So the search chooses only which block comes next in
//! that list, drops it as far as it falls, and meets each lowered placement once.

use std::cmp::Reverse;

use super::greedy::Conflicts;
use super::{Block, totals};

/// The search recurses once for each block.
pub const MOST_BLOCKS: usize = 1024;
/// The work that each ranking gets in its first turn, for each block.
const FIRST_TURN: u64 = 2_000;

/// What makes a block go first among those that would lie at the same offset.
#[derive(Clone, Copy)]
enum Trait {
    Length,
    Area,
    /// The most bytes that are alive with it.
    Crowding,
}

const RANKINGS: [[Trait; 3]; 3] = [
    [Trait::Length, Trait::Area, Trait::Crowding],
    [Trait::Crowding, Trait::Area, Trait::Length],
    [Trait::Crowding, Trait::Length, Trait::Area],
];

/// Offsets within `capacity`, unless there are none or `work` steps do not find them. One ranking
/// can take a million times as long as another, so they take turns that double in length.
pub fn search(blocks: &[Block], capacity: usize, mut work: u64) -> Option<Vec<usize>> {
    let mut search = Search::new(blocks, capacity)?;
    let mut by_birth: Vec<u32> = (0..blocks.len() as u32).collect();
    by_birth.retain(|&block| blocks[block as usize].size > 0);
    by_birth.sort_by_key(|&block| blocks[block as usize].lower);
    for span in search.spans(&by_birth) {
        let first_turn = FIRST_TURN * span.len() as u64;
        for (turn, ranking) in RANKINGS.into_iter().cycle().enumerate() {
            let allowance = work.min(first_turn << (turn / RANKINGS.len()));
            (search.ranking, search.work) = (ranking, allowance);
            let outcome = search.solve(span);
            work -= allowance - search.work;
            match outcome {
                Outcome::Found => break,
                Outcome::OutOfWork if work > 0 => {}
                Outcome::OutOfWork | Outcome::Impossible => return None,
            }
        }
    }
    Some(search.offsets)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Found,
    Impossible,
    OutOfWork,
}

/// Stands for the floor of a block that has been placed.
const PLACED: usize = usize::MAX;

struct Search<'a> {
    blocks: &'a [Block],
    capacity: usize,
    conflicts: Vec<Vec<u32>>,
    /// For each time, the blocks that are alive.
    alive: Vec<Vec<u32>>,
    /// For each time, the bytes that are still to be placed.
    unplaced: Vec<usize>,
    /// For each block, how far it would fall now.
    floors: Vec<usize>,
    /// The earlier floors of the blocks that were raised.
    trail: Vec<(u32, usize)>,
    ranking: [Trait; 3],
    ranks: Vec<u32>,
    offsets: Vec<usize>,
    work: u64,
}

impl<'a> Search<'a> {
    fn new(blocks: &'a [Block], capacity: usize) -> Option<Self> {
        let unplaced = totals(blocks);
        let mut alive = vec![Vec::new(); unplaced.len()];
        for (index, block) in blocks.iter().enumerate() {
            alive[block.lower..block.upper].iter_mut().for_each(|list| list.push(index as u32));
        }
        Some(Self {
            blocks,
            capacity,
            conflicts: Conflicts::new(blocks)?.lists,
            alive,
            unplaced,
            floors: vec![0; blocks.len()],
            trail: Vec::new(),
            ranking: RANKINGS[0],
            ranks: vec![0; blocks.len()],
            offsets: vec![0; blocks.len()],
            work: 0,
        })
    }

    fn spend(&mut self, steps: usize) {
        self.work = self.work.saturating_sub(steps as u64);
    }

    /// Cuts blocks, listed by birth, wherever none is alive on both sides.
    fn spans<'b>(&self, blocks: &'b [u32]) -> Vec<&'b [u32]> {
        let mut end = 0;
        let joined = |&before: &u32, &after: &u32| {
            end = end.max(self.blocks[before as usize].upper);
            self.blocks[after as usize].lower < end
        };
        blocks.chunk_by(joined).collect()
    }

    /// Places a span, which is listed by birth, and leaves the floors as they were.
    fn solve(&mut self, span: &[u32]) -> Outcome {
        let key = |&index: &u32| {
            let Block { lower, upper, size } = self.blocks[index as usize];
            Reverse(self.ranking.map(|by| match by {
                Trait::Length => (upper - lower) as u128,
                Trait::Area => (upper - lower) as u128 * size as u128,
                Trait::Crowding => {
                    self.unplaced[lower..upper].iter().max().map_or(0, |&b| b as u128)
                }
            }))
        };
        let mut ranked = span.to_vec();
        ranked.sort_by_cached_key(key);
        self.spend(20 * span.len());

        let outer: Vec<u32> = span.iter().map(|&block| self.ranks[block as usize]).collect();
        ranked.iter().zip(0..).for_each(|(&block, rank)| self.ranks[block as usize] = rank);
        let outcome = self.extend(span, (0, 0));
        span.iter().zip(outer).for_each(|(&block, rank)| self.ranks[block as usize] = rank);
        outcome
    }

    /// Tries each block of a span as the next, after one with the offset and rank `last`.
    fn extend(&mut self, span: &[u32], last: (usize, u32)) -> Outcome {
        if self.work == 0 {
            return Outcome::OutOfWork;
        }
        let (start, mut end, mut lowest_top) = (self.blocks[span[0] as usize].lower, 0, usize::MAX);
        for &index in span {
            let block = &self.blocks[index as usize];
            end = end.max(block.upper);
            lowest_top = lowest_top.min(self.floors[index as usize] + block.size);
        }
        // Nothing later lies lower than the next block, so at every time the rest must fit above
        // it. And if a block would fit wholly beneath the next, that is no lowered placement.
        let fullest = self.unplaced[start..end].iter().copied().max().unwrap_or(0);
        let Some(room) = self.capacity.checked_sub(fullest) else { return Outcome::Impossible };
        let highest = room.min(lowest_top - 1);
        let place =
            |&index: &u32| ((self.floors[index as usize], self.ranks[index as usize]), index);
        let mut choices: Vec<_> = span
            .iter()
            .map(place)
            .filter(|&(place, _)| place >= last && place.0 <= highest)
            .collect();
        choices.sort_unstable();
        self.spend(50 + 2 * span.len() + (end - start) / 2);

        for (place, index) in choices {
            let mark = self.trail.len();
            let (fits, has_company) = self.place(index as usize);
            let outcome =
                if fits { self.place_rest(span, index, place) } else { Outcome::Impossible };
            self.take_back(index as usize, mark);
            // A block that meets no other loses nothing by going first.
            if outcome != Outcome::Impossible || !has_company {
                return outcome;
            }
        }
        Outcome::Impossible
    }

    fn place_rest(&mut self, span: &[u32], placed: u32, last: (usize, u32)) -> Outcome {
        let rest: Vec<u32> = span.iter().copied().filter(|&block| block != placed).collect();
        self.spend(2 * span.len());
        match self.spans(&rest)[..] {
            [whole] => self.extend(whole, last),
            ref parts => (parts.iter().map(|part| self.solve(part)))
                .find(|&outcome| outcome != Outcome::Found)
                .unwrap_or(Outcome::Found),
        }
    }

    /// Drops a block. Says whether the rest may still fit, and whether any of it meets the block.
    fn place(&mut self, index: usize) -> (bool, bool) {
        let Block { lower, upper, size } = self.blocks[index];
        let offset = std::mem::replace(&mut self.floors[index], PLACED);
        self.offsets[index] = offset;
        self.trail.push((index as u32, offset));
        self.unplaced[lower..upper].iter_mut().for_each(|bytes| *bytes -= size);

        let (mut start, mut end, mut has_company) = (lower, upper, false);
        for &other in &self.conflicts[index] {
            let floor = &mut self.floors[other as usize];
            has_company |= *floor != PLACED;
            if *floor < offset + size {
                self.trail.push((other, std::mem::replace(floor, offset + size)));
                start = start.min(self.blocks[other as usize].lower);
                end = end.max(self.blocks[other as usize].upper);
            }
        }
        // At each time, some block must still be low enough to be the lowest of the rest.
        let mut steps = self.conflicts[index].len() + (end - start);
        let fits = (start..end).all(|time| {
            let room = self.capacity - self.unplaced[time];
            let is_low = |&block: &u32| {
                steps += 1;
                self.floors[block as usize] <= room
            };
            offset + size <= room || self.unplaced[time] == 0 || self.alive[time].iter().any(is_low)
        });
        self.spend(steps);
        (fits, has_company)
    }

    fn take_back(&mut self, index: usize, mark: usize) {
        let Block { lower, upper, size } = self.blocks[index];
        self.unplaced[lower..upper].iter_mut().for_each(|bytes| *bytes += size);
        for (block, floor) in self.trail.drain(mark..) {
            self.floors[block as usize] = floor;
        }
    }
}
