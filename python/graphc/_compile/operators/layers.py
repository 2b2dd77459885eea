"""Norms, pooling and resizing."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import aten, call, rule
from graphc._compile.tensors import traced
from graphc._compile.tensors.traced import Form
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
) -> Tensor:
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
) -> Tensor:
    return call("layer_norm", x, shape, weight, bias, eps)


@rule(aten.group_norm, forms=False)
def _group_norm(
    out: None, x: Tensor, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    return call("group_norm", x, groups, weight, bias, eps)


@rule(aten.rms_norm, forms=False)
def _rms_norm(out: None, *args: Any) -> Tensor:
    return call("rms_norm", *args)


def _pool(name: str, out: None, x: Tensor, size: list[int], stride: Any = None, *options: Any) -> Tensor:
    return call(name, x, size, stride or None, *options)


def _adaptive_pool(name: str, out: None, x: Tensor, size: list[int]) -> Tensor:
    return call(name, x, size)


for _rank in (1, 2, 3):
    for _name in (f"max_pool{_rank}d", f"avg_pool{_rank}d"):
        rule(getattr(aten, _name), forms=False)(functools.partial(_pool, _name))
    _name = f"adaptive_avg_pool{_rank}d"
    rule(getattr(aten, _name), forms=False)(functools.partial(_adaptive_pool, _name))


@rule(aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, aten.upsample_nearest3d.vec)
def _nearest(out: Form, x: Tensor, size: Any, scales: Any) -> Tensor:
    return call("interpolate", x, size, scales)


@rule(aten.upsample_linear1d.vec, aten.upsample_bilinear2d.vec, aten.upsample_trilinear3d.vec)
def _linear(out: Form, x: Tensor, size: Any, align_corners: bool, scales: Any) -> Tensor:
    return call("interpolate", x, size, scales, ["linear", "bilinear", "trilinear"][x.dim() - 3], align_corners)
