"""Sorting, and what is picked from sorted elements."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import as_tensor, aten, call_all, cast, grafted, rule, with_axis
from graphc._compile.tensors.traced import Form


def _sortable(x: Tensor) -> Tensor:
    return with_axis(cast(x, torch.int64) if x.dtype == torch.bool else x)


def _shaped(out: Any, results: list[Tensor]) -> list[Tensor]:
    return [result.reshape(form.shape) for result, form in zip(results, out)]


@rule(aten.sort)
def _sort(out: Any, x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> list[Tensor]:
    return _shaped(out, call_all("sort", _sortable(x), dim, descending))


@rule(aten.topk)
def _topk(out: Any, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Tensor]:
    return _shaped(out, call_all("topk", _sortable(x), k if x.dim() else 1, dim, largest))


@rule(aten.kthvalue)
def _kthvalue(out: Any, x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    return _shaped(out, [each.select(dim, k - 1) for each in call_all("sort", _sortable(x), dim)])


def _median(ignores_nan: bool, out: Any, x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
    """NaN sorts last, so the first NaN follows the numbers."""
    ordered = call_all("sort", _sortable(x), dim)
    numbers, size = (~ordered[0].isnan()).sum(dim, keepdim=True), ordered[0].shape[dim]
    rank = (numbers - 1).clamp_min(0) // 2
    rank = rank if ignores_nan else torch.where(numbers < size, numbers, rank)
    return _shaped(out, [each.gather(dim, rank) for each in ordered])


def _median_of_all(ignores_nan: bool, out: Form, x: Tensor) -> Tensor:
    """Equal elements share the gradient."""
    if x.numel() == 0:
        return x.sum() + math.nan
    middle, _ = _median(ignores_nan, (out, out), x.detach().reshape(-1), 0)
    is_middle = (x == middle) | (x.isnan() & middle.isnan())
    return grafted(middle, x.where(is_middle, 0).sum() / is_middle.sum())


for _packet in (aten.median, aten.nanmedian):
    rule(_packet.dim)(functools.partial(_median, _packet is aten.nanmedian))
    rule(_packet.default)(functools.partial(_median_of_all, _packet is aten.nanmedian))


@rule(aten.mode)
def _mode(out: Any, x: Tensor, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    """The end of the first of the longest runs of equal elements."""
    values, positions = call_all("sort", _sortable(x).movedim(dim, -1))
    places = torch.arange(values.shape[-1])
    starts = places.where(values != values.roll(1, -1), 0).cummax(-1).values
    end = (places - starts).argmax(-1, keepdim=True)
    return _shaped(out, [values.gather(-1, end), positions.gather(-1, end)])


@rule(aten.searchsorted)
def _searchsorted(
    out: Form, ordered: Tensor, values: Any, right: bool = False, side: Any = None, sorter: Any = None, **_: Any
) -> Tensor:
    """A binary search, which settles one bit of the position in each round."""
    ordered = ordered if sorter is None else ordered.gather(-1, sorter)
    values = as_tensor(values, torch.result_type(ordered, values))
    values = values.reshape(-1) if ordered.dim() == 1 else values
    size, passed = ordered.shape[-1], torch.zeros_like(values, dtype=torch.int64)
    for bit in reversed(range(size.bit_length())):
        further = passed + (1 << bit)
        last = ordered.gather(-1, further.clamp_max(size) - 1)
        stops = last > values if right or side == "right" else last >= values
        passed = torch.where(stops | (further > size), passed, further)
    return passed.reshape(out.shape)


@rule(aten.bucketize)
def _bucketize(out: Form, values: Any, boundaries: Tensor, **options: Any) -> Tensor:
    return _searchsorted(out, boundaries, values, **options)
