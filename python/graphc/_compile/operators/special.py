"""Functions of one or two elements that graphc composes from others."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import as_tensor, aten, call, cast, rule
from graphc._compile.tensors.traced import Form


@rule(aten.exp2)
def _exp2(out: Form, x: Tensor) -> Tensor:
    return call("pow", 2.0, cast(x, out.dtype))


@rule(aten.logaddexp2)
def _logaddexp2(out: Form, x: Tensor, y: Tensor) -> Tensor:
    return torch.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2)


@rule(aten.hypot)
def _hypot(out: Form, x: Tensor, y: Tensor) -> Tensor:
    """Scaling by the larger keeps the squares from overflowing."""
    larger = torch.maximum(x.abs(), y.abs()).detach()
    scale = torch.where((larger > 0) & (larger < math.inf), larger, 1)
    length = ((x / scale).square() + (y / scale).square()).sqrt() * scale
    return length.masked_fill(x.isinf() | y.isinf(), math.inf)


@rule(aten.signbit)
def _signbit(out: Form, x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


@rule(aten.copysign)
def _copysign(out: Form, x: Tensor, y: Any) -> Tensor:
    size = cast(x, out.dtype).abs()
    return torch.where(as_tensor(y, out.dtype).signbit(), -size, size)


@rule(aten.angle)
def _angle(out: Form, x: Tensor) -> Tensor:
    x = cast(x, out.dtype)
    return x.masked_fill(x >= 0, 0).masked_fill(x < 0, math.pi)


def _ignoring_nan(name: str, out: Form, x: Tensor, y: Tensor) -> Tensor:
    return torch.where(y.isnan(), x, torch.where(x.isnan(), y, getattr(torch, name)(x, y)))


rule(aten.fmax)(functools.partial(_ignoring_nan, "maximum"))
rule(aten.fmin)(functools.partial(_ignoring_nan, "minimum"))

# Torch's decompositions of the next three choose after computing, and would give NaN gradients.


@rule(aten.sinc)
def _sinc(out: Form, x: Tensor) -> Tensor:
    angle = x.double() * math.pi
    is_tiny = angle.abs() < 1e-4
    safe = angle.masked_fill(is_tiny, 1)
    return torch.where(is_tiny, 1 - angle.square() / 6, safe.sin() / safe)


def _times_log(name: str, out: Form, x: Any, y: Any) -> Tensor:
    x, y = as_tensor(x, out.dtype), as_tensor(y, out.dtype)
    pole = 0 if name == "log" else -1
    return x * call(name, torch.where((x == 0) & ((y <= pole) | y.isinf()), pole + 1, y))


rule(aten.xlogy)(functools.partial(_times_log, "log"))
rule(aten.special_xlog1py)(functools.partial(_times_log, "log1p"))


@rule(aten.round.decimals)
def _round(out: Form, x: Tensor, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    return (x * scale).round() / scale if decimals >= 0 else (x / scale).round() * scale


@rule(aten.polygamma)
def _polygamma(out: Form, order: int, x: Tensor) -> Tensor:
    return call("polygamma", order, cast(x, out.dtype))


def _polynomial(x: Tensor, coefficients: list[float]) -> Tensor:
    """The coefficients start with that of the lowest power."""
    *lower, highest = coefficients
    return functools.reduce(lambda total, term: total * x + term, reversed(lower), torch.full_like(x, highest))


@rule(aten.special_erfcx)
def _erfcx(out: Any, x: Tensor) -> Tensor:
    """Where `exp(x²)` would overflow, it takes the asymptotic series."""
    x = x.double()
    is_far = x > 25
    near, far = x.masked_fill(is_far, 0), x.masked_fill(~is_far, 25)
    series = [math.prod(-(2 * k + 1) / 2 for k in range(terms)) / math.sqrt(math.pi) for terms in range(9)]
    return torch.where(is_far, _polynomial(far**-2, series) / far, near.square().exp() * near.erfc())


@rule(aten.special_log_ndtr)
def _log_ndtr(out: Any, x: Tensor) -> Tensor:
    t = x.double() / -math.sqrt(2)
    in_tail = t > 1
    tail, rest = t.masked_fill(~in_tail, 1), t.masked_fill(in_tail, 0)
    return torch.where(in_tail, (_erfcx(out, tail) / 2).log() - tail.square(), ((-rest).erfc() / -2).log1p())


@rule(aten.special_ndtri)
def _ndtri(out: Form, p: Tensor) -> Tensor:
    """`2p - 1` loses the digits of a tiny `p`, so there Newton's method solves `log_ndtr(x) = log(p)`."""
    p = p.double()
    in_tail = (p > 0) & (p < 1e-4)
    wanted = p.masked_fill(~in_tail, 1e-4).log()
    x = -(-2 * wanted - (-4 * math.pi * wanted).log()).sqrt()
    for _ in range(4):
        x = x - (_log_ndtr(out, x) - wanted) * _erfcx(out, x / -math.sqrt(2)) * math.sqrt(math.pi / 2)
    return torch.where(in_tail, x, (2 * p.masked_fill(in_tail, 0.5) - 1).erfinv() * math.sqrt(2))


def _bessel(order: int, is_scaled: bool, out: Form, x: Tensor) -> Tensor:
    """The modified function of the first kind, by its power series or its asymptotic one."""
    x = x.double()
    is_far = x.abs() > 20
    near, far = x.masked_fill(is_far, 0), x.masked_fill(~is_far, 20)
    power_series = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(40)]
    of_near = _polynomial(near.square() / 4, power_series) * (near / 2) ** order
    series = [math.prod(((2 * k + 1) ** 2 - 4 * order**2) / (8 * k + 8) for k in range(terms)) for terms in range(24)]
    of_far = _polynomial(1 / far.abs(), series) * (2 * math.pi * far.abs()).rsqrt() * far.sign() ** order
    if is_scaled:
        return torch.where(is_far, of_far, of_near * (-near.abs()).exp())
    return torch.where(is_far, of_far * far.abs().exp(), of_near)


rule(aten.i0, aten.special_modified_bessel_i0)(functools.partial(_bessel, 0, False))
rule(aten.special_i1, aten.special_modified_bessel_i1)(functools.partial(_bessel, 1, False))
rule(aten.special_i0e)(functools.partial(_bessel, 0, True))
rule(aten.special_i1e)(functools.partial(_bessel, 1, True))
