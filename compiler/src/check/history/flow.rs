//! What reaches what once the state has settled, and the route of each pass.

use std::ops::Deref;

use rustc_hash::FxHashSet;

use super::{Edge, History, NodeId, Pass, Search};

/// What is true of one node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    /// It has a history in some step.
    pub has_history: bool,
    /// It has one already in the first step.
    pub starts_with_history: bool,
    /// A gradient from it reaches a parameter.
    pub trains: bool,
    /// Its value is computed from a parameter within the step.
    pub from_params: bool,
    /// Its history is longer with every step.
    pub grows: bool,
}

/// A history with its facts.
pub struct Flow<'a> {
    history: History<'a>,
    facts: Vec<Facts>,
    /// Every edge as `(to, from, flows)`, sorted, and where each node's begin.
    users: Vec<(NodeId, NodeId, bool)>,
    first_user: Vec<usize>,
}

/// Where one pass goes.
pub struct Route {
    /// The nodes that get a gradient, ascending.
    pub nodes: Vec<NodeId>,
    /// The states among them through which it would go on into an earlier step.
    pub carriers: Vec<NodeId>,
}

impl<'a> Deref for Flow<'a> {
    type Target = History<'a>;

    fn deref(&self) -> &History<'a> {
        &self.history
    }
}

impl<'a> Flow<'a> {
    pub fn new(history: History<'a>) -> Self {
        // These searches take linear time, and half of one would leave facts that contradict.
        let mut search = Search::new(usize::MAX);
        let edges = |from| history.edges(from).iter().map(move |edge| (edge.to, from, edge.flows));
        let mut users: Vec<_> = history.node_ids().flat_map(edges).collect();
        users.sort_by_key(|&(to, ..)| to);
        let mut first_user = vec![0; history.nodes.len() + 1];
        users.iter().for_each(|(to, ..)| first_user[to.index() + 1] += 1);
        (1..first_user.len()).for_each(|node| first_user[node] += first_user[node - 1]);
        let facts = vec![Facts::default(); history.nodes.len()];
        let mut flow = Self { history, facts, users, first_user };

        let leaves: Vec<_> = flow.node_ids().filter(|&node| flow[node].requires_grad).collect();
        let params: Vec<_> = flow.variables().filter(|&node| flow.is_trainable(node)).collect();
        for node in search.run(leaves.clone(), |node| flow.receivers(node)) {
            flow.facts[node.index()].has_history = true;
        }
        for node in
            search.run(leaves, |node| flow.receivers(node).filter(|&n| !flow.is_variable(n)))
        {
            flow.facts[node.index()].starts_with_history = true;
        }
        for node in search.run(params.clone(), |node| flow.receivers(node)) {
            flow.facts[node.index()].trains = true;
        }
        for node in search.run(params, |node| flow.inner_users(node)) {
            flow.facts[node.index()].from_params = true;
        }
        flow.find_growth();
        flow
    }

    /// A history grows if it leads to a cycle: peel off the finite ones, from the leaves up.
    fn find_growth(&mut self) {
        let mut waiting: Vec<_> = self.node_ids().map(|node| self.sources(node).count()).collect();
        let is_leaf = |node: &NodeId| self.facts(*node).has_history && waiting[node.index()] == 0;
        let mut finite: Vec<_> = self.node_ids().filter(is_leaf).collect();
        while let Some(node) = finite.pop() {
            for user in self.receivers(node) {
                waiting[user.index()] -= 1;
                if waiting[user.index()] == 0 {
                    finite.push(user);
                }
            }
        }
        self.facts.iter_mut().zip(waiting).for_each(|(facts, waiting)| facts.grows = waiting > 0);
    }

    pub fn facts(&self, node: NodeId) -> Facts {
        self.facts[node.index()]
    }

    /// The nodes made from this one, each with whether a gradient flows back from it.
    fn users(&self, node: NodeId) -> impl Iterator<Item = (NodeId, bool)> {
        let users = &self.users[self.first_user[node.index()]..self.first_user[node.index() + 1]];
        users.iter().map(|&(_, user, flows)| (user, flows))
    }

    /// The nodes made from this one within the step.
    pub fn inner_users(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.users(node).map(|(user, _)| user).filter(|&user| !self.is_variable(user))
    }

    /// The nodes that take over this one's history.
    pub fn receivers(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.users(node).filter_map(|(user, flows)| flows.then_some(user))
    }

