from pathlib import Path

import pytest
from coracle import Cluster, CoracleError, explore

POD = {"restartPolicy": "Never", "containers": [{"name": "app", "image": "example.com/app:1", "args": ["7"]}]}


@pytest.mark.cluster(nodes=1, exec={"example.com/app": [Path("sh"), "-c", 'exit "$0"']})
def test_a_mapped_image_runs_its_command(cluster: Cluster) -> None:
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": POD})
    pod = cluster.wait_for("pod/app", lambda pod: pod["status"]["phase"] == "Failed")
    assert pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 7


def test_a_missing_program_is_named() -> None:
    with pytest.raises(CoracleError, match="there is no program at /absent/my manager"):
        Cluster(exec={"example.com/app": Path("/absent/my manager")})


def test_an_exploration_in_a_pod_needs_a_workload_of_the_image() -> None:
    with pytest.raises(CoracleError, match="no workload of -f runs an image of --exec"):
        explore(None, "advance:1m", exec={"example.com/app": "true"})
