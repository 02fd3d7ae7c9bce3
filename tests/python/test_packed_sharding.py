"""Packed layers on two gloo ranks and on one NCCL rank, against the whole layer on each."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import tilewright as tw
from compiling import assert_close
from ranks import GROUPS, run_on_ranks
from schemes import SCHEMES, random_parts


def packed_layer(scheme, n, k, device, act_order=False):
    layer = nn.Linear(k, n).half()
    if scheme == "2:4":
        weight = tw.sparse.pack(tw.sparse.prune(layer.weight))
    else:
        weight = tw.quantized.pack(**random_parts(scheme, (n, k), act_order))
    tw.accelerate(layer)
    layer.load_state_dict({"weight": weight, "bias": layer.bias})
    return layer.to(device, torch.float16 if scheme == "2:4" else torch.float32)


def results(model, x):
    result = model(x)
    return result, *torch.autograd.grad(result.float().square().mean(), x)


def check_pair(mesh, scheme, inner, act_order=False, compiles=False):
    device = mesh.device_type
    first, second = (
        packed_layer(scheme, *sizes, device, act_order) for sizes in ((inner, 72), (9, inner))
    )
    whole = nn.Sequential(first, nn.ReLU(), second)
    model = parallelize_module(
        copy.deepcopy(whole), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()}
    )
    for index, axis in (0, 0), (2, 1):
        local = model[index].weight.to_local()
        expected = whole[index].weight.unpack().chunk(mesh.size(), axis)[dist.get_rank()]
        assert torch.equal(local.packed.unpack(expected.dtype), expected)

    x = torch.randn(2, 3, 72, dtype=first.weight.dtype, device=device, requires_grad=True)
    with tw.route() as seen:
        assert_close(results(model, x), results(whole, x))
    assert not seen.routed
    with torch.inference_mode():
        assert_close(model(x.detach()), whole(x))
    if compiles:
        run = torch.compile(model, fullgraph=True, backend="aot_eager")
        assert_close(results(run, x), results(whole, x))
    report = tw.accelerate(model)
    assert all(each.sparse or each.quantized for each in report.layers)
    report.undo()
    assert_close(model(x), whole(x))


def check_refusals(mesh):
    with pytest.raises(tw.Error, match="in mxfp4 can be cut only at multiples of 32 columns"):
        parallelize_module(packed_layer("mxfp4", 8, 96, "cpu"), mesh, RowwiseParallel())
    torch.manual_seed(dist.get_rank())
    with pytest.raises(tw.Error, match="the ranks hold different packed weights"):
        parallelize_module(packed_layer("int4-32", 8, 64, "cpu"), mesh, ColwiseParallel())


def check_data_parallel(mesh):
    device = mesh.device_type
    model = nn.Sequential(nn.Linear(8, 64).to(device), packed_layer("int4-32", 8, 64, device))
    twin, x = copy.deepcopy(model), torch.randn(3, 8, device=device)
    for each in nn.parallel.DistributedDataParallel(model), twin:
        each(x).sum().backward()
    assert_close(model[0].weight.grad, twin[0].weight.grad)
    model = fully_shard(copy.deepcopy(twin), mesh=mesh)
    assert not model[1].is_packed
    assert_close(model(x), twin(x))


def check_all(device):
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    for scheme in *SCHEMES, "2:4":
        check_pair(mesh, scheme, 256)
    check_pair(mesh, "int4-128-zeros", 256, act_order=True, compiles=True)
    check_pair(mesh, "int4-128-zeros", 328)  # The cut falls inside a group.
    check_data_parallel(mesh)
    if mesh.size() > 1:
        check_refusals(mesh)


@pytest.mark.parametrize(("device", "ranks"), GROUPS)
def test_each_rank_keeps_its_part_packed(device, ranks):
    run_on_ranks(check_all, device, device=device, ranks=ranks)
