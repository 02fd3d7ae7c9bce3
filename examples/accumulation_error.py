"""Print the error of float16 products against K, with float32 and float16 accumulators."""

import argparse

import torch
from torch import Tensor

import tilewright as tw


def relative_error(result: Tensor, expected: Tensor) -> float:
    """The root mean square of the error, over that of the right answer."""
    return float((result.double() - expected).norm() / expected.norm())


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{number} is not positive")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--m", type=positive, help="default: 4096 on a GPU, 64 on the CPU")
    parser.add_argument("--n", type=positive, help="default: the same")
    parser.add_argument(
        "--k", type=positive, nargs="+", default=[64, 256, 1024, 4096, 16384, 65536]
    )
    arguments = parser.parse_args()

    on_gpu = torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    m, n = (size or (4096 if on_gpu else 64) for size in (arguments.m, arguments.n))
    torch.manual_seed(0)

    print(f"{m}x{n}xK in float16 on {torch.cuda.get_device_name() if on_gpu else 'the CPU'}")
    print("Inputs are standard normal. Errors are root mean squares, relative to float64's result.")
    print(
        f"{'K':>8} {'f32 error':>10} {'f16 error':>10} {'ratio':>6}  kernel with f16 accumulators"
    )
    for k in arguments.k:
        x, weight = (torch.randn(rows, k, device=device).half() for rows in (m, n))
        expected = x.double() @ weight.double().T
        wide, narrow = (
            relative_error(tw.linear(x, weight, accumulate=accumulator), expected)
            for accumulator in ("f32", "f16")
        )
        kernel = tw.explain(m, n, k, "f16", device=device, accumulate="f16").kernel
        ratio = f"{narrow / wide:.1f}" if wide > 0 else "-"
        print(f"{k:>8} {wide:>10.1e} {narrow:>10.1e} {ratio:>6}  {kernel}")


if __name__ == "__main__":
    main()
