"""Rows for the scheduler, the node controller and the agents."""

import json

from tools.robustness.connection import Json

from ..control_planes import LONG_GRACE
from .cluster import Cluster, expect, row
from .objects import PODS, config_map, containers, is_ready, new, nodes_for, path_of, pod, workload

HOSTNAME = "kubernetes.io/hostname"
DEVICES = "resource.k8s.io/v1"


def is_bound(of: Json) -> bool:
    return "nodeName" in of["spec"]


def plain_node(name: str) -> Json:
    """Returns a ready Node that no agent runs."""
    room = {"cpu": "4", "memory": "8Gi", "pods": "110"}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    return new("v1", "Node", name, "", metadata={"labels": {HOSTNAME: name}}, status=status)


@row("A pod scheduled and started among N nodes", 200)
def pod_among_nodes(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=size)
    created = cluster.repeat(40, lambda number: cluster.create(pod(f"p{number}", containers=containers(cpu="10m"))))
    expect("ready pods", cluster.count(PODS, is_ready), created)


@row("A pod with anti-affinity and topology spread, among N such pods", 300)
def constraints(cluster: Cluster, size: int) -> None:
    def constrained(number: int) -> Json:
        app = f"a{number // 10}"
        term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME}
        affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
        spread = term | {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1}
        spread |= {"whenUnsatisfiable": "DoNotSchedule"}
        return pod(f"p{number}", app, affinity=affinity, topologySpreadConstraints=[spread])

    cluster.up(nodes=45)
    cluster.load(map(constrained, range(size)))
    created = cluster.repeat(30, lambda number: cluster.create(constrained(size + number)))
    pods = cluster.api.call("GET", PODS)["items"]
    places = {(each["metadata"]["labels"]["app"], each["spec"]["nodeName"]) for each in pods if is_bound(each)}
    expect("pods with a node to themselves", len(places), size + created)


@row("A node added among N pods that fit nowhere", 300)
def nodes_among_pending(cluster: Cluster, size: int) -> None:
    def add(number: int) -> None:
        cluster.create(plain_node(f"n{number}"))
        cluster.settle()

    cluster.up(LONG_GRACE, nodes=0)
    cluster.load(pod(f"p{n}", containers=containers(cpu="3")) for n in range(size))
    added = cluster.repeat(8, add)
    expect("bound pods", cluster.count(PODS, is_bound), added)


@row("A pod that takes a deleted pod's place, among N that wait", 300)
def queue_of_pods(cluster: Cluster, size: int) -> None:
    def make_room(_: int) -> None:
        (running,) = cluster.api.call("GET", f"{PODS}?fieldSelector=spec.nodeName%3Dnode01")["items"]
        cluster.delete(pod(running["metadata"]["name"]))
        cluster.advance("11s")

    cluster.up(nodes=1)
    cluster.load(pod(f"p{n}", containers=containers(cpu="3")) for n in range(size))
    deleted = cluster.repeat(4, make_room)
    expect("waiting pods", cluster.count(PODS, lambda each: not is_bound(each)), size - deleted - 1)


@row("A preemption among N full nodes", 100)
def preemption(cluster: Cluster, size: int) -> None:
    def preempt(number: int) -> None:
        cluster.create(pod(f"high{number}", "high", containers=containers(cpu="3"), priorityClassName="high"))
        cluster.settle()

    cluster.up(nodes=size)
    high = new("scheduling.k8s.io/v1", "PriorityClass", "high", "", value=100)
    cluster.load([high], (pod(f"low{n}", containers=containers(cpu="3")) for n in range(size)))
    created = cluster.repeat(6, preempt)
    expect("pods that preempted", cluster.count(f"{PODS}?labelSelector=app%3Dhigh", is_ready), created)


