//! `inplace-overwrite`: a derivative needs a saved tensor that has been overwritten since.

use graphc_ir::diagnostic::{Change, Code, Diagnostic, Edit};
use graphc_ir::program::Action;
use rustc_hash::FxHashMap;

use super::Recording;
use crate::check::Checker;
use crate::check::history::{NodeId, Search, Site};

/// Whether the operation writes some or all elements anew, and so has no form that is not in place.
pub fn is_assignment(operation: &str) -> bool {
    matches!(operation, "setitem" | "copy_" | "fill_" | "zero_")
}

impl Checker<'_> {
    pub(in crate::check) fn overwritten(&mut self, recording: &Recording, search: &mut Search) {
        let (flow, program) = (self.flow, self.flow.steps[0]);
        let mut writes: FxHashMap<NodeId, Vec<Site>> = FxHashMap::default();
        for statement in program.statement_ids() {
            if let Action::Opaque(call) = &program[statement].action {
                for &saved in &call.overwrites {
                    writes
                        .entry(flow.node(0, saved))
                        .or_default()
                        .push(Site { step: 0, statement });
                }
            }
        }
        for (index, pass) in flow.passes.iter().enumerate() {
            if !recording.raised.contains_key(&pass.site.statement) {
                continue;
            }
            let overwrite = |node: NodeId| {
                let during = flow.made_at(node)?..pass.site;
                flow.taped(node).flat_map(|edge| flow.saved(edge)).find_map(|saved| {
                    let write = writes.get(&saved.node)?.iter().find(|at| during.contains(at))?;
                    Some((node, saved.node, *write))
                })
            };
            let route = flow.route(pass, search).nodes;
            let run = route.into_iter().filter(|&node| flow.runs(node, search));
            let mut found: Vec<_> = run.filter_map(overwrite).collect();
            found.retain(|&(node, ..)| !self.blames_iteration(node, index));
            if let Some(&(node, saved, write)) = found.last() {
                let error = self.describe_overwritten(pass.site, node, saved, write);
                self.report(pass.site, error);
            }
        }
    }

    fn describe_overwritten(
        &self,
        site: Site,
        node: NodeId,
        saved: NodeId,
        at: Site,
    ) -> Diagnostic {
        let (flow, name, written) = (self.flow, self.flow.describe(saved), self.flow.span_at(at));
        let [pass, writer] = [site, at].map(|site| flow.statement(site).action.name());
        let message = format!("this `{pass}` needs {name}, which was overwritten in place");
        let need = format!("the derivative of this `{}` needs {name}", flow.operation_name(node));
        let error = Diagnostic::new(Code::InplaceOverwrite, flow.span_at(site).clone(), message)
            .caption("PyTorch stops here, with \"modified by an inplace operation\"")
            .label(flow.span(node).clone(), need)
            .label(written.clone(), "and this overwrites it");
        if flow.declaration(saved).is_some() {
            error.help(format!("change {name} only after the `{pass}`"))
        } else if is_assignment(writer) {
            let help = "write into a copy, or collect the parts in a list and `torch.stack` them";
            error.fix(help, [Edit::new(written, Change::WriteIntoCopy)])
        } else {
            let help =
                "make a new tensor, with `a = a + b` for `a += b`, or without `inplace=True`";
            error.fix(help, [Edit::new(written, Change::OutOfPlace)])
        }
    }
}
