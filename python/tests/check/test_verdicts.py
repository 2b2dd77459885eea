"""Which diagnostic a script gets where, and whether the suggested edits mend it."""

import re
from pathlib import Path

import pytest
from scripts import check, mend, run

PRELUDE = """\
import torch
import torch.nn.functional as F
from torch import nn
def mlp(): return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 1))
def SGD(params): return torch.optim.SGD(params, lr=0.01)
def loss_of(model): return F.mse_loss(model(x), y)
def train(steps):
    for _ in range(steps):
        opt.zero_grad()
        loss_of(net).backward()
        opt.step()
torch.manual_seed(0)
x, y, net = torch.randn(8, 4), torch.randn(8, 1), mlp()
opt = SGD(net.parameters())
"""
CASES = dict(case.split("\n", 1) for case in Path(__file__).with_name("cases.txt").read_text().split("\n### ")[1:])

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("title", CASES)
def test_a_script_gets_its_marked_diagnostics_and_no_other(title: str, tmp_path: Path) -> None:
    script = tmp_path / "train.py"
    script.write_text(PRELUDE + CASES[title])
    lines = enumerate(script.read_text().splitlines(), 1)
    due = {(number, code) for number, line in lines for code in re.findall(r"  # ([a-z-]+)$", line)}

    report = check(script)
    assert {(found.line, found.code) for found in report.diagnostics} == due, str(report)
    assert due or "no mistakes" in report.summary, report.summary
    if title.endswith("!"):
        mend(script)
    if title.endswith("!") or not any(found.severity == "error" for found in report.diagnostics):
        run(script)
    else:
        with pytest.raises(RuntimeError):
            run(script)
