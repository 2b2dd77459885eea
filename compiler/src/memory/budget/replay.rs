//! Runs through the kernels with a limit on the bytes alive, dropping buffers and making them again.
//!
//! This is dynamic tensor rematerialisation (Kirisame et al., ICLR 2021) done ahead of time, when
//! each buffer's next use is known. What is dropped is cheap to make, large, and needed late.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;

use super::prune::pruned;
use super::recipes::Recipes;
use crate::form::{Arg, BufferId, Kernel, Kernels};

/// A replay that has to run this many times the kernels gives up.
const MOST_GROWTH: usize = 12;
/// The most buffers that are weighed for one drop, and that count towards one's cost.
const MOST_CANDIDATES: usize = 256;
const MOST_NEIGHBOURS: usize = 128;
/// A buffer smaller than one part in this many of the limit is not worth dropping.
const CRUMB: usize = 4096;

/// One way to weigh a drop. None is best for every step.
#[derive(Clone, Copy)]
pub struct Taste {
    /// How much the dropped neighbours of a buffer add to its cost. They are made again anyway, but
    /// a long run of them needs room of its own.
    neighbours: f64,
    /// The power of the distance to the next use.
    patience: f64,
}

impl Taste {
    pub const ALL: [Self; 4] = [
        Self { neighbours: 1.0, patience: 1.0 },
        Self { neighbours: 1.0, patience: 0.25 },
        Self { neighbours: 0.2, patience: 0.5 },
        Self { neighbours: 0.02, patience: 0.25 },
    ];
}

#[derive(Clone, Default)]
struct State {
    /// The buffer that holds it now.
    holder: Option<BufferId>,
    /// The kernels before which something that was dropped will be made from it.
    demands: BTreeSet<usize>,
    /// How many kernels that are about to run read it.
    locks: usize,
}

struct Replay<'a> {
    recipes: &'a Recipes,
    limit: usize,
    taste: Taste,
    /// The original kernel that is next.
    now: usize,
    states: Vec<State>,
    /// `(bytes, buffer)`
    resident: BTreeSet<(usize, usize)>,
    live_bytes: usize,
    result: Kernels,
}

/// The new buffers follow the old ones. The limit is passed where nothing more can be dropped.
pub fn replay(recipes: &Recipes, limit: usize, taste: Taste) -> Option<Kernels> {
    let original = &recipes.kernels;
    let result = Kernels { buffers: original.buffers.clone(), ..Kernels::default() };
    let states = vec![State::default(); recipes.of.len()];
    let mut replay = Replay {
        recipes,
        limit,
        taste,
        now: 0,
        states,
        resident: BTreeSet::new(),
        live_bytes: 0,
        result,
    };
    for (now, kernel) in original.kernels.iter().enumerate() {
        replay.now = now;
        replay.lock(kernel);
        replay.restore(kernel.reads());
        replay.run(kernel.clone(), false);
        if replay.result.kernels.len() > MOST_GROWTH * original.kernels.len() {
            return None;
        }
    }
    replay.result.outputs = original.outputs.clone();
    Some(replay.result)
}

