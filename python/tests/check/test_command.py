"""How a script is run, stopped and reported on."""

import json
import os
import subprocess
import sys
import textwrap

import graphc
import pytest
import torch

START = """\
import itertools, sys, time, torch
w = torch.ones(2, requires_grad=True)
opt = torch.optim.SGD([w], lr=0.01)
def step():
    opt.zero_grad()
    w.square().sum().backward()
    opt.step()
"""


@pytest.fixture
def command(tmp_path):
    def run(body, *options, arguments=(), name="train.py"):
        (tmp_path / name).write_bytes(body if isinstance(body, bytes) else (START + textwrap.dedent(body)).encode())
        line = [sys.executable, "-m", "graphc", "check", *options, str(tmp_path / name), *arguments]
        return subprocess.run(line, capture_output=True, text=True, timeout=120, check=False)

    return run


def test_the_script_is_main_with_its_own_arguments_and_json_stands_alone(command, tmp_path):
    (tmp_path / "neighbour.py").write_text("def twice(y):\n    y.backward()\n    y.backward()\n")
    body = """
        import atexit, os, neighbour
        assert __name__ == "__main__" and sys.argv[1:] == ["--json", "x.gir"]
        print("by print"), os.system("echo by a child"), atexit.register(print, "at exit")
        neighbour.twice(w.exp().sum())
        step()
    """
    done = command(body, "--json", arguments=["--json", "x.gir"])
    (found, *_) = json.loads(done.stdout)["diagnostics"]
    assert (done.returncode, found["code"], found["line"]) == (1, "freed-graph", 3)
    assert [os.path.basename(place["file"]) for place in (found, *found["labels"])] == [
        "neighbour.py",
        "train.py",
        "neighbour.py",
    ]
    assert all(text in done.stderr for text in ("for real", "by print", "by a child", "at exit"))


def test_an_endless_script_is_stopped_even_if_it_swallows_everything(command):
    done = command("while True:\n    try: step()\n    except BaseException: time.sleep(0.01)\n", "--watch", "7")
    assert done.returncode == 0
    assert "no mistakes in 7 backward passes and 7 updates" in done.stderr and "stopped the script" in done.stderr


def test_a_script_that_never_trains_is_told_so(command):
    done = command("time.sleep(100)\n", "--wait", "1", "--deny", "warnings")
    assert done.returncode == 1
    assert "never trained" in done.stderr and "after 1 s" in done.stderr and "no mistakes" not in done.stderr


def test_a_scripts_own_failure_shows_its_own_traceback(command):
    done = command("step()\ntorch.ones(2) + torch.ones(3)\n")
    assert done.returncode == 1
    assert 'train.py", line 9, in <module>' in done.stderr and "RuntimeError: The size of tensor" in done.stderr
    assert "_check" not in done.stderr


def test_a_script_as_windows_saves_it_gets_the_same_edit(command):
    body = START + "for i in range(3):  # größe\n\tw.sum().backward()\n\topt.step()\n"
    done = command(b"\xef\xbb\xbf" + body.replace("\n", "\r\n").encode(), "--json", "--deny", "warnings")
    (found,) = json.loads(done.stdout)["diagnostics"]
    assert (done.returncode, found["code"], found["line"]) == (1, "never-zeroed", 10)
    assert [edit["text"] for edit in found["helps"][0]["edits"]] == ["\topt.zero_grad()\n"]


def test_a_missing_script_is_a_usage_error():
    done = subprocess.run([sys.executable, "-m", "graphc", "check", "absent.py"], capture_output=True, check=False)
    assert done.returncode == 2 and b"cannot read absent.py" in done.stderr


def train(steps):
    w = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([w], lr=0.001)
    for _ in range(steps):
        optimizer.zero_grad()
        w.square().sum().backward()
        optimizer.step()
    return w.detach()


def test_a_long_block_runs_to_its_end_with_the_results_that_it_has_unwatched():
    with graphc.check(watch=5) as report:
        watched = train(20)
    assert report.updates == 5 and "runs unwatched" in report.summary
    assert torch.equal(watched, train(20))


def test_watching_leaves_torch_as_it_was():
    def patched():
        return (
            torch.autograd._engine_run_backward,
            torch.optim.Optimizer.zero_grad,
            torch._C._len_torch_function_stack(),
        )

    before = patched()
    with pytest.raises(ZeroDivisionError), graphc.check():
        train(1) + 1 // 0
    assert patched() == before
    with graphc.check(), pytest.raises(graphc.Error, match="nested"), graphc.check():
        pass
    assert patched() == before


def test_an_error_that_a_library_expects_still_reaches_it(tmp_path):
    library = tmp_path / "site-packages" / "probe.py"
    library.parent.mkdir()
    library.write_text(
        "def has_graph(y):\n    try:\n        y.backward()\n    except RuntimeError:\n        return False\n    return True\n"
    )
    names = {}
    exec(compile(library.read_text(), str(library), "exec"), names)
    with graphc.check() as report:
        assert not names["has_graph"](torch.ones(()))
        train(3)
    assert not report.diagnostics


@pytest.mark.parametrize(("version", "cure"), [("2.5.1", "upgrade torch"), ("2.17.0+cpu", "upgrade graphc")])
def test_another_torch_is_refused(version, cure, monkeypatch):
    monkeypatch.setattr(torch, "__version__", version)
    with pytest.raises(graphc.Error, match=f"torch 2.6 to 2.16, and this is .*{cure}"), graphc.check():
        pass
