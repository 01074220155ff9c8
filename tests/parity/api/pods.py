"""Pods and nodes: defaults, validation, binding, limits and deletion."""

from harness import STRATEGIC, container, meta, pod, spec


def _resources(seen):
    return [[c["resources"] for c in seen["spec"]["containers"]], seen["status"]["qosClass"]]


def _sized(name, **resources):
    return pod(name, containers=[container(resources=resources)])


def defaults(case):
    case.post(
        case.path("pods"),
        pod(
            "p",
            containers=[
                {
                    "name": "a",
                    "image": "nginx",
                    "ports": [{"containerPort": 80}],
                    "readinessProbe": {"httpGet": {"port": 80}},
                    "env": [{"name": "N", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
                },
                {"name": "b", "image": "registry.example:5000/b:1"},
            ],
            volumes=[{"name": "v"}, {"name": "c", "configMap": {"name": "c"}}],
        ),
    )


def quantities_are_canonical(case):
    for index, (cpu, memory) in enumerate(
        ((1, "1Gi"), (0.5, "1024Mi"), ("1500m", "1.5Gi"), ("2000m", "1000M"), ("0.1", 1e9), ("1e3", "129e6"))
    ):
        case.post(case.path("pods"), _sized(f"p{index}", requests={"cpu": cpu, "memory": memory}), pick=_resources)
    case.post(case.path("pods"), _sized("bad", requests={"memory": "1GB"}))
    case.post(case.path("pods"), _sized("negative", requests={"cpu": "-1"}))


def requests_limits_and_qos(case):
    case.post(case.path("pods"), _sized("guaranteed", limits={"cpu": "1", "memory": "1Gi"}), pick=_resources)
    case.post(case.path("pods"), _sized("burstable", requests={"cpu": "1"}, limits={"cpu": "2"}), pick=_resources)
    case.post(case.path("pods"), _sized("over", requests={"cpu": "2"}, limits={"cpu": "1"}))


def invalid_pods(case):
    affinity = lambda **expression: {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{"matchExpressions": [{"key": "size", **expression}]}]
            }
        }
    }
    for wrong in (
        {"containers": []},
        {"containers": [container(), container()]},
        {"containers": [{"name": "a"}]},
        {"restartPolicy": "Sometimes"},
        {"containers": [container(ports=[{"containerPort": 70000}])]},
        {"containers": [container(volumeMounts=[{"name": "none", "mountPath": "/x"}])]},
        {"tolerations": [{"key": "a", "operator": "Exists", "value": "b"}]},
        {"tolerations": [{"key": "a", "effect": "NoSchedule", "tolerationSeconds": 5}]},
        {"affinity": affinity(operator="In")},
        {"affinity": affinity(operator="Near", values=["a"])},
    ):
        case.post(case.path("pods"), pod("p", **wrong))


def spec_is_mostly_immutable(case):
    case.must_create(case.path("pods"), pod("p"))
    case.patch(case.path("pods/p"), {"spec": {"nodeName": "node02"}})
    case.patch(case.path("pods/p"), {"spec": {"containers": [{"name": "app", "args": ["x"]}]}}, STRATEGIC)
    case.patch(
        case.path("pods/p"),
        {"spec": {"containers": [{"name": "app", "image": "nginx:2"}]}},
        STRATEGIC,
        pick=lambda seen: seen["metadata"]["generation"],
    )


def binding(case):
    bind = lambda name, node: {
        "apiVersion": "v1",
        "kind": "Binding",
        **meta(name),
        "target": {"apiVersion": "v1", "kind": "Node", "name": node},
    }
    case.must_create(case.path("pods"), pod("p"))
    case.post(case.path("pods/p/binding/"), bind("p", "node02"))
    case.get(case.path("pods/p"), pick=lambda seen: [seen["spec"]["nodeName"], seen["status"]])
    case.post(case.path("pods/p/binding"), bind("p", "node03"))
    case.post(case.path("pods/none/binding"), bind("none", "node02"))


def graceful_deletion(case):
    going = lambda seen: [seen["metadata"].get("deletionGracePeriodSeconds"), "deletionTimestamp" in seen["metadata"]]
    case.must_create(case.path("pods"), pod("free"))
    case.delete(case.path("pods/free"), pick=going)
    case.get(case.path("pods/free"))
    case.must_create(case.path("pods"), pod("bound", nodeName="n1"))
    case.delete(case.path("pods/bound"), pick=going)
    case.delete(case.path("pods/bound?gracePeriodSeconds=60"), pick=going)
    case.delete(case.path("pods/bound"), {"gracePeriodSeconds": 0}, pick=going)
    case.get(case.path("pods/bound"))


def eviction(case):
    case.must_create(case.path("pods"), pod("p", nodeName="n1"))
    case.must_patch(case.path("pods/p/status"), {"status": {"phase": "Running"}})
    case.post(case.path("pods/p/eviction"), {"apiVersion": "policy/v1", "kind": "Eviction", **meta("p")})
    case.get(
        case.path("pods/p"),
        pick=lambda seen: [seen["metadata"]["deletionGracePeriodSeconds"], seen["status"]["conditions"]],
    )


def limit_range(case):
    case.post(
        case.path("limitranges"),
        meta("l")
        | {
            "spec": {
                "limits": [
                    {
                        "type": "Container",
                        "default": {"cpu": 1, "memory": "512Mi"},
                        "defaultRequest": {"cpu": 0.5, "memory": "256Mi"},
                        "max": {"cpu": "2"},
                        "min": {"memory": "64Mi"},
                    }
                ]
            }
        },
    )
    case.wait(lambda: case.post(case.path("pods?dryRun=All"), pod("probe"))["spec"]["containers"][0]["resources"])
    case.post(case.path("pods"), pod("plain"), pick=lambda seen: [_resources(seen), seen["metadata"]["annotations"]])
    case.post(case.path("pods"), _sized("own-limit", limits={"memory": "1Gi"}), pick=_resources)
    case.post(case.path("pods"), _sized("too-big", limits={"cpu": "3"}))
    case.post(case.path("pods"), _sized("over-default", requests={"cpu": "1500m"}))


def priority_class(case):
    case.must_create("/apis/scheduling.k8s.io/v1/priorityclasses", meta(case.id) | {"value": 1000})
    case.wait(
        lambda: case.post(case.path("pods?dryRun=All"), pod("probe", priorityClassName=case.id)) and case.code == 201
    )
    case.post(case.path("pods"), pod("p", priorityClassName=case.id), pick=lambda seen: seen["spec"]["priority"])
    case.post(case.path("pods"), pod("q", priorityClassName="none"))


def node_registration(case):
    path = f"/api/v1/nodes/{case.id}"
    case.leftovers.append(path)
    case.post("/api/v1/nodes", meta(case.id) | {"status": {"capacity": {"cpu": "4", "memory": "8Gi", "pods": "110"}}})
    case.patch(path, {"spec": {"podCIDR": "10.1.0.0/24"}}, pick=spec)
    case.patch(path, {"spec": {"podCIDR": "10.2.0.0/24", "podCIDRs": ["10.2.0.0/24"]}})
    case.patch(path, {"spec": {"taints": [{"key": "a", "effect": "Never"}]}})
