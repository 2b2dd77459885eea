//! Elementwise primitives. Their operands broadcast as in NumPy.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use super::{Term, broadcast_shapes};
use crate::graph::{Binary, Compare, Op, Unary};
use crate::types::{DType, Scalar, TensorType};

/// What can stand beside a term: another term, or a number, which takes the term's type.
pub trait Beside<'t>: Copy {
    fn beside(self, term: Term<'t>) -> Term<'t>;
}

impl<'t> Beside<'t> for Term<'t> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'t> Beside<'t> for f64 {
    fn beside(self, term: Term<'t>) -> Term<'t> {
        term.filled(self)
    }
}

impl<'t> Beside<'t> for i64 {
    fn beside(self, term: Term<'t>) -> Term<'t> {
        term.tape.fill_with(&term.shape(), Scalar::I64(self))
    }
}

macro_rules! unary_methods {
    ($($method:ident $kind:ident),*) => {$(
        pub fn $method(self) -> Self {
            self.apply(Op::Unary(Unary::$kind), &[])
        }
    )*};
}

impl<'t> Term<'t> {
    unary_methods!(
        abs Abs, floor Floor, round Round, sqrt Sqrt, exp Exp, expm1 Expm1, log Log, log1p Log1p,
        sin Sin, cos Cos, tanh Tanh, erf Erf
    );

    fn elementwise(self, op: Op, other: impl Beside<'t>) -> Self {
        let other = other.beside(self);
        let shape = broadcast_shapes(&self.shape(), &other.shape()).expect("checked shapes");
        self.expand(&shape).apply(op, &[other.expand(&shape)])
    }

    pub fn max(self, other: impl Beside<'t>) -> Self {
        self.elementwise(Op::Binary(Binary::Max), other)
    }

    pub fn min(self, other: impl Beside<'t>) -> Self {
        self.elementwise(Op::Binary(Binary::Min), other)
    }

    pub fn pow(self, other: impl Beside<'t>) -> Self {
        self.elementwise(Op::Binary(Binary::Pow), other)
    }

    pub fn fmod(self, other: impl Beside<'t>) -> Self {
        self.elementwise(Op::Binary(Binary::Rem), other)
    }

    pub fn eq(self, other: impl Beside<'t>) -> Self {
        self.elementwise(Op::Compare(Compare::Eq), other)
    }

    pub fn ne(self, other: impl Beside<'t>) -> Self {
        self.elementwise(Op::Compare(Compare::Ne), other)
    }

    pub fn lt(self, other: impl Beside<'t>) -> Self {
        self.elementwise(Op::Compare(Compare::Lt), other)
    }

    pub fn le(self, other: impl Beside<'t>) -> Self {
        self.elementwise(Op::Compare(Compare::Le), other)
    }

    pub fn gt(self, other: impl Beside<'t>) -> Self {
        other.beside(self).lt(self)
    }

    pub fn ge(self, other: impl Beside<'t>) -> Self {
        other.beside(self).le(self)
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// `if_true` where this mask holds, and `if_false` elsewhere.
    pub fn select(self, if_true: Self, if_false: impl Beside<'t>) -> Self {
        let if_false = if_false.beside(if_true);
        let shape = broadcast_shapes(&self.shape(), &if_true.shape())
            .and_then(|shape| broadcast_shapes(&shape, &if_false.shape()))
            .expect("checked shapes");
        self.expand(&shape).apply(Op::Select, &[if_true.expand(&shape), if_false.expand(&shape)])
    }

    /// This term, but `value` where `mask` holds.
    pub fn replace(self, mask: Self, value: impl Beside<'t>) -> Self {
        mask.select(value.beside(self), self)
    }

    pub fn cast(self, dtype: DType) -> Self {
        if self.dtype() == dtype {
            return self;
        }
        self.tape.push(Op::Cast, &[self.value], TensorType { dtype, shape: self.shape() })
    }

    pub fn square(self) -> Self {
        self * self
    }

    /// The coefficients start with that of the lowest power.
    pub fn polynomial(
        self,
        coefficients: impl IntoIterator<Item = f64, IntoIter: DoubleEndedIterator>,
    ) -> Self {
        let terms = coefficients.into_iter().rev().map(|coefficient| self.filled(coefficient));
        terms.reduce(|sum, term| sum * self + term).expect("a polynomial has a term")
    }

    /// Where it is below zero, or is -0.
    pub fn has_sign_bit(self) -> Self {
        self.lt(0.0) | (1.0 / self).lt(0.0)
    }

    /// This magnitude with the sign of `other`.
    pub fn signed_as(self, other: Self) -> Self {
        self.replace(other.has_sign_bit(), -self)
    }

    /// -1, 0 or 1; 0 for NaN.
    pub fn sign(self) -> Self {
        let negative = self.lt(0.0).select(self.filled(-1.0), 0.0);
        negative.replace(self.gt(0.0), 1.0).tied_to(self)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $kind:ident),*) => {$(
        impl<'t, Other: Beside<'t>> $operator<Other> for Term<'t> {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                self.elementwise(Op::Binary(Binary::$kind), other)
            }
        }

        impl<'t> $operator<Term<'t>> for f64 {
            type Output = Term<'t>;

            fn $method(self, term: Term<'t>) -> Term<'t> {
                term.filled(self).$method(term)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Op::Unary(Unary::Neg), &[])
    }
}

impl Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.apply(Op::Unary(Unary::Not), &[])
    }
}
