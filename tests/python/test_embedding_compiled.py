"""Compiled code looks up and trains as eager code does."""

import copy
import io

import pytest
import torch
import torch._inductor.config
from torch.utils.checkpoint import checkpoint

import tilewright as tw
from backends import Backend, exact, needs_gpu
from bags import Bags, assert_near, assert_pooled
from stock_tables import assert_same_tables, optimizer_for


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


each_form = pytest.mark.parametrize("is_fused", [True, False], ids=["fused", "sparse"])


class Twins:
    """A module for compiled code, another for eager code, and their optimisers."""

    def __init__(self, tensors, is_fused=True, name="RowwiseAdagrad", dtype="f32", **options):
        tables = [tensors.random(9, dim, dtype=dtype).requires_grad_() for dim in (8, 24)]
        tables[1] = torch.nn.Parameter(tables[1])
        self.module = tw.EmbeddingTables(tables, feature_table=[1, 0, 1], **options)
        self.twin = copy.deepcopy(self.module)
        self.optimizers = [optimizer_for(m, name, fused=is_fused) for m in (self.module, self.twin)]

    def step_and_compare(self):
        for table, expected in zip(self.module.tables, self.twin.tables, strict=True):
            assert type(table.grad) is type(expected.grad)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        assert_same_tables(self.module, self.twin)


def batch(tensors, samples=6):
    *bags, weights = Bags.random([range(9)] * 3, samples=samples, weighted=True).on(tensors)
    return *bags, weights.requires_grad_()


@pytest.mark.parametrize(
    ("dtypes", "options"),
    [
        (["f16", "f16"], {"feature_table": [1, 0, 1], "pooling": "mean"}),
        (["f16", "bf16"], {"pooling": "none"}),
        (["f32", "fbgemm_int4"], {"out_dtype": "bfloat16"}),
        (["torch_int8", "torch_int8"], {}),
        (["f32", "f32"], {"pooling": "max", "padding_idx": 1}),
    ],
)
def test_the_operators_pass_opcheck(tensors, dtypes, options):
    tables = [
        tw.embedding.quantize(tensors.random(9, 8), dtype)
        if "int" in dtype
        else tensors.random(9, 8, dtype=dtype).requires_grad_(dtype == "f32")
        for dtype in dtypes
    ]
    module = tw.EmbeddingTables(tables, **options)
    *bags, weights = Bags.random([range(9)] * 2, options.get("feature_table"), weighted=True).on(
        tensors
    )
    key, arrays, operators = module._key, module._arrays(), torch.ops.tilewright
    weights = None if options.get("pooling") == "max" else weights.half().requires_grad_()
    for operator in (operators.embedding, operators.embedding_forward):
        torch.library.opcheck(operator.default, (key, arrays, *bags, weights, None))

    arrays = [array.detach() for array in arrays]
    weights = None if weights is None else weights.detach()
    gradient, argmax = operators.embedding_forward(key, arrays, *bags, weights, None)
    if weights is not None:
        arguments = key, arrays, *bags, weights, gradient
        torch.library.opcheck(operators.embedding_weights_gradient.default, arguments)
    batch = *bags, weights, argmax if weights is None else None, gradient
    arguments = key, [9, 9], [8, 8], [2, -1], *batch
    # The test of a schema asks each tensor for its storage, which a sparse one lacks.
    tests = "test_autograd_registration", "test_faketensor"
    torch.library.opcheck(operators.embedding_tables_gradient.default, arguments, test_utils=tests)
    (sparse,) = operators.embedding_tables_gradient(*arguments)
    torch.library.opcheck(
        operators.embedding_add_gradients.default, (sparse, sparse * 2), test_utils=tests
    )


def test_one_graph_serves_every_size_and_keeps_faults(tensors):
    tables = [tensors.random(9, 8), tensors.random(7, 3)]
    module = tw.EmbeddingTables(tables)
    run = compiled(module, dynamic=True)
    for samples, stance in [(6, "default"), (11, "fail_on_recompile")]:
        bags = Bags.random(tables, samples=samples)
        indices, offsets, _ = bags.on(tensors)
        with torch.compiler.set_stance(stance):
            assert_pooled(run(indices, offsets), tables, bags)
    indices[0] = 9
    with pytest.raises(tw.Error, match=r"indices\[0\] is 9"):
        run(indices, offsets), module.check()


def test_one_graph_serves_every_matrix_of_indices(tensors):
    module = tw.EmbeddingTables([tensors.random(9, 8), tensors.random(9, 3)])
    run = compiled(module, dynamic=True)
    for shape, stance in [((12, 5), "default"), ((22, 4), "fail_on_recompile")]:
        indices = tensors.move(torch.randint(9, shape))
        with torch.compiler.set_stance(stance):
            assert torch.equal(run(indices), module(indices))


