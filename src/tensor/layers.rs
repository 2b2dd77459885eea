//! What layers are made of: products, images, norms and losses.

use super::{Int, Ints, Pair, Spatial, Tensor};
use crate::State;
use crate::options::{Attention, BatchNorm, Conv, GridSample, Loss, Norm, Pool};
use crate::trace::{Give, call};

operations! {
    /// The matrix product, broadcast over leading axes.
    fn matmul(other: Tensor);
    /// The products of two equally long batches of matrices.
    fn bmm(mat2: Tensor);
    /// `x @ weight.T + bias`, for a weight of `[out, in]`.
    fn linear(weight: Tensor, bias: Option<Tensor>);
    /// Convolves `[batch, in, length]` with `[out, in / groups, taps]`.
    fn conv1d(weight: Tensor, bias: Option<Tensor>; options: Conv);
    /// Convolves `[batch, in, height, width]` with `[out, in / groups, rows, columns]`.
    fn conv2d(weight: Tensor, bias: Option<Tensor>; options: Conv);
    /// Convolves `[batch, in, depth, height, width]` with a weight that has three axes of taps.
    fn conv3d(weight: Tensor, bias: Option<Tensor>; options: Conv);
    /// The transpose of [`conv1d`](Self::conv1d), for a weight of `[in, out / groups, taps]`.
    fn conv_transpose1d(weight: Tensor, bias: Option<Tensor>; options: Conv);
    /// The transpose of [`conv2d`](Self::conv2d), for a weight of `[in, out / groups, rows, columns]`.
    fn conv_transpose2d(weight: Tensor, bias: Option<Tensor>; options: Conv);
    /// The transpose of [`conv3d`](Self::conv3d).
    fn conv_transpose3d(weight: Tensor, bias: Option<Tensor>; options: Conv);
    /// Attends with this tensor as the queries. The last two axes are positions and features.
    fn scaled_dot_product_attention(key: Tensor, value: Tensor; options: Attention);
    /// Attends to the first `length` keys alone, and takes time only for those. `length` is an `i64`
    /// with no axes. Of the options it has `scale`, and `is_causal`, for which the queries are those of
    /// the last positions before `length`.
    fn prefix_attention(key: Tensor, value: Tensor, length: Tensor; options: Attention);

    /// The maximum of each window, where windows do not overlap.
    fn max_pool2d(kernel_size: impl Pair);
    /// The maximum of each window.
    fn max_pool2d_with(kernel_size: impl Pair; options: Pool) as "max_pool2d";
    /// The mean of each window, where windows do not overlap.
    fn avg_pool2d(kernel_size: impl Pair);
    /// The mean of each window.
    fn avg_pool2d_with(kernel_size: impl Pair; options: Pool) as "avg_pool2d";
    /// Averages windows that are chosen to give an image of `output_size`.
    fn adaptive_avg_pool2d(output_size: impl Pair);
    /// The maximum of each window of `[batch, channels, length]`.
    fn max_pool1d(kernel_size: usize; options: Pool);
    /// The mean of each window of `[batch, channels, length]`.
    fn avg_pool1d(kernel_size: usize; options: Pool);
    /// Averages windows that are chosen to give the last axis the length `output_size`.
    fn adaptive_avg_pool1d(output_size: usize);
    /// The maximum of each window of `[batch, channels, depth, height, width]`.
    fn max_pool3d(kernel_size: impl Spatial; options: Pool);
    /// The mean of each window of `[batch, channels, depth, height, width]`.
    fn avg_pool3d(kernel_size: impl Spatial; options: Pool);
    /// Averages windows that are chosen to give a volume of `output_size`.
    fn adaptive_avg_pool3d(output_size: impl Spatial);
    /// Reads an image or a volume at the points of `grid`, whose last axis holds `(x, y)` or
    /// `(x, y, z)`, each from -1 to 1.
    fn grid_sample(grid: Tensor; options: GridSample);
    /// Turns `[batch, channels * r * r, h, w]` into `[batch, channels, h * r, w * r]`.
    fn pixel_shuffle(upscale_factor: usize);
    /// Resizes an image to `size`, taking the nearest pixel.
    fn interpolate(size: impl Pair);

    /// Normalises each channel, which is axis 1. In training it assigns the two states.
    fn batch_norm(running_mean: Option<&State>, running_var: Option<&State>; options: BatchNorm);
    /// Gives the last axes, which have `normalized_shape`, mean 0 and variance 1.
    fn layer_norm(normalized_shape: impl Ints; options: Norm);
    /// Gives the last axes, which have `normalized_shape`, a mean square of 1.
    fn rms_norm(normalized_shape: impl Ints; options: Norm);
    /// Gives each group of channels of each example mean 0 and variance 1.
    fn group_norm(num_groups: usize; options: Norm);
    /// Divides by the norm of order `p` along an axis.
    fn normalize(p: f64, dim: impl Int);

    /// The mean squared difference.
    fn mse_loss(target: Tensor);
    /// [`mse_loss`](Self::mse_loss) with options.
    fn mse_loss_with(target: Tensor; options: Loss) as "mse_loss";
    /// The mean absolute difference.
    fn l1_loss(target: Tensor);
    /// [`l1_loss`](Self::l1_loss) with options.
    fn l1_loss_with(target: Tensor; options: Loss) as "l1_loss";
    /// The mean of a loss that is a square for small differences and a line for large ones.
    fn smooth_l1_loss(target: Tensor);
    /// [`smooth_l1_loss`](Self::smooth_l1_loss) with options.
    fn smooth_l1_loss_with(target: Tensor; options: Loss) as "smooth_l1_loss";
    /// The mean of half the squared difference, continued as a line past a difference of 1.
    fn huber_loss(target: Tensor);
    /// [`huber_loss`](Self::huber_loss) with options.
    fn huber_loss_with(target: Tensor; options: Loss) as "huber_loss";
    /// The mean cross entropy of these probabilities against `target`.
    fn binary_cross_entropy(target: Tensor);
    /// [`binary_cross_entropy`](Self::binary_cross_entropy) with options.
    fn binary_cross_entropy_with(target: Tensor; options: Loss) as "binary_cross_entropy";
    /// [`binary_cross_entropy`](Self::binary_cross_entropy) of the sigmoid, without overflow.
    fn binary_cross_entropy_with_logits(target: Tensor);
    /// [`binary_cross_entropy_with_logits`](Self::binary_cross_entropy_with_logits) with options.
    fn binary_cross_entropy_with_logits_with(target: Tensor; options: Loss)
        as "binary_cross_entropy_with_logits";
    /// Minus the mean of these log-probabilities at the classes in `target`.
    fn nll_loss(target: Tensor);
    /// [`nll_loss`](Self::nll_loss) with options.
    fn nll_loss_with(target: Tensor; options: Loss) as "nll_loss";
    /// The mean cross entropy of these logits, whose axis 1 is the class, against `i64` classes
    /// or against probabilities.
    fn cross_entropy(target: Tensor);
    /// [`cross_entropy`](Self::cross_entropy) with options.
    fn cross_entropy_with(target: Tensor; options: Loss) as "cross_entropy";
}

impl Tensor {
    /// A sum of products in Einstein's notation: `Tensor::einsum("bij,jk->bik", [a, b])`.
    #[must_use]
    #[track_caller]
    pub fn einsum(equation: &str, operands: impl AsRef<[Tensor]>) -> Tensor {
        call("einsum", &[&equation, &operands.as_ref()], Vec::new())
    }

    /// Resizes an image to `size`, blending the four nearest pixels.
    #[must_use]
    #[track_caller]
    pub fn interpolate_bilinear(self, size: impl Pair, align_corners: bool) -> Tensor {
        let keywords = vec![("mode", "bilinear".give()), ("align_corners", align_corners.give())];
        call("interpolate", &[&self, &size], keywords)
    }

    /// Zeroes each element with chance `p` and scales the rest by `1 / (1 - p)`, afresh in each
    /// run. Within [`nn::eval`](crate::nn::eval) it does nothing.
    #[must_use]
    #[track_caller]
    pub fn dropout(self, p: f64) -> Tensor {
        call("dropout", &[&self, &p], vec![("training", crate::nn::is_training().give())])
    }
}
