"""Importing this registers the operators in `torch.ops.tilewright`.

A call that needs them does so itself. Only a program that loads an exported graph must.
"""

import torch

from . import _product_autograd as _product_autograd
from . import _product_batching as _product_batching
from . import _recomputation as _recomputation
from . import _tables_operators as _tables_operators

__all__: list[str] = []

if torch.distributed.is_available():
    from . import _product_sharding as _product_sharding
