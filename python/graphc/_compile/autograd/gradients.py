"""What `.grad` is while a step is traced."""

from __future__ import annotations

import enum
from typing import Any

import torch

from graphc._compile.autograd import dropped
from graphc._compile.autograd.dropped import Dropped
from graphc._compile.autograd.leaves import Parameter
from graphc._compile.tensors import traced
from graphc._compile.tensors.places import Place, Storage
from graphc._compile.trace import Trace
from graphc._compile.values import Value
from graphc._compile.world.registers import MISSING


class Gradient:
    """That of a leaf which is no parameter of the program: an ordinary tensor."""

    def __init__(self, trace: Trace, register: int | None) -> None:
        self._trace, self._register = trace, register
        self.tensor: Any = None if register is None else MISSING
        self.is_rebound = False

    def get(self) -> torch.Tensor | None:
        if self.tensor is MISSING and self._register is not None:
            self.tensor = self._trace.world.attribute(self._register, "grad")
        return self.tensor

    def set(self, tensor: torch.Tensor | None) -> None:
        self.tensor, self.is_rebound = tensor, True

    def add(self, more: Value) -> None:
        trace, tensor = self._trace, self.get()
        if tensor is None:
            self.set(traced.holding(trace, more))
        else:
            traced.place_of(trace, tensor).write(trace.recorder.call("add", traced.read(trace, tensor), more), True)


class Holds(enum.Enum):
    #: Whatever was there before the call. The step has not looked.
    UNSEEN = enum.auto()
    NOTHING = enum.auto()
    GRADIENT = enum.auto()
    #: A gradient that an earlier step dropped, and whatever has been added to it.
    DROPPED = enum.auto()


class Accumulator:
    """That of a parameter, which the program keeps."""

    def __init__(self, leaf: Parameter) -> None:
        self.leaf, self._trace, self.param = leaf, leaf.trace, leaf.values[0]
        self.holds = Holds.UNSEEN
        #: The register of the gradient that was there before the call, if the step has used it.
        self.inherited: int | None = None
        #: Whether the step discards that gradient unread, and so needs none from its own last run.
        self.starts_afresh = False
        self.is_used = self.is_changed = self.is_rebound = False
        self._earlier: int | None = None
        self._storage: _Live | None = None
        self._why = ""

    def look(self) -> Holds:
        if self.holds is Holds.UNSEEN:
            world = self._trace.world
            found = world.attribute(self.leaf.register, "grad")
            self.holds = Holds.NOTHING if found is None else Holds.DROPPED if type(found) is Dropped else Holds.GRADIENT
            self._earlier = world.register_of(found) if self.holds is Holds.GRADIENT else None
            self._why = found._why if type(found) is Dropped else ""
        return self.holds

    def use(self, *, reads: bool = True) -> Holds:
        """For a statement that reads the accumulator, or only adds to it."""
        if self.look() is Holds.DROPPED and reads:
            self._trace.refuse(f"{self._why}\nand it is read here", dropped.CURE)
        if not self.is_used:
            self.is_used, self.inherited = True, self._earlier
        return self.holds

    def get(self) -> torch.Tensor | None:
        if self.look() is Holds.NOTHING:
            return None
        self._storage = self._storage or _Live(self)
        place = Place(self._trace.recorder, self._storage)
        return traced.at(self._trace, place, traced.Form(self.param.shape, self.param.dtype))

    def set(self, tensor: torch.Tensor | None) -> None:
        if tensor is None:
            self.release()
            self._trace.recorder.call_all("zero_grad", [self.param])
            return self.emptied()
        place = traced.place_of(self._trace, tensor)
        if place.storage is self._storage and place.parent is None:
            return
        value = place.read()
        self.release()
        self.overwrite(value)
        self.is_rebound = True
        if type(place.storage) is Storage and place.parent is None:
            # The tensor is the gradient from now on, and sees what is done to that.
            self._storage = _Live(self)
            for other in list(place.storage.places):
                other.move(self._storage)

    def release(self) -> None:
        """Leaves the present gradient to the tensors that hold it, before `.grad` is bound to another."""
        storage, self._storage = self._storage, None
        if storage is not None and storage.places and self.holds is not Holds.DROPPED:
            old = Storage(storage.load())
            for place in list(storage.places):
                place.move(old)

    def emptied(self) -> None:
        self._replaced(Holds.NOTHING)
        self.is_rebound = True

    def overwrite(self, value: Value) -> None:
        recorder = self._trace.recorder
        recorder.call_all("set_grad", self.param, recorder.detached(value))
        self._replaced(Holds.GRADIENT)

    def add(self, more: Value) -> None:
        if self.use(reads=False) is Holds.NOTHING:
            self.overwrite(more)
        elif self.holds is Holds.GRADIENT:
            recorder = self._trace.recorder
            self.overwrite(recorder.call("add", recorder.call("grad_of", self.param), more))

    def changed(self) -> None:
        """For a statement that has added to the accumulator, or scaled it."""
        self.holds = Holds.DROPPED if self.holds is Holds.DROPPED else Holds.GRADIENT
        self.is_changed = True
        if self._storage is not None:
            self._storage.version += 1

    def _replaced(self, holds: Holds) -> None:
        self.starts_afresh |= not self.is_used
        self.holds, self.is_used, self.is_changed = holds, True, True
        if self._storage is not None:
            self._storage.version += 1

    @property
    def is_spent(self) -> bool:
        """Whether the step has made this gradient from nothing, in a tensor of its own, and has applied it."""
        return (
            self.holds is Holds.GRADIENT and self.starts_afresh and self.earlier is None and self.leaf.slot.writes > 0
        )

    @property
    def earlier(self) -> int | None:
        """The register of the tensor that must get the new gradient, if it is still the one that `.grad` was."""
        return None if self.is_rebound else self._earlier


class _Live(Storage):
    def __init__(self, accumulator: Accumulator) -> None:
        super().__init__(accumulator.param)
        self._accumulator = accumulator

    def load(self) -> Value:
        self._accumulator.use()
        return self._accumulator.leaf.trace.recorder.call("grad_of", self.value)

    def store(self, value: Value) -> None:
        # To the checker this replaces a clipped gradient, though it is most likely made from it.
        self._accumulator.leaf.trace.allowed.add("late-clip")
        self._accumulator.overwrite(value)
