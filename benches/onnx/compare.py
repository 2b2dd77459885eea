"""Compares imported models with onnxruntime, and one fine-tuning step of each with PyTorch.

    cargo build --workspace --bins --example finetune
    python benches/onnx/compare.py --target target/debug

It needs torch, timm, transformers, onnx, onnxscript, onnxruntime and safetensors, and downloads
ResNet-18 and MiniLM from Hugging Face. Both sides use every core that the process may. It prints a
Markdown table, and fails if a difference is past its bound.
"""

import argparse
import copy
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

import onnx

BOUND = 1e-4
CLASSES = 10
# So large that a change in a weight shows the gradient's digits, not the weight's rounding.
CHECKED_RATE = 16.0
TIMED_RATE = 1e-4
# How near to a kink an activation must be for rounding to decide its side.
KINK = 1e-5
THREADS = len(os.sched_getaffinity(0))


@dataclass
class Case:
    name: str
    file: Path
    dims: dict[str, int]
    inputs: dict[str, Tensor]
    # The ONNX name of the value that the new head reads.
    features: str
    body: nn.Module
    forward: Callable[[nn.Module, dict[str, Tensor]], Tensor]

    def dim_options(self) -> list[str]:
        return [f"--dim={name}={size}" for name, size in self.dims.items()]


@dataclass
class Row:
    task: str
    difference: float
    own_ms: float
    peer_ms: float


def resnet(folder: Path, batch: int, keep_norms: bool) -> Case:
    """The exporter folds each batch norm into its convolution, unless it is told not to optimize."""
    net = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    images, file = torch.randn(batch, 3, 224, 224), folder / "resnet18.onnx"
    torch.onnx.export(net, (images,), file, input_names=["images"], optimize=not keep_norms, verbose=False)
    features = onnx.load(file).graph.node[-1].input[0]
    net.fc = nn.Identity()
    name = f"ResNet-18, batch {batch}"
    return Case(name, file, {}, {"images": images}, features, net, lambda m, x: m(x["images"]))


