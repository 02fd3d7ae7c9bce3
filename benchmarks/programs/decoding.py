"""One decode step of transformers' Llama, in one CUDA graph."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import tilewright as tw

from .configs import CACHE_TOKENS, build_llama, llama_sizes, twin
from .timing import Setting, Variant, captured, check_close


class LayerCache(NamedTuple):
    """A static cache for one layer. It ignores the layer's index, so all layers share a graph."""

    keys: Tensor
    values: Tensor
    position: Tensor

    def update(self, key: Tensor, value: Tensor, *_: object, **__: object) -> tuple[Tensor, Tensor]:
        self.keys.index_copy_(2, self.position, key)
        self.values.index_copy_(2, self.position, value)
        return self.keys, self.values


def _embed(model: Any, tokens: Tensor, position: Tensor) -> Any:
    hidden = model.model.embed_tokens(tokens)
    return hidden, model.model.rotary_emb(hidden, position[None])


def _run_layer(layer: Any, hidden: Tensor, mask: Tensor, rotation: Any, cache: LayerCache) -> Any:
    return layer(hidden, attention_mask=mask, position_embeddings=rotation, past_key_values=cache)


def _predict(model: Any, hidden: Tensor) -> Any:
    return model.lm_head(model.model.norm(hidden))


class Decoder:
    """The state before the cache's last token."""

    def __init__(self, model: Any, batch: int) -> None:
        config, device = model.config, model.device
        shape = batch, config.num_key_value_heads, CACHE_TOKENS, config.head_dim
        self.tokens = torch.randint(config.vocab_size, (batch, 1), device=device)
        self.position = torch.tensor([CACHE_TOKENS - 1], device=device)
        self.mask = torch.ones(batch, 1, 1, CACHE_TOKENS, dtype=torch.bool, device=device)
        self.caches = [
            LayerCache(
                torch.randn(shape, dtype=model.dtype, device=device),
                torch.randn(shape, dtype=model.dtype, device=device),
                self.position,
            )
            for _ in model.model.layers
        ]

    def step(self, model: Any, **compiling: Any) -> Callable[[], Tensor]:
        """With arguments for `torch.compile`, one layer is compiled, and serves them all."""
        parts: Any = _embed, _run_layer, _predict
        if compiling:
            parts = (torch.compile(each, fullgraph=True, **compiling) for each in parts)
        embed, run_layer, predict = parts

        @torch.no_grad()
        def run() -> Any:
            hidden, rotation = embed(model, self.tokens, self.position)
            for layer, cache in zip(model.model.layers, self.caches, strict=True):
                hidden = run_layer(layer, hidden, self.mask, rotation, cache)
            return predict(model, hidden)

        return run


def compiled(size: str, batch: int, setting: Setting) -> dict[str, Variant]:
    model = build_llama(llama_sizes(size, setting), setting)
    decoder = Decoder(model, batch)
    steps = {
        "stock": decoder.step(model, backend="inductor"),
        "tuned": decoder.step(model, options={"coordinate_descent_tuning": True}),
        "backend": decoder.step(model, backend="tilewright"),
    }
    check_close(steps["stock"](), decoder.step(model)(), "stock")
    return {name: captured(each) for name, each in steps.items()}


@torch.no_grad()
def graphed(size: str, batch: int, setting: Setting) -> dict[str, Variant]:
    """Not compiled. All but the head is pruned, as in published 2:4 models."""
    model = build_llama(llama_sizes(size, setting), setting)
    for layer in model.model.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.copy_(tw.sparse.prune(layer.weight))
    models = {"stock": model, "accelerate": twin(model), "2:4": twin(model)}
    tw.accelerate(models["accelerate"])
    tw.accelerate(models["2:4"], sparse=True, tokens=batch)
    decoder = Decoder(model, batch)
    return {name: captured(decoder.step(each)) for name, each in models.items()}
