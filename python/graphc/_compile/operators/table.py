"""The table of rules, and what a rule is written with.

A rule takes `out`, and then the operator's arguments as its schema has them. `out` is the `Form` of
the result, or a tuple of them, from torch's meta kernel, which has also checked the arguments. The
rule gives tensors of those shapes, and they are then cast to those types. It may use `call`, and
any of torch's own operators. To pass, it returns `NotImplemented`, and torch's decomposition is
tried. To refuse, it raises `Unsupported`.

An operator that writes in place needs no rule if its plain twin has one. If it has its own, `out` is
the form of its first argument, and the rule returns the new elements of that.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from graphc._compile.tensors import traced
from graphc._compile.trace import current, outside

aten = torch.ops.aten
F = TypeVar("F", bound=Callable[..., Any])


class Rule(NamedTuple):
    function: Callable[..., Any]
    has_forms: bool


#: By overload, or by packet for all of its overloads.
RULES: dict[Any, Rule] = {}


def rule(*operators: Any, forms: bool = True) -> Callable[[F], F]:
    """Without `forms`, no meta kernel runs: `out` is `None`, and the results are given as they are."""

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(operators, Rule(function, forms)))
        return function

    return register


def call_all(name: str, *args: Any, **kwargs: Any) -> list[Tensor]:
    """Records one of graphc's operations, with the arguments that it has in `.gir`."""
    trace = current()

    def read(arg: Any) -> Any:
        if isinstance(arg, Tensor):
            return traced.read(trace, arg)
        return [read(each) for each in arg] if isinstance(arg, (list, tuple)) else arg

    values = trace.recorder.call_all(name, *map(read, args), **{key: read(arg) for key, arg in kwargs.items()})
    return [
        traced.holding(trace, each if torch.is_grad_enabled() else trace.recorder.detached(each)) for each in values
    ]


def call(name: str, *args: Any, **kwargs: Any) -> Tensor:
    return call_all(name, *args, **kwargs)[0]


def cast(x: Any, dtype: torch.dtype) -> Any:
    """A tensor or a number, as an operand beside elements of this type. Torch promotes, and graphc does not."""
    if isinstance(x, Tensor):
        return x if x.dtype == dtype else call("to", x, dtype)
    return x if x is None else float(x) if dtype.is_floating_point else bool(x) if dtype == torch.bool else int(x)


def as_tensor(x: Any, dtype: torch.dtype) -> Tensor:
    return cast(x, dtype) if isinstance(x, Tensor) else call("full", [], cast(x, dtype), dtype=dtype)


def with_axis(x: Tensor) -> Tensor:
    """As in torch, a scalar stands for a vector of one element."""
    return x if x.dim() else x.reshape(1)


def constant(make: Callable[[], Tensor]) -> Tensor:
    """A tensor that depends only on shapes and options, which torch really computes while tracing."""
    with outside(), torch.no_grad():
        made = make()
    return aten.lift_fresh(made)


def has_history(x: Tensor) -> bool:
    return torch.is_grad_enabled() and traced.place_of(current(), x).requires_grad


def grafted(value: Tensor, history: Tensor) -> Tensor:
    """The elements of `value`, with the gradient of `history`."""
    if not has_history(history):
        return value.detach()
    upstream = call("upstream_gradient", value)
    return call("with_gradient", value.detach(), upstream, [history], [upstream])


def tied(value: Tensor, other: Tensor) -> Tensor:
    """`value`, through which `other` of the same shape gets a gradient of zero, as what torch overwrites does."""
    return torch.where(other.new_ones((), dtype=torch.bool), value, other) if has_history(other) else value


def follow(x: Tensor) -> Any:
    """The one integer or truth in `x`. Every run checks it, and another value gives another trace."""
    return current().follow(traced.read(current(), x))


def draws_from(generator: torch.Generator | None) -> None:
    """Every rule that draws random numbers says so first."""
    trace = current()
    if generator not in [trace.world.objects[each] for each in trace.generators]:
        known = trace.world.register_of(generator)
        trace.generators.append(trace.world.constant(generator) if known is None else known)
