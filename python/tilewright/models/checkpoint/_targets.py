"""The tensors of a model that a checkpoint is loaded into, and which values they can take."""

import sys
from collections.abc import Set
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ..._native import Error
from ...embedding._tables import EmbeddingTables
from ...torch._suitability import is_distributed
from .._accelerate import accelerated_class
from .._layers import Accelerated, dense_dtype

_CHUNK = 2**22  # Elements that are widened at a time.


def is_quantised(dtype: torch.dtype) -> bool:
    """Whether a weight of this type holds codes, which mean nothing without a scale."""
    if dtype.is_floating_point:
        return dtype.itemsize == 1
    return dtype != torch.bool and not dtype.is_complex


def _widened(values: Tensor) -> Tensor:
    return (torch.view_as_real(values) if values.is_complex() else values).double()


def are_same(a: Tensor, b: Tensor, dtype: torch.dtype | None) -> bool:
    """Once both are of this type. NaN equals NaN."""
    a, b = a.to(dtype), b.to(a.device, dtype)
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())


def _lost(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Those that conversion would change by more than a float's rounding."""
    if dtype.is_complex:
        values, dtype = _widened(values), dtype.to_real()
    wide = values.double()
    if not dtype.is_floating_point:
        return values[values.to(dtype).double() != wide]
    if dtype.itemsize == 1:  # Some of these saturate, and most have no infinity.
        return wide[wide.abs() > torch.finfo(dtype).max]
    return wide[wide.isfinite() & ~values.to(dtype).isfinite()]


def _is_in_range(values: Tensor, dtype: torch.dtype) -> bool:
    """Settles the usual case in one pass, with no copy."""
    if not (dtype.is_floating_point and values.is_floating_point() and values.element_size() > 1):
        return False
    limit = torch.finfo(dtype).max
    if torch.finfo(values.dtype).max <= limit:
        return True
    return all(abs(bound.item()) <= limit for bound in torch.aminmax(values))


def check_conversion(name: str, values: Tensor, dtype: torch.dtype) -> None:
    if values.dtype == dtype or not values.numel() or _is_in_range(values, dtype):
        return
    if values.is_complex() and not dtype.is_complex:
        raise Error(f"{name} is {values.dtype} in the checkpoint, but {dtype} in the model")
    for chunk in torch.split(values.flatten(), _CHUNK):
        if len(lost := _lost(chunk, dtype)):
            raise Error(f"{name} holds {lost[0].item():g}, which the model's {dtype} cannot hold")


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
    def is_transposed(self) -> bool:
        """Whether it is a layer's weight of [in, out]."""
        to = accelerated_class(self.module)
        return to is not None and to.is_transposed

    @property
    def holds_values(self) -> bool:
        """Rather than codes, counts or flags."""
        return self.dtype is not None and self.dtype != torch.bool and not is_quantised(self.dtype)


def check_shape(key: str, value: Tensor, target: Target) -> None:
    if target.shape is not None and tuple(value.shape) != target.shape:
        raise Error(f"{key} has shape {tuple(value.shape)}, but the model's has {target.shape}")


def refuse_lone_codes(key: str, value: Tensor, target: Target) -> None:
    if value.element_size() == 1 and is_quantised(value.dtype) and target.holds_values:
        raise Error(f"{key} is {value.dtype} in the checkpoint, but is no weight with a scale")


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


def _blank_twin(module: nn.Module) -> Any:
    """A copy to initialise. Only the buffers that are never stored have memory."""
    twin = object.__new__(type(module))
    parameters, buffers = (
        module.named_parameters(recurse=False),
        module.named_buffers(recurse=False),
    )
    unstored = module._non_persistent_buffers_set
    vars(twin).update(
        vars(module),
        _modules=module._modules | {n: _blank_twin(each) for n, each in module.named_children()},
        _parameters=dict.fromkeys(module._parameters)
        | {n: nn.Parameter(torch.empty(each.shape, device="meta")) for n, each in parameters},
        _buffers=dict.fromkeys(module._buffers)
        | {n: torch.zeros_like(b, device="cpu" if n in unstored else "meta") for n, b in buffers},
    )
    return twin


def _constants(module: nn.Module, owner: Any) -> dict[str, Tensor]:
    """The unstored buffers whose right values are known."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        seed = torch.get_rng_state()
        try:
            owner._init_weights(twin := _blank_twin(module))
        except Exception:  # Not all such code runs without weights.
            return {}
        if not torch.equal(seed, torch.get_rng_state()):
            return {}
    return {
        name: value
        for name, value in twin.named_buffers(recurse=False)
        if not value.is_meta
        and value.any()
        # Dynamic rotary scaling changes these, and keeps the originals beside them.
        and not ("inv_freq" in name and hasattr(twin, name.replace("inv_", "original_inv_")))
    }


def _is_erased(held: Tensor, right: Tensor) -> bool:
    """Loosely, and by the first values: a table that was computed in 16 bits drifts further on."""
    first = right != 0
    found, wanted = held.cpu()[first][:16].float(), right[first][:16].float()
    return not torch.allclose(found, wanted, rtol=0.05, atol=0.05)


def refuse_erased_buffers(module: nn.Module, prefix: str = "", owner: object = None) -> None:
    """Those that `to_empty` has erased, and that no checkpoint holds.

    Only a model of transformers can say what they should be: its `_init_weights` computes them.
    """
    pretrained = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    owner = module if isinstance(module, pretrained) else owner
    if owner is not None and module._non_persistent_buffers_set:
        for name, right in _constants(module, owner).items():
            held = getattr(module, name, None)
            if not isinstance(held, Tensor) or held.is_meta or held.shape != right.shape:
                continue
            if _is_erased(held, right):
                raise Error(
                    f"the model's {prefix}{name} has lost its values, as to_empty does, and no "
                    "checkpoint holds them; build the model on its device"
                )
    for name, child in module.named_children():
        refuse_erased_buffers(child, f"{prefix}{name}.", owner)
