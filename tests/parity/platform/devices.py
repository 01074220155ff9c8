"""Dynamic resource allocation: claims from templates, the scheduler's choice of devices, and quotas on them."""

from harness import STRATEGIC, add_node, meta, name, names, nothing, pod, set_phase

GROUP = "resource.k8s.io/v1"
CLASSES = f"/apis/{GROUP}/deviceclasses"
SLICES = f"/apis/{GROUP}/resourceslices"
AT_ONCE = {"gracePeriodSeconds": 0}


def _driver(case):
    return f"{case.id}.example.com"


def _selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def _add_class(case, suffix="", **more):
    selectors = _selectors(f"device.driver == '{_driver(case)}'")
    case.must_create(CLASSES, meta(case.id + suffix) | {"spec": {"selectors": selectors, **more}})


def _device(device_name, **attributes):
    kinds = {bool: "bool", int: "int", str: "string"}
    return {"name": device_name, "attributes": {key: {kinds[type(value)]: value} for key, value in attributes.items()}}


def _add_slice(case, suffix, devices, pool="pool", generation=1, count=1, **where):
    devices = [_device(each) if isinstance(each, str) else each for each in devices]
    in_pool = {"name": pool, "generation": generation, "resourceSliceCount": count}
    spec = {"driver": _driver(case), "pool": in_pool, "devices": devices, **where}
    case.must_create(SLICES, meta(f"{case.id}-{suffix}") | {"spec": spec})


def _set_up(case, *devices):
    """One node with these devices, and a class that selects them."""
    _add_class(case)
    _add_slice(case, "a", devices, nodeName=f"{case.id}-a")
    return add_node(case, "a")


def _allow_admin_access(case):
    labels = {"resource.kubernetes.io/admin-access": "true"}
    case.must_patch(f"/api/v1/namespaces/{case.id}", {"metadata": {"labels": labels}})


def _choice(case, choice_name, *expressions, **more):
    return {"name": choice_name, "deviceClassName": case.id, "selectors": _selectors(*expressions), **more}


def _request(case, request_name="r", *expressions, **more):
    exactly = _choice(case, request_name, *expressions, **more)
    return {"name": exactly.pop("name"), "exactly": exactly}


def _claim(claim_name, *requests, **more):
    return meta(claim_name) | {"spec": {"devices": {"requests": list(requests), **more}}}


def _claim_path(case, claim_name):
    return case.path(f"resourceclaims/{claim_name}", GROUP)


def _add_claim(case, claim_name, *requests, **more):
    case.must_create(case.path("resourceclaims", GROUP), _claim(claim_name, *requests, **more))


def _add_pod(case, pod_name, *claims, **spec):
    claims = [{"name": each, "resourceClaimName": each} for each in claims]
    return case.must_create(case.path("pods"), pod(pod_name, resourceClaims=claims, **spec))


def _outcome(case, pod_name):
    """The pod's node, or why it has none."""
    seen = case.read(case.path(f"pods/{pod_name}"))
    keys = ("reason", "message")
    return seen["spec"].get("nodeName") or {key: seen["status"]["conditions"][0][key] for key in keys}


def _node_of(case, pod_name):
    return case.read(case.path(f"pods/{pod_name}"))["spec"].get("nodeName")


def _state(case, claim_name):
    claim = case.read(_claim_path(case, claim_name))
    return {"finalizers": claim["metadata"].get("finalizers"), "status": claim["status"]}


def _consumers(case, claim_name):
    return sorted(each["name"] for each in _state(case, claim_name)["status"].get("reservedFor", []))


def _allocate(case, label, *requests, keep=False, **more):
    """Records what a new pod with one such claim gets. Unless `keep` is set, the devices are then given back."""
    _add_claim(case, label, *requests, **more)
    _add_pod(case, label, label)
    outcome = case.wait(lambda: _outcome(case, label))
    case.record(label, {"pod": outcome, "allocation": _state(case, label)["status"].get("allocation")})
    if not keep:
        _release(case, label)


def _release(case, label):
    case.delete_unrecorded(case.path(f"pods/{label}"), AT_ONCE)
    case.wait(lambda: not _state(case, label)["status"])
    case.wait_for_caches(0.2)


def _hold(case, claim_name, node, device, **status):
    """Allocates a device to a claim, as a scheduler would."""
    results = [{"request": "r", "driver": _driver(case), "pool": "pool", "device": device}]
    on_node = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": on_node}
    case.must_patch(f"{_claim_path(case, claim_name)}/status", {"status": {"allocation": allocation, **status}})
    case.wait_for_caches(0.2)


