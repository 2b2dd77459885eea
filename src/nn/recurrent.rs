//! Recurrent cells.

use super::module::layer;
use super::{fan_in_param, part, scope};
use crate::trace::call;
use crate::{Param, Tensor};

/// One time step of a long short-term memory. Call it in a loop, which tracing unrolls.
///
/// Its gates are stacked in PyTorch's order: input, forget, cell, output.
#[derive(Clone, Debug)]
pub struct LstmCell {
    /// `[4 * hidden_size, input_size]`
    pub weight_ih: Param,
    /// `[4 * hidden_size, hidden_size]`
    pub weight_hh: Param,
    /// `[4 * hidden_size]`
    pub bias_ih: Param,
    /// `[4 * hidden_size]`
    pub bias_hh: Param,
    hidden_size: usize,
    name: String,
}

layer!(LstmCell: weight_ih, weight_hh, bias_ih, bias_hh);

impl LstmCell {
    /// A cell of these sizes.
    #[track_caller]
    pub fn new(name: impl Into<String>, input_size: usize, hidden_size: usize) -> Self {
        let (name, gates) = (name.into(), hidden_size.saturating_mul(4));
        Self {
            weight_ih: fan_in_param(part(&name, "weight_ih"), [gates, input_size], hidden_size),
            weight_hh: fan_in_param(part(&name, "weight_hh"), [gates, hidden_size], hidden_size),
            bias_ih: fan_in_param(part(&name, "bias_ih"), [gates], hidden_size),
            bias_hh: fan_in_param(part(&name, "bias_hh"), [gates], hidden_size),
            hidden_size,
            name,
        }
    }

    /// From `[batch, input_size]` and the hidden and cell states, each `[batch, hidden_size]`, to
    /// the next two states.
    #[must_use]
    #[track_caller]
    pub fn forward(&self, x: Tensor, (hidden, cell): (Tensor, Tensor)) -> (Tensor, Tensor) {
        let _scope = scope(&self.name);
        let gates = call("linear", &[&x, &self.weight_ih, &self.bias_ih], Vec::new())
            + call("linear", &[&hidden, &self.weight_hh, &self.bias_hh], Vec::new());
        let [input, forget, candidate, output] = gates.split_sizes([self.hidden_size; 4], -1);
        let cell = forget.sigmoid() * cell + input.sigmoid() * candidate.tanh();
        (output.sigmoid() * cell.tanh(), cell)
    }
}
