"""docker-compose.yml, on an image made of the programs under test."""

import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness.docker import free_pod_range, inspect, labelled, require_docker
from harness.first_pod import apply_describe_and_delete_a_pod
from harness.kubectl import Kubectl
from harness.programs import EXAMPLES, run, try_run

from tools.launcher import BIN, ROOT, free_port


def compose_command() -> list[str]:
    require_docker()
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = try_run(*command, "version", "--short")
            if version.returncode == 0 and not version.stdout.startswith("1."):
                return command
    pytest.skip("Docker Compose 2 or later is not installed")


class Project:
    def __init__(self, folder: Path) -> None:
        self.name = f"coracle-test-{secrets.token_hex(4)}"
        self.port = free_port()
        files = (f"--file={ROOT / name}" for name in ("docker-compose.yml", "docker-compose.simulated.yml"))
        self.command = [*compose_command(), *files, f"--project-name={self.name}"]
        self.env = {"CORACLE_IMAGE": self.name, "CORACLE_PORT": str(self.port), "CORACLE_KUBECONFIG_DIR": str(folder)}

    def __call__(self, *arguments: str) -> str:
        return run(*self.command, *arguments, env=self.env)

    def leftovers(self) -> list[str]:
        return labelled(f"com.docker.compose.project={self.name}")


@pytest.fixture
def compose(tmp_path: Path) -> Iterator[Project]:
    project = Project(tmp_path)
    run(ROOT / "tools/local-image", BIN, project.name)
    yield project
    try:
        print(project("logs", "--tail=25"))
    finally:
        project("down", "--volumes")
        run("docker", "image", "rm", project.name)
    assert not project.leftovers()


def test_the_tour_holds_at_every_step() -> None:
    compose_command()
    settings = {"CORACLE_PORT": str(free_port()), "CORACLE_POD_CIDR": free_pod_range()}
    # The timeout is long because the tour has its own deadlines, and a killed tour would not clean up.
    tour = try_run(EXAMPLES / "compose-tour.sh", BIN, env=settings, timeout=1500)
    assert tour.returncode == 0, tour.stdout + tour.stderr
    assert tour.stdout.endswith("ok: no container, volume or network is left\n")


def test_the_simulated_cluster_runs_a_pod_without_dockers_socket(compose: Project, tmp_path: Path) -> None:
    if os.getuid() == 0:
        # Give the folder another owner than root, so that the check of the kubeconfig's owner means something.
        os.chown(tmp_path, 1234, 1234)
    compose("up", "--no-build", "--wait")
    kubeconfig = tmp_path / "compose.kubeconfig"
    assert (kubeconfig.stat().st_uid, kubeconfig.stat().st_mode & 0o777) == (tmp_path.stat().st_uid, 0o600)
    assert compose("port", "apiserver", str(compose.port)).split() == [f"127.0.0.1:{compose.port}"]

    kubectl = Kubectl(kubeconfig, tmp_path / "cache")
    kubectl.wait_for_nodes(3)
    zones = [node["metadata"]["labels"]["topology.kubernetes.io/zone"] for node in kubectl.items("nodes")]
    assert zones == ["zone-a", "zone-a", "zone-b"]
    apply_describe_and_delete_a_pod(kubectl)
    containers = {
        it["Config"]["Labels"]["com.docker.compose.service"]: it for it in map(inspect, compose("ps", "-q").split())
    }
    assert {it["State"]["Health"]["Status"] for it in containers.values()} == {"healthy"}
    assert {mount["Type"] for it in containers.values() for mount in it["Mounts"]} == {"volume"}
    assert {f"node-credential-node0{n}" for n in "123"} <= kubectl.names("secrets", "--namespace=kube-system")
    [network] = containers["apiserver"]["NetworkSettings"]["Networks"].values()
    assert kubectl.get("endpointslice", "kubernetes")["endpoints"][0]["addresses"] == [network["IPAddress"]]

    kubectl("create", "configmap", "kept")
    compose("down")
    compose("up", "--no-build", "--wait")
    assert "kept" in kubectl.names("configmaps")
