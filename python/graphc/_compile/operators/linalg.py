"""Factorisations, solvers and functions of small matrices. Each is unrolled, with a few operations for each column."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphc._compile.operators.table import aten, call, follow, grafted, rule, tied
from graphc._compile.tensors.traced import Form
from graphc._errors import Unsupported

_MOST_COLUMNS = 256


def _columns(count: int) -> range:
    if count > _MOST_COLUMNS:
        raise Unsupported(f"graphc factorises and solves only matrices of up to {_MOST_COLUMNS} columns")
    return range(count)


def _substituted(a: Tensor, b: Tensor, is_upper: bool, is_unit: bool = False) -> Tensor:
    """The `x` of `a @ x = b`. It reads one triangle of `a`."""
    if is_upper:
        return _substituted(a.flip(-2, -1), b.flip(-2), False, is_unit).flip(-2)
    rest, rows = b.expand(*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), []
    for k in _columns(a.shape[-1]):
        rows.append(rest[..., :1, :] if is_unit else rest[..., :1, :] / a[..., k : k + 1, k : k + 1])
        rest = rest[..., 1:, :] - a[..., k + 1 :, k : k + 1] * rows[-1]
    return torch.cat(rows, -2) if rows else rest + a.sum()


@rule(aten.linalg_solve_triangular)
def _solve_triangular(
    out: Form, a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    return _substituted(a, b, upper, unitriangular) if left else _substituted(a.mT, b.mT, not upper, unitriangular).mT


@rule(aten.triangular_solve)
def _triangular_solve(
    out: Any, b: Tensor, a: Tensor, upper: bool = True, transpose: bool = False, is_unit: bool = False
) -> Any:
    return _substituted(a.mT if transpose else a, b, upper != transpose, is_unit), a.expand(out[1].shape)


def _first_failure(has_failed: Tensor) -> Tensor:
    """LAPACK's `info`: the first column that failed, counted from 1, or 0."""
    return torch.constant_pad_nd(has_failed.long(), [1, 0]).argmax(-1)


@rule(aten._linalg_check_errors, forms=False)
def _check_errors(out: None, info: Tensor, name: str, is_matrix: bool = True) -> None:
    if follow(info.any()):
        raise torch.linalg.LinAlgError(f"the matrix is {'not positive-definite' if 'cholesky' in name else 'singular'}")


def _info(has_failed: Tensor, checks: bool, name: str) -> Tensor:
    info = _first_failure(has_failed)
    if checks:
        _check_errors(None, info, name)
    return info