def _add_template(case, template_name="t", **metadata):
    spec = {"metadata": metadata, "spec": {"devices": {"requests": [_request(case)]}}}
    case.must_create(case.path("resourceclaimtemplates", GROUP), meta(template_name) | {"spec": spec})


def _add_pod_with_template(case, pod_name, entry="gpu", **spec):
    claims = [{"name": entry, "resourceClaimTemplateName": "t"}]
    case.must_create(case.path("pods"), pod(pod_name, resourceClaims=claims, **spec))


def _generated_name(case, pod_name):
    return case.read(case.path(f"pods/{pod_name}"))["status"]["resourceClaimStatuses"][0]["resourceClaimName"]


def claim_from_a_template_lives_as_long_as_its_pod_runs(case):
    _set_up(case, "d0")
    _add_template(case, labels={"a": "b"}, annotations={"c": "d"})
    _add_pod_with_template(case, "first")
    case.wait(lambda: _node_of(case, "first"), "node")
    claim = case.read(_claim_path(case, _generated_name(case, "first")))
    del claim["metadata"]["name"]
    case.record("claim", claim)
    _add_pod_with_template(case, "second")
    case.wait(lambda: _outcome(case, "second"), "while the device is taken")
    set_phase(case, "first", "Succeeded")
    case.wait(lambda: _node_of(case, "second"), "once the first pod has ended")
    listed = lambda: names(case.read(case.path("resourceclaims", GROUP)))  # noqa: E731
    case.wait(lambda: listed() == [_generated_name(case, "second")], "only the second claim is left")
    case.delete_unrecorded(case.path("pods/second"), AT_ONCE)
    case.wait(lambda: not listed(), "no claim is left")


def pod_waits_for_its_template(case):
    add_node(case, "a")
    long_name = "p" * 60
    _add_pod_with_template(case, long_name, "e" * 20)
    events = case.path("events?fieldSelector=reason%3DFailedResourceClaimCreation")
    event = case.wait(lambda: case.read(events)["items"][0])
    case.record("event", [event["type"], event["source"], event["involvedObject"]["kind"]])
    case.record("conditions", case.read(case.path(f"pods/{long_name}"))["status"].get("conditions"))
    _add_template(case)
    first = case.wait(lambda: _generated_name(case, long_name))
    case.record("prefix", case.read(_claim_path(case, first))["metadata"]["generateName"])
    case.wait(lambda: _outcome(case, long_name), "without the class")
    case.delete_unrecorded(_claim_path(case, first))
    case.must_patch(case.path(f"pods/{long_name}"), {"metadata": {"labels": {"changed": "yes"}}})
    _add_pod_with_template(case, "later")
    later = case.wait(lambda: _generated_name(case, "later"))
    case.wait_for_caches()
    case.record("a lost claim is not replaced", names(case.read(case.path("resourceclaims", GROUP))) == [later])


def shared_claim_is_allocated_until_its_last_pod_is_gone(case):
    _set_up(case, "d0", "d1")
    add_node(case, "b")
    for each in ("one", "two", "three"):
        _add_pod(case, each, "shared")
    _add_claim(case, "shared", _request(case))
    case.record("nodes", [case.wait(lambda each=each: _node_of(case, each)) for each in ("one", "two", "three")])
    case.wait_for_caches()
    case.record("consumers", _consumers(case, "shared"))
    case.delete_unrecorded(case.path("pods/one"), AT_ONCE)
    case.delete_unrecorded(case.path("pods/two"), AT_ONCE)
    case.wait(lambda: _consumers(case, "shared") == ["three"])
    case.record("with one pod", _state(case, "shared"))
    case.delete(_claim_path(case, "shared"), pick=lambda seen: "deletionTimestamp" in seen["metadata"])
    case.delete_unrecorded(case.path("pods/three"), AT_ONCE)
    case.wait(lambda: case.read(_claim_path(case, "shared")) is None, "gone with its last pod")


def pod_waits_for_its_class_and_its_devices(case):
    node = add_node(case, "a")
    _allocate(case, "p", _request(case), keep=True)
    _add_class(case)
    case.wait(lambda: "cannot allocate" in (seen := _outcome(case, "p"))["message"] and seen, "without devices")
    _add_slice(case, "a", ["d0"], nodeName=node)
    case.wait(lambda: _node_of(case, "p"), "with devices")
    case.delete_unrecorded(case.path("pods/p"), AT_ONCE)
    case.wait(lambda: not (seen := _state(case, "p"))["finalizers"] and seen, "afterwards")


