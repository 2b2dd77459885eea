"""Losses."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import aten, call, cast, rule

_REDUCTIONS = ("none", "mean", "sum")


def _distance(name: str, out: None, x: Tensor, target: Tensor, reduction: int = 1, *width: float) -> Tensor:
    dtype = torch.promote_types(x.dtype, target.dtype)
    options = dict(zip(["beta" if name == "smooth_l1_loss" else "delta"], width))
    return call(name, cast(x, dtype), cast(target, dtype), reduction=_REDUCTIONS[reduction], **options)


for _name in ("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"):
    rule(getattr(aten, _name), forms=False)(functools.partial(_distance, _name))


@rule(aten.binary_cross_entropy, forms=False)
def _binary(out: None, x: Tensor, target: Tensor, weight: Any = None, reduction: int = 1) -> Tensor:
    return call("binary_cross_entropy", x, cast(target, x.dtype), weight, reduction=_REDUCTIONS[reduction])


@rule(aten.binary_cross_entropy_with_logits, forms=False)
def _binary_with_logits(
    out: None, x: Tensor, target: Tensor, weight: Any = None, pos_weight: Any = None, reduction: int = 1
) -> Tensor:
    target, weight, pos_weight = (cast(each, x.dtype) for each in (target, weight, pos_weight))
    return call(
        "binary_cross_entropy_with_logits", x, target, weight, reduction=_REDUCTIONS[reduction], pos_weight=pos_weight
    )


@rule(aten.nll_loss_nd, aten.nll_loss, forms=False)
def _nll(out: None, x: Tensor, target: Tensor, weight: Any = None, reduction: int = 1, ignored: int = -100) -> Tensor:
    return call("nll_loss", x, target, weight, ignore_index=ignored, reduction=_REDUCTIONS[reduction])


@rule(aten.cross_entropy_loss, forms=False)
def _cross_entropy(
    out: None,
    x: Tensor,
    target: Tensor,
    weight: Any = None,
    reduction: int = 1,
    ignored: int = -100,
    smoothing: float = 0,
) -> Tensor:
    target = cast(target, x.dtype) if target.is_floating_point() else target
    return call(
        "cross_entropy",
        x,
        target,
        weight,
        ignore_index=ignored,
        reduction=_REDUCTIONS[reduction],
        label_smoothing=smoothing,
    )
