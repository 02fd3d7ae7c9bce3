"""PyTorch's own product functions, answered by Tilewright."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .. import _hints, _native
from .._hints import NO_HINTS
from .._products import linear, matmul
from ..torch._suitability import TYPES, obstacle_to_running, refuse_to_drop_hints, with_switches
from ..torch._utils import holds


@dataclass
class RouteReport:
    """The products that a block has met so far.

    Attributes:
        routed: How many ran on Tilewright, by the function's name.
        left: How many stayed with PyTorch, by the function's name and the reason.
    """

    routed: Counter[str] = field(default_factory=Counter)
    left: Counter[tuple[str, str]] = field(default_factory=Counter)

    def __str__(self) -> str:
        lines = [f"{self.routed.total()} products on Tilewright, {self.left.total()} on PyTorch"]
        lines += [f"{count:8}  {name}" for name, count in self.routed.most_common()]
        lines += [f"{n:8}  {name}, left: {reason}" for (name, reason), n in self.left.most_common()]
        return "\n".join(lines)


@dataclass
class _Product:
    """Any of PyTorch's products, as beta * addend + alpha * a b."""

    a: Tensor
    b: Tensor
    addend: Tensor | None = None
    alpha: Any = 1
    beta: Any = 1
    out: Tensor | None = None

    def run(self, function: Callable[..., Any]) -> Any:
        terms: dict[str, Any] = {}
        if self.addend is not None:
            # An epilogue adds a bias in less time than it does C.
            has_columns = self.b.ndim > 1 or self.b.dtype == torch.uint8
            is_bias = self.addend.ndim == 1 and self.beta == 1 and has_columns
            terms = {"bias": self.addend} if is_bias else {"c": self.addend, "beta": self.beta}
        if self.a.dtype == torch.float32:
            terms.update(with_switches(NO_HINTS))
        return function(self.a, self.b, alpha=self.alpha, out=self.out, **terms)


# Each of these has the parameters of PyTorch's function.


def _matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> _Product:
    return _Product(input, other, out=out)


def _reflected_matmul(self: Tensor, other: Tensor) -> _Product:
    return _Product(other, self)


def _mm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> _Product:
    return _Product(input, mat2, out=out)


def _addmm(input: Tensor, mat1: Tensor, mat2: Tensor, **rest: Any) -> _Product:
    return _Product(mat1, mat2, input, **rest)


def _baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, **rest: Any) -> _Product:
    return _Product(batch1, batch2, input, **rest)


def _in_place(read: Callable[..., _Product]) -> Callable[..., _Product]:
    return lambda self, *rest, **keywords: read(self, *rest, **keywords, out=self)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> _Product:
    return _Product(input, weight, bias)


# A function's name in the report, how to read its arguments, and the rank that it insists on.
_FUNCTIONS: dict[Callable[..., Any], tuple[str, Callable[..., _Product], int | None]] = {
    torch.matmul: ("matmul", _matmul, None),
    torch.linalg.matmul: ("matmul", _matmul, None),
    Tensor.matmul: ("matmul", _matmul, None),
    Tensor.__matmul__: ("matmul", _matmul, None),
    Tensor.__rmatmul__: ("matmul", _reflected_matmul, None),
    torch.mm: ("mm", _mm, 2),
    Tensor.mm: ("mm", _mm, 2),
    torch.bmm: ("bmm", _mm, 3),
    Tensor.bmm: ("bmm", _mm, 3),
    torch.addmm: ("addmm", _addmm, 2),
    Tensor.addmm: ("addmm", _addmm, 2),
    Tensor.addmm_: ("addmm", _in_place(_addmm), 2),
    torch.baddbmm: ("baddbmm", _baddbmm, 3),
    Tensor.baddbmm: ("baddbmm", _baddbmm, 3),
    Tensor.baddbmm_: ("baddbmm", _in_place(_baddbmm), 3),
    torch.nn.functional.linear: ("linear", _linear, None),
}


# These make their products below the level that a mode sees.
_OPAQUE: dict[Callable[..., Any], str] = {
    getattr(owner, name): name
    for owner in (torch, Tensor, torch.linalg, torch.nn.functional)
    for name in (
        *("addbmm", "addmv", "bilinear", "dot", "einsum", "inner", "multi_dot", "mv", "tensordot"),
        *("multi_head_attention_forward", "scaled_dot_product_attention"),
    )
    if hasattr(owner, name)
}


def _obstacle(product: _Product, rank: int | None) -> str | None:
    a, b = product.a, product.b
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        return "an operand is no tensor"
    if a.dtype not in TYPES:
        return f"an operand is {a.dtype}"
    if obstacle := obstacle_to_running(NO_HINTS, a, b, product.addend, product.out):
        return obstacle
    if isinstance(product.alpha, int | float) and product.alpha == 0:
        return "alpha is 0, so the operands must not be read"
    if rank and (a.ndim != rank or b.ndim != rank or (rank == 3 and holds(a.size(0) != b.size(0)))):
        return "the operands' shapes do not suit the function"
    return None


@contextmanager
def routing(report: RouteReport) -> Iterator[None]:
    """A checkpoint's repeat is routed too, but its products have been counted once already."""
    token = _hints.router.set(lambda: routing(RouteReport()))
    try:
        with _Router(report):
            yield
    finally:
        _hints.router.reset(token)


class _Router(TorchFunctionMode):
    """PyTorch keeps a stack of such modes for each thread."""

    def __init__(self, report: RouteReport) -> None:
        super().__init__()
        self._report = report

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func not in _FUNCTIONS:
            if func in _OPAQUE:
                return self._leave(
                    _OPAQUE[func], "it multiplies inside PyTorch", func, args, kwargs
                )
            return func(*args, **kwargs)
        name, read, rank = _FUNCTIONS[func]
        try:
            product = read(*args, **kwargs)
        except TypeError:
            reason = "it has an argument that Tilewright lacks"
            if args and getattr(args[0], "dtype", None) in TYPES:
                refuse_to_drop_hints(args[0], NO_HINTS, reason)
            return self._leave(name, reason, func, args, kwargs)
        if obstacle := _obstacle(product, rank):
            return self._leave(name, obstacle, func, args, kwargs)
        try:
            result = product.run(linear if name == "linear" else matmul)
        except _native.Error as refusal:  # Nothing was written, so PyTorch may try.
            refuse_to_drop_hints(product.a, NO_HINTS, str(refusal))
            return self._leave(name, str(refusal), func, args, kwargs)
        if not torch.compiler.is_dynamo_compiling():  # Each new count would be compiled anew.
            self._report.routed[name] += 1
        return result

    def _leave(self, name: str, reason: str, func: Any, args: Any, kwargs: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            self._report.left[name, reason] += 1
        return func(*args, **kwargs)
