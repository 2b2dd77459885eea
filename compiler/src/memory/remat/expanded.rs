//! Gives each later pass its own copy of what is expanded from small tensors.
//!
//! ```text
//! p = exp(q @ k)              p = exp(q @ k)
//! ...                  =>     ...
//! dv = pᵀ @ g                 dv = exp(q @ k)ᵀ @ g
//! ```
//!
//! Each copy then has a short life, which tiles and chains can cut into parts.

use graphc_ir::graph::{self, Compare, Node, Op, Phase, Unary};
use graphc_ir::{Graph, Value};
use petgraph::visit::{DfsPostOrder, NodeFiltered, Walker};
use rustc_hash::FxHashMap;

use super::inline::WORTH_MEMORY;
use crate::Target;
use crate::cost::operations;
use crate::edit::{Operands, rewrite, viewed};
use crate::fuse::{Epoch, epochs, is_pointwise};

/// A product is repeated if it sums no more terms than this, and its result is so many times the
/// size of its operands. The traffic that is saved then pays for the arithmetic.
const SHALLOW: usize = 128;
const SWELLING: usize = 8;

/// Of a value that comes from one expansion by pointwise steps.
#[derive(Clone, Copy)]
struct Expansion {
    root: Value,
    epoch: Epoch,
    /// The operations since the root.
    cost: usize,
    pays: bool,
}

pub fn repeat(graph: Graph, target: Target) -> Graph {
    let epochs = epochs(&graph);
    let mut expansions: Vec<Option<Expansion>> = Vec::with_capacity(graph.len());
    let mut copies: FxHashMap<(Value, Epoch), Value> = FxHashMap::default();
    rewrite(graph, |graph, old, mut node| {
        let epoch = epochs[old.index()];
        let originals = node.operands.clone();
        for operand in &mut node.operands {
            let Some(Expansion { root, epoch: made, pays, .. }) = expansions[operand.index()]
            else {
                continue;
            };
            if !pays || made == epoch {
                continue;
            }
            let is_inside = |value: Value| {
                value == root || expansions[value.index()].is_some_and(|own| own.root == root)
            };
            let inside = NodeFiltered(Operands(graph), is_inside);
            let steps: Vec<Value> = DfsPostOrder::new(&inside, *operand).iter(&inside).collect();
            for step in steps {
                if !copies.contains_key(&(step, epoch)) {
                    let mut copy = Node { origin: node.origin, ..graph[step].clone() };
                    for own in &mut copy.operands {
                        *own = copies.get(&(*own, epoch)).copied().unwrap_or(*own);
                    }
                    expansions.push(expansion(graph, &copy, epoch, &expansions));
                    copies.insert((step, epoch), graph.push(copy));
                }
            }
            *operand = copies[&(*operand, epoch)];
        }
        if node.op == Op::Compare(Compare::Eq) && node.operands != originals {
            node.operands = with_own_maximum(graph, &node, &originals).unwrap_or(originals);
            expansions.resize(graph.len(), None);
        }
        // A product's result that stays in the cache is quicker to keep.
        let is_small =
            matches!(node.op, Op::Einsum(_)) && node.ty.bytes() < target.profile.near_bytes / 4;
        expansions.push(expansion(graph, &node, epoch, &expansions).filter(|_| !is_small));
        graph.push(node)
    })
}

/// A copy may round otherwise and miss the original's maximum, so it is compared with its own.
/// `None` for any other test of equality, which has to read the originals.
fn with_own_maximum(graph: &mut Graph, tie: &Node, old: &[Value]) -> Option<graph::Operands> {
    let (mut own, mut steps) = (tie.operands[0], vec![old[1], viewed(graph, old[1])]);
    steps.dedup();
    let Node { op: Op::Reduce { .. }, operands, .. } = &graph[*steps.last()?] else { return None };
    (operands[0] == old[0]).then_some(())?;
    for step in steps.into_iter().rev() {
        let operands = [own][..].into();
        own = graph.push(Node { operands, origin: tie.origin, ..graph[step].clone() });
    }
    Some([tie.operands[0], own][..].into())
}

/// For the node that is pushed next.
fn expansion(
    graph: &Graph,
    node: &Node,
    epoch: Epoch,
    known: &[Option<Expansion>],
) -> Option<Expansion> {
    let new = |root, pays| Some(Expansion { root, epoch, cost: 0, pays });
    let operands = || node.operands.iter().copied();
    let size = |value: Value| graph[value].ty.elements();
    match &node.op {
        Op::Einsum(labels) => {
            let axes = labels.left.iter().zip(graph.shape(node.operands[0]));
            let summed = axes.filter(|(label, _)| !labels.result.contains(label));
            let is_shallow = summed.map(|(_, &extent)| extent).product::<usize>() <= SHALLOW;
            let swells = node.ty.elements() >= SWELLING * operands().map(size).sum::<usize>();
            // The scores of a shorter attention pay too, once there is an exponential of them.
            let is_computed = |side| !matches!(graph[viewed(graph, side)].op, Op::Slot(_));
            let is_scores = operands().all(|x| is_computed(x) && size(x) <= node.ty.elements());
            let pays = swells && (is_shallow || is_scores);
            new(Value::new(graph.len()), pays).filter(|_| pays || is_scores)
        }
        // Only a convolution's sliding windows have more axes than the padded image under them.
        Op::View(view)
            if matches!(&graph[node.operands[0]].op, Op::Assemble(pieces) if pieces.len() == 1)
                && matches!(graph[graph[node.operands[0]].operands[0]].op, Op::Fill(_))
                && view.walks.iter().flatten().count() > view.start.len() =>
        {
            new(node.operands[0], true)
        }
        // A variable's new value is in memory anyway.
        _ if graph.origins[node.origin.index()].phase == Phase::Update => None,
        op if is_pointwise(op) || matches!(op, Op::View(_) | Op::Reshape) => {
            let is_whole = |&x: &Value| size(viewed(graph, x)) * 2 > node.ty.elements();
            let mut sources = operands().filter(is_whole).filter_map(|x| known[x.index()]);
            let mut own = sources.next().filter(|first| first.epoch == epoch)?;
            for other in sources {
                own = Some(own).filter(|_| other.root == own.root)?;
                (own.cost, own.pays) = (own.cost + other.cost, own.pays || other.pays);
            }
            own.cost += operations(op);
            own.pays |= *op == Op::Unary(Unary::Exp);
            (own.cost <= WORTH_MEMORY).then_some(own)
        }
        _ => None,
    }
}