def selectors_read_attributes_and_capacity(case):
    _allow_admin_access(case)
    small = _device("small", model="a", cores=2, fast=False) | {"capacity": {"memory": {"value": "1Gi"}}}
    large = _device("large", model="b", cores=8, fast=True) | {"capacity": {"memory": {"value": "80Gi"}}}
    small["attributes"]["firmware"] = {"version": "1.9.0"}
    large["attributes"] |= {"firmware": {"version": "1.10.0-rc.1"}, "other.io/numa": {"int": 1}}
    _set_up(case, small, large)
    expressions = [
        "A.model == 'a'",
        "A.cores > 4 && A['fast']",
        "A.fast",
        "A.firmware.isGreaterThan(semver('1.9.5'))",
        "A.firmware == semver('1.9.0') && A.firmware.minor() == 9",
        "C.memory.compareTo(quantity('2Gi')) >= 0",
        "C.memory == quantity('1024Mi')",
        "C.memory.isInteger() && C.memory.asInteger() == 1073741824",
        "has(device.attributes['other.io'].numa)",
        "'other.io' in device.attributes",
        "device.attributes['other.io'].?numa.orValue(0) == 0",
        "device.attributes[?'other.io'].hasValue()",
        "size(device.capacity['none.io']) == 0 && size(device.attributes) == 1",
        "A.exists(key, key == 'cores') && A.all(key, key != 'numa')",
        "cel.bind(a, A, a.cores == 8 && a.model.startsWith('b'))",
        "cel.bind(a, A.missing, true)",
        "A.model == 1",
        "A.firmware == '1.9.0'",
        "A.missing == 1",
        "A.cores",
    ]
    for number, text in enumerate(expressions):
        expression = text.replace("A.", "device.attributes[D].").replace("C.", "device.capacity[D].")
        expression = expression.replace("A[", "device.attributes[D][").replace(" A,", " device.attributes[D],")
        expression = expression.replace("[D]", f"['{_driver(case)}']")
        label = f"p{number}"
        _add_claim(case, label, _request(case, "r", expression, allocationMode="All", adminAccess=True))
        _add_pod(case, label, label)
        outcome = case.wait(lambda label=label: _outcome(case, label))
        results = _state(case, label)["status"].get("allocation", {}).get("devices", {}).get("results", [])
        case.record(text, [each["device"] for each in results] or outcome)


def selectors_are_type_checked(case):
    for expression in [
        "device.capacity['a.io'].memory == 1",
        "device.capacity['a.io'].memory",
        "device.capacity['a.io'].memory.isLessThan(quantity('1'))",
        "device.attributes['a.io'].x",
        "device.attributes['a.io'].x.y",
        "device.attributes['a.io'].x.isLessThan(semver('1.0.0'))",
        "cel.bind(x, device.driver, x == 1)",
        "cel.bind(x, 1, cel.bind(y, x + 1, y > x))",
        "cel.bind(x.y, 1, true)",
        "device.name == 'a'",
        "dyn(true)",
        "device.attributes['a.io']['x']",
        "device.attributes['a.io'].x.y == 1",
        "device.attributes['a.io'].x[0] == 1",
        "device.attributes['a.io'].x.all(y, y == 1)",
        "device.attributes['a.io'].?x.orValue(false)",
        "device.driver == '' ? true : device.attributes['a.io'].x",
        "device.driver == '' ? device.attributes['a.io'].x : true",
        "cel.bind(a, device.attributes['a.io'], a.x)",
        "device.attributes['a.io'].x in ['a', 'b']",
        "device.attributes['a.io'].x == device.attributes['a.io'].y",
        "device.attributes['a.io'].x.matches('^a.*b$')",
        "device.attributes['a.io'].x.lowerAscii().contains('a')",
        "device.attributes['a.io'].namespace.contains('a')",
        "device.attributes['a.io'].x.split('.')[0] == 'a'",
        "device.attributes.other.x.contains('a')",
        "device.attributes['a.io'].?x.orValue('').contains('a')",
        "cel.bind(a, device.attributes['a.io'], a.x.contains('a'))",
        "semver(device.attributes['a.io'].x).major() == 1",
        "device.capacity['a.io'].x == device.capacity['a.io'].y",
        "device.attributes.all(a, device.attributes[a].all(b, b.matches('a')))",
        "device.attributes.all(a, device.attributes.all(b, device.attributes.all(c, a != c)))",
        "device.attributes.all(a, device.attributes.all(b, device.attributes.all(c, a.matches(c))))",
    ]:
        with case.unrecorded():
            case.post(f"{CLASSES}?dryRun=All", meta(case.id) | {"spec": {"selectors": _selectors(expression)}})
        case.record(expression, case.code)


