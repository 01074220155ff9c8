"""Starting, stopping and restarting the programs."""

import signal
from pathlib import Path

import pytest
from harness.cluster import CONTROL_PLANE, NODES, Cluster
from harness.grpcurl import watch_config_maps
from harness.kubectl import Kubectl, is_ready
from harness.programs import run, run_failing

from tools.launcher import built

PROGRAMS = [["coracle", "up"], ["coracle-apiserver"], *([f"coracle-{each}"] for each in (*CONTROL_PLANE, "agent"))]


def test_a_cluster_is_ready_once_its_kubeconfig_exists(new_cluster: Cluster) -> None:
    items = new_cluster.up().kubectl.items("nodes,serviceaccounts")
    nodes = [each for each in items if each["kind"] == "Node"]
    assert [each["metadata"]["name"] for each in items] == [*NODES, "default"]
    assert all(is_ready(node) and not node["spec"].get("taints") for node in nodes)
    assert len({node["spec"]["podCIDR"] for node in nodes}) == len(NODES)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT], ids=lambda how: how.name)
def test_a_signal_closes_open_watches_and_every_program_exits_0(cluster: Cluster, how: signal.Signals) -> None:
    kubectl = cluster.kubectl
    rest = cluster.processes.start("watch", kubectl.program, "get", "nodes", "--watch", env=kubectl.env)
    grpc = watch_config_maps(cluster)
    rest.wait_for_output("node03")
    grpc.wait_for_output("EVENT_TYPE_SYNCED")
    assert {name: process.stop(how) for name, process in cluster.running.items()} == dict.fromkeys(cluster.running, 0)
    rest.wait()
    grpc.wait()


def test_a_restart_keeps_objects_pods_and_credentials(cluster: Cluster, tmp_path: Path) -> None:
    def identities() -> list[tuple[str, str, str]]:
        pods = kubectl.items("pods")
        return [(p["metadata"]["uid"], p["status"]["podIP"], p["status"]["containerStatuses"][0]) for p in pods]

    (tmp_path / "old.kubeconfig").write_text(cluster.kubeconfig.read_text())
    kubectl = Kubectl(tmp_path / "old.kubeconfig", tmp_path / "cache")
    kubectl.apply("web.yaml")
    kubectl.wait_for_rollout("deployment/web")
    before = identities()

    assert cluster.server.stop() == 0
    cluster.start_server()
    kubectl("scale", "deployment/web", "--replicas=9")
    kubectl.wait("jsonpath={.status.readyReplicas}=9", "deployment/web")
    after = identities()
    assert all(each in after for each in before), after
    assert len({ip for _, ip, _ in after}) == 9


def test_a_cluster_in_memory_starts_empty(new_cluster: Cluster) -> None:
    kubectl = new_cluster.up("--memory").kubectl
    kubectl("create", "configmap", "fleeting")
    new_cluster.server.stop()
    new_cluster.start_server()
    assert "fleeting" not in kubectl.names("configmaps")
    assert [path.name for path in new_cluster.dir.iterdir()] == ["kubeconfig"]


def test_every_component_resumes_after_the_server_is_killed(new_cluster: Cluster) -> None:
    cluster = new_cluster.start_separately()
    kubectl = new_cluster.kubectl
    cluster.server.kill()
    cluster.start_server()

    kubectl.apply("8-node-failure/survivor.yaml", "3-taints/plain.yaml")
    kubectl.wait_for_rollout("deployment/survivor")
    assert kubectl.nodes_of("survivor") == list(NODES)
    kubectl.wait_for_ready_pod("plain")
    kubectl("taint", "node", "node01", "app=myapp:NoExecute")
    kubectl.wait("delete", "pod/plain")
    for process in cluster.running.values():
        process.check_alive()


@pytest.mark.parametrize("program", PROGRAMS[:2], ids=" ".join)
def test_a_port_or_a_folder_in_use_is_named_and_its_owner_is_left_alone(
    new_cluster: Cluster, tmp_path: Path, program: list[str]
) -> None:
    owner = new_cluster.up("--api-only")
    command = (built(program[0]), *program[1:])

    message = run_failing(*command, f"--dir={tmp_path / 'other'}", f"--port={owner.port}")
    assert f"127.0.0.1:{owner.port}" in message and "--port" in message
    message = run_failing(*command, f"--dir={owner.dir}", "--port=0")
    assert str(owner.dir) in message and "in use" in message
    owner.kubectl("create", "configmap", "still-served")


@pytest.mark.parametrize("program", PROGRAMS[2:], ids=" ".join)
def test_a_component_names_the_kubeconfig_that_it_cannot_read(program: list[str], tmp_path: Path) -> None:
    assert str(tmp_path / "absent") in run_failing(built(program[0]), f"--kubeconfig={tmp_path / 'absent'}")


@pytest.mark.parametrize("program", PROGRAMS, ids=" ".join)
def test_help_says_how_to_reach_the_cluster(program: list[str]) -> None:
    assert "kubeconfig" in run(built(program[0]), *program[1:], "--help")
