//! `carried-history` in a recording: a pass goes back into an earlier iteration.
//!
//! No state is declared here. The tensors through which the pass leaves its own iteration are found,
//! named by what held them, and told apart by how they came to last.

use std::collections::BTreeSet;

use graphc_ir::diagnostic::{Change, Code, Diagnostic, Edit};
use graphc_ir::ops::autograd::Kind;
use graphc_ir::program::{Action, Operand};
use rustc_hash::FxHashSet;

use super::overwritten::is_assignment;
use super::{Holder, Recording};
use crate::check::Checker;
use crate::check::accumulators::Accumulators;
use crate::check::history::{NodeId, Pass, Search, Site};
use crate::check::words::{agree, list, or_allow};

/// A history that runs through this many earlier iterations is taken to grow for ever.
const GROWTH: usize = 3;
/// No message speaks of more tensors than this.
const MAX_CARRIERS: usize = 64;

/// One pass's way into an earlier iteration.
struct Crossing<'a> {
    site: Site,
    /// The old tensors that the pass's own iteration reads, each with its first reader.
    carriers: Vec<(NodeId, NodeId)>,
    /// For each of them, what held it when the pass ran last.
    holders: Vec<Option<&'a Holder>>,
    /// The old nodes on the way from them to the trouble.
    old: Vec<NodeId>,
    /// The parameters that only they lead to, of those that the pass is meant to train.
    starved: Vec<NodeId>,
    is_target: bool,
}

impl<'a> Checker<'a> {
    /// Whether trouble at `node` is that of an earlier iteration. If so, it is told as that.
    pub(in crate::check) fn blames_iteration(&mut self, node: NodeId, pass: usize) -> bool {
        let is_old = self.iterations.is_from_earlier(self.flow, node, pass);
        if is_old {
            self.blamed.entry(pass).or_default().push(node);
        }
        is_old
    }

    pub(in crate::check) fn carried_iterations(
        &mut self,
        recording: &'a Recording,
        accumulators: &Accumulators<'_>,
        search: &mut Search,
    ) {
        let is_refused = |pass: &Pass| recording.raised.contains_key(&pass.site.statement);
        let mut passes: Vec<_> = self.flow.passes.iter().enumerate().collect();
        // One run of a line that PyTorch refuses says more than all that it lets pass.
        passes.sort_by_key(|(_, pass)| !is_refused(pass));
        for (index, pass) in passes {
            let is_refused = is_refused(pass);
            if self.has_told(Code::CarriedHistory, pass.site) {
                continue;
            }
            let route = self.flow.route(pass, search).nodes;
            let trouble = match self.blamed.remove(&index) {
                Some(blamed) if is_refused => blamed,
                _ if is_refused => continue,
                _ => self.silent_trouble(index, &route, accumulators),
            };
            if let Some(crossing) = self.crossing(recording, index, &route, &trouble) {
                let found = self.describe_crossing(&crossing, is_refused);
                self.report(pass.site, found);
            }
        }
    }

    /// The old nodes that do harm although PyTorch runs the pass. A view of a parameter, or a
    /// tensor that is made once from inputs that require a gradient, does none.
    fn silent_trouble(
        &self,
        pass: usize,
        route: &[NodeId],
        seen: &Accumulators<'_>,
    ) -> Vec<NodeId> {
        let (flow, site) = (self.flow, self.flow.passes[pass].site);
        let is_old = |&node: &NodeId| self.iterations.is_from_earlier(flow, node, pass);
        let mut old: Vec<_> = route.iter().copied().filter(is_old).collect();
        old.retain(|&node| flow[node].base == node);
        let runs: Vec<_> = self.iterations.earlier_runs(flow, pass).take(GROWTH + 1).collect();
        let has_nodes = |runs: &[Site]| {
            old.iter().filter_map(|&node| flow.made_at(node)).any(|at| runs[1] < at && at < runs[0])
        };
        if runs.len() <= GROWTH || !runs.windows(2).all(has_nodes) {
            let is_outdated = |node: NodeId, source: NodeId| {
                flow.made_at(node)
                    .is_some_and(|at| !seen.updates(flow[source].base, at..site).is_empty())
            };
            old.retain(|&node| flow.sources(node).any(|source| is_outdated(node, source)));
        }
        old
    }

    fn crossing(
        &mut self,
        recording: &'a Recording,
        index: usize,
        route: &[NodeId],
        trouble: &[NodeId],
    ) -> Option<Crossing<'a>> {
        let (flow, pass) = (self.flow, &self.flow.passes[index]);
        let run =
            self.iterations.earlier_runs(flow, index).next().filter(|_| !trouble.is_empty())?;
        let is_old = |node: NodeId| flow.made_at(node).is_some_and(|made| made < run);
        let mut old = FxHashSet::from_iter(trouble.iter().copied());
        let mut carriers: Vec<(NodeId, NodeId)> = Vec::new();
        for &node in route {
            let mut sources = flow.inner_sources(node).filter(|source| old.contains(source));
            if !is_old(node) {
                for source in sources {
                    if carriers.len() < MAX_CARRIERS && carriers.iter().all(|&(c, _)| c != source) {
                        carriers.push((source, node));
                    }
                }
            } else if sources.next().is_some() {
                old.insert(node);
            }
        }
        if is_old(pass.root) {
            carriers = vec![(pass.root, pass.root)];
        }
        carriers.first()?;

