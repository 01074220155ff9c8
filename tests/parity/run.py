#!/usr/bin/env python3
"""Runs cases against a cluster and compares its answers with those recorded from Kubernetes 1.34.3.

    run.py --kubeconfig FILE tests/parity/api/objects.py ...   files or folders of cases
    run.py --kubeconfig FILE -k finalizer -v tests/parity/api  some cases, every difference

Each public function of a case file is a case; NAME.json beside NAME.py holds the recorded answers.
Text under a "message" key is compared separately, and a difference there does not fail the case.
"""

import argparse
import importlib.util
import inspect
import json
import pathlib
import sys

import harness

ABSENT = "<absent>"


def differences(want, got, at=""):
    if isinstance(want, dict) and isinstance(got, dict):
        for key in sorted(want.keys() | got.keys()):
            yield from differences(want.get(key, ABSENT), got.get(key, ABSENT), f"{at}.{key}")
    elif isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
        for index, pair in enumerate(zip(want, got, strict=True)):
            yield from differences(*pair, f"{at}[{index}]")
    elif want != got or isinstance(want, bool) != isinstance(got, bool):
        yield at, want, got


def cases_in(file):
    spec = importlib.util.spec_from_file_location(f"cases_{file.stem}", file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return {
        name: case
        for name, case in vars(module).items()
        if inspect.isfunction(case) and case.__module__ == module.__name__ and not name.startswith("_")
    }


def run(case, cluster):
    subject = harness.Case(cluster)
    try:
        with subject:
            case(subject)
    except Exception as error:  # A case that cannot go on has failed; the others still run.
        return subject.steps, f"{type(error).__name__}: {error}"[:400]
    return subject.steps, None


def compare(recorded, steps):
    failures = []
    wording = []
    for number, (want, got) in enumerate(zip(recorded, steps, strict=False), 1):
        for at, wanted, seen in differences(want["saw"], got["saw"]):
            line = f"step {number}, {want['step']}: {at}"
            line += f"\n      real: {json.dumps(wanted)[:300]}\n      here: {json.dumps(seen)[:300]}"
            (wording if at.endswith(".message") and ABSENT not in (wanted, seen) else failures).append(line)
    if len(recorded) != len(steps):
        failures.append(f"{len(steps)} steps ran, {len(recorded)} were recorded")
    return failures, wording


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+", type=pathlib.Path)
    parser.add_argument("--kubeconfig", required=True)
    parser.add_argument("-k", default="", help="only cases whose name contains this")
    parser.add_argument("-v", action="store_true", help="show every difference, wording too")
    parser.add_argument("--record", action="store_true", help="record the answers; use it only against real Kubernetes")
    parser.add_argument("--real", action="store_true", help="the server is real Kubernetes: check the recordings")
    args = parser.parse_args()
    cluster = harness.Cluster(args.kubeconfig, is_kubernetes=args.record or args.real)
    passed = total = reworded = 0
    for file in [f for path in args.paths for f in (sorted(path.glob("*.py")) if path.is_dir() else [path])]:
        record_file = file.with_suffix(".json")
        record = json.loads(record_file.read_text()) if record_file.exists() else {}
        cases = cases_in(file)
        for name, case in cases.items():
            if args.k not in name:
                continue
            steps, error = run(case, cluster)
            if args.record and not error:
                record[name] = steps
            failures, wording = compare(record.get(name, []), steps)
            failures += [error] if error else [] if steps else ["nothing was observed"]
            total = total + 1
            passed = passed + (not failures)
            reworded = reworded + bool(wording)
            if failures or (wording and args.v):
                print("FAIL" if failures else "wording", f"{file.stem}.{name}", flush=True)
                for line in failures + wording if args.v else failures[:2]:
                    print("   ", line)
        if args.record:
            rows = [
                f"{json.dumps(name)}: [\n" + ",\n".join("  " + json.dumps(step) for step in record[name]) + "\n]"
                for name in cases
                if name in record
            ]
            record_file.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    print(f"{passed}/{total} cases match Kubernetes; {reworded} differ in wording")
    return 0 if total and passed == total else 1


if __name__ == "__main__":
    sys.exit(main())
