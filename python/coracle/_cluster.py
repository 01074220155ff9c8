"""A cluster that belongs to one test."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from coracle._command import failure, program
from coracle._controls import Controls
from coracle._exec import Command, exec_flags


class Cluster(Controls):
    """An isolated, in-memory cluster in a child process. `kubeconfig` is the path of an administrator's kubeconfig."""

    def __init__(
        self,
        *,
        nodes: int = 3,
        api_only: bool = False,
        manifests: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
        exec: Mapping[str, Command] | None = None,
        kubernetes_version: str | None = None,
        feature_gates: Mapping[str, bool] | None = None,
        runtime_config: Mapping[str, bool] | None = None,
        flags: str | Iterable[str] = (),
    ) -> None:
        """Starts the cluster, applies `manifests`, and returns once it is ready. `flags` are those of `coracle up`.

        `exec` maps images to commands of the host, which run in place of their containers. `kubernetes_version` is
        such as "1.36". `feature_gates` and `runtime_config` turn Kubernetes' gates and built-in APIs on or off.
        """
        paths = [manifests] if isinstance(manifests, str | os.PathLike) else manifests
        options = [f"--nodes={nodes}", *(f"--manifests={os.fspath(path)}" for path in paths)]
        options += ["--api-only"] if api_only else []
        options += exec_flags(exec)
        options += [] if kubernetes_version is None else [f"--kubernetes-version={kubernetes_version}"]
        options += [f"--feature-gates={name}={enabled}" for name, enabled in (feature_gates or {}).items()]
        options += [f"--runtime-config={api}={enabled}" for api, enabled in (runtime_config or {}).items()]
        options += [flags] if isinstance(flags, str) else flags
        # `coracle hold` exits when its standard input closes, so even a killed test run leaves no cluster behind.
        command = [str(program()), "hold", *options]
        self._log = tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        self.kubeconfig = self._read_kubeconfig_path()
        super().__init__()

    def _read_kubeconfig_path(self) -> Path:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            self._process.wait()
            raise failure(self._stop(), self._process.returncode)
        return Path(os.fsdecode(line.removesuffix(b"\n")))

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
        super().close()
        if not self._log.closed:
            sys.stderr.write(self._stop())

    def _stop(self) -> str:
        with self._log:
            self._process.terminate()
            self._process.communicate()
            self._log.seek(0)
            return self._log.read()

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        if raised:
            # A test that ends early leaves faults unmatched, and its own error is the one to show.
            self._close_unverified()
        else:
            self.close()
