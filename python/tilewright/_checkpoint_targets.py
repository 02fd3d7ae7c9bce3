"""Describes the tensors of a model that a checkpoint is loaded into."""

from collections.abc import Set
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ._checkpoint_values import is_quantised
from ._layers import Accelerated, dense_dtype
from ._suitability import is_distributed
from ._tables import EmbeddingTables


@dataclass(frozen=True)
class Target:
    """An entry of a `state_dict`. It holds no tensor, so that packing a weight frees the dense one.

    Attributes:
        module: Its owner, or None if a hook has given it a key that leads to none.
        name: The last part of its key.
        identity: Equal for tensors that are tied.
        dtype: That of its dense values. None for extra state, which the module checks itself.
        shape: That of its dense values. None if a lazy module will take it from the checkpoint.
        span: The first and last addresses of its elements, if it is an ordinary tensor.
        obstacle: Why it cannot be loaded into.
    """

    module: Any
    name: str
    identity: object
    dtype: torch.dtype | None = None
    shape: tuple[int, ...] | None = None
    device: torch.device | None = None
    span: tuple[int, int] | None = None
    obstacle: str | None = None

    @property
    def holds_values(self) -> bool:
        """Rather than codes, counts or flags."""
        return self.dtype is not None and self.dtype != torch.bool and not is_quantised(self.dtype)


def is_ordinary(tensor: object) -> bool:
    """Whether its storage is all that there is to it."""
    if not isinstance(tensor, Tensor) or type(tensor) not in (Tensor, nn.Parameter):
        return False
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_quantized)


def _describe(model: nn.Module, key: str, held: Any) -> Target:
    path, _, name = key.rpartition(".")
    try:
        module = attrgetter(path)(model) if path else model  # TorchScript has no `get_submodule`.
    except AttributeError:
        module = None
    if name == "_extra_state" or not isinstance(held, Tensor):
        return Target(module, name, identity=key)

    identity: object = id(held)
    shape = None if is_lazy(held) else tuple(held.shape)
    span = obstacle = None
    if held.is_meta or is_distributed(held):
        remedy = "build the model on its device" if held.is_meta else "load before sharding"
        obstacle = f"has no memory of its own to load into; {remedy}"
    elif name == "weight" and isinstance(module, Accelerated):
        shape = module.weight_shape[:: -1 if module.is_transposed else 1]
    if is_ordinary(held) and held.numel():
        # Sharing `.data` ties two parameters too, and safetensors then stores only one.
        identity = held.device, held.data_ptr(), held.dtype, held.shape, held.stride()
        last = sum((size - 1) * step for size, step in zip(held.shape, held.stride(), strict=True))
        span = held.data_ptr(), held.data_ptr() + last * held.element_size()
    return Target(module, name, identity, dense_dtype(held), shape, held.device, span, obstacle)


def describe(model: nn.Module, stored: Set[str]) -> dict[str, Target]:
    """Embedding tables also take any moments that are stored, for their optimiser."""
    state = model.state_dict(keep_vars=True)
    for path, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, EmbeddingTables):
            moments = {f"{path}.moments_{n}".lstrip(".") for n in range(len(module.tables))}
            state |= dict.fromkeys(sorted(moments & stored))
    return {key: _describe(model, key, held) for key, held in state.items()}


def overlapping(targets: dict[str, Target]) -> set[str]:
    """The keys of tensors that may share elements without being tied, such as a transpose."""
    spans = {target.identity: target.span for target in targets.values() if target.span}
    found: set[object] = set()
    furthest, reach = None, -1
    for identity, (first, last) in sorted(spans.items(), key=lambda item: item[1]):
        if first <= reach:
            found |= {identity, furthest}
        if last > reach:
            furthest, reach = identity, last
    return {key for key, target in targets.items() if target.identity in found}
