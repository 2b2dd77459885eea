"""The package as a whole: what importing it costs, and the command that it brings."""

import json
import subprocess
import sys
from pathlib import Path

import graphc


def python(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


def test_importing_graphc_does_not_import_torch() -> None:
    assert python("-c", "import graphc, sys; print('torch' in sys.modules)").stdout == "False\n"


def test_the_command_has_the_version_of_the_package() -> None:
    assert python("-m", "graphc", "--version").stdout == f"graphc {graphc.__version__}\n"


def test_the_command_reports_a_mistake_in_its_exit_status(tmp_path: Path) -> None:
    step = tmp_path / "step.gir"
    step.write_text("graphc 1\ninput x: f32[3]\nbackward(sum(x))\n")
    done = python("-m", "graphc", "check", str(step), "--json")
    assert done.returncode == 1
    assert [found["code"] for found in json.loads(done.stdout)["diagnostics"]] == ["constant-loss"]


def test_a_wrong_flag_is_a_usage_error() -> None:
    assert python("-m", "graphc", "plan", "--no-such-flag").returncode == 2
