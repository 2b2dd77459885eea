"""Three long loops and their gradients, as `.gir` text: with scans, and unrolled."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

GRID = 64
ODE_STEP = 0.01
LSTM_SIZE = 128


class Loop(NamedTuple):
    """Each carry has its first and its next value. `ys` names the stacked values of `y`."""

    carries: dict[str, tuple[str, str]]
    row: tuple[str, str] | None
    body: str
    ys: str
    y: str

    def scanned(self, length: int) -> str:
        firsts, nexts = (", ".join(each) for each in zip(*self.carries.values()))
        names = ", ".join(self.carries)
        seen, xs = (f"{names}, {self.row[0]}", self.row[1]) if self.row else (names, "")
        start = f"{seen} = scan([{firsts}], [{xs}], length={length})"
        return f"{start}\n{self.body}\n{names}, {self.ys} = end_scan([{nexts}], [{self.y}])\n"

    def unrolled(self, length: int) -> str:
        lines = [f"{name} = {first}" for name, (first, _) in self.carries.items()]
        for index in range(length):
            lines += [f"{self.row[0]} = select({self.row[1]}, 0, {index})"] if self.row else []
            lines += [self.body, f"{self.ys}.{index} = {self.y}"]
            lines += [f"next.{name} = {value}" for name, (_, value) in self.carries.items()]
            lines += [f"{name} = next.{name}" for name in self.carries]
        rows = ", ".join(f"{self.ys}.{index}" for index in range(length))
        return "\n".join([*lines, f"{self.ys} = stack([{rows}])\n"])


class Problem(NamedTuple):
    length: int
    #: The shape and the initialiser of each tensor. The gradients are those of all but `data`.
    tensors: dict[str, tuple[list[int], str]]
    data: tuple[str, ...]
    loops: list[Loop]
    loss: str

    @property
    def trained(self) -> list[str]:
        return [name for name in self.tensors if name not in self.data]

    def text(self, form: Callable[[Loop, int], str]) -> str:
        declared = "".join(f"param {name}: f32{shape} = {init}\n" for name, (shape, init) in self.tensors.items())
        gradients = ", ".join(f"d.{name}" for name in self.trained)
        outputs = "".join(f"output d.{name} = d.{name}\n" for name in self.trained)
        loops = "".join(form(loop, self.length) for loop in self.loops)
        return f"graphc 1\n{declared}{loops}{gradients} = grad({self.loss}, [{', '.join(self.trained)}])\n{outputs}"


def wave(length: int) -> Problem:
    """A damped membrane that is pushed at each tick, and heard at one point."""
    corners = ((0, 1), (2, 1), (1, 0), (1, 2))
    around = " + ".join(f"narrow(narrow(q, 0, {row}, {GRID}), 1, {column}, {GRID})" for row, column in corners)
    body = f"q = pad(u, [1, 1, 1, 1])\nn = 1.99 * u - 0.99 * p + speed * ({around} - 4 * u) + s * place"
    still, field = f"zeros([{GRID}, {GRID}])", [GRID, GRID]
    loop = Loop({"u": (still, "n"), "p": (still, "u")}, ("s", "source"), body, "ys", "select(select(n, 0, 9), 0, 20)")
    tensors = {
        "speed": (field, "uniform(0.1, 0.2)"),
        "place": (field, "normal(0, 1)"),
        "source": ([length], "normal(0, 1)"),
    }
    return Problem(length, tensors, ("place", "source"), [loop], "mean(square(ys))")


def ode(length: int) -> Problem:
    """The classical Runge-Kutta method on a network of 16, 64 and 16 units, for 64 trajectories."""
    points = ["z", f"z + {ODE_STEP / 2} * k0", f"z + {ODE_STEP / 2} * k1", f"z + {ODE_STEP} * k2"]
    body = "".join(f"k{index} = linear(tanh(linear({x}, w1, b1)), w2, b2)\n" for index, x in enumerate(points))
    body += f"n = z + (k0 + 2 * k1 + 2 * k2 + k3) * {ODE_STEP / 6}"
    shapes = {"w1": [64, 16], "b1": [64], "w2": [16, 64], "b2": [16]}
    tensors = {"start": ([64, 16], "normal(0, 1)")} | {name: (each, "normal(0, 0.1)") for name, each in shapes.items()}
    return Problem(
        length, tensors, ("start",), [Loop({"z": ("start", "n")}, None, body, "ys", "n")], "mean(square(ys))"
    )


def lstm(length: int) -> Problem:
    """Two layers, on a batch of 32."""
    size, zeros, loops = LSTM_SIZE, f"zeros([32, {LSTM_SIZE}])", []
    tensors = {"xs": ([length, 32, size], "normal(0, 1)")}
    for layer, (xs, ys) in enumerate((("xs", "middle"), ("middle", "ys"))):
        for side in ("ih", "hh"):
            tensors[f"weight_{side}_l{layer}"] = ([4 * size, size], "uniform(-0.09, 0.09)")
            tensors[f"bias_{side}_l{layer}"] = ([4 * size], "uniform(-0.09, 0.09)")
        fed, kept = (
            f"linear({x}, weight_{side}_l{layer}, bias_{side}_l{layer})" for x, side in (("x", "ih"), ("h", "hh"))
        )
        body = f"i, f, g, o = chunk({fed} + {kept}, 4, 1)\n"
        body += "cell = sigmoid(f) * c + sigmoid(i) * tanh(g)\nhidden = sigmoid(o) * tanh(cell)"
        loops.append(Loop({"h": (zeros, "hidden"), "c": (zeros, "cell")}, ("x", xs), body, ys, "hidden"))
    return Problem(length, tensors, ("xs",), loops, "mean(square(ys))")


PROBLEMS: dict[str, tuple[Callable[[int], Problem], int]] = {
    "wave": (wave, 10_000),
    "ode": (ode, 1000),
    "lstm": (lstm, 1000),
}
