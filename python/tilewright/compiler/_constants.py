"""Proves weights constant, so that a kernel may load them before the previous kernel has ended.

A kernel that is launched without PDL starts only when all earlier work has ended. After one such
kernel of a graph, nothing can still be writing an input that the graph itself does not write.
"""

import operator
from collections.abc import Iterator

from torch._inductor.fx_utils import get_node_storage
from torch._inductor.pattern_matcher import is_mutation_op
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..torch._layer import fused_linear
from ..torch._operators import matmul
from ._graph import ADD, CONVERT, MUL, arguments, aten, calls, first, is_tensor, is_view, value
from ._product import LAYERS, weights_of

# Inductor computes these in kernels of its own, without PDL, and can drop none of them as a no-op.
_COMPUTED = *ADD, *MUL, aten.div.Tensor, aten.embedding.default


def _awaited(node: Node) -> list[Node]:
    """Inputs that are surely computed before this node is."""
    if calls(node, matmul, *LAYERS):
        return node.all_input_nodes
    is_attention = "_scaled_dot_product_" in str(node.target)
    passes_on = is_view(node) or calls(node, CONVERT, aten.clone.default, operator.getitem)
    return [first(node)] if is_attention or passes_on else []


def _is_source(node: Node, written: set[int | None]) -> bool:
    """Whether a kernel reads it straight from an input that the graph leaves as it is."""
    while calls(node, aten.permute.default, aten.slice.Tensor):  # Other views may be copied.
        node = first(node)
    return node.op != "call_function" and get_node_storage(node) not in written


def _set_argument(node: Node, name: str, argument: object) -> None:
    if (position := list(arguments(node)).index(name)) < len(node.args):
        node.update_arg(position, argument)  # type: ignore[arg-type]
    else:
        node.update_kwarg(name, argument)  # type: ignore[arg-type]


def promise_constants(graph: Graph) -> Iterator[Node]:
    """Yields each launch that it gives the hint."""
    if any("stream" in (node.meta.get("custom") or {}) for node in graph.nodes):
        return
    mutations = filter(is_mutation_op, graph.nodes)
    written = {get_node_storage(each) for node in mutations for each in node.all_input_nodes}
    settled = set[Node]()
    for node in graph.nodes:
        if is_tensor(node) and not statically_known_true(value(node).numel() > 0):
            continue
        if not calls(node, *_COMPUTED) and settled.isdisjoint(_awaited(node)):
            continue
        settled.add(node)
        is_open = calls(node, *LAYERS) and not arguments(node)["constant"]
        if is_open and all(_is_source(each, written) for each in weights_of(node)):
            _set_argument(node, "constant", True if calls(node, fused_linear) else "b")
            yield node
