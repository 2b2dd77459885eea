"""`graphc check SCRIPT.py`"""

from __future__ import annotations

import argparse
import builtins
import dataclasses
import functools
import json
import os
import sys
import threading
import time
import traceback
import types
import warnings
from typing import TYPE_CHECKING, Any

from graphc import _frames, _torch
from graphc._diagnostic import Diagnostic, Report
from graphc._errors import Error

if TYPE_CHECKING:
    from graphc._check.watch import Watch

_WRONG, _USAGE = 1, 2
# How long a script that has been told to stop may take to do so.
_GRACE_SECONDS = 5


class _Stop(BaseException):
    """Not an `Exception`, so that the script's own handlers let it pass."""


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, and got `{text}`")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="graphc check",
        description="Runs a PyTorch script for real, watches it train, and reports its mistakes.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object; the script prints to standard error"
    )
    parser.add_argument("--deny", choices=["warnings"], help="fail on any warning that is not allowed at its line")
    parser.add_argument("--watch", type=_positive, metavar="N", help="watch N updates, however long they take")
    parser.add_argument(
        "--wait", type=_positive, default=45, metavar="SECONDS", help="give up after this long with no backward pass"
    )
    # A script is always checked as PyTorch runs it.
    parser.add_argument("--eager", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    return parser


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    try:
        with open(options.script, "rb") as file:
            text = file.read()
        _torch.require("`graphc check`", _torch.OLDEST_TO_CHECK)
    except OSError as error:
        print(f"error: cannot read {options.script}: {error.strerror}", file=sys.stderr)
        return _USAGE
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return _USAGE
    return _Run(options).run(text)


class _Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._module = options, types.ModuleType("__main__")
        self._process, self._finishing = os.getpid(), threading.Lock()
        self._stopped: tuple[float, str] | None = None
        """When and why the script was told to stop."""
        self._watch: Watch

    def run(self, text: bytes) -> int:
        from graphc._check.watch import Watch

        options, path = self._options, os.path.abspath(self._options.script)
        print(f"Running {options.script} for real, to watch it train. What it writes, it writes.", file=sys.stderr)
        sys.stdout.flush()
        self._json = os.fdopen(os.dup(1), "w", encoding="utf-8") if options.json else None
        self._terminal = os.fdopen(os.dup(2), "w", encoding=sys.stderr.encoding, errors="backslashreplace")
        if options.json:
            os.dup2(2, 1)
        vars(self._module).update(__file__=path, __builtins__=builtins, __cached__=None)
        sys.modules["__main__"], sys.argv = self._module, [options.script, *options.arguments]
        sys.path[0] = os.path.dirname(os.path.realpath(path))

        self._watch = Watch(sys._getframe(), path, options.watch, self._stop)
        threading.Thread(target=self._keep_time, daemon=True).start()
        threading.excepthook = self._thread_failed
        warnings.showwarning = functools.partial(self._show_warning, warnings.showwarning)
        failure: BaseException | None = None
        with self._watch:
            try:
                exec(compile(text, path, "exec", dont_inherit=True), vars(self._module))  # noqa: S102
                for thread in threading.enumerate():
                    if not thread.daemon and thread is not threading.current_thread():
                        thread.join()
            except BaseException as error:
                failure = error
                if os.getpid() != self._process:
                    raise
            status = self._finish(failure)
        if self._stopped or failure:
            # Threads and workers that the script would have ended must not keep the command alive.
            threading.Thread(target=_exit, args=(status, _GRACE_SECONDS), daemon=True).start()
        return status

    def _thread_failed(self, failure: Any) -> None:
        if failure.exc_type is not _Stop:
            threading.__excepthook__(failure)

    def _show_warning(self, show: Any, message: Any, category: Any, file: str, line: int, *rest: Any) -> None:
        """Torch blames the frame that called it, which is now an observer's."""
        if file.startswith(_frames.OWN):
            place = self._watch.log.stacks.here().place
            file, line = place.file, place.position.line
        show(message, category, file, line, *rest)

    def _stop(self) -> None:
        reason = "graphc stopped the script there; `--watch N` watches N updates."
        self._stopped = self._stopped or (time.monotonic(), reason)
        raise _Stop

    def _keep_time(self) -> None:
        """Ends a script that does not train, or that swallows the request to stop."""
        while not self._stopped or time.monotonic() < self._stopped[0] + _GRACE_SECONDS:
            time.sleep(0.2)
            if not self._stopped and time.monotonic() > self._watch.last_pass + self._options.wait:
                reason = f"graphc stopped the script after {self._options.wait} s with no backward pass"
                self._stopped = time.monotonic(), reason + "; `--wait SECONDS` waits longer."
                self._watch.is_overdue = True
        if not self._finishing.locked():
            _exit(self._finish(None), 0)

    def _finish(self, failure: BaseException | None) -> int:
        self._finishing.acquire()
        status, ending = self._ending(failure)
        denies = bool(self._options.deny)
        report = self._watch.report(ending is None, denies, vars(self._module))
        if not report.passes and not report.updates and ending is None:
            ending = "Other processes are not watched, and a step under `graphc.compile` is checked as it is compiled."
        report.summary += f"\n{ending}" if ending else ""
        self._print(report, status != 0)
        has_errors = any(found.severity == "error" for found in report.diagnostics)
        return _WRONG if has_errors or (denies and not (report.passes and report.updates)) else status

    def _ending(self, failure: BaseException | None) -> tuple[int, str | None]:
        """The exit status that the script's end calls for, and what to say of it."""
        if self._stopped:
            return 0, self._stopped[1]
        if failure is None or (isinstance(failure, SystemExit) and not failure.code):
            return 0, None
        if isinstance(failure, KeyboardInterrupt):
            return 130, "The script was interrupted."
        if isinstance(failure, SystemExit):
            if not isinstance(failure.code, int):
                print(failure.code, file=self._terminal)
            status = failure.code if isinstance(failure.code, int) else _WRONG
            return status, f"The script exited with status {status}."
        shown = traceback.TracebackException.from_exception(failure)
        shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(_frames.OWN)]
        sys.stdout.flush()
        self._terminal.writelines(shown.format())
        return _WRONG, f"The script failed with the {type(failure).__name__} above, so nothing after that was checked."

    def _print(self, report: Report, has_failed: bool) -> None:
        for stream in sys.stdout, sys.stderr:
            if not stream.closed:
                stream.flush()
        if self._json is not None:
            whole = {
                "diagnostics": [_as_json(found) for found in report.diagnostics],
                "passes": report.passes,
                "updates": report.updates,
                "script_failed": has_failed,
                "summary": report.summary,
            }
            print(json.dumps(whole), file=self._json, flush=True)
        else:
            is_colored = self._terminal.isatty() and not os.environ.get("NO_COLOR")
            for found in report.diagnostics:
                print(f"\n{found._colored if is_colored else found}", file=self._terminal)
            print(f"\n{report.summary}", file=self._terminal)
            if report.diagnostics:
                print(f"For more, run `graphc explain {report.diagnostics[0].code}`.", file=self._terminal)
        self._terminal.flush()


def _as_json(found: Diagnostic) -> dict[str, Any]:
    fields = {name: value for name, value in dataclasses.asdict(found).items() if not name.startswith("_")}
    return {**fields, "help": "\n".join(help.message for help in found.helps)}


def _exit(status: int, after_seconds: float) -> None:
    time.sleep(after_seconds)
    os._exit(status)
