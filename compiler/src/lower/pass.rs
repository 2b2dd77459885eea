//! Reverse-mode differentiation. Gradients are ordinary nodes, so a later pass can go through them.

use graphc_ir::compose::{Derivative, Tape, Term};
use graphc_ir::graph::{Node, Operands, Origin, OriginId, Phase};
use graphc_ir::limits::{MAX_DERIVATIVE_ORDER, MAX_NODES};
use graphc_ir::{Span, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::derivative;

/// The nodes that all passes together may look at.
const MAX_VISITS: usize = 8 * MAX_NODES;

pub struct Passes<'t> {
    tape: &'t Tape,
    /// Applied to the gradient that each operation gives.
    check: Option<fn(Term)>,
    /// How many times over each origin is a derivative; absent for none.
    orders: FxHashMap<OriginId, usize>,
    visits: usize,
}

impl<'t> Passes<'t> {
    pub fn new(tape: &'t Tape, check: Option<fn(Term)>) -> Self {
        Self { tape, check, orders: FxHashMap::default(), visits: 0 }
    }

    /// The gradient of each target that `root` depends on, or the limit that was met.
    pub fn run(
        &mut self,
        root: Term<'t>,
        seed: Term<'t>,
        targets: &[Value],
        span: &Span,
    ) -> Result<FxHashMap<Value, Term<'t>>, String> {
        let (tape, own_origin) = (self.tape, self.tape.origin());
        let pass = tape.graph().passes.len();
        tape.graph_mut().passes.push(span.clone());
        let targets: FxHashSet<Value> = targets.iter().copied().collect();
        let path = self.path(root.value, &targets)?;
        let on_path: FxHashSet<Value> = path.iter().copied().collect();

        let mut origins = FxHashMap::default();
        let mut pending = FxHashMap::from_iter([(root.value, seed)]);
        let mut found = FxHashMap::default();
        for &value in path.iter().rev() {
            let gradient = pending.remove(&value);
            if targets.contains(&value) {
                found.insert(value, gradient.unwrap_or_else(|| tape.term(value).filled(0.0)));
            }
            let Some(gradient) = gradient else { continue };
            if !self.sources(value).iter().any(|source| on_path.contains(source)) {
                continue;
            }
            let forward = tape.graph()[value].origin;
            let origin = match origins.get(&forward) {
                Some(&origin) => origin,
                None => *origins.entry(forward).or_insert(self.derived_origin(forward, pass)?),
            };
            tape.set_origin(origin);
            for (source, part) in pull_back(tape.term(value), gradient, &on_path) {
                if let Some(check) = self.check.filter(|_| tape.graph()[source].origin != forward) {
                    check(part);
                }
                pending.entry(source).and_modify(|sum| *sum = *sum + part).or_insert(part);
            }
            if tape.graph().len() > MAX_NODES {
                return Err(too_many_nodes());
            }
        }
        tape.set_origin(own_origin);
        Ok(found)
    }

    /// The values on a path from `root` to a target, in ascending order.
    fn path(&mut self, root: Value, targets: &FxHashSet<Value>) -> Result<Vec<Value>, String> {
        let Some(&earliest) = targets.iter().min() else { return Ok(Vec::new()) };
        let mut path = reachable(&[root], earliest, |value| self.sources(value));
        self.visits += path.len();
        if self.visits > MAX_VISITS {
            return Err(format!("the passes go through more than {MAX_VISITS} primitives in all"));
        }
        let mut leading = FxHashSet::default();
        path.retain(|&value| {
            let leads = targets.contains(&value)
                || self.sources(value).iter().any(|source| leading.contains(source));
            leads && leading.insert(value)
        });
        Ok(path)
    }

    /// The values to which a gradient of `value` flows.
    fn sources(&self, value: Value) -> Operands {
        let graph = self.tape.graph();
        let operands = graph[value].operands.iter().copied();
        let mut sources: Operands = match self.tape.derivative(value) {
            _ if !graph.dtype(value).is_float() => Operands::new(),
            None => operands.collect(),
            Some(Derivative::Cut) => Operands::new(),
            Some(Derivative::Tied(other)) => operands.chain([other]).collect(),
            Some(Derivative::Written { inputs, .. } | Derivative::Traced { inputs, .. }) => {
                inputs.into()
            }
        };
        sources.retain(|source| graph.dtype(*source).is_float());
        sources
    }

    fn derived_origin(&mut self, forward: OriginId, pass: usize) -> Result<OriginId, String> {
        let order = self.orders.get(&forward).unwrap_or(&0) + 1;
        if order > MAX_DERIVATIVE_ORDER {
            return Err(format!("this derivative's order is above {MAX_DERIVATIVE_ORDER}"));
        }
        let origins = &mut self.tape.graph_mut().origins;
        origins.push(Origin { phase: Phase::Backward(pass), ..origins[forward.index()].clone() });
        let derived = OriginId::new(origins.len() - 1);
        self.orders.insert(derived, order);
        Ok(derived)
    }
}

