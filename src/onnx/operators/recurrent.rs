//! `RNN`, `GRU` and `LSTM`, each direction as a scan.

use graphc_ir::DType;
use graphc_ir::program::Arguments;

use super::{Operator, op_many};
use crate::onnx::Attempt;
use crate::onnx::names::quoted;
use crate::onnx::node::Node;
use crate::onnx::value::{Value, list};

pub fn operators() -> Vec<Operator> {
    vec![
        op_many("RNN", "activations clip direction hidden_size layout", |node| layer(node, &RNN)),
        op_many(
            "GRU",
            "activations clip direction hidden_size layout linear_before_reset",
            |node| layer(node, &GRU),
        ),
        op_many("LSTM", "activations clip direction hidden_size input_forget layout", |node| {
            layer(node, &LSTM)
        }),
    ]
}

/// From the product of one input and the state, to the next state. Its first part is the output.
type Step = for<'g> fn(&Direction<'_, '_, 'g>, Value<'g>, &[Value<'g>]) -> Attempt<Vec<Value<'g>>>;

struct Cell {
    gates: usize,
    states: usize,
    activations: &'static [&'static str],
    step: Step,
}

const RNN: Cell = Cell { gates: 1, states: 1, activations: &["tanh"], step: rnn };
const GRU: Cell = Cell { gates: 3, states: 1, activations: &["sigmoid", "tanh"], step: gru };
const LSTM: Cell =
    Cell { gates: 4, states: 2, activations: &["sigmoid", "tanh", "tanh"], step: lstm };

/// What one direction's rounds share.
struct Direction<'n, 'm, 'g> {
    node: &'n Node<'m, 'g>,
    size: usize,
    weight: Value<'g>,
    bias: Option<Value<'g>>,
    peepholes: Option<Value<'g>>,
    activations: Vec<&'static str>,
}

impl<'g> Direction<'_, '_, 'g> {
    /// The state's share of `count` gates, from gate `first` on.
    fn product(&self, state: Value<'g>, first: usize, count: usize) -> Attempt<Value<'g>> {
        let part = |all: Value<'g>| all.narrow(0, first * self.size, count * self.size);
        call!(linear(state, part(self.weight)?, self.bias.map(part).transpose()?))
    }

    fn gate(&self, gates: Value<'g>, index: usize) -> Attempt<Value<'g>> {
        gates.narrow(gates.rank() - 1, index * self.size, self.size)
    }

    fn activate(&self, which: usize, mut x: Value<'g>) -> Attempt<Value<'g>> {
        if self.node.attribute("clip").is_some() {
            let limit = self.node.float("clip", 0.0);
            x = call!(clamp(x, -limit, limit))?;
        }
        x.apply(self.activations[which], &[])
    }
}

fn rnn<'g>(
    own: &Direction<'_, '_, 'g>,
    fed: Value<'g>,
    state: &[Value<'g>],
) -> Attempt<Vec<Value<'g>>> {
    Ok(vec![own.activate(0, call!(add(fed, own.product(state[0], 0, 1)?))?)?])
}

fn gru<'g>(
    own: &Direction<'_, '_, 'g>,
    fed: Value<'g>,
    state: &[Value<'g>],
) -> Attempt<Vec<Value<'g>>> {
    let (hidden, resets_product) = (state[0], own.node.flag("linear_before_reset", false));
    let kept = own.product(hidden, 0, if resets_product { 3 } else { 2 })?;
    let gate = |index| own.activate(0, call!(add(own.gate(fed, index)?, own.gate(kept, index)?))?);
    let (update, reset) = (gate(0)?, gate(1)?);
    let recalled = match resets_product {
        true => call!(mul(reset, own.gate(kept, 2)?))?,
        false => own.product(call!(mul(reset, hidden))?, 2, 1)?,
    };
    let candidate = own.activate(1, call!(add(own.gate(fed, 2)?, recalled))?)?;
    Ok(vec![call!(add(call!(mul(call!(sub(hidden, candidate))?, update))?, candidate))?])
}

/// ONNX orders the gates as input, output, forget and cell.
fn lstm<'g>(
    own: &Direction<'_, '_, 'g>,
    fed: Value<'g>,
    state: &[Value<'g>],
) -> Attempt<Vec<Value<'g>>> {
    let gates = call!(add(fed, own.product(state[0], 0, 4)?))?;
    let gate = |index, cell: Value<'g>| {
        let peeped = own.peepholes.map(|all| call!(mul(cell, own.gate(all, index)?)));
        own.activate(0, own.gate(gates, index)?.plus(peeped.transpose()?)?)
    };
    let input = gate(0, state[1])?;
    let forget = match own.node.flag("input_forget", false) {
        true => call!(add(call!(neg(input))?, 1))?,
        false => gate(2, state[1])?,
    };
    let added = call!(mul(input, own.activate(1, own.gate(gates, 3)?)?))?;
    let cell = call!(add(call!(mul(forget, state[1]))?, added))?;
    Ok(vec![call!(mul(gate(1, cell)?, cell.apply(own.activations[2], &[])?))?, cell])
}

