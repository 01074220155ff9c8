"""Rows for Services, their endpoints, disruption budgets and autoscalers."""

from tools.robustness.connection import Json

from .cluster import Cluster, expect, row
from .objects import PODS, containers, is_ready, new, nodes_for, path_of, pod, service, template, workload

SERVICES = "/api/v1/namespaces/default/services"


def ready_endpoints(cluster: Cluster) -> int:
    path = "/apis/discovery.k8s.io/v1/endpointslices?labelSelector=kubernetes.io/service-name!%3Dkubernetes"
    slices = cluster.api.call("GET", path)["items"]
    return sum(endpoint["conditions"]["ready"] for each in slices for endpoint in each.get("endpoints") or [])


@row("A Service among N", 1000)
def cluster_ips(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    cluster.load(service(f"old{n}") for n in range(size))
    created = cluster.repeat(40, lambda number: cluster.create(service(f"new{number}")))
    addresses = {each["spec"]["clusterIP"] for each in cluster.api.call("GET", SERVICES)["items"]}
    expect("addresses, with that of the API server", len(addresses), size + created + 1)


@row("A dual-stack Service among N", 500)
def dual_stack(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only", "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/108")
    cluster.load(service(f"old{n}", ipFamilyPolicy="RequireDualStack") for n in range(size))
    created = cluster.repeat(30, lambda n: cluster.create(service(f"new{n}", ipFamilyPolicy="RequireDualStack")))
    expect("IPAddresses", cluster.count("/apis/networking.k8s.io/v1/ipaddresses"), 2 * (size + created) + 1)


@row("A LoadBalancer Service among N", 200)
def load_balancers(cluster: Cluster, size: int) -> None:
    cluster.up("--load-balancer-range=198.18.0.0/16")
    cluster.load(service(f"old{n}", type="LoadBalancer") for n in range(size))
    created = cluster.repeat(20, lambda number: cluster.create(service(f"new{number}", type="LoadBalancer")))
    expect("load balancers", cluster.count(SERVICES, lambda each: each["status"]["loadBalancer"]), size + created)


@row("A Service and a Deployment among N, whose selectors share a label as Helm's do", 120)
def helm_releases(cluster: Cluster, size: int) -> None:
    def release(name: str) -> list[Json]:
        labels = {"app.kubernetes.io/component": "server", "app.kubernetes.io/instance": name}
        pods = template(name) | {"metadata": {"labels": labels}}
        deployment = workload("Deployment", name, selector={"matchLabels": labels}, template=pods)
        return [service(name, selector=labels), deployment]

    cluster.up(nodes=nodes_for(size))
    cluster.load(*(release(f"old{n}") for n in range(size)))
    created = cluster.repeat(10, lambda number: [cluster.create(each) for each in release(f"new{number}")])
    expect("ready endpoints", ready_endpoints(cluster), size + created)


@row("A pod of an ordered StatefulSet of N behind a Service", 200)
def statefulset_service(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=nodes_for(size))
    cluster.create(service("db", selector={"app": "db"}, clusterIP="None"))
    with cluster.measuring(size):
        cluster.create(workload("StatefulSet", "db", replicas=size, serviceName="db"))
    expect("ready endpoints", ready_endpoints(cluster), size)


def budget(app: str) -> Json:
    spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": "100%"}
    return new("policy/v1", "PodDisruptionBudget", app, spec=spec)


def measure_evictions(cluster: Cluster, size: int) -> None:
    victims = cluster.api.call("GET", f"{PODS}?limit=30")["items"]

    def evict(number: int) -> None:
        name = victims[number]["metadata"]["name"]
        cluster.api.call("POST", f"{PODS}/{name}/eviction", new("policy/v1", "Eviction", name))
        cluster.settle()

    cluster.repeat(10, evict)
    evicted = {each["metadata"]["uid"] for each in victims}
    expect("other pods", cluster.count(PODS, lambda it: is_ready(it) and it["metadata"]["uid"] not in evicted), size)


@row("An eviction and its replacement, under a budget for N pods", 150)
def budget_pods(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=nodes_for(size))
    cluster.load([workload("Deployment", "web", replicas=size), budget("web")])
    measure_evictions(cluster, size)


@row("An eviction and its replacement, among N budgets", 100)
def budgets(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=nodes_for(size))
    cluster.load(*([workload("ReplicaSet", f"a{n}"), budget(f"a{n}")] for n in range(size)))
    measure_evictions(cluster, size)


@row("An autoscaler's first minute, among N", 30)
def autoscalers(cluster: Cluster, size: int) -> None:
    def autoscaled(name: str) -> list[Json]:
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
        spec = {"scaleTargetRef": target, "maxReplicas": 2}
        deployment = workload("Deployment", name, template=template(name, containers=containers(cpu="10m")))
        return [deployment, new("autoscaling/v2", "HorizontalPodAutoscaler", name, spec=spec)]

    cluster.up(nodes=nodes_for(2 * size))
    cluster.command("pod", "rule", "--image=web", "cpu=20m")
    cluster.load(*(autoscaled(f"a{n}") for n in range(size)))
    with cluster.measuring(size):
        cluster.advance("1m")
    expect("ready pods", cluster.count(PODS, is_ready), 2 * size)


@row("The metrics of one pod among N", 200)
def pod_metrics(cluster: Cluster, size: int) -> None:
    def read(number: int) -> None:
        path = path_of(new("metrics.k8s.io/v1beta1", "Pod", f"p{number}"))
        expect("containers", len(cluster.api.call("GET", path)["containers"]), 1)

    cluster.up(nodes=nodes_for(size))
    cluster.load(pod(f"p{n}") for n in range(size))
    cluster.repeat(60, read)
