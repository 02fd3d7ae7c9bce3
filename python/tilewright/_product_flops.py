"""What `FlopCounterMode`, and the compiler's choice of what to recompute, count for a product."""

import math
from functools import partial
from typing import Any

from torch.utils import flop_counter
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from . import _product_operators as operators


def _count(operator: Any, *shapes: Any, out_shape: Any, **_: Any) -> Any:
    return 2 * math.prod(out_shape) * operators.read(operator, shapes)[1].a[-1]


for _operator in operators.PRODUCTS:
    flop_counter.register_flop_formula(_operator.overloadpacket)(partial(_count, _operator))


def inform_counters() -> None:
    """A counter copies the formulas when it is made, which may be before this module is loaded."""
    for mode in _get_current_dispatch_mode_stack():
        if isinstance(counter := getattr(mode, "counter", None), flop_counter.FlopCounterMode):
            for operator in operators.PRODUCTS:
                packet = operator.overloadpacket
                counter.flop_registry.setdefault(packet, flop_counter.flop_registry[packet])
