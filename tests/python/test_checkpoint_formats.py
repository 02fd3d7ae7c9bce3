"""`tw.load_checkpoint` and `tw.from_pretrained`, on files that compressed-tensors writes."""

import json

import pytest
import torch
from safetensors.torch import load_file

import tilewright as tw
from checkpoints import assert_refused, assert_same, assert_values, formats_in, llama, write
from writers import with_compressed_tensors

ct = pytest.importorskip("compressed_tensors")
quantization = pytest.importorskip("compressed_tensors.quantization")
transform = pytest.importorskip("compressed_tensors.transform")

ATTENTION, MLP = "re:.*[qkvo]_proj$", "re:.*mlp.*proj$"
FP8 = {"num_bits": 8, "type": "float"}


def scheme(target, preset=None, **fields):
    if preset is None:
        return quantization.QuantizationScheme(targets=[target], **fields)
    return quantization.preset_name_to_scheme(preset, [target]).model_copy(update=fields)


def calibrated(*schemes, **config):
    """Has the parameters that llm-compressor would give it, though their values are arbitrary."""
    model = llama()
    config = quantization.QuantizationConfig(
        config_groups={f"group_{i}": each for i, each in enumerate(schemes)},
        ignore=["lm_head"],
        quantization_status="frozen",
        **config,
    )
    quantization.apply_quantization_config(model, config, show_progress=False)
    for name, each in model.named_parameters():
        if name.endswith("_scale"):
            each.data.uniform_(2e-4, 8e-4)
    return model


def save(model, folder, format=None, compress=True):
    """Returns the compressor."""
    compressor = ct.ModelCompressor.from_pretrained_model(model, quantization_format=format)
    if compress:
        compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return compressor


def config_of(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


def assert_loads_as(folder, source):
    tw.load_checkpoint(model := llama(), folder)
    state = source.state_dict()
    assert_same(model, {key: state[key] for key in model.state_dict()})


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("preset", ["FP8", "FP8_BLOCK", "W8A8", "W4A16_ASYM", "NVFP4", "MXFP4"])
def test_dense_gives_the_stored_weight(tmp_path, preset, compress):
    source = calibrated(scheme("Linear", preset))
    save(source, tmp_path, "dense", compress)
    assert config_of(tmp_path)["format"] == "dense"
    assert_loads_as(tmp_path, source)
    (tmp_path / "config.json").unlink()
    assert_loads_as(tmp_path, source)


@pytest.mark.parametrize(
    ("groups", "format"),
    [
        (lambda: [scheme("Linear", "FP8")], "float-quantized"),
        (lambda: [scheme("Linear", "FP8_DYNAMIC")], "float-quantized"),
        (lambda: [scheme("Linear", "W8A8")], "int-quantized"),
        (lambda: [scheme("Embedding", weights=FP8)], "naive-quantized"),
        (
            lambda: [scheme(MLP, weights={"num_bits": 4}, format="naive-quantized")],
            "naive-quantized",
        ),
        (lambda: [scheme(ATTENTION, "FP8"), scheme(MLP, "W8A8")], "mixed-precision"),
        (lambda: [scheme(ATTENTION, "FP8"), scheme(MLP, weights=FP8)], "mixed-precision"),
        (
            lambda: [scheme(ATTENTION, "FP8"), scheme(MLP, "W4A16_ASYM", format="dense")],
            "float-quantized",
        ),
    ],
)
def test_codes_load_as_their_package_expands_them(tmp_path, groups, format):
    source = calibrated(*groups())
    save(source, tmp_path).decompress_model(source)
    assert config_of(tmp_path)["format"] == format
    assert_loads_as(tmp_path, source)


def test_weights_that_were_expanded_are_not_scaled_again(tmp_path):
    source = calibrated(scheme("Linear", "FP8"))
    save(source, tmp_path).decompress_model(source)
    write(tmp_path, source.state_dict())
    assert config_of(tmp_path)["quantization_status"] == "compressed"
    assert_loads_as(tmp_path, source)


@pytest.mark.parametrize("preset", ["FP8", "W8A8"])
def test_codes_that_were_cast_are_not_taken_for_weights(tmp_path, preset):
    save(calibrated(scheme("Linear", preset)), tmp_path)
    cast = {key: each.bfloat16() for key, each in load_file(tmp_path / "model.safetensors").items()}
    assert_refused(write(tmp_path, cast), "unclear whether its weight_scale", llama())


def test_scales_of_activations_and_the_kv_cache_need_no_tensor(tmp_path):
    rounding = {"num_bits": 8, "symmetric": False}
    source = calibrated(
        scheme(MLP, weights=FP8, input_activations=rounding, output_activations=rounding),
        scheme("LlamaAttention", input_activations=FP8),
        kv_cache_scheme=FP8,
    )
    save(source, tmp_path).decompress_model(source)
    parts = {key.rpartition(".")[2] for key in load_file(tmp_path / "model.safetensors")}
    assert parts >= {"q_scale", "k_scale", "input_zero_point", "output_zero_point"}
    assert_loads_as(tmp_path, source)


@pytest.mark.parametrize(
    ("presets", "weights", "formats"),
    [
        (("W4A16", "W4A16_ASYM"), {}, ("int4", "int4")),
        (("W4A16_ASYM", "W8A16"), {"group_size": None, "strategy": "channel"}, ("int4", "int8")),
        (
            ("W8A16", "W8A8"),
            {"group_size": 32, "strategy": "group", "symmetric": False},
            ("int8", "int8"),
        ),
        (("FP8", "FP8_DYNAMIC"), {}, ("fp8", "fp8")),
        (("W8A8", "FP8_BLOCK"), {}, ("int8", "fp8_block")),
        (("NVFP4", "MXFP4"), {}, ("nvfp4", "mxfp4")),
        (("NVFP4A16", "NVFP4A16"), {}, ("nvfp4", "nvfp4")),
    ],
)
def test_weights_stay_quantised_with_their_packages_values(tmp_path, presets, weights, formats):
    presets = dict(zip((ATTENTION, MLP), presets, strict=True))
    state = with_compressed_tensors(llama(), tmp_path, presets, shard="40KB", **weights)
    assert (tmp_path / "model.safetensors.index.json").exists()
    tw.load_checkpoint(loaded := llama(), tmp_path, dequantize=False)
    for model in loaded, tw.from_pretrained(tmp_path):
        found = formats_in(model)
        assert (len(found), found["o_proj"], found["down_proj"]) == (7, *formats)
        # It may round NVFP4's two scales together, and an 8-bit code less its zero point, first.
        assert_values(model, state, rtol=2**-7 if {"nvfp4", "int8"} & {*formats} else 0)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("preset", "by_config", "by_tensors"),
    [
        ("W3A16", "in the format pack-quantized of 3 bits", "inputs in 4 or 8 bits"),
        ("MXFP8", "in the format mxfp8-quantized", "one for each block of 128x128"),
        ("MXFP6A16", "in the format mxfp6-pack-quantized", "weight_packed has shape"),
    ],
)
def test_one_group_of_another_format_is_refused(tmp_path, preset, by_config, by_tensors, strict):
    save(calibrated(scheme(ATTENTION, "W8A8"), scheme(MLP, preset)), tmp_path)
    assert_refused(tmp_path, by_config, llama(), strict)
    (tmp_path / "config.json").unlink()
    assert_refused(tmp_path, by_tensors, llama(), strict)


