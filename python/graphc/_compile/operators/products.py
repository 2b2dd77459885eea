"""Matrix products, convolutions and attention."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.scatters import run_numbers
from graphc._compile.operators.table import aten, call, cast, draws_from, rule
from graphc._compile.tensors.traced import Form
from graphc._errors import Unsupported


@rule(aten.matmul, aten.mm.default, aten.bmm.default, aten.mv, aten.dot, aten.vdot, forms=False)
def _matmul(out: None, x: Tensor, y: Tensor) -> Tensor:
    return call("matmul", x, y)


@rule(aten.linear, forms=False)
def _linear(out: None, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if weight.dim() != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        return NotImplemented
    return call("linear", x, weight, bias)


@rule(aten.einsum, forms=False)
def _einsum(out: None, equation: str, operands: list[Tensor], path: Any = None) -> Any:
    """A `path` is a better order than from left to right, which torch's own products follow."""
    is_plain = path is None and operands[0].is_floating_point() and len({each.dtype for each in operands}) == 1
    return call("einsum", equation, operands) if is_plain and len(operands) > 1 else NotImplemented


@rule(aten.addmm.default, aten.baddbmm.default, aten.addbmm, aten.addmv)
def _add_product(out: Form, bias: Tensor, x: Tensor, y: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = call("einsum", "bij,bjk->ik", x, y) if x.dim() > len(out.shape) == 2 else call("matmul", x, y)
    alpha, beta = cast(alpha, out.dtype), cast(beta, out.dtype)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


@rule(aten._grouped_mm, forms=False)
def _grouped_mm(out: None, x: Tensor, weights: Tensor, ends: Any = None, bias: Any = None, dtype: Any = None) -> Tensor:
    """Each run of rows is multiplied by its own matrix, as in a mixture of experts.

    The runs' lengths are data, so each is padded to whole blocks of rows. With blocks of the mean length, there are
    at most twice as many blocks as runs.
    """
    if (x.dim(), weights.dim()) != (2, 3) or bias is not None or dtype not in (None, x.dtype):
        raise Unsupported("graphc has it only for rows and a stack of matrices")
    (count, width), runs, ends = x.shape, len(weights), cast(ends, torch.int64)
    block = max(1, -(-count // runs))
    starts = torch.cat([ends.new_zeros(1), ends])
    first_blocks = torch.cat([ends.new_zeros(1), ((starts.diff() + block - 1) // block).cumsum(0)])
    # The rows after the last run come to lie after the last block, and give zeros.
    run_of_row, blocks = run_numbers(ends, count), 2 * runs
    places = (first_blocks * block - starts)[run_of_row] + torch.arange(count)
    places = places.masked_fill(run_of_row == runs, blocks * block)
    padded = x.new_zeros(blocks * block + 1, width).index_copy(0, places, x)[:-1].reshape(blocks, block, width)
    products = padded @ weights.index_select(0, run_numbers(first_blocks[1:-1], blocks))
    return torch.constant_pad_nd(products.flatten(0, 1), [0, 0, 0, 1]).index_select(0, places)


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


@rule(aten._scaled_dot_product_flash_attention_for_cpu)
def _flash_attention(
    out: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    p: float = 0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    """Its second result is the logarithm of each row's sum, and has no gradient."""
    keys = k.repeat_interleave(q.shape[1] // k.shape[1], 1)
    scores = (q @ keys.mT * (q.shape[-1] ** -0.5 if scale is None else scale)).detach()
    scores = scores if attn_mask is None else scores + attn_mask.detach()
    if is_causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    totals = scores.logsumexp(-1)
    result = _attention(None, q, k, v, attn_mask, p, is_causal, scale=scale, enable_gqa=True)
    return result, totals.masked_fill(totals == -torch.inf, 0)
