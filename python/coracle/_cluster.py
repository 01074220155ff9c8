"""A cluster that belongs to one test."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from coracle._command import CoracleError, failure, program
from coracle._faults import Faults
from coracle._objects import Objects
from coracle._services import Services
from coracle._simulation import Simulation


class Cluster(
    Objects,
    Faults,
    Services,
    Simulation,
):
    """An isolated, in-memory cluster in a child process. `kubeconfig` is the path of an administrator's kubeconfig."""

    def __init__(
        self,
        *,
        nodes: int = 3,
        api_only: bool = False,
        manifests: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
        flags: str | Iterable[str] = (),
    ) -> None:
        """Starts the cluster, applies `manifests`, and returns once it is ready. `flags` are those of `coracle up`."""
        paths = [manifests] if isinstance(manifests, str | os.PathLike) else manifests
        options = [f"--nodes={nodes}", *(f"--manifests={os.fspath(path)}" for path in paths)]
        options += ["--api-only"] if api_only else []
        options += [flags] if isinstance(flags, str) else flags
        # `coracle hold` exits when its standard input closes, so even a killed test run leaves no cluster behind.
        command = [str(program()), "hold", *options]
        self._stdin_lock = threading.Lock()
        self._log = tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        self.kubeconfig = self._next_path()

    def kubeconfig_as(self, user: str) -> Path:
        """Writes a kubeconfig for an administrator named `user`, so that faults and the journal can select it."""
        with self._stdin_lock:
            assert self._process.stdin
            if self._process.poll() is not None:
                raise CoracleError("the cluster has stopped")
            self._process.stdin.write(f"{json.dumps(user)}\n".encode())
            self._process.stdin.flush()
            return self._next_path()

    def _next_path(self) -> Path:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            self._process.wait()
            raise failure(self._stop(), self._process.returncode)
        return Path(os.fsdecode(line.removesuffix(b"\n")))

    def verify(self) -> None:
        """Raises if a fault or a pod rule has not matched anything yet, or if an annotation was malformed."""
        self._run("verify")

    def close(self) -> None:
        """Stops the cluster, removes its folder, and passes on any warnings that it logged. Raises as `verify` does."""
        try:
            self._verify_if_running()
        finally:
            self._close_unverified()

    def _verify_if_running(self) -> None:
        if self._process.poll() is None:
            self.verify()

    def _close_unverified(self) -> None:
        if not self._log.closed:
            sys.stderr.write(self._stop())

    def _stop(self) -> str:
        with self._log:
            self._process.terminate()
            self._process.communicate()
            self._log.seek(0)
            return self._log.read()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        if raised:
            # A test that ends early leaves faults unmatched, and its own error is the one to show.
            self._close_unverified()
        else:
            self.close()
