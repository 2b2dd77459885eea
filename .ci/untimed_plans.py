"""Runs the shared `plans.py` without its clocks, which belong to the benchmarks.

python .ci/untimed_plans.py FOLDER_OF_PLANS_PY GRAPHC
"""

import importlib
import subprocess
import sys

sys.path.insert(0, sys.argv.pop(1))
plans = importlib.import_module("plans")
timed = plans.call


def untimed(*command: object, seconds: float = 0) -> object:
    if command[1] == "bench":
        return subprocess.CompletedProcess([], 0, '{"step_ms": 1}')
    return timed(*command, seconds=None)


vars(plans)["call"] = untimed
sys.exit(plans.main())
