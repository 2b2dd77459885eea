//! Finding the variables of a model.

use crate::{Param, State};

/// Something that has variables: a layer, a network of your own, or a single variable.
///
/// Derive it, or list its [parts](Self::parts) by hand, and it can be given to an optimizer and loaded from PyTorch's weights. Its
/// `forward` is an ordinary method with whatever arguments it needs.
///
/// ```
/// use graphc::{Tensor, nn};
///
/// #[derive(nn::Module)]
/// struct Residual {
///     name: String,
///     norm: nn::LayerNorm,
///     fc: nn::Linear,
/// }
///
/// impl Residual {
///     fn new(name: &str, width: usize) -> Self {
///         let norm = nn::LayerNorm::new(format!("{name}.norm"), [width]);
///         let fc = nn::Linear::new(format!("{name}.fc"), width, width);
///         Self { name: name.to_owned(), norm, fc }
///     }
///
///     fn forward(&self, x: Tensor) -> Tensor {
///         let _scope = nn::scope(&self.name); // diagnostics then say which block it was
///         x + self.fc.forward(self.norm.forward(x)).relu()
///     }
/// }
///
/// assert_eq!(nn::Module::params(&Residual::new("block", 8))[2].name(), "block.fc.weight");
/// ```
///
/// A field that is neither a module nor a number, a `bool` or a string needs `#[module(skip)]`:
///
/// ```compile_fail,E0277
/// struct Head(graphc::nn::Linear);
///
/// #[derive(graphc::nn::Module)]
/// struct Net {
///     head: Head, // its parameters would never be trained
/// }
/// ```
pub trait Module {
    /// The modules and variables that it holds directly.
    fn parts(&self) -> Vec<&dyn Module>;

    /// Every parameter in it, in order. One that several parts share is listed once.
    fn params(&self) -> Vec<Param> {
        once_each(self.parts().into_iter().flat_map(Module::params), Param::name)
    }

    /// Every state in it, which PyTorch calls its buffers.
    fn states(&self) -> Vec<State> {
        once_each(self.parts().into_iter().flat_map(Module::states), State::name)
    }
}

fn once_each<T>(all: impl Iterator<Item = T>, name: fn(&T) -> &str) -> Vec<T> {
    let mut seen = std::collections::HashSet::new();
    all.filter(|variable| seen.insert(name(variable).to_owned())).collect()
}

impl Module for Param {
    fn parts(&self) -> Vec<&dyn Module> {
        Vec::new()
    }

    fn params(&self) -> Vec<Param> {
        vec![self.clone()]
    }
}

impl Module for State {
    fn parts(&self) -> Vec<&dyn Module> {
        Vec::new()
    }

    fn states(&self) -> Vec<State> {
        vec![self.clone()]
    }
}

impl<M: Module> Module for Option<M> {
    fn parts(&self) -> Vec<&dyn Module> {
        each(self.as_slice())
    }
}

impl<M: Module> Module for Vec<M> {
    fn parts(&self) -> Vec<&dyn Module> {
        each(self)
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn parts(&self) -> Vec<&dyn Module> {
        each(self)
    }
}

macro_rules! tuples {
    ($(($($ty:ident $index:tt),+))*) => {$(
        impl<$($ty: Module),+> Module for ($($ty,)+) {
            fn parts(&self) -> Vec<&dyn Module> {
                vec![$(&self.$index),+]
            }
        }
    )*};
}
for_tuples!(tuples);

fn each<M: Module>(modules: &[M]) -> Vec<&dyn Module> {
    modules.iter().map(|module| module as &dyn Module).collect()
}

/// Implements [`Module`] for a layer with these fields, and gives it the methods that all layers have.
macro_rules! layer {
    ($layer:ident: $($field:ident),*) => {
        impl $crate::nn::Module for $layer {
            fn parts(&self) -> Vec<&dyn $crate::nn::Module> {
                vec![$(&self.$field),*]
            }
        }

        impl $layer {
            /// Its parameters, as [`Module::params`](crate::nn::Module::params) gives them.
            pub fn params(&self) -> Vec<$crate::Param> {
                $crate::nn::Module::params(self)
            }

            /// The same layer with variables of another element type than `f32`.
            #[must_use]
            pub fn with_dtype(self, dtype: $crate::DType) -> Self {
                $crate::nn::module::Retype::retype(self, dtype)
            }
        }

        impl $crate::nn::module::Retype for $layer {
            fn retype(mut self, dtype: $crate::DType) -> Self {
                $(self.$field = self.$field.retype(dtype);)*
                self
            }
        }
    };
}
pub(super) use layer;

pub(super) trait Retype {
    fn retype(self, dtype: crate::DType) -> Self;
}

impl Retype for Param {
    fn retype(self, dtype: crate::DType) -> Self {
        self.with_dtype(dtype)
    }
}

impl Retype for State {
    fn retype(self, dtype: crate::DType) -> Self {
        self.with_dtype(dtype)
    }
}

impl<T: Retype> Retype for Option<T> {
    fn retype(self, dtype: crate::DType) -> Self {
        self.map(|part| part.retype(dtype))
    }
}

impl<T: Retype> Retype for Vec<T> {
    fn retype(self, dtype: crate::DType) -> Self {
        self.into_iter().map(|part| part.retype(dtype)).collect()
    }
}
