"""Making, storing and multiplying quantised weights."""

import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

import tilewright as tw
from backends import ACTIVATIONS, TORCH_DTYPES, assert_product, dtype_of, exact, needs_gpu
from schemes import SCHEMES, every_scheme, moved, quantize, random_parts, values_of


def bytes_of(weight):
    return exact(np.array(weight) if isinstance(weight, np.ndarray) else weight[:])


def assert_values(weight, expected):
    """Within one rounding to float32, and one more for a global scale."""
    torch.testing.assert_close(exact(weight.unpack("f32")), expected, rtol=2.0**-23, atol=0)


def assert_linear(result, x, weight, **terms):
    """A kernel multiplies by the values as they are, or as they round to the type of `x`."""
    try:
        assert_product(result, x, weight.unpack(dtype_of(x)).T, **terms)
    except AssertionError:
        assert_product(result, x, values_of(weight.parts()).T, **terms)


@every_scheme
@pytest.mark.parametrize("shape", [(19, 70), (130, 300), (2, 17, 129)])
def test_pack_keeps_a_callers_parts(backend, scheme, shape):
    parts = random_parts(scheme, shape)
    weight = tw.quantized.pack(**moved(parts, backend))
    assert isinstance(weight, tw.quantized.Weight)
    assert isinstance(weight, tw.PackedWeight)
    assert not isinstance(weight, tw.sparse.Weight)
    described = weight.dense_shape, weight.format, weight.group_size, weight.symmetric
    assert described == (shape, parts["format"], parts["group_size"], "zero_points" not in parts)
    assert_values(weight, values_of(parts))

    returned = weight.parts()
    for name, given in parts.items():
        if torch.is_tensor(given):
            assert torch.equal(exact(returned[name]), exact(given)), name
    assert torch.equal(bytes_of(tw.quantized.pack(**returned)), bytes_of(weight))


@pytest.mark.parametrize("scheme", ["int4-32", "int8-64-zeros"])
@pytest.mark.parametrize("shape", [(19, 200), (2, 5, 128)])
def test_act_order(backend, scheme, shape):
    parts = random_parts(scheme, shape, act_order=True)
    weight = tw.quantized.pack(**moved(parts, backend))
    assert weight.act_order
    assert_values(weight, values_of(parts))
    assert torch.equal(values_of(weight.parts()), values_of(parts))
    if len(shape) == 2:
        x = backend.random(3, shape[1])
        assert_linear(tw.linear(x, weight), x, weight)


