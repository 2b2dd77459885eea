"""A mistake that graphc found, as data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from graphc._errors import Error


@dataclass(frozen=True)
class Label:
    """Another place that has a part in a mistake."""

    file: str
    line: int
    message: str


@dataclass(frozen=True)
class Edit:
    """New text for the characters `start:end` of one line. The range may take in the line feed."""

    file: str
    line: int
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Help:
    """One way to mend a mistake. Its edits, if it has any, do together what the message says."""

    message: str
    edits: tuple[Edit, ...]


@dataclass(frozen=True)
class Diagnostic:
    """One error or warning. It prints with its source lines."""

    code: str
    severity: Literal["error", "warning"]
    message: str
    file: str
    line: int
    column: int
    labels: tuple[Label, ...]
    notes: tuple[str, ...]
    helps: tuple[Help, ...]
    _text: str = field(repr=False)
    _colored: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def diagnostic_from(fields: dict[str, Any]) -> Diagnostic:
    """From what the extension gives."""
    fields["labels"] = tuple(Label(*label) for label in fields["labels"])
    fields["helps"] = tuple(Help(text, tuple(Edit(*edit) for edit in edits)) for text, edits in fields["helps"])
    fields["notes"] = tuple(fields["notes"])
    return Diagnostic(**fields)


@dataclass
class Report:
    """What `graphc.check` found. It is filled in when watching ends."""

    diagnostics: list[Diagnostic] = field(default_factory=list)
    passes: int = 0
    """How many calls of `backward` and `autograd.grad` were watched."""
    updates: int = 0
    """How many updates of parameters were watched, by an optimizer or by hand."""
    summary: str = ""

    def __str__(self) -> str:
        return "\n\n".join([*map(str, self.diagnostics), self.summary])


class CheckError(Error):
    """The block of a `with graphc.check()` has a mistake."""

    __module__ = "graphc"

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report
