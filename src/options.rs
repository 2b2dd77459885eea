//! The keyword arguments of operations that have many.
//!
//! Each starts with PyTorch's defaults: `Conv::new().stride(2).padding(1)`. An option that an
//! operation does not have is an error at the caller's line.

use crate::trace::{Give, Keywords};
use crate::{Operand, Param, Spatial, Tensor};

macro_rules! options {
    ($(
        $(#[$doc:meta])*
        $name:ident { $($(#[$option_doc:meta])* $option:ident: $ty:ty,)* }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default)]
        #[must_use]
        pub struct $name(pub(crate) Keywords);

        impl $name {
            /// The defaults.
            pub fn new() -> Self {
                Self::default()
            }

            $(
                $(#[$option_doc])*
                pub fn $option(mut self, $option: $ty) -> Self {
                    self.0.retain(|(keyword, _)| *keyword != stringify!($option));
                    self.0.push((stringify!($option), $option.give()));
                    self
                }
            )*
        }
    )*};
}

options! {
    /// For [`Tensor::conv2d`] and the other convolutions.
    Conv {
        /// The distance between windows. The default is 1.
        stride: impl Spatial,
        /// Zeros on each side of the image. The default is 0.
        padding: impl Spatial,
        /// The distance between a window's taps. The default is 1.
        dilation: impl Spatial,
        /// How many independent groups the channels fall into. The default is 1.
        groups: usize,
        /// Extra rows and columns at the far end of a transposed convolution's result.
        output_padding: impl Spatial,
    }

    /// For [`scan_with`](crate::scan_with).
    Scan {
        /// How many rounds run. A number is needed only where there are no `xs`. An `i64` tensor with
        /// no axes may differ from run to run: the rounds after it are skipped, and their
        /// outputs are zeros.
        length: impl Operand,
        /// The most that a `length` tensor may be. It is needed only where there are no `xs`.
        max_length: usize,
        /// Whether the rounds go from the last row to the first. Each output stays in the row of its
        /// input. The default is `false`.
        reverse: bool,
    }

    /// For [`Tensor::max_pool2d_with`] and the other pools.
    Pool {
        /// The distance between windows. The default is the window's size.
        stride: impl Spatial,
        /// Padding on each side of the image. The default is 0.
        padding: impl Spatial,
        /// The distance between the taps of a maximum's window. The default is 1.
        dilation: impl Spatial,
        /// Whether a last window may hang over the edge. The default is `false`.
        ceil_mode: bool,
        /// Whether an average counts the padding. The default is `true`.
        count_include_pad: bool,
        /// What an average divides by, in place of the window's size.
        divisor_override: usize,
    }

    /// For [`Tensor::grid_sample`].
    GridSample {
        /// How the pixels around a point are blended. The default is linearly.
        mode: Sampling,
        /// What lies outside the image. The default is zeros.
        padding_mode: Outside,
        /// Whether -1 and 1 are the centres of the outermost pixels. The default is `false`, for
        /// their edges.
        align_corners: bool,
    }

    /// For [`Tensor::scaled_dot_product_attention`].
    Attention {
        /// `bool`, true where a query may attend to a key; or floats, added to the scores.
        attn_mask: Tensor,
        /// The chance that a weight is dropped. The default is 0.
        dropout_p: f64,
        /// Whether a query sees no later key. The default is `false`.
        is_causal: bool,
        /// What the scores are multiplied by. The default is one over the root of a query's size.
        scale: f64,
    }

    /// For [`Tensor::cross_entropy_with`] and the other losses.
    Loss {
        /// How the losses of the elements are combined. The default is their mean.
        reduction: Reduction,
        /// A weight for each class, or in a binary loss for each element.
        weight: Tensor,
        /// The class that counts for nothing. The default is -100.
        ignore_index: i64,
        /// The share of a cross entropy's target that is spread over all classes.
        label_smoothing: f64,
        /// The weight of positive examples in a binary loss with logits.
        pos_weight: Tensor,
        /// Where a smooth L1 loss turns from a square to a line. The default is 1.
        beta: f64,
        /// Where a Huber loss turns from a square to a line. The default is 1.
        delta: f64,
    }

    /// For [`Tensor::batch_norm`].
    BatchNorm {
        /// A scale for each channel.
        weight: Tensor,
        /// A shift for each channel.
        bias: Tensor,
        /// Whether to use the batch's statistics and update the running ones. The default is `false`.
        training: bool,
        /// The batch's share in the new running statistics. The default is 0.1.
        momentum: f64,
        /// Added to the variance. The default is 1e-5.
        eps: f64,
    }

    /// For [`Tensor::layer_norm`], [`Tensor::rms_norm`] and [`Tensor::group_norm`].
    Norm {
        /// The scale.
        weight: Tensor,
        /// The shift.
        bias: Tensor,
        /// Added to the variance. The default is 1e-5, and the type's epsilon for `rms_norm`.
        eps: f64,
    }

    /// For [`Tensor::backward_with`].
    Backward {
        /// The gradient of the tensor itself, which is needed unless it has one element.
        gradient: Tensor,
        /// The only parameters that get a gradient.
        inputs: &[Param],
        /// Never needed. `false` is a promise, which graphc checks, that no later pass needs what
        /// this one used.
        retain_graph: bool,
    }

    /// For [`Tensor::grad_with`].
    Grad {
        /// The gradient of the tensor itself, which is needed unless it has one element.
        grad_outputs: Tensor,
        /// As [`Backward::retain_graph`].
        retain_graph: bool,
    }
}

/// Defines enums whose variants stand for the strings that PyTorch takes.
macro_rules! choices {
    ($(
        $(#[$doc:meta])*
        $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl Give for $name {
            fn give(&self) -> crate::trace::Given {
                match self {
                    $(Self::$variant => $text.give(),)*
                }
            }
        }
    )*};
}

choices! {
    /// How a loss combines the losses of its elements.
    Reduction {
        /// Not at all.
        None = "none",
        /// Their mean.
        Mean = "mean",
        /// Their sum.
        Sum = "sum",
    }

    /// What [`Tensor::pad_mode`] puts beyond an edge.
    PadMode {
        /// The elements before the edge, mirrored in it.
        Reflect = "reflect",
        /// The element at the edge.
        Replicate = "replicate",
        /// The elements at the other end.
        Circular = "circular",
    }

    /// How [`Tensor::scatter_reduce`] combines the elements for one position.
    Combine {
        /// Their sum.
        Sum = "sum",
        /// Their product.
        Prod = "prod",
        /// Their mean.
        Mean = "mean",
        /// The greatest. A tie splits the gradient evenly.
        Amax = "amax",
        /// The least. A tie splits the gradient evenly.
        Amin = "amin",
    }

    /// How [`Tensor::grid_sample`] blends the pixels around a point.
    Sampling {
        /// Linearly along each axis.
        Bilinear = "bilinear",
        /// Not at all: it takes the nearest.
        Nearest = "nearest",
        /// By a cubic along each axis.
        Bicubic = "bicubic",
    }

    /// What [`Tensor::grid_sample`] finds outside an image.
    Outside {
        /// Zeros.
        Zeros = "zeros",
        /// The pixel at the edge.
        Border = "border",
        /// The image, mirrored in its edge.
        Reflection = "reflection",
    }
}
