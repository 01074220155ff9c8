"""Agents that join with a bootstrap token."""

from pathlib import Path

import pytest
from harness.cluster import CONTROL_PLANE, Cluster
from harness.kubectl import Kubectl
from harness.programs import run_failing

from tools.launcher import built

POD = """
apiVersion: v1
kind: Pod
metadata: {name: reader}
spec:
  containers:
  - {name: app, image: app, envFrom: [{secretRef: {name: used}}]}
"""


@pytest.fixture
def empty(new_cluster: Cluster) -> Cluster:
    """A control plane without nodes."""
    new_cluster.server_command = (built("coracle-apiserver"),)
    new_cluster.start_server()
    for component in CONTROL_PLANE:
        new_cluster.start(component)
    return new_cluster


def join(cluster: Cluster, kubeconfig: Path) -> None:
    bootstrap = f"--bootstrap-kubeconfig={cluster.dir / 'bootstrap.kubeconfig'}"
    cluster.start_agent("node01", bootstrap, "--zone=a", "--leader-elect", kubeconfig=kubeconfig)
    cluster.running["node01"].wait_for_output("leading")


def agent_error(cluster: Cluster, node: str, kubeconfig: Path) -> str:
    files = (f"--kubeconfig={kubeconfig}", f"--bootstrap-kubeconfig={cluster.dir / 'bootstrap.kubeconfig'}")
    return run_failing(built("coracle-agent"), f"--hostname-override={node}", *files)


def test_an_agent_joins_runs_a_pod_and_keeps_its_identity(empty: Cluster, tmp_path: Path) -> None:
    kubectl = empty.kubectl
    own = tmp_path / "node01" / "kubeconfig"
    join(empty, own)
    kubectl.wait_for_nodes(1)
    assert own.stat().st_mode & 0o777 == 0o600

    kubectl("apply", "--filename=-", stdin=POD)
    waiting = "jsonpath={.status.containerStatuses[0].state.waiting.reason}"
    kubectl.wait(f"{waiting}=CreateContainerConfigError", "pod/reader")
    for name in ("used", "unused"):
        kubectl("create", "secret", "generic", name)
    assert kubectl.wait_for_ready_pod("reader") == "node01"
    as_node = Kubectl(own, tmp_path / "cache")
    assert as_node.succeeds("get", "secret", "used")
    assert 'User "system:node:node01" cannot get' in as_node.run_failing("get", "secret", "unused")

    kept = own.read_text()
    offered = (empty.dir / "bootstrap.kubeconfig").read_text()
    assert empty.running["node01"].stop() == 0
    assert "forbidden" not in empty.running["node01"].output()
    assert empty.server.stop() == 0
    empty.start_server()
    assert (empty.dir / "bootstrap.kubeconfig").read_text() == offered
    kubectl("delete", "secrets", "--namespace=kube-system", "--field-selector=type=bootstrap.kubernetes.io/token")
    join(empty, own)
    kubectl("delete", "pod", "reader")
    assert own.read_text() == kept
    assert "Starting" in kubectl.event_reasons("node01")
    assert kubectl.names("leases", "--namespace=kube-node-lease") == {"node01"}
    assert "has expired or was deleted" in agent_error(empty, "node02", tmp_path / "node02")


def test_a_name_is_its_first_holders_until_the_node_is_deleted(empty: Cluster, tmp_path: Path) -> None:
    kubectl = empty.kubectl
    own = tmp_path / "own"
    join(empty, own)
    kubectl.wait_for_nodes(1)
    assert "delete the Node to free its name" in agent_error(empty, "node01", tmp_path / "second")
    assert "a file of this node's own" in agent_error(empty, "node02", own)

    revoked = own.read_text()
    assert empty.running["node01"].stop() == 0
    kubectl("delete", "secret", "--namespace=kube-system", "node-credential-node01")
    assert "delete the Node to free its name" in agent_error(empty, "node01", own)
    kubectl("delete", "node", "node01")
    join(empty, own)
    kubectl.wait_for_nodes(1)
    assert own.read_text() != revoked
