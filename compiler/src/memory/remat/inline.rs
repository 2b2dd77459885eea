//! Chooses the cheap values that their readers compute again instead of loading.
//!
//! A value is computed again only from tensors that are in memory at that time anyway, or from a
//! single one that can be kept in its place. So this never keeps more than it saves.
//!
//! With `y = gelu(x)`, the backward pass reads both `x` and `y`. Only `x` is kept, and each kernel
//! that wants `y` works it out from `x`.

use graphc_ir::graph::{Node, Op};
use graphc_ir::types::Axes;
use graphc_ir::{DType, Graph, Value};
use rustc_hash::FxHashMap;

use crate::Target;
use crate::cost::operations;
use crate::edit::{rewrite, viewed};
use crate::fuse::{Epoch, Lanes, Uses, epochs, is_pointwise, reads_from_memory, uses};

/// The most work that is repeated to spare a store and a load within one epoch.
const CHEAP: usize = 4;
/// The most work that is repeated to spare keeping a value until a later epoch.
pub const WORTH_MEMORY: usize = 88;
/// A tensor this many times smaller than a value costs nothing to keep beside it.
const NEGLIGIBLE: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Policy {
    #[default]
    Once,
    /// A mask that is made as soon as its operand is, since it is all that later epochs need of it.
    Early,
    /// Readers in later epochs compute it again.
    AgainLater,
    /// Every reader computes it again.
    Everywhere,
}

/// Gives each value its policy. Where a later reader needs a recomputed value in memory, as a
/// product does, that reader's epoch gets a copy of it.
pub fn choose(graph: Graph, target: Target) -> (Graph, Vec<Policy>) {
    let epochs = epochs(&graph);
    let old_policies = policies(&graph, &epochs, target);
    // For each new node, its policy and its epoch.
    let mut notes: Vec<(Policy, Epoch)> = Vec::with_capacity(graph.len());
    let mut copies: FxHashMap<(Value, Epoch), Value> = FxHashMap::default();
    let graph = rewrite(graph, |graph, old, mut node| {
        let epoch = epochs[old.index()];
        for index in 0..node.operands.len() {
            let (operand, source) = (node.operands[index], viewed(graph, node.operands[index]));
            let (policy, made) = notes[source.index()];
            if !reads_from_memory(&node, index) || policy < Policy::AgainLater || made == epoch {
                continue;
            }
            let mut read = |graph: &mut Graph, op: Op, like: Value, operand: Value| {
                notes.push((Policy::Once, epoch));
                let ty = graph[like].ty.clone();
                graph.push(Node { op, operands: [operand][..].into(), ty, origin: node.origin })
            };
            let copy = *copies
                .entry((source, epoch))
                .or_insert_with(|| read(graph, Op::Copy, source, source));
            let view = graph[operand].op.clone();
            node.operands[index] =
                if operand == source { copy } else { read(graph, view, operand, copy) };
        }
        notes.push((old_policies[old.index()], epoch));
        graph.push(node)
    });
    (graph, notes.into_iter().map(|(policy, _)| policy).collect())
}

fn policies(graph: &Graph, epochs: &[Epoch], target: Target) -> Vec<Policy> {
    let mut chooser = Chooser {
        graph,
        target,
        uses: uses(graph, epochs),
        policies: vec![Policy::Once; graph.len()],
        kept_until: vec![0; graph.len()],
    };
    graph.values().for_each(|value| chooser.choose(value));
    chooser.policies
}

struct Chooser<'a> {
    graph: &'a Graph,
    target: Target,
    uses: Vec<Uses>,
    policies: Vec<Policy>,
    /// The last epoch in which a value is in memory, or 0 if it does not outlive its own.
    kept_until: Vec<Epoch>,
}

/// A pointwise expression and the large tensors that it loads.
#[derive(Default)]
struct Recipe {
    nodes: Axes<Value>,
    loads: Axes<Value>,
    cost: usize,
}

