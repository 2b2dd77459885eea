"""Operators whose positions are data."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import aten, call, cast, follow, rule
from graphc._compile.tensors.traced import Form
from graphc._errors import Unsupported


@rule(aten.embedding)
def _embedding(
    out: Form, weight: Tensor, index: Tensor, padding: int = -1, by_frequency: bool = False, sparse: bool = False
) -> Tensor:
    if by_frequency or sparse:
        raise Unsupported("graphc has no `sparse=True` or `scale_grad_by_freq=True`")
    return call("embedding", index, weight, None if padding < 0 else padding)


def _with_axis(x: Tensor) -> Tensor:
    return x if x.dim() else x.reshape(1)


@rule(aten.index_select)
def _index_select(out: Form, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return call("index_select", _with_axis(x), dim, index).reshape(out.shape)


@rule(aten.gather)
def _gather(out: Form, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    return call("gather", _with_axis(x), dim, _with_axis(index)).reshape(out.shape)


@rule(aten.index_add)
def _index_add(out: Form, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> Tensor:
    return call("index_add", _with_axis(x), dim, index, _with_axis(source), alpha).reshape(out.shape)


@rule(aten.scatter_add)
def _scatter_add(out: Form, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return call("scatter_add", _with_axis(x), dim, _with_axis(index), _with_axis(source)).reshape(out.shape)


@rule(aten.scatter.src, aten.scatter.value)
def _scatter(out: Form, x: Tensor, dim: int, index: Tensor, source: Any) -> Tensor:
    source = source if isinstance(source, Tensor) else x.new_full(index.shape, source)
    return call("scatter", _with_axis(x), dim, _with_axis(index), _with_axis(source)).reshape(out.shape)


@rule(aten.one_hot, forms=False)
def _one_hot(out: None, index: Tensor, classes: int = -1) -> Tensor:
    return call("one_hot", index, follow(index.max()) + 1 if classes == -1 else classes)


def _chosen(mask: Tensor) -> Tensor:
    """The row-major positions of the true elements. The trace holds only for as many."""
    flat = cast(mask.reshape(-1), torch.bool)
    return call("argsort", cast(flat, torch.int64), descending=True)[: follow(flat.sum())]


def _coordinates(mask: Tensor) -> list[Tensor]:
    flat = _chosen(mask)
    return [
        flat // math.prod(mask.shape[dim + 1 :]) % size if mask.dim() > 1 else flat
        for dim, size in enumerate(mask.shape)
    ]


@rule(aten.nonzero, forms=False)
def _nonzero(out: None, x: Tensor) -> Tensor:
    return torch.stack(_coordinates(x), 1) if x.dim() else _chosen(x).new_zeros(len(_chosen(x)), 0)


@rule(aten.masked_select, forms=False)
def _masked_select(out: None, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1).index_select(0, _chosen(mask))


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


class _Indexing:
    """Advanced indexing, as one index into the axes that it joins."""

    def __init__(self, x: Tensor, indices: list[Tensor | None]) -> None:
        plain: list[Tensor | None] = []
        for index in indices:
            if index is not None and _is_mask(index):
                if index.shape != x.shape[len(plain) : len(plain) + index.dim()]:
                    raise IndexError(
                        f"a mask of shape {list(index.shape)} does not match a tensor of shape {list(x.shape)}"
                    )
                plain += _coordinates(index)
            else:
                plain.append(index)
        given = {dim: index for dim, index in enumerate(plain) if index is not None}
        dims, others = list(given), [dim for dim in range(x.dim()) if dim not in given]
        #: Where the axes of the indices stand in the result: in place if they are neighbours, and otherwise first.
        self.axis = dims[0] if dims == list(range(dims[0], dims[-1] + 1)) else 0
        self.order = others[: self.axis] + dims + others[self.axis :]
        self.permuted_shape = [x.shape[dim] for dim in self.order]
        before, after = self.permuted_shape[: self.axis], self.permuted_shape[self.axis + len(dims) :]
        self.joined = x.permute(self.order).reshape([*before, math.prod(x.shape[dim] for dim in dims), *after])
        position, is_inside = None, None
        for dim, index in given.items():
            size, index = x.shape[dim], cast(index, torch.int64)
            index = torch.where((index < 0) & (index >= -size), index + size, index)
            position = index if position is None else position * size + index
            is_inside = ((index >= 0) & (index < size)) & (True if is_inside is None else is_inside)
        assert position is not None and is_inside is not None
        self.shape = [*before, *position.shape, *after]
        self.index = (position if len(given) == 1 else torch.where(is_inside, position, -1)).reshape(-1)
        self.flat_shape = [*before, len(self.index), *after]

    def restored(self, joined: Tensor) -> Tensor:
        return joined.reshape(self.permuted_shape).permute(sorted(range(len(self.order)), key=self.order.__getitem__))


@rule(aten.index.Tensor, aten._unsafe_index.Tensor, forms=False)
def _index(out: None, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    at = _Indexing(x, indices)
    return call("index_select", at.joined, at.axis, at.index).reshape(at.shape).to(x.dtype).clone()


@rule(aten.index_put, aten.index_put_, aten._index_put_impl_, aten._unsafe_index_put, forms=False)
def _index_put(
    out: Any, x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False, *_: Any
) -> Tensor:
    *skipped, mask = indices
    if mask is not None and _is_mask(mask) and all(each is None for each in skipped) and values.numel() == 1:
        # One value for all that a mask chooses needs no count of them.
        if mask.shape != x.shape[len(skipped) : len(skipped) + mask.dim()]:
            raise IndexError(f"a mask of shape {list(mask.shape)} does not match a tensor of shape {list(x.shape)}")
        mask, value = mask.reshape([*mask.shape, *[1] * (x.dim() - len(skipped) - mask.dim())]), values.reshape(())
        return torch.where(cast(mask, torch.bool), x + value if accumulate else value, x).to(x.dtype)
    at = _Indexing(x, indices)
    values = cast(values.new_empty(at.shape).copy_(values).reshape(at.flat_shape), x.dtype)
    return at.restored(call("index_add" if accumulate else "index_copy", at.joined, at.axis, at.index, values)).to(
        x.dtype
    )
