"""Draws from the gamma distribution, on which torch builds Beta, Dirichlet, Chi2 and Student's t."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from graphc._compile.operators.table import aten, call, draws_from, grafted, has_history, rule
from graphc._compile.tensors.traced import Form

#: Over 95% of the candidates are accepted, so one of this many is, but for a chance of 1e-16.
_CANDIDATES = 12
#: The intervals of the integral that gives a draw's gradient.
_INTERVALS = 140


def _draw(shape: Tensor, generator: Any) -> Tensor:
    """Marsaglia and Tsang's method, in `f64`. A shape below 1 is raised by 1, and the draw scaled back."""
    draws_from(generator)
    many = [_CANDIDATES, *shape.shape]
    normal, uniform = (call(name, many, dtype=torch.float64) for name in ("randn", "rand"))
    d = torch.where(shape < 1, shape + 1, shape) - 1 / 3
    cube = (1 + normal / (9 * d).sqrt()) ** 3
    is_accepted = (cube > 0) & (uniform.log() < normal.square() / 2 + d * (1 - cube + cube.log()))
    drawn = d * cube.gather(0, is_accepted.long().argmax(0, keepdim=True))[0]
    shrunk = drawn * (1 - call("rand", shape.shape, dtype=torch.float64)) ** (1 / shape)
    return torch.where(shape < 1, shrunk, drawn).clamp_min(torch.finfo(torch.float64).tiny)


def _quadrature(is_upwards: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
    """Points and weights for an integral from 0 to either infinity, of a function that falls off over `width`.

    Under Takahasi and Mori's substitution, the trapezoid rule converges very fast.
    """
    step = 16 / _INTERVALS
    s = torch.arange(_INTERVALS, dtype=torch.float64) * step - 3.5
    points = torch.where(is_upwards, width, -width) * (s - (-s).exp()).exp()
    return points, points * (1 + (-s).exp()) * step


@rule(aten._standard_gamma_grad, forms=False)
def _gamma_slope(out: Any, shape: Tensor, drawn: Tensor) -> Tensor:
    """How a draw `x` moves with the shape `a` while its quantile stays.

    With `t = x exp(u)`, that is `x` times the integral of `(log t - digamma(a)) exp(a u - t + x)` from `u = 0` to
    either infinity. It takes the side on which the second factor falls off smoothly.
    """
    a, x = shape.double().unsqueeze(-1), drawn.double().unsqueeze(-1)
    excess = x.log() - a.digamma()
    u, weights = _quadrature((excess > 0) & (x > 1), 1 / ((x - a).abs() + x.sqrt()))
    return (x * (excess + u) * (a * u - x * u.expm1()).exp() * weights).sum(-1).to(shape.dtype)


@rule(aten._dirichlet_grad, forms=False)
def _beta_slope(out: None, drawn: Tensor, concentration: Tensor, total: Tensor) -> Tensor:
    """The same for a draw from a beta distribution, divided by `1 - x`. Here `logit t = logit x + u`."""
    x, a, total = (each.double().unsqueeze(-1) for each in (drawn, concentration, total))
    u, weights = _quadrature(x * total > a, 1 / ((x * total - a).abs() + (x * (1 - x) * total).sqrt()))
    log_t, log_rest = (call("logsigmoid", sign * (x.log() - (-x).log1p() + u)) for sign in (1, -1))
    density = (a * (log_t - x.log()) + (total - a) * (log_rest - (-x).log1p())).exp()
    return (x * (log_t - a.digamma() + total.digamma()) * density * weights).sum(-1).to(drawn.dtype)


@rule(aten._standard_gamma)
def _standard_gamma(out: Form, shape: Tensor, generator: Any = None) -> Tensor:
    drawn = _draw(shape.detach().double(), generator)
    value = drawn.to(out.dtype).clamp_min(torch.finfo(out.dtype).tiny)
    if not has_history(shape):
        return value
    return grafted(value, shape * _gamma_slope(out, shape.detach(), drawn))


@rule(aten._sample_dirichlet, forms=False)
def _dirichlet(out: None, concentration: Tensor, generator: Any = None) -> Tensor:
    drawn, limits = _draw(concentration.detach().double(), generator), torch.finfo(concentration.dtype)
    return (drawn / drawn.sum(-1, keepdim=True)).to(concentration.dtype).clamp(limits.tiny, 1 - limits.eps / 2)
