"""Times what a warm call of `small_mlp` spends outside its kernels.

    python benches/pytorch/overhead.py

The first figure is a call's median time less the profile's, whose clocks slow the kernels a little.
The second is an upper bound: the whole call of the same step with one element in each tensor.
Each is measured in several rounds, and its best counts.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import graphc
import torch
import torch.nn.functional as F
from steps import mlp, small_mlp, training

ROUNDS, CALLS = 10, 1000


def microseconds(step: Callable[..., Any], batch: Callable[[], tuple[Any, ...]]) -> float:
    times = []
    for _ in range(CALLS):
        arguments, start = batch(), time.perf_counter()
        step(*arguments)
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def main() -> None:
    (eager, batch), net = small_mlp(), mlp(1, 1, 1, 1)
    step, least = graphc.compile(eager), graphc.compile(training(net, lambda x, y: F.mse_loss(net(x), y)))
    rounds = [
        (
            microseconds(step, batch),
            1e6 * step.profile(*batch(), runs=CALLS).seconds,
            microseconds(least, lambda: (torch.randn(1, 1), torch.randn(1, 1))),
        )
        for _ in range(ROUNDS)
    ]
    call, kernels, bound = map(min, zip(*rounds))
    print(f"a call takes {call:.1f} µs and its kernels {kernels:.1f}, which leaves {call - kernels:.1f}")
    print(f"with one element in each tensor, a call takes {bound:.1f} µs")


if __name__ == "__main__":
    main()
