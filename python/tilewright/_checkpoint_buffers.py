"""Finds buffers that `to_empty` has erased, and that no checkpoint holds.

Only a model of transformers can say what they should be: its `_init_weights` computes them.
"""

import sys
from typing import Any

import torch
from torch import Tensor, nn

from ._native import Error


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
