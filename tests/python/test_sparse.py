"""Pruning, packing, and products with a 2:4 weight."""

import numpy as np
import pytest
import torch

import tilewright as tw
from backends import assert_product, dtype_of, exact, needs_gpu


def two_of_four(n, k):
    """Small integers, under a different random mask in every row."""
    ranks = torch.rand(n, -(-k // 4), 4).argsort(-1).flatten(1)[:, :k]
    return torch.randint(-3, 4, (n, k)) * (ranks < 2)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "e4m3"])
def test_prune_keeps_the_two_largest_of_four(backend, dtype):
    if backend.name == "numpy" and dtype == "e4m3":
        pytest.skip("NumPy has no fp8")
    values = torch.tensor([[1, -4, 3, 2, 2, -2, 2, 1, 1, 3, -2]])
    weight = backend.put(values.T.repeat(1, 3), dtype).T
    pruned = tw.sparse.prune(weight)
    assert type(pruned) is type(weight)
    assert dtype_of(pruned) == dtype_of(weight)
    assert exact(pruned).tolist() == [[0, -4, 3, 0, 2, -2, 0, 0, 0, 3, -2]] * 3
    assert (exact(weight) == values).all()


def test_a_layers_parameter_needs_no_detaching(tensors):
    layer = torch.nn.Linear(8, 3, dtype=torch.float16, device=tensors.name)
    assert not tw.sparse.prune(layer.weight).requires_grad
    layer.weight.data = tw.sparse.prune(layer.weight)
    assert torch.equal(tw.sparse.pack(layer.weight).unpack(), layer.weight)


def test_negative_zeros_and_emptier_groups_pack(backend):
    values = torch.tensor([[-0.0, 1, -0.0, 2, 0, 0, 0, 0, -0.0, -0.0, -0.0, 3]])
    packed = tw.sparse.pack(backend.put(values))
    assert isinstance(packed, tw.sparse.Weight)
    assert (packed.dense_shape, packed.dense_dtype) == ((1, 12), backend.random(1).dtype)
    assert (exact(packed.unpack()) == values).all()
    assert exact(tw.linear(backend.full((1, 12), 1.0), packed)).item() == 6


def test_pack_never_prunes(backend):
    values = two_of_four(40, 30)
    values[33, 20:24] = torch.tensor([1, 0, 1, 1])
    with pytest.raises(tw.Error, match="row 33, columns 20 to 23"):
        tw.sparse.pack(backend.put(values))


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1, 1), (1, 67, 130), (19, 33, 259), (150, 70, 66), (3, 5, 0), (2, 0, 8)]
)
def test_ragged_products_are_exact(backend, dtype, m, n, k):
    x = backend.put(torch.randint(-3, 4, (m, k)), dtype)
    weight = backend.put(two_of_four(n, k), dtype)
    result = tw.linear(x, tw.sparse.pack(weight), out_dtype="f32")
    assert type(result) is type(x)
    assert torch.equal(exact(result), exact(x) @ exact(weight).T)


@pytest.mark.parametrize("shape", [(70,), (2, 3, 70), (2, 0, 70)])
def test_tokens_have_the_shapes_and_strides_of_dense_ones(backend, shape):
    weight = tw.sparse.prune(backend.random(9, 70))
    x = backend.random(*shape[:-1], 141)[..., 1::2]
    assert_product(tw.linear(x, tw.sparse.pack(weight)), x, weight.T)


def test_batches_that_do_not_merge_share_the_weight(backend):
    weight = tw.sparse.prune(backend.random(9, 16))
    x = backend.random(3, 4, 5, 16)[:, :3, :2]
    assert_product(tw.linear(x, tw.sparse.pack(weight)), x, weight.T)


@pytest.mark.parametrize("dtype", ["f16", "e4m3"])
def test_bias_and_scales_run_along_the_output_features(tensors, dtype):
    size = 24  # Square, so that the wrong axis would fit too.
    x, weight = tensors.random(size, 70, dtype=dtype), tensors.put(two_of_four(size, 70), dtype)
    bias, c = tensors.random(size), tensors.random(size, size)
    scale_a, scale_b = (tensors.put(2.0 ** torch.randint(-2, 3, (size, 1)), "f32") for _ in "ab")
    x = tensors.put(exact(x).round(), dtype)  # fp8 tensor cores sum only integers exactly.
    keywords = {"bias": bias, "activation": "relu", "alpha": 0.5, "beta": 2, "c": c}
    result = tw.linear(
        x,
        tw.sparse.pack(weight),
        scale_a=scale_a,
        scale_b=scale_b,
        out_dtype="f16",
        constant_weight=True,
        **keywords,
    )
    assert result.is_contiguous()
    scaled_x, scaled_weight = exact(x) * exact(scale_a), exact(weight) * exact(scale_b)
    assert_product(result, scaled_x, scaled_weight.T, **keywords)


