//! Embeddings and dropout.

use super::module::layer;
use super::{Module, part, scope};
use crate::trace::call;
use crate::{Init, Param, Tensor};

/// A table with a learned vector for each index.
#[derive(Clone, Debug)]
pub struct Embedding {
    /// `[num_embeddings, embedding_dim]`
    pub weight: Param,
    name: String,
}

layer!(Embedding: weight);

impl Embedding {
    /// A table that starts from the standard normal distribution.
    #[track_caller]
    pub fn new(name: impl Into<String>, num_embeddings: usize, embedding_dim: usize) -> Self {
        let (name, shape) = (name.into(), [num_embeddings, embedding_dim]);
        Self { weight: Param::new(part(&name, "weight"), shape, Init::normal(0.0, 1.0)), name }
    }

    /// From `i64` indices of any shape to `[.., embedding_dim]`.
    #[must_use]
    #[track_caller]
    pub fn forward(&self, indices: Tensor) -> Tensor {
        let _scope = scope(&self.name);
        call("embedding", &[&indices, &self.weight], Vec::new())
    }
}

/// [`Tensor::dropout`] as a layer.
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    p: f64,
}

impl Dropout {
    /// A layer that drops each element with chance `p`.
    pub fn new(p: f64) -> Self {
        Self { p }
    }

    /// Keeps the shape. Within [`eval`](super::eval) it does nothing.
    #[must_use]
    #[track_caller]
    pub fn forward(&self, x: Tensor) -> Tensor {
        x.dropout(self.p)
    }
}

impl Module for Dropout {
    fn parts(&self) -> Vec<&dyn Module> {
        Vec::new()
    }
}
