"""Makes again, after each run, the objects that the step returned or stored."""

from __future__ import annotations

import copy
import types
from collections.abc import Callable
from typing import Any

import torch

from graphc._compile.world import kinds
from graphc._compile.world.habits import Unread
from graphc._compile.world.registers import MISSING, Instruction
from graphc._compile.world.walk import World

_SHARED = (type, types.ModuleType, types.BuiltinFunctionType, types.WrapperDescriptorType, types.MethodDescriptorType)


class Templates:
    def __init__(self, world: World, after: list[Instruction], traced: Callable[[Any], int | None]) -> None:
        """`traced` gives the register of a traced tensor or number, and `None` for anything else."""
        self._world, self._after, self._traced = world, after, traced
        #: By `id`: the object, and its register unless it is still being described.
        self._made: dict[int, tuple[Any, int | None]] = {}

    def register(self, found: Any) -> int:
        """The register that holds this object, or its like, after each run."""
        world, cls = self._world, type(found)
        if cls is Unread:
            return found.register
        if found is MISSING or kinds.is_plain(cls) or (kinds.is_inert(cls) and world.register_of(found) is None):
            return world.constant(found)
        if id(found) not in self._made:
            self._made[id(found)] = (found, None)
            known = self._traced(found)
            known = world.register_of(found) if known is None else known
            self._made[id(found)] = (found, self._new(found, cls) if known is None else known)
        register = self._made[id(found)][1]
        return self._as_it_is(found, "refers to itself") if register is None else register

    def forget(self) -> None:
        """Lets go of the objects that were described."""
        self._made.clear()

    def call(self, function: Callable[..., Any], *arguments: Any) -> int:
        return self._world.later(self._after, function, *map(self.register, arguments))

    def _new(self, found: Any, cls: type) -> int:
        if cls is tuple:
            return self.call(_tuple, *found)
        if cls is list:
            return self.call(_list, *found)
        if cls is dict:
            return self.call(_dict, *[each for entry in found.items() for each in entry])
        if issubclass(cls, (torch.Tensor, *_SHARED)) or cls is types.FunctionType and not found.__closure__:
            return self._world.constant(found)
        if cls is types.MethodType:
            return self.call(types.MethodType, found.__func__, found.__self__)
        try:
            recipe = found.__reduce_ex__(4)
            make, arguments, state, items, entries = (*recipe, None, None, None)[:5]
        except Exception:  # noqa: BLE001 (whatever a class raises when it cannot be copied)
            return self._as_it_is(found, "cannot be copied")
        if isinstance(recipe, str):
            return self._world.constant(found)
        if state is getattr(found, "__dict__", MISSING):
            state = dict(state)
        return self.call(_rebuilt, make, arguments, state, items and list(items), entries and list(entries))

    def _as_it_is(self, found: Any, why: str) -> int:
        self._world.only_once(f"it returns or stores a new `{type(found).__name__}`, which {why}")
        return self._world.constant(found)


def _tuple(*items: Any) -> tuple[Any, ...]:
    return items


def _list(*items: Any) -> list[Any]:
    return list(items)


def _dict(*entries: Any) -> dict[Any, Any]:
    return dict(zip(entries[::2], entries[1::2]))


def _rebuilt(*recipe: Any) -> Any:
    return copy._reconstruct(None, None, *recipe)  # type: ignore[attr-defined]
