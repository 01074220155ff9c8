"""The three versions of resource.k8s.io, and the fields behind its feature gates. `.ci/parity` has the flags."""

from harness import TABLE, meta, name, names, nothing, spec

V1, BETA1, BETA2 = (f"resource.k8s.io/{version}" for version in ("v1", "v1beta1", "v1beta2"))
DRIVER = "gpu.example.com"
SHARE = "6f1e2d3c-0000-4000-8000-000000000001"
ONE = {"value": "1"}
TAINT = {"key": "example.com/broken", "effect": "NoSchedule"}
BINDING = {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Lost"]}


def _slice(case, **fields):
    pool = {"name": "pool", "resourceSliceCount": 1}
    nodes = {} if "perDeviceNodeSelection" in fields else {"nodeName": "node"}
    return meta(case.id) | {"spec": {"driver": DRIVER, "pool": pool} | nodes | fields}


def _try_slice(case, version=V1, pick=nothing, **fields):
    case.post(f"/apis/{version}/resourceslices?dryRun=All", _slice(case, **fields), pick=pick)


def _try_device(case, pick=nothing, **fields):
    _try_slice(case, pick=pick, devices=[{"name": "gpu", **fields}])


def _claim(*requests, **devices):
    return meta("c") | {"spec": {"devices": {"requests": list(requests), **devices}}}


def _exactly(**fields):
    return {"name": "gpu", "exactly": {"deviceClassName": "gpus", **fields}}


def _counters(count):
    return {f"c{index}": ONE for index in range(count)}


def a_claim_is_the_same_in_each_version(case):
    selectors = [{"cel": {"expression": "true"}}]
    flat = {"name": "gpu", "deviceClassName": "gpus", "selectors": selectors, "tolerations": [{"key": "a"}]}
    choice = {"name": "any", "firstAvailable": [{"name": "big", "deviceClassName": "gpus"}]}
    case.post(case.path("resourceclaims", BETA1), _claim(flat, choice))
    template = meta("c") | {"spec": {"spec": _claim(_exactly(allocationMode="All"), choice)["spec"]}}
    case.post(case.path("resourceclaimtemplates", BETA2), template)
    for version in (V1, BETA2, BETA1):
        case.get(case.path("resourceclaims/c", version))
        case.get(case.path("resourceclaimtemplates", version))
    case.watch(case.path("resourceclaims", BETA1), "resourceVersion=0", spec)
    case.get(case.path("resourceclaims", BETA1), TABLE, pick=lambda table: table["rows"][0]["cells"][:2])
    case.patch(case.path("resourceclaims/c", BETA1), {"metadata": {"labels": {"a": "b"}}}, pick=name)
    case.patch(case.path("resourceclaims/c", BETA1), _claim(flat))
    case.delete(case.path("resourceclaims/c", BETA1))


def errors_of_v1beta1_have_the_paths_of_v1(case):
    choices = [{"name": "big", "deviceClassName": "gpus"}]
    for request in [
        {},
        {"count": 2},
        {"selectors": []},
        {"deviceClassName": "Bad", "count": -1},
        {"deviceClassName": "gpus", "firstAvailable": choices},
        {"deviceClassName": "gpus", "adminAccess": True},
        {"deviceClassName": "gpus", "exactly": {}},
    ]:
        case.post(case.path("resourceclaims?dryRun=All", BETA1), _claim({"name": "gpu", **request}), pick=spec)
    _try_slice(case, BETA1, devices=[{"name": "gpu", "basic": {"attributes": {"a": {}}}}])
    _try_slice(case, BETA1, nodeName="", allNodes=False)


def a_quota_counts_the_devices_of_v1beta1(case):
    hard = {"gpus.deviceclass.resource.k8s.io/devices": "2"}
    case.must_create(case.path("resourcequotas"), meta("q") | {"spec": {"hard": hard}})
    case.must_patch(case.path("resourcequotas/q/status"), {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}})
    case.wait_for_caches()
    for count in (3, 2):
        request = {"name": "gpu", "deviceClassName": "gpus", "count": count}
        case.post(case.path("resourceclaims", BETA1), _claim(request), pick=name)


