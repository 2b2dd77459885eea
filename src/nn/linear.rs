//! Dense layers.

use super::module::layer;
use super::{fan_in_param, part, scope};
use crate::trace::call;
use crate::{Param, Tensor};

/// `x @ weight.T + bias`, over the last axis.
#[derive(Clone, Debug)]
pub struct Linear {
    /// `[out_features, in_features]`
    pub weight: Param,
    /// `[out_features]`
    pub bias: Option<Param>,
    name: String,
}

layer!(Linear: weight, bias);

impl Linear {
    /// A layer with a bias.
    #[track_caller]
    pub fn new(name: impl Into<String>, in_features: usize, out_features: usize) -> Self {
        let name = name.into();
        let weight = fan_in_param(part(&name, "weight"), [out_features, in_features], in_features);
        let bias = fan_in_param(part(&name, "bias"), [out_features], in_features);
        Self { weight, bias: Some(bias), name }
    }

    /// The same layer without a bias.
    #[must_use]
    pub fn no_bias(self) -> Self {
        Self { bias: None, ..self }
    }

    /// From `[.., in_features]` to `[.., out_features]`.
    #[must_use]
    #[track_caller]
    pub fn forward(&self, x: Tensor) -> Tensor {
        let _scope = scope(&self.name);
        call("linear", &[&x, &self.weight, &self.bias], Vec::new())
    }
}

/// Dense layers with an activation between them, and none after the last.
///
/// They are numbered as in PyTorch's `Sequential(Linear, ReLU, Linear, ..)`: `net.0`, `net.2`.
#[derive(Clone, Debug)]
pub struct Mlp {
    /// The layers, first to last.
    pub layers: Vec<Linear>,
    activation: Option<fn(Tensor) -> Tensor>,
    name: String,
}

layer!(Mlp: layers);

impl Mlp {
    /// `sizes` are those of the input, of each hidden layer and of the output. The activation is
    /// [`relu`](Tensor::relu).
    #[track_caller]
    pub fn new(name: impl Into<String>, sizes: impl AsRef<[usize]>) -> Self {
        let name = name.into();
        let mut layers = Vec::new();
        for (index, pair) in sizes.as_ref().windows(2).enumerate() {
            layers.push(Linear::new(part(&name, 2 * index), pair[0], pair[1]));
        }
        Self { layers, activation: None, name }
    }

    /// The same network with another activation: `.activation(|x| x.tanh())`.
    #[must_use]
    pub fn activation(self, activation: fn(Tensor) -> Tensor) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// From the first size to the last, over the last axis.
    #[must_use]
    #[track_caller]
    pub fn forward(&self, mut x: Tensor) -> Tensor {
        let _scope = scope(&self.name);
        for (index, layer) in self.layers.iter().enumerate() {
            x = layer.forward(match self.activation {
                _ if index == 0 => x,
                Some(activation) => activation(x),
                // Called directly, so that it has the caller's line.
                None => x.relu(),
            });
        }
        x
    }
}
