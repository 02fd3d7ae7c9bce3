"""The host's time for a call of `tw.linear`, beside PyTorch's own `F.linear`."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from . import linear, sparse

# A round is far shorter than the launch queue, so that no call waits for the GPU.
CALLS_PER_ROUND = 100
GPU_SHAPE = (16, 256, 256)
CPU_SHAPE = (1, 8, 8)  # A CPU call does its arithmetic before it returns.


def time_round(
    function: Callable[..., object], arguments: tuple[object, ...], drain: Callable[[], None]
) -> float:
    """Return the microseconds that a call takes, starting from an empty queue."""
    drain()
    start = time.perf_counter()
    for _ in range(CALLS_PER_ROUND):
        function(*arguments)
    return (time.perf_counter() - start) * 1e6 / CALLS_PER_ROUND


def measure(rounds: int) -> dict[str, Any]:
    """Check both functions' results, then time them in turn. PyTorch's weight is always dense."""
    import torch  # Here, so that `main` can explain its absence.

    gpu = torch.cuda.is_available()
    device = "cuda" if gpu else "cpu"
    drain = torch.cuda.synchronize if gpu else torch.cpu.synchronize
    m, n, k = GPU_SHAPE if gpu else CPU_SHAPE
    torch.manual_seed(0)
    x, weight, bias = (torch.randn(shape).half().to(device) for shape in [(m, k), (n, k), (n,)])
    weight = sparse.prune(weight)
    peer = torch.nn.functional.linear

    results = []
    for biases, is_sparse in [((), False), ((bias,), False), ((), True), ((bias,), True)]:
        dense = (x, weight, *biases)
        given = (x, sparse.pack(weight), *biases) if is_sparse else dense
        exact = peer(*(tensor.cpu().double() for tensor in dense))
        torch.testing.assert_close(linear(*given).cpu().double(), exact, rtol=1e-3, atol=1e-3)
        times = [
            (time_round(linear, given, drain), time_round(peer, dense, drain))
            for _ in range(rounds + 1)
        ]
        ours, theirs = map(statistics.median, zip(*times[1:], strict=True))  # The first warms up.
        case = {"bias": bool(biases), "sparse": is_sparse}
        results.append(case | {"tilewright_us": ours, "torch_us": theirs, "ratio": theirs / ours})
    name = torch.cuda.get_device_name() if gpu else "cpu"
    return {"device": name, "gpu": gpu, "shape": f"{m}x{n}x{k}", "dtype": "f16", "results": results}


def print_table(report: dict[str, Any]) -> None:
    """Print a report for people."""
    if not report["gpu"]:
        print("No GPU: timing CPU tensors, whose calls include the arithmetic.")
    print("Host time of a call, {shape} {dtype}, on {device}".format_map(report))
    print(f"{'weight':<8}{'bias':<6}{'tw.linear us':>14}{'F.linear us':>14}{'ratio':>9}")
    for result in report["results"]:
        weight, bias = "2:4" if result["sparse"] else "dense", "yes" if result["bias"] else "no"
        times = "{tilewright_us:>14.2f}{torch_us:>14.2f}{ratio:>8.2f}x".format_map(result)
        print(f"{weight:<8}{bias:<6}{times}")


def main() -> None:
    """Run from the command line."""
    parser = argparse.ArgumentParser(prog="python -m tilewright._host_bench", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON")
    as_json = parser.parse_args().json
    try:
        report = measure(rounds=101)
    except ModuleNotFoundError as error:
        sys.exit(f"The host suite needs PyTorch: {error}")
    if as_json:
        print(json.dumps({"suite": "host", **report}, indent=2))
    else:
        print_table(report)


if __name__ == "__main__":
    main()
