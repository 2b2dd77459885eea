//! Distributions whose draws are a formula of uniform or normal ones.

use std::f64::consts::{PI, TAU};

use super::open_uniform;
use crate::Tensor;

const EULER_GAMMA: f64 = 0.577_215_664_901_532_9;

constructors! {
    Normal(loc, scale);
    LogNormal(loc, scale);
    Uniform(low, high);
    Exponential(rate);
    Laplace(loc, scale);
    Gumbel(loc, scale);
}

distribution! {
    /// The normal, or Gaussian, distribution.
    Normal {
        /// The mean.
        loc,
        /// The standard deviation.
        scale
    }
    /// A draw with no history.
    fn sample() { Self { loc, scale }.rsample().detach() }
    /// A draw through which gradients reach the parameters.
    fn rsample() { loc + scale * loc.randn_like() }
    /// The logarithm of the density.
    fn log_prob(value: Tensor) { -0.5 * ((value - loc) / scale).square() - scale.log() - 0.5 * TAU.ln() }
    /// The chance of a draw below `value`.
    fn cdf(value: Tensor) { 0.5 * ((loc - value) / (scale * 2f64.sqrt())).erfc() }
    /// The mean.
    fn mean() { loc }
    /// The variance.
    fn variance() { scale.square() }
    /// The entropy, in nats.
    fn entropy() { scale.log() + 0.5 * (1.0 + TAU.ln()) }
    /// The Kullback-Leibler divergence of this from `other`.
    fn kl_divergence(other: Self) {
        let ratio = scale / other.scale;
        0.5 * (ratio.square() + ((loc - other.loc) / other.scale).square() - 1.0) - ratio.log()
    }
}

distribution! {
    /// The distribution whose logarithm is [`Normal`].
    LogNormal {
        /// The mean of the logarithm.
        loc,
        /// The standard deviation of the logarithm.
        scale
    }
    /// A draw with no history.
    fn sample() { Self { loc, scale }.rsample().detach() }
    /// A draw through which gradients reach the parameters.
    fn rsample() { Normal { loc, scale }.rsample().exp() }
    /// The logarithm of the density.
    fn log_prob(value: Tensor) { Normal { loc, scale }.log_prob(value.log()) - value.log() }
    /// The mean.
    fn mean() { (loc + 0.5 * scale.square()).exp() }
    /// The variance.
    fn variance() { scale.square().expm1() * (2.0 * loc + scale.square()).exp() }
    /// The entropy, in nats.
    fn entropy() { Normal { loc, scale }.entropy() + loc }
    /// The Kullback-Leibler divergence of this from `other`.
    fn kl_divergence(other: Self) {
        Normal { loc, scale }.kl_divergence(Normal { loc: other.loc, scale: other.scale })
    }
}

distribution! {
    /// Every number in a range is equally likely.
    Uniform {
        /// The least number.
        low,
        /// The end of the range, which is not in it.
        high
    }
    /// A draw with no history.
    fn sample() { Self { low, high }.rsample().detach() }
    /// A draw through which gradients reach the parameters.
    fn rsample() { low + (high - low) * low.rand_like() }
    /// The logarithm of the density: minus infinity outside the range.
    fn log_prob(value: Tensor) {
        (low.le(value) & high.gt(value)).if_else(-(high - low).log(), f64::NEG_INFINITY)
    }
    /// The mean.
    fn mean() { 0.5 * (low + high) }
    /// The variance.
    fn variance() { (high - low).square() / 12.0 }
    /// The entropy, in nats.
    fn entropy() { (high - low).log() }
    /// The Kullback-Leibler divergence of this from `other`: infinite unless that covers this.
    fn kl_divergence(other: Self) {
        let within = ((other.high - other.low) / (high - low)).log();
        (other.low.gt(low) | other.high.lt(high)).if_else(f64::INFINITY, within)
    }
}

distribution! {
    /// The time until an event that is as likely at any moment.
    Exponential {
        /// One over the mean.
        rate
    }
    /// A draw with no history.
    fn sample() { Self { rate }.rsample().detach() }
    /// A draw through which gradients reach the rate.
    fn rsample() { -open_uniform(rate).log() / rate }
    /// The logarithm of the density.
    fn log_prob(value: Tensor) { rate.log() - rate * value }
    /// The mean.
    fn mean() { rate.reciprocal() }
    /// The variance.
    fn variance() { rate.square().reciprocal() }
    /// The entropy, in nats.
    fn entropy() { 1.0 - rate.log() }
    /// The Kullback-Leibler divergence of this from `other`.
    fn kl_divergence(other: Self) {
        let ratio = other.rate / rate;
        ratio - ratio.log() - 1.0
    }
}

distribution! {
    /// The double exponential distribution.
    Laplace {
        /// The mean.
        loc,
        /// The mean distance from it.
        scale
    }
    /// A draw with no history.
    fn sample() { Self { loc, scale }.rsample().detach() }
    /// A draw through which gradients reach the parameters.
    fn rsample() {
        let side = 2.0 * open_uniform(loc) - 1.0;
        loc - scale * side.sign() * (-side.abs()).log1p()
    }
    /// The logarithm of the density.
    fn log_prob(value: Tensor) { -(2.0 * scale).log() - (value - loc).abs() / scale }
    /// The mean.
    fn mean() { loc }
    /// The variance.
    fn variance() { 2.0 * scale.square() }
    /// The entropy, in nats.
    fn entropy() { 1.0 + (2.0 * scale).log() }
    /// The Kullback-Leibler divergence of this from `other`.
    fn kl_divergence(other: Self) {
        let (ratio, distance) = (scale / other.scale, (loc - other.loc).abs());
        distance / other.scale + ratio * (-distance / scale).exp() - ratio.log() - 1.0
    }
}

distribution! {
    /// The distribution of maxima. Added to logits, its draws make a softmax pick at random.
    Gumbel {
        /// The most likely number.
        loc,
        /// The spread.
        scale
    }
    /// A draw with no history.
    fn sample() { Self { loc, scale }.rsample().detach() }
    /// A draw through which gradients reach the parameters.
    fn rsample() { loc - scale * (-open_uniform(loc).log()).log() }
    /// The logarithm of the density.
    fn log_prob(value: Tensor) {
        let below = (loc - value) / scale;
        below - below.exp() - scale.log()
    }
    /// The mean.
    fn mean() { loc + EULER_GAMMA * scale }
    /// The variance.
    fn variance() { (PI * scale).square() / 6.0 }
    /// The entropy, in nats.
    fn entropy() { scale.log() + (1.0 + EULER_GAMMA) }
    /// The Kullback-Leibler divergence of this from `other`.
    fn kl_divergence(other: Self) {
        let (ratio, shift) = (scale / other.scale, (loc - other.loc) / other.scale);
        ((ratio + 1.0).lgamma() - shift).exp() + shift + EULER_GAMMA * (ratio - 1.0) - ratio.log() - 1.0
    }
}
