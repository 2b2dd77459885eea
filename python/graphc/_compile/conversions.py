"""Lets `float(loss)` and `int(count)` give numbers that vary, and `type(x)` see through a stand-in.

Python's own cannot be taught that. So these become globals of each module outside Python and torch,
for as long as its running code does nothing with them but call them.
"""

from __future__ import annotations

import dis
import functools
from types import CodeType, FrameType
from typing import Any

import torch

from graphc._compile import numbers
from graphc._compile.numbers import Number
from graphc._compile.tensors.traced import Traced
from graphc._compile.trace import active, current
from graphc._compile.world.habits import Unread


class Conversions:
    def __init__(self) -> None:
        self._added: list[tuple[dict[str, Any], str]] = []
        self._barred: set[tuple[int, str]] = set()

    def enter(self, frame: FrameType) -> None:
        code, namespace = frame.f_code, frame.f_globals
        for kind, conversion in _CONVERSIONS.items():
            name = kind.__name__
            if name not in code.co_names:
                continue
            is_ours = any(namespace is known and name == added for known, added in self._added)
            if not _only_calls(code, name):
                self._barred.add((id(namespace), name))
                if is_ours:
                    namespace.pop(name, None)
            elif name not in namespace and (id(namespace), name) not in self._barred:
                namespace[name] = conversion
                self._added.append((namespace, name))

    def remove(self) -> None:
        for namespace, name in self._added:
            namespace.pop(name, None)


@functools.lru_cache(maxsize=1024)
def _only_calls(code: CodeType, name: str) -> bool:
    uses = [
        each
        for each in dis.get_instructions(code)
        if each.opname in ("LOAD_GLOBAL", "LOAD_NAME") and each.argval == name
    ]
    return all(each.opname == "LOAD_GLOBAL" and (each.arg or 0) & 1 for each in uses)


class _Conversion(type):
    """Code that runs on another thread may still use it as a type."""

    kind: type

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if active.trace is not None and len(args) == 1 and not kwargs:
            (given,) = args
            if cls.kind is type:
                return _type_of(given)
            if isinstance(given, torch.Tensor):
                current().locate()
                return numbers.apply(cls.kind, numbers.item(current(), given))
            if type(given) is Number:
                return numbers.apply(cls.kind, given)
        return cls.kind(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.kind)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.kind, name)


def _type_of(given: Any) -> type:
    if type(given) is Traced:
        return torch.nn.Parameter if getattr(given, "_is_param", False) else torch.Tensor
    return given.__class__ if type(given) in (Number, Unread) else type(given)


_CONVERSIONS = {kind: _Conversion(kind.__name__, (), {"kind": kind}) for kind in (float, int, type)}
