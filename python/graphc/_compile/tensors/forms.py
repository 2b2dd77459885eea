"""The shapes, types and strides of an operator's results, as torch's meta kernels give them."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from graphc._compile.tensors.traced import Form
from graphc._errors import Unsupported

_META = torch.device("meta")
_MOST_KEPT = 20_000
#: Most meta kernels are Python, and take far longer than recording the operator does.
_known: dict[Any, Any] = {}


def result_forms(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A `Form` for each tensor among the results. An offset counts from that of the first argument."""
    key = (
        op,
        _frozen(args),
        tuple((name, _frozen(value)) for name, value in kwargs.items()),
        torch.get_default_dtype(),
    )
    if key not in _known:
        if len(_known) > _MOST_KEPT:
            _known.clear()
        with _disable_current_modes(), torch.no_grad():
            keywords = {name: _on_meta(value) for name, value in kwargs.items()}
            if any(each.name == "device" and each.kwarg_only for each in op._schema.arguments):
                keywords["device"] = _META
            keywords.pop("pin_memory", None)
            _known[key] = _forms(op(*_on_meta(args), **keywords))
    return _known[key]


def _frozen(arg: Any) -> Any:
    if isinstance(arg, torch.Tensor):
        return arg.shape, arg.stride(), arg.dtype
    if isinstance(arg, (list, tuple)):
        return tuple(map(_frozen, arg))
    return (type(arg), arg) if isinstance(arg, (int, float)) else None if isinstance(arg, torch.Generator) else arg


def _on_meta(arg: Any) -> Any:
    if isinstance(arg, torch.Tensor):
        return torch.empty_strided(arg.shape, arg.stride(), dtype=arg.dtype, device=_META)
    if isinstance(arg, (list, tuple)):
        return [_on_meta(each) for each in arg]
    return None if isinstance(arg, torch.Generator) else arg


def _forms(result: Any) -> Any:
    if isinstance(result, torch.Tensor):
        if result.layout != torch.strided:
            raise Unsupported("its result is sparse")
        return Form(tuple(result.shape), result.dtype, result.stride(), int(result.storage_offset()))
    return type(result)(map(_forms, result)) if type(result) in (list, tuple) else result
