//! Recurrent layers.

use super::module::{Retype, layer};
use super::{Module, fan_in_param, part, scope};
use crate::options::Scan;
use crate::tensor::{end_scan, start_scan};
use crate::trace::{call, shape_mistake};
use crate::{DType, Param, Tensor};

/// One time step of a long short-term memory. [`Lstm`] runs whole sequences.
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
        let fed = call("linear", &[&x, &self.weight_ih, &self.bias_ih], Vec::new());
        let kept = call("linear", &[&hidden, &self.weight_hh, &self.bias_hh], Vec::new());
        lstm_step(fed + kept, cell, self.hidden_size)
    }
}

#[track_caller]
fn lstm_step(gates: Tensor, cell: Tensor, size: usize) -> (Tensor, Tensor) {
    let [input, forget, candidate, output] = gates.split_sizes([size; 4], -1);
    let cell = forget.sigmoid() * cell + input.sigmoid() * candidate.tanh();
    (output.sigmoid() * cell.tanh(), cell)
}

#[track_caller]
fn gru_step(fed: Tensor, kept: Tensor, hidden: Tensor, size: usize) -> Tensor {
    let (fed, kept) = (fed.split_sizes([size; 3], -1), kept.split_sizes([size; 3], -1));
    let (reset, update) = ((fed[0] + kept[0]).sigmoid(), (fed[1] + kept[1]).sigmoid());
    let candidate = (fed[2] + reset * kept[2]).tanh();
    (hidden - candidate) * update + candidate
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cell {
    Lstm,
    Gru,
}

/// Layers of one kind of cell.
#[derive(Clone, Debug)]
struct Layers {
    cell: Cell,
    name: String,
    input_size: usize,
    hidden_size: usize,
    count: usize,
    directions: usize,
    has_bias: bool,
    batch_first: bool,
    dropout: f64,
    dtype: DType,
    /// For each layer and direction: the weights of the input and the state, and then any biases.
    params: Vec<Vec<Param>>,
}

impl Layers {
    #[track_caller]
    fn with_params(mut self) -> Self {
        let size = self.hidden_size;
        let gates = size.saturating_mul(if self.cell == Cell::Lstm { 4 } else { 3 });
        self.params.clear();
        for layer in 0..self.count {
            let width =
                if layer == 0 { self.input_size } else { size.saturating_mul(self.directions) };
            let shapes: [&[usize]; 4] = [&[gates, width], &[gates, size], &[gates], &[gates]];
            for suffix in &["", "_reverse"][..self.directions] {
                let kinds =
                    ["weight_ih", "weight_hh", "bias_ih", "bias_hh"].into_iter().zip(shapes);
                let mut own = Vec::new();
                for (kind, shape) in kinds.take(if self.has_bias { 4 } else { 2 }) {
                    let name = part(&self.name, format_args!("{kind}_l{layer}{suffix}"));
                    own.push(fan_in_param(name, shape, size).with_dtype(self.dtype));
                }
                self.params.push(own);
            }
        }
        self
    }

    /// Each part of the state is `[layers * directions, batch, hidden_size]`, and the first is the output.
    #[track_caller]
    fn forward<const N: usize>(
        &self,
        x: Tensor,
        first: Option<[Tensor; N]>,
    ) -> (Tensor, [Tensor; N]) {
        let _scope = scope(&self.name);
        let _ = x.dims::<3>();
        let mut x = if self.batch_first { x.transpose(0, 1) } else { x };
        let shape = [self.params.len(), x.size(1), self.hidden_size];
        let first = first.unwrap_or([Tensor::full(shape, 0, self.dtype); N]);
        for part in first {
            if part.dims() != shape {
                shape_mistake(format!("the state must be {shape:?}, and is {:?}", part.shape()));
            }
        }
        let mut lasts = [const { Vec::new() }; N];
        for (layer, directions) in self.params.chunks(self.directions).enumerate() {
            if layer > 0 && self.dropout != 0.0 {
                x = x.dropout(self.dropout);
            }
            let mut outputs = Vec::new();
            for (direction, params) in directions.iter().enumerate() {
                let mut state = first;
                for part in &mut state {
                    *part = part.select(0, layer * self.directions + direction);
                }
                let (last, output) = self.run(params, x, state, direction == 1);
                lasts.iter_mut().zip(last).for_each(|(all, own)| all.push(own));
                outputs.push(output);
            }
            x = if let [only] = outputs[..] { only } else { Tensor::cat(outputs, 2) };
        }
        let mut state = first;
        for (part, all) in state.iter_mut().zip(lasts) {
            *part = Tensor::stack(all, 0);
        }
        (if self.batch_first { x.transpose(0, 1) } else { x }, state)
    }

    /// One layer in one direction.
    #[track_caller]
    fn run<const N: usize>(
        &self,
        params: &[Param],
        xs: Tensor,
        state: [Tensor; N],
        reverse: bool,
    ) -> ([Tensor; N], Tensor) {
        // A closure would give its own lines to the operations, and not the caller's.
        let (mut state, x) = start_scan(state, xs, Scan::new().reverse(reverse));
        let fed = call("linear", &[&x, &params[0], &params.get(2).cloned()], Vec::new());
        let kept = call("linear", &[&state[0], &params[1], &params.get(3).cloned()], Vec::new());
        match self.cell {
            Cell::Lstm => {
                (state[0], state[N - 1]) = lstm_step(fed + kept, state[N - 1], self.hidden_size)
            }
            Cell::Gru => state[0] = gru_step(fed, kept, state[0], self.hidden_size),
        }
        end_scan(state, state[0])
    }
}

impl Module for Layers {
    fn parts(&self) -> Vec<&dyn Module> {
        vec![&self.params]
    }
}

impl Retype for Layers {
    fn retype(self, dtype: DType) -> Self {
        Self { dtype, params: self.params.retype(dtype), ..self }
    }
}

macro_rules! recurrent {
    ($(#[$doc:meta])* $layer:ident) => {
        $(#[$doc])*
        ///
        /// Its parameters have PyTorch's names, from `weight_ih_l0` to the like of
        /// `bias_hh_l1_reverse`. Each layer is a [`scan`](crate::scan), so the time to compile it does
        /// not depend on the sequence's length.
        #[derive(Clone, Debug)]
        pub struct $layer {
            layers: Layers,
        }

        layer!($layer: layers);

        impl $layer {
            /// One layer, in one direction.
            #[track_caller]
            pub fn new(name: impl Into<String>, input_size: usize, hidden_size: usize) -> Self {
                let layers = Layers {
                    cell: Cell::$layer,
                    name: name.into(),
                    input_size,
                    hidden_size,
                    count: 1,
                    directions: 1,
                    has_bias: true,
                    batch_first: false,
                    dropout: 0.0,
                    dtype: DType::F32,
                    params: Vec::new(),
                };
                Self { layers: layers.with_params() }
            }

            /// Stacks this many layers, each reading the outputs of the one before.
            #[must_use]
            #[track_caller]
            pub fn num_layers(self, count: usize) -> Self {
                Self { layers: Layers { count, ..self.layers }.with_params() }
            }

            /// Also runs each layer from the end, and joins the two outputs along the last axis.
            #[must_use]
            #[track_caller]
            pub fn bidirectional(self) -> Self {
                Self { layers: Layers { directions: 2, ..self.layers }.with_params() }
            }

            /// The same without biases.
            #[must_use]
            #[track_caller]
            pub fn no_bias(self) -> Self {
                Self { layers: Layers { has_bias: false, ..self.layers }.with_params() }
            }

            /// Takes and gives `[batch, time, features]`. The state's shape stays.
            #[must_use]
            pub fn batch_first(self) -> Self {
                Self { layers: Layers { batch_first: true, ..self.layers } }
            }

            /// Drops this share of what passes from each layer to the next, while training.
            #[must_use]
            pub fn dropout(self, dropout: f64) -> Self {
                Self { layers: Layers { dropout, ..self.layers } }
            }
        }
    };
}

recurrent! {
    /// A long short-term memory over whole sequences.
    ///
    /// ```
    /// # use graphc::{Tensor, nn};
    /// let lstm = nn::Lstm::new("lstm", 16, 32).num_layers(2).bidirectional();
    /// let summary = |sequence: Tensor| {
    ///     let (outputs, (_hidden, _cell)) = lstm.forward(sequence, None); // [time, batch, 64]
    ///     outputs.mean(0)
    /// };
    /// ```
    Lstm
}

recurrent! {
    /// A gated recurrent unit over whole sequences.
    Gru
}

impl Lstm {
    /// From `[time, batch, input_size]` to the last layer's output at each time, and the last hidden
    /// and cell states. A state is `[layers * directions, batch, hidden_size]`; `None` starts at zero.
    #[must_use]
    #[track_caller]
    pub fn forward(
        &self,
        x: Tensor,
        state: Option<(Tensor, Tensor)>,
    ) -> (Tensor, (Tensor, Tensor)) {
        let (outputs, state) = self.layers.forward(x, state.map(<[Tensor; 2]>::from));
        (outputs, state.into())
    }
}

impl Gru {
    /// From `[time, batch, input_size]` to the last layer's output at each time, and the last state.
    /// A state is `[layers * directions, batch, hidden_size]`; `None` starts at zero.
    #[must_use]
    #[track_caller]
    pub fn forward(&self, x: Tensor, state: Option<Tensor>) -> (Tensor, Tensor) {
        let (outputs, [state]) = self.layers.forward(x, state.map(|state| [state]));
        (outputs, state)
    }
}
