"""`tw.load_checkpoint`, into models of every kind: it writes all of the values, or none."""

import pytest
import torch
import transformers
from safetensors.torch import save_model
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import tilewright as tw
from checkpoints import assert_refused, assert_same, write
from models import Tiny, packed, pruned


def saved(model, folder):
    save_model(model, folder / "model.safetensors")
    return folder


def holding(**buffers):
    module = nn.Module()
    for name, buffer in buffers.items():
        module.register_buffer(name, buffer)
    return module


def refuse(*_):
    raise ValueError("the hook objects")


@pytest.mark.parametrize(
    ("value", "stored", "held"),
    [
        (1e5, torch.bfloat16, torch.float16),
        (-65520, torch.float32, torch.float16),
        (3.4e38, torch.float32, torch.bfloat16),
        (1e39, torch.float64, torch.float32),
        (500, torch.float16, torch.float8_e4m3fn),
        (torch.inf, torch.float16, torch.float8_e4m3fn),
        (100_000, torch.int32, torch.float16),
        (2**31, torch.int64, torch.int32),
        (-1, torch.int8, torch.uint8),
        (2, torch.int64, torch.bool),
        (0.5, torch.float32, torch.int64),
        (torch.nan, torch.float32, torch.int64),
        (1j, torch.complex64, torch.float32),
    ],
)
def test_a_value_that_the_type_cannot_hold_is_refused(tensors, tmp_path, value, stored, held):
    model = holding(a=torch.zeros(1), b=torch.zeros(2, dtype=held)).to(tensors.name)
    state = {"a": torch.ones(1), "b": torch.tensor([1, value], dtype=stored)}
    assert_refused(write(tmp_path, state), f"b .*{held}", model)


@pytest.mark.parametrize(
    ("values", "stored", "held"),
    [
        ([65519, -torch.inf, torch.nan, 1e-9, 0.1], torch.float32, torch.float16),
        ([448, -448], torch.bfloat16, torch.float8_e4m3fn),
        ([2**31 - 1, -(2**31)], torch.int64, torch.int32),
        ([0, 1], torch.uint8, torch.bool),
        ([0, 1], torch.bool, torch.float16),
        ([], torch.float32, torch.float16),
    ],
)
def test_values_that_fit_are_rounded_as_pytorch_does(tmp_path, values, stored, held):
    model, given = holding(b=torch.zeros(len(values), dtype=held)), torch.tensor(values).to(stored)
    tw.load_checkpoint(model, write(tmp_path, {"b": given}))
    expected = given.to(held).double()
    torch.testing.assert_close(model.b.double(), expected, rtol=0, atol=0, equal_nan=True)


def test_an_overflow_does_not_reach_a_packed_layer(tensors, tmp_path):
    source = pruned(dtype=torch.bfloat16)
    source.up.weight.data[0] *= 1e7
    assert_refused(saved(source, tmp_path), "up.weight holds", packed(tensors.name)[0])


def with_tables(format, device="cpu"):
    table = tw.embedding.quantize(torch.randn(5, 8), format)
    first, second = tw.EmbeddingTables([torch.randn(5, 8)]), tw.EmbeddingTables([table])
    return nn.Sequential(nn.Linear(4, 4), first, second).to(device)


def test_a_table_of_another_format_leaves_the_model_as_it_was(tensors, tmp_path):
    source = with_tables("fbgemm_int8")
    model = with_tables("torch_int8", tensors.name)
    assert_refused(saved(source, tmp_path), "2 cannot load its tensors: .*fbgemm_int8", model)
    tw.load_checkpoint(model := with_tables("fbgemm_int8", tensors.name), tmp_path)
    assert_same(model, source.state_dict())


@pytest.mark.parametrize("hook", ["pre", "post"])
@pytest.mark.parametrize("place", ["", "down"])
@pytest.mark.parametrize("stored", ["dense", "2:4", "packed"])
@pytest.mark.parametrize("held", ["stock", "accelerated", "packed"])
def test_a_hook_that_raises_leaves_the_model_as_it_was(
    tensors, tmp_path, hook, place, stored, held
):
    source = {"dense": Tiny().half(), "2:4": pruned(), "packed": packed()[0]}[stored]
    model = pruned(tensors.name)
    if held != "stock":
        tw.accelerate(model, sparse=held == "packed", device="cpu")
    getattr(model.get_submodule(place), f"register_load_state_dict_{hook}_hook")(refuse)
    assert_refused(saved(source, tmp_path), "the hook objects", model)