def counts_and_all(case):
    _set_up(case, "d0", "d1", "d2")
    _allocate(case, "two", _request(case, count=2))
    _allocate(case, "four", _request(case, count=4))
    _allocate(case, "too-many", _request(case, count=33))
    _allocate(case, "all", _request(case, allocationMode="All"))
    _allocate(case, "all-of-none", _request(case, "r", "false", allocationMode="All"))
    _allocate(case, "no-requests")
    _allocate(case, "one", _request(case), keep=True)
    _allocate(case, "all-while-one-is-taken", _request(case, allocationMode="All"))
    _add_claim(case, "x", _request(case))
    _add_claim(case, "y", _request(case))
    _add_pod(case, "both", "x", "y")
    case.wait(lambda: _node_of(case, "both"))
    case.record("two claims", [_state(case, each) for each in "xy"])


def constraints_make_devices_match(case):
    numa = f"{_driver(case)}/numa"
    attribute = f"device.attributes['{_driver(case)}']"
    devices = [_device("g0", kind="gpu", numa=0), _device("g1", kind="gpu", numa=1), _device("g2", kind="gpu")]
    _set_up(case, *devices, _device("n0", kind="nic", numa="0"), _device("n1", kind="nic", **{numa: 1}))
    gpu = _request(case, "gpu", f"{attribute}.kind == 'gpu'")
    nic = _request(case, "nic", f"{attribute}.kind == 'nic'")
    same = [{"matchAttribute": numa}]
    _allocate(case, "pair", gpu, nic, constraints=same)
    _allocate(case, "two", _request(case, count=2), constraints=same)
    _allocate(case, "three", _request(case, count=3), constraints=same)
    _allocate(case, "some", gpu, nic, _request(case), constraints=[same[0] | {"requests": ["gpu", "nic"]}])
    _allocate(case, "all", _request(case, allocationMode="All"), constraints=same)
    _allocate(case, "backtracks", _request(case), _request(case, "s", f"{attribute}.kind == 'gpu'", count=3))


def first_available_and_configuration(case):
    def opaque(text, **more):
        return {"opaque": {"driver": _driver(case), "parameters": {"from": text}}, **more}

    _add_class(case, "-tuned", config=[opaque("class one"), opaque("class two")])
    _set_up(case, "d0", "d1", "d2")
    tuned = {"deviceClassName": f"{case.id}-tuned"}
    choices = [_choice(case, "many", count=4), _choice(case, "few", **tuned), _choice(case, "any")]
    config = [
        opaque("everything"),
        opaque("unused", requests=["f/many"]),
        opaque("chosen", requests=["f/few"]),
        opaque("both", requests=["f", "r"]),
    ]
    _allocate(case, "first", {"name": "f", "firstAvailable": choices}, _request(case, **tuned), config=config)
    _allocate(
        case, "exact", _request(case, **tuned), _request(case, "s", **tuned), config=[opaque("r", requests=["r"])]
    )
    choices = [_choice(case, "all", allocationMode="All"), _choice(case, "two", count=2)]
    _allocate(case, "leaves-room", {"name": "f", "firstAvailable": choices}, _request(case))
    choices = [_choice(case, "any"), _choice(case, "unknown", deviceClassName="missing")]
    _allocate(case, "unknown-class", {"name": "f", "firstAvailable": choices})


def admin_access_shares_devices(case):
    _allow_admin_access(case)
    _set_up(case, "d0")
    _allocate(case, "admin", _request(case, adminAccess=True), keep=True)
    _allocate(case, "user", _request(case), keep=True)
    _allocate(case, "second-admin", _request(case, adminAccess=True))
    _allocate(case, "twice", _request(case, adminAccess=True, count=2))
    _allocate(case, "second-user", _request(case, adminAccess=False))


def allocation_names_the_nodes_that_reach_its_devices(case):
    def within(key, value):
        return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]}

    def named(*wanted):
        selector = f"device.attributes['{_driver(case)}'].reach == '{{}}'"
        return [_request(case, f"r{at}", selector.format(each)) for at, each in enumerate(wanted)]

    _add_class(case)
    for reach, where in {
        "any": {"allNodes": True},
        "rack": {"nodeSelector": within("rack", "1")},
        "row": {"nodeSelector": within("row", "2")},
        "nowhere": {"nodeSelector": within("rack", "9")},
        "local": {"nodeName": f"{case.id}-a"},
    }.items():
        _add_slice(case, reach, [_device(each, reach=reach) for each in ("d0", "d1")], pool=reach, **where)
    add_node(case, "a", labels={"rack": "1", "row": "2"})
    _allocate(case, "any", *named("any"))
    _allocate(case, "selectors", *named("rack", "any", "row", "rack"))
    _allocate(case, "local", *named("rack", "local"))
    _allocate(case, "nowhere", *named("nowhere"))


