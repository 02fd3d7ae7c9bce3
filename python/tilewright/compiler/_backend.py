"""Inductor, with a pass that gives its products to Tilewright."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo import symbolic_convert
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._guards import detect_fake_mode
from torch._inductor import compile_fx, config
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.virtualized import V
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from .. import _hints
from ..torch._inductor import keep_pdl_off
from ..torch._suitability import TYPES, demand_among, with_switches
from . import _report
from ._graph import same
from ._norms import specialize_eps
from ._pass import ProductsPass
from ._takeover import PRODUCTS, scope_around


def _guarded_scope() -> _hints.Hints:
    """The hints around this call. Dynamo compiles again for a call under others."""
    if tracer := getattr(symbolic_convert.tls, "current_tx", None):
        items = AttrSource(tracer.import_source(_hints.__name__), "scope_items")
        install_guard(items.make_guard(GuardBuilder.EQUALS_MATCH))
    return _hints.current(with_switches(_hints.NO_HINTS))


def _inner_scopes(model: GraphModule) -> list[_hints.Hints]:
    """Inductor's caches do not see annotations, so the pass's key must have these."""
    graphs = (each.graph for each in model.modules() if isinstance(each, GraphModule))
    return [scope_around(node) for graph in graphs for node in graph.nodes]


def _unless_ours(decompose: Callable[..., Any], first: Any, *rest: Any, **options: Any) -> Any:
    return NotImplemented if first.dtype in TYPES else decompose(first, *rest, **options)


class _Decompositions(dict[Any, Callable[..., Any]]):
    """Inductor's own would turn a product with one row into a reduction, before the pass."""

    def __init__(self) -> None:
        super().__init__(select_decomp_table())
        self.update({each: partial(_unless_ours, self[each]) for each in PRODUCTS if each in self})

    def __reduce__(self) -> tuple[Any, ...]:
        """A cache's key may include the table, whose functions cannot be pickled."""
        return _Decompositions, ()


def _after(rewrite: ProductsPass, model: GraphModule, inputs: Any, **options: Any) -> Any:
    """For the mode "lite", in which Inductor runs no pass."""
    for each in model.modules():
        if isinstance(each, GraphModule):
            with V.set_fake_mode(detect_fake_mode(inputs)):
                rewrite(each.graph)
            each.recompile()
    return compile_fx.compile_fx_inner(model, inputs, **options)


def _default_options(inputs: Sequence[Any]) -> dict[str, Any]:
    """Inductor pads a product by timing cuBLAS. That hides fusions, and M never needs it here."""
    weights = (each for each in inputs if isinstance(each, torch.nn.Parameter) and each.ndim == 2)
    are_aligned = all(same(size % 8, 0) for each in weights for size in each.shape)
    return {"shape_padding": False} if are_aligned else {}


def _required_options(scope: _hints.Hints, inner_scopes: list[_hints.Hints]) -> dict[str, Any]:
    # Its patterns drop annotations, and turn some products into attention, which obeys no hint.
    if any(inner_scopes) or any(demand_among(scope, dtype) for dtype in TYPES):
        return {"pattern_matcher": False}
    return {}


class Backend:
    """It takes the modes and the options of Inductor."""

    __name__ = "tilewright"
    _has_cuda_graphs = False

    def __call__(
        self,
        model: GraphModule,
        inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: dict[str, Any] | None = None,
        name: str | None = None,
    ) -> Any:
        keep_pdl_off()
        specialize_eps(model)
        scopes = _guarded_scope(), _inner_scopes(model)
        patches = torch._TorchCompileInductorWrapper(mode, options, None).config  # type: ignore[no-untyped-call]
        patches = _default_options(inputs) | patches | _required_options(*scopes)
        with config.patch(patches):
            # Inductor's patterns would hide some products, but those for asynchronous tensor
            # parallelism must see them first.
            slot = f"post_grad_custom_{'post' if config._micro_pipeline_tp else 'pre'}_pass"
            earlier = [each for each in tree_leaves(getattr(config, slot)) if each is not None]
            rewrite = ProductsPass(*scopes, earlier, _report.current.get())
            runs_passes, decompositions = config.use_post_grad_passes, _Decompositions()
            self._has_cuda_graphs |= config.triton.cudagraphs
        return compile_fx.compile_fx(
            model,
            inputs,
            inner_compile=compile_fx.compile_fx_inner if runs_passes else partial(_after, rewrite),
            config_patches=patches | {slot: rewrite},
            decompositions=decompositions,
            **({} if name is None else {"compile_region_name": name}),  # type: ignore[arg-type]
        )

    def reset(self) -> None:
        """`torch.compiler.reset` calls this, to free the CUDA graphs."""
        if self._has_cuda_graphs:
            from torch._inductor.cudagraph_trees import reset_cudagraph_trees

            reset_cudagraph_trees()


backend = Backend()
