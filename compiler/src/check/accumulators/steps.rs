//! `no-gradient` and `never-zeroed`: a `step` finds an accumulator always empty, or never.

use std::collections::BTreeSet;

use graphc_ir::diagnostic::{Change, Code, Diagnostic, Edit, Idiom};
use rustc_hash::FxHashSet;

use super::follow::Applied;
use super::{Accumulators, Event, Kind, stepped};
use crate::check::history::{Flow, NodeId, Site};
use crate::check::words::{agree, spelled};
use crate::check::{BY_HAND, Checker};

/// Each `layer.bias` that nothing reads, where `layer.weight` is trained. Such a layer is run
/// without its bias, as is usual before a norm, and nothing fails to learn.
pub fn unused_biases(flow: &Flow<'_>, events: &[Vec<Event>]) -> FxHashSet<NodeId> {
    let layer = |param, suffix| flow.name(param)?.strip_suffix(suffix);
    let filled = flow.variables().filter(|param| events[param.index()].iter().any(Event::fills));
    let trained: FxHashSet<_> = filled.filter_map(|param| layer(param, ".weight")).collect();
    let unread = flow.variables().filter(|&param| flow.inner_users(param).next().is_none());
    unread
        .filter(|&param| layer(param, ".bias").is_some_and(|layer| trained.contains(layer)))
        .collect()
}

