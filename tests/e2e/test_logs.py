"""kubectl logs, exec and port-forward on simulated pods."""

from harness.cluster import Cluster
from harness.programs import run
from harness.waiting import eventually

from tools.launcher import Process, built


def follow(cluster: Cluster, *arguments: str) -> Process:
    kubectl = cluster.kubectl
    return cluster.processes.start("logs", kubectl.program, "logs", "--follow", *arguments, env=kubectl.env)


def test_a_simulated_pod_has_a_log_and_refuses_the_rest(cluster: Cluster) -> None:
    kubectl = cluster.kubectl
    kubectl("run", "web", "--image=web")
    kubectl.wait_for_ready_pod("web")
    assert kubectl("logs", "web") == "Simulated container web started\n"
    assert "containers are simulated" in kubectl.run_failing("exec", "web", "--", "ls")
    assert "containers are simulated" in kubectl.run_failing("port-forward", "web", ":80")

    cluster.server.stop()
    cluster.start_server()
    eventually("the agent is back", lambda: kubectl.succeeds("logs", "web"))
    following = follow(cluster, "web")
    following.wait_for_output("started")
    kubectl("delete", "pod", "web")
    assert following.wait() == 0
    assert following.output().endswith("exited with code 0 (Completed)\n")


def test_a_followed_log_keeps_pace_with_the_clock_and_its_node(new_cluster: Cluster) -> None:
    cluster = new_cluster.up("--memory")
    kubectl = cluster.kubectl

    def coracle(*arguments: str) -> None:
        run(built("coracle"), *arguments, env=kubectl.env)

    kubectl("run", "db", "--image=db", "--annotations=sim.coracle.dev/log=opened\n+20h compacted")
    node = kubectl.wait_for_ready_pod("db")
    following = follow(cluster, "db")
    following.wait_for_output("opened")
    coracle("clock", "advance", "24h")
    following.wait_for_output("compacted")

    coracle("node", "partition", node)
    assert f'the agent of node "{node}" is not connected' in kubectl.run_failing("logs", "db")
    coracle("node", "restore", node)
    assert kubectl("logs", "db", "--tail=1") == "compacted\n"
    coracle("node", "stop", node)
    assert following.wait() != 0
