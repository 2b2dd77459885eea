"""The real tensors and numbers that take the place of traced ones after each run."""

from __future__ import annotations

import functools
import operator
from typing import Any

import torch

from graphc._compile import numbers
from graphc._compile.frames import Line
from graphc._compile.numbers import Number
from graphc._compile.tensors import traced
from graphc._compile.tensors.traced import Form, Traced
from graphc._compile.tensors.variables import Slot
from graphc._compile.trace import Trace
from graphc._compile.values import Value
from graphc._compile.world.registers import Instruction
from graphc._compile.world.templates import Templates
from graphc._errors import Error

#: The runner appends the list of outputs to the registers.
_OUTPUTS = -1


class Results:
    def __init__(self, trace: Trace, line: Line) -> None:
        self._trace, self._world, self._line = trace, trace.world, line
        self.after: list[Instruction] = []
        self.outputs: list[Value] = []
        self.templates = Templates(trace.world, self.after, self._register)
        #: The register of the output that holds each storage, if it was returned whole.
        self._wholes: dict[int, tuple[int, Form]] = {}

    def _output(self, value: Value) -> int:
        self.outputs.append(value)
        return self._world.later(self.after, operator.itemgetter(len(self.outputs) - 1), _OUTPUTS)

    def _then(self, register: int, function: Any, *arguments: Any) -> int:
        return self._world.later(self.after, function, register, *map(self.templates.register, arguments))

    def _register(self, found: Any) -> int | None:
        return self._tensor(found) if type(found) is Traced else self._number(found) if type(found) is Number else None

    def _number(self, number: Number) -> int:
        if numbers.settled(number) is not number:
            return self._world.constant(number.known)
        if number.register is not None:
            return number.register
        if number.function is not None:
            return self.templates.call(number.function, *number.arguments)
        assert number.value is not None
        return self._then(self._output(number.value), torch.Tensor.item)

    def _tensor(self, tensor: Traced) -> int:
        place, form = traced.place_of(self._trace, tensor), traced.form_of(tensor)
        storage = place.storage
        if isinstance(storage, Slot) and place.is_strided:
            # It is a view of a real tensor, and must see what later happens to that.
            first = self._world.objects[storage.register].storage_offset()
            register = self._then(storage.register, functools.partial(_view, form._replace(offset=form.offset - first)))
        elif id(storage) in self._wholes and place.is_strided:
            register = self._then(self._wholes[id(storage)][0], functools.partial(_view, form))
        else:
            register = self._output(place.read())
            if form.dtype != self.outputs[-1].dtype:
                register = self._then(register, torch.Tensor.to, form.dtype)
            if place.parent is None and tensor.is_contiguous():
                self._wholes[id(storage)] = (register, form)
        leaf = place.leaf
        if getattr(tensor, "_is_param", False):
            return self._then(register, torch.nn.Parameter, place.requires_grad)
        if leaf is not None and leaf.is_true_leaf and leaf.is_on:
            return self._then(register, _leaf, leaf.gradient.get())
        if place.requires_grad:
            return self._then(register, functools.partial(_with_history, self._line))
        return register


def _view(form: Form, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().as_strided(form.shape, form.strides or (), form.offset + tensor.storage_offset())


def _leaf(tensor: torch.Tensor, gradient: torch.Tensor | None) -> torch.Tensor:
    tensor = tensor.detach().requires_grad_()
    tensor.grad = gradient
    return tensor


class CompiledStep(torch.autograd.Function):
    """The history of a result. It is gone, and a pass that would need it must not go on in silence."""

    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, result: list[torch.Tensor], line: Line) -> torch.Tensor:
        ctx.line = line
        return result[0].detach()

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        raise Error(
            f"this gradient would flow into a result of a compiled function, whose history is gone\n{ctx.line.quoted()}\n"
            "help: call `backward` inside the compiled function, or `detach` the result if the gradient should stop there"
        )


_ANCHOR = torch.zeros((), device="cpu", requires_grad=True)


def _with_history(line: Line, tensor: torch.Tensor) -> torch.Tensor:
    if torch.is_grad_enabled():
        return CompiledStep.apply(_ANCHOR, [tensor], line)
    with torch.enable_grad():
        return CompiledStep.apply(_ANCHOR, [tensor], line)


def fill(stand_in: Any, real: Any) -> None:
    """Makes a traced tensor or number the real thing, since something that graphc cannot see has kept it."""
    if type(stand_in) is numbers.Number:
        stand_in.known = real
    else:
        stand_in.__class__, stand_in.__dict__ = torch.Tensor, {}
        torch._C._swap_tensor_impl(stand_in, real.detach())