def a_slice_is_the_same_in_each_version(case):
    basic = {"attributes": {"model": {"string": "a"}}, "capacity": {"memory": {"value": "1024Mi"}}, "taints": [TAINT]}
    devices = [{"name": "gpu", "basic": basic}, {"name": "bare"}]
    case.leftovers.append(f"/apis/{V1}/resourceslices/{case.id}")
    case.post(f"/apis/{BETA1}/resourceslices", _slice(case, nodeName=case.id, devices=devices))
    for version in (V1, BETA2, BETA1):
        case.get(f"/apis/{version}/resourceslices/{case.id}")
        case.get(f"/apis/{version}/resourceslices?fieldSelector=spec.nodeName={case.id}", pick=names)
    path = f"/apis/{BETA1}/resourceslices/{case.id}"
    stored = case.read(path)
    del stored["spec"]["devices"][1]["basic"]
    case.put(path, stored, pick=lambda seen: seen["metadata"]["generation"])
    case.patch(path, {"spec": {"devices": [{"name": "other"}]}})


def managers_conflict_across_versions(case):
    case.managed_fields = True
    case.leftovers.append(f"/apis/{V1}/resourceslices/{case.id}")
    capacity = {"capacity": {"memory": ONE}}

    def apply(version, manager, device, force=False):
        body = {"apiVersion": version, "kind": "ResourceSlice"} | _slice(case, devices=[{"name": "gpu", **device}])
        case.apply(f"/apis/{version}/resourceslices/{case.id}", manager, body, force)

    apply(BETA1, "old", {"basic": capacity})
    apply(V1, "new", capacity)
    apply(BETA2, "other", {})
    apply(BETA2, "other", {}, force=True)
    apply(BETA1, "old", {"basic": capacity})


def taints(case):
    _try_device(case, pick=spec, taints=[TAINT, TAINT | {"effect": "NoExecute", "value": "yes"}])
    _try_device(case, taints=[{}, {"key": "a b", "value": "-", "effect": "None"}])
    _try_device(case, taints=[TAINT] * 5)
    _try_slice(case, devices=[{"name": f"gpu{index}", "taints": [TAINT]} for index in range(65)])
    for tolerations in ([{"operator": "Exists", "effect": "None"}], [{"key": "a"}] * 17):
        case.post(case.path("resourceclaims?dryRun=All", V1), _claim(_exactly(tolerations=tolerations)), pick=nothing)


def counters(case):
    def attempt(sets, *consumed, devices=1):
        listed = [{"name": f"gpu{index}", "consumesCounters": list(consumed)} for index in range(devices)]
        _try_slice(case, sharedCounters=sets, devices=listed)

    sets = [{"name": "chip", "counters": _counters(20)}]
    uses = {"counterSet": "chip", "counters": _counters(20)}
    attempt(sets, uses)
    attempt(sets, uses | {"counterSet": "absent"})
    attempt(sets, uses | {"counters": {"absent": ONE, "Bad": ONE}})
    attempt(sets, {}, {"counterSet": "Bad", "counters": {}})
    attempt(sets, uses, uses)
    attempt(sets, uses, devices=52)
    attempt(sets * 2)
    attempt([{}, {"name": "Bad", "counters": {"Bad": ONE}}])
    attempt([{"name": "chip", "counters": _counters(33)}], uses | {"counters": _counters(33)})
    attempt([{"name": f"chip{index}", "counters": _counters(1)} for index in range(33)])


