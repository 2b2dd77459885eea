//! Improves an order by running early each small group of kernels that frees as much as it takes.
//!
//! Every later moment then has as little alive, or less. A buffer lives from its first use to its
//! last whichever way time runs, so the same walk from the end delays the kernels that take memory.

use std::collections::VecDeque;

use petgraph::Direction;
use smallvec::SmallVec;

use super::dependencies::Event;
use super::{Order, Problem, positions};
use crate::form::BufferId;
use crate::memory::Live;

/// The most kernels that are moved together.
const GROUP_KERNELS: usize = 12;
/// The most dependencies that are followed to find them.
const GROUP_EDGES: usize = 96;
/// A group is sought to free a buffer once it has no more users left than this.
const USERS_LEFT: usize = 4;

type Group = SmallVec<[usize; GROUP_KERNELS + 1]>;

/// `Outgoing` walks from the first kernel, and `Incoming` from the last.
pub fn hoist(problem: &Problem, order: &Order, onward: Direction) -> Vec<usize> {
    let mut nodes = order.nodes.clone();
    if onward == Direction::Incoming {
        nodes.reverse();
    }
    let mut walk = Walk::new(problem, &nodes, onward, order.score.peak);
    for node in nodes {
        if !walk.done[node] {
            walk.run(node);
            walk.take_chances();
        }
    }
    if onward == Direction::Incoming {
        walk.order.reverse();
    }
    walk.order
}

struct Walk<'a> {
    problem: &'a Problem<'a>,
    onward: Direction,
    /// No move may bring more than this alive.
    ceiling: usize,
    /// Each node's place in the order that is being improved.
    positions: Vec<usize>,
    /// For each node, how many others it still waits for.
    waiting: Vec<usize>,
    done: Vec<bool>,
    live: Live,
    chances: VecDeque<Chance>,
    order: Vec<usize>,
}

enum Chance {
    Run(usize),
    Free(BufferId),
}

impl<'a> Walk<'a> {
    fn new(problem: &'a Problem<'a>, nodes: &[usize], onward: Direction, ceiling: usize) -> Self {
        Self {
            problem,
            onward,
            ceiling,
            positions: positions(nodes),
            waiting: problem.dependencies.degrees(onward.opposite()),
            done: vec![false; nodes.len()],
            live: problem.start(onward),
            chances: VecDeque::new(),
            order: Vec::with_capacity(nodes.len()),
        }
    }

    fn run(&mut self, node: usize) {
        let Problem { dependencies, footprints, .. } = self.problem;
        self.done[node] = true;
        self.order.push(node);
        for &buffer in &footprints[node].touched {
            self.live.touch(buffer);
            if (1..=USERS_LEFT).contains(&self.live.get(buffer).uses_left) {
                self.chances.push_back(Chance::Free(buffer));
            }
        }
        for next in dependencies.neighbors(node, self.onward) {
            self.waiting[next] -= 1;
            if self.waiting[next] == 0 {
                self.chances.push_back(Chance::Run(next));
            }
        }
    }

    fn take_chances(&mut self) {
        while let Some(chance) = self.chances.pop_front() {
            match chance {
                Chance::Run(node) if self.done[node] => {}
                Chance::Run(node) => self.consider_node(node),
                Chance::Free(buffer) => self.consider_freeing(buffer),
            }
        }
    }

    fn consider_node(&mut self, node: usize) {
        let touched = &self.problem.footprints[node].touched;
        let runs_now = match self.problem.dependencies.node(node) {
            Event::Written | Event::Released(_) => true,
            Event::Check => self.onward == Direction::Outgoing,
            Event::Kernel => {
                touched.iter().any(|&id| self.live.get(id).is_born) && self.pays(&[node])
            }
        };
        if runs_now {
            return self.run(node);
        }
        for &buffer in touched {
            if self.live.get(buffer).is_born {
                self.consider_freeing(buffer);
            }
        }
    }

    fn consider_freeing(&mut self, buffer: BufferId) {
        if (1..=USERS_LEFT).contains(&self.live.get(buffer).uses_left)
            && let Some(group) = self.group_that_frees(buffer)
            && self.pays(&group)
        {
            group.into_iter().for_each(|node| self.run(node));
        }
    }

    /// The buffer's remaining users and all that they wait for, if those are few.
    fn group_that_frees(&self, buffer: BufferId) -> Option<Group> {
        let users = &self.problem.users[buffer];
        if users.len() > GROUP_EDGES {
            return None;
        }
        let mut group: Group = users.iter().copied().filter(|&user| !self.done[user]).collect();
        let (mut next, mut edges) = (0, 0);
        while let Some(&node) = group.get(next) {
            next += 1;
            if self.waiting[node] == 0 {
                continue;
            }
            for before in self.problem.dependencies.neighbors(node, self.onward.opposite()) {
                if !self.done[before] && !group.contains(&before) {
                    group.push(before);
                }
                edges += 1;
                if group.len() > GROUP_KERNELS || edges > GROUP_EDGES {
                    return None;
                }
            }
        }
        group.sort_unstable_by_key(|&node| self.positions[node]);
        Some(group)
    }

    /// Whether running the group now leaves no more alive than there is.
    fn pays(&mut self, group: &[usize]) -> bool {
        let (peak, after) =
            self.live.try_out(group.iter().map(|&node| &self.problem.footprints[node]));
        after <= self.live.bytes && peak <= self.ceiling
    }
}
