"""Times ResNet-18's training step with and without `graphc.check` watching.

    python benches/pytorch/watching.py

The two take turns, and the median of all their steps counts.
"""

import contextlib
import io
import statistics
import time

import graphc
import torch
import torch.nn.functional as F
import torchvision

ROUNDS, STEPS = 4, 4


def main() -> None:
    net = torchvision.models.resnet18(num_classes=10)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)

    def steps(x: torch.Tensor, y: torch.Tensor) -> list[float]:
        times = []
        for _ in range(STEPS):
            start = time.perf_counter()
            optimizer.zero_grad()
            F.cross_entropy(net(x), y).backward()
            optimizer.step()
            times.append(1000 * (time.perf_counter() - start))
        return times

    print("| batch | plain, ms | watched, ms | ratio |\n|---|--:|--:|--:|")
    for batch, side in (8, 32), (32, 32), (8, 224):
        x, y = torch.randn(batch, 3, side, side), torch.randint(10, (batch,))
        steps(x, y)
        plain, watched = [], []
        for _ in range(ROUNDS):
            plain += steps(x, y)
            with contextlib.redirect_stderr(io.StringIO()), graphc.check(watch=STEPS, deny_warnings=True):
                watched += steps(x, y)
        without, within = statistics.median(plain), statistics.median(watched)
        print(f"| {batch} × {side} × {side} | {without:.0f} | {within:.0f} | {within / without:.2f} |")


if __name__ == "__main__":
    main()
