"""The other built-in controllers. The cases report on pods themselves, as an agent would."""

import subprocess
import tempfile
import time

from harness import add_node, container, live_pods, meta, name, names, pod, set_phase, template, workload

APPS, BATCH = "apps/v1", "batch/v1"


def _names(case):
    return [name(each) for each in live_pods(case)]


def _in_phase(case, phase):
    return [name(each) for each in live_pods(case) if each["status"]["phase"] == phase]


def _job(**more):
    return meta("j") | {"spec": {"template": template("j", restartPolicy="Never"), **more}}


def stateful_set_starts_in_order(case):
    claim = meta("data") | {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}
    case.must_create(
        case.path("statefulsets", APPS),
        workload("StatefulSet", "s", replicas=2, serviceName="web", volumeClaimTemplates=[claim]),
    )
    case.wait(lambda: _names(case))
    time.sleep(0.5)
    case.record("before the first is ready", _names(case))
    set_phase(case, "s-0", "Running")
    second = case.wait(lambda: case.read(case.path("pods/s-1")))
    case.record(
        "identity",
        [
            sorted(second["metadata"]["labels"]),
            second["spec"]["hostname"],
            second["spec"]["subdomain"],
            second["spec"]["volumes"][0],
        ],
    )
    case.must_patch(case.path("statefulsets/s", APPS), {"spec": {"replicas": 1}})
    case.wait(lambda: _names(case) == ["s-0"], "scaled down")
    case.get(case.path("persistentvolumeclaims"), pick=names)


def daemon_set_follows_nodes(case):
    add_node(case, "a")
    add_node(case, "tainted", taints=[{"key": "x", "effect": "NoSchedule"}])
    case.must_create(case.path("daemonsets", APPS), workload("DaemonSet", "d"))
    add_node(case, "b")
    case.wait(lambda: len(on := sorted(each["spec"]["nodeName"] for each in live_pods(case))) == 2 and on, "nodes")
    case.record(
        "tolerations",
        sorted([t["key"], t["effect"], t.get("tolerationSeconds")] for t in live_pods(case)[0]["spec"]["tolerations"]),
    )
    case.wait(lambda: case.read(case.path("daemonsets/d", APPS))["status"]["currentNumberScheduled"] == 2, "status")


def job_completes(case):
    case.must_create(case.path("jobs", BATCH), _job(completions=3, parallelism=2))
    for wave in (2, 1):
        for each in case.wait(lambda: len(pending := _in_phase(case, "Pending")) == wave and pending):
            set_phase(case, each, "Succeeded")
    status = case.wait(lambda: "completionTime" in (seen := case.read(case.path("jobs/j", BATCH))["status"]) and seen)
    case.record(
        "status", [status["succeeded"], [[c["type"], c["status"]] for c in status["conditions"]], len(_names(case))]
    )
    case.must_patch(case.path("jobs/j", BATCH), {"spec": {"ttlSecondsAfterFinished": 0}})
    case.wait(lambda: not case.read(case.path("jobs/j", BATCH)) and not _names(case), "cleaned up")


def job_fails(case):
    case.must_create(case.path("jobs", BATCH), _job(backoffLimit=0))
    set_phase(case, case.wait(lambda: _names(case)[0]), "Failed")
    case.wait(
        lambda: (
            len(seen := case.read(case.path("jobs/j", BATCH))["status"]["conditions"]) == 2
            and [[c["type"], c["reason"]] for c in seen]
        ),
        "conditions",
    )


def service_tracks_ready_pods(case):
    node = add_node(case, "a")
    case.must_create(
        case.path("services"),
        meta("s") | {"spec": {"selector": {"app": "x"}, "ports": [{"port": 80, "targetPort": "http"}]}},
    )
    case.must_create(
        case.path("pods"),
        pod("p", {"app": "x"}, nodeName=node, containers=[container(ports=[{"name": "http", "containerPort": 8080}])]),
    )
    case.must_patch(case.path("pods/p/status"), {"status": {"podIP": "192.0.2.7", "podIPs": [{"ip": "192.0.2.7"}]}})
    only = lambda: case.read(
        case.path("endpointslices?labelSelector=kubernetes.io/service-name%3Ds", "discovery.k8s.io/v1")
    )["items"][0]
    case.wait(lambda: [only()["endpoints"][0], only()["ports"]], "not ready")
    set_phase(case, "p", "Running")
    case.wait(lambda: only()["endpoints"][0]["conditions"]["ready"], "ready")
    case.wait(lambda: case.read(case.path("endpoints/s"))["subsets"][0]["addresses"][0]["ip"], "endpoints")


def disruption_budget_blocks_eviction(case):
    node = add_node(case, "a")
    for each in "ab":
        case.must_create(case.path("pods"), pod(each, {"app": "x"}, nodeName=node))
        set_phase(case, each, "Running")
    case.must_create(
        case.path("poddisruptionbudgets", "policy/v1"),
        meta("b") | {"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "x"}}}},
    )
    case.wait(
        lambda: case.read(case.path("poddisruptionbudgets/b", "policy/v1"))["status"]["disruptionsAllowed"], "allowed"
    )
    for each in "ab":
        case.post(case.path(f"pods/{each}/eviction"), {"apiVersion": "policy/v1", "kind": "Eviction", **meta(each)})


def resource_quota(case):
    case.must_create(case.path("resourcequotas"), meta("q") | {"spec": {"hard": {"requests.cpu": "1"}}})
    case.wait(
        lambda: (
            case.read(case.path("serviceaccounts/default"))
            and case.read(case.path("resourcequotas/q"))["status"]["used"]
        ),
        "counted",
    )
    time.sleep(0.3)
    for pod_name, requests in (("a", {"cpu": "600m"}), ("b", {"cpu": "600m"}), ("c", None)):
        case.post(case.path("pods"), pod(pod_name, requests=requests), pick=name)


def claim_binds_and_is_protected(case):
    size = {"storage": "1Gi"}
    case.must_create(
        "/api/v1/persistentvolumes",
        meta(case.id)
        | {
            "spec": {
                "capacity": size,
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": case.id,
                "hostPath": {"path": "/tmp/x"},
            }
        },
    )
    case.wait(lambda: case.read(f"/api/v1/persistentvolumes/{case.id}")["status"]["phase"] == "Available")
    case.must_create(
        case.path("persistentvolumeclaims"),
        meta("c")
        | {"spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": case.id, "resources": {"requests": size}}},
    )
    case.wait(
        lambda: (
            (seen := case.read(case.path("persistentvolumeclaims/c")))["status"]["phase"] == "Bound"
            and [seen["spec"]["volumeName"], seen["status"]]
        ),
        "bound",
    )
    case.delete_unrecorded(case.path("persistentvolumeclaims/c"))
    case.wait(lambda: not case.read(case.path("persistentvolumeclaims/c")), "an unused claim goes")


def helm_installs_upgrades_and_rolls_back(case):
    with tempfile.TemporaryDirectory(dir="/tmp") as at:
        subprocess.run(["helm", "create", f"{at}/demo"], check=True, capture_output=True)
        helm = lambda *args: case.kubectl(*args, program="helm", keep=r"^(STATUS|REVISION)|uninstalled")
        replicas = lambda: case.get(case.path("deployments/demo", APPS), pick=lambda seen: seen["spec"]["replicas"])
        helm("install", "demo", f"{at}/demo")
        helm("upgrade", "demo", f"{at}/demo", "--set", "replicaCount=2")
        replicas()
        helm("rollback", "demo", "1")
        replicas()
        helm("uninstall", "demo")
        case.wait(lambda: not _names(case), "its pods are gone")
