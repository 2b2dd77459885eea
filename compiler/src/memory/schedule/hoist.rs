//! Improves an order by running early each small group of kernels that frees as much as it takes.
//!
//! Every later moment then has as little alive, or less. A buffer lives from its first use to its
//! last whichever way time runs, so the same walk from the end delays the kernels that take memory.

use std::collections::VecDeque;

use petgraph::Direction;
use smallvec::SmallVec;

use super::dependencies::Node;
use super::{Order, Problem, positions};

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
    problem: &'a Problem,
    onward: Direction,
    /// No move may bring more than this alive.
    ceiling: usize,
    /// Each node's place in the order that is being improved.
    positions: Vec<usize>,
    /// For each node, how many others it still waits for.
    waiting: Vec<usize>,
    done: Vec<bool>,
    /// For each buffer, the users that have not run.
    users_left: Vec<usize>,
    is_alive: Vec<bool>,
    live_bytes: usize,
    chances: VecDeque<Chance>,
    order: Vec<usize>,
}

enum Chance {
    Run(usize),
    Free(usize),
}

impl<'a> Walk<'a> {
    fn new(problem: &'a Problem, nodes: &[usize], onward: Direction, ceiling: usize) -> Self {
        let mut walk = Self {
            problem,
            onward,
            ceiling,
            positions: positions(nodes),
            waiting: problem.dependencies.degrees(onward.opposite()),
            done: vec![false; nodes.len()],
            users_left: problem.users.iter().map(Vec::len).collect(),
            is_alive: vec![false; problem.users.len()],
            live_bytes: 0,
            chances: VecDeque::new(),
            order: Vec::with_capacity(nodes.len()),
        };
        // The caller is an output's last user.
        for &output in &problem.footprints.outputs {
            match onward {
                Direction::Outgoing => walk.users_left[output] += 1,
                Direction::Incoming => walk.revive(output),
            }
        }
        walk
    }

    fn revive(&mut self, buffer: usize) {
        if !std::mem::replace(&mut self.is_alive[buffer], true) {
            self.live_bytes += self.problem.footprints.sizes[buffer];
        }
    }

    fn run(&mut self, node: usize) {
        let Problem { dependencies, footprints, .. } = self.problem;
        self.done[node] = true;
        self.order.push(node);
        for &buffer in footprints.touched(node) {
            self.revive(buffer);
            self.users_left[buffer] -= 1;
            match self.users_left[buffer] {
                0 => self.live_bytes -= footprints.sizes[buffer],
                1..=USERS_LEFT => self.chances.push_back(Chance::Free(buffer)),
                _ => {}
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
        let touched = self.problem.footprints.touched(node);
        let runs_now = match self.problem.dependencies.node(node) {
            Node::Written | Node::Released(_) => true,
            Node::Check => self.onward == Direction::Outgoing,
            Node::Kernel => touched.iter().any(|&id| self.is_alive[id]) && self.pays(&[node]),
        };
        if runs_now {
            return self.run(node);
        }
        for &buffer in touched {
            if self.is_alive[buffer] {
                self.consider_freeing(buffer);
            }
        }
    }

    fn consider_freeing(&mut self, buffer: usize) {
        if (1..=USERS_LEFT).contains(&self.users_left[buffer])
            && let Some(group) = self.group_that_frees(buffer)
            && self.pays(&group)
        {
            group.into_iter().for_each(|node| self.run(node));
        }
    }

    /// The buffer's remaining users and all that they wait for, if those are few.
    fn group_that_frees(&self, buffer: usize) -> Option<Group> {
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
        let footprints = &self.problem.footprints;
        let mut born = SmallVec::<[usize; 16]>::new();
        let (mut live, mut peak) = (self.live_bytes, 0);
        for &node in group {
            let (earlier, mut freed) = (born.len(), 0);
            for &buffer in footprints.touched(node) {
                if !std::mem::replace(&mut self.is_alive[buffer], true) {
                    born.push(buffer);
                    live += footprints.sizes[buffer];
                }
                self.users_left[buffer] -= 1;
                if self.users_left[buffer] == 0 {
                    freed += footprints.sizes[buffer];
                }
            }
            let starts = |buffer| born[earlier..].contains(&buffer);
            let ends = |buffer: usize| self.users_left[buffer] == 0;
            let reused = match self.onward {
                Direction::Outgoing => footprints.reused(node, starts, ends),
                Direction::Incoming => footprints.reused(node, ends, starts),
            };
            peak = peak.max(live - reused);
            live -= freed;
        }
        born.into_iter().for_each(|buffer| self.is_alive[buffer] = false);
        for &node in group {
            footprints.touched(node).iter().for_each(|&buffer| self.users_left[buffer] += 1);
        }
        live <= self.live_bytes && peak <= self.ceiling
    }
}
