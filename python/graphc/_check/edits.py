"""Spells the checker's edits in Python. One that the source does not plainly allow is left out."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from graphc._check.source import File, Files, position
from graphc._check.stacks import Place, Stack

Splice = tuple[str, int, int, int, str]
"""A file, a line, a range of its bytes, and their new text."""

_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)
_NAMESPACES = re.compile(r"torch|F|self|(torch\.)?nn\.functional")
_UNWRAPPED = re.compile(r".*(detach|item|float|tensor|softmax|sigmoid)", re.IGNORECASE)


class _Unfit(Exception):
    """The source is not of the form that the edit needs."""


def _require(condition: object) -> None:
    if not condition:
        raise _Unfit


class _Site:
    """The syntax at one place, and the splices that change it."""

    def __init__(self, files: Files, place: Place) -> None:
        file, node = files.at(place)
        if node is None:
            raise _Unfit
        self.name, self.place = place.file, place
        self.file: File = file
        self.node, self.statement, self.scope = node, file.statement(node), file.scope(node)

    def replace(self, start: tuple[int, int], end: tuple[int, int], text: str) -> list[Splice]:
        splices = []
        for line in range(start[0], end[0] + 1):
            stop = end[1] if line == end[0] else len(self.file.lines[line - 1].encode()) + 1
            splices.append((self.name, line, *((start[1], stop, text) if line == start[0] else (0, stop, ""))))
        return splices

    def rewrite(self, node: ast.AST, text: str) -> list[Splice]:
        return self.replace(position(node)[:2], position(node)[2:], text)

    def append(self, node: ast.AST, suffix: str) -> list[Splice]:
        _require(isinstance(node, ast.expr) and not isinstance(node, ast.Tuple | ast.List | ast.Dict | ast.Starred))
        start, end = position(node)[:2], position(node)[2:]
        if isinstance(node, _ATOMS):
            return self.replace(end, end, suffix)
        return self.replace(start, start, "(") + self.replace(end, end, ")" + suffix)

    def _indent(self, statement: ast.stmt) -> str:
        """Of a statement that has its lines to itself."""
        at, lines = position(statement), self.file.lines
        indent, rest = lines[at.line - 1].encode()[: at.start], lines[at.last_line - 1].encode()[at.end :]
        _require(not indent.strip() and rest.strip()[:1] in (b"", b"#"))
        return indent.decode()

    def above(self, statement: ast.stmt, code: str) -> list[Splice]:
        text = textwrap.indent(code, self._indent(statement)) + "\n"
        return [(self.name, statement.lineno, 0, 0, text)]

    def below(self, statement: ast.stmt, code: str) -> list[Splice]:
        line = position(statement).last_line
        end = len(self.file.lines[line - 1].encode())
        return [(self.name, line, end, end, "\n" + textwrap.indent(code, self._indent(statement)))]

    def cut(self) -> tuple[list[Splice], str]:
        """Deletes the statement, and gives its text."""
        self._indent(self.statement)
        _require(len(self.file.block(self.statement)) > 1)
        _require(isinstance(self.statement, ast.Expr | ast.Assign | ast.AnnAssign))
        first, _, last, _ = position(self.statement)
        text = textwrap.dedent("\n".join(self.file.lines[first - 1 : last]))
        return self.replace((first, 0), (last, len(self.file.lines[last - 1].encode()) + 1), ""), text

    def knows(self, code: str) -> bool:
        """Whether the variables that `code` starts from exist here."""
        names = {node.id for node in ast.walk(self.scope) if isinstance(node, ast.Name)}
        names |= {node.arg for node in ast.walk(self.scope) if isinstance(node, ast.arg)}
        if isinstance(self.scope, ast.Module):
            names.discard("self")
        for node in ast.walk(self.file.tree):
            if isinstance(node, ast.Name) and self.file.scope(node) is self.file.tree:
                names.add(node.id)
        try:
            return all(node.id in names for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name))
        except SyntaxError:
            return False

    def takes(self, name: str) -> bool:
        """Whether its function has a parameter of this name."""
        return not isinstance(self.scope, ast.Module) and any(arg.arg == name for arg in self.scope.args.args)


class Speller:
    """Each public method is one kind of change, at a stack."""

    def __init__(self, files: Files, stacks: list[Stack], containers: dict[str, type]) -> None:
        self._files, self._stacks, self._containers = files, stacks, containers

    def __call__(self, changes: list[tuple[str, int, tuple[Any, ...]]]) -> list[Splice]:
        """All of one help's changes, or none."""
        try:
            made = [getattr(self, name)(self._stacks[stack], *arguments) for name, stack, arguments in changes]
        except _Unfit:
            return []
        return list(dict.fromkeys(splice for splices in made for splice in splices))

    def _site(self, stack: Stack) -> _Site:
        _require(not stack.in_library)
        return _Site(self._files, stack.place)

    def _innermost(self, stack: Stack, fits: Callable[[_Site], object]) -> _Site:
        for place in stack.place.outwards():
            if self._files.at(place)[1] is not None and fits(site := _Site(self._files, place)):
                return site
        raise _Unfit

    def insert(self, stack: Stack, code: str, is_below: bool) -> list[Splice]:
        site = self._innermost(stack, lambda site: not stack.in_library and site.knows(code))
        return (site.below if is_below else site.above)(site.statement, code)

    def move(self, stack: Stack, line: int, is_below: bool) -> list[Splice]:
        site = self._site(stack)
        for other in site.file.block(site.statement):
            if other.lineno <= line <= position(other).last_line and other is not site.statement:
                removal, code = site.cut()
                return removal + (site.below if is_below else site.above)(other, code)
        raise _Unfit

    def remove(self, stack: Stack) -> list[Splice]:
        return self._site(stack).cut()[0]

    def keyword(self, stack: Stack, name: str, value: str) -> list[Splice]:
        site = _Site(self._files, stack.place)
        call = site.node
        if not isinstance(call, ast.Call) or not site.knows(value):
            raise _Unfit
        # Any further argument by position might be this one.
        most = {"backward": 1, "grad": 3}.get(ast.unparse(call.func).rpartition(".")[2], -1)
        _require(len(call.args) <= most and all(keyword.arg for keyword in call.keywords))
        for keyword in call.keywords:
            if keyword.arg == name:
                return site.rewrite(keyword.value, value)
        given = [position(argument)[2:] for argument in (*call.args, *call.keywords)]
        if given and isinstance([*call.args, *call.keywords][-1], (*_ATOMS, ast.keyword, ast.List, ast.Constant)):
            return site.replace(max(given), max(given), f", {name}={value}")
        close = position(call).last_line, position(call).end - 1
        return site.replace(close, close, f"{', ' if given else ''}{name}={value}")

    def detach(self, stack: Stack, name: str | None) -> list[Splice]:
        def uses(site: _Site) -> list[ast.AST]:
            loads = (node for node in ast.walk(site.node) if isinstance(getattr(node, "ctx", None), ast.Load))
            return [node for node in loads if ast.unparse(node) == name]

        # Where it is a parameter, other passes may come through the same line.
        site = self._innermost(stack, lambda site: name and uses(site) and not site.takes(name))
        return [splice for use in uses(site) for splice in site.append(use, ".detach()")]

    def squeeze(self, stack: Stack, index: int) -> list[Splice]:
        site = self._site(stack)
        match site.node:
            case ast.Call(args=[left, right, *_]) | ast.BinOp(left=left, right=right):
                return site.append((left, right)[index], ".squeeze(1)")
        raise _Unfit

    def unwrap(self, stack: Stack) -> list[Splice]:
        site = self._site(stack)
        end = position(site.node)[2:]
        match site.node:
            case ast.Attribute(attr="data"):
                return site.replace((end[0], end[1] - len(".data")), end, "")
            case ast.Call(func=ast.Attribute(value=receiver, attr=name) as method) if _UNWRAPPED.fullmatch(
                name
            ) and not _NAMESPACES.fullmatch(ast.unparse(receiver)):
                _, _, line, column = position(method)
                return site.replace((line, column - len(name) - 1), end, "")
            case ast.Call(func=function, args=[inner, *_]) if _UNWRAPPED.fullmatch(ast.unparse(function)):
                _require(not isinstance(inner, ast.List | ast.Tuple))
                is_whole = isinstance(inner, _ATOMS) or isinstance(site.file.parents[site.node], ast.stmt)
                return site.rewrite(site.node, site.file.text(inner) if is_whole else f"({site.file.text(inner)})")
        raise _Unfit

    def rename(self, stack: Stack, name: str) -> list[Splice]:
        site = self._site(stack)
        match site.node:
            case ast.Call(func=ast.Attribute(value=receiver, attr=old) as method, keywords=[]) if (
                ast.unparse(receiver) != "self" and old == "relu"
            ):
                _, _, line, column = position(method)
                return site.replace((line, column - len(old)), (line, column), name)
        raise _Unfit

    def require_grad(self, stack: Stack) -> list[Splice]:
        return self._result(stack, ".requires_grad_()")

    def detach_result(self, stack: Stack, requires_grad: bool) -> list[Splice]:
        return self._result(stack, _detach(requires_grad))

    def _result(self, stack: Stack, suffix: str) -> list[Splice]:
        site = _Site(self._files, self._files.receiver(stack.place))
        _require(self._files.name(site.place))
        return site.append(site.node, suffix)

    def detach_terms(self, stack: Stack) -> list[Splice]:
        site = self._site(stack)
        return site.append(site.node.value if isinstance(site.node, ast.AugAssign) else site.node, ".detach()")

    def detach_stored(self, stack: Stack) -> list[Splice]:
        site = self._site(stack)
        return site.append(site.node, ".detach()")

    def detach_after(self, stack: Stack, path: str, stored: int | None, requires_grad: bool) -> list[Splice]:
        kind, detach = self._containers.get(path), _detach(requires_grad)
        forms: dict[type | None, str] = {
            None: "{0}{1}",
            list: "[t{1} for t in {0}]",
            tuple: "tuple(t{1} for t in {0})",
            dict: "{{key: t{1} for key, t in {0}.items()}}",
        }
        _require(kind in forms and not any(other.startswith(path + "[") for other in self._containers))
        if stack.in_library:
            _require(stored is not None)
            site = self._site(self._stacks[stored or 0])
            if kind is None:
                return site.append(site.node, detach)
            return site.rewrite(site.node, forms[kind].format(site.file.text(site.node), detach))
        # A new value for a function's own variable would not outlast the call.
        site = self._innermost(stack, lambda site: site.knows(path) and ("." in path or site.file.loops(site.node)))
        block = site.file.block(site.statement)
        exits = (ast.Return, ast.Break, ast.Continue)
        later = block[block.index(site.statement) :]
        last = next((a for a, b in pairwise(later) if any(isinstance(n, exits) for n in ast.walk(b))), later[-1])
        return site.below(last, f"{path} = {forms[kind].format(path, detach)}")

    def move_into_loop(self, stack: Stack, target: int) -> list[Splice]:
        for place in stack.place.outwards():
            # Moving the making of a module would make its parameters anew.
            _require(place.code.co_name != "__init__")
            for other in self._stacks[target].place.outwards():
                if other.code is place.code:
                    site, inside = _Site(self._files, place), _Site(self._files, other)
                    around = site.file.loops(site.node)
                    loops = [loop for loop in inside.file.loops(inside.node) if loop not in around]
                    _require(loops and site.statement in site.file.block(loops[-1]))
                    removal, code = site.cut()
                    return removal + site.above(loops[0].body[0], code)
        raise _Unfit

    def out_of_place(self, stack: Stack) -> list[Splice]:
        site = self._site(stack)
        match site.node:
            case ast.AugAssign(target=ast.Name() | ast.Attribute() as target, op=operator, value=value):
                return site.rewrite(
                    site.node, f"{ast.unparse(target)} = {ast.unparse(ast.BinOp(target, operator, value))}"
                )
            case ast.Call(keywords=[*_, ast.keyword(arg="inplace", value=value)]):
                return site.rewrite(value, "False")
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=old) as method) if old.endswith("_"):
                _, _, line, column = position(method)
                start = position(site.node)[:2]
                binding = site.replace(start, start, f"{name} = ") if isinstance(site.statement, ast.Expr) else []
                return binding + site.replace((line, column - 1), (line, column), "")
        raise _Unfit

    def write_into_copy(self, stack: Stack) -> list[Splice]:
        site = self._site(stack)
        match site.node:
            case ast.Subscript(value=ast.Name(id=name)):
                return site.above(site.statement, f"{name} = {name}.clone()")
        raise _Unfit


def _detach(requires_grad: bool) -> str:
    return ".detach().requires_grad_()" if requires_grad else ".detach()"