def test_a_g_idx_that_is_in_order_is_dropped():
    parts = random_parts("int4-32", (4, 70))
    weight = tw.quantized.pack(**parts, g_idx=torch.arange(70, dtype=torch.int32) // 32)
    assert not weight.act_order
    assert torch.equal(bytes_of(weight), bytes_of(tw.quantized.pack(**parts)))


def test_parts_come_in_any_strides_and_in_their_own_types(tensors):
    parts = moved(random_parts("nvfp4", (2, 5, 40)), tensors)
    other = {"codes": parts["codes"].mT.contiguous().mT}
    other["scales"] = parts["scales"].view(torch.float8_e4m3fn)
    each = torch.tensor([0.5, 3], device=tensors.name)
    for given, full in (0.25, 0.25), (each[0], 0.5), (each.bfloat16(), each[:, None]), (None, 1):
        parts["global_scale"][:] = full
        assert_values(
            tw.quantized.pack(**parts | other | {"global_scale": given}), values_of(parts)
        )

    parts = moved(random_parts("fp8", (5, 40)), tensors)
    parts["scales"] = parts["scales"].bfloat16().requires_grad_()
    weight = tw.quantized.pack(**parts | {"codes": parts["codes"].view(torch.float8_e4m3fn)})
    assert weight.dense_dtype == torch.bfloat16
    assert_values(weight, values_of(parts).detach())


U8 = torch.uint8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "int3"}, "format must be one of 'int4'.* not 'int3'"),
        ({"group_size": 48}, "group_size must be a positive multiple of 32"),
        ({"group_size": None}, r"scales has shape \(4, 3\).* group_size=None need \(4, 1\)"),
        ({"codes": torch.zeros(4, 70, dtype=torch.int8)}, "codes has type int8.* add 8"),
        ({"codes": torch.zeros(70, dtype=U8)}, r"it must be \[N, K\] or \[E, N, K\]"),
        ({"codes": [[1]]}, "codes must be a PyTorch tensor"),
        ({"codes": torch.full((4, 70), 16, dtype=U8)}, "row 0, column 0 is over 15"),
        ({"scales": None}, "scales must be a PyTorch tensor"),
        ({"scales": torch.ones(3, 4)}, r"scales has shape \(3, 4\).* need \(4, 3\)"),
        ({"scales": torch.ones(4, 3).double()}, "scales has type float64"),
        ({"scales": np.ones((4, 3), "f4")}, "one framework"),
        ({"scales": torch.ones(4, 3, device="meta")}, "scales is on meta"),
        ({"scales": torch.full((4, 3), torch.nan)}, "scale"),
        ({"zero_points": torch.ones(4, 1, dtype=U8)}, r"zero_points has shape \(4, 1\)"),
        ({"g_idx": torch.zeros(69, dtype=torch.int32)}, r"g_idx has shape \(69,\)"),
        ({"g_idx": torch.full((70,), 2**32)}, "g_idx holds 4294967296, but scales has 3 groups"),
        ({"global_scale": 2.0}, "only nvfp4 has a global_scale"),
        ({"format": "mxfp4"}, "scales has type float16, but mxfp4 needs uint8"),
        ({"format": "nvfp4"}, "nvfp4 has a scale for each 16 columns"),
        ({"dtype": torch.int8}, "dtype must be"),
    ],
)
def test_pack_names_what_is_wrong(change, message):
    with pytest.raises(tw.Error, match=message):
        tw.quantized.pack(**random_parts("int4-32", (4, 70)) | change)


@every_scheme
@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_quantize_rounds_to_within_a_step(backend, scheme, dtype):
    dense = backend.random(300, 21, dtype=dtype).T
    weight = quantize(dense, scheme)
    assert (weight.dense_shape, weight.dense_dtype) == ((21, 300), dense.dtype)
    assert weight.unpack().dtype == dense.dtype
    assert_values(weight, values_of(weight.parts()))
    # Half of the widest step between two codes, or what a power of two can clip, over the range.
    step = {"int4": 1 / 14, "int8": 1 / 127, "mxfp4": 1 / 4, "nvfp4": 1 / 5}.get(
        weight.format, 1 / 27
    )
    error = (values_of(weight.parts()) - exact(dense)).abs()
    assert 0 < error.max() <= 1.01 * step * exact(dense).abs().max()


@every_scheme
def test_a_stack_is_its_experts(backend, scheme):
    dense = backend.random(3, 17, 70)
    stack = quantize(dense, scheme)
    for values, expert in zip(stack.unpack(), dense, strict=True):
        assert torch.equal(exact(values), exact(quantize(expert, scheme).unpack()))
    with pytest.raises(tw.Error, match=r"weight has shape \(3, 17, 70\)"):
        tw.linear(dense[0], stack)


@needs_gpu
@every_scheme
def test_the_cpu_and_the_gpu_write_the_same_bytes(scheme):
    dense = torch.randn(130, 300).bfloat16()
    assert torch.equal(quantize(dense.cuda(), scheme).cpu(), quantize(dense, scheme))


@pytest.mark.parametrize(
    ("weight", "format", "options", "message"),
    [
        (torch.ones(4), "int4", {}, r"\[N, K\] or \[E, N, K\]"),
        (torch.ones(4, 4).double(), "int4", {}, "weight has type torch.float64"),
        (torch.full((4, 4), torch.inf), "int8", {}, "row 0"),
        (torch.ones(4, 4), "int4", {"group_size": -1}, "or None for one scale a row"),
        (torch.ones(4, 4), "int4", {"symmetric": 0}, "symmetric must be True or False"),
        (torch.ones(4, 4), "fp8", {"group_size": 32}, "fp8 has a scale for each row"),
        (torch.ones(4, 4), "mxfp4", {"symmetric": False}, "mxfp4 has no zero points"),
        ([[1.0]], "int4", {}, "weight must be a PyTorch tensor"),
    ],
)
def test_quantize_names_what_is_wrong(weight, format, options, message):
    with pytest.raises(tw.Error, match=message):
        tw.quantize(weight, format, **options)


