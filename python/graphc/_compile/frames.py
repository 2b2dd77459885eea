"""Which code needs guards, and which of the user's lines is running."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import traceback
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from graphc._frames import OWN, is_standard, is_users, position

_TORCH = os.path.dirname(torch.__file__) + os.sep
_MODULE_CALL = torch.nn.Module._call_impl.__code__


class Line(NamedTuple):
    file: str
    line: int
    column: int
    length: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def quoted(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f"  --> {self}" + (f"\n   | {text}" if text else "")


@functools.cache
def is_trusted(file: str) -> bool:
    """Whether it is part of Python, torch, NumPy or graphc, whose own globals need no guards."""
    if file.startswith((OWN, _TORCH)) or f"-packages{os.sep}numpy{os.sep}" in file:
        return True
    return is_standard(file)


def is_trusted_module(name: Any) -> bool:
    module = sys.modules.get(name)
    if module is None or name == "__main__":
        return False
    file = vars(module).get("__file__")
    if file is None:
        package = name.partition(".")[0]
        return package == "torch" or package in sys.stdlib_module_names
    return is_trusted(file)


def innermost() -> tuple[Line, torch.nn.Module | None]:
    """The user's innermost line, and the innermost module that is running."""
    frame: FrameType | None = sys._getframe(1)
    module, found, library = None, None, None
    while frame is not None and (found is None or module is None):
        code = frame.f_code
        if code is _MODULE_CALL:
            module = frame.f_locals["self"] if module is None else module
        elif found is None and is_users(code.co_filename):
            found = frame
        elif library is None and not is_trusted(code.co_filename):
            library = frame
        frame = frame.f_back
    found = found or library or sys._getframe(1)
    return _line(found.f_code, found.f_code.co_filename, found.f_lasti), module


def is_called_by_torch() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(OWN):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.startswith(_TORCH)


def is_named_by_a_caller(name: str) -> bool:
    """Whether any of the user's code that is now running has this name in it."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(name in code.co_names for code in codes if not is_trusted(code.co_filename))


def here() -> Line:
    return innermost()[0]


def definition(function: Any) -> Line:
    code = getattr(function, "__code__", None)
    return here() if code is None else Line(code.co_filename, code.co_firstlineno, 1, 0)


@functools.lru_cache(maxsize=4096)
def _line(code: CodeType, file: str, offset: int) -> Line:
    found = position(code, offset)
    return Line(file, found.line, *found.columns(file))
