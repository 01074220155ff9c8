"""The other built-in controllers. The cases report on pods themselves, as an agent would."""

import subprocess
import tempfile
import time

from harness import add_node, container, live_pods, meta, name, names, pod, set_phase, template, workload

APPS, BATCH = "apps/v1", "batch/v1"


def _names(k):
    return [name(each) for each in live_pods(k)]


def _in_phase(k, phase):
    return [name(each) for each in live_pods(k) if each["status"]["phase"] == phase]


def _job(**more):
    return meta("j") | {"spec": {"template": template("j", restartPolicy="Never"), **more}}


def stateful_set_starts_in_order(k):
    claim = meta("data") | {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}
    k.make(
        k.path("statefulsets", APPS),
        workload("StatefulSet", "s", replicas=2, serviceName="web", volumeClaimTemplates=[claim]),
    )
    k.wait(lambda: _names(k))
    time.sleep(0.5)
    k.see("before the first is ready", _names(k))
    set_phase(k, "s-0", "Running")
    second = k.wait(lambda: k.read(k.path("pods/s-1")))
    k.see(
        "identity",
        [
            sorted(second["metadata"]["labels"]),
            second["spec"]["hostname"],
            second["spec"]["subdomain"],
            second["spec"]["volumes"][0],
        ],
    )
    k.edit(k.path("statefulsets/s", APPS), {"spec": {"replicas": 1}})
    k.wait(lambda: _names(k) == ["s-0"], "scaled down")
    k.get(k.path("persistentvolumeclaims"), pick=names)


def daemon_set_follows_nodes(k):
    add_node(k, "a")
    add_node(k, "tainted", taints=[{"key": "x", "effect": "NoSchedule"}])
    k.make(k.path("daemonsets", APPS), workload("DaemonSet", "d"))
    add_node(k, "b")
    k.wait(lambda: len(on := sorted(each["spec"]["nodeName"] for each in live_pods(k))) == 2 and on, "nodes")
    k.see(
        "tolerations",
        sorted([t["key"], t["effect"], t.get("tolerationSeconds")] for t in live_pods(k)[0]["spec"]["tolerations"]),
    )
    k.wait(lambda: k.read(k.path("daemonsets/d", APPS))["status"]["currentNumberScheduled"] == 2, "status")


def job_completes(k):
    k.make(k.path("jobs", BATCH), _job(completions=3, parallelism=2))
    for wave in (2, 1):
        for each in k.wait(lambda: len(pending := _in_phase(k, "Pending")) == wave and pending):
            set_phase(k, each, "Succeeded")
    status = k.wait(lambda: "completionTime" in (seen := k.read(k.path("jobs/j", BATCH))["status"]) and seen)
    k.see("status", [status["succeeded"], [[c["type"], c["status"]] for c in status["conditions"]], len(_names(k))])
    k.edit(k.path("jobs/j", BATCH), {"spec": {"ttlSecondsAfterFinished": 0}})
    k.wait(lambda: not k.read(k.path("jobs/j", BATCH)) and not _names(k), "cleaned up")


def job_fails(k):
    k.make(k.path("jobs", BATCH), _job(backoffLimit=0))
    set_phase(k, k.wait(lambda: _names(k)[0]), "Failed")
    k.wait(
        lambda: (
            len(seen := k.read(k.path("jobs/j", BATCH))["status"]["conditions"]) == 2
            and [[c["type"], c["reason"]] for c in seen]
        ),
        "conditions",
    )


def service_tracks_ready_pods(k):
    node = add_node(k, "a")
    k.make(
        k.path("services"),
        meta("s") | {"spec": {"selector": {"app": "x"}, "ports": [{"port": 80, "targetPort": "http"}]}},
    )
    k.make(
        k.path("pods"),
        pod("p", {"app": "x"}, nodeName=node, containers=[container(ports=[{"name": "http", "containerPort": 8080}])]),
    )
    k.edit(k.path("pods/p/status"), {"status": {"podIP": "192.0.2.7", "podIPs": [{"ip": "192.0.2.7"}]}})
    only = lambda: k.read(k.path("endpointslices?labelSelector=kubernetes.io/service-name%3Ds", "discovery.k8s.io/v1"))[
        "items"
    ][0]
    k.wait(lambda: [only()["endpoints"][0], only()["ports"]], "not ready")
    set_phase(k, "p", "Running")
    k.wait(lambda: only()["endpoints"][0]["conditions"]["ready"], "ready")
    k.wait(lambda: k.read(k.path("endpoints/s"))["subsets"][0]["addresses"][0]["ip"], "endpoints")


def disruption_budget_blocks_eviction(k):
    node = add_node(k, "a")
    for each in "ab":
        k.make(k.path("pods"), pod(each, {"app": "x"}, nodeName=node))
        set_phase(k, each, "Running")
    k.make(
        k.path("poddisruptionbudgets", "policy/v1"),
        meta("b") | {"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "x"}}}},
    )
    k.wait(lambda: k.read(k.path("poddisruptionbudgets/b", "policy/v1"))["status"]["disruptionsAllowed"], "allowed")
    for each in "ab":
        k.post(k.path(f"pods/{each}/eviction"), {"apiVersion": "policy/v1", "kind": "Eviction", **meta(each)})


def resource_quota(k):
    k.make(k.path("resourcequotas"), meta("q") | {"spec": {"hard": {"requests.cpu": "1"}}})
    k.wait(
        lambda: k.read(k.path("serviceaccounts/default")) and k.read(k.path("resourcequotas/q"))["status"]["used"],
        "counted",
    )
    time.sleep(0.3)
    for pod_name, requests in (("a", {"cpu": "600m"}), ("b", {"cpu": "600m"}), ("c", None)):
        k.post(k.path("pods"), pod(pod_name, requests=requests), pick=name)


def claim_binds_and_is_protected(k):
    size = {"storage": "1Gi"}
    k.make(
        "/api/v1/persistentvolumes",
        meta(k.id)
        | {
            "spec": {
                "capacity": size,
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": k.id,
                "hostPath": {"path": "/tmp/x"},
            }
        },
    )
    k.wait(lambda: k.read(f"/api/v1/persistentvolumes/{k.id}")["status"]["phase"] == "Available")
    k.make(
        k.path("persistentvolumeclaims"),
        meta("c")
        | {"spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": k.id, "resources": {"requests": size}}},
    )
    k.wait(
        lambda: (
            (seen := k.read(k.path("persistentvolumeclaims/c")))["status"]["phase"] == "Bound"
            and [seen["spec"]["volumeName"], seen["status"]]
        ),
        "bound",
    )
    k.drop(k.path("persistentvolumeclaims/c"))
    k.wait(lambda: not k.read(k.path("persistentvolumeclaims/c")), "an unused claim goes")


def helm_installs_upgrades_and_rolls_back(k):
    with tempfile.TemporaryDirectory(dir="/tmp") as at:
        subprocess.run(["helm", "create", f"{at}/demo"], check=True, capture_output=True)
        helm = lambda *args: k.kubectl(*args, program="helm", keep=r"^(STATUS|REVISION)|uninstalled")
        replicas = lambda: k.get(k.path("deployments/demo", APPS), pick=lambda seen: seen["spec"]["replicas"])
        helm("install", "demo", f"{at}/demo")
        helm("upgrade", "demo", f"{at}/demo", "--set", "replicaCount=2")
        replicas()
        helm("rollback", "demo", "1")
        replicas()
        helm("uninstall", "demo")
        k.wait(lambda: not _names(k), "its pods are gone")
