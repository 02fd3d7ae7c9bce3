"""Random training programs leave the tables as stock PyTorch does."""

import copy
import random

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tilewright as tw
from bags import Bags
from stock_tables import STOCK_OPTIMIZERS, StockTables, assert_same_tables, optimizer_for


class Run:
    """One side of a program. Each method is a thing that a training loop might do."""

    def __init__(self, module, name, is_fused, has_scaler):
        self.module, self.name, self.is_fused = module, name, is_fused
        self.optimizer = optimizer_for(module, name, fused=is_fused)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.device = module.tables[0].device
        self.scaler = torch.amp.GradScaler(self.device.type, 256, enabled=has_scaler)
        self.results = []

    def loss(self, batches, wrapping):
        """Also returns the arrays, which the caller may then spoil."""
        loss, arrays = 0, []
        for bags in batches:
            given = [bags.indices, bags.offsets] + [bags.weights] * (bags.weights is not None)
            given = [array.to(self.device, copy=True) for array in given]
            one = torch.ones((), device=self.device, requires_grad=True)

            def layer(one, given=given):
                return (self.module(*given) * one).sin()

            if bags.weights is not None:
                given[2].requires_grad_()
            part = (
                layer(one) if wrapping is None else checkpoint(layer, one, use_reentrant=wrapping)
            )
            loss, arrays = loss + part.sum(), arrays + given
        return loss, arrays

    def backward(self, batches, wrapping, factor=1):
        loss, arrays = self.loss(batches, wrapping)
        self.scaler.scale(loss * factor).backward()
        if factor == 1:
            self.results += [loss, *(a.grad / self.scale() for a in arrays if a.requires_grad)]
        for array in arrays:
            array.detach().zero_()

    def scale(self):
        return self.scaler.get_scale()

    def ask_for_gradients(self, batches):
        if trained := [table for table in self.module.tables if table.requires_grad]:
            found = torch.autograd.grad(self.loss(batches, None)[0], trained)
            self.results += [gradient.to_dense() for gradient in found]

    def zero_grad(self, through_module, set_to_none):
        (self.module if through_module else self.optimizer).zero_grad(set_to_none)

    def freeze(self, number, is_frozen):
        self.module.tables[number].requires_grad_(not is_frozen)

    def halve(self, number):
        if (gradient := self.module.tables[number].grad) is not None:
            gradient.div_(2)

    def step(self, max_norm):
        gradients = [table.grad for table in self.module.tables if table.grad is not None]
        if not gradients:
            return
        if max_norm is not None:
            self.scaler.unscale_(self.optimizer)
            self.results.append(self.clip(gradients, max_norm).nan_to_num(-1, -1))
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()

    def clip(self, gradients, max_norm):
        if self.is_fused:
            return torch.nn.utils.clip_grad_norm_(self.module.parameters(), max_norm)
        norm = torch.nn.utils.get_total_norm([gradient.to_dense() for gradient in gradients])
        for gradient in gradients:
            gradient.mul_((max_norm / (norm + 1e-6)).clamp(max=1))
        return norm

    def resume(self):
        state = copy.deepcopy(self.optimizer.state_dict())
        self.optimizer = optimizer_for(self.module, self.name, fused=self.is_fused)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.9)
        self.optimizer.load_state_dict(state)


def program(dice, make_bags, tables, has_scaler):
    def batches():
        return [make_bags() for _ in range(dice.choice([1, 1, 2, 3]))]

    def zero_grad():
        return "zero_grad", dice.random() < 0.5, dice.random() < 0.5

    for _ in range(4):
        for _ in range(dice.randint(1, 3)):
            yield "backward", batches(), dice.choice([None, None, False, True])
            extras = [
                ("ask_for_gradients", batches()),
                ("freeze", dice.randrange(tables), dice.random() < 0.6),
                ("halve", dice.randrange(tables)),
                ("resume",),
                zero_grad(),
            ]
            yield from dice.sample(extras, dice.choice([0, 0, 1, 2]))
        if has_scaler and dice.random() < 0.25:
            yield "backward", batches(), None, float("inf")
        yield "step", dice.choice([None, 1.0])
        if has_scaler or dice.random() < 0.8:
            yield zero_grad()


@pytest.mark.filterwarnings("ignore:.*lr_scheduler.step")
@pytest.mark.parametrize("seed", range(60))
def test_a_random_program(tensors, seed):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    name, is_fused = dice.choice([*STOCK_OPTIMIZERS]), dice.random() < 0.75
    # Stock max pooling has a dense gradient, which SparseAdam refuses.
    pooling = dice.choice(["sum", "sum", "mean", "none"] + ["max"] * (name != "Adam"))
    dims = [dice.choice([1, 6, 40]) for _ in range(dice.randint(1, 3))]
    dims = dims[:1] * len(dims) if pooling == "none" else dims
    tables = [
        tensors.random(dice.randint(3, 30), dim, dtype="f32").requires_grad_() for dim in dims
    ]
    features = [*range(len(tables)), *dice.choices(range(len(tables)), k=dice.randint(0, 2))]
    dice.shuffle(features)
    options = {"feature_table": features, "pooling": pooling}
    options["padding_idx"] = dice.choice([None, None, 1, -1])

    def make_bags():
        weighted = pooling in ("sum", "none") and dice.random() < 0.5
        return Bags.random(tables, features, samples=dice.randint(4, 7), weighted=weighted)

    has_scaler = dice.random() < 0.5
    stock = Run(StockTables(tables, **options), name, False, has_scaler)
    ours = Run(tw.EmbeddingTables(tables, **options), name, is_fused, has_scaler)
    for method, *arguments in program(dice, make_bags, len(tables), has_scaler):
        for run in (ours, stock):
            run.results.clear()
            getattr(run, method)(*arguments)
        torch.testing.assert_close(ours.results, stock.results, rtol=1e-4, atol=1e-4)
        assert_same_tables(ours.module, stock.module)
        assert ours.scale() == stock.scale()
        with torch.no_grad():  # So that roundings do not grow from step to step.
            for table, expected in zip(ours.module.tables, stock.module.tables, strict=True):
                table.copy_(expected)
