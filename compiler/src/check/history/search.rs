//! Searches of the history that cost only what they visit.

use super::{History, NodeId};

/// Scratch space for breadth-first searches. It remembers the latest.
pub struct Search {
    /// For each node, the last search that found it, and from where.
    found: Vec<(u32, NodeId)>,
    current: u32,
    /// How many more edges it may follow.
    budget: usize,
}

impl Search {
    pub fn new(budget: usize) -> Self {
        Self { found: Vec::new(), current: 0, budget }
    }

    /// Counts work that was done elsewhere.
    pub fn spend(&mut self, work: usize) {
        self.budget = self.budget.saturating_sub(work);
    }

    /// `starts` and all that they lead to, nearest first. Once the budget is spent, only `starts`.
    pub fn run<Next: IntoIterator<Item = NodeId>>(
        &mut self,
        starts: impl IntoIterator<Item = NodeId>,
        mut next: impl FnMut(NodeId) -> Next,
    ) -> Vec<NodeId> {
        self.current += 1;
        let mut order: Vec<_> =
            starts.into_iter().filter(|&start| self.find(start, start)).collect();
        let mut done = 0;
        while done < order.len() && !self.is_exhausted() {
            let from = order[done];
            order.extend(next(from).into_iter().filter(|&node| self.find(node, from)));
            done += 1;
        }
        order
    }

    pub fn has_found(&self, node: NodeId) -> bool {
        self.found.get(node.index()).is_some_and(|&(search, _)| search == self.current)
    }

    /// The way back from a node that was found to its start, both included.
    pub fn way_back(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let parent =
            |node: &NodeId| Some(self.found[node.index()].1).filter(|parent| parent != node);
        std::iter::successors(Some(node), parent)
    }

    /// If so, no result since then is complete.
    pub fn is_exhausted(&self) -> bool {
        self.budget == 0
    }

    fn find(&mut self, node: NodeId, from: NodeId) -> bool {
        self.spend(1);
        if self.found.len() <= node.index() {
            self.found.resize(node.index() + 1, (0, node));
        }
        let is_new = !self.has_found(node);
        if is_new {
            self.found[node.index()] = (self.current, from);
        }
        is_new
    }
}

impl History<'_> {
    /// What a gradient from `root` can reach within the step, down to the node `floor`.
    pub(super) fn below(&self, root: NodeId, floor: NodeId, search: &mut Search) -> Vec<NodeId> {
        let nodes = search.run([root], |node| {
            self.inner_edges(node).iter().filter(|e| e.flows && e.to >= floor).map(|edge| edge.to)
        });
        self.charge_edges(&nodes, search);
        nodes
    }

    /// A search counts the edges that it follows. Those that it turns down take time too.
    pub(super) fn charge_edges(&self, nodes: &[NodeId], search: &mut Search) {
        search.spend(nodes.iter().map(|&node| self.edges(node).len()).sum());
    }

    /// Those of `nodes` that are targets or pass a gradient to one, in ascending order. They
    /// become what `search` has found.
    pub(super) fn leading_to(
        &self,
        mut nodes: Vec<NodeId>,
        is_target: impl Fn(NodeId) -> bool,
        search: &mut Search,
    ) -> Vec<NodeId> {
        search.current += 1;
        nodes.sort_unstable();
        nodes.retain(|&node| {
            let leads =
                self.inner_edges(node).iter().any(|edge| edge.flows && search.has_found(edge.to));
            (leads || is_target(node)) && search.find(node, node)
        });
        nodes
    }
}
