"""Refuses a body that changes Python's objects: it runs once when it is traced, and not in each round."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor

from graphc._compile.numbers import Number
from graphc._compile.trace import Trace
from graphc._compile.world.walk import World

#: How far the objects that the step itself made are followed from the body.
_DEPTH = 6
_OPAQUE = (Tensor, Number)


@contextlib.contextmanager
def watched(trace: Trace, body: Any) -> Iterator[None]:
    world = trace.world
    changes, own = _changes(world), _contents(world, body, _DEPTH, set())
    states = [pickle.dumps(get()) for _, get, _, _ in world.generators]
    yield
    now, was = _changes(world) + _contents(world, body, _DEPTH, set()), changes + own
    if len(now) != len(was) or any(a is not b for a, b in zip(now, was)):
        trace.refuse(
            "the body of a scan changes a Python object, which would happen once and not in each round",
            "make what changes a tensor, and pass it on in the carry or return it in `y`",
        )
    for index, (label, get, _, first) in enumerate(world.generators):
        if pickle.dumps(get()) != (states[index] if index < len(states) else first):
            trace.refuse(
                f"the body of a scan draws from `{label}`, once for all rounds", "use torch's random functions"
            )


def _changes(world: World) -> list[Any]:
    """What the step has so far put into the objects that it was given."""
    return [each for holder in world.holders for _, arguments in holder.changes() for each in (holder, *arguments)]


def _contents(world: World, found: Any, depth: int, seen: set[int]) -> list[Any]:
    """All that can be reached from `found` through objects which the step itself has made."""
    if depth == 0 or id(found) in seen or world.register_of(found) is not None or issubclass(type(found), _OPAQUE):
        return []
    seen.add(id(found))
    kind, parts = type(found), []
    if kind is FunctionType:
        parts = [*(found.__closure__ or ()), *(found.__defaults__ or ())]
    elif kind is MethodType:
        parts = [found.__self__]
    elif kind is CellType:
        with contextlib.suppress(ValueError):
            parts = [found.cell_contents]
    elif issubclass(kind, dict):
        parts = list(found.values())
    elif issubclass(kind, (list, tuple, set)):
        parts = list(found)
    elif not issubclass(kind, type) and kind.__module__ != "builtins":
        parts = list(getattr(found, "__dict__", {}).values())
    return [each for part in parts for each in (part, *_contents(world, part, depth - 1, seen))]
