"""Lookups in plain and quantised tables, and their refusals."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tilewright as tw
from backends import TORCH_DTYPES, dtype_of, exact
from bags import Bags, assert_near, assert_pooled

QuantizedTable = tw.embedding.QuantizedTable
FORMATS = ["fbgemm_int8", "fbgemm_int4", "torch_int8", "torch_int4"]


def integers(backend, *values):
    return backend.move(torch.tensor(values, dtype=torch.int64))


def as_tensor(array):
    return torch.as_tensor(array).cpu()


def decode(table):
    """Reads the layouts as the docs give them."""
    data, has_nibbles = as_tensor(table.data), table.format.endswith("int4")
    width = (table.dim + 1) // 2 if has_nibbles else table.dim
    if table.format.startswith("fbgemm"):
        codes, affine = data[:, 4 : 4 + width], data[:, :4]
    else:
        codes, affine = data[:, :width], data[:, width:]
    if has_nibbles:
        codes = torch.stack([codes & 15, codes >> 4], dim=2).flatten(1)[:, : table.dim]
    affine = affine.contiguous().view(torch.float32 if affine.shape[1] == 8 else torch.float16)
    scale, bias = affine.double().T[:, :, None]
    return codes * scale + bias


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("pooling", ["sum", "mean", "none"])
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_a_lookup_matches_embedding_bag(backend, dtype, pooling, weighted):
    dims = [12] * 3 if pooling == "none" else [1, 3, 136]
    tables = [backend.random(5 + i, dim, dtype=dtype) for i, dim in enumerate(dims)]
    bags = Bags.random(tables, [2, 0, 1, 2], weighted=weighted)
    module = tw.EmbeddingTables(tables, feature_table=bags.feature_table, pooling=pooling)
    result = module(*bags.on(backend))
    assert (type(result), result.dtype) == (type(tables[0]), tables[0].dtype)
    assert result.shape[1] == module.output_dim
    assert_pooled(result, tables, bags, pooling)
    module.check()


def test_only_tensors_make_a_module(backend):
    module = tw.EmbeddingTables([backend.random(2, 2)])
    assert isinstance(module, tw.EmbeddingTables)
    assert isinstance(module, torch.nn.Module) == (backend.name != "numpy")


@pytest.mark.parametrize(
    ("dtypes", "out_dtype", "expected"),
    [(["f16", "f32"], None, "f32"), (["f16"], "f32", "f32"), (["f32"], torch.float16, "f16")],
)
def test_the_type_of_the_result(backend, dtypes, out_dtype, expected):
    tables = [backend.random(5, 8, dtype=dtype) for dtype in dtypes]
    bags = Bags.random(tables)
    result = tw.EmbeddingTables(tables, out_dtype=out_dtype)(*bags.on(backend))
    assert dtype_of(result) == TORCH_DTYPES[expected]
    assert_pooled(result, tables, bags)


def test_tables_are_not_copied_even_if_they_are_slices(backend):
    whole = backend.random(10, 9)
    tables = [whole[::2, 1:4], whole[3:4]]
    module, bags = tw.EmbeddingTables(tables), Bags.random(tables)
    whole *= 2
    assert module.tables[0] is tables[0]
    assert_pooled(module(*bags.on(backend)), tables, bags)


@pytest.mark.parametrize("types", [(torch.int32, torch.int64), (torch.int64, torch.int32)])
def test_bags_of_any_width_or_stride(backend, types):
    tables = [backend.random(7, 4)]
    bags = Bags.random(tables, weighted=True)
    arrays = bags.indices.to(types[0]), bags.offsets.to(types[1]), bags.weights
    spread = [backend.move(array.repeat_interleave(2))[::2] for array in arrays]
    assert_pooled(tw.EmbeddingTables(tables)(*spread), tables, bags)


def test_no_indices_give_zeros_and_no_samples_give_no_rows(backend):
    module = tw.EmbeddingTables([backend.random(4, 3)] * 2, pooling="mean")
    assert exact(module(integers(backend), integers(backend, 0, 0, 0))).tolist() == [[0] * 6]
    assert module(integers(backend), integers(backend, 0)).shape == (0, 6)


def test_every_candidate_can_be_forced(backend):
    tables = [backend.random(9, 8), backend.random(9, 200)]
    module, bags = tw.EmbeddingTables(tables), Bags.random(tables)
    arguments = bags.on(backend)[:2]
    plan = module.explain(*arguments)
    assert plan.candidates[0] == plan.kernel
    assert len(plan.lanes) == 2
    for kernel in plan.candidates:
        assert_pooled(module(*arguments, kernel=kernel), tables, bags)
    with pytest.raises(tw.Error, match="nonsense"):
        module(*arguments, kernel="nonsense")


BAD_BAGS = [
    ([0, 1, 4], [0, 1, 3], 1, r"table 1 .*indices\[2\] is 4"),
    ([-1, 1, 2], [0, 1, 3], 0, r"table 0 .*indices\[0\] is -1"),
    ([0, 1, 2], [0, 1, 9], 1, r"table 1 .*offsets\[2\] is 9"),
    ([0, 1, 2], [0, 1, 2], 1, r"(?s)include_last_offset.*padded|padded.*include_last_offset"),
    ([0, 1, 2], [1, 2, 3], 0, r"offsets\[0\] is 1, but the first must be 0"),
]


@pytest.mark.parametrize("later_call", [False, True])
@pytest.mark.parametrize(("indices", "offsets", "bag", "message"), BAD_BAGS)
def test_a_bad_value_is_reported_once(backend, indices, offsets, bag, message, later_call):
    tables = [backend.full((4, 1), 1.0) for _ in range(2)]
    bad = integers(backend, *indices), integers(backend, *offsets)
    good = integers(backend, 0, 1), integers(backend, 0, 1, 2)
    module = tw.EmbeddingTables(tables)
    report = partial(module, *bad)
    if backend.name == "cuda":
        assert exact(module(*bad))[0, bag].isnan()
        report = partial(module, *good) if later_call else module.check
    with pytest.raises(tw.Error, match=message):
        report()
    module.check()
    assert exact(module(*good)).tolist() == [[1, 1]]
    with pytest.raises(tw.Error, match=message):
        tw.EmbeddingTables(tables, strict=True)(*bad)


def test_offsets_that_fall_are_reported_and_left_as_they_were(backend):
    module = tw.EmbeddingTables([backend.random(5, 8)])
    indices, offsets = integers(backend, 0, 1, 2, 3, 4), integers(backend, 0, 3, 2, 5)
    with pytest.raises(tw.Error, match=r"table 0 .*offsets\[2\] is 2"):
        module(indices, offsets), module.check()
    assert (indices.tolist(), offsets.tolist()) == ([0, 1, 2, 3, 4], [0, 3, 2, 5])


@pytest.mark.parametrize(
    ("options", "indices", "offsets", "expected"),
    [
        ({"include_last_offset": False}, [0, 1, 2, 3, 0, 1], [0, 2, 4], [3, 12, 3]),
        ({"padded": True}, [0, 1, 2, 3, 99, 1], [0, 2, 4], [3, 12]),
        ({"padded": True}, [99, 0, 1, 2, 3], [1, 3, 5], [3, 12]),
        ({"skip_bad_indices": True, "pooling": "mean"}, [4, 1, -1], [0, 2, 3], [2, 0]),
        ({"padding_idx": -1, "pooling": "mean"}, [3, 1, 3], [0, 2, 3], [2, 0]),
        ({"padding_idx": [3], "pooling": "max"}, [3, 1, 2, 3], [0, 3, 4], [4, 0]),
        ({}, [[0, 1], [2, 2]], None, [3, 8]),
        ({}, [[], []], None, [0, 0]),
    ],
)
def test_the_forms_of_bags(backend, options, indices, offsets, expected):
    module = tw.EmbeddingTables([backend.put(torch.tensor([[1], [2], [4], [8]]))], **options)
    result = module(integers(backend, *indices), offsets and integers(backend, *offsets))
    assert exact(result).flatten().tolist() == expected
    module.check()


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_a_matrix_of_indices_has_a_row_for_each_bag(backend, dtype):
    tables = [backend.random(7, 4), backend.random(7, 9)]
    indices, weights = torch.randint(7, (3, 10)).T, backend.random(3, 10, dtype=dtype).T
    bags = Bags([0, 1], indices.flatten(), torch.arange(0, 31, 3), exact(weights).flatten())
    assert_pooled(
        tw.EmbeddingTables(tables)(backend.move(indices.T).T, None, weights), tables, bags
    )


def jagged(keys, indices, offsets, weights, is_ragged=False):
    """The methods of TorchRec's KeyedJaggedTensor that matter here."""
    return SimpleNamespace(
        keys=lambda: keys,
        values=lambda: indices,
        offsets=lambda: offsets,
        weights_or_none=lambda: weights,
        variable_stride_per_key=lambda: is_ragged,
    )


