"""The tensors of the program that is being recorded. They are values: none ever changes."""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from graphc import _native
from graphc._compile.frames import Line
from graphc._errors import Unsupported

if TYPE_CHECKING:
    from graphc._compile.autograd.leaves import Leaf, Node

TORCH_TYPES = {"f32": torch.float32, "f64": torch.float64, "i64": torch.int64, "bool": torch.bool}
_NAMES = {dtype: name for name, dtype in TORCH_TYPES.items()}
NARROW_INTEGERS = (torch.int32, torch.int16, torch.int8, torch.uint8)
_WITHOUT_HISTORY = frozenset(
    ["detach", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "upstream_gradient", "grad_of"]
)


def stored_as(dtype: torch.dtype) -> torch.dtype:
    """The type in which graphc computes with elements of this one."""
    if dtype in _NAMES:
        return dtype
    if dtype in NARROW_INTEGERS:
        return torch.int64
    cure = "; convert it with `.float()`" if dtype.is_floating_point else ""
    raise Unsupported(f"graphc has no `{dtype}`{cure}")


class Value:
    __slots__ = ("dtype", "hooked", "is_declared", "is_gradient", "leaf", "order", "shape", "sources", "word")

    def __init__(self, word: _native.Word, dtype: torch.dtype, shape: Sequence[int], order: int) -> None:
        self.word, self.dtype, self.shape, self.order = word, dtype, tuple(shape), order
        #: The values with a history that it was computed from.
        self.sources: tuple[Value, ...] = ()
        #: Where a pass that reaches it ends.
        self.leaf: Leaf | None = None
        self.hooked: Node | None = None
        #: A gradient may depend on less than its `sources`.
        self.is_gradient = False
        #: Its word means whatever the variable holds when it is used, so it must not be kept.
        self.is_declared = False

    @property
    def has_history(self) -> bool:
        return bool(self.sources) or self.leaf is not None


class Recorder:
    """Drives the builder, and keeps the histories that Python code can ask about."""

    def __init__(self) -> None:
        self.recording = _native.Recording()
        self.count = 0
        self._place: tuple[Line, str | None] | None = None
        self._files: set[str] = set()
        self._names: set[str] = set()

    def at(self, line: Line, module: str | None) -> None:
        if (line, module) != self._place:
            self._place = (line, module)
            self._files.add(line.file)
            self.recording.at(*line, module)

    def sources(self) -> list[tuple[str, str]]:
        return [(file, "".join(linecache.getlines(file))) for file in self._files]

    def name(self, label: str) -> str:
        """A name that `.gir` can spell and nothing else has: `net.layers[0]` gives `net.layers.0`."""
        words = "".join(c if c.isascii() and (c.isalnum() or c == "_") else " " for c in label).split()
        stem = ".".join(words) or "tensor"
        if stem[0].isdigit() or stem.lower() in ("inf", "nan", "true", "false", "none", *TORCH_TYPES):
            stem = f"_{stem}"
        name, number = stem, 1
        while name in self._names:
            number += 1
            name = f"{stem}_{number}"
        self._names.add(name)
        return name

    def declare(
        self, name: str, dtype: torch.dtype, shape: Sequence[int], *, is_param: bool = False, has_history: bool = False
    ) -> Value:
        dtype = stored_as(dtype)
        word = self.recording.declare(name, is_param, _NAMES[dtype], list(shape), is_param or has_history)
        value = Value(word, dtype, shape, self.count)
        value.is_declared = True
        return value

    def call_all(self, name: str, *args: Any, **kwargs: Any) -> list[Value]:
        sources: list[Value] = []
        words = [_word(arg, sources) for arg in args]
        results = self.recording.call(name, words, {key: _word(arg, sources) for key, arg in kwargs.items()})
        values = []
        for word, dtype, shape in results:
            self.count += 1
            values.append(Value(word, TORCH_TYPES[dtype], shape, self.count))
            if sources and dtype[0] == "f" and name not in _WITHOUT_HISTORY:
                values[-1].sources = tuple(sources)
        return values

    def call(self, name: str, *args: Any, **kwargs: Any) -> Value:
        return self.call_all(name, *args, **kwargs)[0]

    def detached(self, value: Value) -> Value:
        return self.call("detach", value) if value.has_history else value

    def lasting(self, value: Value) -> Value:
        """The value as it is now, whatever is later assigned to its variable."""
        return self.call("clone", value) if value.is_declared else value

    def cast(self, value: Value, dtype: torch.dtype) -> Value:
        return value if value.dtype == stored_as(dtype) else self.call("to", value, dtype)

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        return value if value.shape == tuple(shape) else self.call("reshape", value, list(shape))

    def grafted(self, value: Value, history: Value) -> Value:
        """The elements of `value`, with gradients that go to `history`."""
        upstream = self.call("upstream_gradient", value)
        return self.call("with_gradient", value, upstream, [history], [upstream])


def _word(arg: Any, sources: list[Value]) -> Any:
    if type(arg) is Value:
        if arg.sources or arg.leaf is not None:
            sources.append(arg)
        return arg.word
    if isinstance(arg, (list, tuple)):
        return [_word(item, sources) for item in arg]
    if isinstance(arg, torch.dtype):
        return _native.Word.dtype(_NAMES[stored_as(arg)])
    return arg
