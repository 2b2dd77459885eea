"""Pooling, resizing and sampling."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import aten, call, constant, rule, tied
from graphc._compile.tensors.traced import Form


def _pool(name: str, out: None, x: Tensor, size: list[int], stride: Any = None, *options: Any) -> Tensor:
    return call(name, x, size, stride or None, *options)


def _adaptive_pool(name: str, out: None, x: Tensor, size: list[int]) -> Tensor:
    return call(name, x, size)


for _rank in (1, 2, 3):
    for _name in (f"max_pool{_rank}d", f"avg_pool{_rank}d"):
        rule(getattr(aten, _name), forms=False)(functools.partial(_pool, _name))
    _name = f"adaptive_avg_pool{_rank}d"
    rule(getattr(aten, _name), forms=False)(functools.partial(_adaptive_pool, _name))


@rule(aten.max_pool2d_with_indices_backward)
def _max_pool_backward(out: Form, gradient: Tensor, x: Tensor, *args: Any) -> Tensor:
    spread = torch.zeros_like(x).flatten(-2).scatter_add(-1, args[-1].flatten(-2), gradient.flatten(-2))
    return tied(spread.reshape(out.shape), x)


@rule(aten.adaptive_max_pool2d, aten.adaptive_max_pool3d)
def _adaptive_max_pool(out: tuple[Form, Form], x: Tensor, counts: list[int]) -> list[Tensor]:
    def windows() -> Tensor:
        """The row-major positions in each window. A short one repeats its last."""
        table = torch.zeros(1, 1, dtype=torch.int64)
        for size, count in zip(x.shape[-len(counts) :], counts):
            first, last = torch.arange(count) * size // count, (torch.arange(1, count + 1) * size - 1) // count
            along = (first[:, None] + torch.arange(int((last - first).max()) + 1)).minimum(last[:, None])
            table = (table[:, None, :, None] * size + along[None, :, None, :]).flatten(2).flatten(0, 1)
        return table

    table, flat = constant(windows), x.flatten(-len(counts))
    values, taps = flat.index_select(-1, table.reshape(-1)).unflatten(-1, table.shape).max(-1, keepdim=True)
    positions = table.expand(*flat.shape[:-1], *table.shape).gather(-1, taps)
    return [values.reshape(out[0].shape), positions.reshape(out[1].shape)]


@rule(aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, aten.upsample_nearest3d.vec)
def _nearest(out: Form, x: Tensor, size: Any, scales: Any) -> Any:
    return call("interpolate", x, size, scales) if x.is_floating_point() else NotImplemented


@rule(aten.upsample_linear1d.vec, aten.upsample_bilinear2d.vec, aten.upsample_trilinear3d.vec)
def _linear(out: Form, x: Tensor, size: Any, align_corners: bool, scales: Any) -> Tensor:
    return call("interpolate", x, size, scales, ["linear", "bilinear", "trilinear"][x.dim() - 3], align_corners)


def _separable(op: Any, out: Form, x: Tensor, size: list[int], aligns: bool, *scales: Any, **named: Any) -> Any:
    """A product with a matrix along each axis. Torch gives that matrix, as the resized identity."""

    def matrix(axis: int) -> Tensor:
        length, scale = x.shape[2 + axis], [*scales, None, None][axis] or named.get(("scales_h", "scales_w")[axis])
        rows = torch.eye(length, dtype=x.dtype).reshape(length, 1, 1, length)
        return op(rows, [1, size[axis]], aligns, None, scale).reshape(length, size[axis])

    if not x.is_floating_point():
        return NotImplemented
    rows, columns = (constant(functools.partial(matrix, axis)) for axis in (0, 1))
    return call("einsum", "nchw,wv,hu->ncuv", x, columns, rows)


for _op in (aten._upsample_bilinear2d_aa.default, aten._upsample_bicubic2d_aa.default):
    rule(_op)(functools.partial(_separable, _op))


@rule(aten.grid_sampler, aten.grid_sampler_2d, aten.grid_sampler_3d, forms=False)
def _grid_sample(out: None, x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool) -> Tensor:
    modes, paddings = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
    return call("grid_sample", x, grid, modes[mode], paddings[padding], aligns)
