//! The passes after lowering, in order, and the search for a plan within a budget.
//!
//! Each pass takes one form and returns the next. Ordering, tiling, eviction and staging start from
//! the bytes that `memory::Live` counts and the times of [`crate::cost`]. Tiles and chains estimate
//! their own change to those, and placement works from the finished stages.

use std::rc::Rc;

use graphc_ir::Graph;
use graphc_ir::graph::{Slot, SlotId, SlotKind};

use crate::form::{Body, Kernels};
use crate::fuse::fuse;
use crate::loops;
use crate::memory::tile::{Goal, LEAST_GAIN, tile};
use crate::memory::{self, Bytes, Fault, Plan, Report, peak_bytes, place, poison, remat, schedule};
use crate::packing::{self, Packed};
use crate::simplify::simplify;
use crate::stage::{stage, stage_round};
use crate::target::Target;

/// With no budget, tiles that only just pay divide the live bytes by this, and each hundredth that
/// they gain adds `FADE` hundredths to it.
const FIRST_SAVING: f64 = 1.15;
const FADE: f64 = 18.0;
/// How often an eighth of the live bytes is evicted with no budget, while that stays cheap.
const CHEAP_EVICTIONS: usize = 2;
/// How many limits are aimed at one budget, before the ladder is tried.
const AIMED_TRIES: usize = 4;
/// A plan that leaves less than one part in this many of the budget unused is good enough.
const CLOSE_ENOUGH: usize = 16;
/// Each rung of the ladder has this share of the live bytes of the one before.
const RUNG: f64 = 0.7;
/// The smallest arena is sought among this many of the lowest rungs.
const LOWEST_RUNGS: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub target: Target,
    /// The most bytes that the arena may have.
    pub budget: Option<usize>,
    /// Poisons each buffer when it dies and guards its edges. The budget does not count the guards.
    pub poison: bool,
    /// Whether the caller fills packed copies of weights, with [`Planned::packers`].
    pub packs_weights: bool,
}

impl Options {
    pub fn new(target: Target) -> Self {
        Self { target, budget: None, poison: false, packs_weights: false }
    }

    /// Which slots of a step are packed once. Copies are kept only for inference, and with no budget.
    fn steady_slots(&self, graph: &Graph) -> Vec<bool> {
        let packs = self.packs_weights && self.budget.is_none() && graph.passes.is_empty();
        let kinds = graph.slots.iter().map(|slot| packs && slot.kind == SlotKind::Variable);
        let mut is_steady: Vec<bool> = kinds.collect();
        graph.updates.iter().for_each(|(slot, _)| is_steady[slot.index()] = false);
        is_steady
    }
}

/// A verified plan, ready for [`crate::emit`].
#[derive(Clone, Debug)]
pub struct Planned {
    /// The graph that the plan's buffers and kernels refer to.
    pub graph: Graph,
    pub plan: Plan,
    pub target: Target,
    /// What the last of the graph's slots hold.
    pub packed: Vec<Packed>,
}

impl Planned {
    /// The slots that the caller fills. The packed ones follow them.
    pub fn own_slots(&self) -> &[Slot] {
        &self.graph.slots[..self.graph.slots.len() - self.packed.len()]
    }

    /// For each packed slot, a step that fills it. That one's slots are the source and the copy.
    pub fn packers(&self) -> Result<Vec<(SlotId, Self)>, Error> {
        let packer = |(packed, copy): (&Packed, _)| {
            let graph = packed.packer(&self.graph, copy);
            Ok((packed.source, plan(graph, &Options::new(self.target))?))
        };
        self.packed.iter().zip(&self.graph.slots[self.own_slots().len()..]).map(packer).collect()
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A budget of the arena of `smallest` is always met.
    #[error(
        "the step does not fit in a budget of {} ({budget} bytes): the smallest arena found is {} \
         ({} bytes)\n{}",
        Bytes(*budget), Bytes(smallest.arena_bytes), smallest.arena_bytes, smallest.describe_peak()
    )]
    OverBudget { budget: usize, smallest: Box<Report> },
    #[error("internal error: the verifier rejected the memory plan: {0}")]
    Unsound(#[from] Fault),
}

