"""Defaults and validation of the kinds that operators create."""

from harness import container, meta, spec, workload

JOB = {"template": {"spec": {"containers": [container()], "restartPolicy": "Never"}}}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def deployment(k):
    path = k.path("deployments", "apps/v1")
    k.post(path, workload("Deployment", "d"))
    k.patch(
        f"{path}/d",
        {"spec": {"selector": {"matchLabels": {"app": "e"}}, "template": {"metadata": {"labels": {"app": "e"}}}}},
    )
    k.post(path, workload("Deployment", "e", selector={"matchLabels": {"app": "other"}}))
    k.post(path, workload("Deployment", "e", {"restartPolicy": "Never"}))


def stateful_set(k):
    path = k.path("statefulsets", "apps/v1")
    k.post(path, workload("StatefulSet", "s", serviceName="s", volumeClaimTemplates=[meta("data") | {"spec": CLAIM}]))
    k.patch(f"{path}/s", {"spec": {"serviceName": "t"}})


def daemon_set_and_replica_set(k):
    k.post(k.path("daemonsets", "apps/v1"), workload("DaemonSet", "d"))
    k.post(k.path("replicasets", "apps/v1"), workload("ReplicaSet", "r"))


def job_and_cron_job(k):
    k.post(k.path("jobs", "batch/v1"), meta("j") | {"spec": JOB})
    k.patch(k.path("jobs/j", "batch/v1"), {"spec": {"template": {"spec": {"containers": [container(image="x:2")]}}}})
    k.post(
        k.path("cronjobs", "batch/v1"), meta("c") | {"spec": {"schedule": "*/5 * * * *", "jobTemplate": {"spec": JOB}}}
    )
    k.post(k.path("cronjobs", "batch/v1"), meta("d") | {"spec": {"schedule": "often", "jobTemplate": {"spec": JOB}}})


def services(k):
    path = k.path("services")
    service = lambda name, **more: meta(name) | {"spec": {"ports": [{"port": 80}], **more}}
    made = k.post(path, service("a"))
    k.put(
        f"{path}/a",
        service("a", selector={"x": "y"}),
        pick=lambda seen: seen["spec"]["clusterIP"] == made["spec"]["clusterIP"],
    )
    k.post(path, service("b", clusterIP=made["spec"]["clusterIP"]))
    k.post(path, service("headless", clusterIP="None"), pick=spec)
    k.post(path, service("balanced", type="LoadBalancer"), pick=spec)
    k.post(path, service("two", ports=[{"port": 80}, {"port": 81}]))
    k.post(path, service("1digit"))


def storage(k):
    k.post(k.path("persistentvolumeclaims"), meta("c") | {"spec": CLAIM})
    k.patch(k.path("persistentvolumeclaims/c"), {"spec": {"accessModes": ["ReadWriteMany"]}})
    k.post("/apis/storage.k8s.io/v1/storageclasses?dryRun=All", meta(k.id) | {"provisioner": "example.com/x"})


def networking_and_autoscaling(k):
    k.post(
        k.path("networkpolicies", "networking.k8s.io/v1"),
        meta("n") | {"spec": {"podSelector": {}, "egress": [{"ports": [{"port": 53}]}]}},
    )
    route = {"path": "/", "backend": {"service": {"name": "s", "port": {"number": 80}}}}
    for path in (route | {"pathType": "Prefix"}, route):
        k.post(
            k.path("ingresses?dryRun=All", "networking.k8s.io/v1"),
            meta("i") | {"spec": {"rules": [{"http": {"paths": [path]}}]}},
        )
    k.post(
        k.path("horizontalpodautoscalers", "autoscaling/v2"),
        meta("h")
        | {"spec": {"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}}},
    )


def lease(k):
    path = k.path("leases", "coordination.k8s.io/v1")
    made = k.post(path, meta("l") | {"spec": {"holderIdentity": "a", "renewTime": "2026-01-02T03:04:05.123456Z"}})
    k.see("microseconds", made["spec"]["renewTime"].endswith(".123456Z"))
    k.put(f"{path}/l", meta("l") | {"spec": {"holderIdentity": "b"}})


def events_are_one_store_in_two_groups(k):
    k.post(
        k.path("events", "events.k8s.io/v1"),
        meta("e")
        | {
            "eventTime": "2026-01-02T03:04:05.000000Z",
            "reportingController": "example.com/c",
            "reportingInstance": "i",
            "action": "Sync",
            "reason": "Done",
            "note": "hello",
            "type": "Normal",
            "regarding": {"kind": "Pod", "name": "p", "namespace": k.id},
        },
    )
    k.get(k.path("events/e"))


def every_stable_kind_is_served(k):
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
        k.get(
            "/api/v1" if group == "v1" else f"/apis/{group}",
            pick=lambda answer: sorted(
                [r["name"], r["namespaced"]]
                for r in answer["resources"]
                if "/" not in r["name"] and "watch" in r["verbs"]
            ),
        )
