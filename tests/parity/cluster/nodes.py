"""What the node controller does to nodes that have no agent."""

import ipaddress
import time

from harness import STRATEGIC, add_node, live_pods, name, pod


def each_node_gets_its_own_subnet(k):
    paths = [f"/api/v1/nodes/{add_node(k, each)}" for each in "abc"]
    subnets = [ipaddress.ip_network(k.wait(lambda: k.read(path)["spec"]["podCIDRs"][0])) for path in paths]
    k.see("distinct and sized", [len(set(subnets)), [each.prefixlen for each in subnets]])


def conditions_become_taints(k):
    path = f"/api/v1/nodes/{add_node(k, 'a')}"
    taints = lambda: sorted([t["key"], t["effect"]] for t in k.read(path)["spec"].get("taints", []))
    for condition in ("MemoryPressure", "DiskPressure", "NetworkUnavailable"):
        k.edit(f"{path}/status", {"status": {"conditions": [{"type": condition, "status": "True"}]}}, STRATEGIC)
        k.wait(taints, condition)
        k.edit(f"{path}/status", {"status": {"conditions": [{"type": condition, "status": "False"}]}}, STRATEGIC)
        k.wait(lambda: not taints(), "cleared")


def no_execute_evicts_what_does_not_tolerate_it(k):
    node = add_node(k, "a")
    tolerates = {"key": "app", "operator": "Exists", "effect": "NoExecute"}
    for pod_name, tolerations in (
        ("plain", []),
        ("briefly", [tolerates | {"tolerationSeconds": 3}]),
        ("always", [tolerates]),
    ):
        k.make(k.path("pods"), pod(pod_name, nodeName=node, tolerations=tolerations))
    k.edit(f"/api/v1/nodes/{node}", {"spec": {"taints": [{"key": "app", "value": "myapp", "effect": "NoExecute"}]}})
    for left in (2, 1):
        k.wait(lambda: len(live := live_pods(k)) == left and [name(each) for each in live], f"{left} left")
    k.get(k.path("pods/plain"), pick=lambda seen: [[c["type"], c["reason"]] for c in seen["status"]["conditions"]])


def removing_the_taint_cancels_the_eviction(k):
    node = add_node(k, "a")
    k.make(
        k.path("pods"),
        pod(
            "p",
            nodeName=node,
            tolerations=[{"key": "app", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 2}],
        ),
    )
    for taints, pause in (([{"key": "app", "effect": "NoExecute"}], 0.5), (None, 2.5)):
        k.edit(f"/api/v1/nodes/{node}", {"spec": {"taints": taints}})
        time.sleep(pause)
    k.see("left", [name(each) for each in live_pods(k)])
