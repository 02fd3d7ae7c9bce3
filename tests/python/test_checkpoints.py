"""`tw.load_checkpoint`, on damaged files and on formats that no package writes any longer."""

import json

import pytest
import torch
import transformers
from safetensors.torch import save_model

import tilewright as tw
from checkpoints import as_bitmask, assert_refused, assert_same, write
from models import Tiny, logits, packed, pruned

CONFIG = {
    "quantization_config": {
        "quant_method": "compressed-tensors",
        "sparsity_config": {"format": "sparse-24-bitmask", "sparsity_structure": "2:4"},
    }
}


@pytest.fixture
def source():
    model = pruned()
    model.up.weight.data[3, 4:12] = 0
    return model


@pytest.fixture
def dense(source):
    return {key: each.clone() for key, each in source.state_dict().items() if key != "head.weight"}


@pytest.fixture
def bitmask(dense):
    return as_bitmask("up.", dense["up.weight"]) | {
        key: each for key, each in dense.items() if key != "up.weight"
    }


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("form", ["dense", "bitmask"])
def test_a_sparse_checkpoint_loads_exactly(tensors, tmp_path, request, source, form, shards):
    model = Tiny().to(tensors.name, torch.float16)
    tw.load_checkpoint(model, write(tmp_path, request.getfixturevalue(form), shards, CONFIG))
    assert_same(model, source.state_dict())
    assert model.head.weight is model.embed.weight
    assert tw.accelerate(model, sparse=True, device="cpu").layers[0].sparse


def test_a_packed_layer_stays_packed(tensors, tmp_path, source, bitmask):
    model, _ = packed(tensors.name)
    tw.load_checkpoint(model, str(write(tmp_path, bitmask) / "model.safetensors"))
    assert torch.equal(model.up.weight.unpack().cpu(), source.up.weight)
    assert torch.equal(model.down.weight.unpack().cpu(), source.down.weight.T)


@pytest.mark.parametrize("codes", [torch.float8_e4m3fn, torch.int8])
@pytest.mark.parametrize("scale_shape", [(1,), (36, 1)])
def test_a_quantised_weight_is_scaled(tmp_path, dense, bitmask, codes, scale_shape):
    weight, scale = (dense["up.weight"] * 400).to(codes), torch.rand(scale_shape)
    extras = {"up.weight_scale": scale, "up.input_scale": torch.ones(1)}
    model = Tiny().half()
    tw.load_checkpoint(model, write(tmp_path, bitmask | as_bitmask("up.", weight) | extras))
    assert torch.equal(model.up.weight, (weight.float() * scale).half())


@pytest.mark.parametrize("form", ["dense", "bitmask"])
def test_a_scale_beside_values_is_not_applied(tmp_path, request, source, form):
    stored = request.getfixturevalue(form) | {"up.weight_scale": torch.full((36, 1), 2e-4)}
    tw.load_checkpoint(model := Tiny().half(), write(tmp_path, stored))
    assert_same(model, source.state_dict())


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("weight_scale", torch.ones(36, 3), "group_size"),
        ("weight_scale", torch.tensor([torch.nan]), "up.weight_scale is not finite"),
        ("weight_scale", torch.tensor([1e3]), "once scaled, holds 100000, which .*float16"),
        ("weight_scale", torch.tensor([1e38]), "once scaled, overflows"),
        ("weight_scale", torch.tensor([127], dtype=torch.uint8), "must be a float of 16 bits"),
        ("weight_zero_point", torch.ones(1), "up.weight_zero_point is torch.float32; it must be"),
        ("weight_global_scale", torch.tensor([4.0]), "with a up.weight_global_scale"),
        ("weight", torch.ones(36, 24, dtype=torch.uint8), "only signed ones"),
        ("weight", torch.ones(36, 12).byte().view(torch.float4_e2m1fn_x2), "in the format fp4"),
    ],
)
def test_codes_that_cannot_be_scaled_are_refused(tmp_path, dense, part, value, message, strict):
    codes = {"up.weight": torch.full((36, 24), 100).char(), "up.weight_scale": torch.ones(1)}
    assert_refused(write(tmp_path, dense | codes | {"up." + part: value}), message, strict=strict)


