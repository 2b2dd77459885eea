"""Passes, `.grad`, hooks and custom functions."""

import pytest
import torch
import torch.nn.functional as F
from eagerly import CALM, batch, classifier, like_eager, mlp, training
from torch import nn
from torch.utils.checkpoint import checkpoint


def gradients(net):
    return [None if each.grad is None else each.grad.clone() for each in net.parameters()]


def trained(compile, net, loss_of, steps=3):
    step = compile(training(torch.optim.SGD(net.parameters(), lr=0.1), loss_of))
    return [step(*batch()) for _ in range(steps)], net


@like_eager
def test_gradients_are_kept_on_request(compile):
    net, _, step = classifier()
    step = compile(step, keep_grads=True)
    return [(step(*batch()), gradients(net)) for _ in range(3)]


@pytest.mark.parametrize("set_to_none", [True, False])
@like_eager
def test_zeroing_outside(compile, set_to_none):
    net, opt, _ = classifier()

    @compile
    def step(x, y):
        F.cross_entropy(net(x), y).backward()
        opt.step()

    seen = []
    for _ in range(4):
        opt.zero_grad(set_to_none)
        held = net[0].weight.grad
        step(*batch())
        seen.append((gradients(net), held is net[0].weight.grad))
    return seen, net


@like_eager
def test_zeroing_in_place_and_updating_by_hand(compile):
    net = mlp(4, 5, 3)

    @compile
    def step(x, y):
        net.zero_grad(set_to_none=False)
        F.cross_entropy(net(x), y).backward()
        for each in net.parameters():
            each.grad.data.clamp_(-0.05, 0.05)
            each.data -= 0.5 * each.grad

    for _ in range(4):
        step(*batch())
    net.zero_grad(set_to_none=False)
    return net, gradients(net)


@like_eager
def test_a_gradient_that_is_held_sees_later_passes_but_not_zeroing(compile):
    net = mlp(4, 3)

    @compile
    def step(x):
        net.zero_grad()
        net(x).sum().backward()
        held = net[0].weight.grad
        net(x).square().sum().backward()
        net.zero_grad()
        return held, net[0].weight.grad

    return [step(batch()[0]) for _ in range(2)]


@like_eager
def test_two_compiled_steps_of_a_gan_with_an_eager_one(compile):
    g, d = mlp(4, 4), mlp(4, 5, 1)
    opt_g, opt_d = (torch.optim.Adam(net.parameters(), **CALM) for net in (g, d))
    train_d = compile(training(opt_d, lambda x: F.softplus(d(g(x).detach())).mean() + F.softplus(-d(x)).mean()))
    eager_g = training(opt_g, lambda x: F.softplus(-d(g(x))).mean())
    train_g = compile(eager_g)
    return [(train_d(x), (eager_g if n == 1 else train_g)(x)) for n in range(5) for x in batch()[:1]], g, d


@like_eager
def test_freezing_within_the_step(compile):
    g, d = mlp(4, 4), mlp(4, 1)
    opt_g, opt_d = (torch.optim.Adam(net.parameters(), **CALM) for net in (g, d))

    @compile
    def step(x):
        for on, off, opt, sign in ((d, g, opt_d, 1), (g, d, opt_g, -1)):
            on.requires_grad_(True)
            off.requires_grad_(False)
            (sign * d(g(x)).mean()).backward()
            opt.step()
            opt.zero_grad()

    for _ in range(4):
        step(batch()[0])
    return g, d, [each.requires_grad for each in d.parameters()]


@like_eager
def test_gradients_of_the_inputs(compile):
    net = mlp(4, 5, 3).requires_grad_(False)

    @compile
    def attack(x, y):
        moved = x.clone().detach().requires_grad_()
        for _ in range(2):
            F.cross_entropy(net(moved), y).backward()
            moved.data = moved.data + 0.1 * moved.grad.sign()
            moved.grad.zero_()
        x.requires_grad = True
        net(x).sum().backward()
        shift = torch.zeros(4, requires_grad=True)
        net(x.detach() + shift).sum().backward()
        return moved, shift.grad

    batches = [batch() for _ in range(2)]
    return [attack(*each) for each in batches], [(x, x.grad) for x, _ in batches]


