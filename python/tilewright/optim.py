"""Optimisers for `EmbeddingTables` and `ShardedTables`.

While a module has one, its backward pass keeps only the bags and the pooled gradient. `step` sums
all that reaches a row in a fixed order, and updates the row once.
"""

import numbers
import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from . import _native
from .embedding._batch import Arrays, is_capturing
from .embedding._gradient import by_rows, pooled_batches, scale_in_place
from .embedding._module import TensorTables
from .embedding._tables import EmbeddingTables, TableSet

__all__ = ["SGD", "Adam", "RowwiseAdagrad"]

_STATE_VERSION = 1  # In the parameter group, which every way of storing a state_dict keeps.
# Options of torch.optim, which a parameter group would take in silence.
_UNSUPPORTED = "weight_decay", "momentum", "nesterov", "maximize", "amsgrad", "lr_decay"
_FLOAT32_MAX = torch.finfo(torch.float32).max


class _TablesOptimizer(torch.optim.Optimizer):
    """It has one parameter group: the module's tables that are not quantised."""

    _rule: str
    _moments: ClassVar[dict[str, str]] = {}  # Their names in the state, and in the extension.
    _moment_dims = 2

    # GradScaler then sets `grad_scale` and `found_inf` for a step, and waits for neither.
    _step_supports_amp_scaling = True

    def __init__(self, embed: EmbeddingTables, **defaults: Any) -> None:
        if not isinstance(embed, TensorTables):
            raise _native.Error(
                "embed must be an EmbeddingTables of PyTorch tensors or a ShardedTables, "
                f"not {type(embed).__name__}"
            )
        tables = embed._arrays()
        if not any(isinstance(t, torch.nn.Parameter) or t.requires_grad for t in tables):
            raise _native.Error(
                "no table requires a gradient, so none would train; call requires_grad_() on the "
                "tables or on the module. Quantised tables cannot be trained"
            )
        _check_settings(defaults)
        self._embed = embed
        self._numbers = [
            number
            for number, table in enumerate(tables)
            if table.is_floating_point() and not any(table is each for each in tables[:number])
        ]
        super().__init__([tables[n] for n in self._numbers], defaults | {"version": _STATE_VERSION})
        self._attach()

    def _attach(self) -> None:
        self._single_sets: dict[int, TableSet] = {}
        self._embed._set.optimizers.add(self)
        self._embed._inform_optimizers()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_embed": self._embed, "_numbers": self._numbers}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_embed" in state:
            self._attach()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise _native.Error("this optimiser trains one module's tables, and nothing else")
        super().add_param_group(param_group)

    def _tables(self) -> list[tuple[int, Tensor]]:
        """Those on this rank, with their numbers."""
        pairs = zip(self._numbers, self.param_groups[0]["params"], strict=True)
        return [(number, table) for number, table in pairs if self._embed._holds(number)]

    def _state_shapes(self, table: Tensor) -> dict[str, tuple[int, ...]]:
        return {"step": ()} | dict.fromkeys(self._moments, table.shape[: self._moment_dims])

    def _state_of(self, table: Tensor) -> dict[str, Tensor]:
        """It is on the table's device, and in float32 whatever the table's type."""
        state: dict[str, Tensor] = self.state[table]
        if not state or (state["step"].is_meta and not table.is_meta):
            if is_capturing(table):
                raise _native.Error(
                    "every replay of the CUDA graph would zero the optimiser's state; make the "
                    "optimiser, or take a step with each thawed table, before the capture"
                )
            with torch.inference_mode(False):
                state |= {
                    name: table.new_zeros(shape, dtype=torch.float32 if shape else torch.int64)
                    for name, shape in self._state_shapes(table).items()
                }
        elif state["step"].device != table.device:
            state |= {name: value.to(table.device) for name, value in state.items()}
        return state

    def _follow_tables(self, are_emptied: bool) -> None:
        """Take the tables that the module holds now."""
        tables, held = self._embed._arrays(), self.param_groups[0]["params"]
        for place, number in enumerate(self._numbers):
            if held[place] is not tables[number] and held[place] in self.state:
                self.state[tables[number]] = self.state.pop(held[place])
            held[place] = tables[number]
        if are_emptied:
            self.state.clear()
        for _, table in self._tables():
            if table.requires_grad or table in self.state:
                self._state_of(table)  # Made now, since a graph would replay its zeroing.

    def _is_behind(self) -> bool:
        """Whether the module may have news. It takes far less time than following it."""
        tables, held = self._embed._arrays(), self.param_groups[0]["params"]
        is_replaced = any(map(operator.is_not, held, map(tables.__getitem__, self._numbers)))
        return is_replaced or bool(self._embed._buffers) or self._can_resume()

    def _take_stored_state(self) -> bool:
        """Copy what the module has loaded, if it is ours, and say whether it was."""
        if not self._can_resume() or any(table.is_meta for _, table in self._tables()):
            return False
        for number, table in self._tables():
            self._state_of(table)["step"].fill_(self._embed._stored_steps)
            if number in self._embed._stored_moments:
                self.state[table]["moments"].copy_(self._embed._stored_moments[number])
        return True

    def _can_resume(self) -> bool:
        """Whether the module has loaded state that this kind of optimiser wrote."""
        return False

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Apply all the gradients since `zero_grad`.

        If it raises, no table has changed, unless the error says which have.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            if self._is_behind():
                self._embed._inform_optimizers()
            if trained := [(n, table) for n, table in self._tables() if table.grad is not None]:
                self._update(trained)
        return loss

    def _update(self, trained: list[tuple[int, Tensor]]) -> None:
        settings, device = self.param_groups[0], trained[0][1].device
        _check_settings(settings)
        lr, scale = settings["lr"], getattr(self, "grad_scale", None)
        is_on_gpu = isinstance(lr, Tensor) and lr.is_cuda

        def on_device(value: Tensor | None) -> Tensor | None:
            return None if value is None else value.to(device, torch.float32)

        factor = None if scale is None else on_device(scale.reciprocal())
        beta1, beta2 = settings.get("betas", (0, 0))
        _native.update(
            self._launches(trained),
            optimizer=self._rule,
            lr=on_device(lr) if is_on_gpu else float(lr),
            eps=settings.get("eps", 0),
            beta1=beta1,
            beta2=beta2,
            seed=int(settings["seed"]) % 2**63,
            gradient_factor=factor,
            found_inf=on_device(getattr(self, "found_inf", None)),
        )
        torch.autograd.graph.increment_version([table for _, table in trained])
        if factor is not None:  # Not before the update, since float16 might underflow.
            scale_in_place([table.grad for _, table in trained], factor.reshape(()))

    def _launches(self, trained: list[tuple[int, Tensor]]) -> list[dict[str, Any]]:
        """As a rule there is one: the tables have the same batches, and nothing else."""
        table_set, launches = self._embed._set, []
        members = defaultdict(list)
        for number, table in trained:
            state, gradient = self._state_of(table), table.grad
            entry = {"number": number, "step": state["step"]}
            for name, keyword in self._moments.items():
                entry[keyword] = state[name]
            assert gradient is not None
            batches = pooled_batches(gradient)
            if batches and (gradient.terms.table_set, gradient.terms.number) == (table_set, number):  # type: ignore[attr-defined]
                members[batches].append(entry)
            else:  # Any other gradient makes a bag of each of its rows.
                rows = by_rows(gradient)
                batch = Arrays(rows._indices().T, None, None, None, rows._values())
                launches.append(
                    _launch(self._single_set(number), [table], [batch], [entry | {"number": 0}])
                )
        tables = self._embed._arrays()
        return launches + [
            _launch(table_set, tables, [batch.use() for batch in batches], entries)
            for batches, entries in members.items()
        ]

    def _single_set(self, number: int) -> TableSet:
        if number not in self._single_sets:
            self._single_sets[number] = EmbeddingTables(
                [self._embed._arrays()[number].detach()]
            )._set
        return self._single_sets[number]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load in place, since a graph may hold the state and a tensor `lr`."""
        self._embed._inform_optimizers()
        lr = self.param_groups[0]["lr"]
        with self.register_load_state_dict_pre_hook(_TablesOptimizer._load_state):  # type: ignore[arg-type]
            super().load_state_dict(state_dict)
        if isinstance(lr, Tensor):
            lr.detach().fill_(float(self.param_groups[0]["lr"]))
            self.param_groups[0]["lr"] = lr

    def _load_state(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        """Leave PyTorch only the settings: it would round the moments to their table's type."""
        group, *others = state_dict["param_groups"]
        if (version := group.get("version")) != _STATE_VERSION:
            raise _native.Error(
                f"the state has format version {version}, but tw.optim reads {_STATE_VERSION}"
            )
        if others or len(group["params"]) != len(self._numbers):
            raise _native.Error(f"the state is not that of {len(self._numbers)} tables")
        if missing := sorted(self.defaults.keys() - group.keys() - {"differentiable"}):
            raise _native.Error(f"the state is not {self._rule}'s: it lacks {missing}")
        _check_settings(group)
        keys = dict(zip(self._numbers, group["params"], strict=True))
        given = [(n, table, state_dict["state"].get(keys[n])) for n, table in self._tables()]
        for number, table, state in given:
            shapes = {name: tuple(getattr(v, "shape", [None])) for name, v in (state or {}).items()}
            needed = {name: tuple(shape) for name, shape in self._state_shapes(table).items()}
            if state and shapes != needed:
                raise _native.Error(
                    f"the state of table {number} has {shapes}, but {self._rule} needs {needed}"
                )
        for _, table, state in given:
            if state or table in self.state:
                for name, value in self._state_of(table).items():
                    value.copy_(state[name].detach() if state else value.new_zeros(()))
        return state_dict | {"state": self.state}  # It keeps entries whose keys are not numbers.


