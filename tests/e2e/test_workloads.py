"""Helm, rollouts and disruptions, on the chart in examples/."""

import json

import pytest
from harness.cluster import NODES, Cluster
from harness.kubectl import TIMEOUT, Kubectl, Object, is_terminating
from harness.programs import EXAMPLES, installed, run, run_failing
from harness.waiting import eventually

from tools.launcher import ROOT, Argument, Process, built

CHART = EXAMPLES / "chart"
WORKLOADS = {"deployment/shop-web": "web", "statefulset/shop-db": "db", "daemonset/shop-logs": "logs"}
WAIT = ("--wait", "--wait-for-jobs", TIMEOUT)


def helm(cluster: Cluster, *arguments: Argument) -> str:
    homes = {f"HELM_{each}_HOME": str(cluster.dir.parent / "helm") for each in ("CACHE", "CONFIG", "DATA")}
    return run(installed("helm"), *arguments, env={**cluster.kubectl.env, **homes})


def live_pods(kubectl: Kubectl, *selection: str) -> list[Object]:
    return [pod for pod in kubectl.items("pods", *selection) if not is_terminating(pod)]


def tags(kubectl: Kubectl, *selection: str) -> list[str]:
    return [pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in live_pods(kubectl, *selection)]


def everything(kubectl: Kubectl) -> set[str]:
    """What the default namespace holds, but for events."""
    resources = kubectl("api-resources", "--namespaced", "--verbs=list", "--output=name").split()
    return set(kubectl("get", ",".join(each for each in resources if "events" not in each), "--output=name").split())


def watch(cluster: Cluster, template: str, *what: str) -> Process:
    """Prints a line for each event."""
    command = ("get", *what, "--watch", "--output-watch-events", f'--output=jsonpath={template}{{"\\n"}}')
    return cluster.processes.start("watch", cluster.kubectl.program, *command, env=cluster.kubectl.env)


def test_helm_installs_upgrades_rolls_back_and_leaves_only_the_claims(cluster: Cluster, kubectl: Kubectl) -> None:
    before = everything(kubectl)
    helm(cluster, "install", "shop", CHART, *WAIT)
    assert (len(kubectl.nodes_of("web")), len(kubectl.nodes_of("db"))) == (3, 2)
    assert kubectl.nodes_of("logs") == list(NODES)
    assert kubectl.get("service/shop-web")["status"]["loadBalancer"]["ingress"][0]["ip"]
    assert [claim["status"]["phase"] for claim in kubectl.items("persistentvolumeclaims")] == ["Bound"] * 2
    eventually("the hook's completion is on record", lambda: "Completed" in kubectl.event_reasons("shop-migrate"))

    helm(cluster, "upgrade", "shop", CHART, "--set=tag=2,replicas=4", *WAIT)
    assert tags(kubectl, "--selector=release=shop") == ["2"] * 9
    helm(cluster, "rollback", "shop", "1", *WAIT)
    assert tags(kubectl, "--selector=release=shop") == ["1"] * 8
    history = json.loads(helm(cluster, "history", "shop", "--output=json"))
    assert [each["status"] for each in history] == ["superseded", "superseded", "deployed"]

    helm(cluster, "uninstall", "shop", "--wait", TIMEOUT)
    claims = {f"persistentvolumeclaim/data-shop-db-{ordinal}" for ordinal in (0, 1)}
    eventually("only the claims are left", lambda: everything(kubectl) == before | claims)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_rollout_is_restarted_and_undone(new_cluster: Cluster, workload: str) -> None:
    kubectl = new_cluster.up().kubectl
    app = WORKLOADS[workload]
    helm(new_cluster, "install", "shop", CHART, *WAIT)

    def roll(*command: str) -> set[str]:
        """Every pod must be replaced. Returns the new ones' tags."""
        old = {pod["metadata"]["uid"] for pod in live_pods(kubectl, f"--selector=app={app}")}
        kubectl(*command)
        kubectl.wait_for_rollout(workload)
        new = {pod["metadata"]["uid"] for pod in live_pods(kubectl, f"--selector=app={app}")}
        assert len(new) == len(old) and not new & old
        return set(tags(kubectl, f"--selector=app={app}"))

    assert roll("rollout", "restart", workload) == {"1"}
    assert roll("set", "image", workload, f"{app}=registry.example.com/{app}:2") == {"2"}
    assert roll("rollout", "undo", workload) == {"1"}
    history = kubectl("rollout", "history", workload)
    assert [line.split()[0] for line in history.splitlines() if line[:1].isdigit()] == ["1", "3", "4"]


