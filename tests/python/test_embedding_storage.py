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
OPTIMIZER_SAMPLE = SAMPLE.with_name("embedding_optimizer_state_v1.json")


def trainable(tensors, dtype="f16", name="RowwiseAdagrad"):
    tables = [tensors.random(7, 40, dtype=dtype), tensors.random(5, 3, dtype=dtype)]
    module = tw.EmbeddingTables([tables[0].requires_grad_(), torch.nn.Parameter(tables[1])])
    return module, getattr(tw.optim, name)(module, lr=0.01, seed=3)


def train(module, optimizer, bags):
    optimizer.zero_grad()
    module(*bags).sum().backward()
    optimizer.step()


def snapshot(module):
    return {name: tensor.tolist() for name, tensor in module.state_dict().items()}


def through_torch(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), **options)


def through_safetensors(source, target):
    target[0].load_state_dict(
        safetensors.torch.load(safetensors.torch.save(source[0].state_dict()))
    )
    target[1].load_state_dict(through_torch(source[1].state_dict(), map_location="cpu"))
    return target


def assigned_from_meta(source, target):
    target[0].to("meta").load_state_dict(through_torch(source[0].state_dict()), assign=True)
    target[1].load_state_dict(source[1].state_dict())
    return target


@pytest.mark.parametrize("name", ["SGD", "RowwiseAdagrad", "Adam"])
@pytest.mark.parametrize(
    "duplicate",
    [
        through_safetensors,
        assigned_from_meta,
        lambda source, _: copy.deepcopy(source),
        lambda source, _: pickle.loads(pickle.dumps(source)),
        lambda source, _: through_torch(source, weights_only=False),
    ],
)
def test_a_copy_trains_on_alone_to_the_same_bits(tensors, duplicate, name):
    module, _ = source = trainable(tensors, "bf16", name)
    bags = Bags.random(module.tables, weighted=True).on(tensors)
    train(*source, bags)
    twin, before = duplicate(source, trainable(tensors, "bf16", name)), snapshot(module)
    train(*twin, bags)
    assert snapshot(module) == before != snapshot(twin[0])
    train(*source, bags)
    assert snapshot(module) == snapshot(twin[0])
    states = (optimizer.state_dict()["state"] for _, optimizer in (source, twin))
    torch.testing.assert_close(*states, rtol=0, atol=0)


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
        "trained": tw.EmbeddingTables(plain).requires_grad_(),
        "quantised": tw.EmbeddingTables(quantised),
    }
    return torch.nn.ModuleDict(modules).to(device)


def test_version_1_opens_for_ever(tensors):
    """The sample must never be written again: users have such files."""
    model, state = sample_model(tensors.name), sample_state()
    model.load_state_dict(state)
    indices, offsets = tensors.move(torch.tensor([0] * 4)), tensors.move(torch.arange(5))
    assert model.quantised(indices, offsets).tolist() == [[1, 256, 2, 17, 3, 258, 4, 19]]
    assert model.trained(indices[:2], offsets[:3]).tolist() == [[0, 1, 2, 3, -1, -2]]
    assert snapshot(model) == {name: tensor.tolist() for name, tensor in state.items()}


def state_of(optimizer):
    states = optimizer.state_dict()["state"].values()
    return [{name: value.tolist() for name, value in state.items()} for state in states]


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("optimizer_is_first", [False, True])
def test_the_moments_of_version_1_reach_the_optimizer(tensors, optimizer_is_first, assign):
    model = sample_model("meta" if assign else "cpu")
    optimizer = tw.optim.RowwiseAdagrad(model.trained, 1, 0) if optimizer_is_first else None
    model.load_state_dict(sample_state(), assign=assign)
    model.to(tensors.name)
    optimizer = optimizer or tw.optim.RowwiseAdagrad(model.trained, 1, 0)
    model.load_state_dict(model.state_dict())  # It no longer has them, and must not undo them.
    assert state_of(optimizer) == [
        {"step": 3, "moments": [0, 3, 0]},
        {"step": 3, "moments": [0, 0]},
    ]
    train(model.trained, optimizer, [tensors.move(torch.tensor([[1], [0]]))])
    assert model.trained.tables[0][1].tolist() == [3, 4, 5, 6]


@pytest.mark.parametrize("strict", [True, False])
def test_load_checkpoint_keeps_the_moments_of_version_1(tmp_path, strict):
    safetensors.torch.save_file(sample_state(), tmp_path / "model.safetensors")
    model = sample_model("cpu")
    optimizer = tw.optim.RowwiseAdagrad(model.trained, 1)
    tw.load_checkpoint(model, tmp_path / "model.safetensors", strict=strict)
    assert state_of(optimizer)[0] == {"step": 3, "moments": [0, 3, 0]}
    assert model.trained.tables[0].tolist() == sample_state()["trained.table_0"].tolist()


def test_the_count_of_version_1_reaches_sgd():
    model = sample_model("cpu")
    model.load_state_dict({k: v for k, v in sample_state().items() if "moments" not in k})
    assert state_of(tw.optim.SGD(model.trained, 1)) == [{"step": 3}] * 2