@pytest.mark.parametrize("codes", [torch.float8_e5m2, torch.int8, torch.int16, torch.int32])
def test_codes_without_a_scale_are_refused(tmp_path, dense, codes):
    stored = dense | {"up.weight": torch.ones(36, 24).to(codes)}
    assert_refused(write(tmp_path, stored), "has no weight_scale")


def test_a_tensor_that_the_index_omits_still_counts(tmp_path, dense):
    codes = {"up.weight": torch.ones(36, 24).char(), "up.weight_scale": torch.ones(1)}
    write(tmp_path, dense | codes | {"up.weight_zero_point": torch.ones(1)}, shards=2)
    index = tmp_path / "model.safetensors.index.json"
    places = json.loads(index.read_text())
    del places["weight_map"]["up.weight_zero_point"]
    index.write_text(json.dumps(places))
    assert_refused(tmp_path, "up.weight_zero_point is torch.float32")


def test_files_of_an_earlier_save_are_not_taken(tmp_path, source, dense):
    write(tmp_path, {key: -each for key, each in dense.items()}, shards=2)
    assert_refused(write(tmp_path, dense), "has both model.safetensors and .*; name the file")
    for shard in tmp_path.glob("part-*"):
        shard.unlink()
    tw.load_checkpoint(model := Tiny().half(), tmp_path)
    assert_same(model, source.state_dict())


def test_a_packed_model_saves_and_loads(tensors, tmp_path):
    saved, _ = packed(tensors.name)
    save_model(saved, tmp_path / "packed.safetensors")
    model = Tiny().to(tensors.name, torch.float16)
    tw.load_checkpoint(model, tmp_path)
    assert model.down.weight.dense_shape == (24, 36)
    tw.accelerate(model)
    assert torch.equal(logits(model), logits(saved))
    assert_refused(tmp_path, "is a packed torch.float16 weight", Tiny().bfloat16())


def test_a_packed_llama_goes_through_save_pretrained(tmp_path):
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        tie_word_embeddings=True,
    )
    saved, model = (transformers.LlamaForCausalLM(config).bfloat16().eval() for _ in range(2))
    for layer in saved.model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.data = tw.sparse.prune(layer.weight)
    assert (
        sum(layer.sparse for layer in tw.accelerate(saved, sparse=True, device="cpu").layers) == 14
    )
    saved.save_pretrained(tmp_path, max_shard_size="10KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    tw.load_checkpoint(model, tmp_path)
    tw.accelerate(model)
    tokens = torch.arange(7)[None]
    assert torch.equal(model(tokens).logits, saved(tokens).logits)


def flipped(bitmask):
    bitmask = bitmask.clone()
    bitmask[5, 1] |= 0xF0
    return bitmask


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("up.bitmask", flipped, "up.bitmask marks 4 of columns 12 to 15 in row 5"),
        ("up.bitmask", lambda t: t[:, :2].clone(), r"up.bitmask must be uint8 of shape \(36, 3\)"),
        ("up.bitmask", None, "has a part of up.weight, but lacks up.bitmask"),
        ("up.compressed", lambda t: t[1:], r"up.compressed has shape \(35, 12\)"),
        ("up.compressed", lambda t: t.to(torch.int8), "up.weight is torch.int8 .* no weight_scale"),
        ("up.shape", lambda t: t * 2**40, "up.compressed has shape"),
        ("up.shape", lambda t: t.float(), "up.shape must hold two integers"),
        ("up.pre_quant_scale", lambda _: torch.ones(24), "in the format ModelOpt"),
        ("up.output_scale", lambda _: torch.ones(1), "has up.output_scale, which the model"),
        ("up.row_offsets", lambda _: torch.ones(36), "in the format sparse-bitmask"),
        ("up.scale_packed", lambda _: torch.ones(36), "in the format marlin-24"),
        ("down.weight", lambda t: t.T.contiguous(), r"down.weight has shape \(24, 36\), but"),
        ("down.weight", lambda _: torch.zeros(200, dtype=torch.uint8), "down.weight: this is no"),
        ("down.bias", None, "lacks down.bias"),
        ("side.bias", lambda _: torch.ones(1), "has side.bias, which the model does not"),
    ],
)
def test_a_faulty_tensor_is_named_and_nothing_is_loaded(tmp_path, bitmask, key, change, message):
    old = bitmask.pop(key, None)
    assert_refused(write(tmp_path, bitmask | ({key: change(old)} if change else {})), message)


