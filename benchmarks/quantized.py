#!/usr/bin/env python3
"""Checks products with quantised weights, and times them beside Humming and PyTorch in bf16."""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module, metadata, util
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tilewright as tw
from programs.timing import Setting, Variant, captured, check_close, compare

# N and K of the QKV, output, gate-up and down products.
LAYERS = {
    "8b": [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)],
    "70b": [(10240, 8192), (8192, 8192), (57344, 8192), (8192, 28672)],
}
# Humming's words for what `tw.quantize` makes by default.
FORMATS: dict[str, dict[str, object]] = {
    "int4": {"dtype": "int4", "group_size": 128},
    "int8": {"dtype": "int8"},
    "fp8": {"dtype": "float8e4m3"},
    "fp8_block": {"dtype": "float8e4m3", "group_size": 128, "group_size_n": 128},
    "mxfp4": {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"},
    "nvfp4": {
        "dtype": "float4e2m1",
        "group_size": 16,
        "scale_dtype": "float8e4m3",
        "scale_2_type": "tensor",
    },
}
ROTATION_BYTES = 1.5e9  # With less, part of a weight stays in the L2.
TOLERANCE = 0.01  # Of a result's norm. Rounding to bf16 costs 0.002, and Humming rounds its splits.


class Library(NamedTuple):
    """A weight as one library holds it."""

    values: Tensor  # What it stands for: each library quantises in its own way.
    copies: list[Any]
    linear: Callable[[Tensor, Any], Any]


def count_copies(nbytes: int, setting: Setting) -> int:
    return 2 if setting.is_tiny else math.ceil(ROTATION_BYTES / nbytes)


def with_torch(weight: Tensor, setting: Setting) -> Library:
    copies = [weight.clone() for _ in range(count_copies(weight.nbytes, setting))]
    return Library(weight, copies, torch.nn.functional.linear)


def with_tilewright(weight: Tensor, name: Any, setting: Setting) -> Library:
    packed = tw.quantize(weight, name)
    copies = [packed.clone() for _ in range(count_copies(packed.nbytes, setting))]
    return Library(packed.unpack(), copies, partial(tw.linear, constant_weight=True))


def with_humming(weight: Tensor, name: str, setting: Setting) -> dict[str, Library]:
    """With the kernel that it chooses, and the same with dependent launch turned on."""
    layer = import_module("humming.layer").HummingLayer(
        shape_n=weight.shape[0],
        shape_k=weight.shape[1],
        weight_config=dict(FORMATS[name]),
        torch_dtype=weight.dtype,
    )
    layer.cuda().load_from_unquantized(weight)
    values = layer.weight_schema.dequant_tensors(layer.state_dict()).to(weight.dtype)
    layer.transform()
    parts = dict(layer.named_parameters())
    count = count_copies(sum(each.nbytes for each in parts.values()), setting)
    copies = [{key: each.clone() for key, each in parts.items()} for _ in range(count)]

    def linear(x: Tensor, copy: dict[str, Tensor], **changes: bool) -> Any:
        # Naming the configuration spares it from compiling one for every number of tokens.
        choice = import_module("humming.tune").get_heuristics_config(layer.humming_config, len(x))
        return torch.func.functional_call(layer, copy, x, {"tuning_config": choice | changes})

    return {
        "humming": Library(values, copies, linear),
        "humming_pdl": Library(values, copies, partial(linear, use_pdl=True)),
    }


def time_us(libraries: dict[str, Library], x: Tensor, setting: Setting) -> dict[str, float]:
    """A graph is one rotation through the copies, whose last result is checked first."""
    calls: dict[str, int] = {}
    variants: dict[str, Variant] = {}
    for name, (values, copies, linear) in libraries.items():
        # Arithmetic hides the memory's time, and a long graph would only slow the run.
        rotation = copies[:4] if len(x) > 1024 else copies

        def step(rotation: list[Any] = rotation, linear: Any = linear) -> Any:
            for copy in rotation:
                y = linear(x, copy)
            return y

        calls[name], variants[name] = len(rotation), captured(step)
        check_close(variants[name].run(), x @ values.T, name, TOLERANCE)
    times = compare(variants, setting)
    return {name: each["time_us"] / calls[name] for name, each in times.items()}


def measure(options: argparse.Namespace, has_humming: bool) -> Iterator[dict[str, Any]]:
    setting = Setting("cpu" if options.cpu else "cuda", options.tiny)
    normal = partial(torch.randn, dtype=torch.bfloat16, device=setting.device)
    torch.manual_seed(0)
    for full_size in (layer for model in options.models for layer in LAYERS[model]):
        n, k = (side // 128 if options.tiny else side for side in full_size)
        weight = normal(n, k)
        stock = with_torch(weight, setting)
        for name in options.formats:
            libraries = {"stock": stock, "tilewright": with_tilewright(weight, name, setting)}
            if has_humming:
                libraries |= with_humming(weight, name, setting)
            for m in options.tokens:
                us = time_us(libraries, normal(m, k), setting)
                yield {"format": name, "m": m, "n": n, "k": k} | {
                    "torch_us": us["stock"],
                    "tilewright_us": us["tilewright"],
                    "humming_us": min(us["humming"], us["humming_pdl"]) if has_humming else None,
                }


def speedups(results: list[dict[str, Any]]) -> dict[str, float]:
    """Over PyTorch, as geometric means."""
    return {
        name: statistics.geometric_mean(each["torch_us"] / each[f"{name}_us"] for each in results)
        for name in ("tilewright", "humming")
        if results[0][f"{name}_us"] is not None
    }


def ratios(results: list[dict[str, Any]]) -> str:
    return "".join(f"  {name} {ratio:.2f}x" for name, ratio in speedups(results).items())


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 64, 256, 4096])
    parser.add_argument("--models", nargs="+", choices=LAYERS, default=list(LAYERS))
    parser.add_argument("--json", action="store_true", help="print JSON; the lines go to stderr")
    parser.add_argument("--tiny", action="store_true", help="shrink the layers, without Humming")
    parser.add_argument("--cpu", action="store_true", help="use the CPU back end, without Humming")
    options = parser.parse_args()
    if min(options.tokens) < 1:
        parser.error("--tokens must be 1 or more")
    if not options.cpu and not torch.cuda.is_available():
        parser.error("there is no GPU; try --cpu --tiny")
    return options