def test_zero_points_are_never_passed_over(tmp_path):
    source = calibrated(scheme(MLP, weights={"symmetric": False}, format="int-quantized"))
    source.model.layers[0].mlp.up_proj.weight_zero_point.data.fill_(3)
    save(source, tmp_path).decompress_model(source)
    tw.load_checkpoint(model := llama(), tmp_path)
    assert_values(model, source.state_dict())
    stored = load_file(tmp_path / "model.safetensors")
    write(tmp_path, {key: each.clone() for key, each in stored.items() if "zero" not in key})
    assert_refused(tmp_path, "asymmetric, but there is no", llama(), strict=False)


@pytest.mark.parametrize("strict", [True, False])
def test_transforms_are_refused_by_name(tmp_path, strict):
    places = [
        {"targets": "re:.*down_proj$", "location": "input"},
        {"targets": "re:.*down_proj$", "location": "weight_input", "inverse": True},
    ]
    config = transform.TransformConfig(config_groups={"R4": {"type": "hadamard", "apply": places}})
    transform.apply_transform_config(source := llama(), config)
    save(source, tmp_path)
    assert_refused(tmp_path, "has a transform_config", llama(), strict)
    (tmp_path / "config.json").unlink()
    assert_refused(tmp_path, "R4_input.weight, of a transform_config", llama(), strict)


def test_a_model_that_holds_codes_takes_them_unscaled(tmp_path):
    source, model, dense = (calibrated(scheme("Linear", "FP8")) for _ in range(3))
    save(source, tmp_path)
    ct.ModelCompressor.from_pretrained_model(model).compress_model(model)
    tw.load_checkpoint(model, tmp_path)
    assert_same(model, source.state_dict())
    assert model.model.layers[0].mlp.up_proj.weight.dtype == torch.float8_e4m3fn
    assert_refused(tmp_path, "only one of them is quantised", dense, strict=False)
