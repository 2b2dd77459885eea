"""Torch's real tensors, each declared in the program when the step first uses it."""

from __future__ import annotations

import torch

from graphc._compile.autograd import leaves
from graphc._compile.tensors.places import Place, Storage
from graphc._compile.trace import Trace, outside
from graphc._compile.values import Value, stored_as
from graphc._compile.world.kinds import has_memory
from graphc._compile.world.registers import Reach
from graphc._errors import Unsupported


class Slot(Storage):
    """The storage of a declared tensor."""

    def __init__(self, trace: Trace, declared: Value, name: str, register: int, is_argument: bool) -> None:
        super().__init__(declared)
        self.trace, self.name, self.register, self.is_argument = trace, name, register, is_argument
        self.writes = 0
        self.is_param = False

    def store(self, value: Value) -> None:
        recorder = self.trace.recorder
        recorder.call_all("assign", self.value, recorder.detached(value))
        if self.is_param and self.writes:
            self.trace.allowed.add("shared-target")  # The step may be putting back what the parameter was.
        self.writes += 1

    def changed(self) -> None:
        """For an operation that has assigned it."""
        self.version += 1
        self.writes += 1


class Variable:
    def __init__(self, tensor: torch.Tensor, register: int, place: Place, slot: Slot) -> None:
        self.tensor, self.register, self.place, self.slot = tensor, register, place, slot
        self.required_grad = tensor.requires_grad


def variable_of(trace: Trace, tensor: torch.Tensor) -> Variable:
    if id(tensor) not in trace.variables:
        with outside():
            trace.variables[id(tensor)] = _declare(trace, tensor)
    return trace.variables[id(tensor)]


def _declare(trace: Trace, tensor: torch.Tensor) -> Variable:
    world = trace.world
    register = world.pinned(tensor, "constant")
    label = world.labels[register]
    _require_usable(trace, tensor, label)
    span = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
    twin = trace.by_memory.get(span)
    is_leaf = tensor.is_leaf
    if twin is not None and tensor.numel():
        slot = twin.slot
        world.require(world.computed(_same_address, twin.register, register))
    else:
        is_param = (
            is_leaf and tensor.is_floating_point() and (tensor.requires_grad or isinstance(tensor, torch.nn.Parameter))
        )
        name = trace.recorder.name(label)
        declared = trace.recorder.declare(name, tensor.dtype, tensor.shape, is_param=is_param, has_history=not is_leaf)
        slot, twin = Slot(trace, declared, name, register, world.is_argument(register)), None
        slot.is_param = is_param
    place = Place(trace.recorder, slot)
    if tensor.requires_grad:
        world.add(is_leaf, f"{label}.is_leaf", Reach("attribute", register, "is_leaf"), "is", is_leaf)
    if not is_leaf:
        place.leaf = leaves.Foreign(trace, label)
    elif slot.is_param and twin is None:
        place.leaf = leaves.Parameter(trace, register, slot)
    elif tensor.is_floating_point():
        place.leaf = leaves.Leaf(trace, register)
    variable = Variable(tensor, register, place, slot)
    trace.by_memory.setdefault(span, variable)
    return variable


def _same_address(left: torch.Tensor, right: torch.Tensor) -> bool:
    return left.data_ptr() == right.data_ptr()


def _require_usable(trace: Trace, tensor: torch.Tensor, label: str) -> None:
    if torch.nn.parameter.is_lazy(tensor):
        trace.refuse(
            f"`{label}` belongs to a lazy module, and has no shape yet", "run the module once before compiling"
        )
    if not tensor.is_cpu:
        trace.refuse(
            f"`{label}` is on the device `{tensor.device}`, and graphc compiles for the CPU", "move it with `.cpu()`"
        )
    if not has_memory(tensor):
        trace.refuse(f"`{label}` is sparse, nested or quantized", "make it an ordinary tensor, as with `.to_dense()`")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        tensor.clone()  # A gradient that was dropped has an error of its own.
        trace.refuse(f"`{label}` is a `{type(tensor).__name__}`, which has operators of its own", "use a plain tensor")
    try:
        stored_as(tensor.dtype)
    except Unsupported as error:
        trace.refuse(f"`{label}` cannot be used: {error}", "graphc computes in float32, float64, integers and bool")