@every_scheme
@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("rows", [(), (2, 3), (70,)])
def test_one_weight_serves_every_type(backend, scheme, dtype, rows):
    weight = tw.quantized.pack(**moved(random_parts(scheme, (37, 200)), backend))
    x = backend.random(*rows, 200, dtype=dtype)
    result = tw.linear(x, weight)
    assert result.dtype == x.dtype
    assert_linear(result, x, weight)


@every_scheme
@pytest.mark.parametrize("k", [7392, 10944])
def test_depths_that_are_no_multiple_of_a_group(tensors, scheme, k):
    weight, x = quantize(tensors.random(20, k) / 64, scheme), tensors.random(3, k)
    assert_linear(tw.linear(x, weight), x, weight)


@every_scheme
@pytest.mark.parametrize(("m", "n", "k"), [(0, 5, 64), (3, 0, 64), (3, 5, 0), (1, 1, 1)])
def test_the_least_sizes(backend, scheme, m, n, k):
    weight, x, bias = (
        quantize(backend.random(n, k), scheme),
        backend.random(m, k),
        backend.random(n),
    )
    assert_product(tw.linear(x, weight, bias), x, weight.unpack().T, bias=bias[None] if n else None)
    assert tw.quantized.pack(**weight.parts()).dense_shape == (n, k)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_whole_epilogue(backend, activation):
    weight, x = quantize(backend.random(24, 100)), backend.random(100, 5).T
    terms = {"bias": backend.random(24), "c": backend.random(5, 24, dtype="f32"), "beta": 2}
    terms |= {"alpha": 0.5, "activation": activation}
    out = backend.full((5, 24), torch.nan, "f32")
    assert tw.linear(x, weight, **terms, out=out, constant_weight=True) is out
    assert_linear(out, x, weight, **terms)
    scales = backend.full((24,), 4.0, "f32")
    assert_linear(tw.linear(x, weight, scale_b=scales), x, weight, alpha=4)


def test_fused_layers(backend):
    x, norm, bias = backend.random(5, 96), backend.random(96), backend.random(24)
    weights = [quantize(backend.random(n, 96)) for n in (24, 24, 8)]
    for result, weight, each in zip(
        tw.linear(x, weights, (bias, None, None)), weights, (bias, None, None), strict=True
    ):
        assert_linear(result, x, weight, bias=each)

    def through(weights, **options):
        gated = tw.gated_linear(x, *weights[:2], rms_norm=(norm, 1e-5), **options)
        return exact(gated), exact(tw.linear(x, weights[2], rms_norm=(norm, 1e-5), alpha=2))

    for ours, dense in zip(through(weights), through([w.unpack() for w in weights]), strict=True):
        torch.testing.assert_close(ours, dense, rtol=0, atol=2.0**-8 * dense.abs().max())


@pytest.mark.parametrize("scheme", ["fp8", "fp8_block"])
def test_quantize_input(backend, scheme):
    """Each row's largest value is 448 in every block, so its scale is 1 and only e4m3 rounds."""
    x = torch.randn(5, 256) * 50
    x[:, ::128] = 448
    x, rounded = backend.put(x), x.half().to(torch.float8_e4m3fn).double()
    weight = quantize(backend.random(24, 256) / 8, scheme)
    values = values_of(weight.parts())
    options = {"quantize_input": True, "out_dtype": "f32"}
    for result in tw.linear(x, weight, **options), *tw.linear(x, (weight, weight), **options):
        error = (exact(result) - rounded @ values.T).abs()
        assert (error <= 2.0**-9 * (rounded.abs() @ values.abs().T)).all()
        assert error.norm() < (exact(result) - exact(x) @ values.T).norm() / 8


