"""Reads autograd's graph. All the nodes that one call made become one value.

A node's `metadata` lasts as long as the node, so the value is kept there, and no node is held.
"""

from __future__ import annotations

import functools
import re
from typing import Any

import torch

from graphc._check.log import Log, shape_of
from graphc._check.values import FLAT, GENERAL, Value

# Nodes that give their inputs zeros, from this input on.
_FLAT_FROM = {
    **dict.fromkeys("Sign Sgn Floor Ceil Round Trunc".split(), 0),
    **dict.fromkeys("ThresholdBackward LeakyReluBackward HardtanhBackward MaxPool2DWithIndicesBackward".split(), 1),
}


@functools.cache
def _facts(kind: type) -> tuple[str, tuple[str, ...] | None, int | None]:
    """A node's operation, the attributes that hold what it saves, and its first flat input."""
    name = re.sub(r"Backward\d*$", "", kind.__name__)
    saved = tuple(field.removeprefix("_raw") for field in dir(kind) if field.startswith("_raw_saved_"))
    if saved == ("_saved_tensors",):
        return name, ("saved_tensors",), None
    # These hide what they save, and are freed all the same.
    is_opaque = name in ("CopySlices", "CppFunction")
    return name, saved if saved or is_opaque else None, _FLAT_FROM.get(name)


def node_of(tensor: torch.Tensor) -> Any:
    try:
        return tensor.grad_fn
    except RuntimeError:
        # A view that was taken under `no_grad`, and has been written since, as in `weight[0].zero_()`.
        return None


class Graph:
    def __init__(self, log: Log) -> None:
        self._log = log

    def value(self, tensor: torch.Tensor) -> Value | None:
        """`None` for a tensor without a history that no watched call has made."""
        if tensor.requires_grad:
            node = node_of(tensor)
            if node is not None:
                return self.known(tensor) or self._discover(tensor, node)
            # A view that was taken under `no_grad` claims to require a gradient, and gets none.
            if tensor._base is None or not tensor._base.requires_grad:
                leaf = self._log.leaf(tensor)
                return leaf.use or leaf
        return self._log.constants.get(tensor)

    def known(self, tensor: torch.Tensor) -> Value | None:
        node = node_of(tensor)
        outputs: dict[int, Value] | None = None if node is None else node.metadata.get(self)
        if outputs is None:
            return None
        if tensor.output_nr not in outputs:
            # A node's results are freed together, so the others go through the first.
            first = next(iter(outputs.values()))
            other = Value(first.operation, first.stack, shape_of(tensor), has_history=True, inputs=[(first, GENERAL)])
            other.is_view, other.is_stand_in, other.run = first.is_view, first.is_stand_in, first.run
            outputs[tensor.output_nr] = other
        return outputs[tensor.output_nr]

    def replaced(self, base: torch.Tensor) -> Value | None:
        """What a tensor was before a view of it was written, if that had a history."""
        node = node_of(base)
        earlier, output = node.next_functions[0]
        return None if earlier is None else earlier.metadata.get(self, {}).get(output)

    def _discover(self, tensor: torch.Tensor, node: Any) -> Value:
        """For a custom `Function`, TorchScript, or a view whose base was written since."""
        made = self._log.constants.get(tensor)
        stack = self._log.stacks.here() if made is None else made.stack
        value = Value(_facts(node.__class__)[0], stack, shape_of(tensor), has_history=True)
        inputs, saved = self.claim(tensor, value, reads_saved=not self._log.had_saved_tensor_hooks)
        value.inputs, value.is_view = list(inputs.items()), tensor._base is not None and value.saved is None
        self.note_saved(value, saved, [(tensor, value)])
        return value

    def claim(self, tensor: torch.Tensor, value: Value, reads_saved: bool) -> tuple[dict[Value, int], list[Any]]:
        """Gives `value` the unclaimed nodes below `tensor`. Returns its inputs, and what they saved."""
        inputs: dict[Value, int] = {}
        saved: list[Any] = []
        root = node_of(tensor)
        outputs = root.metadata[self] = {tensor.output_nr: value}
        flat: list[tuple[Any, int]] = []
        edges: list[tuple[Any, int]] = []
        # A node that saves nothing stays unclaimed. A higher derivative that reads the `weight.t()`
        # within a `linear` then leads to the weight, and not to the result.
        passed: dict[int, Any] = {}

        def enter(node: Any, slope: int) -> None:
            _, fields, first_flat = _facts(node.__class__)
            passed[id(node)] = node
            if fields is not None:
                node.metadata[self] = outputs
                value.saved = []
                saved.extend(_unpack(node, fields) if reads_saved else ())
            following = node.next_functions
            if first_flat is not None and slope == GENERAL:
                flat.extend(following[first_flat:])
                following = following[:first_flat]
            edges.extend(following)

        enter(root, GENERAL)
        # What only a flat edge leads to is met last.
        for slope in GENERAL, FLAT:
            while edges:
                node, output = edges.pop()
                if node is None or id(node) in passed:
                    continue
                if type(node).__name__ == "AccumulateGrad":
                    leaf = self._log.leaf(node.variable)
                    inputs.setdefault(leaf.use or leaf, slope)
                elif (known := node.metadata.get(self)) is None:
                    enter(node, slope)
                else:
                    inputs.setdefault(known.get(output) or next(iter(known.values())), slope)
            edges.extend(flat)
        value.is_stand_in = any(source.is_stand_in for source in inputs)
        return inputs, saved

    def note_saved(self, value: Value, saved: list[Any], tensors: list[tuple[torch.Tensor, Value]]) -> None:
        """Finds the saved tensors among the call's own, by their memory."""
        if not saved or value.saved is None:
            return
        log = self._log
        owners = {id(memory): owner for tensor, owner in tensors if (memory := log.memory(tensor)) is not None}
        for tensor in saved:
            memory = log.memory(tensor)
            owner = owners.get(id(memory))
            if owner is None and tensor.requires_grad:
                owner = self.known(tensor) or log.leaves.get(tensor if tensor._base is None else tensor._base)
            if memory is not None and owner is not None:
                # Another result of the same call goes through this one.
                owner = owner.alias_of or (value if owner.time > value.time else owner)
                value.saved.append(None if owner is value else owner)
                if not memory.saved or memory.saved[-1] is not owner:
                    memory.saved.append(owner)


def _unpack(node: Any, fields: tuple[str, ...]) -> list[torch.Tensor]:
    found: list[Any] = []
    for name in fields:
        try:
            held = getattr(node, name)
        except RuntimeError:
            # It has been freed or overwritten already, which a pass through it will report.
            continue
        found += held if isinstance(held, tuple | list) else [held]
    return [tensor for tensor in found if isinstance(tensor, torch.Tensor)]
