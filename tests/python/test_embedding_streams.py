"""Lookups and steps follow PyTorch's current stream and its allocator, in and out of graphs."""

import copy
import gc
from contextlib import contextmanager

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import tilewright as tw
from backends import Backend, exact, needs_gpu
from bags import Bags, assert_pooled
from stock_tables import STOCK_OPTIMIZERS, StockTables, assert_same_tables, optimizer_for

pytestmark = needs_gpu
gpu = Backend("cuda")


@pytest.fixture
def module():
    """It has run once: loading a kernel might wait for every stream."""
    module = tw.EmbeddingTables([gpu.random(50, 24, dtype="f32") for _ in range(2)])
    twin = copy.deepcopy(module.requires_grad_())
    step(twin, tw.optim.SGD(twin, 1), Bags.random(module.tables).on(gpu))
    torch.cuda.synchronize()
    return module


def step(module, optimizer, bags):
    optimizer.zero_grad()
    module(*bags).sin().sum().backward()
    optimizer.step()


def captured(function, *arguments):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        function(*arguments)
    return graph


@pytest.mark.parametrize("backward_on_the_side", [False, True])
def test_a_step_waits_for_its_side_stream(module, backward_on_the_side):
    stock, optimizer = StockTables(module.tables), optimizer_for(module, "SGD")
    later, offsets, _ = bags = Bags.random(module.tables).on(gpu)
    step(stock, optimizer_for(stock, "SGD"), bags)
    indices, side = torch.zeros_like(later), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(20_000_000)
        loss = module(indices.copy_(later), offsets).sin().sum()
    with torch.cuda.stream(side if backward_on_the_side else torch.cuda.current_stream()):
        loss.backward()
        optimizer.step()
        assert_same_tables(module, stock)


def test_a_scaled_and_clipped_step_never_waits(module):
    optimizer, scaler = tw.optim.Adam(module, torch.tensor(0.1).cuda()), torch.amp.GradScaler()
    bags, before = Bags.random(module.tables).on(gpu), exact(module.table_0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        scaler.scale(module(*bags).sum()).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1)
        scaler.step(optimizer)
        scaler.update()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(exact(module.table_0), before)


@pytest.mark.parametrize("name", STOCK_OPTIMIZERS)
def test_a_graph_replays_a_first_step_on_new_indices_at_a_new_rate(module, name):
    """A moved copy must need no set-up in its first call."""
    module, stock = copy.deepcopy(module).cpu().cuda(), StockTables(module.tables)
    lr, bags = torch.tensor(0.0).cuda(), Bags.random(module.tables).on(gpu)
    optimizer, theirs = optimizer_for(module, name, lr), optimizer_for(stock, name)
    graph = captured(step, module, optimizer, bags)
    for rate in (0.125, 0.25, 0.0625):
        bags[0].random_(50)
        lr.fill_(rate)
        theirs.param_groups[0]["lr"] = rate
        graph.replay()
        step(stock, theirs, bags)
        assert_same_tables(module, stock)
    bags[0][0] = 50
    graph.replay()
    with pytest.raises(tw.Error, match=r"indices\[0\] is 50"):
        module.check()
    assert_same_tables(module, stock)


def test_each_replay_rounds_anew():
    module = tw.EmbeddingTables([gpu.full((1, 4096), 1.0, "bf16").requires_grad_()])
    optimizer, indices = tw.optim.SGD(module, 1e-4), torch.tensor([[0]]).cuda()
    graph = captured(lambda: (module(indices).sum().backward(), optimizer.step()))
    for _ in range(1000):
        graph.replay()
    assert exact(module.table_0).mean() == pytest.approx(0.9, abs=0.002)