impl Chooser<'_> {
    fn choose(&mut self, value: Value) {
        let (op, uses) = (&self.graph[value].op, self.uses[value.index()]);
        if matches!(op, Op::Fill(_) | Op::Iota { .. }) {
            self.policies[value.index()] = Policy::Everywhere;
            return;
        }
        let is_late = uses.late_count > 0;
        if self.is_large_gather(value) && !uses.needs_memory {
            self.policies[value.index()] = Policy::Everywhere;
            return;
        }
        let recipe = (is_pointwise(op) && !uses.is_root).then(|| self.recipe(value)).flatten();
        if let Some(recipe) = recipe
            && let Some(policy) = self.policy(value, &recipe)
        {
            for node in recipe.nodes {
                self.policies[node.index()] = self.policies[node.index()].max(policy);
            }
            for load in recipe.loads.into_iter().filter(|_| is_late) {
                self.kept_until[load.index()] = self.kept_until[load.index()].max(uses.last_epoch);
            }
        } else if let Some(mask) = self.only_late_mask(value) {
            self.policies[mask.index()] = Policy::Early;
        } else if is_late {
            self.kept_until[value.index()] = uses.last_epoch;
        }
    }

    fn policy(&self, value: Value, recipe: &Recipe) -> Option<Policy> {
        let uses = self.uses[value.index()];
        if self.policies[value.index()] == Policy::Early {
            return None;
        }
        let is_stored = uses.needs_memory || self.is_stored(value);
        let can_stand_in =
            |load: Value| self.graph[load].ty.bytes() <= self.graph[value].ty.bytes();
        let is_there = |&load: &Value| {
            matches!(self.graph[load].op, Op::Slot(_) | Op::Literal(_))
                || self.kept_until[load.index()] >= uses.last_epoch
        };
        let is_free = match *recipe.loads {
            [] => true,
            [load] => is_there(&load) || (can_stand_in(load) && !uses.needs_memory),
            [_, _] => !is_stored && uses.late_count > 0 && recipe.loads.iter().all(is_there),
            _ => false,
        };
        let is_shared = uses.count > 1 || recipe.loads.is_empty() && self.is_of_positions(recipe);
        if !is_free {
            None
        } else if recipe.cost <= CHEAP && is_shared && !uses.needs_memory && recipe.loads.len() <= 1
        {
            Some(Policy::Everywhere)
        } else {
            (uses.late_count > 0).then_some(Policy::AgainLater)
        }
    }

    /// Such as a node's features on each of its edges. Fetching them again is no slower than
    /// reading a copy that is too large for the caches.
    fn is_large_gather(&self, value: Value) -> bool {
        let Node { op: Op::Gather { .. }, operands, ty, .. } = &self.graph[value] else {
            return false;
        };
        ty.bytes() > self.target.profile.outer_bytes.max(2 * self.graph[operands[0]].ty.bytes())
    }

    /// Whether it reads no memory at all, as a causal mask does.
    fn is_of_positions(&self, recipe: &Recipe) -> bool {
        let operands = recipe.nodes.iter().flat_map(|&node| &self.graph[node].operands);
        operands.map(|&operand| viewed(self.graph, operand)).all(|operand| {
            recipe.nodes.contains(&operand)
                || matches!(self.graph[operand].op, Op::Fill(_) | Op::Iota { .. })
        })
    }

    /// Whether a value gets memory whatever is decided about its readers.
    fn is_stored(&self, value: Value) -> bool {
        let (op, uses) = (&self.graph[value].op, self.uses[value.index()]);
        if self.kept_until[value.index()] > 0 || uses.is_root {
            return true;
        }
        self.policies[value.index()] < Policy::AgainLater
            && (uses.needs_memory
                || (uses.is_reduced && uses.count > 1)
                || !(is_pointwise(op) || matches!(op, Op::Einsum(_) | Op::Gather { .. })))
    }

    fn recipe(&self, value: Value) -> Option<Recipe> {
        let size = self.graph[value].ty.elements();
        let mut recipe = Recipe::default();
        let mut pending: Axes<Value> = [value][..].into();
        while let Some(next) = pending.pop() {
            let node = &self.graph[next];
            let is_free = matches!(node.op, Op::Fill(_) | Op::Iota { .. })
                || (self.is_large_gather(next)
                    && self.policies[next.index()] == Policy::Everywhere)
                || node.ty.elements() * NEGLIGIBLE <= size;
            if is_free || recipe.nodes.contains(&next) || recipe.loads.contains(&next) {
                continue;
            }
            if next != value && self.is_stored(next) {
                recipe.loads.push(next);
                continue;
            }
            recipe.cost += operations(&node.op).max(1);
            if !is_pointwise(&node.op) || node.ty.elements() != size || recipe.cost > WORTH_MEMORY {
                return None;
            }
            // Its reader may have narrower lanes than a wide comparison or a conversion needs.
            let lanes = Lanes::of(self.graph, next);
            if lanes.is_mixed() || (lanes.is_wide() && node.ty.dtype == DType::Bool) {
                return None;
            }
            recipe.nodes.push(next);
            pending.extend(node.operands.iter().map(|&operand| viewed(self.graph, operand)));
        }
        Some(recipe)
    }

    /// A comparison with a constant, if that is all that later epochs read of a computed value.
    fn only_late_mask(&self, value: Value) -> Option<Value> {
        let uses = self.uses[value.index()];
        let mask = uses.last_late.filter(|_| uses.late_count == 1)?;
        let node = &self.graph[mask];
        let is_mask = matches!(node.op, Op::Compare(_))
            && node.operands.iter().any(|&operand| matches!(self.graph[operand].op, Op::Fill(_)))
            && node.ty.bytes() < self.graph[value].ty.bytes();
        (is_mask && is_pointwise(&self.graph[value].op) && !uses.is_root).then_some(mask)
    }
}
