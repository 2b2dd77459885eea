//! `stale-gradient`: a derivative needs a parameter's value from before its update.

use std::collections::BTreeSet;

use graphc_ir::diagnostic::{Change, Code, Diagnostic, Edit, Idiom, Severity};
use graphc_ir::program::Action;

use super::Checker;
use super::accumulators::Accumulators;
use super::history::{NodeId, Pass, Search, Site};
use super::words::{agree, or_allow, spelled};

/// One derivative's need of one old value.
#[derive(Clone, Copy)]
struct Need<'u> {
    node: NodeId,
    param: NodeId,
    /// The statements that changed the parameter since it was read.
    updates: &'u [Site],
    /// PyTorch would stop here. It does not when the parameter changed before it was saved.
    stops_pytorch: bool,
}

impl Checker<'_> {
    pub(super) fn stale_gradients(
        &mut self,
        accumulators: &Accumulators,
        search: &mut Search,
    ) -> Result<(), Box<Diagnostic>> {
        for (index, pass) in self.flow.passes.iter().enumerate() {
            if !accumulators.updates_before(pass.site) {
                continue;
            }
            let mut needs = self.old_values(index, accumulators, search);
            needs.retain(|need| !self.blames_iteration(need.node, index));
            if search.is_exhausted() {
                return Err(self.flow.too_large(pass.site));
            }
            if let Some(&need) = needs.iter().max_by_key(|need| need.stops_pytorch) {
                let found = self.describe_stale(index, need, &needs, accumulators);
                self.report(pass.site, found);
            }
        }
        Ok(())
    }

    fn old_values<'u>(
        &self,
        index: usize,
        accumulators: &'u Accumulators,
        search: &mut Search,
    ) -> Vec<Need<'u>> {
        let (flow, pass) = (self.flow, &self.flow.passes[index]);
        let mut needs = Vec::new();
        for node in flow.route(pass, search).nodes {
            let Some(saved_at) = flow.made_at(node).filter(|_| flow.runs(node, search)) else {
                continue;
            };
            // PyTorch checks all that an operation saved, also for gradients that are not asked for.
            for edge in flow.taped(node).filter(|edge| self.mode.eager || search.has_found(edge.to))
            {
                for saved in flow.saved(edge).iter().filter(|saved| !saved.copied) {
                    let (param, viewed_at) = (flow[saved.node].base, flow[saved.node].viewed_at);
                    let read_at =
                        Site { statement: viewed_at.unwrap_or(saved_at.statement), ..saved_at };
                    let updates = accumulators.updates(param, read_at..pass.site);
                    let stops_pytorch = updates.last().is_some_and(|&update| update > saved_at);
                    if stops_pytorch || (!updates.is_empty() && search.has_found(edge.to)) {
                        needs.push(Need { node, param, updates, stops_pytorch });
                    }
                }
            }
        }
        needs
    }

    fn describe_stale(
        &mut self,
        index: usize,
        need: Need<'_>,
        needs: &[Need<'_>],
        accumulators: &Accumulators,
    ) -> Diagnostic {
        let (flow, pass) = (self.flow, &self.flow.passes[index]);
        let params = Vec::from_iter(BTreeSet::from_iter(needs.iter().map(|need| need.param)));
        let message = format!(
            "this `{}` needs {} from before {} update",
            pass.name(),
            flow.names(&params),
            agree(&params, "its", "their"),
        );
        let (param, operation) = (flow.describe(need.param), flow.operation_name(need.node));
        let mut found =
            Diagnostic::new(Code::StaleGradient, flow.span_at(pass.site).clone(), message)
                .caption("differentiates what was computed before the update")
                .label(
                    flow.span(need.node).clone(),
                    format!("the derivative of this `{operation}` needs {param}"),
                )
                .label(flow.span_at(need.updates[0]).clone(), format!("{param} is updated here"));
        found = self.label_caller(found, flow.span(need.node), "through this call");
        let is_refused = self.recording.map(|seen| seen.raised.contains_key(&pass.site.statement));
        found = found.note(match need.stops_pytorch {
            _ if is_refused == Some(true) => "PyTorch stops, with \"modified by an inplace operation\"",
            _ if is_refused == Some(false) => "PyTorch does not notice this update, and mixes the new value into the old gradient",
            true => "graphc uses the earlier value; PyTorch stops, with \"modified by an inplace operation\"",
            false => "graphc uses the earlier value; in PyTorch, what was read before the update changes with it",
        });
        if is_refused.unwrap_or(self.mode.eager && need.stops_pytorch) {
            found.severity = Severity::Error;
        }
        found = found.fix(
            "to learn against the updated parameters, do the forward computation after the update",
            self.recompute(pass, needs),
        );
        if let Some((help, edits)) = self.postpone(index, needs, accumulators) {
            found = found.fix(help, edits);
        }
        if found.is_error() {
            found
        } else {
            or_allow(found, "the earlier value is the one you want")
        }
    }

    /// In a script, moves the one statement that computes the loss below the update.
    fn recompute(&self, pass: &Pass, needs: &[Need<'_>]) -> Option<Edit> {
        let (flow, recording, span) = (self.flow, self.recording?, self.flow.span_at(pass.site));
        let loss = recording.seen_from(flow.span(pass.root), span)?;
        let is_within = |need: &Need<'_>| {
            recording.seen_from(flow.span(need.node), span).is_some_and(|at| at.line == loss.line)
        };
        let update = needs.iter().flat_map(|need| need.updates).max()?;
        let update = recording.seen_from(flow.span_at(*update), span)?;
        needs.iter().all(is_within).then(|| Edit::new(loss, Change::MoveBelow(update.line)))
    }

    /// Moves the updates below the pass, if they would still apply the same gradients there.
    fn postpone(
        &mut self,
        index: usize,
        needs: &[Need<'_>],
        accumulators: &Accumulators,
    ) -> Option<(String, Vec<Edit>)> {
        let (flow, pass, owners) = (self.flow, &self.flow.passes[index], &self.owners[index]);
        let span = flow.span_at(pass.site);
        let updates = needs.iter().map(|need| (need.updates.len() == 1).then(|| need.updates[0]));
        let (mut edits, mut moved) = (Vec::new(), BTreeSet::new());
        for update in updates.collect::<Option<BTreeSet<_>>>()? {
            let Action::Step(id) = flow.statement(update).action else { return None };
            let optimizer = &flow.steps[update.step][id];
            for param in optimizer.params().map(|param| flow.variable(update.step, param)) {
                self.detail.spend(1);
                if self.detail.is_exhausted()
                    || accumulators.changes_between(param, update..pass.site)
                {
                    return None;
                }
                moved.insert(param);
            }
            edits.push(Edit::new(flow.span_at(update), Change::MoveBelow(span.line)));
        }
        let mut help =
            String::from("to take both gradients at the same parameters, update after this pass");
        let filled = accumulators.filled_by(index);
        if pass.is_backward && filled.iter().any(|param| moved.contains(param)) {
            let mut own = owners.params(flow);
            own.retain(|param| filled.binary_search(param).is_ok());
            if own.is_empty() || own.iter().any(|param| moved.contains(param)) {
                return None;
            }
            let how = spelled(span, &Idiom::Restrict);
            help += &format!(", and keep this gradient out of that update{how}");
            edits.push(flow.restrict(pass.site, &own));
        }
        Some((help, edits))
    }
}