impl Checker<'_> {
    /// Gives the parameters that it finds starved.
    pub(super) fn no_gradient(
        &mut self,
        site: Site,
        applied: &Applied,
        accumulators: &Accumulators<'_>,
    ) -> Vec<NodeId> {
        let flow = self.flow;
        let mut params = applied.empty.clone();
        params.retain(|param| !accumulators.spare.contains(param));
        if self.mode.partial {
            // A step that has its own `backward` and `zero_grad` hardly counts on another's.
            let has_backward = accumulators.steps_with_backward.contains(&site.step);
            params.retain(|&param| {
                let (before, after) = accumulators.around(param, site);
                before.iter().any(Event::empties)
                    || (has_backward && after.iter().any(Event::empties))
            });
        }
        let is_new = |_: &&NodeId| !self.has_told(Code::NoGradient, site);
        let Some(&param) = params.first().filter(is_new) else { return params };
        let optimizer = stepped(flow, site);
        let message =
            format!("`{}` never gets a gradient for {}", optimizer.name, flow.names(&params));
        let caption = match params.len() == optimizer.params().count() {
            true => "this changes nothing".into(),
            false => format!("this never changes {}", agree(&params, "it", "them")),
        };
        let warning =
            Diagnostic::new(Code::NoGradient, flow.span_at(site).clone(), message).caption(caption);
        let warning = self
            .misplaced(warning.clone(), site, param, accumulators)
            .unwrap_or_else(|| self.unreached(warning, site, &params, accumulators));
        self.report(site, warning);
        params
    }

    /// For a parameter that a `backward` of this step reaches, but at the wrong moment.
    fn misplaced(
        &mut self,
        warning: Diagnostic,
        site: Site,
        param: NodeId,
        accumulators: &Accumulators<'_>,
    ) -> Option<Diagnostic> {
        let (flow, (before, after)) = (self.flow, accumulators.around(param, site));
        self.detail.spend(before.len() + after.len());
        if self.detail.is_exhausted() {
            return None;
        }
        let (name, span) = (flow.describe(param), |event: &Event| flow.span_at(event.site));
        let Some(last) = before.iter().rposition(Event::fills) else {
            let fill = span(after.iter().find(|event| event.fills())?);
            let edit = Edit::new(flow.span_at(site), Change::MoveBelow(fill.line));
            let label =
                format!("{name} gets its gradient only here, and loses it before the next `step`");
            return Some(
                warning.label(fill.clone(), label).fix("step after the `backward`", [edit]),
            );
        };
        let since = before[..last].iter().rposition(|e| e.empties() || e.kind == Kind::Apply);
        let first = before[since.map_or(0, |at| at + 1)..].iter().find(|event| event.fills())?;
        let zeroes = || before[last..].iter().filter(|event| event.kind == Kind::Zero).map(span);
        let edits = zeroes().map(|zero| Edit::new(zero, Change::MoveAbove(span(first).line)));
        let warning = warning
            .label(span(&before[last]).clone(), format!("{name} gets its gradient here"))
            .label(zeroes().next()?.clone(), "and loses it here");
        Some(warning.fix("zero the gradients before the `backward`", edits))
    }

    /// For parameters that no `backward` of this step reaches.
    fn unreached(
        &mut self,
        mut warning: Diagnostic,
        site: Site,
        params: &[NodeId],
        accumulators: &Accumulators<'_>,
    ) -> Diagnostic {
        let (flow, param) = (self.flow, params[0]);
        let (name, it) = (flow.describe(param), agree(params, "it", "them"));
        self.detail.spend(flow.passes.len());
        let passes = if self.detail.is_exhausted() { &[] } else { &flow.passes[..] };
        let backwards = || passes.iter().filter(|pass| pass.is_backward);
        self.detail.run([param], |node| flow.receivers(node));
        if let Some(pass) = backwards().find(|pass| self.detail.has_found(pass.root)) {
            let span = flow.span_at(pass.site);
            warning = match &pass.targets {
                Some(targets) if !targets.contains(&param) => {
                    let inputs =
                        Vec::from_iter(BTreeSet::from_iter(targets.iter().chain(params).copied()));
                    let mut between = accumulators
                        .around(param, site)
                        .0
                        .iter()
                        .rev()
                        .take_while(|e| e.site > pass.site);
                    let is_enough = pass.site < site && !between.any(Event::empties);
                    warning
                        .label(
                            span.clone(),
                            format!("this loss depends on {name}, which is not among its `inputs`"),
                        )
                        .fix(
                            format!("to train {it}, add {it} to `inputs`"),
                            is_enough.then(|| flow.restrict(pass.site, &inputs)),
                        )
                }
                _ => warning
                    .label(span.clone(), "the gradient from here is zeroed before this `step`"),
            };
        } else if let Some(blockage) = self
            .blockage(backwards().map(|pass| pass.root), |node| params.binary_search(&node).is_ok())
        {
            warning = self.unblock(warning, &blockage);
        } else if let Some(unheld) = self.never_applied(accumulators) {
            let (optimizer, unheld) = (stepped(flow, site), flow.names(&unheld));
            warning = warning
                .label(optimizer.span.clone(), format!("`{}` is given its parameters here", optimizer.name))
                .note(format!("no loss depends on {name}, and no optimizer holds {unheld}, which a loss does depend on"))
                .help("make the optimizer after the last change to the model, from the parameters that it has then");
        } else if !self.detail.is_exhausted() {
            warning = warning
                .label(flow.span(param).clone(), format!("no loss of a `backward` depends on {name}"))
                .help(format!("to train {it}, use {it} in a loss, and call `backward` on that before the `step`"));
        }
        let optimizer = &stepped(flow, site).name;
        warning.help(format!(
            "if {} should stay fixed, leave {it} out of `{optimizer}`",
            agree(params, "it", "they")
        ))
    }

    /// In a recording, the parameters that get gradients again and again, all in vain.
    fn never_applied(&self, accumulators: &Accumulators<'_>) -> Option<Vec<NodeId>> {
        let is_idle = |param: &NodeId| {
            let events = &accumulators.events[param.index()];
            events.iter().filter(|event| event.fills()).count() > 1
                && events.iter().all(|event| event.fills() || event.empties())
        };
        let idle: Vec<_> = self.flow.variables().filter(is_idle).collect();
        (self.recording.is_some() && !idle.is_empty()).then_some(idle)
    }

    pub(super) fn never_zeroed(
        &mut self,
        site: Site,
        applied: &Applied,
        accumulators: &Accumulators<'_>,
    ) {
        let (flow, optimizer, span) =
            (self.flow, stepped(self.flow, site), self.flow.span_at(site));
        // The first `backward` of each parameter that this `step` is the first to apply.
        let own_fill = |&param: &NodeId| {
            let recent = accumulators
                .around(param, site)
                .0
                .iter()
                .rev()
                .take_while(|e| e.kind != Kind::Apply);
            let is_own = |event: &&Event| match event.kind {
                Kind::Fill(pass) => self.owners[pass as usize].include(optimizer),
                _ => false,
            };
            recent.filter(is_own).last().map(|event| event.site)
        };
        let params = &applied.never_emptied;
        let fill = params.iter().filter_map(own_fill).min();
        if params.is_empty()
            || self.has_told(Code::NeverZeroed, site)
            || (self.mode.partial && fill.is_none())
        {
            return;
        }
        let (gradient, is) = (agree(params, "gradient", "gradients"), agree(params, "is", "are"));
        let message = format!("the {gradient} of {} {is} never zeroed", flow.names(params));
        let mut warning = Diagnostic::new(Code::NeverZeroed, span.clone(), message)
            .caption("applies the sum of the gradients of all steps so far");
        if let Some(fill) = fill {
            warning = warning.label(flow.span_at(fill).clone(), "adds to what earlier steps left");
        }
        if *optimizer.name == *BY_HAND {
            let name = flow.name(params[0]).unwrap_or("p");
            let help = format!("empty each gradient after its update (`{name}.grad = None`)");
            return self.report(site, warning.help(help));
        }
        let zero = Idiom::ZeroGrad(optimizer.name.to_string());
        let (how, zero) = (spelled(span, &zero), span.language.spell(&zero));
        // One line of a script may gather the gradients of several batches.
        let accumulates = |fill: &Site| {
            let mut later =
                flow.passes[flow.pass_at(*fill) + 1..].iter().take_while(|p| p.site < site);
            self.recording.is_some()
                && later.any(|pass| flow.span_at(pass.site) == flow.span_at(*fill))
        };
        let (place, edit) = match fill.filter(|fill| !accumulates(fill)) {
            Some(fill) => {
                ("before the `backward`", Edit::new(flow.span_at(fill), Change::InsertAbove(zero)))
            }
            None => ("after the `step`", Edit::new(span, Change::InsertBelow(zero))),
        };
        self.report(site, warning.fix(format!("zero the gradients {place}{how}"), [edit]));
    }
}
