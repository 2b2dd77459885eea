"""Operators that write at positions which are data."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import as_tensor, aten, call, cast, rule, with_axis
from graphc._compile.tensors.traced import Form
from graphc._errors import Unsupported


def _combining(
    name: str, out: Form, x: Tensor, dim: int, index: Tensor, source: Any, *args: Any, **kwargs: Any
) -> Tensor:
    dtype = torch.int64 if x.dtype == torch.bool else x.dtype
    return call(name, cast(x, dtype), dim, index, cast(cast(source, x.dtype), dtype), *args, **kwargs)


for _name in ("scatter", "scatter_add", "scatter_reduce", "index_add", "index_copy", "index_reduce"):
    rule(getattr(aten, _name))(functools.partial(_combining, _name))


def from_start(index: Tensor, size: int) -> Tensor:
    """A position that is out of range stays as it is, for the error to name."""
    return torch.where((index < 0) & (index >= -size), index + size, index)


@rule(aten.index_fill)
def _index_fill(out: Form, x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    """Through a mask, so that `value` gets a slice's gradient once however often it is named."""
    shape = [1] * with_axis(x).dim()
    shape[dim] = with_axis(x).shape[dim]
    is_named = x.new_zeros(shape[dim], dtype=torch.bool).scatter(0, from_start(index, shape[dim]).reshape(-1), True)
    return torch.where(is_named.reshape(shape), as_tensor(value, x.dtype), x).reshape(out.shape)


@rule(aten.put)
def _put(out: Form, x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.reshape(-1).index_put((index.reshape(-1),), source.reshape(-1), accumulate).reshape(out.shape)


@rule(aten.masked_scatter)
def _masked_scatter(out: Form, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    # Where the mask is false the first element is read, and there is one even if `source` is empty.
    elements = torch.cat([source.new_zeros(1), source.reshape(-1)])
    taken = elements.index_select(0, mask.reshape(-1).cumsum(0).where(mask.reshape(-1), 0))
    return torch.where(mask, taken.reshape(x.shape), x)


@rule(aten.diagonal_scatter)
def _diagonal_scatter(out: Form, x: Tensor, source: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    result = x.clone()
    result.diagonal(*args, **kwargs).copy_(source)
    return result


@rule(aten._embedding_bag, aten._embedding_bag_forward_only, forms=False)
def _embedding_bag(
    out: None,
    weight: Tensor,
    index: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    factors: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Tensor, ...]:
    """Only the first result reaches `F.embedding_bag`'s caller."""
    if by_frequency or sparse:
        raise Unsupported("graphc has no `sparse=True` or `scale_grad_by_freq=True`")
    count, rows = len(offsets) - has_last_offset, call("embedding", index, weight)
    rows = rows if factors is None else rows * factors.unsqueeze(1)
    # What belongs to no bag goes to one more, which is dropped.
    bags = run_numbers(offsets[1:], len(index)).masked_fill(index == padding, count)
    start = weight.new_zeros(count + 1, weight.shape[1])
    if mode == 0:
        combined = start.index_add(0, bags, rows)
    else:
        combined = call("index_reduce", start, 0, bags, rows, "mean" if mode == 1 else "amax", False)
    return combined[:count].clone(), bags, offsets.new_zeros(0), offsets.new_zeros(0)


def run_numbers(ends: Tensor, length: int) -> Tensor:
    """For each position up to `length`, how many of the runs that end at `ends` lie before it."""
    ends = cast(ends, torch.int64)
    return ends.new_zeros(length + 1).index_add(0, ends, torch.ones_like(ends)).cumsum(0)[:length]
