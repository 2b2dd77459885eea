"""Runs a case on plain PyTorch and under `graphc.compile`, and compares all that it returns."""

import collections
import functools
import inspect
import warnings
from pathlib import Path

import graphc
import pytest
import torch
import torch.nn.functional as F
from torch import nn

#: A large eps keeps Adam from magnifying rounding.
CALM = {"lr": 0.01, "eps": 1e-3}


def like_eager(case=None, *, settles=True, warns=False):
    """A case takes the decorator. If it `settles`, the last call of each compiled function is not traced."""
    if case is None:
        return functools.partial(like_eager, settles=settles, warns=warns)

    def test(**parameters):
        was_traced = {}

        def compile(function, **options):
            compiled = graphc.compile(function, **options)

            @functools.wraps(function)
            def call(*args, **kwargs):
                before = compiled.traces
                result = compiled(*args, **kwargs)
                was_traced[compiled] = compiled.traces > before
                return result

            return call

        torch.manual_seed(0)
        want = case(lambda function, **_: function, **parameters)
        torch.manual_seed(0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore" if warns or not settles else "error", graphc.StepWarning)
            got = case(compile, **parameters)
        assert_same(want, got, "result")
        assert was_traced
        if settles:
            reasons = [each.why()[-3:] for each, traced in was_traced.items() if traced]
            assert not reasons, reasons

    test.__signature__ = inspect.Signature(list(inspect.signature(case).parameters.values())[1:])
    return test


def assert_same(want, got, path):
    assert type(got) is type(want) or type(got).__qualname__ == type(want).__qualname__, path
    if isinstance(want, (nn.Module, torch.optim.Optimizer)):
        assert_same(want.state_dict(), got.state_dict(), path)
    elif isinstance(want, torch.Tensor):
        assert got.requires_grad == want.requires_grad, path
        torch.testing.assert_close(got, want, rtol=5e-4, atol=1e-5, equal_nan=True, msg=lambda text: f"{path}: {text}")
    elif isinstance(want, dict):
        assert got.keys() == want.keys(), path
        for key in want:
            assert_same(want[key], got[key], f"{path}[{key!r}]")
    elif isinstance(want, (list, tuple, collections.deque)):
        assert len(got) == len(want), path
        for index, pair in enumerate(zip(want, got)):
            assert_same(*pair, f"{path}[{index}]")
    elif isinstance(want, float):
        assert got == pytest.approx(want, rel=5e-4, abs=1e-5, nan_ok=True), path
    elif hasattr(want, "__dict__"):
        assert_same(vars(want), vars(got), path)
    else:
        assert got == want, path


def refused(call, *phrases):
    """Gives the error, which must name a line of the calling file and have these phrases."""
    with pytest.raises(graphc.Error) as caught:
        call()
    for phrase in (Path(inspect.stack()[1].filename).name, *phrases):
        assert phrase in str(caught.value)
    return caught.value


def mlp(*widths):
    layers = [each for pair in zip(widths, widths[1:]) for each in (nn.Linear(*pair), nn.Tanh())]  # noqa: RUF007
    return nn.Sequential(*layers[:-1])


def batch(rows=7):
    return torch.randn(rows, 4), torch.randint(3, (rows,))


def training(opt, loss_of):
    def step(*args, **kwargs):
        opt.zero_grad()
        loss = loss_of(*args, **kwargs)
        loss.backward()
        opt.step()
        return loss

    return step


def classifier(make=lambda params: torch.optim.SGD(params, lr=0.1)):
    net = mlp(4, 5, 3)
    opt = make(net.parameters())
    return net, opt, training(opt, lambda x, y: F.cross_entropy(net(x), y))