fn layer<'g>(node: &Node<'_, 'g>, cell: &Cell) -> Attempt<Vec<Value<'g>>> {
    let (graph, batch_first) = (node.graph, node.flag("layout", false));
    let laid_out = |x: Value<'g>| x.permute(if batch_first { &[1, 0, 2] } else { &[0, 1, 2] });
    let reverses: &[bool] =
        match node.choice("direction", &["forward", "reverse", "bidirectional"])? {
            "forward" => &[false],
            "reverse" => &[true],
            _ => &[false, true],
        };
    let x = laid_out(node.input(0)?)?;
    let ([time, batch, width], [_, _, size]) = (x.dims()?, node.input(2)?.dims()?);
    let (count, gates) = (reverses.len(), cell.gates * size);
    let shaped = |value: Option<Value<'g>>, name: &str, shape: &[usize]| match value {
        Some(value) if value.shape()[..] != *shape => {
            refuse!("`{name}` must be {shape:?}, and is {}", value.ty())
        }
        value => Ok(value),
    };
    shaped(node.optional(1)?, "W", &[count, gates, width])?;
    shaped(node.optional(2)?, "R", &[count, gates, size])?;
    let biases = shaped(node.optional(3)?, "B", &[count, 2 * gates])?;
    let lengths = shaped(node.optional(4)?, "sequence_lens", &[batch])?;
    let peepholes = shaped(node.optional(7)?, "P", &[count, 3 * size])?;
    let first = |part: usize| {
        let given = node.optional(5 + part)?.map(laid_out).transpose()?;
        let zeros = Arguments::new([list(&[count, batch, size])]).with("dtype", x.dtype());
        shaped(given, "an initial state", &[count, batch, size])?
            .map_or_else(|| graph.call("zeros", zeros), Ok)
    };
    let first = (0..cell.states).map(first).collect::<Attempt<Vec<_>>>()?;
    let mut xs = vec![x];
    if let Some(lengths) = lengths {
        let positions = graph.call("arange", Arguments::new([time.into()]))?;
        let (positions, lengths) = (positions.along(0, 3)?, lengths.cast(DType::I64)?.along(1, 3)?);
        xs.push(call!(lt(positions, lengths))?);
    }

    let mut results = vec![Vec::new(); 1 + cell.states];
    for (index, &reverse) in reverses.iter().enumerate() {
        let own = |all: Value<'g>| call!(select(all, 0, index));
        let bias =
            |half: usize| biases.map(|all| own(all)?.narrow(0, half * gates, gates)).transpose();
        let (input_weight, input_bias) = (own(node.input(1)?)?, bias(0)?);
        let direction = Direction {
            node,
            size,
            weight: own(node.input(2)?)?,
            bias: bias(1)?,
            peepholes: peepholes.map(own).transpose()?,
            activations: activations(node, cell, index)?,
        };
        let carry = first.iter().copied().map(own).collect::<Attempt<Vec<_>>>()?;
        let ended = graph.scan(&carry, &xs, reverse, |state, rows| {
            let fed = call!(linear(rows[0], input_weight, input_bias))?;
            let next = (cell.step)(&direction, fed, state)?;
            // A sequence that has ended keeps its state, and gives zeros.
            let Some(&is_inside) = rows.get(1) else { return Ok([&next[..], &next[..1]].concat()) };
            let kept =
                next.iter().zip(state).map(|(&new, &old)| is_inside.apply("where", &[new, old]));
            let output = Arguments::new([is_inside.into(), next[0].into(), 0.into()]);
            kept.chain([graph.call("where", output)]).collect()
        })?;
        results[0].push(ended[cell.states]);
        results[1..].iter_mut().zip(ended).for_each(|(all, last)| all.push(last));
    }
    let joined = |(index, parts): (usize, Vec<Value<'g>>)| {
        let axis = usize::from(index == 0);
        let all = graph.call("stack", Arguments::new([list(&parts), axis.into()]))?;
        match index {
            0 if batch_first => all.permute(&[2, 0, 1, 3]),
            0 => Ok(all),
            _ => laid_out(all),
        }
    };
    results.into_iter().enumerate().map(joined).collect()
}

/// The operations that one direction applies.
fn activations(node: &Node, cell: &Cell, direction: usize) -> Attempt<Vec<&'static str>> {
    let Some(given) = node.attribute("activations") else { return Ok(cell.activations.into()) };
    let count = cell.activations.len();
    let own = given.strings.get(direction * count..(direction + 1) * count);
    let operation = |name: &Vec<u8>| {
        let mut known = ["sigmoid", "tanh", "relu", "softplus"].into_iter();
        known.find(|known| name.eq_ignore_ascii_case(known.as_bytes())).ok_or_else(|| {
            format!("the activation {} is not supported", quoted(&String::from_utf8_lossy(name)))
        })
    };
    own.ok_or(format!("it needs {count} activations for each direction"))?
        .iter()
        .map(operation)
        .collect()
}
