"""docker-compose.yml, on an image made of the programs under test."""

import os
import secrets
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness.first_pod import apply_describe_and_delete_a_pod
from harness.kubectl import Kubectl
from harness.programs import BIN, ROOT, attempt, run


def compose_command() -> list[str]:
    if not shutil.which("docker") or attempt("docker", "info").returncode != 0:
        pytest.skip("there is no Docker daemon to run containers in")
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            version = attempt(*command, "version", "--short")
            if version.returncode == 0 and not version.stdout.startswith("1."):
                return command
    pytest.skip("Docker Compose 2 or later is not installed")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Project:
    def __init__(self, folder: Path) -> None:
        self.name, self.port = f"coracle-test-{secrets.token_hex(4)}", free_port()
        self.command = [*compose_command(), f"--file={ROOT / 'docker-compose.yml'}", f"--project-name={self.name}"]
        self.env = {"CORACLE_IMAGE": self.name, "CORACLE_PORT": str(self.port), "CORACLE_KUBECONFIG_DIR": str(folder)}

    def __call__(self, *arguments: str) -> str:
        return run(*self.command, *arguments, env=self.env)

    def remains(self) -> list[str]:
        ours = f"--filter=label=com.docker.compose.project={self.name}"
        listings = (["container", "ls", "--all"], ["volume", "ls"], ["network", "ls"])
        return [each for listing in listings for each in run("docker", *listing, "--quiet", ours).split()]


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
    assert not project.remains()


def test_kubectl_on_the_host_runs_a_pod_on_a_cluster_of_containers(compose: Project, tmp_path: Path) -> None:
    if os.getuid() == 0:
        # So that the kubeconfig's owner shows something.
        os.chown(tmp_path, 1234, 1234)
    compose("up", "--no-build", "--wait")
    kubeconfig = tmp_path / "compose.kubeconfig"
    assert (kubeconfig.stat().st_uid, kubeconfig.stat().st_mode & 0o777) == (tmp_path.stat().st_uid, 0o600)
    assert compose("port", "apiserver", str(compose.port)).split() == [f"127.0.0.1:{compose.port}"]

    kubectl = Kubectl(kubeconfig, tmp_path / "cache")
    kubectl.await_nodes(3)
    zones = [node["metadata"]["labels"]["topology.kubernetes.io/zone"] for node in kubectl.items("nodes")]
    assert zones == ["zone-a", "zone-a", "zone-b"]
    apply_describe_and_delete_a_pod(kubectl)

    kubectl("create", "configmap", "kept")
    compose("down")
    compose("up", "--no-build", "--wait")
    assert "kept" in kubectl.names("configmaps")
