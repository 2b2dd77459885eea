"""The plan, the profile, and the reasons for tracing again."""

import copy
import subprocess
import sys

import graphc
import pytest
import torch
import torch.nn.functional as F
from eagerly import assert_same, batch, classifier, mlp, training


def deep():
    torch.manual_seed(0)
    net = mlp(*[64] * 9)
    return net, training(torch.optim.SGD(net.parameters(), lr=0.1), lambda x: net(x).square().mean() / net(x).std())


def test_a_plan_runs_nothing_and_names_lines_and_modules(tmp_path):
    net, opt, _ = classifier()
    step = graphc.compile(training(opt, lambda x, y: F.cross_entropy(F.dropout(net(x)), y)))
    given, before, generator = batch(), copy.deepcopy(net), torch.get_rng_state()
    plan = step.plan(*given)
    assert_same(before, net, "after")
    assert generator.equal(torch.get_rng_state())
    assert plan.arena_bytes >= plan.lower_bound_bytes > 0
    assert "test_reports.py" in str(plan) and "(in net." in str(plan)
    plan.report(tmp_path / "plan.html")
    assert "F.dropout(net(x))" in (tmp_path / "plan.html").read_text()
    step(*given)
    assert step.traces == 1


def test_the_gir_text_is_a_program_for_the_command(tmp_path):
    (tmp_path / "step.gir").write_text(graphc.compile(classifier()[2]).plan(*batch()).gir)
    subprocess.run([sys.executable, "-m", "graphc", "plan", tmp_path / "step.gir"], check=True, capture_output=True)


def test_a_budget_caps_the_arena_and_keeps_the_result():
    x, results = torch.randn(512, 64), []
    whole = graphc.compile(deep()[1]).plan(x).arena_bytes
    for budget in (None, f"{whole * 3 // 4 // 1024}KiB"):
        net, step = deep()
        step = graphc.compile(budget=budget)(step)
        results.append((step(x), net))
    assert step.plan(x).arena_bytes <= whole * 3 // 4
    assert_same(*results, "under a budget")
    with pytest.raises(graphc.Error, match="budget"):
        graphc.compile(deep()[1], budget=64)(x)


def test_a_profile_is_by_line_and_module(tmp_path):
    class Trainer:
        net, _, inner = classifier()

        @graphc.compile
        def step(self, x, y):
            return Trainer.inner(x, y)

    profile = Trainer().step.profile(*batch(), runs=3)
    assert sum(each.seconds for each in profile.kernels) > 0
    assert any(each.module.endswith("net.0") for each in profile.kernels if each.operation == "linear")
    assert "eagerly.py" in str(profile)
    profile.report(tmp_path / "profile.html")
    assert (tmp_path / "profile.html").stat().st_size > 0


def test_it_says_why_it_traced_again_and_warns_once():
    step = graphc.compile(lambda x: x + 1)
    with pytest.warns(graphc.StepWarning, match="traced 10 times") as told:
        _ = [step(torch.ones(size)) for size in range(1, 20)]
    assert len(told) == 1
    assert step.why()[0] == "`x` was float32[1], and is now float32[2]"


def test_a_check_does_not_take_a_trace_for_training():
    with graphc.check() as report:
        step = graphc.compile(classifier()[2])
        for _ in range(3):
            step(*batch())
    assert (report.diagnostics, report.updates, step.traces) == ([], 0, 1)
