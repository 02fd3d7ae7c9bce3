"""Matches a checkpoint's tensors with a model's, checks them all, and then has them written."""

import os
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import torch
from torch import Tensor, nn

from ..._native import Error
from ...torch._weight import TensorWeight
from .._accelerate import accelerated_class, obstacle_to_switching
from .._layers import Accelerated, dense_dtype, load_packed
from . import _compressed_tensors as compressed
from ._files import Files
from ._targets import (
    Target,
    are_same,
    check_conversion,
    describe,
    is_quantised,
    refuse_erased_buffers,
)
from ._writer import Writer


def _some_of(keys: Collection[str]) -> str:
    names = sorted(keys)
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


class _Reader:
    """Gives the value for each of a model's tensors that a checkpoint has.

    Attributes:
        sources: For each of those, the stored tensors that hold its values or codes.
    """

    def __init__(self, targets: dict[str, Target], files: Files) -> None:
        self._targets, self._files = targets, files
        spare = files.keys - targets.keys()
        self._format = compressed.Format(files, spare)
        self.sources = {key: parts for key in targets if (parts := self._find(key, spare))}
        self._in_range: set[str] = set()  # Spares the second reading a pass over the values.
        self._ties: dict[object, list[str]] = defaultdict(list)
        for key, target in targets.items():
            self._ties[target.identity].append(key)

    def _find(self, key: str, spare: set[str]) -> list[str]:
        if key in self._files.keys:
            return [key]
        if self._targets[key].name != "weight":
            return []
        parts = [key.removesuffix("weight") + part for part in compressed.BITMASK_PARTS]
        if 0 < len(absent := set(parts) - spare) < len(parts):
            raise Error(f"{self._files.path} has a part of {key}, but lacks {_some_of(absent)}")
        return [] if absent else parts

    def check_keys(self, strict: bool) -> None:
        path = self._files.path
        missing = [keys[0] for keys in self._ties.values() if self.sources.keys().isdisjoint(keys)]
        used = {part for parts in self.sources.values() for part in parts}
        spare = [key for key in self._files.keys - used if not self._format.is_parameter(key)]
        faults = [f"lacks {_some_of(missing)}"] if missing else []
        faults += [f"has {_some_of(spare)}, which the model does not"] if spare else []
        if strict and faults:
            raise Error(f"{path} " + ", and ".join(faults))
        if faults and not self.sources:
            instead = f", but {_some_of(spare)}" if spare else ""
            raise Error(f"{path} has none of the model's tensors{instead}")

    def check_values(self) -> set[str]:
        """Also returns the keys whose weights are packed."""
        packed = set()
        for keys in self._ties.values():
            stored = [key for key in keys if key in self.sources]
            if not stored:
                continue
            first, value = stored[0], self.read(stored[0])
            if isinstance(value, TensorWeight):
                packed.update(stored)
                if len({(self._targets[key].module, self._targets[key].name) for key in keys}) > 1:
                    raise Error(f"{first} is packed, but the model ties {_some_of(keys)}")
            for key in stored[1:]:
                if not are_same(value, self.read(key), self._targets[key].dtype):
                    raise Error(f"{first} and {key} differ, but the model ties them")
        return packed

    def read(self, key: str) -> Tensor:
        """The value for one of the model's tensors, once it is known to fit."""
        target = self._targets[key]
        if target.dtype is None:  # The module may keep this, so it must not map the file.
            return self._files.read(key).clone()
        if target.obstacle:
            raise Error(f"the model's {key} {target.obstacle}")

        if self.sources[key] == [key]:
            value = self._files.read(key)
        else:
            value = self._format.expand(key.removesuffix("weight"), target.device)
        if target.name == "weight":
            is_scaled = key + "_scale" in self._files.keys
            is_layer = accelerated_class(target.module) and target.dtype != torch.uint8
            if is_layer and value.dtype == torch.uint8 and not is_scaled:
                return _as_packed(key, value, target)
            value = self._as_weight(key, value)
        elif value.element_size() == 1 and is_quantised(value.dtype) and target.holds_values:
            raise Error(f"{key} is {value.dtype} in the checkpoint, but is no weight with a scale")

        if target.shape is not None and tuple(value.shape) != target.shape:
            raise Error(f"{key} has shape {tuple(value.shape)}, but the model's has {target.shape}")
        if key not in self._in_range:
            check_conversion(key, value, target.dtype)
            self._in_range.add(key)
        return value

    def _as_weight(self, key: str, stored: Tensor) -> Tensor:
        target, scale = self._targets[key], key + "_scale"
        assert target.dtype is not None
        if scale in self._targets:  # The model applies the scale, so it needs the weight's form.
            if is_quantised(stored.dtype) != is_quantised(target.dtype):
                raise Error(
                    f"{key} is {stored.dtype} in the checkpoint but {target.dtype} in the model, "
                    f"which has a {scale} of its own; only one of them is quantised"
                )
            if is_quantised(stored.dtype) and scale not in self._files.keys:
                raise Error(f"{key} is {stored.dtype} in the checkpoint, but has no weight_scale")
            return stored
        if is_quantised(stored.dtype) and (target.holds_values or scale in self._files.keys):
            weight = self._format.dequantise(key, stored.to(target.device), target.dtype)
            check_conversion(f"{key}, once scaled,", weight, target.dtype)
            return weight.to(target.dtype)
        self._format.check_unscaled(key, stored)
        return stored


def _as_packed(key: str, stored: Tensor, target: Target) -> Tensor:
    layer, to = target.module, accelerated_class(target.module)
    assert to is not None
    if obstacle := obstacle_to_switching(layer, to):
        raise Error(f"{key} is packed, but its layer cannot be accelerated: {obstacle}")
    if isinstance(layer, Accelerated):
        shape = layer.weight_shape
    else:
        shape = tuple(layer.weight.shape[:: -1 if to.is_transposed else 1])
    return load_packed(stored.to(target.device), key, shape, dense_dtype(layer.weight))


def load(model: nn.Module, path: str | os.PathLike[str], strict: bool) -> None:
    if not isinstance(model, nn.Module):
        raise Error(f"model must be a torch.nn.Module, not {type(model).__name__}")
    with Files(Path(path)) as files:
        refuse_erased_buffers(model)
        targets = describe(model, files.keys)
        reader = _Reader(targets, files)
        reader.check_keys(strict)
        # Everything is read twice, so that the checks need no memory for a second model.
        packed = reader.check_values()
        Writer(model, {key: targets[key] for key in reader.sources}, packed, reader.read).write()
