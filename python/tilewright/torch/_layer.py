"""A fused layer as a PyTorch operator: its schema, its work, its shape and its derivatives.

A backward pass needs the normalised input and both halves of a gate, which fusion exists not to
store. So where a derivative is wanted the layer runs as separate products, and autograd sees those.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import flop_counter

from .. import _native
from .._hints import NO_HINTS
from . import _dispatch, _rules
from . import _operators as operators
from ._suitability import is_exporting_to_onnx
from ._utils import holds, untraced

# A tracer sees only the count of a packed weight's bytes, so `rows` then gives each weight's N,
# and `quantized` their kind.
# With no weights, the result is the normalised `x`.
_PARAMETERS = (
    "Tensor x, Tensor[] weights, Tensor?[] biases, Tensor? norm_weight, float eps, bool gated, "
    "str? activation, bool constant, str accumulate, bool tf32, bool batch_invariant, "
    "float norm_offset=0., SymInt[]? rows=None, ScalarType? out_dtype=None, str? candidate=None, "
    "bool quantized=False, bool quantize_input=False"
)


class Layer(NamedTuple):
    """The operator's arguments, in order. `biases` has one for each weight, or is empty."""

    x: Any
    weights: Sequence[Any]
    biases: Sequence[Any]
    norm_weight: Any
    eps: float
    gated: bool
    activation: str | None
    constant: bool
    accumulate: str
    tf32: bool
    batch_invariant: bool
    norm_offset: float = 0.0
    rows: Sequence[Any] | None = None
    out_dtype: torch.dtype | None = None
    kernel: str | None = None
    quantized: bool = False
    quantize_input: bool = False

    def tensors(self) -> list[Any]:
        given = self.x, *self.weights, *self.biases, self.norm_weight
        return [each for each in given if each is not None]

    def sizes(self) -> Sequence[Any]:
        """Each weight's N."""
        return [each.shape[0] for each in self.weights] if self.rows is None else self.rows

    def dtype(self) -> Any:
        """What the products multiply. Only a norm may change `x`'s type."""
        dense = [each.dtype for each in self.weights if each.dtype != torch.uint8]
        is_cast = self.norm_weight is not None and self.x.dtype == torch.float32
        return dense[0] if is_cast and dense else self.x.dtype

    def hints(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("accumulate", "tf32", "batch_invariant")}

    def needs_gradients(self) -> bool:
        return torch.is_grad_enabled() and any(each.requires_grad for each in self.tensors())


def _run(*arguments: Any, **keywords: Any) -> Any:
    if "candidate" in keywords:
        keywords["kernel"] = keywords.pop("candidate")
    layer = Layer(*arguments, **keywords)
    weights = layer.weights
    if layer.rows is not None:
        weights = [
            operators._as_weight(each, n) if each.dtype == torch.uint8 else each
            for each, n in zip(weights, layer.rows, strict=True)
        ]
    return _native.fused_linear(
        True, layer.x, weights, layer.biases, layer.norm_weight, layer.eps, layer.norm_offset,
        layer.gated, layer.activation, layer.constant, None, layer.out_dtype, layer.kernel,
        NO_HINTS, layer.hints(), layer.quantize_input,
    )  # fmt: skip


def _check(layer: Layer) -> None:
    """What the result's shape needs, and what PyTorch's operators would let through."""
    x, weights = layer.x, layer.weights
    if x.ndim == 0:
        raise _native.Error("x must have at least one dimension")
    if any(each.is_meta != x.is_meta for each in layer.tensors()):
        raise _native.Error("a tensor on device meta has no memory, but another has")
    for weight in weights:
        if weight.dtype == torch.uint8 and layer.rows is not None:
            continue
        if weight.ndim != 2 or holds(weight.shape[1] != x.shape[-1]):
            raise _native.Error(
                f"x has shape {tuple(x.shape)} and weight has shape {tuple(weight.shape)}; "
                "it must have two dimensions, and the same K"
            )
    sizes = layer.sizes()
    for bias, n in zip(layer.biases, sizes, strict=False):
        if bias is not None and (bias.ndim != 1 or holds(bias.shape[0] != n)):
            raise _native.Error(f"a bias has shape {tuple(bias.shape)}, but its weight has N = {n}")
    if layer.gated and (len(sizes) != 2 or holds(sizes[0] != sizes[1])):
        raise _native.Error(f"a gated layer needs two weights with one N, but has N = {sizes}")
    if layer.activation not in _rules._ACTIVATIONS:
        raise _native.Error(
            "activation must be 'relu', 'gelu', 'gelu_tanh', 'silu' or None, "
            f"not {layer.activation!r}"
        )
    if (norm := layer.norm_weight) is None:
        return
    if norm.ndim != 1 or holds(norm.shape[0] != x.shape[-1]):
        raise _native.Error(
            f"the norm's weight has shape {tuple(norm.shape)}, but x has K = {x.shape[-1]}"
        )
    for name, each in ("x", x), ("the norm's weight", norm):
        if each.dtype not in (torch.float16, torch.bfloat16, torch.float32):
            raise _native.Error(f"{name} is {each.dtype}, but a norm takes f16, bf16 or f32")
    if not 0 <= layer.eps < math.inf:
        raise _native.Error(
            f"the norm's eps is {layer.eps}, but it must be finite and not negative"
        )


