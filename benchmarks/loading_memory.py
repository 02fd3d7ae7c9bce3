#!/usr/bin/env python3
"""The peak memory of `tw.from_pretrained`, beside its limit: 1.3 checkpoints and one dense layer.

Each checkpoint has Llama 3.2 1B's layers with random codes, and hardly any dense weight to hide
behind. It is loaded in a process of its own. The exit status is 1 if any passes the limit.
"""

import argparse
import multiprocessing
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor, nn

import tilewright as tw

GROUP = 128
E4M3 = torch.float8_e4m3fn


def codes(rows: int, cols: int, dtype: torch.dtype) -> Tensor:
    """No byte is a NaN of e4m3."""
    return (
        torch.randint(127, (cols * dtype.itemsize,), dtype=torch.uint8).view(dtype).repeat(rows, 1)
    )


def gptq(n: int, k: int) -> dict[str, Tensor]:
    return {
        "qweight": codes(k // 8, n, torch.int32),
        "qzeros": codes(k // GROUP, n // 8, torch.int32),
        "scales": torch.rand(k // GROUP, n).half(),
        "g_idx": torch.randperm(k).int() // GROUP,
    }


def awq(n: int, k: int) -> dict[str, Tensor]:
    parts = gptq(n, k) | {"qweight": codes(k, n // 8, torch.int32)}
    return {name: part for name, part in parts.items() if name != "g_idx"}


def nvfp4(n: int, k: int) -> dict[str, Tensor]:
    return {
        "weight_packed": codes(n, k // 2, torch.uint8),
        "weight_scale": codes(n, k // 16, E4M3),
        "weight_global_scale": torch.tensor([1000.0]),
    }


def block_fp8(n: int, k: int) -> dict[str, Tensor]:
    return {"weight": codes(n, k, E4M3), "weight_scale_inv": torch.rand(n // 128, k // 128)}


FORMATS: dict[str, tuple[Callable[[int, int], dict[str, Tensor]], str]] = {
    "gptq": (gptq, "gptq"),
    "awq": (awq, "awq"),
    "nvfp4": (nvfp4, "compressed-tensors"),
    "block-fp8": (block_fp8, "fp8"),
}


def write(folder: Path, format: str, width: int, layers: int) -> float:
    """Returns the limit, in bytes."""
    make, method = FORMATS[format]
    config: Any = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=256,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        num_key_value_heads=width // 256,
        dtype="bfloat16",
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config).bfloat16()
    tensors: dict[str, Tensor] = {}
    for key, held in model.state_dict().items():
        layer = model.get_submodule(name := key.removesuffix(".weight"))
        if isinstance(layer, nn.Linear) and name != "lm_head":
            tensors |= {f"{name}.{part}": each for part, each in make(*held.shape).items()}
        else:
            tensors[key] = torch.ones_like(held, device="cpu")
    config.quantization_config = {"quant_method": method, "group_size": GROUP}
    config.save_pretrained(folder)
    save_file(tensors, file := folder / "model.safetensors")
    return 1.3 * file.stat().st_size + int(max(each.nbytes for each in model.parameters()))


def resident(field: str) -> int:
    """It counts the pages of mapped files too."""
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return 1024 * int(found[1])


def measure(trial: Path, folder: Path, device: str) -> tuple[int, float]:
    """The most that the device's memory grows by, and the seconds that loading takes."""
    tw.from_pretrained(trial, device_map=device)  # Imports and sets up all that is needed.
    before, start = resident("VmRSS"), time.perf_counter()
    tw.from_pretrained(folder, device_map=device)
    peak = resident("VmHWM") - before if device == "cpu" else torch.cuda.max_memory_reserved(device)
    return peak, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"by default all: {', '.join(FORMATS)}")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    if unknown := set(arguments.formats) - FORMATS.keys():
        parser.error(f"there is no format {min(unknown)}")

    print(f"| Checkpoint | MB | Peak on {arguments.device}, MB | Limit, MB | Seconds |")
    print("|---|---|---|---|---|")
    is_within = True
    for format in arguments.formats or FORMATS:
        with tempfile.TemporaryDirectory() as name:
            trial, folder = Path(name, "trial"), Path(name, "model")
            write(trial, format, width=512, layers=1)
            limit = write(folder, format, width=2048, layers=arguments.layers)
            size = (folder / "model.safetensors").stat().st_size
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                peak, seconds = pool.apply(measure, (trial, folder, arguments.device))
        sizes = " | ".join(f"{each / 1e6:.0f}" for each in (size, peak, limit))
        print(f"| {format} | {sizes} | {seconds:.1f} |", flush=True)
        is_within &= peak <= limit
    sys.exit(0 if is_within else 1)


if __name__ == "__main__":
    main()
