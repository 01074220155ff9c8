"""The node controller's inventory of Docker containers."""

import secrets
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness.cluster import NODES, Cluster
from harness.programs import run, try_run
from harness.waiting import throughout

SHORT_GRACE_PERIOD = ["--node-monitor-grace-period=2s"]
AGENT = ["--node-status-update-frequency=300ms"]
MARK = r"jsonpath={.metadata.annotations.coracle\.dev/machine-inventory}=docker"


class Machines:
    """Containers that only sleep. The agents run beside them, so that no network is needed."""

    def __init__(self) -> None:
        self.cluster = f"coracle-test-{secrets.token_hex(4)}"
        self.containers: list[str] = []

    def start(self, label: str) -> str:
        flags = ("--detach", "--network=none", f"--label=coracle.dev/machine={label}")
        self.containers.append(run("docker", "run", *flags, self.cluster, "/busybox", "sleep", "600").strip())
        return self.containers[-1]


@pytest.fixture
def machines(tmp_path: Path) -> Iterator[Machines]:
    if not shutil.which("docker") or try_run("docker", "info").returncode != 0:
        pytest.skip("there is no Docker daemon to run containers in")
    busybox = shutil.which("busybox") or pytest.skip("busybox-static is not installed")
    machines = Machines()
    with tarfile.open(tmp_path / "image.tar", "w", dereference=True) as image:
        image.add(busybox, "busybox")
    run("docker", "import", tmp_path / "image.tar", machines.cluster)
    yield machines
    try_run("docker", "rm", "--force", *machines.containers)
    run("docker", "image", "rm", machines.cluster)


def test_a_stopped_containers_node_stays_and_a_removed_ones_goes(
    machines: Machines, new_cluster: Cluster, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    container = machines.start(f"{machines.cluster}/node01")
    machines.start(f"{machines.cluster}-other/node01")
    flags = [*SHORT_GRACE_PERIOD, f"--machine-inventory-docker={machines.cluster}"]
    cluster = new_cluster.start_separately({"node-controller": flags, "agent": AGENT})
    kubectl = cluster.kubectl
    kubectl.wait(MARK, "node/node01")

    run("docker", "kill", container)
    for node in ("node01", "node02"):
        cluster.running[node].kill()
    kubectl.wait("condition=Ready=Unknown", "node/node01", "node/node02")
    throughout(2, "no node is deleted", lambda: kubectl.names("nodes") == set(NODES))

    assert cluster.running["node-controller"].stop() == 0
    run("docker", "rm", "--force", container)
    with monkeypatch.context() as environment:
        environment.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
        cluster.start("node-controller", *flags)
    cluster.running["node-controller"].wait_for_output("cannot list Docker's containers")
    throughout(2, "no node is deleted", lambda: kubectl.names("nodes") == set(NODES))

    assert cluster.running["node-controller"].stop() == 0
    cluster.start("node-controller", *flags)
    kubectl.wait("delete", "node/node01")
    assert kubectl.names("nodes") == {"node02", "node03"}
