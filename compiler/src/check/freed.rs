//! `freed-graph`: a pass goes through an operation whose saved tensors an earlier pass freed.

use std::collections::BTreeSet;

use graphc_ir::diagnostic::{Change, Code, Diagnostic, Edit, Idiom};
use graphc_ir::program::Action;
use rustc_hash::FxHashSet;

use super::Checker;
use super::blockage::Blockage;
use super::history::{Flow, Maker, NodeId, Pass, Route, Search};
use super::words::{agree, spelled};

/// No help edits more passes than this.
const MAX_EDITED_PASSES: usize = 32;

pub struct Freed {
    /// For each node, the first and the latest pass that freed it.
    by: Vec<Option<(u32, u32)>>,
    /// For each pass, the earlier ones that must keep their graphs for it.
    needs: Vec<BTreeSet<u32>>,
}

impl Freed {
    pub fn new(flow: &Flow<'_>) -> Self {
        Self { by: vec![None; flow.node_ids().len()], needs: Vec::new() }
    }
}

/// Where to detach so that one pass stays out of what it shares with another.
struct Cut {
    values: Vec<NodeId>,
    edits: Vec<Edit>,
    /// The parameters that the pass no longer reaches.
    lost: Vec<NodeId>,
    /// Whether its own optimizers train any of those that it reached through the cut.
    changes_learning: bool,
}

