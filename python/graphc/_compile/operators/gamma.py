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


@rule(aten._standard_gamma_grad)
def _slope(out: Any, shape: Tensor, x: Tensor) -> Tensor:
    """How a draw moves with the shape `a` while its quantile stays.

    With `t = x exp(u)`, that is `x` times the integral of `(log t - digamma(a)) exp(a u - t + x)` over `u > 0`, or
    minus that over `u < 0`. It takes the side on which the second factor falls off smoothly.
    """
    a, x = shape.double().unsqueeze(-1), x.double().unsqueeze(-1)
    excess = x.log() - a.digamma()
    side = torch.where((excess > 0) & (x > 1), 1.0, -1.0).double()
    width = 1 / ((x - a).abs() + x.sqrt())
    # Takahasi and Mori's substitution, under which the trapezoid rule converges very fast.
    step = 16 / _INTERVALS
    s = torch.arange(_INTERVALS, dtype=torch.float64) * step - 3.5
    distance = width * (s - (-s).exp()).exp()
    u = side * distance
    integrand = side * (excess + u) * (a * u - x * u.expm1()).exp() * distance * (1 + (-s).exp())
    return (x * integrand).sum(-1) * step


@rule(aten._standard_gamma)
def _standard_gamma(out: Form, shape: Tensor, generator: Any = None) -> Tensor:
    drawn = _draw(shape.detach().double(), generator)
    value = drawn.to(out.dtype).clamp_min(torch.finfo(out.dtype).tiny)
    if not has_history(shape):
        return value
    return grafted(value, shape * _slope(out, shape.detach(), drawn).to(out.dtype))


@rule(aten._sample_dirichlet)
def _dirichlet(out: Form, concentration: Tensor, generator: Any = None) -> Tensor:
    drawn, limits = _draw(concentration.detach().double(), generator), torch.finfo(out.dtype)
    return (drawn / drawn.sum(-1, keepdim=True)).clamp(limits.tiny, 1 - limits.eps / 2)
