#!/usr/bin/env python3
"""A language model's perplexity in each format of checkpoint that `tw.from_pretrained` reads.

compressed-tensors and auto-round write the checkpoints. Beside each result is that of stock
PyTorch, on the weights as their writer dequantises them.
"""

import argparse
import copy
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

import tilewright as tw
from writers import with_auto_round, with_compressed_tensors

Writer = Callable[[Any, Path], dict[str, Tensor]]


def compressed(preset: str, **weights: Any) -> Writer:
    return partial(with_compressed_tensors, presets={"Linear": preset}, **weights)


# Groups have 64 columns, since SmolLM2's rows of 576 are no multiple of 128.
FORMATS: dict[str, Writer] = {
    "int-quantized": compressed("W8A8"),
    "float-quantized": compressed("FP8_DYNAMIC"),
    "block-fp8": partial(with_auto_round, format="fp8", scheme="FP8_BLOCK"),
    "gptq-8": partial(with_auto_round, format="auto_gptq", scheme="W8A16", group_size=64),
    "gptq-4": partial(with_auto_round, format="auto_gptq", scheme="W4A16", group_size=64),
    "awq": partial(with_auto_round, format="auto_awq", scheme="W4A16", group_size=64, sym=False),
    "pack-quantized": compressed("W4A16_ASYM", group_size=64),
    "nvfp4": compressed("NVFP4"),
    "mxfp4": compressed("MXFP4"),
}


@torch.inference_mode()
def perplexity(model: Any, tokens: Tensor) -> float:
    return float(model(tokens, labels=tokens).loss.exp())


def megabytes(model: Any) -> float:
    return sum(int(each.nbytes) for each in model.parameters()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"by default all: {', '.join(FORMATS)}")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, default=Path(__file__).parents[1] / "LICENSE")
    parser.add_argument("--tokens", type=int, default=1024, help="from the start of the text")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    if unknown := set(arguments.formats) - FORMATS.keys():
        parser.error(f"there is no format {min(unknown)}")

    text = " ".join(arguments.text.read_text("utf-8").split())
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(text, return_tensors="pt").input_ids[:, : arguments.tokens]
    tokens, dtype = tokens.to(arguments.device), getattr(torch, arguments.dtype)
    source = tw.from_pretrained(arguments.model)
    stock = copy.deepcopy(source).to(arguments.device, dtype)

    print(f"| Checkpoint | MB | Tilewright, on {tokens.numel()} tokens | Dequantised, in PyTorch |")
    print("|---|---|---|---|")
    print(f"| dense | {megabytes(source):.0f} | | {perplexity(stock, tokens):.3f} |", flush=True)
    for name in arguments.formats or FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            stock.load_state_dict(FORMATS[name](source, Path(folder)))
            model = tw.from_pretrained(folder, dtype=dtype, device_map=arguments.device)
            ours, theirs = perplexity(model, tokens), perplexity(stock, tokens)
            size = megabytes(model.to(source.dtype))
        print(f"| {name} | {size:.0f} | {ours:.3f} | {theirs:.3f} |", flush=True)


if __name__ == "__main__":
    main()
