"""Server-side apply and managed fields."""

from harness import APPLY, config_map, container, meta, nothing, spec, version, workload


def _managed(seen):
    return {"managedFields": seen["metadata"].get("managedFields")}


def apply_creates_and_is_idempotent(k):
    k.managed_fields = True
    first = k.apply(k.path("configmaps/a"), "one", config_map("a", labels={"x": "y"}))
    k.see(
        "same version",
        version(k.apply(k.path("configmaps/a"), "one", config_map("a", labels={"x": "y"}))) == version(first),
    )
    k.patch(k.path("configmaps/a"), config_map("a"), APPLY)


def conflict_force_and_shared_ownership(k):
    k.managed_fields = True
    path = k.path("configmaps/a")
    k.apply(path, "one", config_map("a", {"a": "1", "b": "1"}))
    k.apply(path, "two", config_map("a", {"a": "2"}))
    k.apply(path, "two", config_map("a", {"a": "2", "b": "1"}), force=True)
    k.apply(path, "one", config_map("a", {"c": "1"}))
    k.apply(path, "two", config_map("a", {"a": "2"}))


def updates_take_ownership(k):
    k.managed_fields = True
    path = k.path("configmaps/a")
    k.post(k.path("configmaps?fieldManager=maker"), config_map("a", {"a": "1", "b": "1"}))
    k.patch(path, {"data": {"b": "2"}})
    k.apply(path, "one", config_map("a", {"b": "3"}))
    k.patch(path, {"metadata": {"managedFields": [{}]}})


def lists_merge_by_key(k):
    k.managed_fields = True
    path = k.path("deployments/d", "apps/v1")
    held = lambda seen: [[c["name"], c.get("ports")] for c in seen["spec"]["template"]["spec"]["containers"]]
    mine = workload("Deployment", "d", {"containers": [container("a", ports=[{"containerPort": 80}])]})
    k.apply(path, "one", mine, pick=_managed)
    sidecar = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        **meta("d"),
        "spec": {"template": {"spec": {"containers": [container("side")]}}},
    }
    k.apply(path, "two", sidecar, pick=held)
    k.apply(path, "one", workload("Deployment", "d", {"containers": [container("a")]}), pick=held)
    k.apply(path, "two", {"apiVersion": "apps/v1", "kind": "Deployment", **meta("d")}, pick=held)


def atomic_fields_conflict_as_a_whole(k):
    service = lambda selector: {
        "apiVersion": "v1",
        "kind": "Service",
        **meta("s"),
        "spec": {"ports": [{"port": 80}], "selector": selector},
    }
    k.apply(k.path("services/s"), "one", service({"a": "1"}), pick=spec)
    k.apply(k.path("services/s"), "two", service({"b": "1"}))


def status_and_scale_have_their_own_entries(k):
    k.managed_fields = True
    path = k.path("deployments/d", "apps/v1")
    status = {"apiVersion": "apps/v1", "kind": "Deployment", **meta("d"), "status": {"replicas": 1}}
    k.apply(f"{path}/status", "one", status)
    k.apply(path, "one", workload("Deployment", "d", replicas=1), pick=nothing)
    k.apply(
        f"{path}/status",
        "one",
        status,
        pick=lambda seen: sorted(
            [e["manager"], e["operation"], e.get("subresource", ""), sorted(e["fieldsV1"])]
            for e in seen["metadata"]["managedFields"]
        ),
    )
    k.patch(f"{path}/scale?fieldManager=scaler", {"spec": {"replicas": 5}}, pick=spec)
    k.apply(path, "one", workload("Deployment", "d", replicas=1))


def kubectl_moves_to_server_side(k):
    k.kubectl("apply", "-f", "-", stdin=config_map("a", {"a": "1", "b": "1"}))
    k.kubectl("apply", "--server-side", "-f", "-", stdin=config_map("a", {"a": "2"}))
    k.get(k.path("configmaps/a"), pick=lambda seen: seen["data"])
