"""Inductor's kernels with PDL could race with ours, so it must compile none."""

import pytest
import torch
from torch import nn
from torch._inductor import config

import tilewright as tw
from backends import enabled

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def forget_the_override():
    entry = config._config["triton.enable_pdl"]
    entry.env_value_force = config._config["triton.cudagraphs"].env_value_force


@pytest.fixture(autouse=True)
def _pdl_is_asked_for():
    torch.compiler.reset()
    forget_the_override()
    with config.patch({"triton.enable_pdl": True}):
        yield


def compiles_with_pdl(function, *inputs):
    seen = []

    def backend(graph, _):
        seen.append(config.triton.enable_pdl)
        return graph

    torch.compile(function, backend=backend, fullgraph=True)(*inputs)
    return seen == [True]


def test_it_is_off_once_a_layer_is_accelerated():
    layer, x = nn.Linear(4, 4), torch.ones(2, 4)
    assert compiles_with_pdl(layer, x)
    tw.accelerate(layer)
    assert not compiles_with_pdl(layer, x)


def test_it_is_off_for_a_lookup():
    tables = tw.EmbeddingTables([torch.ones(4, 8)])
    assert not compiles_with_pdl(tables, torch.tensor([0, 1]), torch.tensor([0, 2]))


@pytest.mark.parametrize("stand_in", [enabled, tw.route])
@pytest.mark.parametrize("compiler_loads_later", [False, True])
def test_it_is_off_where_products_are_taken_over(stand_in, compiler_loads_later):
    x = torch.ones(3, 5 + compiler_loads_later)
    with stand_in():
        assert not config.triton.enable_pdl
        if compiler_loads_later:
            forget_the_override()
            torch._subclasses.FakeTensorMode.cache_clear()
        assert not compiles_with_pdl(lambda x: x @ x.T, x)
