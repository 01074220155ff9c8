"""Runs `coracle-bench`, and collects and formats its figures."""

import json
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tools.launcher import RunError

from .control_planes import ControlPlane


@dataclass
class Figure:
    unit: str
    runs: list[float] = field(default_factory=list)

    @property
    def median(self) -> float:
        return statistics.median(self.runs)

    def __str__(self) -> str:
        spread = f" ({format_number(min(self.runs))} to {format_number(max(self.runs))})" if len(self.runs) > 1 else ""
        return f"{format_number(self.median)} {self.unit}".replace(" /", "/") + spread


Figures = dict[str, Figure]


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def record(figures: Figures, name: str, unit: str, *runs: float) -> None:
    figures.setdefault(name, Figure(unit)).runs.extend(runs)


def measure(program: Path, plane: ControlPlane, *arguments: str, into: Figures | None = None) -> Figures:
    pids = ",".join(map(str, plane.pids()))
    command = [str(program), f"--kubeconfig={plane.kubeconfig}", f"--pid={pids}", "--json", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    plane.check_alive()
    if done.returncode != 0:
        raise RunError(f"{program.name} {' '.join(arguments)} failed")
    figures = {} if into is None else into
    for figure in json.loads(done.stdout):
        record(figures, figure["name"], figure["unit"], *figure["runs"])
    return figures


def table(rows: list[list[str]]) -> str:
    """Formats a Markdown table whose columns also line up in a terminal. The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