/// Plans the first form of the step's loops that fits the budget.
pub fn plan(graph: Graph, options: &Options) -> Result<Planned, Error> {
    let mut refusals = Vec::new();
    for form in loops::forms(graph, options) {
        let (graph, bodies) = form?;
        let is_steady = options.steady_slots(&graph);
        match plan_without_loops(graph, bodies, &is_steady, false, options) {
            Err(Error::OverBudget { budget, smallest }) => refusals.push((budget, smallest)),
            Err(error) => return Err(error),
            Ok(mut planned) => {
                seal(&mut planned.plan, options)?;
                loops::gather_nests(&mut planned.plan.stages);
                return Ok(planned);
            }
        }
    }
    let least = refusals.into_iter().min_by_key(|(_, smallest)| smallest.arena_bytes);
    let (budget, smallest) = least.expect("every step has a form");
    Err(Error::OverBudget { budget, smallest })
}

/// `bodies` are those of the scans that the graph calls, and `is_round` says that it is one itself.
/// The plan is yet to be verified.
pub(crate) fn plan_without_loops(
    graph: Graph,
    bodies: Vec<Body>,
    is_steady: &[bool],
    is_round: bool,
    options: &Options,
) -> Result<Planned, Error> {
    let target = options.target;
    let (graph, kernels, packed) = to_kernels(graph, is_steady, target);
    let planner = Planner { ordered: schedule(kernels).into(), target };
    let mut plan = match options.budget {
        None => {
            let kernels = planner.unlimited().kernels;
            drop(planner);
            if is_round { repeated(kernels, target) } else { fastest(kernels, target) }
        }
        Some(budget) => planner.fit(budget).map_err(|smallest| Error::OverBudget {
            budget,
            smallest: Box::new(memory::report(&graph, &smallest)),
        })?,
    };
    plan.stages.bodies = bodies;
    Ok(Planned { graph, plan, target, packed })
}

/// Verifies a plan and the bodies of its scans, with guards in them if those are asked for.
fn seal(plan: &mut Plan, options: &Options) -> Result<(), Fault> {
    plan.stages.bodies.iter_mut().try_for_each(|body| seal(&mut body.plan, options))?;
    if options.poison {
        plan.stages.make_room_for_bodies();
        plan.placement = place(&plan.stages, poison::GUARD_BYTES);
    }
    memory::verify(&plan.stages, &plan.placement, &options.target)?;
    if options.poison {
        poison::instrument(plan);
    }
    Ok(())
}

fn to_kernels(graph: Graph, is_steady: &[bool], target: Target) -> (Graph, Kernels, Vec<Packed>) {
    let graph = checked(simplify(checked(graph)));
    let (graph, policies) = remat::always(graph, target);
    let (mut graph, mut kernels) = fuse(checked(graph), &policies, is_steady, target);
    let packed = packing::pack(&mut graph, &mut kernels, is_steady, &target);
    (checked(graph), kernels, packed)
}

fn checked(graph: Graph) -> Graph {
    debug_assert_eq!(graph.verify(), Ok(()));
    graph
}

/// With no budget, chains may raise the peak a little.
fn fastest(kernels: Rc<Kernels>, target: Target) -> Plan {
    let peak = peak_bytes(&kernels);
    placed(kernels, peak + (peak / 4).min(2 * target.profile.near_bytes), target)
}

/// A scan's body is small beside what the scan stacks, so its chains may take more room.
fn repeated(kernels: Rc<Kernels>, target: Target) -> Plan {
    let peak = peak_bytes(&kernels);
    let ceiling = peak + (4 * peak).min(2 * target.profile.near_bytes);
    let stages = stage_round(Rc::unwrap_or_clone(kernels), ceiling, target);
    Plan { placement: place(&stages, 0), stages }
}

fn placed(kernels: Rc<Kernels>, ceiling: usize, target: Target) -> Plan {
    let stages = stage(Rc::unwrap_or_clone(kernels), ceiling, target);
    Plan { placement: place(&stages, 0), stages }
}

/// Trades time for memory in a step whose kernels are in order.
struct Planner {
    ordered: Rc<Kernels>,
    target: Target,
}

/// Kernels that are ready for staging, with the most bytes alive among them and their time.
struct Candidate {
    kernels: Rc<Kernels>,
    peak: usize,
    time: f64,
}

impl Candidate {
    /// With no budget, the lower the better.
    fn cost(&self) -> f64 {
        Goal::CHEAP.cost(self.time, self.peak)
    }

    /// Missing the limit by a tenth counts as much as taking half as long again.
    fn badness(&self, limit: usize) -> f64 {
        self.time * (self.peak as f64 / limit.max(1) as f64).max(1.0).powi(4)
    }
}

