//! `shared-target`: a target network is updated from itself, since both names mean one network.

use graphc_ir::Language;
use graphc_ir::diagnostic::{Code, Diagnostic};
use graphc_ir::ops::autograd::Kind;
use rustc_hash::FxHashMap;

use super::Checker;
use super::accumulators::Accumulators;
use super::history::{NodeId, Overwrite};
use super::words::or_allow;

/// A soft update is never deeper than this.
const MAX_DEPTH: usize = 6;

/// How a value is made of one parameter and nothing else.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mixture {
    Itself,
    /// As in weight decay by hand.
    Scaled,
    Blend,
}

impl Checker<'_> {
    pub(super) fn shared_targets(&mut self, accumulators: &Accumulators<'_>) {
        let flow = self.flow;
        let mut by_place: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for overwrite in &flow.overwrites {
            by_place.entry(flow.span_at(overwrite.site)).or_default().push(overwrite);
        }
        for (span, overwrites) in by_place {
            // Two networks may well share some layers.
            let is_shared = |&&Overwrite { site, param, value }: &&Overwrite| {
                // What was read before an update is a backup, and putting it back does something.
                let is_current = |node| {
                    flow.made_at(node)
                        .is_none_or(|at| accumulators.updates(param, at..site).is_empty())
                };
                flow[value].kind != Kind::Subtract
                    && self
                        .mixture(value, param, &is_current, MAX_DEPTH)
                        .is_some_and(|how| how != Mixture::Scaled)
            };
            let mut params: Vec<_> = overwrites.iter().map(|overwrite| overwrite.param).collect();
            params.sort_unstable();
            params.dedup();
            // A script may load its own state once, after changing some of it.
            let is_single = self.recording.is_some() && params.len() == overwrites.len();
            if is_single || !overwrites.iter().all(is_shared) {
                continue;
            }
            let message = format!("this updates {} from the same parameters", flow.names(&params));
            let warning = Diagnostic::new(Code::SharedTarget, span.clone(), message)
                .caption("the target and its source are one network, so this changes nothing");
            let warning = match span.language {
                Language::Gir => warning.help("declare parameters of its own for the target"),
                Language::Rust => warning
                    .note("a `clone()` of a layer shares its variables, which go by name")
                    .help("build the target anew, with another name"),
                Language::Python => warning
                    .note("`target = net` and `copy.copy(net)` share their parameters with `net`")
                    .help("make the target with `copy.deepcopy`"),
            };
            self.report(overwrites[0].site, or_allow(warning, "they are meant to be one"));
        }
    }

    fn mixture(
        &self,
        value: NodeId,
        param: NodeId,
        is_current: &dyn Fn(NodeId) -> bool,
        depth: usize,
    ) -> Option<Mixture> {
        let (flow, depth) = (self.flow, depth.checked_sub(1).filter(|_| is_current(value))?);
        let is_read = flow.operation_name(value) == "read" && flow[value].base == param;
        if value == param || is_read {
            return Some(Mixture::Itself);
        }
        // Weight decay by hand has a negative factor, and a soft update has none.
        let mut negates = flow.operation_name(value) == "neg";
        let arguments = flow.operation(value)?.action.arguments();
        arguments
            .for_each_leaf(|arg| negates |= arg.as_number().is_some_and(|factor| factor < 0.0));
        if negates {
            return None;
        }
        let part =
            |at: usize| self.mixture(flow.inner_edges(value).get(at)?.to, param, is_current, depth);
        match flow[value].kind {
            Kind::Detach => part(0),
            Kind::Rearrange
                if flow.inner_edges(value).iter().all(|e| flow.ty(e.to) == flow.ty(value)) =>
            {
                part(0).filter(|_| flow[value].is_in_order())
            }
            Kind::Scale => {
                part(0).map(|how| if how == Mixture::Itself { Mixture::Scaled } else { how })
            }
            Kind::Add | Kind::Blend => part(0).and(part(1)).map(|_| Mixture::Blend),
            Kind::Subtract => (part(0)? == Mixture::Itself && part(1)? == Mixture::Itself)
                .then_some(Mixture::Blend),
            _ => None,
        }
    }
}
