"""`graphc.scan`, which imports torch only when it is called."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

Carry = TypeVar("Carry")


def scan(
    body: Callable[[Carry, Any], tuple[Carry, Any]],
    carry: Carry,
    xs: Any = None,
    *,
    length: int | Tensor | None = None,
    max_length: int | None = None,
    reverse: bool = False,
) -> tuple[Carry, Any]:
    """Runs `carry, y = body(carry, x)` for each row `x` of `xs`. Gives the last carry, and the `y`s stacked.

    Under `graphc.compile` the body is traced and compiled once, however many rounds there are.
    Anywhere else this is a plain loop with the same results.

    Args:
        body: It may use any tensors and modules, and must not change them or any Python object.
        carry: A tensor, `None`, or tuples, lists and dictionaries of these, as `xs` and each `y` are.
            It keeps its structure, shapes and types from round to round.
        xs: Its tensors have one row for each round.
        length: How many rounds run. A number is needed only without `xs`. A tensor of one integer may
            differ from call to call: the rounds after it are skipped, and their `y`s are zeros.
        max_length: The most that a `length` tensor may be. It is needed only without `xs`.
        reverse: Whether to go from the last row to the first. Each `y` stays in the row of its `x`.
    """
    from graphc._compile.scans import run

    return run(body, carry, xs, length, max_length, reverse)
