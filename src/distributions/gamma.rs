//! The gamma distribution, and those made of its draws. Their draws have no gradient, so no `rsample`.

use super::{limits, open_uniform, xlogy};
use crate::{Tensor, keepdim};

constructors! {
    Gamma(concentration, rate);
    Beta(concentration1, concentration0);
    Dirichlet(concentration);
}

distribution! {
    /// The sum of exponential times.
    Gamma {
        /// How many, which need not be whole. It is also called the shape.
        concentration,
        /// One over the mean of each.
        rate
    }
    /// A draw with no history.
    fn sample() { (log_of_draw(concentration).exp() / rate.detach()).clamp_min(limits(rate.dtype()).1) }
    /// The logarithm of the density.
    fn log_prob(value: Tensor) {
        concentration * rate.log() + xlogy(concentration - 1.0, value) - rate * value - concentration.lgamma()
    }
    /// The mean.
    fn mean() { concentration / rate }
    /// The variance.
    fn variance() { concentration / rate.square() }
    /// The entropy, in nats.
    fn entropy() {
        concentration - rate.log() + concentration.lgamma() + (1.0 - concentration) * concentration.digamma()
    }
    /// The Kullback-Leibler divergence of this from `other`.
    fn kl_divergence(other: Self) {
        let (a, b, ratio) = (concentration, other.concentration, other.rate / rate);
        (a - b) * a.digamma() + b.lgamma() - a.lgamma() - b * ratio.log() + a * (ratio - 1.0)
    }
}

distribution! {
    /// A distribution of numbers between 0 and 1.
    Beta {
        /// The pull towards 1, often called alpha.
        concentration1,
        /// The pull towards 0, often called beta.
        concentration0
    }
    /// A draw with no history.
    fn sample() { as_dirichlet(concentration1, concentration0).sample().select(-1, 0) }
    /// The logarithm of the density.
    fn log_prob(value: Tensor) {
        as_dirichlet(concentration1, concentration0).log_prob(Tensor::stack([value, 1.0 - value], -1))
    }
    /// The mean.
    fn mean() { concentration1 / (concentration1 + concentration0) }
    /// The variance.
    fn variance() { as_dirichlet(concentration1, concentration0).variance().select(-1, 0) }
    /// The entropy, in nats.
    fn entropy() { as_dirichlet(concentration1, concentration0).entropy() }
    /// The Kullback-Leibler divergence of this from `other`.
    fn kl_divergence(other: Self) {
        let other = as_dirichlet(other.concentration1, other.concentration0);
        as_dirichlet(concentration1, concentration0).kl_divergence(other)
    }
}

distribution! {
    /// A distribution of shares that sum to 1 along the last axis. The shape given to `expand`
    /// includes that axis.
    Dirichlet {
        /// The pull towards each share.
        concentration
    }
    /// A draw with no history.
    fn sample() {
        let (epsilon, least) = limits(concentration.dtype());
        log_of_draw(concentration).softmax(-1).clamp(least, 1.0 - epsilon / 2.0)
    }
    /// The logarithm of the density.
    fn log_prob(value: Tensor) { xlogy(concentration - 1.0, value).sum(-1) - log_beta(concentration) }
    /// The mean.
    fn mean() { concentration / concentration.sum(keepdim(-1)) }
    /// The variance of each share.
    fn variance() {
        let total = concentration.sum(keepdim(-1));
        concentration * (total - concentration) / (total.square() * (total + 1.0))
    }
    /// The entropy, in nats.
    fn entropy() { log_beta(concentration) - ((concentration - 1.0) * mean_log(concentration)).sum(-1) }
    /// The Kullback-Leibler divergence of this from `other`.
    fn kl_divergence(other: Self) {
        let (a, b) = (concentration, other.concentration);
        log_beta(b) - log_beta(a) + ((a - b) * mean_log(a)).sum(-1)
    }
}

#[track_caller]
fn as_dirichlet(first: Tensor, second: Tensor) -> Dirichlet {
    Dirichlet { concentration: Tensor::stack([first, second], -1) }
}

/// The logarithm of a Dirichlet distribution's normalising constant.
#[track_caller]
fn log_beta(concentration: Tensor) -> Tensor {
    concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()
}

/// The mean logarithm of each of its shares.
#[track_caller]
fn mean_log(concentration: Tensor) -> Tensor {
    concentration.digamma() - concentration.sum(keepdim(-1)).digamma()
}

/// The logarithm of a gamma draw with rate 1, by the rejection method of Marsaglia and Tsang (2000).
/// A small concentration gives draws too small for a float, but not for their logarithms.
#[track_caller]
fn log_of_draw(concentration: Tensor) -> Tensor {
    /// A step cannot loop until it accepts. Under 2% of proposals are rejected, so all of these are
    /// less than once in 10^10 draws, which then lie near the mode.
    const PROPOSALS: usize = 6;
    let concentration = concentration.detach();
    // It draws for a concentration that is greater by 1, and then scales the draw down.
    let d = concentration + 2.0 / 3.0;
    let mut log_v = d.zeros_like();
    for _ in 0..PROPOSALS {
        let (x, u) = (d.randn_like(), open_uniform(d));
        let step = x * (9.0 * d).rsqrt();
        let is_positive = step.gt(-1.0);
        let proposed = 3.0 * is_positive.if_else(step, 0.0).log1p();
        let is_accepted =
            is_positive & u.log().lt(0.5 * x.square() + d * (proposed - proposed.expm1()));
        log_v = is_accepted.if_else(proposed, log_v);
    }
    d.log() + log_v + open_uniform(d).log() / concentration
}
