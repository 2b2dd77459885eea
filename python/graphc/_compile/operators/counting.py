"""Operators whose result's shape depends on data. A trace follows the count, and holds only for it."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.scatters import run_numbers
from graphc._compile.operators.table import aten, call, cast, follow, rule


def chosen(mask: Tensor) -> Tensor:
    """The row-major positions of the true elements."""
    flat = cast(mask.reshape(-1), torch.bool)
    return _true_first(flat)[: follow(flat.sum())]


def _true_first(flat: Tensor) -> Tensor:
    return call("argsort", cast(flat, torch.int64), descending=True)


def coordinates(flat: Tensor, shape: torch.Size) -> list[Tensor]:
    if len(shape) == 1 or 0 in shape:
        return [flat] * len(shape)
    return [flat // math.prod(shape[dim + 1 :]) % size for dim, size in enumerate(shape)]


def _rows(flat: Tensor, shape: torch.Size) -> Tensor:
    return torch.stack(coordinates(flat, shape), 1) if shape else flat.new_zeros(len(flat), 0)


@rule(aten.nonzero, forms=False)
def _nonzero(out: None, x: Tensor) -> Tensor:
    return _rows(chosen(x), x.shape)


@rule(aten.nonzero_static, forms=False)
def _nonzero_static(out: None, x: Tensor, size: int, fill_value: int = -1) -> Tensor:
    flat = cast(x.reshape(-1), torch.bool)
    rows = _rows(torch.cat([_true_first(flat), flat.new_zeros(size, dtype=torch.int64)])[:size], x.shape)
    return rows.masked_fill(torch.arange(size).unsqueeze(1) >= flat.sum(), fill_value)


@rule(aten.masked_select, forms=False)
def _masked_select(out: None, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1).index_select(0, chosen(mask))


@rule(aten.one_hot, forms=False)
def _one_hot(out: None, index: Tensor, classes: int = -1) -> Tensor:
    return call("one_hot", index, follow(index.max()) + 1 if classes == -1 else classes)


@rule(aten.repeat_interleave.Tensor, forms=False)
def _repeat_interleave(out: None, repeats: Tensor, output_size: int | None = None) -> Tensor:
    total = follow(repeats.sum()) if output_size is None else output_size
    call("assert_all", (repeats >= 0).all() & (repeats.sum() == total))
    return run_numbers(repeats.cumsum(0), total).to(repeats.dtype)


@rule(aten.bincount, forms=False)
def _bincount(out: None, x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    length = follow((x.max() + 1).clamp_min(minlength)) if x.numel() else minlength
    if weights is None:
        weights = torch.ones_like(x, dtype=torch.int64)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(length).index_add(0, x, weights.detach())


@rule(aten.unique_consecutive, forms=False)
def _unique_consecutive(out: None, x: Tensor, inverse: bool = False, counts: bool = False, dim: Any = None) -> Any:
    if dim is not None:
        return NotImplemented
    flat = x.detach().reshape(-1)
    is_new = (flat != flat.roll(1)) | (torch.arange(len(flat)) == 0)
    starts = chosen(is_new)
    lengths = torch.cat([starts, starts.new_full([1], len(flat))]).diff()
    return flat[starts], (is_new.cumsum(0) - 1).reshape(x.shape), lengths


@rule(aten._unique2, forms=False)
def _unique(out: None, x: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    ordered, positions = x.reshape(-1).sort()
    values, groups, counts = _unique_consecutive(None, ordered)
    return values, groups.scatter(0, positions, groups).reshape(x.shape), counts


@rule(aten.histc, forms=False)
def _histc(out: None, x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    x, low, high = x.detach().reshape(-1), x.new_full((), min), x.new_full((), max)
    if min == max and len(x):
        low, high = x.aminmax()
    low, high = low - (low == high).to(x.dtype), high + (low == high).to(x.dtype)
    is_inside = (x >= low) & (x <= high)
    places = ((x - low) * bins / (high - low)).where(is_inside, 0).long().clamp_max(bins - 1)
    return x.new_zeros(bins).index_add(0, places, is_inside.to(x.dtype))
