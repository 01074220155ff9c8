"""kubectl logs, exec, attach, debug and port-forward on simulated pods."""

from harness.cluster import Cluster
from harness.kubectl import is_ready
from harness.programs import run, try_run
from harness.terminal import on_terminal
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
    assert "container is simulated" in kubectl.run_failing("port-forward", "web", ":80")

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


def test_exec_gives_the_scripted_reply_to_the_command(new_cluster: Cluster) -> None:
    kubectl = new_cluster.up("--memory").kubectl
    kubectl("run", "db", "--image=postgres:17")
    kubectl.wait_for_ready_pod("db")
    rule = (built("coracle"), "pod", "rule", "--image=postgres")
    run(*rule, "exec-command=pg_isready*", "exec-stdout=accepting\n", env=kubectl.env)
    run(*rule, "exec-command=psql * DROP *", "exec-stdout=a=b", "exec-stderr=no\n", "exec-exit-code=3", env=kubectl.env)

    assert kubectl("exec", "db", "--", "pg_isready", "-t", "5") == "accepting\n"
    done = try_run(kubectl.program, "exec", "-i", "db", "--", "psql", "-c", "DROP t", env=kubectl.env, stdin="unread")
    assert (done.returncode, done.stdout, done.stderr) == (3, "a=b", "no\ncommand terminated with exit code 3\n")
    assert 'cannot run "psql -l"' in kubectl.run_failing("exec", "db", "--", "psql", "-l")


def test_a_debug_container_runs_until_its_user_exits(new_cluster: Cluster) -> None:
    kubectl = new_cluster.up("--memory").kubectl
    kubectl("run", "web", "--image=web")
    kubectl.wait_for_ready_pod("web")
    debug = ("debug", "web", "--image=busybox", "--profile=general")
    with on_terminal(kubectl.program, *debug, "-it", "--container=shell", env=kubectl.env) as terminal:
        terminal.wait_for(b"Ctrl-D or exit ends it.\r\n")
        terminal.type(b"exit 3\r")
        terminal.wait_for(b"exited with code 3")
        assert terminal.wait() == 0
    # The end of the input only detaches.
    kubectl(*debug, "--stdin", "--container=piped", stdin="ls\n")

    pod = kubectl.get("pod", "web")
    states = {each["name"]: each["state"] for each in pod["status"]["ephemeralContainerStatuses"]}
    assert is_ready(pod) and "running" in states["piped"] and states["shell"]["terminated"]["exitCode"] == 3
    assert "container not found" in kubectl.run_failing("attach", "web", "--container=shell")
    kubectl("delete", "pod", "web")
