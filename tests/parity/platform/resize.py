"""In-place resize of pods, as the scheduler, quotas and limit ranges see it."""

from harness import STRATEGIC, add_node, container, meta, nothing, place, pod


def _resources(request, limit=None):
    return {"requests": {"cpu": request}} | ({"limits": {"cpu": limit}} if limit else {})


def _report(case, pod_name, resources, allocated=None, pending=None, of="containerStatuses", name="app"):
    """Reports what a running container holds, as its node would."""
    held = {"name": name, "image": "nginx:1.27", "imageID": "", "ready": True, "restartCount": 0}
    held |= {"state": {"running": {}}, "resources": resources}
    held |= {"allocatedResources": {"cpu": allocated} if allocated else resources["requests"]}
    conditions = [{"type": "PodResizePending", "status": "True", "reason": pending}] if pending else []
    status = {"phase": "Running", of: [held], "conditions": conditions}
    case.must_patch(case.path(f"pods/{pod_name}/status"), {"status": status})
    case.wait_for_caches(0.3)


def _resize(case, pod_name, resources, of="containers", name="app"):
    change = {"spec": {of: [{"name": name, "resources": resources}]}}
    case.patch(case.path(f"pods/{pod_name}/resize"), change, STRATEGIC, pick=nothing)
    case.wait_for_caches(0.3)


def _wait_for_node(case, pod_name, label):
    case.wait(lambda: case.read(case.path(f"pods/{pod_name}"))["spec"]["nodeName"], label)


def deferred_growth_counts_and_infeasible_growth_does_not(case):
    node = add_node(case, "a", cpu="4")
    case.must_create(case.path("pods"), pod("big", requests={"cpu": "1"}, nodeName=node))
    _report(case, "big", _resources("1"))
    _resize(case, "big", _resources("3"))
    _report(case, "big", _resources("1"), pending="Deferred")
    place(case, pod("next", requests={"cpu": "2"}))
    _report(case, "big", _resources("1"), pending="Infeasible")
    _wait_for_node(case, "next", "placed once the resize is infeasible")


def allocated_resources_and_sidecars_count(case):
    node = add_node(case, "a", cpu="4")
    sidecar = container("side", restartPolicy="Always", resources=_resources("3"))
    case.must_create(case.path("pods"), pod("big", nodeName=node, initContainers=[sidecar]))
    _resize(case, "big", _resources("1"), "initContainers", "side")
    _report(case, "big", _resources("1"), allocated="3", of="initContainerStatuses", name="side")
    place(case, pod("next", requests={"cpu": "2"}))
    _report(case, "big", _resources("1"), of="initContainerStatuses", name="side")
    _wait_for_node(case, "next", "placed once the sidecar has shrunk")


def pending_pod_is_placed_once_it_is_small_enough(case):
    add_node(case, "a", cpu="4")
    place(case, pod("p", requests={"cpu": "5"}))
    _resize(case, "p", _resources("4"))
    _wait_for_node(case, "p", "placed")


def quota_counts_the_larger_of_spec_and_status(case):
    def used():
        return case.read(case.path("resourcequotas/q"))["status"]["used"]

    node = add_node(case, "a")
    hard = {"requests.cpu": "4", "limits.cpu": "8"}
    case.must_create(case.path("resourcequotas"), meta("q") | {"spec": {"hard": hard}})
    case.wait(used)
    case.wait_for_caches(0.5)
    case.must_create(case.path("pods"), pod("p", nodeName=node, containers=[container(resources=_resources("3", "6"))]))
    _report(case, "p", _resources("3", "6"))
    _resize(case, "p", _resources("5", "6"))
    _resize(case, "p", _resources("3", "9"))
    _resize(case, "p", _resources("1", "2"))
    case.record("while it still holds more", used())
    other = pod("other", containers=[container(resources=_resources("2", "2"))])
    case.post(case.path("pods?dryRun=All"), other, pick=nothing)
    _resize(case, "p", _resources("2", "4"))
    case.record("after growing within what it holds", used())
    _report(case, "p", _resources("2", "4"))
    case.wait(lambda: used()["requests.cpu"] == "2" and used(), "once it is resized")
    _resize(case, "p", _resources("4", "8"))
    case.record("after growing", used())
    _report(case, "p", _resources("2", "4"), pending="Infeasible")
    _resize(case, "p", _resources("4", "9"))


def limit_range_bounds_a_resize(case):
    add_node(case, "a")
    case.must_create(case.path("pods"), pod("older", requests={"cpu": "1"}))
    limits = [
        {"type": "Container", "min": {"cpu": "500m"}, "max": {"cpu": "3"}, "maxLimitRequestRatio": {"cpu": "3"}},
        {"type": "Pod", "max": {"cpu": "2500m"}},
    ]
    case.must_create(case.path("limitranges"), meta("l") | {"spec": {"limits": limits}})
    case.wait_for_caches(0.5)
    case.must_create(case.path("pods"), pod("p", containers=[container(resources=_resources("1", "2"))]))
    for request, limit in [("400m", "1"), ("2", "4"), ("500m", "2"), ("2", "3"), ("2", "2500m")]:
        _resize(case, "p", _resources(request, limit))
    _resize(case, "older", _resources("2"))


def limit_range_fills_in_defaults_on_a_resize(case):
    add_node(case, "a")
    case.must_create(case.path("pods"), pod("p", requests={"cpu": "1"}))
    limits = [{"type": "Container", "default": {"cpu": "3"}, "defaultRequest": {"memory": "1Mi"}}]
    case.must_create(case.path("limitranges"), meta("l") | {"spec": {"limits": limits}})
    case.wait_for_caches(0.5)
    _resize(case, "p", _resources("2"))
    seen = case.read(case.path("pods/p"))
    case.record("pod", [seen["spec"]["containers"][0]["resources"], seen["metadata"].get("annotations")])
