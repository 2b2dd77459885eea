"""The same loops in JAX, with `lax.scan` under `jit`, and in PyTorch, with a plain loop or `nn.LSTM`.

    python peers.py jax|torch PROBLEM LENGTH DATA.safetensors

It prints the median time, and how far its gradients are from those in the file.
"""

from __future__ import annotations

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from problems import LSTM_SIZE, ODE_STEP, PROBLEMS, Problem
from safetensors.numpy import load_file

Tensors = dict[str, Any]
SECONDS = 2


def loss_of(name: str, t: Tensors, length: int, xp: Any, scan: Any, pad: Any) -> Any:
    """The wave or the ODE, in the array module `xp`."""

    def tick(carry: Any, push: Any) -> Any:
        u, p = carry
        q = pad(u)
        bend = q[:-2, 1:-1] + q[2:, 1:-1] + q[1:-1, :-2] + q[1:-1, 2:] - 4 * u
        n = 1.99 * u - 0.99 * p + t["speed"] * bend + push * t["place"]
        return (n, u), n[9, 20]

    def slope(z: Any) -> Any:
        return xp.tanh(z @ t["w1"].T + t["b1"]) @ t["w2"].T + t["b2"]

    def advance(z: Any, _: Any) -> Any:
        k0 = slope(z)
        k1 = slope(z + ODE_STEP / 2 * k0)
        k2 = slope(z + ODE_STEP / 2 * k1)
        n = z + (k0 + 2 * k1 + 2 * k2 + slope(z + ODE_STEP * k2)) * (ODE_STEP / 6)
        return n, n

    if name == "wave":
        _, ys = scan(tick, (xp.zeros_like(t["place"]),) * 2, t["source"])
    else:
        _, ys = scan(advance, t["start"], xp.zeros(length))
    return (ys**2).mean()


def on_jax(name: str, problem: Problem, data: Tensors) -> Callable[[], list[Any]]:
    import jax
    import jax.numpy as jnp

    def layer(xs: Any, wi: Any, wh: Any, bi: Any, bh: Any) -> Any:
        def cell(carry: Any, fed: Any) -> Any:
            i, f, g, o = jnp.split(fed + carry[0] @ wh.T, 4, 1)
            c = jax.nn.sigmoid(f) * carry[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return jax.lax.scan(cell, (jnp.zeros_like(xs[0]),) * 2, xs @ wi.T + bi + bh)[1]

    def loss(trained: list[Any], others: Tensors) -> Any:
        t = others | dict(zip(problem.trained, trained))
        if name != "lstm":
            return loss_of(name, t, problem.length, jnp, jax.lax.scan, lambda u: jnp.pad(u, 1))
        ys = t["xs"]
        for index in range(2):
            ys = layer(ys, *(t[f"{kind}_l{index}"] for kind in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")))
        return (ys**2).mean()

    trained = [jnp.asarray(data[each]) for each in problem.trained]
    others, step = {each: jnp.asarray(data[each]) for each in problem.data}, jax.jit(jax.grad(loss))
    return lambda: jax.block_until_ready(step(trained, others))


def on_torch(name: str, problem: Problem, data: Tensors) -> Callable[[], list[Any]]:
    import torch

    def scan(body: Any, carry: Any, xs: Any) -> Any:
        ys = []
        for x in xs.unbind():
            carry, y = body(carry, x)
            ys.append(y)
        return carry, torch.stack(ys)

    torch.set_flush_denormal(True)
    t = {each: torch.tensor(data[each], requires_grad=each in problem.trained) for each in problem.tensors}
    net = torch.nn.LSTM(LSTM_SIZE, LSTM_SIZE, num_layers=2)
    if name == "lstm":
        net.load_state_dict({each: t[each] for each in problem.trained})
        t |= dict(net.named_parameters())

    def step() -> list[Any]:
        if name == "lstm":
            loss = net(t["xs"])[0].square().mean()
        else:
            loss = loss_of(name, t, problem.length, torch, scan, lambda u: torch.nn.functional.pad(u, (1, 1, 1, 1)))
        return list(torch.autograd.grad(loss, [t[each] for each in problem.trained]))

    return step


def distance(found: list[Any], wanted: list[Any]) -> float:
    """The largest difference in any gradient, as a share of that gradient's largest element."""
    return max(float(np.abs(np.asarray(a) - b).max() / np.abs(b).max()) for a, b in zip(found, wanted))


if __name__ == "__main__":
    peer, name, length, file = sys.argv[1:]
    problem, data = PROBLEMS[name][0](int(length)), load_file(file)
    step = {"jax": on_jax, "torch": on_torch}[peer](name, problem, data)
    off, times = distance(step(), [data[f"d.{each}"] for each in problem.trained]), list[float]()
    while len(times) < 3 or sum(times) < SECONDS:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    print(json.dumps({"step_ms": 1e3 * statistics.median(times), "off": off}))
