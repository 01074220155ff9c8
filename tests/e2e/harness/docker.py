"""The Docker engine, and pods that run in it."""

import json
import random
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from harness.cluster import Cluster
from harness.kubectl import Kubectl, Object
from harness.programs import Processes, run, try_run
from harness.waiting import eventually
from tools.launcher import ROOT

IDLE = "trap exit TERM; sleep 3600 & wait"


def require_docker() -> None:
    if not shutil.which("docker") or try_run("docker", "info").returncode != 0:
        pytest.skip("there is no Docker daemon to run containers in")


def free_pod_range() -> str:
    """Returns a range of four subnets that no other cluster on the engine is likely to have."""
    return f"10.{random.randrange(160, 224)}.{4 * random.randrange(64)}.0/22"


def labelled(label: str) -> list[str]:
    """The containers, volumes and networks that have this label."""
    listings = (["container", "ls", "--all"], ["volume", "ls"], ["network", "ls"])
    return [each for it in listings for each in run("docker", *it, "--quiet", f"--filter=label={label}").split()]


def inspect(container: str) -> Object:
    found: Object = json.loads(run("docker", "inspect", container))[0]
    return found


class Pods:
    """Creates pods of one image, and inspects their containers through Docker directly."""

    def __init__(self, kubectl: Kubectl, image: str) -> None:
        self.kubectl = kubectl
        self.image = image

    def container(self, script: str = IDLE, name: str = "main", **fields: Any) -> Object:
        return {"name": name, "image": self.image, "command": ["sh", "-c", script], **fields}

    def apply(self, kind: str, name: str, **fields: Any) -> None:
        metadata = {"name": name, "labels": {"app": name.split("-")[0]}}
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(manifest))

    def create(self, name: str, *containers: Object, **spec: Any) -> None:
        self.apply("Pod", name, spec={"containers": containers or [self.container()], **spec})

    def status(self, pod: str, index: int = 0) -> Object:
        statuses = self.kubectl.get("pod", pod)["status"].get("containerStatuses")
        return dict(statuses[index]) if statuses else {"state": {}, "lastState": {}, "restartCount": 0}

    def wait_for_state(self, pod: str, state: str, *reasons: str, field: str = "state") -> Object:
        def probe() -> Object | None:
            found = self.status(pod)[field].get(state)
            return found if found and (not reasons or found.get("reason") in reasons) else None

        return eventually(f"{pod} is {state} {reasons}", probe)

    def id(self, pod: str, index: int = 0) -> str:
        return str(eventually(f"{pod} ran", lambda: self.status(pod, index).get("containerID")).split("://")[1])

    def leftovers(self, uid: str) -> list[str]:
        return labelled(f"coracle.dev/uid={uid}")

    def sh(self, pod: str, script: str, index: int = 0) -> str:
        return run("docker", "exec", self.id(pod, index), "sh", "-ec", script).strip()

    def wait_for_lines(self, pod: str, script: str, *lines: str) -> None:
        """Waits until the script prints these lines, in any order and however often."""
        command = ("docker", "exec", self.id(pod), "sh", "-c", script)
        eventually(f"{script} prints {lines}", lambda: set(try_run(*command).stdout.splitlines()) == set(lines))


@contextmanager
def one_node(folder: Path, *flags: str, programs: Sequence[str] = ()) -> Iterator[Pods]:
    """Starts a one-node Docker cluster with these flags, and an image of BusyBox and `programs`. Removes both."""
    require_docker()
    image = f"coracle-test-{secrets.token_hex(4)}:local"
    run(ROOT / "tools/busybox-image", image, *programs)
    cluster = Cluster(Processes(folder), folder)
    try:
        cluster.up("--runtime=docker", "--nodes=1", "--memory", f"--cluster-cidr={free_pod_range()}", *flags)
        yield Pods(cluster.kubectl, image)
    finally:
        cluster.server.stop()
        cluster.processes.end()
        run("docker", "image", "rm", image)
