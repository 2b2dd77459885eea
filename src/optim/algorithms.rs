//! The four algorithms and their options.

use super::Optimizer;
use crate::Param;
use crate::trace::Give;

macro_rules! algorithms {
    ($(
        $(#[$doc:meta])*
        $name:ident = $algorithm:literal, lr = $lr:literal {
            $($(#[$option_doc:meta])* $option:ident: $ty:ty,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $name(Optimizer);

        impl $name {
            /// An optimizer of these parameters, with the default options.
            #[track_caller]
            pub fn new(name: impl Into<String>, params: impl Into<Vec<Param>>) -> Self {
                Self(Optimizer::new(name.into(), $algorithm, params.into(), $lr))
            }

            /// Adds a group of parameters. It starts with the first group's options, and the
            /// options that follow change only this group.
            pub fn group(mut self, params: impl Into<Vec<Param>>) -> Self {
                self.0.add_group(params.into());
                self
            }

            #[doc = concat!("The learning rate to start with. The default is ", $lr, ".")]
            pub fn lr(mut self, lr: f64) -> Self {
                self.0.set_lr(lr);
                self
            }

            $(
                $(#[$option_doc])*
                pub fn $option(mut self, $option: $ty) -> Self {
                    self.0.set_option(stringify!($option), $option.give());
                    self
                }
            )*

            /// Whether to climb the gradient instead of descending it.
            pub fn maximize(mut self, maximize: bool) -> Self {
                self.0.set_option("maximize", maximize.give());
                self
            }
        }

        impl std::ops::Deref for $name {
            type Target = Optimizer;

            fn deref(&self) -> &Optimizer {
                &self.0
            }
        }

        impl From<$name> for Optimizer {
            fn from(optimizer: $name) -> Self {
                optimizer.0
            }
        }
    )*};
}

algorithms! {
    /// Stochastic gradient descent, with momentum if asked.
    Sgd = "sgd", lr = 1e-3 {
        /// How much of the last update is kept. The default is 0.
        momentum: f64,
        /// How much of the gradient is left out of the momentum. The default is 0.
        dampening: f64,
        /// The multiple of the parameter that is added to its gradient. The default is 0.
        weight_decay: f64,
        /// Whether the momentum is Nesterov's.
        nesterov: bool,
    }

    /// Adam.
    Adam = "adam", lr = 1e-3 {
        /// The decay of the gradient's mean and of its square's. The default is `(0.9, 0.999)`.
        betas: (f64, f64),
        /// Added to the denominator. The default is 1e-8.
        eps: f64,
        /// The multiple of the parameter that is added to its gradient. The default is 0.
        weight_decay: f64,
        /// Whether to divide by the greatest mean square so far.
        amsgrad: bool,
    }

    /// Adam with weight decay that bypasses the gradient's averages.
    AdamW = "adamw", lr = 1e-3 {
        /// The decay of the gradient's mean and of its square's. The default is `(0.9, 0.999)`.
        betas: (f64, f64),
        /// Added to the denominator. The default is 1e-8.
        eps: f64,
        /// Each step shrinks a parameter by this times the learning rate. The default is 0.01.
        weight_decay: f64,
        /// Whether to divide by the greatest mean square so far.
        amsgrad: bool,
    }

    /// RMSprop.
    RmsProp = "rmsprop", lr = 1e-2 {
        /// The decay of the gradient's mean square. The default is 0.99.
        alpha: f64,
        /// Added to the denominator. The default is 1e-8.
        eps: f64,
        /// The multiple of the parameter that is added to its gradient. The default is 0.
        weight_decay: f64,
        /// How much of the last update is kept. The default is 0.
        momentum: f64,
        /// Whether to divide by the gradient's deviation instead of its root mean square.
        centered: bool,
    }
}
