"""Torch's functions when they are given a number that varies, or a list of tensors.

Where torch would also take a tensor, the number becomes one. Elsewhere the trace depends on its value.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from graphc._compile import numbers
from graphc._compile.numbers import Number
from graphc._compile.tensors import traced
from graphc._compile.trace import Trace

#: They take a tensor of no axes in place of any number.
_ARITHMETIC = frozenset(
    """add sub rsub mul div true_divide floor_divide multiply divide subtract remainder fmod pow lerp where
    eq ne lt le gt ge maximum minimum clamp clip clamp_min clamp_max masked_fill fill""".split()
)
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, torch.scalar_tensor)


def call(trace: Trace, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = getattr(func, "__name__", "")
    if name.startswith("_foreach_"):
        return _for_each(trace, name.removeprefix("_foreach_"), args, kwargs)
    if (
        func in _FROM_DATA
        and args
        and (type(args[0]) is Number or type(args[0]) in (list, tuple) and has_traced(args[0]))
    ):
        return tensor(trace, args[0], kwargs.get("dtype"))
    if func in (Tensor.new_tensor, Tensor.new) and len(args) == 2 and type(args[1]) is list and has_traced(args[1]):
        return tensor(trace, args[1], kwargs.get("dtype") or args[0].dtype)
    if not any(map(_has_number, args)) and not any(map(_has_number, kwargs.values())):
        return func(*args, **kwargs)
    trace.locate()
    stem = name.strip("_")
    if name.startswith(("__r", "__i")) and stem[1:] in (*_ARITHMETIC, "truediv", "floordiv", "mod"):
        stem = "add"
    if type(kwargs.get("alpha")) is Number and stem in ("add", "sub"):
        scale, other = kwargs.pop("alpha"), args[1]
        args = (args[0], other * scale if not isinstance(other, Tensor) else call(trace, torch.mul, (other, scale), {}))
    elif type(kwargs.get("value")) is Number and stem in ("addcmul", "addcdiv"):
        args = (args[0], call(trace, torch.mul, (args[1], kwargs.pop("value")), {}), args[2])
    elif func in (torch.full, torch.full_like, Tensor.new_full) and type(args[-1]) is Number:
        filled = func(*_concrete(args[:-1]), args[-1].kind(0), **kwargs)
        return filled.copy_(as_tensor(trace, args[-1], filled.dtype))
    if stem in (*_ARITHMETIC, "truediv", "floordiv", "mod"):
        operands = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
        like = operands[-1 if stem == "where" else 0] if operands else None
        is_clamp = stem.startswith("cl")

        def converted(arg: Any) -> Any:
            if like is None or not (type(arg) is Number or is_clamp and isinstance(arg, (int, float))):
                return arg
            dtype = (
                like.dtype
                if "fill" in stem
                else torch.result_type(like, (arg.kind if type(arg) is Number else type(arg))(1))
            )
            return as_tensor(trace, arg, dtype)

        args, kwargs = tuple(map(converted, args)), {key: converted(value) for key, value in kwargs.items()}
    return func(*_concrete(args), **{key: _concrete(value) for key, value in kwargs.items()})


def as_tensor(trace: Trace, number: Any, dtype: torch.dtype) -> Tensor:
    value = trace.recorder.cast(numbers.lowered(trace, number), dtype)
    return traced.holding(trace, value, traced.Form((), dtype))


def has_traced(data: Any) -> bool:
    return (
        any(map(has_traced, data)) if type(data) in (list, tuple) else type(data) is Number or isinstance(data, Tensor)
    )


def tensor(trace: Trace, data: Any, dtype: torch.dtype | None = None) -> Tensor:
    """`torch.tensor` of nested lists that hold numbers which vary, or tensors of one element."""
    if type(data) in (list, tuple):
        return torch.stack([tensor(trace, each, dtype) for each in data])
    if type(data) is Number:
        return as_tensor(trace, data, dtype or torch.tensor(data.kind(0)).dtype)
    if isinstance(data, Tensor):
        return data.detach().reshape(()).to(dtype or data.dtype)
    return torch.tensor(data, dtype=dtype)


def _for_each(trace: Trace, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def one(index: int) -> Any:
        own = [each[index] if isinstance(each, (list, tuple)) else each for each in args]
        stem = name.rstrip("_")
        if stem in ("addcmul", "addcdiv") and len(own) == 4:
            return call(trace, getattr(Tensor, name), tuple(own[:3]), {"value": own[3]})
        if stem == "pow" and not isinstance(own[0], Tensor):
            return call(trace, torch.pow, tuple(own), {})
        renamed = {"maximum": "clamp_min", "minimum": "clamp_max"}.get(stem, stem) + name[len(stem) :]
        return call(
            trace, torch.linalg.vector_norm if stem == "norm" else getattr(Tensor, renamed), tuple(own), dict(kwargs)
        )

    results = tuple(map(one, range(len(next(each for each in args if isinstance(each, (list, tuple)))))))
    return args[0] if name.endswith("_") else results


def _has_number(arg: Any) -> bool:
    return type(arg) is Number or (type(arg) in (list, tuple) and any(type(each) is Number for each in arg))


def _concrete(arg: Any) -> Any:
    return type(arg)(map(_concrete, arg)) if type(arg) in (list, tuple) else numbers.concrete(arg)
