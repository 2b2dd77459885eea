//! [`vmap`] and derivatives of functions, with the meaning that `torch.func` gives them.
//!
//! Each derivative is called inside a step, and differentiates a function with respect to its arguments alone:
//! a tensor that the function captures is held fixed, even if it is also an argument. The arguments
//! need no [`requires_grad`](Tensor::requires_grad), and one that is not used gets zeros. The results
//! can be differentiated again, and a `backward` through them reaches the parameters, except
//! within [`no_grad`](crate::no_grad).
//!
//! ```
//! use graphc::{Model, Tensor, func};
//!
//! let mut model = Model::builder();
//! let step = model.step(|x: Tensor| {
//!     let (_, slopes) = func::jvp(|x| x.pow(3), x, x.ones_like());
//!     (slopes, func::hessian(|x| x.pow(3).sum(..), x))
//! });
//! let mut model = model.build()?;
//! let (slopes, hessian) = model.run(step, &[1f32, 2.0])?;
//! assert_eq!(slopes.as_slice::<f32>(), [3.0, 12.0]);
//! assert_eq!(hessian.as_slice::<f32>(), [6.0, 0.0, 0.0, 12.0]);
//! # Ok::<(), graphc::Error>(())
//! ```

use crate::options::{Grad, Scan};
use crate::trace::{self, Give, Scope};
use crate::{DType, Targets, Tensor, Tensors};

/// Applies a function to each row of `xs`, and stacks its results. All the rows are computed at once,
/// as if the function had been written for a batch.
///
/// It is a [`scan`](crate::scan) without a carry, and its function has the same rules. A `grad` in
/// it may also aim at a tensor from outside, which gives a gradient for each example:
///
/// ```
/// # use graphc::{Tensor, func, nn};
/// fn slopes(net: &nn::Linear, xs: Tensor, ys: Tensor) -> Tensor {
///     func::vmap(|(x, y)| net.forward(x).mse_loss(y).grad(net.weight.get()), (xs, ys))
/// }
/// ```
#[must_use]
#[track_caller]
pub fn vmap<X: Tensors, Y: Tensors>(function: impl FnOnce(X) -> Y, xs: X) -> Y {
    let options = Scan(vec![("vectorize", true.give())]);
    crate::scan_with((), xs, options, |(), row| ((), function(row))).1
}

/// The function's results at `primals`, and their derivatives in the direction of `tangents`: the
/// product of its Jacobian with a vector, in forward mode.
///
/// The function takes and gives a tensor, an array or a `Vec` of them. Each tangent has its primal's
/// type and shape. It costs about as much as the function again.
#[track_caller]
pub fn jvp<T: Targets, R: Targets>(
    function: impl FnOnce(T::Gradients) -> R,
    primals: T,
    tangents: T,
) -> (R::Gradients, R::Gradients) {
    let (primals, tangents) = (primals.tensors(), tangents.tensors());
    if primals.len() != tangents.len() {
        let (primals, tangents) = (primals.len(), tangents.len());
        trace::shape_mistake(format!("`jvp` is given {primals} primals and {tangents} tangents"));
    }
    let applied = Applied::new::<T, R>(function, primals);
    let (seeds, pulled) = applied.pull_back_seeds();
    // The gradient is linear in its seed, so its own gradient with respect to that is the transpose.
    let slopes = gradients(&pulled, tangents, &seeds);
    let outputs = applied.finish(applied.outputs.clone());
    (R::pack(outputs), R::pack(applied.finish(slopes)))
}

/// The Jacobian with respect to each argument, by one backward pass for each element of the result.
///
/// Its shape is the result's followed by the argument's. The passes are unrolled, so this suits a
/// result of at most some hundreds of elements. For a batch of independent examples, sum over the
/// batch first, or use [`jvp`].
#[track_caller]
pub fn jacrev<T: Targets>(
    function: impl FnOnce(T::Gradients) -> Tensor,
    primals: T,
) -> T::Gradients {
    let applied = Applied::new::<T, Tensor>(function, primals.tensors());
    let output = applied.outputs[0];
    let mut rows = vec![Vec::new(); applied.inputs.len()];
    for unit in units(output) {
        let found = gradients(&[output], &[unit], &applied.inputs);
        rows.iter_mut().zip(found).for_each(|(rows, row)| rows.push(row));
    }
    let mut jacobians = Vec::new();
    for (&input, rows) in applied.inputs.iter().zip(rows) {
        jacobians.push(assemble(&rows, 0, output, input));
    }
    T::pack(applied.finish(jacobians))
}

