"""The decorator."""

from __future__ import annotations

import functools
import sys
import warnings
from collections import deque
from collections.abc import Callable
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar

import torch

from graphc import _native
from graphc._compile import frames
from graphc._compile.reports import Plan, Profile
from graphc._compile.steps import Steps
from graphc._compile.trace import active
from graphc._compile.tracing import Tracing, trace_call
from graphc._compile.variant import Variant
from graphc._compile.world.habits import Habits
from graphc._compile.world.registers import perform
from graphc._errors import CheckFailed, Error, OtherBranch, Overlap, StepWarning

P = ParamSpec("P")
R = TypeVar("R")

#: Past this many traces, the one that was used longest ago is dropped.
KEPT_TRACES = 32
#: A function that is traced this often gets a warning.
MANY_TRACES = 10
_MOST_THREADS = 1024


class Compiled(Generic[P, R]):
    """A function that `graphc.compile` has wrapped."""

    __wrapped__: Callable[P, R]

    def __init__(
        self, function: Callable[P, R], budget: int | str | None, threads: int | None, keep_grads: bool, winograd: bool
    ) -> None:
        if not callable(function):
            raise Error(f"`graphc.compile` needs a function, but was given a `{type(function).__name__}`")
        if threads is not None and not (isinstance(threads, int) and 1 <= threads <= _MOST_THREADS):
            raise Error(f"`threads` must be from 1 to {_MOST_THREADS}, not {threads!r}")
        functools.update_wrapper(self, function, updated=())
        self._options = (None if budget is None else _native.parse_bytes(str(budget)), threads, keep_grads, winograd)
        self._steps: Steps | None = None
        self._habits = Habits()
        #: The one that was used last comes first.
        self._variants: list[Variant] = []
        self._latest: Variant | None = None
        self._reasons: deque[str] = deque(maxlen=100)
        self._told: set[Any] = set()
        #: How often the function has been traced.
        self.traces = 0

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if active.trace is not None:
            return self.__wrapped__(*args, **kwargs)
        return self._call([args, kwargs, {}], None)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Compiled, (self.__wrapped__, *self._options)

    def plan(self, *args: P.args, **kwargs: P.kwargs) -> Plan:
        """Checks and compiles the step for these arguments, and does not run it."""
        generator = torch.get_rng_state()
        try:
            root = [args, kwargs, {}]
            known = (each for each in self._variants if not each.has_branches)
            fitting = (each for each in known if (objects := each.guards.reach(root)) and each.prepare(objects))
            variant = next(fitting, None) or self._trace(root).variant
        finally:
            torch.set_rng_state(generator)
        return Plan(variant.program, variant.step)

    def profile(self, *args: Any, runs: int = 10, **kwargs: Any) -> Profile:
        """Calls the step `runs` times, with a clock round each kernel. Each call has its usual effects."""
        clock = _native.Clock()
        for _ in range(max(runs, 1)):
            self._call([args, kwargs, {}], clock)
        assert self._latest is not None
        return Profile(self._latest.step, clock)

    def why(self) -> list[str]:
        """Why it was traced again, for each of the last hundred times."""
        return list(self._reasons)

    def _call(self, root: list[Any], clock: _native.Clock | None) -> Any:
        for variant in self._variants:
            objects = variant.guards.reach(root)
            if objects is None or variant.before and not variant.prepare(objects):
                continue
            try:
                result = variant.run(objects, clock)
            except CheckFailed:
                # Whichever check failed, it may lie in a branch that this call does not take.
                if variant.has_branches:
                    continue
                raise
            except Error:
                continue  # The runner cannot use these tensors as they lie, and another trace may.
            if variant is not self._latest:
                self._use(variant)
            return result
        variant, objects, on_trust = self._trace(root)
        perform(variant.before, objects)
        try:
            return variant.run(objects, clock)
        except OtherBranch:
            # The trace saw these very values, so only rounding can have moved one across a threshold.
            return variant.run(objects, clock, on_trust())
        except Overlap as error:
            line = frames.definition(self.__wrapped__)
            raise Error(f"{error}\n{line.quoted()}\nhelp: give the step a `clone()` of one") from None

    def _use(self, variant: Variant) -> None:
        self._latest = variant
        if variant.once is None:
            self._variants = [variant, *(each for each in self._variants if each is not variant)][:KEPT_TRACES]

    def _trace(self, root: list[Any]) -> Tracing:
        budget, threads, keep_grads, winograd = self._options
        self._steps = self._steps or Steps(threads or min(torch.get_num_threads(), _MOST_THREADS), budget, winograd)
        reason = self._reason(root)
        traced = trace_call(self.__wrapped__, root, self._habits, self._steps, keep_grads)
        variant = traced.variant
        self.traces += 1
        if reason is not None:
            self._reasons.append(reason)
        for file, line, text in variant.warnings:
            self._tell(text.partition("\n")[0], file, line, text)
        if self.traces >= MANY_TRACES:
            name, at = getattr(self, "__qualname__", "the step"), frames.definition(self.__wrapped__)
            text = f"`{name}` has been traced {self.traces} times, which is slow; `why()` lists the reasons. The last: {reason}"
            self._tell("retraced", at.file, at.line, text)
        self._use(variant)
        return traced

    def _reason(self, root: list[Any]) -> str | None:
        if self._latest is None:
            return None
        if self._latest.once is None:
            return self._latest.why_not(root)
        why, line = self._latest.once
        return (
            f"its Python has to run on every call, since {why} ({line})"
            if why
            else "the last call changed what it reads"
        )

    def _tell(self, key: Any, file: str, line: int, text: str) -> None:
        if key not in self._told:
            warnings.warn_explicit(text, StepWarning, file, line)
            self._told.add(key)


class _Bound:
    """A compiled method of one object."""

    def __init__(self, compiled: Compiled[..., Any], instance: Any) -> None:
        self.__wrapped__, self._compiled, self._instance = (
            MethodType(compiled.__wrapped__, instance),
            compiled,
            instance,
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(self._instance, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_compiled"), name)
        return functools.partial(found, self._instance) if name in ("plan", "profile") else found
