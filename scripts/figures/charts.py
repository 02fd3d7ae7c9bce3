"""Results as SVG."""

import math
from collections.abc import Callable, Iterable

from .runs import Results
from .tables import KINDS, OVERVIEW, percent, score, times

SIDE = 400
LEFT, TOP = 60, 20
DECADES = 3
BLUE, ORANGE = "#1f6fb4", "#d9730d"
COLOURS = {False: BLUE, True: ORANGE}
BAR_PITCH, LONGEST_BAR, LETTER_WIDTH = 24, 320, 7
STRIP_PITCH, STRIP_WIDTH = 28, 520


def picture(width: int, height: int, parts: Iterable[str]) -> str:
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="13">'
    )
    return "\n".join([start, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def share_of_axis(us: float) -> float:
    return math.log10(us) / DECADES


def x_of(us: float) -> str:
    return f"{LEFT + SIDE * share_of_axis(us):.1f}"


def y_of(us: float) -> str:
    return f"{TOP + SIDE * (1 - share_of_axis(us)):.1f}"


def line(start: tuple[float, float], end: tuple[float, float], colour: str) -> str:
    points = " ".join(f"{x_of(x)},{y_of(y)}" for x, y in (start, end))
    return f'<polyline points="{points}" stroke="{colour}"/>'


def text(x: float | str, y: float | str, words: object, style: str = "", at: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{at}" {style}>{words}</text>'


def frame() -> list[str]:
    end = 10**DECADES
    parts = [line((1, 1), (end, end), "#555")]
    for us in (10**power for power in range(DECADES + 1)):
        parts += [line((us, 1), (us, end), "#ddd"), line((1, us), (end, us), "#ddd")]
        parts += [text(x_of(us), TOP + SIDE + 18, us), text(LEFT - 20, y_of(us), us, 'dy="4"')]
    return [
        *parts,
        text(LEFT + SIDE / 2, TOP + SIDE + 40, "measured, us"),
        text(-TOP - SIDE / 2, 16, "predicted, us", 'transform="rotate(-90)"'),
        text(LEFT + 40, TOP + 24, "dense", f'fill="{COLOURS[False]}"'),
        text(LEFT + 40, TOP + 42, "2:4", f'fill="{COLOURS[True]}"'),
    ]


def predictions(results: Results) -> str:
    dots = [
        f'<circle cx="{x_of(result["time_us"])}" cy="{y_of(result["predicted_us"])}" r="2.5"'
        f' fill="{COLOURS[result["sparse"]]}" opacity="0.7"/>'
        for result in results["selector"]["results"]
    ]
    return picture(LEFT + SIDE + 25, TOP + SIDE + 50, [*frame(), *dots])


def bars(speeds: dict[str, float | None], spell: Callable[[float], str]) -> str:
    """Speeds over cuBLAS's, beside a line at 1."""
    known = {label: speed for label, speed in speeds.items() if speed is not None}
    left = LETTER_WIDTH * max(map(len, known), default=0) + 10
    unit = LONGEST_BAR / max([1, *known.values()])
    bottom = TOP + BAR_PITCH * len(known)
    parts = [f'<path d="M{left + unit:.1f} {TOP}V{bottom}" stroke="{ORANGE}"/>']
    parts.append(text(round(left + unit), TOP - 6, "cuBLAS", f'fill="{ORANGE}"'))
    for row, (label, speed) in enumerate(known.items()):
        y = TOP + BAR_PITCH * row + 4
        parts += [
            f'<rect x="{left}" y="{y}" width="{unit * speed:.1f}" height="16" fill="{BLUE}"'
            ' opacity="0.7"/>',
            text(left - 8, y + 13, label, at="end"),
            text(round(left + unit * speed) + 6, y + 13, spell(speed), at="start"),
        ]
    return picture(left + LONGEST_BAR + 55, bottom + 8, parts)


def overview(results: Results) -> str:
    means = {
        words: score(results[run], mode, "vs_cublas", group).get("geomean")
        for words, run, mode, group in OVERVIEW
    }
    return bars(means, times)


def everyday(results: Results) -> str:
    """A strip for each kind, with a point for each product's speed over cuBLAS's."""
    report = results["everyday"]
    products = [each for each in report["results"] if each["vs_cublas"] is not None]
    # The axis is logarithmic, in half octaves, and reaches a little past 1 at least.
    steps = [2 * math.log2(each["vs_cublas"]) for each in products]
    low, high = math.floor(min([-1, *steps])), math.ceil(max([1, *steps]))
    left, top = LETTER_WIDTH * max(map(len, KINDS.values())) + 10, TOP + 28
    right, bottom = left + STRIP_WIDTH, top + STRIP_PITCH * len(KINDS)

    def x_at(speed: float) -> float:
        return round(left + STRIP_WIDTH * (2 * math.log2(speed) - low) / (high - low), 1)

    parts = [text(right + 40, top - 6, "mean")]
    for step in range(low, high + 1):
        speed, colour = 2 ** (step / 2), "#555" if step == 0 else "#ddd"
        parts.append(f'<path d="M{x_at(speed)} {top}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x_at(speed), bottom + 16, f"{speed:.2g}x"))
    parts.append(text(x_at(1), top - 6, "cuBLAS"))

    for row, (kind, words) in enumerate(KINDS.items()):
        y = top + STRIP_PITCH * (row + 0.5)
        mean = score(report, "plain", "vs_cublas", kind).get("geomean")
        parts += [text(left - 8, y + 4, words, at="end"), text(right + 40, y + 4, times(mean))]
        speeds = sorted(each["vs_cublas"] for each in products if each["group"] == kind)
        parts += [
            # Neighbours are staggered, so that none hides another.
            f'<circle cx="{x_at(speed)}" cy="{y + 5 * (place % 3 - 1)}" r="3"'
            f' fill="{ORANGE if speed < 1 else BLUE}" opacity="0.7"/>'
            for place, speed in enumerate(speeds)
        ]
    if summary := score(report, "plain", "vs_cublas"):
        title = (
            f"{times(summary['geomean'])} cuBLAS over {summary['shapes']} products;"
            f" the worst is {times(summary['worst'])}, at {summary['worst_shape']}"
        )
        parts.append(text(10, TOP, title, at="start"))
    return picture(right + 70, bottom + 26, parts)


def ladder(results: Results, dtype: str) -> str:
    rungs = results[f"ladder_{dtype}"]["results"]
    return bars({rung["label"]: rung["share_of_cublas"] for rung in rungs}, percent)


CHARTS: dict[str, Callable[[Results], str]] = {
    "overview": overview,
    "everyday": everyday,
    "predictions": predictions,
    "ladder_f32": lambda results: ladder(results, "f32"),
    "ladder_f16": lambda results: ladder(results, "f16"),
}
