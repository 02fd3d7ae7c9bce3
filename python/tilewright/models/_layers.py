"""The classes that `accelerate` gives to layers. They keep all of their state but the method."""

import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .. import _native, sparse
from .._hints import NO_HINTS, Hints
from .._products import prepare
from ..torch._suitability import obstacle_to_running, with_switches
from ..torch._weight import TensorWeight
from . import _graphs

# The parameter that each packed layer had before, which an optimiser may still hold.
_dense_weights: "weakref.WeakKeyDictionary[nn.Module, weakref.ref[nn.Parameter]]" = (
    weakref.WeakKeyDictionary()
)


class Accelerated(nn.Module):
    """Comes before the layer's own class, which is `stock`."""

    stock: type[nn.Module]
    is_transposed: bool  # A dense weight is [in, out]. A packed one is always [out, in].
    weight: Any
    bias: Any

    # Instances set these as they need them, and `restore` takes them away.
    _hints: Hints = NO_HINTS
    _was_trainable = True

    def forward(self, input: Tensor) -> Any:
        held, hints = self._parameters, self._hints
        # `Module.__getattr__` would look there too, but only after an exception.
        weight: Any = held["weight"] if "weight" in held else self.weight  # noqa: SIM401
        bias = held["bias"] if "bias" in held else self.bias  # noqa: SIM401
        if not torch.compiler.is_dynamo_compiling():
            result = _native.call_module(self.is_transposed, input, weight, bias, hints)
            if result is not None:
                return result
        dtype = weight.dtype
        is_packed = dtype is torch.uint8  # Unlike `==`, this is a bool under `torch.fx` too.
        if not is_packed and obstacle_to_running(hints, input, weight, bias):
            return super().forward(input)
        if dtype is torch.float32:
            hints = with_switches(hints)
        is_linear = is_packed or not self.is_transposed
        multiply, scope = prepare(hints)
        # Nothing can prove a weight constant: `.data` and fused optimisers write to it unseen.
        return multiply(is_linear, input, weight, bias=bias, scope=scope, hints=NO_HINTS)

    @property
    def is_packed(self) -> bool:
        return isinstance(self.weight, TensorWeight)

    @property
    def weight_shape(self) -> tuple[int, int]:
        """[out, in], in whatever form the weight is."""
        if self.is_packed:
            rows, cols = self.weight.dense_shape
        elif self.weight.dtype == torch.uint8:
            raise _native.Error("to_empty has erased a packed weight; build the model again")
        else:
            rows, cols = self.oriented(self.weight).shape
        return rows, cols

    def oriented(self, dense: Tensor) -> Tensor:
        """A dense weight of this layer as [out, in], or the other way round."""
        return dense.T if self.is_transposed else dense

    @property
    def is_trainable(self) -> bool:
        """When it is dense."""
        return self._was_trainable if self.is_packed else self.weight.requires_grad

    def hold_packed(self, packed: TensorWeight) -> None:
        if not self.is_packed:
            self._was_trainable = self.weight.requires_grad
            _dense_weights[self] = weakref.ref(self.weight)
        _graphs.replace_weight(self, nn.Parameter(packed, requires_grad=False))

    def unpack(self) -> None:
        if not self.is_packed:
            return
        with torch.inference_mode(False):
            dense = self.oriented(self.weight.unpack()).contiguous()
            former = _dense_weights.pop(self, lambda: None)()
            if former is None or not _has_values(former, dense):
                former = nn.Parameter(dense, self._was_trainable)
        _graphs.replace_weight(self, former)

    def restore(self) -> None:
        """Become the stock layer again."""
        self.unpack()
        for name in ("_hints", "_was_trainable"):
            vars(self).pop(name, None)
        self.__class__ = _without_acceleration(type(self))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Take a weight in either form. The layer ends up packed if the weight can be."""
        key = prefix + "weight"
        given = state_dict.get(key)
        if isinstance(given, Tensor) and given.dtype == torch.uint8:
            state_dict[key] = self._accept_packed(given, key)
        elif isinstance(given, Tensor) and self.is_packed:
            state_dict[key] = self._accept_dense(given, key)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _accept_packed(self, stored: Tensor, key: str) -> Any:
        packed = load_packed(stored, key, self.weight_shape, dense_dtype(self.weight))
        if not self.is_packed and _graphs.is_captured(self):
            return self.oriented(packed.unpack())  # In place, where the graph reads it.
        if not self.is_packed:
            device = packed.device if self.weight.is_meta else self.weight.device
            self.hold_packed(packed.to(device, copy=True))
        return packed

    def _accept_dense(self, dense: Tensor, key: str) -> Any:
        if dense.ndim != 2 or self.oriented(dense).shape != self.weight_shape:
            raise _native.Error(
                f"{key} has shape {tuple(dense.shape)}, but the layer has "
                "{} outputs and {} inputs".format(*self.weight_shape)
            )
        values = self.oriented(dense).to(self.weight.device, self.weight.dense_dtype)
        if is_two_of_four(values):
            return sparse.pack(values)
        cause = "the layer is packed and this weight is not 2:4"
        _graphs.refuse_while(lambda: _graphs.is_captured(self), key, cause)
        self.unpack()
        return dense


class AcceleratedLinear(Accelerated, nn.Linear):
    stock = nn.Linear
    is_transposed = False


def _without_acceleration(kind: Any) -> Any:
    """Parametrizations and FSDP put a class of their own on top of ours, and that must stay."""
    if "stock" in vars(kind):
        return kind.stock
    if not issubclass(kind, Accelerated):
        return kind
    bases = tuple(map(_without_acceleration, kind.__bases__))
    return type(kind.__name__.replace("Accelerated", ""), bases, dict(vars(kind)))


def _has_values(weight: Tensor, values: Tensor) -> bool:
    return (weight.device, weight.dtype) == (values.device, values.dtype) and weight.equal(values)


def dense_dtype(weight: Any) -> Any:
    return weight.dense_dtype if isinstance(weight, TensorWeight) else weight.dtype


def _counts_of_non_zeros(weight: Tensor) -> Iterator[Tensor]:
    """In each group of four, a few rows at a time: that needs little memory."""
    for rows in torch.split(weight.detach(), max(1, 2**22 // max(1, weight.shape[1]))):
        nonzero = nn.functional.pad(rows != 0, (0, -rows.shape[1] % 4))
        yield torch.unflatten(nonzero, 1, (-1, 4)).sum(2, dtype=torch.uint8)


def is_two_of_four(weight: Tensor) -> bool:
    return not any((counts > 2).any() for counts in _counts_of_non_zeros(weight))


def looks_pruned(weight: Tensor) -> bool:
    """Zeros and the identity are 2:4 too, but pruning leaves two values in most groups."""
    full = sum(int((counts == 2).sum()) for counts in _counts_of_non_zeros(weight))
    return 2 * full >= weight.shape[0] * (weight.shape[1] // 4) and full > 0


def load_packed(
    stored: Tensor, key: str, shape: tuple[int, int], dtype: torch.dtype
) -> TensorWeight:
    """Check the stored weight of a layer that has this [out, in] and type."""
    try:
        packed = stored if isinstance(stored, TensorWeight) else sparse.load(stored)
        found = packed.dense_dtype, packed.dense_shape
    except _native.Error as error:
        raise _native.Error(f"{key}: {error}") from None
    if found != (dtype, shape):
        raise _native.Error(
            "{} is a packed {} weight of {}, but the layer's is {} of {}".format(
                key, *found, dtype, shape
            )
        )
    return packed
