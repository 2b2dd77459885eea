"""RNN, LSTM and GRU, each layer and direction as a scan."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import aten, call, call_all, rule
from graphc._compile.scans.recording import Rounds, record
from graphc._compile.trace import current

#: Takes the product of one input, the state, and the hidden weight and bias. The output is the new state's first part.
Cell = Callable[[Tensor, list[Tensor], Tensor, Tensor | None], list[Tensor]]


def _lstm_cell(fed: Tensor, state: list[Tensor], weight: Tensor, bias: Tensor | None) -> list[Tensor]:
    enter, forget, new, show = call_all("chunk", call("add", fed, call("linear", state[0], weight, bias)), 4, 1)
    cell = call(
        "add", call("mul", call("sigmoid", forget), state[1]), call("mul", call("sigmoid", enter), call("tanh", new))
    )
    return [call("mul", call("sigmoid", show), call("tanh", cell)), cell]


def _gru_cell(fed: Tensor, state: list[Tensor], weight: Tensor, bias: Tensor | None) -> list[Tensor]:
    given, kept = call_all("chunk", fed, 3, 1), call_all("chunk", call("linear", state[0], weight, bias), 3, 1)
    reset, update = (call("sigmoid", call("add", given[gate], kept[gate])) for gate in (0, 1))
    new = call("tanh", call("add", given[2], call("mul", reset, kept[2])))
    return [call("add", call("mul", call("sub", state[0], new), update), new)]


def _rnn_cell(name: str, fed: Tensor, state: list[Tensor], weight: Tensor, bias: Tensor | None) -> list[Tensor]:
    return [call(name, call("add", fed, call("linear", state[0], weight, bias)))]


def _round(cell: Cell, own: list[Any], state: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    state = cell(call("linear", row[0], own[0], own[2]), state, own[1], own[3])
    return state, state[:1]


def _layers(
    cell: Cell,
    x: Tensor,
    first: list[Tensor],
    params: list[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> Any:
    directions, each = 1 + is_bidirectional, 2 + 2 * has_biases
    if len(params) != layers * directions * each:
        return NotImplemented
    x, last = x.transpose(0, 1) if batch_first else x, []
    for layer in range(layers):
        x, outputs = torch.dropout(x, dropout if layer else 0, train), []
        for direction in range(directions):
            index = layer * directions + direction
            own: list[Any] = [*params[index * each : (index + 1) * each], None, None]
            body, rounds = functools.partial(_round, cell, own), Rounds(x.shape[0], reverse=direction == 1)
            state, steps = record(current(), body, [part[index] for part in first], [x], rounds)
            outputs += steps
            last.append(state)
        x = call("cat", outputs, 2) if is_bidirectional else outputs[0]
    return x.transpose(0, 1) if batch_first else x, *(call("stack", parts) for parts in zip(*last))


@rule(aten.lstm.input, forms=False)
def _lstm(out: None, *args: Any) -> Any:
    return _layers(_lstm_cell, *args)


@rule(aten.gru.input, forms=False)
def _gru(out: None, x: Tensor, first: Tensor, *args: Any) -> Any:
    return _layers(_gru_cell, x, [first], *args)


@rule(aten.rnn_tanh.input, forms=False)
def _rnn_tanh(out: None, x: Tensor, first: Tensor, *args: Any) -> Any:
    return _layers(functools.partial(_rnn_cell, "tanh"), x, [first], *args)


@rule(aten.rnn_relu.input, forms=False)
def _rnn_relu(out: None, x: Tensor, first: Tensor, *args: Any) -> Any:
    return _layers(functools.partial(_rnn_cell, "relu"), x, [first], *args)
