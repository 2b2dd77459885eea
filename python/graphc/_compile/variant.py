"""One trace of a function, ready to be replayed on any call for which its guards hold."""

from __future__ import annotations

from typing import Any

import torch

from graphc import _native
from graphc._compile.world.composites import KEYWORDS
from graphc._compile.world.registers import MISSING, Instruction, Unmet, perform
from graphc._compile.world.walk import World


class Variant:
    def __init__(
        self,
        world: World,
        before: list[Instruction],
        runner: _native.Runner,
        after: list[Instruction],
        result: int,
        has_branches: bool,
        program: _native.Program,
        step: _native.Step,
        warnings: list[tuple[str, int, str]],
    ) -> None:
        self.guards, self.before, self.runner, self.after, self.result = world.guards(), before, runner, after, result
        self.has_branches, self.program, self.step, self.warnings = has_branches, program, step, warnings
        self.once = world.once
        self._labels = world.labels
        self._namespaces = {index for index, row in enumerate(world.rows) if row[3] == "resized"}
        self._was = [described(each) if row[3] != "any" else "" for each, row in zip(world.objects, world.rows)]

    def prepare(self, objects: list[Any]) -> bool:
        """Whether the numbers in `objects` are ones that the trace holds for."""
        try:
            perform(self.before, objects)
        except (Unmet, ArithmeticError, ValueError):
            return False
        return True

    def run(self, objects: list[Any], clock: _native.Clock | None, runner: _native.Runner | None = None) -> Any:
        count = len(objects)
        try:
            (runner or self.runner).run(objects, clock)
            perform(self.after, objects)
        except BaseException:
            # Ctrl-C can come at any point, and a step that has run must have all of its effects.
            # Each of them may be done twice.
            if len(objects) > count:
                perform(self.after, objects)
            raise
        return objects[self.result]

    def why_not(self, root: list[Any]) -> str:
        """What keeps it from serving a call."""
        if (mismatch := self.guards.mismatch(root)) is not None:
            index, found = mismatch
            was, now = self._was[index], described(found)
            label = "the keyword arguments" if self._labels[index] == KEYWORDS else f"`{self._labels[index]}`"
            if index in self._namespaces:
                return f"{label} has a new attribute"
            return f"{label} has changed" if was == now else f"{label} was {was}, and is now {now}"
        objects = self.guards.reach(root) or []
        for instruction in self.before:
            try:
                perform([instruction], objects)
            except (Unmet, ArithmeticError, ValueError):
                return f"`{self._labels[instruction.result]}` has changed, and a shape, an option or a branch depends on it"
        return "a branch, or a shape, depends on the elements of a tensor, and has gone another way"


def described(found: Any) -> str:
    if found is MISSING or found is None or isinstance(found, (int, float, str)):
        return repr(found)[:60]
    if type(found) in (torch.Tensor, torch.nn.Parameter) and not found.is_nested:
        strides = (
            "" if found.layout != torch.strided or found.is_contiguous() else f" with strides {list(found.stride())}"
        )
        return (
            f"{str(found.dtype).removeprefix('torch.')}{list(found.shape)}{strides}"
            + " requiring grad" * found.requires_grad
        )
    size = f" of {len(found)}" if isinstance(found, (list, tuple, dict, set)) else ""
    return f"a `{type(found).__name__}`{size}"
