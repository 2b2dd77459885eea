"""What compiling decided about a step, and where its time goes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from graphc import _native


class Plan:
    """A step with every buffer in its place. Print it for a summary, by line and module."""

    def __init__(self, program: _native.Program, step: _native.Step) -> None:
        self._program, self._step = program, step
        self.arena_bytes, self.lower_bound_bytes, self.persistent_bytes, self.kernels, self._text = step.memory()

    @property
    def gir(self) -> str:
        """The step as `.gir` text."""
        return str(self._program)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Writes a page of HTML that needs no other file."""
        Path(path).write_text(self._step.html(None), encoding="utf-8")

    def __repr__(self) -> str:
        return self._text


class KernelTime(NamedTuple):
    file: str
    line: int
    module: str | None
    operation: str
    seconds: float


class Profile:
    """The median times of several runs. Print it for the slowest kernels and lines."""

    def __init__(self, step: _native.Step, clock: _native.Clock) -> None:
        self._step, self._clock = step, clock
        self.seconds, kernels, self._text = clock.profile()
        self.kernels = [KernelTime(*each) for each in kernels]

    def report(self, path: str | os.PathLike[str]) -> None:
        """Writes the plan's page, with the kernels' times."""
        Path(path).write_text(self._step.html(self._clock), encoding="utf-8")

    def __repr__(self) -> str:
        return self._text