def minilm(batch: int, length: int) -> Case:
    file = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    net = transformers.AutoModel.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False
    ).eval()
    lengths = torch.randint(length // 2, length + 1, (batch, 1))
    inputs = {
        "input_ids": torch.randint(1000, 30000, (batch, length)),
        "attention_mask": (torch.arange(length) < lengths).long(),
        "token_type_ids": torch.randint(0, 2, (batch, length)),
    }
    return Case(
        f"MiniLM, batch {batch} of {length} tokens",
        file,
        {"batch_size": batch, "sequence_length": length},
        inputs,
        "last_hidden_state",
        net,
        lambda m, x: m(**x).last_hidden_state[:, 0],
    )


def run(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


def median_ms(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(2 + runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:]) * 1e3


def difference(found: dict[str, Tensor], expected: dict[str, Tensor]) -> float:
    """The largest difference, as a share of the largest expected element."""
    errors = torch.stack([(found[name] - value).abs().max() for name, value in expected.items()])
    return float(errors.max() / max(float(value.abs().max()) for value in expected.values()))


def run_imported(case: Case, target: Path, folder: Path, *options: str) -> list[object]:
    """Writes `outputs.safetensors`, and gives the arguments that name the program and its data."""
    program, inputs = folder / "model.gir", folder / "inputs.safetensors"
    save_file(case.inputs, inputs)
    run(target / "graphc", "import", case.file, "--out", program, *case.dim_options(), *options)
    step: list[object] = [program, "--data", program.with_suffix(".safetensors"), "--data", inputs]
    run(target / "graphc", "run", *step, "--out", folder / "outputs.safetensors")
    return step


def inference(case: Case, target: Path, folder: Path, runs: int) -> Row:
    step = run_imported(case, target, folder)
    own_ms = json.loads(run(target / "graphc", "bench", *step, "--steps", runs, "--json"))["step_ms"]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(case.file, options)
    feed = {name: value.numpy() for name, value in case.inputs.items()}
    outputs = zip(session.get_outputs(), session.run(None, feed), strict=True)
    expected = {output.name: torch.from_numpy(value) for output, value in outputs}
    peer_ms = median_ms(lambda: session.run(None, feed), runs)
    error = difference(load_file(folder / "outputs.safetensors"), expected)
    return Row(f"{case.name}: inference, onnxruntime", error, own_ms, peer_ms)


def relu_results(case: Case, target: Path, folder: Path) -> list[Tensor]:
    names = [node.output[0] for node in onnx.load(case.file).graph.node if node.op_type == "Relu"]
    if not names:
        return []
    run_imported(case, target, folder, *(f"--output={name}" for name in names))
    results = load_file(folder / "outputs.safetensors")
    return [results[name] for name in names]


class SameSides(TorchFunctionMode):
    """Makes PyTorch take graphc's side of each kink that an element lies on, within rounding.

    A gradient jumps at a ReLU's zero and at a tie in a pool, and among millions of elements a few
    fall on either side by the order of a sum. Any other disagreement still shows.
    """

    def __init__(self, relu_results: list[Tensor]) -> None:
        super().__init__()
        self.results, self.latest, self.changed = iter(relu_results), torch.empty(0), 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is nn.functional.relu:
            x, self.latest = args[0], next(self.results)
            return x * self.choose(x.abs() < KINK, self.latest > 0, x > 0)
        if func is nn.functional.max_pool2d:
            options = (kwargs or {}) | {"return_indices": True}
            most, own = func(*args, **options)
            theirs = func(self.latest, *args[1:], **options)[1]

            def picked(places: Tensor) -> Tensor:
                x: Tensor = args[0]
                return x.flatten(2).gather(2, places.flatten(2)).view_as(places)

            return picked(self.choose(most - picked(theirs) < KINK, theirs, own))
        return func(*args, **(kwargs or {}))

    def choose(self, is_on_kink: Tensor, theirs: Tensor, own: Tensor) -> Tensor:
        self.changed += int((is_on_kink & (theirs != own)).sum())
        return torch.where(is_on_kink, theirs, own)


class Tuning:
    """What examples/finetune.rs does, in PyTorch. Only the head starts from graphc's weights."""

    def __init__(self, case: Case, start: dict[str, Tensor], labels: Tensor, rate: float) -> None:
        head = nn.Linear(start["head.weight"].shape[1], CLASSES)
        head.load_state_dict({"weight": start["head.weight"], "bias": start["head.bias"]})
        self.net = nn.ModuleDict({"body": copy.deepcopy(case.body), "head": head})
        self.opt = torch.optim.SGD(self.net.parameters(), lr=rate, momentum=0.9)
        self.forward, self.inputs, self.labels = case.forward, case.inputs, labels

    def step(self) -> Tensor:
        logits = self.net["head"](self.forward(self.net["body"], self.inputs))
        loss = nn.functional.cross_entropy(logits, self.labels)
        self.opt.zero_grad()
        torch.autograd.backward(loss)
        self.opt.step()
        return loss.detach()

    def changes(self) -> tuple[float, dict[str, Tensor]]:
        """The loss of one step, and what it adds to each parameter."""
        before = {name: value.detach().clone() for name, value in self.net.named_parameters()}
        loss = float(self.step())
        return loss, {k: value.detach() - before[k] for k, value in self.net.named_parameters()}


def fine_tuning(case: Case, target: Path, folder: Path, runs: int) -> Row:
    labels = torch.randint(0, CLASSES, (len(next(iter(case.inputs.values()))),))
    data, out = folder / "batches.safetensors", folder / "tuned.safetensors"
    save_file({k: value[None] for k, value in (case.inputs | {"labels": labels}).items()}, data)

    def tune(steps: int, rate: float) -> tuple[list[tuple[str, str]], dict[str, Tensor]]:
        options = [f"--classes={CLASSES}", f"--features={case.features}", *case.dim_options()]
        options += [f"--steps={steps}", f"--lr={rate}", f"--out={out}"]
        log = run(target / "examples" / "finetune", case.file, data, *options)
        return re.findall(r"loss (\S+) +(\S+) ms", log), load_file(out)

    (_, start), (log, end) = tune(0, CHECKED_RATE), tune(1, CHECKED_RATE)
    changes = {name: end[name] - start[name] for name in start}
    loss, plain = Tuning(case, start, labels, CHECKED_RATE).changes()
    guided, sides = (
        Tuning(case, start, labels, CHECKED_RATE),
        SameSides(relu_results(case, target, folder)),
    )
    with sides:
        _, expected = guided.changes()
    if strays := [name for name in changes if name not in expected and changes[name].any()]:
        sys.exit(f"{case.name}: PyTorch does not train {strays}")
    loss_error = abs(float(log[0][0]) - loss) / loss
    print(
        f"{case.name}: the loss differs by {loss_error:.1e}. The changes of {len(plain)} parameters "
        f"differ by {difference(changes, plain):.1e}, and by {difference(changes, expected):.1e} "
        f"once PyTorch takes graphc's side at {sides.changed} kinks.",
        file=sys.stderr,
    )
    error = max(difference(changes, expected), loss_error)
    own_ms = statistics.median(float(ms) for _, ms in tune(2 + runs, TIMED_RATE)[0][2:])
    peer_ms = median_ms(Tuning(case, start, labels, TIMED_RATE).step, runs)
    return Row(f"{case.name}: fine-tuning step, PyTorch", error, own_ms, peer_ms)


def measure(target: Path, folder: Path, runs: int) -> Iterator[Row]:
    for batch in (1, 8):
        yield inference(resnet(folder, batch, keep_norms=False), target, folder, runs)
        yield inference(minilm(batch, 128), target, folder, runs)
    yield fine_tuning(resnet(folder, 8, keep_norms=True), target, folder, runs)
    yield fine_tuning(minilm(8, 128), target, folder, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", type=Path, default=Path("target/release"))
    parser.add_argument("--runs", type=int, default=20, help="timed runs of each side")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    with tempfile.TemporaryDirectory() as folder:
        rows = list(measure(options.target.resolve(), Path(folder), options.runs))
    print(f"| task and peer, on {THREADS} threads | difference | graphc, ms | peer, ms |")
    print("|---|---|---|---|")
    for row in rows:
        print(f"| {row.task} | {row.difference:.1e} | {row.own_ms:.1f} | {row.peer_ms:.1f} |")
    if failed := [row.task for row in rows if not row.difference <= BOUND]:
        sys.exit(f"past the bound: {failed}")


if __name__ == "__main__":
    main()