    /// The edges that PyTorch's tape has, and so the ones that it saves for.
    pub fn taped(&self, node: NodeId) -> impl Iterator<Item = &Edge> {
        self.edges(node).iter().filter(|edge| edge.flows && self.facts(edge.to).has_history)
    }

    /// The nodes that a gradient goes to next, in this step or an earlier one.
    pub fn sources(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.taped(node).map(|edge| edge.to)
    }

    /// The same, but none in an earlier step.
    pub fn inner_sources(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.sources(node).filter(move |_| !self.is_variable(node))
    }

    /// The `assign`s that leave a value with a history in this state.
    pub fn carrying_assigns(&self, state: NodeId) -> impl Iterator<Item = NodeId> {
        self.sources(state).filter(|&assign| self.sources(assign).next().is_some())
    }

    /// Whether the node is a state that can start a step with a history from an earlier one.
    pub fn carries(&self, node: NodeId) -> bool {
        self.is_variable(node) && self.carrying_assigns(node).next().is_some()
    }

    /// The parameters among `nodes`.
    pub fn params(&self, nodes: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
        let mut params: Vec<_> =
            nodes.into_iter().filter(|&node| self.is_trainable(node)).collect();
        params.sort_unstable();
        params
    }

    /// The parameters that a pass would reach in earlier steps.
    pub fn params_behind(&self, pass: &Pass, route: &Route, search: &mut Search) -> Vec<NodeId> {
        if route.carriers.is_empty() {
            return Vec::new();
        }
        let behind = search.run(route.carriers.iter().copied(), |node| self.sources(node));
        match &pass.targets {
            None => self.params(behind),
            Some(targets) => self.params(targets.iter().copied().filter(|&t| search.has_found(t))),
        }
    }

    /// Afterwards `search` has found the nodes of the route.
    pub fn route(&self, pass: &Pass, search: &mut Search) -> Route {
        let carries = |&node: &NodeId| self.carries(node);
        let Some(targets) = &pass.targets else {
            let root = Some(pass.root).filter(|&root| self.facts(root).has_history);
            let mut nodes = search.run(root, |node| self.inner_sources(node));
            self.charge_edges(&nodes, search);
            nodes.sort_unstable();
            return Route { carriers: nodes.iter().copied().filter(carries).collect(), nodes };
        };
        let lowest = targets.iter().copied().min().unwrap_or(pass.root);
        let floor = if self.is_variable(lowest) { NodeId::new(0) } else { lowest };
        let reached = self.below(pass.root, floor, search);
        let states: Vec<_> = reached.iter().copied().filter(carries).collect();
        let carriers = self.carrying_to(&states, targets, search);
        let ends: FxHashSet<_> = targets.iter().chain(&carriers).copied().collect();
        Route { nodes: self.leading_to(reached, |node| ends.contains(&node), search), carriers }
    }

    /// Those of `states` whose history from earlier steps holds one of the targets.
    fn carrying_to(
        &self,
        states: &[NodeId],
        targets: &[NodeId],
        search: &mut Search,
    ) -> Vec<NodeId> {
        if states.is_empty() {
            return Vec::new();
        }
        let found_behind = |search: &Search| -> Vec<_> {
            let is_found = |&state: &NodeId| self.sources(state).any(|left| search.has_found(left));
            states.iter().copied().filter(is_found).collect()
        };
        // A variable that nothing replaces is the same tensor in every step. Any other is the
        // tensor that the last step left in it, and is met only in that step.
        let variables = targets.iter().copied().filter(|&target| self.is_variable(target));
        let (lasting, replaced): (Vec<_>, Vec<_>) =
            variables.partition(|&v| self.edges(v).is_empty());
        search.run(lasting, |node| self.receivers(node));
        let mut carriers = found_behind(search);

        let left = replaced.iter().flat_map(|&state| self.sources(state));
        search.run(
            left.flat_map(|assign| self.receivers(assign)).filter(|&n| !self.is_variable(n)),
            |node| self.receivers(node).filter(|&user| !self.is_variable(user)),
        );
        carriers.extend(found_behind(search));
        carriers.sort_unstable();
        carriers.dedup();
        carriers
    }

    /// Whether the pass whose route `search` has just found runs this node's derivative.
    pub fn runs(&self, node: NodeId, search: &Search) -> bool {
        self.inner_edges(node).iter().any(|edge| edge.flows && search.has_found(edge.to))
    }
}
