"""Decode tokens a second of transformers' Llama with random weights: stock, accelerated and 2:4."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import transformers
from torch import Tensor

import tilewright as tw

# Hidden size, feed-forward size, layers, heads, key-value heads, vocabulary and a tied head.
SIZES = {
    "tiny": (64, 128, 2, 4, 2, 100, True),
    "1b": (2048, 8192, 16, 32, 8, 128256, True),  # As Llama 3.2 1B.
    "8b": (4096, 14336, 32, 32, 8, 128256, False),  # As Llama 3.1 8B.
}
VARIANTS = "stock", "accelerated", "2:4"
CACHE_TOKENS = 256
GRAPH_STEPS, EAGER_STEPS = 32, 4
ROUNDS = 7


def make_model(size: str, device: str) -> Any:
    hidden, feed_forward, layers, heads, key_value_heads, vocabulary, tied = SIZES[size]
    config = transformers.AutoConfig.for_model(
        "llama",
        hidden_size=hidden,
        intermediate_size=feed_forward,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_value_heads,
        vocab_size=vocabulary,
        tie_word_embeddings=tied,
    )
    make: Any = transformers.AutoModelForCausalLM.from_config
    with torch.device(device):
        return make(config, dtype=torch.bfloat16).eval()


class Decoder:
    """Greedy decoding whose state is all on the device, so that a graph can replay a step."""

    def __init__(self, model: Any, batch: int) -> None:
        self.model, self.batch = model, batch
        self.cache: Any = transformers.StaticCache(model.config, CACHE_TOKENS)
        self.slots = torch.arange(CACHE_TOKENS, device=model.device).view(1, 1, 1, -1)
        self.prompt = torch.arange(batch, device=model.device).view(batch, 1)
        self.prompt %= model.config.vocab_size
        self.tokens = self.prompt.clone()
        self.position = torch.zeros(1, 1, dtype=torch.int64, device=model.device)

    def rewind(self) -> None:
        self.cache.reset()
        self.tokens.copy_(self.prompt)
        self.position.zero_()

    def step(self) -> Tensor:
        logits: Tensor = self.model(
            self.tokens,
            attention_mask=(self.slots <= self.position).expand(self.batch, -1, -1, -1),
            position_ids=self.position,
            past_key_values=self.cache,
        ).logits
        self.tokens.copy_(logits.argmax(-1))
        self.position += 1
        return logits

    def first_logits(self) -> Tensor:
        self.rewind()
        return self.step().float()

    def capture(self) -> Callable[[], None]:
        """A step as the model is now. The graph is valid for as long as its weights are."""
        expected = self.first_logits()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            logits = self.step()
        self.rewind()
        graph.replay()
        check_close(logits.float(), expected, "the graph's")
        return graph.replay

    def rate(self, step: Callable[[], object], steps: int) -> float:
        self.rewind()
        self.tokens.tolist()  # Waits for the device.
        start = time.perf_counter()
        for _ in range(steps):
            step()
        self.tokens.tolist()
        return steps * self.batch / (time.perf_counter() - start)


def check_close(logits: Tensor, expected: Tensor, whose: str) -> None:
    """Rounding to bf16 in every layer moves logits by a few hundredths; a fault, by their size."""
    error = float((logits - expected).norm() / expected.norm())
    if not error < 0.1:
        sys.exit(f"{whose} logits are wrong, by {error:.2f} of their size")


@contextmanager
def running_as(variant: str, decoder: Decoder) -> Iterator[None]:
    """Switches the model's layers for a while, and checks their logits against the stock ones."""
    expected = decoder.first_logits()
    if variant == "stock":
        yield
        return
    report = tw.accelerate(decoder.model, sparse=variant == "2:4", tokens=decoder.batch)
    check_close(decoder.first_logits(), expected, f"the {variant}")
    yield
    report.undo()


def in_turn(variants: Sequence[str], rate: Callable[[str], float]) -> dict[str, float]:
    """The variants take turns, so that a drift in the host's or the GPU's speed touches all."""
    rounds = [{variant: rate(variant) for variant in variants} for _ in range(ROUNDS)]
    return {variant: statistics.median(each[variant] for each in rounds) for variant in variants}


def time_graphs(decoder: Decoder, variants: Sequence[str]) -> dict[str, float]:
    """Packing frees the dense weights, so a 2:4 graph cannot take turns with the others."""
    if not decoder.tokens.is_cuda:
        return {}
    with ExitStack() as switched:
        graphs = {}
        for variant in variants:
            switched.enter_context(running_as(variant, decoder))
            graphs[variant] = decoder.capture()
        return in_turn(variants, lambda variant: decoder.rate(graphs[variant], GRAPH_STEPS))


def time_eager(decoder: Decoder) -> dict[str, float]:
    def rate(variant: str) -> float:
        with running_as(variant, decoder):
            return decoder.rate(decoder.step, EAGER_STEPS)

    return in_turn(VARIANTS, rate)


def prune(model: Any) -> None:
    """All but the head, as published 2:4 models are."""
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.weight.copy_(tw.sparse.prune(layer.weight))


def extra_bytes(model: Any) -> int:
    before = torch.cuda.memory_allocated()
    report = tw.accelerate(model)
    extra = torch.cuda.memory_allocated() - before
    report.undo()
    return extra


@torch.no_grad()
def measure(size: str, batches: list[int], device: str) -> None:
    model = make_model(size, device)
    decoders = [Decoder(model, batch) for batch in batches]
    # Zeros draw less power, so the dense graphs come before pruning. The host bounds eager mode.
    dense_graphs = [time_graphs(decoder, ["stock", "accelerated"]) for decoder in decoders]
    prune(model)
    for decoder, dense in zip(decoders, dense_graphs, strict=True):
        modes = {"graph": dense | time_graphs(decoder, ["2:4"]), "eager": time_eager(decoder)}
        for mode, rates in modes.items():
            if not rates:
                continue
            stock, *ours = (rates[variant] for variant in VARIANTS)
            cells = "".join(f"{rate:12.1f} {rate / stock:5.2f}x" for rate in ours)
            print(f"{size:5} {decoder.batch:5}  {mode:5} {stock:9.1f}{cells}", flush=True)
    if device == "cuda":
        print(f"{size:5} accelerating took {extra_bytes(model)} more bytes of GPU memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["1b", "8b"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--cpu", action="store_true", help="use the CPU back end, without graphs")
    arguments = parser.parse_args()
    if min(arguments.batches) < 1:
        parser.error("--batches must be 1 or more")
    if not arguments.cpu and not torch.cuda.is_available():
        parser.error("there is no GPU; try --cpu --sizes tiny")

    where = "the CPU back end" if arguments.cpu else torch.cuda.get_device_name()
    print(f"Tokens a second on {where}, with transformers {transformers.__version__},")
    print(f"in bf16, with a cache of {CACHE_TOKENS} tokens.")
    print(f"{'size':5} {'batch':5}  {'mode':5} {'stock':>9}{'accelerated':>19}{'2:4':>19}")
    torch.manual_seed(0)
    for size in arguments.sizes:
        measure(size, arguments.batches, "cpu" if arguments.cpu else "cuda")


if __name__ == "__main__":
    main()
