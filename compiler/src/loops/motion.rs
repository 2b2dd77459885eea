//! Moves products out of loops, where many thin ones become one that fills the machine.
//!
//! ```text
//! slice(xs) @ w        =>   slice(xs @ w)
//! stack(g @ w)         =>   stack(g) @ w              if no carry needs the product
//! total(xᵀ @ g)        =>   stack(x)ᵀ @ stack(g)
//! ```

use graphc_ir::compose::Term;
use graphc_ir::graph::{Binary, Einsum, Loop, Node, Op, View, Walk};
use graphc_ir::types::Axes;
use graphc_ir::{Graph, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::scopes::{Scopes, ancestors, node_of, operand, rebuild};

/// A product is thin if what changes from round to round is at most this many times its weight.
const THIN: usize = 2;
/// How deep a sum is searched for products.
const MOST_TERMS: usize = 32;

pub fn move_products(graph: Graph) -> Graph {
    let mut mover = Mover::default();
    rebuild(graph, |tape, _, node| {
        let operand = |position: usize| tape.term(node.operands[position]);
        match &node.op {
            Op::Einsum(labels) => mover.product([operand(0), operand(1)], labels, node),
            Op::Loop(Loop::Stack) if is_whole(operand(0)) => {
                Some(mover.stack(operand(0), operand(1)))
            }
            Op::Loop(Loop::Total) if is_whole(operand(0)) => {
                mover.total(operand(0), operand(1), MOST_TERMS)
            }
            _ => None,
        }
    })
}

#[derive(Default)]
struct Mover {
    scopes: Scopes,
    /// For each end, what its carries are computed from.
    carried: FxHashMap<Value, FxHashSet<Value>>,
}

/// Whether work may be done for all of a loop's positions at once. Not if some may be skipped, and
/// not over segments, which exist to keep that from being in memory.
fn is_whole(round_or_end: Term) -> bool {
    let is_end = node_of(round_or_end).op == Op::Loop(Loop::End);
    let round = if is_end { operand(round_or_end, 0) } else { round_or_end };
    round.count_of_rounds().is_none() && !round.tape.graph().rounds(round.value).over_segments
}

impl Mover {
    fn scope(&mut self, term: Term) -> Option<Value> {
        self.scopes.innermost(&term.tape.graph(), term.value)
    }

    /// Which operand of a product is the same in every round, if just one is.
    fn weight(&mut self, operands: [Term; 2]) -> Option<usize> {
        let [left, right] = operands.map(|side| self.scope(side));
        (left != right).then_some(usize::from(right < left))
    }

    fn product<'t>(
        &mut self,
        mut operands: [Term<'t>; 2],
        labels: &Einsum,
        node: &Node,
    ) -> Option<Term<'t>> {
        let side = self.weight(operands)?;
        let (weight, input) = (operands[side], operands[1 - side]);
        let round = input.tape.term(self.scope(input)?);
        let is_thin = is_whole(round) && node.ty.elements() <= THIN * weight.elements();
        operands[1 - side] = is_thin.then(|| sliced(input, round))??;
        Some(round.row_of(over_rounds(operands, labels, [side == 1, side == 0, true])))
    }

    fn feeds_a_carry(&mut self, end: Term, value: Term) -> bool {
        let graph = end.tape.graph();
        let round = graph[end.value].operands[0];
        let walk = || FxHashSet::from_iter(ancestors(&graph, [end.value], |value| value > round));
        self.carried.entry(end.value).or_insert_with(walk).contains(&value.value)
    }

    fn stack<'t>(&mut self, end: Term<'t>, value: Term<'t>) -> Term<'t> {
        let (round, node) = (operand(end, 0), node_of(value));
        if let Some(rows) = sliced(value, round) {
            return rows;
        }
        match &node.op {
            Op::View(_) | Op::Reshape if operand(value, 0).elements() <= value.elements() => {
                return for_all_rows(&node, self.stack(end, operand(value, 0)));
            }
            Op::Einsum(labels) if !self.feeds_a_carry(end, value) => {
                let mut operands = [operand(value, 0), operand(value, 1)];
                if let Some(side) = self.weight(operands)
                    && self.scope(operands[1 - side]) == Some(round.value)
                    && operands[1 - side].elements() <= THIN * operands[side].elements()
                {
                    operands[1 - side] = self.stack(end, operands[1 - side]);
                    return over_rounds(operands, labels, [side == 1, side == 0, true]);
                }
            }
            _ => {}
        }
        end.stack(value)
    }

    /// `None` if no product can leave the loop.
    fn total<'t>(&mut self, end: Term<'t>, value: Term<'t>, depth: usize) -> Option<Term<'t>> {
        let node = node_of(value);
        if depth == 0 || self.feeds_a_carry(end, value) {
            return None;
        }
        match &node.op {
            Op::Binary(Binary::Add) => {
                let terms = [operand(value, 0), operand(value, 1)];
                let right = self.total(end, terms[1], depth.min(4) - 1);
                let left = self.total(end, terms[0], depth - 1);
                let whole = |moved: Option<_>, term| moved.unwrap_or_else(|| end.total(term));
                left.or(right).map(|_| whole(left, terms[0]) + whole(right, terms[1]))
            }
            Op::View(_) | Op::Reshape => {
                let total = self.total(end, operand(value, 0), depth - 1)?;
                Some(end.tape.push(node.op, &[total.value], node.ty))
            }
            Op::Einsum(labels) => {
                let operands = [operand(value, 0), operand(value, 1)];
                let is_thin = operands.iter().all(|x| x.elements() <= THIN * value.elements());
                let round = Some(operand(end, 0).value);
                (is_thin && operands.iter().all(|&x| self.scope(x) == round)).then(|| {
                    over_rounds(operands.map(|x| self.stack(end, x)), labels, [true, true, false])
                })
            }
            _ => None,
        }
    }
}