def _fake(*arguments: Any) -> Any:
    layer = Layer(*arguments)
    _check(layer)
    sizes = layer.sizes()
    cols = layer.x.shape[-1] if not sizes else sizes[0] if layer.gated else sum(sizes)
    dtype = layer.out_dtype or operators.default_output_of(layer.dtype())
    return layer.x.new_empty((*layer.x.shape[:-1], cols), dtype=dtype)


fused_linear = operators._define("fused_linear", _PARAMETERS, _run, _fake)


def _normalised(layer: Layer, dtype: torch.dtype) -> Any:
    x, weight = layer.x, layer.norm_weight
    if weight.dtype != x.dtype or layer.norm_offset != 0:
        x, weight = x.float(), weight.float() + layer.norm_offset
    # On a GPU, PyTorch misreads a symbolic size here.
    return functional.rms_norm(x, [int(x.shape[-1])], weight, layer.eps).to(dtype)


def _project(layer: Layer, x: Tensor, weight: Tensor, bias: Tensor | None, n: Any) -> Any:
    terms = {
        "bias": bias,
        "out_dtype": layer.out_dtype,
        "activation": None if layer.gated else layer.activation,
        "constant": "b" if layer.constant else None,
        "quantize_input": layer.quantize_input,
    }
    if weight.dtype == torch.uint8:
        return operators.packed_linear(layer.quantized)(n, x, weight, **terms, **layer.hints())
    options: Any = {**terms, "scope": NO_HINTS, "hints": layer.hints()}
    if torch.compiler.is_dynamo_compiling():
        return _dispatch.multiply(True, x, weight, options)
    return _native.multiply(_dispatch.multiply, True, x, weight, **options)


def separately(layer: Layer) -> tuple[Tensor, ...]:
    """The layer's outputs, from operators that have derivatives, sharding rules and ONNX forms."""
    _check(layer)
    x = layer.x
    if not layer.weights:
        return (_normalised(layer, layer.out_dtype or x.dtype),)
    if layer.norm_weight is not None:
        x = _normalised(layer, layer.dtype())
    outputs = []
    biases = layer.biases or [None] * len(layer.weights)
    for weight, bias, n in zip(layer.weights, biases, layer.sizes(), strict=True):
        outputs.append(_project(layer, x, weight, bias, n))
    if layer.gated:
        return (_rules._ACTIVATIONS[layer.activation](outputs[0]) * outputs[1],)
    return tuple(outputs)


def has_own_rounding(layer: Layer) -> bool:
    """Whether `separately` would break a demand, as PyTorch's norm and gate round differently."""
    return layer.batch_invariant and (layer.gated or layer.norm_weight is not None)


def _map_tensors(layer: Layer, change: Any, *others: Layer) -> Layer:
    def one(tensor: Any, *rest: Any) -> Any:
        return None if tensor is None else change(tensor, *rest)

    layers = layer, *others
    return layer._replace(
        x=one(*(each.x for each in layers)),
        weights=list(map(one, *(each.weights for each in layers))),
        biases=list(map(one, *(each.biases for each in layers))),
        norm_weight=one(*(each.norm_weight for each in layers)),
    )


def _has_tangents(layer: Layer) -> bool:
    floats = [each for each in layer.tensors() if each.dtype != torch.uint8]
    return torch._C._is_fwd_grad_enabled() and any(
        torch._unpack_dual(each, 0)[1] is not None for each in floats
    )


@untraced
def _autograd_kernel(keys: Any, *arguments: Any) -> Any:
    layer = Layer(*arguments)

    def fused() -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return fused_linear.redispatch(keys & torch._C._after_autograd_keyset, *layer)

    is_exported = is_exporting_to_onnx()
    if not (is_exported or layer.needs_gradients() or _has_tangents(layer)):
        _rules.inform_counters(fused_linear)
        return fused()
    outputs = separately(layer)
    result = outputs[0] if len(outputs) == 1 else torch.cat(outputs, -1)
    if has_own_rounding(layer) and not is_exported:
        # The value is the fused layer's, and the derivatives are those of its parts.
        result = result.clone()
        detached = _map_tensors(layer, lambda t: t if t.dtype == torch.uint8 else t.detach())
        result.detach().copy_(fused_linear(*detached))
    return result


def _vmap_rule(info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Tensor, int]:
    layer, mapped = Layer(*arguments), Layer(*axes)
    # A forced kernel was for another shape.
    layer = layer._replace(kernel=None)
    if all(axis is None for axis in (*mapped.weights, *mapped.biases, mapped.norm_weight)):
        return fused_linear(*layer._replace(x=layer.x.movedim(mapped.x, 0))), 0

    def member(index: int) -> Layer:
        return _map_tensors(layer, lambda t, at: t if at is None else t.select(at, index), mapped)

    return torch.stack([fused_linear(*member(i)) for i in range(info.batch_size)]), 0


def _count_flops(x: Any, weights: Any, *rest: Any, out_shape: Any, **_: Any) -> Any:
    halves = 2 if Layer(x, weights, *rest).gated else 1
    return 2 * halves * math.prod(out_shape) * x[-1] if weights else 0


operators.library.impl(fused_linear, _autograd_kernel, "Autograd", with_keyset=True)  # type: ignore[no-untyped-call]
torch.library.register_vmap(fused_linear, _vmap_rule)
flop_counter.register_flop_formula(fused_linear.overloadpacket)(_count_flops)
