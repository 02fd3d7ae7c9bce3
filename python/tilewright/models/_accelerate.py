"""Which of a model's layers are switched, and which are packed."""

import dis
import inspect
import itertools
import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any, TypeGuard

import torch
from torch import nn

from .. import _native, sparse
from .._explain import explain
from .._hints import Hints
from .._products import hints
from ..torch._suitability import demand_among, is_distributed, obstacle_in, with_switches
from . import _graphs
from ._layers import Accelerated, AcceleratedLinear, dense_dtype, is_two_of_four, looks_pruned
from ._report import LayerReport, ModelReport, survey


def accelerated_class(layer: object) -> type[Accelerated] | None:
    """For a layer of any class that derives from one of the two that are known."""
    if isinstance(layer, nn.Linear):
        return AcceleratedLinear
    if isinstance(layer, getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", ())):
        from ._conv1d import AcceleratedConv1D

        return AcceleratedConv1D
    return None


def is_stock_layer(module: object) -> TypeGuard[nn.Module]:
    return bool(accelerated_class(module)) and not isinstance(module, Accelerated)


def obstacle_to_switching(layer: nn.Module, to: type[Accelerated]) -> str | None:
    if type(layer) is not to.stock and not isinstance(layer, to):
        return f"it is a {type(layer).__name__}, which its owner may compute with in another way"
    if "forward" in vars(layer):
        return "its forward method has been replaced"
    if isinstance(layer.weight, nn.UninitializedParameter):
        return "its weight has no shape yet"
    obstacle = obstacle_in(layer.weight)
    return obstacle and f"its weight {obstacle}"


def _is_frozen(layer: Any) -> bool:
    if isinstance(layer, Accelerated):
        return not layer.is_trainable
    return not any(each.requires_grad for each in layer.parameters())


def _next_device() -> str:
    """A model on the CPU is usually on its way to the GPU. Asking for one would start the driver,
    which a forked child then cannot use."""
    return "cuda" if torch.cuda.is_initialized() else "cpu"  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class _Habits:
    """What a class of module does with its layers besides calling them, as far as its code shows.

    Attributes:
        reads_weights: T5 does, and would find a packed weight's bytes.
        never_called: The layers that it names only to take their weight or bias.
    """

    reads_weights: bool
    never_called: frozenset[str]


def _habits_of(kind: type[nn.Module]) -> _Habits:
    names, read, used = ["forward"], set[str](), set[str]()
    for name in names:  # It grows by the methods that each one names.
        function = inspect.getattr_static(kind, name, None)
        code = inspect.isfunction(function) and getattr(inspect.unwrap(function), "__code__", None)
        if not code:
            continue
        names += [each for each in code.co_names if each not in names]
        steps = (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
        for step, after in itertools.pairwise(steps):
            if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                is_read = after.opname == "LOAD_ATTR" and after.argval in ("weight", "bias")
                (read if is_read else used).add(step.argval)
    return _Habits("weight" in names, frozenset(read - used))


def _has_fused_path(module: nn.Module) -> bool:
    """In inference, PyTorch's encoder layer is then one call that takes all of its weights."""
    return (
        type(module).forward is nn.TransformerEncoderLayer.forward
        and isinstance(module, nn.TransformerEncoderLayer)
        and module.self_attn.batch_first
        and module.self_attn.in_proj_bias is not None
        and bool(module.activation_relu_or_gelu)
    )


class _Planner:
    """Answers for one model, and keeps no weight alive, so that packing frees each at once."""

    def __init__(self, model: nn.Module, tokens: int, device: object) -> None:
        self._tokens, self._device = tokens, device
        modules = list(model.modules())
        holders = Counter(id(each) for module in modules for each in module.parameters(False))
        self._tied = {
            module
            for module in modules
            if any(holders[id(each)] > 1 for each in module.parameters(False))
        }
        habits = {kind: _habits_of(kind) for kind in {type(each) for each in modules}}
        self._read, self._bypassed = set(), {}
        for parent in modules:
            for name, child in parent.named_children():
                if habits[type(parent)].reads_weights:
                    self._read.add(child)
                if _has_fused_path(parent):
                    self._bypassed[child] = "its parent has a fused path that would not call it"
                elif name in habits[type(parent)].never_called:
                    self._bypassed[child] = "its parent uses its weight without calling it"
        self._trains_in_part = any(_is_frozen(each) for each in modules if accelerated_class(each))

    def obstacle_to_switching(self, layer: nn.Module, to: type[Accelerated]) -> str | None:
        return obstacle_to_switching(layer, to) or self._bypassed.get(layer)

    def _question(self, layer: Accelerated, usual_device: object) -> dict[str, Any]:
        weight = layer.weight
        n, k = layer.weight_shape
        if is_distributed(weight):
            n, k = layer.oriented(weight.to_local()).shape
        return {
            "m": self._tokens,
            "n": n,
            "k": k,
            "dtype": dense_dtype(weight),
            "layout": "rr" if layer.is_transposed else "rc",
            "device": usual_device if self._device is None else self._device,
        }

    def kernel(self, layer: Accelerated) -> str:
        device = layer.weight.device
        question = self._question(
            layer, device if device.type in ("cpu", "cuda") else _next_device()
        )
        return explain(**question, sparse=layer.is_packed).kernel

    def obstacle_to_packing(self, layer: Accelerated) -> str | None:
        weight = layer.weight
        if weight.dtype == torch.float32:
            return "float32 has no 2:4 kernels"
        if is_distributed(weight) or weight.device.type not in ("cpu", "cuda"):
            return "its weight is sharded, or has no values here"
        if not isinstance(weight, nn.Parameter):
            return "its weight is computed for each call"
        if not is_two_of_four(layer.oriented(weight)):
            return "its weight is not 2:4"
        if layer in self._tied:
            return "it is tied to another module"
        if layer in self._read:
            return "its parent reads weights itself"
        # A packed weight never learns, so one that is meant to must stay dense.
        if weight.requires_grad and not looks_pruned(layer.oriented(weight)):
            return "it is trainable and mostly zeros, as at the start of training"
        if weight.requires_grad and self._trains_in_part:
            return "it is trainable where other layers are frozen"
        question = self._question(layer, weight.device if weight.is_cuda else _next_device())
        if explain(**question).kernel == "cpu":
            return None  # Packing saves memory there.
        speedup = sparse.speedup(**question)
        return None if speedup > 1 else f"packed, it is predicted to run at {speedup:.2f}x"


def accelerate(
    model: nn.Module, pack: bool, tokens: int, device: object, defaults: Hints
) -> ModelReport:
    if not isinstance(model, nn.Module):
        raise _native.Error(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if not isinstance(pack, bool):
        raise _native.Error(f"sparse must be True or False, not {pack!r}")
    if not isinstance(tokens, int) or not 1 <= tokens < 2**31:
        raise _native.Error(f"tokens must be an integer from 1 to 2**31 - 1, not {tokens!r}")
    if device is not None:
        explain(1, 1, 1, "f16", device=device)  # Refuses an unknown one before anything changes.

    planner = _Planner(model, tokens, device)
    _graphs.note_earlier_graphs(filter(is_stock_layer, model.modules()))
    reports: list[LayerReport] = []
    layers: list[nn.Module] = []
    switched: list[nn.Module] = []
    layer: Any
    for name, layer in model.named_modules():
        if (new_class := accelerated_class(layer)) is None:
            continue
        layers.append(layer)
        if reason := planner.obstacle_to_switching(layer, new_class):
            reports.append(LayerReport(name, None, False, reason))
            continue
        if not isinstance(layer, Accelerated):
            layer.__class__ = new_class
        layer._hints = defaults
        switched.append(layer)
        with hints(**with_switches(defaults)):
            if pack and not layer.is_packed and not (reason := planner.obstacle_to_packing(layer)):
                layer.hold_packed(sparse.pack(layer.oriented(layer.weight)))
            reports.append(LayerReport(name, planner.kernel(layer), layer.is_packed, reason))
    left = [each for each in reports if each.kernel is None]
    if left and (demand := demand_among(defaults, torch.float16)):
        warnings.warn(
            f"{demand} does not hold for the {len(left)} layers that were left alone, such as "
            f"{left[0].name or 'the model'}: {left[0].reason}",
            stacklevel=3,
        )
    return ModelReport(reports, *survey(model, layers, switched), tokens, switched)