@pytest.mark.parametrize("is_fused", [True, False])
def test_a_scaler_steps_between_replays(module, is_fused):
    stock, bags = StockTables(module.tables), Bags.random(module.tables).on(gpu)
    optimizer, theirs = optimizer_for(module, "SGD", fused=is_fused), optimizer_for(stock, "SGD")
    scaler = torch.amp.GradScaler()
    scaler.scale(torch.ones(1).cuda())
    graph = captured(lambda: scaler.scale(module(*bags).sin().sum()).backward())
    for _ in range(3):
        bags[0].random_(50)
        graph.replay()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        step(stock, theirs, bags)
        assert_same_tables(module, stock)
        if is_fused:
            optimizer.zero_grad(set_to_none=False)
            with pytest.raises(tw.Error, match="only be scaled or zeroed"):
                module.table_0.grad.clamp_(-1, 1)


@pytest.mark.parametrize("is_fused", [True, False])
@pytest.mark.parametrize("name", ["SGD", "Adam"])
def test_a_graphed_callable_accumulates(module, name, is_fused):
    stock, (indices, offsets, _) = StockTables(module.tables), Bags.random(module.tables).on(gpu)
    optimizers = optimizer_for(module, name, fused=is_fused), optimizer_for(stock, name)
    graphed = torch.cuda.make_graphed_callables(module, (indices.clone(), offsets.clone()))
    for set_to_none in (True, False, True):
        for _ in range(2):
            indices.random_(50)
            for each in (graphed, stock):
                each(indices, offsets).sin().sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad(set_to_none)
        assert_same_tables(module, stock)


def test_a_graph_outlives_its_module():
    table, results = gpu.random(50, 24), []
    module, bags = tw.EmbeddingTables([table]), Bags.random([table])
    arguments = bags.on(gpu)
    graph = captured(lambda embed: results.append(embed(*arguments)), module)
    del module
    gc.collect()
    others = [tw.EmbeddingTables([torch.zeros_like(table)]) for _ in range(4)]
    graph.replay()
    assert_pooled(results[0], [table], bags)
    assert not others[0](*arguments).any()


@pytest.mark.parametrize("name", STOCK_OPTIMIZERS)
def test_a_graph_outlives_its_optimizer(module, name):
    stock, tables, bags = StockTables(module.tables), module.tables, Bags.random(module.tables)
    embed, bags = tw.EmbeddingTables(tables), bags.on(gpu)
    optimizer = optimizer_for(embed, name, torch.tensor(0.125).cuda())
    graph, theirs = captured(step, embed, optimizer, bags), optimizer_for(stock, name)
    del embed, optimizer
    gc.collect()
    others = [gpu.full((size,), 7.0, "f32") for size in (1, 50, 50 * 24) for _ in range(64)]
    for _ in range(2):
        graph.replay()
        step(stock, theirs, bags)
    assert_same_tables(module, stock)
    assert (torch.cat(others) == 7).all()


def test_a_graph_never_captures_the_zeroing_of_state(module):
    module.table_1.requires_grad_(False)
    optimizer, bags = tw.optim.Adam(module, 1), Bags.random(module.tables).on(gpu)
    module.table_1.requires_grad_()
    with pytest.raises(tw.Error, match="before the capture"):
        captured(step, module, optimizer, bags)


def test_a_fault_outlasts_the_table_that_met_it(module):
    indices, offsets, _ = Bags.random(module.tables).on(gpu)
    indices[0] = 50
    module(indices, offsets)
    module.half()
    with pytest.raises(tw.Error, match=r"indices\[0\] is 50"):
        module(indices.zero_(), offsets)
    module.check()


@pytest.mark.parametrize("is_fused", [True, False])
def test_a_bad_index_harms_no_table(module, is_fused):
    optimizer = optimizer_for(module, "SGD", fused=is_fused)
    stock, bags = StockTables(module.tables), Bags.random(module.tables).on(gpu)
    bags[0][0] = 2**40
    with pytest.raises(tw.Error, match=r"indices\[0\] is"):
        step(module, optimizer, bags), module.check()
    assert_same_tables(module, stock)


