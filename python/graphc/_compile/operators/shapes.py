"""Joining, splitting, repeating and padding."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from torch import Tensor

from graphc._compile.operators.table import aten, call, cast, rule
from graphc._compile.tensors.traced import Form


@rule(aten.cat)
def _cat(out: Form, tensors: list[Tensor], dim: int = 0) -> Tensor:
    return call("cat", [cast(each, out.dtype) for each in tensors if each.dim() == len(out.shape)], dim)


@rule(aten.stack)
def _stack(out: Form, tensors: list[Tensor], dim: int = 0) -> Tensor:
    return call("stack", [cast(each, out.dtype) for each in tensors], dim)


@rule(aten.split_with_sizes, aten.unsafe_split_with_sizes, forms=False)
def _split_with_sizes(out: None, x: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
    if sum(sizes) != x.shape[dim]:
        raise RuntimeError(f"the sizes {sizes} do not add up to {x.shape[dim]}")
    return [aten.slice(x, dim, end - size, end) for size, end in zip(sizes, itertools.accumulate(sizes))]


@rule(aten.split.Tensor, aten.unsafe_split.Tensor, forms=False)
def _split(out: None, x: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    return [aten.slice(x, dim, start, start + size) for start in range(0, max(x.shape[dim], 1), max(size, 1))]


@rule(aten.unbind.int, forms=False)
def _unbind(out: None, x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


def _same(name: str, out: Form, *args: Any, **kwargs: Any) -> Tensor:
    return call(name, *args, **kwargs)


for _name in ("repeat", "tril", "triu", "slice_scatter", "select_scatter", "pixel_shuffle", "roll"):
    rule(getattr(aten, _name))(functools.partial(_same, _name))


@rule(aten.flip)
def _flip(out: Form, x: Tensor, dims: list[int]) -> Tensor:
    return call("flip", x, dims) if x.dim() and dims else call("clone", x)


@rule(aten.constant_pad_nd)
def _constant_pad(out: Form, x: Tensor, pad: list[int], value: Any = 0) -> Tensor:
    return call("pad", x, pad, value=cast(value, x.dtype))


@rule(aten.reflection_pad1d, aten.reflection_pad2d, aten.reflection_pad3d)
def _reflection_pad(out: Form, x: Tensor, pad: list[int]) -> Any:
    return call("pad", x, pad, "reflect") if min(pad) >= 0 else NotImplemented


@rule(aten.replication_pad1d, aten.replication_pad2d, aten.replication_pad3d)
def _replication_pad(out: Form, x: Tensor, pad: list[int]) -> Any:
    return call("pad", x, pad, "replicate") if min(pad) >= 0 else NotImplemented
