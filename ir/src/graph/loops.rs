//! The primitives of a scan.
//!
//! A body is not a graph of its own. It is the nodes that depend on a `Round`, so whatever is the
//! same in every round lies outside the loop without being moved there.
//!
//! ```text
//! r = round[100]
//! h = carry r h0          h0 in the first round, and then the `next` of the round before
//! x = slice r xs
//! n = add h x
//! e = end r h n           pairs each carry with its `next`
//! last e h                h after all the rounds
//! stack e n               n in each round
//! ```
//!
//! A derivative that needs a value of the body adds a `stack` of it, and the loop stays as it is.
//! A `Round` comes after those of the loops around it, and belongs to one `End`.

use std::fmt;

use super::{Graph, Op, Value};
use crate::types::{DType, TensorType};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Loop {
    /// `[]` or `[count: i64[]]`: the round's position, an `i64[]`. With a count, only that many
    /// positions are visited, the lowest ones.
    Round(Rounds),
    /// `[round, first]`
    Carry,
    /// `[round, rows]`: the row at the round's position.
    Slice,
    /// `[round, carry, next, carry, next, ...]`. It has no value of its own.
    End,
    /// `[end, carry]`
    Last,
    /// `[end, value]`: a row for each position, with zeros where none was visited.
    Stack,
    /// `[end, value]`: the sum over the rounds.
    Total,
    /// A whole scan whose body has been planned. Only the back end sees this and `Result`.
    Call(Box<Planned>),
    /// `[call]`
    Result(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rounds {
    pub length: usize,
    /// The positions descend.
    pub reverse: bool,
    /// Each round is a segment of a longer loop, which was split to save memory.
    pub over_segments: bool,
    /// The rounds are independent, and are meant to run all at once.
    pub vectorize: bool,
}

impl Rounds {
    pub fn new(length: usize) -> Self {
        Self { length, reverse: false, over_segments: false, vectorize: false }
    }
}

/// What the planner of a step needs to know of a scan in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Planned {
    /// Its number among the step's bodies.
    pub body: usize,
    pub length: usize,
    /// The bytes of each result, and last those of the body's arena.
    pub written: Vec<usize>,
    /// For all the rounds.
    pub flops: u64,
    pub nanoseconds: u64,
}

impl Graph {
    pub fn loop_op(&self, value: Value) -> Option<&Loop> {
        match &self[value].op {
            Op::Loop(op) => Some(op),
            _ => None,
        }
    }

    pub fn has_loops(&self) -> bool {
        self.values().any(|value| self.loop_op(value).is_some())
    }

    /// The `End` of the loop that gives this value, if it is a result of one.
    pub fn loop_behind(&self, value: Value) -> Option<Value> {
        let is_result = matches!(self.loop_op(value)?, Loop::Last | Loop::Stack | Loop::Total);
        is_result.then(|| self[value].operands[0])
    }

    /// Of a `Round` or an `End`.
    pub fn rounds(&self, value: Value) -> Rounds {
        match self.loop_op(value) {
            Some(Loop::Round(rounds)) => *rounds,
            _ => self.rounds(self[value].operands[0]),
        }
    }

    /// Each carry of an `End`, with its next value.
    pub fn carries(&self, end: Value) -> impl Iterator<Item = (Value, Value)> + '_ {
        self[end].operands[1..].chunks_exact(2).map(|pair| (pair[0], pair[1]))
    }

    pub(super) fn loop_fits(&self, op: &Loop, operands: &[Value], ty: &TensorType) -> bool {
        let integer = TensorType::new(DType::I64, &[]);
        let is_round = |value| matches!(self.loop_op(value), Some(Loop::Round(_)));
        let is_end = |value| self.loop_op(value) == Some(&Loop::End);
        let is_carry_of = |carry: Value, round| {
            self.loop_op(carry) == Some(&Loop::Carry) && self[carry].operands[0] == round
        };
        let are_rows = |rows: &TensorType, row: &TensorType, of| {
            rows.dtype == row.dtype
                && rows.shape.split_first() == Some((&self.rounds(of).length, &row.shape[..]))
        };
        match (op, operands) {
            (Loop::Round(_), []) => *ty == integer,
            (Loop::Round(_), &[count]) => *ty == integer && *self[count].ty == integer,
            (Loop::Carry, &[round, first]) => is_round(round) && *self[first].ty == *ty,
            (Loop::Slice, &[round, rows]) => is_round(round) && are_rows(&self[rows].ty, ty, round),
            (Loop::End, &[round, ref pairs @ ..]) => {
                let fits = |pair: &[Value]| {
                    matches!(*pair, [carry, next]
                        if is_carry_of(carry, round) && self[carry].ty == self[next].ty)
                };
                is_round(round) && pairs.chunks(2).all(fits)
            }
            (Loop::Last, &[end, carry]) => {
                is_end(end) && self.carries(end).any(|(own, _)| own == carry)
            }
            (Loop::Stack, &[end, value]) => is_end(end) && are_rows(ty, &self[value].ty, end),
            (Loop::Total, &[end, value]) => is_end(end) && *self[value].ty == *ty,
            (Loop::Call(_), _) => true,
            (&Loop::Result(index), &[call]) => matches!(self.loop_op(call),
                Some(Loop::Call(call)) if call.written.get(index) == Some(&ty.bytes())),
            _ => false,
        }
    }
}

impl fmt::Display for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Round(Rounds { length, reverse: false, .. }) => write!(f, "round[{length}]"),
            Self::Round(Rounds { length, .. }) => write!(f, "round[{length}, reverse]"),
            Self::Call(call) => write!(f, "scan[{} rounds of body {}]", call.length, call.body),
            Self::Result(index) => write!(f, "result[{index}]"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}
