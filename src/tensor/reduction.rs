//! Operations that combine the elements along axes.

use super::{Dims, Int, Tensor};
use crate::trace::{Give, call, call_for};

macro_rules! reductions {
    ($($(#[$doc:meta])* fn $method:ident($($keyword:ident: $ty:ty),*) $(as $name:literal)?;)*) => {
        impl Tensor {$(
            $(#[$doc])*
            #[must_use]
            #[track_caller]
            pub fn $method(self, dims: impl Into<Dims> $(, $keyword: $ty)*) -> Tensor {
                let name = [$($name,)? stringify!($method)][0];
                let others = vec![$((stringify!($keyword), $keyword.give())),*];
                call(name, &[&self], [dims.into().keywords(), others].concat())
            }
        )*}
    };
}

reductions! {
    /// The sum over [`Dims`]: `x.sum(..)`, `x.sum(1)`, `x.sum([0, 2])` or `x.sum(keepdim(-1))`.
    /// That of `bool` is `i64`.
    fn sum();
    /// The product.
    fn prod();
    /// The mean.
    fn mean();
    /// The variance, dividing by the count less one.
    fn var();
    /// The variance, dividing by the count less `correction`.
    fn var_with(correction: usize) as "var";
    /// The square root of [`var`](Self::var).
    fn std();
    /// The square root of [`var_with`](Self::var_with).
    fn std_with(correction: usize) as "std";
    /// The greatest element. A tie splits the gradient evenly.
    fn amax();
    /// The least element. A tie splits the gradient evenly.
    fn amin();
    /// The position of the first greatest element, along one axis or over all, as `i64`.
    fn argmax();
    /// The position of the first least element, along one axis or over all, as `i64`.
    fn argmin();
    /// Whether any element is true.
    fn any();
    /// Whether every element is true.
    fn all();
    /// `log(sum(exp(x)))`, without overflow.
    fn logsumexp();
    /// The Euclidean norm. Its slope at 0 is 0.
    fn vector_norm();
    /// The norm of order `ord`, which may be infinite.
    fn vector_norm_with(ord: f64) as "vector_norm";
}

operations! {
    /// The running sum along an axis.
    fn cumsum(dim: impl Int);
    /// The running product along an axis.
    fn cumprod(dim: impl Int);
    /// `log(cumsum(exp(x)))`, without overflow.
    fn logcumsumexp(dim: impl Int);
    /// `exp(x)`, scaled to sum to 1 along an axis.
    fn softmax(dim: impl Int);
    /// The logarithm of [`softmax`](Self::softmax), without underflow.
    fn log_softmax(dim: impl Int);
    /// The positions that [`sort`](Self::sort) gives.
    fn argsort(dim: impl Int, descending: bool);
}

impl Tensor {
    /// The running maximum along an axis, and the last position at which each stands.
    #[must_use]
    #[track_caller]
    pub fn cummax(self, dim: impl Int) -> (Tensor, Tensor) {
        call_for_pair("cummax", &[&self, &dim])
    }

    /// The running minimum along an axis, and the last position at which each stands.
    #[must_use]
    #[track_caller]
    pub fn cummin(self, dim: impl Int) -> (Tensor, Tensor) {
        call_for_pair("cummin", &[&self, &dim])
    }

    /// The `k` greatest elements along an axis, greatest first, and their positions.
    #[must_use]
    #[track_caller]
    pub fn topk(self, k: usize, dim: impl Int) -> (Tensor, Tensor) {
        call_for_pair("topk", &[&self, &k, &dim])
    }

    /// The elements in order along an axis, and their positions. Equal ones keep their order.
    #[must_use]
    #[track_caller]
    pub fn sort(self, dim: impl Int, descending: bool) -> (Tensor, Tensor) {
        call_for_pair("sort", &[&self, &dim, &descending])
    }
}

#[track_caller]
fn call_for_pair(name: &str, arguments: &[&dyn Give]) -> (Tensor, Tensor) {
    let both = call_for(2, name, arguments, Vec::new());
    (both[0], both[1])
}
