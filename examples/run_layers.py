"""Run the layers that extract_layers.py saved through tw.linear, beside PyTorch's F.linear."""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional

import tilewright as tw

# Enough copies of a weight that each call finds it in memory and not in the L2 cache.
ROTATION_BYTES = 1.5e9
MAX_COPIES = 64
REPEATS = 9


@dataclass(frozen=True)
class Layer:
    name: str
    layout: str
    inputs: Tensor
    weight: Tensor  # [N, K]; for layout rr, a transposed view.
    bias: Tensor | None


def load_layers(path: Path, device: str) -> list[Layer]:
    with safe_open(path, framework="pt", device=device) as file:
        layouts = file.metadata() or {}
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 - not a dict.
    layers = []
    for name in sorted(key.removesuffix(".input") for key in tensors if key.endswith(".input")):
        inputs, weight = tensors[f"{name}.input"], tensors.get(f"{name}.weight")
        if weight is None or weight.ndim != 2 or inputs.ndim != 2:
            raise ValueError(f"{name}.input and {name}.weight must both be matrices")
        layout = layouts.get(name, "rc")
        if layout not in ("rc", "rr"):
            raise ValueError(f"{name} has layout '{layout}', not 'rc' or 'rr'")
        weight = weight.T if layout == "rr" else weight
        layers.append(Layer(name, layout, inputs, weight, tensors.get(f"{name}.bias")))
    if not layers:
        raise ValueError("no tensor is named NAME.input; make the file with extract_layers.py")
    return layers


def measure_errors(layer: Layer, x: Tensor) -> list[float]:
    """Return our largest error and PyTorch's, as shares of the largest exact value."""
    operands = [tensor for tensor in (x, layer.weight, layer.bias) if tensor is not None]
    ours = x.new_full((len(x), len(layer.weight)), math.nan)
    tw.linear(x, layer.weight, layer.bias, out=ours, constant_weight=True)
    theirs = functional.linear(x, layer.weight, layer.bias)

    exact = functional.linear(*(tensor.cpu().double() for tensor in operands))
    magnitude = functional.linear(*(tensor.cpu().double().abs() for tensor in operands))
    errors = [(result.cpu().double() - exact).abs() for result in (ours, theirs)]
    # float32 accumulators, then one rounding.
    limits = torch.finfo(x.dtype)
    bound = (x.shape[1] + 1) * 2.0**-23 * magnitude + limits.eps * (exact.abs() + limits.tiny)
    if not (errors[0] <= bound).all():
        raise ValueError(f"{layer.name}: the result for {len(x)} tokens is outside its error bound")
    return [float(error.max() / exact.abs().max()) for error in errors]


def gpu_timer(work: Callable[[], None]) -> Callable[[], float]:
    """Capture `work` in a graph, and return a function that times one replay, in microseconds."""
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))

    def replay() -> float:
        graph.replay()  # Keeps the GPU busy while the timed replay is being launched.
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3

    return replay


def cpu_timer(work: Callable[[], None]) -> Callable[[], float]:
    def run() -> float:
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * 1e6

    return run


def measure_times(layer: Layer, x: Tensor) -> list[float]:
    """Return the median microseconds of our call and of PyTorch's, timed in turn."""
    copies = min(MAX_COPIES, math.ceil(ROTATION_BYTES / layer.weight.nbytes)) if x.is_cuda else 1
    weights = [layer.weight.clone() for _ in range(copies)]  # A clone keeps the layout.
    if x.is_cuda:
        torch.cuda.synchronize()  # Only now are the copies constant.

    def rotate(linear: Callable[..., object]) -> None:
        for weight in weights:
            linear(x, weight, layer.bias)

    timer = gpu_timer if x.is_cuda else cpu_timer
    ours = timer(lambda: rotate(partial(tw.linear, constant_weight=True)))
    theirs = timer(lambda: rotate(functional.linear))
    times = [(ours(), theirs()) for _ in range(REPEATS)]
    return [statistics.median(column) / copies for column in zip(*times, strict=True)]


def report(layers: list[Layer], token_counts: list[int]) -> None:
    for layer in layers:
        if not 1 <= min(token_counts) <= max(token_counts) <= len(layer.inputs):
            raise ValueError(f"--tokens must be from 1 to {len(layer.inputs)} for {layer.name}")
    if layers[0].inputs.is_cuda:
        print(f"On {torch.cuda.get_device_name()}, in CUDA graphs, rotating through weight copies.")
        print("Calls are chained: back to back, with the weight marked constant.")
    else:
        print("On the CPU back end, which makes no claim on speed.")
    print("An error is the largest against float64, as a share of the largest value.\n")

    width = max(len(layer.name) for layer in layers) + 2
    print(
        f"{'layer':<{width}}{'MxNxK':<16}layout{'error':>9}{'PyTorch':>9}"
        f"{'us':>10}{'PyTorch':>10}{'speed-up':>10}"
    )
    ratios = []
    for layer in layers:
        for tokens in token_counts:
            x = layer.inputs[-tokens:].clone()
            our_error, their_error = measure_errors(layer, x)
            ours, theirs = measure_times(layer, x)
            ratios.append(theirs / ours)
            shape = "x".join(map(str, (tokens, *layer.weight.shape)))
            print(
                f"{layer.name:<{width}}{shape:<16}{layer.layout:<6}{our_error:>9.1e}"
                f"{their_error:>9.1e}{ours:>10.2f}{theirs:>10.2f}{ratios[-1]:>9.2f}x",
                flush=True,
            )
    print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(ratios):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a safetensors file from extract_layers.py")
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 16, 64], help="values of M")
    parser.add_argument("--cpu", action="store_true", help="use the CPU even if there is a GPU")
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() and not arguments.cpu else "cpu"
    try:
        report(load_layers(arguments.file, device), arguments.tokens)
    except (OSError, SafetensorError, ValueError, tw.Error) as error:
        sys.exit(f"{arguments.file}: {error}")


if __name__ == "__main__":
    main()
