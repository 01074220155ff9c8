"""docker-compose.ha.yml, on images made of the programs under test."""

import secrets
import shutil

import pytest
from harness.kubectl import Kubectl
from harness.programs import run, try_run
from harness.waiting import eventually

from tools.launcher import BIN, ROOT, free_ports
from tools.robustness.checks import check
from tools.robustness.connection import Credentials
from tools.robustness.run import RunOptions
from tools.robustness.run import run as record
from tools.robustness.servers import ExternalServers

PORTS = free_ports(2)
NAME = f"coracle-ha-test-{secrets.token_hex(4)}"


@pytest.fixture
def compose(tmp_path):
    if not (shutil.which("docker") and shutil.which("docker-compose")) or try_run("docker", "info").returncode != 0:
        pytest.skip("there is no Docker daemon with Compose to run containers in")
    env = {"CORACLE_IMAGE": NAME, "CORACLE_ETCD_IMAGE": f"{NAME}-etcd", "CORACLE_KUBECONFIG_DIR": str(tmp_path)}
    env |= {"CORACLE_PORT": str(PORTS[0]), "CORACLE_SECOND_PORT": str(PORTS[1])}

    def compose(*arguments):
        file = f"--file={ROOT / 'docker-compose.ha.yml'}"
        done = try_run("docker-compose", file, f"--project-name={NAME}", *arguments, env=env, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(ROOT / "tools/local-image", BIN, NAME)
    run(ROOT / "tools/local-etcd-image", f"{NAME}-etcd")
    yield compose
    try:
        print(compose("logs", "--tail=15"))
    finally:
        compose("kill")
        compose("down", "--volumes")
        run("docker", "image", "rm", NAME, f"{NAME}-etcd")


def test_the_cluster_outlives_the_loss_of_one_of_each_and_the_checker_passes(compose, tmp_path):
    compose("up", "--wait")
    kubeconfig = tmp_path / "compose-ha.kubeconfig"
    credentials = Credentials.read(kubeconfig)
    addresses = [f"127.0.0.1:{port}" for port in PORTS]
    kubectl = Kubectl(kubeconfig, tmp_path / "cache")
    kubectl.wait_for_nodes(3)

    # The controllers would add a ConfigMap to the checker's namespace.
    compose("stop", "controllers1", "controllers2")
    # With this seed, each server is paused once and killed once.
    hooks = ExternalServers(
        *(f"docker {action} {NAME}-apiserver$1-1" for action in ("kill", "start", "pause", "unpause"))
    )
    history = record(
        RunOptions(seed=32, kills=2, pauses=2, clients=3, watchers=2), addresses, credentials, hooks, print
    )
    assert len({(fault.kind, fault.server) for fault in history.faults}) == 4
    assert check(history) == {}

    run("docker", "start", f"{NAME}-controllers2-1")
    compose("kill", "etcd1", "apiserver2", "scheduler1", "node-controller2")
    eventually("a write", lambda: kubectl.succeeds("create", "deployment", "web", "--image=nginx", "--replicas=3"))
    kubectl.wait_for_rollout("deployment/web")