class Counter(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.state = {"inner": {"count": count}}

    def get_extra_state(self):
        return torch.tensor(self.state["inner"]["count"])

    def set_extra_state(self, count):
        self.state["inner"]["count"] = int(count)
        if count < 0:
            raise ValueError("a count is never negative")


def test_extra_state_is_put_back(tmp_path):
    source, model = (
        nn.Sequential(nn.Linear(2, 2), Counter(n), Counter(m)) for n, m in [(5, -1), (1, 2)]
    )
    assert_refused(saved(source, tmp_path), "2 cannot load its tensors: a count is never", model)


def test_tensors_that_refuse_a_copy_leave_the_model_as_it_was(tmp_path):
    source = nn.Sequential(nn.Linear(2, 2), holding(b=torch.ones(3)))
    with torch.inference_mode():
        frozen = torch.zeros(3)
    for buffer in frozen, torch.zeros(1).expand(3):
        model = nn.Sequential(nn.Linear(2, 2), holding(b=buffer))
        assert_refused(saved(source, tmp_path), "1 cannot load its tensors", model)


def test_the_hooks_of_parents_run_once_and_see_their_children(tmp_path):
    def store_negated(module, state, prefix, _):
        state[prefix + "0.weight"] = -state[prefix + "0.weight"]

    def make():
        inner = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
        inner.register_state_dict_post_hook(store_negated)
        inner.register_load_state_dict_pre_hook(lambda *given: store_negated(*given[:4]))
        return nn.Sequential(inner, checkpoint_wrapper(nn.Linear(3, 3)))

    source, model, seen = make(), make(), []
    model.register_load_state_dict_post_hook(lambda *_: seen.append(model[1].bias.clone()))
    tw.load_checkpoint(model, saved(source, tmp_path))
    assert_same(model, source.state_dict())
    torch.testing.assert_close(seen, [source[1].bias.detach()], rtol=0, atol=0)


def test_a_lazy_layer_takes_its_shape_from_the_checkpoint(tmp_path):
    source = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
    model = nn.Sequential(nn.LazyLinear(4), nn.Linear(4, 2))
    with model[1].register_load_state_dict_pre_hook(refuse), pytest.raises(tw.Error):
        tw.load_checkpoint(model, saved(source, tmp_path))
    assert nn.parameter.is_lazy(model[0].weight)
    tw.load_checkpoint(model, tmp_path)
    assert torch.equal(model(x := torch.randn(5, 3)), source(x))


def test_tensors_that_share_memory_must_be_stored_alike(tmp_path):
    base, given = torch.zeros(3, 3), torch.randn(3, 3)
    model = nn.Sequential(holding(b=base), holding(b=base.detach()), holding(b=base.T))
    state = {"0.b": given, "2.b": given.T.contiguous()}
    assert_refused(write(tmp_path, state | {"1.b": -given}), "differ, but the model ties", model)
    assert_refused(write(tmp_path, state | {"2.b": -given}), "0.b shares memory", model)
    tw.load_checkpoint(model, write(tmp_path, state))
    assert torch.equal(base, given)


def test_a_models_own_tensors_may_have_any_name(tmp_path):
    names = "weight", "weight_scale", "row_offsets", "input_scale"
    source, model = (holding(**{name: torch.randn(2, 2) for name in names}) for _ in range(2))
    tw.load_checkpoint(model, saved(source, tmp_path))
    assert_same(model, source.state_dict())


def test_a_model_without_memory_is_refused(tmp_path):
    with pytest.raises(tw.Error, match="build the model on its device"):
        tw.load_checkpoint(Tiny().to("meta"), saved(Tiny(), tmp_path), strict=False)


@pytest.mark.parametrize(
    ("kind", "options", "buffer"),
    [
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}}, "inv_freq"),
        ("bert", {}, "position_ids"),
        ("gptj", {"rotary_dim": 8}, "embed_positions"),
    ],
)
def test_buffers_that_to_empty_has_erased_are_named(tmp_path, kind, options, buffer):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": 20, "num_hidden_layers": 1}
    config = transformers.AutoConfig.for_model(kind, num_attention_heads=2, **sizes, **options)
    model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16)
    seed = torch.get_rng_state()
    tw.load_checkpoint(model, saved(model, tmp_path))
    assert torch.equal(torch.get_rng_state(), seed)

    for each in (*model.to_empty(device="cpu").parameters(), *model.buffers()):
        each.data.zero_()  # What fresh memory holds.
    assert_refused(tmp_path, f"{buffer} has lost its values", model)
