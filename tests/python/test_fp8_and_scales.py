"""fp8 inputs, and the scales that any input may have."""

import pytest
import torch

import tilewright as tw
from backends import TORCH_DTYPES, dtype_of, exact


def integers(backend, *shape, dtype="f16"):
    """Small enough that every kernel's sum is exact."""
    return backend.put(torch.randint(-3, 4, shape), dtype)


def scales(backend, *shape):
    return backend.put(torch.randint(2, 100, shape), "f32")


@pytest.mark.parametrize("m", [1, 16, 200])
@pytest.mark.parametrize("out_dtype", [None, "f16", "bf16", "f32"])
def test_an_fp8_layer_is_rounded_once(tensors, m, out_dtype):
    x, weight = (integers(tensors, rows, 272, dtype="e4m3") for rows in (m, 136))
    scale_a, scale_b = scales(tensors, m) / 64, scales(tensors, 136) / 64
    bias = integers(tensors, 136, dtype="bf16")
    result = tw.linear(x, weight, bias, scale_a=scale_a, scale_b=scale_b, out_dtype=out_dtype)

    expected = exact(scale_a)[:, None] * exact(scale_b) * (exact(x) @ exact(weight).T) + exact(bias)
    assert dtype_of(result) == TORCH_DTYPES[out_dtype or "bf16"]
    assert torch.equal(result.cpu(), expected.to(result.dtype))


def test_fp8_takes_any_layout_and_batch(tensors):
    a, b = integers(tensors, 3, 45, 70, dtype="e4m3"), integers(tensors, 45, 67, dtype="e4m3")
    out = tensors.full((3, 70, 67), 0.0)
    assert torch.equal(exact(tw.matmul(a.mT, b, out=out)), exact(a).mT @ exact(b))


def test_every_fp8_code_means_what_it_does_to_pytorch(tensors):
    codes = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn)[:, None]
    result = tw.matmul(codes.to(tensors.name), tensors.full((1, 1), 1.0, "e4m3"), out_dtype="f32")
    torch.testing.assert_close(result.cpu(), codes.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("shapes", "seen_as"),
    [
        ({"scale_a": (), "scale_b": ()}, {}),
        ({"scale_a": (1,), "scale_b": (1, 1)}, {}),
        ({"scale_a": (5,), "scale_b": (7,)}, {"scale_a": (5, 1)}),
        ({"scale_a": (5, 1), "scale_b": (1, 7)}, {}),
        ({"scale_a": (2, 3, 5, 1), "scale_b": (7,)}, {}),
        ({"scale_a": (30,), "scale_b": ()}, {"scale_a": (2, 3, 5, 1)}),
        ({"scale_a": (30, 1), "scale_b": ()}, {"scale_a": (2, 3, 5, 1)}),
        ({"scale_a": (2, 1, 1, 1), "scale_b": (3, 1, 7)}, {}),
    ],
)
@pytest.mark.parametrize("b_batch", [(), (3,)])
def test_scales_follow_their_rows_and_columns(backend, shapes, seen_as, b_batch):
    a, b = integers(backend, 2, 3, 5, 16), integers(backend, *b_batch, 16, 7)
    given = {name: scales(backend, *shape) for name, shape in shapes.items()}
    expected = exact(a) @ exact(b)
    for name, scale in given.items():
        expected = expected * exact(scale).reshape(seen_as.get(name, shapes[name]))
    assert torch.equal(exact(tw.matmul(a, b, out_dtype="f32", **given)), expected)


@pytest.mark.parametrize("shape", [(6,), (1, 6), (6, 1)])
@pytest.mark.parametrize("x_shape", [(16,), (6, 16), (4, 1, 16)])
def test_a_weights_scale_is_per_output_feature(backend, shape, x_shape):
    x, weight = integers(backend, *x_shape), integers(backend, 6, 16)
    scale = scales(backend, *shape)
    expected = exact(x) @ exact(weight).T * exact(scale).flatten()
    assert torch.equal(exact(tw.linear(x, weight, scale_b=scale, out_dtype="f32")), expected)


def test_scales_may_be_strided(backend):
    a, b = integers(backend, 4, 1, 16), integers(backend, 16, 7)
    scale_a, scale_b = scales(backend, 4, 3)[:, 1], scales(backend, 14)[::2]
    expected = exact(a) @ exact(b) * exact(scale_a)[:, None, None] * exact(scale_b)
    result = tw.matmul(a, b, scale_a=scale_a, scale_b=scale_b, out_dtype="f32")
    assert torch.equal(exact(result), expected)


def test_an_empty_batch_has_empty_scales(backend):
    a, b = integers(backend, 0, 5, 16), integers(backend, 16, 7)
    assert tw.matmul(a, b, scale_a=scales(backend, 0, 5, 1)).shape == (0, 5, 7)
