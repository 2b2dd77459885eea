//! Why a value that is computed from a parameter gives it no gradient.

use std::collections::BTreeSet;

use graphc_ir::Language;
use graphc_ir::diagnostic::{Change, Diagnostic, Edit};
use graphc_ir::ops::autograd::Kind;

use super::Checker;
use super::history::NodeId;

/// What a recording calls an operation that ran while gradients were turned off.
pub const NO_GRAD: &str = "no_grad";

/// The nearest way from a value to a parameter, along which no gradient flows.
pub struct Blockage {
    param: NodeId,
    /// The operations on the way that stop the gradient.
    stops: Vec<NodeId>,
    /// A state through which the way leads into an earlier step.
    state: Option<NodeId>,
}

impl Blockage {
    /// Both, told as one.
    pub fn and(mut self, other: Self) -> Self {
        self.stops.extend(other.stops);
        Self { state: self.state.or(other.state), ..self }
    }
}

impl Checker<'_> {
    pub(super) fn blockage(
        &mut self,
        values: impl IntoIterator<Item = NodeId>,
        is_wanted: impl Fn(NodeId) -> bool,
    ) -> Option<Blockage> {
        let flow = self.flow;
        let reached = self.detail.run(values, |node| flow.edges(node).iter().map(|edge| edge.to));
        let way_to = |param| {
            let way: Vec<_> = self.detail.way_back(param).collect();
            let passes = |from, to| flow.edges(from).iter().any(|edge| edge.to == to && edge.flows);
            // What follows integers only passes their lack of a gradient on.
            let stops =
                way.windows(2).filter(|w| flow.ty(w[0]).dtype.is_float() && !passes(w[1], w[0]));
            let stops: Vec<_> = stops.map(|w| w[1]).collect();
            let state = way[1..].iter().copied().find(|&node| flow.is_variable(node));
            (!stops.is_empty()).then_some(Blockage { param, stops, state })
        };
        reached.into_iter().find(|&node| is_wanted(node)).and_then(way_to)
    }

    /// Points at what stops the gradient, and says how to let it through.
    pub(super) fn unblock(&self, found: Diagnostic, blockage: &Blockage) -> Diagnostic {
        let (found, (help, edits)) = self.unblocking(found, blockage);
        found.fix(help, edits)
    }

    /// The same, with the help and its edits left for the caller to add.
    pub(super) fn unblocking(
        &self,
        mut found: Diagnostic,
        blockage: &Blockage,
    ) -> (Diagnostic, (String, Vec<Edit>)) {
        let (flow, Blockage { param, stops, state }) = (self.flow, blockage);
        let (param, stops) = (flow.describe(*param), BTreeSet::from_iter(stops.iter().copied()));
        let is_detach = |&stop: &NodeId| flow[stop].kind == Kind::Detach;
        for stop in stops.iter().take(2) {
            let message = match is_detach(stop) {
                true => format!("the gradient of {param} is cut here"),
                false if self.is_recorded_gradient(*stop) => {
                    "this gives a gradient without a history".into()
                }
                false => format!("no gradient passes through `{}`", flow.operation_name(*stop)),
            };
            found = found.label(flow.span(*stop).clone(), message);
        }
        let advice = match (state, stops.iter().find(|stop| !is_detach(stop))) {
            (Some(state), _) => {
                let state = flow.describe(*state);
                let help = format!(
                    "to train {param}, compute {state} in the step that uses it, without `detach`; \
                     as it is, {state} comes from an earlier step"
                );
                (help, Vec::new())
            }
            (_, Some(&stop)) if self.is_recorded_gradient(stop) => {
                let create = Change::Keyword("create_graph", Some("True".into()));
                let help = "to differentiate a gradient, ask for it with `create_graph=True`";
                (help.into(), vec![Edit::new(flow.span(stop), create)])
            }
            (_, Some(&stop)) if flow.operation_name(stop) == NO_GRAD => {
                (format!("to train {param}, compute this outside `torch.no_grad()`"), Vec::new())
            }
            (_, Some(&stop)) => {
                let help = format!(
                    "to train {param}, compute the loss from what comes before `{}`, or use a smooth \
                     function such as `softmax` or `sigmoid` in its place",
                    flow.operation_name(stop),
                );
                (help, Vec::new())
            }
            (None, None) => {
                let what = match (found.span.language, stops.first()) {
                    (Language::Rust, _) => "`.detach()`, `no_grad` or `frozen`".into(),
                    (Language::Python, Some(&stop)) => format!("`{}`", flow.operation_name(stop)),
                    _ => "`detach`".into(),
                };
                let edits = stops.iter().map(|&stop| Edit::new(flow.span(stop), Change::Unwrap));
                (format!("to train {param} through it, remove the {what}"), edits.collect())
            }
        };
        (found, advice)
    }
}
