"""Matrix products, convolutions and attention."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from graphc._compile.operators.table import aten, call, draws_from, rule
from graphc._compile.tensors.traced import Form


@rule(aten.matmul, aten.mm.default, aten.bmm.default, aten.mv, aten.dot, aten.vdot, forms=False)
def _matmul(out: None, x: Tensor, y: Tensor) -> Tensor:
    return call("matmul", x, y)


@rule(aten.linear, forms=False)
def _linear(out: None, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if weight.dim() != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        return NotImplemented
    return call("linear", x, weight, bias)


@rule(aten.addmm.default, aten.baddbmm.default, aten.addmv)
def _add_product(out: Form, bias: Tensor, x: Tensor, y: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = call("matmul", x, y)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


@rule(aten.convolution)
def _convolution(
    out: Form,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
) -> Tensor:
    rank = weight.dim() - 2
    if transposed:
        return call(f"conv_transpose{rank}d", x, weight, bias, stride, padding, output_padding, groups, dilation)
    return call(f"conv{rank}d", x, weight, bias, stride, padding, dilation, groups)


@rule(aten.scaled_dot_product_attention, forms=False)
def _attention(
    out: None, q: Tensor, k: Tensor, v: Tensor, mask: Any = None, p: float = 0, is_causal: bool = False, **options: Any
) -> Tensor:
    if p:
        draws_from(None)
    return call("scaled_dot_product_attention", q, k, v, mask, p, is_causal, **options)
