"""The attributes and globals that the step's code has named so far, and those that wait to be."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from graphc._compile.world.holders import Fields

#: What these hold is called by the module's own name: `net.fc.weight`.
MEMBERS = ("_parameters", "_buffers", "_modules")
_PYTHONS_OWN = frozenset(
    f"__{name}__"
    for name in "annotations builtins dataclass_fields dict doc file loader module name spec weakref".split()
)


class Namespace(NamedTuple):
    fields: Fields
    #: The register that a name is looked up in, and whether as an "item" or an "attribute".
    register: int
    how: str
    #: What goes before a name in its label. Globals have nothing.
    prefix: str


class Relevance:
    """Which attributes would matter if an object came to have them. Guards keep this, and no more of the walk."""

    def __init__(self) -> None:
        self.names = {*MEMBERS, "__wrapped__"}
        #: The registers of the namespaces that are read whole, or `None` for all.
        self.whole: set[int | None] = set()

    def has_no_new(self, register: int, known: frozenset[str], mapping: dict[str, Any]) -> bool:
        new = mapping.keys() - known
        return not new or (self.whole.isdisjoint([register, None]) and self.names.isdisjoint(new))


class Names:
    def __init__(self, follow: Callable[[Namespace, str], None]) -> None:
        self._follow, self.relevance = follow, Relevance()
        self._waiting: dict[str, list[Namespace]] = {}
        #: By the `id` of the object that has it.
        self._namespaces: dict[int, Namespace] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.relevance.names

    def knows(self, owner: Any) -> bool:
        return id(owner) in self._namespaces

    def enter(self, owner: Any, namespace: Namespace) -> None:
        self._namespaces.setdefault(id(owner), namespace)
        is_whole = None in self.relevance.whole and namespace.prefix
        for name in namespace.fields.before:
            if name in _PYTHONS_OWN:
                continue
            if is_whole or name in self:
                self._follow(namespace, name)
            else:
                self._waiting.setdefault(name, []).append(namespace)

    def mention(self, names: Iterable[str]) -> None:
        """Follows the attributes and globals with these names, now and from now on."""
        for name in names:
            if name not in self:
                self.relevance.names.add(name)
                for namespace in self._waiting.pop(name, ()):
                    self._follow(namespace, name)

    def mention_on(self, owner: Any, names: Iterable[str] | None = None) -> None:
        """Follows some attributes of one object only, or all of them."""
        namespace = self._namespaces.get(id(owner))
        if namespace is None or namespace.register in self.relevance.whole:
            return
        if names is None:
            self.relevance.whole.add(namespace.register)
        for name in namespace.fields.before if names is None else names:
            waiting = self._waiting.get(name, [])
            if any(each is namespace for each in waiting):
                waiting[:] = [each for each in waiting if each is not namespace]
                self._follow(namespace, name)

    def mention_all_attributes(self) -> None:
        """For code that takes the whole `__dict__` of an object that is not known."""
        self.relevance.whole.add(None)
        self.mention([name for name, waiting in self._waiting.items() if any(each.prefix for each in waiting)])
