"""Finding programs, running them to their end, and keeping them in the background."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

import pytest

from harness.waiting import PATIENCE_SECONDS, eventually

ROOT = Path(__file__).resolve().parents[3]
EXAMPLES = ROOT / "examples"
BIN = Path(os.environ.get("CORACLE_BIN", ROOT / "target/debug")).resolve()

Argument = str | Path


def built(name: str) -> Path:
    if not (BIN / name).exists():
        pytest.fail(f"{BIN / name} is missing: run `cargo build --workspace --bins`, or set CORACLE_BIN", pytrace=False)
    return BIN / name


def installed(name: str) -> str:
    return shutil.which(name) or pytest.fail(f"{name} is not on PATH: see tests/README.md", pytrace=False)


def attempt(
    *command: Argument, env: Mapping[str, str] | None = None, stdin: str = "", timeout: float = 2 * PATIENCE_SECONDS
) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, **(env or {})}
    return subprocess.run(command, env=environment, input=stdin, capture_output=True, text=True, timeout=timeout)


def run(*command: Argument, env: Mapping[str, str] | None = None, stdin: str = "") -> str:
    """Returns the output of a command that must succeed."""
    done = attempt(*command, env=env, stdin=stdin)
    assert done.returncode == 0, f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def refused(*command: Argument, env: Mapping[str, str] | None = None) -> str:
    """Returns the complaint of a command that must fail."""
    done = attempt(*command, env=env)
    assert done.returncode > 0, f"{' '.join(map(str, command))} ended with {done.returncode}:\n{done.stdout}"
    return done.stderr


class Process:
    """A program in the background, with its output in a file."""

    def __init__(self, log: Path, command: tuple[Argument, ...], env: Mapping[str, str]) -> None:
        self.log = log
        with log.open("w") as file:
            self.child = subprocess.Popen(
                command, env={**os.environ, **env}, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def check_alive(self) -> None:
        assert self.child.poll() is None, f"{self.log.stem} ended with {self.child.returncode}:\n{self.output()}"

    def prints(self, pattern: str) -> re.Match[str]:
        def probe() -> re.Match[str] | None:
            if not (match := re.search(pattern, self.output(), re.MULTILINE)):
                self.check_alive()
            return match

        return eventually(f"{self.log.stem} prints {pattern}", probe)

    def writes(self, path: Path) -> None:
        def probe() -> bool:
            self.check_alive()
            return path.exists()

        eventually(f"{self.log.stem} writes {path}", probe)

    def wait(self) -> int:
        return self.child.wait(PATIENCE_SECONDS)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.child.send_signal(how)
        return self.wait()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)


class Processes:
    """Everything that one test started."""

    def __init__(self, logs: Path) -> None:
        self.logs = logs
        self.started: list[Process] = []

    def start(self, name: str, *command: Argument, env: Mapping[str, str] | None = None) -> Process:
        self.started.append(Process(self.logs / f"{len(self.started)}-{name}.log", command, env or {}))
        return self.started[-1]

    def end(self) -> None:
        for process in reversed(self.started):
            process.kill()
        for process in self.started:
            # pytest shows this for a failed test only.
            print(f"--- {process.log}", *process.output().splitlines()[-25:], sep="\n")
        assert not [process.log for process in self.started if "panicked at" in process.output()]
