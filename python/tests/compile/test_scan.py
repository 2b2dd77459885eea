"""`graphc.scan` gives what its plain loop gives, and refuses a body that only a plain loop could run."""

import random

import graphc
import pytest
import torch
from eagerly import CALM, like_eager, refused, training
from torch import nn


def test_outside_compile_it_is_a_plain_loop():
    xs = torch.tensor([1.0, 2.0, 4.0])

    def body(total, x):
        return total + x, {"sum": total + x, "none": None}

    last, ys = graphc.scan(body, torch.tensor(0.0), xs)
    assert (last.item(), ys["sum"].tolist(), ys["none"]) == (7, [1, 3, 7], None)
    for length, sums in ((2, [3, 2, 0]), (0, [0, 0, 0])):
        _, ys = graphc.scan(body, torch.tensor(0.0), xs, length=torch.tensor(length), reverse=True)
        assert ys["sum"].tolist() == sums


@like_eager
def test_modules_structures_and_lengths_that_vary(compile):
    cell, table, head = nn.LSTMCell(4, 8), nn.Embedding(5, 4), nn.Linear(8, 1).requires_grad_(False)
    net = nn.ModuleList([cell, table])
    opt = torch.optim.Adam(net.parameters(), **CALM)

    def loss_of(ids, length, scale):
        def body(state, row):
            h, c = cell(table(row["ids"]), (state["h"], state["c"]))
            return {"h": h * (scale / 2), "c": c}, (head(h), None)

        first = {"h": torch.zeros(3, 8), "c": torch.zeros(3, 8)}
        last, (ys, _) = graphc.scan(body, first, {"ids": ids}, length=length, reverse=True)
        return ys.square().mean() + head(last["c"]).mean() * (scale / 2)

    step = compile(training(opt, loss_of))
    return [step(torch.randint(5, (6, 3)), torch.tensor(n), 1 + n / 8) for n in (6, 2, 4, 1, 5)], net


@like_eager
def test_a_carry_that_gains_a_history_can_be_detached(compile):
    w = nn.Parameter(torch.tensor([0.5, 0.9]))

    def loss_of():
        def body(carry, _):
            kept, cut, count = carry
            return (kept * w + 1, cut.detach() * w + 1, count + 1), None

        (kept, cut, count), _ = graphc.scan(body, (torch.zeros(2), torch.zeros(2), torch.zeros(())), length=4)
        assert cut.requires_grad and not count.requires_grad
        return (kept + cut).sum() / count

    step = compile(training(torch.optim.SGD([w], lr=0.1), loss_of))
    return [step() for _ in range(3)], w


@like_eager
def test_nested_scans_with_gradients_inside_and_a_penalty_outside(compile):
    energy = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1, bias=False))

    def descend(q, _):
        (slope,) = torch.autograd.grad(energy(q).sum(), q, create_graph=True)
        return q - 0.1 * slope, None

    def loss_of(start):
        start = start.detach().requires_grad_()
        _, path = graphc.scan(lambda q, _: (graphc.scan(descend, q, length=3)[0],) * 2, start, length=4)
        (slope,) = torch.autograd.grad(path.square().sum(), start, create_graph=True)
        return slope.square().mean()

    step = compile(training(torch.optim.SGD(energy.parameters(), lr=0.01), loss_of), budget="16KiB")
    return [step(torch.randn(5, 2)) for _ in range(3)], energy


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@like_eager
def test_recurrent_layers(compile, kind):
    net = kind(3, 8, num_layers=2, bidirectional=True, batch_first=True)
    step = compile(training(torch.optim.SGD(net.parameters(), lr=0.1), lambda x: net(x)[0].square().mean()))
    return [step(torch.randn(2, 9, 3)) for _ in range(3)], net


def test_a_recurrent_layer_is_traced_once_for_any_length():
    net = nn.GRU(3, 4)
    step = graphc.compile(lambda x: net(x)[0].detach())
    assert step.plan(torch.randn(2000, 1, 3)).gir.count("sigmoid") == 2


def test_a_long_unrolled_loop_gets_one_note():
    @graphc.compile
    def step(x):
        for _ in range(600):
            x = x.sin()
        return x

    with pytest.warns(graphc.StepWarning, match="600 times.*graphc.scan") as notes:
        assert torch.equal(step(torch.ones(2)), step(torch.ones(2)))
    assert len(notes) == 1


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return 2 * x

    @staticmethod
    def backward(_, gradient):
        return 2 * gradient


@pytest.mark.parametrize(
    ("mistake", "phrase"),
    [
        (lambda h, outer, own, given: h.add_(1), "in place"),
        (lambda h, outer, own, given: outer.add_(h), "in place"),
        (lambda h, outer, own, given: own.append(h) or h, "keeps a tensor"),
        (lambda h, outer, own, given: own.append(1) or h * len(own), "changes a Python object"),
        (lambda h, outer, own, given: given.update(calls=given["calls"] + 1) or h, "changes a Python object"),
        (lambda h, outer, own, given: h * random.random(), "draws from `random`"),
        (lambda h, outer, own, given: h if h.sum() > 0 else -h, "torch.where"),
        (lambda h, outer, own, given: h.sum(), "changes the carry's tensors"),
        (lambda h, outer, own, given: Doubled.apply(h), "custom `Function`"),
    ],
)
def test_a_body_that_only_a_plain_loop_could_run(mistake, phrase):
    given = {"calls": 0}

    @graphc.compile
    def step(x):
        outer, own = x + 1, []
        return graphc.scan(lambda h, _: (mistake(h, outer, own, given), None), x * 2, length=3)[0]

    refused(lambda: step(torch.ones(2)), phrase)
    assert given == {"calls": 0}
