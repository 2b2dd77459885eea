"""The code in the manual, and the example that needs no download."""

import re
import runpy
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]


def test_the_manuals_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "compile.md").read_text("utf-8"), re.DOTALL)
    Path("manual.py").write_text("\n".join(blocks))
    assert runpy.run_path("manual.py")["step"].traces == 2


def test_the_wave_example_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["pinn_wave.py", "--steps", "1000"])
    runpy.run_path(str(ROOT / "examples" / "python" / "pinn_wave.py"), run_name="__main__")
    assert float(re.findall(r"data (\S+)", capsys.readouterr().out)[-1]) < 0.01
