"""Optimizers, their options and their state."""

import copy
import functools

import graphc
import pytest
import torch
import torch.nn.functional as F
from eagerly import CALM, batch, classifier, like_eager, mlp, training
from torch import nn, optim

NATIVE = {
    "sgd": functools.partial(optim.SGD, lr=0.1, momentum=0.8, dampening=0.3, weight_decay=0.1),
    "nesterov": functools.partial(optim.SGD, lr=0.1, momentum=0.8, nesterov=True, foreach=True),
    "adam": functools.partial(optim.Adam, amsgrad=True, weight_decay=0.1, maximize=True, **CALM),
    "adamw": functools.partial(optim.AdamW, fused=True, **CALM),
    "rmsprop": functools.partial(optim.RMSprop, centered=True, momentum=0.5, **CALM),
}
TRACED = {
    "asgd": optim.ASGD,
    "rprop": optim.Rprop,
    "adafactor": optim.Adafactor,
    "nadam": functools.partial(optim.NAdam, foreach=True, **CALM),
    "radam": functools.partial(optim.RAdam, **CALM),
    "adagrad": functools.partial(optim.Adagrad, lr_decay=0.1, foreach=True, **CALM),
}


@pytest.mark.parametrize("name", [*NATIVE, *TRACED])
@like_eager
def test_an_optimizer_shares_its_state_with_eager_steps(compile, name):
    net, opt, eager = classifier({**NATIVE, **TRACED}[name])
    step, schedule, losses = compile(eager), optim.lr_scheduler.ExponentialLR(opt, 0.9), []
    for n in range(9):
        losses.append((eager if n == 2 else step)(*batch()))
        schedule.step()
    return losses, net, opt


@pytest.mark.parametrize("name", NATIVE)
def test_the_four_optimizers_are_the_programs_own(name):
    assert "\nstep(opt)" in graphc.compile(classifier(NATIVE[name])[2]).plan(*batch()).gir


def test_adamw_stays_the_programs_own_after_torch_has_compiled_something():
    graphc.compile(classifier(NATIVE["adamw"])[2]).plan(*batch())
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    assert "\nstep(opt)" in graphc.compile(classifier(NATIVE["adamw"])[2]).plan(*batch()).gir


@like_eager
def test_every_option_may_vary(compile):
    net, opt, step = classifier(lambda params: optim.AdamW(params, **CALM))
    step = compile(step)
    for n in range(5):
        opt.param_groups[0].update(betas=(0.5 + n / 20, 0.9 + n / 100), eps=1e-3 * (n + 1), weight_decay=n / 10)
        step(*batch())
    return net, opt


@like_eager
def test_a_rate_that_the_step_sets_or_that_is_a_tensor(compile):
    net, opt, _ = classifier()
    other, tensors, inner = classifier(lambda params: optim.Adam(params, lr=torch.tensor(0.01), eps=1e-3))

    @compile
    def step(x, y, n):
        opt.zero_grad()
        F.cross_entropy(net(x), y).backward()
        opt.param_groups[0]["lr"] = 0.1 / (1 + n)
        opt.step()
        inner(x, y)

    for n in range(5):
        step(*batch(), n)
        tensors.param_groups[0]["lr"].mul_(0.5)
    return net, opt, other, tensors


@like_eager
def test_a_schedule_inside_the_step(compile):
    net, opt, inner = classifier(lambda params: optim.AdamW(params, **CALM))
    schedule = optim.lr_scheduler.LambdaLR(opt, lambda n: min(1.0, (n + 1) / 3) * 0.9**n)
    step = compile(lambda x, y: (inner(x, y), schedule.step()))
    return [step(*batch()) for _ in range(8)], net, opt, schedule.get_last_lr()


@like_eager(warns=True)
def test_a_group_that_is_added_and_a_head_that_is_not_always_used(compile):
    body, heads = mlp(4, 5), nn.ModuleList([mlp(5, 3), mlp(5, 3)])
    opt = optim.Adam(heads.parameters(), **CALM)
    step = compile(training(opt, lambda x, y, head: F.cross_entropy(heads[head](body(x)), y)))
    for n in range(12):
        if n == 3:
            opt.add_param_group({"params": body.parameters(), "lr": 0.1})
        step(*batch(), int(n % 3 == 0))
    return body, heads, opt


@like_eager
def test_clipping_and_a_closure(compile):
    net, opt, _ = classifier()

    @compile
    def step(x, y, limit):
        norms = []

        def closure():
            opt.zero_grad()
            loss = F.cross_entropy(net(x), y)
            loss.backward()
            norms.append(nn.utils.clip_grad_norm_(net.parameters(), limit))
            nn.utils.clip_grad_value_(net.parameters(), 0.02)
            norms.append(nn.utils.clip_grad_norm_(net.parameters(), 9, "inf", error_if_nonfinite=True))
            return loss

        return opt.step(closure), norms

    return [step(*batch(), 0.1 + n / 50) for n in range(4)], net


@like_eager
def test_averages_of_the_weights(compile):
    net, _, inner = classifier()
    slow = copy.deepcopy(net)
    averaged = optim.swa_utils.AveragedModel(net, multi_avg_fn=optim.swa_utils.get_ema_multi_avg_fn(0.8))
    captured = net.state_dict()

    @compile
    def step(x, y):
        inner(x, y)
        averaged.update_parameters(net)
        slow.load_state_dict({name: 0.5 * (each + captured[name]) for name, each in slow.state_dict().items()})

    for _ in range(4):
        step(*batch())
    return net, slow, averaged


@like_eager
def test_a_step_that_reads_its_optimizers_state(compile):
    net, opt, inner = classifier(lambda params: optim.Adam(params, **CALM))

    @compile
    def step(x, y):
        inner(x, y)
        state = opt.state[net[0].weight]
        return state["exp_avg"].norm(), state["step"].item()

    return [step(*batch()) for _ in range(4)], net, opt


@like_eager
def test_parameters_in_channels_last_order(compile):
    net = nn.Sequential(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3)).to(memory_format=torch.channels_last)
    opt = optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
    step = compile(training(opt, lambda x: net(x).sin().mean()))
    inputs = [torch.randn(4, 2, 3, 3).contiguous(memory_format=torch.channels_last) for _ in range(4)]
    return [step(x) for x in inputs], net, opt


@like_eager
def test_a_schedule_that_watches_the_loss_inside_the_step(compile):
    net, opt, inner = classifier()
    schedule, given = optim.lr_scheduler.ReduceLROnPlateau(opt, "max", 0.5, patience=1), batch()
    step = compile(lambda: schedule.step(inner(*given).detach()))
    return [step() for _ in range(10)], net, opt, schedule.best


@like_eager
def test_a_gradient_scaler_skips_a_bad_step(compile):
    net, opt, _ = classifier(lambda params: optim.Adam(params, **CALM))
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)

    @compile
    def step(x, y):
        opt.zero_grad()
        scaler.scale(F.cross_entropy(net(x), y)).backward()
        scaler.step(opt)
        scaler.update()

    scales = []
    for n in range(8):
        x, y = batch()
        step(x * torch.nan if n in (3, 6) else x, y)
        scales.append(scaler.get_scale())
    return net, opt, scales


@like_eager
def test_state_that_is_replaced_by_tensors_with_other_strides(compile):
    net, opt, step = classifier(lambda params: optim.Adam(params, **CALM))
    step, state = compile(step), opt.state[net[0].weight]
    for n in range(6):
        if n == 3:
            state["exp_avg"] = state["exp_avg"].T.contiguous().T
        step(*batch())
    return net, opt
