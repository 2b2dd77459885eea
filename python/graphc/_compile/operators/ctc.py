"""The loss of connectionist temporal classification, unrolled over time."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import aten, call, cast, constant, follow, grafted, rule

#: Stands for the logarithm of zero, whose own gradient would be NaN.
_IMPOSSIBLE = -1e30


@rule(aten.ctc_loss, forms=False)
def _ctc_loss(
    out: None,
    logs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int = 1,
    zero_infinity: bool = False,
) -> Tensor:
    is_batched = logs.dim() == 3
    logs = logs if is_batched else logs.unsqueeze(1)
    frames, lengths = _lengths(input_lengths), _lengths(target_lengths)
    labels = _padded(cast(targets, torch.int64), lengths, blank)
    call("assert_all", (frames >= 0) & (frames <= len(logs)) & (lengths >= 0) & (lengths <= labels.shape[1]))
    is_heard = torch.arange(len(logs)).unsqueeze(1) < frames

    likelihood = _log_likelihood(logs, labels, lengths, is_heard, blank)
    # Torch's gradient is that with respect to the logits, which adds the probabilities.
    probabilities = logs.masked_fill(~is_heard.unsqueeze(2), -math.inf).exp().sum((0, 2))
    losses = grafted(-likelihood, probabilities - likelihood)
    is_impossible = likelihood < _IMPOSSIBLE / 2
    if zero_infinity:
        losses = losses.masked_fill(is_impossible, 0)
    else:
        spoiled = losses * torch.ones_like(losses).masked_fill(is_impossible, math.nan)
        losses = grafted(losses.masked_fill(is_impossible, math.inf), spoiled)
    if reduction == 0:
        return losses if is_batched else losses[0]
    return (losses / lengths.clamp_min(1)).mean() if reduction == 1 else losses.sum()


def _lengths(given: Any) -> Tensor:
    return cast(given if isinstance(given, Tensor) else constant(lambda: torch.tensor(given)), torch.int64).reshape(-1)


def _padded(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """A row for each example, with blanks after its labels."""
    if targets.dim() == 1 and len(lengths) > 1:
        places = (lengths.cumsum(0) - lengths).unsqueeze(1) + torch.arange(follow(lengths.max()))
        targets = targets[places.clamp_max(len(targets) - 1)]
    targets = targets if targets.dim() == 2 else targets.unsqueeze(0)
    return targets.masked_fill(torch.arange(targets.shape[1]) >= lengths.unsqueeze(1), blank)


def _log_likelihood(logs: Tensor, labels: Tensor, lengths: Tensor, is_heard: Tensor, blank: int) -> Tensor:
    """Sums over the paths through the labels, each of which has a blank before and after it."""

    def shifted(x: Tensor, by: int, fill: float) -> Tensor:
        return torch.constant_pad_nd(x, [by, 0], fill)[:, :-by]

    states = labels.new_full((len(labels), 2 * labels.shape[1] + 1), blank)
    states[:, 1::2] = labels
    cannot_skip = states == shifted(states, 2, blank)
    emitted = logs.gather(2, states.expand(len(logs), -1, -1)).clamp_min(_IMPOSSIBLE)
    paths = logs.new_full(states.shape, _IMPOSSIBLE)
    paths[:, 0] = 0
    for frame, is_live in zip(emitted.unbind(), is_heard.unsqueeze(2).unbind()):
        skipping = shifted(paths, 2, _IMPOSSIBLE).masked_fill(cannot_skip, _IMPOSSIBLE)
        arriving = torch.logaddexp(torch.logaddexp(paths, shifted(paths, 1, _IMPOSSIBLE)), skipping)
        paths = torch.where(is_live, arriving + frame, paths)
    ends = 2 * lengths.unsqueeze(1)
    return torch.logaddexp(paths.gather(1, ends), shifted(paths, 1, _IMPOSSIBLE).gather(1, ends)).squeeze(1)