class SGD(_TablesOptimizer):
    """w -= lr g.

    Args:
        embed: An `EmbeddingTables` of tensors, or a `ShardedTables`.
        lr: A number, or a tensor. One on the GPU is read there, and so also by a graph's replays.
        seed: With the count of steps, it sets how 16-bit tables round.
    """

    _rule = "SGD"

    def __init__(self, embed: EmbeddingTables, lr: float | Tensor, *, seed: int = 0) -> None:
        super().__init__(embed, lr=lr, seed=seed)

    def _can_resume(self) -> bool:
        return self._embed._stored_steps > 0 and not self._embed._stored_moments


class RowwiseAdagrad(_TablesOptimizer):
    """m += mean(g^2), then w -= lr g / (sqrt(m) + eps), with one m for each row. See `SGD`."""

    _rule, _moments, _moment_dims = "RowwiseAdagrad", {"moments": "moments"}, 1

    def __init__(
        self, embed: EmbeddingTables, lr: float | Tensor, eps: float = 1e-8, *, seed: int = 0
    ) -> None:
        super().__init__(embed, lr=lr, eps=eps, seed=seed)

    def _can_resume(self) -> bool:
        return self._embed._stored_steps > 0 or bool(self._embed._stored_moments)


class Adam(_TablesOptimizer):
    """As `torch.optim.SparseAdam`: only the rows that were looked up change. See `SGD`."""

    _rule, _moments = "Adam", {"exp_avg_sq": "moments", "exp_avg": "first_moments"}

    def __init__(
        self,
        embed: EmbeddingTables,
        lr: float | Tensor,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        seed: int = 0,
    ) -> None:
        super().__init__(embed, lr=lr, betas=betas, eps=eps, seed=seed)


