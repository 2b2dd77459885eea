"""`with graphc.check():`"""

from __future__ import annotations

import sys
from types import FrameType, TracebackType

from graphc import _torch
from graphc._diagnostic import CheckError, Report
from graphc._errors import Error


class check:
    """Watches the PyTorch code in a `with` block as it runs, and reports its mistakes.

    An error, or with `deny_warnings` a warning, raises `CheckError`. Otherwise the report is printed
    on standard error. Once enough has been seen, or `watch` updates, the block runs on unwatched.
    """

    __module__ = "graphc"

    def __init__(self, *, watch: int | None = None, deny_warnings: bool = False) -> None:
        if watch is not None and watch < 1:
            raise Error(f"`watch` must be at least 1, and is {watch}")
        self._limit, self._denies_warnings = watch, deny_warnings

    def __enter__(self) -> Report:
        _torch.require("`graphc.check`", _torch.OLDEST_TO_CHECK)
        from graphc._check.watch import Watch

        caller: FrameType = sys._getframe(1)
        self._report = Report()
        self._watch = Watch(caller.f_back, caller.f_code.co_filename, self._limit, self._enough)
        self._watch.__enter__()
        return self._report

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            if self._watch.log.is_on:
                self._finish("" if error is None else "The block was cut short by an exception.", error)
        finally:
            self._watch.__exit__()

    def _enough(self) -> None:
        self._finish("The rest of the block runs unwatched; `graphc.check(watch=N)` watches N updates.", None)

    def _finish(self, ending: str, error: BaseException | None) -> None:
        found = self._watch.report(not ending, self._denies_warnings)
        has_errors = any(diagnostic.severity == "error" for diagnostic in found.diagnostics)
        if ending and (error is not None or not has_errors):
            found.summary += "\n" + ending
        vars(self._report).update(vars(found))
        if error is None and (has_errors or (self._denies_warnings and not (found.passes and found.updates))):
            raise CheckError(self._report)
        print(self._report, file=sys.stderr)