impl Replay<'_> {
    fn is_missing(&self, buffer: usize) -> bool {
        self.recipes.of[buffer].bytes > 0 && self.states[buffer].holder.is_none()
    }

    fn lock(&mut self, kernel: &Kernel) {
        kernel.reads().for_each(|read| self.states[read.index()].locks += 1);
    }

    /// The first kernel after this one that needs a buffer, itself or to make another from it.
    fn next_use(&self, buffer: usize) -> Option<usize> {
        let demand = self.states[buffer].demands.range(self.now + 1..).next().copied();
        self.next_reader(buffer).into_iter().chain(demand).min()
    }

    fn next_reader(&self, buffer: usize) -> Option<usize> {
        let readers = &self.recipes.of[buffer].readers;
        readers.get(readers.partition_point(|&reader| reader <= self.now)).copied()
    }

    /// Makes the missing buffers again, and the missing ones that they are made from.
    fn restore(&mut self, needed: impl Iterator<Item = BufferId>) {
        let mut pending: Vec<usize> = needed.map(BufferId::index).collect();
        let (mut wanted, mut makers) = (FxHashSet::default(), BTreeMap::new());
        while let Some(buffer) = pending.pop() {
            if self.is_missing(buffer) && wanted.insert(buffer) {
                for &maker in &self.recipes.of[buffer].makers {
                    let kernel = pruned(&self.recipes.kernels.kernels[maker], |written| {
                        wanted.contains(&written.index())
                    });
                    pending.extend(kernel.reads().map(BufferId::index));
                    makers.insert(maker, kernel);
                }
            }
        }
        makers.values().for_each(|kernel| self.lock(kernel));
        makers.into_values().for_each(|kernel| self.run(kernel, true));
    }

    fn run(&mut self, mut kernel: Kernel, is_repeat: bool) {
        for written in kernel.writes() {
            if !self.is_missing(written.index()) {
                continue;
            }
            let bytes = self.recipes.of[written.index()].bytes;
            let holder = if is_repeat { BufferId::new(self.result.buffers.len()) } else { written };
            if is_repeat {
                self.result.buffers.push(self.result.buffers[written.index()].clone());
            }
            self.states[written.index()].holder = Some(holder);
            self.resident.insert((bytes, written.index()));
            self.live_bytes += bytes;
        }
        while self.live_bytes > self.limit
            && let Some((buffer, needed_at)) = self.cheapest()
        {
            self.release(buffer);
            self.demand_ingredients(buffer, needed_at);
        }
        let reads: Vec<_> = kernel.reads().map(BufferId::index).collect();
        let touched: Vec<_> = kernel.reads().chain(kernel.writes()).map(BufferId::index).collect();
        for arg in &mut kernel.args {
            if let Arg::Read { buffer, .. }
            | Arg::Write { buffer, .. }
            | Arg::Amend { buffer, .. } = arg
            {
                *buffer = self.states[buffer.index()].holder.unwrap_or(*buffer);
            }
        }
        self.result.kernels.push(kernel);
        reads.into_iter().for_each(|read| self.states[read].locks -= 1);
        for buffer in touched {
            if self.states[buffer].locks == 0 && self.next_use(buffer).is_none() {
                self.release(buffer);
            }
        }
    }

    fn release(&mut self, buffer: usize) {
        let bytes = self.recipes.of[buffer].bytes;
        if self.states[buffer].holder.take().is_some() {
            self.resident.remove(&(bytes, buffer));
            self.live_bytes -= bytes;
        }
    }

    /// The buffer to drop, and when it is needed again.
    fn cheapest(&self) -> Option<(usize, usize)> {
        let large = self.resident.range((self.limit / CRUMB, 0)..).rev();
        let candidates = large.filter_map(|&(bytes, buffer)| {
            let recipe = &self.recipes.of[buffer];
            let is_complete = recipe.makers.last().is_some_and(|&last| last < self.now);
            let is_output = recipe.readers.last() == Some(&self.recipes.kernels.kernels.len());
            if self.states[buffer].locks > 0 || !is_complete || is_output {
                return None;
            }
            // One that was kept only for a neighbour that has since been made is simply free.
            let Some(needed_at) = self.next_use(buffer) else {
                return Some((0.0, buffer, self.now));
            };
            let wait = ((needed_at - self.now) as f64).powf(self.taste.patience);
            // A demand lapses if its product is made early, so only a reader is sure to restore it.
            (self.next_reader(buffer).unwrap_or(needed_at) <= recipe.deadline)
                .then(|| (self.cost(buffer) / (bytes as f64 * wait), buffer, needed_at))
        });
        candidates
            .take(MOST_CANDIDATES)
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, buffer, needed_at)| (buffer, needed_at))
    }

    fn cost(&self, buffer: usize) -> f64 {
        let (mut seen, mut cost) = (vec![buffer], self.recipes.of[buffer].time as f64);
        for upward in [true, false] {
            let mut pending = vec![buffer];
            while let Some(from) = pending.pop().filter(|_| seen.len() < MOST_NEIGHBOURS) {
                let recipe = &self.recipes.of[from];
                for &next in if upward { &recipe.ingredients } else { &recipe.products } {
                    let is_awaited = || self.next_use(next).is_some();
                    let was_made =
                        self.recipes.of[next].makers.first().is_some_and(|&first| first < self.now);
                    if self.is_missing(next)
                        && was_made
                        && !seen.contains(&next)
                        && (upward || is_awaited())
                    {
                        cost += self.recipes.of[next].time as f64
                            * if is_awaited() { self.taste.neighbours } else { 1.0 };
                        seen.push(next);
                        pending.push(next);
                    }
                }
            }
        }
        cost
    }

    fn demand_ingredients(&mut self, dropped: usize, needed_at: usize) {
        let mut pending = vec![dropped];
        while let Some(buffer) = pending.pop().filter(|_| needed_at > self.now) {
            for &ingredient in &self.recipes.of[buffer].ingredients {
                // What is missing and needed sooner has made its own demands.
                let is_covered =
                    self.next_use(ingredient).is_some_and(|sooner| sooner <= needed_at);
                if self.states[ingredient].demands.insert(needed_at)
                    && self.is_missing(ingredient)
                    && !is_covered
                {
                    pending.push(ingredient);
                }
            }
        }
    }
}
