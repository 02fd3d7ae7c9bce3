"""Time tw.EmbeddingTables beside one merged sparse nn.EmbeddingBag: forward, and an SGD step."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

import tilewright as tw

LEARNING_RATE = 0.01
BATCHES = 4  # Each step takes other rows than the last, so that it finds few in the cache.
ROUNDS = 7


@dataclass(frozen=True)
class Batch:
    """Each side gets its inputs, and the gradient of its output, in the form that it takes."""

    indices: Tensor
    offsets: Tensor
    gradient: Tensor
    merged_indices: Tensor
    merged_gradient: Tensor  # A row for each bag, where ours has one for each sample.


Step = Callable[[Batch], object]


def make_batch(sizes: argparse.Namespace, device: str) -> Batch:
    indices = torch.randint(
        sizes.rows, (sizes.tables, sizes.bags * sizes.bag_length), device=device
    )
    first_rows = torch.arange(sizes.tables, device=device)[:, None] * sizes.rows
    gradient = torch.randn(sizes.bags, sizes.tables, sizes.dim, device=device)
    return Batch(
        indices.flatten(),
        torch.arange(0, indices.numel() + 1, sizes.bag_length, device=device),
        gradient.flatten(1),
        (indices + first_rows).flatten(),
        gradient.transpose(0, 1).flatten(0, 1).contiguous(),
    )


class Ours:
    def __init__(self, tables: Tensor) -> None:
        self.module = tw.EmbeddingTables([nn.Parameter(table) for table in tables])
        self.optimizer = tw.optim.SGD(self.module, lr=LEARNING_RATE)

    def forward(self, batch: Batch) -> Tensor:
        result: Tensor = self.module(batch.indices, batch.offsets)
        return result

    def train(self, batch: Batch) -> None:
        self.optimizer.zero_grad()
        torch.autograd.backward(self.forward(batch), batch.gradient)
        self.optimizer.step()


class Theirs:
    def __init__(self, tables: Tensor) -> None:
        self.bag = nn.EmbeddingBag.from_pretrained(
            tables.flatten(0, 1), freeze=False, mode="sum", sparse=True, include_last_offset=True
        )
        self.optimizer = torch.optim.SGD(self.bag.parameters(), lr=LEARNING_RATE)

    def forward(self, batch: Batch) -> Tensor:
        result: Tensor = self.bag(batch.merged_indices, batch.offsets)
        return result

    def train(self, batch: Batch) -> None:
        self.optimizer.zero_grad()
        torch.autograd.backward(self.forward(batch), batch.merged_gradient)
        self.optimizer.step()


def check_agreement(ours: Ours, theirs: Theirs, batch: Batch) -> None:
    """Compare the results, and then every table after one step. The two sum in different orders."""

    def compare(what: str, given: Tensor, expected: Tensor) -> None:
        difference = (given - expected).abs().max()
        if not difference <= 1e-5 * expected.abs().max():
            sys.exit(f"{what} differs from PyTorch's by {difference:.1e}")

    count = len(ours.module.tables)
    with torch.no_grad():
        compare("the result", ours.forward(batch), torch.cat(theirs.forward(batch).chunk(count), 1))
    ours.train(batch)
    theirs.train(batch)
    ours.module.check()
    for i, expected in enumerate(theirs.bag.weight.detach().chunk(count)):
        compare(f"table {i}", ours.module.tables[i].detach(), expected)


def wall_us(step: Step, batches: list[Batch]) -> float:
    drain = torch.cuda.synchronize if batches[0].indices.is_cuda else torch.cpu.synchronize
    drain()
    start = time.perf_counter()
    for batch in batches:
        step(batch)
    drain()
    return (time.perf_counter() - start) * 1e6 / len(batches)


def gpu_us(step: Step, batches: list[Batch]) -> float:
    """The time of the step's kernels and copies, without the gaps between them."""
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        wall_us(step, batches)
    events = [e for e in profiler.events() if e.device_type.name == "CUDA"]
    return float(sum(e.device_time for e in events if not e.is_user_annotation)) / len(batches)


def compare_times(
    name: str, clock: Callable[[Step, list[Batch]], float], steps: list[Step], batches: list[Batch]
) -> None:
    """Print the median time of our step and of PyTorch's, timed in turn."""
    times = [[clock(step, batches) for step in steps] for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    print(f"{name:<36}{ours:>14.1f}{theirs:>14.1f}{theirs / ours:>9.2f}x")


def report(sizes: argparse.Namespace, device: str) -> None:
    torch.manual_seed(0)
    tables = torch.randn(sizes.tables, sizes.rows, sizes.dim, device=device)
    ours, theirs = Ours(tables), Theirs(tables.clone())
    batches = [make_batch(sizes, device) for _ in range(BATCHES)]
    check_agreement(ours, theirs, batches[0])

    if device == "cuda":
        print(f"On {torch.cuda.get_device_name()}, in eager mode.")
    else:
        print("On the CPU back end, which makes no claim on speed.")
    print(
        f"{sizes.tables} tables of {sizes.rows} x {sizes.dim} f32, each with {sizes.bags} bags of "
        f"{sizes.bag_length}. Results and updated tables agree.\n"
    )
    print(f"{'':<36}{'Tilewright us':>14}{'PyTorch us':>14}{'speed-up':>10}")
    # The profiler comes last, since it slows every later launch.
    for kind, clock in [("wall", wall_us)] + [("GPU", gpu_us)] * (device == "cuda"):
        with torch.no_grad():
            compare_times(f"forward, {kind}", clock, [ours.forward, theirs.forward], batches)
        compare_times(
            f"forward, backward and step, {kind}", clock, [ours.train, theirs.train], batches
        )


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--tables", type=positive, default=32, help="one for each feature")
    parser.add_argument("--rows", type=positive, default=1_000_000, help="in a table")
    parser.add_argument("--dim", type=positive, default=128, help="values in a row")
    parser.add_argument("--bags", type=positive, default=2048, help="for each table")
    parser.add_argument("--bag-length", type=positive, default=20, help="indices in a bag")
    parser.add_argument("--cpu", action="store_true", help="run on the CPU, and not the GPU")
    sizes = parser.parse_args()

    gigabytes = 2 * sizes.tables * sizes.rows * sizes.dim * 4 / 1e9
    advice = f"The two copies of the tables take {gigabytes:.1f} GB; --rows makes them smaller."
    if not sizes.cpu and not torch.cuda.is_available():
        sys.exit(f"There is no GPU; --cpu runs without one. {advice}")
    try:
        report(sizes, "cpu" if sizes.cpu else "cuda")
    except torch.OutOfMemoryError:
        sys.exit(f"The GPU is out of memory. {advice}")
    except tw.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
