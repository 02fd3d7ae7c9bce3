"""Tables inside `DistributedDataParallel`, which expects sparse gradients of two classes alone."""

from collections.abc import Iterable
from typing import Any

import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


def exchanges_sparse(ddp: DistributedDataParallel, table: Tensor) -> bool:
    """NCCL has no sparse all-reduce."""
    return f"{table.device.type}:gloo" in dist.get_backend_config(ddp.process_group)


def expect_sparse(ddp: Any, tables: Iterable[Tensor]) -> None:
    """Amend the one list of parameters that its constructor is about to make."""
    marked, build = set(tables), ddp._build_params_for_reducer

    def build_once() -> tuple[list[nn.Parameter], list[bool]]:
        vars(ddp).pop("_build_params_for_reducer", None)
        parameters, are_sparse = build()
        pairs = zip(parameters, are_sparse, strict=True)
        return parameters, [is_sparse or each in marked for each, is_sparse in pairs]

    ddp._build_params_for_reducer = build_once
