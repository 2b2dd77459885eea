//! The derivative of a scan, which is a scan in the other direction.
//!
//! | forward | backward |
//! |---|---|
//! | a carry | a carry, which starts as the gradient of the last one |
//! | a row of an input | a stacked output |
//! | a stacked output | a row of an input |
//! | a value that all rounds share | a total over the rounds |
//! | a total over the rounds | a value that all rounds share |
//!
//! The body is differentiated like any other nodes. What that reads of the forward body is then
//! replaced, by a row of a stack that the forward scan saves or by a copy that computes it again.

use std::ops::Range;

use graphc_ir::compose::{Tape, Term};
use graphc_ir::graph::{Class, Loop, Op, Operands, Rounds};
use graphc_ir::{Graph, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::copy::{add_dependents, copy_node, uses};
use super::{Gradients, Passes, Sweep, add, reachable};
use crate::cost::operations;

/// The most nodes that are computed again to spare saving one value, and the most work in each.
const MOST_REPEATED: usize = 24;
const CHEAP: usize = 8;

impl<'t> Passes<'t> {
    /// Takes the gradients of a scan's results, and gives those of what it reads.
    pub(super) fn reverse_scan(
        &mut self,
        end: Value,
        seeds: Vec<(Value, Term<'t>)>,
        sweep: &mut Sweep<'_, 't>,
    ) -> Result<Vec<(Value, Term<'t>)>, String> {
        let tape = self.tape;
        let operand = |value: Value, position: usize| tape.graph()[value].operands[position];
        let kind = |value: Value| tape.graph().loop_op(value).cloned();
        let (round, rounds) = (operand(end, 0), tape.graph().rounds(end));
        let mut body = FxHashSet::from_iter([round]);
        add_dependents(tape, &between(round.index()..end.index()), &mut body);

        let origin = self.derived_origin(end, sweep)?;
        tape.set_origin(origin);
        let first_check = tape.graph().checks.len();
        let count = tape.term(round).count_of_rounds();
        let back = tape.start_scan(Rounds { reverse: !rounds.reverse, ..rounds }, count);
        let (mut lasts, mut pending) = (Gradients::default(), Gradients::default());
        for (result, gradient) in seeds {
            match kind(result) {
                Some(Loop::Last) => add(&mut lasts, operand(result, 1), gradient),
                Some(Loop::Stack) => add(&mut pending, operand(result, 1), back.row_of(gradient)),
                _ => add(&mut pending, operand(result, 1), gradient),
            }
        }
        let mut pairs: Vec<(Value, Value)> = tape.graph().carries(end).collect();
        pairs.retain(|(carry, _)| sweep.on_path.contains(carry));
        let mut carries = Vec::new();
        for &(carry, next) in &pairs {
            let last = lasts.remove(&carry).unwrap_or_else(|| tape.term(carry).filled(0.0));
            carries.push(back.carry(last));
            if sweep.on_path.contains(&next) {
                add(&mut pending, next, carries[carries.len() - 1]);
            }
        }
        let is_given = |value: Value| {
            matches!(kind(value), Some(Loop::Carry | Loop::Slice)) && operand(value, 0) == round
        };
        let [first, last] = [round, end].map(|at| sweep.path.partition_point(|&value| value < at));
        let mut computed = sweep.path[first..last].to_vec();
        computed.retain(|&value| body.contains(&value) && !is_given(value));
        self.sweep(&computed, &mut pending, sweep)?;

        tape.set_origin(origin);
        let next = |&(carry, _): &(Value, Value)| {
            pending.remove(&carry).unwrap_or_else(|| tape.term(carry).filled(0.0)).value
        };
        let mut results: Vec<Value> = pairs.iter().map(next).collect();
        let mut read: Vec<Value> = pending.keys().copied().collect();
        read.sort_unstable();
        results.extend(read.iter().map(|value| pending[value].value));
        results.extend(tape.graph().checks[first_check..].iter().map(|check| check.value));

        let replaced = Forward { tape, end, body }.replace_in(back, &results);
        let own = |value: Value| tape.term(*replaced.get(&value).unwrap_or(&value));
        for check in &mut tape.graph_mut().checks[first_check..] {
            check.value = own(check.value).value;
        }
        tape.set_origin(origin);
        let nexts = results.iter().map(|&next| own(next));
        let back_end =
            back.end_checked(&carries.iter().copied().zip(nexts).collect::<Vec<_>>(), first_check);
        let firsts = pairs
            .iter()
            .zip(carries)
            .map(|(&(carry, _), gradient)| (operand(carry, 1), back_end.last(gradient)));
        let others = read.into_iter().map(|value| match own(pending[&value].value) {
            gradient if is_given(value) => (operand(value, 1), back_end.stack(gradient)),
            gradient => (value, back_end.total(gradient)),
        });
        Ok(firsts.chain(others).filter(|(value, _)| sweep.on_path.contains(value)).collect())
    }
}

fn between(range: Range<usize>) -> Vec<Value> {
    range.map(Value::new).collect()
}

/// The scan that is being differentiated.
struct Forward<'t> {
    tape: &'t Tape,
    end: Value,
    /// The values that change from round to round.
    body: FxHashSet<Value>,
}

impl<'t> Forward<'t> {
    /// Copies `results` so that they depend on the round `back`, and no longer on this scan's.
    fn replace_in(&self, back: Term<'t>, results: &[Value]) -> FxHashMap<Value, Value> {
        let tape = self.tape;
        let round = tape.graph()[self.end].operands[0];
        let mut changed = self.body.clone();
        let written = between(back.value.index()..tape.graph().len());
        add_dependents(tape, &written, &mut changed);
        let saved = self.saved(&tape.graph(), results, &changed);
        let own = |value: Value, op: Loop| {
            let graph = tape.graph();
            graph.loop_op(value) == Some(&op) && graph[value].operands[0] == round
        };
        let is_stacked = |value| saved.contains(&value) || own(value, Loop::Carry);
        let needs = |value: Value| {
            let is_given = value == round || is_stacked(value) || own(value, Loop::Slice);
            if changed.contains(&value) && !is_given { uses(tape, value) } else { Operands::new() }
        };
        let backward = tape.origin();
        let mut replaced = FxHashMap::from_iter([(round, back.value)]);
        for value in reachable(results, round, needs) {
            if value == round || !changed.contains(&value) {
                continue;
            }
            let origin = tape.graph()[value].origin;
            tape.set_origin(if value > back.value { origin } else { backward });
            let copy = if is_stacked(value) {
                tape.set_origin(origin);
                let rows = tape.term(self.end).stack(tape.term(value));
                tape.set_origin(backward);
                back.row_of(rows).value
            } else {
                copy_node(tape, value, &replaced)
            };
            replaced.insert(value, copy);
        }
        replaced
    }

    /// The values to save, so that all else that `results` read of the body is cheap to compute
    /// again. A scan inside the body is an exception: it runs again, and so saves only for one round.
    fn saved(
        &self,
        graph: &Graph,
        results: &[Value],
        changed: &FxHashSet<Value>,
    ) -> FxHashSet<Value> {
        let round = graph[self.end].operands[0];
        let ends = self.body.iter().filter(|&&value| graph.loop_op(value) == Some(&Loop::End));
        let inner: Vec<_> = ends.map(|&end| graph[end].operands[0]..=end).collect();
        let can_save = |value: &Value| {
            self.body.contains(value) && !inner.iter().any(|scan| scan.contains(value))
        };
        let operands = |value: Value| match changed.contains(&value) && !can_save(&value) {
            true => graph[value].operands.clone(),
            false => Operands::new(),
        };
        let mut saved = FxHashSet::default();
        for value in reachable(results, round, operands).into_iter().filter(can_save) {
            let bytes = |value: &Value| graph[*value].ty.bytes();
            match self.ingredients(graph, value, &saved) {
                Some(ingredients)
                    if ingredients.iter().map(bytes).sum::<usize>() < bytes(&value) =>
                {
                    saved.extend(ingredients)
                }
                _ => _ = saved.insert(value),
            }
        }
        saved
    }

    /// What else has to be saved for `value` to be computed by a few cheap nodes.
    fn ingredients(
        &self,
        graph: &Graph,
        value: Value,
        saved: &FxHashSet<Value>,
    ) -> Option<Vec<Value>> {
        let (mut seen, mut pending, mut ingredients) = (Vec::new(), vec![value], Vec::new());
        while let Some(next) = pending.pop() {
            if !self.body.contains(&next) || saved.contains(&next) || seen.contains(&next) {
                continue;
            }
            seen.push(next);
            let node = &graph[next];
            let is_cheap = match node.op.class() {
                Class::Elementwise => operations(&node.op) <= CHEAP,
                class => class == Class::Movement || matches!(node.op, Op::Gather { .. }),
            };
            match node.op {
                _ if seen.len() > MOST_REPEATED => return None,
                Op::Loop(Loop::Round(_) | Loop::Slice) => {}
                _ if is_cheap => pending.extend(&node.operands),
                _ => ingredients.push(next),
            }
        }
        Some(ingredients)
    }
}
