"""Running the `coracle` program."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any


class CoracleError(Exception):
    """The cluster could not do what it was asked."""


def program() -> Path:
    """The `coracle` program: the one that CORACLE_BIN names, or else the one in this package."""
    path = Path(os.environ.get("CORACLE_BIN") or Path(__file__).parent / "bin" / "coracle")
    if not path.is_file():
        raise CoracleError(f"there is no coracle program at {path}: install the wheel, or set CORACLE_BIN")
    return path.absolute()


class Commands:
    """The base of each group of controls."""

    kubeconfig: Path

    def _run(self, *args: str, stdin: str = "") -> str:
        """Runs `coracle ARGS` against this cluster, and returns what it printed."""
        environment = {**os.environ, "KUBECONFIG": str(self.kubeconfig)}
        done = subprocess.run([program(), *args], env=environment, input=stdin, capture_output=True, encoding="utf-8")
        if done.returncode != 0:
            raise CoracleError(done.stderr.strip().removeprefix("error: ") or f"exit status {done.returncode}")
        return done.stdout

    def _json(self, *args: str) -> Any:
        """Runs `coracle ARGS --json`, and returns what it printed, parsed."""
        return json.loads(self._run(*args, "--json"))
