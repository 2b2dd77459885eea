"""A physics-informed network recovers the hidden wave speed of a square medium from recordings of a wave in it.

One network fits the wave `u(x, y, t)`. Another gives the speed `c(x, y)`, and learns only from the
equation `u_tt = c² (u_xx + u_yy)`. The step is ordinary PyTorch; `--eager` runs it without graphc.
"""

import argparse
import math
import time

import graphc
import torch
import torch.nn.functional as F
from torch import Tensor, nn

#: The points along each side of the simulated square, which reaches from -1 to 1, as time does.
GRID, TICKS = 65, 200
SENSOR_SPACING = 4
BATCH = 256
EQUATION_WEIGHT = 1e-3


class Sine(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sin()


def mlp(widths: list[int], activation: type[nn.Module]) -> nn.Sequential:
    net = nn.Sequential(nn.Linear(widths[0], widths[1]))
    for index in range(1, len(widths) - 1):
        net.extend([activation(), nn.Linear(widths[index], widths[index + 1])])
    return net


def hidden_speed(x: Tensor, y: Tensor) -> Tensor:
    """A fast patch and a slow one."""
    fast, slow = (torch.exp(-((x - cx) ** 2 + (y - cy) ** 2) / 0.15) for cx, cy in ((0.35, 0.3), (-0.35, -0.3)))
    return 1 + 0.4 * fast - 0.3 * slow


def record(x: Tensor, y: Tensor, speed: Tensor) -> Tensor:
    """Simulates a membrane by finite differences. Each row is a reading: `x`, `y`, `t` and `u`."""

    def mode(waves: int, along: Tensor) -> Tensor:
        return torch.sin(waves * math.pi * (along + 1) / 2)

    before = now = mode(1, y) * mode(2, x) + mode(3, y) * mode(1, x)
    readings, stiffness = [], (speed * (GRID - 1) / TICKS) ** 2
    for tick in range(TICKS):
        fields = torch.stack([x, y, torch.full_like(x, 2 * tick / TICKS - 1), now], -1)
        readings.append(fields[::SENSOR_SPACING, ::SENSOR_SPACING].flatten(0, 1))
        around = now.roll(1, 0) + now.roll(-1, 0) + now.roll(1, 1) + now.roll(-1, 1)
        later = 2 * now - before + stiffness * (around - 4 * now)
        before, now = now, F.pad(later[1:-1, 1:-1], (1, 1, 1, 1))
    return torch.cat(readings)


def slope(u: Tensor, points: Tensor) -> Tensor:
    return torch.autograd.grad(u.sum(), points, create_graph=True)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--eager", action="store_true")
    options = parser.parse_args()

    torch.manual_seed(0)
    y, x = torch.meshgrid([torch.linspace(-1, 1, GRID)] * 2, indexing="ij")
    truth = hidden_speed(x, y)
    readings = record(x, y, truth)

    wave_net, speed_net = mlp([3, 48, 48, 48, 1], Sine), mlp([2, 32, 32, 1], nn.Tanh)
    opt = torch.optim.Adam(
        [*wave_net.parameters(), *speed_net.parameters()],
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(opt, 1e-2, total_steps=options.steps)

    def speed(places: Tensor) -> Tensor:
        return 1 + 0.5 * speed_net(2 * places).squeeze(-1)

    def step(sensed: Tensor) -> tuple[float, float]:
        data_loss = F.mse_loss(wave_net(4 * sensed[:, :3]), sensed[:, 3:])
        points = (2 * torch.rand(BATCH, 3) - 1).requires_grad_()
        first = slope(wave_net(4 * points), points)
        u_xx, u_yy, u_tt = (slope(first[:, axis], points)[:, axis] for axis in range(3))
        equation_loss = (u_tt - speed(points[:, :2]) ** 2 * (u_xx + u_yy)).square().mean()
        opt.zero_grad()
        (data_loss + EQUATION_WEIGHT * equation_loss).backward()
        opt.step()
        return data_loss.item(), equation_loss.item()

    train = step if options.eager else graphc.compile(step)
    start = time.perf_counter()
    for count in range(1, options.steps + 1):
        data_loss, equation_loss = train(readings[torch.randint(len(readings), (BATCH,))])
        schedule.step()
        if count % 1000 == 0 or count == options.steps:
            with torch.no_grad():
                error = (speed(torch.stack([x, y], -1)) - truth).abs().mean()
            print(
                f"step {count:5}  data {data_loss:.5f}  equation {equation_loss:7.3f}  error in the speed {error:.3f}"
            )
    print(f"{time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
