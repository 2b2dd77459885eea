"""Constants and random draws."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import aten, call, cast, constant, draws_from, rule, tied
from graphc._compile.tensors.traced import Form


def full(out: Form, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.reshape(()).expand(out.shape)
    return call("full", out.shape, cast(value, out.dtype), dtype=out.dtype)


@rule(aten.zeros, aten.zeros_like, aten.new_zeros)
@rule(aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten.new_empty_strided, aten.empty_permuted)
def _zeros(out: Form, *_: Any, **__: Any) -> Tensor:
    return full(out, 0)


@rule(aten.ones, aten.ones_like, aten.new_ones)
def _ones(out: Form, *_: Any, **__: Any) -> Tensor:
    return full(out, 1)


@rule(aten.full, aten.full_like, aten.new_full, aten.scalar_tensor)
def _full(out: Form, *args: Any, **_: Any) -> Tensor:
    return full(out, args[-1])


@rule(aten.fill_, aten.fill, aten.zero_, aten.zero)
def _fill(out: Form, x: Tensor, value: Any = 0) -> Tensor:
    return tied(full(out, value), x)


@rule(aten.arange)
def _arange(out: Form, *bounds: Any, **_: Any) -> Tensor:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    dtype = torch.float64 if out.dtype.is_floating_point else torch.int64
    positions = call("arange", out.shape[0], dtype=out.dtype if (start, step) == (0, 1) else dtype)
    return positions if (start, step) == (0, 1) else positions * cast(step, dtype) + cast(start, dtype)


@rule(aten.linspace.default)
def _linspace(out: Form, start: Any, end: Any, steps: int, **_: Any) -> Tensor:
    return call("linspace", start, end, steps, dtype=out.dtype if out.dtype.is_floating_point else torch.float64)


@rule(aten.eye)
def _eye(out: Form, *_: Any, **__: Any) -> Tensor:
    return call("eye", *out.shape, dtype=out.dtype)


def _computed(op: Any, out: None, *args: Any, **kwargs: Any) -> Tensor:
    return constant(lambda: op(*args, **kwargs))


for _op in (
    aten.hann_window,
    aten.hamming_window,
    aten.bartlett_window,
    aten.blackman_window,
    aten.kaiser_window,
    aten.range,
):
    rule(_op, forms=False)(functools.partial(_computed, _op))


def _draw(name: str, out: Form, *_: Any, generator: Any = None, **__: Any) -> Tensor:
    draws_from(generator)
    return call(name, out.shape, dtype=out.dtype if out.dtype.is_floating_point else torch.float32)


rule(aten.rand, aten.rand_like)(functools.partial(_draw, "rand"))
rule(aten.randn, aten.randn_like)(functools.partial(_draw, "randn"))


@rule(aten.uniform_)
def _uniform(out: Form, x: Tensor, low: float = 0, high: float = 1, generator: Any = None) -> Tensor:
    return _draw("rand", out, generator=generator) * (high - low) + low


@rule(aten.normal_)
def _normal_in_place(out: Form, x: Tensor, mean: float = 0, std: float = 1, generator: Any = None) -> Tensor:
    return _normal(out, mean, std, generator=generator)


@rule(aten.normal)
def _normal(out: Form, mean: Any, std: Any = 1, *_: Any, generator: Any = None, **__: Any) -> Tensor:
    return (_draw("randn", out, generator=generator) * std + mean).detach()


@rule(aten.exponential_)
def _exponential(out: Form, x: Tensor, rate: float = 1, generator: Any = None) -> Tensor:
    uniform = _draw("rand", out, generator=generator).clamp_min(torch.finfo(out.dtype).eps / 4)
    return -uniform.log() / rate


@rule(aten.bernoulli_)
def _bernoulli_in_place(out: Form, x: Tensor, p: Any = 0.5, generator: Any = None) -> Tensor:
    return _draw("rand", out, generator=generator) < p


@rule(aten.bernoulli)
def _bernoulli(out: Form, x: Tensor, p: Any = None, generator: Any = None) -> Tensor:
    return _bernoulli_in_place(out, x, x if p is None else p, generator)


@rule(aten.randint)
def _randint(out: Form, *args: Any, generator: Any = None, **_: Any) -> Tensor:
    draws_from(generator)
    return call("randint", *args[:-1], list(out.shape))


@rule(aten.randint_like)
def _randint_like(out: Form, x: Tensor, *bounds: Any, generator: Any = None, **_: Any) -> Tensor:
    return _randint(out, *bounds, out.shape, generator=generator)


@rule(aten.random_.to, getattr(aten.random_, "from"))
def _random_in_place(out: Form, x: Tensor, *bounds: Any, generator: Any = None) -> Any:
    return NotImplemented if None in bounds else _randint(out, *bounds, out.shape, generator=generator)


@rule(aten.rrelu, forms=False)
def _rrelu(
    out: None, x: Tensor, low: float = 1 / 8, high: float = 1 / 3, training: bool = False, generator: Any = None
) -> Tensor:
    slope = _uniform(Form(tuple(x.shape), x.dtype), x, low, high, generator) if training else (low + high) / 2
    return torch.where(x > 0, x, x * slope)


@rule(aten.randperm)
def _randperm(out: Form, count: int, generator: Any = None, **_: Any) -> Tensor:
    return call("argsort", _draw("rand", Form(out.shape, torch.float64), generator=generator))


@rule(aten.multinomial)
def _multinomial(out: Form, weights: Tensor, count: int, replacement: bool = False, generator: Any = None) -> Tensor:
    draws_from(generator)
    return call("multinomial", weights, count, replacement)


@rule(aten.dropout, forms=False)
def _dropout(out: None, x: Tensor, p: float, train: bool) -> Tensor:
    if not train or p == 0:
        return x
    draws_from(None)
    return call("dropout", x, p)
