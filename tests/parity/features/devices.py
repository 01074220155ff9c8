"""The device features that are on by default from 1.36.

Kubernetes 1.34.3 needs the gates in `.ci/parity`, in SCHEDULER_FLAGS too, and
--runtime-config=resource.k8s.io/v1alpha3=true.
"""

import time

from harness import add_node, container, meta, pod

GROUP = "resource.k8s.io/v1"
CLASSES = f"/apis/{GROUP}/deviceclasses"
SLICES = f"/apis/{GROUP}/resourceslices"
AT_ONCE = {"gracePeriodSeconds": 0}


def _driver(case):
    return f"{case.id}.example.com"


def _set_up(case, devices, class_spec=None, **slice_spec):
    """Adds a node, a class, and a slice that is local to the node unless `slice_spec` says otherwise."""
    selectors = [{"cel": {"expression": f"device.driver == '{_driver(case)}'"}}]
    case.must_create(CLASSES, meta(case.id) | {"spec": {"selectors": selectors, **(class_spec or {})}})
    pool = {"name": "pool", "generation": 1, "resourceSliceCount": 1}
    where = {} if {"allNodes", "perDeviceNodeSelection"} & slice_spec.keys() else {"nodeName": f"{case.id}-a"}
    spec = {"driver": _driver(case), "pool": pool, "devices": devices, **where, **slice_spec}
    case.must_create(SLICES, meta(case.id) | {"spec": spec})
    return add_node(case, "a")


def _request(case, name="r", **more):
    return {"name": name, "exactly": {"deviceClassName": case.id, **more}}


def _claim_path(case, name):
    return case.path(f"resourceclaims/{name}", GROUP)


def _add_user(case, name, *requests, pod_spec=None, **more):
    """Adds a claim, and a pod of the same name that uses it."""
    claim = meta(name) | {"spec": {"devices": {"requests": list(requests), **more}}}
    case.must_create(case.path("resourceclaims", GROUP), claim)
    claims = [{"name": "c", "resourceClaimName": name}]
    case.must_create(case.path("pods"), pod(name, resourceClaims=claims, **(pod_spec or {})))


def _pod(case, name):
    return case.read(case.path(f"pods/{name}"))


def _outcome(case, name):
    """The pod's node, or why it has none."""
    seen = _pod(case, name)
    return seen["spec"].get("nodeName") or {key: seen["status"]["conditions"][0][key] for key in ("reason", "message")}


def _allocation(case, name):
    return case.read(_claim_path(case, name))["status"].get("allocation")


def _allocate(case, name, *requests, keep=True, **more):
    """Records what a new pod with one such claim gets. A pod that waits is deleted."""
    _add_user(case, name, *requests, **more)
    outcome = case.wait(lambda: _outcome(case, name))
    case.record(name, {"pod": outcome, "allocation": _allocation(case, name)})
    if not keep or not isinstance(outcome, str):
        _release(case, name)


def _release(case, name):
    case.delete_unrecorded(case.path(f"pods/{name}"), AT_ONCE)
    case.wait(lambda: not _allocation(case, name))
    case.wait_for_caches(0.3)


def a_tainted_device_needs_a_toleration(case):
    taints = [{"key": "example.com/hot", "value": "very", "effect": "NoSchedule"}]
    _set_up(case, [{"name": "hot", "taints": taints}])
    for name, toleration in {
        "other-value": {"key": "example.com/hot", "value": "slightly"},
        "other-effect": {"operator": "Exists", "effect": "NoExecute"},
        "equal": {"key": "example.com/hot", "value": "very", "effect": "NoSchedule"},
        "any": {"operator": "Exists"},
    }.items():
        _allocate(case, name, _request(case, tolerations=[toleration]), keep=False)
    _allocate(case, "all", _request(case, allocationMode="All"))


