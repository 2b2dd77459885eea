//! The types that let rustc check a step's arguments and results.

use std::fmt;
use std::marker::PhantomData;

use super::Outputs;
use crate::{Tensor, TensorType, View};

/// A handle to one of a [`Model`](super::Model)'s steps.
///
/// `A` is its arguments: a tuple of [`Tensor`]s, `Vec<Tensor>`, or [`Named`]. `R` is its results.
pub struct Step<A, R> {
    pub(super) model: u64,
    pub(super) index: usize,
    pub(super) signature: PhantomData<fn(A) -> R>,
}

impl<A, R> Clone for Step<A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, R> Copy for Step<A, R> {}

impl<A, R> fmt::Debug for Step<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Step({})", self.index)
    }
}

/// Marks the arguments and results of a loaded [`Program`](crate::Program), which go by name.
#[derive(Clone, Copy, Debug)]
pub enum Named {}

/// A function that can be a step: it takes up to eight [`Tensor`]s, or one `Vec<Tensor>`.
pub trait StepFn<A, R>: Send + sealed::StepFn<A, R> {}

/// What a step can return: nothing, a [`Tensor`], an array, a `Vec` or a tuple of them.
pub trait Results: sealed::Results {
    /// What a run gives in its place: [`View`]s in the same arrangement, or [`Outputs`] for a `Vec`.
    type Views<'a>: sealed::Views<'a>;
}

/// The types of a step's arguments: one [`TensorType`], or a tuple or a `Vec` as the step has.
/// It is `()` for a loaded program, which declares its own.
pub trait Types<A>: sealed::Types<A> {}

pub(super) mod sealed {
    use crate::{Outputs, Tensor, TensorType};

    pub trait StepFn<A, R> {
        /// How many tensors it takes, unless it takes any number.
        const ARITY: Option<usize> = None;

        fn call(&self, arguments: &[Tensor]) -> R;
    }

    pub trait Results {
        fn tensors(self) -> Vec<Tensor>;
    }

    pub trait Views<'a> {
        fn of(outputs: Outputs<'a>) -> Self;
    }

    pub trait Types<A> {
        fn list(self) -> Vec<TensorType>;
    }
}

macro_rules! results {
    ($([$($generics:tt)*] $ty:ty, $views:ty, |$results:pat_param| $tensors:expr;)*) => {$(
        impl<$($generics)*> Results for $ty {
            type Views<'a> = $views;
        }

        impl<$($generics)*> sealed::Results for $ty {
            fn tensors(self) -> Vec<Tensor> {
                let $results = self;
                $tensors
            }
        }
    )*};
}

results! {
    [] (), (), |()| Vec::new();
    [] Tensor, View<'a>, |one| vec![one];
    [const N: usize] [Tensor; N], [View<'a>; N], |all| all.into();
    [] Vec<Tensor>, Outputs<'a>, |all| all;
    [] Named, Outputs<'a>, |never| match never {};
}

macro_rules! views {
    ($([$($generics:tt)*] $ty:ty, |$outputs:pat_param| $views:expr;)*) => {$(
        impl<'a, $($generics)*> sealed::Views<'a> for $ty {
            fn of($outputs: Outputs<'a>) -> Self {
                $views
            }
        }
    )*};
}

views! {
    [] (), |_| ();
    [] View<'a>, |outputs| outputs.at(0);
    [const N: usize] [View<'a>; N], |outputs| std::array::from_fn(|index| outputs.at(index));
    [] Outputs<'a>, |outputs| outputs;
}

macro_rules! types {
    ($($ty:ty => $arguments:ty, |$types:pat_param| $list:expr;)*) => {$(
        impl Types<$arguments> for $ty {}

        impl sealed::Types<$arguments> for $ty {
            fn list(self) -> Vec<TensorType> {
                let $types = self;
                $list
            }
        }
    )*};
}

types! {
    () => (), |()| Vec::new();
    () => Named, |()| Vec::new();
    TensorType => (Tensor,), |one| vec![one];
    Vec<TensorType> => Vec<Tensor>, |all| all;
}

impl<F: Fn() -> R + Send, R> StepFn<(), R> for F {}

impl<F: Fn() -> R, R> sealed::StepFn<(), R> for F {
    const ARITY: Option<usize> = Some(0);

    fn call(&self, _: &[Tensor]) -> R {
        self()
    }
}

impl<F: Fn(Vec<Tensor>) -> R + Send, R> StepFn<Vec<Tensor>, R> for F {}

impl<F: Fn(Vec<Tensor>) -> R, R> sealed::StepFn<Vec<Tensor>, R> for F {
    fn call(&self, arguments: &[Tensor]) -> R {
        self(arguments.to_vec())
    }
}

/// Repeats a type once for each entry of a tuple.
macro_rules! each {
    ($index:tt, $ty:ty) => {
        $ty
    };
}
pub(super) use each;

macro_rules! tuples {
    ($(($($_ty:ident $index:tt),+))*) => {$(
        impl<F, R> StepFn<($(each!($index, Tensor),)+), R> for F
        where
            F: Fn($(each!($index, Tensor)),+) -> R + Send,
        {
        }

        impl<F, R> sealed::StepFn<($(each!($index, Tensor),)+), R> for F
        where
            F: Fn($(each!($index, Tensor)),+) -> R,
        {
            const ARITY: Option<usize> = Some([$($index),+].len());

            fn call(&self, arguments: &[Tensor]) -> R {
                self($(arguments[$index]),+)
            }
        }

        results! {
            [] ($(each!($index, Tensor),)+), ($(each!($index, View<'a>),)+),
                |all| vec![$(all.$index),+];
        }

        views! {
            [] ($(each!($index, View<'a>),)+), |outputs| ($(outputs.at($index),)+);
        }

        types! {
            ($(each!($index, TensorType),)+) => ($(each!($index, Tensor),)+),
                |all| vec![$(all.$index),+];
        }
    )*};
}
for_tuples!(tuples);
