//! Tensors from nothing.

use super::{Ints, Operand, Tensor};
use crate::trace::{self, Give, call};
use crate::{Argument, DType, Data};

operations! {
    /// Zeros of this tensor's type and shape.
    fn zeros_like();
    /// Ones of this tensor's type and shape.
    fn ones_like();
    /// One number in every element, with this tensor's type and shape.
    fn full_like(fill_value: impl Operand);
    /// As [`rand`](Self::rand), with this tensor's type and shape.
    fn rand_like();
    /// As [`randn`](Self::randn), with this tensor's type and shape.
    fn randn_like();
    /// Draws `num_samples` positions from each row of these weights, afresh in each run.
    fn multinomial(num_samples: usize, replacement: bool);
}

impl Tensor {
    /// Zeros of type `f32`.
    #[must_use]
    #[track_caller]
    pub fn zeros(shape: impl Ints) -> Tensor {
        call("zeros", &[&shape], Vec::new())
    }

    /// Ones of type `f32`.
    #[must_use]
    #[track_caller]
    pub fn ones(shape: impl Ints) -> Tensor {
        call("ones", &[&shape], Vec::new())
    }

    /// One number in every element.
    #[must_use]
    #[track_caller]
    pub fn full(shape: impl Ints, value: impl Operand, dtype: DType) -> Tensor {
        call("full", &[&shape, &value], vec![("dtype", dtype.give())])
    }

    /// The identity matrix of type `f32`.
    #[must_use]
    #[track_caller]
    pub fn eye(n: usize) -> Tensor {
        call("eye", &[&n], Vec::new())
    }

    /// The `i64` from 0 up to but not including `end`.
    #[must_use]
    #[track_caller]
    pub fn arange(end: usize) -> Tensor {
        call("arange", &[&end], Vec::new())
    }

    /// `steps` evenly spaced `f32`, from `start` to `end`, both included.
    #[must_use]
    #[track_caller]
    pub fn linspace(start: f64, end: f64, steps: usize) -> Tensor {
        call("linspace", &[&start, &end, &steps], Vec::new())
    }

    /// `f32` uniform in `[0, 1)`, drawn afresh in each run.
    #[must_use]
    #[track_caller]
    pub fn rand(shape: impl Ints) -> Tensor {
        call("rand", &[&shape], Vec::new())
    }

    /// `f32` from the standard normal distribution, drawn afresh in each run.
    #[must_use]
    #[track_caller]
    pub fn randn(shape: impl Ints) -> Tensor {
        call("randn", &[&shape], Vec::new())
    }

    /// `i64` from `low` up to but not including `high`, drawn afresh in each run.
    #[must_use]
    #[track_caller]
    pub fn randint(low: i64, high: i64, shape: impl Ints) -> Tensor {
        call("randint", &[&low, &high, &shape], Vec::new())
    }

    /// A number, a slice or an array, copied into the step.
    ///
    /// It is fixed when the step is traced. Make what changes an argument of the step, or a
    /// [`State`](crate::State).
    #[must_use]
    #[track_caller]
    pub fn constant(values: impl Argument) -> Tensor {
        trace::constant(&values.view(&mut Data::empty()).to_ir())
    }
}
