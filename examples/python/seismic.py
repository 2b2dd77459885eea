"""Full-waveform inversion finds the speed of sound in the ground from what its edges hear.

Each step simulates eight shots by finite differences, compares their echoes with the recorded ones,
and sends the gradient back through every tick. The ticks are a `graphc.scan`, so they are compiled
once. `--eager` runs the same code as a plain loop. The picture needs Pillow.
"""

import argparse
import math
import time
from pathlib import Path

import graphc
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

#: The cells along each side, and the ticks of a shot. Speeds are in cells a tick.
GRID, TICKS = 64, 400
#: The cells at each edge that absorb the wave. Sources and receivers stand just inside them.
SPONGE = 8
BACKGROUND = 0.4
#: Of the source, in cycles a tick.
FREQUENCY = 0.03
SHOTS = [(9, 20), (9, 43), (54, 20), (54, 43), (20, 9), (43, 9), (20, 54), (43, 54)]

y, x = torch.meshgrid(torch.arange(float(GRID)), torch.arange(float(GRID)), indexing="ij")
middle = (GRID - 1) / 2
damping = torch.exp(-0.003 * (torch.maximum((y - middle).abs(), (x - middle).abs()) - middle + SPONGE).relu() ** 2)
sources = torch.stack([torch.exp(-((y - row) ** 2 + (x - column) ** 2)) for row, column in SHOTS])
phase = (torch.arange(TICKS) * FREQUENCY - 1.2) * math.pi
ricker = (1 - 2 * phase**2) * torch.exp(-(phase**2))


def disc(row: int, column: int, radius: float) -> Tensor:
    return torch.sigmoid(2 * (radius - torch.hypot(y - row, x - column)))


def simulate(speed: Tensor) -> Tensor:
    """What four lines of receivers hear of each shot, at each tick."""
    still, stiffness = torch.zeros_like(sources), speed**2

    def tick(wave: tuple[Tensor, Tensor], push: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
        now, before = wave
        u = F.pad(now, (1, 1, 1, 1))
        bend = u[:, :-2, 1:-1] + u[:, 2:, 1:-1] + u[:, 1:-1, :-2] + u[:, 1:-1, 2:] - 4 * now
        later = damping * (2 * now - damping * before + stiffness * bend + push * sources)
        lines = [later.select(axis, at) for at in (SPONGE, GRID - 1 - SPONGE) for axis in (1, 2)]
        return (later, now), torch.cat(lines, 1)

    heard: Tensor = graphc.scan(tick, (still, still), ricker)[1]
    return heard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--budget", help="a cap on the step's working memory, such as 16MiB")
    parser.add_argument("--eager", action="store_true", help="run without graphc.compile")
    parser.add_argument("--out", type=Path, default=Path("target/seismic.png"), help="where the picture goes")
    options = parser.parse_args()

    truth = 0.05 * disc(26, 25, 8) - 0.05 * disc(39, 40, 6)
    recorded = simulate(BACKGROUND + truth)
    speed = torch.nn.Parameter(torch.full((GRID, GRID), BACKGROUND))
    opt = torch.optim.Adam([speed], lr=1.5e-3, eps=1e-3)

    def train() -> float:
        misfit = F.mse_loss(simulate(speed), recorded) / recorded.square().mean()
        opt.zero_grad()
        misfit.backward()
        opt.step()
        return misfit.item()

    step = train if options.eager else graphc.compile(train, budget=options.budget)
    start = time.perf_counter()
    for number in range(1, options.steps + 1):
        misfit = step()
        if number == 1 or number % 25 == 0:
            print(f"step {number:3}  misfit {misfit:.6f}  {time.perf_counter() - start:.1f} s")

    found = speed.detach() - BACKGROUND
    panels = torch.cat([truth / 0.14 + 0.5, torch.ones(GRID, 1), found / 0.14 + 0.5], 1).clamp(0, 1)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(torch.kron(255 * panels, torch.ones(5, 5)).byte().numpy()).save(options.out)
    print(f"the hidden and the recovered speed are in {options.out}")
    print(f"the two discs are recovered with an error of {100 * (found - truth).norm() / truth.norm():.1f}%")


if __name__ == "__main__":
    main()
