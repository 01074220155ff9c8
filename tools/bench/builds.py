"""Compares the CPU time that builds of `coracle` spend on a request.

The machine's speed drifts by more than two builds usually differ. So their servers run side by side and take turns,
and each run is compared with the first build's in the same minute.
"""

import random
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from tools.robustness.connection import Json

from .control_planes import Coracle
from .figures import Figure, format_number, table
from .growth.cluster import Cluster
from .growth.objects import pod

REQUESTS_PER_TURN = 100
CPU_LIMIT_SECONDS = 600
OPERATIONS: dict[str, Callable[[Cluster, Json], Json]] = {
    "Creating a pod": Cluster.create,
    "Getting a pod": Cluster.get,
}

# The microseconds that each operation took, by its name.
Costs = dict[str, float]


def measure_run(programs: list[Path], turns: int) -> list[Costs]:
    """Starts a server of each program, and returns their costs in the same order."""
    costs = [dict.fromkeys(OPERATIONS, 0.0) for _ in programs]
    with ExitStack() as stack:
        clusters = [Cluster(stack.enter_context(Coracle(None, each)), CPU_LIMIT_SECONDS) for each in programs]
        for cluster in clusters:
            cluster.up("--api-only", nodes=0)
            stack.callback(cluster.disconnect)
        for turn in range(turns):
            pods = [pod(f"pod-{turn}-{number}") for number in range(REQUESTS_PER_TURN)]
            for cluster, cost in random.sample(list(zip(clusters, costs, strict=True)), len(clusters)):
                for name, operation in OPERATIONS.items():
                    before = cluster.cpu_seconds()
                    for each in pods:
                        operation(cluster, each)
                    cost[name] += (cluster.cpu_seconds() - before) / (turns * len(pods)) * 1e6
    return costs


def report(programs: list[Path], runs: list[list[Costs]]) -> str:
    rows = [["Program", *(heading for name in OPERATIONS for heading in (name, "Ratio to the first"))]]
    for index, program in enumerate(programs):
        rows.append([str(program)])
        for name in OPERATIONS:
            ratio = statistics.median(run[index][name] / run[0][name] for run in runs)
            rows[-1] += [str(Figure("µs", [run[index][name] for run in runs])), format_number(ratio)]
    return table(rows)
