"""What the earlier traces of a function have shown to vary from call to call."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Hashable
from typing import Any


class Caution(enum.IntEnum):
    """Which stand-ins are given up, after code has failed on one of them."""

    NONE = 0
    REAL_CONTAINERS = 1
    REAL_NUMBERS = 2
    REAL_ITEMS = 3


class Habits:
    def __init__(self) -> None:
        self.caution = Caution.NONE
        #: Whether the step itself uses an optimizer's state, which then cannot be the program's own.
        self.traces_optimizers = False
        #: The labels of strings and lists that vary, but that the step turned out to read.
        self.read: set[str] = set()
        self._first: dict[Hashable, Any] = {}
        self._varying: set[Hashable] = set()

    def varies(self, key: Hashable, fingerprint: Any) -> bool:
        if self._first.setdefault(key, fingerprint) != fingerprint:
            self._varying.add(key)
        return key in self._varying


class Unread:
    """Stands for a string or a list that varies, to learn whether the step only appends to it or passes it on."""

    __slots__ = ("__weakref__", "appended", "label", "real", "register", "was_read")

    def __init__(self, real: Any, register: int, label: str) -> None:
        self.real, self.register, self.label = real, register, label
        self.appended: list[Any] = []
        self.was_read = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        return type(self.real)

    def append(self, item: Any) -> None:
        self.real.append(item)
        self.appended.append(item)

    def extend(self, items: Any) -> None:
        for item in items:
            self.append(item)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.real, name)
        self.was_read = True
        return found


def _reading(function: Callable[..., Any]) -> Callable[..., Any]:
    def read(*args: Any) -> Any:
        for each in args:
            if type(each) is Unread:
                each.was_read = True
        return function(*[each.real if type(each) is Unread else each for each in args])

    return read


for _name in "eq ne lt le gt ge add iadd mul mod contains getitem setitem delitem".split():
    setattr(Unread, f"__{_name}__", _reading(getattr(operator, _name)))
for _function in (len, iter, reversed, hash, str, repr, format, bool, int, float):
    setattr(Unread, f"__{_function.__name__}__", _reading(_function))
Unread.__radd__ = _reading(lambda own, other: other + own)  # type: ignore[attr-defined]