@pytest.mark.parametrize("include_last_offset", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_keyed_jagged_tensor(tensors, weighted, include_last_offset):
    tables = [tensors.random(7, 4), tensors.random(7, 9)]
    module = tw.EmbeddingTables(tables, include_last_offset=include_last_offset)
    bags = Bags.random(tables, weighted=weighted)
    assert_pooled(module(jagged(["a", "b"], *bags.on(tensors))), tables, bags)
    for batch, message in [
        (jagged(["a"], *bags.on(tensors)), "1 keys for 2 features"),
        (jagged(["b", "a"], *bags.on(tensors)), r"came in the order \['a', 'b'\]"),
        (jagged(["a", "b"], *bags.on(tensors), is_ragged=True), "same number of samples"),
    ]:
        with pytest.raises(tw.Error, match=message):
            module(batch)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(("format", "width"), [("fbgemm_int8", 36), ("fbgemm_int4", 20)])
def test_fbgemms_rows_need_no_padding(backend, format, width, rows):
    padded = tw.embedding.quantize(backend.random(rows, 32), format)
    tight = QuantizedTable(backend.move(as_tensor(padded.data)[:, :width].contiguous()), format, 32)
    bags = Bags.random([padded.data])
    assert_pooled(tw.EmbeddingTables([tight])(*bags.on(backend)), [decode(padded)], bags)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1e5])
