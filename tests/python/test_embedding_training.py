"""Tables get gradients, and `tw.optim` takes steps, as stock PyTorch does."""

import copy
import pickle
import weakref
from datetime import timedelta

import pytest
import torch
from torch import nn
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import tilewright as tw
from backends import exact
from bags import Bags, assert_near
from ranks import GROUPS, run_on_ranks
from stock_tables import STOCK_OPTIMIZERS, StockTables, assert_same_tables, optimizer_for

LR = 0.125
each_optimizer = pytest.mark.parametrize("name", STOCK_OPTIMIZERS)


class OneRow:
    """A table whose every lookup reads row 1, so that a step can be worked out by hand."""

    def __init__(self, device, is_fused=True, dtype=torch.float32, lr=1.0):
        self.table = torch.ones(3, 4, device=device, dtype=dtype, requires_grad=True)
        self.module = tw.EmbeddingTables([self.table])
        self.optimizer = optimizer_for(self.module, "SGD", lr, fused=is_fused)
        self.bags = torch.tensor([1], device=device), torch.tensor([0, 1], device=device)

    def __call__(self):
        return self.module(*self.bags)

    def change(self):
        assert (self.table[::2] == 1).all()
        (value,) = self.table[1].unique().tolist()
        return value - 1

    def step(self):
        self.optimizer.step()
        return self.change()


@pytest.fixture(params=[True, False], ids=["fused", "sparse"])
def row(request, tensors):
    return OneRow(tensors.name, request.param)


@pytest.fixture
def table(tensors):
    return tensors.random(5, 8, dtype="f32").requires_grad_()


@pytest.mark.parametrize("padding_idx", [None, 2])
@pytest.mark.parametrize("pooling", ["sum", "mean", "none"])
@pytest.mark.parametrize("features", [[0], [1, 0, 1]])
def test_a_table_gets_stocks_sparse_gradient(tensors, features, pooling, padding_idx):
    dims = [6, 6] if pooling == "none" else [3, 40]
    tables = [tensors.random(30, dim, dtype="f32").requires_grad_() for dim in dims]
    options = {"feature_table": features, "pooling": pooling, "padding_idx": padding_idx}
    stock, module = StockTables(tables, **options), tw.EmbeddingTables(tables, **options)
    bags = Bags.random(tables, features, samples=20).on(tensors)
    for each in (module, stock):
        each(*bags).sin().sum().backward()
    for number in features:
        assert tables[number].grad.is_sparse
        expected = stock.tables[number].grad.coalesce()
        torch.testing.assert_close(tables[number].grad.coalesce(), expected)


@pytest.mark.parametrize(
    ("options", "indices", "offsets", "rows"),
    [
        ({"include_last_offset": False}, [1, 2, 0], [0, 1], [[1], [0, 2]]),
        ({"padded": True}, [1, 2, 9, 0], [0, 1, 2], [[1], [2]]),
        ({"skip_bad_indices": True}, [-1, 2, 9, 1], [0, 2, 4], [[2], [1]]),
        ({"padding_idx": [0, None]}, [[0, 1], [0, 2]], None, [[1], [0, 2]]),
    ],
)
@pytest.mark.parametrize("is_fused", [False, True])
def test_only_the_rows_that_count_train(tensors, options, indices, offsets, rows, is_fused):
    tables = [tensors.full((3, 2), 0.0, "f32").requires_grad_() for _ in range(2)]
    module = tw.EmbeddingTables(tables, **options)
    optimizer = optimizer_for(module, "SGD", fused=is_fused)
    bags = (each and torch.tensor(each, device=tensors.name) for each in (indices, offsets))
    module(*bags).sum().backward()
    optimizer.step()
    for table, expected in zip(tables, rows, strict=True):
        assert table.grad.to_sparse().coalesce().indices().tolist() == [expected]
        assert table.tolist() == [[-LR * (row in expected)] * 2 for row in range(3)]


