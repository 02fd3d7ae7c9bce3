"""Products of DTensors, on two gloo ranks and on one NCCL rank."""

import copy
import itertools

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import tilewright as tw
from backends import ACTIVATIONS
from ranks import GROUPS, run_on_ranks


def check_parallel_layers(mesh):
    """Columns, then rows: one all-reduce forward and one backward, as with stock layers."""
    device = mesh.device_type
    stock = nn.Sequential(nn.Linear(6, 10), nn.GELU(), nn.Linear(10, 7)).to(device)
    x = torch.randn(2, 3, 6, device=device, requires_grad=True)
    expected = stock(x)
    gradients = torch.autograd.grad(expected.square().sum(), [x, *stock.parameters()])

    for accelerates_first, compiles in (True, False), (False, False), (False, True):
        model = copy.deepcopy(stock)
        if accelerates_first:
            tw.accelerate(model)
        parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
        assert all(layer.kernel for layer in tw.accelerate(model).layers)
        run = torch.compile(model, fullgraph=True, backend="aot_eager") if compiles else model
        with tw.route() as seen:
            model(x)
        assert not seen.routed  # No layer has called PyTorch's product.

        result = run(x)
        ours = torch.autograd.grad(result.square().sum(), [x, *model.parameters()])
        torch.testing.assert_close(result, expected)
        torch.testing.assert_close([ours[0], *(g.full_tensor() for g in ours[1:])], [*gradients])

    with CommDebugMode() as exchanges:  # Last, since it leaves hooks behind.
        model(x).sum().backward()
    assert exchanges.get_total_counts() == (2 if mesh.size() > 1 else 0)


def check_every_placement(mesh):
    def placements(tensor):
        return [Replicate(), *map(Shard, range(tensor.ndim))]

    def random(*shape):
        return torch.randn(shape, device=mesh.device_type)

    a, b, bias, c = random(2, 3, 5), random(2, 5, 7), random(7), random(3, 1)
    for first, second, activation in itertools.product(
        placements(a), placements(b), (None, "relu")
    ):
        layout = zip((a, b, bias, c), (first, second, Replicate(), Replicate()), strict=True)
        da, db, dbias, dc = (distribute_tensor(each, mesh, [place]) for each, place in layout)
        result = tw.matmul(da, db, bias=dbias, c=dc, beta=2, activation=activation)
        expected = ACTIVATIONS[activation](a @ b + bias + 2 * c)
        torch.testing.assert_close(result.full_tensor(), expected)
        if mesh.size() > 1 and (first, second) == (Shard(2), Shard(1)):
            assert (result.placements == (Partial(),)) == (activation is None)

    weight, scales = random(6, 5), random(6)
    da, dscales = (distribute_tensor(each, mesh, [Replicate()]) for each in (a, scales))
    result = tw.linear(da, distribute_tensor(weight, mesh, [Shard(0)]), scale_b=dscales)
    torch.testing.assert_close(result.full_tensor(), a @ weight.T * scales)


def check_fused_layer(mesh):
    """A gate whose weights are divided by rows needs no exchange."""
    x, norm, gate, up = (
        torch.randn(shape, device=mesh.device_type) for shape in ((3, 8), (8,), (6, 8), (6, 8))
    )
    dx, dnorm = (distribute_tensor(each, mesh, [Replicate()]) for each in (x, norm))
    weights = [distribute_tensor(each, mesh, [Shard(0)]) for each in (gate, up)]
    result = tw.gated_linear(dx, *weights, rms_norm=(dnorm, 1e-5))
    assert mesh.size() == 1 or result.placements == (Shard(1),)
    torch.testing.assert_close(
        result.full_tensor(), tw.gated_linear(x, gate, up, rms_norm=(norm, 1e-5))
    )


def check_all(device):
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    check_every_placement(mesh)
    check_fused_layer(mesh)
    check_parallel_layers(mesh)


@pytest.mark.parametrize(("device", "ranks"), GROUPS)
def test_sharded_products_and_their_gradients(device, ranks):
    run_on_ranks(check_all, device, device=device, ranks=ranks)
