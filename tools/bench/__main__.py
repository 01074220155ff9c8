"""Starts control planes on this machine, measures them with coracle-bench, and prints the figures. Linux only.

cargo build --profile fast -p coracle-cli -p coracle-bench --bin coracle --bin coracle-bench
python -m tools.bench compare
python -m tools.bench growth
python -m tools.bench scale --json scale.json && python -m tools.bench plot scale.json > docs/scale.svg
"""

import argparse
import json
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from tools.launcher import RunError

from . import builds, compare, plot, scale
from .control_planes import ControlPlane, Coracle, Kubernetes
from .figures import Figure, Figures, record
from .growth import table as growth
from .growth.cluster import Row
from .steal_time import reporting_steal

SIZES = ("pods", "nodes", "watchers", "connections")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def row(text: str) -> str:
    if text not in compare.ROWS:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(compare.ROWS)}")
    return text


def growth_rows(text: str) -> list[Row]:
    if text not in growth.GROUPS and text not in growth.ROWS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a row or a group: see --help")
    return growth.GROUPS.get(text) or [growth.ROWS[text]]


def run_compare(flags: argparse.Namespace) -> None:
    sizes = [f"--{size}={getattr(flags, size)}" for size in SIZES if getattr(flags, size)]
    plan = compare.Plan(flags.bin / "coracle-bench", flags.rows or list(compare.ROWS), flags.runs, flags.idle, sizes)
    kubernetes_figures: Figures = {}
    if flags.against:
        earlier = json.loads(flags.against.read_bytes())
        if earlier["sizes"] != sizes:
            raise RunError(f"{flags.against} was measured with {' '.join(earlier['sizes']) or 'the default sizes'}")
        kubernetes_figures = {name: Figure(**figure) for name, figure in earlier["kubernetes"].items()}
    sides: dict[str, Callable[[], ControlPlane]] = {"Coracle": lambda: Coracle(flags.dir, flags.bin / "coracle")}
    if not (flags.alone or flags.against):
        sides["Kubernetes"] = lambda: Kubernetes(flags.dir)
    with reporting_steal():
        measured = plan.measure(sides)
    coracle_figures = measured["Coracle"]
    kubernetes_figures = measured.get("Kubernetes", kubernetes_figures)
    print(compare.report(coracle_figures, kubernetes_figures))
    if flags.json:
        results = {"sizes": sizes, "coracle": coracle_figures, "kubernetes": kubernetes_figures}
        flags.json.write_text(json.dumps(results, default=asdict, indent=1))


def run_start(flags: argparse.Namespace) -> None:
    figures: Figures = {}
    for _ in range(flags.runs):
        with Coracle(flags.dir, flags.bin / "coracle") as plane:
            record(figures, "ready", "ms", plane.up(*flags.flags) * 1000)
            time.sleep(flags.idle)
            plane.check_alive()
            record(figures, "idle memory", "MB", plane.megabytes())
    print(*(f"{name}: {figure}" for name, figure in figures.items()), sep="\n")


def run_scale(flags: argparse.Namespace) -> None:
    bench = flags.bin / "coracle-bench"
    stages = sorted(set(flags.pods))
    plan = scale.Plan(bench, flags.nodes, stages, flags.probe, flags.hold, flags.churn, flags.churn_rate)
    results: scale.Results = {}
    try:
        with reporting_steal(), Coracle(flags.dir, flags.bin / "coracle") as plane:
            plan.run(plane, results)
    finally:
        if flags.json:
            flags.json.write_text(json.dumps(results, indent=1))
    print(scale.report(results))


def run_growth(flags: argparse.Namespace) -> None:
    plan = growth.Plan(lambda: Coracle(flags.dir, flags.bin / "coracle"), flags.runs, flags.limit)
    rows = [each for group in flags.names or growth.GROUPS.values() for each in group]
    with reporting_steal():
        results = [plan.measure(each) for each in rows]
    print(growth.report(results))
    growth.check(results)


def run_builds(flags: argparse.Namespace) -> None:
    with reporting_steal():
        runs = [builds.measure_run(flags.programs, flags.turns) for _ in range(flags.runs)]
    print(builds.report(flags.programs, runs))


