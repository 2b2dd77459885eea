//! The graph's elementwise primitives, with the meaning that [`graphc_ir::graph::Op`] gives them.

use graphc_ir::graph::{Binary, Compare, Reduction, Unary};

use super::{Builder, Inst, Op, Ty, Vreg, math};

impl Builder {
    pub fn unary(&mut self, op: Unary, x: Vreg) -> Vreg {
        let ty = self.ty(x);
        match op {
            Unary::Neg if ty.is_float() => {
                let sign = self.number(ty, -0.0);
                self.apply(Op::Xor, x, sign)
            }
            Unary::Neg => {
                let zero = self.bits(ty, 0);
                self.sub(zero, x)
            }
            Unary::Abs if ty.is_float() => {
                let magnitude = self.bits(ty, (1 << (8 * ty.bytes() - 1)) - 1);
                self.apply(Op::And, x, magnitude)
            }
            Unary::Abs => {
                let negated = self.unary(Unary::Neg, x);
                self.binary(Binary::Max, x, negated)
            }
            Unary::Not => {
                let all = self.bits(Ty::Mask, 1);
                self.apply(Op::Xor, x, all)
            }
            Unary::Floor => self.compute(ty, Op::Floor, &[x]),
            Unary::Round => self.compute(ty, Op::Round, &[x]),
            Unary::Sqrt => self.compute(ty, Op::Sqrt, &[x]),
            Unary::Exp => math::exp(self, x),
            Unary::Expm1 => math::expm1(self, x),
            Unary::Log => math::log(self, x),
            Unary::Log1p => math::log1p(self, x),
            Unary::Sin => math::sin(self, x),
            Unary::Cos => math::cos(self, x),
            Unary::Tanh => math::tanh(self, x),
            Unary::Erf => math::erf(self, x),
        }
    }

    /// `Div` of integers needs a function of one lane.
    pub fn binary(&mut self, op: Binary, a: Vreg, b: Vreg) -> Vreg {
        match op {
            Binary::Add => self.add(a, b),
            Binary::Sub => self.sub(a, b),
            Binary::Mul => self.mul(a, b),
            Binary::Div if self.ty(a).is_float() => self.apply(Op::Div, a, b),
            Binary::Div => self.divide_integers(a, b),
            Binary::Max => self.extreme(Op::Larger, a, b),
            Binary::Min => self.extreme(Op::Smaller, a, b),
            Binary::Pow => math::pow(self, a, b),
            Binary::Rem => math::fmod(self, a, b),
            Binary::And => self.apply(Op::And, a, b),
            Binary::Or => self.apply(Op::Or, a, b),
        }
    }

    /// One step of a reduction.
    pub fn combine(&mut self, kind: Reduction, a: Vreg, b: Vreg) -> Vreg {
        self.binary(kind.binary(), a, b)
    }

    pub fn add(&mut self, a: Vreg, b: Vreg) -> Vreg {
        self.apply(Op::Add, a, b)
    }

    pub fn sub(&mut self, a: Vreg, b: Vreg) -> Vreg {
        self.apply(Op::Sub, a, b)
    }

    pub fn mul(&mut self, a: Vreg, b: Vreg) -> Vreg {
        self.apply(Op::Mul, a, b)
    }

    /// `a * b + c`. A wide function reads a load or a broadcast that has no other use as a part of
    /// this instruction, so it takes no register.
    pub fn mul_add(&mut self, a: Vreg, b: Vreg, c: Vreg) -> Vreg {
        if self.ty(a).is_float() && self.format().has_fma() {
            return self.compute(self.ty(a), Op::MulAdd, &[a, b, c]);
        }
        let product = self.mul(a, b);
        self.add(product, c)
    }

    /// `variable += a * b`, as [`Self::mul_add`].
    pub fn accumulate(&mut self, variable: Vreg, a: Vreg, b: Vreg) {
        if self.ty(a).is_float() && self.format().has_fma() {
            let operands = [a, b, variable].into();
            return self.push(Inst::Compute { dst: variable, op: Op::MulAdd, operands });
        }
        let sum = self.mul_add(a, b, variable);
        self.assign(variable, sum);
    }

    pub fn compare(&mut self, op: Compare, a: Vreg, b: Vreg) -> Vreg {
        let opposite = match (self.ty(a), op) {
            (Ty::Mask, Compare::Ne) => return self.apply(Op::Xor, a, b),
            (Ty::Mask, _) => self.apply(Op::Xor, a, b),
            (Ty::I32 | Ty::I64, Compare::Ne) => self.compare(Compare::Eq, a, b),
            (Ty::I32 | Ty::I64, Compare::Le) => self.compare(Compare::Lt, b, a),
            _ => return self.compute(Ty::Mask, Op::Compare(op), &[a, b]),
        };
        self.unary(Unary::Not, opposite)
    }

