"""CuPy arrays, on CuPy's current stream and from its allocator."""

import copy
import pickle

import numpy as np
import pytest
import torch

import tilewright as tw
from backends import assert_product, needs_gpu
from bags import Bags, assert_pooled

cupy = pytest.importorskip("cupy")
pytestmark = needs_gpu


def put(tensor, dtype="float16"):
    """Through bytes, since CuPy converts nothing to fp8."""
    owner = np if hasattr(np, dtype) else pytest.importorskip("ml_dtypes")
    data = tensor.to(getattr(torch, dtype)).view(torch.uint8).numpy()
    return cupy.asarray(data).view(getattr(owner, dtype))


def random(*shape, dtype="float16"):
    return put(torch.randn(shape), dtype)


def fetch(array):
    assert type(array) is cupy.ndarray
    return torch.from_numpy(array.view(np.uint8).get()).view(getattr(torch, array.dtype.name))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float8_e4m3fn"])
def test_a_product_in_each_type(dtype):
    x, weight = random(3, 5, 70, dtype=dtype), random(24, 70, dtype=dtype)
    bias = random(24, dtype="float32")
    result = tw.linear(x, weight, bias, activation="relu")
    assert result.dtype.name == ("bfloat16" if "8" in dtype else dtype)
    assert_product(fetch(result), fetch(x), fetch(weight).T, bias=fetch(bias), activation="relu")
    assert tw.linear(x, weight, out_dtype=cupy.float32).dtype == np.float32


def test_strides_out_and_odd_sizes():
    a, b, out = random(18, 40), random(18, 33), cupy.zeros((20, 66), "f4")
    view = out[:, ::2]
    assert tw.matmul(a.T[::-2], b, out=view) is view
    assert_product(fetch(view.copy()), fetch(a).T.flip(0)[::2], fetch(b))
    assert not out[:, 1::2].any()
    assert tw.matmul(a[0], a[1]).shape == ()
    assert tw.matmul(a[:0], a.T).shape == (0, 18)


def test_wrong_arrays_are_refused():
    x = random(4, 8)
    misaligned = cupy.ndarray((4, 8), "f2", cupy.zeros(80, "u1").data + 1)
    for weight, message in [
        (x.get(), "x is a CuPy array but weight is a NumPy array"),
        (fetch(x).cuda(), "x is a CuPy array but weight is a PyTorch tensor"),
        (x.astype("f8"), "weight has type float64"),
        (x.astype("u1"), "pass it through tw.sparse.load"),
        (misaligned, "weight must be aligned"),
    ]:
        with pytest.raises(tw.Error, match=message):
            tw.linear(x, weight)


def test_calls_go_to_the_current_stream():
    """A capture records only its own stream's work, and runs none."""
    x, weight, out = random(8, 256), random(64, 256), cupy.zeros((8, 64), "f2")
    packed = tw.sparse.pack(tw.sparse.prune(weight))
    module = tw.EmbeddingTables([weight])
    bags = Bags.random([weight])
    arguments = cupy.asarray(bags.indices.numpy()), cupy.asarray(bags.offsets.numpy())

    def calls():
        return tw.linear(x, weight, out=out), tw.linear(x, packed), module(*arguments)

    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        calls()  # It fills the stream's pool, since a capture cannot ask CUDA for memory.
        out.fill(0)
        stream.begin_capture()
        results = calls()
        graph = stream.end_capture()
        assert not out.get().any()
        x.set(random(8, 256).get())
        weight.set(random(64, 256).get())
        graph.launch()
        dense, sparse, pooled = map(fetch, results)
    assert_product(dense, fetch(x), fetch(weight).T)
    assert_product(sparse, fetch(x), fetch(packed.unpack()).T)
    assert_pooled(pooled, [fetch(weight)], bags)


def test_a_graph_owns_its_workspace():
    a, b, out = random(1023, 1023), random(1023, 1023), cupy.zeros((1023, 1023), "f2")
    assert tw.explain(1023, 1023, 1023, "f16", layout="rr").workspace_bytes > 0
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        expected = tw.matmul(a, b)
        stream.begin_capture()
        tw.matmul(a, b, out=out)
        graph = stream.end_capture()
        bystanders = [cupy.full(2**size, 7, "f2") for size in (21, 20, 20, 19)]
        graph.launch()
        assert all((each == 7).all() for each in bystanders)
        assert (out == expected).all()


