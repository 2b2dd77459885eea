//! Reverse-mode differentiation. Gradients are ordinary nodes, so a later pass can go through them.

mod copy;
mod scan;

use std::collections::BTreeMap;

use graphc_ir::compose::{Derivative, Tape, Term};
use graphc_ir::graph::{Loop, Operands, Origin, OriginId, Phase};
use graphc_ir::limits::{MAX_DERIVATIVE_ORDER, MAX_NODES};
use graphc_ir::{Span, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use self::copy::instantiate;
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
    /// What each carry of a scan is in the next round, for the nodes before `looked_at`.
    nexts: FxHashMap<Value, Value>,
    looked_at: usize,
}

type Gradients<'t> = FxHashMap<Value, Term<'t>>;

/// One pass, while it runs.
struct Sweep<'a, 't> {
    pass: usize,
    targets: FxHashSet<Value>,
    path: &'a [Value],
    on_path: FxHashSet<Value>,
    /// For each origin, that of its derivative.
    origins: FxHashMap<OriginId, OriginId>,
    found: Gradients<'t>,
}

impl<'t> Passes<'t> {
    pub fn new(tape: &'t Tape, check: Option<fn(Term)>) -> Self {
        let (orders, nexts) = Default::default();
        Self { tape, check, orders, visits: 0, nexts, looked_at: 0 }
    }

    /// The gradient of each target that `root` depends on, or the limit that was met.
    pub fn run(
        &mut self,
        root: Term<'t>,
        seed: Term<'t>,
        targets: &[Value],
        span: &Span,
    ) -> Result<Gradients<'t>, String> {
        let (tape, own_origin) = (self.tape, self.tape.origin());
        let pass = tape.graph().passes.len();
        tape.graph_mut().passes.push(span.clone());
        let targets: FxHashSet<Value> = targets.iter().copied().collect();
        let path = self.path(root.value, &targets)?;
        let mut sweep = Sweep {
            pass,
            targets,
            on_path: path.iter().copied().collect(),
            path: &path,
            origins: FxHashMap::default(),
            found: Gradients::default(),
        };
        self.sweep(&path, &mut Gradients::from_iter([(root.value, seed)]), &mut sweep)?;
        tape.set_origin(own_origin);
        Ok(sweep.found)
    }

    /// Takes the gradients of `values` out of `pending`, last first, and adds those of their sources.
    fn sweep(
        &mut self,
        values: &[Value],
        pending: &mut Gradients<'t>,
        sweep: &mut Sweep<'_, 't>,
    ) -> Result<(), String> {
        let tape = self.tape;
        // For the end of each scan, the gradients of its results, which all come after it.
        let mut scans: BTreeMap<Value, Vec<_>> = BTreeMap::new();
        for value in values.iter().rev().copied().map(Some).chain([None]) {
            while let Some(scan) = scans.last_entry().filter(|scan| Some(*scan.key()) > value) {
                let (end, seeds) = scan.remove_entry();
                for (source, part) in self.reverse_scan(end, seeds, sweep)? {
                    add(pending, source, part);
                }
            }
            let Some(value) = value else { break };
            let gradient = pending.remove(&value);
            if sweep.targets.contains(&value) {
                sweep.found.insert(value, gradient.unwrap_or_else(|| tape.term(value).filled(0.0)));
            }
            let Some(gradient) = gradient else { continue };
            if !self.sources(value).iter().any(|source| sweep.on_path.contains(source)) {
                continue;
            }
            if let Some(end) = tape.graph().loop_behind(value) {
                scans.entry(end).or_default().push((value, gradient));
                continue;
            }
            let forward = tape.graph()[value].origin;
            tape.set_origin(self.derived_origin(value, sweep)?);
            for (source, part) in pull_back(tape.term(value), gradient, &sweep.on_path) {
                if let Some(check) = self.check.filter(|_| tape.graph()[source].origin != forward) {
                    check(part);
                }
                add(pending, source, part);
            }
            if tape.graph().len() > MAX_NODES {
                return Err(too_many_nodes());
            }
        }
        Ok(())
    }

    /// The values on a path from `root` to a target, in ascending order.
    fn path(&mut self, root: Value, targets: &FxHashSet<Value>) -> Result<Vec<Value>, String> {
        let Some(&earliest) = targets.iter().min() else { return Ok(Vec::new()) };
        let graph = self.tape.graph();
        let new = graph.values().skip(std::mem::replace(&mut self.looked_at, graph.len()));
        let ends = new.filter(|&value| graph.loop_op(value) == Some(&Loop::End));
        self.nexts.extend(ends.flat_map(|end| graph.carries(end)));
        let mut path = reachable(&[root], earliest, |value| self.sources(value));
        self.visits += path.len();
        if self.visits > MAX_VISITS {
            return Err(format!("the passes go through more than {MAX_VISITS} primitives in all"));
        }
        let mut leading = FxHashSet::default();
        // A carry has a source that comes after it, so one walk may not find everything.
        let has_cycles = path.iter().any(|value| self.nexts.contains_key(value));
        let mut known = None;
        while known.is_none_or(|known| has_cycles && known < leading.len()) {
            known = Some(leading.len());
            for &value in &path {
                if targets.contains(&value)
                    || self.sources(value).iter().any(|source| leading.contains(source))
                {
                    leading.insert(value);
                }
            }
        }
        path.retain(|value| leading.contains(value));
        Ok(path)
    }

    /// The values to which a gradient of `value` flows.
    fn sources(&self, value: Value) -> Operands {
        let graph = self.tape.graph();
        let operands = graph[value].operands.iter().copied();
        let mut sources: Operands = match self.tape.derivative(value) {
            _ if !graph.dtype(value).is_float() => Operands::new(),
            None if graph.loop_op(value) == Some(&Loop::Carry) => {
                operands.chain(self.nexts.get(&value).copied()).collect()
            }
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

    fn derived_origin(&mut self, of: Value, sweep: &mut Sweep) -> Result<OriginId, String> {
        let (forward, pass) = (self.tape.graph()[of].origin, sweep.pass);
        if let Some(&known) = sweep.origins.get(&forward) {
            return Ok(known);
        }
        let order = self.orders.get(&forward).unwrap_or(&0) + 1;
        if order > MAX_DERIVATIVE_ORDER {
            return Err(format!("this derivative's order is above {MAX_DERIVATIVE_ORDER}"));
        }
        let origins = &mut self.tape.graph_mut().origins;
        origins.push(Origin { phase: Phase::Backward(pass), ..origins[forward.index()].clone() });
        let derived = OriginId::new(origins.len() - 1);
        self.orders.insert(derived, order);
        sweep.origins.insert(forward, derived);
        Ok(derived)
    }
}

fn add<'t>(gradients: &mut Gradients<'t>, value: Value, part: Term<'t>) {
    gradients.entry(value).and_modify(|sum| *sum = *sum + part).or_insert(part);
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
