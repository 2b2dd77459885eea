//! Operations that treat each element alone.

use super::{Operand, Tensor};
use crate::DType;
use crate::trace::{Give, call};

operations! {
    /// The absolute value. Its slope at 0 is 0.
    fn abs();
    /// -1, 0 or 1.
    fn sign();
    /// The largest integer that is not greater.
    fn floor();
    /// The smallest integer that is not less.
    fn ceil();
    /// The nearest integer, ties to even.
    fn round();
    /// The nearest integer that is no further from 0.
    fn trunc();
    /// `floor(x / other)`, for integers too.
    fn floor_divide(other: impl Operand);
    /// What is left after [`floor_divide`](Self::floor_divide). It has the sign of `other`.
    fn remainder(other: impl Operand);
    /// What is left after a division that rounds towards 0. It has the sign of `x`.
    fn fmod(other: impl Operand);
    /// `x + weight * (end - x)`
    fn lerp(end: Tensor, weight: impl Operand);
    /// `x * x`
    fn square();
    /// `1 / x`
    fn reciprocal();
    /// The square root.
    fn sqrt();
    /// `1 / sqrt(x)`
    fn rsqrt();
    /// `x` to the power `exponent`.
    fn pow(exponent: impl Operand);
    /// `e` to the power `x`.
    fn exp();
    /// `exp(x) - 1`, accurate near 0.
    fn expm1();
    /// The natural logarithm.
    fn log();
    /// `log(1 + x)`, accurate near 0.
    fn log1p();
    /// The logarithm to base 2.
    fn log2();
    /// The logarithm to base 10.
    fn log10();
    /// The sine.
    fn sin();
    /// The cosine.
    fn cos();
    /// The tangent.
    fn tan();
    /// The hyperbolic sine.
    fn sinh();
    /// The hyperbolic cosine.
    fn cosh();
    /// The inverse of [`sin`](Self::sin).
    fn asin();
    /// The inverse of [`cos`](Self::cos).
    fn acos();
    /// The inverse of [`tan`](Self::tan).
    fn atan();
    /// The angle of the point `(other, x)`, from -π to π.
    fn atan2(other: impl Operand);
    /// The inverse of [`sinh`](Self::sinh).
    fn asinh();
    /// The inverse of [`cosh`](Self::cosh).
    fn acosh();
    /// The inverse of [`tanh`](Self::tanh).
    fn atanh();
    /// `log(exp(x) + exp(other))`, without overflow.
    fn logaddexp(other: impl Operand);
    /// The error function.
    fn erf();
    /// `1 - erf(x)`, accurate where it is small.
    fn erfc();
    /// The inverse of [`erf`](Self::erf).
    fn erfinv();
    /// The logarithm of the gamma function's magnitude.
    fn lgamma();
    /// The derivative of [`lgamma`](Self::lgamma).
    fn digamma();
    /// The hyperbolic tangent.
    fn tanh();
    /// `1 / (1 + exp(-x))`
    fn sigmoid();
    /// The logarithm of [`sigmoid`](Self::sigmoid), without underflow.
    fn logsigmoid();
    /// `max(x, 0)`. Its slope at 0 is 0.
    fn relu();
    /// `min(max(x, 0), 6)`
    fn relu6();
    /// `min(max(x, min_val), max_val)`
    fn hardtanh(min_val: f64, max_val: f64);
    /// `relu6(x + 3) / 6`
    fn hardsigmoid();
    /// `x * hardsigmoid(x)`
    fn hardswish();
    /// `x` where it is positive, and `negative_slope * x` elsewhere.
    fn leaky_relu(negative_slope: f64);
    /// [`leaky_relu`](Self::leaky_relu) with a learned slope: one, or one for each channel.
    fn prelu(weight: Tensor);
    /// `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
    fn elu(alpha: f64);
    /// `x` times the normal distribution's function at `x`.
    fn gelu();
    /// `x * sigmoid(x)`
    fn silu();
    /// `log(1 + exp(x))`
    fn softplus();
    /// [`softplus`](Self::softplus) of `beta * x`, over `beta`; `x` itself past `threshold`.
    fn softplus_with(beta: f64, threshold: f64) as "softplus";
    /// Keeps `x` between two bounds.
    fn clamp(min: impl Operand, max: impl Operand);
    /// Keeps `x` at or above a bound.
    fn clamp_min(min: impl Operand) as "clamp";
    /// The greater of two, or NaN if either is. A tie splits the gradient.
    fn maximum(other: Tensor);
    /// The lesser of two, or NaN if either is. A tie splits the gradient.
    fn minimum(other: Tensor);
    /// `x == other`, as `bool`.
    fn eq(other: impl Operand);
    /// `x != other`, as `bool`.
    fn ne(other: impl Operand);
    /// `x < other`, as `bool`.
    fn lt(other: impl Operand);
    /// `x <= other`, as `bool`.
    fn le(other: impl Operand);
    /// `x > other`, as `bool`.
    fn gt(other: impl Operand);
    /// `x >= other`, as `bool`.
    fn ge(other: impl Operand);
    /// Where it is NaN, as `bool`.
    fn isnan();
    /// Where it is infinite, as `bool`.
    fn isinf();
    /// Where it is neither NaN nor infinite, as `bool`.
    fn isfinite();
    /// `torch.where` with this as the condition: `if_true` where it holds, `if_false` elsewhere.
    #[doc(alias = "where")]
    fn if_else(if_true: impl Operand, if_false: impl Operand) as "where";
    /// `value` where `mask` holds, and `x` elsewhere.
    fn masked_fill(mask: Tensor, value: impl Operand);
    /// Converts the elements.
    fn to(dtype: DType);
}

impl Tensor {
    /// Keeps `x` at or below a bound.
    #[must_use]
    #[track_caller]
    pub fn clamp_max(self, max: impl Operand) -> Tensor {
        call("clamp", &[&self], vec![("max", max.give())])
    }

    /// Derivative `n` of [`digamma`](Self::digamma).
    #[must_use]
    #[track_caller]
    pub fn polygamma(self, n: usize) -> Tensor {
        call("polygamma", &[&n, &self], Vec::new())
    }

    /// The approximation of [`gelu`](Self::gelu) by `tanh` that GPT-2 uses.
    #[must_use]
    #[track_caller]
    pub fn gelu_tanh(self) -> Tensor {
        call("gelu", &[&self], vec![("approximate", "tanh".give())])
    }
}