@pytest.mark.parametrize(
    "write",
    [
        lambda weight, other: weight.__setitem__(..., other),
        lambda weight, other: weight[:].__setitem__(..., other),
        lambda weight, other: weight.set(other.get()),
        lambda weight, other: weight.data.copy_from_device(other.data, other.nbytes),
        lambda weight, other: weight.__ixor__(other ^ cupy.asarray(weight.get())),
        lambda weight, other: cupy.add(other, 0, weight),
        lambda weight, other: cupy.asarray(weight).__setitem__(..., other),
        lambda weight, other: cupy.ravel(weight).__setitem__(..., other),
        lambda weight, other: cupy.concatenate([other[:64], other[64:]], out=weight),
        lambda weight, other: torch.from_dlpack(weight).copy_(torch.from_dlpack(other)),
        cupy.copyto,
    ],
)
def test_other_bytes_in_a_packed_weight_are_seen(write):
    x, other = random(5, 128), tw.sparse.prune(random(48, 128, dtype="bfloat16"))
    weight = tw.sparse.pack(tw.sparse.prune(random(48, 128)))
    tw.linear(x, weight)
    write(weight, cupy.asarray(tw.sparse.pack(other).get()))
    with pytest.raises(tw.Error, match="bf16"):
        tw.linear(x, weight)
    assert torch.equal(fetch(weight.unpack()), fetch(other))


def test_a_packed_weight_that_is_only_used_is_checked_only_once():
    x, weight = random(5, 128), tw.sparse.pack(tw.sparse.prune(random(48, 128)))
    note = weight._checked
    for use in tw.sparse.Weight.unpack, pickle.dumps, lambda w: tw.linear(x, w):
        use(weight)
        assert (weight.dense_shape, weight.dense_dtype) == ((48, 128), np.float16)
    assert weight._checked is note


@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn"])
def test_results_and_scratch_memory_come_from_cupy_and_go_back(dtype):
    x, weight = random(16, 8192, dtype=dtype), random(64, 8192, dtype=dtype)
    scratch = max(tw.explain(16, 64, 8192, dtype).candidates, key=lambda c: c.workspace_bytes)
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        result = tw.linear(x, weight, kernel=scratch.kernel)
    assert pool.used_bytes() == result.nbytes
    assert pool.total_bytes() >= result.nbytes + scratch.workspace_bytes
    assert_product(fetch(result), fetch(x), fetch(weight).T)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
def test_a_packed_weight_multiplies_and_is_stored(dtype):
    x, pruned = random(5, 128, dtype=dtype), tw.sparse.prune(random(48, 128, dtype=dtype))
    packed = tw.sparse.pack(pruned)
    assert (packed.dense_shape, packed.dense_dtype) == ((48, 128), pruned.dtype)
    assert packed.to(packed.device) is packed
    stored = cupy.asarray(packed.get())
    twins = pickle.loads(pickle.dumps(packed)), copy.deepcopy(packed), tw.sparse.load(stored)
    for weight in (packed, *twins):
        assert isinstance(weight, tw.sparse.Weight)
        assert torch.equal(fetch(weight.unpack()).float(), fetch(pruned).float())
        assert_product(fetch(tw.linear(x, weight)), fetch(x), fetch(pruned).double().T)
    with pytest.raises(tw.Error, match="packed weight"):
        tw.sparse.load(stored[:-16])


def test_lookups_in_plain_and_quantised_tables():
    tables = [random(9, 24), random(7, 8, dtype="float32")]
    bags = Bags.random(tables, weighted=True)
    indices, offsets, weights = (
        cupy.asarray(each.numpy()) for each in (bags.indices, bags.offsets.int(), bags.weights)
    )
    module = tw.EmbeddingTables(tables, pooling="mean")
    result = module(indices.repeat(2)[::2], offsets, weights)
    assert_pooled(fetch(result), map(fetch, tables), bags, "mean")

    on_host = [tw.embedding.quantize(table.get(), "fbgemm_int8") for table in tables]
    quantised = [tw.embedding.quantize(table, "fbgemm_int8") for table in tables]
    expected = tw.EmbeddingTables(on_host)(indices.get(), offsets.get())
    result = tw.EmbeddingTables(quantised)(indices, offsets)
    torch.testing.assert_close(fetch(result), torch.from_numpy(expected))

    indices[0] = 9
    module(indices, offsets)
    with pytest.raises(tw.Error, match=r"indices\[0\] is 9"):
        module.check()


@pytest.mark.parametrize("format", ["int4", "nvfp4"])
def test_a_quantised_weight(format):
    dense, x = random(24, 70), random(5, 70, dtype="float32")
    weight = tw.quantize(dense, format)
    values = tw.quantize(fetch(dense), format).unpack("f32")
    assert (weight.format, weight.dense_shape) == (format, (24, 70))
    copies = tw.quantized.pack(**weight.parts()), pickle.loads(pickle.dumps(weight))
    for each in weight, *copies:
        assert torch.equal(fetch(each.unpack("f32")), values)
        assert_product(fetch(tw.linear(x, each)), fetch(x), values.T)
