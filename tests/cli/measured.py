"""Holds the h100 profile's choices against the lines of a file of measurements."""

from dataclasses import dataclass

from cli_driver import run_json

FLAGS = {
    "acc=f16": "--accumulate=f16",
    "tf32": "--tf32",
    "invariant": "--batch-invariant",
    "2:4": "--sparse",
    "bias": "--bias",
    **{name: f"--activation={name}" for name in ("relu", "gelu", "gelu_tanh", "silu")},
    **{name: f"--format={name}" for name in ("int4", "int8", "fp8", "fp8_block", "mxfp4", "nvfp4")},
}


@dataclass
class Choice:
    """The profile's favourite among the kernels that were timed on a product."""

    product: str
    share_of_best: float
    error: float
    is_first: bool  # Of all the candidates, timed or not.


def flag_for(mark: str) -> str:
    key, equals, value = mark.partition("=")
    key = {"out": "out-dtype", "group": "group-size", "scales": "scale-dtype"}.get(key, key)
    return FLAGS.get(mark) or f"--{key.replace('_', '-')}{equals}{value}"


def plan_on_h100(label: str, env: dict[str, str] | None = None) -> dict:
    """The label may end with a mode."""
    words = label.split()
    batch, _, shape, dtype, layout, *marks = words if "of" in words else ["1", "of", *words]
    flags = ["--batch", batch, "--dtype", dtype, "--layout", layout]
    flags += [flag_for(mark) for mark in marks if mark not in ("plain", "chained")]
    if "chained" in marks:
        m, n, _ = map(int, shape.split("x"))
        flags += ["--constant", "a" if m > n else "b"]
    return run_json("explain", shape, *flags, "--device", "h100", env=env)


def choice_in(line: str, env: dict[str, str] | None = None) -> Choice:
    label, timings = line.partition(" ")[2].split(" | ")
    times = {kernel: float(us) for kernel, us in (word.split("=") for word in timings.split())}
    plan = plan_on_h100(label, env)
    chosen = next(c for c in plan["candidates"] if c["kernel"] in times)
    us = times[chosen["kernel"]]
    return Choice(
        product=label,
        share_of_best=min(times.values()) / us,  # A winner that leaves the catalog is a loss.
        error=abs(chosen["predicted_us"] / us - 1),
        is_first=chosen["kernel"] == plan["kernel"],
    )
