"""Times each operation at a large size, on graphc and on eager PyTorch.

    python benches/peers/operations.py [--graphc PATH] [--all] [NAME ...]

Several operations, each with inputs of its own, form one step, and `graphc profile` gives each its
time. PyTorch runs the same ones in turn, so both find their inputs outside the nearest caches.
It lists those that take over 1.5 times PyTorch's time, and fails if there are any.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from typing import Any

import torch
import torch.nn.functional as F

SLOW, GROUP, RUNS = 1.5, 16, 5
#: The type and the range of each input. One name may stand for several inputs, as `x` and `x2` do.
INPUTS: dict[str, tuple[str, list[int], float, float]] = {
    "x": ("f32", [2048, 1024], -3, 3),
    "u": ("f32", [2048, 1024], 0.05, 0.95),
    "big": ("f32", [2048, 1024], 1.5, 9),
    "row": ("f32", [1024], 0.5, 1),
    "w": ("f32", [256, 1024], -1, 1),
    "stack": ("f32", [32, 256, 256], -1, 1),
    "line": ("f32", [32, 64, 1024], -1, 1),
    "image": ("f32", [8, 64, 64, 64], -1, 1),
    "volume": ("f32", [2, 32, 32, 32, 32], -1, 1),
    "heads": ("f32", [4, 8, 512, 64], -1, 1),
    "grid": ("f32", [8, 64, 64, 2], -1, 1),
    "channel": ("f32", [64], 0.5, 1),
    "k": ("f32", [64, 64, 3], -1, 1),
    "kk": ("f32", [64, 64, 3, 3], -1, 1),
    "depthwise": ("f32", [64, 1, 3, 3], -1, 1),
    "kkk": ("f32", [32, 32, 3, 3, 3], -1, 1),
    "rows": ("i64", [2048], 0, 2048),
    "label": ("i64", [2048], 0, 1024),
    "places": ("i64", [2048, 1024], 0, 1024),
}
OF_X = """neg abs sign floor ceil round trunc square exp expm1 erf erfc sin cos tan atan sinh cosh tanh asinh relu relu6
hardtanh hardsigmoid hardswish leaky_relu elu gelu sigmoid logsigmoid silu softplus isnan isinf isfinite clone sum prod
mean var std vector_norm argmax argmin tril triu normalize dropout rand_like randn_like"""
OF_U = "reciprocal sqrt rsqrt log log1p log2 log10 erfinv asin acos atanh"
OF_TWO = """add sub mul div floor_divide remainder fmod maximum minimum logaddexp atan2 eq ne lt le gt ge mse_loss l1_loss
smooth_l1_loss huber_loss binary_cross_entropy_with_logits"""
ALONG = """sum prod mean var std amax amin logsumexp softmax log_softmax cumsum cumprod cummax cummin logcumsumexp
argmax argmin argsort sort"""
OTHERS = """pow(u, x); pow(x, 3); clamp(x, -1, 1); lerp(x, x2, u); acosh(big); lgamma(big); digamma(big); polygamma(1, big)
prelu(image, channel); where(gt(x, 0), x2, u); masked_fill(x, gt(u, 0.5), 0); logical_and(gt(x, 0), gt(u, 0.5)); any(gt(x, 0), 1)
all(gt(x, 0), 1); topk(x, 8); topk(x, 8, 0); flip(x, [1]); roll(x, 5, 1); cat([x, u], 1); stack([x, u], 2); clone(transpose(x, 0, 1))
clone(permute(image, [0, 2, 3, 1])); pad(image, [1, 1, 1, 1]); pad(image, [1, 1, 1, 1], mode="reflect"); embedding(rows, x)
slice_scatter(x, w, 0, 0, 256); index_select(x, 0, rows); index_select(x, 1, label); gather(x, 1, places); one_hot(label, 1024)
scatter(x, 1, places, u); scatter_add(x, 1, places, u); scatter_reduce(x, 1, places, u, "amax"); index_add(x, 0, rows, u)
index_copy(x, 0, rows, u); index_reduce(x, 0, rows, u, "amax"); index_put(x, [rows], u); linear(x, w); matmul(x, row); bmm(stack, stack2)
einsum("bij,bkj->bik", stack, stack2); conv1d(line, k); conv2d(image, kk); conv2d(image, kk, stride=2, padding=1)
conv2d(image, depthwise, padding=1, groups=64); conv3d(volume, kkk); conv_transpose1d(line, k, stride=2)
conv_transpose2d(image, kk, stride=2); conv_transpose3d(volume, kkk); scaled_dot_product_attention(heads, heads2, heads3)
scaled_dot_product_attention(heads, heads2, heads3, is_causal=true); max_pool1d(line, 2); max_pool2d(image, 3, 2, 1)
max_pool3d(volume, 2); avg_pool1d(line, 2); avg_pool2d(image, 3, 2, 1); avg_pool3d(volume, 2); adaptive_avg_pool1d(line, 100)
adaptive_avg_pool2d(image, 1); adaptive_avg_pool2d(image, 7); adaptive_avg_pool3d(volume, 4); pixel_shuffle(image, 2)
interpolate(image, scale_factor=2); interpolate(image, scale_factor=2, mode="bilinear"); grid_sample(image, grid, align_corners=true)
batch_norm(image, none, none, channel, channel2, training=true); layer_norm(x, [1024], row, row2); rms_norm(x, [1024], row)
group_norm(image, 8, channel, channel2); binary_cross_entropy(u, u2); nll_loss(x, label); cross_entropy(x, label)
multinomial(u, 1); multinomial(u, 64, true); multinomial(u, 64)"""
CALLS = [
    *(f"{name}(x)" for name in OF_X.split()),
    *(f"{name}(u)" for name in OF_U.split()),
    *(f"{name}(x, u)" for name in OF_TWO.split()),
    *(f"{name}(x, {axis})" for name in ALONG.split() for axis in (0, 1)),
    *re.split(r"; |\n", OTHERS),
]
SEVERAL = ("sort", "topk", "cummax", "cummin")
INPUT = re.compile(rf"\b({'|'.join(INPUTS)})\d?\b(?!\()")


def on_graphc(graphc: str, calls: list[str]) -> list[float]:
    declared, computed = {}, []
    for number, call in enumerate(calls):
        for found in INPUT.finditer(call):
            dtype, shape, low, high = INPUTS[found[1]]
            declared[f"{found[0]}_{number}"] = f"{dtype}{shape} = {'uniform' if dtype == 'f32' else 'randint'}({low}, {high})"
        results = f"y{number}, z{number}" if call.startswith(SEVERAL) else f"y{number}"
        own = INPUT.sub(rf"\g<0>_{number}", call)
        computed.append(f"{results} = {own}")
    outputs = [f"output {name} = {name}" for line in computed for name in line.partition(" = ")[0].split(", ")]
    text = "\n".join(["graphc 1", *(f"input {name}: {rest}" for name, rest in declared.items()), *computed, *outputs])
    done = subprocess.run([graphc, "profile", "-", "--json"], input=text, text=True, capture_output=True, check=False)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    # The check of an index is counted at the line that declares it.
    owners = [-1, -1, *(int(name.rpartition("_")[2]) for name in declared), *range(len(calls))]
    kernels = json.loads(done.stdout)["kernels"]
    return [sum(k["ms"] for k in kernels if owners[k["line"] :][:1] == [number]) for number in range(len(calls))]


def on_torch(calls: list[str]) -> list[float]:
    def drawn(dtype: str, shape: list[int], low: float, high: float) -> torch.Tensor:
        return torch.empty(shape).uniform_(low, high).to(torch.float32 if dtype == "f32" else torch.int64)

    names: dict[str, Any] = {**vars(torch), **vars(F), "true": True, "none": None}
    names |= {"softmax": torch.softmax, "vector_norm": torch.linalg.vector_norm}
    names["clone"] = lambda x: x.clone(memory_format=torch.contiguous_format)
    inputs = [{found[0] + "_": drawn(*INPUTS[found[1]]) for found in INPUT.finditer(call)} for call in calls]
    codes = [compile(INPUT.sub(r"\g<0>_", call), call, "eval") for call in calls]
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(1 + RUNS):
        for code, own, taken in zip(codes, inputs, times, strict=True):
            start = time.perf_counter()
            eval(code, names, own)
            taken.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(taken[1:]) for taken in times]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--graphc", default="target/release/graphc")
    parser.add_argument("--all", action="store_true", help="list every operation")
    options = parser.parse_args()
    calls = [call for call in CALLS if not options.names or call.partition("(")[0] in options.names]
    ratios = []
    for first in range(0, len(calls), GROUP):
        group = calls[first : first + GROUP]
        for call, own, peer in zip(group, on_graphc(options.graphc, group), on_torch(group), strict=True):
            ratios.append(own / peer)
            if options.all or own > SLOW * peer:
                print(f"{own:8.2f} ms {peer:8.2f} ms {own / peer:6.2f}  {call}", flush=True)
    print(f"{len(ratios)} calls take {statistics.geometric_mean(ratios):.2f} of PyTorch's time, in the geometric mean")
    return int(max(ratios) > SLOW)


if __name__ == "__main__":
    sys.exit(main())
