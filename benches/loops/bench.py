"""Times long loops and their gradients on graphc, JAX and PyTorch, one after another on this machine.

    python benches/loops/bench.py [--graphc PATH] [--rounds N] [--shorten N] [--no-unrolled] [wave] [ode] [lstm]

Each contender runs in its own process, on all cores, `--rounds` times in turn, and its best median
counts. `off` is how far its gradients are from those of graphc's scan, as a share of their largest
element. `MiB` is the most memory that graphc's whole process held.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from peers import distance
from problems import PROBLEMS, Loop
from safetensors.numpy import load_file

BUDGET = 8 << 20
#: A child starts with the peak memory of its parent, so a small process stands between.
MEASURED = """import json, resource, subprocess, sys
figures = json.loads(subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, check=True).stdout)
print(json.dumps(figures | {"mib": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024}))"""


def figures_of(command: list[Any]) -> dict[str, float]:
    measured = [sys.executable, "-S", "-c", MEASURED, *map(str, command)]
    figures: dict[str, float] = json.loads(subprocess.run(measured, stdout=subprocess.PIPE, check=True).stdout)
    return figures


def compare(name: str, options: argparse.Namespace, folder: Path) -> None:
    make, length = PROBLEMS[name]
    problem = make(length // options.shorten)
    forms = {"scan": (Loop.scanned, []), "scan, 8 MiB": (Loop.scanned, ["--budget", str(BUDGET)])}
    forms = forms if name == "wave" else {"scan": forms["scan"]}
    forms |= {"unrolled": (Loop.unrolled, [])} if options.unrolled else {}
    commands, rows, gradients = {}, dict[str, dict[str, float]](), []
    for index, (label, (form, flags)) in enumerate(forms.items()):
        file, out = folder / f"{name}{index}.gir", folder / f"{name}{index}.safetensors"
        file.write_text(problem.text(form))
        subprocess.run([options.graphc, "run", file, "--out", out, *flags], check=True, capture_output=True)
        results = load_file(out)
        gradients.append([results[f"d.{each}"] for each in problem.trained])
        rows[label] = {"off": distance(gradients[-1], gradients[0])}
        commands[label] = [options.graphc, "bench", file, "--json", *flags]
    for peer in ("jax", "torch"):
        script, data = Path(__file__).with_name("peers.py"), folder / f"{name}0.safetensors"
        commands[peer], rows[peer] = [sys.executable, script, peer, name, problem.length, data], {}
    for _ in range(options.rounds):
        for label, command in commands.items():
            for key, figure in figures_of(command).items():
                rows[label][key] = min(figure, rows[label].get(key, figure))
    for label, row in rows.items():
        own = f"{row['compile_ms']:.0f} | {row['mib']:.0f}" if label in forms else " | "
        ratio = row["step_ms"] / rows["scan"]["step_ms"]
        times = f"{row['step_ms']:.1f} | {ratio:.2f}"
        print(f"| {name}, {problem.length} | {label} | {times} | {own} | {row['off']:.0e} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help=f"of {', '.join(PROBLEMS)}; the default is all")
    parser.add_argument("--graphc", default="target/release/graphc")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--shorten", type=int, default=1, metavar="N", help="divide each length by this")
    parser.add_argument("--no-unrolled", dest="unrolled", action="store_false", help="it is slow to compile")
    options = parser.parse_args()
    print("| loop | form | ms | times the scan's | ms to compile | MiB | off |\n|---|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.problems or PROBLEMS:
            compare(name, options, Path(folder))


if __name__ == "__main__":
    main()
