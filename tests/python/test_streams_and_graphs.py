"""GPU calls follow PyTorch's current stream and its allocator, in and out of graphs."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tilewright as tw
from backends import Backend, assert_product, needs_gpu

pytestmark = needs_gpu
random = Backend("cuda").random
M, N, K = 16, 256, 2048


@pytest.fixture(scope="module")
def split():
    """A candidate that needs a workspace."""
    candidates = tw.explain(M, N, K, "f16").candidates
    return max(candidates, key=lambda candidate: candidate.workspace_bytes)


def test_a_call_waits_for_its_side_stream():
    x, weight, later = random(M, K), random(N, K), random(M, K)
    tw.linear(x, weight)  # Loading the kernel might wait for every stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)
        x.copy_(later)
        result = tw.linear(x, weight, constant_weight=True)
    result.record_stream(torch.cuda.current_stream())
    torch.cuda.synchronize()
    assert_product(result, later, weight.T)


def test_a_graph_replays_on_new_values(split):
    x, weight, bias = random(M, K), random(N, K), random(N)
    a, b = random(2, 1, 4, 8), random(3, 8, 5)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [tw.linear(x, weight, bias, kernel=name) for name in (None, split.kernel)]
        looped = tw.matmul(a, b)
    for _ in range(2):
        x.copy_(random(M, K))
        a.copy_(random(*a.shape))
        graph.replay()
        assert_product(looped, a, b)
        for result in results:
            assert_product(result, x, weight.T, bias=bias)


def test_the_first_call_of_a_process_can_be_captured():
    program = f"""
import torch, tilewright as tw
x, weight = torch.ones({M}, {K}).half().cuda(), torch.ones({N}, {K}).half().cuda()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = tw.linear(x, weight)
x.copy_(torch.full(x.shape, 2.0).half())
graph.replay()
assert (result.cpu() == 2 * {K}).all()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_the_workspace_comes_from_pytorch_and_goes_back(split):
    x, weight, out = random(M, K), random(N, K), random(M, N)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    tw.linear(x, weight, out=out, kernel=split.kernel)
    assert torch.cuda.max_memory_allocated() - before >= split.workspace_bytes > 0
    assert torch.cuda.memory_allocated() <= before
    assert_product(out, x, weight.T)


def test_threads_on_their_own_streams_share_no_workspace(split):
    weight, inputs = random(N, K), [random(M, K) for _ in range(8)]
    torch.cuda.synchronize()

    def repeat(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            return torch.stack([tw.linear(x, weight, kernel=split.kernel) for _ in range(20)]).cpu()

    with ThreadPoolExecutor(len(inputs)) as pool:
        for x, results in zip(inputs, pool.map(repeat, inputs), strict=True):
            assert (results == results[0]).all()
            assert_product(results[0], x, weight.T)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_gpu_that_is_not_the_current_one():
    x, weight = random(M, K).to("cuda:1"), random(N, K).to("cuda:1")
    result = tw.linear(x, weight)
    assert (result.device.index, torch.cuda.current_device()) == (1, 0)
    assert_product(result, x, weight.T)
    with pytest.raises(tw.Error, match="x is on GPU 1, but weight is on GPU 0"):
        tw.linear(x, weight.to("cuda:0"))