def main() -> None:
    options = parse_options()
    has_humming = not (options.cpu or options.tiny) and util.find_spec("humming") is not None
    version = metadata.version("humming-kernels") if has_humming else None
    device = "cpu" if options.cpu else torch.cuda.get_device_name()
    say = partial(print, file=sys.stderr if options.json else sys.stdout, flush=True)
    peer = f"with Humming {version}" if version else "without Humming (pip install humming-kernels)"
    say(f"On {device}, {peer}. A ratio is PyTorch's time in bf16 over another's.")

    results: list[dict[str, Any]] = []
    groups: dict[tuple[str, int], list[dict[str, Any]]] = {}
    for each in measure(options, has_humming):
        results.append(each)
        groups.setdefault((each["format"], each["m"]), []).append(each)
        label = "{format} {m}x{n}x{k}".format(**each)
        say(f"{label:28} torch {each['torch_us']:9,.1f} us{ratios([each])}")
    for (name, m), group in groups.items():
        say(f"{name} with M = {m}, the mean of {len(group)}:{ratios(group)}")
    if options.json:
        summary = [{"format": name, "m": m, **speedups(each)} for (name, m), each in groups.items()]
        report = {"device": device, "torch_version": torch.__version__, "humming_version": version}
        print(json.dumps(report | {"results": results, "summary": summary}))


if __name__ == "__main__":
    main()
