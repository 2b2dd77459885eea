//! Exact search for a placement within a capacity, after the method of MiniMalloc (Moffitt,
//! ASPLOS 2023).
//!
//! Any placement can be lowered until each block rests on another or on the floor. So the search
//! builds from the bottom and never chooses an offset. It takes a block that would fall lowest,
//! and either drops it there or rules that it rests on some block that is still to come. That
//! meets each lowered placement once.

use std::cmp::Reverse;
use std::ops::Range;

use super::greedy::Conflicts;
use super::{Block, totals};

/// The search recurses once for each block.
pub const MOST_BLOCKS: usize = 1024;
/// The work that the first turn gets, for each block. Later turns get slowly more.
const FIRST_TURN: u64 = 3_000;

/// A part is large if it has one in this many of all the blocks.
const LARGE_PART: usize = 8;
/// The turns that each part gets when a span falls into several large ones.
const INNER_TURNS: usize = 32;
/// The turns that rank the blocks without noise.
const PLAIN_TURNS: u64 = 5;

/// What makes a block go first among those that would fall equally low.
#[derive(Clone, Copy)]
enum Trait {
    Length,
    Area,
    /// The most bytes that are alive with it.
    Crowding,
    /// How often the search has failed at the worst of its times.
    Trouble,
}

const RANKINGS: [[Trait; 3]; 5] = [
    [Trait::Length, Trait::Area, Trait::Crowding],
    [Trait::Crowding, Trait::Area, Trait::Length],
    [Trait::Trouble, Trait::Length, Trait::Area],
    [Trait::Crowding, Trait::Length, Trait::Area],
    [Trait::Trouble, Trait::Area, Trait::Length],
];

/// Which of the blocks that would fall equally low are looked at first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Focus {
    /// Those at the time with the fewest of them for each failure there.
    Troubled,
    Anywhere,
    /// Those at the time with the least room to spare.
    Tightest,
}

const FOCUSES: [Focus; 4] = [Focus::Troubled, Focus::Anywhere, Focus::Troubled, Focus::Tightest];

/// Offsets within `capacity`, unless there are none or `work` steps do not find them. One way of
/// choosing can take a million times as long as another, so they take turns that grow in length.
pub fn search(blocks: &[Block], capacity: usize, work: u64) -> Option<Vec<usize>> {
    let mut search = Search::new(blocks, capacity)?;
    let mut by_birth: Vec<u32> = (0..blocks.len() as u32).collect();
    by_birth.retain(|&block| blocks[block as usize].size > 0);
    by_birth.sort_by_key(|&block| blocks[block as usize].lower);
    search.work = work;
    let is_solved = |span| search.solve_in_turns(span, usize::MAX) == Outcome::Found;
    spans(blocks, &by_birth).into_iter().all(is_solved).then_some(search.offsets)
}

/// Cuts blocks, listed by birth, wherever none is alive on both sides.
fn spans<'b>(blocks: &[Block], listed: &'b [u32]) -> Vec<&'b [u32]> {
    let mut end = 0;
    let joined = |&before: &u32, &after: &u32| {
        end = end.max(blocks[before as usize].upper);
        blocks[after as usize].lower < end
    };
    listed.chunk_by(joined).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Found,
    Impossible,
    OutOfWork,
}

/// Where a block that has no place yet could go.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Height {
    /// How far it would fall now.
    floor: usize,
    /// The lowest offset that it may still get. It can be dropped only when the two are equal.
    least: usize,
}

const PLACED: Height = Height { floor: usize::MAX, least: usize::MAX };

struct Search<'a> {
    blocks: &'a [Block],
    capacity: usize,
    conflicts: Vec<Vec<u32>>,
    /// For each time, the blocks that are alive.
    alive: Vec<Vec<u32>>,
    /// For each time, the bytes that are still to be placed.
    unplaced: Vec<usize>,
    /// For each time, how often they did not fit.
    failures: Vec<usize>,
    heights: Vec<Height>,
    /// The earlier heights of the blocks that were changed.
    trail: Vec<(u32, Height)>,
    ranking: [Trait; 3],
    focus: Focus,
    /// How many turns have begun. It seeds the noise that makes each differ from the others.
    turn: u64,
    ranks: Vec<u32>,
    offsets: Vec<usize>,
    /// The steps that are left, in all and to this turn.
    work: u64,
    turn_work: u64,
}

