"""Sees each call of a torch function, and notes a value for each tensor that it makes or writes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from graphc import _native
from graphc._check.functions import Function, describe
from graphc._check.graph import Graph, node_of
from graphc._check.log import Log, shape_of
from graphc._check.stacks import Stack
from graphc._check.updates import Updates
from graphc._check.values import CUT, GENERAL, Holder, Overwrite, Value, tick

# A value without a history keeps its own inputs only for these kinds, and only this deep. Past
# that it keeps a few cuts, so that a long rollout under `no_grad` holds no chain of values.
_STRUCTURAL = frozenset(["add", "subtract", "scale", "blend", "rearrange", "transpose", "detach"])
_MAX_DEPTH = 6
_MAX_CUTS = 3
# The checker reads the inputs of these by position.
_POSITIONAL = frozenset(["add", "subtract", "distance", "logit_loss", "likelihood_loss"])
# A list this long that starts with a number is data.
_MAX_NUMBERS = 16

Operand = tuple[torch.Tensor, Value]


class Calls(TorchFunctionMode):
    def __init__(self, log: Log, graph: Graph, updates: Updates, poll: Callable[[], None]) -> None:
        super().__init__()
        self._log, self._graph, self._updates, self._poll = log, graph, updates, poll
        self._functions: dict[Any, Function] = {}
        self._numbers: dict[int, tuple[float, Value]] = {}
        """The latest results of `.item()`, by identity."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        log, kwargs = self._log, kwargs or {}
        function = self._functions.get(func) or self._functions.setdefault(func, describe(func))
        if function.role == "inert" or not log.is_on or log.thread.is_paused or is_transformed():
            return func(*args, **kwargs)
        self._poll()
        if function.role != "call":
            result = func(*args, **kwargs)
            log.guarded(function.name, self._special, function, args, result)
            return result
        tensors: list[torch.Tensor] = []
        numbers: list[Value] = []
        self._gather((*args, *kwargs.values()), tensors, numbers)
        if function.kind in ("add", "scale") and any(type(a) is float and a < 0 for a in (*args, *kwargs.values())):
            function = function._replace(negates=True)
        before = log.guarded(function.name, self._before, tensors)
        result = func(*args, **kwargs)
        if before is not None:
            log.guarded(function.name, self._after, function, before, numbers, result)
        return result

    def _gather(self, items: Iterable[Any], tensors: list[torch.Tensor], numbers: list[Value]) -> None:
        for item in items:
            if isinstance(item, torch.Tensor):
                tensors.append(item)
            elif type(item) is float:
                if id(item) in self._numbers:
                    numbers.append(self._numbers[id(item)][1])
            elif isinstance(item, list | tuple) and (len(item) <= _MAX_NUMBERS or isinstance(item[0], torch.Tensor)):
                self._gather(item, tensors, numbers)

    def _special(self, function: Function, args: tuple[Any, ...], result: Any) -> None:
        if function.role == "hook":
            self._log.has_hooks = True
        elif function.role == "get_grad":
            self._updates.read_gradient(args[0], result)
        elif function.role == "set_grad":
            self._updates.set_gradient(args[0], args[1] if len(args) > 1 else None)
        elif function.role == "set_data":
            old, new = self._graph.value(args[0]), self._graph.value(args[1])
            if old is not None and new is not None and new.alias_of is not old.alias_of:
                self._updates.write(function.name, old, new)
        elif (value := self._graph.value(args[0])) is not None and (value.has_history or value.is_cut or value.cuts):
            self._numbers[id(result)] = result, self._constant(function, args[0], [value], self._log.stacks.here())
            if len(self._numbers) > _MAX_NUMBERS:
                del self._numbers[next(iter(self._numbers))]

    def _before(self, tensors: list[torch.Tensor]) -> list[tuple[torch.Tensor, Value | None, int]]:
        return [(tensor, self._graph.value(tensor), _version(tensor)) for tensor in tensors]

    def _after(
        self,
        function: Function,
        before: list[tuple[torch.Tensor, Value | None, int]],
        numbers: list[Value],
        result: Any,
    ) -> None:
        log = self._log
        # Aliases share a version, and a `.data` has its own.
        changed = [tensor for tensor, _, version in before if _version(tensor) != version]
        results: list[torch.Tensor] = []
        self._gather([result], results, [])
        is_foreach = function.name.startswith(("_foreach", "_amp"))
        written = changed if is_foreach else [t for t in changed if any(t is r for r in results)] or changed[:1]
        made = [tensor for tensor in results if not any(tensor is given for given, _, _ in before)]
        if not written and not made:
            return
        stack = log.stacks.here()
        operands = [(tensor, value or self._unseen(tensor, stack)) for tensor, value, _ in before]
        values = {id(tensor): value for tensor, value in operands}
        for tensor in dict.fromkeys(written):
            self._write(function, tensor, values[id(tensor)], operands, numbers, stack)
        for tensor in made:
            value = self._result(function, tensor, operands[: function.reads], numbers, stack)
            if operands and function.reads != 0 and (tensor._base is not None or function.name in ("detach", "data")):
                source = operands[0][1]
                if source.alias_of is not None and stack.is_cloning:
                    source.alias_of.is_excused = True
                value.is_view, value.alias_of, value.gradient_of = True, source.alias_of, source.gradient_of
            if not value.shape and (value.has_history or value.is_cut) and (memory := log.memory(tensor)) is not None:
                memory.scalar = memory.scalar or value

    def _unseen(self, tensor: torch.Tensor, stack: Stack) -> Value:
        """For a tensor that came from NumPy, another process, or before watching began."""
        value = Value("input", stack, shape_of(tensor), _is_float(tensor))
        return self._log.constants.set(tensor, value)

    def _write(
        self,
        function: Function,
        tensor: torch.Tensor,
        old: Value,
        operands: list[Operand],
        numbers: list[Value],
        stack: Stack,
    ) -> None:
        log, base = self._log, tensor._base
        others = [operand for operand in operands if operand[0] is not tensor]
        if function.name == "copy_" and not node_of(tensor):
            function, sources = function._replace(kind="rearrange"), others
        else:
            sources = [(tensor, old), *others] if others or len(operands) == 1 else operands
        memory = log.memory(tensor)
        overwritten = Overwrite(stack, function.name, memory.saved) if memory is not None and memory.saved else None
        if memory is not None:
            memory.saved, memory.scalar = [], None

        if torch.is_grad_enabled() and base is not None and node_of(base) is not None and not self._graph.known(base):
            # A write into a view is a write into what it is a view of.
            earlier = self._graph.replaced(base) or log.constants.get(base) or self._unseen(base, stack)
            self._result(function, base, [(base, earlier), *others], numbers, stack, in_place=True)
        if tensor.requires_grad and (node_of(tensor) is None or not torch.is_grad_enabled()):
            new = self._constant(function, tensor, [value for _, value in sources], stack)
        else:
            new = self._result(function, tensor, sources, numbers, stack, in_place=True)
            new.alias_of, new.gradient_of = old.alias_of, old.gradient_of
        if not self._updates.write(function.name, old, new) and overwritten is not None:
            log.events.append(overwritten)

    def _result(
        self,
        function: Function,
        tensor: torch.Tensor,
        operands: list[Operand],
        numbers: list[Value],
        stack: Stack,
        in_place: bool = False,
    ) -> Value:
        log, values = self._log, [value for _, value in operands] + numbers
        if function.kind == "scale" and len(values) != 1:
            function = function._replace(kind="other")
        elif function.name == "getitem" and operands[0][0].numel() == tensor.numel() and len(operands) == 1:
            function = function._replace(kind="rearrange")
        if node_of(tensor) is None:
            return log.constants.set(tensor, self._constant(function, tensor, values, stack))
        if (known := self._graph.known(tensor)) is not None:
            return known

        log.operations += 1
        value = Value(function.name, stack, shape_of(tensor), True, True, function.kind, in_place=in_place)
        value.run = log.run(stack)
        flowing, saved = self._graph.claim(tensor, value, reads_saved=not log.thread.saved_tensor_hooks)
        for index, source in enumerate(values):
            if source in flowing:
                value.inputs.append((source, flowing[source]))
            elif (in_place and index == 0) or function.kind in _POSITIONAL or source.is_cut or source.cuts:
                value.inputs.append((source, CUT if source.has_history else GENERAL))
        listed = set(values)
        value.inputs += [item for item in flowing.items() if item[0] not in listed]
        if function.kind in _STRUCTURAL:
            value.is_blend = not function.negates and log.is_blend(values)
            value.from_gradient = any(source.from_gradient for source in values)
        self._graph.note_saved(value, saved, [*operands, (tensor, value)])
        if function.kind == "add" and not value.shape:
            self._note_total(value)
        return value

    def _note_total(self, value: Value) -> None:
        """A running total in a function that has returned is gone before any search for names."""
        value.depth = 1 + max((source.depth for source, _ in value.inputs if source.stack is value.stack), default=0)
        if value.depth == 3 and not value.stack.in_library:
            self._log.holders.append(Holder(value, "", None, value.stack, tick()))

    def _constant(self, function: Function, tensor: torch.Tensor, sources: list[Value], stack: Stack) -> Value:
        """The value of a tensor without a history."""
        value = Value(function.name, stack, shape_of(tensor), _is_float(tensor), kind=function.kind)
        value.run = self._log.run(stack)
        cuts: list[Value] = []
        for source in sources:
            value.from_gradient |= source.from_gradient
            value.is_stand_in |= source.is_stand_in
            if source.has_history:
                value.is_cut = True
            else:
                value.depth = max(value.depth, source.depth + 1)
                cuts += [source, *source.cuts] if source.is_cut else source.cuts
        value.cuts = tuple(dict.fromkeys(cuts))[:_MAX_CUTS]
        if function.kind in _STRUCTURAL and value.depth < _MAX_DEPTH:
            value.inputs = [(source, CUT if source.has_history else GENERAL) for source in sources]
            value.is_blend = not function.negates and self._log.is_blend(sources)
        elif value.is_cut:
            value.kind, value.depth = "other", 0
            value.inputs = [(source, CUT) for source in sources if source.has_history]
        else:
            value.kind, value.depth, value.inputs = "other", 0, [(cut, GENERAL) for cut in value.cuts]
        if value.is_cut and value.kind != "detach" and value.is_float and not torch.is_grad_enabled():
            value.operation = _native.NO_GRAD
        return value


def is_transformed() -> bool:
    """Within `torch.func`, tensors are wrappers, and passes are its own business."""
    return torch._C._functorch.peek_interpreter_stack() is not None


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _is_float(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()
