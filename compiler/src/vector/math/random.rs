//! The generator of [`graphc_ir::random`], in every lane.

use graphc_ir::random::{PARITY, ROTATIONS, ROUNDS};

use crate::vector::{Areg, Builder, Op, ScalarOp, Ty, Vreg};

/// The key schedule of one generator. Make it outside the loops that draw from it.
#[derive(Clone, Copy, Debug)]
pub struct RandomKey([Vreg; 3]);

impl Builder {
    /// Prepares a 64-bit key for draws of type `float`.
    pub fn random_key(&mut self, float: Ty, key: Areg) -> RandomKey {
        let word = float.integer();
        let low = self.splat(word, key);
        let high = self.scalar(ScalarOp::ShiftRight, key, 32);
        let high = self.splat(word, high);
        let parity = self.bits(word, PARITY.into());
        let both = self.apply(Op::Xor, low, high);
        RandomKey([low, high, self.apply(Op::Xor, both, parity)])
    }

    /// Floats uniform in `[0, 1)`. `counter` has the integer type of their size, and only its low
    /// 32 bits count.
    pub fn random(&mut self, RandomKey(schedule): RandomKey, stream: u32, counter: Vreg) -> Vreg {
        let word = self.ty(counter);
        let stream = self.bits(word, stream.into());
        let (mut x, mut y) = (self.add(counter, schedule[0]), self.add(schedule[1], stream));
        for round in 0..ROUNDS {
            x = self.add(x, y);
            if word == Ty::I32 && round + 1 == ROUNDS && round % 4 != 3 {
                break;
            }
            let rotated = self.rotate_word(y, ROTATIONS[round % 8] as u8);
            y = self.apply(Op::Xor, rotated, x);
            if round % 4 == 3 {
                let injection = round / 4 + 1;
                x = self.add(x, schedule[injection % 3]);
                y = self.add(y, schedule[(injection + 1) % 3]);
                let injection = self.bits(word, injection as u64);
                y = self.add(y, injection);
            }
        }
        let (float, bits, precision) = if word == Ty::I32 {
            (Ty::F32, self.compute(word, Op::ShiftRight(8), &[x]), 24)
        } else {
            let [x, y] = [(x, 5), (y, 6)].map(|(half, dropped)| {
                let half = self.low_word(half);
                self.compute(word, Op::ShiftRight(dropped), &[half])
            });
            let x = self.compute(word, Op::ShiftLeft(26), &[x]);
            (Ty::F64, self.apply(Op::Or, x, y), 53)
        };
        let (whole, unit) = (self.cast(float, bits), self.number(float, 0.5f64.powi(precision)));
        self.mul(whole, unit)
    }

    /// Rotates the low 32 bits. The rest of a 64-bit lane holds anything, before and after.
    fn rotate_word(&mut self, x: Vreg, by: u8) -> Vreg {
        let word = self.ty(x);
        if word == Ty::I32 && self.format().is_avx512() {
            return self.compute(word, Op::RotateLeft(by), &[x]);
        }
        let x = self.low_word(x);
        let left = self.compute(word, Op::ShiftLeft(by), &[x]);
        let right = self.compute(word, Op::ShiftRight(32 - by), &[x]);
        self.apply(Op::Or, left, right)
    }

    fn low_word(&mut self, x: Vreg) -> Vreg {
        if self.ty(x) == Ty::I32 {
            return x;
        }
        let low_half = self.bits(Ty::I64, u32::MAX.into());
        self.apply(Op::And, x, low_half)
    }
}
