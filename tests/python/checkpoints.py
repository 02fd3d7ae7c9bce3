"""What the tests of `tw.load_checkpoint` and `tw.from_pretrained` share."""

import copy
import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from transformers.pytorch_utils import Conv1D

import tilewright as tw
from models import Tiny


def write(folder, tensors, shards=1, config=None):
    """Neighbouring tensors go to different shards."""
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        save_file(tensors, folder / "model.safetensors")
        return folder
    places = {key: f"part-{i % shards}.safetensors" for i, key in enumerate(tensors)}
    for name in set(places.values()):
        save_file({key: tensors[key] for key in tensors if places[key] == name}, folder / name)
    index = {"metadata": {}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


def assert_same(model, state):
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0, check_device=False)


def assert_refused(path, message, model=None, strict=True, **options):
    """The model must keep its layers, its values, and the tensors that an optimiser may hold."""

    def outline():
        return repr(model), [(id(t), t.data_ptr()) for t in (*model.parameters(), *model.buffers())]

    model = Tiny().half() if model is None else model
    state, before = copy.deepcopy(model.state_dict()), outline()
    with pytest.raises(tw.Error, match=message):
        tw.load_checkpoint(model, path, strict=strict, **options)
    assert outline() == before
    assert_same(model, state)


def as_bitmask(prefix, weight):
    """Keeps the two largest of four, which may be zeros."""
    groups = weight.float().abs().unflatten(1, (-1, 4))
    mask = torch.zeros_like(groups, dtype=torch.bool).scatter(2, groups.topk(2).indices, True)
    mask = mask.flatten(1)
    return {
        prefix + "shape": torch.tensor(weight.shape).view(2, 1),
        prefix + "compressed": weight.float()[mask].view(len(weight), -1).to(weight.dtype),
        prefix + "bitmask": torch.from_numpy(np.packbits(mask.numpy(), -1, bitorder="little")),
    }


def llama(**options):
    sizes = {"vocab_size": 64, "hidden_size": 128, "intermediate_size": 256}
    config = transformers.LlamaConfig(
        **sizes | {"num_hidden_layers": 1, "num_attention_heads": 2} | options
    )
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def formats_in(model):
    """Of each quantised weight, by its layer's own name."""
    weights = ((key.split(".")[-2], each) for key, each in model.named_parameters())
    return {name: each.format for name, each in weights if isinstance(each, tw.quantized.Weight)}


def assert_values(model, state, rtol=0):
    """Its weights stand for these, in whatever form it holds them."""
    held = {key: each.detach() * 1 for key, each in model.state_dict(keep_vars=True).items()}
    wanted = {key: state[key].to(each) for key, each in held.items()}
    torch.testing.assert_close(held, wanted, rtol=rtol, atol=0)


# Each of the following makes up a layer of [rows, cols] in one format, a field at a time. It
# returns the stored parts, and the float64 values that they stand for.

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]).double()
E4M3 = torch.float8_e4m3fn


def words(fields, bits, order=None, dtype=torch.int32):
    """Along the last dimension, lowest first."""
    count = 8 * dtype.itemsize // bits
    fields = torch.nn.functional.pad(fields, (0, -fields.shape[-1] % count))
    fields = fields.unflatten(-1, (-1, count))[..., order or slice(None)]
    return (fields << bits * torch.arange(count)).sum(-1).to(dtype).contiguous()


def integers(rows, cols, bits, group_size, symmetric, act_order=False):
    g_idx = (torch.randperm(cols) if act_order else torch.arange(cols)) // (group_size or cols)
    codes, shape = torch.randint(2**bits, (rows, cols)), (rows, int(g_idx.max()) + 1)
    zeros = torch.full(shape, 2 ** (bits - 1)) if symmetric else torch.randint(2**bits, shape)
    scales = (torch.randn(shape) / 2**bits / 8).half()
    return codes, zeros, scales, g_idx.int(), (codes - zeros[:, g_idx]) * scales.double()[:, g_idx]


