"""What Inductor must not do in a process where its kernels may follow ours."""

import sys

from ._utils import uncompiled


@uncompiled
def keep_pdl_off() -> None:
    """Override `triton.enable_pdl`, however it is set, if the compiler has been loaded.

    Under it, some of Inductor's kernels touch memory before they wait for the previous kernel, or
    never wait. They could race with ours, which let the next start while they still read and write.
    """
    entries = getattr(sys.modules.get("torch._inductor.config"), "_config", {})
    if (entry := entries.get("triton.enable_pdl")) is not None:
        entry.env_value_force = False
