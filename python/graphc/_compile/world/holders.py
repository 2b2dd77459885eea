"""Objects that a step can change: what each held before, undoing the change, and doing it again."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from graphc._compile.world.registers import MISSING

#: A function, and its arguments after the object that it changes.
Change = tuple[Callable[..., Any], tuple[Any, ...]]


class Fields:
    """A dictionary, a class, a cell or an object with slots."""

    def __init__(
        self, owner: Any, register: int, read: Callable[[Any], dict[Any, Any]], put: Callable[[Any, Any, Any], None]
    ) -> None:
        self.owner, self.register, self._read, self._put = owner, register, read, put
        self.before = read(owner)
        self._stand_ins: dict[Any, Any] = {}

    def substitute(self, key: Any, stand_in: Any) -> None:
        self._stand_ins[key] = stand_in
        self._put(self.owner, key, stand_in)

    def changes(self) -> Iterator[Change]:
        return self._differences({**self.before, **self._stand_ins}, self._read(self.owner))

    def undo(self) -> None:
        for change, arguments in list(self._differences(self._read(self.owner), self.before)):
            change(self.owner, *arguments)

    def _differences(self, old: dict[Any, Any], new: dict[Any, Any]) -> Iterator[Change]:
        for key in old.keys() - new.keys():
            if not _is_pythons(key, old[key]):
                yield self._put, (key, MISSING)
        for key, value in new.items():
            if old.get(key, MISSING) is not value and not (key not in old and _is_pythons(key, value)):
                yield self._put, (key, value)


class Entries(Fields):
    """A dictionary whose order matters."""

    def __init__(self, owner: dict[Any, Any], register: int) -> None:
        super().__init__(owner, register, read_items, put_item)

    def _differences(self, old: dict[Any, Any], new: dict[Any, Any]) -> Iterator[Change]:
        if len(new) < len(old) or any(a is not b for a, b in zip(old, new)):
            yield _base(self.owner).clear, ()
            old = {}
        yield from ((put_item, (key, value)) for key, value in new.items() if old.get(key, MISSING) is not value)


class Items:
    """A list, a deque or a set."""

    def __init__(self, owner: Any, register: int) -> None:
        self.owner, self.register = owner, register
        self.before = list(owner)
        self._expected = self.before.copy()

    def substitute(self, index: int, stand_in: Any) -> None:
        self.owner[index] = self._expected[index] = stand_in

    def changes(self) -> Iterator[Change]:
        if not _holds(self.owner, self._expected):
            yield _refill, tuple(self.owner)

    def undo(self) -> None:
        if not _holds(self.owner, self.before):
            _refill(self.owner, *self.before)


def _is_pythons(key: Any, value: Any) -> bool:
    """Whether importing or warning put it there."""
    return type(key) is str and (key == "__warningregistry__" or issubclass(type(value), ModuleType))


def _holds(container: Any, items: list[Any]) -> bool:
    return len(container) == len(items) and all(a is b for a, b in zip(container, items))


def _refill(container: Any, *items: Any) -> None:
    container.clear()
    (container.update if isinstance(container, set) else container.extend)(items)


def _base(mapping: Any) -> Any:
    """Its own methods may do more than store."""
    return OrderedDict if isinstance(mapping, OrderedDict) else dict


def read_items(mapping: Any) -> dict[Any, Any]:
    return dict(_base(mapping).items(mapping))


def put_item(mapping: Any, key: Any, value: Any) -> None:
    if value is MISSING:
        _base(mapping).pop(mapping, key, None)
    else:
        _base(mapping).__setitem__(mapping, key, value)


def read_attributes(names: list[str]) -> Callable[[Any], dict[Any, Any]]:
    def read(owner: Any) -> dict[Any, Any]:
        found = dict.fromkeys(names, MISSING)
        for name in names:
            with contextlib.suppress(AttributeError, ValueError):
                found[name] = object.__getattribute__(owner, name)
        return found

    return read


def put_attribute(owner: Any, name: str, value: Any) -> None:
    base: Any = type if isinstance(owner, type) else object
    if value is MISSING:
        with contextlib.suppress(AttributeError):
            base.__delattr__(owner, name)
    else:
        base.__setattr__(owner, name, value)
