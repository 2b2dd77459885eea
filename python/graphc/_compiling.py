"""`graphc.compile`, which imports torch only when it is called."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from graphc import _torch

if TYPE_CHECKING:
    from graphc._compile.function import Compiled

P = ParamSpec("P")
R = TypeVar("R")


@overload
def compile(
    function: Callable[P, R],
    /,
    *,
    budget: int | str | None = None,
    threads: int | None = None,
    keep_grads: bool = False,
    winograd: bool = True,
) -> Compiled[P, R]: ...
@overload
def compile(
    *, budget: int | str | None = None, threads: int | None = None, keep_grads: bool = False, winograd: bool = True
) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def compile(
    function: Any = None, /, *, budget: int | str | None = None, threads: int | None = None, keep_grads: bool = False, winograd: bool = True
) -> Any:
    """Runs a whole PyTorch step, with its backward passes and its optimizers, as one planned program.

    A call gives what the function itself would, or raises `graphc.Error` and changes nothing.

    Args:
        function: The step. It may use any modules, optimizers and tensors on the CPU.
        budget: A cap on the step's working memory, in bytes or as in `"512MiB"`. Values are
            computed again to meet it.
        threads: The most threads that it runs on. The default is `torch.get_num_threads()`.
        keep_grads: Whether `.grad` can be read after a step that has zeroed, filled and applied
            it. That keeps every gradient alive at once.
        winograd: Whether 3 x 3 convolutions may use Winograd's method, which is faster and rounds a
            few times as much.
    """
    _torch.require("`graphc.compile`", _torch.NEWEST)
    from graphc._compile.function import Compiled

    if function is None:
        return lambda function: Compiled(function, budget, threads, keep_grads, winograd)
    return Compiled(function, budget, threads, keep_grads, winograd)
