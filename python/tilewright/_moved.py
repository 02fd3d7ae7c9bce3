"""Pickles name a class by its module, so the modules that classes have left still answer."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

# The former module, the present one, and the classes that a pickle may name.
_MOVES = [
    ("_accelerate", "models._report", {"LayerReport", "ModelReport"}),
    ("_conv1d", "models._conv1d", {"AcceleratedConv1D"}),
    ("_layers", "models._layers", {"AcceleratedLinear"}),
    ("_model_report", "models._report", {"LayerReport", "ModelReport"}),
    ("_ranks", "embedding._collectives", {"Ranks"}),
    ("_route", "models._route", {"RouteReport"}),
    ("_tables", "embedding._tables", {"ArrayTables", "Settings", "TableSet"}),
    ("_tables_routes", "embedding._collectives", {"Routes"}),
    ("_tables_sharded", "embedding._sharded", {"ShardedTables", "_Outline"}),
    ("_tensor_tables", "embedding._module", {"TensorTables"}),
]


def _find(present: str, classes: set[str], name: str) -> object:
    """It imports the present module, and thus PyTorch, only when it is asked for a class."""
    if name not in classes:
        raise AttributeError(name)
    return getattr(import_module(f"tilewright.{present}"), name)


for _former, _present, _classes in _MOVES:
    _module = sys.modules[f"tilewright.{_former}"] = ModuleType(f"tilewright.{_former}")
    vars(_module)["__getattr__"] = partial(_find, _present, _classes)