def run_plot(flags: argparse.Namespace) -> None:
    print(plot.draw(json.loads(flags.results.read_bytes())), end="")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("python -m tools.bench", None, __doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = top.add_subparsers(required=True)
    places = argparse.ArgumentParser(add_help=False)
    places.add_argument("--bin", type=Path, default=Path("target/fast"), help="the folder of the programs")
    places.add_argument("--dir", type=Path, help="a folder on the disk to use, in place of the temporary folder")
    saving = argparse.ArgumentParser(add_help=False)
    saving.add_argument("--json", type=Path, metavar="FILE", help="save every figure")
    repeats = argparse.ArgumentParser(add_help=False)
    repeats.add_argument("--runs", type=positive, default=3, help="how often to measure each (default: 3)")
    repeats.add_argument("--idle", type=float, default=2, help="seconds to idle before reading memory (default: 2)")

    command = commands.add_parser("compare", parents=[places, saving, repeats], help="Coracle against Kubernetes")
    command.set_defaults(run=run_compare)
    command.add_argument("rows", nargs="*", type=row, help=f"some of {', '.join(compare.ROWS)} (default: all)")
    peer = command.add_mutually_exclusive_group()
    peer.add_argument("--alone", action="store_true", help="leave Kubernetes out")
    peer.add_argument("--against", type=Path, metavar="FILE", help="take Kubernetes' figures from an earlier --json")
    for size in SIZES:
        command.add_argument(f"--{size}", type=positive, help="see coracle-bench rows --help")

    command = commands.add_parser("start", parents=[places, repeats], help="the start of `coracle up` with any flags")
    command.set_defaults(run=run_start)
    command.add_argument("flags", nargs="*", help="flags for `coracle up`, after --")

    command = commands.add_parser("scale", parents=[places, saving], help="Coracle alone, at full size")
    command.set_defaults(run=run_scale)
    command.add_argument("--nodes", type=positive, default=5000, help="simulated nodes (default: 5000)")
    command.add_argument(
        "--pods", type=positive, nargs="+", default=[1500, 15_000, 150_000], help="pod counts to measure at"
    )
    command.add_argument("--probe", type=positive, default=10, help="seconds of requests at each size (default: 10)")
    command.add_argument("--hold", type=positive, default=60, help="seconds of requests at full size (default: 60)")
    command.add_argument("--churn", type=positive, default=0, help="seconds of replacing pods (default: none)")
    command.add_argument("--churn-rate", type=positive, default=100, help="pods replaced a second (default: 100)")

    names = "; ".join(f"{name}: {', '.join(each.name for each in rows)}" for name, rows in growth.GROUPS.items())
    command = commands.add_parser("growth", parents=[places], help="each kind of work at two sizes")
    command.set_defaults(run=run_growth)
    command.add_argument("names", nargs="*", type=growth_rows, help=f"groups or rows (default: all). {names}")
    command.add_argument("--runs", type=positive, default=1, help="clusters for each row and size (default: 1)")
    command.add_argument("--limit", type=positive, default=15, help="CPU seconds for each cluster (default: 15)")

    command = commands.add_parser("builds", help="the CPU time of a request, in several builds of coracle")
    command.set_defaults(run=run_builds)
    command.add_argument("programs", nargs="+", type=Path, help="the builds, of which the first is the baseline")
    command.add_argument("--runs", type=positive, default=40, help="servers of each build (default: 40)")
    command.add_argument("--turns", type=positive, default=15, help="turns of each server (default: 15)")

    command = commands.add_parser("plot", help="draw a scale run as SVG")
    command.set_defaults(run=run_plot)
    command.add_argument("results", type=Path, help="what `scale --json` saved")
    return top


def main() -> None:
    flags = parser().parse_args()
    # SIGTERM's default action would skip the `with` blocks, and leave the control planes running.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    _, maximum = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (maximum, maximum))
    try:
        flags.run(flags)
    except (RunError, OSError, ValueError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}")
    except KeyError as error:
        sys.exit(f"error: the results have no {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
