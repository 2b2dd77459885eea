//! One stretch of kernels that can run tile by tile, and what that would take.
//!
//! The last tile runs in the step's own order, among the kernels that are not tiled. The other
//! tiles run before it, and what they need from untiled kernels is hoisted before them. So nothing
//! moves later, and no write to a variable, check or exchange moves at all.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::survey::{Period, Survey, period};
use crate::cut::{Cut, Cuttable, Move, Touch};
use crate::form::{Arg, BufferId, Home, Routine, Work};
use crate::index::gcd;

/// A window with this many kernels for each tiled one spans a wait, which tiles cannot shorten.
const SPARSEST: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// It runs whole, before the first tile.
    Hoisted,
    /// With the number of its cut.
    Tiled(usize),
    /// It runs whole, with the last tile.
    Stays,
}

/// When a buffer that is written in the window is complete.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ready {
    /// Before the first tile, if its writers are hoisted.
    Early,
    /// Each tile makes its own rows.
    ByRows(Period),
    /// Only in the last tile, as a sum over the rows is.
    Late,
}

pub struct Region {
    pub window: Range<usize>,
    /// For each kernel of the window.
    pub parts: Vec<Part>,
    /// The axis is dealt out in units: the finest parts that all the kernels can tell apart.
    pub units: usize,
    pub granule: usize,
    /// The buffers that pass from one tiled kernel to another. Each tile has its own.
    pub passed: FxHashMap<BufferId, Passed>,
}

#[derive(Clone, Copy)]
pub struct Passed {
    pub period: Period,
    /// Something else needs it whole, so each tile copies its rows there.
    pub escapes: bool,
}

/// With tiles, about `fixed` bytes are alive, and one tile's share of `tiled`.
pub struct LiveBytes {
    pub untiled: usize,
    pub fixed: usize,
    pub tiled: usize,
    /// The part of `fixed` that holds sums over the rows.
    pub sums: usize,
}

/// The touches that every tile makes. A product's epilogue waits for the end of the sum.
pub fn in_every_tile<'a>(
    kernel: &'a Cuttable,
    cut: &'a Cut,
) -> impl Iterator<Item = (&'a Touch, Move)> + Clone {
    let all = kernel.touches.iter().zip(cut.moves.iter().copied());
    all.filter(|&(_, step)| step != Move::InTotal || !kernel.has_product())
}

impl Region {
    /// `cuts` has the kernels to tile. Those between them that use their rows join too.
    pub fn new(survey: &Survey, cuts: &FxHashMap<usize, usize>) -> Option<Self> {
        let window = *cuts.keys().min()?..*cuts.keys().max()? + 1;
        if window.len() > SPARSEST * (cuts.len() + 2) {
            return None;
        }
        let mut ready = FxHashMap::<BufferId, Ready>::default();
        let mut parts = Vec::with_capacity(window.len());
        let mut passed = FxHashMap::default();
        for index in window.clone() {
            let kernel = &survey.step.kernels[index];
            let follows = |buffer: BufferId| match ready.get(&buffer) {
                Some(&Ready::ByRows(period)) => survey.cut_along(index, (buffer, period)),
                _ => None,
            };
            let cut = cuts.get(&index).copied().or_else(|| needs(&kernel.args).find_map(follows));
            let cut = cut.filter(|&cut| can_tile(survey, index, cut, &ready));
            parts.push(cut.map_or(Part::Stays, Part::Tiled));
            let mut written = Vec::new();
            if let Some(cut) = cut {
                let whole = survey.kernel(index);
                for (touch, &step) in whole.touches.iter().zip(&whole.cuts[cut].moves) {
                    let rows =
                        period(&whole.cuts[cut], step).filter(|_| survey.size(touch.buffer) > 0);
                    if touch.writes {
                        written.push((touch.buffer, rows.map_or(Ready::Late, Ready::ByRows)));
                    } else if let (Some(period), Some(Ready::ByRows(_))) =
                        (rows, ready.get(&touch.buffer))
                    {
                        passed.insert(touch.buffer, Passed { period, escapes: false });
                    }
                }
            } else {
                let is_early = |buffer| ready.get(&buffer).is_none_or(|&own| own == Ready::Early);
                let can_hoist = !matches!(kernel.work, Work::Routine(Routine::AllReduce { .. }))
                    && needs(&kernel.args).all(is_early)
                    && kernel.writes().all(|buffer| survey.size(buffer) > 0);
                let when = if can_hoist { Ready::Early } else { Ready::Late };
                written.extend(kernel.writes().map(|buffer| (buffer, when)));
            }
            for (buffer, when) in written {
                let is_begun = survey.uses[buffer].writers[0] < window.start;
                let known =
                    ready.entry(buffer).or_insert(if is_begun { Ready::Early } else { when });
                *known = if *known == when { when } else { Ready::Late };
            }
        }
        let mut region = Self { window, parts, units: 0, granule: 1, passed };
        region.hoist(survey);
        region.measure(survey);
        (region.units > 1 && region.passed.values().any(|each| !each.escapes)).then_some(region)
    }

