"""Norms."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from graphc._compile.operators.table import aten, call, rule
from graphc._compile.tensors import traced
from graphc._compile.tensors.variables import Slot
from graphc._compile.trace import current


def _state(tensor: Tensor | None) -> Slot | None:
    """Its slot, if it is a whole variable that an operation can assign."""
    place = None if tensor is None else traced.place_of(current(), tensor)
    if (
        place is not None
        and isinstance(place.storage, Slot)
        and place.read().is_declared
        and not place.storage.is_param
    ):
        return place.storage
    return None


@rule(aten.batch_norm, forms=False)
def _batch_norm(
    out: None,
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Any,
    var: Any,
    training: bool,
    momentum: float,
    eps: float,
    _: bool,
) -> Any:
    if x.numel() == 0:
        return NotImplemented
    states = [_state(mean), _state(var)]
    if not training or all(states):
        result = call("batch_norm", x, mean, var, weight, bias, training, momentum, eps)
        for state in filter(None, states if training else ()):
            state.changed()
        return result
    axes = [axis for axis in range(x.dim()) if axis != 1]
    with torch.no_grad():
        for running, statistic in ((mean, x.mean), (var, x.var)):
            if running is not None:
                running.copy_(running * (1 - momentum) + statistic(axes) * momentum)
    return call("batch_norm", x, None, None, weight, bias, True, momentum, eps)


@rule(aten.layer_norm, forms=False)
def _layer_norm(
    out: None, x: Tensor, shape: list[int], weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Any:
    return call("layer_norm", x, shape, weight, bias, eps) if eps >= 0 else NotImplemented


@rule(aten.group_norm, forms=False)
def _group_norm(
    out: None, x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Any:
    return call("group_norm", x, groups, weight, bias, eps) if eps >= 0 else NotImplemented


@rule(aten.rms_norm, forms=False)
def _rms_norm(out: None, x: Tensor, shape: list[int], weight: Any = None, eps: float | None = None) -> Any:
    return call("rms_norm", x, shape, weight, eps) if eps is None or eps >= 0 else NotImplemented


def _with_statistics(op: Any, out: None, *args: Any, **kwargs: Any) -> Any:
    """Torch's decomposition would give a history to the running statistics, and to those that follow the result."""
    is_running = [each.name.startswith("running") for each in op._schema.arguments]
    given = [arg.detach() if runs and arg is not None else arg for arg, runs in zip(args, is_running)]
    result, *statistics = decomposition_table[op](*given, **kwargs)
    return result, *(each.detach() for each in statistics)


for _op in (
    aten.native_layer_norm.default,
    aten.native_batch_norm.default,
    aten._native_batch_norm_legit.default,
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_no_training.default,
    aten._batch_norm_with_update.default,
    aten._batch_norm_no_update.default,
):
    rule(_op, forms=False)(functools.partial(_with_statistics, _op))
