"""The five programs that graphc began with, and the scripts in the manual.

`UPDATE_SNAPSHOTS=1` writes the messages anew.
"""

import os
import re
import shutil
from pathlib import Path

import pytest
from scripts import check, mend, run

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
# The mistakes whose edits mend each program, in turn.
PROGRAMS = {
    "chebnet": ["carried-history"],
    "ddpg": ["freed-graph"],
    "pinn": ["carried-history"],
    "srgan": ["freed-graph", "mixed-gradients", "leaked-history"],
    "unrolled_gan": ["carried-history"],
}

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "train.py"


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_explained_in_full(name, script):
    shutil.copy(HERE / "programs" / f"{name}.py", script)
    snapshot, said = HERE / "snapshots" / f"{name}.txt", f"{check(script)}\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(said)
    assert said == snapshot.read_text()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_trains_after_the_suggested_edits(name, script):
    shutil.copy(HERE / "programs" / f"{name}.py", script)
    with pytest.raises(RuntimeError, match="a second time"):
        run(script)
    assert mend(script) == PROGRAMS[name]
    assert check(script).updates > 5
    run(script)


@pytest.mark.parametrize(("page", "count"), [("README.md", 1), ("docs/second-backward.md", 3)])
def test_the_manual_quotes_what_its_scripts_get(page, count, script):
    text = (ROOT / page).read_text("utf-8")
    examples = re.findall(r"```python\n([^`]*)```\n\n```text\n(.*?)```", text, re.DOTALL)
    assert len(examples) == count
    for source, quoted in examples:
        script.write_text(source)
        said = "".join(f"{found}\n" for found in check(script).diagnostics)
        if os.environ.get("UPDATE_SNAPSHOTS"):
            text = text.replace(f"{source}```\n\n```text\n{quoted}```", f"{source}```\n\n```text\n{said}```")
            (ROOT / page).write_text(text, "utf-8")
        else:
            assert said == quoted
        mend(script)
        run(script)


def blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_manuals_block_runs(script):
    (source,) = blocks("docs/check.md")
    script.write_text(source)
    run(script)


def test_the_explanation_of_an_overwrite_has_a_wrong_and_a_right_script(script):
    codes = []
    for source in blocks("compiler/src/check/explain/inplace-overwrite.md"):
        script.write_text(source)
        codes.append([found.code for found in check(script).diagnostics])
    assert codes == [["inplace-overwrite"], []]