def _launch(table_set: TableSet, tables: Any, batches: Any, trained: Any) -> dict[str, Any]:
    return {"handle": table_set.handle, "tables": tables, "batches": batches, "trained": trained}


def _check_settings(settings: dict[str, Any]) -> None:
    def is_below(value: object, limit: float) -> bool:
        return isinstance(value, numbers.Real) and 0 <= float(value) < limit

    if asked := [name for name in _UNSUPPORTED if settings.get(name)]:
        raise _native.Error(f"tw.optim has no {asked[0]}; use an optimiser of torch.optim for that")
    lr, eps, betas = settings["lr"], settings.get("eps", 0), settings.get("betas", (0, 0))
    if isinstance(lr, Tensor) and lr.numel() == 1:
        lr = 0 if lr.is_cuda else lr.item()  # Reading it would wait for the GPU.
    for name, value in (("lr", lr), ("eps", eps)):
        if not is_below(value, _FLOAT32_MAX):
            raise _native.Error(f"{name} must be a finite number, 0 or more, not {value!r}")
    if not (isinstance(betas, tuple | list) and [is_below(b, 1) for b in betas] == [True, True]):
        raise _native.Error(f"betas must be two numbers, from 0 to below 1, not {betas!r}")
    if not isinstance(settings["seed"], numbers.Integral):
        raise _native.Error(f"seed must be an integer, not {settings['seed']!r}")
