"""Where in the user's code something happens, and by which calls it got there."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field
from types import CodeType, FrameType

import torch

from graphc import _frames
from graphc._frames import Position

_TORCH = os.path.dirname(torch.__file__) + os.sep
# The parts of torch that only pass on what their caller asked for.
_THIN = tuple(
    _TORCH + part.replace("/", os.sep)
    for part in (
        "nn/ optim/ _tensor.py functional.py overrides.py _compile.py _jit_internal.py _dynamo/ "
        "autograd/__init__.py amp/ utils/_contextlib.py utils/_device.py"
    ).split()
)
_CLIPS = torch.nn.utils.clip_grad.__file__
CLIP_FUNCTIONS = ("clip_grad_norm_", "clip_grad_value_")


@dataclass(eq=False, slots=True)
class Place:
    """One of the user's frames, at one call."""

    caller: Place | None
    code: CodeType
    position: Position
    stack: Stack = field(init=False)

    def __post_init__(self) -> None:
        self.stack = Stack(self, is_direct=True)

    @property
    def file(self) -> str:
        return self.code.co_filename

    def outwards(self) -> list[Place]:
        places = [self]
        while places[-1].caller is not None:
            places.append(places[-1].caller)
        return places


@dataclass(eq=False, slots=True)
class Stack:
    """A whole call stack. Two with one place differ in what a library was doing there."""

    place: Place
    is_direct: bool = False
    """No frame but graphc's stands between the place and torch's function."""
    in_library: bool = False
    is_clipping: bool = False
    is_cloning: bool = False
    """A transformer is copying the layer that it was given, which is then a mere template."""


class Stacks:
    """Gives equal call stacks one object."""

    def __init__(self, base: FrameType | None, script: str | None) -> None:
        self._base, self._script = base, script
        # Code is hashed by its contents, which is slow. So it goes by `id`, and is kept alive here.
        self._codes: dict[int, CodeType] = {}
        self._by_offsets: dict[tuple[int, ...], Stack] = {}
        # One call has several offsets, once Python has specialised it.
        self._by_positions: dict[tuple[tuple[int, Position], ...], Stack] = {}
        self._positions: dict[tuple[int, int], Position] = {}
        self._places: dict[tuple[Place | None, int, Position], Place] = {}

    def is_users(self, file: str) -> bool:
        return file == self._script or _frames.is_users(file)

    def frames(self) -> list[FrameType]:
        """Innermost first, down to where watching began."""
        frames = []
        current: FrameType | None = sys._getframe(1)
        while current is not None and current is not self._base:
            frames.append(current)
            current = current.f_back
        return frames

    def here(self) -> Stack:
        offsets: list[int] = []
        frame: FrameType | None = sys._getframe(1)
        base = self._base
        while frame is not None and frame is not base:
            offsets += id(frame.f_code), frame.f_lasti
            frame = frame.f_back
        key = tuple(offsets)
        stack = self._by_offsets.get(key)
        if stack is None:
            stack = self._by_offsets[key] = self._intern(self.frames())
        return stack

    def _position(self, frame: FrameType) -> Position:
        key = id(frame.f_code), frame.f_lasti
        if key not in self._positions:
            self._positions[key] = _frames.position(frame.f_code, frame.f_lasti)
        return self._positions[key]

    def _intern(self, frames: list[FrameType]) -> Stack:
        self._codes.update((id(frame.f_code), frame.f_code) for frame in frames)
        frames = [frame for frame in frames if not frame.f_code.co_filename.startswith(_frames.OWN)] or frames
        users = [frame for frame in frames if self.is_users(frame.f_code.co_filename)] or frames[-1:]
        inner = frames[: frames.index(users[0])]
        # How a library got to one of the user's functions, such as a closure, makes no difference.
        key = tuple((id(frame.f_code), self._position(frame)) for frame in inner + users)
        if key not in self._by_positions:
            place = None
            for frame in reversed(users):
                place = self.place(place, frame.f_code, self._position(frame))
            assert place is not None
            within = [frame.f_code for frame in inner]
            self._by_positions[key] = Stack(
                place,
                is_direct=not within,
                in_library=any(not code.co_filename.startswith(_THIN) for code in within),
                is_cloning=any(code.co_name == "_get_clones" for code in within),
                is_clipping=any(code.co_filename == _CLIPS and code.co_name in CLIP_FUNCTIONS for code in within),
            )
        return self._by_positions[key]

    def place(self, caller: Place | None, code: CodeType, position: Position) -> Place:
        key = caller, id(code), position
        if key not in self._places:
            self._places[key] = Place(caller, code, position)
        return self._places[key]