pub fn too_many_nodes() -> String {
    format!("the step has more than {MAX_NODES} primitives, derivatives included")
}

/// Everything from `earliest` on that `edges` lead to from `starts`, in ascending order.
fn reachable(starts: &[Value], earliest: Value, edges: impl Fn(Value) -> Operands) -> Vec<Value> {
    let mut seen = FxHashSet::default();
    let mut is_new = |value: &Value| *value >= earliest && seen.insert(*value);
    let mut values: Vec<Value> = starts.iter().copied().filter(&mut is_new).collect();
    let mut next = 0;
    while let Some(&value) = values.get(next) {
        values.extend(edges(value).into_iter().filter(&mut is_new));
        next += 1;
    }
    values.sort_unstable();
    values
}

/// What the gradient of `result` adds to that of each wanted source.
fn pull_back<'t>(
    result: Term<'t>,
    gradient: Term<'t>,
    wanted: &FxHashSet<Value>,
) -> Vec<(Value, Term<'t>)> {
    let tape = result.tape;
    let (inputs, parts) = match tape.derivative(result.value) {
        Some(Derivative::Cut) => return Vec::new(),
        Some(Derivative::Written { inputs, saved, formula }) => {
            let terms: Vec<_> =
                inputs.iter().chain(&saved).map(|&value| tape.term(value)).collect();
            (inputs, formula(gradient, result, &terms))
        }
        Some(Derivative::Traced { inputs, upstream, gradients }) => {
            let mut replaced = FxHashMap::from_iter([(upstream, gradient.value)]);
            // Where the formula uses the function's value, the custom derivative holds for it too.
            let plain = tape.graph()[result.value].operands[0];
            if !inputs.contains(&plain) {
                replaced.insert(plain, result.value);
            }
            (inputs, instantiate(tape, &gradients, upstream, replaced))
        }
        None | Some(Derivative::Tied(_)) => {
            let node = tape.graph()[result.value].clone();
            let operands =
                node.operands.iter().enumerate().filter(|(_, value)| wanted.contains(value));
            let part = |(position, &operand)| {
                Some((operand, derivative::of_operand(&node, position, result, gradient)?))
            };
            return operands.filter_map(part).collect();
        }
    };
    inputs.into_iter().zip(parts).filter(|(input, _)| wanted.contains(input)).collect()
}

/// Copies what `results` compute from `earliest` on, with some values replaced.
fn instantiate<'t>(
    tape: &'t Tape,
    results: &[Value],
    earliest: Value,
    mut replaced: FxHashMap<Value, Value>,
) -> Vec<Term<'t>> {
    let uses = |value| {
        let named =
            tape.derivative(value).map(|derivative| derivative.values()).unwrap_or_default();
        tape.graph()[value].operands.iter().copied().chain(named).collect::<Operands>()
    };
    for value in reachable(results, earliest, uses) {
        if replaced.contains_key(&value)
            || !uses(value).iter().any(|used| replaced.contains_key(used))
        {
            continue;
        }
        let map = |value| *replaced.get(&value).unwrap_or(&value);
        let Node { op, operands, ty, .. } = tape.graph()[value].clone();
        let copy = tape.push(op, &operands.into_iter().map(map).collect::<Operands>(), ty).value;
        if let Some(derivative) = tape.derivative(value) {
            tape.set_derivative(copy, derivative.map(map));
        }
        replaced.insert(value, copy);
    }
    results.iter().map(|result| tape.term(*replaced.get(result).unwrap_or(result))).collect()
}
