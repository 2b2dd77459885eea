//! Runs through the kernels with a limit on the bytes alive, evicting buffers and making them again.
//!
//! This is dynamic tensor rematerialization (Kirisame et al., ICLR 2021) done ahead of time, when
//! each buffer's next use is known. What is evicted is cheap to make, large, and needed late.
//! Scores wait in a heap and are brought up to date only at its top, so a run is nearly linear.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use cranelift::codegen::entity::SecondaryMap;
use rustc_hash::FxHashSet;

use super::prune::pruned;
use super::recipes::{Recipe, Recipes, recipes};
use crate::Target;
use crate::form::{Buffer, BufferId, Kernel, Kernels};
use crate::memory::live::{Footprint, Live};

/// A run gives up when it has this many times the kernels, and a few more for a small step.
const MOST_GROWTH: usize = 3;
const SPARE_KERNELS: usize = 200;
/// The most missing buffers that count towards the cost of a neighbour.
const MOST_NEIGHBOURS: usize = 200;
/// A buffer smaller than one part in this many of the limit is not worth evicting.
const NEGLIGIBLE: usize = 8192;
/// A score that has risen by no more than this since it entered the heap still wins.
const STALE: f64 = 1.2;
/// A score falls with this power of the wait for the buffer's next use.
const PATIENCE: f64 = 0.75;
/// The share of an evicted neighbour's time that counts towards a buffer's cost.
const AWAITED_SHARE: f64 = 0.5;

#[derive(Clone, Default)]
struct State {
    /// The buffer that holds it now.
    holder: Option<BufferId>,
    /// The kernels before which something that was evicted will be made from it.
    demands: BTreeSet<usize>,
    /// How many kernels that are about to run read it.
    locks: usize,
    /// Counts its entries in the heap. Only the latest is valid.
    version: u32,
    /// The last walk over neighbours that met it.
    walk: usize,
}

struct Evictor<'a> {
    step: &'a Kernels,
    recipes: SecondaryMap<BufferId, Recipe>,
    limit: usize,
    /// The original kernel that is next.
    now: usize,
    states: SecondaryMap<BufferId, State>,
    /// In terms of the original buffers.
    live: Live,
    /// `(score, buffer, version)`. The bits of positive floats have their order.
    candidates: BinaryHeap<Reverse<(u64, BufferId, u32)>>,
    /// For each original kernel, the buffers that are in demand until then.
    demanded: Vec<Vec<BufferId>>,
    walks: usize,
    result: Kernels,
}

/// The limit is passed where nothing more can be evicted. `None` if it takes too many kernels.
pub fn evict(step: &Kernels, limit: usize, target: Target) -> Option<Kernels> {
    let (buffers, outputs) = (step.buffers.clone(), step.outputs.clone());
    let Recipes { of: recipes, snapshots } = recipes(step, limit / 32, target);
    let (mut snapshots, mut unread) = (snapshots.into_iter().peekable(), FxHashSet::default());
    let mut evictor = Evictor {
        step,
        recipes,
        limit,
        now: 0,
        states: SecondaryMap::with_capacity(buffers.len()),
        live: Live::of(&buffers),
        candidates: BinaryHeap::new(),
        demanded: vec![Vec::new(); step.kernels.len() + 1],
        walks: 0,
        result: Kernels { buffers, outputs, ..Kernels::default() },
    };
    for (now, kernel) in step.kernels.iter().enumerate() {
        evictor.now = now;
        evictor.lock(kernel);
        evictor.restore(kernel);
        let mut copies = Vec::new();
        while let Some((_, old)) = snapshots.next_if(|&(replaced_at, _)| replaced_at == now) {
            let Buffer { bytes, value, .. } = step.buffers[old.index()];
            let copy = evictor.result.add_buffer(Buffer::temporary(bytes, value));
            evictor.result.add_copy(old, copy);
            copies.push((old, copy));
            unread.insert(copy);
        }
        evictor.run(kernel.clone(), false);
        copies.into_iter().for_each(|(old, copy)| evictor.states[old].holder = Some(copy));
        for buffer in std::mem::take(&mut evictor.demanded[now]) {
            evictor.settle(buffer);
        }
        if evictor.result.kernels.len() > MOST_GROWTH * step.kernels.len() + SPARE_KERNELS {
            return None;
        }
    }
    let mut result = evictor.result;
    result.kernels.iter().flat_map(Kernel::reads).for_each(|read| _ = unread.remove(&read));
    result.kernels.retain(|kernel| !kernel.writes().any(|written| unread.contains(&written)));
    Some(result)
}

