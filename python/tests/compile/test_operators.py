"""Operators that have a rule of their own give eager's values and gradients."""

import re
from pathlib import Path

import graphc
import pytest
import torch
import torch._dynamo  # As making an optimizer does.
import torch.nn.functional as F
from eagerly import like_eager, refused
from torch import linalg, special


def spd(x):
    return x @ x.mT + torch.eye(4)


def ctc(x, y, i):
    logs = torch.stack([x, y, x * y, x - y, y * 2]).log_softmax(2)
    labels, frames, lengths = i.clamp_min(1).expand(4, -1), torch.tensor([5, 4, 2, 5]), torch.tensor([2, 1, 3, 0])
    return F.ctc_loss(logs, labels, frames, lengths, reduction="none", zero_infinity=True)


#: `x` and `y` are floats of shape [4, 4], and `i` is four integers below 4.
CALLS = {
    "inverses": lambda x, y, i: [x.tanh().asin(), x.sin().acos(), x.atan2(y), x.asinh(), x.hypot(y), x.copysign(y)],
    "gamma": lambda x, y, i: [x.exp().lgamma(), x.exp().digamma(), x.exp().polygamma(2)],
    "normal": lambda x, y, i: [
        special.log_ndtr(x * 30),
        special.ndtri((-20 * x.abs()).exp()),
        special.erfcx(x.abs() * 30),
    ],
    "bessel": lambda x, y, i: [x.i0(), special.i1(x), special.i0e(x * 30), special.i1e(x * 30)],
    "large": lambda x, y, i: [F.selu(x * 200), F.celu(x * 200, 2.0), F.mish(x * 200)],
    "zeros": lambda x, y, i: [x.relu().sinc(), x.relu().xlogy(y.exp()), x.relu().fmax(y.relu())],
    "windows": lambda x, y, i: [x * torch.hamming_window(4) + torch.kaiser_window(4), F.rrelu(y)],
    "bits": lambda x, y, i: [(i - 2) & 6, (i - 2) | i.flip(0), ~i ^ -5, i << 3, (i - 9) >> i],
    "scans": lambda x, y, i: [x.relu().prod(1), x.cumprod(0), *x.cummax(1), x.logcumsumexp(1), *torch.var_mean(x, 0)],
    "order": lambda x, y, i: [
        *x.median(1),
        x.median(),
        *x.kthvalue(2),
        i.mode().values,
        torch.bucketize(x, y[0].sort()[0]),
    ],
    "scatters": lambda x, y, i: [
        x.scatter_reduce(0, i[:, None].expand(4, 4), y, "amax", include_self=False),
        x.index_reduce(1, i, y, "mean"),
        x.index_fill(0, i, y[0, 0]),
        x.masked_scatter(y > 0, y),
        x.diagonal_scatter(y[0, 1:], 1),
    ],
    "overwriting": lambda x, y, i: [x.clone().zero_(), y.clone().copy_(torch.ones(4))],
    "bags": lambda x, y, i: [
        F.embedding_bag(i, x, torch.tensor([0, 3, 3]), mode=mode) for mode in ("sum", "mean", "max")
    ],
    "counts": lambda x, y, i: [
        x.repeat_interleave(i, 0),
        i.bincount(),
        *i.unique(True, True, True),
        x.detach().histc(3),
    ],
    "distances": lambda x, y, i: [torch.cdist(x, y, 1), F.pdist(x), torch.einsum("ij,kj,k->i", x, y, x[0])],
    "experts": lambda x, y, i: [torch._grouped_mm(x, torch.stack([y, -y, y * y]), torch.tensor([1, 1, 4]).int())],
    "images": lambda x, y, i: [
        *F.adaptive_max_pool2d(x[None], 3, True),
        F.grid_sample(x[None, None], y.reshape(1, 2, 4, 2), align_corners=False),
        F.interpolate(x[None, None], (3, 2), mode="bicubic", antialias=True),
    ],
    "statistics": lambda x, y, i: torch.native_layer_norm(x, [4], y[0], None, 1e-5),
    "ctc": lambda x, y, i: [ctc(x, y, i)],
    "cholesky": lambda x, y, i: [linalg.cholesky(spd(x)), y.cholesky_solve(linalg.cholesky(spd(x)))],
    "solvers": lambda x, y, i: [linalg.solve(spd(x).flip(0), y), spd(x).inverse(), x.det(), *spd(y).slogdet()],
    "matrix_functions": lambda x, y, i: [x.matrix_exp(), linalg.householder_product(x, y[0])],
}


