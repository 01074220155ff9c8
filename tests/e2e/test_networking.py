"""IP families, ServiceCIDRs and the `kubernetes` Service, over time and across restarts."""

import json
import socket
from pathlib import Path

import pytest
from harness.cluster import Cluster
from harness.kubectl import Object
from harness.programs import run, run_failing
from harness.waiting import eventually

from tools.launcher import Argument, built

SERVICES = "--service-cluster-ip-range="
PODS = "--cluster-cidr="


def coracle(cluster: Cluster, *arguments: Argument) -> str:
    return run(built("coracle"), *arguments, env=cluster.kubectl.env)


def create(cluster: Cluster, kind: str, name: str, spec: Object) -> None:
    version = "networking.k8s.io/v1" if kind == "ServiceCIDR" else "v1"
    manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}
    cluster.kubectl("create", "--filename=-", stdin=json.dumps(manifest))


def ips(entries: list[Object]) -> list[str]:
    return [each["ip"] for each in entries]


@pytest.mark.parametrize(
    ("services", "pods", "pod_ips", "node_ips", "balancer_ips"),
    [
        (
            "10.96.0.0/16,fd00:96::/112",
            "10.128.0.0/9,fd00:128::/56",
            ["10.128.0.2", "fd00:128::2"],
            ["172.20.0.1", "fd00:172:20::1"],
            ["203.0.113.1", "2001:db8:113::1"],
        ),
        ("fd00:96::/64", "fd00:128::/56", ["fd00:128::2"], ["fd00:172:20::1"], ["2001:db8:113::1"]),
    ],
)
def test_everything_has_an_address_of_each_family(
    new_cluster: Cluster, services: str, pods: str, pod_ips: list[str], node_ips: list[str], balancer_ips: list[str]
) -> None:
    flags = ("--nodes=1", SERVICES + services, PODS + pods)
    cluster = new_cluster.up(*flags)
    containers = [{"name": "web", "image": "web"}]
    create(cluster, "Pod", "web", {"containers": containers})
    create(cluster, "Pod", "host", {"containers": containers, "hostNetwork": True})
    exposed = {"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [{"port": 80}]}
    create(cluster, "Service", "web", exposed | {"ipFamilyPolicy": "PreferDualStack"})
    for _ in ("new", "restarted"):
        coracle(cluster, "settle", "--quiet=50ms")
        node, web, host, service = cluster.kubectl.items("node/node01", "pod/web", "pod/host", "service/web")
        assert [each["address"] for each in node["status"]["addresses"] if each["type"] == "InternalIP"] == node_ips
        assert (ips(web["status"]["podIPs"]), ips(web["status"]["hostIPs"])) == (pod_ips, node_ips)
        assert ips(host["status"]["podIPs"]) == node_ips
        assert ips(service["status"]["loadBalancer"]["ingress"]) == balancer_ips
        slices = cluster.kubectl.items("endpointslices", "--selector=kubernetes.io/service-name=web")
        assert sorted(each["endpoints"][0]["addresses"][0] for each in slices) == pod_ips
        assert "WARN" not in cluster.server.output()
        cluster.server.stop()
        cluster.up(*flags)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([SERVICES + "10.96.0.0/16,10.97.0.0/16"], "an IPv4 range and an IPv6 range"),
        ([SERVICES + "fd00::/126"], "at least 8 addresses"),
        ([PODS + "10.128.0.0/9,fd00::/56", "--node-cidr-mask-size=24"], "--node-cidr-mask-size-ipv4"),
        ([PODS + "fd00::/112"], "--node-cidr-mask-size-ipv6 64"),
    ],
)
def test_ranges_that_cannot_work_are_refused(tmp_path: Path, flags: list[str], cause: str) -> None:
    assert cause in run_failing(built("coracle"), "up", "--port=0", f"--dir={tmp_path}", *flags)


def test_a_service_cidr_extends_a_full_range_and_outlives_its_services(new_cluster: Cluster, tmp_path: Path) -> None:
    cluster = new_cluster.up("--nodes=0", "--memory", SERVICES + "10.96.0.0/29")
    kubectl = cluster.kubectl
    create(cluster, "ServiceCIDR", "more", {"cidrs": ["10.97.0.0/30"]})
    items = [
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": f"s{n}"}, "spec": {"ports": [{"port": 80}]}}
        for n in range(7)
    ]
    kubectl("create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    assert "range is full" in kubectl.run_failing("create", "service", "clusterip", "late", "--tcp=80")
    taken = {f"10.96.0.{n}" for n in range(1, 7)} | {"10.97.0.1", "10.97.0.2"}
    assert kubectl.names("ipaddresses") == taken

    coracle(cluster, "snapshot", tmp_path / "snapshot")
    cluster.server.stop()
    coracle(cluster.up("--nodes=0", "--memory", SERVICES + "10.96.0.0/29"), "restore", tmp_path / "snapshot")
    eventually("the restored Services have their addresses", lambda: kubectl.names("ipaddresses") == taken)

    kubectl("delete", "servicecidr/more", "--wait=false")
    coracle(cluster, "clock", "advance", "1m")
    assert kubectl.get("servicecidr/more")["status"]["conditions"][0]["reason"] == "Terminating"
    kubectl("delete", "service/s5", "service/s6")
    eventually("nothing needs it", lambda: kubectl.names("servicecidrs") == {"kubernetes"})


def test_the_default_objects_are_repaired_and_follow_the_flag(new_cluster: Cluster) -> None:
    cluster = new_cluster.up("--api-only")
    kubectl = cluster.kubectl
    defaults = [f"{kind}/kubernetes" for kind in ("service", "endpoints", "endpointslice", "servicecidr")]
    kubectl("delete", *defaults, "--wait=false")
    coracle(cluster, "clock", "advance", "10s")
    eventually("they are back", lambda: kubectl.succeeds("get", *defaults, "ipaddress/10.96.0.1"))

    cluster.server.stop()
    cluster.up("--api-only", SERVICES + "10.50.0.0/24,fd00:50::/112")
    assert kubectl.get("servicecidr/kubernetes")["spec"]["cidrs"] == ["10.50.0.0/24", "fd00:50::/112"]
    assert kubectl.get("service/kubernetes")["spec"]["clusterIPs"] == ["10.96.0.1"]
    create(cluster, "Service", "new", {"ports": [{"port": 80}], "ipFamilyPolicy": "RequireDualStack"})
    assert [ip[:6] for ip in kubectl.get("service/new")["spec"]["clusterIPs"]] == ["10.50.", "fd00:5"]


def test_a_cluster_ip_from_an_added_range_is_not_dialled(new_cluster: Cluster) -> None:
    cluster = new_cluster.up("--api-only", "--memory")
    create(cluster, "ServiceCIDR", "more", {"cidrs": ["127.0.0.0/29"]})
    create(cluster, "Service", "web", {"ports": [{"port": 80}], "clusterIP": "127.0.0.1"})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        webhook = {
            "name": "hook.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{listener.getsockname()[1]}"},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
        manifest = kind | {"metadata": {"name": "hook"}, "webhooks": [webhook]}
        cluster.kubectl("create", "--filename=-", stdin=json.dumps(manifest))
        assert "a cluster IP is never dialled" in cluster.kubectl.run_failing("create", "secret", "generic", "s")
