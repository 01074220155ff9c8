"""Rows for what stays in memory after objects are deleted. Their figure is a size, not a time."""

from .cluster import Cluster, expect, row
from .objects import CONFIG_MAPS, config_map, definition, new


@row("Memory after N CRDs with 10 MB of objects each have been deleted", 2)
def deleted_crds(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    for number in range(size):
        group = f"g{number}.example.com"
        widgets = definition("Widget", group)
        cluster.load([widgets], (new(f"{group}/v1", "Widget", f"w{n}", spec="x" * 100_000) for n in range(100)))
        cluster.delete(widgets)
        cluster.settle()
    expect("CRDs left", cluster.count("/apis/apiextensions.k8s.io/v1/customresourcedefinitions"), 0)
    cluster.record_memory()


@row("Memory after N batches of 5,000 ConfigMaps have been created and deleted", 1)
def deleted_objects(cluster: Cluster, size: int) -> None:
    cluster.up("--api-only")
    for batch in range(size):
        cluster.load(config_map(f"c{batch}-{n}", app="web") | {"data": {"key": f"{n:1000}"}} for n in range(5000))
        cluster.api.call("DELETE", f"{CONFIG_MAPS}?labelSelector=app")
    expect("ConfigMaps left", cluster.count(f"{CONFIG_MAPS}?labelSelector=app"), 0)
    cluster.record_memory()
