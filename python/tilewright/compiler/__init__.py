"""The back end of `torch.compile(model, backend="tilewright")`, and its report."""

from ._backend import backend
from ._report import Report, report

__all__ = ["Report", "backend", "report"]
