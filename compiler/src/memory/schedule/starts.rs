//! Orders that differ from the written one in the large: they finish one branch of the step, forward
//! and backward, before they begin the next.

use std::cmp::Reverse;

use petgraph::Direction::{Incoming, Outgoing};

use super::dependencies::{Dependencies, Node};
use super::positions;

/// How many places of an order [`summits`] gives at most.
const SUMMITS: usize = 5;

/// Depth first from the results, taking the operand with the longest history first.
pub fn deepest_first(dependencies: &Dependencies, order: &[usize]) -> Vec<usize> {
    let mut depths = vec![0; order.len()];
    for &node in order {
        let before = dependencies.neighbors(node, Incoming).map(|before| depths[before] + 1);
        depths[node] = before.max().unwrap_or(0);
    }
    let is_root = |&node: &usize| {
        dependencies.node(node) == Node::Check
            || dependencies.neighbors(node, Outgoing).next().is_none()
    };
    let mut stack: Vec<_> =
        order.iter().copied().filter(is_root).map(|root| (root, false)).collect();
    stack.sort_by_key(|&(root, _)| (dependencies.node(root) == Node::Check, depths[root]));

    let mut seen = vec![false; order.len()];
    let mut result = Vec::with_capacity(order.len());
    while let Some((node, is_ready)) = stack.pop() {
        if is_ready {
            result.push(node);
        } else if !std::mem::replace(&mut seen[node], true) {
            stack.push((node, true));
            let start = stack.len();
            let before = dependencies.neighbors(node, Incoming).filter(|&before| !seen[before]);
            stack.extend(before.map(|before| (before, false)));
            stack[start..].sort_by_key(|&(before, _)| (depths[before], Reverse(before)));
        }
    }
    result
}

/// Keeps `order` from position `start` on, and runs what came before only when it is needed.
pub fn on_demand(dependencies: &Dependencies, order: &[usize], start: usize) -> Vec<usize> {
    let positions = positions(order);
    let (early, late) = order.split_at(start);
    let checks = early.iter().filter(|&&node| dependencies.node(node) == Node::Check);
    let mut seen = vec![false; order.len()];
    let mut result = Vec::with_capacity(order.len());
    for &root in checks.chain(late).chain(early) {
        if std::mem::replace(&mut seen[root], true) {
            continue;
        }
        let first = result.len();
        result.push(root);
        let mut next = first;
        while let Some(&node) = result.get(next) {
            next += 1;
            let before = dependencies.neighbors(node, Incoming);
            result.extend(before.filter(|&before| !std::mem::replace(&mut seen[before], true)));
        }
        result[first..].sort_unstable_by_key(|&node| positions[node]);
    }
    result
}

/// The places where the live bytes start to fall for a while, which is where backward passes begin.
/// Those with the deepest fall come first.
pub fn summits(live_bytes: &[usize]) -> Vec<usize> {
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
    hills.into_iter().take(SUMMITS).map(|(place, _)| place).collect()
}
