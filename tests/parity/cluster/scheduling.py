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


def _lands(k, pod_name):
    k.wait(lambda: k.read(k.path(f"pods/{pod_name}"))["spec"]["nodeName"], f"later placement of {pod_name}")


def node_selector_and_events(k):
    add_node(k, "a")
    later = add_node(k, "b")
    place(k, pod("p", nodeSelector={"size": "large"}))
    k.edit(f"/api/v1/nodes/{later}", {"metadata": {"labels": {"size": "large"}}})
    _lands(k, "p")
    for reason in ("FailedScheduling", "Scheduled"):
        found = k.wait(lambda: k.read(k.path(f"events?fieldSelector=reason%3D{reason}"))["items"][0])
        k.see(reason, {"type": found["type"], "by": found["reportingComponent"], "message": found["message"]})


def node_affinity_operators(k):
    add_node(k, "large", {"size": "Large", "cores": "64"})
    add_node(k, "small", {"size": "Small", "cores": "8"})
    bare = add_node(k, "bare")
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
        place(k, pod(pod_name, affinity=_needs(*terms)))


def preference_chooses_among_the_required(k):
    add_node(k, "a", {"zone": "1"})
    add_node(k, "b", {"zone": "2", "disk": "ssd"})
    add_node(k, "c", {"zone": "3", "disk": "ssd", "gpu": "yes"})
    wishes = [(10, _term(("disk", "Exists"))), (100, _term(("gpu", "Exists")))]
    place(k, pod("p", affinity=_needs(_term(("zone", "In", "1", "2")), preferred=wishes)))
    place(k, pod("q", affinity=_needs(_term(("zone", "In", "1")), preferred=wishes)))


def taints_and_tolerations(k):
    add_node(k, "hard", {"is": "hard"}, [{"key": "app", "value": "blue", "effect": "NoSchedule"}])
    add_node(k, "soft", {"is": "soft"}, [{"key": "app", "value": "blue", "effect": "PreferNoSchedule"}])
    add_node(k, "open")
    place(k, pod("plain"))
    place(k, pod("soft", nodeSelector={"is": "soft"}))
    for pod_name, toleration in {
        "right": {"key": "app", "value": "blue"},
        "any": {"operator": "Exists"},
        "wrong-value": {"key": "app", "value": "red"},
        "wrong-effect": {"key": "app", "operator": "Exists", "effect": "NoExecute"},
    }.items():
        place(k, pod(pod_name, nodeSelector={"is": "hard"}, tolerations=[toleration]))


def capacity_is_never_exceeded(k):
    add_node(k, "a", cpu="2")
    place(k, pod("first", requests={"cpu": "1500m"}))
    place(k, pod("fills", requests={"cpu": 0.5}))
    place(k, pod("waits", requests={"cpu": "1m"}))
    place(k, pod("asks-nothing"))
    place(k, pod("memory", requests={"memory": "9Gi"}))
    set_phase(k, "first", "Succeeded")
    _lands(k, "waits")


def init_containers_and_sidecars_count(k):
    add_node(k, "a", cpu="2")
    asks = lambda cpu, **more: container("init", resources={"requests": {"cpu": cpu}}, **more)
    place(k, pod("big-init", requests={"cpu": "1"}, initContainers=[asks("3")]))
    place(k, pod("sidecar", requests={"cpu": "1500m"}, initContainers=[asks("1", restartPolicy="Always")]))
    place(k, pod("init", requests={"cpu": "1500m"}, initContainers=[asks("1")]))


def pod_count_ports_and_extended_resources(k):
    add_node(k, "a", pods="3", **{"example.com/gpu": "1"})
    for each in "12":
        place(k, pod(f"port{each}", containers=[container(ports=[{"containerPort": 80, "hostPort": 80}])]))
        place(k, pod(f"gpu{each}", containers=[container(resources={"limits": {"example.com/gpu": "1"}})]))
    for each in "12":
        place(k, pod(f"plain{each}"))


def pod_affinity_by_zone(k):
    first = add_node(k, "a1", {ZONE: "a"})
    add_node(k, "a2", {ZONE: "a"})
    add_node(k, "b1", {ZONE: "b"})
    place(k, pod("db", {"app": "db"}, nodeSelector={"kubernetes.io/hostname": first}))
    place(
        k,
        pod(
            "near",
            affinity=_beside("podAffinity", "db", ZONE) | _beside("podAntiAffinity", "db", "kubernetes.io/hostname"),
        ),
    )
    place(k, pod("far", affinity=_beside("podAntiAffinity", "db", ZONE)))
    place(k, pod("lonely", affinity=_beside("podAffinity", "none", ZONE)))
    place(
        k,
        pod(
            "first-of-its-group",
            {"app": "self"},
            nodeSelector={ZONE: "b"},
            affinity=_beside("podAffinity", "self", ZONE),
        ),
    )


def anti_affinity_is_symmetric(k):
    add_node(k, "a")
    place(k, pod("shy", affinity=_beside("podAntiAffinity", "loud", "kubernetes.io/hostname")))
    place(k, pod("loud", {"app": "loud"}))


def topology_spread(k):
    add_node(k, "a", {ZONE: "a"})
    add_node(k, "b", {ZONE: "b"}, pods="1")
    spread = [
        {
            "maxSkew": 1,
            "topologyKey": ZONE,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "x"}},
        }
    ]
    place(k, pod("p0", {"app": "x"}, nodeSelector={ZONE: "a"}))
    for index in "123":
        place(k, pod(f"p{index}", {"app": "x"}, topologySpreadConstraints=spread))


def emptier_node_wins(k):
    busy = add_node(k, "busy")
    add_node(k, "idle")
    place(k, pod("load", requests={"cpu": "3", "memory": "6Gi"}, nodeName=busy))
    place(k, pod("p", requests={"cpu": "100m", "memory": "200Mi"}))


def cordon_gates_and_other_schedulers(k):
    node = add_node(k, "a")
    k.make(k.path("pods"), pod("not-ours", schedulerName="other"))
    place(k, pod("gated", schedulingGates=[{"name": "example.com/wait"}]))
    k.edit(k.path("pods/gated"), {"spec": {"schedulingGates": None}})
    _lands(k, "gated")
    k.edit(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
    k.wait(lambda: [t["key"] for t in k.read(f"/api/v1/nodes/{node}")["spec"]["taints"]], "taints")
    place(k, pod("p"))
    k.edit(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": False}})
    _lands(k, "p")
    k.get(k.path("pods/not-ours"), pick=lambda seen: [seen["spec"].get("nodeName"), seen["status"]])


def preemption(k):
    add_node(k, "a", cpu="2")
    k.make("/apis/scheduling.k8s.io/v1/priorityclasses", meta(k.id) | {"value": 1000})
    place(k, pod("victim", requests={"cpu": "2"}))
    k.make(k.path("pods"), pod("urgent", requests={"cpu": "1"}, priorityClassName=k.id))
    k.wait(lambda: k.read(k.path("pods/urgent"))["status"]["nominatedNodeName"], "nominated")
    k.wait(lambda: "deletionTimestamp" in k.read(k.path("pods/victim"))["metadata"], "the victim is told to go")
    k.drop(k.path("pods/victim"), {"gracePeriodSeconds": 0})
    _lands(k, "urgent")
