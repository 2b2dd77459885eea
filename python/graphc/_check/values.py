"""What is noted of each tensor and each event. Nothing here keeps a tensor or a graph alive."""

from __future__ import annotations

import itertools
import weakref
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from graphc._check.stacks import Stack

T = TypeVar("T")

# How a value changes with one of its inputs, numbered as the extension expects.
CUT, FLAT, GENERAL = range(3)

tick = itertools.count().__next__
"""One clock orders all values and events."""


@dataclass(eq=False, slots=True)
class Value:
    """A tensor as one call of a torch function left it. A write in place makes a new value."""

    operation: str
    stack: Stack
    shape: tuple[int, ...]
    is_float: bool = True
    has_history: bool = False
    kind: str = "other"
    inputs: list[tuple[Value, int]] = field(default_factory=list)
    saved: list[Value | None] | None = None
    """What its derivative needs, with `None` for itself. No list if it needs nothing at all."""
    is_view: bool = False
    in_place: bool = False
    alias_of: Leaf | None = None
    """The parameter whose memory it is."""
    gradient_of: Leaf | None = None
    """The parameter whose `.grad` it is."""
    from_gradient: bool = False
    cuts: tuple[Value, ...] = ()
    """Some of the earlier values at which a history was cut on the way to this one."""
    is_cut: bool = False
    depth: int = 0
    """How many values without a history it keeps alive in a row."""
    is_blend: bool = False
    """It is made of parameters by sums and scaling alone, as in the update of a target network."""
    is_stand_in: bool = False
    """It comes from the zeros that stand in for a gradient which PyTorch refused."""
    name: str | None = None
    """What a search found it under."""
    run: int = 0
    """Shared by the values that one call of the user's made."""
    time: int = field(default_factory=tick)


@dataclass(eq=False, slots=True)
class Leaf(Value):
    """A tensor that gathers a `.grad`."""

    tensor: Any = None
    """A weak reference."""
    use: Value | None = None
    """What a call reads, if this was made from a tensor with a history."""
    library_module: int | None = None
    is_grad_read: bool = False
    is_excused: bool = False
    """It had a gradient when it was stepped, wherever that came from, or it needs none."""


@dataclass(eq=False, slots=True)
class Optimizer:
    stack: Stack
    name: str | None = None
    groups: list[dict[Leaf, None]] = field(default_factory=list)
    steps: int = 0


@dataclass(eq=False, slots=True)
class Event:
    stack: Stack
    time: int = field(default_factory=tick, kw_only=True)


@dataclass(eq=False, slots=True)
class Pass(Event):
    is_backward: bool
    roots: list[Value]
    targets: list[Value] | None
    retains: bool
    is_hooked: bool
    raised: tuple[str, str] | None = None
    """The code that PyTorch's message points to, and the message."""


@dataclass(eq=False, slots=True)
class Access(Event):
    """Something that is done to the `.grad` of parameters."""

    effect: str
    """`zero`, `set`, `read`, `clip`, or `apply` by hand."""
    params: dict[Leaf, None]


@dataclass(eq=False, slots=True)
class Step(Event):
    optimizer: Optimizer


@dataclass(eq=False, slots=True)
class Assign(Event):
    param: Leaf
    value: Value


@dataclass(eq=False, slots=True)
class Overwrite(Event):
    operation: str
    saved: list[Value]


@dataclass(eq=False, slots=True)
class Holder:
    """A name through which the script can reach a tensor with a history."""

    value: Value
    path: str
    container: tuple[str, int] | None
    stack: Stack
    """Where the script was when the name was seen."""
    time: int


@dataclass(eq=False, slots=True)
class Memory:
    """One storage."""

    saved: list[Value] = field(default_factory=list)
    """The values in it that derivatives have saved since it was last written."""
    scalar: Value | None = None
    """Finds the loss again when `Variable(loss)` or `Parameter(loss)` has wrapped it unseen."""


class Notes(Generic[T]):
    """A note for each of some objects, for as long as it lives. Tensors have no plain `==` to key on."""

    def __init__(self) -> None:
        self._notes: dict[int, tuple[weakref.ref[Any], T]] = {}

    def get(self, subject: object) -> T | None:
        found = self._notes.get(id(subject))
        return found[1] if found is not None and found[0]() is subject else None

    def set(self, subject: object, note: T) -> T:
        key, notes = id(subject), self._notes
        notes[key] = weakref.ref(subject, lambda _: notes.pop(key, None)), note
        return note

    def all(self) -> list[T]:
        return [note for _, note in list(self._notes.values())]
