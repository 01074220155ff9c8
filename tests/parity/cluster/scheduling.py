"""Where pods land, on nodes that have no agent."""

from harness import add_node, container, meta, place, pod, set_phase

ZONE = "topology.kubernetes.io/zone"
REQUIRED, PREFERRED = (
    "requiredDuringSchedulingIgnoredDuringExecution",
    "preferredDuringSchedulingIgnoredDuringExecution",
)


def _term(*expressions):
    return {
        "matchExpressions": [
            {"key": key, "operator": operator, "values": list(values)} for key, operator, *values in expressions
        ]
    }


def _needs(*terms, preferred=()):
    return {
        "nodeAffinity": {
            REQUIRED: {"nodeSelectorTerms": list(terms)},
            PREFERRED: [{"weight": weight, "preference": term} for weight, term in preferred],
        }
    }


def _beside(kind, app, topology):
    return {kind: {REQUIRED: [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology}]}}


def _lands(case, pod_name):
    case.wait(lambda: case.read(case.path(f"pods/{pod_name}"))["spec"]["nodeName"], f"later placement of {pod_name}")


def node_selector_and_events(case):
    add_node(case, "a")
    later = add_node(case, "b")
    place(case, pod("p", nodeSelector={"size": "large"}))
    case.must_patch(f"/api/v1/nodes/{later}", {"metadata": {"labels": {"size": "large"}}})
    _lands(case, "p")
    for reason in ("FailedScheduling", "Scheduled"):
        found = case.wait(lambda: case.read(case.path(f"events?fieldSelector=reason%3D{reason}"))["items"][0])
        case.record(reason, {"type": found["type"], "by": found["reportingComponent"], "message": found["message"]})


def node_affinity_operators(case):
    add_node(case, "large", {"size": "Large", "cores": "64"})
    add_node(case, "small", {"size": "Small", "cores": "8"})
    bare = add_node(case, "bare")
    for pod_name, terms in {
        "in": [_term(("size", "In", "Large", "Medium"))],
        "not-in": [_term(("size", "NotIn", "Large", "Small"))],
        "and": [_term(("size", "Exists"), ("size", "NotIn", "Large"))],
        "or": [_term(("size", "In", "Huge")), _term(("size", "DoesNotExist"))],
        "gt": [_term(("cores", "Gt", "9"))],
        "lt": [_term(("cores", "Lt", "9"))],
        "field": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [bare]}]}],
        "empty-term": [{}],
    }.items():
        place(case, pod(pod_name, affinity=_needs(*terms)))


def preference_chooses_among_the_required(case):
    add_node(case, "a", {"zone": "1"})
    add_node(case, "b", {"zone": "2", "disk": "ssd"})
    add_node(case, "c", {"zone": "3", "disk": "ssd", "gpu": "yes"})
    wishes = [(10, _term(("disk", "Exists"))), (100, _term(("gpu", "Exists")))]
    place(case, pod("p", affinity=_needs(_term(("zone", "In", "1", "2")), preferred=wishes)))
    place(case, pod("q", affinity=_needs(_term(("zone", "In", "1")), preferred=wishes)))


def taints_and_tolerations(case):
    add_node(case, "hard", {"is": "hard"}, [{"key": "app", "value": "blue", "effect": "NoSchedule"}])
    add_node(case, "soft", {"is": "soft"}, [{"key": "app", "value": "blue", "effect": "PreferNoSchedule"}])
    add_node(case, "open")
    place(case, pod("plain"))
    place(case, pod("soft", nodeSelector={"is": "soft"}))
    for pod_name, toleration in {
        "right": {"key": "app", "value": "blue"},
        "any": {"operator": "Exists"},
        "wrong-value": {"key": "app", "value": "red"},
        "wrong-effect": {"key": "app", "operator": "Exists", "effect": "NoExecute"},
    }.items():
        place(case, pod(pod_name, nodeSelector={"is": "hard"}, tolerations=[toleration]))


def capacity_is_never_exceeded(case):
    add_node(case, "a", cpu="2")
    place(case, pod("first", requests={"cpu": "1500m"}))
    place(case, pod("fills", requests={"cpu": 0.5}))
    place(case, pod("waits", requests={"cpu": "1m"}))
    place(case, pod("asks-nothing"))
    place(case, pod("memory", requests={"memory": "9Gi"}))
    set_phase(case, "first", "Succeeded")
    _lands(case, "waits")


