"""Reductions and scans."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import aten, call, call_all, cast, constant, follow, grafted, rule, with_axis
from graphc._compile.tensors.traced import Form


def _in_result_type(
    name: str, out: Form, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    return call(name, cast(x, torch.int64 if out.dtype == torch.bool else out.dtype), dim, keepdim)


for _name in ("sum", "prod", "mean", "amax", "amin", "logsumexp"):
    rule(getattr(aten, _name))(functools.partial(_in_result_type, _name))
rule(aten.max.default)(functools.partial(_in_result_type, "amax"))
rule(aten.min.default)(functools.partial(_in_result_type, "amin"))


def _truth(name: str, out: Form, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return cast(x, torch.bool) if dim == [] else call(name, x, dim, keepdim)


rule(aten.any, aten._is_any_true)(functools.partial(_truth, "any"))
rule(aten.all, aten._is_all_true)(functools.partial(_truth, "all"))


def _position(name: str, out: Form, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return call(name, cast(x, torch.int64) if x.dtype == torch.bool else x, dim, keepdim)


rule(aten.argmax)(functools.partial(_position, "argmax"))
rule(aten.argmin)(functools.partial(_position, "argmin"))


def _extreme(name: str, out: tuple[Form, Form], x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """Unlike `amax`, it gives the whole gradient to the element whose position it gives."""
    x = with_axis(x)
    positions = _position(name, out[1], x, dim, True)
    return call("gather", x, dim, positions).reshape(out[0].shape), positions.reshape(out[1].shape)


rule(aten.max.dim)(functools.partial(_extreme, "argmax"))
rule(aten.min.dim)(functools.partial(_extreme, "argmin"))


def _spread(name: str, out: Form, x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    return call(name, x, dim, keepdim=keepdim, correction=1 if correction is None else correction)


rule(aten.var.correction)(functools.partial(_spread, "var"))
rule(aten.std.correction)(functools.partial(_spread, "std"))


def _with_mean(name: str, out: Any, x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    return _spread(name, out, x, dim, correction, keepdim), call("mean", x, dim, keepdim)


rule(aten.var_mean.correction)(functools.partial(_with_mean, "var"))
rule(aten.std_mean.correction)(functools.partial(_with_mean, "std"))


@rule(aten.linalg_vector_norm)
def _vector_norm(
    out: Form, x: Tensor, ord: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    return call("vector_norm", cast(x, out.dtype), ord, dim, keepdim)


def _along(name: str, out: Form, x: Tensor, dim: int, *_: Any, **__: Any) -> Tensor:
    return call(name, cast(x, out.dtype), dim)


rule(aten._softmax)(functools.partial(_along, "softmax"))
rule(aten._log_softmax)(functools.partial(_along, "log_softmax"))
for _name in ("cumsum", "cumprod", "logcumsumexp"):
    rule(getattr(aten, _name))(functools.partial(_along, _name))


def _running_extreme(name: str, out: Any, x: Tensor, dim: int) -> list[Tensor]:
    return call_all(name, cast(x, torch.int64) if x.dtype == torch.bool else x, dim)


rule(aten.cummax)(functools.partial(_running_extreme, "cummax"))
rule(aten.cummin)(functools.partial(_running_extreme, "cummin"))


def _distances(x: Tensor, y: Tensor, order: float) -> Tensor:
    distances = call("vector_norm", x - y, order, -1)
    if order != torch.inf:
        return distances
    # Unlike the norm, they give each of several largest differences the whole gradient.
    sizes = (x - y).abs()
    return grafted(distances, sizes.where(sizes == distances.unsqueeze(-1), 0).sum(-1))


@rule(aten._cdist_forward)
def _cdist(out: Form, x: Tensor, y: Tensor, order: float, mode: Any) -> Tensor:
    return _distances(x.unsqueeze(-2), y.unsqueeze(-3), order)


@rule(aten._pdist_forward)
def _pdist(out: Form, x: Tensor, order: float = 2) -> Tensor:
    first, second = constant(lambda: torch.triu_indices(len(x), len(x), 1))
    return _distances(x[first], x[second], order)


@rule(aten.equal, forms=False)
def _equal(out: None, x: Tensor, y: Tensor) -> bool:
    return x.shape == y.shape and follow((x == y).all())


@rule(aten.allclose, forms=False)
def _allclose(out: None, *args: Any, **kwargs: Any) -> bool:
    return follow(torch.isclose(*args, **kwargs).all())
