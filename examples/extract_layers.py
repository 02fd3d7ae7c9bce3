"""Save some of a language model's linear layers, with the inputs that real text gives them.

For each layer the safetensors file holds `NAME.weight` as the model stores it, `NAME.input` with a
row for each token, and `NAME.bias` if there is one. Its metadata maps NAME to a layout: "rc" for a
weight of [out, in], and "rr" for one of [in, out], which is how GPT-2's Conv1D stores it.
"""

# The linters run without transformers.
# mypy: disable-error-code="import-not-found"

import argparse
import re
import sys
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer
from transformers.pytorch_utils import Conv1D

# The opening of the Gettysburg Address.
TEXT = (
    "Four score and seven years ago our fathers brought forth on this continent, a new nation, "
    "conceived in Liberty, and dedicated to the proposition that all men are created equal. Now we "
    "are engaged in a great civil war, testing whether that nation, or any nation so conceived and "
    "so dedicated, can long endure. We are met on a great battle-field of that war."
)
TOKENS = 64
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path, help="the safetensors file to write")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument(
        "--layers",
        type=re.compile,
        default=r"h\.[05]\.",
        help="a regular expression to find in layers' names (default: %(default)s)",
    )
    parser.add_argument("--dtype", choices=DTYPES, default="f16")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    model = AutoModel.from_pretrained(arguments.model).eval()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tensors: dict[str, torch.Tensor] = {}
    layouts: dict[str, str] = {}

    def record(name: str, layer: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        layouts[name] = "rr" if isinstance(layer, Conv1D) else "rc"
        parts = {"input": inputs[0].flatten(end_dim=-2), **dict(layer.named_parameters())}
        for part, tensor in parts.items():
            tensors[f"{name}.{part}"] = tensor.to(DTYPES[arguments.dtype], copy=True).contiguous()

    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear | Conv1D) and arguments.layers.search(name):
            layer.register_forward_pre_hook(partial(record, name))
    with torch.no_grad():
        model(**tokenizer(TEXT, return_tensors="pt", truncation=True, max_length=TOKENS))
    if not layouts:
        sys.exit(f"No linear layer of {arguments.model} matches '{arguments.layers.pattern}'")

    save_file(tensors, arguments.file, metadata=layouts)
    megabytes = arguments.file.stat().st_size / 1e6
    print(f"Wrote {len(layouts)} layers to {arguments.file} ({megabytes:.1f} MB)")


if __name__ == "__main__":
    main()
