"""A scale run as an SVG picture: what each operation costs as the cluster grows, and memory and disk over time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from .figures import format_number
from .scale import Results

WIDTH, HEIGHT, MARGIN, TOP = 360, 220, 56, 40
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#555555")
OPERATIONS = {"create": "create", "get": "get", "patch": "patch", "node-list": "list a node's pods"}

Points = list[tuple[float, float]]


def ticks(maximum: float) -> list[float]:
    """Round numbers from zero to at least `maximum`."""
    power = 10.0 ** math.floor(math.log10(maximum / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 >= maximum)
    return [step * count for count in range(math.ceil(maximum / step) + 1)]


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


@dataclass
class Panel:
    title: str
    x_title: str
    x_ticks: dict[float, str]
    lines: dict[str, Points]

    def draw(self) -> Iterator[str]:
        y_ticks = ticks(max(y for points in self.lines.values() for _, y in points))
        left = min(self.x_ticks)
        right = max(self.x_ticks)

        def place(x: float, y: float) -> tuple[float, float]:
            return (x - left) / (right - left or 1) * WIDTH, HEIGHT * (1 - y / y_ticks[-1])

        yield text(WIDTH / 2, -16, self.title)
        yield text(WIDTH / 2, HEIGHT + 36, self.x_title)
        for tick in y_ticks:
            _, y = place(left, tick)
            yield f'<path d="M0 {y:.0f}H{WIDTH}" stroke="#ddd"/>' + text(-6, y + 4, format_number(tick), "end")
        for tick, label in self.x_ticks.items():
            yield text(place(tick, 0)[0], HEIGHT + 18, label)
        for number, ((name, points), colour) in enumerate(zip(self.lines.items(), COLOURS, strict=False)):
            path = " ".join("{:.1f},{:.1f}".format(*place(*point)) for point in points)
            yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
            yield text(number % 3 * 130, HEIGHT + 58 + number // 3 * 16, f"&#9632; {name}", "start", colour)


def costs(results: Results) -> Panel:
    stages = {math.log10(stage["pods"]): stage for stage in results["stages"]}
    lines = {title: [(x, stage[name]) for x, stage in stages.items()] for name, title in OPERATIONS.items()}
    lines["CPU to run a pod"] = [(x, stage["grow-cpu"] / 1000) for x, stage in stages.items()]
    labels = {x: f"{stage['pods']:,}" for x, stage in stages.items()}
    return Panel("Milliseconds for each operation", f"pods on {results['nodes']:,} nodes", labels, lines)


def footprint(results: Results) -> Panel:
    samples = results["samples"]
    lines = {
        title: [(sample["seconds"] / 60, sample[name]) for sample in samples]
        for name, title in (("memory", "resident memory"), ("data", "data folder"))
    }
    churn = f", with churn from {results['churn-began'] / 60:.1f}" if "churn" in results else ""
    labels = {tick: format_number(tick) for tick in ticks(samples[-1]["seconds"] / 60)}
    return Panel("Megabytes", f"minutes{churn}", labels, lines)


def draw(results: Results) -> str:
    width = 2 * (WIDTH + 2 * MARGIN)
    height = TOP + HEIGHT + 90
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',  # noqa: E501
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
    ]
    for number, panel in enumerate((costs(results), footprint(results))):
        parts += [f'<g transform="translate({MARGIN + number * width // 2} {TOP})">', *panel.draw(), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
