"""Tells the user's code from libraries', and finds where in it a frame is."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import sysconfig
from types import CodeType
from typing import NamedTuple

OWN = os.path.dirname(__file__) + os.sep
_STANDARD = (os.path.dirname(os.__file__) + os.sep, sysconfig.get_path("stdlib") + os.sep, "<frozen ")


class Position(NamedTuple):
    """As `ast` counts: lines from 1, and columns in bytes from 0."""

    line: int
    start: int
    last_line: int
    end: int

    def columns(self, file: str) -> tuple[int, int]:
        """The column, from 1, and the length within the first line, both in characters."""
        text = linecache.getline(file, self.line).rstrip().encode()
        parts = text[: self.start], text[self.start : self.end if self.last_line == self.line else None]
        before, within = (len(part.decode(errors="ignore")) for part in parts)
        return before + 1, within


def position(code: CodeType, offset: int) -> Position:
    """Of the instruction at `offset`, which a frame has as `f_lasti`."""
    line, last, start, end = next(itertools.islice(code.co_positions(), max(offset, 0) // 2, None))
    line = line or code.co_firstlineno
    return Position(line, start or 0, last or line, end or 0)


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def is_standard(file: str) -> bool:
    return file.startswith(_STANDARD) and not is_installed(file)


@functools.cache
def is_users(file: str) -> bool:
    is_generated = file.startswith("<") and not file.startswith(("<ipython", "<python-input", "<stdin", "<doctest"))
    return not (is_generated or file.startswith(OWN) or is_installed(file) or is_standard(file))
