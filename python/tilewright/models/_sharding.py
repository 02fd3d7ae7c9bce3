"""A packed layer under tensor parallelism, where each rank keeps its part packed."""

from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor, Replicate, Shard

from .. import quantized, sparse
from .._native import Error
from .._scheme import INTEGER_FORMATS
from ..torch._parameter import PackedParameter


def packed_like(dense: DTensor, whole: PackedParameter) -> nn.Parameter:
    """`dense` is what `distribute_tensor` has made of `whole`: a part of its unpacked values."""
    mesh = dense.device_mesh
    part = _cut(whole.packed.to(dense.device), *_own_rows_and_columns(dense, whole))
    local = PackedParameter.wrap(part, whole.dtype, whole.is_transposed)

    # PyTorch takes the values from one rank, but each rank has cut its own bytes.
    agrees = torch.tensor(int(local.equal(dense.to_local())), device=dense.device)
    for axis in range(mesh.ndim):
        torch.distributed.all_reduce(agrees, torch.distributed.ReduceOp.MIN, mesh.get_group(axis))
    if not agrees:
        raise Error("the ranks hold different packed weights; load the same model on each")
    return like(dense, local)


def like(sharded: DTensor, local: torch.Tensor, requires_grad: bool = False) -> nn.Parameter:
    """The parameter that is laid out as `sharded` is, and has this part on this rank."""
    layout: Any = {"shape": sharded.shape, "stride": sharded.stride()}
    weight = DTensor.from_local(local, sharded.device_mesh, sharded.placements, **layout)
    return nn.Parameter(weight, requires_grad)


def _own_rows_and_columns(dense: DTensor, whole: PackedParameter) -> list[slice]:
    mesh, pieces = dense.device_mesh, [range(size) for size in whole.dense_shape]
    for axis, placement in enumerate(dense.placements):
        if type(placement) is Replicate:
            continue
        if type(placement) is not Shard:
            raise Error(f"a packed weight takes only Shard and Replicate, not {placement!r}")
        cuts_columns = placement.dim != whole.is_transposed
        piece = pieces[cuts_columns]
        step = -(-len(piece) // mesh.size(axis))  # As `torch.chunk` cuts.
        if step < len(piece):
            _check_cut(whole, cuts_columns, step)
        pieces[cuts_columns] = piece[mesh.get_local_rank(axis) * step :][:step]
    return [slice(each.start, each.stop) for each in pieces]


def _check_cut(weight: Any, cuts_columns: bool, step: int) -> None:
    """By a rule that every rank applies alike. Groups of integers can be cut anywhere."""
    format = weight.format if weight._is_quantized else "2:4"
    units = {"fp8_block": 128, **({"2:4": 4, "mxfp4": 32, "nvfp4": 16} if cuts_columns else {})}
    if step % units.get(format, 1):
        raise Error(
            f"a weight in {format} can be cut only at multiples of {units[format]} "
            f"{'columns' if cuts_columns else 'rows'}, but each rank would take {step}"
        )


def _cut(weight: Any, rows: slice, cols: slice) -> Any:
    if not weight._is_quantized:
        return sparse.pack(weight.unpack()[rows, cols])
    parts, size = weight.parts(), weight.group_size
    groups = _covering(cols, size) if size else slice(0, int(cols.stop > cols.start))
    if parts["g_idx"] is not None:
        groups, parts["g_idx"] = slice(None), parts["g_idx"][cols]
    elif size and weight.format in INTEGER_FORMATS:
        columns = torch.arange(cols.start, cols.stop, device=weight.device)
        parts["g_idx"] = columns // size - groups.start
    parts["codes"] = parts["codes"][rows, cols]
    scale_rows = _covering(rows, 128) if weight.format == "fp8_block" else rows
    for name, index in (
        ("scales", (scale_rows, groups)),
        ("zero_points", (rows, groups)),
        ("global_scale", rows),
    ):
        if parts[name] is not None:
            parts[name] = parts[name][index]
    return quantized.pack(**parts)


def _covering(items: slice, size: int) -> slice:
    """The groups of this size that the items lie in."""
    first = items.start // size
    return slice(first, -(-items.stop // size) if items.stop > items.start else first)
