"""Finds and runs the `coracle` program."""

import contextlib
import functools
import importlib.metadata
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


class CoracleError(Exception):
    """The cluster could not do what it was asked."""


def program() -> Path:
    """Returns the `coracle` program. CORACLE_BIN may name it or its folder. The default is the one from the wheel."""
    if not (named := os.environ.get("CORACLE_BIN")):
        return _installed_program()
    path = Path(named, "coracle") if Path(named).is_dir() else Path(named)
    if not path.is_file():
        raise CoracleError(f"there is no coracle program at {path}: install the wheel, or set CORACLE_BIN")
    return path.absolute()


@functools.cache
def _installed_program() -> Path:
    """Finds the program that was installed with this package, whose folder need not be on PATH."""
    packages = Path(__file__).absolute().parents[1]
    # `pip install --target` puts the program here, and records a path that is wrong.
    candidates = [packages / "bin/coracle"]
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        recorded = importlib.metadata.files("coracle") or []
        candidates += [Path(file.locate()) for file in recorded if file.name == "coracle"]
    for path in candidates:
        if path.is_file():
            return path.resolve()
    raise CoracleError("there is no coracle program: install the wheel, or set CORACLE_BIN")


def failure(stderr: str, status: int) -> CoracleError:
    # The program indents every line of an error but the first.
    message = stderr.strip().removeprefix("error: ").replace("\n  ", "\n")
    return CoracleError(message or f"coracle ended with status {status}")


def from_json(cls: type[T], fields: dict[str, Any]) -> T:
    """Makes a dataclass of a JSON object. Unknown fields are ignored, because a newer program may add some."""
    return cls(**{name: fields[name] for name in inspect.signature(cls).parameters})


def run(command: list[str], stdin: str = "") -> str:
    """Runs the program, and returns what it printed. Its warnings are passed on."""
    done = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")
    if done.returncode != 0:
        raise failure(done.stderr, done.returncode)
    sys.stderr.write(done.stderr)
    return done.stdout


class Commands:
    """The base of each group of controls."""

    kubeconfig: Path

    def _command(self, name: str, *args: str) -> list[str]:
        """The command line that runs `coracle NAME ARGS` against this cluster."""
        if not self.kubeconfig.exists():
            raise CoracleError("the cluster has stopped, or this handle is closed")
        return [str(program()), name, f"--kubeconfig={self.kubeconfig}", *args]

    def _run(self, *args: str, stdin: str = "") -> str:
        return run(self._command(*args), stdin)

    def _json(self, *args: str) -> Any:
        """Runs `coracle ARGS --json`, and returns what it printed, parsed."""
        return json.loads(self._run(*args, "--json"))
