"""A lookup and its backward pass as registered operators, for compiled code.

An operator cannot take a `TableSet`, so each takes the key under which its set is registered.
"""

import ast
import itertools
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd.forward_ad import unpack_dual
from torch.autograd.function import Function, once_differentiable

from .. import _native
from ..torch._inductor import keep_pdl_off
from ..torch._utils import DTYPES
from ._autograd import (
    lookup_for_backward,
    refuse_second_derivative,
    refuse_tangent,
    table_gradients,
)
from ._batch import Arrays, Batch, sparse_rows, with_memory
from ._gradient import PooledGradient
from ._tables import Settings, TableSet

_TYPE_CODES = list(DTYPES.values())

# To a compiler a table's gradient is sparse, so that it generates no code for one. It does check
# the strides, and these are a sparse tensor's.
_SPARSE_STRIDES = 0, 0

_sets: "WeakValueDictionary[str, TableSet]" = WeakValueDictionary()
_sets_without_modules: list[TableSet] = []
_numbers = itertools.count()


def register(table_set: TableSet) -> str:
    """The key spells the settings, since compiled and exported code outlives the process."""
    key = f"{next(_numbers)}: {tuple(table_set.settings)}"
    _sets[key] = table_set
    return key


def _set(key: str) -> TableSet:
    if (table_set := _sets.get(key)) is None:
        table_set = _sets[key] = TableSet(Settings(*ast.literal_eval(key.partition(": ")[2])))
        _sets_without_modules.append(table_set)
    return table_set


def output_dtype(settings: Settings, tables: Sequence[Tensor]) -> torch.dtype:
    """What the extension would choose, for tables that need have no memory."""
    if settings.out_dtype is not None:
        return DTYPES[settings.out_dtype]
    dtype, *others = {table.dtype for table in tables}
    return dtype if dtype.is_floating_point and not others else torch.float32


def _refuse_tangents(*tensors: Tensor | None) -> None:
    """A custom operator would drop them in silence."""
    if any(each is not None and unpack_dual(each).tangent is not None for each in tensors):  # type: ignore[no-untyped-call]
        refuse_tangent()


def _embedding(
    key: str, tables: list[Tensor], indices: Tensor, offsets: Any, weights: Any, kernel: str | None
) -> Tensor:
    _refuse_tangents(*tables, weights)
    tables = [_branch(table) for table in tables]
    result: Tensor = _forward(key, tables, indices, offsets, weights, kernel)[0]
    return result


torch.library.define(
    "tilewright::embedding",
    "(str key, Tensor[] tables, Tensor indices, Tensor? offsets, Tensor? weights, str? kernel) "
    "-> Tensor",
)
torch.library.impl("tilewright::embedding", "CompositeImplicitAutograd", _embedding)


@torch.library.custom_op("tilewright::embedding_forward", mutates_args=())
def _forward(
    key: str,
    tables: list[Tensor],
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    kernel: str | None,
) -> tuple[Tensor, Tensor]:
    result, argmax = lookup_for_backward(_set(key), tables, indices, offsets, weights, kernel)
    return result, result.new_empty(0, dtype=torch.int32) if argmax is None else argmax


@_forward.register_fake
def _(
    key: str, tables: list[Tensor], indices: Tensor, offsets: Tensor | None, *_: object
) -> tuple[Tensor, Tensor]:
    keep_pdl_off()
    settings, shapes = _set(key).settings, _set(key).shapes(tables)
    dims = [shapes[table][1] for table in settings.feature_table]
    bags = (
        indices.shape[0] if offsets is None else offsets.numel() - int(settings.include_last_offset)
    )
    if settings.pooling == "none":
        shape = indices.numel(), dims[0]
    else:
        shape = torch.sym_max(bags, 0) // len(dims), sum(dims)  # type: ignore[no-untyped-call]
    argmax = indices.new_empty(shape if settings.pooling == "max" else (0,), dtype=torch.int32)
    return indices.new_empty(shape, dtype=output_dtype(settings, tables)), argmax


@torch.library.custom_op("tilewright::embedding_weights_gradient", mutates_args=())
def _weights_gradient(
    key: str,
    tables: list[Tensor],
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor,
    gradient: Tensor,
) -> Tensor:
    result: Tensor = _native.weights_gradient(
        _set(key).handle,
        tables,
        indices=indices,
        offsets=offsets,
        weights=weights,
        gradient=gradient,
    )
    return result.view(weights.shape)


@_weights_gradient.register_fake
def _(key: str, tables: Any, indices: Any, offsets: Any, weights: Tensor, gradient: Any) -> Tensor:
    return weights.new_empty(weights.shape)


