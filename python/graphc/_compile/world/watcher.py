"""Sees each piece of Python code before it runs, and each call of a built-in that has an effect."""

from __future__ import annotations

import builtins
import importlib
import io
import pickle
import random
import sys
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any

import torch

from graphc._compile import frames
from graphc._compile.frames import Line
from graphc._compile.world import composites
from graphc._compile.world.registers import Reach

if TYPE_CHECKING:
    from graphc._compile.trace import Trace

_IMPORT = importlib._bootstrap._find_and_load.__code__  # type: ignore[attr-defined]
#: Code that has one of these names can read any attribute.
_WHOLESALE = frozenset(["__dict__", "__reduce_ex__", "__getstate__", "attrgetter", "globals"])
#: The built-in modules whose functions touch what lies outside Python's objects.
_OUTWARD = frozenset(["time", "posix", "nt", "_socket", "_io", "io", "select", "_posixsubprocess", "resource"])
_HARMLESS = frozenset(["fspath", "getpid", "_path_normpath", "_path_splitroot_ex"])
_SEED_OUTSIDE = ("the step sets the state of a random generator", "seed it before the call; each call draws from it")
_TRANSFORM = ("graphc cannot trace `torch.func` or forward-mode derivatives", "use `torch.autograd.grad`")
_REFUSED = {
    "manual_seed": _SEED_OUTSIDE,
    "set_state": _SEED_OUTSIDE,
    "_grad_increment_nesting": _TRANSFORM,
    "_jvp_increment_nesting": _TRANSFORM,
    "_vmap_increment_nesting": _TRANSFORM,
    "_vmapmode_increment_nesting": _TRANSFORM,
    "_enter_dual_level": _TRANSFORM,
    "start_new_thread": ("the step starts a thread", "start it outside the compiled function"),
    "start_joinable_thread": ("the step starts a thread", "start it outside the compiled function"),
}


class Watcher:
    """A function for `sys.setprofile`."""

    def __init__(self, trace: Trace, entering: Callable[[FrameType], None]) -> None:
        """`entering` is told of each piece of code outside Python and torch, and of the schedulers'."""
        self._trace, self._world, self._entering = trace, trace.world, entering
        #: By `id`: the code, and whether it can read all attributes of its arguments.
        self._seen: dict[int, tuple[CodeType, bool]] = {}
        self._importing: FrameType | None = None
        self._world.watch_generator(random._inst, "random")  # type: ignore[attr-defined]
        if "numpy.random" in sys.modules:
            self._world.watch_generator(sys.modules["numpy.random"].mtrand._rand, "numpy.random")
        self._had_numpy = "numpy.random" in sys.modules

    def __call__(self, frame: FrameType, event: str, arg: Any) -> None:
        if self._importing is not None:
            if frame is self._importing and event == "return":
                self._importing = None
        elif event == "call":
            seen = self._seen.get(id(frame.f_code))
            if seen is None or seen[1]:
                with torch._C.DisableTorchFunction():
                    self._enter(frame, seen is None)
        elif event == "c_call" and not frame.f_code.co_filename.startswith(frames.OWN):
            self._built_in(arg, frame)

    def is_watching(self) -> bool:
        """Whether the step's own code is running, and not graphc's or a module's that is being imported."""
        return sys.getprofile() is self and self._importing is None

    def finish(self, line: Line) -> None:
        world = self._world
        if not self._had_numpy and "numpy.random" in sys.modules:
            world.only_once("it may draw from `numpy.random`", line)
        for label, get, _, first in world.generators:
            if pickle.dumps(get()) != first:
                world.only_once(f"it draws from `{label}`; torch's own random functions are compiled", line)
        if any(array.tobytes() != contents for array, contents in world.frozen_arrays):
            self._trace.refuse(
                "the step changes a tensor through `.numpy()`", "change it with torch's operations", line
            )
        for label, array, is_same in world.arrays:
            if not is_same(array):
                world.only_once(f"it changes the NumPy array `{label}`", line)

    def _enter(self, frame: FrameType, is_new: bool) -> None:
        code, world = frame.f_code, self._world
        if code is _IMPORT:
            self._importing = frame
            return
        file = code.co_filename
        is_wholesale = not _WHOLESALE.isdisjoint(code.co_names) and not file.startswith(frames.OWN)
        is_torchs = frame.f_globals.get("__name__", "").startswith("torch.")
        if is_new:
            self._seen[id(code)] = (code, is_wholesale and not is_torchs)
            if file.startswith(frames.OWN):
                return
            if not frames.is_trusted(file):
                composites.global_names(world, frame.f_globals)
                self._entering(frame)
            elif is_torchs:
                if frame.f_globals is vars(torch.optim.lr_scheduler):
                    self._entering(frame)
                for hooks in (
                    name for name in code.co_names if name.startswith("_global_") and name in frame.f_globals
                ):
                    found = frame.f_globals[hooks]
                    if isinstance(found, dict) and world.register_of(found) is None:
                        world.visit(found, hooks, Reach("constant", 0, found))
            world.names.mention(code.co_names)
            if is_wholesale:
                world.names.mention(each for each in code.co_consts if type(each) is str)
            if is_wholesale and frames.is_users(file):
                world.names.mention_all_attributes()
        if is_wholesale and not is_torchs:
            for argument in list(frame.f_locals.values()):
                world.names.mention_on(argument)

    def _built_in(self, function: Any, frame: FrameType) -> None:
        name, owner = function.__name__, getattr(function, "__self__", None)
        if name in _REFUSED and (_REFUSED[name] is not _SEED_OUTSIDE or isinstance(owner, torch.Generator)):
            self._trace.refuse(*_REFUSED[name])
        elif name == "apply" and isinstance(owner, torch.autograd.function.FunctionMeta):
            self._trace.refuse(
                f"graphc cannot follow this call of `{owner.__name__}`", f"write `{owner.__name__}.apply(...)`"
            )
        elif type(owner) is ModuleType:
            if owner is builtins and name in ("print", "input") or owner.__name__ in _OUTWARD and name not in _HARMLESS:
                self._outward(name, frame)
        elif name in ("now", "utcnow", "today") or issubclass(type(owner), io.IOBase):
            self._outward(name, frame)

    def _outward(self, name: str, frame: FrameType | None) -> None:
        while frame is not None and frames.is_standard(frame.f_code.co_filename):
            frame = frame.f_back
        if frame is None or not frame.f_code.co_filename.startswith(frames.OWN):  # graphc reads the user's source.
            self._world.only_once(f"it calls `{name}`")
