"""The two functions behind `torch.amp.GradScaler`. Each changes several of its arguments."""

from __future__ import annotations

import torch
from torch import Tensor

from graphc._compile.trace import Trace


def unscale(_: Trace, gradients: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    for gradient in gradients:
        found_inf.masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(inverse_scale.reshape(()))


def update_scale(
    _: Trace, scale: Tensor, successes: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    has_failed, grown = found_inf.reshape(()) != 0, scale * growth
    is_due = successes + 1 == interval
    scale.copy_(torch.where(has_failed, scale * backoff, torch.where(is_due & grown.isfinite(), grown, scale)))
    successes.copy_(torch.where(has_failed | is_due, 0, successes + 1))
    return scale
