"""Rows for CustomResourceDefinitions, custom resources and APIServices."""

from tools.robustness.connection import Json

from .cluster import Cluster, expect, row
from .objects import definition, has_condition, namespace, new, path_of

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def install_among(cluster: Cluster, size: int, group: str) -> None:
    """Measures new CRDs among `size` others. `group` is a format for each one's number."""

    def install(number: int) -> None:
        cluster.create(definition(f"Kind{size + number}", group.format(size + number)))
        cluster.settle()

    cluster.up()
    cluster.load(definition(f"Kind{n}", group.format(n)) for n in range(size))
    installed = cluster.repeat(4, install)
    expect("CRDs", cluster.count(DEFINITIONS, lambda each: has_condition(each, "Established")), size + installed)


@row("A CRD among N of its group", 30)
def crd_one_group(cluster: Cluster, size: int) -> None:
    install_among(cluster, size, "example.com")


@row("A CRD among N of other groups", 30)
def crd_many_groups(cluster: Cluster, size: int) -> None:
    install_among(cluster, size, "g{}.example.com")


@row("A CRD in a delete of N", 30)
def crd_delete(cluster: Cluster, size: int) -> None:
    cluster.up()
    cluster.load(definition(f"Kind{n}") for n in range(size))
    with cluster.measuring(size):
        cluster.api.call("DELETE", DEFINITIONS)
    expect("CRDs left", cluster.count(DEFINITIONS), 0)


@row("A custom resource and its dependent, created and deleted among N CRDs", 30)
def custom_among_crds(cluster: Cluster, size: int) -> None:
    def use(number: int) -> None:
        owner = cluster.create(new("example.com/v1", "Kind0", f"owner{number}"))
        reference = {"apiVersion": "example.com/v1", "kind": "Kind0"}
        reference |= {field: owner["metadata"][field] for field in ("name", "uid")}
        cluster.create(new("example.com/v1", "Kind1", f"part{number}", metadata={"ownerReferences": [reference]}))
        cluster.delete(owner)

    cluster.up()
    cluster.load(definition(f"Kind{n}") for n in range(size))
    cluster.repeat(40, use)
    expect("dependents left", cluster.count("/apis/example.com/v1/kind1s"), 0)


@row("An item in an apply of a list of N, with a key and a CEL rule", 100)
def custom_items(cluster: Cluster, size: int) -> None:
    properties = {"name": {"type": "string"}, "port": {"type": "integer", "default": 80}, "turn": {"type": "integer"}}
    item = {"type": "object", "required": ["name"], "properties": properties}
    items = item | {"x-kubernetes-validations": [{"rule": "self.turn >= oldSelf.turn"}]}
    keys = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
    cluster.up("--api-only")
    cluster.load([definition("Widget", spec={"type": "array", "maxItems": 10_000, "items": items, **keys})])

    def apply(number: int) -> None:
        spec = [{"name": f"n{n}", "turn": number} for n in range(size)]
        applied = cluster.apply(new("example.com/v1", "Widget", "large", spec=spec))
        expect("items with their default", applied["spec"] == [each | {"port": 80} for each in spec], True)

    cluster.repeat(10, apply, each=size)


@row("A custom resource in a delete of a CRD that has N", 500)
def custom_purge(cluster: Cluster, size: int) -> None:
    cluster.up()
    cluster.load([definition("Widget")], (new("example.com/v1", "Widget", f"w{n}") for n in range(size)))
    with cluster.measuring(size):
        cluster.delete(definition("Widget"))
    expect("CRDs left", cluster.count(DEFINITIONS), 0)


@row("A kind in discovery and OpenAPI after a change, among N CRDs", 30)
def discovery(cluster: Cluster, size: int) -> None:
    def read(number: int) -> None:
        cluster.patch(definition("Kind0"), {"spec": {"names": {"shortNames": [f"k{number}"]}}})
        cluster.settle()
        expect("resources", len(cluster.api.call("GET", "/apis/example.com/v1")["resources"]), size)
        schemas = cluster.api.call("GET", "/openapi/v3/apis/example.com/v1")["components"]["schemas"]
        expect("kinds and their lists", sum(name.startswith("com.example.") for name in schemas), 2 * size)

    cluster.up("--api-only")
    cluster.load(definition(f"Kind{n}") for n in range(size))
    read(1000)
    cluster.repeat(1, read, each=size)


@row("A namespace created among N CRDs", 30)
def namespace_among_crds(cluster: Cluster, size: int) -> None:
    cluster.up()
    cluster.load(definition(f"Kind{n}") for n in range(size))
    created = cluster.repeat(30, lambda number: cluster.create(namespace(f"team{number}")))
    accounts = cluster.count("/api/v1/serviceaccounts", lambda each: "team" in each["metadata"]["namespace"])
    expect("service accounts", accounts, created)


@row("An APIService among N", 30)
def api_services(cluster: Cluster, size: int) -> None:
    def api_service(number: int) -> Json:
        # Its Service does not exist, so the server calls nothing.
        spec = {"group": f"g{number}.example.com", "version": "v1", "service": {"namespace": "default", "name": "none"}}
        spec |= {"groupPriorityMinimum": 100, "versionPriority": 10}  # type: ignore[dict-item]
        return new("apiregistration.k8s.io/v1", "APIService", f"v1.g{number}.example.com", "", spec=spec)

    def register(number: int) -> None:
        created = cluster.create(api_service(size + number))
        cluster.settle()
        expect("the reason", cluster.api.call("GET", path_of(created))["status"]["conditions"][0]["reason"], reason)

    reason = "ServiceNotFound"
    cluster.up("--api-only")
    cluster.load(map(api_service, range(size)))
    cluster.repeat(4, register)


@row("A custom resource in a StorageVersionMigration of N", 300)
def migration(cluster: Cluster, size: int) -> None:
    api_version = "storagemigration.k8s.io/v1beta1"
    widgets = definition("Widget")
    (first,) = widgets["spec"]["versions"]
    spec = {"resource": {"group": "example.com", "resource": "widgets"}}
    gates = "--feature-gates=StorageVersionMigrator=true"
    cluster.up("--kubernetes-version=1.36", gates, f"--runtime-config={api_version}=true")
    cluster.load([widgets], (new("example.com/v1", "Widget", f"w{n}") for n in range(size)))
    cluster.patch(widgets, {"spec": {"versions": [first | {"storage": False}, first | {"name": "v2"}]}})
    with cluster.measuring(size):
        cluster.create(new(api_version, "StorageVersionMigration", "widgets", "", spec=spec))
    expect("stored versions", cluster.get(widgets)["status"]["storedVersions"], ["v2"])
