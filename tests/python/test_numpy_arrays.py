"""What only NumPy arrays can be."""

import numpy as np
import pytest

import tilewright as tw
from backends import Backend, assert_product

random = Backend("numpy").random


def read_only(array):
    array.flags.writeable = False
    return array


def byte_swapped(array):
    return array.astype(array.dtype.newbyteorder())


def misaligned(array):
    records = np.zeros(array.shape, [("pad", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("change", [read_only, byte_swapped, misaligned, np.flip])
def test_unusual_inputs(change, dtype):
    a, b, bias, c = (change(random(*s, dtype=dtype)) for s in [(3, 4), (4, 5), (5,), (3, 5)])
    assert_product(tw.matmul(a, b, bias=bias, c=c, beta=1), a, b, bias=bias, c=c, beta=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [(read_only, "read-only"), (byte_swapped, "native byte order"), (misaligned, "aligned")],
)
def test_unusable_outputs(change, message):
    out = change(np.zeros((3, 5), np.float16))
    with pytest.raises(tw.Error, match=f"out .*{message}"):
        tw.matmul(random(3, 4), random(4, 5), out=out)
    assert not out.any()


def test_a_mapped_file(tmp_path):
    np.save(tmp_path / "weight.npy", random(5, 4))
    x, weight = random(3, 4), np.load(tmp_path / "weight.npy", mmap_mode="r")
    assert_product(tw.linear(x, weight), x, weight.T)


def test_a_mask_is_not_ignored():
    with pytest.raises(tw.Error, match="a is a masked array"):
        tw.matmul(np.ma.masked_less(random(3, 4), 0), random(4, 5))
