//! The transcendental functions, within a few units in the last place.
//!
//! Each takes the same rounded steps at every width, so an element has the same bits whichever
//! function computes it. The polynomials are minimax fits by Remez's method, lowest power first,
//! weighted for the relative error of the final result. Denormals count as zero.

mod exponential;
mod logarithm;
mod random;
mod remainder;
mod trigonometric;

use graphc_runtime::LibraryFunction;

pub(super) use self::exponential::{erf, exp, expm1, tanh};
pub(super) use self::logarithm::{log, log1p, pow};
pub(super) use self::remainder::fmod;
pub(super) use self::trigonometric::{cos, sin};
use super::{Builder, Inst, Op, Ty, Vreg};

/// `fused` needs FMA, and also gives the lanes that it gets wrong. The runtime computes those.
fn fused_or_library(
    b: &mut Builder,
    function: LibraryFunction,
    fused: fn(&mut Builder, Vreg, Vreg) -> (Vreg, Vreg),
    [x, y]: [Vreg; 2],
) -> Vreg {
    let (result, mask) =
        if b.format().has_fma() { fused(b, x, y) } else { (x, b.bits(Ty::Mask, 1)) };
    let dst = b.variable(result);
    b.push(Inst::Library { dst, function, mask, operands: [x, y] });
    dst
}

/// Something that differs between the two float types.
struct ByType<T> {
    single: T,
    double: T,
}

impl<T: Copy> ByType<T> {
    fn of(&self, ty: Ty) -> T {
        if ty == Ty::F32 { self.single } else { self.double }
    }
}

type Coefficients = ByType<&'static [f64]>;

const FRACTION_BITS: ByType<u8> = ByType { single: 23, double: 52 };
const EXPONENT_BIAS: ByType<u64> = ByType { single: 127, double: 1023 };
/// Adding this rounds a small number to an integer, which is then in the low bits of the sum.
const ROUNDER: ByType<f64> = ByType { single: (3u64 << 22) as f64, double: (3u64 << 51) as f64 };
/// Two parts of ln 2. The first is short, so that its product with any exponent is exact.
const LN_2_PARTS: ByType<[f64; 2]> = ByType {
    single: [0.693145751953125, 1.428606765330187e-6],
    double: [0.6931471805601177, -1.7239444525614835e-13],
};

impl Builder {
    /// A constant of the type of `like`.
    fn beside(&mut self, like: Vreg, value: f64) -> Vreg {
        self.number(self.ty(like), value)
    }

    fn with_number(&mut self, op: Op, x: Vreg, value: f64) -> Vreg {
        let value = self.beside(x, value);
        self.apply(op, x, value)
    }

    fn with_bits(&mut self, op: Op, x: Vreg, bits: u64) -> Vreg {
        let bits = self.bits(self.ty(x), bits);
        self.apply(op, x, bits)
    }

    /// `x * factor + addend`
    fn scale_add(&mut self, x: Vreg, factor: f64, addend: Vreg) -> Vreg {
        let factor = self.beside(x, factor);
        self.mul_add(x, factor, addend)
    }

    /// `c - a * b`
    fn neg_mul_add(&mut self, a: Vreg, b: Vreg, c: Vreg) -> Vreg {
        if self.format().has_fma() {
            return self.compute(self.ty(a), Op::NegMulAdd, &[a, b, c]);
        }
        let product = self.mul(a, b);
        self.sub(c, product)
    }

    fn polynomial(&mut self, x: Vreg, coefficients: &[f64]) -> Vreg {
        let (&highest, rest) = coefficients.split_last().expect("a polynomial has a term");
        let highest = self.beside(x, highest);
        rest.iter().rev().fold(highest, |sum, &coefficient| {
            let coefficient = self.beside(x, coefficient);
            self.mul_add(sum, x, coefficient)
        })
    }

    /// NaN stays NaN.
    fn at_most(&mut self, x: Vreg, limit: f64) -> Vreg {
        let limit = self.beside(x, limit);
        self.apply(Op::Smaller, limit, x)
    }

    /// NaN stays NaN.
    fn at_least(&mut self, x: Vreg, limit: f64) -> Vreg {
        let limit = self.beside(x, limit);
        self.apply(Op::Larger, limit, x)
    }

    fn copy_sign(&mut self, magnitude: Vreg, signed: Vreg) -> Vreg {
        let sign_bit = self.beside(signed, -0.0);
        if self.format().is_avx512() {
            return self.compute(self.ty(signed), Op::SelectBits, &[sign_bit, signed, magnitude]);
        }
        let sign = self.apply(Op::And, sign_bit, signed);
        let magnitude = self.apply(Op::AndNot, sign_bit, magnitude);
        self.apply(Op::Or, magnitude, sign)
    }

    /// Shifts the bits of an integer or a float, and gives them as a `ty`.
    fn shift(&mut self, ty: Ty, shift: Op, x: Vreg) -> Vreg {
        let bits = self.reinterpret(ty.integer(), x);
        let shifted = self.compute(ty.integer(), shift, &[bits]);
        self.reinterpret(ty, shifted)
    }
}
