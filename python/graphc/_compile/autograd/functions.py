"""Custom `torch.autograd.Function`s, and checkpointing."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx, _SingleLevelFunction

from graphc._compile.autograd.leaves import Hooks, Node
from graphc._compile.tensors import traced
from graphc._compile.tensors.traced import Traced
from graphc._compile.trace import Trace
from graphc._compile.values import Value


class Context(FunctionCtx):
    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.to_save = self.dirty_tensors = self.non_differentiable = ()
        self.materialize_grads, self.output_grad_dtypes = True, None

    @property
    def saved_tensors(self) -> tuple[Tensor, ...]:
        return self.to_save

    saved_variables = saved_tensors


class FunctionNode(Node):
    def __init__(
        self, trace: Trace, function: Any, context: Context, arguments: list[Value | None], results: list[Any]
    ) -> None:
        super().__init__(trace, [each for each in arguments if each is not None], trace.recorder.count)
        self.function, self._context, self._arguments = function, context, arguments
        self._forms = [traced.form_of(each) if isinstance(each, Tensor) else None for each in results]
        #: Which of the results each output is.
        self.positions: list[int] = []
        self.hooks = Hooks()

    def pull_back(self, gradients: list[Value | None]) -> list[Value | None]:
        trace, function, recorder = self.trace, self.function, self.trace.recorder
        known = {position: each for position, each in zip(self.positions, gradients) if each is not None}
        given: list[Tensor | None] = []
        for position, form in enumerate(self._forms):
            if position in known:
                given.append(traced.holding(trace, known[position]))
            else:
                given.append(
                    torch.zeros(form.shape, dtype=form.dtype) if form and self._context.materialize_grads else None
                )
        backward = function.backward if function.vjp is _SingleLevelFunction.vjp else function.vjp
        found = trace.run_users(backward, self._context, *given)
        found = found if isinstance(found, tuple) else (found,)
        for hook in list(self.hooks.values()):
            found = trace.run_users(hook, found, tuple(given)) or found
        if len(found) < len(self._arguments) or any(each is not None for each in found[len(self._arguments) :]):
            trace.refuse(
                f"`{function.__name__}.backward` gives {len(found)} gradients",
                "give one for each argument of `forward`",
            )
        pairs = [(value, each) for value, each in zip(self._arguments, found) if value is not None]
        return [
            None
            if each is None
            else recorder.lasting(recorder.cast(traced.read(trace, each.sum_to_size(value.shape)), value.dtype))
            for value, each in pairs
        ]


def apply(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    trace.locate()
    has_setup = function.setup_context is not _SingleLevelFunction.setup_context
    if has_setup or kwargs:
        bound = inspect.signature(function.forward).bind(*(args if has_setup else (None, *args)), **kwargs)
        bound.apply_defaults()
        args = bound.args if has_setup else bound.args[1:]
    needs = tuple(isinstance(each, Tensor) and traced.place_of(trace, each).requires_grad for each in args)
    is_tracked = torch.is_grad_enabled() and any(needs)
    arguments = [trace.recorder.lasting(traced.read(trace, each)) if need else None for each, need in zip(args, needs)]
    context = Context(needs)
    with torch.no_grad():
        result = function.forward(*args) if has_setup else function.forward(context, *args)
        if has_setup:
            function.setup_context(context, args, result)
    if not is_tracked:
        return result
    trace.locate()
    results = list(result) if isinstance(result, tuple) else [result]
    node = FunctionNode(trace, function, context, arguments, results)
    for position, each in enumerate(results):
        if not isinstance(each, Tensor) or not each.is_floating_point() or _is_among(each, context.non_differentiable):
            continue
        place = traced.place_of(trace, each)
        value = node.cut(place.read())
        node.positions.append(position)
        if _is_among(each, context.dirty_tensors):
            place.write(value, True)
            continue
        place = place.detached()
        place.keep(value)
        if type(each) is Traced and not _is_among(each, args):
            each._graphc_place = place
        else:
            results[position] = traced.at(trace, place, traced.form_of(each))
    return tuple(results) if isinstance(result, tuple) else results[0]


def _is_among(tensor: Tensor, others: tuple[Any, ...]) -> bool:
    return any(tensor is other for other in others)


def checkpoint(trace: Trace, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs it plainly: what is computed again is the plan's to decide, under `budget=`."""
    before = {key: each.slot.writes for key, each in trace.variables.items()}
    result = function(*args, **kwargs)
    changed = next((each.slot for key, each in trace.variables.items() if each.slot.writes != before.get(key, 0)), None)
    if changed is not None and torch.is_grad_enabled():
        trace.refuse(
            f"a checkpointed function changes `{changed.name}`, which PyTorch would do again in the backward pass",
            "call the function plainly, and give `graphc.compile` a `budget=`",
        )
    return result
