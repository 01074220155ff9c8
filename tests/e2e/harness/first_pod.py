"""Walkthrough 1, which every way of running a cluster must pass."""

import re
from ipaddress import ip_address, ip_network

from harness.kubectl import WALKTHROUGHS, Kubectl
from harness.waiting import eventually

CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
EVENTS = {"Scheduled", "Pulling", "Pulled", "Created", "Started"}


def apply_describe_and_delete_a_pod(kubectl: Kubectl) -> None:
    kubectl.apply("1-pod/nginx.yaml")
    node = kubectl.wait_for_ready_pod("nginx")

    name, ready, status, _, _, ip, shown_node, *_ = kubectl("get", "pods", "-o", "wide", "--no-headers").split()
    assert (name, ready, status, shown_node) == ("nginx", "1/1", "Running", node)
    assert ip_address(ip) in ip_network(kubectl.get("node", node)["spec"]["podCIDR"])

    eventually("the events are recorded", lambda: kubectl.event_reasons("nginx") >= EVENTS)
    described = kubectl("describe", "pod", "nginx")
    for line in (
        *(f"{each} +True" for each in CONDITIONS),
        "QoS Class: +BestEffort",
        *(f"node.kubernetes.io/{each}:NoExecute op=Exists for 300s" for each in ("not-ready", "unreachable")),
        *(f"Normal +{each} " for each in EVENTS),
    ):
        assert re.search(rf"\b{line}", described), described

    kubectl("delete", "-f", WALKTHROUGHS / "1-pod/nginx.yaml")
    assert not kubectl.names("pods")
