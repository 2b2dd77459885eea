//! Forms groups by letting each value sink into the first group that reads it.
//!
//! Values are visited last to first, so a value's readers have their groups when it chooses. Since
//! it can only join the earliest of them, no group ever depends on a later one.

mod writers;

use graphc_ir::graph::{Op, Phase, View};
use graphc_ir::{Graph, Shape, Value};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::group::{Group, Kind, MOST_LOADS, MOST_NODES, Map, Mapped};
use super::lanes::Lanes;
use super::layout::Layouts;
use super::uses::{Epoch, epochs, is_pointwise, reads_from_memory, uses};
use crate::edit::viewed;
use crate::form::Routine;
use crate::index::is_injective;
use crate::memory::remat::Policy;

/// Groups have positions between those of the nodes, in this order.
#[derive(Clone, Copy)]
enum Tier {
    Node,
    Base,
    Piece,
    Check,
}

fn position(after: Value, tier: Tier) -> usize {
    after.index() * 4 + tier as usize
}

/// A group's need of a value.
#[derive(Clone, PartialEq)]
struct Demand {
    group: usize,
    /// `None` when it has to be in memory.
    map: Option<Map>,
    epoch: Epoch,
}

/// In an order that can run.
pub fn into_groups(graph: &Graph, policies: &[Policy], layouts: &Layouts) -> Vec<Group> {
    let epochs = epochs(graph);
    let mut sinker = Sinker {
        graph,
        policies,
        layouts,
        carried: carried_products(graph, &epochs),
        products_before: products_before(graph),
        epochs,
        is_root: vec![false; graph.len()],
        demands: vec![SmallVec::new(); graph.len()],
        groups: Vec::new(),
        open_demands: Vec::new(),
        maps: FxHashSet::default(),
    };
    sinker.add_roots();
    graph.values().rev().for_each(|value| sinker.place(value));
    let mut groups = sinker.groups;
    groups.sort_by_cached_key(|group| group.position);
    groups
}

/// For each value, the latest product whose epilogue it could be part of.
fn carried_products(graph: &Graph, epochs: &[Epoch]) -> Vec<Option<Value>> {
    let uses = uses(graph, epochs);
    let mut carried: Vec<Option<Value>> = Vec::with_capacity(graph.len());
    for value in graph.values() {
        let node = &graph[value];
        let from = |&operand: &Value| {
            let source = viewed(graph, operand);
            let is_next = uses[source.index()].first == Some(value);
            carried[source.index()]
                .filter(|_| is_next && graph[source].ty.elements() == node.ty.elements())
        };
        let product = match node.op {
            Op::Einsum(_) => Some(value),
            _ if Lanes::of(graph, value).is_mixed() => None,
            _ if is_pointwise(&node.op) => node.operands.iter().filter_map(from).max(),
            _ => None,
        };
        carried.push(product);
    }
    carried
}

fn products_before(graph: &Graph) -> Vec<u32> {
    let count = |seen: &mut u32, value| {
        *seen += u32::from(matches!(graph[value].op, Op::Einsum(_)));
        Some(*seen)
    };
    graph.values().scan(0, count).collect()
}

struct Sinker<'a> {
    graph: &'a Graph,
    policies: &'a [Policy],
    layouts: &'a Layouts,
    epochs: Vec<Epoch>,
    carried: Vec<Option<Value>>,
    products_before: Vec<u32>,
    is_root: Vec<bool>,
    /// Only values that own their memory have demands: views and reshapes pass theirs on.
    demands: Vec<SmallVec<[Demand; 1]>>,
    groups: Vec<Group>,
    /// For each group, how many tensors it would load if nothing more joined it.
    open_demands: Vec<usize>,
    maps: FxHashSet<Map>,
}

