"""The PodTopologyLabels plugin, which copies a node's zone and region to its pods."""

from harness import meta, pod

ZONE = "topology.kubernetes.io/zone"


def a_pod_gets_the_zone_and_region_of_its_node(case):
    labels = {ZONE: "a", "topology.kubernetes.io/region": "b", "topology.kubernetes.io/rack": "c"}
    case.must_create("/api/v1/nodes", meta(case.id, labels=labels))
    case.wait(lambda: case.read(case.path("serviceaccounts/default")) or _create_account(case))
    case.wait_for_caches()

    def labels_of(obj):
        return obj["metadata"].get("labels")

    for node in [case.id, "missing"]:
        case.post(case.path("pods?dryRun=All"), pod("a", {ZONE: "own"}, nodeName=node), pick=labels_of)
    for name, route, target in [
        ("a", "pods/a/binding", {"kind": "Node"}),
        ("b", "pods/b/binding", {}),
        ("c", "bindings", {"kind": "Node"}),
    ]:
        case.must_create(case.path("pods"), pod(name, {ZONE: "own", "kept": "1"}, schedulerName="none"))
        case.post(case.path(route), meta(name, labels={"bound": "1"}) | {"target": target | {"name": case.id}})
        case.get(case.path(f"pods/{name}"), pick=labels_of)
        case.delete_unrecorded(case.path(f"pods/{name}?gracePeriodSeconds=0"))


def _create_account(case):
    return case.post(case.path("serviceaccounts"), meta("default"))
