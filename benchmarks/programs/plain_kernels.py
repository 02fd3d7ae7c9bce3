"""The serving step's small kernels in plain PyTorch, which Triton's are checked against."""

import torch
from torch import Tensor
from torch.nn import functional


def add_and_norm(hidden: Tensor, update: Tensor | None, weight: Tensor, eps: float) -> Tensor:
    """Adds to `hidden` in place, and returns its RMSNorm."""
    if update is not None:
        hidden += update
    return functional.rms_norm(hidden, weight.shape, weight, eps)


def rope(qkv: Tensor, rotation: Tensor, cache: Tensor) -> Tensor:
    """Returns the rotated queries, [batch, heads, size], and caches the keys and the values."""
    _, batch, kv_heads, _, size = cache.shape
    heads, (cos, sin) = qkv.view(batch, -1, size), rotation
    low, high = heads[:, :-kv_heads].chunk(2, -1)
    rotated = torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(qkv.dtype)
    cache[0, :, :, -1], cache[1, :, :, -1] = rotated[:, -kv_heads:], heads[:, -kv_heads:]
    return rotated[:, :-kv_heads]


def attention(queries: Tensor, cache: Tensor) -> Tensor:
    keys, values = cache
    grouped = queries.view(*keys.shape[:2], -1, keys.shape[-1])
    return functional.scaled_dot_product_attention(grouped, keys, values).flatten(1)


def swiglu(both: Tensor) -> Tensor:
    gate, up = both.chunk(2, -1)
    return functional.silu(gate) * up
