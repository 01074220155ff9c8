"""The walkthroughs of examples/walkthroughs/README.md."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness.cluster import NODES, Cluster
from harness.first_pod import apply_describe_and_delete_a_pod
from harness.grpcurl import watch_config_maps
from harness.kubectl import TIMEOUT, WALKTHROUGHS, Kubectl, is_ready, is_terminating
from harness.programs import installed, run, try_run
from harness.waiting import eventually, throughout

TOLERATION_SECONDS = 4
SHORT_TIMEOUTS = {
    "apiserver": [f"--default-unreachable-toleration-seconds={TOLERATION_SECONDS}"],
    "node-controller": ["--node-monitor-grace-period=5s", "--node-eviction-rate=100"],
    "agent": ["--node-lease-duration-seconds=1"],
}


def test_1_a_pod_runs_is_described_and_is_deleted(kubectl: Kubectl) -> None:
    apply_describe_and_delete_a_pod(kubectl)


def test_2_without_a_scheduler_a_pod_runs_only_where_it_is_bound_by_hand(new_cluster: Cluster) -> None:
    cluster = new_cluster.start_separately()
    kubectl = new_cluster.kubectl
    cluster.running["scheduler"].stop()
    kubectl.apply("2-binding/unbound.yaml", "2-binding/pinned.yaml")
    assert kubectl.wait_for_ready_pod("pinned") == "node02"
    unbound = kubectl.get("pod", "unbound")
    assert (unbound["status"]["phase"], unbound["spec"].get("nodeName")) == ("Pending", None)

    proxy = cluster.processes.start("proxy", kubectl.program, "proxy", "--port=0", env=kubectl.env)
    address = proxy.wait_for_output(r"serve on (127\.0\.0\.1:\d+)")[1]
    post = (installed("curl"), "-sS", "--noproxy", "*", "-H", "Content-Type: application/json")
    post += ("--data", f"@{WALKTHROUGHS}/2-binding/binding.json")
    post += (f"http://{address}/api/v1/namespaces/default/pods/unbound/binding/",)
    assert json.loads(run(*post))["code"] == 201
    assert kubectl.wait_for_ready_pod("unbound") == "node02"

    assert json.loads(run(*post))["code"] == 409
    assert "Forbidden" in kubectl.run_failing("patch", "pod", "pinned", "-p", '{"spec": {"nodeName": "node03"}}')
    assert kubectl.wait_for_ready_pod("pinned") == "node02"


def test_3_a_taint_evicts_all_but_the_pods_that_tolerate_it(kubectl: Kubectl) -> None:
    kubectl.apply("3-taints")
    assert kubectl.wait_for_ready_pod("plain") == kubectl.wait_for_ready_pod("tolerant") == "node01"
    kubectl("taint", "nodes", "node01", "app=myapp:NoExecute")
    kubectl.wait("delete", "pod/plain")
    assert not is_terminating(kubectl.get("pod", "tolerant"))

    kubectl.apply("3-taints/plain.yaml")
    assert "taint" in kubectl.wait_for_unschedulable("plain")
    kubectl("taint", "nodes", "node01", "app=myapp:NoExecute-")
    assert kubectl.wait_for_ready_pod("plain") == "node01"


def test_3_a_master_takes_no_ordinary_pod(kubectl: Kubectl) -> None:
    kubectl("taint", "nodes", "node01", "node-role.kubernetes.io/master:NoSchedule")
    kubectl.apply("web.yaml")
    kubectl.wait_for_rollout("deployment/web")
    assert set(kubectl.nodes_of("web")) == {"node02", "node03"}


def test_4_labels_and_affinity_steer_pods(kubectl: Kubectl) -> None:
    kubectl.apply("4-affinity/selector.yaml")
    assert "selector" in kubectl.wait_for_unschedulable("selective")
    kubectl("label", "node", "node02", "size=large", "disk=ssd")
    assert kubectl.wait_for_ready_pod("selective") == "node02"

    kubectl("label", "node", "node01", "size=small", "disk=ssd")
    kubectl("label", "node", "node03", "size=medium", "disk=ssd", "tier=test")
    kubectl.apply("4-affinity/operators.yaml", "4-affinity/preference.yaml")
    kubectl.wait_for_rollout("deployment/choosy")
    assert kubectl.nodes_of("choosy") == ["node02"] * 4
    assert kubectl.wait_for_ready_pod("torn") == "node03"

    # node03 now fails the Exists alone.
    kubectl("label", "node", "node03", "tier-", "disk-")
    kubectl("scale", "deployment/choosy", "--replicas=6")
    eventually("the new replicas join the others", lambda: kubectl.nodes_of("choosy") == ["node02"] * 6)


def test_4_a_taint_and_an_affinity_dedicate_a_node(kubectl: Kubectl) -> None:
    kubectl("label", "node", "node01", "team=blue")
    kubectl("taint", "node", "node01", "team=blue:NoSchedule")
    kubectl.apply("4-affinity/dedicated.yaml", "web.yaml")
    kubectl.wait_for_rollout("deployment/blue")
    kubectl.wait_for_rollout("deployment/web")
    assert kubectl.nodes_of("blue") == ["node01"] * 3
    assert set(kubectl.nodes_of("web")) == {"node02", "node03"}


def test_5_losing_a_label_evicts_only_the_pod_that_requires_it_during_execution(kubectl: Kubectl) -> None:
    kubectl("label", "node", "node02", "size=large")
    kubectl.apply("5-during-execution")
    assert kubectl.wait_for_ready_pod("ignored") == kubectl.wait_for_ready_pod("required") == "node02"
    kubectl("label", "node", "node02", "size-")
    kubectl.wait("delete", "pod/required")
    ignored = kubectl.get("pod", "ignored")
    assert is_ready(ignored) and not is_terminating(ignored)
    eventually("an event says why", lambda: "affinity" in kubectl("events", "--for=pod/required").lower())


def test_6_resources_are_defaulted_counted_and_enforced(kubectl: Kubectl) -> None:
    kubectl.apply("6-resources/limit-range.yaml", "1-pod/nginx.yaml")
    filled = {"cpu": "500m", "memory": "256Mi"}
    assert kubectl.get("pod", "nginx")["spec"]["containers"][0]["resources"] == {"limits": filled, "requests": filled}

    kubectl.apply("6-resources/huge.yaml", "6-resources/hungry.yaml")
    assert "3 Insufficient cpu" in kubectl.wait_for_unschedulable("huge")
    eventually("describe says why", lambda: "Insufficient cpu" in kubectl("describe", "pod", "huge"))

    kubectl.wait("jsonpath={.status.phase}=Failed", "pod/hungry")
    assert "OOMKilled" in kubectl("get", "pod", "hungry")
    assert kubectl.get("pod", "hungry")["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 137


def test_7_replicas_keep_to_their_own_zones_through_a_drain(kubectl: Kubectl) -> None:
    kubectl("label", "--overwrite", "node", "node01", "node02", "topology.kubernetes.io/zone=a")
    kubectl("label", "--overwrite", "node", "node03", "topology.kubernetes.io/zone=b")
    kubectl("cordon", "node02")
    assert "Ready,SchedulingDisabled" in kubectl("get", "node", "node02")
    kubectl.apply("7-spread/spread.yaml")
    kubectl.wait_for_rollout("deployment/spread")
    assert kubectl.nodes_of("spread") == ["node01", "node03"]

    kubectl("drain", "node01", TIMEOUT)
    (waiting,) = eventually("a replacement", lambda: kubectl.names("pods", "--field-selector=status.phase=Pending"))
    assert "anti-affinity" in kubectl.wait_for_unschedulable(waiting)
    kubectl("uncordon", "node02")
    assert kubectl.wait_for_ready_pod(waiting) == "node02"


def survivors(new_cluster: Cluster) -> Kubectl:
    kubectl = new_cluster.start_separately(SHORT_TIMEOUTS).kubectl
    kubectl.apply("8-node-failure/survivor.yaml")
    kubectl.wait_for_rollout("deployment/survivor")
    assert kubectl.nodes_of("survivor") == list(NODES)
    return kubectl


def test_8_the_pods_of_a_dead_node_run_elsewhere(new_cluster: Cluster) -> None:
    kubectl = survivors(new_cluster)
    new_cluster.running["node01"].kill()
    kubectl.wait("condition=Ready=Unknown", "node/node01")
    assert "NotReady" in kubectl("get", "node", "node01")
    eventually("three run elsewhere", lambda: len(nodes := kubectl.nodes_of("survivor")) == 3 and "node01" not in nodes)

    new_cluster.start_agent("node01", *SHORT_TIMEOUTS["agent"])
    kubectl.wait_for_nodes(3)
    eventually("the node ends its evicted pod", lambda: len(kubectl.names("pods")) == 3)


def test_8_nothing_is_evicted_when_every_node_is_dead(new_cluster: Cluster) -> None:
    kubectl = survivors(new_cluster)
    before = kubectl.names("pods")
    for node in NODES:
        new_cluster.running[node].kill()
    kubectl.wait("condition=Ready=Unknown", "nodes", "--all")

    def untouched() -> bool:
        return {pod["metadata"]["name"] for pod in kubectl.items("pods") if not is_terminating(pod)} == before

    throughout(2 * TOLERATION_SECONDS, "every pod stays", untouched)
    effects = {taint["effect"] for node in kubectl.items("nodes") for taint in node["spec"]["taints"]}
    assert effects == {"NoSchedule"}


def test_9_a_killed_server_keeps_every_write_that_it_acknowledged(new_cluster: Cluster) -> None:
    cluster = new_cluster.start_separately()
    kubectl = new_cluster.kubectl
    records = "---\n".join([(WALKTHROUGHS / "9-crash/record.yaml").read_text()] * 300)
    create = (kubectl.program, "create", "--validate=false", "--output=name", "--filename=-")
    watch = watch_config_maps(cluster)
    watch.wait_for_output("EVENT_TYPE_SYNCED")
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(try_run, *create, env=kubectl.env, stdin=records) for _ in range(3)]
        eventually("writes are under way", lambda: watch.output().count("EVENT_TYPE_ADDED") > 30)
        cluster.server.kill()
    acknowledged = {line.removeprefix("configmap/") for each in writers for line in each.result().stdout.split()}
    assert 0 < len(acknowledged) < 900

    cluster.start_server()
    assert acknowledged <= kubectl.names("configmaps")


def test_9_a_watch_resumes_after_a_crash_or_is_told_to_list_again(new_cluster: Cluster) -> None:
    cluster = new_cluster.start_separately()
    kubectl = new_cluster.kubectl

    def record() -> dict[str, str]:
        return dict(json.loads(kubectl("create", "-f", WALKTHROUGHS / "9-crash/record.yaml", "-ojson"))["metadata"])

    older = record()
    newest = record()
    cluster.server.kill()
    cluster.start_server()
    missed = record()

    resumed = watch_config_maps(cluster, int(newest["resourceVersion"]))
    resumed.wait_for_output(missed["name"])
    assert newest["name"] not in resumed.output()

    behind = watch_config_maps(cluster, int(older["resourceVersion"]))
    behind.wait()
    assert "Code: OutOfRange" in behind.output()