/// The tensor whose rows `value` is in the rounds of a loop, if it only rearranges an input.
fn sliced<'t>(value: Term<'t>, round: Term<'t>) -> Option<Term<'t>> {
    let node = node_of(value);
    match node.op {
        Op::Loop(Loop::Slice) if node.operands[0] == round.value => Some(operand(value, 1)),
        Op::View(_) | Op::Reshape => Some(for_all_rows(&node, sliced(operand(value, 0), round)?)),
        _ => None,
    }
}

/// Applies a view or a reshape to each of `rows`.
pub fn for_all_rows<'t>(node: &Node, rows: Term<'t>) -> Term<'t> {
    let shape = [&[rows.size(0)], &node.ty.shape[..]].concat();
    let Op::View(view) = &node.op else { return rows.reshape(&shape) };
    let shifted = view.walks.iter().map(|walk| walk.map(|own| Walk { axis: own.axis + 1, ..own }));
    let view = View {
        start: [0].into_iter().chain(view.start.iter().copied()).collect(),
        walks: [Some(Walk { axis: 0, step: 1 })].into_iter().chain(shifted).collect(),
    };
    rows.view(view, &shape)
}

/// A product with a first axis for the rounds, in those of its operands and result that `has_it`.
pub fn over_rounds<'t>(
    [left, right]: [Term<'t>; 2],
    labels: &Einsum,
    has_it: [bool; 3],
) -> Term<'t> {
    let lists = [&labels.left, &labels.right, &labels.result];
    let is_free = |label: &u8| lists.iter().all(|list| !list.contains(label));
    let new = (0..=u8::MAX).find(is_free).expect("no product has 256 axes");
    let [a, b, c]: [Axes<u8>; 3] = std::array::from_fn(|index| {
        has_it[index].then_some(new).into_iter().chain(lists[index].iter().copied()).collect()
    });
    left.einsum(right, [&a, &b, &c])
}
