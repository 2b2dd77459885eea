"""Records torch's operators, from below autograd, where `linear` and attention are still whole.

An operator is the first of these that applies: a view, a rule in `operators/`, the operator that it
is the in-place or `out=` form of, its composite kernel, or its entry in `torch._decomp`.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from graphc._compile import frames, numbers
from graphc._compile.operators.table import RULES, Rule
from graphc._compile.tensors import traced, views
from graphc._compile.tensors.forms import result_forms
from graphc._compile.tensors.places import Place, Storage
from graphc._compile.tensors.traced import Form, Traced
from graphc._compile.tensors.variables import variable_of
from graphc._compile.trace import Trace, outside
from graphc._compile.values import NARROW_INTEGERS, Value
from graphc._errors import Error, IndexOutOfRange, Unsupported

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
Handler = Callable[[Trace, Any, tuple[Any, ...], dict[str, Any]], Any]


class Dispatch(TorchDispatchMode):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace, self._is_nested = trace, False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Dynamo is not running, and its wrapper would slow every operator.

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if self._is_nested:
            with self, torch._C._AutoDispatchBelowADInplaceOrView():
                return _handler(op)(self._trace, op, args, kwargs or {})
        profile = sys.getprofile()
        sys.setprofile(None)
        self._is_nested = True
        try:
            with torch._C.DisableTorchFunction():
                return self._outermost(op, args, kwargs or {})
        finally:
            self._is_nested = False
            sys.setprofile(profile)

    def _outermost(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace, name = self._trace, op._schema.name.removeprefix("aten::")
        trace.locate()
        for arg in (*args, *kwargs.values()):
            if isinstance(arg, torch.device) and arg.type != "cpu":
                trace.refuse(
                    f"`{name}` is asked for the device `{arg}`, and graphc compiles for the CPU", "use the CPU"
                )
            if isinstance(arg, torch.Tensor) and type(arg) is not Traced and op is not aten.lift_fresh.default:
                variable_of(trace, arg)
        try:
            return self.__torch_dispatch__(op, (), args, kwargs)
        except (Unsupported, NotImplementedError) as error:
            reason = str(error).partition("\n")[0][:200]
            trace.unsupported[f"`{name}`: {reason}" if reason else f"`{name}`", frames.here()] = None
            return _stand_in(trace, op, args, kwargs)
        except Error:
            raise
        except (RuntimeError, IndexError, ValueError, TypeError, AssertionError) as error:
            kind = IndexOutOfRange if isinstance(error, IndexError) else Error
            raise kind(f"`{name}`: {error}\n{frames.here().quoted()}") from error


def _stand_in(trace: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Results of the right forms, so that the trace can go on and find all else that is unsupported."""
    tensors = [each for each in torch.utils._pytree.tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]

    def made(form: Any) -> Any:
        if type(form) is not Form:
            return type(form)(map(made, form)) if type(form) in (list, tuple) else form
        value = trace.recorder.call(
            "zeros", form.shape, dtype=torch.float32 if form.dtype.is_floating_point else torch.int64
        )
        value.sources = tuple(each for each in (traced.read(trace, tensor) for tensor in tensors) if each.has_history)
        return traced.holding(trace, value, form)

    with contextlib.suppress(Exception):
        return args[0] if _writes_first(op) else made(result_forms(op, args, kwargs))
    trace.raise_failures()


def _writes_first(op: Any) -> bool:
    arguments = op._schema.arguments
    return bool(arguments) and arguments[0].is_write and not arguments[0].kwarg_only


@functools.cache
def _handler(op: Any) -> Handler:
    packet, name = op.overloadpacket, op.overloadpacket.__name__
    if op in _SPECIAL:
        return _SPECIAL[op]
    if op.namespace == "profiler":
        return _really
    if any(each.is_out for each in op._schema.arguments):
        return _into_out
    if packet in views.VIEWS and (op is aten.view.dtype or not _is_composite(op)):
        return views.apply
    if torch.Tag.inplace_view in op.tags:
        return _change_view
    if rule := RULES.get(op) or RULES.get(packet):
        return functools.partial(_by_rule, rule)
    if _writes_first(op) and not _is_composite(op) and name.endswith("_") and hasattr(aten, name[:-1]):
        return _in_place
    return _decomposed


def _is_composite(op: Any) -> bool:
    return torch._C._dispatch_has_kernel(op.name()) and torch._C._dispatch_has_kernel_for_dispatch_key(
        op.name(), _COMPOSITE
    )


