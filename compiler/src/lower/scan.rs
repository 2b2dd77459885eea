//! Lowers `scan` and `end_scan`. The statements between them are lowered like any others.

use graphc_ir::compose::{Tape, Term};
use graphc_ir::graph::Rounds;
use graphc_ir::program::{EndScan, Operand, Scan};

/// A scan whose body is being lowered.
pub struct OpenScan<'t> {
    round: Term<'t>,
    firsts: Vec<Term<'t>>,
    carries: Vec<Term<'t>>,
    first_check: usize,
}

impl<'t> OpenScan<'t> {
    /// Also gives the statement's results.
    pub fn start(
        tape: &'t Tape,
        &Scan { ref carry, ref xs, length, count, reverse, vectorize }: &Scan,
        read: impl Fn(Operand) -> Term<'t>,
    ) -> (Self, Vec<Term<'t>>) {
        let count = count.map(&read).map(|count| {
            let is_wrong = count.lt(0_i64) | count.gt(length as i64);
            is_wrong.forbid("was given a length that is negative or above its bound");
            count.max(0_i64).min(length as i64)
        });
        let round = tape.start_scan(Rounds { reverse, vectorize, ..Rounds::new(length) }, count);
        tape.enter_scan(round);
        let firsts: Vec<_> = carry.iter().map(|&first| read(first)).collect();
        let carries: Vec<_> = firsts.iter().map(|&first| round.carry(first)).collect();
        let rows = xs.iter().map(|&rows| round.row_of(read(rows)));
        let results = carries.iter().copied().chain(rows).collect();
        (Self { round, firsts, carries, first_check: tape.graph().checks.len() }, results)
    }

    pub fn end(self, end: &EndScan, read: impl Fn(Operand) -> Term<'t>) -> Vec<Term<'t>> {
        let (tape, ys) = (self.round.tape, end.ys.iter().map(|&y| read(y)));
        tape.leave_scan();
        if tape.graph().rounds(self.round.value).length == 0 {
            tape.graph_mut().checks.truncate(self.first_check);
            let no_rows = ys.map(|y| tape.fill(y.dtype(), &[&[0], &y.shape()[..]].concat(), 0.0));
            return self.firsts.into_iter().map(Term::copy).chain(no_rows).collect();
        }
        let nexts = end.carry.iter().map(|&next| read(next));
        let pairs: Vec<_> = self.carries.iter().copied().zip(nexts).collect();
        let end = self.round.end_checked(&pairs, self.first_check);
        let lasts = self.carries.into_iter().map(|carry| end.last(carry));
        lasts.chain(ys.map(|y| end.stack(y))).collect()
    }
}
