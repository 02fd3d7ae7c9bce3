"""The formats of compressed-tensors: reads dense, fp8, int8 and 2:4 weights, and names the rest."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..._native import Error
from ._files import Files, read_json
from ._targets import is_quantised

BITMASK = "sparse-24-bitmask"
BITMASK_PARTS = ("shape", "compressed", "bitmask")

_METHODS = ("compressed-tensors", "sparseml")
_DENSE = ("dense", "fakequant")
_QUANTISED = ("float-quantized", "int-quantized", "naive-quantized")
_FORMAT_BY_PART = {
    "row_offsets": "sparse-bitmask",
    "scale_packed": "marlin-24",
    "weight_packed": "pack-quantized",
    "qweight": "GPTQ or AWQ",
    "weight_scale_inv": "block-scaled fp8",
    "pre_quant_scale": "ModelOpt's AWQ or SmoothQuant",
}

_WEIGHT_PARAMETER = re.compile("weight_(scale|global_scale|zero_point|g_idx|shape|codebook)")
# These say how to round activations and the KV cache. Unrounded, they need no scale.
_ACTIVATION_PARAMETER = re.compile("(input|output|q|k|v)_(scale|global_scale|zero_point)")
# A transform that runs with the model is stored as a child of its layer, named for its location.
_TRANSFORM = re.compile(r"(.*\.)?[^.]+_(?:input|output)\.weight")


def _refusal(where: object, name: object) -> Error:
    return Error(
        f"{where} is in the format {name}; Tilewright reads dense, fp8 and int8 weights, "
        f"and {BITMASK}"
    )


def _section(parent: dict[str, Any], name: str, path: Path) -> dict[str, Any]:
    section = parent.get(name) or {}
    if not isinstance(section, dict):
        raise Error(f"{path}: {name} must be an object")
    return section


def _configs_in(path: Path) -> list[dict[str, Any]]:
    """From each place in config.json that a writer has used."""
    whole = read_json(path) if os.path.lexists(path) else {}
    parents = [whole, *(each for each in whole.values() if isinstance(each, dict))]
    names = "quantization_config", "compression_config"
    return [found for each in parents for name in names if (found := _section(each, name, path))]


def _weight_schemes(config: dict[str, Any], path: Path) -> list[tuple[Any, dict[str, Any]]]:
    """The format of each group that stores codes, and the arguments of its weights."""
    whole = config.get("format")
    if whole in _DENSE:
        return []
    schemes = [] if whole in (None, BITMASK, "mixed-precision") else [(whole, dict[str, Any]())]
    for group in _section(config, "config_groups", path).values():
        if isinstance(group, dict):  # Or else the targets of a preset.
            own, weights = group.get("format"), _section(group, "weights", path)
            if own not in _DENSE and (own or weights):
                schemes.append((own, weights))
    return schemes


def _refuse_other_formats(config: dict[str, Any], path: Path) -> None:
    for name, known in (
        (config.get("quant_method"), _METHODS),
        (_section(config, "sparsity_config", path).get("format"), ("dense", BITMASK)),
        *((name, _QUANTISED) for name, _ in _weight_schemes(config, path)),
    ):
        if name is not None and name not in known:
            raise _refusal(f"by {path}, the checkpoint", name)
    # Such as transform_config, whose rotations the weights are useless without.
    for name in config.keys() - {"sparsity_config"}:
        if name.endswith("_config") and any(_section(config, name, path).values()):
            raise Error(f"{path} has a {name}, which changes what the model must compute")


def _could_be_codes(values: Tensor) -> bool:
    return bool(values.any()) and any(
        torch.equal(values.to(dtype).to(values.dtype), values)
        for dtype in (torch.int8, torch.float8_e4m3fn)
    )


def _read_mask(prefix: str, bitmask: Tensor, cols: int) -> Tensor:
    bits = torch.arange(8, dtype=torch.uint8, device=bitmask.device)
    mask = (bitmask[..., None] >> bits & 1).flatten(1).bool()
    counts = torch.unflatten(mask, 1, (-1, 4)).sum(2, dtype=torch.uint8)
    wanted = 2 * (torch.arange(counts.shape[1], device=mask.device) < cols // 4)
    if len(faults := (counts != wanted).nonzero()):
        row, group = faults[0].tolist()
        raise Error(
            f"{prefix}bitmask marks {int(counts[row, group])} of columns {4 * group} to "
            f"{4 * group + 3} in row {row}, where {BITMASK} marks {int(wanted[group])}"
        )
    return mask[:, :cols]


def _expand(prefix: str, read: Callable[[str], Tensor]) -> Tensor:
    """The dense [out, in] weight of the layer whose keys start with `prefix`."""
    shape, values, bitmask = (read(prefix + part) for part in BITMASK_PARTS)
    if shape.numel() != 2 or shape.is_floating_point():
        raise Error(f"{prefix}shape must hold two integers")
    rows, cols = shape.flatten().tolist()
    if cols % 4 != 0 or values.shape != (rows, cols // 2):
        raise Error(
            f"{prefix}compressed has shape {tuple(values.shape)}, "
            f"which is not two of every four values of {rows}x{cols}"
        )
    if bitmask.dtype != torch.uint8 or bitmask.shape != (rows, (cols + 7) // 8):
        raise Error(f"{prefix}bitmask must be uint8 of shape {(rows, (cols + 7) // 8)}")
    # Moving values as integers also serves fp8, which few functions take.
    words = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[values.element_size()]
    dense = values.new_zeros((rows, cols), dtype=words)
    dense.masked_scatter_(_read_mask(prefix, bitmask, cols), values.view(words))
    return dense.view(values.dtype)


class Format:
    """What a checkpoint's tensors mean, by their names and by the config.json beside them.

    A layer's own tensors say whether it is quantised, so targets and `ignore` are not consulted.

    Args:
        files: The checkpoint.
        spare: The keys that the model does not have. The others are the model's own affair.

    Raises:
        Error: The format is not one that is read.
    """

    def __init__(self, files: Files, spare: Collection[str]) -> None:
        self._files = files
        configs = _configs_in(path := files.path.with_name("config.json"))
        self._declares_codes = self._is_asymmetric = False
        for config in configs:
            _refuse_other_formats(config, path)
            for _, weights in _weight_schemes(config, path):
                self._declares_codes |= config.get("quantization_status") == "compressed"
                self._is_asymmetric |= weights.get("symmetric") not in (True, None)

        self._spare_parts: dict[str, list[str]] = defaultdict(list)
        for key in sorted(spare):
            part = key.rpartition(".")[2]
            if part in _FORMAT_BY_PART:
                raise _refusal(f"by its tensor {key}, {files.path}", _FORMAT_BY_PART[part])
            match = _TRANSFORM.fullmatch(key)
            if (
                match
                and (weight := f"{match[1] or ''}weight") in files.keys
                and weight not in spare
            ):
                raise Error(f"{files.path} has {key}, of a transform_config that the model lacks")
            self._spare_parts[key.removesuffix(part)].append(part)
        self._is_quantised = bool(configs) or any(
            key.endswith("weight_scale") for key in files.keys
        )

    def is_parameter(self, key: str) -> bool:
        """Whether it is a parameter of quantisation, for which a model needs no tensor."""
        part = key.rpartition(".")[2]
        if _WEIGHT_PARAMETER.fullmatch(part):
            prefix = key.removesuffix(part)
            return any(prefix + each in self._files.keys for each in ("weight", "compressed"))
        return self._is_quantised and bool(_ACTIVATION_PARAMETER.fullmatch(part))

    def expand(self, prefix: str, device: torch.device | None) -> Tensor:
        """The dense weight or codes of the 2:4 layer whose keys start with `prefix`."""
        return _expand(prefix, lambda key: self._files.read(key).to(device))

    def check_unscaled(self, key: str, weight: Tensor) -> None:
        """A weight in 16 bits or more is as it is meant, unless it is codes that were cast."""
        if self._declares_codes and key + "_scale" in self._files.keys and _could_be_codes(weight):
            raise Error(
                f"{key} is {weight.dtype}, but config.json and its values suggest fp8 or int8 "
                "codes; it is unclear whether its weight_scale has been applied"
            )

    def dequantise(self, key: str, codes: Tensor, dtype: torch.dtype) -> Tensor:
        """The weight that the codes stand for, in float32, or in `dtype` if that is wider."""
        if key + "_scale" not in self._files.keys:
            raise Error(f"{key} is {codes.dtype} in the checkpoint, but has no weight_scale")
        if not codes.dtype.is_signed:
            raise Error(f"{key} has codes of {codes.dtype}; only signed ones are read")
        self._refuse_other_parts(key)
        scale = self._files.read(key + "_scale")
        if is_quantised(scale.dtype) or not scale.is_floating_point():
            raise Error(f"{key}_scale is {scale.dtype}; it must be a float of 16 bits or more")
        if codes.ndim != 2 or (
            scale.numel() != 1 and scale.shape not in ((n := len(codes),), (n, 1))
        ):
            raise Error(
                f"{key}_scale has shape {tuple(scale.shape)}, for a weight of "
                f"{tuple(codes.shape)}; it must have one value, or one for each row"
            )
        wide = torch.float64 if dtype == torch.float64 else torch.float32
        if not (scale := scale.to(codes.device, wide)).isfinite().all():
            raise Error(f"{key}_scale is not finite")
        weight = codes.to(wide).mul_(scale.reshape(-1, 1))
        if weight.isinf().any():
            raise Error(f"{key}, once scaled, overflows the model's {dtype}")
        return weight

    def _refuse_other_parts(self, key: str) -> None:
        """Whatever else is stored beside codes may change their meaning."""
        prefix = key.removesuffix("weight")
        if (point := key + "_zero_point") in self._files.keys:
            if self._files.read(point).float().any():
                raise Error(f"{point} is not zero: asymmetric weights are not read")
        elif self._is_asymmetric:
            raise Error(f"config.json says that weights are asymmetric, but there is no {point}")
        known = "bias", "weight_scale", "weight_zero_point", "weight_shape", *BITMASK_PARTS
        for part in self._spare_parts[prefix]:
            if part not in known and not _ACTIVATION_PARAMETER.fullmatch(part):
                raise Error(f"{key} is quantised with a {prefix}{part}, which is not read")