def a_no_execute_taint_evicts_the_pod_of_its_device(case):
    effects = {"other": "NoSchedule", "evicted": "NoExecute"}
    _set_up(case, [{"name": name} for name in effects])
    for name in effects:
        _allocate(case, name, _request(case))
    devices = [{"name": name, "taints": [{"key": "broken", "effect": effect}]} for name, effect in effects.items()]
    case.must_patch(f"{SLICES}/{case.id}", {"spec": {"devices": devices}})
    case.wait(lambda: _pod(case, "evicted")["metadata"]["deletionTimestamp"])
    for name in effects:
        seen = _pod(case, name)
        reasons = [each["reason"] for each in seen["status"]["conditions"] if each["type"] == "DisruptionTarget"]
        case.record(name, {"is deleted": "deletionTimestamp" in seen["metadata"], "disruption": reasons})


def partitions_share_the_counters_of_their_device(case):
    def part(name, memory):
        counters = [{"counterSet": "gpu", "counters": {"memory": {"value": memory}}}]
        return {"name": name, "consumesCounters": counters, "attributes": {"size": {"string": memory}}}

    def of_size(memory, **more):
        expression = f"device.attributes['{_driver(case)}'].size == '{memory}'"
        return _request(case, selectors=[{"cel": {"expression": expression}}], **more)

    counters = [{"name": "gpu", "counters": {"memory": {"value": "8Gi"}}}]
    _set_up(case, [part("whole", "8Gi"), part("left", "4Gi"), part("right", "4Gi")], sharedCounters=counters)
    _allocate(case, "two", _request(case, count=2), keep=False)
    _allocate(case, "three", _request(case, count=3))
    _allocate(case, "half", of_size("4Gi"))
    _allocate(case, "whole-beside-half", of_size("8Gi"))
    _release(case, "half")
    _allocate(case, "whole", of_size("8Gi"))
    _allocate(case, "half-beside-whole", of_size("4Gi"))


def each_device_can_name_its_nodes(case):
    in_rack = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["1"]}]}]}
    devices = [
        {"name": "local", "nodeName": f"{case.id}-b"},
        {"name": "rack", "nodeSelector": in_rack},
        {"name": "anywhere", "allNodes": True},
    ]
    on_a = {"nodeSelector": {"kubernetes.io/hostname": _set_up(case, devices, perDeviceNodeSelection=True)}}
    add_node(case, "b", labels={"rack": "1"})
    _allocate(case, "two-on-a", _request(case, count=2), pod_spec=on_a)
    _allocate(case, "one-on-a", _request(case), pod_spec=on_a)
    on_b = {"nodeSelector": {"rack": "1"}}
    _allocate(case, "first-on-b", _request(case), pod_spec=on_b)
    _allocate(case, "second-on-b", _request(case), pod_spec=on_b)


def claims_share_the_capacity_of_a_device(case):
    in_steps = {"default": "1Gi", "validRange": {"min": "1Gi", "max": "6Gi", "step": "1Gi"}}
    capacity = {
        "memory": {"value": "8Gi", "requestPolicy": in_steps},
        "lanes": {"value": "16", "requestPolicy": {"default": "1", "validValues": ["1", "4", "8"]}},
    }
    _set_up(case, [{"name": "shared", "allowMultipleAllocations": True, "capacity": capacity}])

    def asking(name="r", **requests):
        return _request(case, name, capacity={"requests": requests})

    _allocate(case, "defaults", _request(case))
    _allocate(case, "rounded", asking(memory="1500Mi", lanes="2"))
    _allocate(case, "above-the-range", asking(memory="7Gi"))
    _allocate(case, "above-the-values", asking(lanes="9"))
    _allocate(case, "unknown-capacity", asking(cores="1"))
    _allocate(case, "too-much-together", asking("a", memory="3Gi"), asking("b", memory="3Gi"))
    _allocate(case, "the-rest", asking("a", memory="3Gi"), asking("b", memory="2Gi"))
    _add_user(case, "late", _request(case))
    case.wait(lambda: _outcome(case, "late"), "when it is full")
    _release(case, "rounded")
    case.wait(lambda: _pod(case, "late")["spec"]["nodeName"], "when a share is free")