def test_a_row_that_cannot_be_quantised_is_named(backend, value):
    table = backend.random(5, 8, dtype="f32")
    table[3, 2] = value
    with pytest.raises(tw.Error, match="row 3"):
        tw.embedding.quantize(table, "fbgemm_int8")


@pytest.mark.parametrize("format", FORMATS)
def test_a_quantised_table_is_near_its_source_and_is_read_exactly(backend, format):
    source, plain = backend.random(22, 9).T, backend.random(5, 3)
    table = tw.embedding.quantize(source, format)
    assert (table.format, table.dim, type(table.data)) == (format, 22, type(source))
    step = (exact(source).amax(1) - exact(source).amin(1)) / (255 if "8" in format else 15)
    assert ((decode(table) - exact(source)).abs().amax(1) <= step).all()

    bags = Bags.random([source, plain], weighted=True)
    result = tw.EmbeddingTables([table, plain])(*bags.on(backend))
    assert dtype_of(result) == torch.float32
    assert_pooled(result, [decode(table), plain], bags)


@pytest.mark.parametrize("bound", [1.6e-4, 1e-5, 1e-6])
def test_a_subnormal_scale_does_not_clip_its_row(backend, bound):
    source = backend.put(torch.empty(50, 64).uniform_(-bound, bound), "f32")
    error = decode(tw.embedding.quantize(source, "fbgemm_int8")) - exact(source)
    assert error.abs().max() <= (2 * bound / 255 + 2**-24) * 0.51


@pytest.mark.parametrize(("format", "name"), [("torch_int8", "byte"), ("torch_int4", "4bit")])
def test_pytorchs_quantised_tables_are_the_same(backend, format, name):
    source = torch.randn(40, 24)
    source[0] = 1.5
    theirs = getattr(torch.ops.quantized, f"embedding_bag_{name}_prepack")(source)
    assert torch.equal(as_tensor(tw.embedding.quantize(backend.move(source), format).data), theirs)

    bags = Bags.random([source])
    module = tw.EmbeddingTables([QuantizedTable(backend.move(theirs), format, 24)])
    pool = getattr(torch.ops.quantized, f"embedding_bag_{name}_rowwise_offsets")
    expected = pool(theirs, bags.indices, bags.offsets, include_last_offset=True)
    assert_near(module(*bags.on(backend)), expected.double())


