"""Which fields each route of a built-in kind may write and then owns, and which are validated as they were sent."""

from harness import STRATEGIC, container, meta, name, names, pod, spec, template

HPA = {"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}}


def _owners(obj):
    entries = obj["metadata"].get("managedFields", [])
    return {f"{each['manager']} {each.get('subresource', '')}": each["fieldsV1"] for each in entries}


def _whole(obj):
    return [obj["metadata"].get("labels"), obj.get("spec"), obj.get("status"), _owners(obj)]


def subresources_of_a_pod(case):
    path = case.path("pods/p")
    case.must_create(case.path("pods"), pod("p", requests={"cpu": "1"}))
    everything = lambda cpu, debugger: {
        "apiVersion": "v1",
        "kind": "Pod",
        **meta("p", labels={cpu: "yes"}),
        "spec": {
            "containers": [container(image=f"v{cpu}", resources={"requests": {"cpu": cpu}})],
            "ephemeralContainers": [container(debugger)],
        },
        "status": {"message": cpu},
    }
    case.apply(f"{path}/resize", "resizer", everything("2", "a"), force=True, pick=_whole)
    case.apply(f"{path}/ephemeralcontainers", "debugger", everything("3", "b"), force=True, pick=_whole)
    case.apply(f"{path}/status", "agent", everything("4", "c"), force=True, pick=_whole)
    case.patch(f"{path}/resize?fieldManager=patcher", everything("5", "d"), STRATEGIC, pick=_whole)
    policy = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    case.patch(
        f"{path}/resize", {"spec": {"containers": [{"name": "app", "resizePolicy": policy}]}}, STRATEGIC, pick=spec
    )


def binding_a_pod(case):
    case.must_create(case.path("pods"), pod("p"))
    case.must_patch(case.path("pods/p/status"), {"status": {"nominatedNodeName": "n"}})
    binding = meta("p", labels={"a": "b"}, annotations={"c": "d"}) | {"target": {"name": "n"}}
    case.post(case.path("pods/p/binding"), binding)
    case.get(case.path("pods/p"), pick=lambda seen: [*_whole(seen), seen["metadata"]["generation"]])


def a_gated_pod_can_only_be_narrowed(case):
    required = lambda term: {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    case.must_create(case.path("pods"), pod("p", schedulingGates=[{"name": "g"}], affinity=required({})))
    widened = required({"matchExpressions": [{"key": "a", "operator": "Exists"}]})
    case.patch(case.path("pods/p"), {"spec": {"affinity": widened}}, pick=name)


def a_volume_may_trade_a_beta_label_for_the_stable_one(case):
    def affinity(key):
        term = {"matchExpressions": [{"key": key, "operator": "Exists"}]}
        return {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}

    volume = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1"}, "local": {"path": "/a"}}
    case.must_create("/api/v1/persistentvolumes", meta(case.id) | {"spec": volume | affinity("beta.kubernetes.io/os")})
    for key in ("kubernetes.io/arch", "kubernetes.io/os", "beta.kubernetes.io/os"):
        case.patch(f"/api/v1/persistentvolumes/{case.id}", {"spec": affinity(key)}, pick=name)


def a_headless_service_gives_up_a_family(case):
    case.must_create(case.path("services"), meta("s") | {"spec": {"clusterIP": "None"}})
    case.patch(case.path("services/s"), {"spec": {"ipFamilies": ["IPv4"]}}, pick=spec)
    case.patch(case.path("services/s"), {"spec": {"ipFamilyPolicy": "SingleStack"}}, pick=spec)


def empty_is_not_always_absent(case):
    generation = lambda seen: seen["metadata"].get("generation")
    policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", **meta("n"), "spec": {"ingress": []}}
    for _ in range(2):
        case.apply(case.path("networkpolicies/n", "networking.k8s.io/v1"), "m", policy, pick=generation)
    case.patch(case.path("networkpolicies/n", "networking.k8s.io/v1"), {"metadata": {"labels": {}}}, pick=generation)

    classes = "/apis/storage.k8s.io/v1/storageclasses"
    case.must_create(classes, meta(case.id) | {"provisioner": "example.com/p", "parameters": {}})
    case.patch(f"{classes}/{case.id}", {"parameters": {}}, pick=name)
    case.patch(f"{classes}/{case.id}", {"mountOptions": []}, pick=name)

    for kind in ("configmaps", "secrets"):
        case.must_create(case.path(kind), meta("c") | {"immutable": True})
        case.patch(case.path(f"{kind}/c"), {"data": {}}, pick=name)

    scaler = meta("h") | {"spec": HPA | {"behavior": {"scaleUp": {"policies": []}}}}
    case.post(case.path("horizontalpodautoscalers", "autoscaling/v2"), scaler)
    case.post(case.path("pods"), pod("p", resources={"claims": []}))
    case.post(case.path("pods"), pod("p", overhead={}))
    case.post(case.path("pods"), pod("p", os={"name": "windows"}, securityContext={"supplementalGroups": []}))
    case.post(case.path("pods"), pod("p", containers=[container(resources={"claims": []})]), pick=name)


def an_autoscaler_in_both_versions(case):
    old, new = (case.path("horizontalpodautoscalers", f"autoscaling/{version}") for version in ("v1", "v2"))
    average = {"type": "AverageValue", "averageValue": "2"}
    metric = {"name": "a<b", "selector": {"matchLabels": {"type": "b", "app": "a"}}}
    described = {"apiVersion": "v1", "kind": "Service", "name": "s"}
    metrics = [
        {"type": "Object", "object": {"describedObject": described, "metric": metric, "target": average}},
        {"type": "External", "external": {"metric": metric, "target": average}},
        {"type": "Pods", "pods": {"metric": metric, "target": average}},
        {"type": "ContainerResource", "containerResource": {"name": "cpu", "container": "c", "target": average}},
    ]
    case.must_create(new, meta("h") | {"spec": HPA | {"metrics": metrics, "behavior": {}}})
    reading = {"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": 5}}}
    case.must_patch(
        f"{new}/h/status", {"status": {"currentMetrics": [reading], "conditions": [{"type": "A", "status": "True"}]}}
    )
    case.get(f"{old}/h")
    case.patch(f"{old}/h", {"spec": {"maxReplicas": 4}}, pick=name)
    case.patch(f"{old}/h/status", {"status": {"desiredReplicas": 2}}, pick=name)
    case.get(f"{new}/h", pick=lambda seen: [seen["spec"], seen["status"]])


