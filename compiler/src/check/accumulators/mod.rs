//! What happens to each parameter and its accumulator, and what it can hold at each statement.
//!
//! A step starts with what any step can leave. That is a fixed point already, since a step either
//! empties an accumulator, and then leaves the same whatever it found, or only adds to it.

mod clips;
mod follow;
mod lost;
mod mixed;
mod steps;

use std::collections::BTreeMap;
use std::ops::Range;

use graphc_ir::diagnostic::Diagnostic;
use graphc_ir::program::{Action, DeclId, DeclKind, Optimizer};
use rustc_hash::FxHashSet;

use self::follow::{Applied, Clipped};
pub(super) use self::lost::Fate;
use super::history::{Flow, History, NodeId, Search, Site};
use super::owners::Owners;
use super::{Checker, Recording};

/// An event takes memory, so it costs as much of the budget as this many edges.
const EVENT_COST: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// By the pass with this index.
    Fill(u32),
    Set,
    Zero,
    Clip,
    Read,
    Apply,
    /// An `assign` to the parameter itself.
    Overwrite,
}

#[derive(Clone, Copy, Debug)]
struct Event {
    site: Site,
    kind: Kind,
}

impl Event {
    fn empties(&self) -> bool {
        matches!(self.kind, Kind::Zero | Kind::Set)
    }

    fn fills(&self) -> bool {
        matches!(self.kind, Kind::Fill(_) | Kind::Set)
    }
}

pub struct Accumulators<'a> {
    /// For each pass, the parameters that it reaches, in order.
    filled: &'a [Vec<NodeId>],
    /// For each variable, in order.
    events: Vec<Vec<Event>>,
    /// For each variable, the statements that can change its value, in order.
    updates: Vec<Vec<Site>>,
    /// For each step, the first of those.
    first_update: BTreeMap<usize, Site>,
    applied: BTreeMap<Site, Applied>,
    clipped: BTreeMap<Site, Clipped>,
    /// The parameters that nobody expects to learn.
    spare: FxHashSet<NodeId>,
    steps_with_backward: FxHashSet<usize>,
}

