"""Tables inside `DistributedDataParallel`, which expects sparse gradients of two classes alone."""

from collections.abc import Sequence
from typing import Any

import torch.distributed as dist
from torch import Tensor, nn

_BUILDER = "_build_params_for_reducer"


def expect_sparse(ddp: Any, tables: Sequence[Tensor]) -> bool:
    """Amend the one list of parameters that its constructor is about to make, and say whether that
    could be done: NCCL has no sparse all-reduce, and the method is private."""
    has_gloo = f"{tables[0].device.type}:gloo" in dist.get_backend_config(ddp.process_group)
    if not has_gloo or not hasattr(ddp, _BUILDER):
        return False
    marked, build = set(tables), getattr(ddp, _BUILDER)

    def build_once() -> tuple[list[nn.Parameter], list[bool]]:
        vars(ddp).pop(_BUILDER, None)
        parameters, are_sparse = build()
        pairs = zip(parameters, are_sparse, strict=True)
        return parameters, [is_sparse or each in marked for each, is_sparse in pairs]

    setattr(ddp, _BUILDER, build_once)
    return True
