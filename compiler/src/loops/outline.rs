//! Makes the body of each outermost loop a step of its own, and the loop one node of the graph.

use graphc_ir::graph::{Binary, Loop, Node, Op, OriginId, Planned, Slot, SlotId, SlotKind};
use graphc_ir::{DType, Graph, Scalar, TensorType, Value};
use rustc_hash::FxHashMap;

use super::scopes::{Scopes, ancestors};
use crate::Target;
use crate::cost::flops;
use crate::form::{Body, Role};
use crate::pipeline::{self, Error};

/// Is given each body, which may hold loops in turn, and which of its slots all rounds share.
type PlanBody<'a> = &'a dyn Fn(Graph, &[bool]) -> Result<pipeline::Planned, Error>;

pub fn outline(old: Graph, plan: PlanBody, target: Target) -> Result<(Graph, Vec<Body>), Error> {
    let mut scopes = Scopes::default();
    let is_inside =
        |value| scopes.innermost(&old, value).is_some() || old.loop_op(value) == Some(&Loop::End);
    let is_inside: Vec<bool> = old.values().map(is_inside).collect();
    let outside: Vec<Value> = old.values().filter(|value| !is_inside[value.index()]).collect();
    let mut results: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    for &value in &outside {
        old.loop_behind(value).inspect(|&end| results.entry(end).or_default().push(value));
    }
    let mut new = old.clone();
    new.take_nodes();
    let made = vec![None; old.len()];
    let mut outliner =
        Outliner { old: &old, is_inside, results, new, made, bodies: Vec::new(), plan, target };
    outside.into_iter().try_for_each(|value| outliner.add(value))?;
    let Outliner { mut new, made, bodies, .. } = outliner;
    new.map_roots(|root| made[root.index()].expect("a root lies outside every loop"));
    Ok((new, bodies))
}

struct Outliner<'a> {
    old: &'a Graph,
    is_inside: Vec<bool>,
    /// Of each outermost loop, by its end.
    results: FxHashMap<Value, Vec<Value>>,
    new: Graph,
    made: Vec<Option<Value>>,
    bodies: Vec<Body>,
    plan: PlanBody<'a>,
    target: Target,
}

impl Outliner<'_> {
    /// Its operands have been added, unless it is a loop's result.
    fn add(&mut self, value: Value) -> Result<(), Error> {
        if self.made[value.index()].is_some() {
            return Ok(());
        }
        if let Some(end) = self.old.loop_behind(value) {
            return self.add_loop(end);
        }
        let mut node = self.old[value].clone();
        node.operands.iter_mut().for_each(|operand| *operand = self.of(*operand));
        self.made[value.index()] = Some(self.new.push(node));
        Ok(())
    }

    fn of(&self, value: Value) -> Value {
        self.made[value.index()].expect("operands are added first")
    }

    fn add_loop(&mut self, end: Value) -> Result<(), Error> {
        let (old, origin) = (self.old, self.old[end].origin);
        let (round, rounds) = (old[end].operands[0], old.rounds(end));
        let mut draft = Draft::of(old, &self.is_inside, end, &self.results[&end]);
        let count = old[round].operands.first().copied();
        let read: Vec<Option<Value>> = draft.read.into_iter().chain(count.map(Some)).collect();
        // A stack that was asked for late may read what comes after the loop's first result.
        let is_missing = |x: Value| self.made[x.index()].is_none() && old.loop_behind(x).is_none();
        let missing = ancestors(old, read.iter().flatten().copied(), is_missing);
        missing.into_iter().try_for_each(|value| self.add(value))?;

        let mut operands = Vec::new();
        for value in read {
            let positions = TensorType::new(DType::I64, &[rounds.length]);
            operands.push(match value {
                Some(value) => self.of(value),
                None => self.new.add(Op::Iota { axis: 0 }, &[], &positions, origin),
            });
        }
        let is_shared: Vec<bool> = draft.roles.iter().map(|&role| role == Role::Shared).collect();
        let pipeline::Planned { graph, plan, packed, .. } = (self.plan)(draft.graph, &is_shared)?;
        for each in packed {
            let reading = |roles: &[Role]| roles.iter().filter(|role| role.reads()).count();
            let weight = operands[reading(&draft.roles[..each.source.index()])];
            operands.insert(reading(&draft.roles), each.make(&mut self.new, weight, origin));
            draft.roles.push(Role::Shared);
        }
        let (kernels, target) = (&plan.stages.kernels, self.target);
        let time: f64 = kernels.iter().map(|one| target.time(one, &plan.stages.buffers)).sum();
        let work = kernels.iter().map(flops).fold(0, u64::saturating_add);
        let written = draft.written.iter().map(|(_, ty)| ty.bytes());
        let call = Planned {
            body: self.bodies.len(),
            length: rounds.length,
            written: written.chain([plan.placement.arena_bytes]).collect(),
            flops: work.saturating_mul(rounds.length as u64),
            nanoseconds: (time * rounds.length as f64) as u64,
        };
        let call = self.new.add(Op::Loop(Loop::Call(call.into())), &operands, &old[end].ty, origin);
        for (index, (result, ty)) in draft.written.into_iter().enumerate() {
            if let Some(result) = result {
                let op = Op::Loop(Loop::Result(index));
                let value = self.new.add(op, &[call], &ty, old[result].origin);
                self.made[result.index()] = Some(value);
            }
        }
        let has_count = count.is_some();
        self.bodies.push(Body { graph, plan, roles: draft.roles, rounds, has_count });
        Ok(())
    }
}

