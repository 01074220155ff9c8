"""Takes the same measurements of Coracle and of Kubernetes, and reports their ratios."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from .control_planes import ControlPlane
from .figures import Figures, format_number, log, measure, record, table

API_ROWS = ("create", "create-one", "get", "list", "apply", "watch")
SCHEDULING_ROWS = ("bind", "spread")
ROWS = ("start", *API_ROWS, *SCHEDULING_ROWS)
TITLES = {
    "start": "Start to ready, API only",
    "idle-memory": "Idle memory, API only",
    "idle-private-memory": "The part of it that is not the programs' files",
    "create": "Pod creates",
    "create-one": "One create at a time",
    "get": "Gets",
    "list": "A list of the pods",
    "apply": "Server-side apply of a custom resource",
    "watch": "Events delivered in a burst",
    "watch-p99": "Their delay, p99",
    "watch-gentle-p99": "Their delay at ten writes a second, p99",
    "bind": "Pods created and bound",
    "bind-memory": "Memory after that",
    "spread": "The same with anti-affinity and topology spread",
}


@dataclass
class Plan:
    bench: Path
    rows: list[str]
    runs: int
    idle_seconds: float
    sizes: list[str]

    def measure(self, sides: Mapping[str, Callable[[], ControlPlane]]) -> dict[str, Figures]:
        """Measures Coracle and Kubernetes alternately, because a shared host's speed changes within minutes.

        Each row gets a new control plane. So does each run of a row that measures memory.
        """
        figures: dict[str, Figures] = {name: {} for name in sides}
        for row in self.rows:
            planes, runs = (1, self.runs) if row in API_ROWS else (self.runs, 1)
            for number, (name, new_plane) in product(range(planes), sides.items()):
                log(f"== {name}: {row}" + (f", run {number + 1} of {planes}" if planes > 1 else ""))
                with new_plane() as plane:
                    self.measure_row(plane, row, runs, figures[name])
        return figures

    def measure_row(self, plane: ControlPlane, row: str, runs: int, figures: Figures) -> None:
        seconds = plane.start(api_only=row not in SCHEDULING_ROWS)
        if row == "start":
            time.sleep(self.idle_seconds)
            plane.check_alive()
            record(figures, "start", "ms", seconds * 1000)
            record(figures, "idle-memory", "MB", plane.megabytes())
            record(figures, "idle-private-memory", "MB", plane.megabytes("RssAnon"))
            return
        measure(self.bench, plane, "rows", row, f"--runs={runs}", "--keep", *self.sizes, into=figures)
        if row == "bind":
            record(figures, "bind-memory", "MB", plane.megabytes())


def report(coracle_figures: Figures, kubernetes_figures: Figures) -> str:
    def line(name: str, title: str) -> list[str]:
        if name not in kubernetes_figures:
            return [title, "", str(coracle_figures[name]), ""]
        better = coracle_figures[name].median
        worse = kubernetes_figures[name].median
        if coracle_figures[name].unit != "/s":
            better, worse = worse, better
        return [
            title,
            str(kubernetes_figures[name]),
            str(coracle_figures[name]),
            f"{format_number(better / worse)}x" if worse else "",
        ]

    def section(heading: str, suffix: str) -> str:
        lines = [line(name + suffix, title) for name, title in TITLES.items() if name + suffix in coracle_figures]
        return table([[heading, "Kubernetes", "Coracle", "Ratio"], *lines]) if lines else ""

    return f"{section('Median (least to most)', '')}\n\n{section('CPU time for each', '-cpu')}".strip()
