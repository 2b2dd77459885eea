//! Tiling: runs a stretch of kernels on one part of an axis at a time, so that what passes between
//! them never exists whole.
//!
//! ```text
//! s = q @ k                 s0 = q[..n] @ k        s1 = q[n..] @ k
//! p = exp(s)         =>     p0 = exp(s0)           p1 = exp(s1)
//! g = pᵀ @ x                g0 = p0ᵀ @ x[..n]      g  = p1ᵀ @ x[n..] + g0
//! ```
//!
//! It knows no operation, only which kernels keep to the rows of an axis. So the same code tiles
//! attention, logits with their loss, the messages on a graph's edges, and a batch through a whole
//! network. Tiles are ordinary kernels: the next round may tile them along another axis, and
//! `stage` shares each among the threads.

mod region;
mod survey;
mod unroll;

use std::cmp::Reverse;

use self::region::Region;
use self::survey::Survey;
use crate::Target;
use crate::form::Kernels;

const ROUNDS: usize = 5;
/// The largest tile has this share of the rows, and each size after it `FINER` of the one before.
const LARGEST: f64 = std::f64::consts::FRAC_1_SQRT_2;
const FINER: f64 = 0.82;
const SIZES: i32 = 34;
/// The most kernels that tiling may add to a step, since each has to be planned and called.
const MOST_ADDED: usize = 24_000;
/// With no budget, halving the live bytes is worth 8% of the time of the kernels that do it.
const DEFAULT_PRICE: f64 = 0.12;
/// A smaller gain is within the error of the estimates.
pub const LEAST_GAIN: f64 = 0.002;

/// What tiling is for.
#[derive(Clone, Copy)]
pub struct Goal {
    /// Nothing is gained below this many live bytes.
    pub limit: usize,
    /// Tiles minimize `time * bytes.powf(price)`.
    pub price: f64,
    /// The most bytes of sums that may wait for a region's last tile.
    pub most_sums: usize,
}

impl Goal {
    /// Takes the savings that cost next to no time.
    pub const CHEAP: Self = Self { limit: 0, price: DEFAULT_PRICE, most_sums: usize::MAX };

    /// Gets under `limit` at almost any cost.
    pub fn under(limit: usize) -> Self {
        Self { limit, price: 2.0, ..Self::CHEAP }
    }

    /// The logarithm of what is minimized.
    pub fn cost(self, time: f64, bytes: usize) -> f64 {
        time.ln() + self.price * (bytes.max(self.limit) as f64).ln()
    }
}

/// `None` if no tiling serves the goal.
pub fn tile(step: &Kernels, goal: Goal, target: Target) -> Option<Kernels> {
    let mut tiled: Option<Kernels> = None;
    for _ in 0..ROUNDS {
        let latest = tiled.as_ref().unwrap_or(step);
        let survey = Survey::new(latest, target);
        let room = (step.kernels.len() + MOST_ADDED).saturating_sub(latest.kernels.len());
        let chosen = choose(&survey, goal, room);
        if chosen.is_empty() {
            break;
        }
        tiled = Some(unroll::unroll(&survey, &chosen));
    }
    tiled
}

/// Regions that do not overlap, in order, each with the units in one of its tiles.
fn choose(survey: &Survey, mut goal: Goal, mut room: usize) -> Vec<(Region, usize)> {
    // What lies far below the peak can wait for a later round, which will know if it matters.
    // And what fits in the caches is better left to chains.
    if goal.limit == 0 {
        goal.limit = (survey.peak / 12).max(3 * survey.target.profile.near_bytes);
    }
    let mut options = Vec::new();
    survey.for_each_region(goal.limit, |region| {
        options.extend(best_size(survey, &region, goal, room).map(|best| (best, region)));
    });
    options.sort_by_key(|((gain, _), _)| Reverse(gain.to_bits()));
    let mut is_taken = vec![false; survey.step.kernels.len()];
    let mut chosen = Vec::new();
    for ((_, size), region) in options {
        let added = region.added_kernels(size);
        if added <= room && !is_taken[region.window.clone()].contains(&true) {
            is_taken[region.window.clone()].fill(true);
            room -= added;
            chosen.push((region, size));
        }
    }
    chosen.sort_by_key(|(region, _)| region.window.start);
    chosen
}

/// A region's merit, if it gains anything, and the best number of units for a tile.
fn best_size(survey: &Survey, region: &Region, goal: Goal, room: usize) -> Option<(f64, usize)> {
    let (bytes, threads) = (region.bytes(survey), survey.target.threads);
    let cost = |live: usize, tiles: usize| goal.cost(region.time(survey, tiles), live);
    let untiled = cost(bytes.untiled, 1);
    let size = |finer: i32| {
        let size = ((region.units as f64 * LARGEST * FINER.powi(finer)).round() as usize).max(1);
        // Equal tiles need no more time than any others, but the first size is a step of its own.
        let size =
            if finer > 0 { region.units.div_ceil(region.units.div_ceil(size)) } else { size };
        let size = size.next_multiple_of(region.granule);
        // A tile of three images would leave one of two threads idle half the time.
        if size > threads { size.next_multiple_of(threads) } else { size }
    };
    // Of sizes that are equally good, the largest is last and wins.
    let mut sizes: Vec<usize> = (0..SIZES).rev().map(size).collect();
    sizes.dedup();
    sizes.retain(|&size| size < region.units && region.added_kernels(size) <= room);
    let gains = sizes.into_iter().filter_map(|size| {
        let live = bytes.fixed + bytes.tiled / region.units * size;
        let saves = live < bytes.untiled && bytes.sums <= goal.most_sums;
        saves.then(|| (untiled - cost(live, region.units.div_ceil(size)), size))
    });
    let (gain, size) = gains.max_by(|a, b| a.0.total_cmp(&b.0))?;
    // Of two that overlap, the larger has the better claim: a later round can still tile inside it.
    (gain > LEAST_GAIN).then(|| (gain * region.time(survey, 1).sqrt(), size))
}
