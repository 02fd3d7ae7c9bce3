"""Backward passes update the tables as float64 would, and no gradient is lost in silence."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tilewright as tw
from backends import exact
from bags import Bags, assert_near, assert_pooled

LR = 0.125


@pytest.fixture
def table(tensors):
    return tensors.random(5, 8, dtype="f32")


def with_sgd(table):
    return tw.EmbeddingTables([table], optimizer="sgd", lr=LR)


def gradient_of_sum(table, bags):
    """Of the table and of the weights, when the loss is the sum of the result."""
    (of_table,), of_weights = bags.gradients([table], torch.ones(len(bags.offsets) - 1, 8))
    return of_table, of_weights


@pytest.mark.parametrize("optimizer", ["sgd", "rowwise_adagrad"])
@pytest.mark.parametrize(
    ("dtype", "pooling", "weighted"),
    [("f32", "sum", False), ("f32", "mean", True), ("f16", "none", True), ("bf16", "sum", True)],
)
def test_steps_match_float64(tensors, optimizer, dtype, pooling, weighted):
    dims = [12, 12] if pooling == "none" else [3, 136]
    tables = [tensors.random(9, dim, dtype=dtype) for dim in dims]
    module = tw.EmbeddingTables(
        tables, feature_table=[1, 0, 1], pooling=pooling, optimizer=optimizer, eps=0.25
    )
    moments = [torch.zeros(9, 1, dtype=torch.float64) for _ in tables]
    for lr in [0.5, 0.125]:
        bags = Bags.random(tables, [1, 0, 1], weighted=weighted)
        indices, offsets, weights = bags.on(tensors)
        result = module(indices, offsets, weights.requires_grad_() if weighted else None)
        before, gradient = [exact(table) for table in tables], torch.randn_like(result)
        module.lr = lr
        result.backward(gradient)

        of_tables, of_weights = bags.gradients(before, gradient, pooling)
        if weighted:
            assert_near(weights.grad, of_weights)
        for i, step in enumerate(of_tables):
            moments[i] += step.square().mean(1, keepdim=True)
            rate = lr if optimizer == "sgd" else lr / (moments[i].sqrt() + 0.25)
            assert_near(tables[i], before[i] - rate * step, roundings=1)
            if optimizer != "sgd":
                assert_near(module.state_dict()[f"moments_{i}"], moments[i][:, 0], roundings=16)


@pytest.mark.parametrize("quantised", [False, True])
def test_weights_get_a_gradient_without_an_optimizer(tensors, quantised):
    table = tensors.put(torch.tensor([[0.0] * 4 + [255] * 4, [255] + [0] * 7]), "f32")
    module = tw.EmbeddingTables(
        [tw.embedding.quantize(table, "torch_int8") if quantised else table]
    )
    bags = Bags.random([table], weighted=True)
    indices, offsets, weights = bags.on(tensors)
    assert not module(indices, offsets, weights).requires_grad
    module(indices, offsets, weights.requires_grad_()).sum().backward()
    assert_near(weights.grad, gradient_of_sum(table, bags)[1])


def test_a_tables_gradient_is_applied_or_refused(tensors, table):
    parameter, bags, before = torch.nn.Parameter(table), Bags.random([table]), exact(table)
    module = tw.EmbeddingTables([parameter])
    with pytest.raises(tw.Error, match=r"tables\[0\] requires a gradient, but there is no optim"):
        module(*bags.on(tensors))
    with torch.no_grad():
        assert_pooled(module(*bags.on(tensors)), [table], bags)
    with pytest.raises(tw.Error, match=r"tables\[0\] was computed from a tensor that requires"):
        with_sgd(parameter * 2)

    with_sgd(parameter)(*bags.on(tensors)).sum().backward()
    assert parameter.grad is None
    assert_near(table, before - LR * gradient_of_sum(before, bags)[0])


def test_only_a_full_backward_pass_updates_and_eval_does_not_stop_it(tensors, table):
    module, before = with_sgd(table).eval(), exact(table)
    bags = Bags.random([table], weighted=True)
    of_table, of_weights = gradient_of_sum(table, bags)
    indices, offsets, weights = bags.on(tensors)
    for mode in [torch.no_grad, torch.inference_mode]:
        with mode():
            assert not module(indices, offsets).requires_grad
    loss = module(indices, offsets, weights.requires_grad_()).sum()
    assert_near(torch.autograd.grad(loss, weights, retain_graph=True)[0], of_weights)
    assert torch.equal(exact(table), before)
    loss.backward()
    assert_near(table, before - LR * of_table)


@pytest.mark.parametrize("recompute", [False, True])
def test_two_forwards_in_one_backward_both_see_the_old_rows(tensors, table, recompute):
    module, before = with_sgd(table), exact(table)
    batches = [Bags.random([table], weighted=True) for _ in range(2)]
    arguments = [bags.on(tensors) for bags in batches]
    loss = 0
    for indices, offsets, weights in arguments:
        inputs = indices, offsets, weights.requires_grad_()
        result = checkpoint(module, *inputs, use_reentrant=False) if recompute else module(*inputs)
        loss = loss + result.add_(1).sum()
    loss.backward()

    (first, of_first), (second, of_second) = (gradient_of_sum(before, bags) for bags in batches)
    assert_near(table, before - LR * (first + second))
    assert_near(arguments[0][2].grad, of_first)
    assert_near(arguments[1][2].grad, of_second)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda module, indices, offsets, weights: indices.zero_(), "inplace operation"),
        (lambda module, indices, offsets, weights: offsets.zero_(), "inplace operation"),
        (lambda module, indices, offsets, weights: weights.detach().zero_(), "inplace operation"),
        (lambda module, *bags: module.half(), "moved or replaced"),
        (lambda module, *bags: module(*bags).sum().backward(), "the tables have changed since"),
    ],
)
def test_backward_refuses_what_changed_since_forward(tensors, table, spoil, message):
    module = with_sgd(table)
    indices, offsets, weights = Bags.random([table], weighted=True).on(tensors)
    loss = module(indices, offsets, weights.requires_grad_()).sum()
    spoil(module, indices, offsets, weights)
    before = exact(module.tables[0])
    with pytest.raises(RuntimeError, match=message):
        loss.backward()
    assert torch.equal(exact(module.tables[0]), before)


def test_a_backward_pass_that_fails_later_updates_nothing(tensors, table):
    module, before = with_sgd(table), exact(table)
    earlier = tensors.random(1).requires_grad_().exp()
    loss = module(*Bags.random([table]).on(tensors)).sum() + earlier.sum()
    earlier.detach().zero_()
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()
    assert torch.equal(exact(table), before)


def test_rounding_repeats_for_a_seed_and_changes_with_the_step(tensors):
    arguments = torch.tensor([0], device=tensors.name), torch.tensor([0, 1], device=tensors.name)

    def train(seed):
        table = tensors.full((1, 256), 1.0)
        module = tw.EmbeddingTables([table], optimizer="sgd", lr=2**-12, seed=seed)
        steps = []
        for _ in range(2):
            table.fill_(1)
            module(*arguments).sum().backward()
            steps.append(table.tolist())
        return steps

    first, second = train(seed=0)
    assert train(seed=0) == [first, second]
    assert first != second
    assert train(seed=1)[0] not in (first, second)


def test_a_wrong_rate_leaves_the_old_one(table):
    module = with_sgd(table)
    for wrong in [torch.tensor(0.5), float("inf"), "0.5"]:
        with pytest.raises(tw.Error, match="lr must be a finite number"):
            module.lr = wrong
    assert module.lr == LR


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_every_checkpoint_recomputes_with_the_old_rows(tensors, table, is_reentrant):
    module, before, bags = with_sgd(table), exact(table), Bags.random([table])
    arguments = bags.on(tensors)
    pooled = exact(module(*arguments))
    x = tensors.random(*pooled.shape, dtype="f32").fill_(1).requires_grad_()

    def layer():
        return checkpoint(lambda x: module(*arguments) * x, x, use_reentrant=is_reentrant)

    (layer() + layer()).sum().backward()
    assert_near(x.grad, 2 * pooled)
    assert_near(table, before - 2 * LR * gradient_of_sum(before, bags)[0])


def test_what_no_update_could_take_is_refused_at_once(table):
    with pytest.raises(tw.Error, match=r"overlaps .* share a table through feature_table"):
        tw.EmbeddingTables([table, table], optimizer="sgd")
    for name in ("lr", "eps"):
        with pytest.raises(tw.Error, match=f"{name} must be a finite number"):
            tw.EmbeddingTables([table], optimizer="sgd", **{name: 1e39})
    with pytest.raises(tw.Error, match="feature_table must be a list"):
        tw.EmbeddingTables([table], feature_table=0)
