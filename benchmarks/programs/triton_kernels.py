# mypy: ignore-errors
"""The functions of `plain_kernels`, in Triton, whose kernels mypy cannot read.

With programmatic dependent launch (PDL), each waits for the previous kernel and at once lets the
next one start.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def _follow(PDL: tl.constexpr):
    if PDL:
        gdc_wait()
        gdc_launch_dependents()


def _launch(kernel, grid: tuple[int, ...], *arguments: object, warps: int) -> None:
    has_pdl = torch.cuda.get_device_capability() >= (9, 0)
    kernel[grid](*arguments, has_pdl, num_warps=warps, launch_pdl=has_pdl)


@triton.jit
def _add_and_norm(hidden, update, weight, out, eps, WIDTH: tl.constexpr, PDL: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    row = tl.program_id(0) * WIDTH + columns
    scales = tl.load(weight + columns).to(tl.float32)
    _follow(PDL)
    x = tl.load(hidden + row)
    if update is not None:
        x += tl.load(update + row)
        tl.store(hidden + row, x)
    x = x.to(tl.float32)
    tl.store(out + row, x * tl.rsqrt(tl.sum(x * x) / WIDTH + eps) * scales)


def add_and_norm(hidden: Tensor, update: Tensor | None, weight: Tensor, eps: float) -> Tensor:
    out, (batch, width) = torch.empty_like(hidden), hidden.shape
    _launch(_add_and_norm, (batch,), hidden, update, weight, out, eps, width, warps=8)
    return out


@triton.jit
def _rope(
    qkv, rotation, queries, keys, values,
    HEADS: tl.constexpr, KV_HEADS: tl.constexpr, TOKENS: tl.constexpr, SIZE: tl.constexpr,
    PDL: tl.constexpr,
):  # fmt: skip
    sample, head = tl.program_id(0), tl.program_id(1)
    half = tl.arange(0, SIZE // 2)
    cos, sin = tl.load(rotation + half), tl.load(rotation + SIZE // 2 + half)
    source = qkv + (sample * (HEADS + 2 * KV_HEADS) + head) * SIZE + half
    _follow(PDL)
    low, high = tl.load(source).to(tl.float32), tl.load(source + SIZE // 2).to(tl.float32)
    if head < HEADS + KV_HEADS:
        low, high = low * cos - high * sin, high * cos + low * sin
    if head < HEADS:
        target = queries + (sample * HEADS + head) * SIZE
    else:
        slot = ((sample * KV_HEADS + (head - HEADS) % KV_HEADS + 1) * TOKENS - 1) * SIZE
        target = keys + slot if head < HEADS + KV_HEADS else values + slot
    tl.store(target + half, low)
    tl.store(target + SIZE // 2 + half, high)


def rope(qkv: Tensor, rotation: Tensor, cache: Tensor) -> Tensor:
    _, batch, kv_heads, tokens, size = cache.shape
    all_heads = qkv.shape[1] // size
    queries = qkv.new_empty(batch, heads := all_heads - 2 * kv_heads, size)
    sizes = heads, kv_heads, tokens, size
    _launch(_rope, (batch, all_heads), qkv, rotation, queries, *cache, *sizes, warps=1)
    return queries


@triton.jit
def _attention(
    queries, keys, values, out,
    GROUP: tl.constexpr, TOKENS: tl.constexpr, SIZE: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """A block takes the queries that share one head of the cache, padded for the tensor cores."""
    head, rows, columns = tl.program_id(0), tl.arange(0, 16)[:, None], tl.arange(0, SIZE)
    own = (head * GROUP + rows) * SIZE + columns
    cached = (head * TOKENS + tl.arange(0, TOKENS)[:, None]) * SIZE + columns
    _follow(PDL)
    q = tl.load(queries + own, rows < GROUP, 0)
    k, v = tl.load(keys + cached), tl.load(values + cached)
    scores = tl.dot(q, tl.trans(k)) * SIZE**-0.5
    weights = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
    mixed = tl.dot(weights.to(v.dtype), v) / tl.sum(weights, 1, keep_dims=True)
    tl.store(out + own, mixed, rows < GROUP)


def attention(queries: Tensor, cache: Tensor) -> Tensor:
    _, batch, kv_heads, tokens, size = cache.shape
    out, group = torch.empty_like(queries), queries.shape[1] // kv_heads
    _launch(_attention, (batch * kv_heads,), queries, *cache, out, group, tokens, size, warps=8)
    return out.flatten(1)


@triton.jit
def _swiglu(both, out, WIDTH: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr):
    sample, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    source, is_inside = both + sample * 2 * WIDTH + columns, columns < WIDTH
    _follow(PDL)
    gate, up = tl.load(source, is_inside).to(tl.float32), tl.load(source + WIDTH, is_inside)
    tl.store(out + sample * WIDTH + columns, gate * tl.sigmoid(gate) * up, is_inside)


def swiglu(both: Tensor) -> Tensor:
    batch, width, block = len(both), both.shape[1] // 2, 1024
    out = both.new_empty(batch, width)
    _launch(_swiglu, (batch, triton.cdiv(width, block)), both, out, width, block, warps=4)
    return out
