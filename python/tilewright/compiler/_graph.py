"""Reading and editing a graph of ATen operators. Nothing here adds a guard on a size."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._inductor.pattern_matcher import get_mutation_region_id
from torch._inductor.virtualized import V
from torch.fx import Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

aten: Any = torch.ops.aten
CONVERT: Any = torch.ops.prims.convert_element_type.default
ADD = aten.add.Tensor, aten.add.Scalar
MUL = aten.mul.Tensor, aten.mul.Scalar
_RESHAPES = aten.reshape.default, aten.view.default, aten._unsafe_view.default
_ROW_VIEWS = *_RESHAPES, aten.unsqueeze.default, aten.squeeze.dim, aten.squeeze.dims
_INHERITED = "custom", "stack_trace", "nn_module_stack", "original_aten", "from_node"


def value(node: Any) -> Any:
    """The fake tensor, or the symbolic number, that a node gives."""
    return node.meta.get("val") if isinstance(node, Node) else node


def is_tensor(node: object) -> bool:
    return isinstance(node, Node) and isinstance(value(node), Tensor)


def is_number(argument: object) -> bool:
    return isinstance(argument, int | float)


def calls(node: object, *targets: Any) -> bool:
    return isinstance(node, Node) and node.op == "call_function" and node.target in targets


def defaults_of(target: Any) -> dict[str, Any]:
    """All of an operator's arguments, in order. One that has no default has None."""
    return {each.name: each.default_value for each in target._schema.arguments}


def arguments(node: Node) -> dict[str, Any]:
    """By their names in the operator's schema, and with its defaults."""
    defaults = defaults_of(node.target)
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def first(node: Node) -> Any:
    return node.args[0]


def same(sizes: Any, others: Any) -> bool:
    """Whether two sizes, or two shapes, are equal in every call."""
    return statically_known_true(sym_eq(sizes, others))


def is_view(node: Node) -> bool:
    if calls(node, operator.getitem):
        return is_view(first(node))
    return getattr(node.target, "is_view", False) or calls(node, *_RESHAPES)


def base(node: Node) -> Node:
    """What a view is of."""
    return base(first(node)) if is_view(node) else node


def is_pointwise(node: Node) -> bool:
    """Inductor computes such a value inside the kernel that reads it, if that is one of its own."""
    is_tagged = torch.Tag.pointwise in getattr(node.target, "tags", ())
    return is_tagged or calls(node, CONVERT, aten.embedding.default)


def keeps_rows(node: Node) -> bool:
    """Whether it only regroups the leading dimensions of its input."""
    if calls(node, aten.slice.Tensor):  # Such as the last token of one.
        return same(value(first(node)).shape, value(node).shape)
    if not calls(node, *_ROW_VIEWS):
        return False
    before, after = value(first(node)).shape, value(node).shape
    return bool(before and after) and same(before[-1], after[-1])


def has_even_rows(node: Node) -> bool:
    """Whether it can be viewed as a row-major matrix."""
    tensor = value(node)
    *leading, (_, last_stride) = zip(tensor.shape, tensor.stride(), strict=True)
    axes = itertools.pairwise(each for each in leading if not same(each[0], 1))
    return same(last_stride, 1) and all(same(outer, n * inner) for (_, outer), (n, inner) in axes)


def keeps_precision(node: Node, dtype: torch.dtype) -> bool:
    """Whether it only converts between `dtype` and float32."""
    types = dtype, torch.float32
    return calls(node, CONVERT) and all(value(each).dtype in types for each in (node, first(node)))


class Match:
    """The nodes that one launch would replace, gathered from the last of them backwards."""

    def __init__(self, end: Node) -> None:
        self.end, self.nodes = end, {end}
        self.dtype: torch.dtype = value(end).dtype

    def copy(self) -> "Match":
        other = Match(self.end)
        other.nodes |= self.nodes
        return other

    def add(self, node: Node) -> Node:
        self.nodes.add(node)
        return node

    def skip(self, node: Node, *, reshapes: bool = True) -> Node:
        """Go back over nodes that keep the rows and their values, to the one that made them."""
        while keeps_precision(node, self.dtype) or (reshapes and keeps_rows(node)):
            node = first(self.add(node))
        return node

    def is_private(self) -> bool:
        """Whether nothing else needs the intermediates. The backward pass would, as an output."""
        users = {user for node in self.nodes - {self.end} for user in node.users}
        return users <= self.nodes and can_join(self.nodes)


def can_join(nodes: Iterable[Node]) -> bool:
    """Whether no write to memory, and no change of stream or of hints, comes between them."""
    places = [
        (get_mutation_region_id(each.graph, each), each.meta.get("custom") or {}) for each in nodes
    ]
    return all(each == places[0] for each in places)


def evaluate(node: Node) -> None:
    """Gives a new call its fake result."""
    target: Any = node.target
    args, kwargs = map_arg((node.args, node.kwargs), value)
    with V.fake_mode, enable_python_dispatcher(), torch.no_grad():
        node.meta["val"] = target(*args, **kwargs)


def insert(before: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, args, kwargs)
    node.meta = {key: before.meta[key] for key in _INHERITED if key in before.meta}
    evaluate(node)
    return node


def transposed(matrix: Node, before: Node) -> Node:
    is_swap = calls(matrix, aten.permute.default) and list(matrix.args[1]) == [1, 0]  # type: ignore[arg-type]
    return first(matrix) if is_swap else insert(before, aten.permute.default, matrix, [1, 0])


def reshaped(node: Node, shape: Sequence[Any], before: Node) -> Node:
    if same(value(node).shape, shape):
        return node
    known = [size for size in shape if is_number(size)]
    can_infer = len(known) == len(shape) - 1 and all(known)
    sizes = [
        each if is_number(each) else -1 if can_infer else _size(each, before) for each in shape
    ]
    return insert(before, aten.reshape.default, node, sizes)


def _size(size: Any, before: Node) -> Node:
    """A graph can give a symbolic size only as the value of a node."""
    for node in before.graph.nodes:
        if isinstance(value(node), torch.SymInt) and same(value(node), size):
            return node  # type: ignore[no-any-return]
        for axis, each in enumerate(value(node).shape if is_tensor(node) else ()):
            if same(each, size):
                return insert(before, aten.sym_size.int, node, axis)
    raise AssertionError(f"no node has the size {size}")


def replace(old: Node, new: Node) -> None:
    """`new` has the rows of `old`. What only `old` needed goes too, so that users are real."""
    old.replace_all_uses_with(reshaped(new, value(old).shape, old))
    unused = [old]
    while unused:
        node = unused.pop()
        if node.op == "call_function" and not (node.users or node._erased or node.is_impure()):
            unused += node.all_input_nodes
            node.graph.erase_node(node)
