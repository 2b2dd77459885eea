//! Which kernels must come before which.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use graphc_ir::graph::SlotId;
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

use crate::form::{Home, Kernels, Routine, Work};
use crate::memory::uses::Uses;

/// The first nodes are the kernels, under their own numbers. The others do no work: they stand
/// between two groups of kernels, so that the edges do not grow with the product of their sizes.
pub struct Dependencies {
    graph: DiGraph<Node, ()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Node {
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
        for (index, kernel) in kernels.kernels.iter().enumerate() {
            // The ranks of a job must meet in the same order.
            let (node, earlier) = match kernel.work {
                Work::Routine(Routine::Check { .. }) => (Node::Check, last_check.replace(index)),
                Work::Routine(Routine::AllReduce { .. }) => {
                    (Node::Kernel, last_exchange.replace(index))
                }
                _ => (Node::Kernel, None),
            };
            this.add(node, earlier);
        }

        let uses = Uses::of(kernels);
        let mut old_readers = FxHashMap::<SlotId, Vec<usize>>::default();
        for (buffer, uses) in kernels.buffers.iter().zip(&uses) {
            this.order_uses(uses);
            if let (Home::Slot(slot), true) = (&buffer.home, uses.writers.is_empty()) {
                old_readers.entry(*slot).or_default().extend(&uses.readers);
            }
        }
        for (buffer, uses) in kernels.buffers.iter().zip(&uses) {
            if let (Home::Slot(slot), false) = (&buffer.home, uses.writers.is_empty()) {
                let readers = old_readers.remove(slot).unwrap_or_default().into_iter();
                let others = readers.filter(|&reader| uses.writers[..] != [reader]);
                let released = this.add(Node::Released(*slot), others.chain(last_check));
                uses.writers.iter().for_each(|&writer| this.link(released, writer));
            }
        }
        this
    }

    /// Writers, then each amender in turn, then readers.
    fn order_uses(&mut self, uses: &Uses) {
        let mut done = match uses.writers[..] {
            [] => return,
            [writer] => writer,
            _ => self.add(Node::Written, uses.writers.iter().copied()),
        };
        for &amender in &uses.amenders {
            if uses.writers.binary_search(&amender).is_err() {
                self.link(done, amender);
                done = amender;
            }
        }
        uses.readers.iter().for_each(|&reader| self.link(done, reader));
    }

    fn add(&mut self, node: Node, earlier: impl IntoIterator<Item = usize>) -> usize {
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

    pub fn node(&self, node: usize) -> Node {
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

    /// The kernels' own order, but for the writes to variables that have to wait. Where such a
    /// write waits for itself the order ignores the wait, and the variable is listed.
    pub fn written_order(&self) -> (Vec<usize>, Vec<SlotId>) {
        let entry = |node| Reverse((self.node(node) == Node::Kernel, node));
        let mut waiting = self.degrees(Direction::Incoming);
        let mut ready: BinaryHeap<_> =
            (0..self.len()).filter(|&node| waiting[node] == 0).map(entry).collect();
        let (mut order, mut cyclic) = (Vec::with_capacity(self.len()), Vec::new());
        let mut stuck = 0;
        loop {
            while let Some(Reverse((_, node))) = ready.pop() {
                order.push(node);
                for later in self.neighbors(node, Direction::Outgoing) {
                    if waiting[later] == 1 {
                        ready.push(entry(later));
                    }
                    waiting[later] = waiting[later].saturating_sub(1);
                }
            }
            let Some(skipped) = waiting[stuck..].iter().position(|&count| count > 0) else { break };
            stuck += skipped;
            // Every kernel before this one has run, so all that it can wait for is a variable.
            for before in self.neighbors(stuck, Direction::Incoming) {
                if let (Node::Released(slot), 1..) = (self.node(before), waiting[before]) {
                    waiting[before] = 0;
                    ready.push(entry(before));
                    cyclic.push(slot);
                }
            }
            assert!(!ready.is_empty(), "kernel {stuck} comes before a kernel that it needs");
        }
        (order, cyclic)
    }
}
