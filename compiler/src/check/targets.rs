//! `no-history`, `unused-target` and `zero-derivative`: a `grad` cannot say anything of a target.

use graphc_ir::Language;
use graphc_ir::diagnostic::{Change, Code, Diagnostic, Edit, Idiom};
use graphc_ir::ops::autograd::Kind;
use graphc_ir::program::{DeclKind, Operand};

use super::Checker;
use super::history::{Edge, Maker, NodeId, Pass, Route, Search};
use super::words::{agree, or_allow, spelled};

impl Checker<'_> {
    pub(super) fn no_history(&mut self, pass: &Pass) {
        let flow = self.flow;
        for &target in pass.targets.iter().flatten() {
            if flow.facts(target).starts_with_history {
                continue;
            }
            let (name, made) = (flow.describe(target), flow.span(target));
            let message = format!("`grad` aims at {name}, which has no history");
            let error = Diagnostic::new(Code::NoHistory, flow.span_at(pass.site).clone(), message)
                .label(
                    made.clone(),
                    "it depends on no parameter and on nothing marked `requires_grad`",
                );
            let program = flow.steps[flow[target].step];
            let mark = Idiom::RequireGrad(flow.name(target).unwrap_or("x").into());
            let help = format!(
                "mark {name} with `requires_grad` before it is used{}",
                spelled(made, &mark)
            );
            let change = match (flow[target].tensor, made.language) {
                (_, Language::Python) => Some(Change::RequireGrad),
                (Operand::Declared(id), _) if program[id].kind != DeclKind::Param => {
                    let declared = &program[id];
                    let (keyword, name, ty) =
                        (declared.kind.keyword(), &declared.name, &declared.ty);
                    Some(Change::Replace(format!("{keyword} {name}: {ty} requires_grad")))
                }
                (Operand::Local(_), language) if flow.name(target).is_some() => {
                    Some(Change::InsertBelow(language.spell(&mark)))
                }
                _ => None,
            };
            self.report(pass.site, error.fix(help, change.map(|change| Edit::new(made, change))));
        }
    }

    pub(super) fn idle_targets(&mut self, pass: &Pass, route: &Route, search: &mut Search) {
        let (flow, targets) = (self.flow, pass.targets.as_deref().unwrap_or_default());
        let is_flat = |&node: &NodeId| flow.inner_edges(node).iter().any(|edge| edge.flat);
        let is_reached = |target: &NodeId| route.nodes.binary_search(target).is_ok();
        if !route.carriers.is_empty()
            || (targets.iter().all(is_reached) && !route.nodes.iter().any(is_flat))
        {
            return;
        }
        let floor = targets.iter().copied().min().unwrap_or(pass.root);
        let follow = |search: &mut Search, takes: fn(&Edge) -> bool| {
            search.run([pass.root], |node| {
                let edges = flow.inner_edges(node).iter();
                edges.filter(move |edge| edge.to >= floor && takes(edge)).map(|edge| edge.to)
            })
        };
        follow(search, |edge| edge.flows && !edge.flat);
        let mut idle = targets.to_vec();
        idle.retain(|&target| flow.facts(target).starts_with_history && !search.has_found(target));
        if idle.is_empty() {
            return;
        }
        follow(search, |edge| edge.flows || edge.flat);
        let (flat, unused): (Vec<_>, Vec<_>) = idle.iter().partition(|&&t| search.has_found(t));
        // A penalty on a ReLU network's slope is flat in the biases, and still trains the weights.
        let is_idle =
            |&target: &NodeId| idle.len() == targets.len() || !self.flow.is_trained(target);
        if let Some(target) = flat.into_iter().find(is_idle) {
            let way: Vec<_> = search.way_back(target).collect();
            self.zero_derivative(pass, &way);
        }
        if !unused.is_empty() {
            self.unused_target(pass, &unused);
        }
    }

    /// `way` leads from a target up to the pass's root.
    fn zero_derivative(&mut self, pass: &Pass, way: &[NodeId]) {
        let flow = self.flow;
        let is_flat = |pair: &&[NodeId]| {
            flow.edges(pair[1]).iter().any(|edge| edge.to == pair[0] && edge.flat)
        };
        let Some(&[compared, flat]) = way.windows(2).find(is_flat) else { return };
        // In a recording, one call stands for a whole `grad`, and points at what it compared.
        let is_recorded = self.is_recorded_gradient(flat);
        let is_higher = is_recorded || matches!(flow[flat].maker, Maker::Derivative { .. });
        let culprit = if is_recorded { compared } else { flat };
        let (name, operation) = (flow.describe(way[0]), flow.operation_name(culprit));
        let message = format!("this derivative with respect to {name} is always zero");
        let warning =
            Diagnostic::new(Code::ZeroDerivative, flow.span_at(pass.site).clone(), message)
                .caption("every way to the target has a flat derivative");
        let at = flow.span(culprit);
        let warning = match (is_higher, is_recorded) {
            (true, true) => {
                warning.label(at.clone(), "the first derivative depends on this only in steps")
            }
            (true, false) => {
                warning.label(at.clone(), format!("`{operation}` is straight between its kinks"))
            }
            _ => warning.label(at.clone(), format!("`{operation}` is constant between its steps")),
        };
        let warning = match is_higher {
            true => warning.fix(
                "for a second derivative, use a smooth activation, such as `tanh` or `softplus`",
                (operation == "relu").then(|| Edit::new(at, Change::Rename("tanh"))),
            ),
            false => warning.help(format!("use a smooth function in place of `{operation}`")),
        };
        self.report(pass.site, or_allow(warning, "zero is the answer that you want"));
    }

    fn unused_target(&mut self, pass: &Pass, unused: &[NodeId]) {
        let (flow, target, span) = (self.flow, unused[0], self.flow.span_at(pass.site));
        let name = flow.describe(target);
        let names = match unused.iter().all(|&target| flow.name(target).is_some()) {
            true => flow.names(unused),
            false => name.clone(),
        };
        let message = format!("{} does not depend on {names}", flow.describe(pass.root));
        let caption = match self.recording {
            Some(_) => "PyTorch stops here".into(),
            None => format!("so {} zero", agree(unused, "that gradient is", "those gradients are")),
        };
        let mut warning =
            Diagnostic::new(Code::UnusedTarget, span.clone(), message).caption(caption);

        let origin = flow.inner_edges(target).first().map(|edge| edge.to);
        let is_piece = flow[target].base != target || flow[target].kind == Kind::Rearrange;
        if let Some(blockage) = self.blockage([pass.root], |node| node == target) {
            warning = self.unblock(warning, &blockage);
        } else if let Some(origin) = origin.filter(|&from| is_piece && self.detail.has_found(from))
        {
            let origin = flow.describe(origin);
            warning = warning
                .label(
                    flow.span(target).clone(),
                    format!("{name} is a new tensor, and the value is computed from {origin}"),
                )
                .help(format!(
                    "aim at {origin} and take the same part of its gradient, or compute the value \
                     from {name}"
                ));
        } else {
            let label = format!("the value is not computed from {name}");
            warning = warning
                .label(flow.span(target).clone(), label)
                .help("aim at the very tensor that the value was computed from");
        }
        if self.recording.is_some() && !flow.facts(pass.root).has_history {
            return self.report(pass.site, warning);
        }
        let how = spelled(span, &Idiom::AllowUnused);
        let allow = Change::Keyword("allow_unused", Some(span.language.flag(true).into()));
        let help = format!("if it is unused on purpose, say so{how}");
        self.report(pass.site, warning.fix(help, [Edit::new(span, allow)]));
    }
}
