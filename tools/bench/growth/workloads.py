"""Rows for the workload controllers, garbage collection and namespaces."""

from tools.robustness.connection import Json

from .cluster import Cluster, expect, row
from .objects import JOBS, PODS, config_map, containers, is_ready, job, namespace, nodes_for, pod, workload


def roll_out(cluster: Cluster, running: Json, pods: int) -> None:
    """Creates a workload, and measures the replacement of its pods."""
    cluster.create(running)
    with cluster.measuring(pods):
        cluster.patch(running, {"spec": {"template": {"spec": {"containers": containers("web:2")}}}})
    updated = cluster.count(PODS, lambda each: is_ready(each) and each["spec"]["containers"][0]["image"] == "web:2")
    expect("updated pods", updated, pods)


@row("A pod of a Deployment of N", 200)
def deployment(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=nodes_for(size))
    with cluster.measuring(size):
        cluster.create(workload("Deployment", "web", replicas=size))
    expect("ready pods", cluster.count(PODS, is_ready), size)


@row("A Deployment among N", 100)
def deployments(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=nodes_for(size))
    cluster.load(workload("Deployment", f"old{n}") for n in range(size))
    created = cluster.repeat(10, lambda number: cluster.create(workload("Deployment", f"new{number}")))
    expect("ready pods", cluster.count(PODS, is_ready), size + created)


@row("A pod in a rollout of a Deployment of N, one at a time", 50)
def deployment_rollout(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=nodes_for(size))
    strategy = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    roll_out(cluster, workload("Deployment", "web", replicas=size, strategy=strategy), size)


@row("A pod in a rollout of a StatefulSet of N", 50)
def statefulset_rollout(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=nodes_for(size))
    roll_out(cluster, workload("StatefulSet", "db", replicas=size, podManagementPolicy="Parallel"), size)


@row("A pod of a DaemonSet on N nodes", 100)
def daemonset(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=size)
    with cluster.measuring(size):
        cluster.create(workload("DaemonSet", "agent"))
    expect("ready pods", cluster.count(PODS, is_ready), size)


@row("A pod in a rollout of a DaemonSet on N nodes", 50)
def daemonset_rollout(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=size)
    roll_out(cluster, workload("DaemonSet", "agent"), size)


@row("A pod of an indexed Job of N completions, five at a time", 100)
def job_completions(cluster: Cluster, size: int) -> None:
    cluster.up()
    with cluster.measuring(size):
        created = cluster.create(job("work", completions=size, parallelism=5, completionMode="Indexed"))
    expect("completions", cluster.get(created)["status"].get("succeeded"), size)


@row("A Job created and run among N", 100)
def jobs(cluster: Cluster, size: int) -> None:
    cluster.up()
    cluster.load(job(f"old{n}") for n in range(size))
    created = cluster.repeat(10, lambda number: cluster.create(job(f"new{number}")))
    expect("complete Jobs", cluster.count(JOBS, lambda each: each["status"].get("succeeded")), size + created)


@row("A Job deleted among N, which orphans its pod", 150)
def orphaning_delete(cluster: Cluster, size: int) -> None:
    cluster.up()
    cluster.load(job(f"j{n}") for n in range(size))
    deleted = cluster.repeat(20, lambda number: cluster.delete(job(f"j{number}")))
    expect("Jobs left", cluster.count(JOBS), size - deleted)
    expect("orphans", cluster.count(PODS, lambda each: not each["metadata"].get("ownerReferences")), deleted)


@row("A pod in a foreground delete of a Deployment of N", 150)
def foreground_delete(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=nodes_for(size))
    created = cluster.create(workload("Deployment", "web", replicas=size))
    with cluster.measuring(size):
        cluster.delete(created, propagationPolicy="Foreground")
    expect("Deployments and pods left", cluster.count("/apis/apps/v1/deployments") + cluster.count(PODS), 0)


@row("A namespace created and deleted among N", 200)
def namespaces(cluster: Cluster, size: int) -> None:
    def use(number: int) -> None:
        created = [cluster.create(namespace(f"new{number}-{n}")) for n in range(10)]
        cluster.settle()
        for each in created:
            cluster.delete(each)
        cluster.advance("6s")

    cluster.up()
    cluster.load(config_map("settings", f"old{n}") for n in range(size))
    before = cluster.count("/api/v1/namespaces")
    cluster.repeat(1, use, each=10)
    expect("namespaces", cluster.count("/api/v1/namespaces"), before)


@row("A pod and a ConfigMap in a delete of a namespace with N", 150)
def namespace_contents(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=nodes_for(size))
    cluster.load(*([pod(f"p{n}", namespace="team"), config_map(f"c{n}", "team")] for n in range(size)))
    with cluster.measuring(size):
        cluster.delete(namespace("team"))
        cluster.advance("1m")
    expect("namespaces left", cluster.count("/api/v1/namespaces?fieldSelector=metadata.name%3Dteam"), 0)
