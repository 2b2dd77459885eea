"""All that is being recorded during one run of the user's function."""

from __future__ import annotations

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import torch
from torch.utils._python_dispatch import _disable_current_modes

from graphc._compile import frames
from graphc._compile.frames import Line
from graphc._compile.values import Recorder, Value
from graphc._errors import Error

if TYPE_CHECKING:
    from graphc._compile.autograd.leaves import Leaf, Node
    from graphc._compile.autograd.optimizers import NativeOptimizer
    from graphc._compile.steps import Steps
    from graphc._compile.tensors.places import Place
    from graphc._compile.tensors.variables import Variable
    from graphc._compile.world.walk import World


class _Active(threading.local):
    trace: Trace | None = None


active = _Active()


def current() -> Trace:
    if active.trace is None:
        raise Error(
            "this tensor or number was made while `graphc.compile` traced a step that did not run, and has no value"
        )
    return active.trace


class Overwrite(NamedTuple):
    """A write through `.data`. Autograd does not notice it, so derivatives that saved the tensor use the new elements."""

    values: list[Value]
    #: How many values there were by then.
    order: int
    #: Whether it wrote to the same memory, which even the operation that made the tensor sees.
    is_in_place: bool
    line: Line


class CheckerFailure(BaseException):
    """Ends a trace at a mistake that the checker explains better than `error` does."""

    def __init__(self, error: Error) -> None:
        self.error = error


class Trace:
    def __init__(self, world: World, steps: Steps, peek: Callable[[Trace, Value], torch.Tensor]) -> None:
        self.world, self.steps, self.recorder, self._peek = world, steps, Recorder(), peek
        #: By the `id` of torch's tensor.
        self.variables: dict[int, Variable] = {}
        #: The first of them with each address, shape, strides and type.
        self.by_memory: dict[Any, Variable] = {}
        #: By the `id` of torch's optimizer. `None` if it is traced like any other code.
        self.optimizers: dict[int, NativeOptimizer | None] = {}
        #: The register that fills each slot which is a number.
        self.scalars: dict[str, int] = {}
        #: Those of them that are never assigned.
        self.inputs: list[Value] = []
        #: The registers of the generators from which the key of the random numbers is drawn.
        self.generators: list[int] = []
        #: The tensors that `retain_grad` was called on.
        self.retained: list[tuple[Place, Value, Leaf]] = []
        #: Every traced tensor and number, to find those that outlive the trace.
        self.made: list[weakref.ref[Any]] = []
        self.has_branches = self.has_items = False
        #: The `id` of the norm that a clip has just given.
        self.clipped: int | None = None
        self.overwrites: list[Overwrite] = []
        #: The checker's warnings that do not apply. A gradient that is not applied stays in `.grad`.
        self.allowed = {"lost-gradient"}
        self.notes: list[tuple[Line, str]] = []
        self.unsupported: dict[tuple[str, Line], None] = {}
        #: The first refusal, in case the user's code catches it.
        self.failure: Error | None = None
        self.function_mode: Any = None
        self.is_watching: Callable[[], bool] = bool
        self.open_scans = 0
        #: The code that gives derivatives, which holds traced tensors until the trace ends.
        self.nodes: list[Node] = []
        self.leaves: list[Leaf] = []

    def locate(self) -> None:
        """Gives the statements that follow the user's line."""
        line, module = frames.innermost()
        self.recorder.at(line, None if module is None else self.world.label_of(module))

    def refuse(self, what: str, cure: str, line: Line | None = None) -> NoReturn:
        error = Error(f"{what}\n{(line or frames.here()).quoted()}\nhelp: {cure}")
        self.failure = self.failure or error
        raise error

    def overwrite(self, place: Place, is_in_place: bool) -> None:
        self.overwrites.append(
            Overwrite(place.storage.readings.copy(), self.recorder.count, is_in_place, frames.here())
        )

    def fail_check(self, what: str, cure: str) -> NoReturn:
        self.raise_failures()
        raise CheckerFailure(Error(f"{what}\n{frames.here().quoted()}\nhelp: {cure}"))

    def drop_tensors(self) -> None:
        """Lets go of the traced tensors that the trace itself holds, in saved contexts, hooks and gradients."""
        for node in self.nodes:
            vars(node).clear()
        for leaf in self.leaves:
            leaf.forget_tensors()

    def raise_failures(self) -> None:
        if self.unsupported:
            listed = "\n".join(f"{what}\n{line.quoted()}" for what, line in self.unsupported)
            cure = "write these with other operations, or move them out of the compiled function"
            raise Error(f"the step has operations that graphc cannot compile:\n{listed}\nhelp: {cure}")
        if self.failure is not None:
            raise self.failure

    def peek(self, value: Value) -> torch.Tensor:
        """What the value is in this call. It compiles and runs as much of the step as that takes."""
        self.raise_failures()
        if self.open_scans:
            self.refuse("the body of a scan needs a tensor's value in Python", "choose with `torch.where`")
        with outside():
            return self._peek(self, value)

    def follow(self, value: Value) -> Any:
        """The one integer or truth in `value`, which every run will check."""
        found = self.peek(value)
        with outside():
            known = found.item()
        self.recorder.call_all("assert_all", self.recorder.call("eq", value, known))
        self.has_branches = True
        return known

    def run_users(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Calls the user's code from the function mode's handler, in which that mode is off."""
        with self.function_mode:
            result = function(*args, **kwargs)
        self.locate()
        return result


@contextlib.contextmanager
def outside() -> Iterator[None]:
    """Within this, torch really computes, and nothing is recorded."""
    profile = sys.getprofile()
    sys.setprofile(None)
    try:
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            yield
    finally:
        sys.setprofile(profile)