    pub fn select(&mut self, mask: Vreg, if_true: Vreg, if_false: Vreg) -> Vreg {
        let ty = self.ty(if_true);
        if ty != Ty::Mask {
            return self.compute(ty, Op::Select, &[mask, if_true, if_false]);
        }
        let picked = self.apply(Op::And, mask, if_true);
        let rest = self.apply(Op::AndNot, mask, if_false);
        self.apply(Op::Or, picked, rest)
    }

    /// From a float to an integer needs a function of one lane.
    pub fn cast(&mut self, to: Ty, x: Vreg) -> Vreg {
        match (self.ty(x), to) {
            (from, _) if from == to => x,
            (from, Ty::Mask) => {
                let zero = self.bits(from, 0);
                self.compare(Compare::Ne, x, zero)
            }
            (Ty::Mask, _) => {
                let (one, zero) = (self.number(to, 1.0), self.bits(to, 0));
                self.select(x, one, zero)
            }
            (Ty::I64, Ty::F64) if self.lanes() > 1 => self.long_to_double(x),
            (from, _) => {
                assert!(self.lanes() == 1 || from == Ty::I32, "{from:?} to {to:?} needs one lane");
                self.compute(to, Op::Convert, &[x])
            }
        }
    }

    /// An instruction whose operands and result have one type.
    pub(super) fn apply(&mut self, op: Op, a: Vreg, b: Vreg) -> Vreg {
        debug_assert_eq!(self.ty(a), self.ty(b), "the operands of {op:?}");
        self.compute(self.ty(a), op, &[a, b])
    }

    /// The same bits as another type.
    pub(super) fn reinterpret(&mut self, ty: Ty, x: Vreg) -> Vreg {
        if self.ty(x) == ty { x } else { self.compute(ty, Op::Move, &[x]) }
    }

    /// The maximum or minimum. The instruction gives its second operand if either is NaN.
    fn extreme(&mut self, op: Op, a: Vreg, b: Vreg) -> Vreg {
        if !self.ty(a).is_float() {
            let less = self.compare(Compare::Lt, a, b);
            return if op == Op::Larger {
                self.select(less, b, a)
            } else {
                self.select(less, a, b)
            };
        }
        if self.is_number(a) {
            return self.apply(op, a, b);
        }
        if self.is_number(b) {
            return self.apply(op, b, a);
        }
        // A running maximum is `a`, so testing `b` keeps the comparison out of its critical path.
        let ordered = self.compare(Compare::Eq, b, b);
        let extreme = self.apply(op, b, a);
        self.select(ordered, extreme, b)
    }

    /// Whether a float is a constant other than NaN.
    fn is_number(&self, x: Vreg) -> bool {
        self.known_bits(x).is_some_and(|bits| match self.ty(x) {
            Ty::F32 => !f32::from_bits(bits as u32).is_nan(),
            _ => !f64::from_bits(bits).is_nan(),
        })
    }

    /// The processor traps on a divisor of 0, and on -1 when the quotient overflows.
    fn divide_integers(&mut self, a: Vreg, b: Vreg) -> Vreg {
        assert_eq!(self.lanes(), 1, "integer division needs one lane");
        let [zero, one, minus_one] = [0.0, 1.0, -1.0].map(|value| self.number(self.ty(a), value));
        let by_zero = self.compare(Compare::Eq, b, zero);
        let by_minus_one = self.compare(Compare::Eq, b, minus_one);
        let special = self.apply(Op::Or, by_zero, by_minus_one);
        let divisor = self.select(special, one, b);
        let quotient = self.apply(Op::Div, a, divisor);
        let product = self.mul(a, b);
        self.select(special, product, quotient)
    }

    /// Puts each half of the integer in the fraction of a power of two, so only the sum rounds.
    fn long_to_double(&mut self, x: Vreg) -> Vreg {
        let [low_base, high_base, sign] = [52, 84, 63].map(|exponent| 2f64.powi(exponent));
        let low_half = self.bits(Ty::I64, u32::MAX.into());
        let low = self.apply(Op::And, x, low_half);
        let high = self.compute(Ty::I64, Op::ShiftRight(32), &[x]);
        let [low, high] = [(low, low_base), (high, high_base + sign)].map(|(half, base)| {
            let base = self.bits(Ty::I64, base.to_bits());
            let bits = self.apply(Op::Xor, half, base);
            self.reinterpret(Ty::F64, bits)
        });
        let bases = self.number(Ty::F64, high_base + sign + low_base);
        let high = self.sub(high, bases);
        self.add(high, low)
    }
}
