"""Finds the syntax at a place in the user's source."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import warnings
from collections.abc import Iterator
from types import FrameType

import torch

from graphc import _frames
from graphc._check.stacks import Place
from graphc._frames import Position

Scope = ast.Module | ast.FunctionDef | ast.AsyncFunctionDef
_AUTOGRAD = tuple(os.path.join(os.path.dirname(torch.__file__), part) for part in ("_tensor", "autograd", "overrides"))


def position(node: ast.AST) -> Position:
    assert isinstance(node, ast.expr | ast.stmt | ast.keyword)
    return Position(node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or 0)


class File:
    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(text)
        except (SyntaxError, ValueError):
            # A notebook's cell may hold magics.
            self.tree = ast.Module([], [])
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}
        self._by_end: dict[tuple[int, int], list[ast.expr | ast.stmt]] = {}
        for node in self.parents:
            if isinstance(node, ast.expr | ast.stmt) and not isinstance(node, ast.Expr):
                self._by_end.setdefault(position(node)[2:], []).append(node)

    def node(self, at: Position) -> ast.expr | ast.stmt | None:
        ending = self._by_end.get(at[2:], [])
        exact = [node for node in ending if position(node) == at]
        # Python starts a method call that is on a line of its own at the method's name.
        methods = [node for node in ending if isinstance(node, ast.Call) and node.func.end_lineno == at.line]
        return next(iter(exact + methods), None)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Itself first."""
        yield node
        while node in self.parents:
            node = self.parents[node]
            yield node

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(outer for outer in self.ancestors(node) if isinstance(outer, ast.stmt))

    def scope(self, node: ast.AST) -> Scope:
        return next(outer for outer in self.ancestors(node) if isinstance(outer, Scope))

    def block(self, statement: ast.stmt) -> list[ast.stmt]:
        fields = (value for _, value in ast.iter_fields(self.parents[statement]))
        return next(value for value in fields if isinstance(value, list) and statement in value)

    def loops(self, node: ast.AST) -> list[ast.For | ast.While]:
        """Those of its own function, innermost first."""
        scope = self.scope(node)
        around = [outer for outer in self.ancestors(node) if isinstance(outer, ast.For | ast.While)]
        return [loop for loop in around if self.scope(loop) is scope and loop is not node]

    def text(self, node: ast.AST) -> str:
        return ast.get_source_segment("\n".join(self.lines), node) or ast.unparse(node)


@functools.lru_cache(maxsize=64)
def _parse(text: str) -> File:
    return File(text)


def read(file: str) -> str:
    return "".join(linecache.getlines(file))


class Files(dict[str, File]):
    def __missing__(self, file: str) -> File:
        return self.setdefault(file, _parse(read(file)))

    def at(self, place: Place) -> tuple[File, ast.expr | ast.stmt | None]:
        return self[place.file], self[place.file].node(place.position)

    def receiver(self, place: Place) -> Place:
        """Where the result of the call at `place` ends up, after every `return` that hands it on."""
        while place.caller is not None:
            file, node = self.at(place)
            if node is None or not isinstance(file.parents[node], ast.Return | ast.Lambda):
                break
            place = place.caller
        return place

    def name(self, place: Place) -> str | None:
        """What the result of the call at `place` is assigned to."""
        file, node = self.at(self.receiver(place))
        match node, file.parents.get(node) if node else None:
            case ast.AugAssign(target=target), _:
                pass
            case ast.Subscript(value=target, ctx=ast.Store()), _:
                pass
            case _, ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
                pass
            case _:
                return None
        return ast.unparse(target) if isinstance(target, ast.Name | ast.Attribute) else None

    def store(self, field: str, places: list[Place]) -> tuple[Place, ast.expr, str] | None:
        """In the functions at `places`: what is put into an attribute or a list called `field`, and its name there."""
        for place in places:
            file, node = self.at(place)
            if node is None:
                continue
            stores: list[tuple[ast.expr, ast.expr]] = []
            for other in ast.walk(file.scope(node)):
                match other:
                    case ast.Assign(targets=[ast.Attribute(attr=name) as target], value=value) if name == field:
                        stores.append((value, target))
                    case ast.Call(func=ast.Attribute(attr="append", value=target), args=[value]) if field in (
                        getattr(target, "attr", None),
                        getattr(target, "id", None),
                        getattr(getattr(target, "slice", None), "value", None),
                    ):
                        stores.append((value, target))
            later = [
                (value, target)
                for value, target in stores
                if position(value).last_line >= place.position.line and file.scope(value) is file.scope(node)
            ]
            if later:
                value, target = min(later, key=lambda store: store[0].lineno)
                return place, value, ast.unparse(target)
        return None


def is_plumbing(file: str) -> bool:
    """Whether it only stands between a call of `backward` or `grad` and the engine."""
    return file.startswith((_frames.OWN, *_AUTOGRAD))


def catches(frame: FrameType) -> bool:
    """Whether the frame is within a `try` that swallows a `RuntimeError`."""
    file = _parse(read(frame.f_code.co_filename))
    node = file.node(_frames.position(frame.f_code, frame.f_lasti))
    tries = [outer for outer in file.ancestors(node) if isinstance(outer, ast.Try)] if node else []
    return any(
        (
            handler.type is None
            or "RuntimeError" in ast.unparse(handler.type)
            or ast.unparse(handler.type) == "Exception"
        )
        and not any(isinstance(inner, ast.Raise) for inner in ast.walk(handler))
        for attempt in tries
        for handler in attempt.handlers
    )
