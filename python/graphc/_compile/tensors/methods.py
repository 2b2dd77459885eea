"""What torch does to a tensor without an operator: its history, its gradient, and its elements as Python objects."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function

from graphc._compile import numbers
from graphc._compile.autograd import hooks, leaves, passes
from graphc._compile.tensors import indexing, scalars, scaler, traced
from graphc._compile.tensors.traced import Traced
from graphc._compile.tensors.variables import Slot
from graphc._compile.trace import Trace, outside

#: Each takes the trace, and then the function's arguments.
_HANDLERS: dict[Any, Callable[..., Any]] = {
    torch.autograd.backward: passes.backward,
    torch.autograd.grad: passes.grad,
    Tensor.register_hook: hooks.register,
    Tensor.register_post_accumulate_grad_hook: hooks.register_after_accumulating,
    Tensor.retain_grad: hooks.retain_grad,
    Tensor.item: numbers.item,
    torch._amp_foreach_non_finite_check_and_unscale_: scaler.unscale,
    torch._amp_update_scale_: scaler.update_scale,
    Tensor.__getitem__: indexing.get_item,
    Tensor.__setitem__: indexing.set_item,
}
_PROPERTIES: Any = type("_", (), {"__getattr__": lambda _, name: vars(torch._C.TensorBase)[name]})()


class Methods(TorchFunctionMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs, handler = kwargs or {}, _HANDLERS.get(func)
        if handler is not None:
            self._trace.locate()
            return handler(self._trace, *args, **kwargs)
        # Tensor's own methods call C's, which would come back here as the same function.
        if type(func) is FunctionType and func.__module__ != "torch._tensor":
            with self:
                return redispatch_function(func, types, args, kwargs)
        return scalars.call(self._trace, func, args, kwargs)


def _handles(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        _HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


@_handles(Tensor.backward)
def _backward(trace: Trace, x: Tensor, gradient: Any = None, *args: Any, **kwargs: Any) -> None:
    passes.backward(trace, x, gradient, *args, **kwargs)


@_handles(_PROPERTIES.requires_grad.__get__)
def _requires_grad(trace: Trace, x: Tensor) -> bool:
    if type(x) is not Traced and id(x) not in trace.variables:
        return x.requires_grad
    return traced.place_of(trace, x).requires_grad


@_handles(_PROPERTIES.requires_grad.__set__, Tensor.requires_grad_)
def _set_requires_grad(trace: Trace, x: Tensor, requires_grad: bool = True) -> Tensor:
    if requires_grad and not x.is_floating_point():
        raise RuntimeError("only tensors of floating point dtype can require gradients")
    place = leaves.set_requires_grad(trace, traced.place_of(trace, x), requires_grad)
    if type(x) is Traced:
        x._graphc_place = place
    return x


@_handles(_PROPERTIES.is_leaf.__get__)
def _is_leaf(trace: Trace, x: Tensor) -> bool:
    place = traced.place_of(trace, x)
    return not place.requires_grad or (place.leaf is not None and place.leaf.is_true_leaf)


@_handles(_PROPERTIES.grad_fn.__get__)
def _grad_fn(trace: Trace, x: Tensor) -> Any:
    return None if _is_leaf(trace, x) else hooks.GradFn(trace, traced.read(trace, x))


@_handles(_PROPERTIES.grad.__get__, _PROPERTIES._grad.__get__)
def _grad(trace: Trace, x: Tensor) -> Tensor | None:
    leaf = leaves.owner_of_grad(trace, traced.place_of(trace, x))
    return None if leaf is None else leaf.gradient.get()


@_handles(*[getattr(each, how) for each in (_PROPERTIES.grad, _PROPERTIES._grad) for how in ("__set__", "__delete__")])
def _set_grad(trace: Trace, x: Tensor, gradient: Tensor | None = None) -> None:
    if gradient is not None and (gradient.shape, gradient.dtype) != (x.shape, x.dtype):
        raise RuntimeError("the assigned grad must have the shape and the dtype of its tensor")
    leaf = leaves.owner_of_grad(trace, traced.place_of(trace, x))
    if leaf is not None:
        leaf.gradient.set(gradient)
    elif gradient is not None:
        trace.refuse("`.grad` is set on a tensor that does not require grad", "call `requires_grad_()` on it first")


@_handles(_PROPERTIES.data.__get__)
def _data(trace: Trace, x: Tensor) -> Tensor:
    place = traced.place_of(trace, x).detached()
    place.is_data = True
    return traced.at(trace, place, traced.form_of(x))


@_handles(_PROPERTIES.data.__set__)
def _set_data(trace: Trace, x: Tensor, new: Tensor) -> None:
    place, source = traced.place_of(trace, x), traced.place_of(trace, new)
    if (new.shape, new.dtype) != (x.shape, x.dtype) or place.parent is not None:
        trace.refuse("`.data` is given another shape or type, or is set on a view", "bind a new tensor to the name")
    if source.storage is place.storage and source.parent is None:
        return
    if isinstance(source.storage, Slot) and isinstance(place.storage, Slot) and source.storage.is_param:
        trace.refuse("setting `.data` would make two parameters share their memory", "use `.data.copy_(...)`")
    value = trace.recorder.lasting(source.read())
    trace.overwrite(place, False)
    leaves.release_aliases(trace, place)
    place.write(value, False)


@_handles(Tensor.__float__)
def _float(trace: Trace, x: Tensor) -> float:
    return float(numbers.item(trace, x))


@_handles(Tensor.__int__)
def _int(trace: Trace, x: Tensor) -> int:
    return int(numbers.item(trace, x))


@_handles(Tensor.tolist)
def _tolist(trace: Trace, x: Tensor) -> Any:
    return numbers.item(trace, x) if x.dim() == 0 else [_tolist(trace, row) for row in x.unbind()]


def _elements(trace: Trace, x: Tensor, how: str) -> Tensor:
    trace.world.only_once(f"it {how}, which needs the elements while the step is traced")
    found = trace.peek(traced.read(trace, x))
    with outside():
        return found.to(x.dtype)


@_handles(Tensor.numpy, Tensor.__array__)
def _numpy(trace: Trace, x: Tensor, dtype: Any = None, **_: Any) -> Any:
    found = _elements(trace, x, "converts a tensor to NumPy")
    with outside():
        array = found.numpy()
    # A write to it would have to reach the tensor.
    trace.world.frozen_arrays.append((array, array.tobytes()))
    return array if dtype is None else array.astype(dtype, copy=False)


@_handles(Tensor.__repr__)
def _repr(trace: Trace, x: Tensor, **_: Any) -> str:
    found = _elements(trace, x, "prints a tensor")
    with outside():
        return repr(found)


@_handles(Tensor.__format__)
def _format(trace: Trace, x: Tensor, spec: str) -> str:
    found = _elements(trace, x, "prints a tensor")
    with outside():
        return format(found, spec)


@_handles(Tensor.__deepcopy__)
def _deepcopy(trace: Trace, x: Tensor, memo: Any) -> Tensor:
    return _set_requires_grad(trace, x.detach().clone(), _requires_grad(trace, x))


@_handles(Tensor.data_ptr, Tensor.untyped_storage, Tensor.storage, Tensor.__dlpack__, Tensor.__reduce_ex__)
@_handles(Tensor.apply_, Tensor.map_, Tensor.share_memory_, Tensor.as_subclass)
def _memory(trace: Trace, *_: Any, **__: Any) -> None:
    trace.refuse(
        "the step saves a tensor or uses its memory directly, and a traced tensor has none",
        "return the tensor, and do that outside the compiled function",
    )
