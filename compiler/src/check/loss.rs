//! `constant-loss` and `detached-loss`: a loss lacks a history that it needs.

use graphc_ir::diagnostic::{Code, Diagnostic};
use graphc_ir::ops::autograd::Kind;

use super::Checker;
use super::blockage::Blockage;
use super::history::{NodeId, Pass, Search};
use super::words::or_allow;

/// What an operation is to the sum of terms that a loss may be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Sum,
    Scaling,
    Term,
}

impl Checker<'_> {
    pub(super) fn constant_loss(&mut self, pass: &Pass) {
        let (flow, facts) = (self.flow, self.flow.facts(pass.root));
        // Another step may run first, and give a state its history.
        let may_follow_another = flow.steps.len() > 1 || self.mode.partial;
        if facts.starts_with_history || (facts.has_history && may_follow_another) {
            return;
        }
        let message = match facts.has_history {
            true => "in the first step, this loss gives no parameter a gradient",
            false => "this loss gives no parameter a gradient",
        };
        let mut error =
            Diagnostic::new(Code::ConstantLoss, flow.span_at(pass.site).clone(), message)
                .caption("there is nothing to differentiate");
        if flow.span(pass.root).line != error.span.line {
            error = error.label(
                flow.span(pass.root).clone(),
                format!("{} has no history", flow.describe(pass.root)),
            );
        }
        let error = match self.blockage([pass.root], |node| flow[node].requires_grad) {
            Some(blockage) => self.unblock(error, &blockage),
            None if facts.has_history => {
                error.help("compute it from the parameters within the step")
            }
            None if self.recording.is_some() => error
                .note("it is computed from no tensor that has `requires_grad=True`")
                .help("compute it from the model's output with torch's own operations, and unfreeze what should be trained"),
            None => error.note("no parameter has a part in it").help(
                "compute it from the model's output, and make what should be trained a parameter",
            ),
        };
        self.report(pass.site, error);
    }

    pub(super) fn detached_loss(&mut self, pass: &Pass, search: &mut Search) {
        let flow = self.flow;
        if self.has_told(Code::DetachedLoss, pass.site) {
            return;
        }
        let is_idle = |node| flow.facts(node).from_params && !flow.facts(node).trains;
        let operands = |node| flow.inner_edges(node).iter().map(|edge| edge.to);
        let mut sum = pass.root;
        while let (Part::Scaling, Some(scaled)) = (self.part(sum), operands(sum).next()) {
            search.spend(1);
            sum = scaled;
        }
        if self.part(sum) != Part::Sum {
            return;
        }
        let within =
            |node| (self.part(node) != Part::Term).then(|| operands(node)).into_iter().flatten();
        let mut idle = search.run([sum], within);
        // A script reports one value with the gradient of another, as `a - a.detach() + b.detach()`.
        let is_cancelled =
            |&term: &NodeId| flow[term].kind == Kind::Detach && search.has_found(flow.origin(term));
        if self.recording.is_some() && idle.iter().any(is_cancelled) {
            return;
        }
        idle.retain(|&node| is_idle(node) && self.part(node) == Part::Term);
        if self.recording.is_some() {
            // A script also has teachers, and inputs that require a gradient.
            idle.retain(|&term| self.blockage([term], |node| flow.is_trained(node)).is_some());
        }
        idle.sort_unstable();
        let Some(&term) = idle.first() else { return };

        let message = match (&idle[..], flow.name(term)) {
            ([_], Some(name)) => format!("the term `{name}` of this loss trains nothing"),
            ([_], None) => "a term of this loss trains nothing".into(),
            _ => format!("{} terms of this loss train nothing", idle.len()),
        };
        let mut warning =
            Diagnostic::new(Code::DetachedLoss, flow.span_at(pass.site).clone(), message)
                .caption("the gradients are the same as without it");
        for &term in idle.iter().take(3) {
            warning = warning.label(
                flow.span(term).clone(),
                "computed from parameters, and gives none a gradient",
            );
        }
        let blockages =
            idle.iter().filter_map(|&term| self.blockage([term], |node| flow.is_trainable(node)));
        if let Some(blockage) = blockages.reduce(Blockage::and) {
            warning = self.unblock(warning, &blockage);
        }
        self.report(pass.site, or_allow(warning, "it is there only to be reported"));
    }

    fn part(&self, node: NodeId) -> Part {
        match self.flow[node].kind {
            Kind::Add | Kind::Subtract => Part::Sum,
            Kind::Scale => Part::Scaling,
            _ => Part::Term,
        }
    }
}
