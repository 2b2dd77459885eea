"""Turns a trace into a variant: its results and effects, the checker's verdict, and its compiled step."""

from __future__ import annotations

import functools
import gc
import linecache
from collections.abc import Callable
from typing import Any

import torch

from graphc import _native
from graphc._compile import binding, frames
from graphc._compile.autograd import dropped
from graphc._compile.autograd.gradients import Gradient, Holds
from graphc._compile.autograd.leaves import Parameter
from graphc._compile.frames import Line
from graphc._compile.results import Results, fill
from graphc._compile.tensors import traced
from graphc._compile.tensors.traced import Traced
from graphc._compile.trace import Trace
from graphc._compile.variant import Variant
from graphc._compile.world.habits import Caution
from graphc._compile.world.holders import Fields, Items
from graphc._compile.world.walk import MOST_ITEMS
from graphc._diagnostic import CheckError, Report, diagnostic_from


class Ending:
    def __init__(self, trace: Trace, line: Line) -> None:
        self._trace, self._world, self._line = trace, trace.world, line
        self._results = Results(trace, line)
        self._result = 0
        #: Each real tensor whose place the step gives to one with a history, and that one.
        self._carried: list[tuple[Any, Any]] = []

    def describe(self, result: Any) -> None:
        """Notes the result, and all that the step has done to Python's objects. They must not be undone yet."""
        trace, world, templates = self._trace, self._world, self._results.templates
        trace.recorder.at(self._line, None)
        self._result = templates.register(result)
        appended = {id(each.real): each for each in world.unread if not each.was_read}
        for holder in world.holders:
            if isinstance(holder, Items) and id(holder.owner) in appended:
                if items := appended[id(holder.owner)].appended:
                    more, done = templates.register(tuple(items)), world.computed(list)
                    world.later(self._results.after, _extend_once, holder.register, more, done)
                continue
            for function, arguments in list(holder.changes()):
                world.later(self._results.after, function, holder.register, *map(templates.register, arguments))
                if isinstance(holder, Fields) and len(arguments) == 2:
                    self._note_carried(holder.before.get(arguments[0]), arguments[1])
        for unread in world.unread:
            unread.appended.clear()
            if unread.was_read:
                world.habits.read.add(unread.label)
                is_long = len(unread.real) > MOST_ITEMS
                world.only_once(f"it reads `{unread.label}`, which is too long to check" if is_long else "", self._line)
        for variable in list(trace.variables.values()):
            leaf, tensor = variable.place.leaf, variable.tensor
            if leaf is None:
                self._carried.append(
                    (variable.slot.value, variable.place.read() if variable.place.requires_grad else None)
                )
            elif leaf.is_true_leaf:
                if any(leaf.own_hooks.values()):
                    trace.refuse(
                        f"every call would add a hook to `{variable.slot.name}`",
                        "register it once, outside",
                        self._line,
                    )
                if leaf.is_on != variable.required_grad:
                    templates.call(torch.Tensor.requires_grad_, tensor, leaf.is_on)
                gradient = vars(leaf).get("gradient")
                if isinstance(gradient, Gradient) and gradient.is_rebound:
                    templates.call(_set_grad, tensor, gradient.tensor)

    def _note_carried(self, old: Any, new: Any) -> None:
        if type(new) is Traced and id(old) in self._trace.variables:
            slot, place = self._trace.variables[id(old)].slot, traced.place_of(self._trace, new)
            if (
                place.requires_grad
                and place.leaf is None
                and not slot.is_param
                and (old.shape, old.dtype) == (new.shape, new.dtype)
            ):
                self._carried.append((slot.value, place.read()))
        elif type(old) in (tuple, list) and type(new) is type(old):
            for pair in zip(old, new):
                self._note_carried(*pair)

    def adopt_survivors(self) -> None:
        """Finds the traced tensors and numbers that are still kept, though every change that was seen is undone."""
        trace, templates = self._trace, self._results.templates
        templates.forget()
        trace.drop_tensors()
        gc.collect(0)
        for survivor in filter(lambda each: each is not None, [each() for each in trace.made]):
            if type(survivor) is Traced or survivor.register is None:  # type: ignore[union-attr]
                self._world.only_once(
                    "it leaves a result where graphc cannot see it, as in a cache or a queue", self._line
                )
                self._world.later(
                    self._results.after, fill, self._world.constant(survivor), templates.register(survivor)
                )
                if type(survivor) is not Traced:
                    self._world.habits.caution = Caution.REAL_ITEMS
        trace.made.clear()

    def variant(self, keep_grads: bool) -> tuple[Variant, Callable[[], _native.Runner]]:
        """Also gives a way to run this one call with its branches taken on trust."""
        trace, world, results = self._trace, self._world, self._results
        program = self._program([(f"result{index}", each.word) for index, each in enumerate(results.outputs)])
        warnings = self.check()
        changed = [each for each in binding.accumulators(trace) if each.is_changed]
        lost = [each for each in changed if each.holds is Holds.DROPPED or (each.is_spent and not keep_grads)]
        kept = [each for each in changed if each.holds is Holds.GRADIENT and each not in lost]
        names = frozenset(each.leaf.slot.name for each in kept)
        carried = sorted(names.union(binding.inherited(trace)))
        step = trace.steps.compiled(program, carried)
        bound = binding.Binding(trace, step, results.outputs, names)
        for each in changed:
            if each.holds is Holds.NOTHING or each in kept and each.earlier is None:
                gradient = bound.gradients[each.leaf.slot.name] if each in kept else world.constant(None)
                world.later(bound.after, _set_grad, each.leaf.register, gradient)
        if lost:
            whys = [dropped.why_dropped(each.leaf.slot.name, self._line) for each in lost]
            world.later(bound.after, functools.partial(dropped.drop, whys), *[each.leaf.register for each in lost])
        before, after = world.conditions + bound.before, bound.after + results.after
        variant = Variant(world, before, bound.runner, after, self._result, trace.has_branches, program, step, warnings)
        return variant, lambda: bound.runner_of(trace.steps.unchecked(program, carried))

    def _program(self, outputs: list[tuple[str, _native.Word]]) -> _native.Program:
        trace = self._trace
        variables = [each for each in trace.variables.values() if each.slot.register == each.register]
        inputs = [
            each.slot.value
            for each in variables
            if each.slot.is_argument and not each.slot.writes and not each.slot.is_param
        ]
        assigned = {id(state) for state, value in self._carried if value is not None}
        words = [each.word for each in (*inputs, *trace.inputs) if id(each) not in assigned]
        leaves = [each.place.leaf for each in variables]
        frozen = [leaf.values[0].word for leaf in leaves if isinstance(leaf, Parameter) and not leaf.was_on]
        return trace.recorder.recording.program(outputs, words, frozen, trace.recorder.sources())

    def check(self) -> list[tuple[str, int, str]]:
        """Only the checker sees the tensors that replace others as assignments to states."""
        trace = self._trace
        for state, value in self._carried:
            if value is not None:
                trace.recorder.call_all("assign", state, value)
        if frames.is_named_by_a_caller("zero_grad"):
            trace.allowed.add("never-zeroed")
        rows = self._program([]).check(lambda file: "".join(linecache.getlines(file)), lambda _: [])
        found = [diagnostic_from(row) for row in rows if row["code"] not in trace.allowed]
        if any(each.severity == "error" for each in found):
            raise CheckError(Report(found, summary="the step cannot be compiled, and nothing has changed"))
        notes = [(at.file, at.line, text) for at, text in trace.notes]
        unrolled = trace.recorder.recording.note_on_unrolling()
        return [(each.file, each.line, str(each)) for each in found] + notes + ([unrolled] if unrolled else [])


def _extend_once(container: Any, items: tuple[Any, ...], done: list[None]) -> None:
    """No signal's handler can run between the extending and the note of it, since C does both."""
    if not done:
        done.extend(map(container.extend, [items]))


def _set_grad(tensor: torch.Tensor, gradient: torch.Tensor | None) -> None:
    tensor.grad = gradient
