"""Logic, on truths and on the bits of integers."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import as_tensor, aten, call, constant, rule
from graphc._compile.tensors.traced import Form


def _logical(name: str, out: Form, *operands: Any) -> Tensor:
    if out.dtype == torch.bool:
        return call(name, *[as_tensor(each, torch.bool) for each in operands])
    # graphc's integers have no bitwise operations, so the bits are laid out along a new axis.
    powers = constant(lambda: 1 << torch.arange(64))
    columns = [as_tensor(each, torch.int64).unsqueeze(-1) for each in operands]
    bits = [torch.cat([each // powers[:-1] % 2 == 1, each < 0], -1) for each in columns]
    return (call(name, *bits) * powers).sum(-1)


for _name in ("and", "or", "xor"):
    rule(getattr(aten, f"logical_{_name}"), getattr(aten, f"bitwise_{_name}"))(
        functools.partial(_logical, f"logical_{_name}")
    )


@rule(aten.logical_not, aten.bitwise_not)
def _not(out: Form, x: Tensor) -> Tensor:
    return call("logical_not", x) if out.dtype == torch.bool else -1 - x


@rule(aten.bitwise_left_shift, aten.__lshift__)
def _left_shift(out: Form, x: Any, places: Any) -> Tensor:
    return as_tensor(x, torch.int64) * 2 ** as_tensor(places, torch.int64)


@rule(aten.bitwise_right_shift, aten.__rshift__)
def _right_shift(out: Form, x: Any, places: Any) -> Tensor:
    x, places = as_tensor(x, torch.int64), as_tensor(places, torch.int64)
    return torch.where((places >= 0) & (places < 63), x // 2 ** places.clamp(0, 62), -(x < 0).long())
