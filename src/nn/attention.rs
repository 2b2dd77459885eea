//! Attention.

use super::module::layer;
use super::{Linear, is_training, part, scope};
use crate::options::Attention;
use crate::trace::call;
use crate::{Init, Param, Tensor};

/// Multi-head attention over `[batch, positions, embed_dim]`, as PyTorch's with `batch_first=True`.
#[derive(Clone, Debug)]
pub struct MultiheadAttention {
    /// `[3 * embed_dim, embed_dim]`: the projections of queries, keys and values.
    pub in_proj_weight: Param,
    /// `[3 * embed_dim]`
    pub in_proj_bias: Param,
    /// The projection of the joined heads.
    pub out_proj: Linear,
    embed_dim: usize,
    num_heads: usize,
    dropout: f64,
    name: String,
}

layer!(MultiheadAttention: in_proj_weight, in_proj_bias, out_proj);

impl MultiheadAttention {
    /// A layer whose heads share `embed_dim` equally.
    #[track_caller]
    pub fn new(name: impl Into<String>, embed_dim: usize, num_heads: usize) -> Self {
        let (name, all) = (name.into(), embed_dim.saturating_mul(3));
        let bound = (6.0 / (4.0 * embed_dim.max(1) as f64)).sqrt();
        let xavier = Init::uniform(-bound, bound);
        let mut out_proj = Linear::new(part(&name, "out_proj"), embed_dim, embed_dim);
        out_proj.bias = out_proj.bias.map(|bias| bias.with_init(Init::constant(0.0)));
        Self {
            in_proj_weight: Param::new(part(&name, "in_proj_weight"), [all, embed_dim], xavier),
            in_proj_bias: Param::new(part(&name, "in_proj_bias"), [all], Init::constant(0.0)),
            out_proj,
            embed_dim,
            num_heads,
            dropout: 0.0,
            name,
        }
    }

    /// The chance that an attention weight is dropped in training. The default is 0.
    #[must_use]
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// Every query attends to every key. The result has the shape of `query`.
    #[must_use]
    #[track_caller]
    pub fn forward(&self, query: Tensor, key: Tensor, value: Tensor) -> Tensor {
        self.forward_with(query, key, value, Attention::new())
    }

    /// [`forward`](Self::forward) with a mask, or with `Attention::new().is_causal(true)`.
    ///
    /// A mask broadcasts to `[batch, heads, queries, keys]`. A `bool` one is true where attention is
    /// allowed, as in [`Tensor::scaled_dot_product_attention`]; PyTorch's layer has it the other
    /// way round.
    #[must_use]
    #[track_caller]
    pub fn forward_with(
        &self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mut options: Attention,
    ) -> Tensor {
        let _scope = scope(&self.name);
        if self.dropout != 0.0 && is_training() {
            options = options.dropout_p(self.dropout);
        }
        let [q, k, v] = self.project(query, key, value);
        let heads =
            self.heads(q).scaled_dot_product_attention(self.heads(k), self.heads(v), options);
        self.out_proj.forward(heads.transpose(-3, -2).flatten(-2))
    }

    #[track_caller]
    fn project(&self, query: Tensor, key: Tensor, value: Tensor) -> [Tensor; 3] {
        let thirds = [self.embed_dim; 3];
        if query.operand == key.operand && key.operand == value.operand {
            let all =
                call("linear", &[&query, &self.in_proj_weight, &self.in_proj_bias], Vec::new());
            return all.split_sizes(thirds, -1);
        }
        let weights = self.in_proj_weight.get().split_sizes(thirds, 0);
        let biases = self.in_proj_bias.get().split_sizes(thirds, 0);
        [
            query.linear(weights[0], Some(biases[0])),
            key.linear(weights[1], Some(biases[1])),
            value.linear(weights[2], Some(biases[2])),
        ]
    }

    /// From `[.., positions, embed_dim]` to `[.., heads, positions, embed_dim / heads]`.
    #[track_caller]
    fn heads(&self, x: Tensor) -> Tensor {
        let mut shape = x.shape();
        shape.pop();
        shape.extend([self.num_heads, self.embed_dim / self.num_heads.max(1)]);
        x.reshape(shape).transpose(-3, -2)
    }
}
