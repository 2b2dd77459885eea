"""Whatever a step does to Python's objects happens in every call."""

import collections
import contextlib
import copy
import dataclasses
import functools
import io
import json
import logging
import math
import queue
import threading

import pytest
import torch
import torch.nn.functional as F
from eagerly import batch, classifier, like_eager, mlp, training
from torch import nn

CALLS = 0


@like_eager
def test_counters_of_every_kind(compile):
    class Counter:
        shared = 0

    own, table, seen = Counter(), collections.defaultdict(int), 0
    own.count = 0
    globals().update(CALLS=0)

    @compile
    def step(x):
        global CALLS
        nonlocal seen
        CALLS, seen, own.count, Counter.shared = CALLS + 1, seen + len(x), own.count + 2, Counter.shared + 3
        table["calls"] += 1
        return x * (CALLS + seen + own.count + Counter.shared + table["calls"])

    return [step(torch.ones(2)) for _ in range(5)], CALLS, seen, own.count, Counter.shared, table


@like_eager
def test_lists_that_grow(compile):
    _, _, inner = classifier()
    losses, tensors, recent, by_name = [], [], collections.deque(maxlen=3), collections.defaultdict(list)

    @compile
    def step(x, y):
        loss = inner(x, y)
        losses.append(loss.item())
        tensors.extend([loss.detach(), x])
        recent.append(float(loss.detach()))
        by_name["loss"].append({"value": loss.item()})

    for _ in range(7):
        step(*batch())
    return losses, tensors, recent, by_name


@like_eager(settles=False)
def test_a_list_that_grows_and_is_read(compile):
    history = []

    @compile
    def step(x):
        history.append(x.sum())
        return torch.stack(history).mean(), len(history)

    return [step(torch.randn(3)) for _ in range(5)], history


@like_eager
def test_a_running_average_of_items(compile):
    class Meter:
        total, count, best = 0.0, 0, math.inf

        def update(self, value, n):
            self.total, self.count = self.total + value * n, self.count + n
            self.average, self.best = self.total / self.count, min(self.best, value)

    (net, _, inner), meter, right = classifier(), Meter(), [0]
    x, y = batch()

    @compile
    def step():
        meter.update(inner(x, y).item(), len(x))
        right[0] += int((net(x).argmax(1) == y).sum())
        return round(meter.average, 3), math.exp(meter.average)

    return [step() for _ in range(5)], meter, right


@like_eager
def test_a_step_that_updates_every_third_call(compile):
    (net, opt, _), calls = classifier(), 0

    @compile
    def step(x, y):
        nonlocal calls
        calls += 1
        (F.cross_entropy(net(x), y) / 3).backward()
        if calls % 3 == 0:
            opt.step()
            opt.zero_grad()

    for _ in range(10):
        step(*batch())
    return net, [each.grad for each in net.parameters()]


@like_eager
def test_buffers_that_are_bound_anew(compile):
    net = nn.Module()
    net.register_buffer("mean", torch.zeros(3))

    @compile
    def step(x):
        net.mean = 0.9 * net.mean + 0.1 * x
        if not hasattr(net, "first"):
            net.first = x.clone()
        return net.mean

    return [step(torch.randn(3)) for _ in range(4)], net, net.first


@like_eager
def test_the_step_switches_modes_itself(compile):
    net = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    inner = training(torch.optim.SGD(net.parameters(), lr=0.1), lambda x, y: F.cross_entropy(net(x), y))

    @compile
    def step(x, y):
        net.train()
        inner(x, y)
        net.eval()
        with torch.no_grad():
            return net(x)

    return [step(*batch()) for _ in range(3)], net, net.training


@like_eager
def test_a_hook_that_keeps_activations(compile):
    net, kept = mlp(4, 5, 3), {}
    net[0].register_forward_hook(lambda module, args, out: kept.update(hidden=out.detach()))
    step = compile(lambda x: net(x).sum().item())
    return [(step(batch()[0]), kept["hidden"]) for _ in range(4)]


@like_eager
def test_results_of_any_class(compile):
    Pair = collections.namedtuple("Pair", "low high")

    @dataclasses.dataclass(frozen=True)
    class Result:
        pair: Pair
        table: collections.OrderedDict

    @compile
    def step(x):
        twice = x * 2
        table = collections.OrderedDict(a=twice, b=twice, shape=x.shape, rows=x.tolist(), top=x.max(0))
        return Result(Pair(x.min(), x.max().item()), table), torch.distributions.Normal(x, 1.0)

    results = [step(torch.randn(3)) for _ in range(3)]
    return results, [each.table["a"] is each.table["b"] for each, _ in results]


