"""What the walk can know of an object from its type."""

from __future__ import annotations

import collections
import datetime
import enum
import functools
import io
import logging
import pathlib
import random
import re
import sys
import threading
import types
import typing
from collections.abc import Callable
from numbers import Number
from typing import Any

import torch

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_NATIVE_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.BuiltinMethodType)
#: Compared by value.
_PLAIN = (Number, str, bytes, range, frozenset, torch.device, pathlib.PurePath, datetime.date, datetime.timedelta)
#: Compared by identity. They never change, or the watcher sees when they are used.
_INERT = (
    types.NoneType, types.EllipsisType, types.NotImplementedType, types.CodeType, types.UnionType, enum.Enum,
    types.GetSetDescriptorType, types.MemberDescriptorType, type(collections.namedtuple("_", "a").a),  # type: ignore[attr-defined]
    re.Pattern, io.IOBase, logging.Logger, type(threading.Lock()), type(threading.RLock()),
    torch.dtype, torch.layout, torch.memory_format, torch.finfo, torch.iinfo, torch.Generator,
)  # fmt: skip
#: Written in C, but the walk can see all that they hold.
_TRANSPARENT = frozenset(
    [object, dict, list, tuple, set, collections.OrderedDict, collections.defaultdict, collections.deque]
    + [types.SimpleNamespace, threading.local, typing.Generic]
)
#: Other threads change these, so a change to one must be neither undone nor repeated.
_CONCURRENT = frozenset(["threading", "queue", "multiprocessing", "concurrent", "asyncio"])
#: The attributes in which each keeps what it wraps.
WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    slice: ("start", "stop", "step"),
}


def is_plain(cls: type) -> bool:
    numpy = sys.modules.get("numpy")
    return issubclass(cls, _PLAIN) or (numpy is not None and issubclass(cls, (numpy.generic, numpy.dtype)))


def is_inert(cls: type) -> bool:
    return issubclass(cls, _INERT) or cls is object or cls.__module__ in ("typing", "_abc")


def is_array(cls: type) -> bool:
    return "numpy" in sys.modules and issubclass(cls, sys.modules["numpy"].ndarray)


@functools.lru_cache(maxsize=256)
def is_transparent(cls: Any) -> bool:
    """Whether its instances keep all their state where Python can see it."""
    return issubclass(cls, tuple) or all(each in _TRANSPARENT or _is_pythons(each) for each in cls.__mro__)


def _is_pythons(cls: type) -> bool:
    if str(cls.__module__).partition(".")[0] in _CONCURRENT:
        return False
    is_native = any(type(member) in _NATIVE_METHODS and _owner(member) is cls for member in vars(cls).values())
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and not is_native


def _owner(method: Any) -> Any:
    return method.__self__ if type(method) is types.BuiltinMethodType else method.__objclass__


def has_memory(tensor: torch.Tensor) -> bool:
    """Whether it is an ordinary array of elements on the CPU."""
    if torch.nn.parameter.is_lazy(tensor):
        return False
    return tensor.is_cpu and tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)


def comparer(array: Any) -> Callable[[Any], bool]:
    """Gives a test of whether an object is what this NumPy array is now."""
    form, contents = (type(array), array.dtype, array.shape), array.tobytes()
    return lambda found: (
        is_array(type(found)) and (type(found), found.dtype, found.shape) == form and found.tobytes() == contents
    )


def slots(cls: type) -> list[str]:
    own = [each for each in cls.__mro__ if "__slots__" in vars(each)]
    return [name for each in own for name, member in vars(each).items() if type(member) is types.MemberDescriptorType]


def generator_state(found: Any) -> tuple[Callable[[], Any], Callable[[Any], None]] | None:
    """How to get and to set the state of one of Python's or NumPy's random generators."""
    if isinstance(found, random.Random) and not isinstance(found, random.SystemRandom):
        return found.getstate, found.setstate
    numpy = sys.modules.get("numpy.random")
    if numpy is not None and isinstance(found, numpy.RandomState):
        return found.get_state, found.set_state
    if numpy is not None and isinstance(found, numpy.Generator):
        bits = found.bit_generator
        return (lambda: bits.state), (lambda state: setattr(bits, "state", state))
    return None
