//! `leaked-history` in a recording: the script keeps more histories alive with every iteration.

use std::collections::BTreeMap;

use graphc_ir::Span;
use graphc_ir::diagnostic::{Change, Code, Diagnostic, Edit};
use graphc_ir::ops::autograd::Kind;
use graphc_ir::program::Operand;
use rustc_hash::FxHashSet;

use super::{Holder, Recording};
use crate::check::Checker;
use crate::check::history::{NodeId, Search};
use crate::check::words::or_allow;

/// A tensor that is made from its predecessor this many times over is taken to go on so.
const CHAIN: usize = 3;
/// The same for the tensors in a list.
const KEPT: usize = 4;
const COST: &str = "no gradient uses it, and it takes more memory with every iteration";

impl Checker<'_> {
    /// `last_pass` gives the position of the last pass that goes through each node.
    pub(in crate::check) fn leaks(
        &mut self,
        recording: &Recording,
        last_pass: &[Option<usize>],
        search: &mut Search,
    ) {
        let flow = self.flow;
        let place =
            |node| (flow.span(node).file.clone(), flow.span(node).line, flow.span(node).column);
        let used = flow.node_ids().filter(|node| last_pass[node.index()].is_some());
        let mut settled: FxHashSet<_> = used.map(place).collect();
        let mut containers: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
        for holder in &recording.holders {
            let node = flow.node(0, Operand::Local(holder.value));
            if !settled.contains(&place(node))
                && self.growing_chain(recording, holder, node, search)
            {
                settled.insert(place(node));
            }
            if let Some((path, length)) = &holder.container
                && last_pass[node.index()].is_none_or(|at| at < holder.moment)
            {
                let moments = containers.entry((path, flow.span(node).stack)).or_default();
                moments.entry((holder.moment, *length)).or_default().push((node, holder));
            }
        }
        for ((path, _), moments) in containers {
            self.growing_list(path, &moments);
        }
    }

    fn updates_when_made(&self, node: NodeId) -> usize {
        self.iterations.updates_before(self.flow.made_at(node).map_or(0, |at| at.statement.index()))
    }

    /// Reports a running total, or the like, and says whether it is one.
    fn growing_chain(
        &mut self,
        recording: &Recording,
        holder: &Holder,
        node: NodeId,
        search: &mut Search,
    ) -> bool {
        let (flow, span) = (self.flow, self.flow.span(node));
        let is_link = |link: &NodeId| flow.span(*link).stack == span.stack;
        // The next link is never far, and what is added to the chain need not be searched.
        let mut predecessor = |&link: &NodeId| {
            let mut left = 32;
            let near = search.run(flow.sources(link), |node| {
                left = usize::saturating_sub(left, 1);
                flow.inner_sources(node).take(left)
            });
            near.into_iter().find(is_link)
        };
        let chain: Vec<_> =
            std::iter::successors(Some(node), &mut predecessor).take(CHAIN).collect();
        let (Some(site), &[.., first]) = (flow.made_at(node), &chain[..]) else { return false };
        let spans_updates = self.updates_when_made(first) < self.updates_when_made(node);
        let is_total = flow[node].kind == Kind::Add && flow.ty(node).elements() == 1;
        // A sum of losses may be waiting for a pass that the recording ends before.
        let is_over = recording.is_whole
            || self.iterations.updates_before(usize::MAX) > self.updates_when_made(node);
        if chain.len() < CHAIN || !(spans_updates || (is_total && is_over)) {
            return false;
        }
        let name = flow.name(node).unwrap_or(&holder.path);
        let message = format!("the history of `{name}` grows with every iteration");
        let warning = Diagnostic::new(Code::LeakedHistory, span.clone(), message)
            .caption("keeps the value together with its history")
            .note(COST);
        let warning = self.label_caller(warning, span, "through this call");
        self.report(site, detached(warning, span, Change::DetachTerms));
        true
    }

    /// `moments` has the items of one list that one line made, for each moment and length of the list.
    fn growing_list(
        &mut self,
        path: &str,
        moments: &BTreeMap<(usize, usize), Vec<(NodeId, &Holder)>>,
    ) {
        let iterations = |items: &&Vec<(NodeId, &Holder)>| {
            let made = items.iter().map(|&(node, _)| self.updates_when_made(node));
            made.collect::<FxHashSet<_>>().len() >= KEPT
        };
        let Some(&[.., (node, holder)]) = moments.values().find(iterations).map(|v| &v[..]) else {
            return;
        };
        // A table with a slot for each task stops growing.
        let age = |moment| self.iterations.updates_before(moment);
        let is_bounded = moments.keys().next_back().is_some_and(|&(last, length)| {
            moments.keys().any(|&(moment, other)| other == length && age(moment) + 1 < age(last))
                && moments.keys().map(|&(_, length)| length).is_sorted()
        });
        let Some(site) = self.flow.made_at(node).filter(|_| !is_bounded) else { return };
        let (span, name) = (self.flow.span(node), self.flow.describe(node));
        let message = format!("`{path}` keeps the history of every iteration alive");
        let warning = Diagnostic::new(Code::LeakedHistory, span.clone(), message)
            .caption(format!("{name} has a history"))
            .note(COST);
        let warning = match &holder.stored {
            Some((stored, _)) => {
                let warning = warning.label(stored.clone(), format!("and `{path}` keeps it"));
                detached(warning, stored, Change::DetachStored)
            }
            None => warning.help("keep only the value, with `.detach()` or `.item()`"),
        };
        self.report(site, warning);
    }
}

fn detached(warning: Diagnostic, span: &Span, change: Change) -> Diagnostic {
    let help =
        "keep only the value, with `.detach()` or `.item()`; nothing that is learned changes";
    or_allow(warning.fix(help, [Edit::new(span, change)]), "the histories are needed later")
}
