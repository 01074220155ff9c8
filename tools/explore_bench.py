"""Measures `coracle explore` on an example operator: its time, its findings, its silence and its replays.

cargo build --profile fast --bin coracle && cargo build -p example-explore
python -m tools.explore_bench rust --silent 20 --bugs --replays 10
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tools.launcher import BIN, ROOT

CONTROLLERS = {
    "rust": str(BIN / "example-explore"),
    "python": f"kopf run -A --standalone {ROOT / 'examples/explore-python/queue_operator.py'}",
}
# Each planted bug, with the pattern that it is meant for. One that never rests needs no disturbance.
BUGS = {
    "first-write-as-proof": "crash",
    "dropped-error": "failed-write",
    "repeated-write": "lost-reply",
    "stale-cache": "stale-cache",
    "delete-by-name": "stale-restart",
    "missed-step": "missed-steps",
    "never-turned-off": "other-path",
    "bad-spec-sticks": "bad-spec",
    "unwatched-child": "deleted-child",
    "never-rests": "crash",
    "restart-changes": "restart-at-rest",
}


@dataclass
class Exploration:
    status: int
    seconds: float
    report: dict[str, Any]

    def describe(self) -> str:
        trials = self.report["trials"]
        not_reached = sum(trial["result"] == "not-reached" for trial in trials)
        findings = "; ".join(f"{each['title']} [{each['replay']}]" for each in self.report["findings"]) or "no findings"
        return f"{self.seconds:.0f} s, {len(trials)} trials, {not_reached} not reached: {findings}"


def explore(options: argparse.Namespace, bug: str, *flags: str) -> Exploration:
    example = ROOT / f"examples/explore-{options.operator}"
    controller = (f"BUG={bug} " if bug else "") + (options.controller or CONTROLLERS[options.operator])
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [
            options.coracle,
            "explore",
            "-f",
            example / "crd.yaml",
            "--controller",
            controller,
            example / "steps",
        ]
        began = time.monotonic()
        done = subprocess.run([*command, "--report", report, *options.flag, *flags], capture_output=True, text=True)
        if done.returncode not in (0, 1):
            sys.exit(f"BUG={bug} could not be explored:\n{done.stderr}")
        return Exploration(done.returncode, time.monotonic() - began, json.loads(report.read_text()))


def check_silence(options: argparse.Namespace) -> bool:
    exploration = explore(options, "")
    print(f"correct: {exploration.describe()}", flush=True)
    return exploration.status == 0


def check_bug(options: argparse.Namespace, bug: str) -> bool:
    exploration = explore(options, bug, *([f"--only={BUGS[bug]}"] if options.own_pattern else []))
    print(f"{bug}: {exploration.describe()}", flush=True)
    if len(exploration.report["findings"]) != 1:
        return False
    replay = exploration.report["findings"][0]["replay"]
    shown = sum(explore(options, bug, "--replay", replay).status for _ in range(options.replays))
    if options.replays:
        print(f"{bug}: replayed {shown} of {options.replays} times", flush=True)
    return bool(shown == options.replays)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("operator", choices=CONTROLLERS)
    parser.add_argument("--coracle", default=ROOT / "target/fast/coracle", help="the program to measure")
    parser.add_argument("--controller", help="the operator's command, if it is not in its usual place")
    parser.add_argument("--silent", type=int, default=1, metavar="N", help="explore the correct operator N times")
    parser.add_argument("--bugs", nargs="*", choices=BUGS, metavar="BUG", help="explore these planted bugs, or all")
    parser.add_argument("--own-pattern", action="store_true", help="try each bug only with the pattern meant for it")
    parser.add_argument("--replays", type=int, default=0, metavar="N", help="replay each finding N times")
    parser.add_argument("--parallel", type=int, default=1, metavar="N", help="explorations at once, which spoils times")
    parser.add_argument("--flag", action="append", default=[], help="a flag for the explorer: --flag=--patience=5s")
    options = parser.parse_args()

    bugs = [] if options.bugs is None else options.bugs or list(BUGS)
    with ThreadPoolExecutor(options.parallel) as pool:
        silent = sum(pool.map(check_silence, [options] * options.silent))
        found = sum(pool.map(check_bug, [options] * len(bugs), bugs))
    print(f"silent in {silent} of {options.silent} runs; {found} of {len(bugs)} bugs gave one finding each time")
    return int(silent < options.silent or found < len(bugs))


if __name__ == "__main__":
    sys.exit(main())