def _define_sparse(name: str, work: Any, fake: Any) -> Any:
    """In PyTorch 2.10 a `custom_op` cannot take or give a sparse tensor."""
    full_name, schema = f"tilewright::{name}", torch.library.infer_schema(work, mutates_args=())
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe
    torch.library.define(full_name, schema, tags=tags)
    torch.library.impl(full_name, "CompositeExplicitAutograd", work)
    torch.library.register_fake(full_name, fake)
    torch.library.register_autograd(full_name, refuse_second_derivative)
    return getattr(torch.ops.tilewright, name).default


def _find_tables_gradient(
    key: str,
    rows: list[int],
    dims: list[int],
    types: list[int],
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    argmax: Tensor | None,
    gradient: Tensor,
) -> list[Tensor]:
    """It takes no tables, so they may change before it runs. A type of -1 asks for no gradient."""
    dtypes = {number: _TYPE_CODES[code] for number, code in enumerate(types) if code >= 0}
    arrays = Arrays(indices, offsets, weights, argmax, gradient)
    batch = Batch(_set(key), list(zip(rows, dims, strict=True)), dtypes, arrays)
    return list(table_gradients(batch, _SPARSE_STRIDES).values())


def _sparse_like(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    rows = torch.empty(0, dtype=torch.int64, device=like.device)
    return sparse_rows(rows, rows.new_empty(0, shape[1], dtype=dtype), shape)


def _fake_tables_gradient(
    key: str, rows: Any, dims: Any, types: Any, indices: Tensor, *_: object
) -> list[Tensor]:
    return [
        _sparse_like(indices, (count, dim), _TYPE_CODES[code])
        for count, dim, code in zip(rows, dims, types, strict=True)
        if code >= 0
    ]


_tables_gradient = _define_sparse(
    "embedding_tables_gradient", _find_tables_gradient, _fake_tables_gradient
)


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.key, tables, indices, offsets, weights, _ = inputs
    ctx.shapes = _set(ctx.key).shapes(tables)
    ctx.types = [_TYPE_CODES.index(table.dtype) if table.requires_grad else -1 for table in tables]
    argmax = output[1] if _set(ctx.key).settings.pooling == "max" else None
    needs_tables = weights is not None and weights.requires_grad
    ctx.save_for_backward(indices, offsets, weights, argmax, *(tables if needs_tables else ()))


def _backward(ctx: Any, gradient: Tensor, _: object) -> tuple[object, ...]:
    indices, offsets, weights, argmax, *tables = ctx.saved_tensors
    _refuse_tangents(gradient)
    gradient, bags = with_memory(gradient), (indices, offsets, weights)
    of_weights = _weights_gradient(ctx.key, tables, *bags, gradient) if tables else None
    found = []
    if max(ctx.types) >= 0:
        rows, dims = map(list, zip(*ctx.shapes, strict=True))
        found = _tables_gradient(ctx.key, rows, dims, ctx.types, *bags, argmax, gradient)[::-1]
    of_tables = [found.pop() if code >= 0 else None for code in ctx.types]
    return None, of_tables, None, None, of_weights, None


_forward.register_autograd(_backward, setup_context=_save_for_backward)


# Where a graph looks a table up twice, autograd would add the gradients with `aten.add`, whose
# result Inductor takes to be dense. So each lookup gets a branch of its own, and we add them.


def _branch(table: Tensor) -> Tensor:
    if not (
        isinstance(table, FunctionalTensor) and table.requires_grad and torch.is_grad_enabled()
    ):
        return table
    # The attribute lasts as long as this trace, which has tensors of its own.
    trunk = vars(table).get("_tilewright_trunk", table)
    branch: Tensor
    branch, vars(table)["_tilewright_trunk"] = _Fork.apply(trunk)  # type: ignore[no-untyped-call]
    return branch


class _Fork(Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor) -> tuple[Tensor, Tensor]:
        ctx.set_materialize_grads(False)
        return table.detach(), table.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, first: Tensor | None, second: Tensor | None) -> Any:
        if first is None or second is None:
            return second if first is None else first
        return _add_gradients(first, second)


def _add(first: Tensor, second: Tensor) -> Tensor:
    return first + second


_add_gradients = _define_sparse(
    "embedding_add_gradients", _add, lambda first, _: _sparse_like(first, first.shape, first.dtype)
)


@torch.library.register_torch_dispatch(_add_gradients, PooledGradient)  # type: ignore[untyped-decorator]
def _(cls: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Tensor:
    total: PooledGradient = args[0] + args[1]
    return total.with_terms(total.terms, _SPARSE_STRIDES)