def only_the_newest_generation_of_a_pool_counts(case):
    node = _set_up(case, "old")
    _add_slice(case, "b", ["new"], generation=2, count=2, nodeName=node)
    case.wait_for_caches(0.2)
    _allocate(case, "incomplete", _request(case))
    _allocate(case, "all-of-incomplete", _request(case, allocationMode="All"))
    _add_slice(case, "c", ["new"], generation=2, count=2, nodeName=node)
    case.wait_for_caches(0.2)
    _allocate(case, "duplicate", _request(case))
    _add_slice(case, "d", ["newest"], generation=3, nodeName=node)
    _add_slice(case, "e", ["moved"], generation=4, nodeName="elsewhere")
    case.wait_for_caches(0.2)
    _allocate(case, "moved", _request(case))


def unused_allocation_on_the_wrong_node_is_given_up(case):
    _set_up(case, "d0", "d1")
    _add_claim(case, "free", _request(case))
    _hold(case, "free", "elsewhere", "far")
    _add_pod(case, "p", "free")
    case.wait(lambda: _node_of(case, "p"), "node")
    case.record("allocated again", _state(case, "free"))
    _add_claim(case, "busy", _request(case))
    _hold(case, "busy", "elsewhere", "far", reservedFor=[{"resource": "widgets", "name": "w", "uid": "1"}])
    _add_pod(case, "q", "busy")
    case.wait(lambda: _outcome(case, "q"), "a claim that is in use")
    case.record("kept", _state(case, "busy"))


def claim_is_reserved_for_a_pod_that_names_its_node(case):
    node = _set_up(case, "d0")
    _add_claim(case, "c", _request(case))
    _hold(case, "c", node, "d0")
    _add_pod(case, "p", "c", nodeName=node)
    case.wait(lambda: _consumers(case, "c"), "consumers")
    case.delete_unrecorded(case.path("pods/p"), AT_ONCE)
    case.wait(lambda: not _consumers(case, "c"))
    case.record("an allocation without the finalizer stays", _state(case, "c"))
    foreign = {"apiGroup": "example.com", "resource": "widgets", "name": "w", "uid": "1"}
    gone = {"resource": "pods", "name": "gone", "uid": "2"}
    case.must_patch(f"{_claim_path(case, 'c')}/status", {"status": {"reservedFor": [foreign, gone]}}, STRATEGIC)
    _add_claim(case, "d", _request(case))
    _hold(case, "d", node, "d1", reservedFor=[gone])
    case.wait(lambda: not _consumers(case, "d"), "a missing pod is dropped")
    case.record("but not beside a consumer of another kind", _consumers(case, "c"))


def devices_are_not_preempted(case):
    _set_up(case, "d0")
    case.must_create("/apis/scheduling.k8s.io/v1/priorityclasses", meta(case.id) | {"value": 100})
    _allocate(case, "low", _request(case), keep=True)
    _add_claim(case, "high", _request(case))
    _add_pod(case, "high", "high", priorityClassName=case.id)
    case.wait(lambda: _outcome(case, "high"), "outcome")
    case.record("pods", [name(each) for each in case.read(case.path("pods"))["items"]])


def quota_counts_claims_and_the_devices_of_each_class(case):
    devices = f"{case.id}.deviceclass.resource.k8s.io/devices"
    hard = {
        devices: "6",
        "other.deviceclass.resource.k8s.io/devices": "40",
        "count/resourceclaims.resource.k8s.io": "3",
    }
    case.must_create(case.path("resourcequotas"), meta("q") | {"spec": {"hard": hard}})
    used = lambda: case.read(case.path("resourcequotas/q"))["status"]["used"]  # noqa: E731
    case.wait(lambda: len(used()) == 3 and used(), "at first")
    case.wait_for_caches(0.5)
    other = {"deviceClassName": "other"}
    choices = [_choice(case, "a", count=1), _choice(case, "b", count=3), _choice(case, "c", count=2, **other)]
    for claim in [
        _claim("sum", _request(case), _request(case, "s", count=2)),
        _claim("over", _request(case, count=4)),
        _claim("worst", {"name": "f", "firstAvailable": choices}),
        _claim("all", _request(case, allocationMode="All", **other)),
        _claim("fourth", _request(case, **other)),
    ]:
        case.post(case.path("resourceclaims", GROUP), claim, pick=nothing)
        case.record("used", used())
    case.delete_unrecorded(_claim_path(case, "sum"))
    case.wait(lambda: used()[devices] == "3" and used(), "after a deletion")
