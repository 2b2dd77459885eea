//! Arithmetic on lanes in Cranelift's IR.

use cranelift::codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift::codegen::ir::{InstBuilder, Value, types};
use graphc_ir::graph::Compare;
use smallvec::SmallVec;

use super::translate::Translator;
use crate::vector::{Op, Ty, Vreg};

impl Translator<'_> {
    pub(super) fn compute(&mut self, result: Ty, op: Op, operands: &[Vreg]) -> Value {
        let values: SmallVec<[Value; 3]> = operands.iter().map(|&read| self.read(read)).collect();
        let (from, to) = (self.function.ty(operands[0]), self.type_of(result));
        let ins = self.b.ins();
        match (op, from.is_float(), &values[..]) {
            (Op::Move, _, &[x]) => self.bitcast(to, x),
            (Op::Add, true, &[x, y]) => ins.fadd(x, y),
            (Op::Add, false, &[x, y]) => ins.iadd(x, y),
            (Op::Sub, true, &[x, y]) => ins.fsub(x, y),
            (Op::Sub, false, &[x, y]) => ins.isub(x, y),
            (Op::Mul, true, &[x, y]) => ins.fmul(x, y),
            (Op::Mul, false, &[x, y]) => ins.imul(x, y),
            (Op::Div, true, &[x, y]) => ins.fdiv(x, y),
            (Op::Div, false, &[x, y]) => ins.sdiv(x, y),
            (Op::MulAdd, _, &[x, y, z]) => ins.fma(x, y, z),
            (Op::NegMulAdd, _, &[x, y, z]) => {
                let negated = ins.fneg(x);
                self.b.ins().fma(negated, y, z)
            }
            // In these forms each is one instruction, where `fmax` and `fmin` take seven or more.
            (Op::Larger, _, &[x, y]) => {
                let larger = ins.fcmp(FloatCC::LessThan, y, x);
                self.select(larger, x, y)
            }
            (Op::Smaller, _, &[x, y]) => {
                let smaller = ins.fcmp(FloatCC::LessThan, x, y);
                self.select(smaller, x, y)
            }
            (Op::Sqrt, _, &[x]) => ins.sqrt(x),
            (Op::Floor, _, &[x]) => ins.floor(x),
            (Op::Round, _, &[x]) => ins.nearest(x),
            (Op::And, _, &[x, y]) => ins.band(x, y),
            (Op::Or, _, &[x, y]) => ins.bor(x, y),
            (Op::Xor, _, &[x, y]) => ins.bxor(x, y),
            (Op::AndNot, _, &[x, y]) => ins.band_not(y, x),
            (Op::ShiftLeft(by), _, &[x]) => self.shift(x, by, true),
            (Op::ShiftRight(by), _, &[x]) => self.shift(x, by, false),
            (Op::Compare(compare), true, &[x, y]) => ins.fcmp(float_condition(compare), x, y),
            (Op::Compare(Compare::Eq), false, &[x, y]) => ins.icmp(IntCC::Equal, x, y),
            (Op::Compare(Compare::Lt), false, &[x, y]) => ins.icmp(IntCC::SignedLessThan, x, y),
            (Op::Select, _, &[mask, x, y]) => self.select(mask, x, y),
            (Op::Convert, _, &[x]) => match (from, result) {
                (Ty::F32, Ty::F64) => ins.fpromote(to, x),
                (Ty::F64, Ty::F32) => ins.fdemote(to, x),
                (Ty::I32, Ty::I64) => ins.sextend(to, x),
                (Ty::I64, Ty::I32) => ins.ireduce(to, x),
                (Ty::F32 | Ty::F64, _) => ins.fcvt_to_sint_sat(to, x),
                _ => ins.fcvt_from_sint(to, x),
            },
            (Op::Shuffle(sources), _, &[x, y]) => {
                let size = result.bytes();
                let source =
                    |byte: usize| (usize::from(sources[byte / size]) * size + byte % size) as u8;
                let bytes: Vec<u8> = (0..16).map(source).collect();
                let pattern = self.b.func.dfg.immediates.push(bytes.into());
                let [x, y] = [x, y].map(|vector| self.bitcast(types::I8X16, vector));
                let shuffled = self.b.ins().shuffle(x, y, pattern);
                self.bitcast(to, shuffled)
            }
            _ => unreachable!("Cranelift functions have no {op:?} of {from:?}"),
        }
    }

    fn select(&mut self, mask: Value, if_true: Value, if_false: Value) -> Value {
        if self.lanes() == 1 {
            return self.b.ins().select(mask, if_true, if_false);
        }
        let mask = self.bitcast(self.b.func.dfg.value_type(if_true), mask);
        self.b.ins().bitselect(mask, if_true, if_false)
    }

    fn shift(&mut self, x: Value, by: u8, left: bool) -> Value {
        let by = self.b.ins().iconst(types::I32, i64::from(by));
        if left { self.b.ins().ishl(x, by) } else { self.b.ins().ushr(x, by) }
    }
}

fn float_condition(compare: Compare) -> FloatCC {
    match compare {
        Compare::Eq => FloatCC::Equal,
        Compare::Ne => FloatCC::NotEqual,
        Compare::Lt => FloatCC::LessThan,
        Compare::Le => FloatCC::LessThanOrEqual,
    }
}