@pytest.mark.parametrize("name", ["SGD", "RowwiseAdagrad"])
@pytest.mark.parametrize(("dtype", "pooling"), [("f32", "mean"), ("f16", "none"), ("bf16", "sum")])
def test_weighted_steps_match_float64(tensors, name, dtype, pooling):
    dims = [12, 12] if pooling == "none" else [3, 136]
    tables = [tensors.random(9, dim, dtype=dtype).requires_grad_() for dim in dims]
    module = tw.EmbeddingTables(tables, feature_table=[1, 0, 1], pooling=pooling)
    optimizer, moments = optimizer_for(module, name), [0, 0]
    for _ in range(2):
        bags = Bags.random(tables, [1, 0, 1], weighted=True)
        indices, offsets, weights = bags.on(tensors)
        result = module(indices, offsets, weights.requires_grad_())
        before, gradient = [exact(table) for table in tables], torch.randn_like(result)
        optimizer.zero_grad()
        result.backward(gradient)
        optimizer.step()

        of_tables, of_weights = bags.gradients(before, gradient, pooling)
        assert_near(weights.grad, of_weights)
        for i, step in enumerate(of_tables):
            moments[i] += step.square().mean(1, keepdim=True)
            rate = LR if name == "SGD" else LR / (moments[i].sqrt() + 0.125)
            assert_near(tables[i], before[i] - rate * step, roundings=1)


def test_weights_get_a_gradient_from_quantised_tables_beside_trained_ones(tensors):
    values = tensors.put(torch.tensor([[0.0] * 4 + [255] * 4, [255] + [0] * 7]), "f32")
    tables = [values, tensors.random(2, 3, dtype="f32").requires_grad_()]
    module = tw.EmbeddingTables([tw.embedding.quantize(values, "torch_int8"), tables[1]])
    optimizer, bags = tw.optim.SGD(module, LR), Bags.random(tables, weighted=True)
    (_, of_table), of_weights = bags.gradients(tables, torch.ones(6, 11))
    indices, offsets, weights = bags.on(tensors)
    module(indices, offsets, weights.requires_grad_()).sum().backward()
    assert_near(weights.grad, of_weights)
    assert_near(tables[1].grad.norm(), of_table.norm(), roundings=4)
    expected = exact(tables[1]) - LR * of_table
    optimizer.step()
    assert_near(tables[1], expected)


@pytest.mark.parametrize("unscales", [False, True])
def test_a_scaler_unscales_and_skips(tensors, row, unscales):
    row.optimizer.param_groups[0]["lr"] = 0.00125
    scaler = torch.amp.GradScaler(tensors.name)
    for factor, scale in [(1, 2**16), (torch.inf, 2**15), (torch.nan, 2**14)]:
        row.optimizer.zero_grad()
        scaler.scale(row().sum() * factor).backward()
        if unscales:
            scaler.unscale_(row.optimizer)
        scaler.step(row.optimizer)
        scaler.update()
        assert (row.change(), scaler.get_scale()) == (pytest.approx(-0.00125, rel=1e-4), scale)


@pytest.mark.parametrize("name", ["RowwiseAdagrad", "Adam"])
def test_a_scaler_reaches_neither_the_moments_nor_the_count(tensors, name):
    row, scaler = OneRow(tensors.name), torch.amp.GradScaler(tensors.name, 1024)
    row.optimizer = getattr(tw.optim, name)(row.module, 0.25)
    for factor, change, count in [(torch.nan, 0, 0), (3, -0.25, 1)]:
        row.optimizer.zero_grad()
        scaler.scale(row().sum() * factor).backward()
        scaler.step(row.optimizer)
        scaler.update()
        state = row.optimizer.state[row.table]
        assert (row.change(), state["step"].item()) == (pytest.approx(change), count)
    squares = state["moments"] if name == "RowwiseAdagrad" else state["exp_avg_sq"][:, 0] * 1000
    assert squares.tolist() == pytest.approx([0, 9, 0], rel=1e-4)


