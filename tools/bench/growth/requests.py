"""Rows for the verbs: writes, lists and watches."""

from collections.abc import Iterator
from datetime import UTC, datetime

from tools.robustness.connection import Json

from .cluster import Cluster, expect, row
from .objects import CONFIG_MAPS, PODS, config_map, containers, new, path_of, pod


@row("Create, get, patch and delete a ConfigMap among N", 2000)
def verbs(cluster: Cluster, size: int) -> None:
    cluster.up(durable=True)
    cluster.load(config_map(f"old{n}") for n in range(size))

    def use(number: int) -> None:
        created = cluster.create(config_map(f"new{number}"))
        cluster.patch(created, {"data": {"key": "changed"}})
        expect("the value", cluster.get(created)["data"]["key"], "changed")
        cluster.delete(created)

    cluster.repeat(30, use)


@row("A key in an apply of a ConfigMap with N keys", 500)
def apply_keys(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")

    def apply(number: int) -> None:
        data = {f"key{n}": str(number) for n in range(number, number + size)}
        expect("the data is as applied", cluster.apply(config_map("large") | {"data": data})["data"] == data, True)

    cluster.repeat(10, apply, each=size)


@row("A variable in a strategic merge patch of N", 100)
def patch_items(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    created = cluster.create(new("v1", "PodTemplate", "web", template={"spec": {"containers": containers()}}))

    def patch(number: int) -> None:
        env = [{"name": f"V{n}", "value": str(number)} for n in range(size)]
        change = {"template": {"spec": {"containers": [{"name": "main", "env": env}]}}}
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        patched = cluster.api.call("PATCH", path_of(created), change, headers)
        expect("the variables are as patched", patched["template"]["spec"]["containers"][0]["env"] == env, True)

    cluster.repeat(10, patch, each=size)


@row("A ConfigMap in a delete of a collection of N", 1000)
def delete_collection(cluster: Cluster, size: int) -> None:
    cluster.up()
    cluster.load(config_map(f"c{n}", app="web") for n in range(size))
    with cluster.measuring(size):
        cluster.api.call("DELETE", f"{CONFIG_MAPS}?labelSelector=app")
    expect("ConfigMaps left", cluster.count(f"{CONFIG_MAPS}?labelSelector=app"), 0)


@row("A pod in a list of N by label", 500)
def list_all(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    cluster.load(pod(f"p{n}") for n in range(size))
    path = f"{PODS}?labelSelector=app%3Dweb"
    cluster.repeat(10_000 // size, lambda _: expect("pods listed", cluster.count(path), size), each=size)


@row("A ConfigMap in a list of N, in pages of 50", 2000)
def list_pages(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    cluster.load(config_map(f"c{n}") for n in range(size))

    def read(_: int) -> None:
        pages = [cluster.api.call("GET", f"{CONFIG_MAPS}?limit=50")]
        while token := pages[-1]["metadata"].get("continue"):
            pages.append(cluster.api.call("GET", f"{CONFIG_MAPS}?limit=50&continue={token}"))
        expect("ConfigMaps listed", sum(len(page["items"]) for page in pages), size)

    cluster.repeat(20_000 // size, read, each=size)


@row("Lists of one namespace's pods and of one node's, among N pods", 1000)
def list_part(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    cluster.load(pod(f"p{n}", namespace=f"team{n // 5}", nodeName=f"node{n // 5}") for n in range(size))

    def read(number: int) -> None:
        expect("pods of a namespace", cluster.count(f"/api/v1/namespaces/team{number}/pods"), 5)
        expect("pods of a node", cluster.count(f"/api/v1/pods?fieldSelector=spec.nodeName%3Dnode{number}"), 5)

    cluster.repeat(60, read)


def open_watch(cluster: Cluster, path: str) -> Iterator[Json]:
    """Opens a watch that selects one existing object, and reads that object's event."""
    events = cluster.connect().events(path)
    expect("the first event", next(events)["type"], "ADDED")
    return events


@row("An event delivered to one of N watches", 30)
def watch_delivery(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    watched = cluster.create(config_map("watched"))
    watches = [open_watch(cluster, f"{CONFIG_MAPS}?watch=true") for _ in range(size)]

    def write(number: int) -> None:
        cluster.patch(watched, {"data": {"key": str(number)}})
        for events in watches:
            expect("the value in the event", next(events)["object"]["data"]["key"], str(number))

    cluster.repeat(20, write, each=size)


@row("A write among N watches of other namespaces, names and labels", 60)
def watch_others(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    watched = [config_map(f"c{n}", f"team{n}", app=f"a{n}") for n in range(size)]
    cluster.load(watched)
    paths = (
        "/api/v1/namespaces/team{}/configmaps?watch=true",
        "/api/v1/configmaps?watch=true&fieldSelector=metadata.name%3Dc{}",
        "/api/v1/configmaps?watch=true&labelSelector=app%3Da{}",
    )
    watches = [open_watch(cluster, paths[n % len(paths)].format(n)) for n in range(size)]

    def write(number: int) -> None:
        cluster.patch(watched[number % size], {"data": {"key": str(number)}})
        expect("the value in the event", next(watches[number % size])["object"]["data"]["key"], str(number))

    cluster.repeat(150, write)


@row("A watch that resumes at the end of a history of N changes", 2000)
def watch_resume(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    cluster.load(config_map(f"old{n}") for n in range(size))
    revision = cluster.create(config_map("first"))["metadata"]["resourceVersion"]
    cluster.create(config_map("second"))

    def resume(_: int) -> None:
        connection = cluster.connect()
        event = next(connection.events(f"{CONFIG_MAPS}?watch=true&resourceVersion={revision}"))
        expect("the first event's object", event["object"]["metadata"]["name"], "second")
        connection.close()

    cluster.repeat(20, resume)


@row("An Event among N", 2000)
def events(cluster: Cluster, size: int) -> None:
    def event(name: str) -> Json:
        return new("v1", "Event", name, involvedObject={"kind": "Pod", "name": name, "namespace": "default"})

    cluster.up()
    cluster.load(event(f"old{n}") for n in range(size))
    cluster.repeat(100, lambda number: cluster.create(event(f"new{number}")))


@row("A Lease given to its candidate, among N", 50)
def lease_candidates(cluster: Cluster, size: int) -> None:
    api_version = "coordination.k8s.io/v1beta1"

    def elect(name: str) -> None:
        spec = {"leaseName": name, "binaryVersion": "1.0.0", "emulationVersion": "1.0.0"}
        spec |= {"strategy": "OldestEmulationVersion", "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}
        cluster.create(new(api_version, "LeaseCandidate", name, spec=spec))

    cluster.up("--feature-gates=CoordinatedLeaderElection=true", f"--runtime-config={api_version}=true")
    for number in range(size):
        elect(f"old{number}")
    elected = cluster.repeat(10, lambda number: elect(f"new{number}"))
    expect("Leases", cluster.count("/apis/coordination.k8s.io/v1/namespaces/default/leases"), size + elected)
