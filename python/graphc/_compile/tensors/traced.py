"""The tensors that the user's code handles while it is traced."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import torch

from graphc._compile.autograd.leaves import set_requires_grad
from graphc._compile.tensors.places import Place
from graphc._compile.tensors.variables import variable_of
from graphc._compile.trace import Trace, current
from graphc._compile.values import Value
from graphc._errors import Error

_CPU = torch.device("cpu")
_torchs_flag: Any = vars(torch._C.TensorBase)["requires_grad"]


class Form(NamedTuple):
    """All that torch knows of a tensor besides its elements."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    strides: tuple[int, ...] | None = None
    offset: int = 0


class Traced(torch.Tensor):
    """It has a shape and strides, and no elements."""

    _graphc_place: Place
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        current()
        raise Error(f"`{func}` is given a traced tensor where graphc cannot record it")

    def __repr__(self) -> str:  # type: ignore[override]
        if torch._C._is_torch_function_mode_enabled():
            return super().__repr__()
        return f"a traced tensor of shape {list(self.shape)}"


def at(trace: Trace, place: Place, form: Form) -> Traced:
    tensor: Any = torch.Tensor._make_wrapper_subclass(
        Traced, form.shape, strides=form.strides, storage_offset=form.offset or None, dtype=form.dtype, device=_CPU
    )
    tensor._graphc_place = place
    trace.made.append(weakref.ref(tensor))
    return tensor


def holding(trace: Trace, value: Value, form: Form | None = None) -> Traced:
    return at(trace, Place.holding(trace.recorder, value), form or Form(value.shape, value.dtype))


def form_of(tensor: torch.Tensor) -> Form:
    with torch._C.DisableTorchFunction():
        return Form(tuple(tensor.shape), tensor.dtype, tensor.stride(), int(tensor.storage_offset()))


def place_of(trace: Trace, tensor: torch.Tensor) -> Place:
    if type(tensor) is not Traced:
        return variable_of(trace, tensor).place
    if tensor._graphc_place.recorder is not trace.recorder:
        trace.refuse("this tensor is left from a trace that did not run, and has no value", "make it again")
    with torch._C.DisableTorchFunction():
        # A factory's `requires_grad=True` sets torch's own flag, which no mode sees.
        if _torchs_flag.__get__(tensor):
            _torchs_flag.__set__(tensor, False)
            tensor._graphc_place = set_requires_grad(trace, tensor._graphc_place, True)
    return tensor._graphc_place


def read(trace: Trace, tensor: torch.Tensor) -> Value:
    return place_of(trace, tensor).read()


def write(trace: Trace, tensor: torch.Tensor, value: Value) -> None:
    place, is_tracked = place_of(trace, tensor), torch.is_grad_enabled()
    leaf = place.base.leaf
    if is_tracked and leaf is not None and leaf.is_on and leaf.is_true_leaf:
        trace.refuse(
            "a leaf tensor that requires grad is changed in place",
            "change it under `torch.no_grad()`, as PyTorch requires",
        )
    if place.is_data:
        trace.overwrite(place, True)
    place.write(trace.recorder.cast(value, form_of(tensor).dtype), is_tracked)
