"""Walks from a function and its arguments to all that they can reach, and guards it."""

from __future__ import annotations

import contextvars
import functools
import pickle
import threading
import types
import weakref
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from numbers import Real
from typing import Any

import torch

from graphc._compile import frames
from graphc._compile.frames import Line
from graphc._compile.world import holders, kinds
from graphc._compile.world.habits import Caution, Habits, Unread
from graphc._compile.world.holders import Entries, Fields, Items
from graphc._compile.world.names import MEMBERS, Names, Namespace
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
        while (how := self.rows[register][0]) in ("index", "entries", "apply"):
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
        self.visit(root[1], "**", Reach("index", 0, 1))
        self._fixed(function, "self", Reach("constant", 0, function))

    def pinned(self, found: Any, label: str) -> int:
        """The register of an object. If no path leads to it, the trace holds on to the object itself."""
        if id(found) not in self._seen:
            self.visit(found, label, Reach("constant", 0, found))
        return self._seen[id(found)][0]

    def called(self, label: str, function: Callable[[], Any]) -> None:
        """Guards what a function without effects gives."""
        self._fixed(function(), label, Reach("call", self.constant(function)))

    def attribute(self, register: int, name: str) -> Any:
        """Guards and gives an attribute that C code keeps, such as a tensor's `grad`."""
        with torch._C.DisableTorchFunction():
            found = getattr(self.objects[register], name)
            self._fixed(found, f"{self.labels[register]}.{name}", Reach("attribute", register, name))
        return found

    def enter_globals(self, namespace: dict[str, Any]) -> None:
        if not self.names.knows(namespace):
            register = self.constant(namespace)
            self._namespace(namespace, Fields(namespace, register, dict, holders.put_item), register, "")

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
            self._class(found, self.add(found, label, reach, "is", found))
        elif issubclass(cls, types.ModuleType):
            self.add(found, label, reach, "is", found)
            if not frames.is_trusted_module(found.__name__):
                self.enter_globals(vars(found))
        elif cls is types.FunctionType:
            self._function(found, label, reach)
        elif cls in kinds.WRAPPERS:
            register = self.add(found, label, reach, "type", cls)
            for name in kinds.WRAPPERS[cls]:
                self._fixed(
                    getattr(found, name), "self" if name == "__self__" else label, Reach("attribute", register, name)
                )
        elif issubclass(cls, weakref.ref):
            self._fixed(found(), label, Reach("call", self.add(found, label, reach, "type", cls)))
        elif kinds.is_array(cls):
            self._array(found, label, reach)
        elif (
            cls in (list, deque)
            and len(found) > MOST_ITEMS
            and not self.habits.caution
            or cls in (list, deque)
            and self._is_unread(label, [each if type(each) is str else None for each in found])
        ):
            return self._stand_for(found, label, reach)
        elif cls.__module__.startswith("graphc") and "__wrapped__" in getattr(found, "__dict__", ()):
            register = self.add(found, label, reach, "type", cls)
            self._fixed(found.__wrapped__, label, Reach("attribute", register, "__wrapped__"))
        elif kinds.is_transparent(cls):
            return self._instance(found, cls, label, reach)
        else:
            return self._opaque(found, cls, label, reach)
        return found

    def _fixed(self, found: Any, label: str, reach: Reach) -> None:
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
                self._fixed(found.__self__, label, Reach("attribute", register, "__self__"))
            return self._other(found)
        register = self.add(found, label, reach, "is", found)
        if cls is contextvars.ContextVar:
            self._fixed(found.get(None), label, Reach("apply", register, _value_of_variable))
        elif cls is types.MappingProxyType:
            self._fixed(dict(found), label, Reach("apply", register, dict))
        elif not self.watch_generator(found, label) and not callable(found) and not hasattr(cls, "__members__"):
            self.has_opaque = True
            self.only_once(f"it uses `{label}`, a `{cls.__name__}` whose state graphc cannot see")
        return found

    def _tensor(self, found: torch.Tensor, label: str, reach: Reach) -> None:
        if type(found).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or not kinds.has_memory(found):
            self.add(found, label, reach, "type", type(found))
        else:
            self._attributes(found, self.add(found, label, reach, "tensor", type(found), found), label)

    def _array(self, found: Any, label: str, reach: Reach) -> None:
        if found.nbytes > LARGEST_ARRAY or found.dtype.hasobject:
            self.add(found, label, reach)
            return self.only_once(f"it uses the NumPy array `{label}`, which is too large to compare on each call")
        is_same = kinds.comparer(found)
        self.add(found, label, reach, "passes", is_same)
        self.arrays.append((label, found, is_same))

    def _class(self, found: type, register: int) -> None:
        for cls in found.__mro__:
            if not self.names.knows(cls) and not frames.is_trusted_module(cls.__module__):
                fields = Fields(cls, self.constant(cls), lambda cls: dict(vars(cls)), holders.put_attribute)
                self._namespace(cls, fields, self.constant(vars(cls)), f"{cls.__name__}.")

    def _function(self, found: types.FunctionType, label: str, reach: Reach) -> None:
        code = found.__code__
        if "<" in code.co_qualname:  # It may be made anew for each call.
            register = self.add(found, label, reach, "type", types.FunctionType)
        else:
            register = self.add(found, label, reach, "is", found)
        self.add(code, label, Reach("attribute", register, "__code__"), "is", code)
        if found.__closure__:
            cells = self.add(found.__closure__, label, Reach("attribute", register, "__closure__"))
            for index, (name, cell) in enumerate(zip(code.co_freevars, found.__closure__)):
                self._cell(cell, name, Reach("index", cells, index))
        if frames.is_trusted(code.co_filename):
            return
        # A network must be known by its own name before an optimizer leads to its parameters.
        networks = [name for name in code.co_names if issubclass(type(found.__globals__.get(name)), torch.nn.Module)]
        if networks:
            self.enter_globals(found.__globals__)
            self.names.mention_on(found.__globals__, networks)
        fields = Fields(
            found, register, holders.read_attributes(["__defaults__", "__kwdefaults__"]), holders.put_attribute
        )
        self.holders.append(fields)
        for name, defaults in fields.before.items():
            values = defaults.values() if isinstance(defaults, dict) else defaults or ()
            if values and "<" in code.co_qualname or not all(v is None or kinds.is_plain(type(v)) for v in values):
                self._field(fields, name, f"{label}.{name}", Reach("attribute", register, name))
        if vars(found):
            self._attributes(found, register, label)

    def _cell(self, cell: types.CellType, name: str, reach: Reach) -> None:
        if id(cell) in self._seen:
            self.add(cell, name, reach, "same", None, self._seen[id(cell)][0])
            return
        register = self.add(cell, name, reach)
        self._seen[id(cell)] = (register, cell)
        fields = Fields(cell, register, holders.read_attributes(["cell_contents"]), holders.put_attribute)
        self.holders.append(fields)
        self._field(fields, "cell_contents", name, Reach("attribute", register, "cell_contents"))

    def _instance(self, found: Any, cls: type, label: str, reach: Reach) -> Any:
        stand_in = found
        if issubclass(cls, (dict, list, tuple, deque, set)):
            register = self.add(found, label, reach, "sized", cls, len(found))
            stand_in = (
                self._entries(found, register, label)
                if isinstance(found, dict)
                else self._items(found, register, label)
            )
            if cls.__module__ in ("builtins", "collections"):
                return stand_in
        else:
            register = self.add(found, label, reach, "instance", cls)
        self._class(cls, register)
        if cls.__dictoffset__ or issubclass(cls, threading.local):
            self._attributes(found, register, label)
        if slots := kinds.slots(cls):
            fields = Fields(found, register, holders.read_attributes(slots), holders.put_attribute)
            self.holders.append(fields)
            self.names.enter(found, Namespace(fields, register, "attribute", f"{label}."))
        return stand_in

    def _entries(self, found: dict[Any, Any], register: int, label: str) -> Any:
        fields = Entries(found, register)
        self.holders.append(fields)
        if not fields.before:
            return found
        reach = Reach("apply", register, _entries_of) if isinstance(found, OrderedDict) else Reach("entries", register)
        entries = self.add(None, label, reach)
        owner, _, member = label.rpartition(".")
        for index, key in enumerate(fields.before):
            self._fixed(key, f"a key of {label}", Reach("index", entries, 2 * index))
            shown = repr(key) if type(key) in (str, int) else self.label_of(key) or index
            own = f"{owner}.{key}" if member in MEMBERS else key if label == "**" else f"{label}[{shown}]"
            self._field(fields, key, own, Reach("index", entries, 2 * index + 1))
        return found

    def _items(self, found: Any, register: int, label: str) -> Any:
        items = Items(found, register)
        if not isinstance(found, (list, tuple)):
            register = self.add(None, label, Reach("apply", register, tuple))
        if not isinstance(found, tuple):
            self.holders.append(items)
        places = [
            (each, f"{label}[{index}]", Reach("index", register, index)) for index, each in enumerate(items.before)
        ]
        if isinstance(found, set) or isinstance(found, tuple) and not (type(found) is tuple or hasattr(found, "_make")):
            for place in places:
                self._fixed(*place)
            return found
        seen = [self.visit(*place) for place in places]
        changed = [index for index, each in enumerate(items.before) if seen[index] is not each]
        if isinstance(found, tuple):
            return getattr(found, "_make", tuple)(seen) if changed else found
        for index in changed:
            items.substitute(index, seen[index])
        return found

    def _attributes(self, found: Any, register: int, label: str) -> None:
        mapping = found.__dict__
        if mapping is found:
            return
        known = frozenset(mapping)
        has_no_new = functools.partial(self.names.relevance.has_no_new, len(self.rows), known)
        own = self.add(mapping, label, Reach("attribute", register, "__dict__"), "resized", has_no_new, len(known))
        self._namespace(found, Fields(mapping, own, holders.read_items, holders.put_item), own, f"{label}.")

    def _namespace(self, owner: Any, fields: Fields, register: int, prefix: str) -> None:
        self.holders.append(fields)
        self.names.enter(owner, Namespace(fields, register, "item", prefix))

    def _follow(self, namespace: Namespace, name: str) -> None:
        self._field(namespace.fields, name, f"{namespace.prefix}{name}", Reach(namespace.how, namespace.register, name))

    def _field(self, fields: Fields, key: Any, label: str, reach: Reach) -> None:
        stand_in = self.visit(fields.before[key], label, reach)
        if stand_in is not fields.before[key]:
            fields.substitute(key, stand_in)


def _entries_of(mapping: OrderedDict[Any, Any]) -> list[Any]:
    return [each for entry in OrderedDict.items(mapping) for each in entry]


def _value_of_variable(variable: contextvars.ContextVar[Any]) -> Any:
    return variable.get(None)