impl<'a> Search<'a> {
    fn new(blocks: &'a [Block], capacity: usize) -> Option<Self> {
        let unplaced = totals(blocks);
        let mut alive = vec![Vec::new(); unplaced.len()];
        for (index, block) in blocks.iter().enumerate() {
            alive[block.lower..block.upper].iter_mut().for_each(|list| list.push(index as u32));
        }
        unplaced.iter().all(|&bytes| bytes <= capacity).then_some(Self {
            blocks,
            capacity,
            conflicts: Conflicts::new(blocks)?.lists,
            alive,
            failures: vec![0; unplaced.len()],
            unplaced,
            heights: vec![Height::default(); blocks.len()],
            trail: Vec::new(),
            ranking: RANKINGS[0],
            focus: FOCUSES[0],
            turn: 0,
            ranks: vec![0; blocks.len()],
            offsets: vec![0; blocks.len()],
            work: 0,
            turn_work: 0,
        })
    }

    fn spend(&mut self, steps: usize) {
        self.work = self.work.saturating_sub(steps as u64);
        self.turn_work = self.turn_work.saturating_sub(steps as u64);
    }

    /// The work of these turns is not charged to the turn that they are part of.
    fn solve_in_turns(&mut self, span: &[u32], turns: usize) -> Outcome {
        let outer = (self.ranking, self.focus, self.turn_work);
        let mut allowance = FIRST_TURN * span.len() as u64;
        let mut outcome = Outcome::OutOfWork;
        for _ in 0..turns {
            if outcome != Outcome::OutOfWork || self.work == 0 {
                break;
            }
            self.ranking = RANKINGS[self.turn as usize % RANKINGS.len()];
            self.focus = FOCUSES[self.turn as usize % FOCUSES.len()];
            self.turn_work = allowance;
            self.turn += 1;
            self.failures.iter_mut().for_each(|failures| *failures /= 2);
            outcome = self.solve(span);
            allowance += allowance / 128;
        }
        (self.ranking, self.focus, self.turn_work) = outer;
        outcome
    }

    /// Ranks and places a span, which is listed by birth, and leaves the heights as they were.
    fn solve(&mut self, span: &[u32]) -> Outcome {
        let key = |&index: &u32| {
            let Block { lower, upper, size } = self.blocks[index as usize];
            let most = |by_time: &[usize]| by_time[lower..upper].iter().copied().max().unwrap_or(0);
            let weight = self.weight(index);
            let traits = self.ranking.map(|by| match by {
                Trait::Length => upper - lower,
                Trait::Area => size.saturating_mul(upper - lower),
                Trait::Crowding => most(&self.unplaced),
                Trait::Trouble => most(&self.failures),
            });
            Reverse(traits.map(|amount| amount.saturating_mul(weight)))
        };
        let mut ranked = span.to_vec();
        ranked.sort_by_cached_key(key);
        self.spend(30 * span.len());
        ranked.iter().zip(0..).for_each(|(&block, rank)| self.ranks[block as usize] = rank);
        self.extend(span)
    }

