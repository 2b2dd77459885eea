"""Writes a log down for the checker: every event, and the values that some event or name leads to."""

from __future__ import annotations

import re
from collections import defaultdict

from graphc import _native
from graphc._check import source
from graphc._check.edits import Speller
from graphc._check.log import Log
from graphc._check.stacks import Stack
from graphc._check.values import GENERAL, Access, Assign, Event, Holder, Leaf, Optimizer, Overwrite, Pass, Step, Value
from graphc._diagnostic import Diagnostic, diagnostic_from


def diagnose(log: Log, is_whole: bool, denies_warnings: bool) -> list[Diagnostic]:
    return _Writer(log).check(is_whole, denies_warnings)


class _Writer:
    def __init__(self, log: Log) -> None:
        self._log, self._out, self._files = log, _native.Transcript(), source.Files()
        self._events, self._holders = list(log.events), list(log.holders)
        self._stacks: dict[Stack, int] = {}
        self._tensors: dict[Value, int] = {}
        self._optimizers: dict[Optimizer | tuple[Leaf, ...], int] = {}
        self._assigned: dict[Stack, str | None] = {}
        self._readers: dict[Value, list[Value]] = defaultdict(list)
        self._values = self._reached()

    def check(self, is_whole: bool, denies_warnings: bool) -> list[Diagnostic]:
        leaves = [value for value in self._values if isinstance(value, Leaf)]
        # The latest of several parameters with one name is the one that has it now.
        owners = {leaf.name: leaf for leaf in leaves}
        for leaf in leaves:
            self._param(leaf, is_replaced="." in (leaf.name or "") and owners[leaf.name] is not leaf)
        holders = sorted(self._holders, key=self._preference)
        timeline: list[Value | Event | Holder] = [*self._values, *self._events, *holders]
        for item in sorted(timeline, key=lambda item: item.time):
            if isinstance(item, Value):
                self._tensor(item)
            elif isinstance(item, Holder):
                self._holder(item)
            else:
                self._event(item)
        speller = Speller(self._files, list(self._stacks), self._log.containers)
        findings = self._out.check(is_whole, self._log.gap is None, denies_warnings, source.read, speller)
        return [diagnostic_from(fields) for fields in findings]

    def _reached(self) -> list[Value]:
        waiting = [holder.value for holder in self._holders]
        for event in self._events:
            if isinstance(event, Pass):
                waiting += event.roots + (event.targets or [])
            elif isinstance(event, Assign):
                waiting += event.param, event.value
            elif isinstance(event, Access):
                waiting += event.params
            elif isinstance(event, Step):
                waiting += [leaf for group in event.optimizer.groups for leaf in group]
        found: set[Value] = set()
        while waiting:
            if (value := waiting.pop()) not in found:
                found.add(value)
                for earlier in [earlier for earlier, _ in value.inputs] + [*filter(None, value.saved or ())]:
                    self._readers[earlier].append(value)
                    waiting.append(earlier)
        return sorted(found, key=lambda value: value.time)

    def _stack(self, stack: Stack) -> int:
        if stack not in self._stacks:
            place = stack.place
            caller = None if place.caller is None else self._stack(place.caller.stack)
            line, (column, length) = place.position.line, place.position.columns(place.file)
            at = place.file, line, column, length
            self._stacks[stack] = self._out.stack(caller, id(place.code), at, stack.in_library)
        return self._stacks[stack]

    def _name(self, value: Value) -> str | None:
        stack = value.stack
        if stack not in self._assigned:
            self._assigned[stack] = self._files.name(stack.place)
        # Of all that a module computes for one call of the user's, only the last is the result.
        is_inner = not stack.is_direct and any(
            reader.run == value.run and reader.stack.place is stack.place for reader in self._readers[value]
        )
        assigned = None if is_inner or value.operation == "input" else self._assigned[stack]
        return assigned or value.name

    def _param(self, leaf: Leaf, is_replaced: bool) -> None:
        name = leaf.name or self._name(leaf) or f"a parameter of shape {list(leaf.shape)}"
        name += " (replaced)" if is_replaced else ""
        library = leaf.library_module or (0 if leaf.name is None and leaf.stack.in_library else None)
        self._tensors[leaf] = self._out.param(name, leaf.shape, self._stack(leaf.stack), library, leaf.is_excused)

    def _tensor(self, value: Value) -> int:
        # A value that was found late is younger than the one that reads it.
        if value not in self._tensors:
            inputs = [(self._tensor(earlier), slope, earlier.has_history) for earlier, slope in value.inputs]
            saved = None if value.saved is None else [self._tensor(it) if it else None for it in value.saved]
            what = value.operation, value.kind, value.is_view, value.in_place
            result = value.shape, value.is_float, self._name(value)
            self._tensors[value] = self._out.call(self._stack(value.stack), what, result, inputs, saved)
        return self._tensors[value]

    def _preference(self, holder: Holder) -> bool:
        """Of several names for one tensor, the one that the next iteration reads comes first."""
        later = [reader for reader in self._readers[holder.value] if reader.time > holder.time]
        places = min(later, key=lambda reader: reader.time).stack.place.outwards() if later else []
        lines = (self._files[place.file].lines[place.position.line - 1 : place.position.last_line] for place in places)
        return not any(_field(holder) in re.findall(r"\w+", line) for some in lines for line in some)

    def _holder(self, holder: Holder) -> None:
        value, stored = holder.value, None
        places = value.stack.place.outwards() + holder.stack.place.outwards()
        if (store := self._files.store(_field(holder), places) if holder.path else None) is not None:
            place, expression, name = store
            at = self._log.stacks.place(place.caller, place.code, source.position(expression))
            stored = self._stack(at.stack), name
        self._out.holder(self._tensor(value), holder.path or "this sum", holder.container, stored)

    def _optimizer(self, key: Optimizer | tuple[Leaf, ...], stack: Stack) -> int:
        if key not in self._optimizers:
            if isinstance(key, Optimizer):
                name = key.name or self._files.name(key.stack.place) or "the optimizer"
                groups, stack = [list(group) for group in key.groups], key.stack
            else:
                name, groups = _native.BY_HAND, [list(key)]
            params = [[self._tensors[leaf] for leaf in group] for group in groups]
            self._optimizers[key] = self._out.optimizer(name, params, self._stack(stack))
        return self._optimizers[key]

    def _event(self, event: Event) -> None:
        out, stack = self._out, self._stack(event.stack)
        if isinstance(event, Pass):
            root, *others = event.roots
            if others:
                inputs = [(value, GENERAL) for value in event.roots]
                root = Value("backward" if event.is_backward else "sum", event.stack, (), inputs=inputs)
            aims = [(target.alias_of or target) if event.is_backward else target for target in event.targets or ()]
            how = event.is_backward, event.retains, event.is_hooked
            out.run(stack, self._tensor(root), [self._tensor(aim) for aim in aims] or None, how, event.raised)
        elif isinstance(event, Step):
            if any(event.optimizer.groups):
                out.step(stack, self._optimizer(event.optimizer, event.stack))
        elif isinstance(event, Access) and event.effect == "apply":
            out.step(stack, self._optimizer(tuple(event.params), event.stack))
        elif isinstance(event, Access):
            out.access(stack, event.effect, [self._tensors[leaf] for leaf in event.params])
        elif isinstance(event, Assign):
            out.assign(stack, self._tensors[event.param], self._tensor(event.value))
        elif isinstance(event, Overwrite):
            saved = [self._tensors[value] for value in event.saved if value in self._tensors]
            if saved:
                out.overwrite(stack, event.operation, saved)


def _field(holder: Holder) -> str:
    """The last name in the path to the tensor, or to the list that it is in."""
    path = holder.container[0] if holder.container else holder.path
    return [*re.findall(r"[^\W\d]\w*", path)[-1:], ""][0]
