"""Sees each run of autograd's engine. Where PyTorch refuses one, the script goes on without it."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from graphc._check import source
from graphc._check.calls import is_transformed
from graphc._check.graph import Graph
from graphc._check.log import Log, shape_of
from graphc._check.names import Names
from graphc._check.stacks import Stack
from graphc._check.updates import Updates
from graphc._check.values import CUT, GENERAL, Leaf, Pass, Value

_REFUSALS = {
    "freed-graph": "backward through the graph a second time",
    "inplace-overwrite": "modified by an inplace operation",
    "constant-loss": "does not require grad and does not have a grad_fn",
    "no-history": "differentiated Tensors? .*does not require grad",
    "unused-target": "appears to not have been used in the graph",
}
# A search for names takes milliseconds. After this many runs of a pass, they grow rarer.
_SEARCHED_RUNS = 8


class Passes:
    def __init__(self, log: Log, graph: Graph, updates: Updates, names: Names, poll: Callable[[], None]) -> None:
        self._log, self._graph, self._updates, self._names, self._poll = log, graph, updates, names, poll
        self._runs: Counter[Stack] = Counter()
        self._running: Pass | None = None
        self._thread: threading.Thread | None = None
        self.refusals = 0

    def watch(self, engine: Callable[..., Any]) -> Callable[..., Any]:
        def watched(
            outputs: Any, seeds: Any, retains: bool, creates: bool, inputs: Any, *args: Any, **kwargs: Any
        ) -> Any:
            def run() -> Any:
                return engine(outputs, seeds, retains, creates, inputs, *args, **kwargs)

            are_tensors = all(isinstance(item, torch.Tensor) for item in (*outputs, *inputs))
            if not self._log.is_on or is_transformed():
                return run()
            if not are_tensors:
                self._log.gap = "graphc cannot follow a pass that is given a `GradientEdge`"
                return run()
            if torch._C._current_graph_task_id() != -1:
                self._nested(outputs)
                return run()
            self._poll()
            return self._outermost(run, outputs, inputs, retains, creates, kwargs["accumulate_grad"])

        return watched

    def _value(self, tensor: torch.Tensor, stack: Stack) -> Value:
        return self._graph.value(tensor) or Value("input", stack, shape_of(tensor), tensor.is_floating_point())

    def _nested(self, outputs: Sequence[torch.Tensor]) -> None:
        """A re-entrant checkpoint shows its parameters only now. The outer pass reaches them too."""
        if (outer := self._running) is not None and outer.is_backward:
            with torch._C.DisableTorchFunction():
                outer.roots += _leaves([self._value(output, outer.stack) for output in outputs])

    def _outermost(
        self,
        run: Callable[[], Any],
        outputs: Sequence[torch.Tensor],
        inputs: Sequence[torch.Tensor],
        retains: bool,
        creates: bool,
        is_backward: bool,
    ) -> Any:
        log, stack = self._log, self._log.stacks.here()
        if self._thread and self._thread is not threading.current_thread() and self._thread.is_alive():
            log.gap = "several threads train at once"
        self._thread = threading.current_thread()
        self._runs[stack] += 1
        name = "backward" if is_backward else "grad"
        log.guarded(name, self._updates.find_emptied)
        values = log.guarded(name, lambda: [[self._value(it, stack) for it in some] for some in (outputs, inputs)])
        if values is None:
            return run()
        roots, targets = values[0], values[1] or None
        if self._runs[stack] <= _SEARCHED_RUNS or self._runs[stack].bit_count() == 1:
            log.guarded("variables", self._names.search)
        event = self._running = Pass(stack, is_backward, roots, targets, retains, log.has_hooks)
        log.passes += 1
        log.add(event)
        try:
            gradients = run()
        except RuntimeError as error:
            code = next((code for code, words in _REFUSALS.items() if re.search(words, str(error))), None)
            if code is None or self._is_expected():
                raise
            self.refusals += 1
            if not any(value.is_stand_in for value in (*roots, *(targets or ()))):
                event.raised = code, re.split(r"\.\s", str(error))[0]
            with torch._C.DisableTorchFunction():
                return self._stand_in(event, inputs, creates)
        finally:
            self._running = None
        for gradient in () if is_backward else gradients:
            log.guarded(name, self._note_gradient, event, gradient, creates)
        return gradients

    def _is_expected(self) -> bool:
        """Whether a library tries a pass to see if it works, and so must get the error."""
        stacks = self._log.stacks
        callers = [frame for frame in stacks.frames() if not source.is_plumbing(frame.f_code.co_filename)]
        return bool(callers) and not stacks.is_users(callers[0].f_code.co_filename) and source.catches(callers[0])

    def _note_gradient(self, event: Pass, gradient: torch.Tensor | None, creates: bool) -> None:
        if gradient is None or self._graph.known(gradient) is not None:
            return
        value = Value("grad", event.stack, shape_of(gradient), from_gradient=True, run=self._log.run(event.stack))
        if gradient.grad_fn is not None:
            value.has_history = True
            inputs, saved = self._graph.claim(gradient, value, reads_saved=not self._log.had_saved_tensor_hooks)
            value.inputs = list(inputs.items())
            self._graph.note_saved(value, saved, [])
        else:
            value.is_cut = not creates
            value.inputs = [(root, CUT) for root in event.roots if value.is_cut]
            self._log.constants.set(gradient, value)

    def _stand_in(self, event: Pass, inputs: Sequence[torch.Tensor], creates: bool) -> tuple[torch.Tensor, ...]:
        """Zeros for all that the pass would have given, so that the script's next lines work."""
        if event.is_backward:
            for leaf in _leaves(event.targets or event.roots):
                if (tensor := leaf.tensor()) is not None and tensor.grad is None and tensor.requires_grad:
                    tensor.grad = torch.zeros_like(tensor)
            return ()
        gradients = tuple(torch.zeros_like(t, requires_grad=creates and t.is_floating_point()) for t in inputs)
        for gradient in gradients:
            value = Value("grad", event.stack, shape_of(gradient), from_gradient=True, is_stand_in=True)
            if gradient.requires_grad:
                sources = [source for source in (*event.roots, *(event.targets or ())) if source.has_history]
                value.has_history, value.inputs = True, [(source, GENERAL) for source in sources]
                self._log.leaf(gradient).use = value
            else:
                self._log.constants.set(gradient, value)
        return gradients


def _leaves(roots: Sequence[Value]) -> list[Leaf]:
    found, waiting = set(roots), list(roots)
    while waiting:
        sources = {source for source, slope in waiting.pop().inputs if slope != CUT and source.has_history}
        waiting += sources - found
        found |= sources
    return sorted((value for value in found if isinstance(value, Leaf)), key=lambda leaf: leaf.time)
