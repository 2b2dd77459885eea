"""Operators that treat each element alone."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import as_tensor, aten, call, cast, has_history, rule, tied
from graphc._compile.tensors.traced import Form


def _in_result_type(name: str, out: Form, x: Any, *options: Any, **keywords: Any) -> Tensor:
    return call(name, cast(x, out.dtype), *options, **keywords)


for _name in """neg abs sign floor ceil trunc reciprocal sqrt rsqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh
    tanh asin acos atan asinh acosh atanh erf erfc erfinv lgamma digamma
    relu relu6 hardtanh hardsigmoid hardswish leaky_relu gelu sigmoid silu softplus""".split():
    rule(getattr(aten, _name))(functools.partial(_in_result_type, _name))
rule(aten.log_sigmoid)(functools.partial(_in_result_type, "logsigmoid"))
rule(aten.sgn)(functools.partial(_in_result_type, "sign"))
rule(aten.round.default)(functools.partial(_in_result_type, "round"))


def _of_two(name: str, out: Form, x: Any, y: Any, *alpha: Any, **keywords: Any) -> Tensor:
    dtype = torch.int64 if out.dtype == torch.bool else out.dtype
    x = cast(x, dtype) if isinstance(y, Tensor) else as_tensor(x, dtype)
    return call(name, x, cast(y, dtype), *alpha, **keywords)


for _name in (
    "add",
    "sub",
    "mul",
    "div",
    "floor_divide",
    "remainder",
    "fmod",
    "pow",
    "maximum",
    "minimum",
    "atan2",
    "logaddexp",
):
    rule(getattr(aten, _name))(functools.partial(_of_two, _name))


@rule(aten.rsub)
def _rsub(out: Form, x: Tensor, y: Any, alpha: Any = 1) -> Tensor:
    return _of_two("sub", out, y, x, alpha=alpha)


def promoted(x: Any, y: Any) -> torch.dtype:
    with torch._C._DisableTorchDispatch():
        return torch.result_type(x, y)


def _compare(name: str, out: Form, x: Tensor, y: Any) -> Tensor:
    dtype = promoted(x, y)
    return call(name, cast(x, dtype), cast(y, dtype))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(getattr(aten, _name))(functools.partial(_compare, _name))


@rule(aten.result_type, forms=False)
def _result_type(out: None, x: Any, y: Any) -> torch.dtype:
    return promoted(x, y)


for _name in ("isnan", "isinf", "isfinite"):
    rule(getattr(aten, _name))(functools.partial(lambda name, out, x: call(name, x), _name))


@rule(aten.where.self)
def _where(out: Form, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return call("where", cast(condition, torch.bool), cast(x, out.dtype), cast(y, out.dtype))


@rule(aten.masked_fill)
def _masked_fill(out: Form, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return call("masked_fill", x, mask, cast(value, out.dtype))


@rule(aten.clamp, aten.clamp_min)
def _clamp(out: Form, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    return call("clamp", *[cast(each, out.dtype) for each in (x, low, high)])


@rule(aten.clamp_max)
def _clamp_max(out: Form, x: Tensor, high: Any) -> Tensor:
    return _clamp(out, x, None, high)


@rule(aten.lerp)
def _lerp(out: Form, start: Tensor, end: Tensor, weight: Any) -> Tensor:
    return call("lerp", *[cast(each, out.dtype) for each in (start, end, weight)])


@rule(aten.addcmul)
def _addcmul(out: Form, x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
    return x + (a if value == 1 else a * value) * b


@rule(aten.addcdiv)
def _addcdiv(out: Form, x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
    return x + (a if value == 1 else a * value) / b


@rule(aten.elu)
def _elu(out: Form, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    if scale == input_scale == 1:
        return call("elu", x, alpha)
    # A large argument must not reach the exponential, whose overflow would spoil the gradient.
    return torch.where(x > 0, x, (x.masked_fill(x > 0, 0) * input_scale).expm1() * alpha) * scale


@rule(aten.celu)
def _celu(out: Form, x: Tensor, alpha: float = 1) -> Tensor:
    return _elu(out, x, alpha, 1, 1 / alpha)


@rule(aten.prelu)
def _prelu(out: Form, x: Tensor, weight: Tensor) -> Tensor:
    return call("prelu", x, weight.reshape(-1))


@rule(aten._to_copy, aten.clone, aten.lift_fresh_copy)
def _copy(out: Form, x: Tensor, **_: Any) -> Tensor:
    return call("clone", x) if x.dtype == out.dtype else x


@rule(aten.copy_, aten.copy)
def _copy_into(out: Form, x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    while source.dim() > len(out.shape):
        source = source.squeeze(0) if source.shape[0] == 1 else source.expand(out.shape)
    source = source.expand(out.shape)
    return source if has_history(source) else tied(cast(source, out.dtype), x)


@rule(aten._assert_async, forms=False)
def _assert(out: None, condition: Tensor, message: str = "an assertion has failed") -> None:
    if not condition:
        raise RuntimeError(message)


@rule(aten._assert_tensor_metadata, forms=False)
def _assert_metadata(out: None, *_: Any, **__: Any) -> None:
    return None