class Jagged:
    def __init__(self, *arrays):
        self.arrays = arrays

    def keys(self):
        return ["a", "b", "c"]

    def values(self):
        return self.arrays[0]

    def offsets(self):
        return self.arrays[1]

    def weights_or_none(self):
        return self.arrays[2]


def test_a_keyed_jagged_tensor(tensors):
    twins, bags = Twins(tensors), batch(tensors)
    assert torch.equal(compiled(twins.module)(Jagged(*bags)), twins.twin(*bags))


def several_calls(module, first, second):
    """The equal calls tempt a compiler to merge them."""
    indices, offsets, weights = first
    equal = module(indices, offsets) + module(indices, offsets)
    weighted = module((indices + 1) % 9, offsets, weights * 2).mul_(3)
    return (equal * weighted).sum() + (module(*second) * 2).square().sum()


@each_form
def test_several_calls_and_passes_make_one_step(tensors, is_fused):
    twins, run = Twins(tensors, is_fused), compiled(several_calls, dynamic=True)
    for samples, stance in [(6, "default"), (13, "fail_on_recompile")]:
        batches = batch(tensors, samples), batch(tensors, samples + 4)
        copies = copy.deepcopy(batches)
        for _ in range(2):
            with torch.compiler.set_stance(stance):
                (run(twins.module, *batches) / 64).backward()
            (several_calls(twins.twin, *copies) / 64).backward()
        for (*_, weights), (*_, expected) in zip(batches, copies, strict=True):
            torch.testing.assert_close(weights.grad, expected.grad)
        twins.step_and_compare()
        twins.module.load_state_dict(twins.twin.state_dict())


@each_form
def test_inductor_neither_overwrites_a_gradient_nor_takes_it_for_dense(tensors, is_fused):
    """With products alone and no search for vector instructions, it needs no C++ compiler."""
    twins, mix = Twins(tensors, is_fused, "SGD"), tensors.random(56, 56, dtype="f32") / 8

    def model(embed, x, first, second):
        hidden = torch.addmm(x @ mix @ mix @ mix, embed(*first), mix) @ mix
        return torch.addmm(hidden, embed(*second), mix.T) @ mix

    run, x = compiled(model, "inductor"), tensors.random(6, 56, dtype="f32").requires_grad_()
    bags = batch(tensors), batch(tensors)
    for _ in range(2):
        with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
            run(twins.module, x, *bags).backward(x.detach())
        model(twins.twin, x, *bags).backward(x.detach())
    twins.step_and_compare()


@each_form
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_frozen_table_a_tied_one_and_a_gradient_that_is_already_there(tensors, is_fused, backend):
    twins, (indices, offsets, _) = Twins(tensors, is_fused, pooling="max"), batch(tensors)

    def model(embed):
        return embed(indices, offsets).sin().sum() + embed.table_0.square().sum()

    for embed, run in [(twins.module, compiled(model, backend)), (twins.twin, model)]:
        embed(indices, offsets).sum().backward()
        run(embed).backward()
        embed.table_1.requires_grad_(False)
        run(embed).backward()
    twins.step_and_compare()


@pytest.mark.parametrize("recompute", [None, "inside", "outside"])
def test_sixteen_bit_tables_train_to_the_same_bits(tensors, recompute):
    twins, (indices, offsets, _) = Twins(tensors, dtype="bf16"), batch(tensors)
    x = tensors.random(6, 56, dtype="bf16").requires_grad_()

    def layer(x, embed=twins.module):
        return embed(indices, offsets).relu() * x

    inside = recompute == "inside"
    run = compiled(lambda x: checkpoint(layer, x, use_reentrant=False) if inside else layer(x))
    for _ in range(2):
        result = checkpoint(run, x, use_reentrant=True) if recompute == "outside" else run(x)
        gradients = []
        for each in (result, layer(x, twins.twin)):
            x.grad = None
            each.sum().backward()
            gradients.append(x.grad)
        assert torch.equal(*gradients)
        twins.step_and_compare()
        assert all(map(torch.equal, twins.module.tables, twins.twin.tables))


