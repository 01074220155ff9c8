"""What each route of a built-in kind may write and comes to own, and the fields that are judged as they were sent."""

from harness import STRATEGIC, container, meta, name, names, pod, spec, template

HPA = {"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}}


def _owners(thing):
    entries = thing["metadata"].get("managedFields", [])
    return {f"{each['manager']} {each.get('subresource', '')}": each["fieldsV1"] for each in entries}


def _whole(thing):
    return [thing["metadata"].get("labels"), thing.get("spec"), thing.get("status"), _owners(thing)]


def subresources_of_a_pod(k):
    path = k.path("pods/p")
    k.make(k.path("pods"), pod("p", requests={"cpu": "1"}))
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
    k.apply(f"{path}/resize", "resizer", everything("2", "a"), force=True, pick=_whole)
    k.apply(f"{path}/ephemeralcontainers", "debugger", everything("3", "b"), force=True, pick=_whole)
    k.apply(f"{path}/status", "agent", everything("4", "c"), force=True, pick=_whole)
    k.patch(f"{path}/resize?fieldManager=patcher", everything("5", "d"), STRATEGIC, pick=_whole)
    policy = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    k.patch(f"{path}/resize", {"spec": {"containers": [{"name": "app", "resizePolicy": policy}]}}, STRATEGIC, pick=spec)


def binding_a_pod(k):
    k.make(k.path("pods"), pod("p"))
    k.edit(k.path("pods/p/status"), {"status": {"nominatedNodeName": "n"}})
    binding = meta("p", labels={"a": "b"}, annotations={"c": "d"}) | {"target": {"name": "n"}}
    k.post(k.path("pods/p/binding"), binding)
    k.get(k.path("pods/p"), pick=lambda seen: [*_whole(seen), seen["metadata"]["generation"]])


def a_gated_pod_can_only_be_narrowed(k):
    required = lambda term: {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    k.make(k.path("pods"), pod("p", schedulingGates=[{"name": "g"}], affinity=required({})))
    widened = required({"matchExpressions": [{"key": "a", "operator": "Exists"}]})
    k.patch(k.path("pods/p"), {"spec": {"affinity": widened}}, pick=name)


def a_volume_may_trade_a_beta_label_for_the_stable_one(k):
    def affinity(key):
        term = {"matchExpressions": [{"key": key, "operator": "Exists"}]}
        return {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}

    volume = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1"}, "local": {"path": "/a"}}
    k.make("/api/v1/persistentvolumes", meta(k.id) | {"spec": volume | affinity("beta.kubernetes.io/os")})
    for key in ("kubernetes.io/arch", "kubernetes.io/os", "beta.kubernetes.io/os"):
        k.patch(f"/api/v1/persistentvolumes/{k.id}", {"spec": affinity(key)}, pick=name)


def a_headless_service_gives_up_a_family(k):
    k.make(k.path("services"), meta("s") | {"spec": {"clusterIP": "None"}})
    k.patch(k.path("services/s"), {"spec": {"ipFamilies": ["IPv4"]}}, pick=spec)
    k.patch(k.path("services/s"), {"spec": {"ipFamilyPolicy": "SingleStack"}}, pick=spec)


def empty_is_not_always_absent(k):
    generation = lambda seen: seen["metadata"].get("generation")
    policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", **meta("n"), "spec": {"ingress": []}}
    for _ in range(2):
        k.apply(k.path("networkpolicies/n", "networking.k8s.io/v1"), "m", policy, pick=generation)
    k.patch(k.path("networkpolicies/n", "networking.k8s.io/v1"), {"metadata": {"labels": {}}}, pick=generation)

    classes = "/apis/storage.k8s.io/v1/storageclasses"
    k.make(classes, meta(k.id) | {"provisioner": "example.com/p", "parameters": {}})
    k.patch(f"{classes}/{k.id}", {"parameters": {}}, pick=name)
    k.patch(f"{classes}/{k.id}", {"mountOptions": []}, pick=name)

    for kind in ("configmaps", "secrets"):
        k.make(k.path(kind), meta("c") | {"immutable": True})
        k.patch(k.path(f"{kind}/c"), {"data": {}}, pick=name)

    scaler = meta("h") | {"spec": HPA | {"behavior": {"scaleUp": {"policies": []}}}}
    k.post(k.path("horizontalpodautoscalers", "autoscaling/v2"), scaler)
    k.post(k.path("pods"), pod("p", resources={"claims": []}))
    k.post(k.path("pods"), pod("p", overhead={}))
    k.post(k.path("pods"), pod("p", os={"name": "windows"}, securityContext={"supplementalGroups": []}))
    k.post(k.path("pods"), pod("p", containers=[container(resources={"claims": []})]), pick=name)


def an_autoscaler_in_both_versions(k):
    old, new = (k.path("horizontalpodautoscalers", f"autoscaling/{version}") for version in ("v1", "v2"))
    average = {"type": "AverageValue", "averageValue": "2"}
    metric = {"name": "a<b", "selector": {"matchLabels": {"type": "b", "app": "a"}}}
    described = {"apiVersion": "v1", "kind": "Service", "name": "s"}
    metrics = [
        {"type": "Object", "object": {"describedObject": described, "metric": metric, "target": average}},
        {"type": "External", "external": {"metric": metric, "target": average}},
        {"type": "Pods", "pods": {"metric": metric, "target": average}},
        {"type": "ContainerResource", "containerResource": {"name": "cpu", "container": "c", "target": average}},
    ]
    k.make(new, meta("h") | {"spec": HPA | {"metrics": metrics, "behavior": {}}})
    reading = {"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": 5}}}
    k.edit(
        f"{new}/h/status", {"status": {"currentMetrics": [reading], "conditions": [{"type": "A", "status": "True"}]}}
    )
    k.get(f"{old}/h")
    k.patch(f"{old}/h", {"spec": {"maxReplicas": 4}}, pick=name)
    k.patch(f"{old}/h/status", {"status": {"desiredReplicas": 2}}, pick=name)
    k.get(f"{new}/h", pick=lambda seen: [seen["spec"], seen["status"]])


