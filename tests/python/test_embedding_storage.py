"""A module survives every way of moving, copying and storing it, and never reads old memory."""

import copy
import io
import json
import pickle
import weakref
from pathlib import Path

import pytest
import safetensors.torch
import torch

import tilewright as tw
from backends import exact
from bags import Bags, assert_pooled

SAMPLE = Path(__file__).parents[1] / "data" / "embedding_state_v1.json"


def trainable(tensors, dtype="f16"):
    tables = [tensors.random(7, 40, dtype=dtype), tensors.random(5, 3, dtype=dtype)]
    tables[1] = torch.nn.Parameter(tables[1])
    return tw.EmbeddingTables(tables, optimizer="rowwise_adagrad", lr=0.01, seed=3)


def train(module, tensors, bags):
    module(*bags.on(tensors)).sum().backward()


def snapshot(module):
    return {name: tensor.tolist() for name, tensor in module.state_dict().items()}


def through_torch(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


def through_safetensors(module, target):
    target.load_state_dict(safetensors.torch.load(safetensors.torch.save(module.state_dict())))
    return target


def assigned_from_meta(module, target):
    target.to("meta").load_state_dict(through_torch(module.state_dict()), assign=True)
    return target


@pytest.mark.parametrize(
    "duplicate",
    [
        through_safetensors,
        assigned_from_meta,
        lambda module, _: copy.deepcopy(module),
        lambda module, _: pickle.loads(pickle.dumps(module)),
        lambda module, _: through_torch(module, weights_only=False),
    ],
)
def test_a_copy_trains_on_alone_to_the_same_bits(tensors, duplicate):
    module = trainable(tensors)
    bags = Bags.random(module.tables)
    train(module, tensors, bags)
    twin, before = duplicate(module, trainable(tensors)), snapshot(module)
    train(twin, tensors, bags)
    assert snapshot(module) == before != snapshot(twin)
    train(module, tensors, bags)
    assert snapshot(module) == snapshot(twin)


def test_a_pickle_of_quantised_tables_reads_its_own_memory(backend):
    table = tw.embedding.quantize(backend.random(5, 8), "fbgemm_int4")
    module, arguments = tw.EmbeddingTables([table]), Bags.random([table.data]).on(backend)
    expected, twin = exact(module(*arguments)), pickle.loads(pickle.dumps(module))
    table.data[:] = 0
    assert torch.equal(exact(twin(*arguments)), expected)


def sample_state():
    return {
        name: torch.tensor(values, dtype=getattr(torch, dtype))
        for name, (dtype, values) in json.loads(SAMPLE.read_text()).items()
    }


def sample_model(device):
    """The modules whose state the sample holds, with zeros."""
    plain = [torch.zeros(3, 4), torch.zeros(2, 2, dtype=torch.float16)]
    formats = ["fbgemm_int8", "fbgemm_int4", "torch_int8", "torch_int4"]
    quantised = [tw.embedding.quantize(torch.zeros(1, 2), format) for format in formats]
    modules = {
        "trained": tw.EmbeddingTables(plain, optimizer="rowwise_adagrad"),
        "quantised": tw.EmbeddingTables(quantised),
    }
    return torch.nn.ModuleDict(modules).to(device)


def test_version_1_opens_for_ever(tensors):
    """The sample must never be written again: users have such files."""
    model, state = sample_model(tensors.name), sample_state()
    model.load_state_dict(state)
    indices, offsets = tensors.move(torch.tensor([0] * 4)), tensors.move(torch.arange(5))
    assert model.quantised(indices, offsets).tolist() == [[1, 256, 2, 17, 3, 258, 4, 19]]
    assert model.trained(indices, offsets[:3]).tolist() == [[0, 1, 2, 3, -1, -2]]
    assert model.trained.moments_0.tolist() == [0, 3, 0]
    assert model.trained.state_dict()["_extra_state"][1] == 3


def test_a_state_that_does_not_fit_changes_nothing():
    state, model = sample_state(), sample_model("cpu")
    before = snapshot(model)
    for name, value, message in [
        ("_extra_state", torch.tensor([2, 0]), "format version 2"),
        ("_extra_state", torch.tensor([1.0]), "must be a vector of int64"),
        ("_extra_state", torch.tensor([1, 0, 0, 4]), "as many tables as the module's 2"),
        ("_extra_state", torch.tensor([1, 0, 0, 4, 3, 2]), "table 1 is torch_int8 of dim 2 in"),
        ("table_1", torch.zeros(2, 2, dtype=torch.uint8), "trained.table_1 is torch.uint8"),
        ("moments_1", torch.zeros(3), r"trained.moments_1 is torch.float32 \(3,\)"),
    ]:
        with pytest.raises(tw.Error, match=message):
            model.load_state_dict(state | {f"trained.{name}": value})
    assert snapshot(model) == before


def test_conversions_change_only_the_type_of_plain_tables(tensors):
    model = sample_model("cpu")
    model.load_state_dict(sample_state())
    before = snapshot(model)
    model.half().type(torch.float64).to(tensors.name, torch.bfloat16)
    assert snapshot(model) == before
    assert model.trained.moments_0.dtype == torch.float32
    assert model.quantised.tables[0].data.dtype == torch.uint8

    bags = Bags.random(model.trained.tables)
    result = model.trained(*bags.on(tensors))
    assert result.dtype == torch.bfloat16
    assert_pooled(result, model.trained.tables, bags)
    result.sum().backward()
    assert snapshot(model) != before


@pytest.mark.parametrize(
    "replace",
    [
        lambda module, new: setattr(module, "table_0", new),
        lambda module, new: setattr(module.table_0, "data", new),
        lambda module, new: module.table_0.set_(new),
        lambda module, new: module.table_0.resize_(new.shape).copy_(new),
    ],
)
def test_a_table_that_was_replaced_is_followed_and_no_fault_is_lost(tensors, replace):
    module, new = tw.EmbeddingTables([tensors.random(2, 4)]), tensors.random(30, 6)
    module(tensors.move(torch.tensor([2])), tensors.move(torch.tensor([0, 1])))
    replace(module, new)
    bags = Bags.random([new])
    assert_pooled(module(*bags.on(tensors)), [new], bags)
    with pytest.raises(tw.Error, match=r"indices\[0\] is 2"):
        module.check()


def test_moments_that_no_longer_fit_their_table_are_refused(tensors):
    module = trainable(tensors)
    module.table_0 = tensors.random(9, 40)
    with pytest.raises(tw.Error, match="moments_0 must be 9 contiguous float32 values"):
        module(*Bags.random(module.tables).on(tensors))


def test_a_module_on_the_meta_device_can_be_filled(tensors):
    module = tw.EmbeddingTables([torch.empty(5, 4, device="meta")])
    module.to_empty(device=tensors.name).tables[0].normal_()
    bags = Bags.random(module.tables)
    assert_pooled(module(*bags.on(tensors)), module.tables, bags)


def test_moments_that_leave_the_meta_device_start_at_zero(tensors):
    module = tw.EmbeddingTables([torch.empty(5, 4, device="meta")], optimizer="rowwise_adagrad")
    module._apply(lambda meta: torch.full_like(meta, torch.nan, device=tensors.name))
    assert module.moments_0.tolist() == [0] * 5


def test_old_tables_and_dropped_modules_are_freed_at_once(tensors):
    module = trainable(tensors, "f32")
    train(module, tensors, Bags.random(module.tables))
    old_table, dropped = weakref.ref(module.table_0), weakref.ref(module)
    module.half()
    assert old_table() is None
    del module
    assert dropped() is None
