"""What the observers have seen so far."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

from graphc._check.stacks import Place, Stack, Stacks
from graphc._check.values import CUT, GENERAL, Access, Event, Holder, Leaf, Memory, Notes, Optimizer, Value


class _Thread(threading.local):
    is_paused = False
    """Within an optimizer's own code, which is logged as one event."""
    saved_tensor_hooks = 0


class Log:
    def __init__(self, stacks: Stacks) -> None:
        self.stacks = stacks
        self.events: list[Event] = []
        self.holders: list[Holder] = []
        self.containers: dict[str, type] = {}
        """The type of each list, tuple or dict of plain tensors, by its path."""
        self.constants: Notes[Value] = Notes()
        self.leaves: Notes[Leaf] = Notes()
        self.memories: Notes[Memory] = Notes()
        self.optimizers: Notes[Optimizer] = Notes()
        self.applied: dict[Leaf, None] = {}
        """The parameters whose gradients have been applied, and not been seen emptied since."""
        self.thread = _Thread()
        self.is_on = True
        self.passes = self.updates = self.operations = 0
        self.has_hooks = self.had_saved_tensor_hooks = False
        self.gap: str | None = None
        """Why the log is not complete."""
        self._run: tuple[Place | None, int] = None, 0
        self.last_write = 0
        """When a parameter last changed."""
        self._last_rebound = 0
        self._open: dict[str, Access] = {}

    def guarded(self, what: str, note: Callable[..., Any], *arguments: Any) -> Any:
        """Runs an observer's own code unobserved. A tensor that it cannot follow must not stop the script."""
        try:
            with torch._C.DisableTorchFunction():
                return note(*arguments)
        except Exception as error:  # noqa: BLE001
            self.gap = self.gap or f"graphc could not follow `{what}` ({error!r:.200})"
            return None

    def is_blend(self, sources: list[Value]) -> bool:
        """Whether they are made of parameters as those are now. An earlier copy is a backup."""
        return bool(sources) and all(it.is_blend and (it.alias_of or it.time > self.last_write) for it in sources)

    def add(self, event: Event) -> None:
        self.events.append(event)
        self._open.clear()

    def access(self, effect: str, params: Iterable[Leaf], stack: Stack) -> None:
        """A loop over parameters makes one event of each effect, in the order of the first."""
        params = list(params)
        event = self._open.get(effect)
        later = [other for other in self._open.values() if event is not None and other.time > event.time]
        if (
            event is None
            or (effect != "apply" and event.stack.place is not stack.place)
            or any(param in other.params for other in later for param in params if param not in event.params)
        ):
            event = self._open[effect] = Access(stack, effect, {})
            self.events.append(event)
            self.updates += effect == "apply"
        event.params.update(dict.fromkeys(params))
        if effect == "apply":
            self.applied.update(dict.fromkeys(params))
        elif effect in ("zero", "set"):
            for param in params:
                self.applied.pop(param, None)

    def run(self, stack: Stack) -> int:
        if self._run[0] is not stack.place:
            self._run = stack.place, self._run[1] + 1
        return self._run[1]

    def memory(self, tensor: torch.Tensor) -> Memory | None:
        try:
            storage = tensor.untyped_storage()
        except (RuntimeError, NotImplementedError):
            # Sparse and wrapped tensors have none.
            return None
        return self.memories.get(storage) or self.memories.set(storage, Memory())

    def leaf(self, tensor: torch.Tensor) -> Leaf:
        leaf = self.leaves.get(tensor)
        if leaf is None:
            origin, memory = self.constants.get(tensor), self.memory(tensor)
            stack, shape = self.stacks.here() if origin is None else origin.stack, shape_of(tensor)
            if origin is None and memory is not None and memory.scalar is not None:
                origin = Value("Variable", stack, shape, kind="detach", inputs=[(memory.scalar, CUT)], is_cut=True)
            leaf = Leaf("parameter", stack, shape, has_history=True, is_blend=True, tensor=weakref.ref(tensor))
            leaf.alias_of = leaf
            if origin is not None and (origin.is_cut or origin.cuts):
                inputs: list[tuple[Value, int]] = [(leaf, GENERAL), (origin, GENERAL)]
                leaf.use = Value("requires_grad_", stack, shape, has_history=True, inputs=inputs, is_view=True)
                leaf.use.alias_of = leaf
            # `w = (w - rate * w.grad).detach().requires_grad_()` is an update too.
            if origin is not None and origin.from_gradient and self._last_rebound != self.passes:
                self.updates, self._last_rebound = self.updates + 1, self.passes
            self.leaves.set(tensor, leaf)
        return leaf


def shape_of(tensor: torch.Tensor) -> tuple[int, ...]:
    """A lazy parameter or a nested tensor has no plain shape, and only losses need one."""
    if type(tensor) is torch.Tensor and not tensor.is_nested:
        return tuple(tensor.shape)
    return tuple(tensor.shape) if type(tensor) is torch.nn.Parameter else ()
