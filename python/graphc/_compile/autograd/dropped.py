"""What `.grad` holds after a step that has applied the gradient and freed it."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from graphc._compile.frames import Line
from graphc._errors import Error

aten = torch.ops.aten
CURE = "compile the step with `keep_grads=True`, or read the gradient inside it"


class Dropped(torch.Tensor):
    """It can be zeroed, replaced or added to. Reading it is an error."""

    _why: str
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first = args[0] if args else None
        if type(first) is Dropped:
            if op is aten.add_.Tensor:
                return first
            if op in (aten.detach.default, aten.alias.default, aten._to_copy.default):
                return _like(first.shape, (kwargs or {}).get("dtype") or first.dtype, first._why)
            if op is aten.zero_.default:
                return first._zeroed()
        if op is aten._foreach_zero_.default:
            for each in first or ():
                each.zero_()
            return None
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        raise Error(next(each for each in leaves if type(each) is Dropped).explanation())

    def _zeroed(self) -> torch.Tensor:
        owner = vars(self).get("_owner", lambda: None)()
        if owner is None:
            raise Error(self.explanation())
        owner.grad = torch.zeros_like(owner, requires_grad=False)
        return self

    def explanation(self) -> str:
        return f"{self._why}\nhelp: {CURE}"

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<a gradient that graphc dropped; {CURE}>"

    def _unreadable(self, *_: Any, **__: Any) -> Any:
        raise Error(self.explanation())

    numpy = tolist = data_ptr = __array__ = __reduce_ex__ = _unreadable

    def __deepcopy__(self, memo: Any) -> Dropped:
        return _like(self.shape, self.dtype, self._why)


def _like(shape: torch.Size, dtype: torch.dtype, why: str) -> Dropped:
    dropped: Any = torch.Tensor._make_wrapper_subclass(Dropped, shape, dtype=dtype, device=torch.device("cpu"))
    dropped._why = why
    return dropped


def why_dropped(label: str, line: Line) -> str:
    return f"the gradient of `{label}` was not kept, since a compiled step has already applied it\n{line.quoted()}"


def drop(whys: list[str], *params: torch.Tensor) -> None:
    for why, param in zip(whys, params):
        if type(param.grad) is not Dropped:
            param.grad = _like(param.shape, param.dtype, why)
            vars(param.grad)["_owner"] = weakref.ref(param)
