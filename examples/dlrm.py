"""Train a small DLRM on made-up clicks, under autocast and a gradient scaler.

python examples/dlrm.py
torchrun --standalone --nproc-per-node 2 examples/dlrm.py    # The tables are sharded.
"""

import argparse
import os
from itertools import pairwise

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

import tilewright as tw

ROWS = (400, 50, 200, 8)  # Of each sparse feature's table.
DIM, DENSE_FEATURES, LONGEST_BAG = 16, 13, 3


def mlp(*widths: int) -> nn.Sequential:
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Interaction(nn.Module):
    """All of the model but its tables: the features' dot products, between two MLPs."""

    def __init__(self) -> None:
        super().__init__()
        features = len(ROWS) + 1
        self.bottom = mlp(DENSE_FEATURES, 32, DIM)
        self.top = mlp(features * (features + DIM), 32, 1)

    def forward(self, dense: Tensor, pooled: Tensor) -> Tensor:
        vectors = torch.cat([self.bottom(dense), pooled], dim=1).view(len(dense), -1, DIM)
        logits: Tensor = self.top(torch.cat([vectors, vectors @ vectors.mT], dim=2).flatten(1))
        return logits.squeeze(1)


def make_batch(samples: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A click depends on the rows in the bags, so only tables that learn can predict it."""
    lengths = torch.randint(LONGEST_BAG + 1, (len(ROWS), samples))
    counts = lengths.sum(1).tolist()
    indices = torch.cat([torch.randint(rows, (n,)) for rows, n in zip(ROWS, counts, strict=True)])
    owners = torch.arange(samples).repeat(len(ROWS)).repeat_interleave(lengths.flatten())
    appeal = torch.zeros(samples).index_add_(0, owners, 2 * torch.sin(indices * 12.9898))
    offsets = pad(lengths.flatten().cumsum(0), (1, 0))
    return torch.randn(samples, DENSE_FEATURES), indices, offsets, appeal.sigmoid().bernoulli()


def train(device: str, steps: int, samples: int) -> list[float]:
    """Return this rank's loss at each step."""
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    torch.manual_seed(rank)
    tables = [
        nn.Parameter(torch.randn(rows, DIM, device=device) / 32) if i % ranks == rank else None
        for i, rows in enumerate(ROWS)
    ]
    interaction: nn.Module = Interaction().to(device)
    embed = tw.embedding.ShardedTables(tables) if ranks > 1 else tw.EmbeddingTables(tables)
    if ranks > 1:
        interaction = nn.parallel.DistributedDataParallel(interaction)
    optimizers = (
        tw.optim.RowwiseAdagrad(embed, 0.1),
        torch.optim.Adam(interaction.parameters(), 0.01),
    )
    scaler = torch.GradScaler(device)

    losses = []
    for _ in range(steps):
        dense, indices, offsets, clicks = (each.to(device) for each in make_batch(samples))
        with torch.autocast(device, torch.float16):
            logits = interaction(dense, embed(indices, offsets))
            loss = binary_cross_entropy_with_logits(logits, clicks)
        torch.autograd.backward(scaler.scale(loss))
        for optimizer in optimizers:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()
        losses.append(loss.detach())
    return torch.stack(losses).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--samples", type=int, default=256, help="in a rank's batch")
    parser.add_argument("--cpu", action="store_true", help="even if each rank could have a GPU")
    arguments = parser.parse_args()
    if min(arguments.steps, arguments.samples) < 1:
        parser.error("--steps and --samples must be 1 or more")

    has_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    device = "cuda" if has_gpus and not arguments.cpu else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    if is_distributed := dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if device == "cuda" else "gloo")
    losses = train(device, arguments.steps, arguments.samples)
    if not is_distributed or dist.get_rank() == 0:
        for start in range(0, len(losses), 20):
            window = losses[start : start + 20]
            print(f"step {start + len(window):>4}  loss {sum(window) / len(window):.4f}")
    if is_distributed:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
