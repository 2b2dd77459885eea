"""Walks from a function and its arguments to all that they can reach, and guards it."""

from __future__ import annotations

import contextvars
import pickle
import types
import weakref
from collections import Counter, deque
from collections.abc import Callable
from numbers import Real
from typing import Any, cast

import torch

from graphc._compile import frames
from graphc._compile.frames import Line
from graphc._compile.world import composites, kinds
from graphc._compile.world.habits import Caution, Habits, Unread
from graphc._compile.world.holders import Fields, Items
from graphc._compile.world.names import Names, Namespace
from graphc._compile.world.registers import MISSING, Reach, Registers

MOST_GUARDS = 200_000
MOST_ITEMS = 10_000
MOST_DEPTH = 120
LARGEST_ARRAY = 1 << 22


class World(Registers):
    def __init__(self, habits: Habits, number: Callable[[Any, int], Any], other: Callable[[Any], Any]) -> None:
        """`number` stands in for the numbers that vary, and `other` for built-in methods."""
        super().__init__()
        self.habits, self._number, self._other = habits, number, other
        self.holders: list[Fields | Items] = []
        self.unread: list[Unread] = []
        self.has_numbers = False
        #: Whether it has reached an object whose changes cannot be undone.
        self.has_opaque = False
        #: Why this trace holds for one call only, and where that arose.
        self.once: tuple[str, Line] | None = None
        #: What each random generator is called, how to get and set its state, and its first state.
        self.generators: list[tuple[str, Callable[[], Any], Callable[[Any], None], bytes]] = []
        self.arrays: list[tuple[str, Any, Callable[[Any], bool]]] = []
        #: The arrays that stand for tensors, each with its bytes.
        self.frozen_arrays: list[tuple[Any, bytes]] = []
        #: By `id`: the register of each object that was reached, and what stands in for it.
        self._seen: dict[int, tuple[int, Any]] = {}
        self.names = Names(self._follow)
        self._namesakes = Counter[str]()
        self._depth = 0
        #: The register of this call's random draws.
        self.draws = 0

    def only_once(self, why: str, line: Line | None = None) -> None:
        """With no `why`, the next call is expected to give a trace that lasts."""
        if self.once is None or not self.once[0]:
            self.once = (why, line or frames.here())

    def register_of(self, found: Any) -> int | None:
        return self._seen.get(id(found), (None,))[0]

    def label_of(self, found: Any) -> str | None:
        register = self.register_of(found)
        return None if register is None else self.labels[register]

    def is_argument(self, register: int) -> bool:
        """Whether it is an argument, or in a list or a dictionary that is one."""
        while (how := self.rows[register][0]) in ("index", "item", "entries", "apply"):
            register = self.rows[register][1]
        return how == "root"

    def enter(self, function: Any, root: list[Any], names: list[str]) -> None:
        """`root` is the positional arguments, the keyword ones, and the random draws. It gets the stand-ins."""
        self.add(root.copy(), "", Reach("root"))
        self.draws = self.add(root[2], "", Reach("index", 0, 2))
        args = self.add(root[0], "the arguments", Reach("index", 0, 0), "sized", tuple, len(root[0]))
        labels = [names[index] if index < len(names) else f"args[{index}]" for index in range(len(root[0]))]
        root[0] = tuple(
            self.visit(each, labels[index], Reach("index", args, index)) for index, each in enumerate(root[0])
        )
        self.visit(root[1], composites.KEYWORDS, Reach("index", 0, 1))
        self.fixed(function, "self", Reach("constant", 0, function))

    def pinned(self, found: Any, label: str) -> int:
        """The register of an object. If no path leads to it, the trace holds on to the object itself."""
        if id(found) not in self._seen:
            self.visit(found, label, Reach("constant", 0, found))
        return self._seen[id(found)][0]

    def called(self, label: str, function: Callable[[], Any]) -> None:
        """Guards what a function without effects gives."""
        self.fixed(function(), label, Reach("call", self.constant(function)))

    def attribute(self, register: int, name: str) -> Any:
        """Guards and gives an attribute that C code keeps, such as a tensor's `grad`."""
        with torch._C.DisableTorchFunction():
            found = getattr(self.objects[register], name)
            self.fixed(found, f"{self.labels[register]}.{name}", Reach("attribute", register, name))
        return found

    def watch_generator(self, found: Any, label: str) -> bool:
        state = kinds.generator_state(found)
        if state is not None:
            self.generators.append((label, *state, pickle.dumps(state[0]())))
        return state is not None

    def visit(self, found: Any, label: str, reach: Reach) -> Any:
        """Guards an object and what it holds. Gives what the step should see in its place."""
        cls = type(found)
        if found is MISSING or kinds.is_inert(cls) or cls is bool:
            self.add(found, label, reach, "is", found)
            return found
        if kinds.is_plain(cls):
            return self._plain(found, label, reach)
        if id(found) in self._seen:
            register, stand_in = self._seen[id(found)]
            self.add(found, label, reach, "same", None, register)
            return stand_in
        if len(self.rows) > MOST_GUARDS or self._depth > MOST_DEPTH:
            self.only_once(f"it reaches too many objects to check on each call, such as `{label[:80]}`")
            return found
        register = len(self.rows)
        if cls is not tuple:
            self._seen[id(found)] = (register, found)
        self._depth += 1
        try:
            stand_in = self._composite(found, cls, label, reach)
        finally:
            self._depth -= 1
        if cls is not tuple:
            self._seen[id(found)] = (register, stand_in)
        return stand_in

    def _plain(self, found: Any, label: str, reach: Reach) -> Any:
        cls, caution = type(found), self.habits.caution
        if issubclass(cls, Real):
            is_option = ".param_groups[" in label
            varies = self.habits.varies(self._key(label), found) or (is_option and label.endswith("['lr']"))
            if varies and caution < (Caution.REAL_ITEMS if is_option else Caution.REAL_NUMBERS):
                self.has_numbers = True
                return self._number(found, self.add(found, label, reach, "type", cls))
        elif cls is str and self._is_unread(label, found):
            return self._stand_for(found, label, reach)
        self.add(found, label, reach, "equal", found)
        return found

    def _is_unread(self, label: str, fingerprint: Any) -> bool:
        habits = self.habits
        return habits.varies(self._key(label), fingerprint) and label not in habits.read and not habits.caution

    def _may_be_unread(self, found: Any, label: str, reach: Reach) -> bool:
        """A list among the arguments is there to be read, unless it only names what is in a batch."""
        if len(found) > MOST_ITEMS:
            return not self.habits.caution
        names = [each if type(each) is str else None for each in found]
        is_given = reach.how != "constant" and self.is_argument(reach.parent)
        return not (is_given and None in names) and self._is_unread(label, names)

    def _key(self, label: str) -> tuple[str, int]:
        """Tells apart the objects that have one name, as in two closures."""
        self._namesakes[label] += 1
        return label, self._namesakes[label]

    def _stand_for(self, found: Any, label: str, reach: Reach) -> Unread:
        register = self.add(found, label, reach, "type", type(found))
        self.unread.append(Unread(found, register, label))
        if type(found) is not str:
            self.holders.append(Items(found, register))
        return self.unread[-1]

    def _composite(self, found: Any, cls: type, label: str, reach: Reach) -> Any:
        if issubclass(cls, torch.Tensor):
            self._tensor(found, label, reach)
        elif issubclass(cls, type):
            self.add(found, label, reach, "is", found)
            composites.classes(self, found)
        elif issubclass(cls, types.ModuleType):
            self.add(found, label, reach, "is", found)
            if not frames.is_trusted_module(found.__name__):
                composites.global_names(self, vars(found))
        elif cls is types.FunctionType:
            composites.function(self, found, label, reach)
        elif cls is types.CellType:
            composites.cell(self, found, label, reach)
        elif cls in kinds.WRAPPERS:
            register = self.add(found, label, reach, "type", cls)
            for name in kinds.WRAPPERS[cls]:
                self.fixed(
                    getattr(found, name), "self" if name == "__self__" else label, Reach("attribute", register, name)
                )
        elif issubclass(cls, weakref.ref):
            self.fixed(found(), label, Reach("call", self.add(found, label, reach, "type", cls)))
        elif kinds.is_array(cls):
            self._array(found, label, reach)
        elif cls in (list, deque) and self._may_be_unread(found, label, reach):
            return self._stand_for(found, label, reach)
        elif cls.__module__.startswith("graphc") and "__wrapped__" in getattr(found, "__dict__", ()):
            register = self.add(found, label, reach, "type", cls)
            self.fixed(found.__wrapped__, label, Reach("attribute", register, "__wrapped__"))
        elif kinds.is_transparent(cast(Any, cls)):
            return composites.instance(self, found, label, reach)
        else:
            return self._opaque(found, cls, label, reach)
        return found

    def fixed(self, found: Any, label: str, reach: Reach) -> None:
        """Visits an object in a place where no stand-in can be put."""
        if kinds.is_plain(type(found)) and type(found) is not bool:
            self.add(found, label, reach, "equal", found)
            return
        first = len(self.rows)
        if self.visit(found, label, reach) is not found:
            # The step will see the real objects, so it depends on all that their stand-ins hide.
            for register in range(first, len(self.rows)):
                if self.rows[register][3] == "type" and kinds.is_plain(type(self.objects[register])):
                    self.require(register)
            for unread in self.unread:
                unread.was_read |= unread.real is found

    def _opaque(self, found: Any, cls: type, label: str, reach: Reach) -> Any:
        if cls is types.BuiltinMethodType:
            register = self.add(found, label, reach, "equal", found)
            if (
                not isinstance(found.__self__, (types.ModuleType, types.NoneType))
                and type(found.__self__).__name__ != "PyCapsule"
            ):
                self.fixed(found.__self__, label, Reach("attribute", register, "__self__"))
            return self._other(found)
        register = self.add(found, label, reach, "is", found)
        if cls is contextvars.ContextVar:
            self.fixed(found.get(None), label, Reach("apply", register, _value_of_variable))
        elif cls is types.MappingProxyType:
            self.fixed(dict(found), label, Reach("apply", register, dict))
        elif not self.watch_generator(found, label) and not callable(found) and not hasattr(cls, "__members__"):
            self.has_opaque = True
            self.only_once(f"it uses `{label}`, a `{cls.__name__}` whose state graphc cannot see")
        return found

    def _tensor(self, found: torch.Tensor, label: str, reach: Reach) -> None:
        if type(found).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or not kinds.has_memory(found):
            self.add(found, label, reach, "type", type(found))
        else:
            composites.attributes(self, found, self.add(found, label, reach, "tensor", type(found), found), label)

    def _array(self, found: Any, label: str, reach: Reach) -> None:
        if found.nbytes > LARGEST_ARRAY or found.dtype.hasobject:
            self.add(found, label, reach)
            return self.only_once(f"it uses the NumPy array `{label}`, which is too large to compare on each call")
        is_same = kinds.comparer(found)
        self.add(found, label, reach, "passes", is_same)
        self.arrays.append((label, found, is_same))

    def _follow(self, namespace: Namespace, name: str) -> None:
        self.field(namespace.fields, name, f"{namespace.prefix}{name}", Reach(namespace.how, namespace.register, name))

    def field(self, fields: Fields, key: Any, label: str, reach: Reach) -> None:
        """Visits an object in a place that can take its stand-in."""
        stand_in = self.visit(fields.before[key], label, reach)
        if stand_in is not fields.before[key]:
            fields.substitute(key, stand_in)


def _value_of_variable(variable: contextvars.ContextVar[Any]) -> Any:
    return variable.get(None)