def field_selectors_that_a_kind_lacks(case):
    for path, field in (
        ("/apis/certificates.k8s.io/v1/certificatesigningrequests", "metadata.namespace"),
        ("/apis/resource.k8s.io/v1/resourceslices", "metadata.namespace"),
        ("/api/v1/persistentvolumes", "metadata.namespace"),
        (case.path("replicasets", "apps/v1"), "status.replicas"),
        (case.path("replicationcontrollers"), "status.replicas"),
        (case.path("events", "events.k8s.io/v1"), "involvedObject.name"),
        (case.path("events", "events.k8s.io/v1"), "source"),
        (case.path("events", "events.k8s.io/v1"), "reason"),
        (case.path("events"), "regarding.name"),
    ):
        case.get(f"{path}?fieldSelector={field}%3Dx", pick=names)


def errors_about_events_name_their_group(case):
    path = case.path("events", "events.k8s.io/v1")
    case.must_create(case.path("events"), meta("e") | {"involvedObject": {"namespace": case.id}})
    case.get(f"{path}/none")
    case.put(f"{path}/e", meta("e", resourceVersion="1"))
    case.patch(f"{path}/e", {"note": "other"})
    case.patch(f"{path}/e", {"metadata": {"labels": {"a": "b"}}})
    case.delete(f"{path}/e")


def a_claim_loses_the_status_of_a_released_device(case):
    path = case.path("resourceclaims", "resource.k8s.io/v1")
    case.must_create(
        path, meta("c") | {"spec": {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "c"}}]}}}
    )
    device = {"driver": "example.com", "pool": "p", "device": "d"}
    allocation = {"devices": {"results": [device | {"request": "r"}]}}
    network = {
        "ips": [f"192.0.2.{n % 16}/24" for n in range(17)],
        "interfaceName": "x" * 257,
        "hardwareAddress": "x" * 129,
    }
    for status in (
        {"allocation": allocation, "devices": [device | {"networkData": network}, device]},
        {"allocation": allocation, "devices": [device | {"networkData": {"ips": ["2001:DB8::1/64"]}}]},
        {"allocation": allocation, "devices": [device]},
        {"allocation": None},
    ):
        case.patch(f"{path}/c/status", {"status": status}, pick=lambda seen: seen["status"])


def empty_resources_of_a_whole_pod(case):
    case.post(
        case.path("pods"), pod("p", requests={"cpu": "1"}, resources={}), pick=lambda seen: seen["status"]["qosClass"]
    )


def a_job_inherits_the_labels_of_its_template(case):
    job = {"spec": {"template": template("j", restartPolicy="Never")}}
    seen = lambda made: [sorted(made["metadata"]["labels"]), _owners(made)["parity "].get("f:metadata")]
    case.post(case.path("jobs", "batch/v1"), meta("a") | job, pick=seen)
    case.post(case.path("jobs", "batch/v1"), meta("b", labels={"app": "j"}) | job, pick=seen)
