"""The functions that no mode of torch's sees, replaced while a step is traced.

Other threads get the true ones.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import math
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch._dynamo  # Meta kernels import it, and it must not find the replacements when they do.
import torch.utils.checkpoint
from torch.nn.utils import clip_grad

from graphc._compile import frames, numbers
from graphc._compile.autograd import functions, optimizers
from graphc._compile.trace import Trace, active

#: Takes the trace, the true function and its arguments.
Replacement = Callable[..., Any]


@contextlib.contextmanager
def applied() -> Iterator[None]:
    # AdamW inherits its method from Adam, until the first `torch.compile` gives it one of its own.
    groups = [(kind, "_init_group", _init_group) for kind in optimizers.NATIVE if "_init_group" in vars(kind)]
    with contextlib.ExitStack() as stack:
        for owner, name, replacement in [*_REPLACED, *groups]:
            true = vars(owner)[name]
            stack.callback(setattr, owner, name, true)
            setattr(owner, name, _wrapped(true, replacement))
        true_apply = vars(torch.autograd.Function)["apply"]
        stack.callback(setattr, torch.autograd.Function, "apply", true_apply)
        torch.autograd.Function.apply = _Apply(true_apply)  # type: ignore[assignment, method-assign]
        yield


def _wrapped(true: Any, replacement: Replacement) -> Callable[..., Any]:
    @functools.wraps(true)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        trace = active.trace
        return true(*args, **kwargs) if trace is None else replacement(trace, true, *args, **kwargs)

    return wrapper


class _Apply:
    def __init__(self, true: Any) -> None:
        self._true = true

    def __get__(self, instance: Any, function: type) -> Callable[..., Any]:
        return _wrapped(
            self._true.__get__(None, function), lambda trace, _, *a, **k: functions.apply(trace, function, a, k)
        )


def stand_in(method: Any) -> Any:
    """What the step sees in place of a built-in that it reaches by a name of its own."""
    if method.__name__ == "apply" and isinstance(method.__self__, torch.autograd.function.FunctionMeta):
        return _wrapped(method, lambda trace, _, *args, **kwargs: functions.apply(trace, method.__self__, args, kwargs))
    return _wrapped(method, _mathematics) if method in numbers.MATH else method


def _is_the_steps(trace: Trace) -> bool:
    """For a replacement: whether the step's code has called it."""
    return trace.is_watching() and not sys._getframe(3).f_code.co_filename.startswith(frames.OWN)


def _naming(trace: Trace, true: Any, owner: Any, name: Any, *rest: Any) -> Any:
    if type(name) is str and name not in trace.world.names and _is_the_steps(trace):
        with torch._C.DisableTorchFunction():
            trace.world.names.mention([name])
    return true(owner, name, *rest)


def _vars(trace: Trace, true: Any, *owner: Any) -> Any:
    if owner and _is_the_steps(trace):
        with torch._C.DisableTorchFunction():
            trace.world.names.mention_on(*owner)
    return true(*owner) if owner else sys._getframe(2).f_locals


def _import(trace: Trace, true: Any, *args: Any, **kwargs: Any) -> Any:
    """A function that imports a module itself reaches its globals."""
    module = true(*args, **kwargs)
    if _is_the_steps(trace) and not frames.is_trusted(sys._getframe(2).f_code.co_filename):
        with torch._C.DisableTorchFunction():
            trace.world.pinned(module, module.__name__)
    return module


def _environment(trace: Trace, true: Any, environ: Any, key: str) -> str:
    if _is_the_steps(trace) and trace.world.register_of(environ) is None:
        trace.world.called(f"os.environ[{key!r}]", functools.partial(environ._data.get, environ.encodekey(key)))
    return true(environ, key)


def _mathematics(trace: Trace, true: Any, *operands: Any) -> Any:
    return numbers.apply(
        true, *[numbers.item(trace, each) if isinstance(each, torch.Tensor) else each for each in operands]
    )


def _zero_grad(trace: Trace, true: Any, owner: Any, set_to_none: bool = True) -> None:
    if set_to_none:
        optimizers.zero_grad(trace, owner)
    else:
        true(owner, False)


def _init_group(trace: Trace, true: Any, optimizer: Any, group: Any, *lists: Any) -> Any:
    is_torchs_step = sys._getframe(2).f_globals["__name__"].startswith("torch.optim.")
    return False if is_torchs_step and optimizers.step(trace, optimizer, group) else true(optimizer, group, *lists)


def _total_norm(trace: Trace, true: Any, *args: Any, **kwargs: Any) -> Any:
    """`clip_grad_norm_` is imported by name in many places, so its two halves are replaced."""
    caller = sys._getframe(2)
    if caller.f_code.co_name == "clip_grad_norm_" and caller.f_globals is vars(clip_grad):
        given = caller.f_locals
        if not given["error_if_nonfinite"]:
            norm = optimizers.clip_by_norm(trace, given["parameters"], given["max_norm"], float(given["norm_type"]))
            if norm is not None:
                trace.clipped = id(norm)
                return norm
    return true(*args, **kwargs)


def _clip(trace: Trace, true: Any, parameters: Any, max_norm: Any, total_norm: Any, *rest: Any) -> None:
    is_done, trace.clipped = trace.clipped == id(total_norm), None
    if not is_done:
        true(parameters, max_norm, total_norm, *rest)


def _checkpoint(trace: Trace, true: Any, function: Any, args: Any, kwargs: Any, **_: Any) -> Any:
    return functions.checkpoint(trace, function, args, kwargs)


def note_autocast(trace: Trace) -> None:
    trace.notes.append(
        (frames.here(), "graphc has no half precision, so under `autocast` the step computes in float32")
    )


def _autocast(trace: Trace, true: Any, *args: Any) -> None:
    if args[-1] and args[0] == "cpu":
        note_autocast(trace)


_REPLACED: list[tuple[Any, str, Replacement]] = [
    *((builtins, name, _naming) for name in ("getattr", "hasattr", "setattr", "delattr")),
    (builtins, "vars", _vars),
    (builtins, "__import__", _import),
    (type(os.environ), "__getitem__", _environment),
    *((math, each.__name__, _mathematics) for each in numbers.MATH),
    (torch.optim.Optimizer, "zero_grad", _zero_grad),
    (torch.nn.Module, "zero_grad", _zero_grad),
    (clip_grad, "_get_total_norm", _total_norm),
    (clip_grad, "_clip_grads_with_norm_", _clip),
    (torch.utils.checkpoint, "_checkpoint_impl", _checkpoint),
    (torch, "set_autocast_enabled", _autocast),
]