@contextmanager
def no_more_memory():
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-9)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_step_that_runs_out_of_memory_changes_no_table(module):
    """The tables have different batches, and the first needs next to no workspace."""
    stock, optimizer = StockTables(module.tables), tw.optim.SGD(module, 1)
    module(torch.randint(50, (2, 1)).cuda()).sum().backward()
    module(torch.randint(50, (2**16, 64), device="cuda")).sum().backward(inputs=[module.table_1])
    with no_more_memory(), pytest.raises(torch.OutOfMemoryError):
        optimizer.step()
    assert_same_tables(module, stock)


def test_a_strict_step_takes_no_memory_but_pytorchs(module):
    """So it runs when PyTorch's cache holds all the rest, which would starve the other tests."""
    strict, bags = tw.EmbeddingTables(module.tables, strict=True), Bags.random(module.tables)
    optimizer, bags = tw.optim.Adam(strict, 1), bags.on(gpu)
    step(module, tw.optim.Adam(module, 1), bags)  # Fills the cache.
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        step(strict, optimizer, bags)
    calls = {event.name for event in profiler.events() if event.name.startswith("cu")}
    assert any("Launch" in name for name in calls)
    assert not [name for name in calls if "alloc" in name.lower()]


def test_bags_on_another_device_are_refused(module):
    bags = Bags.random(module.tables)
    with pytest.raises(tw.Error, match="indices"):
        module(bags.indices, bags.offsets.cuda())
    with pytest.raises(tw.Error, match="offsets"):
        module(bags.indices.cuda(), bags.offsets)


def graphed_pair(module):
    stock, bags = StockTables(module.tables), Bags.random(module.tables).on(gpu)[:2]
    return stock, bags, optimizer_for(module, "SGD"), optimizer_for(stock, "SGD")


def test_replays_that_would_have_to_accumulate_are_refused(module):
    stock, bags, optimizer, _ = graphed_pair(module)
    module(*bags).sum().backward()
    optimizer.zero_grad(set_to_none=False)
    graph = captured(lambda: module(*bags).sum().backward())
    graph.replay()
    graph.replay()
    with pytest.raises(tw.Error, match="each replay would replace"):
        optimizer.step()
    assert_same_tables(module, stock)


def test_a_graph_may_add_to_a_gradient_that_it_also_steps_and_zeroes(module):
    stock, bags, optimizer, theirs = graphed_pair(module)

    def train(each, its):
        each(*bags).sin().sum().backward()
        its.step()
        its.zero_grad(set_to_none=False)

    for each in (module, stock):  # The first replay alone applies this.
        each(*bags).sum().backward()
    graph = captured(lambda: train(module, optimizer))
    for _ in range(3):
        graph.replay()
        train(stock, theirs)
    assert_same_tables(module, stock)


@pytest.mark.parametrize("graph_steps", [False, True])
def test_an_eager_backward_pass_that_a_graph_would_miss_is_refused(module, graph_steps):
    _, bags, optimizer, _ = graphed_pair(module)
    if graph_steps:
        module(*bags).sum().backward()
    graph = captured(optimizer.step if graph_steps else lambda: module(*bags).sum().backward())
    graph.replay()
    optimizer.zero_grad(set_to_none=False)
    with pytest.raises(tw.Error, match="set it to None before an eager backward"):
        module(*bags).sum().backward()


def test_a_side_stream_does_not_reuse_a_gradient_before_the_step_has_read_it(module):
    stock, bags, optimizer, theirs = graphed_pair(module)
    side = torch.cuda.Stream()
    for _ in range(3):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            loss = module(*bags).sin().sum()
        torch.cuda.current_stream().wait_stream(side)
        loss.backward()
        torch.cuda._sleep(20_000_000)
        optimizer.step()
        optimizer.zero_grad()
        with torch.cuda.stream(side):
            bystanders = [torch.zeros(2**size, device="cuda") for size in [*range(5, 14)] * 8]
        del bystanders
        theirs.zero_grad()
        stock(*bags).sin().sum().backward()
        theirs.step()
    assert_same_tables(module, stock)
