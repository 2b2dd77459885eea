//! `leaked-history`: in PyTorch, a state's history would grow for ever and serve no gradient.

use graphc_ir::diagnostic::{Code, Diagnostic};

use super::Checker;
use super::history::{NodeId, Search};

impl Checker<'_> {
    /// Gradients flow through `carriers`, which `carried-history` has reported.
    pub(super) fn leaked_history(
        &mut self,
        carriers: impl IntoIterator<Item = NodeId>,
        search: &mut Search,
    ) {
        let flow = self.flow;
        search.run(carriers, |node| flow.sources(node));
        let leaks = |&state: &NodeId| flow.facts(state).grows && !search.has_found(state);
        let leaking: Vec<_> = flow.variables().filter(leaks).collect();
        search.run(leaking.iter().copied(), |node| flow.sources(node));
        for &state in &leaking {
            let name = flow.describe(state);
            for &assign in flow.assigns(state) {
                let grows = search.has_found(assign) && flow.facts(assign).grows;
                let Some(site) = flow.made_at(assign).filter(|_| grows) else { continue };
                let last = flow
                    .sources(state)
                    .find(|&left| flow[left].step == site.step)
                    .unwrap_or(assign);
                let (span, message) = (
                    flow.span(assign),
                    format!("the history of {name} would grow with every step"),
                );
                let warning = Diagnostic::new(Code::LeakedHistory, span.clone(), message)
                    .caption("stores the value together with its history")
                    .label(flow.span(state).clone(), format!("{name} lasts from step to step"))
                    .note("no gradient uses it, so graphc keeps none of it; PyTorch would run out of memory")
                    .fix("detach the value, which changes nothing that is learned", [self.detach_left(last)]);
                self.report(site, warning);
            }
        }
    }
}
