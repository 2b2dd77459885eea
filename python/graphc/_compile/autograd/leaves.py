"""Where a pass ends: at a tensor that requires grad, or at a derivative that Python code gives."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphc._compile.tensors.places import Place, Storage
from graphc._compile.values import Value

if TYPE_CHECKING:
    from graphc._compile.autograd.gradients import Accumulator, Gradient
    from graphc._compile.tensors.variables import Slot
    from graphc._compile.trace import Trace

Hooks = OrderedDict[int, Callable[..., Any]]


class Leaf:
    """A tensor that can require grad. `register` is that of torch's tensor, if it is a real one."""

    is_true_leaf = True
    node: Node | None = None

    def __init__(self, trace: Trace, register: int | None = None) -> None:
        self.trace, self.register = trace, register
        self.is_on = register is not None and trace.world.objects[register].requires_grad
        self.was_on = self.is_on
        #: What it has held while it required grad. Its gradient is the sum of theirs.
        self.values: list[Value] = []
        #: The hooks that the step itself has registered.
        self.own_hooks: dict[str, Hooks] = {"_backward_hooks": Hooks(), "_post_accumulate_grad_hooks": Hooks()}
        self._real_hooks: dict[str, Any] = {}
        trace.leaves.append(self)

    def forget_tensors(self) -> None:
        for hooks in self.own_hooks.values():
            hooks.clear()
        if "gradient" in vars(self):
            vars(self.gradient).update(tensor=None)

    def mark(self, value: Value) -> Value:
        recorder = self.trace.recorder
        value = recorder.detached(value)
        if self.is_on:
            value = recorder.call("requires_grad", value)
            value.leaf = self
            self.values.append(value)
        return value

    @functools.cached_property
    def gradient(self) -> Gradient | Accumulator:
        from graphc._compile.autograd.gradients import Gradient

        return Gradient(self.trace, self.register)

    def hooks(self, kind: str = "_backward_hooks") -> list[Callable[..., Any]]:
        if self.register is not None and kind not in self._real_hooks:
            self._real_hooks[kind] = self.trace.world.attribute(self.register, kind)
        return [*(self._real_hooks.get(kind) or {}).values(), *self.own_hooks[kind].values()]


class Parameter(Leaf):
    """One that the program declares as a parameter, with an accumulator of its own."""

    register: int

    def __init__(self, trace: Trace, register: int, slot: Slot) -> None:
        super().__init__(trace, register)
        self.slot = slot
        own = Value(slot.value.word, slot.value.dtype, slot.value.shape, slot.value.order)
        own.is_declared, own.leaf = True, self
        self.values = [own]
        # What reads the storage by another name must not reach the parameter.
        slot.value = own

    def mark(self, value: Value) -> Value:
        return value if self.is_on else self.trace.recorder.detached(value)

    @functools.cached_property
    def gradient(self) -> Accumulator:
        from graphc._compile.autograd.gradients import Accumulator

        return Accumulator(self)


class Foreign(Leaf):
    """A real tensor whose history was made outside the step, where no pass can follow it."""

    is_true_leaf = False

    def __init__(self, trace: Trace, label: str) -> None:
        super().__init__(trace)
        self.label, self.is_on = label, True


class Node:
    """Python code that turns the gradients of some values into those of others.

    Its outputs are leaves to graphc. A pass stops there, runs the code, and goes on from its inputs.
    """

    def __init__(self, trace: Trace, inputs: list[Value], order: float) -> None:
        self.trace, self.inputs, self.order = trace, inputs, order
        self.outputs: list[Value] = []
        trace.nodes.append(self)

    def cut(self, value: Value) -> Value:
        leaf = Leaf(self.trace)
        leaf.is_on, leaf.is_true_leaf, leaf.node = True, False, self
        self.outputs.append(leaf.mark(value))
        return self.outputs[-1]

    def targets(self) -> list[Value]:
        return self.outputs

    def pull_back(self, gradients: list[Value | None]) -> list[Value | None]:
        """Takes a gradient for each target, and gives one for each input."""
        raise NotImplementedError


def set_requires_grad(trace: Trace, place: Place, is_on: bool) -> Place:
    """Gives the place that the tensor is at from now on."""
    if place.requires_grad == is_on:
        return place
    if not is_on and (place.leaf is None or not place.leaf.is_true_leaf):
        raise RuntimeError("you can only change requires_grad flags of leaf variables; use `detach()`")
    if place.view is not None:
        place = place.detached()
    place.leaf = place.leaf or Leaf(trace)
    place.leaf.is_on = is_on
    place.leaf.was_on |= is_on
    place.forget()
    return place


def owner_of_grad(trace: Trace, place: Place) -> Leaf | None:
    if place.leaf is not None and place.leaf.is_true_leaf:
        return place.leaf
    return next((leaf for owner, _, leaf in trace.retained if owner is place), None)


def release_aliases(trace: Trace, place: Place) -> None:
    """Leaves the present elements to the other tensors on this storage, before `place` gets new memory."""
    old = Storage(trace.recorder.lasting(trace.recorder.detached(place.storage.load())))
    old.version = place.storage.version
    for other in list(place.storage.places):
        if other is not place:
            other.move(old, place)