/// A body as a graph, with what its slots stand for outside.
struct Draft {
    graph: Graph,
    roles: Vec<Role>,
    /// For each slot whose role reads something. `None` stands for the rounds' positions.
    read: Vec<Option<Value>>,
    /// For each slot whose role writes something, the result that it is, if one is wanted.
    written: Vec<(Option<Value>, TensorType)>,
}

impl Draft {
    fn of(old: &Graph, is_inside: &[bool], end: Value, results: &[Value]) -> Self {
        let round = old[end].operands[0];
        let own = |value: Value| match old.loop_op(value) {
            Some(op @ (Loop::Carry | Loop::Slice)) if old[value].operands[0] == round => Some(op),
            _ => None,
        };
        // What takes no memory, or less than its elements would, is better made inside.
        let is_computed = |value: Value| match &old[value].op {
            _ if value == round || own(value).is_some() => false,
            Op::Fill(_) | Op::Iota { .. } => true,
            Op::View(_) if old[old[value].operands[0]].ty.bytes() < old[value].ty.bytes() => true,
            _ => is_inside[value.index()],
        };
        let mut graph = Graph::default();
        (graph.origins, graph.passes) = (old.origins.clone(), old.passes.clone());
        let mut draft = Self { graph, roles: Vec::new(), read: Vec::new(), written: Vec::new() };

        let gathered = results.iter().map(|&result| old[result].operands[1]);
        let needed = old[end].operands[1..].iter().copied().chain(gathered);
        let (mut copies, mut slots) = (FxHashMap::default(), FxHashMap::default());
        for value in ancestors(old, needed, is_computed) {
            let mut node = old[value].clone();
            if is_computed(value) {
                node.operands.iter_mut().for_each(|operand| *operand = copies[operand]);
                copies.insert(value, draft.graph.push(node));
                continue;
            }
            let zero = Op::Fill(Scalar::from_f64(node.ty.dtype, 0.0));
            let (role, read) = match own(value) {
                _ if value == round => (Role::Sliced, None),
                Some(Loop::Slice) => (Role::Sliced, Some(node.operands[1])),
                Some(_) if old[node.operands[1]].op == zero => (Role::Zeroed, None),
                Some(_) => (Role::Carried, Some(node.operands[1])),
                None => (Role::Shared, Some(value)),
            };
            draft.read.extend(role.reads().then_some(read));
            if role.writes() {
                let is_last = |&&result: &&Value| {
                    old.loop_op(result) == Some(&Loop::Last) && old[result].operands[1] == value
                };
                draft.written.push((results.iter().find(is_last).copied(), (*node.ty).clone()));
            }
            let (slot, copy) = draft.slot(role, (*node.ty).clone(), node.origin);
            copies.insert(value, copy);
            slots.insert(value, slot);
        }
        draft
            .graph
            .updates
            .extend(old.carries(end).map(|(own, next)| (slots[&own], copies[&next])));
        for &result in results {
            let Node { op, operands, ty, .. } = &old[result];
            let (mut value, Node { ty: row, origin, .. }) =
                (copies[&operands[1]], &old[operands[1]]);
            let role = match op {
                Op::Loop(Loop::Stack) => Role::Stacked,
                Op::Loop(Loop::Total) => Role::Zeroed,
                _ => continue,
            };
            let (slot, so_far) = draft.slot(role, (**row).clone(), *origin);
            if role == Role::Zeroed {
                value = draft.graph.apply(Op::Binary(Binary::Add), &[so_far, value], *origin);
            }
            draft.graph.updates.push((slot, value));
            draft.written.push((Some(result), (**ty).clone()));
        }
        draft
    }

    fn slot(&mut self, role: Role, ty: TensorType, origin: OriginId) -> (SlotId, Value) {
        let slot = SlotId::new(self.roles.len());
        let kind = if role.writes() { SlotKind::Variable } else { SlotKind::Input };
        let name = format!("{role:?} {slot}").to_lowercase().into();
        self.graph.slots.push(Slot { name, ty, kind });
        self.roles.push(role);
        (slot, self.graph.apply(Op::Slot(slot), &[], origin))
    }
}