impl Planner {
    fn candidate(&self, kernels: impl Into<Rc<Kernels>>) -> Candidate {
        let kernels = kernels.into();
        Candidate { peak: peak_bytes(&kernels), time: self.target.step_time(&kernels), kernels }
    }

    /// With no budget, only the savings that cost next to no time.
    ///
    /// Tiles that barely pay would be lost in a step that is a little larger, and its arena would jump.
    /// So what they may save fades with what they gain, and nothing below that limit is tiled.
    fn unlimited(&self) -> Candidate {
        let tiled = |goal| tile(&self.ordered, goal, self.target).map(|step| self.candidate(step));
        let whole = self.candidate(self.ordered.clone());
        // The tiler judges each region by itself, and may give up while the whole step still gains.
        let at = |price: f64, limit| {
            tiled(Goal { limit, price: price * Goal::CHEAP.price, ..Goal::CHEAP })
        };
        let gains = |lowest: &Candidate| lowest.cost() + LEAST_GAIN < whole.cost();
        let Some(lowest) = [1.0, 1.5].into_iter().find_map(|price| at(price, 0).filter(gains))
        else {
            return self.cheaply_evicted(whole, 0);
        };
        let saving = FIRST_SAVING * (FADE * (whole.cost() - lowest.cost())).exp();
        let limit = (whole.peak as f64 / saving) as usize;
        let needed = at(4.0, limit.max(lowest.peak));
        self.cheaply_evicted(
            needed.filter(|needed| needed.time <= lowest.time).unwrap_or(lowest),
            limit,
        )
    }

    /// It takes short steps, so that a step that is a little larger never loses much at once.
    fn cheaply_evicted(&self, mut best: Candidate, floor: usize) -> Candidate {
        for _ in 0..CHEAP_EVICTIONS {
            let is_large = best.peak > floor.max(4 * self.target.profile.near_bytes);
            let evicted =
                is_large.then(|| remat::evict(&best.kernels, best.peak / 8 * 7, self.target));
            match evicted.flatten().map(|step| self.candidate(step)) {
                Some(evicted) if evicted.cost() + LEAST_GAIN < best.cost() => best = evicted,
                _ => break,
            }
        }
        best
    }

    /// The fastest kernels that keep at most `limit` bytes alive, or else the nearest to that.
    fn under(&self, limit: usize) -> Option<Candidate> {
        let Self { ordered, target } = self;
        let tiled = |step: &Kernels, goal| tile(step, goal, *target);
        let evicted = |step: &Kernels, limit| remat::evict(step, limit, *target);

        // Tiles first. That suits a step of few weights, whose batch can be split from end to end.
        let split = tiled(ordered, Goal::under(limit));
        let tiles_first = split.as_ref().and_then(|split| evicted(split, limit));

        // Recomputing first, and then tiling what that leaves at each layer. With the looser limit,
        // tiles have more to do, and less is computed again.
        let local = tiled(ordered, Goal { most_sums: limit / 8, ..Goal::CHEAP });
        let then_tiles = [limit, limit + limit / 2].into_iter().map_while(|loose| {
            let step = evicted(local.as_ref().unwrap_or(ordered), loose)?;
            let is_in_reach = peak_bytes(&step) <= loose + loose / 2;
            match is_in_reach.then(|| tiled(&step, Goal::under(limit))).flatten() {
                Some(step) => Some(evicted(&step, limit).unwrap_or(step)),
                None => (loose == limit).then_some(step),
            }
        });
        let all = tiles_first.into_iter().chain(then_tiles).map(|step| self.candidate(step));
        all.min_by(|a, b| a.badness(limit).total_cmp(&b.badness(limit)))
    }

    /// Ever smaller candidates, down to the smallest that can be found. It knows no budget, so its
    /// last rungs are there whatever was asked for.
    fn ladder(&self, top: usize) -> Vec<Candidate> {
        let mut rungs: Vec<Candidate> = Vec::new();
        let mut share = RUNG;
        // A miss takes the root of `share`, for one shorter step. A second root ends the loop.
        while share < RUNG.sqrt() + 0.01 {
            let above = rungs.last().map_or(top, |rung| rung.peak);
            let limit = (above as f64 * share) as usize;
            let rung = self.under(limit).filter(|rung| rung.peak < above - above / 32);
            if share > RUNG || rung.as_ref().is_none_or(|rung| rung.peak > limit + limit / 8) {
                share = share.sqrt();
            }
            rungs.extend(rung);
        }
        rungs
    }