def a_capacity_request_without_a_policy(case):
    devices = [
        # Kubernetes 1.34.3 also checks each request against the first device, so that one must be large enough.
        {"name": "large", "capacity": {"memory": {"value": "4Gi"}}},
        {"name": "small", "capacity": {"memory": {"value": "1Gi"}}},
        {"name": "shared", "capacity": {"memory": {"value": "4Gi"}}, "allowMultipleAllocations": True},
    ]
    _set_up(case, devices)
    asking = _request(case, capacity={"requests": {"memory": "2Gi"}})
    _allocate(case, "selects-the-exclusive-device", asking)
    _allocate(case, "takes-a-part", asking)
    _allocate(case, "takes-the-small-one", _request(case))
    _allocate(case, "would-take-all", _request(case))


def _report(case, name, device, condition):
    entry = {"type": condition, "status": "True", "reason": "Test", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    status = {"driver": _driver(case), "pool": "pool", "device": device, "conditions": [entry | {"message": ""}]}
    case.must_patch(_claim_path(case, name) + "/status", {"status": {"devices": [status]}})


def a_pod_waits_for_the_binding_conditions_of_its_device(case):
    conditions = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Lost"]}
    _set_up(case, [{"name": "fabric", "bindsToNode": True, **conditions}], allNodes=True)
    _add_user(case, "user", _request(case))
    case.wait(lambda: _allocation(case, "user"), "the allocation")
    time.sleep(0.3)  # Nothing shows that the scheduler has decided not to bind.
    seen = _pod(case, "user")
    case.record("waiting", [seen["spec"].get("nodeName"), seen["status"].get("nominatedNodeName")])
    _report(case, "user", "fabric", "Lost")

    def is_allocated_again():
        status = case.read(_claim_path(case, "user"))["status"]
        return "devices" not in status and "allocation" in status

    case.wait(is_allocated_again, "after a failure")
    case.record("still waiting", _pod(case, "user")["spec"].get("nodeName"))
    _report(case, "user", "fabric", "Attached")
    case.wait(lambda: _pod(case, "user")["spec"]["nodeName"], "bound")


def _asking(name, resource, *counts, **spec):
    containers = [container(f"c{n}", resources={"limits": {resource: str(count)}}) for n, count in enumerate(counts)]
    return pod(name, containers=containers, **spec)


def _record_extended_claim(case, name):
    case.wait(lambda: _outcome(case, name), name)
    status = _pod(case, name)["status"].get("extendedResourceClaimStatus")
    if not status:
        return case.record("claim", None)
    claim = case.read(_claim_path(case, status["resourceClaimName"]))
    metadata = claim["metadata"]
    kept = {key: metadata[key] for key in ("generateName", "annotations", "finalizers", "ownerReferences")}
    return case.record("claim", [status["requestMappings"], kept, claim["spec"], claim["status"]])


def a_device_class_provides_an_extended_resource(case):
    resource = f"{_driver(case)}/gpu"
    _set_up(case, [{"name": f"d{n}"} for n in range(4)], {"extendedResourceName": resource})
    for each in [_asking("named", resource, 1, 2), _asking("late", resource, 2)]:
        case.must_create(case.path("pods"), each)
        _record_extended_claim(case, each["metadata"]["name"])
    case.delete_unrecorded(case.path("pods/named"), AT_ONCE)
    case.wait(lambda: _pod(case, "late")["spec"]["nodeName"], "after the first pod is gone")
    case.wait(lambda: len(case.read(case.path("resourceclaims", GROUP))["items"]) == 1, "its claim is deleted")

    add_node(case, "plugin", labels={"plugin": "yes"}, **{resource: "1"})
    case.must_create(case.path("pods"), _asking("from-the-node", resource, 1, nodeSelector={"plugin": "yes"}))
    _record_extended_claim(case, "from-the-node")
