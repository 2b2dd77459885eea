"""Hooks on tensors and on `grad_fn`, and `retain_grad`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils.hooks import RemovableHandle

from graphc._compile.autograd import passes
from graphc._compile.autograd.functions import FunctionNode
from graphc._compile.autograd.leaves import Hooks, Leaf, Node
from graphc._compile.tensors import traced
from graphc._compile.trace import Trace
from graphc._compile.values import Value


class HookNode(Node):
    def __init__(self, trace: Trace, value: Value) -> None:
        super().__init__(trace, [value], value.order + 0.5)
        self.hooks = Hooks()
        value.hooked = self

    def targets(self) -> list[Value]:
        """What used the tensor before it had a hook reaches the input without passing the output."""
        return [*self.outputs, *self.inputs]

    def pull_back(self, gradients: list[Value | None]) -> list[Value | None]:
        recorder, (later, earlier) = self.trace.recorder, gradients
        total = recorder.call("add", later, earlier) if later and earlier else later or earlier
        if total is None:
            return [None]
        result = passes.run_hooks(self.trace, list(self.hooks.values()), total)
        if result is total:
            return [later]
        return [result if earlier is None else recorder.call("sub", result, earlier)]


def _add(hooks: Hooks, hook: Callable[..., Any]) -> RemovableHandle:
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    return handle


def register(trace: Trace, tensor: Tensor, hook: Callable[..., Any]) -> RemovableHandle:
    place = traced.place_of(trace, tensor)
    if not place.requires_grad:
        raise RuntimeError("cannot register a hook on a tensor that doesn't require gradient")
    if place.leaf is not None:
        return _add(place.leaf.own_hooks["_backward_hooks"], hook)
    value = passes.before_hooks(place.read())
    if value.is_declared or value.leaf is not None and value.leaf.is_true_leaf:
        value = trace.recorder.call("clone", value)  # A view of a whole leaf has the leaf's own value.
    node = value.hooked
    if not isinstance(node, HookNode):
        node = HookNode(trace, value)
        place.keep(node.cut(value))
    return _add(node.hooks, hook)


def register_after_accumulating(trace: Trace, tensor: Tensor, hook: Callable[..., Any]) -> RemovableHandle:
    leaf = traced.place_of(trace, tensor).leaf
    if leaf is None or leaf.register is None:
        trace.refuse("this hook is on a tensor that the step itself made", "use `register_hook`")
    return _add(leaf.own_hooks["_post_accumulate_grad_hooks"], hook)


def retain_grad(trace: Trace, tensor: Tensor) -> None:
    place = traced.place_of(trace, tensor)
    if not place.requires_grad:
        raise RuntimeError("can't retain_grad on Tensor that has requires_grad=False")
    if place.leaf is None and not any(place is known for known, _, _ in trace.retained):
        trace.retained.append((place, passes.before_hooks(place.read()), Leaf(trace)))


class GradFn:
    """All that code can do with a traced tensor's `grad_fn`. A module's backward hooks use that of a custom function."""

    def __init__(self, trace: Trace, value: Value) -> None:
        self._trace, self._node = trace, value.leaf and value.leaf.node

    def name(self) -> str:
        return f"{self._node.function.__name__}Backward" if isinstance(self._node, FunctionNode) else "TracedBackward"

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        if not isinstance(self._node, FunctionNode):
            self._trace.refuse(
                "graphc has no `grad_fn` to put a hook on", "use `register_hook` or `register_full_backward_hook`"
            )
        return _add(self._node.hooks, hook)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self._trace.refuse(f"graphc has no `grad_fn.{name}`", "look at the graph outside the compiled function")