def test_a_checkpoint_of_another_model_is_refused_even_without_strict(tmp_path, dense):
    stored = {"model." + key: each for key, each in dense.items()}
    with pytest.raises(tw.Error, match=r"has none of the model's tensors, but model\.down"):
        tw.load_checkpoint(Tiny().half(), write(tmp_path, stored), strict=False)
    assert_refused(write(tmp_path, {}), "has none of the model's tensors", strict=False)


def test_tied_tensors_must_be_stored_alike(tmp_path, dense):
    model, embedding = Tiny().half(), dense["embed.weight"]
    tw.load_checkpoint(model, write(tmp_path, dense | {"head.weight": embedding.clone()}))
    assert torch.equal(model.head.weight, embedding)
    assert_refused(write(tmp_path, dense | {"head.weight": -embedding}), "differ, but the model")

    head = tw.sparse.pack(tw.sparse.prune(dense.pop("embed.weight")))
    assert_refused(write(tmp_path, dense | {"head.weight": head}), "packed, but the model ties")


def test_without_strict_the_common_tensors_load(tmp_path, dense):
    model, stored = Tiny().half(), {"up.bias": dense["up.bias"], "spare": torch.ones(1)}
    tw.load_checkpoint(model, write(tmp_path, stored), strict=False)
    assert torch.equal(model.up.bias, dense["up.bias"])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"compression_config": {"sparsity_config": {"format": "sparse-bitmask"}}}, "sparse-bit"),
        ({"quantization_config": {"format": "marlin-24"}}, "in the format marlin-24"),
        ({"quantization_config": {"quant_method": "quanto"}}, "in the format quanto"),
        ({"text_config": {"quantization_config": {"quant_method": "hqq"}}}, "in the format hqq"),
        (CONFIG | {"compression_config": {"format": "marlin-24"}}, "in the format marlin-24"),
        ({"quantization_config": {"moe_sparsity_config": {"method": "novice"}}}, "a moe_sparsity"),
        ({"quantization_config": "none"}, "quantization_config must be an object"),
        ([], "must hold a JSON object"),
    ],
)
def test_a_config_of_another_format_is_refused(tmp_path, dense, config, message):
    assert_refused(write(tmp_path, dense, config=config), message)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("part-1.safetensors", lambda data: data[:-1], "part-1.safetensors is damaged"),
        ("part-1.safetensors", lambda data: b"", "part-1.safetensors is damaged"),
        ("part-1.safetensors", lambda data: b"version https://git-lfs", "Git LFS pointer"),
        ("part-1.safetensors", None, "part-1.safetensors cannot be read"),
        ("model.safetensors.index.json", lambda data: data[:-1], "cannot be read as JSON"),
        ("model.safetensors.index.json", lambda data: b"{}", "has no weight_map"),
        ("model.safetensors.index.json", lambda d: d.replace(b"t-1", b"t-0"), "cannot give"),
        (
            "model.safetensors.index.json",
            lambda d: d.replace(b"part", b"../x"),
            "not a file beside",
        ),
        ("model.safetensors.index.json", None, "no one index to choose among"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, bitmask, name, change, message):
    path = write(tmp_path, bitmask, shards=2) / name
    if change:
        path.write_bytes(change(path.read_bytes()))
    else:
        path.unlink()
    assert_refused(tmp_path, message)


def test_a_pickle_is_never_opened(tmp_path, dense):
    torch.save(dense, tmp_path / "pytorch_model.bin")
    assert_refused(tmp_path, "has no safetensors file, only PyTorch pickles")
    assert_refused(tmp_path / "pytorch_model.bin", "is a PyTorch pickle")
    assert_refused(tmp_path / "absent", "absent cannot be read")
