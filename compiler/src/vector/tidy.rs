//! Removes the instructions that are not needed.

use super::operands::Counts;
use super::{Function, Inst, Op};

impl Function {
    /// Drops the results that nothing reads, and computes what is only assigned to a variable
    /// straight into it.
    pub(super) fn tidy(&mut self) {
        let Counts { mut reads, writes } = self.counts();
        let mut kept: Vec<Inst> = Vec::with_capacity(self.body.len());
        for mut inst in std::mem::take(&mut self.body).into_iter().rev() {
            if inst.vector_written().is_some_and(|dst| reads[dst.index()] == 0) {
                inst.each_vector_read(|register| reads[register.index()] -= 1);
                continue;
            }
            if let Inst::Compute { dst, .. } = &mut inst
                && let Some(Inst::Compute { dst: variable, op: Op::Move, operands }) = kept.last()
                && operands[0] == *dst
                && (reads[dst.index()], writes[dst.index()]) == (1, 1)
                && self.ty(*dst) == self.ty(*variable)
            {
                *dst = *variable;
                kept.pop();
            }
            kept.push(inst);
        }
        kept.reverse();
        self.body = kept;
    }
}
