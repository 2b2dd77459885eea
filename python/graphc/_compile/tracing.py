"""Runs the user's function once, records it, and leaves everything as it was."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch

import graphc._compile.operators  # noqa: F401 (it fills the table of rules)
from graphc._compile import binding, frames, numbers, patches
from graphc._compile.finish import Ending
from graphc._compile.steps import Steps
from graphc._compile.tensors.dispatch import Dispatch
from graphc._compile.tensors.methods import Methods
from graphc._compile.trace import CheckerFailure, Trace, active
from graphc._compile.variant import Variant
from graphc._compile.world.habits import Caution, Habits
from graphc._compile.world.registers import Reach
from graphc._compile.world.walk import World
from graphc._compile.world.watcher import Watcher
from graphc._errors import Error

#: The patches are the whole process's, so one thread traces at a time.
_TRACING = threading.RLock()
_SETTINGS = {
    "torch.is_grad_enabled()": torch.is_grad_enabled,
    "torch.get_default_dtype()": torch.get_default_dtype,
    "autocast": functools.partial(torch.is_autocast_enabled, "cpu"),
}


def trace_call(
    function: Callable[..., Any], root: list[Any], habits: Habits, steps: Steps, keep_grads: bool
) -> tuple[Variant, list[Any]]:
    """Gives the variant, and its registers for this call.

    A stand-in for a number or a list cannot fool all code. Where code fails, it is tried with fewer.
    """
    first_caution = habits.caution
    with _TRACING, _without_collector():
        while True:
            world = World(habits, numbers.given, patches.stand_in)
            trace = Trace(world, steps, binding.peek)
            try:
                return _attempt(trace, function, root, keep_grads), world.objects
            except Error:
                habits.caution = first_caution
                raise
            except Exception as error:
                used = [bool(world.unread), world.has_numbers, world.has_numbers or trace.has_items]
                caution = next(
                    (level for level, is_used in zip(list(Caution)[1:], used) if is_used and level > habits.caution),
                    None,
                )
                if caution is None:
                    habits.caution = first_caution
                    raise
                habits.caution = caution
                traceback.clear_frames(error.__traceback__)
                for _, _, restore, state in world.generators:
                    restore(pickle.loads(state))


def _attempt(trace: Trace, function: Callable[..., Any], root: list[Any], keep_grads: bool) -> Variant:
    world, line = trace.world, frames.definition(function)
    ending, root = Ending(trace, line), root.copy()
    try:
        with _still_recording(trace):
            world.enter(function, root, _parameter_names(function))
        settings = [setting() for setting in _SETTINGS.values()]
        for (label, setting), found in zip(_SETTINGS.items(), settings):
            world.add(found, label, Reach("call", world.constant(setting)), "is", found)
        try:
            with _recording(trace, line):
                result = function(*root[0], **root[1])
        except CheckerFailure as failure:
            ending.check()
            raise failure.error from None
        except Exception:
            # What the user's code made of an earlier refusal would only hide it.
            trace.raise_failures()
            raise
        trace.raise_failures()
        if settings != [setting() for setting in _SETTINGS.values()]:
            trace.refuse(
                "the step leaves torch's grad mode or default type changed", "set it outside, or use `with`", line
            )
        with _still_recording(trace):
            ending.describe(result)
        del result, root
    finally:
        for holder in world.holders:
            holder.undo()
    with _still_recording(trace):
        ending.adopt_survivors()
    return ending.variant(keep_grads)


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(
            function.forward if isinstance(function, torch.nn.Module) else function
        ).parameters
    except (TypeError, ValueError):
        return []
    return [
        name for name, each in parameters.items() if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """All that the trace makes then stays in the youngest generation, which is quick to collect."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _still_recording(trace: Trace) -> Iterator[None]:
    active.trace = trace
    try:
        yield
    finally:
        active.trace = None


@contextlib.contextmanager
def _recording(trace: Trace, line: frames.Line) -> Iterator[None]:
    conversions = patches.Conversions()
    watcher, profile = Watcher(trace, conversions.enter), sys.getprofile()
    trace.function_mode = Methods(trace)
    if torch.is_autocast_enabled("cpu"):
        patches.note_autocast(trace)
    with contextlib.ExitStack() as stack:
        stack.callback(conversions.remove)
        stack.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
        torch._C._set_mkldnn_enabled(False)
        stack.enter_context(patches.applied())
        stack.enter_context(_still_recording(trace))
        with (
            torch._C._DisableAutocast(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
            trace.function_mode,
            Dispatch(trace),
        ):
            sys.setprofile(watcher)
            try:
                yield
            finally:
                is_watched = sys.getprofile() is watcher
                # cProfile's object is no function, and installs itself.
                sys.setprofile(profile if callable(profile) else None)
                getattr(profile, "enable", lambda: None)()
    trace.raise_failures()
    if not is_watched:
        trace.refuse(
            "the step replaces Python's profile function, which graphc traces with", "profile outside the step"
        )
    watcher.finish(line)
