"""Installs the observers, decides when enough has been seen, and says what was found."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, Self
from unittest.mock import patch

import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from graphc._check import transcript
from graphc._check.calls import Calls
from graphc._check.graph import Graph
from graphc._check.log import Log
from graphc._check.names import Names
from graphc._check.passes import Passes
from graphc._check.stacks import Stacks
from graphc._check.updates import Updates, after
from graphc._diagnostic import Report
from graphc._errors import Error

# Watching ends at the first of these limits, but waits for each optimizer to have had a few steps.
UPDATES, SECONDS, OPERATIONS = 500, 10, 250_000
_FEW_STEPS = 3
# It waits for them at most this many times as long.
_PATIENCE = 3
# Once PyTorch has refused this many passes, more of the same says nothing new.
_REFUSALS = 12
# The checker holds all of a recording in memory.
_MAX_OPERATIONS = 2_000_000

_current: Watch | None = None


def _leave_child_alone() -> None:
    if _current is not None:
        _current.log.is_on = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_child_alone)


@contextmanager
def suspended() -> Iterator[None]:
    """While `graphc.compile` traces a step, its passes and updates are not real."""
    if _current is None or not _current.log.is_on:
        yield
        return
    log = _current.log
    log.is_on = False
    try:
        yield
    finally:
        log.is_on = True


class Watch:
    """`when_enough` is called before the first pass that is not worth watching."""

    def __init__(
        self, base: FrameType | None, script: str | None, limit: int | None, when_enough: Callable[[], None]
    ) -> None:
        self.log = log = Log(Stacks(base, script))
        graph = Graph(log)
        self._names = Names(log, graph)
        self._updates = Updates(log, self._names, self._before_pass)
        self._passes = Passes(log, graph, self._updates, self._names, self._before_pass)
        self._calls = Calls(log, graph, self._updates, self._before_call)
        self._limit, self._when_enough = limit, when_enough
        self._first_pass: float | None = None
        self._installed = ExitStack()
        self.last_pass = time.monotonic()
        self.is_overdue = False
        """Ends watching at the next call of a torch function."""

    def __enter__(self) -> Self:
        global _current
        if _current is not None:
            raise Error("this code is being checked already: `graphc.check` cannot be nested")
        _current, log, updates, add = self, self.log, self._updates, self._installed.enter_context

        def wrap(owner: Any, name: str, wrapper: Callable[[Any], Any]) -> None:
            add(patch.object(owner, name, wrapper(getattr(owner, name))))

        def whole(note: Callable[[Any], None]) -> Callable[[Any], Any]:
            return lambda method: after(method, updates, note, log)

        def params(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
            return [param for group in optimizer.param_groups for param in group["params"]]

        wrap(torch.autograd, "_engine_run_backward", self._passes.watch)
        wrap(torch.optim.Optimizer, "__init__", whole(updates.made))
        wrap(torch.optim.Optimizer, "zero_grad", whole(lambda optimizer: updates.zero(params(optimizer))))
        wrap(torch.nn.Module, "zero_grad", whole(lambda module: updates.zero(module.parameters())))
        wrap(saved_tensors_hooks, "__enter__", lambda method: self._counting_hooks(method, 1))
        wrap(saved_tensors_hooks, "__exit__", lambda method: self._counting_hooks(method, -1))
        wrap(threading.Thread, "start", self._watching_threads)
        add(register_optimizer_step_pre_hook(updates.before_step))
        add(register_optimizer_step_post_hook(updates.after_step))
        # A compiled model would hide its lines, and must not compile the observers.
        add(torch.compiler.set_stance("force_eager"))
        add(self._calls)
        return self

    def __exit__(self, *exception: object) -> None:
        global _current
        _current, self.log.is_on = None, False
        self._installed.close()

    def _counting_hooks(self, method: Any, change: int) -> Any:
        """Reading what was saved under such hooks would run them, and recompute a checkpoint."""

        def counted(*args: Any) -> Any:
            self.log.thread.saved_tensor_hooks += change
            self.log.had_saved_tensor_hooks = True
            return method(*args)

        return counted

    def _watching_threads(self, start: Any) -> Any:
        def watched_start(thread: threading.Thread) -> None:
            run = thread.run

            def watched_run() -> None:
                with self._calls:
                    run()

            thread.run = watched_run  # type: ignore[method-assign]
            start(thread)

        return watched_start

    def _before_call(self) -> None:
        if self.is_overdue:
            self._when_enough()

    def _before_pass(self) -> None:
        self.last_pass = time.monotonic()
        self._first_pass = self._first_pass or self.last_pass
        if self.is_overdue or self._has_seen_enough(self.last_pass - self._first_pass):
            self._when_enough()

    def _has_seen_enough(self, seconds: float) -> bool:
        log = self.log
        if log.operations > _MAX_OPERATIONS:
            return True
        if self._limit is not None:
            return log.updates >= self._limit or (not log.updates and log.passes >= self._limit)
        spent = max(
            (log.updates or log.passes) / UPDATES,
            seconds / SECONDS,
            log.operations / OPERATIONS,
            self._passes.refusals / _REFUSALS,
        )
        steps = [log.updates] + [optimizer.steps for optimizer in log.optimizers.all()]
        return spent >= (1 if min(steps) >= _FEW_STEPS else _PATIENCE) and max(log.passes, log.updates) >= 2

    def report(self, is_whole: bool, denies_warnings: bool, variables: Mapping[str, Any] | None = None) -> Report:
        """Ends watching. The summary says how much was seen, and the caller adds why it ended."""
        log = self.log
        log.is_on = False
        log.guarded("variables", self._names.search, True, variables)
        report = Report(transcript.diagnose(log, is_whole, denies_warnings), log.passes, log.updates)
        errors = sum(found.severity == "error" for found in report.diagnostics)
        counts = f"{_count(errors, 'error')} and {_count(len(report.diagnostics) - errors, 'warning')}"
        passes = _count(log.passes, "backward pass", "es")
        if not (log.passes and log.updates):
            no_pass = "`backward` or `autograd.grad`, so no gradient was checked"
            lines = [f"It never trained: there was no {f'update of a parameter in {passes}' if log.passes else no_pass}."]
            lines += [f"Found {counts}."] if report.diagnostics else []
        else:
            found = counts if report.diagnostics or log.gap else "no mistakes"
            lines = [f"Found {found} in {passes} and {_count(log.updates, 'update')}."]
            idle = [optimizer.name for optimizer in log.optimizers.all() if optimizer.name and not optimizer.steps]
            lines += [f"`{name}` was never stepped in that time." for name in dict.fromkeys(idle)]
        if log.gap:
            lines.append(f"Only errors are reported, since {log.gap}.")
        report.summary = "\n".join(lines)
        return report


def _count(count: int, noun: str, plural: str = "s") -> str:
    return f"{count} {noun}{'' if count == 1 else plural}"
