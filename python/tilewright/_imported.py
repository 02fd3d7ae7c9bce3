"""The frameworks as attributes: each is its module if the program has imported it, or else None.

`torch.compile` would trace a look in `sys.modules` by listing it all, and fail if another thread
imported anything meanwhile. An attribute it only reads.
"""

import sys
from typing import Any


def __getattr__(name: str) -> Any:
    if name not in ("torch", "cupy"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if (module := sys.modules.get(name)) is not None:
        globals()[name] = module
    return module