@row("A pod with a device, among N nodes whose devices are half taken", 50)
def devices(cluster: Cluster, size: int) -> None:
    def gpus(node: str) -> Json:
        spec = {"driver": "gpu.example.com", "nodeName": node, "pool": {"name": node, "resourceSliceCount": 1}}
        return new(DEVICES, "ResourceSlice", node, "", spec=spec | {"devices": [{"name": f"g{n}"} for n in range(4)]})

    selectors = [{"cel": {"expression": "device.driver == 'gpu.example.com'"}}]
    request = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
    claims = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    cluster.up(nodes=size)
    cluster.load(
        [new(DEVICES, "DeviceClass", "gpu", "", spec={"selectors": selectors})],
        [new(DEVICES, "ResourceClaimTemplate", "gpu", spec={"spec": request})],
        (gpus(node["metadata"]["name"]) for node in cluster.api.call("GET", "/api/v1/nodes")["items"]),
        (pod(f"old{n}", resourceClaims=claims) for n in range(2 * size)),
    )
    created = cluster.repeat(10, lambda number: cluster.create(pod(f"new{number}", resourceClaims=claims)))
    expect("ready pods", cluster.count(PODS, is_ready), 2 * size + created)


@row("A pod resized among N", 200)
def resize(cluster: Cluster, size: int) -> None:
    def is_resized(of: Json) -> bool:
        return bool(of["status"]["containerStatuses"][0]["resources"]["requests"]["cpu"] == "20m")

    cluster.up(nodes=nodes_for(size))
    cluster.load(pod(f"p{n}", containers=containers(cpu="10m")) for n in range(size))
    change = {"spec": {"containers": containers(cpu="20m")}}
    headers = {"Content-Type": "application/strategic-merge-patch+json"}
    resized = cluster.repeat(
        30, lambda n: cluster.api.call("PATCH", f"{path_of(pod(f'p{n}'))}/resize", change, headers)
    )
    expect("resized pods", cluster.count(PODS, is_resized), resized)


@row("A pod that mounts its own ConfigMap, among N", 200)
def mounted_config(cluster: Cluster, size: int) -> None:
    def pair(name: str) -> list[Json]:
        mounting = [containers()[0] | {"volumeMounts": [{"name": "config", "mountPath": "/config"}]}]
        volumes = [{"name": "config", "configMap": {"name": name}}]
        return [config_map(name), pod(name, containers=mounting, volumes=volumes)]

    cluster.up(nodes=nodes_for(size))
    cluster.load(*(pair(f"old{n}") for n in range(size)))
    created = cluster.repeat(20, lambda number: [cluster.create(each) for each in pair(f"new{number}")])
    expect("ready pods", cluster.count(PODS, is_ready), size + created)


@row("A node started with the cluster, of N", 200)
def node_start(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=size)
    cluster.settle()
    cluster.record_cpu(cluster.cpu_seconds(), size)
    expect("ready nodes", cluster.count("/api/v1/nodes", is_ready), size)


@row("A node added among N that run a DaemonSet", 100)
def node_add(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=size)
    cluster.create(workload("DaemonSet", "agent"))
    added = cluster.repeat(5, lambda number: cluster.command("node", "add", f"new{number}"))
    expect("ready pods", cluster.count(PODS, is_ready), size + added)


@row("A node of a lost zone whose pods move, in a cluster of N", 30)
def zone_failure(cluster: Cluster, size: int) -> None:
    cluster.up("--node-eviction-rate=100", nodes=size)
    cluster.create(workload("Deployment", "web", replicas=3 * size))
    with cluster.measuring(size // 3):
        cluster.command("node", "stop", "--zone=zone-a")
        cluster.advance("10m")
    expect("ready nodes", cluster.count("/api/v1/nodes", is_ready), size - size // 3)
    expect("ready pods", cluster.count(PODS, is_ready), 3 * size)


@row("A node in `coracle why`, of N", 100)
def why(cluster: Cluster, size: int) -> None:
    def ask(_: int) -> None:
        expect("nodes", len(json.loads(cluster.command("why", "web", "--json"))["nodes"]), size)

    cluster.up(nodes=size)
    cluster.create(pod("web"))
    cluster.repeat(2, ask, each=size)
