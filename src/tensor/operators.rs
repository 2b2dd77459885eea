//! Rust's operators on tensors.

use std::{iter, ops};

use super::{Operand, Tensor};
use crate::trace::{call, call_at};

macro_rules! binary {
    ($($op:ident $method:ident $assign:ident $assign_method:ident $name:literal $($left:ty)*;)*) => {$(
        impl<T: Operand> ops::$op<T> for Tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: T) -> Tensor {
                call($name, &[&self, &other], Vec::new())
            }
        }

        /// Binds the name anew. Tensors are values, so copies of the handle do not change.
        impl<T: Operand> ops::$assign<T> for Tensor {
            #[track_caller]
            fn $assign_method(&mut self, other: T) {
                *self = ops::$op::$method(*self, other);
            }
        }

        $(impl ops::$op<Tensor> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: Tensor) -> Tensor {
                call($name, &[&self, &other], Vec::new())
            }
        })*
    )*};
}

// With one float and one integer type on the left, rustc can infer `(2.0 * x).sum(..)`. Adding
// `f32` would make that an error, so an `f32` goes on the right.
binary! {
    Add add AddAssign add_assign "add" f64 i64;
    Sub sub SubAssign sub_assign "sub" f64 i64;
    Mul mul MulAssign mul_assign "mul" f64 i64;
    Div div DivAssign div_assign "div" f64 i64;
    BitAnd bitand BitAndAssign bitand_assign "logical_and";
    BitOr bitor BitOrAssign bitor_assign "logical_or";
    BitXor bitxor BitXorAssign bitxor_assign "logical_xor";
}

impl ops::Neg for Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        call("neg", &[&self], Vec::new())
    }
}

impl ops::Not for Tensor {
    type Output = Tensor;

    #[track_caller]
    fn not(self) -> Tensor {
        call("logical_not", &[&self], Vec::new())
    }
}

macro_rules! folds {
    ($($(#[$doc:meta])* $fold:ident $method:ident $name:literal $empty:ident;)*) => {$(
        $(#[$doc])*
        impl iter::$fold for Tensor {
            fn $method<I: Iterator<Item = Tensor>>(terms: I) -> Tensor {
                let total = terms.reduce(|total, term| call_at(term.made_at, $name, &[&total, &term]));
                total.unwrap_or_else(|| Tensor::$empty(()))
            }
        }

        impl<'a> iter::$fold<&'a Tensor> for Tensor {
            fn $method<I: Iterator<Item = &'a Tensor>>(terms: I) -> Tensor {
                terms.copied().$method()
            }
        }
    )*};
}

folds! {
    /// Adds the terms in order, with broadcasting. No terms give an `f32` 0.
    Sum sum "add" zeros;
    /// Multiplies the factors in order, with broadcasting. No factors give an `f32` 1.
    Product product "mul" ones;
}
