"""The training of benches/sizes.rs on eager PyTorch, which needs no padding."""

from __future__ import annotations

import time

import torch

STEPS, GRAPHS, FEATURES, WIDTH = 200, 32, 16, 64


def graph(number: int) -> tuple[torch.Tensor, torch.Tensor]:
    nodes = 10 + number * number % 10_007 % 41
    ring = [(node, (node + 1) % nodes) for node in range(nodes)]
    chords = [(node, (node + 5) % nodes) for node in range(0, nodes, 2)]
    edges = ring + [(end, start) for start, end in ring] + chords
    features = (number + torch.outer(torch.arange(nodes), torch.arange(FEATURES))).sin()
    return features, torch.tensor(edges).T


def main() -> None:
    graphs = [graph(number) for number in range(STEPS * GRAPHS)]
    labels = torch.arange(GRAPHS) % 2
    layers = [torch.nn.Linear(size, WIDTH) for size in (FEATURES, WIDTH, WIDTH)]
    head = torch.nn.Linear(WIDTH, 2)
    optimizer = torch.optim.Adam(torch.nn.ModuleList([*layers, head]).parameters())
    start = time.perf_counter()
    for step in range(STEPS):
        features, lists = zip(*graphs[step * GRAPHS : (step + 1) * GRAPHS], strict=True)
        counts = torch.tensor([len(rows) for rows in features])
        firsts = (counts.cumsum(0) - counts).repeat_interleave(torch.tensor([own.shape[1] for own in lists]))
        x, edges = torch.cat(features), torch.cat(lists, 1) + firsts
        for layer in layers:
            x = layer(x.index_add(0, edges[1], x.index_select(0, edges[0]))).relu()
        pooled = torch.zeros(GRAPHS, WIDTH).index_add(0, torch.repeat_interleave(counts), x)
        optimizer.zero_grad()
        torch.autograd.backward(torch.nn.functional.cross_entropy(head(pooled), labels))
        optimizer.step()
    print(f"eager PyTorch                {(time.perf_counter() - start) * 1e3 / STEPS:.2f}")


if __name__ == "__main__":
    main()
