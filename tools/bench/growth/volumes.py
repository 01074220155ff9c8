"""Rows for PersistentVolumes, their claims and their attachments."""

from tools.robustness.connection import Json

from .cluster import Cluster, expect, row
from .objects import CLAIM, PODS, is_ready, new, nodes_for, pod, workload

CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
STORAGE = "storage.k8s.io/v1"


def claim(name: str, **spec: Json) -> Json:
    return new("v1", "PersistentVolumeClaim", name, spec=CLAIM | spec)


def volume(name: str) -> Json:
    source = {"driver": "csi.example.com", "volumeHandle": name}
    spec = {"accessModes": CLAIM["accessModes"], "capacity": {"storage": "1Gi"}, "csi": source}
    return new("v1", "PersistentVolume", name, "", spec=spec)


def pod_with_claim(name: str) -> Json:
    return pod(name, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}])


def is_bound(of: Json) -> bool:
    return bool(of["status"]["phase"] == "Bound")


@row("A claim provisioned among N", 200)
def provisioning(cluster: Cluster, size: int) -> None:
    cluster.up()
    cluster.load(claim(f"old{n}", storageClassName="standard") for n in range(size))
    created = cluster.repeat(20, lambda number: cluster.create(claim(f"new{number}")))
    expect("bound claims", cluster.count(CLAIMS, is_bound), size + created)


@row("A claim bound to one of N available volumes", 200)
def static_binding(cluster: Cluster, size: int) -> None:
    cluster.up()
    cluster.load(volume(f"v{n}") for n in range(size))
    created = cluster.repeat(20, lambda number: cluster.create(claim(f"c{number}", storageClassName="")))
    expect("bound claims", cluster.count(CLAIMS, is_bound), created)


@row("A volume created among N claims that wait", 200)
def waiting_claims(cluster: Cluster, size: int) -> None:
    cluster.up()
    cluster.load(claim(f"c{n}", storageClassName="") for n in range(size))
    created = cluster.repeat(10, lambda number: cluster.create(volume(f"v{number}")))
    expect("bound claims", cluster.count(CLAIMS, is_bound), created)


@row("A pod of a StatefulSet of N, with a claim that waits for it", 100)
def late_binding(cluster: Cluster, size: int) -> None:
    late = {"provisioner": "coracle.dev/simulated", "volumeBindingMode": "WaitForFirstConsumer"}
    templates = [{"metadata": {"name": "data"}, "spec": CLAIM | {"storageClassName": "late"}}]
    spec = {"replicas": size, "podManagementPolicy": "Parallel", "volumeClaimTemplates": templates}
    cluster.up(nodes=nodes_for(size))
    cluster.create(new(STORAGE, "StorageClass", "late", "", **late))
    with cluster.measuring(size):
        cluster.create(workload("StatefulSet", "db", **spec))
    expect("ready pods", cluster.count(PODS, is_ready), size)


@row("A pod with an attached CSI volume, among N", 100)
def attachments(cluster: Cluster, size: int) -> None:
    def attached(name: str) -> list[Json]:
        return [volume(name), claim(name, storageClassName="", volumeName=name), pod_with_claim(name)]

    cluster.up(nodes=size // 5)
    cluster.load(*(attached(f"old{n}") for n in range(size)))
    created = cluster.repeat(10, lambda number: [cluster.create(each) for each in attached(f"new{number}")])
    expect("attachments", cluster.count(f"/apis/{STORAGE}/volumeattachments"), size + created)
    expect("ready pods", cluster.count(PODS, is_ready), size + created)


@row("A claim deleted with its pod and its volume, among N", 100)
def claim_delete(cluster: Cluster, size: int) -> None:
    def delete(number: int) -> None:
        cluster.delete(claim(f"c{number}"))
        cluster.delete(pod(f"c{number}"))

    cluster.up(nodes=nodes_for(size))
    cluster.load(*([claim(f"c{n}", storageClassName="standard"), pod_with_claim(f"c{n}")] for n in range(size)))
    deleted = cluster.repeat(10, delete)
    expect("volumes", cluster.count("/api/v1/persistentvolumes"), size - deleted)
