//! Differentiation.

use super::{Targets, Tensor};
use crate::options::{Backward, Grad};
use crate::trace::{Give, call, call_for, effect, whole_param};

operations! {
    /// The same value without its history, so that no gradient flows through it.
    fn detach();
    /// The same value with a history, so that [`grad`](Self::grad) can aim at it. A step's
    /// arguments have none until they are given one.
    fn requires_grad();
}

impl Tensor {
    /// Adds the gradient of this loss to the accumulator of each parameter that it depends on.
    ///
    /// Any number of passes may share a forward computation. What they need is kept until the last
    /// of them has used it, and a gradient that nothing reads is never computed.
    #[track_caller]
    pub fn backward(self) {
        self.backward_with(Backward::new());
    }

    /// [`backward`](Self::backward) with options.
    #[track_caller]
    pub fn backward_with(self, options: Backward) {
        effect("backward", &[&self], options.0);
    }

    /// The gradient of this scalar with respect to each target, touching no accumulator.
    ///
    /// The results can be differentiated again, to any order. The target `param.get()` stands for
    /// the parameter, wherever the step has used it.
    ///
    /// ```
    /// # use graphc::{Model, Tensor};
    /// let mut model = Model::builder();
    /// let curvature = model.step(|x: Tensor| {
    ///     let x = x.requires_grad();
    ///     x.pow(3).grad(x).grad(x)
    /// });
    /// assert_eq!(model.build()?.run(curvature, 2.0)?.scalar::<f64>(), 12.0);
    /// # Ok::<(), graphc::Error>(())
    /// ```
    #[must_use]
    #[track_caller]
    pub fn grad<T: Targets>(self, targets: T) -> T::Gradients {
        self.grad_with(targets, Grad::new())
    }

    /// [`grad`](Self::grad) with options.
    #[must_use]
    #[track_caller]
    pub fn grad_with<T: Targets>(self, targets: T, options: Grad) -> T::Gradients {
        // A gradient for one read of a parameter would miss its other uses, such as a layer's own.
        let targets: Vec<_> = targets.tensors().iter().copied().map(whole_param).collect();
        T::pack(call_for(targets.len(), "grad", &[&self, &targets], options.0))
    }

    /// The same value with a derivative of your own.
    ///
    /// `derivative` takes the gradient of the result and gives that of each of `inputs`. It is
    /// written in ordinary operations, so it can be differentiated in turn.
    ///
    /// ```
    /// # use graphc::Tensor;
    /// /// Rounds, and lets the gradient through as if it had not.
    /// fn straight_through(x: Tensor) -> Tensor {
    ///     x.round().with_gradient(x, |gradient| gradient)
    /// }
    /// ```
    #[must_use]
    #[track_caller]
    pub fn with_gradient<T: Targets>(
        self,
        inputs: T,
        derivative: impl FnOnce(Tensor) -> T::Gradients,
    ) -> Tensor {
        let upstream = call("upstream_gradient", &[&self], Vec::new());
        let gradients = T::unpack(derivative(upstream)).give();
        call("with_gradient", &[&self, &upstream, &inputs.tensors(), &gradients], Vec::new())
    }
}
