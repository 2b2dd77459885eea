"""The compiled steps of one function. Traces that record the same program share one."""

from __future__ import annotations

from graphc import _native

#: How many programs are kept of each kind, besides those that a kept trace uses.
_KEPT = {False: 8, True: 32}


class Steps:
    def __init__(self, threads: int, budget: int | None, winograd: bool) -> None:
        self._machine = _native.Machine(threads, budget, winograd)
        self._known: dict[bool, list[tuple[_native.Program, list[str], _native.Step]]] = {False: [], True: []}

    def compiled(self, program: _native.Program, carried: list[str], outputs_only: bool = False) -> _native.Step:
        known = self._known[outputs_only]
        for index, (other, other_carried, step) in enumerate(known):
            if other_carried == carried and other == program:
                known.insert(0, known.pop(index))
                return step
        step = program.compile(self._machine, carried, outputs_only, True)
        known[:] = [(program, carried, step), *known][: _KEPT[outputs_only]]
        return step

    def unchecked(self, program: _native.Program, carried: list[str]) -> _native.Step:
        return program.compile(self._machine, carried, False, False)