def nodes_of_each_device(case):
    term = {"matchExpressions": [{"key": "a", "operator": "Exists"}]}
    for selection in [
        {"nodeName": "node"},
        {"nodeSelector": {"nodeSelectorTerms": [term, term]}},
        {"nodeSelector": {}},
        {},
        {"nodeName": ""},
        {"nodeName": "Bad", "allNodes": True},
        {"allNodes": False},
    ]:
        _try_slice(case, perDeviceNodeSelection=True, devices=[{"name": "gpu", **selection}])
    _try_device(case, allNodes=True)
    _try_slice(case, perDeviceNodeSelection=False)
    _try_slice(case, perDeviceNodeSelection=True, allNodes=True)


def request_policies(case):
    def attempt(policy, shared=True):
        _try_device(
            case, allowMultipleAllocations=shared, capacity={"memory": {"value": "10", "requestPolicy": policy}}
        )

    attempt({}, shared=False)
    attempt({})
    attempt({"validValues": ["1"]})
    attempt({"validRange": {"min": "1"}})
    attempt({"default": "1", "validValues": ["1"], "validRange": {"min": "1"}})
    attempt({"default": "3", "validValues": ["2", "1", "1", "11"]})
    attempt({"default": "1", "validValues": ["100m", "1"]})
    attempt({"default": "0", "validValues": [str(value) for value in range(11)]})
    attempt({"default": "1", "validRange": {}})
    attempt({"default": "4", "validRange": {"min": "2", "max": "8", "step": "2"}})
    attempt({"default": "3", "validRange": {"min": "2", "max": "7", "step": "2"}})
    attempt({"default": "1", "validRange": {"min": "12", "max": "11", "step": "1"}})
    attempt({"default": "9", "validRange": {"min": "1", "max": "8"}})


def shared_devices(case):
    path = case.path("resourceclaims?dryRun=All", V1)
    shared = [{"cel": {"expression": "device.allowMultipleAllocations"}}]
    case.post(path, _claim(_exactly(selectors=shared, capacity={"requests": {"a b": "-1"}})), pick=spec)
    for constraint in ({}, {"distinctAttribute": "numa"}, {"distinctAttribute": "a.io/b", "matchAttribute": "a.io/c"}):
        case.post(path, _claim(_exactly(), constraints=[constraint]), pick=spec)
    case.must_create(case.path("resourceclaims", V1), _claim(_exactly()))
    device = {"driver": DRIVER, "pool": "pool", "device": "gpu"}

    def allocate(results, reported, query="?dryRun=All"):
        allocation = {"devices": {"results": [{"request": "gpu"} | device | each for each in results]}}
        status = {"allocation": allocation if results else None, "devices": [device | each for each in reported]}
        case.patch(
            case.path(f"resourceclaims/c/status{query}", V1), {"status": status}, pick=lambda seen: seen["status"]
        )

    share, other = {"shareID": SHARE}, {"shareID": SHARE[:-1] + "2"}
    allocate([{"shareID": "x"}, {"shareID": SHARE.upper()}], [{"shareID": "x"}])
    allocate([share], [other, {}])
    allocate([share], [share, share])
    allocate([{"bindingConditions": ["a b"]}, {"tolerations": [{"operator": "Bad"}]}], [])
    allocate([share | {"consumedCapacity": {"memory": "1"}}, other | BINDING], [share, other], query="")
    allocate([], [share, other])


def binding_conditions(case):
    _try_device(case, pick=spec, bindsToNode=True, **BINDING)
    _try_device(case, bindingConditions=["a", "a", "a b"])
    _try_device(case, bindingFailureConditions=list("abcde"))
    _try_device(case, bindingConditions=["a"], bindingFailureConditions=["a", "b", "b"])


def extended_resources(case):
    for resource in ("example.com/gpu", "gpu", "", "kubernetes.io/gpu", "requests.example.com/gpu", "a.io/b c"):
        body = meta(case.id) | {"spec": {"extendedResourceName": resource}}
        case.post(f"/apis/{BETA1}/deviceclasses?dryRun=All", body, pick=spec)
