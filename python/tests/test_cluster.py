import os
from pathlib import Path

import pytest
from coracle import Cluster, CoracleError

OPERATOR = Path(__file__).parents[2] / "examples/operator-python"


def pod(name: str, **spec: object) -> dict[str, object]:
    containers = [{"name": "app", "image": "nginx"}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": containers, **spec}}


def test_a_pod_runs_and_goes(cluster: Cluster) -> None:
    assert os.environ["KUBECONFIG"] == str(cluster.kubeconfig)
    cluster.apply(pod("web"))
    running = cluster.wait_for("pod/web", lambda web: web["status"]["containerStatuses"][0]["ready"])
    assert running["spec"]["nodeName"].startswith("node0")
    cluster.delete("pod/web")
    cluster.wait_for_deletion("pod/web")


@pytest.mark.cluster(
    api_only=True,
    kubernetes_version="1.35",
    feature_gates={"HostnameOverride": False},
    runtime_config={"batch/v1": False},
)
def test_a_version_has_its_gates_and_apis(cluster: Cluster) -> None:
    cluster.apply(pod("web", hostnameOverride="other", volumes=[{"name": "data", "image": {"reference": "data"}}]))
    spec = cluster.get("pod/web")["spec"]
    assert "volumes" in spec and "hostnameOverride" not in spec
    with pytest.raises(CoracleError, match="jobs"):
        cluster.get("jobs")


@pytest.mark.cluster(nodes=1, manifests=OPERATOR)
class TestMarkers:
    @pytest.mark.cluster(nodes=2)
    def test_the_nearest_one_wins(self, cluster: Cluster) -> None:
        assert len(cluster.get("nodes")["items"]) == 2
        assert cluster.get("greeting/first")["spec"]["name"] == "world"


def test_a_failed_wait_says_why(cluster: Cluster) -> None:
    cluster.apply(pod("picky", nodeSelector={"disk": "gold"}))
    cluster.wait_for("pod/picky", lambda picky: picky["status"]["conditions"])
    with pytest.raises(CoracleError, match=r"(?s)timed out.*disk: gold.*picky: Pending: Unschedulable") as raised:
        cluster.wait_for("pod/picky", lambda picky: picky["status"]["podIP"], timeout=0)
    assert isinstance(raised.value.__cause__, KeyError)


def test_a_cluster_that_cannot_start_says_why(tmp_path: Path) -> None:
    (tmp_path / "broken.yaml").write_text("kind: Pod\nmetadata: a: b\n")
    with pytest.raises(CoracleError, match="broken.yaml:2: "):
        Cluster(manifests=[tmp_path])
    with pytest.raises(CoracleError, match="--nodez"):
        Cluster(flags=["--nodez=2"])


def test_closing_removes_the_folder() -> None:
    with Cluster(api_only=True) as cluster:
        assert cluster.kubeconfig.exists()
    assert not cluster.kubeconfig.parent.exists()
    cluster.close()
