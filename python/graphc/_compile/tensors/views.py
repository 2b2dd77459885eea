"""The operators whose result shares its argument's memory. Torch composes the other views of these."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from graphc._compile.tensors import traced
from graphc._compile.tensors.forms import result_forms
from graphc._compile.tensors.places import View
from graphc._compile.tensors.traced import Form
from graphc._compile.trace import Trace
from graphc._compile.values import Recorder, Value
from graphc._errors import Unsupported

aten = torch.ops.aten

#: Each takes the recorder, the result's form and the operator's arguments.
VIEWS: dict[Any, Callable[..., View]] = {}


def viewed(trace: Trace, tensor: torch.Tensor, view: View | None, form: Form) -> torch.Tensor:
    """With no `view`, the result is detached."""
    place = traced.place_of(trace, tensor)
    if view is None or (not torch.is_grad_enabled() and place.requires_grad):
        place = place.detached()
    if view is not None:
        place = place.viewed(view)
        place.read()  # So that it has this line, and its mistakes show here.
    return traced.at(trace, place, form)


def apply(trace: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
    x, packet = args[0], op.overloadpacket
    if op is aten.view.dtype:
        if args[1] != x.dtype:
            raise Unsupported("it reads elements as another type")
        return aten.alias(x)
    if packet is aten.as_strided:
        offset = args[3] if len(args) > 3 and args[3] is not None else x.storage_offset()
        form = Form(tuple(args[1]), x.dtype, tuple(args[2]), offset)
    else:
        try:
            form = result_forms(op, args, kwargs)
        except (RuntimeError, ValueError):
            if packet not in (aten.view, aten._unsafe_view):
                raise
            # The strides that a meta kernel gave may not be those of the CPU's.
            form = result_forms(aten.reshape.default, args, kwargs)
            return viewed(trace, x, _reshape(trace.recorder, form)._replace(is_strided=False), form)
        form = form._replace(offset=form.offset + x.storage_offset())
    return viewed(trace, x, VIEWS[packet](trace.recorder, form, *args, **kwargs), form)


def _view(*packets: Any) -> Callable[[Callable[..., View]], Callable[..., View]]:
    def register(function: Callable[..., View]) -> Callable[..., View]:
        VIEWS.update(dict.fromkeys(packets, function))
        return function

    return register


@_view(aten.view, aten._unsafe_view, aten._reshape_alias, aten.squeeze, aten.unsqueeze, aten.alias)
def _reshape(r: Recorder, form: Form, *_: Any) -> View:
    return View(lambda x: r.reshaped(x, form.shape), lambda x, new: r.reshaped(new, x.shape))


@_view(aten.permute)
def _permute(r: Recorder, form: Form, x: torch.Tensor, dims: list[int]) -> View:
    dims = [dim % len(dims) for dim in dims]
    if dims == sorted(dims):
        return _reshape(r, form)
    inverse = sorted(range(len(dims)), key=dims.__getitem__)
    return View(lambda x: r.call("permute", x, dims), lambda _, new: r.call("permute", new, inverse))


@_view(aten.transpose, aten.t)
def _transpose(r: Recorder, form: Form, x: torch.Tensor, first: int = 0, second: int = -1) -> View:
    if x.dim() < 2:
        return _reshape(r, form)
    return View(lambda x: r.call("transpose", x, first, second), lambda _, new: r.call("transpose", new, first, second))


@_view(aten.select)
def _select(r: Recorder, form: Form, x: torch.Tensor, dim: int, index: int) -> View:
    return View(lambda x: r.call("select", x, dim, index), lambda x, new: r.call("select_scatter", x, new, dim, index))


@_view(aten.slice)
def _slice(
    r: Recorder, form: Form, x: torch.Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> View:
    if form.shape == x.shape:
        return _reshape(r, form)
    where = (dim, *slice(start, end, min(step, x.shape[dim] + 1)).indices(x.shape[dim]))
    return View(lambda x: r.call("slice", x, *where), lambda x, new: r.call("slice_scatter", x, new, *where))


@_view(aten.expand)
def _expand(r: Recorder, form: Form, x: torch.Tensor, size: list[int], implicit: bool = False) -> View:
    if math.prod(form.shape) == x.numel():
        return _reshape(r, form)
    return _by_positions(r, lambda x: r.call("expand", x, form.shape))


@_view(aten.diagonal)
def _diagonal(r: Recorder, form: Form, x: torch.Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> View:
    return _by_positions(r, lambda x: r.call("diagonal", x, offset, dim1, dim2))


@_view(aten.unfold)
def _unfold(r: Recorder, form: Form, x: torch.Tensor, dim: int, size: int, step: int) -> View:
    return _by_positions(
        r, lambda x: r.reshaped(r.call("unfold", r.reshaped(x, x.shape or [1]), dim, size, step), form.shape)
    )


@_view(aten.as_strided)
def _as_strided(r: Recorder, form: Form, x: torch.Tensor, *_: Any) -> View:
    first, strides, count = form.offset - x.storage_offset(), form.strides or (), x.numel()
    last = first + sum((size - 1) * stride for size, stride in zip(form.shape, strides))
    in_memory = sorted(range(x.dim()), key=x.stride().__getitem__, reverse=True)
    is_dense = all(
        x.shape[d] == 1 or x.stride(d) == math.prod(x.shape[e] for e in in_memory[n + 1 :])
        for n, d in enumerate(in_memory)
    )
    if not is_dense or (0 not in form.shape and not 0 <= first <= last < count):
        raise Unsupported("it reaches memory outside its argument")

    def there(value: Value) -> Value:
        positions = r.call("full", form.shape, first, dtype=torch.int64)
        for dim, (size, stride) in enumerate(zip(form.shape, strides)):
            along = r.reshaped(r.call("arange", size), [size] + [1] * (len(strides) - dim - 1))
            positions = r.call("add", positions, along, alpha=stride)
        flat = r.reshaped(r.call("permute", value, in_memory) if len(in_memory) > 1 else value, [count])
        return r.reshaped(r.call("index_select", flat, 0, r.reshaped(positions, [math.prod(form.shape)])), form.shape)

    return _by_positions(r, there)


def _by_positions(r: Recorder, there: Callable[[Value], Value]) -> View:
    """The way back finds where each element came from by taking the same view of the positions."""

    def back(x: Value, new: Value) -> Value:
        count, flat = [math.prod(x.shape)], [math.prod(new.shape)]
        positions = r.reshaped(there(r.reshaped(r.call("arange", count[0]), x.shape)), flat)
        return r.reshaped(r.call("scatter", r.reshaped(x, count), 0, positions, r.reshaped(new, flat)), x.shape)

    return View(there, back)