@like_eager(warns=True)
def test_a_bias_that_only_derivatives_pass_gets_no_gradient(compile):
    net = mlp(4, 5, 1)
    opt = torch.optim.AdamW(net.parameters(), **CALM)

    def loss_of(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(net(x).sum(), x, create_graph=True)[0].square().mean()

    step = compile(training(opt, loss_of))
    return [step(batch()[0]) for _ in range(3)], net, opt


@like_eager
def test_several_roots_unused_targets_and_retained_gradients(compile):
    a, b = (torch.randn(3, requires_grad=True) for _ in range(2))

    @compile
    def step(x):
        h = a * x
        h.retain_grad()
        found = torch.autograd.grad([h.sum(), h.square()], [a, b, h], [None, x], retain_graph=True, allow_unused=True)
        h.grad = None
        torch.autograd.backward([h.sin().sum(), b.exp()], [None, x])
        return found, h.grad, h.is_leaf, a.is_leaf, h.grad_fn is None

    return [step(torch.randn(3)) for _ in range(3)], a.grad, b.grad


@like_eager
def test_hooks_on_tensors(compile):
    net, seen = mlp(4, 5, 3), {}
    net[2].weight.register_hook(lambda g: g.clamp(-0.01, 0.01))

    def loss_of(x, y):
        h = net[:2](x)
        early = h.square().mean()
        h.register_hook(lambda g: seen.update(before=g))
        h.register_hook(lambda g: g / g.norm())
        return F.cross_entropy(net[2](h), y) + early

    return trained(compile, net, loss_of, 4), seen


@like_eager
def test_backward_hooks_on_modules(compile):
    net, norms = mlp(4, 5, 3), []
    net[2].register_full_backward_hook(lambda module, given, got: (given[0] * 3,))
    net[1].register_full_backward_pre_hook(lambda module, got: norms.append(got[0].norm()))
    return trained(compile, net, lambda x, y: F.cross_entropy(net(x), y), 4), norms


@like_eager
def test_optimizers_that_step_inside_the_pass(compile):
    net = mlp(4, 5, 3)
    opts = {each: torch.optim.SGD([each], lr=0.1, momentum=0.5) for each in net.parameters()}

    def update(param):
        opts[param].step()
        opts[param].zero_grad()

    for each in opts:
        each.register_post_accumulate_grad_hook(update)
    step = compile(lambda x, y: F.cross_entropy(net(x), y).backward())
    return [step(*batch()) for _ in range(3)], net


class Split(torch.autograd.Function):
    """Its derivative is not linear in the gradients, and is given once for all of its results."""

    @staticmethod
    def forward(x, scale):
        return x.exp(), x * scale, x.argmax(1), "note"

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output[0])

    @staticmethod
    def backward(ctx, first, second, *_):
        return (first * ctx.saved_tensors[0] + second).clamp(-0.02, 0.02), None


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient.neg() * ctx.strength, None


cube = Cube.apply


@like_eager
def test_a_custom_function_with_several_results(compile):
    net = mlp(4, 3)

    def loss_of(x, y):
        first, second, _, _ = Split.apply(net(x), 2.0)
        return F.cross_entropy(first * second, y) + Split.apply(first, 1.0)[1].mean()

    return trained(compile, net, loss_of)


@like_eager
def test_a_custom_function_by_another_name_and_to_second_order(compile):
    net = mlp(4, 3)

    def loss_of(x, y):
        x = x.clone().requires_grad_()
        out = cube(net(cube(x * 0.5)))
        return torch.autograd.grad(out.sum(), x, create_graph=True)[0].square().mean() + F.cross_entropy(out, y)

    return trained(compile, net, loss_of)


@like_eager
def test_a_reversed_gradient_whose_strength_varies(compile):
    net = mlp(4, 5, 3)
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    step = compile(training(opt, lambda x, y, s: F.cross_entropy(net[1:](Reversed.apply(net[0](x), s)), y)))
    return [step(*batch(), n / 4) for n in range(4)], net


@pytest.mark.parametrize("reentrant", [True, False])
@like_eager
def test_checkpointing(compile, reentrant):
    net = mlp(4, 5, 5, 3)
    return trained(
        compile, net, lambda x, y: F.cross_entropy(checkpoint(net[1:], net[0](x), use_reentrant=reentrant), y)
    )


@like_eager
def test_writes_that_keep_or_give_a_history(compile):
    net = mlp(4, 3)

    def loss_of(x, y):
        rounded, other = net(x) * 3, net(x) + 0
        rounded.data.round_()
        with torch.no_grad():
            other[0] = 1
        given = torch.zeros(7, 3).detach()
        given[:, 1:] += net(x)[:, :2]
        return F.cross_entropy(rounded + other + given, y)

    return trained(compile, net, loss_of)


@like_eager
def test_weights_that_are_moved_and_put_back(compile):
    net, opt, _ = classifier()

    @compile
    def step(x, y):
        opt.zero_grad()
        F.cross_entropy(net(x), y).backward()
        kept = [each.data for each in net.parameters()]
        for each in net.parameters():
            each.data = each.data + 0.5 * each.grad
        opt.zero_grad()
        F.cross_entropy(net(x), y).backward()
        for each, old in zip(net.parameters(), kept):
            each.data = old
        opt.step()

    return [step(*batch()) for _ in range(3)], net


@like_eager
def test_inner_updates_through_functional_call(compile):
    net = nn.Sequential(nn.Linear(4, 5), nn.LayerNorm(5), nn.Linear(5, 3))

    def loss_of(x, y):
        fast = dict(net.named_parameters())
        for _ in range(2):
            loss = F.cross_entropy(torch.func.functional_call(net, fast, x), y)
            slopes = torch.autograd.grad(loss, fast, create_graph=True)
            fast = {name: each - 0.1 * slopes[name] for name, each in fast.items()}
        return F.cross_entropy(torch.func.functional_call(net, fast, x.flip(0)), y)

    return trained(compile, net, loss_of)