impl<'a> Accumulators<'a> {
    pub fn new(
        history: &Flow<'_>,
        owners: &[Owners<'_>],
        filled: &'a [Vec<NodeId>],
        recording: Option<&Recording>,
        search: &mut Search,
    ) -> Result<Self, Box<Diagnostic>> {
        let events = events(history, filled, search)?;
        let mut follower = follow::Follower::new(history, owners, recording.is_some(), search);
        let mut updates = Vec::with_capacity(events.len());
        for (param, events) in history.variables().zip(&events) {
            updates.push(follower.follow(param, events)?);
        }
        let mut first_update = BTreeMap::new();
        for &site in updates.iter().flatten() {
            first_update
                .entry(site.step)
                .and_modify(|first| *first = site.min(*first))
                .or_insert(site);
        }
        let backwards = history.passes.iter().filter(|pass| pass.is_backward);
        let mut spare = steps::unused_biases(history, &events);
        if let Some(recording) = recording {
            follower.merge_repeats(&events, &updates);
            spare
                .extend(recording.spare_parts(history, |param| !updates[param.index()].is_empty()));
        }
        Ok(Self {
            filled,
            steps_with_backward: backwards.map(|pass| pass.site.step).collect(),
            spare,
            events,
            updates,
            first_update,
            applied: follower.applied,
            clipped: follower.clipped,
        })
    }

    pub fn filled_by(&self, pass: usize) -> &[NodeId] {
        &self.filled[pass]
    }

    /// The statements in `range` that can change the node, if it is a parameter.
    pub fn updates(&self, node: NodeId, range: Range<Site>) -> &[Site] {
        let all = self.updates.get(node.index()).map_or(&[][..], Vec::as_slice);
        &all[all.partition_point(|&site| site < range.start)
            ..all.partition_point(|&site| site < range.end)]
    }

    fn is_update(&self, param: NodeId, site: Site) -> bool {
        self.updates[param.index()].binary_search(&site).is_ok()
    }

    /// Whether its step can change a parameter before this statement.
    pub fn updates_before(&self, site: Site) -> bool {
        self.first_update.get(&site.step).is_some_and(|&first| first < site)
    }

    /// Whether anything happens to the parameter after the start of `range` and before its end.
    pub fn changes_between(&self, param: NodeId, range: Range<Site>) -> bool {
        let (_, after) = self.around(param, range.start);
        after.first().is_some_and(|next| next.site < range.end)
    }

    /// The parameter's events in the step of `site`: those before it, and those after it.
    fn around(&self, param: NodeId, site: Site) -> (&[Event], &[Event]) {
        let events = &self.events[param.index()];
        let count = |is_before: &dyn Fn(Site) -> bool| {
            events.partition_point(|event| is_before(event.site))
        };
        let before = count(&|at| at.step < site.step)..count(&|at| at < site);
        let after = count(&|at| at <= site)..count(&|at| at.step <= site.step);
        (&events[before], &events[after])
    }
}

fn events(
    history: &History<'_>,
    filled: &[Vec<NodeId>],
    search: &mut Search,
) -> Result<Vec<Vec<Event>>, Box<Diagnostic>> {
    let mut events = vec![Vec::new(); history.variables().len()];
    let mut passes = 0;
    for (step, program) in history.steps.iter().enumerate() {
        let nodes = |ids: &[DeclId]| ids.iter().map(|&id| history.variable(step, id)).collect();
        for statement in program.statement_ids() {
            let (kind, params): (_, Vec<_>) = match &program[statement].action {
                Action::Backward { .. } => {
                    passes += 1;
                    (Kind::Fill(passes - 1), filled[passes as usize - 1].clone())
                }
                Action::Grad { .. } => {
                    passes += 1;
                    continue;
                }
                Action::SetGrad { param, .. } => (Kind::Set, nodes(&[*param])),
                Action::GradOf(param) => (Kind::Read, nodes(&[*param])),
                Action::ZeroGrad(zeroed) => (Kind::Zero, nodes(&program.zeroed(zeroed))),
                Action::ClipGradNorm { params, .. } | Action::ClipGradValue { params, .. } => {
                    (Kind::Clip, nodes(params))
                }
                Action::Step(id) => {
                    (Kind::Apply, nodes(&program[*id].params().collect::<Vec<_>>()))
                }
                Action::Assign { target, .. } if program[*target].kind == DeclKind::Param => {
                    (Kind::Overwrite, nodes(&[*target]))
                }
                _ => continue,
            };
            let site = Site { step, statement };
            search.spend(EVENT_COST * params.len());
            if search.is_exhausted() {
                return Err(history.too_large(site));
            }
            params.into_iter().for_each(|param| events[param.index()].push(Event { site, kind }));
        }
    }
    Ok(events)
}

/// The optimizer of the `step` at `site`.
fn stepped<'a>(history: &History<'a>, site: Site) -> &'a Optimizer {
    match history.statement(site).action {
        Action::Step(id) => &history.steps[site.step][id],
        _ => unreachable!("only a `step` applies an accumulator"),
    }
}

impl Checker<'_> {
    pub(super) fn accumulators(&mut self, accumulators: &Accumulators<'_>) {
        let mut starved = Vec::new();
        for (&site, applied) in &accumulators.applied {
            starved.extend(self.no_gradient(site, applied, accumulators));
            self.never_zeroed(site, applied, accumulators);
            self.mixed_gradients(site, applied, accumulators);
        }
        for (&site, clipped) in &accumulators.clipped {
            self.late_clip(site, clipped, accumulators);
        }
        starved.sort_unstable();
        self.lost_gradients(accumulators, &starved);
    }
}
