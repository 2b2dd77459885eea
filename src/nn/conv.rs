//! Convolutional layers.

use super::module::layer;
use super::{fan_in_param, part, scope};
use crate::options::Conv;
use crate::trace::call;
use crate::{Init, Pair, Param, Tensor};

macro_rules! convolution {
    ($(#[$doc:meta])* $layer:ident, $operation:literal, $weight_doc:literal, $axes:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $layer {
            #[doc = $weight_doc]
            pub weight: Param,
            /// `[out_channels]`
            pub bias: Option<Param>,
            channels: [usize; 2],
            options: Conv,
            name: String,
        }

        layer!($layer: weight, bias);

        impl $layer {
            /// A layer with a bias, stride 1 and no padding.
            #[track_caller]
            pub fn new(
                name: impl Into<String>,
                in_channels: usize,
                out_channels: usize,
                kernel_size: impl Pair,
            ) -> Self {
                let name = name.into();
                let channels = $axes(in_channels, out_channels);
                let [rows, columns] = kernel_size.pair();
                let shape = [channels[0], channels[1], rows, columns];
                let weight = fan_in_param(part(&name, "weight"), shape, fan_in(&shape));
                let bias = fan_in_param(part(&name, "bias"), [out_channels], fan_in(&shape));
                Self { weight, bias: Some(bias), channels, options: Conv::new(), name }
            }

            /// The same layer without a bias.
            #[must_use]
            pub fn no_bias(self) -> Self {
                Self { bias: None, ..self }
            }

            /// See [`Conv::stride`].
            #[must_use]
            pub fn stride(self, stride: impl Pair) -> Self {
                Self { options: self.options.stride(stride), ..self }
            }

            /// See [`Conv::padding`].
            #[must_use]
            pub fn padding(self, padding: impl Pair) -> Self {
                Self { options: self.options.padding(padding), ..self }
            }

            /// See [`Conv::dilation`].
            #[must_use]
            pub fn dilation(self, dilation: impl Pair) -> Self {
                Self { options: self.options.dilation(dilation), ..self }
            }

            /// See [`Conv::groups`]. It changes the weight's shape, and so sets the initial values anew.
            #[must_use]
            pub fn groups(self, groups: usize) -> Self {
                let mut shape = self.weight.shape().to_vec();
                shape[1] = self.channels[1].div_ceil(groups.max(1));
                let init = Init::fan_in(fan_in(&shape));
                Self {
                    weight: self.weight.with_shape(&shape).with_init(init.clone()),
                    bias: self.bias.map(|bias| bias.with_init(init)),
                    options: self.options.groups(groups),
                    ..self
                }
            }

            /// From `[batch, in_channels, height, width]` to `[batch, out_channels, .., ..]`.
            #[must_use]
            #[track_caller]
            pub fn forward(&self, x: Tensor) -> Tensor {
                let _scope = scope(&self.name);
                call($operation, &[&x, &self.weight, &self.bias], self.options.0.clone())
            }
        }
    };
}

/// PyTorch counts every axis but the first, for a transposed convolution too.
fn fan_in(weight: &[usize]) -> usize {
    weight[1..].iter().fold(1, |count, &length| length.saturating_mul(count))
}

convolution!(
    /// A convolution over images: `Conv2d::new("conv", 3, 16, 3).padding(1)`.
    Conv2d,
    "conv2d",
    "`[out_channels, in_channels / groups, rows, columns]`",
    |inputs, outputs| [outputs, inputs]
);

convolution!(
    /// A transposed convolution, which enlarges an image by its stride.
    ConvTranspose2d,
    "conv_transpose2d",
    "`[in_channels, out_channels / groups, rows, columns]`",
    |inputs, outputs| [inputs, outputs]
);

impl ConvTranspose2d {
    /// See [`Conv::output_padding`].
    #[must_use]
    pub fn output_padding(self, output_padding: impl Pair) -> Self {
        Self { options: self.options.output_padding(output_padding), ..self }
    }
}