    /// What a block's traits count for in this turn: up to a quarter more, by chance.
    fn weight(&self, block: u32) -> usize {
        if self.turn <= PLAIN_TURNS {
            return 1;
        }
        let mixed = (self.turn << 32 | u64::from(block)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let mixed = (mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        1024 + (mixed >> 56) as usize
    }

    fn extend(&mut self, span: &[u32]) -> Outcome {
        let start = self.trail.len();
        let outcome = loop {
            if self.work.min(self.turn_work) == 0 {
                break Outcome::OutOfWork;
            }
            let Some(index) = self.choose(span) else { break Outcome::Impossible };
            let mark = self.trail.len();
            let outcome =
                if self.place(index) { self.place_rest(span, index) } else { Outcome::Impossible };
            let Block { lower, upper, size } = self.blocks[index];
            self.unplaced[lower..upper].iter_mut().for_each(|bytes| *bytes += size);
            self.undo(mark);
            if outcome != Outcome::Impossible || !self.postpone(index) {
                break outcome;
            }
        };
        self.undo(start);
        outcome
    }

    /// One of the blocks that would fall lowest, unless the span is lost.
    fn choose(&mut self, span: &[u32]) -> Option<usize> {
        let (mut offset, mut lowest_top, mut end) = (usize::MAX, usize::MAX, 0);
        for index in span.iter().map(|&index| index as usize) {
            let Height { floor, least } = self.heights[index];
            if floor == least {
                offset = offset.min(floor);
            }
            lowest_top = lowest_top.min(floor + self.blocks[index].size);
            end = end.max(self.blocks[index].upper);
        }
        let times = self.blocks[span[0] as usize].lower..end;
        self.spend(30 + 3 * span.len() + times.len());
        // Nothing to come lies lower than this block, so at every time the rest must fit above it.
        // And if another would fit wholly beneath it, this is no lowered placement.
        let fullest = self.unplaced[times.clone()].iter().copied().max().unwrap_or(0);
        if offset >= lowest_top || offset + fullest > self.capacity {
            return None;
        }

        let mut lowest: Vec<usize> = span.iter().map(|&index| index as usize).collect();
        lowest.retain(|&index| self.heights[index] == Height { floor: offset, least: offset });
        if lowest.len() > 1 && self.focus != Focus::Anywhere {
            self.spend(2 * times.len());
            let time = self.time_in_focus(&lowest, times, offset);
            lowest.retain(|&i| (self.blocks[i].lower..self.blocks[i].upper).contains(&time));
        }
        lowest.into_iter().min_by_key(|&index| self.ranks[index])
    }

    fn time_in_focus(&self, lowest: &[usize], times: Range<usize>, offset: usize) -> usize {
        let mut changes = vec![0_isize; times.len() + 1];
        for &index in lowest {
            changes[self.blocks[index].lower - times.start] += 1;
            changes[self.blocks[index].upper - times.start] -= 1;
        }
        let mut choices = 0_usize;
        let urgencies = times.zip(changes).filter_map(|(time, change)| {
            choices = choices.wrapping_add_signed(change);
            (choices > 0).then(|| {
                let spare = self.capacity - offset - self.unplaced[time];
                let ways = choices + usize::from(spare > 0);
                match self.focus {
                    Focus::Troubled => ((ways << 20) / (1 + self.failures[time]), spare, time),
                    _ => (spare, choices, time),
                }
            })
        });
        urgencies.min().map_or(0, |(_, _, time)| time)
    }

    fn place_rest(&mut self, span: &[u32], placed: usize) -> Outcome {
        let rest: Vec<u32> = span.iter().copied().filter(|&b| b as usize != placed).collect();
        self.spend(2 * span.len());
        let parts = spans(self.blocks, &rest);
        if let [whole] = parts[..] {
            return self.extend(whole);
        }
        // With turns of their own, large parts need not all be lucky at once.
        let is_large = |part: &[u32]| part.len() * LARGE_PART >= self.blocks.len();
        let are_rivals = parts.iter().filter(|part| is_large(part)).count() > 1;
        let solve = |part: &&[u32]| match are_rivals {
            true => self.solve_in_turns(part, INNER_TURNS),
            false => self.solve(part),
        };
        parts.iter().map(solve).find(|&outcome| outcome != Outcome::Found).unwrap_or(Outcome::Found)
    }

    /// Drops a block, and says whether the rest may still fit.
    fn place(&mut self, index: usize) -> bool {
        let Block { lower, upper, size } = self.blocks[index];
        self.offsets[index] = self.heights[index].floor;
        let top = self.offsets[index] + size;
        self.trail.push((index as u32, std::mem::replace(&mut self.heights[index], PLACED)));
        self.unplaced[lower..upper].iter_mut().for_each(|bytes| *bytes -= size);

        let (mut start, mut end) = (lower, upper);
        for &other in &self.conflicts[index] {
            let height = &mut self.heights[other as usize];
            if height.floor < top {
                self.trail.push((other, *height));
                *height = Height { floor: top, least: height.least.max(top) };
                start = start.min(self.blocks[other as usize].lower);
                end = end.max(self.blocks[other as usize].upper);
            }
        }
        self.spend(self.conflicts[index].len());
        self.may_fit(start..end, top)
    }

    /// Rules that a block rests on one that is still to come, and says whether the rest may fit.
    fn postpone(&mut self, index: usize) -> bool {
        let (block, height) = (self.blocks[index], self.heights[index]);
        let others = self.conflicts[index].iter().map(|&other| other as usize);
        // Of two equal blocks, it is no use trying the second where the first has failed.
        let (twins, supports): (Vec<_>, Vec<_>) = others
            .filter(|&other| self.heights[other] != PLACED)
            .partition(|&other| self.blocks[other] == block && self.heights[other] == height);
        let top =
            |&other: &usize| self.heights[other].least.max(height.floor) + self.blocks[other].size;
        let Some(least) = supports.iter().map(top).min() else { return false };
        for twin in twins.into_iter().chain([index]) {
            self.trail.push((twin as u32, height));
            self.heights[twin].least = least;
        }
        self.spend(30 + 2 * self.conflicts[index].len());
        least + block.size <= self.capacity && self.may_fit(block.lower..block.upper, least)
    }

    /// After some blocks were raised to `raised`: whether at each time there is still one that is
    /// low enough to be the lowest of the rest.
    fn may_fit(&mut self, times: Range<usize>, raised: usize) -> bool {
        let mut steps = times.len();
        let failure = times.into_iter().find(|&time| {
            let room = self.capacity - self.unplaced[time];
            let is_too_high = |&block: &u32| {
                steps += 1;
                self.heights[block as usize].least > room
            };
            raised > room && self.unplaced[time] > 0 && self.alive[time].iter().all(is_too_high)
        });
        self.spend(steps);
        failure.inspect(|&time| self.failures[time] += 1).is_none()
    }

    fn undo(&mut self, mark: usize) {
        for (block, height) in self.trail.drain(mark..).rev() {
            self.heights[block as usize] = height;
        }
    }
}
