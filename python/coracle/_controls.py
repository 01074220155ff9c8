"""All that a test can do to a cluster, whoever has started it."""

import os
import tempfile
import uuid
from pathlib import Path
from typing import Self

from coracle._clock import Clock
from coracle._command import program, run
from coracle._faults import Faults
from coracle._objects import Objects
from coracle._services import Services
from coracle._simulation import Simulation


class Controls(Objects, Faults, Services, Simulation):
    """An administrator's handle to a cluster, from `connect`. A `Cluster` is one too."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="coracle-")
        self._clocks: list[Clock] = []

    def kubeconfig_as(self, user: str) -> Path:
        """Writes a kubeconfig for an administrator named `user`, so that faults and the journal can select it."""
        return self._write_kubeconfig(f"--user={user}")

    def kubeconfig_for_service_account(self, account: str) -> Path:
        """Writes a kubeconfig for the ServiceAccount "NAME" or "NAMESPACE/NAME", which has only its own roles.

        Faults and the journal know the client as "system:serviceaccount:NAMESPACE:NAME".
        """
        return self._write_kubeconfig(f"--service-account={account}")

    def _write_kubeconfig(self, flag: str) -> Path:
        path = Path(self._folder.name, f"{uuid.uuid4()}.kubeconfig")
        self._run("kubeconfig", flag, str(path))
        return path

    def clock(self) -> Clock:
        """A clock that follows the cluster's, so that `advance` ends the sleeps of the controller under test."""
        clock = Clock(self._command("clock", "follow"))
        self._clocks.append(clock)
        return clock

    def verify(self) -> None:
        """Raises if a fault or a pod rule has not matched anything yet, or if an annotation was malformed."""
        self._run("verify")

    def close(self) -> None:
        """Closes the clocks and removes the kubeconfigs that came from this handle. The cluster runs on."""
        while self._clocks:
            self._clocks.pop().close()
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self.close()


def connect(kubeconfig: str | os.PathLike[str] | None = None, *, context: str | None = None) -> Controls:
    """Connects to a running cluster, such as that of `coracle up` or of envtest.

    Without a `kubeconfig`, it finds one as the commands do: the files of KUBECONFIG, or else .coracle/kubeconfig, or
    else ~/.kube/config. The context's namespace is the default for every method.
    """
    flags = [] if kubeconfig is None else [f"--kubeconfig={os.fspath(kubeconfig)}"]
    flags += [] if context is None else [f"--context={context}"]
    controls = Controls()
    # A copy keeps the handle on this cluster, whatever later happens to the environment or to the current context.
    controls.kubeconfig = Path(controls._folder.name, "kubeconfig")
    try:
        run([str(program()), "kubeconfig", *flags, str(controls.kubeconfig)])
    except BaseException:
        controls.close()
        raise
    return controls
