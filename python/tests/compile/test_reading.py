"""Whatever a step reads of Python's objects, a change to it is seen."""

import argparse
import collections
import contextvars
import dataclasses
import enum
import functools
import math
import os
import random
import sys
import threading
import time
import types

import numpy as np
import torch
import torch.nn.functional as F
from eagerly import batch, classifier, like_eager, mlp, training
from torch import nn

SCALE = 1.0
X = torch.arange(4.0)


def changing(step, *changes):
    """Calls the step twice, and twice more after each change."""
    seen = [step(X), step(X)]
    for change in changes:
        change()
        seen += [step(X), step(X)]
    return seen


@like_eager
def test_a_global_that_a_helper_reads(compile):
    def helper(x):
        return x * SCALE

    globals().update(SCALE=1.0)
    return changing(
        compile(lambda x: helper(x)), lambda: globals().update(SCALE=2.0), lambda: globals().update(SCALE=X)
    )


@like_eager
def test_an_attribute_of_another_module(compile):
    config = types.ModuleType("config")
    config.power = 2
    return changing(compile(lambda x: x**config.power), lambda: setattr(config, "power", 3))


@like_eager
def test_a_module_that_the_step_imports_itself(compile):
    config = sys.modules["graphc_test_config"] = types.ModuleType("graphc_test_config")
    config.power = 2

    @compile
    def step(x):
        from graphc_test_config import power

        return x**power

    return changing(step, lambda: setattr(config, "power", 3))


@like_eager
def test_a_class_attribute_and_one_that_comes_to_hide_it(compile):
    class Settings:
        shift = 1

    settings = Settings()
    step = compile(lambda x: x + settings.shift)
    return changing(step, lambda: setattr(Settings, "shift", 2), lambda: setattr(settings, "shift", 5))


@like_eager
def test_a_method_that_is_replaced(compile):
    class Net(nn.Module):
        def forward(self, x):
            return x + 1

    net = Net()
    step = compile(lambda x: net(x))
    return changing(step, lambda: setattr(Net, "forward", lambda _, x: -x), lambda: setattr(net, "forward", torch.sin))


@like_eager
def test_an_attribute_with_a_computed_name(compile):
    options = argparse.Namespace(weight_0=1.0, weight_1=2.0)
    step = compile(lambda x: sum(getattr(options, f"weight_{n}", 0) * x for n in range(3)))
    return changing(step, lambda: setattr(options, "weight_1", 7.0), lambda: setattr(options, "weight_2", 3.0))


@like_eager
def test_all_the_attributes_at_once(compile):
    first, second = types.SimpleNamespace(p=1.0), types.SimpleNamespace(q=1.0)
    step = compile(lambda x: x * sum(vars(first).values()) + sum(second.__dict__.values()))
    changes = [(first, "p", 2.0), (second, "q", 3.0), (first, "new", 5.0), (second, "other", 7.0)]
    return changing(step, *[functools.partial(setattr, *each) for each in changes])


@like_eager
def test_slots_enums_and_sets(compile):
    Mode = enum.Enum("Mode", "ADD SUB")

    @dataclasses.dataclass(slots=True)
    class Options:
        mode: Mode
        flags: set

    options = Options(Mode.ADD, set())
    step = compile(lambda x: (x + 1 if options.mode is Mode.ADD else x - 1) * (2 if "twice" in options.flags else 1))
    return changing(step, lambda: setattr(options, "mode", Mode.SUB), lambda: options.flags.add("twice"))


@like_eager
def test_what_a_partial_a_default_or_a_bound_builtin_holds(compile):
    weights, table = [1.0], {"k": 1.0}

    def scaled(x, by=weights):
        return x * by[0]

    shifted, get = functools.partial(lambda t, x: x + t["k"], {"k": 2.0}), table.get
    step = compile(lambda x: shifted(scaled(x)) * get("k"))
    return changing(
        step, lambda: weights.__setitem__(0, 3.0), lambda: shifted.args[0].update(k=5.0), lambda: table.update(k=9.0)
    )


@like_eager
def test_thread_locals_and_context_variables(compile):
    local, variable = threading.local(), contextvars.ContextVar("scale", default=1.0)
    local.shift = 1.0
    step = compile(lambda x: x * variable.get() + local.shift)
    return changing(step, lambda: setattr(local, "shift", 2.0), lambda: variable.set(3.0))


@like_eager
def test_an_environment_variable(compile):
    os.environ.pop("GRAPHC_TEST_SCALE", None)
    step = compile(lambda x: x * len(os.environ.get("GRAPHC_TEST_SCALE", "a")))
    return changing(step, lambda: os.environ.update(GRAPHC_TEST_SCALE="abc"))


@like_eager
def test_a_numpy_array_that_is_changed_in_place(compile):
    weights = np.ones(4, np.float32)
    return changing(compile(lambda x: x * torch.from_numpy(weights) + weights.sum()), lambda: weights.fill(3))


@like_eager
def test_a_tensor_that_is_changed_behind_torchs_back(compile):
    weights = torch.ones(4)
    step = compile(lambda x: x * weights)
    return changing(step, lambda: weights.numpy().fill(3), lambda: setattr(weights, "data", torch.full((4,), 5.0)))


@like_eager
def test_hooks_layers_and_parameters_that_come_and_go(compile):
    net, handles = mlp(4, 4, 4), []
    return changing(
        compile(lambda x: net(x).detach()),
        lambda: handles.append(net[0].register_forward_hook(lambda module, args, out: out * 2)),
        lambda: handles.append(nn.modules.module.register_module_forward_pre_hook(lambda module, args: args[0] + 1)),
        lambda: [each.remove() for each in handles],
        lambda: net.append(nn.ReLU()),
        lambda: setattr(net[0], "bias", nn.Parameter(torch.ones(4))),
        lambda: setattr(net[2], "weight", net[0].weight),
        lambda: nn.utils.parametrizations.weight_norm(net[0]),
    )


