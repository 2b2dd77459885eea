"""Subscripts with a position that is known only when the step runs: `x[i]` and `x[i : i + 8]`.

Torch would ask for the position's value, and the step would be traced again for every other. So those
parts become views here, and torch gets the rest of the subscript.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from graphc._compile import numbers
from graphc._compile.numbers import Number
from graphc._compile.tensors import scalars, traced, views
from graphc._compile.tensors.places import View
from graphc._compile.trace import Trace


def get_item(trace: Trace, x: Tensor, subscript: Any) -> Tensor:
    x, subscript = _at_positions(trace, x, subscript)
    return x[subscript]


def set_item(trace: Trace, x: Tensor, subscript: Any, value: Any) -> None:
    x, subscript = _at_positions(trace, x, subscript)
    x[subscript] = scalars.as_tensor(trace, value, x.dtype) if type(value) is Number else value


def _at_positions(trace: Trace, x: Tensor, subscript: Any) -> tuple[Tensor, Any]:
    parts = [_plain(trace, each) for each in (subscript if type(subscript) is tuple else [subscript])]
    widths = [0 if p is None or p is ... or type(p) is bool else p.dim() if _is_mask(p) else 1 for p in parts]
    for place, part in reversed(list(enumerate(parts))):
        is_window = (
            type(part) is slice and part.step is None and (type(part.start) is Number or _is_position(part.start))
        )
        if not (is_window or _is_position(part)):
            continue
        is_after_ellipsis = any(each is ... for each in parts[:place])
        dim = x.dim() - sum(widths[place:]) if is_after_ellipsis else sum(widths[:place])
        if is_window:
            x, parts[place] = _rows(trace, x, dim, _window(trace, part, x.shape[dim])), slice(None)
        else:
            size = x.shape[dim]
            x = _rows(trace, x, dim, torch.where((part < 0) & (part >= -size), part + size, part).reshape(1)).squeeze(
                dim
            )
            del parts[place], widths[place]
    return x, tuple(parts) if type(subscript) is tuple or not parts else parts[0]


def _plain(trace: Trace, part: Any) -> Any:
    if type(part) is Number and isinstance(part, int):
        return scalars.as_tensor(trace, part, torch.int64)
    if type(part) is list and scalars.has_traced(part) and all(_is_position(p) or isinstance(p, int) for p in part):
        return scalars.tensor(trace, part)
    return part


def _is_mask(part: Any) -> bool:
    return isinstance(part, Tensor) and part.dtype in (torch.bool, torch.uint8)


def _is_position(part: Any) -> bool:
    return isinstance(part, Tensor) and part.dim() == 0 and not _is_mask(part) and not part.is_floating_point()


def _window(trace: Trace, part: slice, size: int) -> Tensor:
    """The positions that a slice takes. The trace holds for as many."""
    bounds = [numbers.item(trace, each) if isinstance(each, Tensor) else each for each in (part.start, part.stop)]
    start, stop = (size if each is None else _within(each, size) for each in bounds)
    return torch.arange(max(int(stop - start), 0)) + scalars.as_tensor(trace, start, torch.int64)


def _within(bound: Any, size: int) -> Any:
    """Python's reading of a slice's bound. Each comparison is a branch that the trace follows."""
    if bound < 0:
        return max(bound + size, 0)
    return min(bound, size)


def _rows(trace: Trace, x: Tensor, dim: int, positions: Tensor) -> Tensor:
    r, index = trace.recorder, trace.recorder.lasting(traced.read(trace, positions))
    view = View(
        lambda value: r.call("index_select", value, dim, index),
        lambda value, new: r.call("index_copy", value, dim, index, new),
        is_strided=False,
    )
    return views.viewed(
        trace, x, view, traced.Form((*x.shape[:dim], len(positions), *x.shape[dim + 1 :]), x.dtype, x.stride())
    )
