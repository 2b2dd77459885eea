"""Memory, threads, signals and other processes."""

import contextlib
import copy
import gc
import os
import pickle
import signal
import sys
import threading
import time
import weakref

import graphc
import pytest
import torch
from eagerly import CALM, batch, classifier, like_eager, mlp, training

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def own_threads():
    names = []
    for task in os.listdir("/proc/self/task"):
        with open(f"/proc/self/task/{task}/comm") as file:
            names.append(file.read())
    return sum(name.startswith("graphc-") for name in names)


def slow_step(effects):
    weight = torch.zeros(512, 512)

    def step(x):
        effects[0] += 1
        for _ in range(12):
            x = (x @ x).tanh()
        weight.add_(1 + 0 * x)

    return weight, graphc.compile(step, threads=1)


@on_linux
def test_memory_does_not_grow_over_ten_thousand_calls():
    step = graphc.compile(classifier(lambda params: torch.optim.Adam(params, **CALM))[2], threads=1)
    sizes = []
    for calls in (500, 10_000):
        for _ in range(calls):
            step(*batch())
        gc.collect()
        sizes.append((resident_bytes(), sys.getallocatedblocks()))
    assert sizes[1][0] - sizes[0][0] < 256 << 10
    assert sizes[1][1] - sizes[0][1] < 100


@on_linux
def test_a_dropped_function_frees_its_threads_even_in_a_cycle():
    class Trainer:
        def __init__(self):
            self.step = graphc.compile(self.double, threads=7)

        def double(self, x):
            return x * 2

    gc.collect()
    before, trainer = own_threads(), Trainer()
    trainer.step(torch.ones(3))
    assert own_threads() == before + 6
    del trainer
    gc.collect()
    assert own_threads() == before


def test_another_thread_may_collect_what_tracing_left(monkeypatch):
    unraisable = []
    monkeypatch.setattr(sys, "unraisablehook", unraisable.append)
    gc.disable()
    try:
        step = graphc.compile(classifier(lambda params: torch.optim.Adam(params, **CALM))[2])
        step(*batch())
        cycle = [graphc._native.Recording()]
        cycle.append(cycle)
        del step, cycle
        collector = threading.Thread(target=gc.collect)
        collector.start()
        collector.join()
    finally:
        gc.enable()
    assert unraisable == []


def test_a_trace_keeps_no_argument_alive():
    step, net, x = graphc.compile(lambda net, x: net(x).detach()), mlp(4, 3), torch.ones(4)
    step(net, x)
    kept = [weakref.ref(each) for each in (net, net[0].weight, x)]
    del net, x
    gc.collect()
    assert [each() for each in kept] == [None] * 3


def test_other_threads_run_while_a_step_does():
    _, step = slow_step([0])
    x, seen, interval = torch.eye(512), [], sys.getswitchinterval()
    for _ in range(2):
        step(x)
    go = threading.Event()
    other = threading.Thread(target=lambda: (go.wait(), seen.append("other")))
    other.start()
    sys.setswitchinterval(100)  # Only a release of the GIL can then let the other thread run.
    try:
        go.set()
        for _ in range(200):
            if not seen:
                step(x)
        seen.append("main")
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert seen == ["other", "main"]


def test_ctrl_c_leaves_whole_steps():
    effects, x = [0], torch.eye(512)
    weight, step = slow_step(effects)
    for _ in range(2):
        step(x)
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            step(x)
    assert weight.unique().tolist() == effects


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a timer's signal")
def test_an_interrupt_at_any_point_of_a_short_call_leaves_whole_steps():
    total, seen, calls = torch.zeros(()), [], [0]

    @graphc.compile
    def step():
        seen.append(total.add_(1).item())
        calls[0] += 1

    for _ in range(3):
        step()
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in range(300):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + 1e-6 * delay)
                while True:
                    step()
    finally:
        signal.signal(signal.SIGALRM, earlier)
    assert seen == list(range(1, calls[0] + 1)) and total == calls[0]


def test_one_function_on_several_threads():
    step, results = graphc.compile(lambda x, n: x * n), {}

    def work(n):
        results[n] = [step(torch.ones(3), n).sum().item() for _ in range(200)]

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {n: [3 * n] * 200 for n in range(4)}


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
@like_eager
def test_beside_a_loader_with_workers(compile):
    net = mlp(4, 256, 3)
    step = compile(training(torch.optim.SGD(net.parameters(), lr=0.1), lambda x, y: net(x).square().mean()), threads=2)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*batch(1024)), 256, True, num_workers=2)
    return [step(*given) for _ in range(2) for given in loader], net


def twice(x):
    return x * 2


@graphc.compile
def thrice(x):
    return x * 3


def test_a_compiled_function_can_be_copied_and_pickled():
    step = graphc.compile(twice)
    step(torch.ones(1))
    assert [each(torch.ones(1)).item() for each in (copy.deepcopy(step), pickle.loads(pickle.dumps(step)))] == [2, 2]
    assert pickle.loads(pickle.dumps(thrice)) is thrice
