"""Tells the user's code from libraries', and finds the user's line."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import sys
import sysconfig
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

OWN = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_STANDARD = (os.path.dirname(os.__file__) + os.sep, sysconfig.get_path("stdlib") + os.sep, "<frozen ")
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


def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


@functools.cache
def is_trusted(file: str) -> bool:
    """Whether it is part of Python, torch, NumPy or graphc, whose own globals need no guards."""
    if file.startswith((OWN, _TORCH)) or f"-packages{os.sep}numpy{os.sep}" in file:
        return True
    return is_standard(file)


def is_standard(file: str) -> bool:
    return file.startswith(_STANDARD) and not _is_installed(file)


def is_trusted_module(name: Any) -> bool:
    module = sys.modules.get(name)
    if module is None or name == "__main__":
        return False
    file = vars(module).get("__file__")
    if file is None:
        package = name.partition(".")[0]
        return package == "torch" or package in sys.stdlib_module_names
    return is_trusted(file)


@functools.cache
def is_users(file: str) -> bool:
    return not (is_trusted(file) or _is_installed(file) or file == "<string>")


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


def here() -> Line:
    return innermost()[0]


def definition(function: Any) -> Line:
    code = getattr(function, "__code__", None)
    return here() if code is None else Line(code.co_filename, code.co_firstlineno, 1, 0)


@functools.lru_cache(maxsize=4096)
def _line(code: CodeType, file: str, offset: int) -> Line:
    line, last, start, end = next(itertools.islice(code.co_positions(), offset // 2, None))
    line = line or code.co_firstlineno
    if start is None or end is None:
        return Line(file, line, 1, 0)
    # Python counts columns in bytes.
    text = linecache.getline(file, line).rstrip().encode()
    before, within = (
        part.decode(errors="ignore") for part in (text[:start], text[start : end if last == line else None])
    )
    return Line(file, line, len(before) + 1, len(within))