def test_wrong_tables_and_options_are_refused(backend):
    table, codes = backend.random(4, 8), backend.move(torch.zeros(4, 16, dtype=torch.uint8))
    other = torch.zeros(4, 8) if backend.name == "numpy" else np.zeros((4, 8), "f4")
    for tables, options, message in [
        ([], {}, "list of one table or more"),
        (table, {}, "list of one table or more"),
        ([[1.0]], {}, r"tables\[0\] must be a PyTorch tensor or a NumPy or CuPy array, not list"),
        ([table, other], {}, r"tables\[0\] is a .* but tables\[1\] is a "),
        ([table, table[0]], {}, r"tables\[1\] has shape \(8,\); it must have two dimensions"),
        ([table.T], {}, r"tables\[0\] has strides \(1, 8\)"),
        ([backend.strided(table, (4, 8), (0, 1))], {}, r"tables\[0\] has strides \(0, 1\)"),
        ([backend.move(torch.zeros(4, 8).double())], {}, r"tables\[0\] has type .*float64"),
        ([codes], {}, "wrap it in tw.embedding.QuantizedTable"),
        ([table], {"feature_table": [0, 1]}, r"feature_table\[1\] is 1, but the last table is 0"),
        ([table], {"feature_table": []}, "feature_table is empty"),
        ([table], {"pooling": "min"}, "pooling must be .* not 'min'"),
        ([table, table[:, :3]], {"pooling": "none"}, "dim"),
        ([table], {"out_dtype": "fp8"}, "out_dtype is e4m3"),
        ([table], {"strict": 1}, "strict must be True or False"),
        ([table], {"feature_table": 0}, "feature_table must be a list"),
        ([table], {"padding_idx": -5}, r"padding_idx is -5, but tables\[0\] has 4 rows"),
        ([table], {"padding_idx": 0.5}, "padding_idx must be None, an integer"),
        ([table], {"padding_idx": [0, 0]}, "padding_idx has 2 entries for 1 tables"),
        ([table], {"padded": True, "include_last_offset": False}, "padded needs include_last"),
    ]:
        with pytest.raises(tw.Error, match=message):
            tw.EmbeddingTables(tables, **options)


def test_wrong_bags_are_refused(backend):
    module = tw.EmbeddingTables([backend.random(4, 8), backend.random(4, 8)])
    indices, offsets = integers(backend, 0, 1), integers(backend, 0, 1, 2)
    for arguments, message in [
        (([0, 1], offsets), "indices must be a PyTorch tensor or a NumPy or CuPy array, not list"),
        ((backend.random(2), offsets), "indices.* has type .*float16.* must be int32 or int64"),
        ((indices, offsets[None]), "offsets.* and 2 dimensions"),
        ((indices, offsets[:2]), "offsets"),
        ((indices, offsets[:0]), "offsets"),
        ((indices, offsets, backend.random(3, dtype="f32")), "weights"),
        ((indices, offsets, indices), "weights"),
        ((indices,), "indices without offsets.* must be int32 or int64 with two"),
        ((indices[None], offsets), "indices.* must be int32 or int64 with one"),
        ((indices[None],), "2 features"),
        ((indices, offsets, backend.random(2, 1, dtype="f32")), r"weights has shape \(2, 1\)"),
    ]:
        with pytest.raises(tw.Error, match=message):
            module(*arguments)


def test_wrong_quantised_tables_are_refused(backend):
    table, codes = backend.random(4, 8), backend.move(torch.zeros(4, 16, dtype=torch.uint8))
    with pytest.raises(tw.Error, match=r"format must be .* not 'int8'"):
        tw.embedding.quantize(table, "int8")
    with pytest.raises(tw.Error, match=r"table has shape \(8,\)"):
        tw.embedding.quantize(table[0], "torch_int8")
    with pytest.raises(tw.Error, match="rows of 16 bytes, but 9 values take 17"):
        QuantizedTable(codes, "torch_int8", 9)
    with pytest.raises(tw.Error, match="must be uint8 with two"):
        QuantizedTable(table, "torch_int8", 8)


def test_numpy_refuses_what_it_lacks_and_takes_foreign_byte_order_in_bags():
    table, indices, offsets = np.eye(3, dtype="f4"), np.array([2], ">i4"), np.array([0, 1])
    table.flags.writeable = False
    assert tw.EmbeddingTables([table])(indices, offsets).tolist() == [[0, 0, 1]]
    with pytest.raises(tw.Error, match="NumPy has no bfloat16"):
        tw.EmbeddingTables([table], out_dtype="bf16")(indices, offsets)
    with pytest.raises(tw.Error, match="EmbeddingTables of PyTorch tensors"):
        tw.optim.SGD(tw.EmbeddingTables([table]), 0.1)
    with pytest.raises(tw.Error, match="native byte order"):
        tw.EmbeddingTables([table.astype(">f4")])
