//! Orders that differ from the written one in the large: they finish one branch of the step, forward
//! and backward, before they begin the next.

use std::cmp::Reverse;

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, DfsPostOrder, Reversed, Walker};

use super::dependencies::{Dependencies, Event};
use super::positions;

/// How many places of an order [`peaks`] gives at most.
const PEAKS: usize = 5;

/// Depth first from the results, taking the operand with the longest history first.
pub fn deepest_first(dependencies: &Dependencies, order: &[usize]) -> Vec<usize> {
    let mut depths = vec![0; order.len()];
    for &node in order {
        let before = dependencies.neighbors(node, Incoming).map(|before| depths[before] + 1);
        depths[node] = before.max().unwrap_or(0);
    }
    let is_root = |&node: &usize| {
        dependencies.node(node) == Event::Check
            || dependencies.neighbors(node, Outgoing).next().is_none()
    };
    // petgraph follows a node's edges in the order that they were added.
    let mut needs = DiGraph::<(), ()>::with_capacity(order.len() + 1, 0);
    (0..=order.len()).for_each(|_| _ = needs.add_node(()));
    let mut link = |node: usize, needed: Vec<usize>| {
        needed
            .into_iter()
            .for_each(|x| _ = needs.add_edge(NodeIndex::new(node), NodeIndex::new(x), ()))
    };
    for &node in order {
        let mut before: Vec<_> = dependencies.neighbors(node, Incoming).collect();
        before.sort_by_key(|&before| (Reverse(depths[before]), before));
        link(node, before);
    }
    let mut roots: Vec<_> = order.iter().copied().rev().filter(is_root).collect();
    roots.sort_by_key(|&root| Reverse((dependencies.node(root) == Event::Check, depths[root])));
    link(order.len(), roots);
    let walk = DfsPostOrder::new(&needs, NodeIndex::new(order.len())).iter(&needs);
    walk.map(NodeIndex::index).take(order.len()).collect()
}

/// Keeps `order` from position `start` on, and runs what came before only when it is needed.
pub fn on_demand(dependencies: &Dependencies, order: &[usize], start: usize) -> Vec<usize> {
    let positions = positions(order);
    let (early, late) = order.split_at(start);
    let checks = early.iter().filter(|&&node| dependencies.node(node) == Event::Check);
    let needs = Reversed(&dependencies.graph);
    let (mut walk, mut result) = (Dfs::empty(needs), Vec::with_capacity(order.len()));
    for &root in checks.chain(late).chain(early) {
        let first = result.len();
        walk.move_to(NodeIndex::new(root));
        result.extend((&mut walk).iter(needs).map(NodeIndex::index));
        result[first..].sort_unstable_by_key(|&node| positions[node]);
    }
    result
}

/// The places where the live bytes start to fall for a while, which is where backward passes begin.
/// Those with the deepest fall come first.
pub fn peaks(live_bytes: &[usize]) -> Vec<usize> {
    let noise = live_bytes.iter().max().map_or(0, |peak| peak / 16);
    // Each hill's place and how far it falls.
    let mut hills: Vec<(usize, usize)> = Vec::new();
    let (mut top, mut bottom) = (0, None);
    for (place, &live) in live_bytes.iter().enumerate() {
        match (bottom, hills.last_mut()) {
            (Some(lowest), _) if live > lowest + noise => (top, bottom) = (place, None),
            (Some(lowest), Some((_, fall))) => {
                bottom = Some(live.min(lowest));
                *fall = live_bytes[top] - live.min(lowest);
            }
            _ if live >= live_bytes[top] => top = place,
            _ if live + noise < live_bytes[top] => {
                bottom = Some(live);
                hills.push((top, live_bytes[top] - live));
            }
            _ => {}
        }
    }
    hills.sort_by_key(|&(_, fall)| Reverse(fall));
    hills.into_iter().take(PEAKS).map(|(place, _)| place).collect()
}
