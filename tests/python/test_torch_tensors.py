"""What a PyTorch tensor carries besides its memory."""

from decimal import Decimal

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import tilewright as tw
import tilewright.ops
from backends import assert_product, exact, jit_trace

SHAPES = {"x": (3, 4), "weight": (5, 4), "bias": (5,), "c": (3, 5), "out": (3, 5)}


@pytest.fixture
def arrays(tensors):
    return {name: tensors.random(*shape, dtype="f32") for name, shape in SHAPES.items()}


def negated_lazily(tensor):
    return torch.complex(tensor, tensor).conj().imag


@pytest.mark.parametrize("name", SHAPES)
def test_a_call_with_out_never_drops_a_gradient(arrays, name):
    before = exact(arrays["out"])
    arrays[name].requires_grad_()
    with pytest.raises(tw.Error, match=f"{name} requires a gradient.*no_grad"):
        tw.linear(**arrays, beta=1)
    assert torch.equal(exact(arrays["out"]), before)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_tangent_is_never_dropped(arrays):
    x, weight = arrays["x"], arrays["weight"]
    with forward_ad.dual_level():
        assert_product(tw.linear(x, weight), x, weight.T)
        dual, out = forward_ad.make_dual(x, -x), arrays["out"]
        for result in tw.linear(dual, weight), tw.linear(dual, weight, out=out):
            assert_product(forward_ad.unpack_dual(result).tangent, -x, weight.T)
        with pytest.raises(tw.Error, match="weight has a forward-mode gradient"):
            tw.sparse.prune(dual)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_parameters_work_without_gradients(tensors, mode):
    layer = torch.nn.Linear(4, 5).to(tensors.name)
    with mode():
        x = tensors.random(3, 4, dtype="f32")
        result = tw.linear(x, layer.weight, layer.bias)
        tw.linear(x, layer.weight, layer.bias, out=result)
        assert type(tw.linear(layer.weight, x)) is torch.Tensor
    assert not result.requires_grad
    assert_product(result, x, layer.weight.T, bias=layer.bias)


def test_autograd_sees_a_write_to_out(arrays):
    loss = (torch.ones_like(arrays["out"], requires_grad=True) * arrays["out"]).sum()
    tw.linear(**arrays)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_results_are_ordinary_tensors(arrays):
    result = tw.linear(arrays["x"], arrays["weight"])
    assert result.is_contiguous()
    assert result.device == arrays["x"].device
    assert result.resize_(100, 100).untyped_storage().nbytes() >= 100 * 100 * 4


@pytest.mark.parametrize("name", ["x", "weight", "bias", "c"])
def test_lazily_negated_inputs(arrays, name):
    arrays[name] = negated_lazily(arrays[name])
    assert arrays[name].is_neg()
    x, weight, bias, c, _ = arrays.values()
    result = tw.linear(x, weight, bias, c=c, beta=1, constant_weight=name == "weight")
    assert_product(result, x, weight.T, bias=bias, c=c, beta=1)


def test_a_lazily_negated_out(arrays):
    arrays["out"] = negated_lazily(arrays["out"])
    with pytest.raises(tw.Error, match="out is lazily negated"):
        tw.linear(**arrays)


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError(func)


def test_a_subclass_that_dispatches_is_given_the_operator():
    weight = Wrapper._make_wrapper_subclass(Wrapper, (5, 4))
    with pytest.raises(NotImplementedError, match=r"tilewright\.linear"):
        tw.linear(torch.ones(3, 4), weight)
    with pytest.raises(tw.Error, match="weight is a Wrapper"):
        tw.sparse.prune(weight)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (torch.Tensor.to_sparse, "weight has layout torch.sparse_coo"),
        (torch.Tensor.to_sparse_csr, "weight has layout torch.sparse_csr"),
        (lambda tensor: tensor.to("meta"), r"weight \(on device meta\) has no memory"),
        (lambda tensor: torch.nested.nested_tensor(list(tensor)), "weight is nested"),
    ],
)
def test_tensors_without_strided_memory(change, message):
    with pytest.raises(tw.Error, match=message):
        tw.linear(torch.ones(3, 4), change(torch.ones(5, 4)))


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize(
    "view", [lambda tensor: tensor, lambda tensor: torch.stack([tensor] * 2)[1]]
)
def test_a_storage_that_has_shrunk(arrays, name, view):
    arrays[name] = view(arrays[name])
    storage = arrays[name].untyped_storage()
    storage.resize_(storage.nbytes() - 4)
    with pytest.raises(tw.Error, match=f"{name} needs {storage.nbytes() + 4} bytes"):
        tw.linear(**arrays, beta=1)


def test_zeros_that_have_no_storage(arrays):
    x, weight, bias, _, out = arrays.values()
    zeros = torch._efficientzerotensor(weight.shape, device=x.device)
    for linear in tw.linear, torch.ops.tilewright.linear:
        assert torch.equal(linear(x, zeros, bias), bias.expand_as(out))


def test_a_number_of_any_type_keeps_the_gradient():
    x = torch.ones(3, 4, requires_grad=True)
    for alpha in Decimal(2), np.float32(2):

        def run(x, alpha=alpha):
            return tw.linear(x, torch.ones(5, 4), alpha=alpha).sum()

        for function in run, torch.compile(run, backend="aot_eager"):
            assert (torch.autograd.grad(function(x), x)[0] == 10).all()


def test_a_plain_subclass_works():
    class Tagged(torch.Tensor):
        pass

    x, weight = torch.randn(3, 4), torch.randn(5, 4)
    assert_product(tw.linear(x.as_subclass(Tagged), weight), x, weight.T)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_that_would_leave_pruning_out_is_refused():
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils.flop_counter import FlopCounterMode

    weight = torch.ones(1, 4)
    with pytest.raises(tw.Error, match="cannot be traced"):
        make_fx(tw.sparse.prune)(weight)
    with FlopCounterMode(display=False):  # Other dispatch modes record nothing to replay.
        assert tw.sparse.prune(weight).tolist() == [[1, 1, 0, 0]]
    with pytest.raises(tw.Error, match="cannot be traced"):
        jit_trace(tw.sparse.prune, weight, check_trace=False)


def test_a_float64_scale_is_told_the_one_type_that_scales_take():
    scale = torch.ones(1, dtype=torch.float64)
    with pytest.raises(tw.Error, match=r"scale_a has type torch\.float64; it must be float32$"):
        tw.matmul(torch.ones(2, 3), torch.ones(3, 4), scale_a=scale)