def test_a_scaler_trains_sixteen_bit_tables_and_results(tensors):
    for dtype in (torch.float16, torch.bfloat16):
        row, scaler = OneRow(tensors.name, dtype=dtype), torch.amp.GradScaler(tensors.name, 1024)
        scaler.scale(row().float().sum() / 4).backward()
        scaler.step(row.optimizer)
        assert row.change() == -0.25

    row, scaler = OneRow(tensors.name), torch.amp.GradScaler(tensors.name, 2.0**30)
    module = tw.EmbeddingTables([row.table], out_dtype="f16")
    optimizer = tw.optim.SGD(module, 2.0**29)
    scaler.scale(module(*row.bags).float().sum() * 2.0**-30).backward()
    scaler.unscale_(optimizer)  # In float16 this would leave zeros.
    scaler.step(optimizer)
    assert row.change() == -0.5


def test_a_scaler_ignores_a_nan_that_reaches_no_row(tensors, row):
    scaler = torch.amp.GradScaler(tensors.name)
    pooled = row.module(row.bags[0], tensors.move(torch.tensor([0, 1, 1])))
    scaler.scale((pooled / tensors.move(torch.tensor([[1], [0]])))[0].sum()).backward()
    scaler.step(row.optimizer)
    assert row.change() == -1


def test_one_step_applies_the_sum(tensors):
    row = OneRow(tensors.name)
    row.optimizer = tw.optim.RowwiseAdagrad(row.module, 0.5)
    (row().sum() - row().sum()).backward()
    assert row.step() == 0
    for factor in (3, 1):
        (row().sum() * factor).backward()
    assert row.step() == -0.5
    assert row.optimizer.state[row.table]["moments"].tolist() == [0, 16, 0]


@pytest.mark.parametrize("set_to_none", [False, True])
@pytest.mark.parametrize("through", ["optimizer", "parent"])
def test_zero_grad_drops_the_gradient(row, through, set_to_none):
    row().sum().backward()
    (row.optimizer if through == "optimizer" else nn.Sequential(row.module)).zero_grad(set_to_none)
    assert row.step() == 0
    row().sum().backward()
    assert row.step() == -1


def test_a_frozen_table_stays(row):
    row.module.requires_grad_(False)
    assert not row().requires_grad
    assert row.step() == 0
    row.module.requires_grad_()
    row().sum().backward()
    assert row.step() == -1


def test_plain_tensors_train_once_they_require_a_gradient(tensors):
    table = tensors.full((2, 2), 1.0, "f32")
    module = tw.EmbeddingTables([table])
    with pytest.raises(tw.Error, match="no table requires a gradient"):
        tw.optim.SGD(module, 1)
    optimizer = tw.optim.SGD(module.requires_grad_(), 1)
    module(tensors.move(torch.tensor([[1]]))).sum().backward()
    optimizer.step()
    assert table.tolist() == [[1, 1], [0, 0]]
    assert [*module.parameters()] == [table]


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_table_that_is_thawed_by_itself_becomes_a_parameter(tensors, is_moved):
    module = tw.EmbeddingTables([tensors.full((2, 2), 1.0, "f32") for _ in range(2)])
    module.table_0.requires_grad_()
    optimizer = tw.optim.SGD(module, 1)
    assert [name for name, _ in module.named_parameters()] == ["table_0"]
    module.table_1.requires_grad_()
    if is_moved:
        module.half()
    for _ in range(2):
        module(tensors.move(torch.tensor([[1], [0]]))).sum().backward()
        optimizer.step()
        module.zero_grad()
    assert [table[:, 0].tolist() for table in module.tables] == [[1, -1], [-1, 1]]


