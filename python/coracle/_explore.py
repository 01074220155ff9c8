"""Runs `coracle explore` from a test, and reads its report."""

import dataclasses
import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from coracle._command import CoracleError, failure, from_json, program
from coracle._exec import Command, command_line, exec_flags

StrPath = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Difference:
    """One object or field that differs from an undisturbed run. A value is None in a run that has no such field."""

    object: str
    field: str
    expected: str | None
    actual: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finding:
    """One bug. Pass its `replay` to `explore` to run its trial alone, or run its `command` in a shell."""

    title: str
    pattern: str
    disturbance: str
    step: str
    differences: list[Difference]
    restart_heals: bool | None
    last_requests: list[str]
    log: list[str]
    replay: str
    command: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    """One run of the steps with one disturbance. If it was not reached, `reason` says why."""

    replay: str
    pattern: str
    disturbance: str
    reason: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Exploration:
    """What `explore` has found. Its `str` is the report that the program printed."""

    findings: list[Finding]
    runs: int
    passed: list[Trial]
    not_reached: list[Trial]
    notes: list[str]
    _printed_report: str = dataclasses.field(repr=False)

    def assert_no_findings(self) -> None:
        """Raises AssertionError with the printed report if there is a finding.

        It also raises if no trial has passed, because the test has then checked nothing. That happens to a replay whose
        trial is not reached, such as one that waits for a write that the controller does not make.
        """
        __tracebackhide__ = True
        if self.findings:
            raise AssertionError(f"the explorer has found a bug:\n\n{self}")
        if not self.passed:
            raise AssertionError(f"the explorer reached no trial, so this test has checked nothing:\n\n{self}")

    def __str__(self) -> str:
        return self._printed_report


def explore(
    controller: Command | None,
    *steps: StrPath,
    manifests: StrPath | Sequence[StrPath] = (),
    exec: Mapping[str, Command] | None = None,
    replay: str | None = None,
    flags: Sequence[str] = (),
) -> Exploration:
    """Looks for bugs in a controller by disturbing it in many ways while the steps are applied.

    `controller` is a shell command, or a list of words, which are quoted. It gets KUBECONFIG. `manifests` are applied
    before it starts. With `replay`, only the trial of that finding is run. `flags` are any flags of `coracle explore`
    but `--report` and `--keep`.

    `exec` maps images to commands of the host. If `controller` is None, the controller is the pod of `manifests` that
    runs one of them.

    Findings raise nothing: check them with `assert_no_findings`. CoracleError means that nothing could be explored.
    """
    if isinstance(flags, str):
        raise TypeError("flags must be a list of strings")
    if "--keep" in flags:
        raise CoracleError("--keep waits for Ctrl-C, so a test cannot use it: run the finding's command")
    paths = [manifests] if isinstance(manifests, str | os.PathLike) else manifests
    args = [] if controller is None else [f"--controller={command_line(controller)}"]
    args += [*(f"--manifests={os.fspath(path)}" for path in paths), *exec_flags(exec), *flags]
    args += [] if replay is None else [f"--replay={replay}"]

    with tempfile.TemporaryDirectory(prefix="coracle-report-") as folder:
        report = Path(folder, "report.json")
        status, stdout, stderr = _run([program(), "explore", f"--report={report}", *args, "--", *steps])
        # The status is 0 without findings and 1 with them.
        if status not in (0, 1) or not report.exists():
            # Lines of progress come before the error.
            raise failure(f"\n{stderr}".partition("\nerror: ")[2] or stderr, status)
        return _read_report(json.loads(report.read_bytes()), stdout)


def _run(command: list[StrPath]) -> tuple[int, str, str]:
    """Returns a program's exit status, standard output and standard error."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, encoding="utf-8") as process:
        try:
            stdout, stderr = process.communicate()
        except BaseException:
            # The test was interrupted or has timed out. SIGTERM lets the explorer stop its controllers and clean up.
            process.terminate()
            process.communicate()
            raise
    return process.returncode, stdout, stderr


def _read_report(report: dict[str, Any], printed_report: str) -> Exploration:
    def read_finding(finding: dict[str, Any]) -> Finding:
        differences = [from_json(Difference, difference) for difference in finding["differences"]]
        return from_json(Finding, {**finding, "differences": differences})

    def with_result(result: str) -> list[Trial]:
        return [from_json(Trial, trial) for trial in report["trials"] if trial["result"] == result]

    return Exploration(
        findings=[read_finding(finding) for finding in report["findings"]],
        runs=report["runs"],
        passed=with_result("passed"),
        not_reached=with_result("not-reached"),
        notes=report["notes"],
        _printed_report=printed_report.strip(),
    )