@each_form
def test_only_the_gradients_that_are_asked_for(tensors, is_fused):
    twins, bags = Twins(tensors, is_fused), batch(tensors)
    pairs = [(compiled(twins.module), twins.module), (twins.twin, twins.twin)]
    found = [torch.autograd.grad(run(*bags).sum(), [bags[2], *m.tables]) for run, m in pairs]
    torch.testing.assert_close(*([each.to_dense() for each in side] for side in found))
    assert [table.grad for table in twins.module.tables] == [None, None]
    for run, module in pairs:
        run(*bags).sum().backward(inputs=[module.table_1])
        torch.sgn(run(*bags)).sum().backward(inputs=[module.table_1])
    twins.step_and_compare()


def test_only_the_gradient_of_weights_refuses_tables_that_changed(tensors):
    twins, bags = Twins(tensors), batch(tensors)
    run = compiled(twins.module)
    first, second, third = run(*bags).sum(), run(*bags).sum(), run(*bags[:2]).sum()
    first.backward()
    twins.optimizers[0].step()
    third.backward()
    with pytest.raises(RuntimeError, match="inplace operation"):
        second.backward()


@pytest.mark.parametrize("backend", [None, "eager", "aot_eager"])
def test_a_forward_mode_gradient_is_refused(tensors, backend):
    module, (*bags, weights) = Twins(tensors).module, batch(tensors)

    def tangent(weights):
        return torch.func.jvp(lambda w: module(*bags, w), (weights,), (weights,))

    with torch.no_grad(), pytest.raises(RuntimeError, match="forward-mode"):
        (compiled(tangent, backend) if backend else tangent)(weights.detach())


def test_a_whole_step_can_be_compiled(tensors):
    twins, bags = Twins(tensors, name="Adam"), batch(tensors)[:2]

    def step(embed, optimizer):
        optimizer.zero_grad()
        embed(*bags).sin().sum().backward()
        torch.nn.utils.clip_grad_norm_(embed.parameters(), 1)
        optimizer.step()

    for _ in range(2):
        torch.compile(step, backend="aot_eager")(twins.module, twins.optimizers[0])
        step(twins.twin, twins.optimizers[1])
        assert_same_tables(twins.module, twins.twin)


@pytest.mark.parametrize("prepare", [lambda layer: layer, compiled], ids=["eager", "compiled"])
def test_autocast_leaves_the_tables_type(tensors, prepare):
    table = tensors.random(9, 8, dtype="f32")
    module, bags = tw.EmbeddingTables([table]), Bags.random([table], weighted=True)
    indices, offsets, weights = bags.on(tensors)
    narrow = weights.bfloat16().requires_grad_()
    with torch.autocast(tensors.name, torch.bfloat16):
        result = prepare(module)(indices, offsets, narrow)
    assert result.dtype == torch.float32
    assert_near(result, bags.pool([exact(table)], weights=exact(narrow)))
    result.sum().backward()
    assert_near(narrow.grad, bags.gradients([table], torch.ones(6, 8))[1])


def test_an_exported_program_needs_no_module():
    table = torch.randn(9, 8).requires_grad_()
    module, bags = tw.EmbeddingTables([table], pooling="mean"), Bags.random([table])
    torch.export.save(
        torch.export.export(module, (bags.indices, bags.offsets)), file := io.BytesIO()
    )
    program = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert_pooled(program(bags.indices, bags.offsets), [table], bags, "mean")
    arguments = f"1{module._key}", [table], bags.indices, bags.offsets, None, None
    assert_pooled(torch.ops.tilewright.embedding(*arguments), [table], bags, "mean")


@needs_gpu
@each_form
def test_inductors_cuda_graphs_never_lose_a_gradient(is_fused):
    gpu = Backend("cuda")
    twins, (indices, offsets, _) = Twins(gpu, is_fused, "SGD"), batch(gpu)
    run = compiled(lambda *bags: twins.module(*bags) * 2, "inductor", mode="reduce-overhead")
    for _ in range(3):  # The first pass warms up, and the second records.
        for _ in range(2):
            torch.compiler.cudagraph_mark_step_begin()
            indices.random_(9)
            results = run(indices, offsets), twins.twin(indices, offsets) * 2
            torch.testing.assert_close(*results)
            sum(results).sum().backward()
        twins.step_and_compare()


@needs_gpu
def test_a_cuda_graph_captures_a_compiled_step():
    gpu = Backend("cuda")
    twins, (indices, offsets, _) = Twins(gpu), batch(gpu)
    run = compiled(twins.module)

    def step(embed, optimizer):
        embed(indices, offsets).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    step(run, twins.optimizers[0])
    step(twins.twin, twins.optimizers[1])
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step(run, twins.optimizers[0])
    for _ in range(2):
        indices.random_(9)
        graph.replay()
        step(twins.twin, twins.optimizers[1])
        assert all(map(torch.equal, twins.module.tables, twins.twin.tables))
