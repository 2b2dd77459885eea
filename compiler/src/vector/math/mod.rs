//! The transcendental functions.

mod random;

use graphc_runtime::LibraryFunction;

pub use self::random::RandomKey;
use super::{Builder, Inst, Ty, Vreg};

fn library(b: &mut Builder, function: LibraryFunction, operands: [Vreg; 2]) -> Vreg {
    let (dst, mask) = (b.variable(operands[0]), b.bits(Ty::Mask, 1));
    b.push(Inst::Library { dst, function, mask, operands });
    dst
}

pub(super) fn pow(b: &mut Builder, x: Vreg, y: Vreg) -> Vreg {
    library(b, LibraryFunction::Pow, [x, y])
}

pub(super) fn exp(b: &mut Builder, x: Vreg) -> Vreg {
    library(b, LibraryFunction::Exp, [x, x])
}

pub(super) fn expm1(b: &mut Builder, x: Vreg) -> Vreg {
    library(b, LibraryFunction::Expm1, [x, x])
}

pub(super) fn log(b: &mut Builder, x: Vreg) -> Vreg {
    library(b, LibraryFunction::Log, [x, x])
}

pub(super) fn log1p(b: &mut Builder, x: Vreg) -> Vreg {
    library(b, LibraryFunction::Log1p, [x, x])
}

pub(super) fn sin(b: &mut Builder, x: Vreg) -> Vreg {
    library(b, LibraryFunction::Sin, [x, x])
}

pub(super) fn cos(b: &mut Builder, x: Vreg) -> Vreg {
    library(b, LibraryFunction::Cos, [x, x])
}

pub(super) fn tanh(b: &mut Builder, x: Vreg) -> Vreg {
    library(b, LibraryFunction::Tanh, [x, x])
}

pub(super) fn erf(b: &mut Builder, x: Vreg) -> Vreg {
    library(b, LibraryFunction::Erf, [x, x])
}
