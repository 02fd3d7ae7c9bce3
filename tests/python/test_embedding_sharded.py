"""Tables on several ranks behave as one module that is given every rank's samples."""

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import tilewright as tw
from backends import Backend, exact
from bags import Bags, assert_near, assert_pooled
from ranks import GROUPS, run_on_ranks
from stock_tables import assert_same_tables, optimizer_for

FEATURE_TABLE = [2, 0, 1, 2, 0]
on_each_group = pytest.mark.parametrize(("device", "ranks"), GROUPS)


def share_of(tables, owners):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    return [t if owner % ranks == rank else None for t, owner in zip(tables, owners, strict=True)]


def pieces_of(bags):
    """How many indices each feature has, and each of its bags."""
    lengths = bags.offsets.diff().view(len(bags.feature_table), -1)
    return lengths.sum(1).tolist(), lengths


def joined(batches):
    """One batch of all the samples, and for each of its indices the batch that it came from."""
    counts, lengths = zip(*map(pieces_of, batches), strict=True)

    def interleaved(vectors):
        split = [vector.split(sizes) for vector, sizes in zip(vectors, counts, strict=True)]
        return torch.cat([piece for pieces in zip(*split, strict=True) for piece in pieces])

    offsets = torch.nn.functional.pad(torch.cat(lengths, 1).flatten().cumsum(0), (1, 0))
    indices = interleaved([bags.indices for bags in batches])
    weights = interleaved([bags.weights for bags in batches])
    sources = interleaved([torch.full_like(bags.indices, i) for i, bags in enumerate(batches)])
    return Bags(FEATURE_TABLE, indices, offsets, weights), sources


def train_beside_the_whole_set(device, owners, samples, dtype, name, **options):
    backend, rank = Backend(device), dist.get_rank()
    samples = samples[: dist.get_world_size()]
    is_pooled = options["pooling"] != "none"
    tables = [backend.random(9, dim, dtype=dtype) for dim in ([3, 40, 8] if is_pooled else [8] * 3)]
    options |= {"feature_table": FEATURE_TABLE}
    whole = tw.EmbeddingTables([table.clone() for table in tables], **options)
    sharded = tw.embedding.ShardedTables(share_of(tables, owners), **options)
    optimizers = [optimizer_for(each.requires_grad_(), name) for each in (whole, sharded) if name]
    assert sharded.output_dim == whole.output_dim

    for _ in range(2):
        batches = [Bags.random(tables, FEATURE_TABLE, samples=n, weighted=True) for n in samples]
        everyones, sources = joined(batches)
        *bags, weights = everyones.on(backend)
        expected = whole(*bags, weights.requires_grad_())
        gradient = backend.random(*expected.shape, dtype=dtype)
        expected.backward(gradient)

        *bags, own_weights = batches[rank].on(backend)
        result = sharded(*bags, own_weights.requires_grad_())
        own = slice(sum(samples[:rank]), sum(samples[: rank + 1])) if is_pooled else sources == rank
        result.backward(gradient[own])
        assert torch.equal(result, expected[own])
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        assert_near(own_weights.grad, exact(weights.grad[sources == rank]))
        for table, reference in zip(sharded.tables, whole.tables, strict=True):
            if table is not None:
                assert_near(table, exact(reference), roundings=1)
        whole.load_state_dict(merged_state(sharded))  # They may have rounded differently.


def merged_state(module):
    states = [None] * dist.get_world_size()
    dist.all_gather_object(states, {key: value.cpu() for key, value in module.state_dict().items()})
    return {key: value for state in states for key, value in state.items()}


def train_in_every_arrangement(device):
    for owners, samples, dtype, pooling, name in [
        ([0, 1, 0], [4, 4], "f32", "sum", "SGD"),
        ([1, 1, 0], [5, 2], "bf16", "mean", "RowwiseAdagrad"),
        ([1, 0, 0], [3, 0], "f16", "none", "SGD"),
        ([0, 1, 1], [2, 6], "f32", "none", "Adam"),
        ([1, 1, 1], [3, 4], "f32", "sum", "SGD"),
        ([0, 0, 0], [3, 4], "f32", "none", None),
        ([0, 1, 0], [0, 0], "f32", "mean", "SGD"),
    ]:
        train_beside_the_whole_set(device, owners, samples, dtype, name, pooling=pooling)
    for is_fused in (False, True):
        for owners in ([0, 1, 0], [1, 1, 1]):
            scale_clip_and_freeze(device, owners, is_fused)


