"""Runs torch's SGD, Adam, AdamW and RMSprop as the program's own, on torch's state. Any other is traced.

Their `step` first gathers each group's tensors in `_init_group`. That is where the update is
recorded, and since it gathers nothing, the rest of `step` has nothing to do.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import optim
from torch.optim.optimizer import _get_scalar_dtype

from graphc._compile import numbers
from graphc._compile.autograd.gradients import Holds
from graphc._compile.autograd.leaves import Parameter
from graphc._compile.numbers import Number
from graphc._compile.tensors import traced
from graphc._compile.tensors.traced import Traced
from graphc._compile.trace import Trace, outside
from graphc._compile.values import Value
from graphc._errors import Unsupported

_ADAM = ("lr", "betas", "eps", "weight_decay", "amsgrad", "maximize")
#: The program's name for each, and its options.
NATIVE: dict[type, tuple[str, tuple[str, ...]]] = {
    optim.AdamW: ("adamw", _ADAM),
    optim.Adam: ("adam", (*_ADAM, "decoupled_weight_decay")),
    optim.SGD: ("sgd", ("lr", "momentum", "dampening", "weight_decay", "nesterov", "maximize")),
    optim.RMSprop: ("rmsprop", ("lr", "alpha", "eps", "weight_decay", "momentum", "centered", "maximize")),
}


class NativeOptimizer:
    def __init__(self, trace: Trace, optimizer: optim.Optimizer, groups: list[list[Parameter]], kind: type) -> None:
        self._trace, self._optimizer, self._groups = trace, optimizer, groups
        self._algorithm, self._keys = NATIVE[kind]
        self.name = trace.recorder.name(trace.world.label_of(optimizer) or "optimizer")
        #: Each option: what it was last seen to be, and its variable unless it is a constant.
        self._options: list[tuple[Any, Value | None]] = []
        #: The register of each of the lowering's own variables, or of each of its elements.
        self.slots: dict[str, int | list[int]] = {}
        self.has_stepped = False
        declared = [
            {
                "params": [leaf.values[0].word for leaf in leaves],
                **{key: self._declare(key, group[key]) for key in self._keys},
            }
            for leaves, group in zip(groups, optimizer.param_groups)
            if leaves
        ]
        self._word = trace.recorder.recording.optimizer(self.name, self._algorithm, declared)

    def _declare(self, key: str, option: Any) -> Any:
        if isinstance(option, (tuple, list)):
            return [self._declare(f"{key}.{index}", each) for index, each in enumerate(option)]
        trace = self._trace
        if key != "lr" and type(option) is not Number and not isinstance(option, torch.Tensor):
            self._options.append((option, None))
            return option if type(option) in (bool, int) else float(option)
        name = trace.recorder.name(f"{self.name}.{key}")
        is_known = not isinstance(option, torch.Tensor) and (type(option) is not Number or option.register is not None)
        trace.scalars[name] = numbers.register_of(trace, option if is_known else 0.0)
        variable = trace.recorder.declare(name, torch.float64, ())
        self._options.append((option if is_known else None, variable))
        return variable.word

    def _leaves(self) -> list[Parameter]:
        return [leaf for leaves in self._groups for leaf in leaves]

    def zero_grad(self) -> None:
        for leaf in self._leaves():
            leaf.gradient.release()
            leaf.gradient.emptied()
        self._trace.recorder.call_all("zero_grad", self._word)

    def step(self) -> bool:
        """Whether it could be recorded as it was declared."""
        trace, recorder = self._trace, self._trace.recorder
        groups = [group for group in self._optimizer.param_groups if group["params"]]
        now = [each for group in groups for key in self._keys for each in _flat(group[key])]
        changed = [index for index, (each, (known, _)) in enumerate(zip(now, self._options)) if each is not known]
        if len(now) != len(self._options) or any(self._options[index][1] is None for index in changed):
            return False
        with outside():
            trace.world.names.mention_on(self._optimizer, ["state"])
        for index in changed:
            option, variable = now[index], self._options[index][1]
            value = traced.read(trace, option) if isinstance(option, torch.Tensor) else numbers.lowered(trace, option)
            recorder.call_all(
                "assign", variable, recorder.detached(recorder.cast(recorder.reshaped(value, ()), torch.float64))
            )
            self._options[index] = (None if isinstance(option, torch.Tensor) else option, variable)
        for index, (leaves, group) in enumerate(zip(filter(None, self._groups), groups)):
            counts = self.slots.setdefault(
                f"{self.name}/step" + (f"/{index}" if index else ""), [trace.world.constant(0)] * len(leaves)
            )
            for position, (leaf, param) in enumerate(zip(leaves, group["params"])):
                if leaf.gradient.use() is Holds.GRADIENT:
                    assert isinstance(counts, list)
                    counts[position] = self._bind_state(leaf, param, group)
                    leaf.slot.changed()
        recorder.call_all("step", self._word)
        self.has_stepped = True
        return True

    def _bind_state(self, leaf: Parameter, param: torch.Tensor, group: dict[str, Any]) -> int:
        """Gives the register of the parameter's count of steps."""
        world, names = self._trace.world, self._state_names(group)
        if not names:
            return world.constant(1)
        is_sgd = self._algorithm == "sgd"
        with outside():
            state = self._optimizer.state[param]
            is_new = state.get(names[0]) is None
            if is_new:
                world.only_once("")  # The next call finds the state that this one makes.
                state.update({} if is_sgd else {"step": torch.zeros((), dtype=_get_scalar_dtype())})
                state.update({name: torch.zeros_like(param, requires_grad=False) for name in names})
            if any(type(state[name]) is Traced for name in names):
                self._trace.refuse("the step replaces its optimizer's state", "do that outside the compiled function")
            for name in names:
                self.slots[f"{self.name}/{name}/{leaf.slot.name}"] = world.pinned(state[name], name)
            return world.constant(int(not is_new)) if is_sgd else world.pinned(state["step"], "step")

    def _state_names(self, group: dict[str, Any]) -> list[str]:
        if self._algorithm.startswith("adam"):
            return ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * group["amsgrad"]
        momentum = ["momentum_buffer"] * bool(group["momentum"] != 0)
        return momentum if self._algorithm == "sgd" else ["square_avg", *momentum] + ["grad_avg"] * group["centered"]


