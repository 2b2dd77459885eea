"""What a tensor is while it is traced: a place in some storage.

A view is its parent, with a way there and a way back. Reading a place goes there from the storage's
latest value, and writing goes back. A base is a place with a history of its own: the first tensor
on a storage, or one that was detached from it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from graphc._compile.values import Recorder, Value

if TYPE_CHECKING:
    from graphc._compile.autograd.leaves import Leaf


class Storage:
    """Holds a temporary. Variables and gradients have storages of their own kinds."""

    def __init__(self, value: Value) -> None:
        self.value, self.version = value, 0
        #: The values that its places have had.
        self.readings: list[Value] = []
        self.places: weakref.WeakSet[Place] = weakref.WeakSet()

    def load(self) -> Value:
        return self.value

    def store(self, value: Value) -> None:
        self.value = value


class View(NamedTuple):
    there: Callable[[Value], Value]
    #: Takes the parent's value and the view's new one.
    back: Callable[[Value, Value], Value]
    #: Whether strides and an offset that are known now describe it.
    is_strided: bool = True


class Place:
    __slots__ = ("__weakref__", "_value", "_version", "is_data", "leaf", "parent", "recorder", "storage", "view")

    def __init__(
        self, recorder: Recorder, storage: Storage, parent: Place | None = None, view: View | None = None
    ) -> None:
        self.recorder, self.storage, self.parent, self.view = recorder, storage, parent, view
        self.leaf: Leaf | None = None
        #: Whether it was reached through `.data`.
        self.is_data: bool = parent is not None and parent.is_data
        self._value: Value | None = None
        self._version = -1
        storage.places.add(self)

    @staticmethod
    def holding(recorder: Recorder, value: Value) -> Place:
        value = recorder.lasting(value)
        place = Place(recorder, Storage(value))
        place.keep(value)
        return place

    def viewed(self, view: View) -> Place:
        return Place(self.recorder, self.storage, self, view)

    def detached(self) -> Place:
        place = Place(self.recorder, self.storage, self if self.view else self.parent)
        place.is_data = self.is_data
        return place

    @property
    def base(self) -> Place:
        return self.parent.base if self.view and self.parent else self

    @property
    def is_strided(self) -> bool:
        return (self.view is None or self.view.is_strided) and (self.parent is None or self.parent.is_strided)

    @property
    def requires_grad(self) -> bool:
        base = self.base
        if base.leaf is not None and base.leaf.is_on:
            return True
        return base.leaf is None and base._value is not None and base._value.has_history

    def read(self) -> Value:
        if self._value is not None and self._version == self.storage.version:
            return self._value
        value = self.parent.read() if self.parent else self.storage.load()
        if self.view:
            value = self.view.there(value)
        elif self.leaf is not None:
            value = self.leaf.mark(value)
        elif self._value is not None and self._value.has_history:
            value = self.recorder.grafted(self.recorder.detached(value), self._value)
        else:
            value = self.recorder.detached(value)
        self.keep(value)
        return value

    def write(self, value: Value, is_tracked: bool) -> None:
        """Unless it `is_tracked`, the elements change and the history stays."""
        if self.view and self.parent:
            return self.parent.write(self.view.back(self.parent.read(), value), is_tracked)
        value = self.recorder.lasting(value)
        if self.parent:
            self.parent.write(value, False)
        else:
            self.storage.store(value)
            self.storage.version += 1
        if is_tracked and (
            self.leaf is None or (value.has_history and not (self.leaf.is_on and self.leaf.is_true_leaf))
        ):
            self.leaf = None
            self.keep(value)

    def keep(self, value: Value) -> None:
        """Gives this place another history, with the same elements."""
        self._value, self._version = value, self.storage.version
        self.storage.readings.append(value)

    def move(self, storage: Storage, left: Place | None = None) -> None:
        """Goes to another storage with the same elements. If its parent is `left` behind, it gets a new one."""
        self.storage.places.discard(self)
        self.storage = storage
        storage.places.add(self)
        self._version = -1
        if self.parent is not None and self.parent is left:
            self.parent = Place(self.recorder, storage)
            self.parent.keep(self.recorder.lasting(left.read()))

    def forget_after(self, order: int) -> None:
        """Will read its storage again, if it last did so after the value with this order."""
        if self._value is not None and self._value.order > order:
            self._value = None

    def forget(self) -> None:
        """Drops its history, and what its views have made of it."""
        self._value = None
        self.storage.version += 1