def optimizer_sample(name):
    stored = json.loads(OPTIMIZER_SAMPLE.read_text())[name]
    states = [{key: torch.tensor(v) for key, v in state.items()} for state in stored["state"]]
    return stored | {"state": dict(enumerate(states))}, stored["state"]


@pytest.mark.parametrize("name", ["SGD", "RowwiseAdagrad", "Adam"])
def test_version_1_of_an_optimizer_opens_for_ever(tensors, name):
    """The sample must never be written again: users have such files."""
    lr = torch.tensor(9.0, device=tensors.name)
    optimizer = getattr(tw.optim, name)(sample_model(tensors.name).trained, lr)
    held = [value for state in optimizer.state.values() for value in state.values()]
    state_dict, expected = optimizer_sample(name)
    optimizer.load_state_dict(state_dict)
    assert state_of(optimizer) == expected
    # A captured step reads these very tensors.
    assert [value.tolist() for value in held] == [v for state in expected for v in state.values()]
    assert optimizer.param_groups[0]["lr"] is lr
    assert (lr.item(), optimizer.param_groups[0]["seed"]) == (0.5, 7)


def test_an_optimizers_state_that_does_not_fit_changes_nothing():
    optimizer = tw.optim.RowwiseAdagrad(sample_model("cpu").trained, 1)
    (good, _), before = optimizer_sample("RowwiseAdagrad"), state_of(optimizer)
    (group,) = good["param_groups"]
    for wrong, message in [
        ({"param_groups": [group | {"version": 2}]}, "format version 2"),
        ({"param_groups": [group | {"params": [0]}]}, "not that of 2 tables"),
        ({"state": good["state"] | {1: good["state"][0]}}, "the state of table 1 has"),
        (optimizer_sample("SGD")[0], "lacks .'eps'"),
        (optimizer_sample("Adam")[0], "the state of table 0 has"),
    ]:
        with pytest.raises(tw.Error, match=message):
            optimizer.load_state_dict(good | wrong)
    assert (state_of(optimizer), optimizer.param_groups[0]["lr"]) == (before, 1)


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
    optimizer = tw.optim.RowwiseAdagrad(model.trained, 1)
    assert model.quantised.tables[0].data.dtype == torch.uint8

    bags = Bags.random(model.trained.tables)
    result = model.trained(*bags.on(tensors))
    assert result.dtype == torch.bfloat16
    assert_pooled(result, model.trained.tables, bags)
    result.sum().backward()
    model.float()  # The gradient follows its table.
    optimizer.step()
    assert snapshot(model)["trained.table_0"] != before["trained.table_0"]


@pytest.mark.parametrize(
    "replace",
    [
        lambda module, new: setattr(module, "table_0", new),
        lambda module, new: setattr(module.table_0, "data", new),
        lambda module, new: module.table_0.set_(new),
        lambda module, new: module.table_0.resize_(new.shape).copy_(new),
    ],
)
def test_a_table_that_was_replaced_is_followed(tensors, replace):
    module, new = tw.EmbeddingTables([tensors.random(2, 4)]), tensors.random(30, 6)
    module(tensors.move(torch.tensor([[1]])))
    replace(module, new)
    bags = Bags.random([new])
    assert_pooled(module(*bags.on(tensors)), [new], bags)


def test_moments_that_no_longer_fit_their_table_are_refused(tensors):
    module, optimizer = trainable(tensors)
    module.table_0 = torch.nn.Parameter(tensors.random(9, 40))
    with pytest.raises(tw.Error, match="moments"):
        train(module, optimizer, Bags.random(module.tables).on(tensors))


def test_a_module_on_the_meta_device_can_be_filled(tensors):
    module = tw.EmbeddingTables([torch.empty(5, 4, device="meta")])
    module.to_empty(device=tensors.name).tables[0].normal_()
    bags = Bags.random(module.tables)
    assert_pooled(module(*bags.on(tensors)), module.tables, bags)


@pytest.mark.parametrize("optimizer_is_first", [False, True])
@pytest.mark.parametrize("through_meta", [False, True])
def test_to_empty_leaves_moments_of_zero(tensors, optimizer_is_first, through_meta):
    model = sample_model(tensors.name)
    model.load_state_dict(sample_state())
    optimizer = tw.optim.RowwiseAdagrad(model.trained, 1) if optimizer_is_first else None
    (model.to("meta") if through_meta else model).to_empty(device=tensors.name)
    optimizer = optimizer or tw.optim.RowwiseAdagrad(model.trained, 1)
    assert state_of(optimizer) == [{"step": 0, "moments": [0] * rows} for rows in (3, 2)]
    for table in model.trained.tables:
        torch.nn.init.ones_(table)
    train(model.trained, optimizer, [tensors.move(torch.tensor([[1], [0]]))])
    assert model.trained.tables[0][:, 0].tolist() == [1, 0, 1]


def test_a_dropped_module_is_freed_at_once_with_its_tables(tensors):
    trainable(tensors)  # PyTorch's first optimiser imports modules, which leaves it in a cycle.
    module, optimizer = trainable(tensors, "f32")
    train(module, optimizer, Bags.random(module.tables).on(tensors))
    dropped = [weakref.ref(each) for each in (module, *module.tables)]
    del module, optimizer
    assert [each() for each in dropped] == [None] * 3