    /// The fastest plan found within the budget, or else the smallest.
    ///
    /// Chains, scratch memory and placement make an arena somewhat smaller or larger than the peak
    /// of its kernels, so each try corrects the limit by what the last one missed.
    fn fit(&self, budget: usize) -> Result<Plan, Box<Plan>> {
        let arena = |plan: &Plan| plan.placement.arena_bytes;
        let Candidate { kernels, peak: top, .. } = self.unlimited();
        let mut smallest = fastest(kernels, self.target);
        if arena(&smallest) <= budget {
            return Ok(smallest);
        }
        let aim = budget - budget / CLOSE_ENOUGH / 2;
        let mut limit = aim.min(top - top / CLOSE_ENOUGH);
        let mut best: Option<(f64, Plan)> = None;
        for _ in 0..AIMED_TRIES {
            let is_near = |each: &Candidate| each.peak <= limit + limit / 2;
            let Some(Candidate { kernels, peak, time }) = self.under(limit).filter(is_near) else {
                break;
            };
            let plan = placed(kernels, peak.max(limit), self.target);
            let (bytes, had_one) = (arena(&plan), best.is_some());
            if bytes <= budget && best.as_ref().is_none_or(|(least, _)| time < *least) {
                best = Some((time, plan));
            }
            if had_one || (budget - budget / CLOSE_ENOUGH..=budget).contains(&bytes) {
                break;
            }
            limit = (limit as f64 * aim as f64 / bytes.max(1) as f64) as usize;
        }
        if let Some((_, plan)) = best {
            return Ok(plan);
        }
        let rungs = self.ladder(top);
        let lowest = rungs.len().saturating_sub(LOWEST_RUNGS);
        for (index, Candidate { kernels, peak, .. }) in rungs.into_iter().enumerate() {
            if index >= lowest || peak / 2 <= budget {
                let plan = placed(kernels, peak, self.target);
                if arena(&plan) <= budget {
                    return Ok(plan);
                } else if arena(&plan) < arena(&smallest) {
                    smallest = plan;
                }
            }
        }
        Err(Box::new(smallest))
    }
}

/// An arena that a budget can ask for, and the estimated time of the step in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tradeoff {
    pub arena_bytes: usize,
    /// As a multiple of the time with no budget.
    pub time: f64,
}

/// Time against memory, from the plan with no budget down to the smallest.
pub fn curve(graph: Graph, target: Target) -> Vec<Tradeoff> {
    let (mut curve, mut unlimited) = (Vec::<Tradeoff>::new(), None);
    let mut add = |arena_bytes, time: f64| {
        if curve.last().is_none_or(|least| arena_bytes < least.arena_bytes) {
            let time = (time / *unlimited.get_or_insert(time)).max(1.0);
            curve.retain(|larger| larger.time <= time);
            curve.push(Tradeoff { arena_bytes, time });
        }
    };
    let options = Options::new(target);
    for (graph, _) in loops::forms(graph, &options).flatten() {
        let is_steady = options.steady_slots(&graph);
        let planner =
            Planner { ordered: schedule(to_kernels(graph, &is_steady, target).1).into(), target };
        let top = planner.unlimited();
        let rungs = planner.ladder(top.peak);
        add(fastest(top.kernels, target).placement.arena_bytes, top.time);
        for Candidate { kernels, peak, time } in rungs {
            let arena_bytes = placed(kernels, peak, target).placement.arena_bytes;
            // `fit` places every rung whose peak is within twice the budget.
            if peak / 2 <= arena_bytes {
                add(arena_bytes, time);
            }
        }
    }
    curve
}

/// A pass whose result [`dump`] can show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Simplify,
    Fuse,
    Schedule,
    /// The stages, with every buffer in its place.
    Place,
}

pub fn dump(graph: Graph, options: &Options, after: Pass) -> Result<String, Error> {
    let fastest = |graph| loops::forms(graph, options).next().expect("every step has a form");
    Ok(match after {
        Pass::Simplify => simplify(fastest(graph)?.0).to_string(),
        Pass::Fuse | Pass::Schedule => {
            let (is_steady, graph) = (options.steady_slots(&graph), fastest(graph)?.0);
            let (graph, kernels, _) = to_kernels(graph, &is_steady, options.target);
            if after == Pass::Fuse { kernels } else { schedule(kernels) }.listing(&graph)
        }
        Pass::Place => {
            let Planned { graph, plan, .. } = plan(graph, options)?;
            plan.stages.listing(&graph, |buffer| plan.placement.offsets[buffer.index()])
        }
    })
}
