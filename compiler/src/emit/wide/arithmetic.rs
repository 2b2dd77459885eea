//! Arithmetic on lanes. The last operand of an instruction may stay in memory.

use graphc_ir::graph::Compare;
use iced_x86::Code as X;

use super::Emitter;
use super::assembler::{Masking, asm};
use super::forms::{self, Forms};
use super::lifetimes::Class;
use crate::vector::{Constant, Op, Ty, Vreg};

/// Rounding modes that raise no exception.
const TO_NEAREST: u8 = 8;
const DOWNWARD: u8 = 9;

impl Emitter<'_> {
    pub(super) fn compute(&mut self, dst: Vreg, op: Op, operands: &[Vreg]) {
        let ty = self.function.ty(operands[0]);
        let by_type = |floats, integers| if ty.is_float() { floats } else { integers };
        match (op, operands) {
            (Op::Move, &[x]) => _ = self.write_over(dst, x),
            (_, &[a, b]) if ty == Ty::Mask && self.is_avx512 => self.combine_masks(dst, op, a, b),
            (Op::Mul, &[a, b]) if ty == Ty::I64 && !self.is_avx512 => {
                self.multiply_longs(dst, a, b)
            }
            (Op::Add, &[a, b]) => {
                self.commutative(by_type(forms::ADD, forms::ADD_INTEGERS), dst, a, b)
            }
            (Op::Mul, &[a, b]) => {
                self.commutative(by_type(forms::MUL, forms::MUL_INTEGERS), dst, a, b)
            }
            (Op::And, &[a, b]) => self.commutative(forms::AND, dst, a, b),
            (Op::Or, &[a, b]) => self.commutative(forms::OR, dst, a, b),
            (Op::Xor, &[a, b]) => self.commutative(forms::XOR, dst, a, b),
            (Op::Sub, &[a, b]) => self.binary(by_type(forms::SUB, forms::SUB_INTEGERS), dst, a, b),
            (Op::Div, &[a, b]) => self.binary(forms::DIV, dst, a, b),
            (Op::Larger, &[a, b]) => self.binary(forms::LARGER, dst, a, b),
            (Op::Smaller, &[a, b]) => self.binary(forms::SMALLER, dst, a, b),
            (Op::Scale, &[a, b]) => self.binary(forms::SCALE, dst, a, b),
            (Op::AndNot, &[a, b]) => self.binary(forms::AND_NOT, dst, a, b),
            (Op::MulAdd, &[a, b, c]) => self.fused(forms::MUL_ADD, dst, [a, b, c]),
            (Op::NegMulAdd, &[a, b, c]) => self.fused(forms::NEG_MUL_ADD, dst, [a, b, c]),
            (Op::Sqrt, &[x]) => self.unary(forms::SQRT, dst, x, None),
            (Op::Convert, &[x]) => self.unary(forms::CONVERT, dst, x, None),
            (Op::Floor, &[x]) => self.unary(forms::ROUND, dst, x, Some(DOWNWARD)),
            (Op::Round, &[x]) => self.unary(forms::ROUND, dst, x, Some(TO_NEAREST)),
            (Op::ShiftLeft(by), &[x]) => self.unary(forms::SHIFT_LEFT, dst, x, Some(by)),
            (Op::ShiftRight(by), &[x]) => self.unary(forms::SHIFT_RIGHT, dst, x, Some(by)),
            (Op::RotateLeft(by), &[x]) => self.unary(forms::ROTATE_LEFT, dst, x, Some(by)),
            (Op::Compare(compare), &[a, b]) if ty.is_float() => {
                self.compare_floats(dst, compare, a, b)
            }
            (Op::Compare(Compare::Eq), &[a, b]) => {
                self.commutative(forms::EQUAL_INTEGERS, dst, a, b)
            }
            (Op::Compare(Compare::Lt), &[a, b]) => self.binary(forms::GREATER_INTEGERS, dst, b, a),
            (Op::Select, &[mask, yes, no]) => self.select(dst, mask, yes, no),
            (Op::SelectBits, &[mask, yes, no]) => self.select_bits(dst, mask, yes, no),
            (Op::Shuffle(sources), &[a, b]) => self.shuffle(dst, &sources[..self.lanes], a, b),
            _ => unreachable!("wide functions have no {op:?} of {ty:?}"),
        }
    }

    fn unary(&mut self, forms: Forms, dst: Vreg, x: Vreg, option: Option<u8>) {
        let (code, x, to) = (self.form(forms), self.read(x), self.write(dst));
        match option {
            Some(option) => asm!(self, code, to, x, option),
            None => asm!(self, code, to, x),
        }
    }

    fn binary(&mut self, forms: Forms, dst: Vreg, a: Vreg, b: Vreg) {
        let (a, b) = (self.read(a), self.source(b));
        asm!(self, self.form(forms), self.write(dst), a, b);
    }

    fn commutative(&mut self, forms: Forms, dst: Vreg, a: Vreg, b: Vreg) {
        let (a, b) = if self.is_in_register(a) { (a, b) } else { (b, a) };
        self.binary(forms, dst, a, b);
    }

    fn combine_masks(&mut self, dst: Vreg, op: Op, a: Vreg, b: Vreg) {
        let code = match op {
            Op::And => X::VEX_Kandw_kr_kr_kr,
            Op::Or => X::VEX_Korw_kr_kr_kr,
            Op::Xor => X::VEX_Kxorw_kr_kr_kr,
            Op::AndNot => X::VEX_Kandnw_kr_kr_kr,
            _ => unreachable!("masks have no {op:?}"),
        };
        let (a, b) = (self.read(a), self.read(b));
        asm!(self, code, self.write(dst), a, b);
    }

    /// The result replaces the operand that it is, or one that is not needed afterwards.
    fn fused(
        &mut self,
        [onto_by_memory, onto_factor, onto_sum]: [Forms; 3],
        dst: Vreg,
        [a, b, c]: [Vreg; 3],
    ) {
        let is_new = !self.is_in_register(dst) && ![a, b, c].contains(&dst);
        let gives_way = |x: Vreg| x == dst || (is_new && self.is_spent(x));
        let factors = [(a, b), (b, a)].into_iter().find(|&(factor, _)| gives_way(factor));
        let (forms, replaced, near, far) = match factors.filter(|_| !gives_way(c)) {
            Some((factor, other)) if self.is_in_register(other) => (onto_factor, factor, other, c),
            Some((factor, other)) => (onto_by_memory, factor, c, other),
            None if self.is_in_register(a) => (onto_sum, c, a, b),
            None => (onto_sum, c, b, a),
        };
        let (near, far) = (self.read(near), self.source(far));
        asm!(self, self.form(forms), self.write_over(dst, replaced), near, far);
    }

    /// AVX2 multiplies only halves.
    fn multiply_longs(&mut self, dst: Vreg, a: Vreg, b: Vreg) {
        let (a, b) = (self.read(a), self.read(b));
        let [cross, other] = [(a, b), (b, a)].map(|(high, low)| {
            let product = self.temporary(Class::Vector);
            asm!(self, X::VEX_Vpsrlq_ymm_ymm_imm8, product, high, 32u8);
            asm!(self, X::VEX_Vpmuludq_ymm_ymm_ymmm256, product, product, low);
            product
        });
        asm!(self, X::VEX_Vpaddq_ymm_ymm_ymmm256, cross, cross, other);
        asm!(self, X::VEX_Vpsllq_ymm_ymm_imm8, cross, cross, 32u8);
        asm!(self, X::VEX_Vpmuludq_ymm_ymm_ymmm256, other, a, b);
        asm!(self, X::VEX_Vpaddq_ymm_ymm_ymmm256, self.write(dst), cross, other);
    }

    fn compare_floats(&mut self, dst: Vreg, compare: Compare, a: Vreg, b: Vreg) {
        // The second predicate holds for the operands exchanged.
        let [plain, exchanged]: [u8; 2] = match compare {
            Compare::Eq => [0, 0],
            Compare::Ne => [4, 4],
            Compare::Lt => [1, 14],
            Compare::Le => [2, 13],
        };
        let (a, b, predicate) =
            if self.is_in_register(a) { (a, b, plain) } else { (b, a, exchanged) };
        let (a, b) = (self.read(a), self.source(b));
        asm!(self, self.form(forms::COMPARE), self.write(dst), a, b, predicate);
    }

    fn select(&mut self, dst: Vreg, mask: Vreg, yes: Vreg, no: Vreg) {
        if !self.is_avx512 && self.function.constant(no) == Some(&Constant::Splat(0)) {
            return self.binary(forms::AND, dst, mask, yes);
        }
        let (code, mask, no, yes) =
            (self.form(forms::BLEND), self.read(mask), self.read(no), self.source(yes));
        match self.is_avx512 {
            true => asm!(self, code, self.write(dst), no, yes; Masking::Merge(mask)),
            false => asm!(self, code, self.write(dst), no, yes, mask),
        }
    }

    fn select_bits(&mut self, dst: Vreg, mask: Vreg, yes: Vreg, no: Vreg) {
        // The truth tables that pick the second operand by the third, and the first by the third.
        let (replaced, other, table) = if dst == yes { (yes, no, 0xE4u8) } else { (no, yes, 0xD8) };
        let (other, mask) = (self.read(other), self.source(mask));
        asm!(self, self.form(forms::LOGIC), self.write_over(dst, replaced), other, mask, table);
    }
}
