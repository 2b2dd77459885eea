//! Normalising layers.

use super::module::layer;
use super::{is_training, part, scope};
use crate::trace::{Give, call};
use crate::{Init, Param, State, Tensor};

/// Normalises each channel, which is axis 1, over all the other axes. It serves for PyTorch's
/// `BatchNorm1d`, `2d` and `3d`.
///
/// It uses the batch's statistics and updates the running ones, except within
/// [`eval`](super::eval), where it uses the running ones.
#[derive(Clone, Debug)]
pub struct BatchNorm {
    /// The scale of each channel.
    pub weight: Param,
    /// The shift of each channel.
    pub bias: Param,
    /// The mean of each channel over recent batches.
    pub running_mean: State,
    /// The variance of each channel over recent batches.
    pub running_var: State,
    momentum: f64,
    eps: f64,
    name: String,
}

layer!(BatchNorm: weight, bias, running_mean, running_var);

impl BatchNorm {
    /// A layer for this many channels.
    #[track_caller]
    pub fn new(name: impl Into<String>, channels: usize) -> Self {
        let name = name.into();
        Self {
            weight: Param::new(part(&name, "weight"), [channels], Init::constant(1.0)),
            bias: Param::new(part(&name, "bias"), [channels], Init::constant(0.0)),
            running_mean: State::new(part(&name, "running_mean"), [channels], Init::constant(0.0)),
            running_var: State::new(part(&name, "running_var"), [channels], Init::constant(1.0)),
            momentum: 0.1,
            eps: 1e-5,
            name,
        }
    }

    /// The batch's share in the new running statistics. The default is 0.1.
    #[must_use]
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// What is added to the variance. The default is 1e-5.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Keeps the shape, which is `[batch, channels, ..]`.
    #[must_use]
    #[track_caller]
    pub fn forward(&self, x: Tensor) -> Tensor {
        let _scope = scope(&self.name);
        let (mean, var) = (&self.running_mean, &self.running_var);
        let keywords = vec![
            ("training", is_training().give()),
            ("momentum", self.momentum.give()),
            ("eps", self.eps.give()),
        ];
        call("batch_norm", &[&x, &mean, &var, &self.weight, &self.bias], keywords)
    }
}

/// Gives the last axes mean 0 and variance 1, then scales and shifts them.
#[derive(Clone, Debug)]
pub struct LayerNorm {
    /// The scale.
    pub weight: Param,
    /// The shift.
    pub bias: Option<Param>,
    eps: f64,
    name: String,
}

layer!(LayerNorm: weight, bias);

impl LayerNorm {
    /// A layer over last axes of this shape, such as `[width]`.
    #[track_caller]
    pub fn new(name: impl Into<String>, normalized_shape: impl AsRef<[usize]>) -> Self {
        let (name, shape) = (name.into(), normalized_shape.as_ref());
        let weight = Param::new(part(&name, "weight"), shape, Init::constant(1.0));
        let bias = Param::new(part(&name, "bias"), shape, Init::constant(0.0));
        Self { weight, bias: Some(bias), eps: 1e-5, name }
    }

    /// The same layer without a shift.
    #[must_use]
    pub fn no_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// What is added to the variance. The default is 1e-5.
    #[must_use]
    pub fn eps(self, eps: f64) -> Self {
        Self { eps, ..self }
    }

    /// Keeps the shape.
    #[must_use]
    #[track_caller]
    pub fn forward(&self, x: Tensor) -> Tensor {
        let _scope = scope(&self.name);
        let keywords = vec![("eps", self.eps.give())];
        call("layer_norm", &[&x, &self.weight.shape(), &self.weight, &self.bias], keywords)
    }
}
