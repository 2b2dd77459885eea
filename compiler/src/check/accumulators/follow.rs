//! Follows one accumulator through all steps, and notes what each `step` and each clip finds.

use std::collections::{BTreeMap, BTreeSet};

use graphc_ir::diagnostic::Diagnostic;
use graphc_ir::program::Action;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{EVENT_COST, Event, Kind, stepped};
use crate::check::history::{History, NodeId, Search, Site};
use crate::check::owners::Owners;

/// An accumulator remembers only this many passes with the same owners. Two decide the verdict.
pub const MAX_HELD: usize = 8;

/// What one `step` finds in the accumulators of its parameters.
#[derive(Default)]
pub struct Applied {
    /// Always empty here.
    pub empty: Vec<NodeId>,
    pub never_emptied: Vec<NodeId>,
    /// They hold the gradients of several passes, of which `foreign` belong to other optimizers.
    pub mixed: Vec<NodeId>,
    pub foreign: BTreeSet<u32>,
    pub own: BTreeSet<u32>,
}

/// What becomes of the gradients that one statement clips.
#[derive(Default)]
pub struct Clipped {
    pub params: Vec<NodeId>,
    /// There can be a gradient to clip.
    pub finds_gradient: bool,
    /// An update can apply it afterwards.
    pub is_seen: bool,
}

pub struct Follower<'a> {
    history: &'a History<'a>,
    owners: &'a [Owners<'a>],
    /// A recording runs once from its start to its end, and inherits nothing.
    is_recorded: bool,
    search: &'a mut Search,
    pub applied: BTreeMap<Site, Applied>,
    pub clipped: BTreeMap<Site, Clipped>,
}

/// The passes whose gradients an accumulator can hold when a step starts.
#[derive(Default)]
struct Inherited {
    is_filled: bool,
    /// From steps that only add to it.
    added: Vec<u32>,
    /// From each step that empties it. One of these lies under `added`.
    left: Vec<Vec<u32>>,
}

