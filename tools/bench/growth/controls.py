"""Rows for faults, the journal, pod rules, snapshots, restarts and `--exec`."""

import json
from functools import partial

from tools.launcher import wait_for

from .cluster import Cluster, expect, row, status_code
from .objects import CONFIG_MAPS, PODS, as_list, config_map, definition, is_ready, nodes_for, pod, workload


@row("A request among N faults for other objects", 10)
def faults(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    for number in range(size):
        cluster.command("fault", "server-error", "--kind=ConfigMap", f"--name=bad{number}", "--always")
    cluster.repeat(150, lambda number: cluster.create(config_map(f"c{number}")))
    expect("the code", status_code(lambda: cluster.create(config_map(f"bad{size - 1}"))), 500)


@row("An entry in a read of a journal of N", 500)
def journal(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    for _ in range(size):
        cluster.api.call("GET", CONFIG_MAPS, None, {"User-Agent": "operator"})

    def read(_: int) -> None:
        expect("entries", len(json.loads(cluster.command("journal", "operator", "--json"))), size)

    cluster.repeat(2, read, each=size)


@row("A pod started among N pod rules for other images", 10)
def pod_rules(cluster: Cluster, size: int) -> None:
    cluster.up()
    for number in range(size):
        cluster.command("pod", "rule", f"--image=other{number}", "ready=true")
    cluster.command("pod", "rule", "--image=web", "ready=false")
    created = cluster.repeat(30, lambda number: cluster.create(pod(f"p{number}")))
    unready = cluster.count(PODS, lambda each: each["status"]["phase"] == "Running" and not is_ready(each))
    expect("running pods that are not ready", unready, created)


@row("`coracle pod unready` among N pods", 200)
def pod_control(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=nodes_for(size))
    cluster.load(pod(f"p{n}") for n in range(size))
    changed = cluster.repeat(5, lambda number: cluster.command("pod", "unready", f"p{number}"))
    expect("ready pods", cluster.count(PODS, is_ready), size - changed)


@row("`coracle settle` among N nodes", 100)
def settle(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=size)
    cluster.repeat(5, lambda _: cluster.settle())
    expect("ready nodes", cluster.count("/api/v1/nodes", is_ready), size)


@row("A ConfigMap in a restore and a snapshot of N", 1000)
def snapshots(cluster: Cluster, size: int) -> None:
    file = cluster.plane.folder / "snapshot.json"
    document = as_list(config_map(f"c{n}") for n in range(size))
    cluster.up()
    with cluster.measuring(size):
        cluster.command("restore", "-", stdin=document)
        cluster.command("snapshot", file)
    expect("ConfigMaps", sum(each["kind"] == "ConfigMap" for each in json.loads(file.read_bytes())["items"]), size)


@row("A CRD in a restore of N", 30)
def restore_crds(cluster: Cluster, size: int) -> None:
    cluster.up()
    with cluster.measuring(size):
        cluster.load(definition(f"Kind{n}") for n in range(size))
    expect("resources", len(cluster.api.call("GET", "/apis/example.com/v1")["resources"]), size)


@row("A running pod in a restart of a cluster with N", 200)
def restart(cluster: Cluster, size: int) -> None:
    cluster.up(nodes=nodes_for(size), durable=True)
    cluster.load(workload("Deployment", f"d{n}", replicas=10) for n in range(size // 10))
    cluster.down()
    cluster.up(nodes=nodes_for(size), durable=True)
    cluster.settle()
    cluster.record_cpu(cluster.cpu_seconds(), size)
    expect("ready pods", cluster.count(PODS, is_ready), size)


@row("An entry in `coracle rbac` of a journal of N", 300)
def rbac(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    for number in range(size):
        status_code(partial(cluster.api.call, "GET", f"{CONFIG_MAPS}/c{number}", None, {"User-Agent": "operator"}))

    def generate(_: int) -> None:
        expect("the role names ConfigMaps", "configmaps" in cluster.command("rbac", "operator"), True)

    cluster.repeat(2, generate, each=size)


@row("A pod that runs a program of the host, among N", 5)
def exec_pods(cluster: Cluster, size: int) -> None:
    def start(names: list[str]) -> None:
        for name in names:
            created = cluster.create(pod(name))
        wait_for("the program runs", lambda: is_ready(cluster.get(created)), 0.1)

    cluster.up("--exec=web=sleep 1000")
    start([f"old{n}" for n in range(size)])
    started = cluster.repeat(3, lambda number: start([f"new{number}"]))
    expect("ready pods", cluster.count(PODS, is_ready), size + started)
