//! Meets a byte budget by computing values again.
//!
//! [`replay`] keeps the bytes alive between kernels under a limit. Chains, scratch memory and
//! placement then make the arena somewhat smaller or larger, so this searches for the limit.

mod prune;
mod recipes;
mod replay;
mod updates;

use self::recipes::Recipes;
use self::replay::Taste;
use super::{Plan, cost, live_bytes};
use crate::form::{Kernels, Stages};

/// How many limits are tried.
const TRIES: usize = 9;
/// A plan that leaves less than one part in this many of the budget unused is good enough.
const CLOSE_ENOUGH: usize = 50;

/// The fastest plan found that fits, or else the smallest.
pub fn fit(
    kernels: Kernels,
    budget: usize,
    stage: impl Fn(Kernels) -> Stages,
) -> Result<Plan, Box<Plan>> {
    let whole = Plan::new(stage(kernels.clone()), 0..0);
    if whole.placement.arena_bytes <= budget {
        return Ok(whole);
    }
    let start = whole.placement.arena_bytes;
    // Updating a weight early bars recomputing from it, but keeping both values costs memory too.
    search(kernels.clone(), budget, &stage, start, whole)
        .or_else(|smallest| search(updates::deferred(kernels), budget, &stage, start, *smallest))
}

/// `start` is the arena with nothing recomputed.
fn search(
    kernels: Kernels,
    budget: usize,
    stage: &impl Fn(Kernels) -> Stages,
    start: usize,
    mut smallest: Plan,
) -> Result<Plan, Box<Plan>> {
    let peak = |kernels: &Kernels| live_bytes(kernels).into_iter().max().unwrap_or(0);
    let (mut low, mut high) = (0, peak(&kernels));
    let mut limit = (high + budget).saturating_sub(start).max(budget / 2).min(high);
    let recipes = Recipes::new(updates::with_small_ones_last(kernels));
    let mut best: Option<(u64, Plan)> = None;
    for _ in 0..TRIES {
        let replays =
            Taste::ALL.into_iter().filter_map(|taste| replay::replay(&recipes, limit, taste));
        let rated = replays
            .map(|kernels| (peak(&kernels).max(limit + limit / 16), time(&kernels), kernels));
        let Some((_, time, kernels)) = rated.min_by_key(|&(peak, time, _)| (peak, time)) else {
            (low, limit) = (limit, limit.midpoint(high));
            continue;
        };
        let recomputed = recipes.kernels.buffers.len()..kernels.buffers.len();
        let plan = Plan::new(stage(kernels), recomputed);
        let arena = plan.placement.arena_bytes;
        *if arena <= budget { &mut low } else { &mut high } = limit;
        if arena <= budget && best.as_ref().is_none_or(|(least, _)| time < *least) {
            best = Some((time, plan));
        } else if arena < smallest.placement.arena_bytes {
            smallest = plan;
        }
        if (arena <= budget && budget - arena <= budget / CLOSE_ENOUGH)
            || high - low <= budget / CLOSE_ENOUGH / 2
        {
            break;
        }
        let guess = (limit + budget).saturating_sub(arena + budget / CLOSE_ENOUGH / 2);
        limit = if low < guess && guess < high { guess } else { low.midpoint(high) };
    }
    best.map(|(_, plan)| plan).ok_or_else(|| Box::new(smallest))
}

fn time(kernels: &Kernels) -> u64 {
    kernels
        .kernels
        .iter()
        .map(|kernel| cost::time(kernel, &kernels.buffers))
        .fold(0, u64::saturating_add)
}
