"""What the node controller does to nodes that have no agent."""

import ipaddress
import time

from harness import STRATEGIC, add_node, live_pods, name, pod


def each_node_gets_its_own_subnet(case):
    paths = [f"/api/v1/nodes/{add_node(case, each)}" for each in "abc"]
    subnets = [ipaddress.ip_network(case.wait(lambda: case.read(path)["spec"]["podCIDRs"][0])) for path in paths]
    case.record("distinct and sized", [len(set(subnets)), [each.prefixlen for each in subnets]])


def conditions_become_taints(case):
    path = f"/api/v1/nodes/{add_node(case, 'a')}"
    taints = lambda: sorted([t["key"], t["effect"]] for t in case.read(path)["spec"].get("taints", []))
    for condition in ("MemoryPressure", "DiskPressure", "NetworkUnavailable"):
        case.must_patch(
            f"{path}/status", {"status": {"conditions": [{"type": condition, "status": "True"}]}}, STRATEGIC
        )
        case.wait(taints, condition)
        case.must_patch(
            f"{path}/status", {"status": {"conditions": [{"type": condition, "status": "False"}]}}, STRATEGIC
        )
        case.wait(lambda: not taints(), "cleared")


def no_execute_evicts_what_does_not_tolerate_it(case):
    node = add_node(case, "a")
    tolerates = {"key": "app", "operator": "Exists", "effect": "NoExecute"}
    for pod_name, tolerations in (
        ("plain", []),
        ("briefly", [tolerates | {"tolerationSeconds": 3}]),
        ("always", [tolerates]),
    ):
        case.must_create(case.path("pods"), pod(pod_name, nodeName=node, tolerations=tolerations))
    case.must_patch(
        f"/api/v1/nodes/{node}", {"spec": {"taints": [{"key": "app", "value": "myapp", "effect": "NoExecute"}]}}
    )
    for left in (2, 1):
        case.wait(lambda: len(live := live_pods(case)) == left and [name(each) for each in live], f"{left} left")
    case.get(
        case.path("pods/plain"), pick=lambda seen: [[c["type"], c["reason"]] for c in seen["status"]["conditions"]]
    )


def removing_the_taint_cancels_the_eviction(case):
    node = add_node(case, "a")
    case.must_create(
        case.path("pods"),
        pod(
            "p",
            nodeName=node,
            tolerations=[{"key": "app", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 2}],
        ),
    )
    for taints, pause in (([{"key": "app", "effect": "NoExecute"}], 0.5), (None, 2.5)):
        case.must_patch(f"/api/v1/nodes/{node}", {"spec": {"taints": taints}})
        time.sleep(pause)
    case.record("left", [name(each) for each in live_pods(case)])
