//! Forms groups by letting each value sink into the first group that reads it.
//!
//! Values are visited last to first, so a value's readers have their groups when it chooses. Since
//! it can only join the earliest of them, no group ever depends on a later one.

use graphc_ir::graph::{Binary, Op, Phase, Region, View, Walk};
use graphc_ir::{Graph, Shape, Value};
use smallvec::SmallVec;

use super::group::{Group, How, MOST_LOADS, MOST_NODES, Mapped, Role, Sink};
use super::lanes::Lanes;
use super::layout::Layouts;
use super::recompute::Policy;
use super::uses::{Epoch, epochs, is_pointwise, reads_from_memory, uses};
use crate::edit::viewed;
use crate::form::Routine;
use crate::index::{is_injective, margins};

/// Groups have positions between those of the nodes, in this order.
#[derive(Clone, Copy)]
enum Slot {
    Node,
    Base,
    Piece,
    Check,
}

fn position(after: Value, slot: Slot) -> usize {
    after.index() * 4 + slot as usize
}

/// A group's need of a value.
#[derive(Clone, PartialEq)]
struct Demand {
    group: usize,
    /// `None` when it has to be in memory.
    map: Option<View>,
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
    };
    sinker.add_roots();
    graph.values().rev().for_each(|value| sinker.place(value));
    let mut groups = sinker.groups;
    groups.sort_by_key(|group| group.position);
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
                self.add_routine(position(latest, Slot::Check), check.value, routine, check.value);
            }
        }
    }

    fn place(&mut self, value: Value) {
        let mut demands = std::mem::take(&mut self.demands[value.index()]);
        let node = &self.graph[value];
        if is_pointwise(&node.op) {
            demands.retain(|demand| !self.computes_again(value, demand));
        }
        if (demands.is_empty() && !self.is_root[value.index()]) || node.ty.elements() == 0 {
            return;
        }
        let home = match node.op {
            Op::Slot(_) | Op::Literal(_) => None,
            Op::Einsum(_) | Op::Gather { .. } => Some(self.give_home(value, &demands)),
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
                let mut at = position(value, Slot::Node);
                if self.policies[value.index()] == Policy::Early {
                    let operands = self.graph[value]
                        .operands
                        .iter()
                        .map(|&operand| viewed(self.graph, operand));
                    let compared =
                        operands.filter(|&operand| !self.is_fill(operand)).max().unwrap_or(value);
                    (at, epoch) = (position(compared, Slot::Piece), self.epochs[compared.index()]);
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
        if home.role == Role::Pointwise {
            home.product = home.product.or(self.carried[value.index()]);
        }
        self.compute(group, mapped, epoch);
        group
    }

    /// The group that `value` should be computed in, if not one of its own.
    fn joinable(&self, value: Value, demands: &[Demand]) -> Option<(usize, View)> {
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
            || (is_loaded && (points != node.ty.elements() || group.role == Role::Alone))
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
            group.role == Role::Pointwise && group.product.is_none_or(|own| Some(own) == product);
        let lanes = group.lanes.with(Lanes::of(self.graph, value));
        if !lanes.suit(points, group.product.or(product).is_some()) {
            return None;
        }
        // Without its product it would be a second pass over what that product had just stored.
        let needs_product = product.is_some()
            && (is_loaded || product == Some(value) || group.role == Role::Pointwise);
        // Sinking keeps the operands alive in the value's place, which over a distance costs memory.
        let reader = Value::new(group.position / 4);
        let is_update = self.graph.origin(reader).phase == Phase::Update;
        let between = self.products_before[reader.index()] - self.products_before[value.index()];
        let is_far = if is_update {
            product.is_none() && streamed > 1 && between > 0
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
                Op::View(view) => demand.map = demand.map.map(|map| view.then(&map)),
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
    ) -> (usize, View) {
        let mut order = self.layouts.order(self.graph, like);
        order.retain(|axis| shape[*axis] > 1);
        let extents: Shape = order.iter().map(|&axis| shape[axis]).collect();
        let group = self.push(Group::new(position, value, extents, Role::Pointwise));
        (group, View::of_axes(shape.len(), order.into_iter().map(Some)))
    }

    fn push(&mut self, group: Group) -> usize {
        self.groups.push(group);
        self.open_demands.push(0);
        self.groups.len() - 1
    }

    fn add_routine(&mut self, position: usize, value: Value, routine: Routine, operand: Value) {
        let group = self.push(Group::new(position, value, Shape::new(), Role::Routine(routine)));
        self.demand(operand, Demand { group, map: None, epoch: self.epochs[value.index()] });
    }

    fn add_sink(&mut self, group: usize, role: Role, source: Mapped, target: Mapped, how: How) {
        let epoch = self.epochs[target.value.index()];
        self.demand(source.value, Demand { group, map: Some(source.map.clone()), epoch });
        let group = &mut self.groups[group];
        group.role = role;
        group.lanes = Lanes::of_type(self.graph.dtype(source.value));
        group.sinks.push(Sink { source, target, how });
    }

    /// The groups that write a value which is not computed point by point.
    fn add_writers(&mut self, value: Value) {
        let graph = self.graph;
        let (node, at) = (&graph[value], position(value, Slot::Node));
        let operand = node.operands[0];
        let (dtype, count) = (graph.dtype(operand), node.ty.elements());
        match &node.op {
            Op::Reduce { kind, axes } => {
                let (group, map) = self.open(at, value, graph.shape(operand), operand);
                let mut kept = 0..;
                let to_result = (0..map.start.len())
                    .map(|axis| (!axes.contains(&axis)).then(|| kept.next()).flatten());
                let target = View::of_axes(node.ty.rank(), to_result).then(&map);
                let role = Role::Reduces(target.walks.iter().map(Option::is_none).collect());
                let (source, target) =
                    (Mapped { value: operand, map }, Mapped { value, map: target });
                self.add_sink(group, role, source, target, How::Reduce(*kind));
            }
            &Op::CumSum { axis } => {
                let (group, map) = self.open(at, value, &node.ty.shape, value);
                let along = map.walks.iter().position(|&walk| walk == Some(Walk { axis, step: 1 }));
                let how =
                    How::CumSum(along.expect("simplify removes a running sum of one element"));
                self.add_sink(
                    group,
                    Role::Alone,
                    Mapped { value: operand, map: map.clone() },
                    Mapped { value, map },
                    how,
                );
            }
            &Op::ScatterAdd { axis } => {
                self.add_base(position(value, Slot::Node), value);
                let (index, updates) = (node.operands[1], node.operands[2]);
                let (group, map) =
                    self.open(position(value, Slot::Piece), value, graph.shape(updates), updates);
                let epoch = self.epochs[value.index()];
                self.demand(index, Demand { group, map: Some(map.clone()), epoch });
                let how =
                    How::ScatterAdd { index: Mapped { value: index, map: map.clone() }, axis };
                self.add_sink(
                    group,
                    Role::Alone,
                    Mapped { value: updates, map: map.clone() },
                    Mapped { value, map },
                    how,
                );
            }
            &Op::Argsort { axis, descending } => {
                let length = node.ty.shape[axis];
                self.add_routine(
                    at,
                    value,
                    Routine::Argsort { dtype, rows: count / length, length, descending },
                    operand,
                );
            }
            Op::AllReduce => {
                self.add_routine(at, value, Routine::AllReduce { dtype, count }, operand)
            }
            Op::Assemble(regions) => self.add_pieces(value, regions),
            op => unreachable!("{op:?} does not survive simplify"),
        }
    }

    /// Starts `value` as its first operand.
    fn add_base(&mut self, at: usize, value: Value) {
        let (graph, base) = (self.graph, self.graph[value].operands[0]);
        let (owner, place) = self.layouts.locate(graph, base);
        if owner == base && !self.is_fill(base) && place == self.layouts.locate(graph, value).1 {
            // Unlike a kernel, this costs nothing when the two share their memory.
            return self.add_routine(
                at,
                value,
                Routine::Copy { bytes: graph[value].ty.bytes() },
                base,
            );
        }
        let (group, map) = self.open(at, value, graph.shape(value), value);
        self.add_sink(
            group,
            Role::Alone,
            Mapped { value: base, map: map.clone() },
            Mapped { value, map },
            How::Write,
        );
    }

    fn add_pieces(&mut self, value: Value, regions: &[Region]) {
        let graph = self.graph;
        let (node, base) = (&graph[value], graph[value].operands[0]);
        let pieces = || regions.iter().zip(node.operands[1..].iter().copied());
        let covered: usize = pieces().map(|(_, piece)| graph[piece].ty.elements()).sum();
        let is_one_block = matches!(regions, [only] if only.step.iter().all(|&step| step == 1));
        if covered < node.ty.elements() && !(is_one_block && self.is_fill(base)) {
            self.add_base(position(value, Slot::Base), value);
            for (region, piece) in pieces() {
                let (piece, how) = self
                    .addend(base, region, piece)
                    .map_or((piece, How::Replace), |x| (x, How::Add));
                let role = if matches!(how, How::Add) { Role::Alone } else { Role::Pointwise };
                self.add_piece(position(value, Slot::Piece), value, region, piece, role, how);
            }
            return;
        }
        for (region, piece) in pieces() {
            // A piece is stored by whatever makes it, unless that was in an earlier epoch.
            let source = viewed(graph, piece);
            let is_fresh = self.epochs[source.index()] == self.epochs[value.index()]
                && !matches!(graph[source].op, Op::Slot(_) | Op::Literal(_) | Op::Fill(_))
                && regions.len() > 1;
            let at = position(if is_fresh { source } else { value }, Slot::Check);
            self.add_piece(
                at.min(position(value, Slot::Piece)),
                value,
                region,
                piece,
                Role::Pointwise,
                How::Write,
            );
        }
        if covered < node.ty.elements() {
            self.add_margins(value, &regions[0]);
        }
    }

    fn add_piece(
        &mut self,
        at: usize,
        value: Value,
        region: &Region,
        piece: Value,
        role: Role,
        how: How,
    ) {
        let (group, map) = self.open(at, value, self.graph.shape(piece), value);
        let target = Mapped { value, map: region.view().then(&map) };
        self.add_sink(group, role, Mapped { value: piece, map }, target, how);
    }

    /// Fills what lies around the one piece of `value`. Margins of one shape share a group.
    fn add_margins(&mut self, value: Value, region: &Region) {
        let node = &self.graph[value];
        let order = self.layouts.order(self.graph, value);
        let mut last: Option<(Shape, usize, View)> = None;
        for (start, shape) in
            margins(&node.ty.shape, &region.start, self.graph.shape(node.operands[1]), &order)
        {
            let (group, map) = match last.take() {
                Some((same, group, map)) if same == shape => (group, map),
                _ => self.open(position(value, Slot::Base), value, &shape, value),
            };
            let target = Mapped { value, map: Region::dense(&start).view().then(&map) };
            let source = Mapped { value: node.operands[0], map: target.map.clone() };
            self.add_sink(group, Role::Alone, source, target, How::Write);
            last = Some((shape, group, map));
        }
    }

    /// `x`, if `piece` is `x` added to what `base` holds in `region`.
    fn addend(&self, base: Value, region: &Region, piece: Value) -> Option<Value> {
        let node = &self.graph[piece];
        let is_below = |&operand: &Value| match &self.graph[operand].op {
            Op::View(view) => {
                let own = region.view();
                let mut walks = view.walks.iter().zip(&own.walks).zip(&node.ty.shape);
                self.graph[operand].operands[0] == base
                    && view.start == own.start
                    && walks.all(|((walk, own), &extent)| extent == 1 || walk == own)
            }
            _ => false,
        };
        let below = node.operands.iter().position(is_below);
        below.filter(|_| node.op == Op::Binary(Binary::Add)).map(|below| node.operands[1 - below])
    }
}