def scale_clip_and_freeze(device, owners, is_fused):
    """The last rank's samples overflow in table 2 alone, and only a table's own rank freezes it."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    tables = [torch.randn(9, 4, device=device).requires_grad_() for _ in owners]
    options = {"pooling": "max", "padding_idx": [None, 8, -2]}
    whole = tw.EmbeddingTables([t.detach().clone() for t in tables], **options).requires_grad_()
    sharded = tw.embedding.ShardedTables(share_of(tables, owners), **options)
    sides = [
        (each, optimizer_for(each, "SGD", fused=is_fused), torch.amp.GradScaler(device))
        for each in (whole, sharded)
    ]
    for step, factor in enumerate([1, torch.inf, 1, 1]):
        indices, factors = torch.randint(9, (3, ranks, 2, 4)).to(device), torch.ones(ranks, 2, 12)
        factors[-1, :, 8:] = factor
        norms = []
        for (module, optimizer, scaler), own in zip(sides, [slice(None), rank], strict=True):
            if module.tables[0] is not None:
                module.tables[0].requires_grad_(step != 2)
            optimizer.zero_grad()
            pooled = module(indices[:, own].reshape(-1, 4))
            loss = (pooled.sin() * factors[own].view(-1, 12).to(device)).sum()
            scaler.scale(loss + torch.sgn(module(indices[:, 0, 0])).sum()).backward()
            if is_fused and factor == 1:
                scaler.unscale_(optimizer)
                norms.append(torch.nn.utils.clip_grad_norm_(module.parameters(), 1))
            scaler.step(optimizer)
            scaler.update()
            assert scaler.get_scale() == (2**15 if step else 2**16)
        torch.testing.assert_close(norms[:1], norms[1:])
        assert_same_tables(sharded, whole)


@on_each_group
def test_training_matches_the_unsharded_module(device, ranks):
    run_on_ranks(train_in_every_arrangement, device, device=device, ranks=ranks)


def look_up(device):
    backend = Backend(device)
    tables = [backend.random(9, 8), backend.random(7, 8, dtype="f32"), backend.random(5, 8)]
    tables[2] = tw.embedding.quantize(tables[2], "fbgemm_int4")
    indices = backend.move(torch.tensor([99, 1, 2, 3, 4, 99], dtype=torch.int32))
    offsets = backend.move(torch.tensor([1, 2, 2, 5], dtype=torch.int32))
    for pooling in ["sum", "none"]:
        whole = tw.EmbeddingTables(tables, pooling=pooling, padded=True)
        sharded = tw.embedding.ShardedTables(
            share_of(tables, [0, 1, 1]), pooling=pooling, padded=True
        )
        with torch.inference_mode():
            # Without the spare indices a GPU may choose a kernel that adds in another order.
            assert_near(sharded(indices, offsets), exact(whole(indices, offsets)))
        sharded.check()
    compiled = torch.compile(lambda *bags: sharded(*bags) * 2, backend="eager")
    assert torch.equal(compiled(indices, offsets), whole(indices, offsets) * 2)

    options = {"include_last_offset": False, "skip_bad_indices": True}
    whole = tw.EmbeddingTables(tables, **options)
    sharded = tw.embedding.ShardedTables(share_of(tables, [0, 1, 1]), **options)
    starts = offsets[:-1] - 1
    assert_near(sharded(indices, starts), exact(whole(indices, starts)))

    table, x = backend.random(9, 8, dtype="f32").requires_grad_(), torch.ones(8, device=device)
    sharded = tw.embedding.ShardedTables(share_of([table], [0]))
    loss = (sharded(indices[None, 1:3]) @ x.requires_grad_()).sum()
    (gradient,) = torch.autograd.grad(loss, sharded.table_0, create_graph=True)
    with pytest.raises(tw.Error, match="no second derivative"):
        torch.autograd.grad(loss + gradient.sum(), x)

    # Only its own rank thaws a table that was given as a plain tensor.
    own = share_of([torch.ones(3, 4, device=device)], [0])
    sharded = tw.embedding.ShardedTables(own)
    if own[0] is not None:
        own[0].requires_grad_()
    sharded(indices[None, 1:3]).sum().backward()
    assert [name for name, _ in sharded.named_parameters()] == ["table_0"]

    # In a group of its own, a rank holds every table.
    alone, _ = dist.new_subgroups(1)
    bags = Bags.random(tables[:2])
    result = tw.embedding.ShardedTables(tables[:2], group=alone)(*bags.on(backend))
    assert_pooled(result, tables[:2], bags)


@on_each_group
def test_mixed_tables_spare_indices_compiled_callers_and_subgroups(device, ranks):
    run_on_ranks(look_up, device, device=device, ranks=ranks)


def store_and_reshard(device):
    backend = Backend(device)

    def make(owners, on=device):
        tables = share_of([backend.random(9, dim).to(on) for dim in (3, 8, 5)], owners)
        return tw.embedding.ShardedTables(tables).requires_grad_()

    module, bags = make([0, 1, 0]), Bags.random([range(9)] * 3).on(backend)
    held = [i for i, table in enumerate(module.tables) if table is not None]
    moments = {f"moments_{i}": torch.full((9,), float(i)) for i in range(3)}
    module.load_state_dict(merged_state(module) | moments)
    optimizer = tw.optim.RowwiseAdagrad(module, 0.1)
    states = optimizer.state_dict()["state"]
    assert {i: state["moments"][0] for i, state in states.items()} == {i: i for i in held}
    module(*bags).sum().backward()
    optimizer.step()
    names = {f"table_{i}" for i in held}
    assert module.state_dict().keys() == {*names, "_extra_state"}

    twin, resharded = make([0, 1, 0], "meta"), make([1, 0, 0])
    twin.load_state_dict(module.state_dict(), assign=True)
    resharded.load_state_dict(merged_state(module))
    assert torch.equal(twin(*bags), module(*bags))
    assert torch.equal(resharded(*bags), module(*bags))

    everyones = [None] * dist.get_world_size()
    dist.all_gather_object(everyones, states)
    merged = {number: state for theirs in everyones for number, state in theirs.items()}
    resumed = tw.optim.RowwiseAdagrad(resharded, 0.1)
    resumed.load_state_dict(optimizer.state_dict() | {"state": merged})
    for each, its_optimizer in [(module, optimizer), (resharded, resumed)]:
        each.zero_grad()
        each(*bags).sum().backward()
        its_optimizer.step()
    torch.testing.assert_close(merged_state(resharded), merged_state(module))


@on_each_group
def test_a_state_holds_the_ranks_own_tables_and_a_whole_one_reshards(device, ranks):
    run_on_ranks(store_and_reshard, device, device=device, ranks=ranks)


def err_on_rank_1():
    errs, table = dist.get_rank() == 1, torch.ones(4, 8)
    tables = share_of([table, table], [0, 1])
    for wrong, message in [
        ({"tables": [None, table, None]}, "length of tables: 2 on rank 0, but 3 on rank 1"),
        ({"tables": [table, table]}, r"tables\[0\] is on ranks \[0, 1\]"),
        ({"tables": [None, None]}, r"tables\[1\] is on no rank"),
        ({"tables": table}, "on rank 1: tables must be a list"),
        ({"tables": [None, table.numpy()]}, r"on rank 1: tables\[1\] must be a PyTorch tensor"),
        ({"tables": [None, table.T]}, r"on rank 1: tables\[1\] has strides"),
        ({"tables": [None, table.to("meta")]}, "one kind of device"),
        ({"feature_table": [0, 2]}, r"on rank 1: feature_table\[1\] is 2"),
        ({"feature_table": [1, 0]}, "differ in feature_table"),
        ({"pooling": "mean"}, "differ in pooling: 'sum' on rank 0, but 'mean' on rank 1"),
        ({"padding_idx": 1}, "differ in padding"),
        ({"padding_idx": 4}, "on rank 1: padding_idx is 4"),
        ({"mode": "sum"}, "on rank 1: .*unexpected keyword"),
    ]:
        with pytest.raises(tw.Error, match=message):
            tw.embedding.ShardedTables(**{"tables": tables} | (wrong if errs else {}))

    module = tw.embedding.ShardedTables(tables)
    good = {"indices": torch.arange(2), "offsets": torch.arange(3), "weights": torch.ones(2)}
    for wrong, message in [
        ({"indices": [0, 1]}, "on rank 1: indices must be a PyTorch tensor, not list"),
        ({"indices": torch.ones(2)}, "on rank 1: indices is torch.float32"),
        ({"indices": torch.arange(2).int()}, "differ in the type of indices"),
        ({"offsets": torch.arange(2)}, "on rank 1: there are 1 bags"),
        ({"offsets": torch.tensor([1, 1, 2])}, "on rank 1: the first offset is 1"),
        ({"offsets": torch.tensor([0, 1, 1])}, "on rank 1: .*include_last_offset.*padded"),
        ({"indices": torch.tensor([0, 4])}, r"on rank 1: .*table 1 .*indices\[1\] is 4"),
        ({"indices": torch.tensor([-1, 0])}, r"on rank 1: .*table 0 .*indices\[0\] is -1"),
        ({"weights": torch.ones(2).half()}, "differ in the type of weights"),
        ({"offsets": torch.tensor([0, 2, 1])}, "on rank 1: offsets must not fall"),
        ({"offsets": torch.tensor([0, 1, 3])}, "on rank 1: offsets .* to the 2 indices"),
        ({"weights": torch.ones(3)}, r"on rank 1: there are \[3\] weights"),
        ({"weights": None}, "differ in whether there are weights"),
        ({"weights": torch.ones(2, requires_grad=True)}, "whether weights get a gradient"),
    ]:
        with pytest.raises(tw.Error, match=message):
            module(**good | (wrong if errs else {}))
    with torch.set_grad_enabled(errs), pytest.raises(tw.Error, match="whether gradients are on"):
        module(**good)

    with pytest.raises(tw.Error, match="would overwrite each rank's tables"):
        DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(1, 1), module))
    assert module(**good).sum() == 16
    with pytest.raises(tw.Error, match="differ in the type of the result"):
        (module.half() if errs else module)(**good)
    module.table_1 = torch.ones(1, 8)
    with pytest.raises(tw.Error, match=r"on rank 1: tables\[1\] has changed shape"):
        module(**good)


def test_one_ranks_mistake_raises_on_every_rank():
    run_on_ranks(err_on_rank_1)


def test_it_needs_a_process_group():
    with pytest.raises(tw.Error, match="init_process_group"):
        tw.embedding.ShardedTables([torch.ones(4, 8)])
