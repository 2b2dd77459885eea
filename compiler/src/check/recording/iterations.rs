//! Where one iteration of a recorded loop ends, which each pass has its own view of.
//!
//! A tensor comes *from an earlier iteration* if it is older than an earlier run of the same
//! pass, and parameters were updated since that run. So loops at different rates need no common cut.

use graphc_ir::program::Action;
use rustc_hash::FxHashMap;

use crate::check::history::{Flow, NodeId, Site};

#[derive(Default)]
pub struct Iterations {
    /// For each pass, its last run in the iteration before.
    previous: Vec<Option<usize>>,
    updates: Vec<usize>,
}

impl Iterations {
    pub fn new(flow: &Flow<'_>) -> Self {
        let statements = flow.steps[0].statements.iter().enumerate();
        let is_update = |action: &Action| matches!(action, Action::Step(_) | Action::Assign { .. });
        let updates: Vec<_> =
            statements.filter(|(_, s)| is_update(&s.action)).map(|(at, _)| at).collect();
        let position = |pass: usize| flow.passes[pass].site.statement.index();

        let mut runs: FxHashMap<u32, Vec<usize>> = FxHashMap::default();
        let mut previous = Vec::new();
        for (index, pass) in flow.passes.iter().enumerate() {
            let earlier = runs.entry(flow.span_at(pass.site).stack).or_default();
            let update = match updates.is_empty() {
                true => position(index),
                false => updates[..updates.partition_point(|&at| at < position(index))]
                    .last()
                    .map_or(0, |&at| at),
            };
            let last = earlier[..earlier.partition_point(|&run| position(run) < update)].last();
            // `for loss, optimizer in pairs` runs one line for losses of one iteration.
            let is_another_loss = |&run: &usize| {
                flow.passes[run].root != pass.root
                    && flow.made_at(pass.root).is_some_and(|made| made < flow.passes[run].site)
            };
            previous.push(last.copied().filter(|run| !is_another_loss(run)));
            earlier.push(index);
        }
        Self { previous, updates }
    }

    /// Where the same pass ran in each earlier iteration, latest first.
    pub fn earlier_runs(&self, flow: &Flow<'_>, pass: usize) -> impl Iterator<Item = Site> {
        let previous = |run: &usize| self.previous.get(*run).copied().flatten();
        std::iter::successors(previous(&pass), previous).map(|run| flow.passes[run].site)
    }

    pub fn is_from_earlier(&self, flow: &Flow<'_>, node: NodeId, pass: usize) -> bool {
        let runs = flow.made_at(node).zip(self.earlier_runs(flow, pass).next());
        runs.is_some_and(|(made, run)| made < run)
    }

    /// How many updates lie among the first `moment` statements.
    pub fn updates_before(&self, moment: usize) -> usize {
        self.updates.partition_point(|&at| at < moment)
    }
}