/// As [`jacrev`], by one forward pass for each element of the arguments. It is the cheaper where
/// they have fewer elements than the result.
#[track_caller]
pub fn jacfwd<T: Targets>(
    function: impl FnOnce(T::Gradients) -> Tensor,
    primals: T,
) -> T::Gradients {
    let applied = Applied::new::<T, Tensor>(function, primals.tensors());
    let (seeds, pulled) = applied.pull_back_seeds();
    let mut jacobians = Vec::new();
    for (&input, pulled) in applied.inputs.iter().zip(pulled) {
        let mut columns = Vec::new();
        for unit in units(input) {
            columns.extend(gradients(&[pulled], &[unit], &seeds));
        }
        jacobians.push(assemble(&columns, -1, applied.outputs[0], input));
    }
    T::pack(applied.finish(jacobians))
}

/// The second derivatives. The shape is the result's followed by the argument's twice.
#[must_use]
#[track_caller]
pub fn hessian(function: impl FnOnce(Tensor) -> Tensor, primal: Tensor) -> Tensor {
    // As `jacrev` of `jacrev`, but with no closure between them that would lose the caller's line.
    let outer = Applied::new::<Tensor, Tensor>(std::convert::identity, &[primal]);
    let (input, mut rows) = (outer.outputs[0], Vec::new());
    let first = jacrev(function, input);
    for unit in units(first) {
        rows.extend(gradients(&[first], &[unit], &[input]));
    }
    outer.finish(vec![assemble(&rows, 0, first, input)])[0]
}

/// A function that has been applied to arguments of its own. Until it is dropped, every operation
/// has a history.
struct Applied {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    is_in_no_grad: bool,
    _scope: Scope,
}

impl Applied {
    #[track_caller]
    fn new<T: Targets, R: Targets>(
        function: impl FnOnce(T::Gradients) -> R,
        primals: &[Tensor],
    ) -> Self {
        let (_scope, is_in_no_grad) = trace::with_grad();
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for primal in primals {
            inputs.push(primal.requires_grad());
        }
        // A result that is a constant gets a history too, so that its derivative is zero.
        for output in function(T::pack(inputs.clone())).tensors() {
            outputs.push(output.requires_grad());
        }
        Self { inputs, outputs, is_in_no_grad, _scope }
    }

    /// Stand-ins for the gradients of the outputs, and the gradients that they give the inputs.
    #[track_caller]
    fn pull_back_seeds(&self) -> (Vec<Tensor>, Vec<Tensor>) {
        let mut seeds = Vec::new();
        for output in &self.outputs {
            seeds.push(output.zeros_like().requires_grad());
        }
        let mut pulled = gradients(&self.outputs, &seeds, &self.inputs);
        for gradient in &mut pulled {
            *gradient = gradient.requires_grad();
        }
        (seeds, pulled)
    }

    #[track_caller]
    fn finish(&self, mut results: Vec<Tensor>) -> Vec<Tensor> {
        for result in results.iter_mut().filter(|_| self.is_in_no_grad) {
            *result = result.detach();
        }
        results
    }
}

/// One pass from all the outputs, each with its seed.
#[track_caller]
fn gradients(outputs: &[Tensor], seeds: &[Tensor], targets: &[Tensor]) -> Vec<Tensor> {
    let _scope = trace::allowing_zero_gradients();
    if let ([output], &[seed]) = (outputs, seeds) {
        return output.grad_with(targets, Grad::new().grad_outputs(seed));
    }
    let mut total = Tensor::full((), 0.0, DType::F64).requires_grad();
    for (&output, &seed) in outputs.iter().zip(seeds) {
        if (output.dtype(), output.shape()) != (seed.dtype(), seed.shape()) {
            trace::shape_mistake(format!("{seed:?} cannot be the tangent of {output:?}"));
        }
        total += (output * seed).sum(..).to(DType::F64);
    }
    total.grad(targets)
}

/// Tensors like this one, each with a 1 in one element, in row-major order.
#[track_caller]
fn units(like: Tensor) -> Vec<Tensor> {
    /// More would take minutes to compile.
    const MOST: usize = 1 << 13;
    let (count, mut units) = (like.numel(), Vec::new());
    if count > MOST {
        let why =
            format!("a Jacobian takes one pass for each of {count} elements; the limit is {MOST}");
        trace::shape_mistake(why);
        return Vec::new();
    }
    let positions = Tensor::arange(count).reshape(like.shape());
    for index in 0..count {
        units.push(positions.eq(index).to(like.dtype()));
    }
    units
}

/// Stacks the rows or the columns of a Jacobian.
#[track_caller]
fn assemble(pieces: &[Tensor], dim: i32, output: Tensor, input: Tensor) -> Tensor {
    let shape = [output.shape(), input.shape()].concat();
    match pieces {
        [] => Tensor::full(shape, 0.0, input.dtype()),
        _ => Tensor::stack(pieces, dim).reshape(shape),
    }
}