impl Sinker<'_> {
    fn add_roots(&mut self) {
        let graph = self.graph;
        for root in graph.roots() {
            self.is_root[self.layouts.locate(graph, root).0.index()] = true;
        }
        let mut latest = Value::new(0);
        for (index, check) in graph.checks.iter().enumerate() {
            let ty = &graph[check.value].ty;
            if ty.elements() > 0 {
                latest = latest.max(check.value);
                let routine = Routine::Check {
                    check: index,
                    rule: check.rule,
                    dtype: ty.dtype,
                    count: ty.elements(),
                };
                self.add_routine(position(latest, Tier::Check), check.value, routine, check.value);
            }
        }
    }

    fn place(&mut self, value: Value) {
        let mut demands = std::mem::take(&mut self.demands[value.index()]);
        let node = &self.graph[value];
        demands.retain(|demand| !self.computes_again(value, demand));
        if (demands.is_empty() && !self.is_root[value.index()]) || node.ty.elements() == 0 {
            return;
        }
        let home = match node.op {
            Op::Slot(_) | Op::Literal(_) => None,
            Op::Einsum(_) | Op::Gather { .. } => Some(self.give_home(value, &demands)),
            Op::Loop(_) => {
                self.add_to_scan(value);
                None
            }
            _ if is_pointwise(&node.op) => Some(self.give_home(value, &demands)),
            _ => {
                self.add_writers(value);
                None
            }
        };
        for demand in demands.into_iter().filter(|demand| Some(demand.group) != home) {
            self.groups[demand.group].loads.push((value, demand.map));
        }
    }

    /// Has the demand's group compute the value for itself, if the value's policy says so.
    fn computes_again(&mut self, value: Value, demand: &Demand) -> bool {
        let Some(map) = &demand.map else { return false };
        let is_again = match self.policies[value.index()] {
            Policy::Everywhere => true,
            Policy::AgainLater => demand.epoch > self.epochs[value.index()],
            Policy::Once | Policy::Early => false,
        };
        if is_again {
            self.open_demands[demand.group] -= usize::from(self.is_streamed(value, map));
            self.compute(demand.group, Mapped { value, map: map.clone() }, demand.epoch);
        }
        is_again
    }

    fn give_home(&mut self, value: Value, demands: &[Demand]) -> usize {
        let mut epoch = self.epochs[value.index()];
        let is_loaded =
            |group| self.is_root[value.index()] || demands.iter().any(|d| d.group != group);
        let (group, map, is_loaded) = match self.joinable(value, demands) {
            Some((group, map)) => {
                let is_loaded = is_loaded(group);
                self.open_demands[group] -= usize::from(self.is_streamed(value, &map));
                (group, map, is_loaded)
            }
            None => {
                let mut at = position(value, Tier::Node);
                if self.policies[value.index()] == Policy::Early {
                    let operands = self.graph[value]
                        .operands
                        .iter()
                        .map(|&operand| viewed(self.graph, operand));
                    let compared =
                        operands.filter(|&operand| !self.is_fill(operand)).max().unwrap_or(value);
                    (at, epoch) = (position(compared, Tier::Piece), self.epochs[compared.index()]);
                }
                let (group, map) = self.open(at, value, self.graph.shape(value), value);
                (group, map, true)
            }
        };
        let mapped = Mapped { value, map };
        let home = &mut self.groups[group];
        if is_loaded {
            home.is_loaded = true;
            home.owned.push(mapped.clone());
        }
        if home.kind == Kind::Pointwise {
            home.product = home.product.or(self.carried[value.index()]);
        }
        self.compute(group, mapped, epoch);
        group
    }

    /// The group that `value` should be computed in, if not one of its own.
    fn joinable(&self, value: Value, demands: &[Demand]) -> Option<(usize, Map)> {
        let first = demands
            .iter()
            .min_by_key(|demand| (self.groups[demand.group].position, demand.group))?;
        let (group, map) = (&self.groups[first.group], first.map.as_ref()?);
        let node = &self.graph[value];
        let is_loaded =
            self.is_root[value.index()] || demands.iter().any(|d| d.group != first.group);
        let points: usize = group.extents.iter().product();
        let maps_agree = demands.iter().all(|d| d.group != first.group || d.map == first.map);
        if !maps_agree
            || !is_injective(map, &group.extents)
            || (is_loaded && (points != node.ty.elements() || group.kind == Kind::Alone))
            || self.policies[value.index()] == Policy::Early
        {
            return None;
        }
        let streamed =
            node.operands.iter().filter(|&&operand| self.is_large_beside(operand, value)).count();
        let is_full = group.computed.len() >= MOST_NODES
            || (streamed > 1 && self.open_demands[first.group] >= MOST_LOADS);
        let product = self.carried[value.index()];
        let takes_product =
            group.kind == Kind::Pointwise && group.product.is_none_or(|own| Some(own) == product);
        let lanes = group.lanes.with(Lanes::of(self.graph, value));
        if !lanes.suit(points, group.product.or(product).is_some()) {
            return None;
        }
        // Without its product it would be a second pass over what that product had just stored.
        let needs_product = product.is_some()
            && (is_loaded || product == Some(value) || group.kind == Kind::Pointwise);
        // Sinking keeps the operands alive in the value's place, which over a distance costs memory.
        let reader = Value::new(group.position / 4);
        let is_update = self.graph.origin(reader).phase == Phase::Update;
        let between = self.products_before[reader.index()] - self.products_before[value.index()];
        let is_far = if is_update {
            // A lookup inside a table's update would keep that from being made in place.
            matches!(node.op, Op::Gather { .. })
                || (product.is_none() && streamed > 1 && between > 0)
        } else {
            first.epoch != self.epochs[value.index()]
                || ((streamed > 1 || product.is_some())
                    && between > u32::from(product.is_some() || group.product.is_some()))
        };
        (!is_full && !is_far && (takes_product || !needs_product))
            .then(|| (first.group, map.clone()))
    }

    fn is_fill(&self, value: Value) -> bool {
        matches!(self.graph[value].op, Op::Fill(_))
    }

    fn is_large_beside(&self, operand: Value, value: Value) -> bool {
        !self.is_fill(operand)
            && self.graph[viewed(self.graph, operand)].ty.elements()
                >= self.graph[value].ty.elements()
    }

    fn is_streamed(&self, value: Value, map: &View) -> bool {
        !self.is_fill(value) && map.walks.iter().all(Option::is_some)
    }

    fn compute(&mut self, group: usize, mapped: Mapped, epoch: Epoch) {
        let node = &self.graph[mapped.value];
        for (index, &operand) in node.operands.iter().enumerate() {
            let map = (!reads_from_memory(node, index)).then(|| mapped.map.clone());
            self.demand(operand, Demand { group, map, epoch });
        }
        let group = &mut self.groups[group];
        group.lanes = group.lanes.with(Lanes::of(self.graph, mapped.value));
        group.computed.push(mapped);
    }

    fn demand(&mut self, mut value: Value, mut demand: Demand) {
        loop {
            match &self.graph[value].op {
                Op::View(view) => demand.map = demand.map.map(|map| self.shared(view.then(&map))),
                Op::Reshape => demand.map = None,
                _ => break,
            }
            value = self.graph[value].operands[0];
        }
        // A group's demands on a value come close together, and a repeated one only costs time.
        if self.demands[value.index()].iter().rev().take(8).all(|other| *other != demand) {
            let is_streamed = demand.map.as_ref().is_some_and(|map| self.is_streamed(value, map));
            self.open_demands[demand.group] += usize::from(is_streamed);
            self.demands[value.index()].push(demand);
        }
    }

    /// A group over `shape` that runs in the order of `like`'s memory, and its map to `shape`.
    fn open(
        &mut self,
        position: usize,
        value: Value,
        shape: &[usize],
        like: Value,
    ) -> (usize, Map) {
        let mut order = self.layouts.order(self.graph, like);
        order.retain(|axis| shape[*axis] > 1);
        let extents: Shape = order.iter().map(|&axis| shape[axis]).collect();
        let group = self.push(Group::new(position, value, extents, Kind::Pointwise));
        (group, self.shared(View::of_axes(shape.len(), order.into_iter().map(Some))))
    }

    fn shared(&mut self, view: View) -> Map {
        let map = self.maps.get(&view).cloned().unwrap_or_else(|| Map::new(view));
        self.maps.insert(map.clone());
        map
    }

    fn push(&mut self, group: Group) -> usize {
        self.groups.push(group);
        self.open_demands.push(0);
        self.groups.len() - 1
    }
}
