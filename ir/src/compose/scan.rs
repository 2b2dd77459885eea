//! Writes scans. [`crate::graph::Loop`] shows their form.

use super::{Tape, Term};
use crate::graph::{Check, Loop, Op, Operands, Rounds, Rule};
use crate::types::{DType, Scalar, TensorType};

/// Spreads the keys of consecutive steps far apart before a round's position is added to them. It is
/// odd, so no two keys meet, and it is 2^64 over the golden ratio, so small multiples stay large.
const KEY_SPREAD: i64 = 0x9E37_79B9_7F4A_7C15_u64 as i64;

impl Tape {
    pub fn start_scan(&self, rounds: Rounds, count: Option<Term>) -> Term<'_> {
        let operands: Operands = count.iter().map(|count| count.value).collect();
        self.push(Op::Loop(Loop::Round(rounds)), &operands, TensorType::new(DType::I64, &[]))
    }

    /// Until [`Self::leave_scan`], each random tensor is drawn afresh in every round.
    pub fn enter_scan(&self, round: Term) {
        self.0.borrow_mut().rounds.push(round.value);
    }

    pub fn leave_scan(&self) {
        self.0.borrow_mut().rounds.pop();
    }

    /// The step's random key, varied by the rounds of the scans that are open.
    pub(super) fn key_of_round<'t>(&'t self, key: Term<'t>) -> Term<'t> {
        let rounds = self.0.borrow().rounds.clone();
        rounds.into_iter().fold(key, |key, round| key * KEY_SPREAD + self.term(round))
    }
}

/// The methods of a `Round`.
impl<'t> Term<'t> {
    pub fn count_of_rounds(self) -> Option<Self> {
        self.tape.graph()[self.value].operands.first().map(|&count| self.tape.term(count))
    }

    pub fn carry(self, first: Self) -> Self {
        self.tape.push(Op::Loop(Loop::Carry), &[self.value, first.value], first.ty())
    }

    pub fn row_of(self, rows: Self) -> Self {
        let ty = TensorType::new(rows.dtype(), &rows.shape()[1..]);
        self.tape.push(Op::Loop(Loop::Slice), &[self.value, rows.value], ty)
    }

    pub fn end(self, carries: &[(Self, Self)]) -> Self {
        let pairs = carries.iter().flat_map(|(carry, next)| [carry.value, next.value]);
        let operands: Operands = std::iter::once(self.value).chain(pairs).collect();
        self.tape.push(Op::Loop(Loop::End), &operands, self.ty())
    }

    /// As [`Self::end`], for a body that has made the tape's checks from `first_check` on.
    ///
    /// Each check becomes a carry that holds one offending element, and is checked after the loop.
    /// They all stop changing after the first round in which any fails, so the earliest is reported.
    /// Running on is safe, since an index is clamped before it is used. Rounds that run all at once
    /// can have no carry, and stack their offenders.
    pub fn end_checked(self, carries: &[(Self, Self)], first_check: usize) -> Self {
        let tape = self.tape;
        let mut checks = tape.graph_mut().checks.split_off(first_check);
        checks.retain(|check| tape.term(check.value).elements() > 0);
        if tape.graph().rounds(self.value).vectorize {
            let offender = |check: &Check| tape.term(check.value).offender(check.rule);
            let (offenders, end) = (Vec::from_iter(checks.iter().map(offender)), self.end(carries));
            for (offender, check) in offenders.into_iter().zip(checks) {
                let value = end.stack(offender).value;
                tape.graph_mut().checks.push(Check { value, ..check });
            }
            return end;
        }
        let start = |check: &Check| {
            let first = match check.rule {
                Rule::InRange { low, .. } => tape.fill_with(&[], Scalar::I64(low)),
                _ => tape.fill(tape.term(check.value).dtype(), &[], 0.0),
            };
            self.carry(first)
        };
        let kept: Vec<Self> = checks.iter().map(start).collect();
        let failures = kept.iter().zip(&checks).map(|(kept, check)| kept.breaks(check.rule));
        let mut carries = carries.to_vec();
        if let Some(has_failed) = failures.reduce(|any, this| any | this) {
            for (&kept, check) in kept.iter().zip(&checks) {
                let now = tape.term(check.value).offender(check.rule);
                carries.push((kept, has_failed.select(kept, now).detach()));
            }
        }
        let end = self.end(&carries);
        for (kept, check) in kept.into_iter().zip(checks) {
            let value = end.last(kept).value;
            tape.graph_mut().checks.push(Check { value, ..check });
        }
        end
    }

    /// Of what [`Self::offender`] gives.
    fn breaks(self, rule: Rule) -> Self {
        match rule {
            Rule::InRange { low, high, .. } => self.lt(low) | self.ge(high),
            Rule::Never(_) => self.ne(0_i64),
            Rule::Finite => !self.abs().lt(f64::INFINITY),
        }
    }

    /// One element, which breaks the rule if any does.
    fn offender(mut self, rule: Rule) -> Self {
        if let Rule::InRange { low, ignored: Some(ignored), .. } = rule {
            self = self.replace(self.eq(ignored), low);
        }
        let axes = self.all_axes();
        let highest = self.amax(&axes);
        highest.breaks(rule).select(highest, self.amin(&axes))
    }
}

/// The methods of an `End`.
impl Term<'_> {
    pub fn last(self, carry: Self) -> Self {
        self.tape.push(Op::Loop(Loop::Last), &[self.value, carry.value], carry.ty())
    }

    pub fn stack(self, value: Self) -> Self {
        let mut ty = value.ty();
        ty.shape.insert(0, self.tape.graph().rounds(self.value).length);
        self.tape.push(Op::Loop(Loop::Stack), &[self.value, value.value], ty)
    }

    pub fn total(self, value: Self) -> Self {
        self.tape.push(Op::Loop(Loop::Total), &[self.value, value.value], value.ty())
    }
}
