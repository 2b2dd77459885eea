"""Embeddings, gathers and advanced indexing."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.counting import chosen, coordinates
from graphc._compile.operators.scatters import from_start
from graphc._compile.operators.table import aten, call, cast, grafted, rule
from graphc._compile.tensors.traced import Form
from graphc._errors import Unsupported


@rule(aten.embedding)
def _embedding(
    out: Form, weight: Tensor, index: Tensor, padding: int = -1, by_frequency: bool = False, sparse: bool = False
) -> Tensor:
    if sparse:
        raise Unsupported("graphc has no sparse gradients; leave out `sparse=True`")
    rows = call("embedding", index, weight, None if padding < 0 else padding)
    if not by_frequency:
        return rows
    counts = weight.new_zeros(len(weight)).index_put((index,), weight.new_ones(()), True)
    return grafted(rows, rows / counts[index].unsqueeze(-1))


@rule(aten.embedding_renorm_)
def _embedding_renorm(out: Form, weight: Tensor, index: Tensor, most: float, order: float) -> Tensor:
    index = from_start(index.reshape(-1), len(weight))
    rows = weight.index_select(0, index)
    norms = torch.linalg.vector_norm(rows, order, 1, True)
    return weight.index_copy(0, index, torch.where(norms > most, rows * (most / (norms + 1e-7)), rows))


@rule(aten.index_select)
def _index_select(out: Form, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return call("index_select", x, dim, index)


@rule(aten.gather)
def _gather(out: Form, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    return call("gather", x, dim, cast(index, torch.int64))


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
                plain += coordinates(chosen(index), index.shape)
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
            index = from_start(index, size)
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
