"""Defaults and validation of the kinds that operators create."""

from harness import container, meta, spec, workload

JOB = {"template": {"spec": {"containers": [container()], "restartPolicy": "Never"}}}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def deployment(case):
    path = case.path("deployments", "apps/v1")
    case.post(path, workload("Deployment", "d"))
    case.patch(
        f"{path}/d",
        {"spec": {"selector": {"matchLabels": {"app": "e"}}, "template": {"metadata": {"labels": {"app": "e"}}}}},
    )
    case.post(path, workload("Deployment", "e", selector={"matchLabels": {"app": "other"}}))
    case.post(path, workload("Deployment", "e", {"restartPolicy": "Never"}))


def stateful_set(case):
    path = case.path("statefulsets", "apps/v1")
    case.post(
        path, workload("StatefulSet", "s", serviceName="s", volumeClaimTemplates=[meta("data") | {"spec": CLAIM}])
    )
    case.patch(f"{path}/s", {"spec": {"serviceName": "t"}})


def daemon_set_and_replica_set(case):
    case.post(case.path("daemonsets", "apps/v1"), workload("DaemonSet", "d"))
    case.post(case.path("replicasets", "apps/v1"), workload("ReplicaSet", "r"))


def job_and_cron_job(case):
    case.post(case.path("jobs", "batch/v1"), meta("j") | {"spec": JOB})
    case.patch(
        case.path("jobs/j", "batch/v1"), {"spec": {"template": {"spec": {"containers": [container(image="x:2")]}}}}
    )
    case.post(
        case.path("cronjobs", "batch/v1"),
        meta("c") | {"spec": {"schedule": "*/5 * * * *", "jobTemplate": {"spec": JOB}}},
    )
    case.post(
        case.path("cronjobs", "batch/v1"), meta("d") | {"spec": {"schedule": "often", "jobTemplate": {"spec": JOB}}}
    )


def services(case):
    path = case.path("services")
    service = lambda name, **more: meta(name) | {"spec": {"ports": [{"port": 80}], **more}}
    made = case.post(path, service("a"))
    case.put(
        f"{path}/a",
        service("a", selector={"x": "y"}),
        pick=lambda seen: seen["spec"]["clusterIP"] == made["spec"]["clusterIP"],
    )
    case.post(path, service("b", clusterIP=made["spec"]["clusterIP"]))
    case.post(path, service("headless", clusterIP="None"), pick=spec)
    case.post(path, service("balanced", type="LoadBalancer"), pick=spec)
    case.post(path, service("two", ports=[{"port": 80}, {"port": 81}]))
    case.post(path, service("1digit"))


def storage(case):
    case.post(case.path("persistentvolumeclaims"), meta("c") | {"spec": CLAIM})
    case.patch(case.path("persistentvolumeclaims/c"), {"spec": {"accessModes": ["ReadWriteMany"]}})
    case.post("/apis/storage.k8s.io/v1/storageclasses?dryRun=All", meta(case.id) | {"provisioner": "example.com/x"})


def networking_and_autoscaling(case):
    case.post(
        case.path("networkpolicies", "networking.k8s.io/v1"),
        meta("n") | {"spec": {"podSelector": {}, "egress": [{"ports": [{"port": 53}]}]}},
    )
    route = {"path": "/", "backend": {"service": {"name": "s", "port": {"number": 80}}}}
    for path in (route | {"pathType": "Prefix"}, route):
        case.post(
            case.path("ingresses?dryRun=All", "networking.k8s.io/v1"),
            meta("i") | {"spec": {"rules": [{"http": {"paths": [path]}}]}},
        )
    case.post(
        case.path("horizontalpodautoscalers", "autoscaling/v2"),
        meta("h")
        | {"spec": {"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}}},
    )


def lease(case):
    path = case.path("leases", "coordination.k8s.io/v1")
    made = case.post(path, meta("l") | {"spec": {"holderIdentity": "a", "renewTime": "2026-01-02T03:04:05.123456Z"}})
    case.record("microseconds", made["spec"]["renewTime"].endswith(".123456Z"))
    case.put(f"{path}/l", meta("l") | {"spec": {"holderIdentity": "b"}})


def events_are_one_store_in_two_groups(case):
    case.post(
        case.path("events", "events.k8s.io/v1"),
        meta("e")
        | {
            "eventTime": "2026-01-02T03:04:05.000000Z",
            "reportingController": "example.com/c",
            "reportingInstance": "i",
            "action": "Sync",
            "reason": "Done",
            "note": "hello",
            "type": "Normal",
            "regarding": {"kind": "Pod", "name": "p", "namespace": case.id},
        },
    )
    case.get(case.path("events/e"))


def every_stable_kind_is_served(case):
    for group in (
        "v1",
        "apps/v1",
        "batch/v1",
        "policy/v1",
        "autoscaling/v2",
        "networking.k8s.io/v1",
        "discovery.k8s.io/v1",
        "storage.k8s.io/v1",
        "rbac.authorization.k8s.io/v1",
        "coordination.k8s.io/v1",
        "scheduling.k8s.io/v1",
        "node.k8s.io/v1",
        "admissionregistration.k8s.io/v1",
        "certificates.k8s.io/v1",
        "resource.k8s.io/v1",
    ):
        case.get(
            "/api/v1" if group == "v1" else f"/apis/{group}",
            pick=lambda answer: sorted(
                [r["name"], r["namespaced"]]
                for r in answer["resources"]
                if "/" not in r["name"] and "watch" in r["verbs"]
            ),
        )