def test_autograd_grad_returns_the_gradient_and_records_nothing(row):
    (gradient,) = torch.autograd.grad(row().sum() * 2, row.table)
    assert gradient.to_dense()[:, 0].tolist() == [0, 2, 0]
    assert (gradient + gradient).mul_(2).to_dense()[:, 0].tolist() == [0, 8, 0]
    assert row.step() == 0
    row().sum().backward(inputs=row.module.tables)
    assert row.step() == -1
    assert gradient.to_dense()[:, 0].tolist() == [0, 2, 0]


@pytest.mark.parametrize("inner", [False, True])
def test_nested_checkpoints_read_the_rows_that_forward_did(tensors, row, inner):
    x = tensors.full((1, 4), 1.0, "f32").requires_grad_()

    def layer(x):
        return checkpoint(lambda x: row() * x, x, use_reentrant=inner)

    sum(checkpoint(layer, x, use_reentrant=True) for _ in range(2)).sum().backward()
    assert x.grad.tolist() == [[2] * 4]
    assert row.step() == -2


def test_later_writes_do_not_reach_the_gradient(tensors, row):
    gradient, weights = tensors.full((1, 4), 3.0, "f32"), tensors.full((1,), 1.0, "f32")
    other = torch.zeros_like(gradient, requires_grad=True) * 1
    other.register_hook(lambda shared: shared.mul_(0.1))
    (other + row.module(*row.bags, weights)).backward(gradient)
    for array in (*row.bags, weights, gradient):
        array.zero_()
    assert row.step() == -3


def zeros(like, *shape):
    return like.new_zeros(shape, dtype=torch.int64)


class WrapsGradient(torch.autograd.Function):
    """As PyTorch's functional collectives do."""

    @staticmethod
    def forward(ctx, values):
        return values.clone()

    @staticmethod
    def backward(ctx, gradient):
        return AsyncCollectiveTensor(gradient)


@pytest.mark.parametrize(
    ("loss", "change"),
    [
        (lambda pooled: torch.sgn(pooled).sum(), 0),
        (lambda pooled: pooled.sum(), -1),
        (lambda pooled: torch._neg_view(pooled).sum(), 1),
        (lambda pooled: torch.complex(pooled * 0, pooled).conj().imag.sum(), 1),
        (lambda pooled: (pooled.T.contiguous() * 2).sum(), -2),
        (lambda pooled: pooled.mul_(3).sum(), -3),
        (lambda pooled: (pooled.sum(0) * 2).sum(), -2),
        (lambda pooled: nn.functional.embedding(zeros(pooled, 2), pooled, sparse=True).sum(), -2),
        (lambda pooled: pooled.gather(0, zeros(pooled, 3, 4), sparse_grad=True).sum(), -3),
        (lambda pooled: WrapsGradient.apply(pooled).sum(), -1),
    ],
)
def test_any_gradient_that_autograd_may_pass(tensors, row, loss, change):
    weights = tensors.full((1,), 1.0, "f32").requires_grad_()
    loss(row.module(*row.bags, weights)).backward()
    assert (row.step(), weights.grad.item()) == (change, -4 * change)


@pytest.mark.filterwarnings("ignore:Using backward")
def test_a_backward_pass_that_makes_a_graph(row):
    for _ in range(2):
        row().square().sum().backward(create_graph=True)
    assert row.step() == -4
    row.optimizer.zero_grad(set_to_none=False)
    assert row.step() == -4


def test_hooks_on_a_table_see_and_change_its_gradient(row):
    seen = []
    row.table.register_hook(seen.append)
    row().sum().backward()
    row.table.register_hook(lambda gradient: gradient * 2)
    row().sum().backward()
    assert row.step() == -3
    assert [gradient.to_dense()[1, 0] for gradient in seen] == [1, 1]


def test_a_gradient_that_a_hook_kept_is_apart_from_grad(row):
    kept = []
    row.table.register_hook(kept.append)
    for _ in range(2):
        row().sum().backward()
    kept[0].mul_(5)
    row.table.grad.mul_(0.25)
    assert [gradient.to_dense()[1, 0] for gradient in kept] == [5, 1]
    assert row.step() == -0.5


