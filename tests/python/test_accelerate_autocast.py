"""An accelerated layer that trains under autocast, where one node stands for its casts too."""

import copy
import itertools
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import tilewright as tw


def whole_numbers(*shape, device):
    """So small that nothing is rounded in any type, and results must be equal."""
    return torch.randint(-1, 2, shape, device=device).float()


def twins(device, kind="Linear"):
    if kind == "Linear":
        stock = nn.Linear(4, 4, device=device)
    else:
        stock = pytest.importorskip("transformers.pytorch_utils").Conv1D(4, 4).to(device)
    for each in stock.parameters():
        each.data = whole_numbers(*each.shape, device=device)
    layer = copy.deepcopy(stock)
    tw.accelerate(layer)
    return layer, stock


def autocast(x, **options):
    return torch.autocast(x.device.type, torch.bfloat16, **options)


def gradients(layer, x, run, loss=torch.sum):
    x = x.detach().requires_grad_(x.requires_grad)
    with autocast(x):
        result = run(layer, x)
    loss(result).backward()
    return result, x.grad, [each.grad for each in layer.parameters()]


def assert_equal(results, expected):
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["Linear", "Conv1D"])
@pytest.mark.parametrize("trains", [(True, True), (True, False), (False, True), (False, False)])
def test_gradients_have_the_types_and_values_of_pytorchs(tensors, kind, trains):
    types = torch.float32, torch.bfloat16, torch.float16
    for x_type, weight_type in itertools.product(types, types):
        x = whole_numbers(2, 3, 4, device=tensors.name).to(x_type).requires_grad_(trains[0])
        layers = [each.to(weight_type) for each in twins(tensors.name, kind)]
        for each in layers:
            each.weight.requires_grad_(trains[1])
        assert_equal(*(gradients(each, x, nn.Module.__call__) for each in layers))


@pytest.mark.parametrize(
    "run",
    [
        lambda layer, x: layer(x) + layer(-x),
        lambda layer, x: layer(x.T),
        lambda layer, x: layer(x[0]),
        lambda layer, x: layer(x[:0]),
        lambda layer, x: layer(x).relu_(),
        lambda layer, x: layer(x) + nn.functional.linear(x, layer.weight),
        lambda layer, x: torch.no_grad()(layer)(x) + layer(x) + layer(x.T),
        lambda layer, x: checkpoint(nn.Sequential(layer, layer), x, use_reentrant=False),
        lambda layer, x: checkpoint(layer, x, use_reentrant=True),
    ],
)
def test_however_the_layer_is_used(tensors, run):
    x = whole_numbers(4, 4, device=tensors.name).requires_grad_()
    assert_equal(*(gradients(each, x, run) for each in twins(tensors.name)))


@pytest.mark.parametrize("x_type", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("with_result", [False, True])
@pytest.mark.parametrize("is_computed", [False, True])
def test_second_derivatives_pass_through_the_casts(tensors, x_type, with_result, is_computed):
    x = whole_numbers(2, 4, device=tensors.name).to(x_type).requires_grad_()

    def penalty(layer, x):
        held = {"weight": -layer.weight} if is_computed else {}
        result = sum(
            torch.func.functional_call(layer, held, each).float().sum() for each in (x, x[0])
        )
        of_x, of_weight = torch.autograd.grad(result, (x, layer.weight), create_graph=True)
        return of_x.float().sum() + of_weight.square().sum() + (result if with_result else 0)

    assert_equal(*(gradients(each, x, penalty) for each in twins(tensors.name)))


def test_float32_gradients_are_not_rounded_to_autocasts_type(tensors):
    layer, _ = twins(tensors.name)
    x = torch.ones(257, 4, device=tensors.name)
    _, _, (of_weight, _) = gradients(layer, x, nn.Module.__call__)
    assert of_weight.eq(257).all()


def test_only_the_copies_are_kept_and_a_weight_is_cast_once(tensors):
    layer, _ = twins(tensors.name)
    x = whole_numbers(3, 4, device=tensors.name).requires_grad_() * 2
    with autocast(x):
        first, second = layer(x), layer(x)
    with autocast(x, cache_enabled=False):
        third, fourth = layer(x), layer(x)
    nodes = [each.grad_fn for each in (first, second, third, fourth)]
    addresses = [each.saved_tensors[1].data_ptr() for each in nodes]
    assert addresses[0] == addresses[1]
    assert len(set(addresses)) == 3
    assert nodes[0].next_functions[0][0] is x.grad_fn

    watched = [weakref.ref(each.untyped_storage()) for each in (x, *nodes[0].saved_tensors)]
    del x, first, second, nodes
    assert [each() for each in watched] == [None] * 3


@pytest.mark.filterwarnings("ignore")
def test_compiled_autograd(tensors):
    x = whole_numbers(2, 3, 4, device=tensors.name).requires_grad_()
    layer, stock = twins(tensors.name)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        results = gradients(layer, x, nn.Module.__call__)
    assert_equal(results, gradients(stock, x, nn.Module.__call__))
