"""Runs commands to their end, and checks the programs that a test ran in the background."""

import os
import shutil
import subprocess
from collections.abc import Mapping

import pytest

from harness.waiting import TIMEOUT_SECONDS
from tools.launcher import ROOT, Argument, ProcessGroup

EXAMPLES = ROOT / "examples"


def installed(name: str) -> str:
    return shutil.which(name) or pytest.fail(f"{name} is not on PATH: see tests/README.md", pytrace=False)


def try_run(
    *command: Argument, env: Mapping[str, str] | None = None, stdin: str = "", timeout: float = 2 * TIMEOUT_SECONDS
) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, **(env or {})}
    return subprocess.run(command, env=environment, input=stdin, capture_output=True, text=True, timeout=timeout)


def run(*command: Argument, env: Mapping[str, str] | None = None, stdin: str = "") -> str:
    """Returns the output of a command that must succeed."""
    done = try_run(*command, env=env, stdin=stdin)
    assert done.returncode == 0, f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def run_failing(*command: Argument, env: Mapping[str, str] | None = None) -> str:
    """Returns the standard error of a command that must fail."""
    done = try_run(*command, env=env)
    assert done.returncode > 0, f"{' '.join(map(str, command))} ended with {done.returncode}:\n{done.stdout}"
    return done.stderr


class Processes(ProcessGroup):
    """Everything that one test started."""

    def end(self) -> None:
        """Kills the programs, prints the ends of their logs, and fails if one of them panicked."""
        self.kill_all()
        for process in self.started:
            # pytest shows this for a failed test only.
            print(f"--- {process.log}", *process.output().splitlines()[-25:], sep="\n")
        assert not [process.log for process in self.started if "panicked at" in process.output()]
