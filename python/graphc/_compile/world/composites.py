"""The walk through objects that hold others: containers, instances, classes and functions."""

from __future__ import annotations

import functools
import threading
import types
from collections import OrderedDict, deque
from typing import TYPE_CHECKING, Any

import torch

from graphc._compile import frames
from graphc._compile.world import holders, kinds
from graphc._compile.world.holders import Entries, Fields, Items
from graphc._compile.world.names import MEMBERS, Namespace
from graphc._compile.world.registers import Reach

if TYPE_CHECKING:
    from graphc._compile.world.walk import World

#: The label of the keyword arguments, each of which goes by its own name.
KEYWORDS = "**"


def instance(world: World, found: Any, label: str, reach: Reach) -> Any:
    """Gives what the step should see in its place: a tuple is made anew to hold a stand-in."""
    cls, stand_in = type(found), found
    if issubclass(cls, dict):
        register = _dictionary(world, found, label, reach)
    elif issubclass(cls, (list, tuple, deque, set)):
        register = world.add(found, label, reach, "sized", cls, len(found))
        stand_in = _items(world, found, register, label)
    else:
        register = world.add(found, label, reach, "instance", cls)
    if cls in (dict, list, tuple, set) or cls.__module__ == "collections" and issubclass(cls, (dict, deque)):
        return stand_in
    classes(world, cls)
    if cls.__dictoffset__ or issubclass(cls, threading.local):
        attributes(world, found, register, label)
    if slots := kinds.slots(cls):
        fields = _fields(world, found, register, slots)
        world.names.enter(found, Namespace(fields, register, "attribute", f"{label}."))
    return stand_in


def attributes(world: World, found: Any, register: int, label: str) -> None:
    mapping = found.__dict__
    if mapping is found:
        return
    has_no_new = functools.partial(world.names.relevance.has_no_new, len(world.rows), frozenset(mapping))
    own = world.add(mapping, label, Reach("attribute", register, "__dict__"), "resized", has_no_new, len(mapping))
    _namespace(world, found, Fields(mapping, own, holders.read_items, holders.put_item), own, f"{label}.")


def global_names(world: World, namespace: dict[str, Any]) -> None:
    if not world.names.knows(namespace):
        register = world.constant(namespace)
        _namespace(world, namespace, Fields(namespace, register, dict, holders.put_item), register, "")


def classes(world: World, found: type) -> None:
    for cls in found.__mro__:
        if not world.names.knows(cls) and not frames.is_trusted_module(cls.__module__):
            fields = Fields(cls, world.constant(cls), lambda cls: dict(vars(cls)), holders.put_attribute)
            _namespace(world, cls, fields, world.constant(vars(cls)), f"{cls.__name__}.")


def function(world: World, found: types.FunctionType, label: str, reach: Reach) -> None:
    code = found.__code__
    may_be_remade = "<" in code.co_qualname
    register = world.add(found, label, reach, *(("type", type(found)) if may_be_remade else ("is", found)))
    world.add(code, label, Reach("attribute", register, "__code__"), "is", code)
    if found.__closure__:
        cells = world.add(found.__closure__, label, Reach("attribute", register, "__closure__"))
        for index, (name, cell) in enumerate(zip(code.co_freevars, found.__closure__)):
            world.visit(cell, name, Reach("index", cells, index))
    if frames.is_trusted(code.co_filename):
        return
    # A network must be known by its own name before an optimizer leads to its parameters.
    if networks := [name for name in code.co_names if issubclass(type(found.__globals__.get(name)), torch.nn.Module)]:
        global_names(world, found.__globals__)
        world.names.mention_on(found.__globals__, networks)
    fields = _fields(world, found, register, ["__defaults__", "__kwdefaults__"])
    for name, defaults in fields.before.items():
        values = defaults.values() if isinstance(defaults, dict) else defaults or ()
        if (values and may_be_remade) or not all(each is None or kinds.is_plain(type(each)) for each in values):
            world.field(fields, name, f"{label}.{name}", Reach("attribute", register, name))
    if vars(found):
        attributes(world, found, register, label)


def cell(world: World, found: types.CellType, label: str, reach: Reach) -> None:
    register = world.add(found, label, reach)
    fields = _fields(world, found, register, ["cell_contents"])
    world.field(fields, "cell_contents", label, Reach("attribute", register, "cell_contents"))


def _fields(world: World, found: Any, register: int, names: list[str]) -> Fields:
    fields = Fields(found, register, holders.read_attributes(names), holders.put_attribute)
    world.holders.append(fields)
    return fields


def _namespace(world: World, owner: Any, fields: Fields, register: int, prefix: str) -> None:
    world.holders.append(fields)
    world.names.enter(owner, Namespace(fields, register, "item", prefix))


def _dictionary(world: World, found: dict[Any, Any], label: str, reach: Reach) -> int:
    is_by_name = type(found) is dict and bool(found) and all(type(key) is str for key in found)
    if is_by_name:
        register = entries = world.add(found, label, reach, "keys", tuple(found))
    else:
        register = entries = world.add(found, label, reach, "sized", type(found), len(found))
    fields = Entries(found, register)
    world.holders.append(fields)
    if fields.before and not is_by_name:
        is_ordered = isinstance(found, OrderedDict)
        entries = world.add(
            None, label, Reach("apply", register, _entries_of) if is_ordered else Reach("entries", register)
        )
    owner, _, member = label.rpartition(".")
    for index, key in enumerate(fields.before):
        if not is_by_name:
            world.fixed(key, f"a key of {label}", Reach("index", entries, 2 * index))
        shown = repr(key) if type(key) in (str, int) else world.label_of(key) or index
        own = f"{owner}.{key}" if member in MEMBERS else key if label == KEYWORDS else f"{label}[{shown}]"
        world.field(
            fields, key, own, Reach("item", register, key) if is_by_name else Reach("index", entries, 2 * index + 1)
        )
    return register


def _entries_of(mapping: OrderedDict[Any, Any]) -> list[Any]:
    """Its order may not be that of the `dict` beneath it."""
    return [each for entry in OrderedDict.items(mapping) for each in entry]


def _items(world: World, found: Any, register: int, label: str) -> Any:
    items, is_tuple = Items(found, register), isinstance(found, tuple)
    if not is_tuple:
        world.holders.append(items)
    if not isinstance(found, (list, tuple)):
        register = world.add(None, label, Reach("apply", register, tuple))
    places = [(each, f"{label}[{index}]", Reach("index", register, index)) for index, each in enumerate(items.before)]
    if isinstance(found, set) or (is_tuple and type(found) is not tuple and not hasattr(found, "_make")):
        for place in places:
            world.fixed(*place)
        return found
    seen = [world.visit(*place) for place in places]
    changed = [index for index, each in enumerate(items.before) if seen[index] is not each]
    if is_tuple:
        return getattr(found, "_make", tuple)(seen) if changed else found
    for index in changed:
        items.substitute(index, seen[index])
    return found
