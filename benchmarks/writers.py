"""Has other packages quantise a transformers model, by rounding to nearest, and save it.

Each function leaves `model` as it is, and returns the weights that its package says the checkpoint
stands for, by their keys.
"""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor


def _calibrate(layer: Any) -> None:
    """llm-compressor's min-max observer does the same."""
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    weight, rules = layer.weight, layer.quantization_scheme.weights
    if (global_scale := getattr(layer, "weight_global_scale", None)) is not None:
        global_scale.copy_(generate_gparam(*weight.float().aminmax()))
    rows, cols = weight.shape
    height, width = rules.block_structure or (1, rules.group_size or cols)
    height = rows if rules.strategy == "tensor" else height
    padded = torch.nn.functional.pad(weight, (0, -cols % width, 0, -rows % height))
    blocks = padded.view(-1, height, padded.shape[1] // width, width)
    found = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), rules, global_scale)
    for name, value in zip(("weight_scale", "weight_zero_point"), found, strict=True):
        if (held := getattr(layer, name, None)) is not None:
            held.copy_(value.view_as(held))
    for name, held in layer.named_parameters():  # These would need data.
        if name.startswith("input") and name.endswith("scale"):
            held.fill_(1)


def with_compressed_tensors(
    model: Any, folder: Path, presets: dict[str, str], shard: str = "5GB", **weights: Any
) -> dict[str, Tensor]:
    """Takes a preset's name for each target, and fields that override those of its weights."""
    from compressed_tensors import ModelCompressor, quantization

    groups: dict[str, Any] = {}
    for target, preset in presets.items():
        scheme = quantization.preset_name_to_scheme(preset, [target])
        scheme.weights = scheme.weights.model_copy(update=weights)
        groups[f"group_{len(groups)}"] = scheme
    config = quantization.QuantizationConfig(
        config_groups=groups, ignore=["lm_head"], quantization_status="frozen"
    )
    keys, model = list(model.state_dict()), copy.deepcopy(model)
    quantization.apply_quantization_config(model, config, show_progress=False)
    with torch.no_grad():
        for layer in model.modules():
            if hasattr(layer, "weight_scale"):
                _calibrate(layer)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder, max_shard_size=shard)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    state = model.state_dict()
    return {key: state[key] for key in keys}


def with_auto_round(
    model: Any, folder: Path, format: str, scheme: str, **options: Any
) -> dict[str, Tensor]:
    from auto_round import AutoRound
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"a": 0}, "a"))
    unused = PreTrainedTokenizerFast(tokenizer_object=words)  # type: ignore[no-untyped-call]
    rounding = AutoRound(
        copy.deepcopy(model),
        unused,
        scheme=scheme,
        iters=0,
        disable_opt_rtn=True,
        device_map="cpu",
        enable_torch_compile=False,
        **options,
    )
    rounded, _ = rounding.quantize()
    state = {k.replace(".orig_layer", ""): v.clone() for k, v in rounded.state_dict().items()}
    rounding.save_quantized(str(folder), format=format)
    return {key: state[key] for key in model.state_dict()}