def init_containers_and_sidecars_count(case):
    add_node(case, "a", cpu="2")
    asks = lambda cpu, **more: container("init", resources={"requests": {"cpu": cpu}}, **more)
    place(case, pod("big-init", requests={"cpu": "1"}, initContainers=[asks("3")]))
    place(case, pod("sidecar", requests={"cpu": "1500m"}, initContainers=[asks("1", restartPolicy="Always")]))
    place(case, pod("init", requests={"cpu": "1500m"}, initContainers=[asks("1")]))


def pod_count_ports_and_extended_resources(case):
    add_node(case, "a", pods="3", **{"example.com/gpu": "1"})
    for each in "12":
        place(case, pod(f"port{each}", containers=[container(ports=[{"containerPort": 80, "hostPort": 80}])]))
        place(case, pod(f"gpu{each}", containers=[container(resources={"limits": {"example.com/gpu": "1"}})]))
    for each in "12":
        place(case, pod(f"plain{each}"))


def pod_affinity_by_zone(case):
    first = add_node(case, "a1", {ZONE: "a"})
    add_node(case, "a2", {ZONE: "a"})
    add_node(case, "b1", {ZONE: "b"})
    place(case, pod("db", {"app": "db"}, nodeSelector={"kubernetes.io/hostname": first}))
    place(
        case,
        pod(
            "near",
            affinity=_beside("podAffinity", "db", ZONE) | _beside("podAntiAffinity", "db", "kubernetes.io/hostname"),
        ),
    )
    place(case, pod("far", affinity=_beside("podAntiAffinity", "db", ZONE)))
    place(case, pod("lonely", affinity=_beside("podAffinity", "none", ZONE)))
    place(
        case,
        pod(
            "first-of-its-group",
            {"app": "self"},
            nodeSelector={ZONE: "b"},
            affinity=_beside("podAffinity", "self", ZONE),
        ),
    )


def anti_affinity_is_symmetric(case):
    add_node(case, "a")
    place(case, pod("shy", affinity=_beside("podAntiAffinity", "loud", "kubernetes.io/hostname")))
    place(case, pod("loud", {"app": "loud"}))


def topology_spread(case):
    add_node(case, "a", {ZONE: "a"})
    add_node(case, "b", {ZONE: "b"}, pods="1")
    spread = [
        {
            "maxSkew": 1,
            "topologyKey": ZONE,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "x"}},
        }
    ]
    place(case, pod("p0", {"app": "x"}, nodeSelector={ZONE: "a"}))
    for index in "123":
        place(case, pod(f"p{index}", {"app": "x"}, topologySpreadConstraints=spread))


def emptier_node_wins(case):
    busy = add_node(case, "busy")
    add_node(case, "idle")
    place(case, pod("load", requests={"cpu": "3", "memory": "6Gi"}, nodeName=busy))
    place(case, pod("p", requests={"cpu": "100m", "memory": "200Mi"}))


def cordon_gates_and_other_schedulers(case):
    node = add_node(case, "a")
    case.must_create(case.path("pods"), pod("not-ours", schedulerName="other"))
    place(case, pod("gated", schedulingGates=[{"name": "example.com/wait"}]))
    case.must_patch(case.path("pods/gated"), {"spec": {"schedulingGates": None}})
    _lands(case, "gated")
    case.must_patch(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
    case.wait(lambda: [t["key"] for t in case.read(f"/api/v1/nodes/{node}")["spec"]["taints"]], "taints")
    place(case, pod("p"))
    case.must_patch(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": False}})
    _lands(case, "p")
    case.get(case.path("pods/not-ours"), pick=lambda seen: [seen["spec"].get("nodeName"), seen["status"]])


def preemption(case):
    add_node(case, "a", cpu="2")
    case.must_create("/apis/scheduling.k8s.io/v1/priorityclasses", meta(case.id) | {"value": 1000})
    place(case, pod("victim", requests={"cpu": "2"}))
    case.must_create(case.path("pods"), pod("urgent", requests={"cpu": "1"}, priorityClassName=case.id))
    case.wait(lambda: case.read(case.path("pods/urgent"))["status"]["nominatedNodeName"], "nominated")
    case.wait(
        lambda: "deletionTimestamp" in case.read(case.path("pods/victim"))["metadata"], "the victim is told to go"
    )
    case.delete_unrecorded(case.path("pods/victim"), {"gracePeriodSeconds": 0})
    _lands(case, "urgent")
