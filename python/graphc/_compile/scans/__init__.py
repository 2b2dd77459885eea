"""`graphc.scan`: its arguments as flat lists of tensors, and the plain loop that it is outside a trace."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from graphc._compile import frames
from graphc._compile.scans.effects import watched
from graphc._compile.scans.recording import Body, Rounds, record
from graphc._compile.trace import active
from graphc._errors import Error, IndexOutOfRange


class Structure:
    """Where the tensors lie in nested tuples, lists and dictionaries."""

    def __init__(self, leaves: list[Any], spec: pytree.TreeSpec) -> None:
        self.key = (spec, [each is None for each in leaves])

    def around(self, tensors: list[Tensor]) -> Any:
        (spec, gaps), given = self.key, iter(tensors)
        return pytree.tree_unflatten([None if is_gap else next(given) for is_gap in gaps], spec)


def _refuse(what: str, cure: str) -> NoReturn:
    raise Error(f"{what}\n{frames.here().quoted()}\nhelp: {cure}")


def _flattened(tree: Any, what: str) -> tuple[list[Tensor], Structure]:
    leaves, spec = pytree.tree_flatten(tree)
    for each in leaves:
        if each is not None and not isinstance(each, Tensor):
            _refuse(f"{what} of `scan` holds a `{each.__class__.__name__}`", "make it a tensor, with `torch.tensor`")
    return [each for each in leaves if each is not None], Structure(leaves, spec)


def _rounds(xs: list[Tensor], length: Any, max_length: Any, reverse: bool) -> Rounds:
    count = length if isinstance(length, Tensor) else None
    if count is not None and (count.ndim or count.is_floating_point() or count.dtype == torch.bool):
        _refuse("the `length` of `scan` is not one integer", "give a number, or an integer tensor with no axes")
    if count is None and max_length is not None:
        _refuse("`scan` takes `max_length` only when `length` is a tensor", "give `length` alone")
    given = length if count is None else max_length
    if any(each.ndim == 0 for each in xs):
        _refuse("a tensor in the `xs` of `scan` has no axis to go along", "use it in the body directly")
    sizes = sorted({each.shape[0] for each in xs}.union([] if given is None else [operator.index(given)]))
    if not sizes or sizes[0] < 0:
        _refuse("`scan` has no number of rounds", f"give `xs` or `{'length' if count is None else 'max_length'}`")
    if len(sizes) > 1:
        _refuse(f"`scan` is given both {sizes[0]} and {sizes[1]} rounds", "give each of `xs` one row for each round")
    return Rounds(sizes[0], count, bool(reverse))


def run(body: Callable[[Any, Any], Any], carry: Any, xs: Any, length: Any, max_length: Any, reverse: bool) -> Any:
    (firsts, carried), (inputs, rows) = _flattened(carry, "the carry"), _flattened(xs, "`xs`")
    rounds, forms = _rounds(inputs, length, max_length, reverse), [(list(x.shape), x.dtype) for x in firsts]
    stacked: list[Structure] = []

    def flat(now: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        result = body(carried.around(now), rows.around(row))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            _refuse("the body of `scan` does not return a pair", "return `carry, y`, with `None` for no `y`")
        (nexts, structure), (ys, shown) = _flattened(result[0], "the carry"), _flattened(result[1], "the output")
        found = [(list(x.shape), x.dtype) for x in nexts]
        if structure.key != carried.key or found != forms:
            change = "structure" if found == forms else f"tensors from {forms} to {found}"
            _refuse(f"the body of `scan` changes the carry's {change}", "return a carry like the one that it gets")
        stacked[:] = [shown]
        return nexts, ys

    if (trace := active.trace) is None:
        lasts, ys = _loop(flat, firsts, inputs, rounds)
    else:
        with watched(trace, body):
            lasts, ys = record(trace, flat, firsts, inputs, rounds, is_users=True)
    return carried.around(lasts), stacked[0].around(ys)


def _loop(body: Body, carry: list[Tensor], xs: list[Tensor], rounds: Rounds) -> tuple[list[Tensor], list[Tensor]]:
    count = rounds.length if rounds.count is None else int(rounds.count)
    if not 0 <= count <= rounds.length:
        raise IndexOutOfRange(f"`scan` was given the length {count}, outside 0 to {rounds.length}")
    # The gradient of each `x[position]` would be as large as all of `x`.
    rows, outputs = [x.unbind() for x in xs], []
    for position in reversed(range(count)) if rounds.reverse else range(count):
        carry, ys = body(carry, [each[position] for each in rows])
        outputs.append(ys)
    if rounds.reverse:
        outputs.reverse()
    # Only a round can tell the shapes of the outputs.
    sample = outputs[0] if outputs else body(carry, [x.new_zeros(x.shape[1:]) for x in xs])[1]
    skipped = [y.new_zeros((rounds.length - count, *y.shape)) for y in sample]
    if not outputs:
        return carry, skipped
    stacks = [torch.stack(each) for each in zip(*outputs)]
    return carry, stacks if count == rounds.length else [torch.cat(pair) for pair in zip(stacks, skipped)]
