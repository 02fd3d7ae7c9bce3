"""`from_pretrained`: transformers builds the model and loads what is dense, and we do the rest."""

import copy
import os
from typing import Any

import torch
import transformers
from transformers.utils.import_utils import is_accelerate_available

from ..._native import Error
from ._config import Config, refusal
from ._quantizer import NothingToRead, Request, remove_quantization_config

_HUB_OPTIONS = (
    "cache_dir",
    "code_revision",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
)
_TYPE_OPTIONS = "dtype", "torch_dtype"
_SHARDING_OPTIONS = "distributed_config", "tp_plan", "tp_size", "device_mesh"
_STRATEGIES = "auto", "balanced", "balanced_low_0", "sequential"


def _model_class(config: Any) -> Any:
    """The one that wrote the checkpoint."""
    name = (config.architectures or [""])[0]
    for auto, code in getattr(config, "auto_map", {}).items():
        if auto.startswith("AutoModelFor") and str(code).endswith(f".{name}"):
            return getattr(transformers, auto)
    named = getattr(transformers, name, None) if name else None
    if isinstance(named, type) and issubclass(named, transformers.PreTrainedModel):
        return named
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    return transformers.AutoModelForCausalLM if is_causal else transformers.AutoModel


def _lone_device(device_map: Any) -> torch.device | None:
    """transformers takes even one device only with the accelerate package."""
    if is_accelerate_available() or device_map is None or device_map in _STRATEGIES:
        return None
    if isinstance(device_map, dict):
        return torch.device(device_map[""]) if device_map.keys() == {""} else None
    return torch.device(device_map)


def load(
    path: str | os.PathLike[str], model_class: Any, dequantize: bool, options: dict[str, Any]
) -> Any:
    if not isinstance(dequantize, bool):
        raise Error(f"dequantize must be True or False, not {dequantize!r}")
    if options.get("gguf_file") is not None:
        raise refusal(options["gguf_file"], "GGUF")
    if options.pop("quantization_config", None) is not None:
        raise Error("the checkpoint's own quantization_config counts; to quantise, use accelerate")

    config = options.pop("config", None)
    if isinstance(config, transformers.PreTrainedConfig):
        config = copy.deepcopy(config)
    else:
        # As in transformers, an option that names a field of the config sets that.
        kept = {n: options[n] for n in (*_HUB_OPTIONS, *_TYPE_OPTIONS) if n in options}
        options = {name: value for name, value in options.items() if name not in _TYPE_OPTIONS}
        config, unused = transformers.AutoConfig.from_pretrained(
            config or path, return_unused_kwargs=True, **options
        )
        options = {name: value for name, value in unused.items() if name in options} | kept
    stored = Config()
    stored.add_model(config.to_dict(), f"the config of {path}")  # Before any weight is fetched.
    remove_quantization_config(config)

    if (device := _lone_device(options.get("device_map"))) is not None:
        del options["device_map"]
    request = Request(
        config=stored,
        expands=dequantize,
        key_mapping=options.get("key_mapping"),
        device=device,
        is_sharded=any(options.get(name) is not None for name in _SHARDING_OPTIONS),
    )
    read = (model_class or _model_class(config)).from_pretrained
    try:
        result = read(path, config=config, quantization_config=request, **options)
    except NothingToRead:
        result = None
    if result is None:
        result = read(path, config=config, **options)
    if device is not None:
        (result[0] if isinstance(result, tuple) else result).to(device)
    return result
