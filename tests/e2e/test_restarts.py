"""What `coracle up` keeps across a restart: its clock and its machines."""

import signal
from datetime import datetime
from pathlib import Path

import pytest
from harness.cluster import Cluster
from harness.kubectl import is_ready
from harness.programs import run
from harness.waiting import eventually

from tools.launcher import Argument, built


def coracle(cluster: Cluster, *arguments: Argument) -> str:
    return run(built("coracle"), *arguments, env=cluster.kubectl.env)


def now(cluster: Cluster) -> datetime:
    return datetime.fromisoformat(coracle(cluster, "clock").strip())


def nodes(cluster: Cluster) -> dict[str, object]:
    return {
        node["metadata"]["name"]: (node["metadata"]["uid"], node["status"]["capacity"], node["status"]["addresses"])
        for node in cluster.kubectl.items("nodes")
        if is_ready(node)
    }


@pytest.mark.parametrize("how", ["stop", "kill", "backup"])
def test_the_clock_and_the_nodes_go_on_as_they_were(new_cluster: Cluster, tmp_path: Path, how: str) -> None:
    cluster = new_cluster.up("--nodes=5")
    coracle(cluster, "node", "add", "extra", "--zone=zone-z", "--capacity=cpu=16")
    coracle(cluster, "node", "remove", "node02")
    coracle(cluster, "clock", "advance", "240h")
    reached = now(cluster)
    before = nodes(cluster)
    assert list(before) == ["extra", "node01", "node03", "node04", "node05"]
    if how == "backup":
        coracle(cluster, "backup", tmp_path / "backup")
    cluster.server.stop(signal.SIGTERM if how == "stop" else signal.SIGKILL)
    if how == "backup":
        cluster.dir.rename(tmp_path / "lost")
        coracle(cluster, "restore", tmp_path / "backup", f"--dir={cluster.dir}")

    cluster.up()
    assert now(cluster) >= reached
    coracle(cluster, "clock", "advance", "10m")
    assert nodes(cluster) == before
    coracle(cluster, "node", "stop", "--zone=zone-z")


def test_another_number_of_nodes_leaves_the_added_ones(new_cluster: Cluster) -> None:
    cluster = new_cluster.up("--nodes=2")
    coracle(cluster, "node", "add", "extra")
    for count in (4, 1):
        cluster.server.stop()
        coracle(cluster.up(f"--nodes={count}"), "clock", "advance", "10m")
        addresses = {node["status"]["addresses"][0]["address"] for node in cluster.kubectl.items("nodes")}
        assert len(addresses) == count + 1 and "extra" in nodes(cluster)


def test_separate_programs_take_up_the_advanced_clock(new_cluster: Cluster) -> None:
    cluster = new_cluster.up("--api-only")
    coracle(cluster, "clock", "advance", "240h")
    reached = now(cluster)
    cluster.server.stop()
    cluster.start_separately().kubectl.apply("3-taints/plain.yaml")
    cluster.kubectl.wait_for_ready_pod("plain")
    assert datetime.fromisoformat(cluster.kubectl.get("pod", "plain")["status"]["startTime"]) >= reached


def test_an_advance_that_a_stop_cuts_short_fails_and_the_clock_stays_where_it_got_to(new_cluster: Cluster) -> None:
    cluster = new_cluster.up()
    began = now(cluster)
    cluster.kubectl("run", "crashing", "--image=i", "--annotations=sim.coracle.dev/exit-code=1")
    command = (built("coracle"), "clock", "advance", "87600h")
    advance = cluster.processes.start("advance", *command, env=cluster.kubectl.env)
    eventually("the advance is under way", lambda: (now(cluster) - began).total_seconds() > 3600)
    assert cluster.server.stop() == 0
    assert advance.wait() == 1
    assert 3600 < (now(cluster.up()) - began).total_seconds() < 87000 * 3600
