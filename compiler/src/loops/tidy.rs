//! Drops the carries that no result needs, and makes equal values one, so that none is stacked twice.

use graphc_ir::graph::{Loop, Node, Op, OriginId, View};
use graphc_ir::{Graph, Scalar, Value};
use rustc_hash::FxHashMap;

use crate::edit::rewrite;

pub fn tidy(graph: Graph) -> Graph {
    remove_dead(merge_equal(remove_dead(graph)))
}

fn merge_equal(graph: Graph) -> Graph {
    let mut known: FxHashMap<Node, Value> = FxHashMap::default();
    rewrite(graph, |graph, _, mut node| {
        simplify(graph, &mut node);
        match &node.op {
            Op::View(view)
                if graph[node.operands[0]].ty == node.ty
                    && **view == View::identity(node.ty.rank()) =>
            {
                node.operands[0]
            }
            // Two of these can look alike and belong to different bodies.
            Op::Loop(Loop::Round(_) | Loop::Carry) => graph.push(node),
            _ => {
                let key = Node { origin: OriginId::new(0), ..node.clone() };
                *known.entry(key).or_insert_with(|| graph.push(node))
            }
        }
    })
}

fn simplify(graph: &Graph, node: &mut Node) {
    let source = |position: usize| &graph[node.operands[position]];
    (node.op, node.operands) = match &node.op {
        Op::Slot(_) => return,
        _ if node.ty.elements() == 0 => {
            (Op::Fill(Scalar::from_f64(node.ty.dtype, 0.0)), Default::default())
        }
        // Such as the gradient of a sum over all the rounds, which need never lie in memory.
        Op::Loop(Loop::Slice) => match &source(1).op {
            fill @ Op::Fill(_) => (fill.clone(), Default::default()),
            Op::View(view) if view.walks[0].is_none() => {
                let row = View { start: view.start.clone(), walks: view.walks[1..].into() };
                (Op::View(row.into()), source(1).operands.clone())
            }
            _ => return,
        },
        Op::View(view) => match &source(0).op {
            fill @ Op::Fill(_) => (fill.clone(), Default::default()),
            Op::View(inner) => (Op::View(inner.then(view).into()), source(0).operands.clone()),
            _ => return,
        },
        _ => return,
    };
}

/// An `End` keeps only the carries that something else needs.
fn remove_dead(graph: Graph) -> Graph {
    let is_end = |value: &Value| graph.loop_op(*value) == Some(&Loop::End);
    let mut nexts: FxHashMap<Value, Value> =
        graph.values().filter(is_end).flat_map(|end| graph.carries(end)).collect();
    nexts.retain(|&carry, _| graph.loop_op(carry) == Some(&Loop::Carry));
    let mut is_live = vec![false; graph.len()];
    let mut pending: Vec<Value> = graph.roots().collect();
    while let Some(value) = pending.pop() {
        if !std::mem::replace(&mut is_live[value.index()], true) {
            let operands = &graph[value].operands;
            pending.extend(if is_end(&value) { &operands[..1] } else { operands });
            pending.extend(nexts.get(&value));
        }
    }
    let is_kept = |(carry, _)| is_live[Value::index(carry)] && nexts.contains_key(&carry);
    let kept: FxHashMap<Value, Vec<bool>> = (graph.values().filter(is_end))
        .map(|end| (end, graph.carries(end).map(is_kept).collect()))
        .collect();
    rewrite(graph, |graph, old, mut node| {
        if let Some(kept) = kept.get(&old) {
            let mut flags = [true].into_iter().chain(kept.iter().flat_map(|&kept| [kept; 2]));
            node.operands.retain(|_| flags.next() == Some(true));
        }
        // Only dead nodes see what a dead node is replaced by.
        if is_live[old.index()] { graph.push(node) } else { old }
    })
}