impl Checker<'_> {
    /// Takes the passes in order. `search` has just found the route.
    pub(super) fn freed_graph(
        &mut self,
        freed: &mut Freed,
        index: usize,
        route: &Route,
        search: &Search,
    ) {
        let (flow, pass) = (self.flow, &self.flow.passes[index]);
        let run = || route.nodes.iter().copied().filter(|&node| flow.runs(node, search));
        let is_gone = |&node: &NodeId| {
            freed.by[node.index()].is_some() && flow.taped(node).any(|edge| edge.saves)
        };
        let mut gone: Vec<_> = run().filter(is_gone).collect();
        gone.retain(|&node| !self.blames_iteration(node, index));

        let latest: BTreeSet<_> =
            gone.iter().filter_map(|node| Some(freed.by[node.index()]?.1)).collect();
        let earlier =
            latest.iter().flat_map(|&by| freed.needs[by as usize].iter().copied().chain([by]));
        let needs = BTreeSet::from_iter(earlier).into_iter().take(MAX_EDITED_PASSES + 1);
        freed.needs.push(needs.collect());
        if !gone.is_empty() && !self.has_told(Code::FreedGraph, pass.site) {
            let error = match self.recording {
                Some(_) => self.describe_shared(freed, index, route, &gone),
                None => self.describe_freed(freed, index, &gone),
            };
            let error = too_late(error, pass);
            let error = self.mend_freed(error, freed, index, &gone);
            self.report(pass.site, error);
        }

        if !pass.retain_graph.unwrap_or(!(self.mode.eager && pass.is_backward)) {
            for node in run() {
                freed.by[node.index()].get_or_insert((index as u32, 0)).1 = index as u32;
            }
        }
    }

    fn describe_freed(&self, freed: &Freed, index: usize, gone: &[NodeId]) -> Diagnostic {
        let (flow, pass) = (self.flow, &self.flow.passes[index]);
        // The last operation is the first that the pass meets. One that saves a tensor says more.
        let tensor_of = |&node: &NodeId| {
            let saved = flow.taped(node).flat_map(|edge| flow.saved(edge)).map(|saved| saved.node);
            Some((node, Some(saved.max()?)))
        };
        let (node, tensor) =
            gone.iter().rev().find_map(tensor_of).unwrap_or((gone[gone.len() - 1], None));
        let (first, _) = freed.by[node.index()].expect("what is gone has been freed");
        let (freer, operation) = (&flow.passes[first as usize], flow.operation_name(node));

        let what =
            tensor.map_or(format!("what `{operation}` saved"), |tensor| flow.describe(tensor));
        let (this, that) = (pass.name(), freer.name());
        let message = format!("this `{this}` needs {what}, which an earlier `{that}` freed");
        let mut error = Diagnostic::new(Code::FreedGraph, flow.span_at(pass.site).clone(), message)
            .caption("needed again here");
        let derivative = match flow[node].maker {
            Maker::Derivative { .. } => format!("a higher derivative of this `{operation}`"),
            _ => format!("the derivative of this `{operation}`"),
        };
        let need = match tensor {
            None => format!("{derivative} needs a saved number or mask"),
            Some(tensor) if tensor == node => {
                format!("{what} is made here, and {derivative} needs it")
            }
            Some(tensor) => {
                let made = if flow.declaration(tensor).is_some() { "declared" } else { "made" };
                let what = if flow.name(tensor).is_some() { &what } else { "that tensor" };
                error = error.label(flow.span(tensor).clone(), format!("{what} is {made} here"));
                format!("{derivative} needs {what}")
            }
        };
        let language = error.span.language;
        let why = match freer.retain_graph {
            Some(_) => format!("freed here, by `{}`", language.spell(&Idiom::Retain(false))),
            None => "PyTorch frees it here".into(),
        };
        error =
            error.label(flow.span(node).clone(), need).label(flow.span_at(freer.site).clone(), why);
        if gone.len() > 1 {
            let more = &gone[1..];
            let operations = agree(more, "operation", "operations");
            error = error.note(format!("it goes through {} more freed {operations}", more.len()));
        }
        error
    }

    /// In a script, the operation that saves is deep in some module. What its author knows is the
    /// variable that both passes go through.
    fn describe_shared(
        &self,
        freed: &Freed,
        index: usize,
        route: &Route,
        gone: &[NodeId],
    ) -> Diagnostic {
        let (flow, pass, last) = (self.flow, &self.flow.passes[index], gone[gone.len() - 1]);
        let mut shared = FxHashSet::from_iter([last]);
        for &node in route.nodes.iter().filter(|node| freed.by[node.index()].is_some()) {
            if flow.inner_sources(node).any(|source| shared.contains(&source)) {
                shared.insert(node);
            }
        }
        let node = shared
            .into_iter()
            .max_by_key(|&node| (flow.name(node).is_some(), node))
            .unwrap_or(last);
        let (first, _) = freed.by[last.index()].expect("what is gone has been freed");
        let (freer, name) = (&flow.passes[first as usize], flow.describe(node));
        let (this, that) = (pass.name(), freer.name());
        let message =
            format!("this `{this}` goes through {name}, whose graph an earlier `{that}` freed");
        let error = Diagnostic::new(Code::FreedGraph, flow.span_at(pass.site).clone(), message)
            .caption("PyTorch stops here, with \"backward through the graph a second time\"")
            .label(flow.span(node).clone(), format!("{name} is computed once, for both passes"))
            .label(flow.span_at(freer.site).clone(), "this frees what its derivative needs");
        self.label_caller(error, flow.span(node), "through this call")
    }

    fn mend_freed(
        &mut self,
        mut error: Diagnostic,
        freed: &Freed,
        index: usize,
        gone: &[NodeId],
    ) -> Diagnostic {
        let (flow, language) = (self.flow, error.span.language);
        let freers: Vec<_> = freed.needs[index].iter().map(|&by| by as usize).collect();
        let retain = |&by: &usize| {
            let Pass { site, is_backward, .. } = flow.passes[by];
            let frees_unasked = self.recording.is_some() || (self.mode.eager && is_backward);
            let value = frees_unasked.then(|| language.flag(true).into());
            Edit::new(flow.span_at(site), Change::Keyword("retain_graph", value))
        };
        let edits: Vec<_> =
            freers.iter().filter(|_| freers.len() <= MAX_EDITED_PASSES).map(retain).collect();
        let promise = language.spell(&Idiom::Retain(self.mode.eager));
        let keep = match self.mode.eager {
            true => format!("keep the graph until its last pass, with `{promise}`"),
            false => format!("remove `{promise}`, and graphc keeps what the later pass needs"),
        };
        if let Some(blockage) = self.starved_owners(index) {
            // Keeping the graph would silence PyTorch, and leave this loss as useless as before.
            let owners = self.owners[index].names();
            let (cut, unblocking) = self.unblocking(error, &blockage);
            let help = format!("{}, and {keep}", unblocking.0);
            let both = unblocking.1.iter().chain(&edits).filter(|_| !unblocking.1.is_empty());
            let note = format!(
                "keeping the graph is not enough: no gradient of this loss reaches what {owners} trains"
            );
            return cut.note(note).fix(help, both.cloned());
        }

        let is_freed = |node: NodeId| freed.by[node.index()].is_some();
        let mut cuts =
            Vec::from_iter(self.cut(index, gone, is_freed).map(|cut| (index, "this", cut)));
        if let [only] = freers[..] {
            let later =
                FxHashSet::from_iter(flow.route(&flow.passes[index], &mut self.detail).nodes);
            let cut = self.cut(only, gone, |node| later.contains(&node));
            cuts.extend(
                cut.filter(|cut| !cut.changes_learning).map(|cut| (only, "the earlier", cut)),
            );
        }
        let (costly, free): (Vec<_>, Vec<_>) =
            cuts.into_iter().partition(|(.., cut)| cut.changes_learning);

        for (pass, which, Cut { values, edits, lost, .. }) in free {
            error = self.label_entry(error, &values, &edits, which);
            let (value, owners) = (self.cut_values(&values), self.owners[pass].names());
            let spared = match &lost[..] {
                [] => String::new(),
                lost => format!(" and need not reach {}", flow.names(lost)),
            };
            let how = spelled(&error.span, &Idiom::Detach);
            let help =
                format!("detach {value}{how} in {which} pass, which is for {owners}{spared}");
            error = error.fix(help, edits);
        }
        let caveat = match freers.first() {
            Some(&first) if self.steps_between(first, index) => {
                ", as it was before the `step` between them"
            }
            _ => "",
        };
        error = error.fix(
            format!("{keep}; both gradients then flow through the shared part{caveat}"),
            edits,
        );
        for (_, which, Cut { values, edits, lost, .. }) in costly {
            let (value, how) = (self.cut_values(&values), spelled(&error.span, &Idiom::Detach));
            let effect = match &lost[..] {
                [] => "what comes before it then learns less from this loss".into(),
                lost => format!("{} nothing from it", flow.then_learn(lost)),
            };
            error = error.fix(format!("or detach {value}{how} in {which} pass; {effect}"), edits);
        }
        error
    }

    /// What keeps a `backward` from all the parameters that it is meant for.
    fn starved_owners(&mut self, index: usize) -> Option<Blockage> {
        let (flow, pass) = (self.flow, &self.flow.passes[index]);
        let mut owned = self.owners[index].params(flow);
        flow.route(pass, &mut self.detail);
        if owned.iter().any(|&param| self.detail.has_found(param)) || self.detail.is_exhausted() {
            owned.clear();
        }
        self.blockage([pass.root], |node| owned.binary_search(&node).is_ok())
    }

    /// In a script, the line to edit may be far from both passes.
    fn label_entry(
        &self,
        error: Diagnostic,
        values: &[NodeId],
        edits: &[Edit],
        which: &str,
    ) -> Diagnostic {
        let entry = self.recording.zip(edits.first());
        match entry.and_then(|(recording, edit)| recording.seen_from(&edit.span, &error.span)) {
            Some(call) => {
                let text = format!("{which} pass goes on into {} here", self.cut_values(values));
                error.label(call.clone(), text)
            }
            None => error,
        }
    }

    fn steps_between(&mut self, earlier: usize, later: usize) -> bool {
        let (from, to) = (self.flow.passes[earlier].site, self.flow.passes[later].site);
        let between =
            &self.flow.steps[to.step].statements[from.statement.index()..to.statement.index()];
        self.detail.spend(between.len());
        !self.detail.is_exhausted() && between.iter().any(|s| matches!(s.action, Action::Step(_)))
    }

    fn cut_values(&self, values: &[NodeId]) -> String {
        match values {
            [one] => self.flow.describe(*one),
            _ => "the shared values".into(),
        }
    }

    /// `None` if no text could be changed, or if the pass would be left with nothing to train.
    fn cut(
        &mut self,
        index: usize,
        gone: &[NodeId],
        is_shared: impl Fn(NodeId) -> bool,
    ) -> Option<Cut> {
        let (flow, pass, search) = (self.flow, &self.flow.passes[index], &mut self.detail);
        if !pass.is_backward || search.is_exhausted() {
            return None;
        }
        let route = flow.route(pass, search).nodes;
        let mut barred = FxHashSet::from_iter(gone.iter().copied());
        for &node in route.iter().filter(|&&node| is_shared(node)) {
            if flow.inner_sources(node).any(|source| barred.contains(&source)) {
                barred.insert(node);
            }
        }
        if barred.contains(&pass.root) {
            return None;
        }
        let on_route = |node: &NodeId| route.binary_search(node).is_ok();
        let next = |node| flow.inner_sources(node).filter(on_route);
        let kept = search.run([pass.root], |node| next(node).filter(|node| !barred.contains(node)));
        let lost = flow.params(route.iter().copied().filter(|&node| !search.has_found(node)));

        let (mut values, mut edits) = (BTreeSet::new(), Vec::new());
        for &node in &kept {
            for edge in flow.taped(node).filter(|edge| barred.contains(&edge.to)) {
                search.spend(flow.edges(node).len());
                edits.extend(
                    flow.edit_argument(node, edge, Change::Detach)
                        .filter(|_| !search.is_exhausted())?,
                );
                values.insert(edge.to);
            }
        }
        let (owners, owned) = (&self.owners[index], self.owners[index].params(flow));
        search.spend(owned.len());
        let is_owned = |param: &NodeId| owners.is_all() || owned.binary_search(param).is_ok();
        let behind = flow.params(search.run(values.iter().copied(), next));
        let changes_learning = owners.is_all() || behind.iter().any(is_owned);
        let still_trains = flow.params(kept).iter().any(is_owned);
        still_trains.then(|| Cut {
            values: values.into_iter().collect(),
            edits,
            lost,
            changes_learning,
        })
    }
}

fn too_late(error: Diagnostic, pass: &Pass) -> Diagnostic {
    let retain = error.span.language.spell(&Idiom::Retain(true));
    match pass.retain_graph {
        Some(true) => {
            error.note(format!("`{retain}` here is too late: it must be on the earlier pass"))
        }
        _ => error,
    }
}
