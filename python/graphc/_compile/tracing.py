"""Runs the user's function once, records it, and leaves everything as it was."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

import graphc._compile.operators  # noqa: F401 (it fills the table of rules)
from graphc import _native
from graphc._check import watch
from graphc._compile import binding, frames, numbers, patches
from graphc._compile.autograd import optimizers
from graphc._compile.conversions import Conversions
from graphc._compile.finish import Ending
from graphc._compile.steps import Steps
from graphc._compile.tensors.dispatch import Dispatch
from graphc._compile.tensors.methods import Methods
from graphc._compile.trace import CheckerFailure, Trace, active
from graphc._compile.variant import Variant
from graphc._compile.world.habits import Caution, Habits
from graphc._compile.world.walk import World
from graphc._compile.world.watcher import Watcher
from graphc._errors import Error

#: The patches are the whole process's, so one thread traces at a time.
_TRACING = threading.RLock()
_SETTINGS: dict[str, Callable[[], Any]] = {
    "torch.is_grad_enabled()": torch.is_grad_enabled,
    "torch.get_default_dtype()": torch.get_default_dtype,
    "autocast": functools.partial(torch.is_autocast_enabled, "cpu"),
}


class Tracing(NamedTuple):
    variant: Variant
    #: Its registers, for the call that was traced.
    objects: list[Any]
    #: Gives a runner for that call which checks no branch.
    on_trust: Callable[[], _native.Runner]


def trace_call(
    function: Callable[..., Any], root: list[Any], habits: Habits, steps: Steps, keep_grads: bool
) -> Tracing:
    """A stand-in for a number or a list cannot fool all code. Where code fails, it is tried with fewer."""
    first_caution = habits.caution
    with _TRACING, watch.suspended(), _without_collector():
        while True:
            world = World(habits, numbers.given, patches.stand_in)
            trace = Trace(world, steps, binding.peek)
            try:
                return _attempt(trace, function, root, keep_grads)
            except optimizers.StateIsShared:
                habits.traces_optimizers = True
            except Exception as error:
                caution = None if isinstance(error, Error) else _more_caution(trace)
                if caution is None or (world.has_opaque and not isinstance(error, TypeError)):
                    habits.caution = first_caution
                    raise
                habits.caution = caution
            if world.has_opaque and world.once is not None:
                raise Error(
                    f"the step had to be traced a second time, and cannot be, since {world.once[0]}\n"
                    f"{world.once[1].quoted()}\nhelp: use that object outside the compiled function"
                )
            for _, _, restore, state in world.generators:
                restore(pickle.loads(state))


def _more_caution(trace: Trace) -> Caution | None:
    """The next level that would give up a stand-in of this trace."""
    world = trace.world
    levels = {
        Caution.REAL_CONTAINERS: bool(world.unread),
        Caution.REAL_NUMBERS: world.has_numbers,
        Caution.REAL_ITEMS: world.has_numbers or trace.has_items,
    }
    return next((level for level, is_used in levels.items() if is_used and level > world.habits.caution), None)


def _attempt(trace: Trace, function: Callable[..., Any], root: list[Any], keep_grads: bool) -> Tracing:
    world, line = trace.world, frames.definition(function)
    ending, root = Ending(trace, line), root.copy()
    try:
        with _still_recording(trace):
            world.enter(function, root, _parameter_names(function))
        for label, setting in _SETTINGS.items():
            world.called(label, setting)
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
        with _still_recording(trace):
            ending.describe(result)
        del result, root
    finally:
        for holder in world.holders:
            holder.undo()
    with _still_recording(trace):
        ending.adopt_survivors()
    optimizers.require_private_state(trace)
    optimizers.relax_guards(trace)
    variant, on_trust = ending.variant(keep_grads)
    return Tracing(variant, world.objects, on_trust)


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
    conversions = Conversions()
    watcher, profile = Watcher(trace, conversions.enter), sys.getprofile()
    trace.function_mode, trace.is_watching = Methods(trace), watcher.is_watching
    if torch.is_autocast_enabled("cpu"):
        patches.note_autocast(trace)
    with contextlib.ExitStack() as stack:
        stack.callback(conversions.remove)
        settings = torch.is_grad_enabled(), torch.get_default_dtype()
        stack.callback(torch.set_grad_enabled, settings[0])
        stack.callback(torch.set_default_dtype, settings[1])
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
        if settings != (torch.is_grad_enabled(), torch.get_default_dtype()):
            trace.refuse(
                "the step leaves torch's grad mode or default type changed", "set it outside, or use `with`", line
            )
    if not is_watched:
        trace.refuse(
            "the step replaces Python's profile function, which graphc traces with", "profile outside the step"
        )
    watcher.finish(line)
