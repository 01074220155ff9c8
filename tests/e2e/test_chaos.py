"""Components are killed, paused and partitioned, and still no CPU or address is allocated twice."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from harness.cluster import Cluster
from harness.waiting import eventually

from tools.launcher import built
from tools.robustness.chaos.invariants import Change, violations
from tools.robustness.chaos.load import NODES, PODS
from tools.robustness.chaos.proxy import Proxy
from tools.robustness.chaos.run import run
from tools.robustness.connection import Credentials, Json
from tools.robustness.rest import RestClient

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
SECRETS = "/api/v1/namespaces/default/secrets"


def test_the_invariants_hold_throughout_and_the_cluster_converges(tmp_path: Path) -> None:
    record = run(seed=1, faults=20, elect=False, folder=tmp_path)
    assert list(violations(record.changes)) == []
    assert len(record.faults) == 4 and len({each.uid for each in record.changes if each.node}) > 9


def test_each_invariant_can_be_broken() -> None:
    node = Change(1, "Node", "a", "a", True, 1000, address="10.0.0.0/24")
    pod = Change(2, "Pod", "p", "p", True, 500, "a", "10.0.0.2")
    other = Change(4, "Pod", "q", "q", True, 500, "a", "10.0.0.3")

    def broken(*more: Change) -> list[str]:
        return [each.split(":")[0] for each in violations([node, pod, *more])]

    assert broken(other) == []
    assert broken(replace(other, cpu=501)) == ["over-committed"]
    assert broken(replace(other, address=pod.address)) == ["given twice"]
    assert broken(replace(pod, revision=3, is_active=False), replace(other, cpu=1000, address=pod.address)) == []
    assert broken(replace(pod, revision=3, node="b")) == ["bound twice"]
    assert broken(replace(node, revision=3, name="b", uid="b")) == ["given twice"]


@pytest.fixture
def api_server(new_cluster: Cluster) -> Cluster:
    plugins = "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"
    new_cluster.server_command = (built("coracle-apiserver"), plugins)
    new_cluster.start_server()
    return new_cluster


@pytest.fixture
def rest(api_server: Cluster) -> Iterator[RestClient]:
    credentials = Credentials.read(api_server.kubeconfig)
    with closing(RestClient(credentials.address, credentials)) as rest:
        yield rest


@pytest.fixture
def proxy(api_server: Cluster) -> Iterator[Proxy]:
    with closing(Proxy(f"127.0.0.1:{api_server.port}")) as proxy:
        yield proxy


def add_node(rest: RestClient, name: str) -> None:
    room = {"cpu": "1", "memory": "1Gi", "pods": "10"}
    rest.call("POST", NODES, {"metadata": {"name": name}, "status": {"capacity": room, "allocatable": room}})


def add_pod(rest: RestClient, name: str, cpu: str, **spec: Json) -> None:
    container = {"name": "main", "image": "main", "resources": {"requests": {"cpu": cpu}}}
    rest.call("POST", PODS, {"metadata": {"name": name}, "spec": {"containers": [container], **spec}})


def having(rest: RestClient, path: str, field: str) -> set[str]:
    return {each["metadata"]["name"] for each in rest.call("GET", path)["items"] if field in each["spec"]}


def test_a_dead_schedulers_late_bind_does_not_overfill_a_node(
    api_server: Cluster, rest: RestClient, proxy: Proxy
) -> None:
    add_node(rest, "only")
    add_pod(rest, "first", "0")
    api_server.start("scheduler", f"--server={proxy.url}")
    eventually("the scheduler has recorded an event", lambda: rest.call("GET", "/api/v1/events")["items"])
    proxy.hold(responses_too=False)
    add_pod(rest, "late", "1")
    eventually("its bind is on the way", lambda: proxy.held_bytes > 100)
    api_server.running["scheduler"].kill()

    add_pod(rest, "urgent", "1", priorityClassName="system-cluster-critical")
    api_server.start("scheduler")
    eventually("its successor binds", lambda: "urgent" in having(rest, PODS, "nodeName"))
    proxy.heal()
    eventually("the bind has arrived", lambda: not proxy.connections)
    assert having(rest, PODS, "nodeName") == {"first", "urgent"}


def test_a_dead_node_controllers_late_subnet_is_not_given_twice(
    api_server: Cluster, rest: RestClient, proxy: Proxy
) -> None:
    two_subnets = "--cluster-cidr=10.128.0.0/23"
    add_node(rest, "first")
    api_server.start("node-controller", two_subnets, f"--server={proxy.url}")
    eventually("the controller works", lambda: having(rest, NODES, "podCIDR"))
    eventually("it has recorded an event", lambda: rest.call("GET", "/api/v1/events")["items"])
    proxy.hold(responses_too=False)
    add_node(rest, "late")
    eventually("its patch is on the way", lambda: proxy.held_bytes > 100)
    api_server.running["node-controller"].kill()

    add_node(rest, "earlier-by-name")
    api_server.start("node-controller", two_subnets)
    eventually("its successor gives the last subnet", lambda: len(having(rest, NODES, "podCIDR")) == 2)
    proxy.heal()
    eventually("the patch has arrived", lambda: not proxy.connections)
    assert len(having(rest, NODES, "podCIDR")) == 2


def test_of_two_schedulers_without_an_election_the_older_ends_and_says_why(
    api_server: Cluster, rest: RestClient
) -> None:
    add_node(rest, "only")
    for name, flags in {"older": [], "another": ["--scheduler-name=another"]}.items():
        api_server.start("scheduler", *flags, name=name)
    add_pod(rest, "first", "0")
    eventually("the older one works", lambda: having(rest, PODS, "nodeName"))
    api_server.start("scheduler", name="newer")
    count = iter(range(10_000))
    eventually("it ends", lambda: add_pod(rest, f"pod-{next(count)}", "0") or api_server.running["older"].child.poll())
    assert "another copy of the scheduler default-scheduler has taken over" in api_server.running["older"].output()
    for name in ("another", "newer"):
        api_server.running[name].check_alive()


def test_a_dependent_made_just_before_an_orphaning_delete_stays(api_server: Cluster, rest: RestClient) -> None:
    def names(path: str) -> set[str]:
        return {each["metadata"]["name"] for each in rest.call("GET", path)["items"]}

    def add_dependent(name: str, uid: str) -> None:
        owner = {"apiVersion": "v1", "kind": "Secret", "name": "owner", "uid": uid}
        rest.call("POST", CONFIG_MAPS, {"metadata": {"name": name, "ownerReferences": [owner]}})

    uid = rest.call("POST", SECRETS, {"metadata": {"name": "owner"}})["metadata"]["uid"]
    add_dependent("garbage", "another")
    api_server.start("controllers")
    eventually("the collector works", lambda: "garbage" not in names(CONFIG_MAPS))

    # The watch of ConfigMaps falls far behind that of Secrets.
    api_server.running["controllers"].pause()
    rest.call("POST", CONFIG_MAPS, {"metadata": {"name": "noise"}})
    for number in range(20):
        rest.call("PATCH", f"{CONFIG_MAPS}/noise", {"metadata": {"annotations": {"a": f"{number:200000}"}}})
    add_dependent("dependent", uid)
    rest.call("DELETE", f"{SECRETS}/owner", {"propagationPolicy": "Orphan"})
    api_server.running["controllers"].resume()

    eventually("the owner is gone", lambda: not names(SECRETS))
    assert "ownerReferences" not in rest.call("GET", f"{CONFIG_MAPS}/dependent")["metadata"]