@like_eager
def test_the_grad_mode_of_the_caller(compile):
    net = mlp(4, 2)
    step = compile(lambda x: net(x) * (2 if torch.is_grad_enabled() else 3))
    with torch.no_grad():
        without = step(X)
    with torch.inference_mode():
        inferred = step(X).tolist()
    return without, inferred, step(X), step(X)


@like_eager
def test_arguments_that_are_sometimes_the_same_tensor(compile):
    @compile
    def step(a, b):
        a.add_(1)
        return a * b

    a, b = torch.ones(3), torch.ones(3)
    return [step(*pair) for pair in [(a, b), (a, a), (a, a.detach()), (a, b), (b, b), (b, a)]], a, b


@like_eager
def test_arguments_that_are_new_objects_in_each_call(compile):
    Pair = collections.namedtuple("Pair", "x y")

    @dataclasses.dataclass
    class Batch:
        pair: Pair
        extras: dict

    step = compile(lambda given, *, then: then(given.pair.x + given.extras["shift"][0]))
    return [step(Batch(Pair(*batch()), {"shift": [n]}), then=lambda x, n=n: x * (n > 1)) for n in range(5)]


@like_eager
def test_names_in_a_batch_that_the_step_never_reads(compile):
    step = compile(lambda given: (given["x"].sum(), given["file"], given["ids"]))
    return [step({"x": X, "file": f"{n}.png", "ids": [f"a{n}"] * n}) for n in range(5)]


@like_eager
def test_a_string_that_varies_and_is_read(compile):
    step = compile(lambda x, how: getattr(x, how)() if how in "sum mean" else x.max())
    return [step(X, how) for how in ["sum", "mean", "max"] * 3]


@like_eager
def test_what_the_step_never_names_may_change_freely(compile):
    class Trainer:
        def __init__(self):
            self.net, self.opt, _ = classifier()
            self.history, self.epoch = [], 0

        @compile
        def update(self, x, y):
            return training(self.opt, lambda: F.cross_entropy(self.net(x), y))()

    trainer = Trainer()
    for n in range(3):
        trainer.history.append(trainer.update(*batch()))
        trainer.epoch += 1
        setattr(trainer, f"note_{n}", n)
    return trainer


@like_eager
def test_numbers_that_vary_go_through_arithmetic_and_branches(compile):
    @compile
    def step(x, n, rate):
        warm = min(1.0, (n + 1) / 4) * 0.5 * (1 + math.cos(math.pi * n / 10))
        y = torch.full_like(x, rate).add(x, alpha=warm).clamp(-rate, 3) + torch.tensor([n, rate, 1, 2])
        return y + x[n % 4] if n % 2 else rate / (y + 1) ** 2, n // 3, f"{'odd' if n % 2 else 'even'}"

    return [step(X, n, 0.3 * n + 0.1) for n in range(10)]


@like_eager
def test_a_number_that_varies_and_gives_a_shape(compile):
    step = compile(lambda x, n: (x[:n].repeat(n), [x * k for k in range(n)], F.leaky_relu(-x, n / 10)))
    return [step(X, n) for n in [1, 2, 3] * 2]


@like_eager
def test_a_number_that_varies_and_goes_to_code_that_wants_a_true_one(compile):
    step = compile(lambda x, n: x * float.__add__(n, 1.0) * np.float64(np.sqrt(n)))
    return [step(X, n) for n in [1.0, 2.0, 3.0] * 2]


@like_eager
def test_a_number_that_changes_its_type(compile):
    step = compile(lambda n: torch.arange(3) * n)
    return [step(n) for n in (1, 2, 3, 1.5, 2.5, True, np.float32(2), 4)]


@like_eager(settles=False)
def test_pythons_and_numpys_generators(compile):
    random.seed(0)
    np.random.seed(0)
    own = random.Random(1)
    steps = [compile(lambda x, draw=draw: x * draw()) for draw in (random.random, np.random.rand, own.random)]
    return [step(X) for step in steps for _ in range(3)], random.random(), np.random.rand()


@like_eager(settles=False)
def test_an_iterator_and_a_clock(compile):
    batches, ticks = iter([torch.randn(3) for _ in range(4)]), (n for n in range(9))
    step, timed = compile(lambda: next(batches) * next(ticks)), compile(lambda: time.perf_counter_ns())
    return [step() for _ in range(4)], timed() < timed() < timed()


@like_eager
def test_a_profile_function_is_put_back(compile):
    def profile(*_):
        pass

    step = compile(lambda x: x + 1)
    sys.setprofile(profile)
    try:
        return step(X), step(X), sys.getprofile() is profile
    finally:
        sys.setprofile(None)


@like_eager
def test_code_that_asks_for_an_exact_type(compile):
    kind = float
    step = compile(lambda x, n: x + (type(n) is kind) + 2 * (type(x + 1) is torch.Tensor))
    return [step(X, n) for n in (1.0, 2.0, 3.0)]


@like_eager
def test_a_list_of_tensors_whose_length_varies_beside_one_that_grows(compile):
    sums = []
    step = compile(lambda parts: sums.append(torch.cat(parts).sum()))
    return [step([X.clone() for _ in range(n)]) for n in [1, 2] * 4], sums


@like_eager(settles=False)
def test_a_replay_buffer_that_is_sampled_in_the_step(compile):
    random.seed(0)
    memory = collections.deque(([float(n), 1.0] for n in range(20_000)), maxlen=20_000)
    step = compile(lambda: torch.tensor(random.sample(memory, 4)).mean(0))
    return [(step(), memory.append([-1.0, 0.0])) for _ in range(3)]
