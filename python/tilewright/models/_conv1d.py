"""GPT-2's linear layer. It is apart from the others since it imports transformers."""

from transformers.pytorch_utils import Conv1D

from ._layers import Accelerated


class AcceleratedConv1D(Accelerated, Conv1D):
    stock = Conv1D
    is_transposed = True

    def __repr__(self) -> str:
        return "Accelerated" + Conv1D.__repr__(self)