def field_selectors_that_a_kind_lacks(k):
    for path, field in (
        ("/apis/certificates.k8s.io/v1/certificatesigningrequests", "metadata.namespace"),
        ("/apis/resource.k8s.io/v1/resourceslices", "metadata.namespace"),
        ("/api/v1/persistentvolumes", "metadata.namespace"),
        (k.path("replicasets", "apps/v1"), "status.replicas"),
        (k.path("replicationcontrollers"), "status.replicas"),
        (k.path("events", "events.k8s.io/v1"), "involvedObject.name"),
        (k.path("events", "events.k8s.io/v1"), "source"),
        (k.path("events", "events.k8s.io/v1"), "reason"),
        (k.path("events"), "regarding.name"),
    ):
        k.get(f"{path}?fieldSelector={field}%3Dx", pick=names)


def errors_about_events_name_their_group(k):
    path = k.path("events", "events.k8s.io/v1")
    k.make(k.path("events"), meta("e") | {"involvedObject": {"namespace": k.id}})
    k.get(f"{path}/none")
    k.put(f"{path}/e", meta("e", resourceVersion="1"))
    k.patch(f"{path}/e", {"note": "other"})
    k.patch(f"{path}/e", {"metadata": {"labels": {"a": "b"}}})
    k.delete(f"{path}/e")


def a_claim_loses_the_status_of_a_released_device(k):
    path = k.path("resourceclaims", "resource.k8s.io/v1")
    k.make(path, meta("c") | {"spec": {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "c"}}]}}})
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
        k.patch(f"{path}/c/status", {"status": status}, pick=lambda seen: seen["status"])


def empty_resources_of_a_whole_pod(k):
    k.post(k.path("pods"), pod("p", requests={"cpu": "1"}, resources={}), pick=lambda seen: seen["status"]["qosClass"])


def a_job_inherits_the_labels_of_its_template(k):
    job = {"spec": {"template": template("j", restartPolicy="Never")}}
    seen = lambda made: [sorted(made["metadata"]["labels"]), _owners(made)["parity "].get("f:metadata")]
    k.post(k.path("jobs", "batch/v1"), meta("a") | job, pick=seen)
    k.post(k.path("jobs", "batch/v1"), meta("b", labels={"app": "j"}) | job, pick=seen)
