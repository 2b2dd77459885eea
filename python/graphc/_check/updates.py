"""Sees what becomes of gradients and parameters: optimizers, clipping, and the same by hand."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from graphc._check.log import Log, shape_of
from graphc._check.names import Names
from graphc._check.stacks import CLIP_FUNCTIONS, Stack
from graphc._check.values import Assign, Leaf, Optimizer, Step, Value, tick

# A limit this high clips nothing, and is a way to measure the norm.
_NO_LIMIT = 1e6


class Updates:
    def __init__(self, log: Log, names: Names, poll: Callable[[], None]) -> None:
        self._log, self._names, self._poll = log, names, poll
        self._was_paused: dict[int, bool] = {}
        """For each optimizer that is stepping. One may step within another."""

    @contextmanager
    def paused(self, is_paused: bool = True) -> Iterator[None]:
        thread = self._log.thread
        earlier, thread.is_paused = thread.is_paused, is_paused
        try:
            yield
        finally:
            thread.is_paused = earlier

    def optimizer(self, optimizer: torch.optim.Optimizer) -> Optimizer:
        log = self._log
        noted = log.optimizers.get(optimizer) or log.optimizers.set(optimizer, Optimizer(log.stacks.here()))
        for index, group in enumerate(optimizer.param_groups):
            noted.groups += [{} for _ in range(len(noted.groups), index + 1)]
            noted.groups[index].update(dict.fromkeys(self._leaves(group["params"])))
        return noted

    def made(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer(optimizer).groups.clear()
        # A part that is replaced later has its name only now.
        self._names.search(notes_holders=False)

    def _leaves(self, params: Iterable[torch.Tensor]) -> list[Leaf]:
        return [self._log.leaf(param) for param in params if param.requires_grad and param.is_leaf]

    def zero(self, params: Iterable[torch.Tensor]) -> None:
        """`zero_grad` is watched as a whole, since it touches no tensor while gradients are `None`."""
        leaves = [leaf for param in params if (leaf := self._log.leaves.get(param)) is not None]
        self._log.access("zero", leaves, self._log.stacks.here())

    def before_step(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> tuple[Any, Any] | None:
        log = self._log
        if log.is_on and not log.passes and log.updates:
            # A loop that lacks its `backward` must come to an end too.
            self._poll()
        if not log.is_on:
            return None
        stack, closure = log.stacks.here(), kwargs.get("closure", args[1] if len(args) > 1 else None)
        self._was_paused[id(optimizer)] = log.thread.is_paused
        log.thread.is_paused = True
        if not callable(closure):
            log.guarded("step", self._step, optimizer, stack)
            return None

        # The optimizer applies what each call of its closure leaves, as L-BFGS does many times a step.
        @functools.wraps(closure)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            with self.paused(False):
                result = closure(*arguments, **keywords)
            log.guarded("step", self._step, optimizer, stack)
            return result

        if "closure" in kwargs:
            return args, {**kwargs, "closure": watched}
        return (args[0], watched, *args[2:]), kwargs

    def after_step(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        self._log.thread.is_paused = self._was_paused.pop(id(optimizer), False)

    def _step(self, optimizer: torch.optim.Optimizer, stack: Stack) -> None:
        log, noted = self._log, self.optimizer(optimizer)
        noted.steps += 1
        log.last_write = tick()
        log.updates += 1
        log.add(Step(stack, noted))
        for leaf in (leaf for group in noted.groups for leaf in group):
            if (tensor := leaf.tensor()) is not None and tensor.grad is not None:
                leaf.is_excused, log.applied[leaf] = True, None
        if noted.name is None and noted.steps <= 2:
            self._names.search(notes_holders=False)

    def find_emptied(self) -> None:
        """Notices gradients that were emptied out of sight, as within an optimizer's own `step`."""
        held = [(leaf, tensor.grad) for leaf in self._log.applied if (tensor := leaf.tensor()) is not None]
        dense = [grad for _, grad in held if grad is not None and grad.layout == torch.strided and not grad.is_meta]
        are_zeros = bool(dense) and not any(grad.any() for grad in dense)
        emptied = [leaf for leaf, grad in held if grad is None or are_zeros]
        if emptied:
            self._log.access("zero", emptied, self._log.events[-1].stack)
        self._log.applied.clear()

    def read_gradient(self, tensor: torch.Tensor, gradient: torch.Tensor | None) -> None:
        log, leaf = self._log, self._log.leaves.get(tensor)
        if leaf is None:
            return
        stack = log.stacks.here()
        if stack.is_clipping and self._clips():
            log.access("clip", [leaf], stack)
        elif gradient is not None:
            leaf.is_grad_read = True
            log.access("read", [leaf], stack)
        if gradient is not None:
            value = Value("grad", stack, shape_of(gradient), gradient_of=leaf, from_gradient=True)
            log.constants.set(gradient, value)

    def _clips(self) -> bool:
        frame = next(frame for frame in self._log.stacks.frames() if frame.f_code.co_name in CLIP_FUNCTIONS)
        return float(frame.f_locals.get("max_norm", 0)) < _NO_LIMIT

    def set_gradient(self, tensor: torch.Tensor, gradient: torch.Tensor | None) -> None:
        self._log.access("zero" if gradient is None else "set", self._leaves([tensor]), self._log.stacks.here())

    def write(self, operation: str, old: Value, new: Value) -> bool:
        """Notes a write in place to a gradient or a parameter. Says whether it was an update."""
        log = self._log
        if old.gradient_of is not None and not new.stack.is_clipping:
            log.access("zero" if "zero" in operation else "set", [old.gradient_of], new.stack)
        param = old.alias_of
        if param is not None:
            log.last_write = tick()
        if param is None or not log.passes:
            return False
        if new.from_gradient and param.is_grad_read:
            log.access("apply", [param], new.stack)
        elif new.from_gradient or (new.is_blend and new.kind not in ("scale", "subtract")):
            is_first = not isinstance(log.events[-1], Assign)
            log.updates += is_first and new.from_gradient
            log.events.append(Assign(new.stack, param, new))
        else:
            return False
        return True


def after(method: Callable[..., Any], updates: Updates, note: Callable[[Any], None], log: Log) -> Callable[..., Any]:
    """`method`, run unwatched and then noted as a whole."""

    @functools.wraps(method)
    def watched(self: Any, *args: Any, **kwargs: Any) -> Any:
        with updates.paused():
            result = method(self, *args, **kwargs)
            if log.is_on:
                log.guarded(method.__name__, note, self)
        return result

    return watched
