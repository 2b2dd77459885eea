//! Choices among a few outcomes.

use super::{broadcast, limits};
use crate::{DType, Operand, Tensor};

distribution! {
    /// A coin, which gives 1 or 0.
    Bernoulli {
        /// The logarithm of the odds of a 1.
        logits,
        /// The chance of a 1.
        probs
    }
    /// A draw, as floats with no history.
    fn sample() { probs.rand_like().lt(probs).to(probs.dtype()) }
    /// The logarithm of the chance of `value`, which may be of any type.
    fn log_prob(value: Tensor) {
        weighted(value, logits.logsigmoid()) + weighted(1.0 - value, (-logits).logsigmoid())
    }
    /// The mean.
    fn mean() { probs }
    /// The variance.
    fn variance() { probs * (1.0 - probs) }
    /// The entropy, in nats.
    fn entropy() { -Self { logits, probs }.log_prob(probs) }
    /// The Kullback-Leibler divergence of this from `other`.
    fn kl_divergence(other: Self) { Self { logits, probs }.log_prob(probs) - other.log_prob(probs) }
}

impl Bernoulli {
    /// From the logarithm of the odds of a 1.
    #[must_use]
    #[track_caller]
    pub fn from_logits(logits: impl Operand) -> Self {
        let [logits] = broadcast([logits.give()]);
        Self { logits, probs: logits.sigmoid() }
    }

    /// From the chance of a 1. The logits are those of a chance just inside 0 to 1, as in PyTorch.
    #[must_use]
    #[track_caller]
    pub fn from_probs(probs: impl Operand) -> Self {
        let [probs] = broadcast([probs.give()]);
        let inside = inside(probs);
        Self { logits: inside.log() - (-inside).log1p(), probs }
    }
}

distribution! {
    /// A choice of one position on the last axis. The shape given to `expand` includes that axis.
    Categorical {
        /// The logarithm of each chance.
        logits,
        /// The chances, which sum to 1.
        probs
    }
    /// A draw, as `i64` without the last axis.
    fn sample() {
        let (mut shape, rows) = (probs.shape(), probs.detach().reshape((-1, probs.size(-1))));
        shape.pop();
        rows.multinomial(1, true).reshape(shape)
    }
    /// The entropy, in nats.
    fn entropy() { -weighted(probs, logits).sum(-1) }
    /// The Kullback-Leibler divergence of this from `other`.
    fn kl_divergence(other: Self) { (weighted(probs, logits) - weighted(probs, other.logits)).sum(-1) }
}

impl Categorical {
    /// From scores that need not be normalised. Minus infinity rules a choice out.
    #[must_use]
    #[track_caller]
    pub fn from_logits(logits: Tensor) -> Self {
        Self { logits: logits.log_softmax(-1), probs: logits.softmax(-1) }
    }

    /// From weights that need not sum to 1. The logits are those of chances just inside 0 to 1, as
    /// in PyTorch.
    #[must_use]
    #[track_caller]
    pub fn from_probs(probs: Tensor) -> Self {
        let probs = probs / probs.sum(crate::keepdim(-1));
        Self { logits: inside(probs).log(), probs }
    }

    /// The logarithm of the chance of each position in `value`, which broadcasts with the other axes.
    #[must_use]
    #[track_caller]
    pub fn log_prob(self, value: Tensor) -> Tensor {
        let value = super::Like::like(value, DType::I64).unsqueeze(-1);
        let shape = (value + self.logits.zeros_like().to(DType::I64)).shape();
        self.logits.expand(&shape).gather(-1, value.expand(&shape).narrow(-1, 0, 1)).squeeze(-1)
    }
}

/// `chance * logarithm`, in which an outcome that cannot happen counts for nothing.
#[track_caller]
fn weighted(chance: Tensor, logarithm: Tensor) -> Tensor {
    chance * (chance.eq(0) & logarithm.isinf()).if_else(0.0, logarithm)
}

#[track_caller]
fn inside(probs: Tensor) -> Tensor {
    let (epsilon, _) = limits(probs.dtype());
    probs.clamp(epsilon, 1.0 - epsilon)
}