@pytest.mark.parametrize("name", CALLS)
@like_eager
def test_values_and_gradients(compile, name):
    def step(x, y, i):
        results = CALLS[name](x, y, i)
        terms = [
            (each * torch.arange(each.numel()).cos().view(each.shape)).sum() for each in results if each.requires_grad
        ]
        gradients = torch.autograd.grad(sum(terms), [x, y], materialize_grads=True) if terms else ()
        return [each.detach() for each in results], gradients

    step, i = compile(step), torch.tensor([2, 0, 2, 3])
    return [step(*(torch.randn(4, 4, requires_grad=True) for _ in "xy"), i) for _ in range(2)]


def test_a_singular_matrix_is_an_error_in_any_call():
    step = graphc.compile(lambda x: x.inverse())
    step(torch.eye(2))
    refused(lambda: step(torch.ones(2, 2)), "singular")


@pytest.mark.parametrize("shape", [0.05, 0.7, 3.0, 500.0])
def test_gamma_draws_have_the_right_moments_and_gradients(shape):
    @graphc.compile
    def draw(concentration):
        drawn = torch.distributions.Gamma(concentration, 1.0, validate_args=False).rsample()
        return drawn.detach(), torch.autograd.grad(drawn.sum(), concentration)[0]

    torch.manual_seed(0)
    shapes = torch.full([20_000], shape, dtype=torch.float64, requires_grad=True)
    drawn, slopes = draw(shapes)
    assert drawn.mean() == pytest.approx(shape, abs=4 * (shape / len(shapes)) ** 0.5)
    assert drawn.var() == pytest.approx(shape, rel=0.2)
    # Finite differences of the distribution function, since torch's own slope is only an approximation.
    a, h = shapes.detach(), 1e-5 * min(shape, shape**0.5)
    density = torch.distributions.Gamma(a, 1.0).log_prob(drawn).exp()
    wanted = (torch.igamma(a - h, drawn) - torch.igamma(a + h, drawn)) / (2 * h * density)
    torch.testing.assert_close(slopes, wanted, rtol=1e-4, atol=0)


def test_dirichlet_draws_have_the_right_mean_and_gradient():
    @graphc.compile
    def draw(concentration):
        drawn = torch.distributions.Dirichlet(concentration, validate_args=False).rsample()
        return drawn.detach(), torch.autograd.grad(drawn[:, 0].sum(), concentration)[0]

    torch.manual_seed(0)
    shapes = torch.tensor([0.3, 2.0, 40.0], dtype=torch.float64)
    drawn, gradients = draw(shapes.repeat(20_000, 1).requires_grad_())
    torch.testing.assert_close(drawn.mean(0), shapes / shapes.sum(), rtol=0.05, atol=0)
    # The gradients average to that of the first mean.
    wanted = (torch.eye(3).double()[0] * shapes.sum() - shapes[0]) / shapes.sum() ** 2
    torch.testing.assert_close(gradients.mean(0), wanted, rtol=0.05, atol=0)


MISSING = {
    "linalg.svd": linalg.svd,
    "linalg.eigh": linalg.eigh,
    "linalg.qr": linalg.qr,
    "linalg.pinv": linalg.pinv,
    "fft": torch.fft.rfft,
    "igamma": lambda x: x.igamma(x),
    "nextafter": lambda x: x.nextafter(x),
    "poisson": torch.poisson,
}


@pytest.mark.parametrize("name", MISSING)
def test_what_the_manual_calls_missing_is_refused(name):
    manual = (Path(__file__).parents[3] / "docs" / "operators.md").read_text()
    assert name in re.findall(r"`(.+?)`", manual)
    refused(lambda: graphc.compile(lambda x: MISSING[name](x))(torch.eye(2)))
