//! The history of what `grad` gives, so that later passes can go through it.

use graphc_ir::diagnostic::Diagnostic;
use graphc_ir::limits::MAX_NODES;
use graphc_ir::ops::autograd::Dependence;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Edge, History, Maker, NodeId, Saved, Search, Site};

/// The terms whose sum is a gradient. A constant gradient has none.
pub type Terms = SmallVec<[NodeId; 2]>;

impl History<'_> {
    /// Adds a node for each derivative between `root` and the targets, and gives their gradients.
    pub(super) fn differentiate(
        &mut self,
        site: Site,
        root: NodeId,
        seed: Option<NodeId>,
        targets: &[NodeId],
        search: &mut Search,
    ) -> Result<Vec<Terms>, Box<Diagnostic>> {
        let floor = targets.iter().copied().min().unwrap_or(root);
        let reached = self.below(root, floor, search);
        let is_target: FxHashSet<_> = targets.iter().copied().collect();
        let on_path = self.leading_to(reached, |node| is_target.contains(&node), search);

        let mut gradients: FxHashMap<NodeId, Terms> = FxHashMap::default();
        gradients.insert(root, seed.into_iter().collect());
        for &node in on_path.iter().rev() {
            let (Maker::Statement(of) | Maker::Derivative { of, .. }) = self[node].maker else {
                continue;
            };
            let maker = Maker::Derivative { of, pass: site.statement };
            let terms = gradients.entry(node).or_default();
            if terms.len() > 1 {
                terms.drain(..).for_each(|term| _ = self.push_edge(term, true, None));
                terms.push(self.push_derivative(site, maker, node));
            }
            let upstream = terms.first().copied();
            for edge in self.edges(node).to_vec() {
                if edge.flows && search.has_found(edge.to) {
                    self.push_derivative_edges(&edge, upstream);
                    let term = self.push_derivative(site, maker, edge.to);
                    gradients.entry(edge.to).or_default().push(term);
                }
            }
            if self.nodes.len() > MAX_NODES
                || self.saved.len() > 8 * MAX_NODES
                || search.is_exhausted()
            {
                return Err(self.too_large(site));
            }
        }
        Ok(targets
            .iter()
            .map(|target| gradients.get(target).cloned().unwrap_or_default())
            .collect())
    }

    /// A derivative is the upstream gradient times a function of what was saved for it.
    fn push_derivative_edges(&mut self, edge: &Edge, upstream: Option<NodeId>) {
        let saved: SmallVec<[Saved; 4]> = self.saved(edge).into();
        if let Some(upstream) = upstream {
            self.push_edge(upstream, true, edge.saves.then_some(&saved));
        }
        for (position, this) in saved.iter().enumerate() {
            let is_needed = |&(at, _): &(usize, &Saved)| {
                at != position || this.dependence != Dependence::Factor
            };
            let others = saved.iter().enumerate().filter(is_needed).map(|(_, &other)| other);
            let upstream =
                upstream.map(|node| Saved { node, copied: false, dependence: Dependence::Factor });
            let needed: SmallVec<[Saved; 4]> = others.chain(upstream).collect();
            let flows = this.dependence != Dependence::Inert;
            self.push_edge(this.node, flows, Some(&needed)).flat =
                matches!(this.dependence, Dependence::Inert | Dependence::Stepwise);
        }
    }

    fn push_derivative(&mut self, site: Site, maker: Maker, of: NodeId) -> NodeId {
        self.push_node(site.step, maker, self[of].tensor)
    }
}
