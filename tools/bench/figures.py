"""Running `coracle-bench`, and the figures that it gives."""

import json
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from .planes import Failure, Plane


@dataclass
class Figure:
    unit: str
    runs: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.runs)

    def __str__(self) -> str:
        spread = f" ({short(min(self.runs))} to {short(max(self.runs))})" if len(self.runs) > 1 else ""
        return f"{short(self.median)} {self.unit}".replace(" /", "/") + spread


Figures = dict[str, Figure]


def short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def record(figures: Figures, name: str, unit: str, *runs: float) -> None:
    figures.setdefault(name, Figure(unit)).runs.extend(runs)


def measure(program: Path, plane: Plane, *arguments: str, into: Figures | None = None) -> Figures:
    pids = ",".join(str(process.pid) for process in plane.processes)
    command = [str(program), f"--kubeconfig={plane.kubeconfig}", f"--pid={pids}", "--json", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    plane.check_alive()
    if done.returncode != 0:
        raise Failure(f"{program.name} {' '.join(arguments)} failed")
    figures = {} if into is None else into
    for figure in json.loads(done.stdout):
        record(figures, figure["name"], figure["unit"], *figure["runs"])
    return figures


def table(rows: list[list[str]]) -> str:
    """Markdown, aligned for a terminal too. The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