@pytest.mark.parametrize(
    ("edit", "change"),
    [
        (lambda table: table.grad.data.mul_(0.5), -1),
        (lambda table: table.grad.clone().mul_(0.5), -2),
        (lambda table: table.grad.add_(table.grad), -4),
        (lambda table: table.grad[1].fill_(5), -5),
        (lambda table: nn.utils.clip_grad_value_(table, 0.25), -0.25),
        (lambda table: nn.utils.clip_grad_norm_(table, 2), -1),
        (lambda table: nn.utils.clip_grad_norm_(table, 2, foreach=False), -1),
        (lambda table: nn.utils.clip_grad_norm_(table, 2, norm_type=1), -0.5),
        (lambda table: nn.utils.clip_grad_norm_(table, 0.5, norm_type="inf"), -0.5),
        (lambda table: setattr(table, "grad", pickle.loads(pickle.dumps(table.grad))), -2),
        (lambda table: setattr(table, "grad", copy.deepcopy(table.grad)), -2),
    ],
)
def test_the_gradient_is_a_tensor_like_any_other(tensors, edit, change):
    row = OneRow(tensors.name)
    for _ in range(2):
        row().sum().backward()
    assert (row.table.grad.abs().max(), row.table.grad.norm()) == (2, 4)
    assert row.table.grad.tolist()[1] == row.table.grad.cpu().numpy()[1].tolist() == [2] * 4
    edit(row.table)
    assert row.step() == pytest.approx(change, rel=1e-5)


def test_clipping_covers_tables_and_dense_parameters(tensors):
    row, dense = OneRow(tensors.name), tensors.full((1,), 0.0, "f32").requires_grad_()
    (row().sum() * 2 + dense.sum() * 3).backward()
    assert nn.utils.clip_grad_norm_([dense, row.table], 2.5) == 5
    assert (row.step(), dense.grad.item()) == pytest.approx((-1, 1.5))


@each_optimizer
def test_a_table_that_is_also_used_elsewhere_takes_one_step(tensors, table, name):
    stock = StockTables([table], feature_table=[0, 0])
    module, other = tw.EmbeddingTables([table, table]), tw.EmbeddingTables([table])
    optimizers = [optimizer_for(each, name) for each in (module, stock)]
    bags = Bags.random([table], [0, 0]).on(tensors)
    (module(*bags).sin().sum() + other(*bags).sum()).backward()
    (stock(*bags).sin().sum() + stock(*bags).sum()).backward()
    if name != "Adam":
        for each in (table, stock.tables[0]):
            each.square().sum().backward()
    for optimizer in optimizers:
        optimizer.step()
    torch.testing.assert_close(table, stock.tables[0])


def test_the_gradient_holds_no_row_for_each_index_and_is_freed_at_once(tensors, table):
    module = tw.EmbeddingTables([table])
    optimizer = tw.optim.SGD(module, LR)
    module(tensors.move(torch.randint(5, (2, 100)))).sum().backward()
    (batch,) = table.grad.terms.batches
    assert sum(array.numel() for array in batch.arrays if array is not None) == 200 + 2 * 8
    batch = weakref.ref(batch)
    optimizer.zero_grad(set_to_none=False)
    assert batch() is None


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda row, weights: row.bags[0].zero_(), "inplace operation"),
        (lambda row, weights: row.bags[1].zero_(), "inplace operation"),
        (lambda row, weights: weights.detach().zero_(), "inplace operation"),
        (lambda row, weights: row.module.half(), "the tables have changed since"),
        (lambda row, _: (row().sum().backward(), row.step()), "the tables have changed since"),
    ],
)
def test_backward_refuses_what_changed_since_forward(tensors, row, spoil, message):
    weights = tensors.full((1,), 1.0, "f32").requires_grad_()
    loss = row.module(*row.bags, weights).sum()
    spoil(row, weights)
    with pytest.raises(RuntimeError, match=message):
        loss.backward()


