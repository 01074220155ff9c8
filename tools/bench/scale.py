"""The scale run: Coracle grows to full size, stays there, has its pods replaced, and restarts."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .control_planes import Coracle
from .figures import format_number, log, measure, table

SAMPLE_SECONDS = 2
# Running this many new pods shows that a restarted cluster is really ready.
NEW_PODS = 10
STAGE_TITLES = {
    "grow": "Pods brought to Running, a second",
    "grow-cpu": "CPU time for each, us",
    "create": "Create, ms",
    "get": "Get, ms",
    "patch": "Patch, ms",
    "delete": "Delete, ms",
    "node-list": "List of one node's pods, ms",
    "node-list-pods": "Pods in that list",
    "busy": "Cores busy at rest",
    "memory": "Memory, MB",
}
SINGLE_CALLS = ("create", "get", "patch", "delete")

Results = dict[str, Any]


def megabytes_on_disk(folder: Path) -> float:
    blocks = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            blocks += path.stat().st_blocks
    return blocks * 512 / 1e6


@contextmanager
def sampling(plane: Coracle, samples: list[dict[str, float]], began: float) -> Iterator[None]:
    done = threading.Event()

    def sample() -> None:
        data = megabytes_on_disk(plane.folder / "data")
        samples.append({"seconds": time.monotonic() - began, "memory": plane.megabytes(), "data": data})

    def keep_sampling() -> None:
        while not done.wait(SAMPLE_SECONDS):
            with suppress(OSError):
                sample()

    sample()
    sampler = threading.Thread(target=keep_sampling)
    sampler.start()
    try:
        yield
    finally:
        done.set()
        sampler.join()
    sample()


@dataclass
class Plan:
    bench: Path
    nodes: int
    stages: list[int]
    probe_seconds: int
    hold_seconds: int
    churn_seconds: int
    churn_rate: int

    def step(self, plane: Coracle, step: str, first: int, end: int, *flags: str) -> dict[str, float]:
        log(f"== {step}: pods {first:,} to {end:,}")
        figures = measure(self.bench, plane, "scale", step, f"--from={first}", f"--to={end}", *flags)
        return {name: figure.median for name, figure in figures.items()}

    def run(self, plane: Coracle, results: Results) -> None:
        """Fills in `results` as it goes, so that the figures from before a failure are kept."""
        log(f"== starting {self.nodes:,} nodes")
        began = time.monotonic()
        pods = 0
        first = 0
        hold = f"--seconds={self.hold_seconds}"
        results |= {"nodes": self.nodes, "stages": [], "samples": [], "start": plane.up(f"--nodes={self.nodes}")}
        with sampling(plane, results["samples"], began):
            for goal in self.stages:
                stage = self.step(plane, "grow", pods, goal)
                stage |= self.step(plane, "probe", 0, goal, f"--seconds={self.probe_seconds}")
                results["stages"].append(stage | {"pods": goal, "memory": plane.megabytes()})
                pods = goal
            results["held"] = self.step(plane, "probe", 0, pods, hold)
            results["peak"] = plane.megabytes("VmHWM")
            if self.churn_seconds:
                results["churn-began"] = time.monotonic() - began
                flags = f"--seconds={self.churn_seconds}", f"--rate={self.churn_rate}"
                results["churn"] = self.step(plane, "churn", 0, pods, *flags)
                results["churn-peak"] = plane.megabytes("VmHWM")
                first = self.churn_seconds * self.churn_rate
        log("== restarting")
        results["restart-api"], results["restart"] = plane.restart(f"--nodes={self.nodes}")
        ready = time.monotonic()
        self.step(plane, "grow", first + pods, first + pods + NEW_PODS)
        results["restart-pods"] = results["restart"] + time.monotonic() - ready
        results["restarted"] = self.step(plane, "probe", first, first + pods, hold)
        results["restart-peak"] = plane.megabytes("VmHWM")


def report(results: Results) -> str:
    stages = results["stages"]
    costs = [[f"On {results['nodes']:,} nodes", *(f"{stage['pods']:,} pods" for stage in stages)]]
    costs += [[title, *(format_number(stage[name]) for stage in stages)] for name, title in STAGE_TITLES.items()]

    def worst_p99(step: str) -> str:
        return ", ".join(f"{call} {format_number(results[step][f'{call}-p99'])}" for call in SINGLE_CALLS) + " ms"

    whole = [
        ["Measure", "Result"],
        ["Start, until every node takes pods", f"{format_number(results['start'])} s"],
        ["All pods Running, without the probes", f"{format_number(sum(stage['grow-time'] for stage in stages))} s"],
        ["Peak memory", f"{format_number(results['peak'])} MB"],
        ["p99 while held", worst_p99("held")],
    ]
    if "churn" in results:
        churn = results["churn"]
        samples = [sample for sample in results["samples"] if sample["seconds"] >= results["churn-began"]]
        whole.append(
            ["Churn", f"{format_number(churn['churn'])} pods a second for {format_number(churn['churn-time'])} s"]
        )
        for name, title in (("memory", "Memory"), ("data", "Data folder")):
            thirds = [samples[len(samples) * n // 3 :][: len(samples) // 3 + 1] for n in range(3)]
            peaks = ", ".join(format_number(max(sample[name] for sample in third)) for third in thirds)
            whole.append([f"{title}: the most in each third of the churn", f"{peaks} MB"])
    whole.append(["Restart, until the API is ready", f"{format_number(results['restart-api'])} s"])
    whole.append(["Restart, until the kubeconfig is written", f"{format_number(results['restart'])} s"])
    whole.append([f"Restart, until {NEW_PODS} new pods are Running", f"{format_number(results['restart-pods'])} s"])
    whole.append(["Peak memory after the restart", f"{format_number(results['restart-peak'])} MB"])
    whole.append(["p99 after the restart", worst_p99("restarted")])
    return f"{table(costs)}\n\n{table(whole)}"
