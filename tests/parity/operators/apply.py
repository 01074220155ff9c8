"""Server-side apply and managed fields."""

from harness import APPLY, config_map, container, meta, nothing, spec, version, workload


def _managed(seen):
    return {"managedFields": seen["metadata"].get("managedFields")}


def apply_creates_and_is_idempotent(case):
    case.managed_fields = True
    first = case.apply(case.path("configmaps/a"), "one", config_map("a", labels={"x": "y"}))
    case.record(
        "same version",
        version(case.apply(case.path("configmaps/a"), "one", config_map("a", labels={"x": "y"}))) == version(first),
    )
    case.patch(case.path("configmaps/a"), config_map("a"), APPLY)


def conflict_force_and_shared_ownership(case):
    case.managed_fields = True
    path = case.path("configmaps/a")
    case.apply(path, "one", config_map("a", {"a": "1", "b": "1"}))
    case.apply(path, "two", config_map("a", {"a": "2"}))
    case.apply(path, "two", config_map("a", {"a": "2", "b": "1"}), force=True)
    case.apply(path, "one", config_map("a", {"c": "1"}))
    case.apply(path, "two", config_map("a", {"a": "2"}))


def updates_take_ownership(case):
    case.managed_fields = True
    path = case.path("configmaps/a")
    case.post(case.path("configmaps?fieldManager=maker"), config_map("a", {"a": "1", "b": "1"}))
    case.patch(path, {"data": {"b": "2"}})
    case.apply(path, "one", config_map("a", {"b": "3"}))
    case.patch(path, {"metadata": {"managedFields": [{}]}})


def lists_merge_by_key(case):
    case.managed_fields = True
    path = case.path("deployments/d", "apps/v1")
    held = lambda seen: [[c["name"], c.get("ports")] for c in seen["spec"]["template"]["spec"]["containers"]]
    mine = workload("Deployment", "d", {"containers": [container("a", ports=[{"containerPort": 80}])]})
    case.apply(path, "one", mine, pick=_managed)
    sidecar = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        **meta("d"),
        "spec": {"template": {"spec": {"containers": [container("side")]}}},
    }
    case.apply(path, "two", sidecar, pick=held)
    case.apply(path, "one", workload("Deployment", "d", {"containers": [container("a")]}), pick=held)
    case.apply(path, "two", {"apiVersion": "apps/v1", "kind": "Deployment", **meta("d")}, pick=held)


def atomic_fields_conflict_as_a_whole(case):
    service = lambda selector: {
        "apiVersion": "v1",
        "kind": "Service",
        **meta("s"),
        "spec": {"ports": [{"port": 80}], "selector": selector},
    }
    case.apply(case.path("services/s"), "one", service({"a": "1"}), pick=spec)
    case.apply(case.path("services/s"), "two", service({"b": "1"}))


def status_and_scale_have_their_own_entries(case):
    case.managed_fields = True
    path = case.path("deployments/d", "apps/v1")
    status = {"apiVersion": "apps/v1", "kind": "Deployment", **meta("d"), "status": {"replicas": 1}}
    case.apply(f"{path}/status", "one", status)
    case.apply(path, "one", workload("Deployment", "d", replicas=1), pick=nothing)
    case.apply(
        f"{path}/status",
        "one",
        status,
        pick=lambda seen: sorted(
            [e["manager"], e["operation"], e.get("subresource", ""), sorted(e["fieldsV1"])]
            for e in seen["metadata"]["managedFields"]
        ),
    )
    case.patch(f"{path}/scale?fieldManager=scaler", {"spec": {"replicas": 5}}, pick=spec)
    case.apply(path, "one", workload("Deployment", "d", replicas=1))


def kubectl_moves_to_server_side(case):
    case.kubectl("apply", "-f", "-", stdin=config_map("a", {"a": "1", "b": "1"}))
    case.kubectl("apply", "--server-side", "-f", "-", stdin=config_map("a", {"a": "2"}))
    case.get(case.path("configmaps/a"), pick=lambda seen: seen["data"])