def test_a_drain_waits_for_a_budget(cluster: Cluster, kubectl: Kubectl) -> None:
    kubectl("cordon", "node02", "node03")
    kubectl.apply("web.yaml")
    kubectl.wait_for_rollout("deployment/web")
    kubectl("create", "poddisruptionbudget", "web", "--selector=app=web", "--min-available=3")
    kubectl.wait("jsonpath={.status.disruptionsAllowed}=3", "poddisruptionbudget/web")

    drain = cluster.processes.start("drain", kubectl.program, "drain", "node01", env=kubectl.env)
    drain.wait_for_output("(?s)(will retry.*?disruption budget.*){3}")
    assert kubectl.nodes_of("web") == ["node01"] * 3

    kubectl("uncordon", "node02")
    assert drain.wait() == 0
    eventually("every pod has moved", lambda: kubectl.nodes_of("web") == ["node02"] * 6)


def test_controllers_killed_in_a_rollout_finish_it_within_the_surge(new_cluster: Cluster) -> None:
    cluster = new_cluster.start_separately()
    kubectl = new_cluster.kubectl
    kubectl.apply("web.yaml")
    kubectl.wait_for_rollout("deployment/web")
    pods = watch(cluster, "{.type} {.object.metadata.name} {.object.metadata.deletionTimestamp}", "pods")
    pods.wait_for_output(r"(ADDED.*\n){6}")

    strategy = {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}}
    template = {"metadata": {"annotations": {"sim.coracle.dev/ready-after": "2s"}}}
    kubectl("patch", "deployment/web", "-p", json.dumps({"spec": {"strategy": strategy, "template": template}}))
    for created in (7, 9):
        pods.wait_for_output(f"(?s)(ADDED.*?){{{created}}}")
        cluster.running["controllers"].kill()
        assert any("annotations" not in pod["metadata"] for pod in live_pods(kubectl)), "the rollout was already over"
        cluster.start("controllers")
    kubectl.wait_for_rollout("deployment/web")
    pods.wait_for_output("(?s)(DELETED.*?){6}")

    live: set[str] = set()
    counts = []
    for kind, name, *deleted_at in map(str.split, pods.output().splitlines()):
        live = live - {name} if deleted_at or kind == "DELETED" else live | {name}
        counts.append(len(live))
    assert (min(counts[6:]), max(counts), counts[-1]) == (6, 8, 6)
    assert pods.output().count("ADDED") == 12


def test_an_idle_cluster_writes_nothing_but_heartbeats(new_cluster: Cluster) -> None:
    periods = ("--node-lease-duration-seconds=1", "--node-status-update-frequency=1s", "--node-monitor-period=1s")
    cluster = new_cluster.up(*periods)
    helm(cluster, "install", "shop", CHART, *WAIT)
    cluster.kubectl("create", "poddisruptionbudget", "web", "--selector=app=web", "--min-available=1")
    cluster.kubectl("create", "quota", "pods", "--hard=pods=20")
    leases = watch(cluster, "{.object.metadata.resourceVersion}", "leases", "--namespace=kube-node-lease")

    def only_heartbeats_lately() -> bool:
        """Any other write would leave a gap in the Leases' revisions. 120 renewals take ten seconds."""
        revisions = [int(each) for each in leases.output().split("\n")[len(NODES) : -1]][-120:]
        return len(revisions) == 120 and revisions[-1] - revisions[0] == 119

    eventually("only heartbeats are written", only_heartbeats_lately)


def test_a_chart_with_a_hook_and_a_webhook_installs_as_the_guide_says(new_cluster: Cluster) -> None:
    cluster = new_cluster.up("--memory")
    kubectl = cluster.kubectl
    chart = ROOT / "tests/e2e/samples/hooked-chart"
    write = ("create", "configmap", "settings", "--dry-run=server")

    def coracle(*arguments: str) -> None:
        run(built("coracle"), *arguments, env=kubectl.env)

    coracle("pod", "rule", "assume-secrets=another")
    helm(cluster, "install", "guard", chart)
    eventually("the pod waits for its Secret", lambda: "guard-tls" in kubectl("get", "events"))
    coracle("pod", "rule", "--selector=app=guard", "assume-secrets=guard-*")
    kubectl.wait_for_rollout("deployment/guard")

    refusal = kubectl.run_failing(*write)
    assert "coracle service admit default/guard" in refusal and "coracle service map default/guard" in refusal
    coracle("service", "admit", "default/guard")
    kubectl(*write)
    helm(cluster, "upgrade", "guard", chart, *WAIT)
    coracle("service", "reset", "default/guard")
    assert "failed calling webhook" in kubectl.run_failing(*write)
    assert "neither mapped" in run_failing(built("coracle"), "service", "reset", "default/guard", env=kubectl.env)
    helm(cluster, "uninstall", "guard", "--wait", TIMEOUT)
    kubectl(*write)