def test_rounding_repeats_for_a_seed_and_changes_with_the_step(tensors):
    def train(seed):
        table = tensors.full((1, 256), 1.0).requires_grad_()
        module = tw.EmbeddingTables([table])
        optimizer, steps = tw.optim.SGD(module, 2**-12, seed=seed), []
        module(tensors.move(torch.tensor([[0]]))).sum().backward()
        for _ in range(2):
            table.detach().fill_(1)
            optimizer.step()
            steps.append(table.tolist())
        return steps

    first, second = train(seed=0)
    assert train(seed=0) == [first, second]
    assert first != second
    assert train(seed=1)[0] not in (first, second)


def test_a_scheduler_a_tensor_rate_and_a_closure(tensors):
    row = OneRow(tensors.name, lr=torch.tensor(1.0, dtype=torch.float64, device=tensors.name))
    scheduler = torch.optim.lr_scheduler.StepLR(row.optimizer, 1, 0.5)

    def closure():
        row.optimizer.zero_grad()
        row().sum().backward()
        return "the loss"

    for change in (-1, -1.5, -1.75):
        assert (row.optimizer.step(closure), row.change()) == ("the loss", change)
        scheduler.step()


def test_a_step_that_is_refused_changes_no_table(tensors):
    tables = [tensors.full((2, 2), 1.0, "f32").requires_grad_() for _ in range(2)]
    module = tw.EmbeddingTables(tables)
    optimizer = tw.optim.RowwiseAdagrad(module, 1)
    (module(tensors.move(torch.tensor([[0], [1]]))).sum() + tables[0].sum()).backward()
    optimizer.state[tables[1]]["moments"] = tensors.random(2)
    with pytest.raises(tw.Error, match="moments must be contiguous float32"):
        optimizer.step()
    assert all((table == 1).all() for table in tables)


def test_wrong_arguments_are_refused(table):
    module = tw.EmbeddingTables([table])
    for options, message in [
        ({"embed": module.parameters()}, "embed must be an EmbeddingTables"),
        ({"lr": -1}, "lr must be a finite number"),
        ({"lr": 1e39}, "lr must be a finite number"),
        ({"lr": torch.ones(2)}, "lr must be a finite number"),
        ({"eps": float("nan")}, "eps must be a finite number"),
        ({"betas": (0.9, 1)}, "betas must be two numbers"),
        ({"seed": 0.5}, "seed must be an integer"),
    ]:
        with pytest.raises(tw.Error, match=message):
            tw.optim.Adam(**{"embed": module, "lr": 1} | options)
    with pytest.raises(tw.Error, match="one module's tables"):
        tw.optim.SGD(module, 1).add_param_group({"params": [nn.Parameter(torch.ones(1))]})
    with pytest.raises(tw.Error, match=r"tables\[0\] was computed from a tensor that requires"):
        tw.EmbeddingTables([table * 2])


@pytest.mark.parametrize("make", [tw.EmbeddingTables, tw.embedding.ShardedTables])
@pytest.mark.parametrize("option", ["optimizer", "lr", "eps", "seed"])
def test_a_removed_argument_gives_the_upgrade_step(make, option):
    with pytest.raises(TypeError, match=rf"takes no {option}=: .*tw\.optim\.SGD.*step\(\)"):
        make([torch.ones(2, 2)], **{option: None})


def test_the_removed_rate_cannot_be_set(backend):
    with pytest.raises(AttributeError, match="param_groups"):
        tw.EmbeddingTables([backend.random(2, 2)]).lr = 0.5


