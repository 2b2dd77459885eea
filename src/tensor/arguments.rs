//! The kinds of argument that operations take.

use std::ops::RangeFull;

use super::Tensor;
use crate::trace::{Give, Given, Keywords};

/// An axis, an index or a length: `usize`, `isize`, `i32` or `i64`.
///
/// A negative axis or index counts from the end, as in PyTorch.
pub trait Int: Give + Copy + sealed::Int {}

macro_rules! ints {
    ($($ty:ty),*) => {$(
        impl Int for $ty {}

        impl sealed::Int for $ty {
            fn widened(self) -> i128 {
                self as i128
            }
        }
    )*};
}
ints!(usize, isize, i32, i64);

/// A list of [`Int`]s, such as a shape: an array, a slice, a `Vec`, or a tuple, whose entries may
/// differ in type, as in `(batch, -1)`. `()` is the empty list.
pub trait Ints: Give {}

impl Ints for () {}
impl<T: Int, const N: usize> Ints for [T; N] {}
impl<T: Int> Ints for &[T] {}
impl<T: Int> Ints for Vec<T> {}
impl<T: Int> Ints for &Vec<T> {}

macro_rules! tuples {
    ($(($($ty:ident $index:tt),+))*) => {$(
        impl<$($ty: Int),+> Ints for ($($ty,)+) {}
    )*};
}
for_tuples!(tuples);

/// A size for the two axes of an image: one `usize` for both, or `[height, width]`.
pub trait Pair: Give + Copy + sealed::Pair {}

impl Pair for usize {}
impl Pair for [usize; 2] {}

impl sealed::Pair for usize {
    fn pair(self) -> [usize; 2] {
        [self; 2]
    }
}

impl sealed::Pair for [usize; 2] {
    fn pair(self) -> [usize; 2] {
        self
    }
}

/// A size for the axes of a line, an image or a volume: a [`Pair`], or `[depth, height, width]`.
pub trait Spatial: Give + Copy {}

impl<T: Pair> Spatial for T {}
impl Spatial for [usize; 3] {}

/// A [`Tensor`] or a number. A number takes the element type of the tensor beside it.
pub trait Operand: Give + Copy {}

impl Operand for Tensor {}
impl Operand for f32 {}
impl Operand for f64 {}
impl Operand for i32 {}
impl Operand for i64 {}
impl Operand for usize {}
impl Operand for bool {}

/// The axes that a reduction removes: `..` for all, one [`Int`], an array or a slice of them, or
/// any of these in [`keepdim`].
#[derive(Clone, Debug)]
pub struct Dims {
    dims: Given,
    keep: bool,
}

impl Dims {
    fn new(dims: impl Give) -> Self {
        Self { dims: dims.give(), keep: false }
    }

    pub(super) fn keywords(self) -> Keywords {
        let dims = (!self.dims.is_none()).then_some(("dim", self.dims));
        dims.into_iter().chain(self.keep.then(|| ("keepdim", true.give()))).collect()
    }
}

/// Makes a reduction leave these axes in place, with length 1: `x - x.mean(keepdim(-1))`.
pub fn keepdim(dims: impl Into<Dims>) -> Dims {
    Dims { keep: true, ..dims.into() }
}

impl From<RangeFull> for Dims {
    fn from(all: RangeFull) -> Self {
        Self::new(all)
    }
}

impl<T: Int> From<T> for Dims {
    fn from(dim: T) -> Self {
        Self::new(dim)
    }
}

impl<T: Int, const N: usize> From<[T; N]> for Dims {
    fn from(dims: [T; N]) -> Self {
        Self::new(dims)
    }
}

impl<T: Int> From<&[T]> for Dims {
    fn from(dims: &[T]) -> Self {
        Self::new(dims)
    }
}

/// What [`Tensor::grad`] aims at: one tensor, or an array, a slice or a `Vec` of them.
pub trait Targets: Give + sealed::Targets<<Self as Targets>::Gradients> {
    /// One gradient for each target: a tensor, an array or a `Vec`.
    type Gradients;
}

pub(super) mod sealed {
    use crate::Tensor;

    pub trait Int {
        fn widened(self) -> i128;
    }

    pub trait Pair {
        /// The height and the width.
        fn pair(self) -> [usize; 2];
    }

    pub trait Targets<Gradients> {
        fn tensors(&self) -> &[Tensor];
        fn pack(gradients: Vec<Tensor>) -> Gradients;
        fn unpack(gradients: Gradients) -> Vec<Tensor>;
    }
}

macro_rules! targets {
    ($([$($generics:tt)*] $ty:ty => $gradients:ty, $tensors:expr, $pack:expr, $unpack:expr;)*) => {$(
        impl<$($generics)*> Targets for $ty {
            type Gradients = $gradients;
        }

        impl<$($generics)*> sealed::Targets<$gradients> for $ty {
            fn tensors(&self) -> &[Tensor] {
                $tensors(self)
            }

            fn pack(gradients: Vec<Tensor>) -> $gradients {
                $pack(gradients)
            }

            fn unpack(gradients: $gradients) -> Vec<Tensor> {
                $unpack(gradients)
            }
        }
    )*};
}
targets! {
    [] Tensor => Tensor, std::slice::from_ref, |all: Vec<_>| all[0], |one| vec![one];
    [const N: usize] [Tensor; N] => [Tensor; N], AsRef::as_ref, first, Vec::from;
    [] &[Tensor] => Vec<Tensor>, AsRef::as_ref, Vec::from, Vec::from;
    [] Vec<Tensor> => Vec<Tensor>, AsRef::as_ref, Vec::from, Vec::from;
    [] &Vec<Tensor> => Vec<Tensor>, AsRef::as_ref, Vec::from, Vec::from;
}

fn first<const N: usize>(all: Vec<Tensor>) -> [Tensor; N] {
    std::array::from_fn(|index| all[index])
}