impl Evictor<'_> {
    fn is_missing(&self, buffer: BufferId) -> bool {
        self.live.get(buffer).bytes > 0 && self.states[buffer].holder.is_none()
    }

    fn lock(&mut self, kernel: &Kernel) {
        kernel.reads().for_each(|read| self.states[read].locks += 1);
    }

    /// The first kernel after this one that needs a buffer, itself or to make another from it.
    fn next_use(&self, buffer: BufferId) -> Option<usize> {
        let demand = self.states[buffer].demands.range(self.now + 1..).next().copied();
        self.next_reader(buffer).into_iter().chain(demand).min()
    }

    fn next_reader(&self, buffer: BufferId) -> Option<usize> {
        let readers = &self.recipes[buffer].readers;
        readers.get(readers.partition_point(|&reader| reader <= self.now)).copied()
    }

    /// Makes again what a kernel misses, and the missing buffers that those are made from.
    fn restore(&mut self, kernel: &Kernel) {
        let mut pending: Vec<BufferId> = kernel.reads().collect();
        let (mut wanted, mut makers) = (FxHashSet::default(), BTreeMap::new());
        while let Some(buffer) = pending.pop() {
            if self.is_missing(buffer) && wanted.insert(buffer) {
                for &maker in &self.recipes[buffer].makers {
                    let kernel = pruned(&self.step.kernels[maker], |own| wanted.contains(&own));
                    pending.extend(kernel.reads());
                    makers.insert(maker, kernel);
                }
            }
        }
        makers.values().for_each(|kernel| self.lock(kernel));
        makers.into_values().for_each(|kernel| self.run(kernel, true));
    }

    fn run(&mut self, mut kernel: Kernel, is_repeat: bool) {
        let footprint = Footprint::new(&kernel, &self.step.buffers);
        let dies = |this: &Self, buffer| {
            this.states[buffer].locks == kernel.reads().filter(|&read| read == buffer).count()
                && this.next_use(buffer).is_none()
        };
        while self.live.during(&footprint, |buffer| dies(self, buffer)) > self.limit
            && let Some((buffer, needed_at)) = self.cheapest()
        {
            self.release(buffer);
            self.demand_ingredients(buffer, needed_at);
        }
        for written in kernel.writes() {
            if self.is_missing(written) {
                let again =
                    || Buffer { is_recomputed: true, ..self.step.buffers[written.index()].clone() };
                let holder = if is_repeat { self.result.add_buffer(again()) } else { written };
                self.states[written].holder = Some(holder);
                self.live.claim(written);
            }
        }
        kernel.reads().for_each(|read| self.states[read].locks -= 1);
        for arg in &mut kernel.args {
            if let Some(holder) = arg.address().and_then(|at| self.states[at.buffer].holder) {
                *arg = arg.with_buffer(holder);
            }
        }
        self.result.kernels.push(kernel);
        footprint.touched.iter().for_each(|&buffer| self.settle(buffer));
    }

    /// After a use: frees the buffer, or makes it a candidate with the least score it can have.
    fn settle(&mut self, buffer: BufferId) {
        if self.states[buffer].locks > 0 || self.is_missing(buffer) {
            return;
        }
        let Some(needed_at) = self.next_use(buffer) else { return self.release(buffer) };
        self.states[buffer].version += 1;
        if self.live.get(buffer).bytes >= self.limit / NEGLIGIBLE {
            let score = self.score(buffer, self.recipes[buffer].time, needed_at);
            self.candidates.push(Reverse((score.to_bits(), buffer, self.states[buffer].version)));
        }
    }

    fn release(&mut self, buffer: BufferId) {
        self.states[buffer].holder = None;
        self.live.release(buffer);
    }

    fn score(&self, buffer: BufferId, cost: f64, needed_at: usize) -> f64 {
        cost / (self.live.get(buffer).bytes as f64 * ((needed_at - self.now) as f64).powf(PATIENCE))
    }

    /// The buffer to evict, and when it is needed again. One that cannot go now leaves the heap,
    /// and comes back after its next use.
    fn cheapest(&mut self) -> Option<(BufferId, usize)> {
        loop {
            let Reverse((old_score, buffer, version)) = self.candidates.pop()?;
            let (state, recipe) = (&self.states[buffer], &self.recipes[buffer]);
            let is_complete = recipe.makers.last().is_some_and(|&last| last < self.now);
            let is_output = recipe.readers.last() == Some(&self.step.kernels.len());
            let is_idle = state.version == version && state.holder.is_some() && state.locks == 0;
            if !is_idle || !is_complete || is_output {
                continue;
            }
            let Some(needed_at) = self.next_use(buffer) else { return Some((buffer, self.now)) };
            // A demand lapses if the buffer that wanted this one is made early, so only a reader is
            // sure to restore it.
            if self.next_reader(buffer).unwrap_or(needed_at) > recipe.deadline {
                continue;
            }
            let cost = self.cost(buffer);
            let score = self.score(buffer, cost, needed_at);
            if score <= f64::from_bits(old_score) * STALE {
                return Some((buffer, needed_at));
            }
            self.candidates.push(Reverse((score.to_bits(), buffer, version)));
        }
    }

    /// The time to make a buffer again with its missing ingredients. The evicted buffers around it
    /// count in part: they are made again anyway, but a long run of them needs room of its own.
    fn cost(&mut self, buffer: BufferId) -> f64 {
        self.walks += 1;
        let (mut cost, mut met) = (self.recipes[buffer].time, 0);
        for upward in [true, false] {
            let mut pending = vec![buffer];
            while let Some(from) = pending.pop() {
                let recipe = &self.recipes[from];
                for &next in if upward { &recipe.ingredients } else { &recipe.products } {
                    if !self.is_missing(next) || self.states[next].walk == self.walks {
                        continue;
                    }
                    let is_awaited = self.next_use(next).is_some();
                    if self.recipes[next].makers[0] < self.now && (upward || is_awaited) {
                        cost +=
                            self.recipes[next].time * if is_awaited { AWAITED_SHARE } else { 1.0 };
                        self.states[next].walk = self.walks;
                        pending.push(next);
                        met += 1;
                    }
                }
                if met > MOST_NEIGHBOURS {
                    return cost * 4.0;
                }
            }
        }
        cost
    }

    fn demand_ingredients(&mut self, evicted: BufferId, needed_at: usize) {
        // A far ancestor that is let go too early is only made again itself.
        let (mut pending, mut met) = (vec![evicted], 0);
        while let Some(buffer) = pending.pop().filter(|_| needed_at > self.now) {
            for &ingredient in &self.recipes[buffer].ingredients {
                // What is missing and needed sooner has made its own demands.
                let is_covered =
                    self.next_use(ingredient).is_some_and(|sooner| sooner <= needed_at);
                if self.states[ingredient].demands.insert(needed_at) {
                    self.demanded[needed_at].push(ingredient);
                    if self.is_missing(ingredient) && !is_covered && met < MOST_NEIGHBOURS {
                        met += 1;
                        pending.push(ingredient);
                    }
                }
            }
        }
    }
}
