//! Runs all the rounds of a `vmap` at once, by giving each of its values a first axis for them.
//!
//! It comes after differentiation, so there is one rule for each primitive and none for derivatives.
//! A body that draws random numbers, or holds a loop whose length varies with the round, stays a loop.

use graphc_ir::compose::Term;
use graphc_ir::graph::{Binary, Conv, ConvForm, Loop, Node, Op, Region};
use graphc_ir::{DType, Graph, Shape, TensorType, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::motion::{for_all_rows, over_rounds};
use super::scopes::{Scopes, ancestors, node_of, operand, rebuild};

/// How deep a total is searched for products, which then sum over the rounds themselves.
const MOST_TERMS: usize = 8;

pub fn vectorize(graph: Graph) -> Graph {
    let mut scopes = Scopes::default();
    let mut batches: FxHashMap<Value, Batch> = FxHashMap::default();
    rebuild(graph, |tape, _, node| {
        let (Op::Loop(Loop::Stack | Loop::Total), &[end, value]) = (&node.op, &node.operands[..])
        else {
            return None;
        };
        let (round, rounds) = (operand(tape.term(end), 0).value, tape.graph().rounds(end));
        if !rounds.vectorize {
            return None;
        }
        let new = || Batch {
            round,
            length: rounds.length,
            copies: Default::default(),
            batched: Default::default(),
        };
        let batch = batches.entry(round).or_insert_with(new);
        batch.add(tape.term(value), &mut scopes)?;
        tape.set_origin(node.origin);
        Some(match node.op {
            Op::Loop(Loop::Stack) => batch.rows(tape.term(value)),
            _ => batch.total(tape.term(value), MOST_TERMS),
        })
    })
}

/// The body of one loop, for all its rounds.
struct Batch {
    round: Value,
    length: usize,
    copies: FxHashMap<Value, Value>,
    /// The values whose copies have the new axis. The others belong to loops within.
    batched: FxHashSet<Value>,
}

impl Batch {
    fn copy<'t>(&self, term: Term<'t>) -> Term<'t> {
        term.tape.term(*self.copies.get(&term.value).unwrap_or(&term.value))
    }

    fn has_axis(&self, term: Term) -> bool {
        self.batched.contains(&term.value)
    }

    fn shape(&self, row: &[usize]) -> Shape {
        [self.length].iter().chain(row).copied().collect()
    }

    /// With the new axis, even if it is the same in every round.
    fn rows<'t>(&self, term: Term<'t>) -> Term<'t> {
        let copy = self.copy(term);
        if self.has_axis(term) { copy } else { copy.expand(&self.shape(&term.shape())) }
    }

    /// Copies all that `result` needs, unless some of it has no rule.
    fn add(&mut self, result: Term, scopes: &mut Scopes) -> Option<()> {
        let tape = result.tape;
        let mut is_new = |value: Value| {
            let graph = tape.graph();
            let is_end = graph.loop_op(value) == Some(&Loop::End);
            !self.copies.contains_key(&value)
                && (is_end || scopes.innermost(&graph, value) >= Some(self.round))
        };
        let mut values = ancestors(&tape.graph(), [result.value], &mut is_new);
        values.retain(|&value| is_new(value));
        for value in values {
            let node = node_of(tape.term(value));
            tape.set_origin(node.origin);
            let operands: Vec<Term> = node.operands.iter().map(|&x| tape.term(x)).collect();
            let is_batched = match node.op {
                Op::Loop(Loop::Carry) => true,
                Op::Loop(Loop::End) => false,
                _ => value == self.round || operands.iter().any(|&x| self.has_axis(x)),
            };
            let copy = match node.op {
                _ if value == self.round => tape.iota(DType::I64, &[self.length], 0),
                _ if is_batched => self.rule(&node, &operands)?,
                Op::Loop(Loop::End) => {
                    let pair = |pair: &[_]| (self.rows(pair[0]), self.rows(pair[1]));
                    self.copy(operands[0])
                        .end(&operands[1..].chunks(2).map(pair).collect::<Vec<_>>())
                }
                op => {
                    let operands: Vec<_> = operands.iter().map(|&x| self.copy(x).value).collect();
                    tape.push(op, &operands, node.ty)
                }
            };
            self.copies.insert(value, copy.value);
            self.batched.extend(is_batched.then_some(value));
        }
        Some(())
    }

    /// For a node that differs from round to round.
    fn rule<'t>(&self, node: &Node, operands: &[Term<'t>]) -> Option<Term<'t>> {
        let (first, rows) = (operands[0], |position: usize| self.rows(operands[position]));
        let mut op = node.op.clone();
        match &mut op {
            Op::Random { .. } | Op::Loop(Loop::Round(_)) => return None,
            Op::View(_) | Op::Reshape => return Some(for_all_rows(node, rows(0))),
            Op::Einsum(labels) => {
                let [left, right] = [first, operands[1]];
                let has_axis = [self.has_axis(left), self.has_axis(right), true];
                return Some(over_rounds([self.copy(left), self.copy(right)], labels, has_axis));
            }
            Op::Conv(form, conv) => {
                return Some(self.conv(*form, **conv, [first, operands[1]], &node.ty.shape));
            }
            Op::Loop(part) => {
                return Some(match part {
                    // The rows of this loop's own inputs are those inputs.
                    Loop::Slice if first.value == self.round => operands[1],
                    Loop::Slice => self.copy(first).row_of(exchanged(rows(1))),
                    Loop::Carry => self.copy(first).carry(rows(1)),
                    Loop::Last => self.copy(first).last(rows(1)),
                    Loop::Stack => exchanged(self.copy(first).stack(rows(1))),
                    _ => self.copy(first).total(rows(1)),
                });
            }
            Op::Reduce { axes, .. } => axes.iter_mut().for_each(|axis| *axis += 1),
            Op::Cumulative { axis, .. } | Op::Argsort { axis, .. } => *axis += 1,
            Op::Gather { axis } | Op::Scatter { axis, .. } => *axis += 1,
            Op::Assemble(regions) => regions.iter_mut().for_each(|Region { start, step }| {
                start.insert(0, 0);
                step.insert(0, 1);
            }),
            _ => {}
        }
        let operands: Vec<_> = (0..operands.len()).map(|position| rows(position).value).collect();
        let ty = TensorType::new(node.ty.dtype, &self.shape(&node.ty.shape));
        Some(first.tape.push(op, &operands, ty))
    }

    /// With one weight, the rounds are a larger batch. With a weight for each, they are more groups.
    fn conv<'t>(
        &self,
        form: ConvForm,
        conv: Conv,
        [a, b]: [Term<'t>; 2],
        shape: &[usize],
    ) -> Term<'t> {
        let widened = |axis: usize| {
            let mut wide = Shape::from_slice(shape);
            wide[axis] *= self.length;
            wide
        };
        if form != ConvForm::Weight && !self.has_axis(b) {
            let all = merged(self.rows(a), 0).conv(self.copy(b), form, conv, &widened(0));
            return all.reshape(&self.shape(shape));
        }
        let conv = Conv { groups: conv.groups * self.length, ..conv };
        let channels = |x: Term<'t>| merged(exchanged(self.rows(x)), 1);
        if form == ConvForm::Weight {
            return channels(a)
                .conv(channels(b), form, conv, &widened(0))
                .reshape(&self.shape(shape));
        }
        let all = channels(a).conv(merged(self.rows(b), 0), form, conv, &widened(1));
        exchanged(all.reshape(&[&shape[..1], &self.shape(&shape[1..])].concat()))
    }

    /// A weight's gradient is never made for each round, only to be summed.
    fn total<'t>(&self, value: Term<'t>, depth: usize) -> Term<'t> {
        let (node, side) = (node_of(value), |position| operand(value, position));
        let are_batched = || self.has_axis(side(0)) && self.has_axis(side(1));
        match &node.op {
            Op::Binary(Binary::Add) if depth > 0 && are_batched() => {
                self.total(side(0), depth - 1) + self.total(side(1), depth - 1)
            }
            Op::View(_) | Op::Reshape if depth > 0 && self.has_axis(value) => value.tape.push(
                node.op.clone(),
                &[self.total(side(0), depth - 1).value],
                node.ty.clone(),
            ),
            Op::Einsum(labels) if are_batched() => over_rounds(
                [0, 1].map(|position| self.rows(side(position))),
                labels,
                [true, true, false],
            ),
            Op::Conv(ConvForm::Weight, conv) if are_batched() => {
                let [image, features] = [0, 1].map(|position| merged(self.rows(side(position)), 0));
                image.conv(features, ConvForm::Weight, **conv, &node.ty.shape)
            }
            _ => self.rows(value).sum(&[0]),
        }
    }
}

/// Swaps the first two axes.
fn exchanged(x: Term<'_>) -> Term<'_> {
    let mut order = x.all_axes();
    order.swap(0, 1);
    x.permute(&order)
}

/// Makes one axis of `axis` and the one after it.
fn merged(x: Term<'_>, axis: usize) -> Term<'_> {
    let mut shape = x.shape();
    let outer = shape.remove(axis);
    shape[axis] *= outer;
    x.reshape(&shape)
}
