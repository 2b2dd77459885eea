"""LSTM and GRU, with the product of the inputs taken once for the whole sequence."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import aten, call, call_all, rule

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
            state, steps, order = [part[index] for part in first], [], -1 if direction else 1
            for fed in call_all("unbind", call("linear", x, own[0], own[2]))[::order]:
                state = cell(fed, state, own[1], own[3])
                steps.append(state[0])
            outputs.append(call("stack", steps[::order]))
            last.append(state)
        x = call("cat", outputs, 2) if is_bidirectional else outputs[0]
    return x.transpose(0, 1) if batch_first else x, *(call("stack", parts) for parts in zip(*last))


@rule(aten.lstm.input, forms=False)
def _lstm(out: None, *args: Any) -> Any:
    return _layers(_lstm_cell, *args)


@rule(aten.gru.input, forms=False)
def _gru(out: None, x: Tensor, first: Tensor, *args: Any) -> Any:
    return _layers(_gru_cell, x, [first], *args)