def gptq(rows, cols, bits=4, group_size=32, symmetric=False, act_order=False, version=1):
    codes, zeros, scales, g_idx, values = integers(
        rows, cols, bits, group_size, symmetric, act_order
    )
    qzeros = words(zeros.T, bits) - ({4: 0x11111111, 8: 0x01010101}[bits] if version == 1 else 0)
    parts = {"qweight": words(codes, bits).T, "qzeros": qzeros, "scales": scales.T, "g_idx": g_idx}
    return parts, values


def awq(rows, cols, group_size=32):
    codes, zeros, scales, _, values = integers(rows, cols, 4, group_size, symmetric=False)
    qweight, qzeros = (words(each.T, 4, [0, 2, 4, 6, 1, 3, 5, 7]) for each in (codes, zeros))
    return {"qweight": qweight, "qzeros": qzeros, "scales": scales.T}, values


def pack_quantized(rows, cols, bits=4, group_size=32, symmetric=False, act_order=False):
    codes, zeros, scales, g_idx, values = integers(
        rows, cols, bits, group_size, symmetric, act_order
    )
    parts = {"weight_packed": words(codes, bits), "weight_scale": scales}
    parts |= {"weight_shape": torch.tensor([rows, cols])}
    parts |= {} if symmetric else {"weight_zero_point": words(zeros.T, bits).T}
    return parts | ({"weight_g_idx": g_idx} if act_order else {}), values


def int8(rows, cols, group_size=None, symmetric=True):
    codes, zeros, scales, _, values = integers(rows, cols, 8, group_size, symmetric)
    parts = {"weight": (codes - 128).char(), "weight_scale": scales}
    return parts | ({} if symmetric else {"weight_zero_point": (zeros - 128).char()}), values


def fp8(rows, cols, block=(1, None), part="weight_scale", dtype=torch.bfloat16):
    height, width = block[0] or rows, block[1] or cols
    codes = (64 * torch.randn(rows, cols)).to(E4M3)
    scales = (torch.rand(-(-rows // height), -(-cols // width)) / 1000 + 1e-4).to(dtype)
    each = scales.double()[torch.arange(rows) // height][:, torch.arange(cols) // width]
    return {"weight": codes, part: scales}, codes.double() * each


def fp4(rows, cols, writer):
    codes, size = torch.randint(16, (rows, cols)), 32 if writer == "mxfp4" else 16
    pairs, shape = words(codes, 4, dtype=torch.uint8), (rows, -(-cols // size))
    if writer == "mxfp4":
        scales = torch.randint(117, 123, shape).byte()
        parts, factors = {"weight_packed": pairs}, 2 ** (scales.double() - 127)
    else:
        scales = (8 * torch.rand(shape)).to(E4M3)
        factors = scales.double() / 256
        parts = {"weight_packed": pairs, "weight_global_scale": torch.tensor([256.0])}
    if writer == "modelopt":
        parts = {"weight": pairs, "weight_scale_2": torch.tensor(1 / 256)}
        parts |= {"input_scale": torch.tensor(0.5)}
    return parts | {"weight_scale": scales}, E2M1[codes] * factors[:, torch.arange(cols) // size]


def quantise(model, make, skip=("lm_head",)):
    """The tensors of a checkpoint whose layers `make` has made up, and the values of all."""
    stored, values = {}, dict(model.state_dict())
    for key, held in model.state_dict().items():
        layer = model.get_submodule(name := key.rpartition(".")[0])
        is_linear, is_conv1d = isinstance(layer, torch.nn.Linear), isinstance(layer, Conv1D)
        if key.endswith(".weight") and (is_linear or is_conv1d) and name not in skip:
            parts, weight = make(*held.shape[:: -1 if is_conv1d else 1])
            stored |= {f"{name}.{part}": each.contiguous() for part, each in parts.items()}
            values[key] = weight.T if is_conv1d else weight
        else:
            stored[key] = held.clone()
    return stored, values
