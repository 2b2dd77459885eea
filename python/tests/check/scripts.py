"""Runs a script under `graphc.check`, and carries out what its diagnostics suggest."""

import linecache
from pathlib import Path

import graphc


def run(path: Path) -> None:
    linecache.clearcache()
    exec(compile(path.read_bytes(), str(path), "exec"), {"__name__": "__main__"})


def check(path: Path) -> graphc.Report:
    try:
        with graphc.check() as report:
            run(path)
    except graphc.CheckError as error:
        return error.report
    return report


def mend(path: Path) -> list[str]:
    """Makes the edits of the first help that has any, until nothing is reported. Gives the codes."""
    mended = []
    while found := check(path).diagnostics:
        assert len(mended) < 8, f"{found[0]}\n{path.read_text()}"
        edits = next((help.edits for help in found[0].helps if help.edits), None)
        assert edits, str(found[0])
        lines = path.read_text().splitlines(keepends=True)
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end))[::-1]:
            line = lines[edit.line - 1]
            lines[edit.line - 1] = line[: edit.start] + edit.text + line[edit.end :]
        path.write_text("".join(lines))
        mended.append(found[0].code)
    return mended
