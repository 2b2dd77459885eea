//! Finds the stretches of a step that could be tiled, by following one axis from buffer to buffer.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cranelift::codegen::entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::region::Region;
use crate::Target;
use crate::cut::{Cut, Cuttable, Move};
use crate::form::{BufferId, Kernels};
use crate::memory::live::live_bytes;
use crate::memory::uses::Uses;

/// An axis of a buffer, named by the bytes that all of its rows span. Kernels that see a batch as 8
/// images and as 1,568 patches agree on that.
pub type Period = usize;

pub fn period(cut: &Cut, step: Move) -> Option<Period> {
    if let Move::Rows(stride) = step { Some(stride * cut.extent) } else { None }
}

/// What tiling needs to know of a step.
pub struct Survey<'a> {
    pub step: &'a Kernels,
    pub target: Target,
    pub uses: SecondaryMap<BufferId, Uses>,
    /// The bytes alive before and during each kernel.
    pub live: Vec<(usize, usize)>,
    pub peak: usize,
    pub outputs: FxHashSet<BufferId>,
    kernels: Vec<OnceCell<Box<Cuttable>>>,
}

impl<'a> Survey<'a> {
    pub fn new(step: &'a Kernels, target: Target) -> Self {
        let live = live_bytes(step);
        Self {
            step,
            target,
            uses: Uses::of(step),
            peak: live.iter().map(|&(_, during)| during).max().unwrap_or(0),
            live,
            outputs: step.outputs.iter().copied().collect(),
            kernels: step.kernels.iter().map(|_| OnceCell::new()).collect(),
        }
    }

    pub fn kernel(&self, index: usize) -> &Cuttable {
        let Self { step, target, .. } = *self;
        let new = || Cuttable::new(step.kernels[index].clone(), &step.buffers, target);
        self.kernels[index].get_or_init(|| Box::new(new()))
    }

    pub fn size(&self, buffer: BufferId) -> usize {
        self.step.buffers[buffer.index()].arena_bytes()
    }

    /// Large buffers with short lives gain most from tiles, and need the fewest kernels tiled.
    fn promise(&self, buffer: BufferId) -> usize {
        let uses = &self.uses[buffer];
        let life =
            uses.writers.first().zip(uses.readers.last()).map_or(1, |(born, dies)| dies - born);
        self.size(buffer) / life.max(4).isqrt()
    }

    /// The buffers that a kernel uses by rows when it is cut that way.
    fn axes(&self, kernel: usize, cut: usize) -> impl Iterator<Item = (BufferId, Period)> {
        let Cuttable { touches, cuts, .. } = self.kernel(kernel);
        let each = touches.iter().zip(&cuts[cut].moves);
        each.filter_map(move |(touch, &step)| Some((touch.buffer, period(&cuts[cut], step)?)))
    }

    /// The cut of a kernel that runs along this axis.
    pub fn cut_along(&self, kernel: usize, axis: (BufferId, Period)) -> Option<usize> {
        let mut cuts = 0..self.kernel(kernel).cuts.len();
        cuts.find(|&cut| self.axes(kernel, cut).any(|other| other == axis))
    }

    /// Offers the regions around each large buffer that is alive when more than `limit` is.
    pub fn for_each_region(&self, limit: usize, mut offer: impl FnMut(Region)) {
        let mut over_before = vec![0];
        for (index, &(_, during)) in self.live.iter().enumerate() {
            over_before.push(over_before[index] + usize::from(during > limit));
        }
        let is_seed = |&(buffer, uses): &(BufferId, &Uses)| {
            self.size(buffer) >= self.target.profile.near_bytes / 16
                && (uses.writers.first().zip(uses.readers.last()))
                    .is_some_and(|(&first, &last)| over_before[last + 1] > over_before[first])
        };
        let mut seeds: Vec<_> = self.uses.iter().filter(is_seed).collect();
        seeds.sort_by_key(|&(buffer, _)| Reverse(self.promise(buffer)));
        let mut levels = FxHashMap::default();
        for (seed, uses) in seeds {
            let writer = uses.writers[0];
            for cut in 0..self.kernel(writer).cuts.len() {
                if let Some(axis) = self.axes(writer, cut).find(|&(buffer, _)| buffer == seed) {
                    self.flood(axis, &mut levels, &mut offer);
                }
            }
        }
    }

    /// Spreads from one buffer to its users and on to their other buffers, the most promising first. Each
    /// time that only far poorer ones are left, the kernels so far make a region. So a transformer
    /// offers one layer's scores, then more of the layer, and at last the whole network.
    ///
    /// `levels` has, for each axis, the promise that an earlier flood had sunk to on reaching it.
    fn flood(
        &self,
        seed: (BufferId, Period),
        levels: &mut FxHashMap<(BufferId, Period), usize>,
        offer: &mut impl FnMut(Region),
    ) {
        let mut level = self.promise(seed.0);
        let mut frontier = BinaryHeap::from([(level, seed)]);
        let (mut cuts, mut seen) = (FxHashMap::default(), FxHashSet::default());
        let mut offered = 0;
        loop {
            let next = frontier.pop();
            if next.is_none_or(|(promise, _)| promise * 2 < level) {
                if cuts.len() > offered + if next.is_some() { offered / 16 } else { 0 } {
                    offered = cuts.len();
                    Region::new(self, &cuts).into_iter().for_each(&mut *offer);
                }
                level = next.map_or(0, |(promise, _)| promise);
            }
            let Some((_, axis @ (buffer, _))) = next else { return };
            if !seen.insert(axis) {
                continue;
            }
            let earlier = levels.entry(axis).or_default();
            if *earlier >= level {
                return;
            }
            *earlier = level;
            let agreeing = |user: usize| {
                let cut = self.cut_along(user, axis)?;
                cuts.get(&user).is_none_or(|&own| own == cut).then_some((user, cut))
            };
            let users: Option<Vec<_>> = self.uses[buffer].all().map(agreeing).collect();
            for (user, cut) in users.into_iter().flatten() {
                if cuts.insert(user, cut).is_none() {
                    let axes = self.axes(user, cut).map(|axis| (self.promise(axis.0), axis));
                    frontier.extend(axes.filter(|&(promise, _)| promise > 0));
                }
            }
        }
    }
}