def test_quantize_input_needs_an_fp8_weight(backend):
    x = backend.random(5, 64)
    for weight in x, quantize(x), (quantize(x), quantize(x)):
        with pytest.raises(tw.Error, match="quantize_input"):
            tw.linear(x, weight, quantize_input=True)
    with pytest.raises(tw.Error, match="quantize_input must be True or False"):
        tw.linear(x, quantize(x, "fp8"), quantize_input=1)


@every_scheme
def test_batch_invariance(tensors, scheme):
    weight, x = quantize(tensors.random(72, 512), scheme), tensors.random(150, 512)
    with tw.hints(batch_invariant=True):
        whole = tw.linear(x, weight)
        assert all(torch.equal(tw.linear(x[:m], weight), whole[:m]) for m in (1, 9, 65))


@every_scheme
def test_explain_takes_a_format_or_a_weight(tensors, scheme):
    format, options = SCHEMES[scheme]
    weight, x = quantize(tensors.random(256, 512), scheme), tensors.random(4, 512)
    plan = tw.explain(4, 256, 512, "f16", quantized=weight, device=tensors.name)
    assert plan == tw.explain(4, 256, 512, "f16", quantized=format, **options, device=tensors.name)
    assert torch.equal(tw.linear(x, weight, kernel=plan.kernel), tw.linear(x, weight))
    assert tw.explain(4, 256, 512, "f16", quantized=weight, gated=True, device="h100").steps
    with pytest.raises(tw.Error, match="group_size and symmetric need a format"):
        tw.explain(4, 256, 512, "f16", group_size=32)


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return io.BytesIO(file.getvalue())


def assert_same(copied, weight):
    assert type(copied) is type(weight)
    assert torch.equal(exact(copied.unpack()), exact(weight.unpack()))


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        lambda weight: pickle.loads(pickle.dumps(weight)),
        lambda weight: weight.to("cpu").to(weight.device),
        tw.quantized.load,
    ],
)
def test_a_copy_is_a_weight(backend, duplicate):
    weight = quantize(backend.random(20, 70))
    assert_same(duplicate(weight), weight)


def test_files_hold_a_weight(tensors):
    weight = quantize(tensors.random(20, 70, dtype="bf16"), "nvfp4")
    assert_same(torch.load(saved(weight), weights_only=True), weight)
    stored = safetensors.torch.load(safetensors.torch.save({"w": weight}))["w"].to(tensors.name)
    assert_same(tw.quantized.load(stored), weight)
    with pytest.raises(tw.Error, match=r"tw\.quantized\.load"):
        tw.linear(weight.unpack(), stored)
    with pytest.raises(tw.Error):
        tw.sparse.load(stored)
    stored[200] ^= 1
    with pytest.raises(tw.Error, match="checksum"):
        tw.quantized.load(stored)


def test_a_new_process_opens_a_saved_weight(tmp_path):
    torch.save(quantize(torch.eye(5)), tmp_path / "weight.pt")
    program = "import sys, torch, tilewright; assert torch.load(sys.argv[1]).format == 'int4'"
    subprocess.run([sys.executable, "-c", program, tmp_path / "weight.pt"], check=True, timeout=120)


def test_a_buffer_takes_only_its_like(tensors):
    dense, module = tensors.random(20, 64), torch.nn.Module()
    module.register_buffer("weight", quantize(dense * 0))
    module.half().load_state_dict({"weight": quantize(dense)[:]})
    assert_same(module.weight, quantize(dense))
    with pytest.raises(tw.Error, match=r"\(mxfp4\) cannot replace one of f16 20x64 \(int4, groups"):
        module.weight.copy_(quantize(dense, "mxfp4"))
    module.weight[200] += 1
    with pytest.raises(tw.Error, match="checksum"):
        tw.linear(dense, module.weight)


def test_a_2_4_weight_unpacks_into_any_type(backend):
    dense = tw.sparse.prune(backend.random(5, 16))
    packed = tw.sparse.pack(dense)
    assert isinstance(packed, tw.PackedWeight)
    assert dtype_of(wide := packed.unpack("f32")) == TORCH_DTYPES["f32"]
    assert torch.equal(exact(wide), exact(dense))
