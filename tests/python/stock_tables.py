"""Tables and their optimisers in plain PyTorch, with the interface of ours."""

import torch
from torch import nn
from torch.nn import functional

import tilewright as tw


class StockTables(nn.Module):
    """A sparse `embedding_bag` for each feature, over copies of the tables."""

    def __init__(self, tables, feature_table=None, pooling="sum", padding_idx=None):
        super().__init__()
        self.tables = nn.ParameterList(
            nn.Parameter(table.detach().clone(), table.requires_grad) for table in tables
        )
        self.feature_table = feature_table or range(len(tables))
        self.pooling, self.padding_idx = pooling, padding_idx

    def forward(self, indices, offsets, weights=None):
        samples, parts = (len(offsets) - 1) // len(self.feature_table), []
        for feature, number in enumerate(self.feature_table):
            own = offsets[feature * samples : (feature + 1) * samples + 1]
            # A stock gradient may alias the indices, and change with them.
            rows, table = indices[own[0] : own[-1]].clone(), self.tables[number]
            factors = None if weights is None else weights[own[0] : own[-1]]
            if self.pooling == "none":
                part = functional.embedding(rows, table, self.padding_idx, sparse=True)
                parts.append(part if factors is None else part * factors[:, None])
                continue
            options = {"mode": self.pooling, "padding_idx": self.padding_idx}
            options |= {"sparse": self.pooling != "max", "per_sample_weights": factors}
            parts.append(functional.embedding_bag(rows, table, own[:-1] - own[0], **options))
        return torch.cat(parts, dim=0 if self.pooling == "none" else 1)


class StockRowwiseAdagrad(torch.optim.Optimizer):
    def __init__(self, parameters, lr, eps=1e-8):
        super().__init__(parameters, {"lr": lr, "eps": eps})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for table in (table for table in group["params"] if table.grad is not None):
            gradient, state = table.grad.to_dense(), self.state[table]
            state["sum"] = state.get("sum", 0) + gradient.square().mean(1, keepdim=True)
            table.sub_(group["lr"] * gradient / (state["sum"].sqrt() + group["eps"]))


STOCK_OPTIMIZERS = {
    "SGD": torch.optim.SGD,
    "RowwiseAdagrad": StockRowwiseAdagrad,
    "Adam": torch.optim.SparseAdam,
}


def optimizer_for(module, name, lr=0.125, *, fused=True):
    """With a large eps, a gradient near 0 does not magnify its own rounding."""
    options = {} if name == "SGD" else {"eps": 0.125}
    if fused and not isinstance(module, StockTables):
        return getattr(tw.optim, name)(module, lr, **options)
    return STOCK_OPTIMIZERS[name](module.parameters(), lr, **options)


def assert_same_tables(module, stock):
    """Allows for float32 sums in another order."""
    for table, expected in zip(module.tables, stock.tables, strict=True):
        if table is not None:
            torch.testing.assert_close(table, expected, rtol=1e-5, atol=1e-5)
