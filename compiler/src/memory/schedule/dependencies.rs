//! Which kernels must come before which.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use graphc_ir::graph::SlotId;
use petgraph::Direction;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

use crate::form::{Kernels, Routine, Work};
use crate::memory::uses::Uses;

/// The first nodes are the kernels, under their own numbers. The others do no work: they stand
/// between two groups of kernels, so that the edges do not grow with the product of their sizes.
pub struct Dependencies {
    pub graph: DiGraph<Event, ()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Kernel,
    Check,
    /// Its predecessors have written a buffer.
    Written,
    /// Nothing needs the variable's old value any more, and no check is left.
    Released(SlotId),
}

impl Dependencies {
    pub fn new(kernels: &Kernels) -> Self {
        let mut this = Self { graph: DiGraph::new() };
        let (mut last_check, mut last_exchange) = (None, None);
        let uses = Uses::of(kernels);
        for (index, kernel) in kernels.kernels.iter().enumerate() {
            // The ranks of a job must meet in the same order.
            let (node, earlier) = match kernel.work {
                Work::Routine(Routine::Check { .. }) => (Event::Check, last_check.replace(index)),
                Work::Routine(Routine::AllReduce { .. }) => {
                    (Event::Kernel, last_exchange.replace(index))
                }
                _ => (Event::Kernel, None),
            };
            this.add(node, earlier);
        }

        uses.values().for_each(|uses| this.order_uses(uses));
        let mut old_readers = FxHashMap::<SlotId, Vec<usize>>::default();
        for (old, slot) in kernels.slots().filter(|&(buffer, _)| uses[buffer].writers.is_empty()) {
            old_readers.entry(slot).or_default().extend(&uses[old].readers);
        }
        for (new, slot) in kernels.slots().filter(|&(buffer, _)| !uses[buffer].writers.is_empty()) {
            let readers = old_readers.remove(&slot).unwrap_or_default().into_iter();
            let others = readers.filter(|&reader| uses[new].writers[..] != [reader]);
            let released = this.add(Event::Released(slot), others.chain(last_check));
            uses[new].writers.iter().for_each(|&writer| this.link(released, writer));
        }
        this
    }

    /// Writers, then each amender in turn, then readers.
    fn order_uses(&mut self, uses: &Uses) {
        let mut done = match uses.writers[..] {
            [] => return,
            [writer] => writer,
            _ => self.add(Event::Written, uses.writers.iter().copied()),
        };
        for &amender in &uses.amenders {
            if uses.writers.binary_search(&amender).is_err() {
                self.link(done, amender);
                done = amender;
            }
        }
        uses.readers.iter().for_each(|&reader| self.link(done, reader));
    }

    fn add(&mut self, node: Event, earlier: impl IntoIterator<Item = usize>) -> usize {
        let index = self.graph.add_node(node).index();
        earlier.into_iter().for_each(|earlier| self.link(earlier, index));
        index
    }

    fn link(&mut self, earlier: usize, later: usize) {
        if earlier != later {
            self.graph.add_edge(NodeIndex::new(earlier), NodeIndex::new(later), ());
        }
    }

    pub fn len(&self) -> usize {
        self.graph.node_count()
    }

    pub fn node(&self, node: usize) -> Event {
        self.graph[NodeIndex::new(node)]
    }

    /// `Incoming` gives the nodes that must come directly before. May list a node twice.
    pub fn neighbors(&self, node: usize, direction: Direction) -> impl Iterator<Item = usize> {
        self.graph.neighbors_directed(NodeIndex::new(node), direction).map(NodeIndex::index)
    }

    /// For each node, how many [`Self::neighbors`] it has.
    pub fn degrees(&self, direction: Direction) -> Vec<usize> {
        (0..self.len()).map(|node| self.neighbors(node, direction).count()).collect()
    }

    /// The variables whose new value is needed before their old one can go.
    pub fn cyclic_slots(&self) -> impl Iterator<Item = SlotId> {
        let cycles = kosaraju_scc(&self.graph).into_iter().filter(|nodes| nodes.len() > 1);
        cycles.flatten().filter_map(|node| match self.graph[node] {
            Event::Released(slot) => Some(slot),
            _ => None,
        })
    }

    /// The kernels' own order, but for the writes to variables that have to wait.
    pub fn written_order(&self) -> Vec<usize> {
        let rank = |node| self.node(node) == Event::Kernel;
        let mut waiting = self.degrees(Direction::Incoming);
        let ready = (0..self.len()).filter(|&node| waiting[node] == 0);
        let mut ready: BinaryHeap<_> = ready.map(|node| Reverse((rank(node), node))).collect();
        let mut order = Vec::with_capacity(self.len());
        while let Some(Reverse((_, node))) = ready.pop() {
            order.push(node);
            for later in self.neighbors(node, Direction::Outgoing) {
                waiting[later] -= 1;
                ready.extend((waiting[later] == 0).then(|| Reverse((rank(later), later))));
            }
        }
        assert_eq!(order.len(), self.len(), "the kernels wait for each other in a cycle");
        order
    }
}