impl<'a> Follower<'a> {
    pub fn new(
        history: &'a History<'a>,
        owners: &'a [Owners<'a>],
        is_recorded: bool,
        search: &'a mut Search,
    ) -> Self {
        let (applied, clipped) = (BTreeMap::new(), BTreeMap::new());
        Self { history, owners, is_recorded, search, applied, clipped }
    }

    /// Gives the statements that can change the parameter.
    pub fn follow(
        &mut self,
        param: NodeId,
        events: &[Event],
    ) -> Result<Vec<Site>, Box<Diagnostic>> {
        let steps = || events.chunk_by(|a, b| a.site.step == b.site.step);
        let inherited =
            if self.is_recorded { Inherited::default() } else { self.inherited(steps()) };
        let is_ever_emptied = events.iter().any(Event::empties);
        // Where no optimizer has the parameter, `grad_of` is how the user updates it.
        let consumer = if events.iter().any(|event| event.kind == Kind::Apply) {
            Kind::Apply
        } else {
            Kind::Read
        };
        let consumes_first =
            |step: &[Event]| step.iter().take_while(|e| !e.empties()).any(|e| e.kind == consumer);
        let is_consumed_later = !self.is_recorded && steps().any(consumes_first);

        let mut updates = Vec::new();
        for step in steps() {
            let (mut is_filled, mut inherits, mut held) = (inherited.is_filled, true, Vec::new());
            // The `step` that has applied what the accumulator holds, and whether more came since.
            let (mut clips, mut spent, mut is_refilled) = (Vec::new(), None, false);
            let mut is_read = false;
            for &Event { site, kind } in step {
                match kind {
                    Kind::Fill(pass) => {
                        (is_filled, is_refilled) = (true, true);
                        self.hold(&mut held, pass);
                    }
                    Kind::Zero | Kind::Set => {
                        // What is read and set again, as when noise is added, is still clipped.
                        let is_edit = kind == Kind::Set && is_read;
                        (is_filled, inherits, spent) = (kind == Kind::Set, false, None);
                        held.clear();
                        clips.retain(|_| is_edit);
                    }
                    Kind::Clip => {
                        is_read = false;
                        let clipped = self.clipped.entry(site).or_default();
                        clipped.params.push(param);
                        clipped.finds_gradient |= is_filled;
                        clips.extend(is_filled.then_some(site));
                    }
                    Kind::Apply if is_filled => {
                        updates.push(site);
                        let name = &stepped(self.history, site).name;
                        let is_applied_again = spent.replace(name) == Some(name) && is_refilled;
                        is_refilled = false;
                        if if self.is_recorded { is_applied_again } else { !is_ever_emptied } {
                            self.applied.entry(site).or_default().never_emptied.push(param);
                        }
                        self.find_mixture(
                            site,
                            param,
                            &held,
                            (inherits && !self.is_recorded).then_some(&inherited),
                        );
                    }
                    Kind::Apply => self.applied.entry(site).or_default().empty.push(param),
                    Kind::Overwrite => updates.push(site),
                    Kind::Read => is_read = true,
                }
                if kind == consumer {
                    self.see(&mut clips);
                }
                if self.search.is_exhausted() {
                    return Err(self.history.too_large(site));
                }
            }
            if is_consumed_later {
                self.see(&mut clips);
            }
        }
        Ok(updates)
    }

    /// Keeps of a recording only what holds for a line as a whole, and not just for one run of it.
    pub fn merge_repeats(&mut self, events: &[Vec<Event>], updates: &[Vec<Site>]) {
        let line = |site: Site| self.history.span_at(site).stack;
        let applies = events.iter().flatten().filter(|event| event.kind == Kind::Apply);
        let mut runs: FxHashMap<u32, FxHashSet<Site>> = FxHashMap::default();
        applies.for_each(|event| _ = runs.entry(line(event.site)).or_default().insert(event.site));
        let mut unzeroed: FxHashMap<u32, usize> = FxHashMap::default();
        for (&site, _) in self.applied.iter().filter(|(_, a)| !a.never_emptied.is_empty()) {
            *unzeroed.entry(line(site)).or_default() += 1;
        }
        let is_ever_applied = |param: NodeId| {
            let is_step =
                |&site: &Site| matches!(self.history.statement(site).action, Action::Step(_));
            updates[param.index()].iter().any(is_step)
        };
        for (&site, applied) in &mut self.applied {
            applied.empty.retain(|&param| !is_ever_applied(param));
            if 2 * unzeroed.get(&line(site)).unwrap_or(&0) < runs[&line(site)].len() {
                applied.never_emptied.clear();
            }
        }
        let seen: FxHashSet<_> =
            self.clipped.iter().filter(|(_, c)| c.is_seen).map(|(&site, _)| line(site)).collect();
        let mut lines = FxHashSet::default();
        // The last run of a clip may be waiting for a `step` that the recording ends before.
        let repeated: FxHashSet<_> =
            self.clipped.keys().map(|&site| line(site)).filter(|&at| !lines.insert(at)).collect();
        self.clipped
            .retain(|&site, _| repeated.contains(&line(site)) && !seen.contains(&line(site)));
    }

    fn inherited<'e>(&mut self, steps: impl Iterator<Item = &'e [Event]>) -> Inherited {
        let mut inherited = Inherited::default();
        for step in steps {
            let emptied = step.iter().rposition(Event::empties);
            let last = &step[emptied.unwrap_or(0)..];
            inherited.is_filled |= last.iter().any(Event::fills);
            let mut left = Vec::new();
            for event in last {
                if let Kind::Fill(pass) = event.kind {
                    self.hold(
                        if emptied.is_some() { &mut left } else { &mut inherited.added },
                        pass,
                    );
                }
            }
            inherited.left.push(left);
        }
        inherited
    }

    fn hold(&mut self, held: &mut Vec<u32>, pass: u32) {
        let owners = |pass: u32| &self.owners[pass as usize];
        self.search.spend(held.len());
        if !self.search.is_exhausted()
            && held.iter().filter(|&&other| owners(other).same_as(owners(pass))).count() < MAX_HELD
        {
            held.push(pass);
        }
    }

    fn see(&mut self, clips: &mut Vec<Site>) {
        clips.drain(..).for_each(|clip| self.clipped.entry(clip).or_default().is_seen = true);
    }

    fn find_mixture(
        &mut self,
        site: Site,
        param: NodeId,
        held: &[u32],
        inherited: Option<&Inherited>,
    ) {
        let (history, owners, optimizer) = (self.history, self.owners, stepped(self.history, site));
        let is_recorded = self.is_recorded;
        let is_own = |pass: &u32| owners[*pass as usize].include(optimizer);
        // A recording has each pass many times, and so has a step that is traced for two shapes.
        let differ = |a: u32, b: u32| {
            let (a, b) = (history.passes[a as usize].site, history.passes[b as usize].site);
            if a.step == b.step && !is_recorded {
                a != b
            } else {
                history.span_at(a) != history.span_at(b)
            }
        };
        let nothing = [Vec::new()];
        let (added, left) = inherited.map_or((&[][..], &nothing[..]), |i| (&i.added, &i.left));
        for left in left {
            let all = || left.iter().chain(added).chain(held).copied();
            self.search.spend(EVENT_COST * all().count());
            let Some(foreign) = all().find(|pass| !is_own(pass)) else { continue };
            if all().any(|other| differ(foreign, other)) {
                let applied = self.applied.entry(site).or_default();
                if applied.mixed.last() != Some(&param) {
                    applied.mixed.push(param);
                }
                applied.own.extend(all().filter(is_own));
                applied.foreign.extend(all().filter(|pass| !is_own(pass)));
            }
        }
    }
}
