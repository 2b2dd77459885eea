//! Optimizers, gradient clipping and learning-rate schedules.
//!
//! An optimizer is plain data, made outside any step. It runs inside the compiled step, and its
//! state belongs to the [`Model`](crate::Model), under the optimizer's name. Options and defaults
//! are those of `torch.optim`. Only [`Lbfgs`] runs outside the step.
//!
//! ```
//! use graphc::{nn, optim};
//!
//! let (body, head) = (nn::Mlp::new("body", [8, 16, 16]), nn::Linear::new("head", 16, 2));
//! let opt = optim::AdamW::new("opt", head.params()).lr(1e-3)
//!     .group(body.params()).lr(1e-4).weight_decay(0.0);
//! ```

mod algorithms;
mod lbfgs;
mod optimizer;
mod schedule;

pub use self::algorithms::{Adam, AdamW, RmsProp, Sgd};
pub use self::lbfgs::{Descent, Lbfgs};
pub use self::optimizer::Optimizer;
pub use self::schedule::Schedule;
use crate::trace::effect;
use crate::{Operand, Param, Tensor};

/// In a step: empties these parameters' accumulators.
#[track_caller]
pub fn zero_grad(params: impl AsRef<[Param]>) {
    effect("zero_grad", &[&params.as_ref()], Vec::new());
}

/// In a step: scales these parameters' accumulators so that their joint Euclidean norm is at most
/// `max_norm`, and gives the norm before.
#[track_caller]
pub fn clip_grad_norm(params: impl AsRef<[Param]>, max_norm: impl Operand) -> Tensor {
    effect("clip_grad_norm", &[&params.as_ref(), &max_norm], Vec::new())
}

/// In a step: clamps every element of these parameters' accumulators to `±clip_value`.
#[track_caller]
pub fn clip_grad_value(params: impl AsRef<[Param]>, clip_value: f64) {
    effect("clip_grad_value", &[&params.as_ref(), &clip_value], Vec::new());
}