@rule(aten.linalg_cholesky_ex)
def _cholesky(out: Any, a: Tensor, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    # As in torch, the value comes from one triangle, and the gradient is symmetric.
    rest, columns = grafted(a.mT if upper else a, (a + a.mT) / 2), []
    for k in _columns(a.shape[-1]):
        column = rest[..., :1] / rest[..., :1, :1].sqrt()
        columns.append(torch.constant_pad_nd(column, [0, 0, k, 0]))
        rest = rest[..., 1:, 1:] - column[..., 1:, :] * column[..., 1:, :].mT
    lower = torch.cat(columns, -1) if columns else rest
    return lower.mT if upper else lower, _info(~(lower.diagonal(0, -2, -1) > 0), check_errors, "cholesky")


@rule(aten.cholesky_solve)
def _cholesky_solve(out: Any, b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mT if upper else factor
    return _substituted(lower.mT, _substituted(lower, b, False), True)


@rule(aten.cholesky_inverse)
def _cholesky_inverse(out: Form, factor: Tensor, upper: bool = False) -> Tensor:
    # Torch reads one triangle, and gives a gradient to both.
    lower = factor.mT if upper else factor
    lower, identity = grafted(lower.tril(), lower), torch.eye(factor.shape[-1], dtype=factor.dtype)
    inverse = _lu(lower).solve(identity)
    return inverse.mT @ inverse


class _Lu(NamedTuple):
    #: `U`, with `L` below its diagonal.
    packed: Tensor
    #: The row that each step exchanged its own with.
    pivots: Tensor
    #: The original row in each place.
    order: Tensor

    @property
    def diagonal(self) -> Tensor:
        return self.packed.diagonal(0, -2, -1)

    @property
    def parity(self) -> Tensor:
        return 1 - 2 * ((self.pivots != torch.arange(self.pivots.shape[-1])).sum(-1) % 2)

    def solve(self, b: Tensor) -> Tensor:
        batch = torch.broadcast_shapes(self.order.shape[:-1], b.shape[:-2])
        shape = (*batch, *b.shape[-2:])
        ordered = b.expand(shape).gather(-2, self.order.unsqueeze(-1).expand(shape))
        return _substituted(self.packed, _substituted(self.packed, ordered, False, True), True)


def _lu(a: Tensor) -> _Lu:
    """Gaussian elimination with partial pivoting."""
    rows, columns = torch.arange(a.shape[-2]), torch.arange(a.shape[-1])
    order, pivots = rows.expand(a.shape[:-1]), [rows.new_zeros(*a.shape[:-2], 0)]
    for k in _columns(min(a.shape[-2:])):
        pivots.append(a[..., k:, k].abs().argmax(-1, keepdim=True) + k)
        exchange = torch.where(rows == k, pivots[-1], torch.where(rows == pivots[-1], k, rows))
        a, order = a.gather(-2, exchange.unsqueeze(-1).expand(a.shape)), order.gather(-1, exchange)
        pivot, is_below = a[..., k : k + 1, k : k + 1], rows.unsqueeze(1) > k
        factors = a[..., k : k + 1] / pivot.masked_fill(pivot == 0, 1)
        eliminated = torch.where(columns == k, factors, a - factors * a[..., k : k + 1, :])
        a = torch.where(is_below & (columns >= k), eliminated, a)
    return _Lu(a, torch.cat(pivots, -1), order)


@rule(aten.linalg_det)
def _det(out: Form, a: Tensor) -> Tensor:
    lu = _lu(a)
    return lu.diagonal.prod(-1) * lu.parity


@rule(aten.linalg_slogdet)
def _slogdet(out: Any, a: Tensor) -> tuple[Tensor, Tensor]:
    lu = _lu(a)
    return lu.diagonal.sign().prod(-1) * lu.parity, lu.diagonal.abs().log().sum(-1)


@rule(aten.linalg_inv_ex)
def _inverse(out: Any, a: Tensor, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    lu = _lu(a)
    return lu.solve(torch.eye(a.shape[-1], dtype=a.dtype)), _info(lu.diagonal == 0, check_errors, "inv")


@rule(aten.linalg_solve_ex)
def _solve(out: Any, a: Tensor, b: Tensor, left: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    lu, is_vector = _lu(a if left else a.mT), b.dim() == 1 or b.shape == a.shape[:-1]
    solution = lu.solve(b.unsqueeze(-1) if is_vector else b if left else b.mT)
    solution = solution.squeeze(-1) if is_vector else solution if left else solution.mT
    return solution, _info(lu.diagonal == 0, check_errors, "solve")


@rule(aten.linalg_lu_factor_ex)
def _lu_factor(out: Any, a: Tensor, pivot: bool = True, check_errors: bool = False) -> Any:
    if not pivot:
        return NotImplemented
    lu = _lu(a)
    return lu.packed, lu.pivots + 1, _info(lu.diagonal == 0, check_errors, "lu_factor")


@rule(aten.linalg_householder_product)
def _householder_product(out: Form, vectors: Tensor, scales: Tensor) -> Tensor:
    identity = torch.eye(*vectors.shape[-2:], dtype=vectors.dtype)
    vectors, product = vectors.tril(-1) + identity, tied(identity.expand(out.shape), vectors)
    for k in reversed(_columns(scales.shape[-1])):
        vector = vectors[..., k : k + 1]
        product = product - scales[..., k, None, None] * vector * (vector.mT @ product)
    return product


@rule(aten.linalg_matrix_exp)
def _matrix_exp(out: Form, a: Tensor) -> Tensor:
    """Taylor's series for a matrix that is halved until its norm is below 1, and then as many squarings."""
    if a.numel() == 0:
        return a
    terms, most_halvings = 18, 24
    halvings = a.detach().abs().sum(-2, keepdim=True).amax(-1, keepdim=True).log2().ceil().clamp_min(0)
    call("assert_all", ~(halvings > most_halvings))
    small, identity = a.double() / halvings.exp2(), torch.eye(a.shape[-1], dtype=torch.float64)
    power = identity
    for k in range(terms, 0, -1):
        power = identity + small @ power / k
    for done in range(most_halvings):
        power = power @ torch.where(halvings > done, power, identity)
    return power