    pub fn members<'a>(&self, survey: &'a Survey) -> impl Iterator<Item = (&'a Cuttable, &'a Cut)> {
        self.window.clone().zip(&self.parts).filter_map(|(index, part)| match *part {
            Part::Tiled(cut) => Some((survey.kernel(index), &survey.kernel(index).cuts[cut])),
            _ => None,
        })
    }

    fn hoist(&mut self, survey: &Survey) {
        let mut needed = FxHashSet::default();
        for (index, part) in self.window.clone().zip(&mut self.parts).rev() {
            let kernel = &survey.step.kernels[index];
            if let Part::Tiled(cut) = *part {
                let whole = survey.kernel(index);
                let args = in_every_tile(whole, &whole.cuts[cut]).map(|(t, _)| &kernel.args[t.arg]);
                needed.extend(needs(args));
            } else if kernel.writes().any(|buffer| needed.contains(&buffer)) {
                *part = Part::Hoisted;
                needed.extend(needs(&kernel.args));
            }
        }
    }

    /// Finds the units, and what escapes.
    fn measure(&mut self, survey: &Survey) {
        let members: Vec<_> = self.members(survey).collect();
        self.units = members.iter().fold(0, |units, (_, cut)| gcd(units, cut.extent));
        let granule = |(_, cut): &(_, &Cut)| cut.granule.div_ceil(cut.extent / self.units);
        // A kernel with little to do, such as one over the losses, may have ragged vectors.
        let work: f64 = members.iter().map(|(whole, _)| whole.work).sum();
        let busy =
            members.iter().filter(|(whole, _)| whole.work * 4.0 * members.len() as f64 > work);
        self.granule = busy.map(granule).max().unwrap_or(1);
        for (&buffer, passed) in &mut self.passed {
            let is_by_rows = |&user: &usize| {
                let Some(&Part::Tiled(cut)) = self.parts.get(user - self.window.start) else {
                    return false;
                };
                let whole = survey.kernel(user);
                let mut each = whole.touches.iter().zip(&whole.cuts[cut].moves);
                each.all(|(touch, &step)| touch.buffer != buffer || step != Move::InTotal)
            };
            passed.escapes = survey.outputs.contains(&buffer)
                || !survey.uses[buffer].readers.iter().all(is_by_rows);
        }
    }

    pub fn added_kernels(&self, size: usize) -> usize {
        let members = self.parts.iter().filter(|part| matches!(part, Part::Tiled(_)));
        members.count() * (self.units.div_ceil(size) - 1)
    }

    /// The time of the tiled kernels, with the copies of what escapes.
    pub fn time(&self, survey: &Survey, tiles: usize) -> f64 {
        let target = survey.target;
        let escaping = self.passed.iter().filter(|(_, passed)| passed.escapes && tiles > 1);
        let copied: usize = escaping.map(|(&buffer, _)| survey.size(buffer)).sum();
        let kernels = self.members(survey).map(|(whole, cut)| target.tiled_time(whole, cut, tiles));
        kernels.sum::<f64>() + target.in_parallel(copied as f64 * target.far(copied))
    }

    pub fn bytes(&self, survey: &Survey) -> LiveBytes {
        let is_inner = |buffer: &BufferId| self.passed.get(buffer).is_some_and(|own| !own.escapes);
        let (mut born, mut dead) = (vec![0; self.window.len()], vec![0; self.window.len()]);
        for &buffer in self.passed.keys().filter(|buffer| is_inner(buffer)) {
            let uses = &survey.uses[buffer];
            born[uses.writers[0] - self.window.start] += survey.size(buffer);
            dead[uses.readers[uses.readers.len() - 1] - self.window.start] += survey.size(buffer);
        }
        let (mut untiled, mut tiled, mut inner, mut in_last_tile) = (0, 0, 0, 0);
        // What is written before the last tile, and so is alive beside the start of the window.
        let (mut early, mut sums) = (FxHashSet::default(), 0);
        for (place, (index, part)) in self.window.clone().zip(&self.parts).enumerate() {
            let (before, during) = survey.live[index];
            untiled = untiled.max(during);
            let others = if *part == Part::Stays { during } else { before };
            in_last_tile = in_last_tile.max(others.saturating_sub(inner));
            inner += born[place];
            tiled = tiled.max(inner);
            inner -= dead[place];
            match *part {
                Part::Hoisted => early.extend(survey.step.kernels[index].writes()),
                Part::Tiled(cut) => {
                    let (whole, cut) = (survey.kernel(index), &survey.kernel(index).cuts[cut]);
                    let writes = in_every_tile(whole, cut).filter(|(touch, _)| touch.writes);
                    early.extend(writes.map(|(touch, _)| touch.buffer).filter(|b| !is_inner(b)));
                    sums += cut.partial_bytes.filter(|_| whole.has_product()).unwrap_or(0);
                }
                Part::Stays => {}
            }
        }
        early.retain(|&buffer| survey.uses[buffer].writers[0] >= self.window.start);
        let early: usize = early.iter().map(|b| survey.step.buffers[b.index()].bytes).sum();
        let fixed = in_last_tile.max(survey.live[self.window.start].0 + early + sums);
        LiveBytes { untiled, fixed, tiled, sums }
    }
}

/// The buffers whose contents these arguments depend on.
fn needs<'a>(args: impl IntoIterator<Item = &'a Arg>) -> impl Iterator<Item = BufferId> {
    args.into_iter().filter_map(|arg| match *arg {
        Arg::Read { buffer, .. } | Arg::Amend { buffer, .. } => Some(buffer),
        _ => None,
    })
}

fn can_tile(survey: &Survey, index: usize, cut: usize, ready: &FxHashMap<BufferId, Ready>) -> bool {
    let (whole, cut) = (survey.kernel(index), &survey.kernel(index).cuts[cut]);
    in_every_tile(whole, cut).all(|(touch, step)| {
        let is_variable = matches!(survey.step.buffers[touch.buffer.index()].home, Home::Slot(_));
        match (whole.kernel.args[touch.arg], ready.get(&touch.buffer)) {
            // The tiles write a stand-in, which is copied to the variable after the last.
            _ if touch.writes && is_variable => survey.uses[touch.buffer].makers().eq([index]),
            (Arg::Write { .. }, _) | (_, None | Some(Ready::Early)) => true,
            (_, Some(&Ready::ByRows(own))) => period(cut, step) == Some(own),
            (_, Some(Ready::Late)) => false,
        }
    })
}
