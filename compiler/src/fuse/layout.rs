//! Chooses the order in memory of each value's axes, and adds the copies that no order avoids.
//!
//! A value takes the order of its operands, so an image stays channels-last from one convolution
//! to the next. A reader with a need, such as a reshape, then overrules it if nothing else has.

use graphc_ir::graph::{Einsum, Loop, Node, Op, OriginId, Walk};
use graphc_ir::types::Axes;
use graphc_ir::{Graph, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::uses::{Epoch, epochs};
use crate::Target;
use crate::edit::{rewrite, viewed};
use crate::index::{Strided, is_injective, matching_runs};
use crate::memory::remat::Policy;

/// An axis shorter than this wastes most of a vector.
const SHORT_AXIS: usize = 8;
/// A product with this many rows is run in several blocks, which would each pack its other operand.
const MANY_ROWS: usize = 256;
/// So would this many products that share an operand.
const MANY_PRODUCTS: usize = 3;

/// Every axis of a value, from outermost to innermost.
pub type Order = Axes<usize>;

#[derive(Default)]
pub struct Layouts {
    orders: Vec<Order>,
}

impl Layouts {
    /// The value whose buffer holds `value`, and where in it.
    pub fn locate(&self, graph: &Graph, value: Value) -> (Value, Strided) {
        let (mut owner, mut path) = (value, Axes::new());
        while matches!(graph[owner].op, Op::View(_) | Op::Reshape) {
            path.push(owner);
            owner = graph[owner].operands[0];
        }
        let whole = Strided::dense(graph.shape(owner), self.orders[owner.index()].iter().copied());
        let place = path.iter().rev().fold(whole, |place, &step| match &graph[step].op {
            Op::View(view) => place.through(view),
            _ => place
                .merged(graph.shape(graph[step].operands[0]), graph.shape(step))
                .expect("a reshape fixes its operand's layout"),
        });
        (owner, place)
    }

    pub fn order(&self, graph: &Graph, value: Value) -> Order {
        match graph[value].op {
            Op::View(_) | Op::Reshape => {
                completed(self.locate(graph, value).1.order(), graph[value].ty.rank())
            }
            _ => self.orders[value.index()].clone(),
        }
    }
}

pub fn choose(
    mut graph: Graph,
    policies: &[Policy],
    is_steady: &[bool],
    target: Target,
) -> (Graph, Vec<Policy>, Layouts) {
    let is_change = |&(slot, value): &(_, Value)| {
        graph[value].op != Op::Slot(slot) && graph[value].ty.elements() > 0
    };
    graph.updates = graph.updates.iter().copied().filter(is_change).collect();
    let epochs = epochs(&graph);
    let mut chooser = Chooser {
        near_bytes: target.profile.near_bytes,
        is_steady: is_steady.into(),
        ..Chooser::default()
    };
    let is_shared = shared_operands(&graph, &epochs, chooser.near_bytes);
    let mut graph = rewrite(graph, |graph, old, node| {
        let (policy, epoch) = (policies[old.index()], epochs[old.index()]);
        chooser.add(graph, node, policy, epoch, is_shared.get(&old).copied().unwrap_or_default())
    });
    let mut taken = FxHashSet::default();
    let checks = graph.checks.len();
    let roots: Vec<Value> = graph.roots().collect();
    let roots: Vec<Value> = (roots.into_iter().enumerate())
        .map(|(index, root)| {
            let (order, origin) = (row_major(graph[root].ty.rank()), graph[root].origin);
            let root = chooser.in_order(&mut graph, root, &order, origin);
            let owner = chooser.layouts.locate(&graph, root).0;
            let is_given = matches!(graph[owner].op, Op::Slot(_) | Op::Literal(_));
            // Each output and each variable needs a buffer of its own.
            if index < checks || (!is_given && taken.insert(owner)) {
                return root;
            }
            chooser.copy(&mut graph, root, order, origin)
        })
        .collect();
    let mut roots = roots.into_iter();
    graph.map_roots(|old| roots.next().unwrap_or(old));
    (graph, chooser.policies, chooser.layouts)
}

/// For each product, whether many others read each of its operands too.
fn shared_operands(
    graph: &Graph,
    epochs: &[Epoch],
    near_bytes: usize,
) -> FxHashMap<Value, [bool; 2]> {
    let products = || graph.values().filter(|&value| matches!(graph[value].op, Op::Einsum(_)));
    let key = |product: Value, side: usize| {
        let operand = graph[product].operands[side];
        (operand, sharing_epoch(graph, operand, epochs[product.index()], near_bytes))
    };
    let mut counts: FxHashMap<_, usize> = FxHashMap::default();
    for product in products() {
        (0..2).for_each(|side| *counts.entry(key(product, side)).or_default() += 1);
    }
    let is_shared = |product| [0, 1].map(|side| counts[&key(product, side)] >= MANY_PRODUCTS);
    products().map(|product| (product, is_shared(product))).collect()
}

/// A transposed operand serves only its own epoch, unless it is a small variable.
fn sharing_epoch(graph: &Graph, operand: Value, epoch: Epoch, near_bytes: usize) -> Option<Epoch> {
    let is_given = matches!(graph[viewed(graph, operand)].op, Op::Slot(_));
    (!is_given || graph[operand].ty.bytes() > near_bytes / 8).then_some(epoch)
}

#[derive(Default)]
struct Chooser {
    near_bytes: usize,
    is_steady: Vec<bool>,
    layouts: Layouts,
    policies: Vec<Policy>,
    /// Something relies on the value's order.
    is_fixed: Vec<bool>,
    transposed: FxHashMap<(Value, Order, Option<Epoch>), Value>,
}

impl Chooser {
    fn add(
        &mut self,
        graph: &mut Graph,
        mut node: Node,
        policy: Policy,
        epoch: Epoch,
        is_shared: [bool; 2],
    ) -> Value {
        let rank = node.ty.rank();
        let mut is_fixed = matches!(node.op, Op::Slot(_) | Op::Literal(_));
        let order = match node.op.clone() {
            Op::View(_) | Op::Slot(_) | Op::Literal(_) => row_major(rank),
            Op::Reshape => {
                node.operands[0] = self.mergeable(graph, &node);
                row_major(rank)
            }
            Op::Einsum(labels) => {
                self.arrange_product(graph, &mut node, &labels, epoch, is_shared);
                row_major(rank)
            }
            Op::Argsort { .. } | Op::AllReduce => {
                let mut order = row_major(rank);
                if let Op::Argsort { axis, .. } = node.op {
                    order[axis..].rotate_left(1);
                }
                node.operands[0] = self.in_order(graph, node.operands[0], &order, node.origin);
                is_fixed = true;
                order
            }
            Op::Loop(op) => {
                for operand in node.operands.iter_mut().filter(|_| matches!(op, Loop::Call(_))) {
                    let order = row_major(graph[*operand].ty.rank());
                    *operand = self.in_order(graph, *operand, &order, node.origin);
                }
                is_fixed = true;
                row_major(rank)
            }
            Op::Reduce { axes, .. } => {
                let kept = self
                    .layouts
                    .order(graph, node.operands[0])
                    .into_iter()
                    .filter(|axis| !axes.contains(axis));
                kept.map(|axis| axis - axes.partition_point(|&gone| gone < axis)).collect()
            }
            _ => self.inherited(graph, &node),
        };
        self.push(graph, node, order, policy, is_fixed)
    }

    fn push(
        &mut self,
        graph: &mut Graph,
        node: Node,
        order: Order,
        policy: Policy,
        is_fixed: bool,
    ) -> Value {
        self.layouts.orders.push(order);
        self.policies.push(policy);
        self.is_fixed.push(is_fixed);
        graph.push(node)
    }

    fn copy(&mut self, graph: &mut Graph, value: Value, order: Order, origin: OriginId) -> Value {
        let node = Node {
            op: Op::Copy,
            operands: [value][..].into(),
            ty: graph[value].ty.clone(),
            origin,
        };
        self.push(graph, node, order, Policy::Once, true)
    }

    /// The order of the operand with the most say: a large one, computed, and ordered on purpose.
    fn inherited(&self, graph: &Graph, node: &Node) -> Order {
        let candidates = node
            .operands
            .iter()
            .rev()
            .filter(|&&operand| graph[operand].ty.rank() == node.ty.rank());
        let ranked = candidates.filter_map(|&operand| {
            let (owner, place) = self.layouts.locate(graph, operand);
            let order = place.order();
            let size: usize = order.iter().map(|&axis| graph.shape(operand)[axis]).product();
            let say = (size, !matches!(graph[owner].op, Op::Slot(_)), !order.is_sorted());
            (!matches!(graph[owner].op, Op::Fill(_))).then_some((say, order))
        });
        let best = ranked.max_by_key(|&(say, _)| say);
        completed(best.map(|(_, order)| order).unwrap_or_default(), node.ty.rank())
    }

    /// `value`, or a copy of it, filling a buffer in `order` for good.
    fn in_order(
        &mut self,
        graph: &mut Graph,
        value: Value,
        order: &Order,
        origin: OriginId,
    ) -> Value {
        let wanted = Strided::dense(graph.shape(value), order.iter().copied());
        let (owner, place) = self.layouts.locate(graph, value);
        if graph[owner].ty.elements() == graph[value].ty.elements()
            && (place == wanted || self.reorder(graph, value, order))
        {
            self.is_fixed[owner.index()] = true;
            return value;
        }
        self.copy(graph, value, order.clone(), origin)
    }

    /// Reorders what `value` is, or is a transposition of, if that is still free.
    fn reorder(&mut self, graph: &Graph, value: Value, order: &Order) -> bool {
        let owner = viewed(graph, value);
        if self.is_fixed[owner.index()] || graph[owner].op == Op::Reshape {
            return false;
        }
        let shape = graph.shape(value);
        let own_order = match &graph[value].op {
            Op::View(view) if is_injective(view, shape) => {
                let whole_axis = |&axis: &usize| {
                    let walk = view.walks[axis]?;
                    (walk.step == 1 && graph.shape(owner)[walk.axis] == shape[axis])
                        .then_some(walk.axis)
                };
                order.iter().filter(|&&axis| shape[axis] > 1).map(whole_axis).collect()
            }
            Op::View(_) => None,
            _ => Some(order.clone()),
        };
        let Some(own_order) = own_order else { return false };
        self.layouts.orders[owner.index()] = completed(own_order, graph[owner].ty.rank());
        true
    }

    /// The operand of a reshape, laid out so that the reshape moves nothing.
    fn mergeable(&mut self, graph: &mut Graph, reshape: &Node) -> Value {
        let value = reshape.operands[0];
        let from = graph[value].ty.shape.clone();
        let (owner, place) = self.layouts.locate(graph, value);
        if place.merged(&from, &reshape.ty.shape).is_some() {
            self.is_fixed[owner.index()] = true;
            return value;
        }
        // Each merged axis goes where its innermost long part is now.
        let mut runs = matching_runs(&from, &reshape.ty.shape);
        runs.sort_by_key(|run| {
            let stride = |axis: usize| std::cmp::Reverse(place.strides[axis].unsigned_abs());
            let leading =
                run.from.iter().max_by_key(|&&axis| (from[axis].min(SHORT_AXIS), stride(axis)));
            leading.map(|&axis| stride(axis))
        });
        let order = completed(runs.into_iter().flat_map(|run| run.from).collect(), from.len());
        self.in_order(graph, value, &order, reshape.origin)
    }

    /// Sliding windows want their image with its channels innermost. Few channels are not worth a copy.
    fn channels_last(&mut self, graph: &mut Graph, windows: Value) -> Value {
        let (image, node) = (viewed(graph, windows), graph[windows].clone());
        let mut order = row_major(graph[image].ty.rank());
        if matches!(graph[image].op, Op::Assemble(_)) && order.len() < node.ty.rank() {
            self.reorder(graph, image, &order);
        }
        let Op::View(view) = &node.op else { return windows };
        let Some(&Some(Walk { axis, step: 1 })) = view.walks.last() else { return windows };
        let slides =
            view.walks.iter().flatten().filter(|walk| walk.axis != axis).count() >= order.len();
        let is_last = self.layouts.locate(graph, windows).1.strides.last() == Some(&1);
        if !slides
            || is_last
            || is_injective(view, &node.ty.shape)
            || node.ty.shape[node.ty.rank() - 1] < 2 * SHORT_AXIS
        {
            return windows;
        }
        order[axis..].rotate_left(1);
        let operands = [self.in_order(graph, image, &order, node.origin)][..].into();
        self.push(graph, Node { operands, ..node }, order, Policy::Once, false)
    }

    fn arrange_product(
        &mut self,
        graph: &mut Graph,
        node: &mut Node,
        labels: &Einsum,
        epoch: Epoch,
        is_shared: [bool; 2],
    ) {
        for side in 0..2 {
            node.operands[side] = self.channels_last(graph, node.operands[side]);
        }
        let Some(across) = node.ty.shape.iter().rposition(|&extent| extent > 1) else { return };
        let lists = [&labels.left, &labels.right];
        let axis_across =
            |side: usize| lists[side].iter().position(|&label| label == labels.result[across]);
        let sides = (0..2).filter_map(|side| Some((side, axis_across(side)?)));
        let Some((side, axis)) =
            sides.min_by_key(|&(side, _)| graph[node.operands[side]].ty.elements())
        else {
            return;
        };
        let operand = node.operands[side];
        let ty = &graph[operand].ty;
        let is_row = |&(label, _): &(&u8, &usize)| !lists[side].contains(label);
        let rows: usize = labels
            .result
            .iter()
            .zip(&node.ty.shape)
            .filter(is_row)
            .map(|(_, &extent)| extent)
            .product();
        let repeats =
            matches!(&graph[operand].op, Op::View(view) if !is_injective(view, &ty.shape));
        let is_packed = matches!(graph[self.layouts.locate(graph, operand).0].op, Op::Slot(slot)
            if self.is_steady[slot.index()] && crate::packing::ROWS.contains(&rows));
        // A large operand is always packed by its product, a panel at a time.
        if repeats
            || is_packed
            || ty.bytes() > 2 * self.near_bytes
            || (rows < MANY_ROWS && !is_shared[side])
        {
            return;
        }
        // Vectors run along the result's innermost axis, or along the sum if that axis is short.
        let mut order = row_major(ty.rank());
        if ty.shape[axis] >= SHORT_AXIS {
            order[axis..].rotate_left(1);
        } else {
            order[..=axis].rotate_right(1);
        }
        let strides = self.layouts.locate(graph, operand).1.strides;
        if order.iter().rfind(|&&axis| ty.shape[axis] > 1).is_none_or(|&inner| strides[inner] == 1)
        {
            return;
        }
        let key = (operand, order.clone(), sharing_epoch(graph, operand, epoch, self.near_bytes));
        node.operands[side] = match self.transposed.get(&key) {
            Some(&copy) => copy,
            None => self.copy(graph, operand, order, node.origin),
        };
        self.transposed.insert(key, node.operands[side]);
    }
}

fn row_major(rank: usize) -> Order {
    (0..rank).collect()
}

/// Adds each missing axis just inside the axis before it.
fn completed(mut order: Order, rank: usize) -> Order {
    for axis in 0..rank {
        if !order.contains(&axis) {
            let before = order.iter().position(|&other| other + 1 == axis);
            order.insert(before.map_or(0, |place| place + 1), axis);
        }
    }
    order
}
