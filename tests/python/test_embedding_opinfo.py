"""PyTorch's own samples for `embedding_bag`, forward and backward."""

import pytest
import torch
from torch.nn.functional import embedding_bag

import tilewright as tw
from backends import TORCH_DTYPES, exact
from bags import assert_near


@pytest.fixture(scope="module")
def info():
    pytest.importorskip("expecttest")
    with pytest.MonkeyPatch.context() as patch:
        # The import would forbid every later test to set a flag of `torch.backends`.
        patch.setattr(torch.backends, "disable_global_flags", lambda: None)
        from torch.testing._internal.common_methods_invocations import op_db
    return next(info for info in op_db if info.name == "nn.functional.embedding_bag")


def compare(table, indices, is_fused, offsets=None, per_sample_weights=None, **options):
    table = table.detach().requires_grad_()
    weights = None if per_sample_weights is None else per_sample_weights.detach().requires_grad_()
    module = tw.EmbeddingTables(
        [table],
        pooling=options["mode"],
        padding_idx=options.get("padding_idx"),
        include_last_offset=options.get("include_last_offset", False),
    )
    optimizer = tw.optim.SGD(module, 0.1) if is_fused else None
    result = module(indices, offsets, weights)
    # Small integers keep a 16-bit gradient's own roundings out of the comparison.
    gradient = torch.randint_like(result, -2, 3)
    result.backward(gradient)
    assert table.grad.is_sparse == (optimizer is None)

    wide, factors = (None if t is None else exact(t).requires_grad_() for t in (table, weights))
    bags = indices.cpu(), wide, None if offsets is None else offsets.cpu()
    expected = embedding_bag(*bags, per_sample_weights=factors, **options | {"sparse": False})
    expected.backward(exact(gradient))
    assert_near(result, expected.detach())
    if weights is not None:
        assert_near(weights.grad, factors.grad)
    # Each index has a row of the sparse gradient, which is rounded once.
    terms = table.grad.to_sparse().cpu().double()
    sizes = torch.sparse_coo_tensor(terms._indices(), terms._values().abs(), terms.shape)
    bound = torch.finfo(table.dtype).eps * sizes.to_dense()
    assert ((terms.to_dense() - wide.grad).abs() <= bound).all()


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_every_sample(info, tensors, dtype, is_fused):
    samples = [
        sample
        for sample in info.sample_inputs(tensors.name, TORCH_DTYPES[dtype])
        if not sample.kwargs.keys() & {"max_norm", "scale_grad_by_freq"}
    ]
    assert len(samples) >= 32
    for sample in samples:
        compare(sample.input, *sample.args, is_fused, **sample.kwargs)
        strided = sample.noncontiguous()
        compare(sample.input, *strided.args, is_fused, **strided.kwargs)
