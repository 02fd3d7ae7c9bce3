"""A packed layer under the hooks with which the package accelerate offloads weights."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor


class _Weights(Mapping[str, Any]):
    """A hook reloads each parameter from the `state_dict`, and expects the two to look alike.
    But there a packed weight is bytes."""

    def __init__(self, stored: Mapping[str, Any], as_parameter: Callable[[Tensor], Any]) -> None:
        self._stored, self._as_parameter = stored, as_parameter

    def __getitem__(self, name: str) -> Any:
        value = self._stored[name]
        is_packed = name == "weight" and value.dtype == torch.uint8
        return self._as_parameter(value) if is_packed else value

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


def adapt(hook: Any, as_parameter: Callable[[Tensor], Any]) -> None:
    for each in getattr(hook, "hooks", ()):
        adapt(each, as_parameter)
    if getattr(hook, "weights_map", None) is not None:
        hook.weights_map = _Weights(hook.weights_map, as_parameter)
