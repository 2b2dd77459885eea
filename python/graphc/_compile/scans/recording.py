"""Records the body of a scan once, and keeps what it computes from being used after it."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from graphc._compile.autograd.passes import History
from graphc._compile.numbers import Number
from graphc._compile.tensors import traced
from graphc._compile.tensors.places import Place
from graphc._compile.tensors.traced import Form, Traced
from graphc._compile.trace import Trace
from graphc._compile.values import Value
from graphc._errors import Unsupported

#: From the carries and a row of each input, to the next carries and the outputs.
Body = Callable[[list[Tensor], list[Tensor]], tuple[list[Tensor], list[Tensor]]]


class Rounds(NamedTuple):
    length: int
    #: How many of them run, if a tensor says so.
    count: Tensor | None = None  # type: ignore[assignment]
    reverse: bool = False


def record(
    trace: Trace, body: Body, carry: list[Tensor], xs: list[Tensor], rounds: Rounds, is_users: bool = False
) -> tuple[list[Tensor], list[Tensor]]:
    """A body that `is_users` is also watched for what only a plain loop could do."""
    recorder = trace.recorder
    trace.locate()
    # What is first read inside the body would be a value of the body.
    outer = [traced.place_of(trace, each) for each in _alive(trace, 0) if type(each) is Traced]
    outer += [each.place for each in trace.variables.values()]
    for place in outer:
        place.read()
    firsts, inputs = ([traced.read(trace, each) for each in tensors] for tensors in (carry, xs))
    length = {"length": rounds.length}
    if rounds.count is not None:
        length = {"length": traced.read(trace, rounds.count), "max_length": rounds.length}  # type: ignore[dict-item]
    counts = recorder.count, len(trace.made), len(trace.leaves), len(trace.nodes)
    given = _call(trace, "scan", firsts, inputs, reverse=rounds.reverse, **length)
    for value, source in zip(given, firsts + inputs):
        value.sources = (source,) if source.has_history else ()
    carries = [_with_history(trace, each) for each in given[: len(carry)]]
    dtypes = [each.dtype for each in (*carry, *xs)]

    trace.open_scans += 1
    nexts, ys, y_dtypes = _round(trace, body, carries + given[len(carry) :], dtypes, len(carry), outer)
    trace.open_scans -= 1
    trace.locate()
    results = _call(trace, "end_scan", nexts, ys)

    if len(trace.nodes) > counts[3]:
        trace.refuse(
            "the body of a scan has a custom `Function` or a hook on a gradient",
            "write it with torch's own operations, as in `x + (f(x) - x).detach()`, or use a `for` loop",
        )
    _forget_body(trace, counts[0], counts[2])
    if is_users and _keeps_tensors(trace, counts[1]):
        trace.refuse("the body of a scan keeps a tensor outside itself", "return it as a part of `y`")
    for value, first, last in zip(carries, firsts, nexts):
        value.sources = (first, last)
    # With no round at all, a carry ends as it was given.
    sources = (nexts if rounds.count is None and rounds.length else carries) + ys
    lasts_and_ys = [_linked(trace, result, source) for result, source in zip(results, sources)]
    tensors = [_held(trace, value, dtype) for value, dtype in zip(lasts_and_ys, dtypes[: len(carry)] + y_dtypes)]
    return tensors[: len(carry)], tensors[len(carry) :]


def _call(trace: Trace, name: str, *args: object, **kwargs: object) -> list[Value]:
    try:
        return trace.recorder.call_all(name, *args, **kwargs)
    except Unsupported as error:
        trace.refuse(str(error), "see the rules for a scan in docs/loops.md")


def _held(trace: Trace, value: Value, dtype: torch.dtype) -> Tensor:
    return traced.holding(trace, value, Form(value.shape, dtype))


def _with_history(trace: Trace, carry: Value) -> Value:
    """A carry may gain a history in a later round, so `detach` must be recorded whatever the first has."""
    if not carry.dtype.is_floating_point:
        return carry
    marked = trace.recorder.call("requires_grad", carry)
    marked.sources = (carry,)
    return marked


def _round(
    trace: Trace, body: Body, given: list[Value], dtypes: list[torch.dtype], carries: int, outer: list[Place]
) -> tuple[list[Value], list[Value], list[torch.dtype]]:
    tensors = [_held(trace, value, dtype) for value, dtype in zip(given, dtypes)]
    storages = [place.storage for place in (*outer, *(traced.place_of(trace, each) for each in tensors))]
    before = [each.value for each in storages]
    nexts, ys = body(tensors[:carries], tensors[carries:])
    if any(each.value is not value for each, value in zip(storages, before)):
        trace.refuse(
            "the body of a scan changes its carry, its row or a tensor from outside in place",
            "make a new tensor, as with `h = h + x` or `h.clone()`, and return it as a carry",
        )
    values = [[trace.recorder.lasting(traced.read(trace, each)) for each in part] for part in (nexts, ys)]
    return values[0], values[1], [each.dtype for each in ys]


def _alive(trace: Trace, since: int) -> list[object]:
    return [each for reference in trace.made[since:] if (each := reference()) is not None]


def _keeps_tensors(trace: Trace, since: int) -> bool:
    def keeps() -> bool:
        return any(type(each) is Traced or each.register is None for each in _alive(trace, since))  # type: ignore[attr-defined]

    if not keeps():
        return False
    gc.collect(0)
    return keeps()


def _forget_body(trace: Trace, order: int, leaves: int) -> None:
    """Drops what has been remembered of values after `order`, and the leaves that only the body had."""
    for variable in trace.variables.values():
        variable.place.forget_after(order)
    for number in _alive(trace, 0):
        if type(number) is Number and number.function and number.value and number.value.order > order:
            number.value = None
    for leaf in trace.leaves[leaves:]:
        for value in leaf.values if leaf.register is None and leaf.is_true_leaf else ():
            value.leaf = None


def _linked(trace: Trace, result: Value, source: Value) -> Value:
    """The result, with a history if some round gives it one."""
    if not result.dtype.is_floating_point:
        return result
    if not History([source]).leaves:
        return trace.recorder.call("detach", result)
    result.sources = (source,)
    return result
