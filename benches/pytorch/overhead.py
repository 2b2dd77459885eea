"""Times what a warm call of `small_mlp` spends outside its kernels.

    python benches/pytorch/overhead.py

The first figure is a call's median time less the profile's, whose clocks slow the kernels a little.
The second is an upper bound: the whole call of the same step with one element in each tensor.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import graphc
import torch
import torch.nn.functional as F
from steps import mlp, small_mlp, training


def microseconds(step: Callable[..., Any], batch: Callable[[], tuple[Any, ...]]) -> float:
    times = []
    for _ in range(5000):
        arguments, start = batch(), time.perf_counter()
        step(*arguments)
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def main() -> None:
    eager, batch = small_mlp()
    step = graphc.compile(eager)
    call, kernels = microseconds(step, batch), 1e6 * step.profile(*batch(), runs=2000).seconds
    print(f"a call takes {call:.1f} µs and its kernels {kernels:.1f}, which leaves {call - kernels:.1f}")
    net = mlp(1, 1, 1, 1)
    least = graphc.compile(training(net, lambda x, y: F.mse_loss(net(x), y)))
    print(
        f"with one element in each tensor, a call takes {microseconds(least, lambda: (torch.randn(1, 1), torch.randn(1, 1))):.1f} µs"
    )


if __name__ == "__main__":
    main()