@like_eager
def test_a_result_that_is_a_view_stays_one(compile):
    weights = torch.zeros(2, 3)

    @compile
    def step(x):
        y = x + 1
        return weights[1], y, y[1:], x

    for _ in range(2):
        x = torch.ones(3)
        row, whole, part, same = step(x)
        row += 1
        whole *= 3
    return weights, part, same is x


@like_eager(settles=False)
def test_printing_and_logging(compile):
    _, _, inner = classifier()
    out, logger = io.StringIO(), logging.Logger("step")  # noqa: LOG001
    logger.addHandler(logging.StreamHandler(out))

    def printing(x, y):
        loss = inner(x, y)
        print(f"{loss.item():.2f} {loss:.2f}", y)

    steps = compile(printing), compile(lambda x, y: logger.warning("%.2f", inner(x, y).item()))
    with contextlib.redirect_stdout(out):
        for step in steps * 3:
            step(*batch())
    return out.getvalue()


@like_eager
def test_a_step_that_prints_now_and_then_is_traced_only_then(compile):
    out = io.StringIO()

    @compile
    def step(x, n):
        if n % 4 == 0:
            print(n, f"{x.sum().item():.2f}", file=out)
        return x * n

    return [step(torch.randn(3), n) for n in range(11)], out.getvalue()


@like_eager(settles=False)
def test_results_that_go_where_graphc_cannot_see(compile):
    waiting, lines = queue.SimpleQueue(), []

    @compile
    def step(x):
        waiting.put(x * 2)
        lines.append(json.loads(json.dumps({"sum": x.sum().item()})))
        return x.cumsum(0).numpy().tolist()

    return [step(torch.randn(3)) for _ in range(3)], [waiting.get() for _ in range(waiting.qsize())], lines


@like_eager
def test_a_tensor_that_a_cache_keeps(compile):
    @functools.cache
    def mask(size):
        return torch.ones(size, size).tril()

    step = compile(lambda x: x * mask(3))
    return [step(torch.randn(3, 3)) for _ in range(4)], mask(3)


@like_eager(settles=False)
def test_a_closure_that_is_returned(compile):
    @compile
    def step(x):
        y = x * 2
        return lambda: y + 1

    return [step(torch.randn(3))() for _ in range(3)]


@like_eager
def test_a_compiled_function_inside_another(compile):
    import graphc

    net, _, inner = classifier()
    inner = graphc.compile(inner) if compile.__name__ == "compile" else inner
    step = compile(lambda x, y: inner(x, y) + inner(x * 2, y))
    return [step(*batch()) for _ in range(3)], net


@like_eager(settles=False)
def test_a_queue_that_another_thread_empties(compile):
    waiting, got = queue.Queue(), []
    reader = threading.Thread(target=lambda: got.extend(iter(waiting.get, None)), daemon=True)
    reader.start()
    step = compile(lambda x: waiting.put(x.sum().item()))
    for _ in range(4):
        step(torch.randn(3))
    waiting.put(None)
    reader.join()
    return got


@pytest.mark.filterwarnings("ignore::FutureWarning")
@like_eager
def test_the_old_weight_and_spectral_norms(compile):
    net = nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 5)), nn.Tanh(), nn.utils.spectral_norm(nn.Linear(5, 3)))
    step = compile(training(torch.optim.SGD(net.parameters(), lr=0.1), lambda x, y: F.cross_entropy(net(x), y)))
    return [step(*batch()) for _ in range(4)], net, net[0].weight


@like_eager
def test_a_network_and_an_optimizer_that_the_step_makes(compile):
    net = mlp(4, 5, 3)

    @compile
    def step(x, y):
        learner = copy.deepcopy(net)
        opt = torch.optim.Adam(learner.parameters(), lr=0.1, eps=1e-3)
        for _ in range(2):
            opt.zero_grad()
            nn.CrossEntropyLoss()(learner(x), y).backward()
            opt.step()
        for slow, fast in zip(net.parameters(), learner.parameters()):
            slow.data.lerp_(fast.data, 0.5)
        return learner

    return [step(*batch()) for _ in range(3)], net