        let holder = |&(carrier, _): &(NodeId, NodeId)| {
            let holds = |holder: &&Holder| flow.node(0, Operand::Local(holder.value)) == carrier;
            let distance = |holder: &&Holder| holder.moment.abs_diff(run.statement.index());
            recording.holders.iter().filter(holds).min_by_key(distance)
        };
        let fresh = |node| flow.inner_sources(node).filter(|source| !old.contains(source));
        self.detail.run(Some(pass.root).filter(|&root| !is_old(root)), fresh);
        let owned = self.owners[index].params(flow);
        let mut starved = flow.params(route.iter().copied());
        starved.retain(|&param| {
            !self.detail.has_found(param)
                && (owned.is_empty() || owned.binary_search(&param).is_ok())
        });
        let is_aimed_at = |target: &NodeId| carriers.iter().any(|(carrier, _)| carrier == target);
        Some(Crossing {
            site: pass.site,
            holders: carriers.iter().map(holder).collect(),
            is_target: flow.passes.iter().flat_map(|p| p.targets.iter().flatten()).any(is_aimed_at),
            old: route.iter().copied().filter(|node| old.contains(node)).collect(),
            carriers,
            starved,
        })
    }

    fn describe_crossing(&self, crossing: &Crossing<'_>, is_refused: bool) -> Diagnostic {
        let (flow, Crossing { site, carriers, holders, .. }) = (self.flow, crossing);
        let (span, (carrier, reader)) = (flow.span_at(*site), carriers[0]);
        let name_of = |(&(node, _), holder): (&(NodeId, NodeId), &Option<&Holder>)| match holder {
            Some(Holder { stored: Some((_, name)), .. }) => Some(name.to_string()),
            Some(Holder { container: Some((path, _)), .. } | Holder { path, .. }) => {
                Some(path.to_string())
            }
            None => flow.name(node).map(String::from),
        };
        let mut names: Vec<_> = carriers.iter().zip(holders).filter_map(name_of).collect();
        names.dedup();
        let all = match names.is_empty() {
            true => flow.describe(carrier),
            false => list(names.iter().map(String::as_str)),
        };
        let name = name_of((&carriers[0], &holders[0]))
            .map_or_else(|| flow.describe(carrier), |name| format!("`{name}`"));

        // The same line runs again in each iteration, unless the tensor is computed once.
        let made = flow.span(carrier);
        let is_twin = |node: NodeId| flow.span(node).stack == made.stack;
        let run = self.iterations.earlier_runs(flow, flow.pass_at(*site)).next();
        let since = flow.node_ids().skip(carrier.index() + 1);
        let is_renewed = since.filter(|&node| flow.made_at(node) > run).any(is_twin);

        let pass = flow.statement(*site).action.name();
        let message = match is_renewed {
            true => format!(
                "the gradient of this `{pass}` flows through {all} into an earlier iteration"
            ),
            false => format!(
                "this `{pass}` goes through {all} in every iteration, but {} computed only once",
                if names.len() > 1 { "they are" } else { "it is" },
            ),
        };
        let mut found =
            Diagnostic::new(Code::CarriedHistory, span.clone(), message).caption(if is_refused {
                "PyTorch stops here, in a later iteration"
            } else {
                "goes back into an iteration that has ended"
            });
        let is_elsewhere = |at: &graphc_ir::Span| (&at.file, at.line) != (&made.file, made.line);
        if reader != carrier && is_elsewhere(flow.span(reader)) {
            found = found
                .label(flow.span(reader).clone(), format!("the next iteration uses {name} here"));
        }
        found = match (is_renewed, self.first_write(carrier)) {
            (false, _) => self.computed_once(found, crossing, &name),
            (true, Some(write)) => self.written_in_place(found, crossing, &name, write),
            (true, None) => {
                let found = match holders[0].and_then(|holder| holder.stored.as_ref()) {
                    Some((stored, _)) if is_elsewhere(stored) => {
                        found.label(made.clone(), "this has a history").label(
                            stored.clone(),
                            format!("and {name} keeps it for the next iteration"),
                        )
                    }
                    _ => found.label(made.clone(), format!("leaves {name} with a history")),
                };
                self.detach_between(found, crossing)
            }
        };
        match is_refused {
            true => found.note(
                "`retain_graph=True` is no cure: that history is of parameters that have been \
                 updated since",
            ),
            false => or_allow(found, "the gradient should reach back so far"),
        }
    }

    /// The first of the writes in place that made a tensor what it is.
    fn first_write(&self, node: NodeId) -> Option<NodeId> {
        let is_write = |node: &NodeId| matches!(self.flow.operation(*node).map(|s| &s.action), Some(Action::Opaque(call)) if call.in_place);
        let before =
            |node: &NodeId| Some(self.flow.inner_edges(*node).first()?.to).filter(is_write);
        let first = std::iter::successors(Some(node).filter(is_write), before).last()?;
        // `y = f(x); y += x` writes into a tensor that is new in each iteration.
        let (buffer, flow) = (self.flow.inner_edges(first).first()?.to, self.flow);
        let stack = flow.span(buffer).stack;
        let mut later = flow.node_ids().skip(node.index());
        let is_remade =
            |twin| flow.span(twin).stack == stack && flow.inner_users(twin).any(|u| is_write(&u));
        (!flow.facts(buffer).has_history || !later.any(is_remade)).then_some(first)
    }

    fn computed_once(&self, found: Diagnostic, crossing: &Crossing<'_>, name: &str) -> Diagnostic {
        let (flow, span) = (self.flow, self.flow.span_at(crossing.site));
        let made = flow.span(crossing.carriers[0].0);
        let found =
            found.label(made.clone(), format!("{name} is computed here, once, with a history"));
        let found = self.label_caller(found, made, "through this call");

        let stacks: BTreeSet<_> = crossing.old.iter().map(|&node| flow.span(node).stack).collect();
        let moves = crossing.old.iter().filter(|_| stacks.len() <= MAX_CARRIERS * MAX_CARRIERS);
        let moves = moves.map(|&node| Edit::new(flow.span(node), Change::MoveIntoLoop(span.stack)));
        let compute = format!("compute {name} inside the loop, so that it follows the parameters");
        let cuts = crossing.carriers.iter().map(|&(node, _)| {
            Edit::new(flow.span(node), Change::DetachResult { requires_grad: crossing.is_target })
        });
        match &crossing.starved[..] {
            [] => {
                let detach = format!("if {name} is a fixed value for this loop, detach it");
                found.fix(detach, cuts).fix(format!("otherwise {compute}"), moves)
            }
            starved => {
                let detach =
                    format!("or detach it; {} nothing from this loss", flow.then_learn(starved));
                found.fix(compute, moves).fix(detach, cuts)
            }
        }
    }

    fn written_in_place(
        &self,
        found: Diagnostic,
        crossing: &Crossing<'_>,
        name: &str,
        write: NodeId,
    ) -> Diagnostic {
        let (flow, span) = (self.flow, self.flow.span_at(crossing.site));
        let buffer = |write: NodeId| flow.span(flow.inner_edges(write)[0].to);
        let found = found
            .label(
                buffer(write).clone(),
                format!("{name} is made once, and lasts through the loop"),
            )
            .label(
                flow.span(write).clone(),
                format!("this changes {name} in place, and gives it a history"),
            );
        let writes: Vec<_> =
            crossing.carriers.iter().filter_map(|&(node, _)| self.first_write(node)).collect();
        let alias = flow.name(write).filter(|alias| format!("`{alias}`") != name);
        let found = match (is_assignment(flow.operation_name(write)), alias) {
            (true, _) => found.fix(
                format!("make {} anew in each iteration", agree(&writes, name, "them")),
                writes
                    .iter()
                    .map(|&write| Edit::new(buffer(write), Change::MoveIntoLoop(span.stack))),
            ),
            (false, Some(alias)) => found.fix(
                format!("give `{alias}` a new tensor, and leave the caller's {name} as it was"),
                writes.iter().map(|&write| Edit::new(flow.span(write), Change::OutOfPlace)),
            ),
            (false, None) => found,
        };
        self.detach_between(found, crossing)
    }

    fn detach_between(&self, found: Diagnostic, crossing: &Crossing<'_>) -> Diagnostic {
        let (flow, Crossing { site, holders, carriers, starved, is_target, .. }) =
            (self.flow, crossing);
        let span = flow.span_at(*site);
        let path = |(&(carrier, _), holder): (&(NodeId, NodeId), &Option<&Holder>)| match holder {
            Some(Holder { container: Some((path, _)), .. } | Holder { path, .. }) => {
                Some(path.clone())
            }
            None => flow.name(carrier).map(Into::into),
        };
        let paths: Option<Vec<_>> = carriers.iter().zip(holders).map(path).collect();
        if let (&[(total, _)], Some([path])) = (&carriers[..], paths.as_deref())
            && (flow[total].kind, flow.ty(total).elements()) == (Kind::Add, 1)
        {
            let restart = Edit::new(span, Change::InsertBelow(format!("{path} = 0")));
            return found.fix(format!("start `{path}` afresh after each pass"), [restart]);
        }
        let cut = |(path, holder): (_, &Option<&Holder>)| {
            let stored = holder.and_then(|holder| Some(holder.stored.as_ref()?.0.clone()));
            Edit::new(span, Change::DetachAfter { path, stored, requires_grad: *is_target })
        };
        let edits = paths.unwrap_or_default().into_iter().zip(holders).map(cut);
        let effect = match &starved[..] {
            [] => "the gradient then stops there".into(),
            params => format!("{} nothing from this loss", flow.then_learn(params)),
        };
        let (value, it) = (agree(carriers, "value", "values"), agree(carriers, "it", "them"));
        let help =
            format!("to carry only the {value} on, detach {it} between iterations; {effect}");
        found.fix(help, edits)
    }
}
