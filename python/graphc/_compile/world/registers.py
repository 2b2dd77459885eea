"""The list of objects that one call works with.

A guard fills its register with what it reaches. Other registers hold constants, or are computed
from earlier ones, before or after the step runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from graphc import _native


class _Missing:
    def __repr__(self) -> str:
        return "nothing"


MISSING: Any = _Missing()


class Reach(NamedTuple):
    """How a guard gets its object: see `guards.rs`."""

    how: str
    parent: int = 0
    key: Any = None


class Instruction(NamedTuple):
    result: int
    function: Callable[..., Any]
    arguments: tuple[int, ...]


class Registers:
    def __init__(self) -> None:
        #: What each held in the call that was traced.
        self.objects: list[Any] = []
        #: What the user would call each.
        self.labels: list[str] = []
        self.rows: list[tuple[str, int, Any, str, Any, Any]] = []
        #: Arithmetic on numbers that vary, and tests of it.
        self.conditions: list[Instruction] = []

    def add(
        self, found: Any, label: str, reach: Reach, test: str = "any", expected: Any = None, detail: Any = None
    ) -> int:
        self.objects.append(found)
        self.labels.append(label)
        self.rows.append((*reach, test, expected, detail))
        return len(self.rows) - 1

    def constant(self, value: Any, label: str = "") -> int:
        return self.add(value, label, Reach("constant", 0, value))

    def later(self, instructions: list[Instruction], function: Callable[..., Any], *arguments: int) -> int:
        instructions.append(Instruction(self.constant(None), function, arguments))
        return instructions[-1].result

    def computed(self, function: Callable[..., Any], *arguments: int) -> int:
        """A register that is computed now, and before each later run."""
        value = function(*[self.objects[each] for each in arguments])
        result = self.later(self.conditions, function, *arguments)
        self.objects[result] = value
        self.labels[result] = next(filter(None, (self.labels[each] for each in arguments)), "")
        return result

    def require(self, register: int) -> Any:
        """What a register holds, on which the trace depends from now on."""
        self.computed(_require, register, self.constant(self.objects[register]))
        return self.objects[register]

    def leave_to_runner(self, register: int) -> None:
        """For a tensor that no Python code has looked at: the runner checks its form, so its guard need not."""
        how, parent, key, test, expected, _ = self.rows[register]
        if test == "tensor":
            self.rows[register] = (how, parent, key, "instance", expected, None)

    def truncate(self, count: int) -> None:
        del self.objects[count:], self.labels[count:], self.rows[count:]

    def guards(self) -> _native.Guards:
        return _native.Guards(self.rows, MISSING)


class Unmet(Exception):
    """A number is not what the trace relied on."""


def _require(found: Any, expected: Any) -> None:
    if found != expected or type(found) is not type(expected):
        raise Unmet


def perform(instructions: list[Instruction], objects: list[Any]) -> None:
    for result, function, arguments in instructions:
        objects[result] = function(*[objects[each] for each in arguments])
