//! Probability distributions inside a step, with the names and values of `torch.distributions`.
//!
//! Parameters are tensors or numbers, and broadcast. `sample` draws afresh in each run, and has no
//! history; `rsample` lets the gradient through to the parameters. For several draws, `expand` the
//! distribution first. Parameters are not checked, as under PyTorch's `validate_args=False`.
//!
//! ```
//! use graphc::Tensor;
//! use graphc::distributions::{Categorical, Normal};
//!
//! /// A variational autoencoder's code, and its divergence from the prior.
//! fn encode(mean: Tensor, log_scale: Tensor) -> (Tensor, Tensor) {
//!     let posterior = Normal::new(mean, log_scale.exp());
//!     (posterior.rsample(), posterior.kl_divergence(Normal::new(0.0, 1.0)).sum(-1))
//! }
//!
//! /// The loss of a policy gradient, with a bonus for entropy.
//! fn reinforce(logits: Tensor, actions: Tensor, returns: Tensor) -> Tensor {
//!     let policy = Categorical::from_logits(logits);
//!     -(policy.log_prob(actions) * returns + 0.01 * policy.entropy()).mean(..)
//! }
//! ```

/// Defines a distribution's struct, whose fields have its shape, and its methods. Within these each
/// parameter is in scope by its name, so that a formula reads as in a textbook.
macro_rules! distribution {
    (
        $(#[$doc:meta])*
        $name:ident $fields:tt
        $($(#[$method_doc:meta])* fn $method:ident($($argument:ident: $ty:ty),*) $body:block)*
    ) => {
        distribution!(@define $(#[$doc])* $name $fields);

        impl $name {$(
            $(#[$method_doc])*
            #[must_use]
            #[track_caller]
            pub fn $method(self $(, $argument: $ty)*) -> Tensor {
                #[allow(unused_variables)]
                let distribution!(@pattern $fields) = self;
                $(let $argument = $crate::distributions::Like::like($argument, self.dtype());)*
                $body
            }
        )*}
    };
    (@pattern { $($(#[$doc:meta])* $field:ident),* }) => { Self { $($field),* } };
    (@define $(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* pub $field: Tensor,)*
        }

        impl $name {
            /// The same distribution with its parameters broadcast to a shape.
            #[must_use]
            #[track_caller]
            pub fn expand(self, shape: impl $crate::Ints) -> Self {
                Self { $($field: $crate::trace::call("expand", &[&self.$field, &shape], Vec::new())),* }
            }

            fn dtype(self) -> $crate::DType {
                [$(self.$field),*][0].dtype()
            }
        }

        impl $crate::distributions::Like for $name {
            #[track_caller]
            fn like(self, dtype: $crate::DType) -> Self {
                Self { $($field: $crate::distributions::Like::like(self.$field, dtype)),* }
            }
        }
    };
}

/// Defines `new`, from tensors or numbers.
macro_rules! constructors {
    ($($name:ident($($field:ident),*);)*) => {$(
        impl $name {
            /// From tensors or numbers, which broadcast. Numbers alone make it `f32`.
            #[must_use]
            #[track_caller]
            pub fn new($($field: impl $crate::Operand),*) -> Self {
                let given = [$($crate::trace::Give::give(&$field)),*];
                let [$($field),*] = $crate::distributions::broadcast(given);
                Self { $($field),* }
            }
        }
    )*};
}

mod continuous;
mod discrete;
mod gamma;

pub use self::continuous::{Exponential, Gumbel, Laplace, LogNormal, Normal, Uniform};
pub use self::discrete::{Bernoulli, Categorical};
pub use self::gamma::{Beta, Dirichlet, Gamma};
use crate::trace::{Give, Given, call};
use crate::{DType, Tensor};

/// An argument takes the element type of the distribution, so that a prior made of numbers suits `f64`.
trait Like {
    #[track_caller]
    fn like(self, dtype: DType) -> Self;
}

impl Like for Tensor {
    fn like(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.to(dtype) }
    }
}

/// Parameters as tensors of one shape.
#[track_caller]
fn broadcast<const N: usize>(given: [Given; N]) -> [Tensor; N] {
    let tensors = given.iter().filter_map(|given| match given {
        Given::Tensor(tensor) => Some(*tensor),
        _ => None,
    });
    let tensors: Vec<_> = tensors.collect();
    let dtype = tensors.first().map(|first| first.dtype()).filter(|dtype| dtype.to_ir().is_float());
    let mut zeros = Tensor::full((), 0.0, dtype.unwrap_or(DType::F32));
    for tensor in tensors {
        zeros += tensor.zeros_like().like(zeros.dtype());
    }
    let mut parameters = [zeros; N];
    for (parameter, given) in parameters.iter_mut().zip(given) {
        *parameter = match given {
            Given::Tensor(tensor) if tensor.shape() == zeros.shape() => tensor.like(zeros.dtype()),
            Given::Tensor(tensor) => tensor.like(zeros.dtype()).expand(zeros.shape()),
            number => {
                call("full", &[&zeros.shape(), &number], vec![("dtype", zeros.dtype().give())])
            }
        };
    }
    parameters
}

/// The gap between 1 and the next number, and the least normal number.
fn limits(dtype: DType) -> (f64, f64) {
    match dtype {
        DType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE),
    }
}

/// Uniform draws that are neither 0 nor 1.
#[track_caller]
fn open_uniform(like: Tensor) -> Tensor {
    like.rand_like().clamp_min(limits(like.dtype()).0 / 4.0)
}

/// `x * log(y)`, which is 0 where both are, and then has no NaN in its gradient either.
#[track_caller]
fn xlogy(x: Tensor, y: Tensor) -> Tensor {
    x * (x.eq(0) & y.eq(0)).if_else(1.0, y).log()
}
