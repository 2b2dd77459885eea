//! Copies parts of the tape, with the derivatives that their nodes were given.

use graphc_ir::Value;
use graphc_ir::compose::{Derivative, Tape, Term};
use graphc_ir::graph::{Loop, Node, Operands};
use rustc_hash::{FxHashMap, FxHashSet};

use super::reachable;

/// A node's operands, and the values that its derivative names.
pub fn uses(tape: &Tape, value: Value) -> Operands {
    let named = tape.derivative(value).map(|derivative| derivative.values()).unwrap_or_default();
    tape.graph()[value].operands.iter().copied().chain(named).collect()
}

/// Adds to `found` each of the ascending `values` that depends on what it holds. A loop among them
/// depends as a whole or not at all, so that a copy of it gets a round of its own.
pub fn add_dependents(tape: &Tape, values: &[Value], found: &mut FxHashSet<Value>) {
    loop {
        let mut has_new_round = false;
        for &value in values {
            if !found.contains(&value) && uses(tape, value).iter().any(|used| found.contains(used))
            {
                found.insert(value);
                let graph = tape.graph();
                let end = graph.loop_behind(value).unwrap_or(value);
                if graph.loop_op(end) == Some(&Loop::End) {
                    has_new_round |= found.insert(graph[end].operands[0]);
                }
            }
        }
        if !has_new_round {
            return;
        }
    }
}

/// A node like `value` that uses the replacements of what that uses.
pub fn copy_node(tape: &Tape, value: Value, replaced: &FxHashMap<Value, Value>) -> Value {
    let map = |value| *replaced.get(&value).unwrap_or(&value);
    let Node { op, operands, ty, .. } = tape.graph()[value].clone();
    let copy = tape.push(op, &operands.into_iter().map(map).collect::<Operands>(), ty).value;
    if let Some(derivative) = tape.derivative(value) {
        tape.set_derivative(copy, derivative.map(map));
    }
    copy
}

/// Copies what a gradient's formula computes from `upstream` on, with some values replaced.
pub fn instantiate<'t>(
    tape: &'t Tape,
    results: &[Value],
    upstream: Value,
    mut replaced: FxHashMap<Value, Value>,
) -> Vec<Term<'t>> {
    // A formula in a reversed scan reaches its own function through the saved rounds. That function
    // binds `upstream` itself, and so does not change with it.
    let is_free = |value: &Value| !matches!(tape.derivative(*value), Some(Derivative::Traced { upstream: own, .. }) if own == upstream);
    let values = reachable(results, upstream, |value| {
        uses(tape, value).into_iter().filter(is_free).collect()
    });
    let mut changed = replaced.keys().copied().collect();
    add_dependents(tape, &values, &mut changed);
    for value in values {
        if changed.contains(&value) && !replaced.contains_key(&value) {
            replaced.insert(value, copy_node(tape, value, &replaced));
        }
    }
    results.iter().map(|result| tape.term(*replaced.get(result).unwrap_or(result))).collect()
}
