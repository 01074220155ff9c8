"""Measures rows at both sizes, and reports how the cost of one operation has grown."""

import signal
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field

from tools.launcher import RunError
from tools.robustness.connection import RequestError

from ..control_planes import Coracle
from ..figures import Figure, log, table
from . import (
    access,
    certificates,
    clock,
    controls,
    extensions,
    footprint,
    requests,
    scheduling,
    services,
    volumes,
    workloads,
)
from .cluster import Cluster, Row

FACTOR = 10
MAX_RATIO = 2
MODULES = (
    requests,
    extensions,
    access,
    certificates,
    workloads,
    services,
    scheduling,
    volumes,
    clock,
    controls,
    footprint,
)
GROUPS = {
    module.__name__.rpartition(".")[2]: [each for each in vars(module).values() if isinstance(each, Row)]
    for module in MODULES
}
ROWS = {each.name: each for group in GROUPS.values() for each in group}


@dataclass
class Result:
    row: Row
    # The cost at the usual size, and at the larger one. A row that fails has fewer, and an error.
    costs: list[Figure] = field(default_factory=list)
    error: str = ""

    @property
    def ratio(self) -> float:
        return self.costs[1].median / self.costs[0].median

    @property
    def holds(self) -> bool:
        return not self.error and self.ratio <= MAX_RATIO

    def cells(self) -> list[str]:
        costs = [str(Figure(cost.unit, [cost.median])) for cost in self.costs] + [""] * (2 - len(self.costs))
        verdict = "failed" if self.error else f"{self.ratio:.2f}"
        marked = verdict if self.holds else f"**{verdict}**"
        return [f"`{self.row.name}`", self.row.title, f"{self.row.size:,}", *costs, marked]


@dataclass
class Plan:
    new_plane: Callable[[], Coracle]
    runs: int
    cpu_limit_seconds: int

    def measure(self, row: Row) -> Result:
        result = Result(row)
        try:
            for size in (row.size, row.size * FACTOR):
                figures = [self.run_once(row, size) for _ in range(self.runs)]
                result.costs.append(Figure(figures[0].unit, [figure.median for figure in figures]))
        except RunError as error:
            result.error = f"at {size:,}: {error}"
        log(f"== {row.name}: {' to '.join(map(str, result.costs))} {result.error or f'({result.ratio:.2f})'}")
        return result

    def run_once(self, row: Row, size: int) -> Figure:
        with self.new_plane() as plane:
            cluster = Cluster(plane, self.cpu_limit_seconds)
            try:
                row.work(cluster, size)
            except (RunError, RequestError, subprocess.SubprocessError, LookupError, ValueError) as error:
                raise RunError(self.explain(plane, error)) from error
            finally:
                cluster.disconnect()
            return cluster.figure

    def explain(self, plane: Coracle, error: Exception) -> str:
        """Returns why a row failed. If its server has ended, that is the cause, and the error only a symptom."""
        for server in plane.group.started:
            try:
                # A client can see its connection close before the process has ended.
                status = server.wait(timeout=1)
            except subprocess.TimeoutExpired:
                continue
            if status == -signal.SIGKILL:
                return f"the server was killed, as it is after {self.cpu_limit_seconds} s of CPU time"
            return f"the server exited with {status}: {server.output()[-2000:]}"
        return f"a response lacks {error}" if isinstance(error, KeyError) else str(error)


def report(results: list[Result]) -> str:
    heading = ["Row", "One operation", "N", "At N", f"At {FACTOR} N", "Ratio"]
    return table([heading, *(result.cells() for result in results)])


def check(results: list[Result]) -> None:
    """Raises `RunError` with each row that failed, or whose cost more than doubled."""
    problems = [
        f"\n  {result.row.name} {result.error or f'costs {result.ratio:.2f} times as much'}"
        for result in results
        if not result.holds
    ]
    if problems:
        raise RunError(f"{len(problems)} of {len(results)} rows do not hold:{''.join(problems)}")
