from datetime import timedelta
from typing import Any

import pytest
from coracle import Cluster, CoracleError


def run(cluster: Cluster, name: str, **spec: object) -> None:
    spec["containers"] = [{"name": "app", "image": "nginx:1"}]
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})


def container(cluster: Cluster, pod: str) -> Any:
    return cluster.get(f"pod/{pod}")["status"]["containerStatuses"][0]


@pytest.mark.parametrize("failure", [Cluster.stop_zone, Cluster.partition_zone])
def test_a_lost_zones_pod_is_evicted_after_five_minutes(cluster: Cluster, failure: Any) -> None:
    run(cluster, "web", nodeName="node01")
    failure(cluster, "zone-a")
    began = cluster.now()
    cluster.advance("4m")
    assert "deletionTimestamp" not in cluster.get("pod/web")["metadata"]
    cluster.advance(timedelta(minutes=2))
    assert "deletionTimestamp" in cluster.get("pod/web")["metadata"]
    assert cluster.now() - began >= timedelta(minutes=6)
    cluster.restore_node("node01")
    cluster.settle()
    assert cluster.get("pods")["items"] == []


def test_containers_follow_rules_and_commands(cluster: Cluster) -> None:
    cluster.add_pod_rule({"ready": False}, image="nginx")
    run(cluster, "web")
    cluster.crash("default/web", exit_code=7)
    assert container(cluster, "web")["lastState"]["terminated"]["exitCode"] == 7
    assert not container(cluster, "web")["ready"]
    cluster.clear_pod_rules()
    assert container(cluster, "web")["ready"]
    cluster.set_ready("web", False, container="app")
    cluster.run_out_of_memory("web")
    cluster.advance(60)
    assert container(cluster, "web")["lastState"]["terminated"]["reason"] == "OOMKilled"
    assert not container(cluster, "web")["ready"]


def test_why_follows_a_pod_onto_an_added_node(cluster: Cluster) -> None:
    run(cluster, "picky", nodeSelector={"disk": "ssd"})
    assert [list(node["refusals"]) for node in cluster.why("picky")["nodes"]] == [["node-affinity"]] * 3
    cluster.add_node("fast", labels={"disk": "ssd"}, taints=["new:PreferNoSchedule"], capacity={"cpu": 16})
    assert cluster.why("picky")["node"] == "fast"
    cluster.remove_node("fast")
    with pytest.raises(CoracleError, match='no simulated node "fast"'):
        cluster.stop_node("fast")