def train_replicas(device):
    rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    for name, is_fused, as_view in [
        ("SGD", False, False),
        ("Adam", True, False),
        ("Adam" if device == "cpu" else "SGD", False, True),  # With NCCL, `.grad` is dense.
        ("SGD", True, True),
    ]:
        tables = [torch.randn(30, dim, device=device) for dim in (3, 8)]
        stock = StockTables(tables).requires_grad_()
        module = tw.EmbeddingTables([table + rank for table in tables]).requires_grad_()
        replica = DistributedDataParallel(module, gradient_as_bucket_view=as_view)
        optimizers = optimizer_for(module, name, fused=is_fused), optimizer_for(stock, name)
        for set_to_none in (True, False, True):
            batches = [Bags.random(tables) for _ in range(ranks)]
            batches = [(bags.indices.to(device), bags.offsets.to(device)) for bags in batches]
            with replica.no_sync():
                replica(*batches[rank]).sin().sum().backward()
            replica(*batches[rank]).sin().sum().backward()
            (sum(stock(*bags).sin().sum() for bags in batches) * 2 / ranks).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad(set_to_none)
            assert_same_tables(module, stock)

    twin = copy.deepcopy(replica)
    for each in (twin, replica):
        each(*batches[rank]).sum().backward()
    torch.testing.assert_close(twin.module.table_1.grad.to_dense(), module.table_1.grad.to_dense())

    row = OneRow(device)
    (row().sum() * (rank + 1)).backward()
    torch.distributed.all_reduce(row.table.grad)
    assert row.step() == -sum(range(ranks + 1))


@pytest.mark.parametrize(("device", "ranks"), GROUPS)
def test_distributed_data_parallel_averages_the_gradients(device, ranks):
    run_on_ranks(train_replicas, device, device=device, ranks=ranks)


def wrap_unequal_tables():
    rank = torch.distributed.get_rank()
    table = torch.full((3 + rank, 2), float(rank), requires_grad=True)
    torch.distributed.barrier()
    # Rank 0 has the shape that counts, and so only waits in vain for its peer.
    group = torch.distributed.new_group(timeout=timedelta(seconds=3))
    with pytest.raises(RuntimeError, match="appears not to match sizes" if rank else None):
        DistributedDataParallel(tw.EmbeddingTables([table]), process_group=group)
    assert (table == rank).all()


def test_distributed_data_parallel_overwrites_no_table_with_another():
    run_on_ranks(wrap_unequal_tables)


@pytest.mark.parametrize(
    "quarter",
    [
        lambda gradient: setattr(gradient, "data", gradient.data / 4),
        lambda gradient: setattr(gradient, "data", gradient.data.clamp(max=0.25)),
        lambda gradient: gradient.data.div_(4),
        lambda gradient: gradient.numpy().__imul__(0.25),
    ],
)
def test_a_write_around_autograd_reaches_the_step(quarter):
    row = OneRow("cpu")
    row().sum().backward()
    quarter(row.table.grad)
    assert row.step() == -0.25


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_scaler_leaves_the_gradient_unscaled(tensors, dtype):
    row, scaler = OneRow(tensors.name, dtype=dtype), torch.GradScaler(tensors.name, init_scale=64)
    scaler.scale(row().sum()).backward()
    scaler.step(row.optimizer)
    assert (row.change(), row.table.grad.to_dense()[1].tolist()) == (-1, [1] * 4)


@pytest.mark.parametrize("option", ["weight_decay", "momentum", "maximize"])
def test_an_option_of_other_optimizers_is_not_ignored(option):
    row = OneRow("cpu")
    row.optimizer.param_groups[0][option] = 1
    row().sum().backward()
    with pytest.raises(tw.Error, match=f"no {option}"):
        row.step()
    assert row.change() == 0


def test_a_parent_finds_a_table_that_was_thawed_by_hand():
    model = nn.Sequential(tw.EmbeddingTables([torch.ones(3, 4), torch.ones(2, 4)]))
    table = model[0].tables[1].requires_grad_()
    assert [id(each) for each in model.parameters()] == [id(table)]


def test_a_parametrized_table_is_refused_by_name():
    row = OneRow("cpu", is_fused=False)
    nn.utils.parametrize.register_parametrization(row.module, "table_0", nn.Identity())
    with pytest.raises(tw.Error, match=r"table_0.*parametrized"):
        row()
