"""Python numbers that differ from call to call: those that the step is given, and those from `.item()`.

Arithmetic on them is recorded. Python repeats it on each call: before the run if it can, and
otherwise after. Only what a tensor or a branch needs is computed in the program.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import torch

from graphc._compile import frames
from graphc._compile.tensors import traced
from graphc._compile.trace import Trace, active, current, outside
from graphc._compile.values import Value
from graphc._compile.world.habits import Caution
from graphc._errors import Error

_COMPARISONS = {getattr(operator, name): name for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_TESTS: dict[Any, str] = {**_COMPARISONS, math.isnan: "isnan", math.isinf: "isinf", math.isfinite: "isfinite"}
#: The operation that does the same in the program.
_OPERATIONS: dict[Any, str] = {
    **_TESTS,
    **{getattr(operator, name): name for name in ("add", "sub", "mul", "pow", "neg", "abs")},
    **{
        getattr(math, name): name
        for name in ("sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tanh", "pow")
    },
    **{getattr(math, name): name for name in ("floor", "ceil", "trunc")},
    operator.truediv: "div",
    operator.floordiv: "floor_divide",
    operator.mod: "remainder",
    int: "trunc",
    float: "clone",
    operator.pos: "clone",
    round: "round",
}
MATH = [each for each in _OPERATIONS if getattr(each, "__module__", None) == "math"]


class Number:
    """It is no subclass of `float`, since C code would then read it without asking."""

    __slots__ = ("__weakref__", "arguments", "function", "kind", "known", "recorder", "register", "value")

    def __init__(self, kind: type) -> None:
        self.kind, self.recorder = kind, current().recorder
        #: Set if it is known before the run.
        self.register: int | None = None
        #: What it is in this call, once that is known.
        self.known: Any = None
        #: What it is in the program. One with no `function` and no `register` comes from there.
        self.value: Value | None = None
        self.function: Callable[..., Any] | None = None
        self.arguments: tuple[Any, ...] = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        return self.kind

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Makes torch's parser accept it, and pass it to the function mode."""
        args, kwargs = torch.utils._pytree.tree_map(concrete, (args, kwargs or {}))
        return func(*args, **kwargs)

    def __bool__(self) -> bool:
        return self != 0

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __int__(self) -> int:
        return concrete(apply(int, self))

    def __index__(self) -> int:
        return operator.index(concrete(self))

    def __float__(self) -> float:
        return float(concrete(self))

    def __hash__(self) -> int:
        return hash(concrete(self))

    def __repr__(self) -> str:
        return repr(concrete(self))

    def __format__(self, spec: str) -> str:
        return format(concrete(self), spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.kind, (concrete(self),)

    def __deepcopy__(self, memo: Any) -> Number:
        return self

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        import numpy

        return numpy.asarray(concrete(self), dtype)

    def __getattr__(self, name: str) -> Any:
        getattr(self.kind, name)
        return getattr(concrete(self), name)


def _method(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not all(isinstance(each, Real) or each is None and function is round for each in operands):
            if any(isinstance(each, torch.Tensor) for each in operands) or function in _COMPARISONS:
                return NotImplemented
            operands = tuple(map(concrete, operands))
        return apply(function, *(reversed(operands) if is_reflected else operands))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
    setattr(Number, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
    setattr(Number, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), True))
for _function in (*_COMPARISONS, operator.neg, operator.pos, operator.abs, round, math.floor, math.ceil, math.trunc):
    setattr(Number, f"__{_function.__name__}__", _method(_function))


def given(found: Any, register: int) -> Number:
    number = Number(type(found))
    number.register, number.known = register, found
    return _noted(number)


def item(trace: Trace, tensor: torch.Tensor) -> Any:
    form = traced.form_of(tensor)
    if math.prod(form.shape) != 1:
        raise RuntimeError(f"a tensor with {math.prod(form.shape)} elements cannot be converted to a number")
    recorder = trace.recorder
    value = recorder.lasting(recorder.detached(recorder.reshaped(traced.read(trace, tensor), ())))
    if form.dtype == torch.bool:
        return trace.follow(value)
    number = Number(float if form.dtype.is_floating_point else int)
    number.value, trace.has_items = value, True
    # A trace that cannot be undone must not fail on a stand-in. Torch's own code is known to take them.
    is_risky = trace.world.has_opaque and not frames.is_called_by_torch()
    return concrete(number) if is_risky or trace.world.habits.caution >= Caution.REAL_ITEMS else _noted(number)


def _noted(number: Number) -> Number:
    current().made.append(weakref.ref(number))
    return number


def settled(number: Any) -> Any:
    """One that has outlived its trace is an ordinary number."""
    if type(number) is not Number or (active.trace is not None and number.recorder is active.trace.recorder):
        return number
    if number.known is None:
        raise Error("this number is left from a trace that did not run, and has no value")
    return number.known


def apply(function: Callable[..., Any], *operands: Any) -> Any:
    operands = tuple(map(settled, operands))
    varying = [each for each in operands if type(each) is Number]
    if not varying:
        return function(*operands)
    trace = current()
    world = trace.world
    if all(each.register is not None for each in varying):
        register = world.computed(function, *[register_of(trace, each) for each in operands])
        found = world.objects[register]
        is_number = isinstance(found, Real) and function not in _TESTS
        return given(found, register) if is_number else world.require(register)
    number = Number(_kind(function, operands))
    number.function, number.arguments = function, operands
    if function in _TESTS:
        trace.locate()
        return trace.follow(lowered(trace, number))
    return _noted(number)


def _kind(function: Callable[..., Any], operands: tuple[Any, ...]) -> type:
    return type(function(*[each.kind(2) if type(each) is Number else each for each in operands]))


def register_of(trace: Trace, operand: Any) -> int:
    """Only for a constant, or a number that is known before the run."""
    if type(operand) is Number:
        assert operand.register is not None
        return operand.register
    return trace.world.constant(operand)


def concrete(number: Any) -> Any:
    """The true number. The trace then holds only for this value of it."""
    if type(number := settled(number)) is not Number:
        return number
    trace = current()
    if number.register is not None:
        return trace.world.require(number.register)
    if number.known is None:
        trace.locate()
        if issubclass(number.kind, Integral) and _is_lowerable(number):
            number.known = trace.follow(lowered(trace, number))
        elif number.function is not None:
            number.known = number.function(*map(concrete, number.arguments))
        else:
            trace.world.only_once("it needs the value of a tensor as a true `float`, as printing does")
            found = trace.peek(lowered(trace, number))
            with outside():
                number.known = found.item()
    return number.known


def _is_lowerable(number: Number) -> bool:
    function = number.function
    return function is None or (
        function in _OPERATIONS and (len(number.arguments) == 1 or function not in (round, math.log))
    )


def lowered(trace: Trace, number: Any) -> Value:
    """The number in the program: an `i64`, an `f64` or, of a test, a `bool`."""
    recorder, number = trace.recorder, settled(number)
    dtype = torch.int64 if isinstance(number, Integral) else torch.float64
    if type(number) is not Number or not _is_lowerable(number):
        number = concrete(number)
        return recorder.call("full", [], int(number) if dtype == torch.int64 else float(number), dtype=dtype)
    if number.value is None and number.register is not None:
        name = recorder.name(trace.world.labels[number.register] or "number")
        trace.scalars[name] = number.register
        number.value = recorder.declare(name, dtype, ())
        trace.inputs.append(number.value)
    elif number.value is None:
        operands = [lowered(trace, each) for each in number.arguments]
        name = _OPERATIONS[number.function]
        is_whole = number.kind is not float and name != "pow" and all(each.dtype == torch.int64 for each in operands)
        number.value = recorder.call(
            name, *[each if is_whole else recorder.cast(each, torch.float64) for each in operands]
        )
    return number.value if number.function in _TESTS else recorder.cast(number.value, dtype)