def test_hints_out_and_kernel_are_obeyed(backend):
    values = torch.zeros(1, 1024)
    values[0, 0], values[0, -1] = 2048, 1
    x, packed = backend.full((1, 1024), 1.0), tw.sparse.pack(backend.put(values))
    out = backend.full((1, 1), 0.0, "f32")
    assert tw.linear(x, packed, out=out) is out
    assert exact(out).item() == 2049
    assert exact(tw.linear(x, packed, out=out, accumulate="f16")).item() == 2048
    assert exact(tw.linear(x, packed, out=out, batch_invariant=True)).item() == 2049
    with pytest.raises(tw.Error, match="unknown kernel"):
        tw.linear(x, packed, kernel="none")


def test_misuse_is_named(backend):
    x, weight = backend.random(2, 8), tw.sparse.prune(backend.random(4, 8))
    packed = tw.sparse.pack(weight)
    other = np.ones((2, 8), "f2") if backend.name != "numpy" else torch.ones(2, 8).half()
    for call, cause in [
        (lambda: tw.matmul(x, packed), "b is a packed 2:4 weight, which only tw.linear takes"),
        (lambda: tw.linear(packed, weight), "x is a packed 2:4 weight"),
        (lambda: tw.linear(x[:, :7], packed), r"weight has shape \(4, 8\)"),
        (lambda: tw.linear(backend.random(2, 8, dtype="f32"), packed), "types do not match"),
        (lambda: tw.linear(other, packed), "one framework"),
        (lambda: tw.sparse.pack(packed), "weight is a packed 2:4 weight"),
        (lambda: tw.sparse.pack(backend.random(4, 8, dtype="f32")), "f16, bf16 or e4m3"),
        (lambda: tw.sparse.pack(weight[0]), "two dimensions"),
        (lambda: tw.sparse.prune([[1.0]]), "NumPy or CuPy array, not list"),
        (lambda: tw.sparse.load(weight), "must be uint8"),
        (lambda: tw.sparse.load(b"TWSPARSE"), "not bytes"),
    ]:
        with pytest.raises(tw.Error, match=cause):
            call()


def test_the_verdict_is_the_ratio_of_the_two_explanations():
    shape = (16, 4096, 4096, "bf16")
    dense, sparse = (tw.explain(*shape, sparse=flag, device="h100") for flag in (False, True))
    assert sparse.kernel != dense.kernel
    ratio = dense.predicted_us / sparse.predicted_us
    assert tw.sparse.speedup(*shape, device="h100") == pytest.approx(ratio)
    assert tw.sparse.speedup(4, *shape[1:], batch=4, device="h100") == pytest.approx(ratio)
    # A batch that cannot be folded into M for one side is not folded for the other.
    assert tw.sparse.speedup(*shape, layout="cc", batch=64, device="h100") > 1
    assert tw.explain(*shape, batch=8, device="h100").predicted_us > 4 * dense.predicted_us
    with pytest.raises(tw.Error, match="f16, bf16 or e4m3"):
        tw.sparse.speedup(16, 16, 16, "f32")


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_compiled_code_calls_out_to_a_sparse_product(tensors):
    weight = tw.sparse.prune(tensors.random(5, 8))
    packed = tw.sparse.pack(weight)
    compiled = torch.compile(lambda x: tw.linear(-x, packed), backend="eager")
    for m in (2, 7):
        x = tensors.random(m, 8)
        assert_product(compiled(x), -x, weight.T)


@needs_gpu
def test_a_graph_captures_a_moved_weights_first_product_but_no_packing():
    weight = two_of_four(48, 256).half()
    packed, on_gpu = tw.sparse.pack(weight).to("cuda"), weight.cuda()
    assert torch.equal(packed, tw.sparse.pack(on_gpu))
    x = torch.zeros(5, 256, dtype=torch.float16, device="cuda")
    with pytest.raises(tw.Error, match="devices do not match"):
        tw.linear(x, packed.cpu())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tw.linear(x, packed)
        with pytest.raises(tw.Error, match="cannot capture"):
            tw.sparse.pack(on_gpu)
    x.normal_()
    graph.replay()
    assert_product(result, x, weight.T)
