"""One decode step of Llama in one CUDA graph, laid out as serving engines do it.

QKV and gate-up weights are merged, and small kernels do RoPE and attention. The stock step has
cuBLAS, and more such kernels for the norms and the gate.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import tilewright as tw

from . import plain_kernels
from .configs import CACHE_TOKENS, Llama, llama_sizes
from .timing import Setting, Variant, captured, check_close

EPS = 1e-5
_WEIGHTS = "qkv", "out", "gate_up", "down"
_tilewright_linear: Any = partial(tw.linear, constant_weight=True)


class Layer(NamedTuple):
    attention_norm: Tensor
    qkv: Tensor
    out: Tensor
    mlp_norm: Tensor
    gate_up: Tensor
    down: Tensor
    cache: Tensor  # [2, batch, key-value heads, tokens, head size]. The last token is this step's.
    halves: tuple[Tensor, ...] = ()  # Of a quantised `gate_up`, which has no views.


class Engine:
    def __init__(self, sizes: Llama, batch: int, device: str) -> None:
        def random(*shape: int, mean: float = 0, std: float = 0.02) -> Tensor:
            return torch.empty(shape, dtype=torch.bfloat16, device=device).normal_(mean, std)

        hidden, inner, layers, heads, kv_heads, vocabulary, is_tied = sizes
        size = hidden // heads
        self.layers = [
            Layer(
                random(hidden, mean=1),
                random((heads + 2 * kv_heads) * size, hidden),
                random(hidden, hidden),
                random(hidden, mean=1),
                random(2 * inner, hidden),
                random(hidden, inner),
                random(2, batch, kv_heads, CACHE_TOKENS, size, std=1),
            )
            for _ in range(layers)
        ]
        self.table, self.norm = random(vocabulary, hidden, std=1), random(hidden, mean=1)
        self.head = self.table if is_tied else random(vocabulary, hidden)
        self.tokens = torch.randint(vocabulary, (batch,), device=device)
        angles = (CACHE_TOKENS - 1) * 5e5 ** -(torch.arange(0, size, 2, device=device) / size)
        self.rotation = torch.stack([angles.cos(), angles.sin()])

    def quantized(self) -> "Engine":
        """A twin with int4 layers in groups of 128. This one's weights are rounded to match."""
        quantize = partial(tw.quantize, format="int4", group_size=128)
        twin = copy.copy(self)
        twin.layers = []
        for layer in self.layers:
            halves = tuple(map(quantize, layer.gate_up.chunk(2)))
            weights = {name: quantize(getattr(layer, name)) for name in _WEIGHTS}
            for name, weight in weights.items():
                getattr(layer, name).copy_(weight.unpack())
            twin.layers.append(layer._replace(**weights, halves=halves))
        return twin

    def attend(self, kernels: Any, qkv: Tensor, layer: Layer) -> Any:
        return kernels.attention(kernels.rope(qkv, self.rotation, layer.cache), layer.cache)

    def unfused(self, kernels: Any, linear: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Each residual is added by the next norm's kernel."""
        hidden, update = functional.embedding(self.tokens, self.table), None
        for layer in self.layers:
            qkv = linear(kernels.add_and_norm(hidden, update, layer.attention_norm, EPS), layer.qkv)
            update = linear(self.attend(kernels, qkv, layer), layer.out)
            both = linear(kernels.add_and_norm(hidden, update, layer.mlp_norm, EPS), layer.gate_up)
            update = linear(kernels.swiglu(both), layer.down)
        return linear(kernels.add_and_norm(hidden, update, self.norm, EPS), self.head)

    def fused(self, kernels: Any) -> Any:
        hidden = functional.embedding(self.tokens, self.table)
        add = partial(_tilewright_linear, c=hidden, beta=1, out=hidden)
        for layer in self.layers:
            qkv = _tilewright_linear(hidden, layer.qkv, rms_norm=(layer.attention_norm, EPS))
            add(self.attend(kernels, qkv, layer), layer.out)
            (gate, up), norm = layer.halves or layer.gate_up.chunk(2), (layer.mlp_norm, EPS)
            add(tw.gated_linear(hidden, gate, up, rms_norm=norm, constant_weight=True), layer.down)
        return _tilewright_linear(hidden, self.head, rms_norm=(self.norm, EPS))


def step(size: str, batch: int, setting: Setting, is_int4: bool = False) -> dict[str, Variant]:
    kernels: Any = plain_kernels
    if setting.device == "cuda":
        from . import triton_kernels as kernels
    engine = Engine(llama_sizes(size, setting), batch, setting.device)
    ours = engine.quantized() if is_int4 else engine
    steps = {
        "stock": partial(engine.unfused, kernels, functional.linear),
        "products": partial(ours.unfused, kernels, _tilewright_linear),
        "layers": partial(ours.fused, kernels),
    }
    check_close(steps["stock"](), engine.unfused(plain_kernels, functional.linear), "stock")
    return {name: captured(each) for name, each in steps.items()}
