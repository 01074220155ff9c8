"""JSON, merge and strategic merge patches."""

from harness import JSON_PATCH, STRATEGIC, config_map, container, pod, workload


def _deployment(k, **pod_spec):
    k.make(k.path("deployments", "apps/v1"), workload("Deployment", "d", pod_spec))
    return k.path("deployments/d", "apps/v1")


def _in_pod(**pod_spec):
    return {"spec": {"template": {"spec": pod_spec}}}


def _containers(deployment):
    return [
        [c["name"], c["image"], c.get("env"), c.get("args")]
        for c in deployment["spec"]["template"]["spec"]["containers"]
    ]


def json_patch(k):
    k.make(k.path("configmaps"), config_map("a", labels={"x/y": "1"}))
    path = k.path("configmaps/a")
    k.patch(
        path,
        [
            {"op": "test", "path": "/data/a", "value": "1"},
            {"op": "move", "from": "/data/a", "path": "/data/b"},
            {"op": "remove", "path": "/metadata/labels/x~1y"},
        ],
        JSON_PATCH,
    )
    k.patch(path, [{"op": "test", "path": "/data/b", "value": "no"}], JSON_PATCH)
    k.patch(path, [{"op": "remove", "path": "/data/none"}], JSON_PATCH)
    k.patch(path, {"not": "a list"}, JSON_PATCH)
    k.patch(path, {"data": {}}, "application/json")


def json_patch_tests_a_missing_key_against_null(k):
    k.make(k.path("configmaps"), config_map("a"))
    add_first = [
        {"op": "test", "path": "/metadata/finalizers", "value": None},
        {"op": "add", "path": "/metadata/finalizers", "value": ["example.com/a"]},
    ]
    k.patch(k.path("configmaps/a"), add_first, JSON_PATCH)
    k.patch(k.path("configmaps/a"), add_first, JSON_PATCH)


def merge_patch_replaces_lists(k):
    path = _deployment(k, containers=[container("a"), container("b")])
    k.patch(path, _in_pod(containers=[container("b", image="x:2")]), pick=_containers)


def patch_cannot_rename(k):
    k.make(k.path("configmaps"), config_map("a"))
    k.patch(k.path("configmaps/a"), {"metadata": {"name": "b"}})


def strategic_merges_by_key(k):
    path = _deployment(
        k, containers=[container("a", env=[{"name": "X", "value": "1"}], args=["1", "2"]), container("b")]
    )
    k.patch(
        path,
        _in_pod(containers=[{"name": "a", "env": [{"name": "Y", "value": "2"}], "args": ["3"]}]),
        STRATEGIC,
        pick=_containers,
    )
    k.patch(path, _in_pod(containers=[container("c")]), STRATEGIC, pick=_containers)


def strategic_directives(k):
    path = _deployment(k, containers=[container("a"), container("b"), container("c")])
    k.patch(path, _in_pod(containers=[{"name": "b", "$patch": "delete"}]), STRATEGIC, pick=_containers)
    k.patch(
        path, _in_pod(**{"$setElementOrder/containers": [{"name": "c"}, {"name": "a"}]}), STRATEGIC, pick=_containers
    )
    k.patch(path, _in_pod(containers=[container("z"), {"$patch": "replace"}]), STRATEGIC, pick=_containers)
    k.patch(
        path,
        {"spec": {"strategy": {"$retainKeys": ["type"], "type": "Recreate"}}},
        STRATEGIC,
        pick=lambda d: d["spec"]["strategy"],
    )


def strategic_lists_of_strings(k):
    k.make(k.path("configmaps"), config_map("a", finalizers=["example.com/a"]))
    held = lambda seen: sorted(seen["metadata"]["finalizers"])
    k.patch(k.path("configmaps/a"), {"metadata": {"finalizers": ["example.com/b"]}}, STRATEGIC, pick=held)
    k.patch(
        k.path("configmaps/a"),
        {"metadata": {"$deleteFromPrimitiveList/finalizers": ["example.com/a"]}},
        STRATEGIC,
        pick=held,
    )


def strategic_status_conditions(k):
    k.make(k.path("pods"), pod("p"))
    kinds = lambda seen: sorted([c["type"], c["status"]] for c in seen["status"]["conditions"])
    for kind, status in (("Ready", "False"), ("Custom", "True"), ("Ready", "True")):
        k.patch(
            k.path("pods/p/status"),
            {"status": {"conditions": [{"type": kind, "status": status}]}},
            STRATEGIC,
            pick=kinds,
        )
