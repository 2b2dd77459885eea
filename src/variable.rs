//! Parameters and states: what lasts from one run of a step to the next.

use std::sync::Arc;

use graphc_ir::program::{self, DeclKind, Declaration};
use graphc_ir::{self as ir, Scalar};

use crate::trace::{self, effect};
use crate::{Argument, DType, Data, Tensor};

/// How a variable gets its first value, which depends only on this, the model's seed and the
/// variable's name.
#[derive(Clone, Debug)]
pub struct Init(program::Init);

impl Init {
    /// Uniform from `low` to `high`.
    pub fn uniform(low: f64, high: f64) -> Self {
        Self(program::Init::Uniform { low, high })
    }

    /// Normal, with this mean and standard deviation.
    pub fn normal(mean: f64, std: f64) -> Self {
        Self(program::Init::Normal { mean, std })
    }

    /// Whole numbers from `low` up to but not including `high`.
    pub fn randint(low: i64, high: i64) -> Self {
        Self(program::Init::Randint { low, high })
    }

    /// Uniform, with the variance `2 gain² / (fan_in + fan_out)`, as `torch.nn.init.xavier_uniform_`.
    /// The variable needs two or more axes.
    #[doc(alias = "glorot")]
    pub fn xavier_uniform(gain: f64) -> Self {
        Self(program::Init::XavierUniform { gain })
    }

    /// Normal, with the variance of [`xavier_uniform`](Self::xavier_uniform).
    pub fn xavier_normal(gain: f64) -> Self {
        Self(program::Init::XavierNormal { gain })
    }

    /// `gain` times a random matrix whose rows, or columns if they are fewer, are orthonormal, as
    /// `torch.nn.init.orthogonal_`. The axes after the first count as one. It may take as much work
    /// as a square of 4,096, and no more.
    pub fn orthogonal(gain: f64) -> Self {
        Self(program::Init::Orthogonal { gain })
    }

    /// One number in every element.
    pub fn constant(value: f64) -> Self {
        Self(program::Init::Constant(Scalar::F64(value)))
    }

    /// A copy of an array, which must have the variable's shape.
    pub fn values(values: impl Argument) -> Self {
        Self(program::Init::Values(values.view(&mut Data::empty()).to_ir().into()))
    }

    /// PyTorch's usual choice: uniform within one over the root of how many inputs an output has.
    pub(crate) fn fan_in(inputs: usize) -> Self {
        let bound = if inputs == 0 { 0.0 } else { (inputs as f64).sqrt().recip() };
        Self::uniform(-bound, bound)
    }
}

/// What [`Param`] and [`State`] have in common. Clones stand for the same variable.
#[derive(Clone, Debug)]
pub struct Variable(pub(crate) Arc<Declaration>);

impl Variable {
    #[track_caller]
    fn new(kind: DeclKind, name: String, shape: &[usize], init: Init) -> Self {
        Self(Arc::new(Declaration {
            name: name.into(),
            kind,
            ty: ir::TensorType::new(ir::DType::F32, shape),
            requires_grad: kind == DeclKind::Param,
            init: Some(init.0),
            span: trace::caller(),
        }))
    }

    fn changed(mut self, change: impl FnOnce(&mut Declaration)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// The declaration, with given numbers converted to the element type that it ended up with.
    pub(crate) fn declaration(&self) -> Declaration {
        let mut declaration = Declaration::clone(&self.0);
        let dtype = declaration.ty.dtype;
        match &mut declaration.init {
            Some(program::Init::Constant(value)) if value.dtype() != dtype => {
                *value = Scalar::from_f64(dtype, value.to_f64());
            }
            Some(program::Init::Values(data)) if data.ty().dtype != dtype => {
                let converted = Data::converted(Data::from_ir(data).view(), DType::from_ir(dtype));
                *data = converted.view().to_ir().into();
            }
            _ => {}
        }
        declaration
    }
}

macro_rules! variable {
    ($(#[$doc:meta])* $variable:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $variable(pub(crate) Variable);

        impl $variable {
            /// Describes a variable of type `f32`. Its name is made of letters, digits, `_` and `.`.
            #[track_caller]
            pub fn new(name: impl Into<String>, shape: impl AsRef<[usize]>, init: Init) -> Self {
                Self(Variable::new(DeclKind::$variable, name.into(), shape.as_ref(), init))
            }

            /// The same variable with another element type.
            #[must_use]
            pub fn with_dtype(self, dtype: DType) -> Self {
                Self(self.0.changed(|declaration| declaration.ty.dtype = dtype.to_ir()))
            }

            /// The same variable with another first value. Change it before anything takes a
            /// clone, as an optimizer does.
            #[must_use]
            pub fn with_init(self, init: Init) -> Self {
                Self(self.0.changed(|declaration| declaration.init = Some(init.0)))
            }

            /// Its name in diagnostics and checkpoints.
            pub fn name(&self) -> &str {
                &self.0.0.name
            }

            /// The type of its elements.
            pub fn dtype(&self) -> DType {
                DType::from_ir(self.0.0.ty.dtype)
            }

            /// The length of each axis.
            pub fn shape(&self) -> &[usize] {
                &self.0.0.ty.shape
            }

            /// In a step: what it holds at this line. No later update changes the result.
            #[must_use]
            #[track_caller]
            pub fn get(&self) -> Tensor {
                trace::read(&self.0)
            }
        }
    };
}

variable!(
    /// A tensor that is trained. It has an accumulator, which [`Tensor::backward`] adds to.
    ///
    /// This is only its description, made outside any step; a [`Model`](crate::Model) holds its
    /// numbers. Clones stand for the same parameter, which is how weights are tied.
    Param
);

variable!(
    /// A tensor that lasts from one run to the next and is not trained: running statistics, a
    /// target network, or a number that [`Model::set`](crate::Model::set) changes between runs.
    ///
    /// This is only its description, made outside any step; a [`Model`](crate::Model) holds its
    /// numbers. Clones stand for the same state.
    State
);

impl Param {
    /// In a step: overwrites it, outside any gradient.
    #[track_caller]
    pub fn assign(&self, value: Tensor) {
        effect("assign", &[self, &value], Vec::new());
    }

    /// In a step: what its accumulator holds, or zeros. The result has no history.
    #[must_use]
    #[track_caller]
    pub fn grad(&self) -> Tensor {
        effect("grad_of", &[self], Vec::new())
    }

    /// In a step: overwrites its accumulator.
    #[track_caller]
    pub fn set_grad(&self, gradient: Tensor) {
        effect("set_grad", &[self, &gradient], Vec::new());
    }

    pub(crate) fn with_shape(self, shape: &[usize]) -> Self {
        Self(self.0.changed(|declaration| declaration.ty.shape = shape.into()))
    }
}

impl State {
    /// The same state, made something that [`Tensor::grad`] can aim at.
    #[must_use]
    pub fn requires_grad(self) -> Self {
        Self(self.0.changed(|declaration| declaration.requires_grad = true))
    }

    /// In a step: later reads, in this run and the next, see `value`, history included.
    ///
    /// A gradient cannot flow into an earlier run, so this usually takes a
    /// [detached](Tensor::detach) value.
    #[track_caller]
    pub fn assign(&self, value: Tensor) {
        effect("assign", &[&self, &value], Vec::new());
    }
}
