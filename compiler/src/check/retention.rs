//! What a `backward` would have freed, had no later pass needed it.

use std::collections::BTreeMap;
use std::sync::Arc;

use graphc_ir::{Program, Span, TensorType};
use rustc_hash::FxHashMap;

use super::BUDGET;
use super::history::{Flow, History, NodeId, Search};

/// What outlives one `backward` for the sake of later passes.
#[derive(Clone, Debug)]
pub struct Retention {
    pub pass: Span,
    pub kept: Vec<Kept>,
}

/// A value that the derivative of an operation on both passes' routes needs.
#[derive(Clone, Debug)]
pub struct Kept {
    /// Where it was made.
    pub span: Span,
    pub name: Option<Arc<str>>,
    pub ty: TensorType,
    /// The next pass that needs it.
    pub for_pass: Span,
}

/// One entry for each `backward`, in order, or none for a program that is too large to check.
///
/// Inputs and variables are left out, since they are there anyway. A view counts as the tensor
/// that it is a view of.
pub fn retention(program: &Program) -> Vec<Retention> {
    let (steps, search) = (&[program], &mut Search::new(BUDGET));
    let Ok(history) = History::new(steps, search) else { return Vec::new() };
    let flow = Flow::new(history);

    // For each edge of each node, the next pass that takes it.
    let mut taken_by: FxHashMap<(NodeId, usize), usize> = FxHashMap::default();
    let mut found = Vec::new();
    for (index, pass) in flow.passes.iter().enumerate().rev() {
        let mut kept: BTreeMap<NodeId, usize> = BTreeMap::new();
        for node in
            flow.route(pass, search).nodes.into_iter().filter(|&node| flow.runs(node, search))
        {
            for (position, edge) in
                flow.inner_edges(node).iter().enumerate().filter(|(_, edge)| edge.saves)
            {
                if let Some(&later) = taken_by.get(&(node, position)) {
                    for value in flow.saved(edge).iter().map(|saved| flow[saved.node].base) {
                        kept.entry(value)
                            .and_modify(|next| *next = later.min(*next))
                            .or_insert(later);
                    }
                }
                if edge.flows && search.has_found(edge.to) {
                    taken_by.insert((node, position), index);
                }
            }
        }
        if search.is_exhausted() {
            return Vec::new();
        }
        kept.retain(|&value, _| flow.declaration(value).is_none());
        let describe = |(value, later): (NodeId, usize)| Kept {
            span: flow.span(value).clone(),
            name: flow.name(value).map(Arc::from),
            ty: flow.ty(value).clone(),
            for_pass: flow.span_at(flow.passes[later].site).clone(),
        };
        if pass.is_backward {
            let kept = kept.into_iter().map(describe).collect();
            found.push(Retention { pass: flow.span_at(pass.site).clone(), kept });
        }
    }
    found.reverse();
    found
}
