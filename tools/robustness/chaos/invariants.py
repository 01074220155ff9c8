"""The invariants that must hold after every single change of a pod or a node."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..connection import Json


def millicores(quantity: str) -> int:
    return int(quantity.removesuffix("m")) if quantity.endswith("m") else int(quantity) * 1000


@dataclass(frozen=True)
class Change:
    """The fields of one watch event that the invariants need."""

    revision: int
    kind: str
    name: str
    uid: str
    is_active: bool
    """False once the object is deleted, or once a pod has finished. It then holds no CPU and no address."""
    cpu: int = 0
    """What a pod requests, or a node can allocate."""
    node: str = ""
    address: str = ""
    """A pod's IP, or a node's subnet. All subnets have one size."""

    @staticmethod
    def of(event: Json) -> "Change":
        kind, metadata, spec, status = (event["object"][each] for each in ("kind", "metadata", "spec", "status"))
        is_active = event["type"] != "DELETED" and status.get("phase") not in ("Succeeded", "Failed")
        if kind == "Pod":
            cpu = sum(millicores(each["resources"]["requests"]["cpu"]) for each in spec["containers"])
        else:
            cpu = millicores(status.get("allocatable", {}).get("cpu", "0"))
        node = spec.get("nodeName", "")
        address = status.get("podIP", spec.get("podCIDR", ""))
        return Change(
            int(metadata["resourceVersion"]), kind, metadata["name"], metadata["uid"], is_active, cpu, node, address
        )


def violations(changes: Iterable[Change]) -> Iterator[str]:
    present: dict[str, Change] = {}
    bound: dict[str, str] = {}
    for change in sorted(changes, key=lambda each: each.revision):
        before = present.pop(change.uid, None)
        at = f"at revision {change.revision}, {change.kind} {change.name}"
        if bound.get(change.uid, change.node) != change.node:
            yield f"bound twice: {at} went from {bound[change.uid]} to {change.node!r}"
        if change.node:
            bound[change.uid] = change.node
        if not change.is_active:
            continue
        if change.address and not (before and before.address == change.address):
            for other in (each for each in present.values() if each.address == change.address):
                yield f"given twice: {at} got {change.address}, which {other.name} has"
        present[change.uid] = change
        if change.node and not (before and before.node):
            allocatable = sum(each.cpu for each in present.values() if (each.kind, each.name) == ("Node", change.node))
            taken = sum(each.cpu for each in present.values() if each.node == change.node)
            if taken > allocatable:
                yield f"over-committed: {at} brought {change.node} to {taken}m of {allocatable}m"