def _decomposed(trace: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _is_composite(op):
        return op._op_dk(_COMPOSITE, *args, **kwargs)
    decomposition = decomposition_table.get(op) or op.py_kernels.get(_COMPOSITE)
    result = NotImplemented if decomposition is None else decomposition(*args, **kwargs)
    if result is NotImplemented:
        raise Unsupported(f"graphc has no `{op}`")
    return result


def _by_rule(rule: Rule, trace: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    forms: Any
    if _writes_first(op):
        forms = traced.form_of(args[0])
    else:
        forms = result_forms(op, args, kwargs) if rule.has_forms else None
    result = rule.function(forms, *args, **kwargs)
    if result is NotImplemented:
        return _decomposed(trace, op, args, kwargs)
    if _writes_first(op):
        traced.write(trace, args[0], _conformed_value(trace, result, forms))
        return args[0]
    return result if forms is None else _conformed(trace, result, forms)


def _conformed(trace: Trace, result: Any, form: Any) -> Any:
    """New tensors with the types and strides that torch's would have."""
    if type(form) is Form:
        return traced.holding(trace, _conformed_value(trace, result, form), form)
    if type(form) in (list, tuple):
        return type(form)(_conformed(trace, *each) for each in zip(result, form, strict=True))
    return result


def _conformed_value(trace: Trace, result: torch.Tensor, form: Form) -> Value:
    recorder, value = trace.recorder, traced.read(trace, result)
    if value.shape != form.shape:
        raise Unsupported(f"graphc's result would have the shape {list(value.shape)}, and torch's {list(form.shape)}")
    value = recorder.cast(value, form.dtype)
    if form.dtype in NARROW_INTEGERS and result.dtype != form.dtype:
        least, bits = torch.iinfo(form.dtype).min, torch.iinfo(form.dtype).bits
        value = recorder.call("add", recorder.call("remainder", recorder.call("sub", value, least), 1 << bits), least)
    return value if torch.is_grad_enabled() else recorder.detached(value)


def _in_place(trace: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    packet = getattr(aten, op.overloadpacket.__name__[:-1])
    twin: Any = getattr(packet, op._overloadname, None)
    is_twin = twin is not None and [a.type for a in twin._schema.arguments] == [a.type for a in op._schema.arguments]
    result = (twin if is_twin else packet)(*args, **kwargs)
    if not isinstance(args[0], torch.Tensor):
        raise Unsupported(f"graphc has no `{op}`")
    if result.shape != args[0].shape or not torch.can_cast(result.dtype, args[0].dtype):
        raise RuntimeError(
            f"a result of {result.dtype} {list(result.shape)} does not fit the tensor that it is written to"
        )
    traced.write(trace, args[0], traced.read(trace, result))
    return args[0]


def _into_out(trace: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    outs = [kwargs.pop(each.name) for each in op._schema.arguments if each.is_out]
    results = op.overloadpacket(*args, **kwargs)
    for out, result in zip(outs, results if len(outs) > 1 else [results]):
        if out.shape == result.shape:
            out.copy_(result)
        else:
            _become(trace, out, result.to(out.dtype))
    return tuple(outs) if len(outs) > 1 else outs[0]


def _change_view(trace: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = op.overloadpacket.__name__[:-1]
    if name == "detach" and not traced.place_of(trace, args[0]).requires_grad:
        return args[0]
    if name not in ("detach", "squeeze", "unsqueeze", "t", "transpose", "swapaxes", "swapdims", "as_strided"):
        raise Unsupported("it changes a tensor's storage")
    _become(trace, args[0], getattr(aten, name)(*args, **kwargs))
    return args[0]


def _become(trace: Trace, tensor: torch.Tensor, other: torch.Tensor) -> None:
    if type(tensor) is not Traced:
        raise Unsupported("it changes the shape or the history of a tensor that was made outside the step")
    form = traced.form_of(other)
    tensor._graphc_place = traced.place_of(trace, other)
    with torch._C._DisableTorchDispatch():
        if traced.form_of(tensor) != form:
            tensor.data = traced.at(trace, tensor._graphc_place, form)


def _detach(trace: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return views.viewed(trace, args[0], None, traced.form_of(args[0]))


class _NumpysMemory(Storage):
    def store(self, value: Value) -> None:
        raise Unsupported("it writes to the memory of a NumPy array")


def _literal(trace: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What `torch.tensor` or `torch.from_numpy` has just made. Only a single number enters the program's text."""
    (tensor,) = args
    if type(tensor) is Traced or trace.world.register_of(tensor) is not None:
        return tensor
    with outside():
        is_numpys = not tensor.untyped_storage().resizable()
        number = tensor.item() if tensor.numel() == 1 and not is_numpys and not tensor.is_complex() else None
        own = tensor.clone()
    if number is None:
        value = trace.recorder.lasting(traced.read(trace, own))
    else:
        value = trace.recorder.call("full", list(tensor.shape), number, dtype=tensor.dtype)
    storage = (_NumpysMemory if is_numpys else Storage)(value)
    return traced.at(trace, Place(trace.recorder, storage), traced.form_of(tensor))


def _item(trace: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Torch's own code needs a true number."""
    return numbers.concrete(numbers.item(trace, args[0]))


def _truth(trace: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if args[0].numel() != 1:
        raise RuntimeError("the truth of a tensor is ambiguous unless it has exactly one element")
    return trace.follow(trace.recorder.cast(traced.read(trace, args[0]), torch.bool))


def _really(trace: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with outside():
        return op(*args, **kwargs)


_SPECIAL: dict[Any, Handler] = {
    aten.detach.default: _detach,
    aten.lift_fresh.default: _literal,
    aten.item.default: _item,
    aten._local_scalar_dense.default: _item,
    aten.is_nonzero.default: _truth,
}
