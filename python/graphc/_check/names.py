"""Finds what the script calls its tensors and optimizers, by searching the variables of its frames."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

from graphc._check.graph import Graph
from graphc._check.log import Log
from graphc._check.values import Holder, Leaf, Optimizer, tick

_MAX_OBJECTS = 50_000
_MAX_DEPTH = 5
# Of a long list, only both ends are searched.
_HEAD, _TAIL = 64, 8
# A deque that holds fewer than this is a window, and keeps little alive.
_WINDOW = 1000
_OPAQUE = (type, ModuleType, FunctionType, MethodType, str, bytes, int, float, type(None))
_BY_INDEX = (nn.Sequential, nn.ModuleList, nn.ParameterList)
_CONTAINERS = (*_BY_INDEX, nn.ModuleDict, nn.ParameterDict)
_MODULE_FIELDS = frozenset(vars(nn.Module()))


class _Found(NamedTuple):
    subject: Any
    path: str
    depth: int = 0
    container: tuple[str, int] | None = None
    """The longest list or dict that the path ends in items of."""
    in_module: bool = False
    library_module: int | None = None


class Names:
    def __init__(self, log: Log, graph: Graph) -> None:
        self._log, self._graph = log, graph
        self._wholes: dict[int, int] = {}
        """The library's model that each parameter of the current search is part of, by `id`."""

    def search(self, notes_holders: bool = True, variables: Mapping[str, Any] | None = None) -> None:
        """Breadth first, so that the shortest name wins. `variables` stand in for frames that have ended."""
        log, stacks = self._log, self._log.stacks
        frames = [frame for frame in stacks.frames() if stacks.is_users(frame.f_code.co_filename)]
        scopes = [frame.f_locals for frame in frames] + [frame.f_globals for frame in frames] + [variables or {}]
        unique = {id(scope): scope for scope in scopes}.values()
        # IPython keeps earlier results under names that start with `_`, and in `Out`.
        named = [item for scope in unique for item in list(scope.items()) if item[0][:1].isalpha()]
        waiting = deque(_Found(subject, name) for name, subject in named if name != "Out")
        stack, time = stacks.here(), tick()
        seen: set[int] = set()
        self._wholes = {}
        ranks: dict[Leaf, int] = {}
        optimizers: dict[Optimizer | None, list[_Found]] = {}
        with torch._C.DisableTorchFunction():
            while waiting and len(seen) < _MAX_OBJECTS:
                found = waiting.popleft()
                # `isinstance` would wake a lazy proxy.
                kind = type(found.subject)
                if issubclass(kind, torch.Tensor):
                    self._name_leaf(found, ranks, notes_holders)
                    if (value := self._graph.known(found.subject)) is not None and notes_holders:
                        log.holders.append(Holder(value, found.path, found.container, stack, time))
                    if (value := value or log.constants.get(found.subject)) is not None:
                        value.name = value.name or found.path
                elif issubclass(kind, torch.optim.Optimizer):
                    optimizers.setdefault(self._log.optimizers.get(found.subject), []).append(found)
                elif not issubclass(kind, _OPAQUE) and id(found.subject) not in seen:
                    seen.add(id(found.subject))
                    waiting.extend(self._within(found))
        for leaf in ranks if notes_holders else ():
            leaf.library_module = self._wholes.get(id(leaf.tensor()), leaf.library_module)
        arguments = {name for frame in frames for name in frame.f_code.co_varnames[: frame.f_code.co_argcount]}
        for optimizer, names in optimizers.items():
            if optimizer is not None and optimizer.name is None and (notes_holders or optimizer.steps):
                # An argument or a loop's variable may stand for several optimizers in turn.
                is_listed = any(found.container and found.depth == 1 for found in names)
                fitting = [found for found in names if found.container or not is_listed]
                optimizer.name = min(fitting, key=lambda found: found.path in arguments).path

    def _name_leaf(self, found: _Found, ranks: dict[Leaf, int], is_training: bool) -> None:
        # A loop's variable still holds the last parameter, and is a poor name for it.
        leaf, rank = self._log.leaves.get(found.subject), 2 if found.in_module else found.container is not None
        if leaf is not None and rank > ranks.get(leaf, -1) and (self._log.is_on or leaf.name is None):
            leaf.name, ranks[leaf] = found.path, rank
            leaf.library_module = found.library_module if is_training else None

    def _within(self, found: _Found) -> Iterator[_Found]:
        subject, path, kind = found.subject, found.path, type(found.subject)
        if issubclass(kind, nn.Module):
            yield from self._within_module(found)
        elif found.depth >= _MAX_DEPTH:
            return
        elif issubclass(kind, list | tuple | deque | dict):
            yield from self._items(found)
        else:
            for name, item in _fields(subject):
                yield _Found(item, f"{path}.{name}", found.depth + 1)

    def _within_module(self, found: _Found) -> Iterator[_Found]:
        module, path, library = found.subject, found.path, found.library_module
        if self._is_users(module):
            library = None
        elif library is None and type(module) not in _CONTAINERS:
            library = id(module)
            # Its layers may be found by other names too, as in `Sequential(*resnet.children())`.
            if module._modules and not any(map(self._is_users, module.modules())):
                self._wholes |= {id(param): library for param in module.parameters() if id(param) not in self._wholes}
        fields = vars(module)
        self._log.has_hooks |= bool(fields.get("_backward_hooks"))
        for table in "_parameters", "_buffers", "_modules":
            for name, item in list(fields.get(table, {}).items()):
                step = f"[{name}]" if name.isdigit() and isinstance(module, _BY_INDEX) else f".{name}"
                yield _Found(item, path + step, found.depth, None, True, library)
        for name, item in _fields(module):
            if name not in _MODULE_FIELDS:
                yield _Found(item, f"{path}.{name}", found.depth + 1)

    def _is_users(self, module: nn.Module) -> bool:
        file = getattr(sys.modules.get(type(module).__module__), "__file__", None)
        return file is None or self._log.stacks.is_users(file)

    def _items(self, found: _Found) -> Iterator[_Found]:
        subject, path = found.subject, found.path
        # A subclass may compute its items, so they are taken from the plain type.
        plain: Any = next(kind for kind in (list, tuple, deque, dict) if isinstance(subject, kind))
        length = plain.__len__(subject)
        items: Iterable[tuple[Any, Any]]
        if plain is dict:
            items = [*itertools.islice(dict.items(subject), _HEAD)]
            items += [*itertools.islice(reversed(dict.items(subject)), min(_TAIL, length - len(items)))][::-1]
        else:
            indices = [*range(min(length, _HEAD)), *range(max(_HEAD, length - _TAIL), length)]
            items = [(index, plain.__getitem__(subject, index)) for index in indices]
        container = max(found.container or (path, 0), (path, length), key=lambda pair: pair[1])
        is_window = plain is deque and (subject.maxlen or _WINDOW) < _WINDOW
        if items and all(issubclass(type(item), torch.Tensor) for _, item in items):
            self._log.containers[path] = type(subject)
        for key, item in items:
            if type(key) in (int, str) and not issubclass(type(item), _OPAQUE):
                yield _Found(item, f"{path}[{key!r}]", found.depth + 1, None if is_window else container)


def _fields(subject: Any) -> list[tuple[str, Any]]:
    try:
        fields = object.__getattribute__(subject, "__dict__")
    except AttributeError:
        return []
    return [item for item in list(fields.items()) if type(item[0]) is str and not issubclass(type(item[1]), _OPAQUE)]
