"""Says which register fills each slot of a compiled step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from graphc import _native
from graphc._compile.autograd.gradients import Accumulator
from graphc._compile.autograd.leaves import Parameter
from graphc._compile.trace import Trace, outside
from graphc._compile.values import TORCH_TYPES, Value, stored_as
from graphc._compile.world.registers import Instruction, perform

_CPU = torch.device("cpu")


class Binding:
    def __init__(
        self, trace: Trace, step: _native.Step, outputs: list[Value], kept: frozenset[str] = frozenset()
    ) -> None:
        """`kept` are the parameters whose gradients outlive the run."""
        self._trace, self._world, self._kept = trace, trace.world, kept
        self.before: list[Instruction] = []
        self.after: list[Instruction] = []
        #: The register of the tensor that holds each carried gradient after the run.
        self.gradients: dict[str, int] = {}
        self._copied: list[tuple[str, torch.Tensor, bool]] = []
        self._direct: list[tuple[str, torch.Tensor, bool]] = []
        self._accumulators = {each.leaf.slot.name: each for each in accumulators(trace)}
        self._known: dict[str, Any] = {each.slot.name: each.slot.register for each in trace.variables.values()}
        for optimizer in filter(None, trace.optimizers.values()):
            self._known.update(optimizer.slots)
        self._bindings = [self._bind(*slot) for slot in step.slots()]
        self._refuse_shared_copies()
        self._makers = [_maker(each) for each in outputs]
        self.runner = self.runner_of(step)

    def runner_of(self, step: _native.Step) -> _native.Runner:
        return _native.Runner(step, self._bindings, self._makers, torch._C._increment_version)

    def _bind(self, name: str, dtype: str, shape: list[int], is_written: bool) -> int | list[int]:
        """A list is of the numbers that make up the slot."""
        trace, world = self._trace, self._world
        if name in trace.scalars:
            return [trace.scalars[name]]
        if name == "random/key":
            return [world.later(self.before, _key, world.draws, *(trace.generators or [world.constant(None)]))]
        if name in self._known:
            known = self._known[name]
            return known if isinstance(known, list) else self._tensor(name, known, is_written)
        param, _, what = name.partition("/")
        accumulator = self._accumulators.get(param)
        if what == "has_grad":
            return [world.constant(accumulator is not None and accumulator.inherited is not None)]
        zeros = functools.partial(torch.zeros, shape, dtype=TORCH_TYPES[dtype], device="cpu")
        if what != "grad" or accumulator is None:
            return world.constant(zeros())  # The state of a parameter that has no gradient in this step.
        if accumulator.earlier is not None:
            self.gradients[param] = accumulator.earlier
            return self._tensor(name, accumulator.earlier, is_written)
        if accumulator.inherited is not None:
            self.gradients[param] = world.later(self.before, _copy, accumulator.inherited)
        else:
            self.gradients[param] = world.later(self.before, zeros) if param in self._kept else world.constant(zeros())
        return self.gradients[param]

    def _tensor(self, name: str, register: int, is_written: bool) -> int:
        tensor = self._world.objects[register]
        if tensor.is_contiguous() and stored_as(tensor.dtype) == tensor.dtype:
            self._direct.append((name, tensor, is_written))
            return register
        self._copied.append((name, tensor, is_written))
        copy = self._world.later(self.before, _copy, register)
        if is_written:
            self._world.later(self.after, _copy_back, register, copy)
        return copy

    def _refuse_shared_copies(self) -> None:
        """The runner finds overlaps by address, which a copy hides."""
        for name, tensor, is_written in self._copied:
            for other, known, is_other_written in (*self._copied, *self._direct):
                if (is_written or is_other_written) and other != name and _overlap(tensor, known):
                    self._trace.refuse(
                        f"`{name}` and `{other}` share memory, and the step changes one of them", "give it a `clone()`"
                    )


def _maker(output: Value) -> Callable[[], torch.Tensor]:
    make = functools.partial(torch.empty, output.shape, dtype=output.dtype, device=_CPU)
    with outside():
        # For a loss, most of the time would go to parsing those arguments.
        return make if output.shape else functools.partial(torch.empty_like, make())


def accumulators(trace: Trace) -> list[Accumulator]:
    """Those that the step has touched."""
    leaves = (each.place.leaf for each in trace.variables.values())
    return [leaf.gradient for leaf in leaves if isinstance(leaf, Parameter) and "gradient" in vars(leaf)]


def inherited(trace: Trace) -> list[str]:
    return [each.leaf.slot.name for each in accumulators(trace) if each.inherited is not None]


def peek(trace: Trace, value: Value) -> torch.Tensor:
    """Runs the step so far, and changes nothing."""
    world, count = trace.world, len(trace.world.rows)
    program = trace.recorder.recording.program([("value", value.word)], [], [], [])
    binding = Binding(trace, trace.steps.compiled(program, inherited(trace), outputs_only=True), [value])
    objects = world.objects.copy()
    world.truncate(count)
    perform(binding.before, objects)
    binding.runner.run(objects, None)
    return objects[-1][0]


def _key(draws: dict[Any, int], *generators: torch.Generator | None) -> int:
    """A call draws once from each generator, however many traces it tries."""
    key = 0
    for generator in generators:
        if generator not in draws:
            draws[generator] = int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))
        key ^= draws[generator]
    return key


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to(stored_as(tensor.dtype), memory_format=torch.contiguous_format, copy=True)


def _copy_back(tensor: torch.Tensor, copy: torch.Tensor) -> None:
    tensor.detach().copy_(copy)


def _overlap(left: torch.Tensor, right: torch.Tensor) -> bool:
    def end(tensor: torch.Tensor) -> int:
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
        return tensor.data_ptr() + (last + 1) * tensor.element_size() * (tensor.numel() > 0)

    return left.data_ptr() < end(right) and right.data_ptr() < end(left)