def _flat(option: Any) -> Any:
    return option if isinstance(option, (tuple, list)) else [option]


def native(trace: Trace, optimizer: optim.Optimizer) -> NativeOptimizer | None:
    if id(optimizer) not in trace.optimizers:
        with outside():
            trace.world.names.mention(["param_groups"])
        trace.optimizers[id(optimizer)] = _declare(trace, optimizer)
    return trace.optimizers[id(optimizer)]


def _declare(trace: Trace, optimizer: optim.Optimizer) -> NativeOptimizer | None:
    kind = next((each for each in NATIVE if isinstance(optimizer, each)), None)
    if kind is None or trace.world.register_of(optimizer) is None or hasattr(optimizer, "found_inf"):
        return None
    if trace.world.habits.traces_optimizers or any(group.get("differentiable") for group in optimizer.param_groups):
        return None
    groups: list[list[Any]] = [
        [traced.place_of(trace, each).leaf for each in group["params"]] for group in optimizer.param_groups
    ]
    if not all(isinstance(leaf, Parameter) for leaves in groups for leaf in leaves):
        return None
    try:
        return NativeOptimizer(trace, optimizer, groups, kind)
    except Unsupported:
        return None


class StateIsShared(Exception):
    """The step must be traced again, with its optimizers as ordinary code."""


def require_private_state(trace: Trace) -> None:
    used = {each.register for each in trace.variables.values()}
    for optimizer in filter(None, trace.optimizers.values()):
        if not used.isdisjoint(each for slot in optimizer.slots.values() for each in _flat(slot)):
            raise StateIsShared


def relax_guards(trace: Trace) -> None:
    """An optimizer's state is most of the tensors that a call checks."""
    world = trace.world
    for optimizer in filter(None, trace.optimizers.values()):
        for register in (each for slot in optimizer.slots.values() for each in _flat(slot)):
            if isinstance(world.objects[register], torch.Tensor) and world.objects[register].is_contiguous():
                world.leave_to_runner(register)


def zero_grad(trace: Trace, owner: optim.Optimizer | torch.nn.Module) -> None:
    """With `set_to_none`. Unlike torch's, it does not ask what the gradients were."""
    trace.locate()
    if isinstance(owner, optim.Optimizer):
        if (own := native(trace, owner)) is not None:
            return own.zero_grad()
        params = [each for group in owner.param_groups for each in group["params"]]
    else:
        params = list(owner.parameters())
    for param in params:
        param.grad = None


def step(trace: Trace, optimizer: optim.Optimizer, group: dict[str, Any]) -> bool:
    """Is called for each group. Whether the update is recorded, or is left for torch's code to do."""
    trace.locate()
    own = native(trace, optimizer)
    if own is not None and group is optimizer.param_groups[0] and not own.step():
        if own.has_stepped:
            trace.refuse("an optimizer's options change between two of its steps", "change only `lr` within one call")
        trace.optimizers[id(optimizer)] = own = None
    return own is not None


def clip_by_norm(trace: Trace, params: list[torch.Tensor], max_norm: Any, norm_type: float) -> torch.Tensor | None:
    """Gives the norm, or `None` if these are not all parameters of the program."""
    trace.locate()
    leaves: list[Any] = [traced.place_of(trace, each).leaf for each in params]
    if (
        not leaves
        or not all(isinstance(each, Parameter) for each in leaves)
        or len(set(leaves)) < len(leaves)
        or not norm_type > 0
    ):
        return None
    if isinstance(max_norm, torch.Tensor):
        limit: Any = trace.recorder.reshaped(traced.read(trace, max_norm), ())
    else:
        limit = (
            trace.recorder.cast(numbers.lowered(trace, max_norm), torch.float64)
            if type(max_norm) is Number
            else float(max_norm)
        )
    held = [leaf for leaf in leaves if leaf.gradient.use() is Holds.GRADIENT]
    norm = trace.recorder.call("clip_grad_norm", [leaf.values[0] for leaf in leaves], limit, float(norm_type))
    norm.sources = ()
    for leaf in held:
        leaf.gradient.changed()
    return traced.holding(trace, norm)
