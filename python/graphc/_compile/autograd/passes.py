"""`backward` and `grad`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from graphc._compile import frames
from graphc._compile.autograd.leaves import Foreign, Leaf, Node, Parameter
from graphc._compile.tensors import traced
from graphc._compile.trace import Trace
from graphc._compile.values import Value

#: A value, and its gradient. `None` stands for ones.
Seed = tuple[Value, Value | None]


class History:
    """The values that a pass reaches."""

    def __init__(self, roots: Iterable[Value] = (), through_nodes: bool = False) -> None:
        self.values: dict[int, Value] = {}
        self.leaves: dict[int, Leaf] = {}
        self.nodes: dict[int, Node] = {}
        #: Whether it may hold more than the pass really reaches.
        self.is_rough = False
        self._through_nodes = through_nodes
        self.extend(roots)

    def extend(self, roots: Iterable[Value]) -> None:
        pending = list(roots)
        while pending:
            value = pending.pop()
            if id(value) in self.values:
                continue
            self.values[id(value)] = value
            self.is_rough |= value.is_gradient
            pending += value.sources
            if value.leaf is not None:
                self.leaves[id(value.leaf)] = value.leaf
            for node in (value.hooked, value.leaf and value.leaf.node):
                if isinstance(node, Node):
                    self.nodes[id(node)] = node
                    pending += node.inputs if self._through_nodes else ()

    def __contains__(self, value: Value) -> bool:
        return id(value) in self.values


class Pass:
    def __init__(self, trace: Trace, seeds: list[Seed], create_graph: bool) -> None:
        self._trace, self._recorder, self._create_graph = trace, trace.recorder, create_graph
        self.seeds = seeds
        self.history = History(root for root, _ in seeds)

    def run_nodes(self, wanted: list[Value] | None) -> None:
        """Runs the Python code on the way to the `wanted` values, or to all, from last to first."""
        done: set[int] = set()
        while pending := [node for key, node in self.history.nodes.items() if key not in done]:
            node = max(pending, key=lambda node: node.order)
            done.add(id(node))
            if wanted is not None and not any(map(History(node.inputs, True).__contains__, wanted)):
                continue
            with torch.set_grad_enabled(self._create_graph):
                gradients = node.pull_back(self.gradients([[each] for each in node.targets()]))
            more: list[Seed] = [(x, g) for x, g in zip(node.inputs, gradients) if g is not None and x.has_history]
            self.seeds += more
            self.history.extend(root for root, _ in more)
        self._refuse_overwritten()

    def _refuse_overwritten(self) -> None:
        for values, order, is_in_place, line in self._trace.overwrites:
            earlier = [each.word for each in self.history.values.values() if each.order <= order]
            if (
                earlier
                and self._recorder.recording.first_saver(earlier, [v.word for v in values], is_in_place) is not None
            ):
                self._trace.refuse(
                    f"this write through `.data` changes a tensor that the pass at {frames.here()} still needs, "
                    "so PyTorch's gradient would silently be that of other values",
                    "write after the pass, or write to a `clone()`",
                    line,
                )

    def root(self) -> Seed:
        """One value whose gradients are the sums of those of all the seeds."""
        if len(self.seeds) == 1:
            return self.seeds[0]
        recorder = self._recorder
        roots = [root for root, _ in self.seeds]
        gradients = [seed or recorder.call("ones_like", root) for root, seed in self.seeds]
        zero = recorder.call("zeros", [])
        return recorder.call("with_gradient", zero, recorder.call("upstream_gradient", zero), roots, gradients), None

    def gradients(self, groups: list[list[Value]]) -> list[Value | None]:
        """The sum of the gradients of each group, or `None` where the pass reaches none of it."""
        groups = [[each for each in group if each in self.history] for group in groups]
        if not any(groups):
            return [None] * len(groups)
        recorder, (root, seed) = self._recorder, self.root()
        targets = [each for group in groups for each in group]
        found = recorder.call_all("grad", root, targets, grad_outputs=seed, allow_unused=True)
        for each in found:
            each.is_gradient = True
        results = iter(found if self._create_graph else map(recorder.detached, found))
        sums: list[Value | None] = []
        for group in groups:
            total = None
            for part in (next(results) for _ in group):
                total = part if total is None else recorder.call("add", total, part)
            sums.append(total)
        return sums

    def hooked(self, leaf: Leaf | None, gradient: Value) -> Value:
        with torch.set_grad_enabled(self._create_graph):
            return run_hooks(self._trace, leaf.hooks() if leaf is not None else [], gradient)


def run_hooks(trace: Trace, hooks: Iterable[Callable[..., Any]], gradient: Value) -> Value:
    for hook in hooks:
        tensor = traced.holding(trace, gradient)
        result = trace.run_users(hook, tensor)
        gradient = trace.recorder.lasting(traced.read(trace, tensor if result is None else result))
    return gradient


def backward(
    trace: Trace,
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    recorder = trace.recorder
    this = Pass(trace, _seeds(trace, tensors, grad_tensors), create_graph)
    places = None if inputs is None else [traced.place_of(trace, each) for each in _listed(inputs)]
    if not any(root.has_history for root, _ in this.seeds):
        recorder.call_all("backward", this.seeds[0][0], gradient=this.seeds[0][1])
        trace.fail_check("this loss gives no parameter a gradient", "compute it from tensors that require grad")
    if places is not None and any(place.leaf is None for place in places):
        trace.refuse("`inputs=` has a tensor that is not a leaf", "use `torch.autograd.grad` for it")
    chosen = None if places is None else [place.leaf for place in places if place.leaf is not None]
    this.run_nodes(None if chosen is None else [value for leaf in chosen for value in leaf.values])
    reached = [leaf for leaf in this.history.leaves.values() if leaf.node is None]
    leaves = [leaf for leaf in reached if leaf.is_on and (chosen is None or leaf in chosen)]
    for leaf in leaves:
        if isinstance(leaf, Foreign):
            trace.refuse(
                f"this gradient would flow into the history of `{leaf.label}`, which was made before this call",
                f"detach `{leaf.label}` if the gradient should stop there, or else compute it inside the compiled function",
            )
    if create_graph and any(isinstance(leaf, Parameter) for leaf in leaves):
        trace.refuse("`.grad` cannot hold a history", "use `torch.autograd.grad(..., create_graph=True)`")

    params = [leaf for leaf in leaves if isinstance(leaf, Parameter) and not leaf.hooks()]
    others = [(leaf, leaf.values) for leaf in leaves if not isinstance(leaf, Parameter) or leaf.hooks()]
    others += [(leaf, [value]) for _, value, leaf in trace.retained if chosen is None]
    gradients = this.gradients([values for _, values in others])
    if params:
        root, seed = this.root()
        is_all = len(params) == sum(isinstance(leaf, Parameter) for leaf in reached) and chosen is None
        recorder.call_all(
            "backward", root, gradient=seed, inputs=None if is_all else [leaf.values[0] for leaf in params]
        )
        if this.history.is_rough:
            filled = set(recorder.recording.filled())
            params = [leaf for leaf in params if leaf.slot.name in filled]
    for leaf in params:
        leaf.gradient.use(reads=False)
        leaf.gradient.changed()
    filled_others = [(leaf, gradient) for (leaf, _), gradient in zip(others, gradients) if gradient is not None]
    for leaf, gradient in filled_others:
        leaf.gradient.add(this.hooked(leaf, gradient))
    for leaf in (*params, *(leaf for leaf, _ in filled_others)):
        for hook in leaf.hooks("_post_accumulate_grad_hooks") if leaf.register is not None else ():
            with torch.set_grad_enabled(create_graph):
                trace.run_users(hook, trace.world.objects[leaf.register or 0])


def grad(
    trace: Trace,
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]:
    if is_grads_batched:
        trace.refuse("graphc has no `is_grads_batched`", "call `grad` for each row of `grad_outputs`")
    this = Pass(trace, _seeds(trace, outputs, grad_outputs), create_graph)
    places = [traced.place_of(trace, each) for each in inputs]
    if not all(place.requires_grad for place in places):
        trace.recorder.call_all("grad", this.seeds[0][0], [p.read() for p in places], grad_outputs=this.seeds[0][1])
        trace.fail_check(
            "`grad` aims at a tensor that does not require grad", "call `requires_grad_()` on it before it is used"
        )
    if not any(root.has_history for root, _ in this.seeds):
        trace.refuse("`grad` is taken of a tensor with no history", "compute it from its targets, outside `no_grad`")
    groups = [place.leaf.values if place.leaf is not None else [before_hooks(place.read())] for place in places]
    this.run_nodes([value for group in groups for value in group])
    results: list[Tensor | None] = []
    for place, tensor, gradient in zip(places, inputs, this.gradients(groups)):
        if gradient is None and not (allow_unused or materialize_grads):
            trace.refuse(
                "the output of `grad` does not depend on one of its targets",
                "if that is meant, pass `allow_unused=True`",
            )
        if gradient is not None:
            results.append(traced.holding(trace, this.hooked(place.leaf, gradient)))
        else:
            results.append(torch.zeros_like(tensor, requires_grad=create_graph) if materialize_grads else None)
    return tuple(results)


def before_hooks(value: Value) -> Value:
    """The value that gets this one's gradient once its hooks have run."""
    node = value.leaf and value.leaf.node
    return node.inputs[0] if isinstance(node, Node) and node.inputs and node.inputs[0].hooked is node else value


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, Tensor) else list(given.values() if isinstance(given, Mapping) else given)


def _seeds(trace: Trace, roots: Any, gradients: Any) -> list[Seed]:
    roots = _listed(roots)
    seeds: list[Seed] = []
    for root, gradient in zip(roots, [None] * len(roots) if gradients is None else _listed(gradients), strict=True):
        if root.numel() != 1 if gradient is None else gradient.shape != root.shape:
            trace.refuse(
                f"a pass from a tensor of shape {list(root.shape)} needs a gradient of that shape",
                "reduce the tensor with `sum()` or `mean()`, or give its gradient",
            )
        seed = None if gradient is None else trace.recorder.cast(traced.read(trace, gradient), root.dtype)
        seeds.append((traced.read(trace, root), seed))
    return seeds
