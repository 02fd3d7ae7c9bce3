"""Runs code through the compile back end, beside eager PyTorch."""

import torch
from torch.utils._pytree import tree_leaves

import tilewright as tw

# All of Inductor's passes run, but it calls ATen for each operator and builds no kernel.
NO_KERNELS = {"fallback_by_default": True, "cpp.vec_isa_ok": False}


def compiled(function, device="cpu", options=None, **arguments):
    options = (NO_KERNELS if device == "cpu" else {}) | (options or {})
    return torch.compile(
        function, backend="tilewright", fullgraph=True, options=options, **arguments
    )


def assert_close(results, expected):
    """Within what rounding each intermediate, or not, does in the results' type."""
    for result, reference in zip(tree_leaves(results), tree_leaves(expected), strict=True):
        assert (result.shape, result.dtype) == (reference.shape, reference.dtype)
        bound = (
            16 * torch.finfo(result.dtype).eps * max(reference.abs().flatten().tolist(), default=0)
        )
        torch.testing.assert_close(result, reference, rtol=0, atol=bound)


def matches(function, *inputs, **arguments):
    """Checks the results, and gives what was matched, other than constants."""
    device = tree_leaves(inputs)[0].device.type
    with tw.compiler.report() as report:
        assert_close(compiled(function, device, **arguments)(*inputs), function(*inputs))
    return {name: count for name, count in report.matched.items() if name != "constant"}
