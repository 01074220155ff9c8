"""JSON, merge and strategic merge patches."""

from harness import JSON_PATCH, STRATEGIC, config_map, container, pod, workload


def _deployment(case, **pod_spec):
    case.must_create(case.path("deployments", "apps/v1"), workload("Deployment", "d", pod_spec))
    return case.path("deployments/d", "apps/v1")


def _in_pod(**pod_spec):
    return {"spec": {"template": {"spec": pod_spec}}}


def _containers(deployment):
    return [
        [c["name"], c["image"], c.get("env"), c.get("args")]
        for c in deployment["spec"]["template"]["spec"]["containers"]
    ]


def json_patch(case):
    case.must_create(case.path("configmaps"), config_map("a", labels={"x/y": "1"}))
    path = case.path("configmaps/a")
    case.patch(
        path,
        [
            {"op": "test", "path": "/data/a", "value": "1"},
            {"op": "move", "from": "/data/a", "path": "/data/b"},
            {"op": "remove", "path": "/metadata/labels/x~1y"},
        ],
        JSON_PATCH,
    )
    case.patch(path, [{"op": "test", "path": "/data/b", "value": "no"}], JSON_PATCH)
    case.patch(path, [{"op": "remove", "path": "/data/none"}], JSON_PATCH)
    case.patch(path, {"not": "a list"}, JSON_PATCH)
    case.patch(path, {"data": {}}, "application/json")


def json_patch_tests_a_missing_key_against_null(case):
    case.must_create(case.path("configmaps"), config_map("a"))
    add_first = [
        {"op": "test", "path": "/metadata/finalizers", "value": None},
        {"op": "add", "path": "/metadata/finalizers", "value": ["example.com/a"]},
    ]
    case.patch(case.path("configmaps/a"), add_first, JSON_PATCH)
    case.patch(case.path("configmaps/a"), add_first, JSON_PATCH)


def merge_patch_replaces_lists(case):
    path = _deployment(case, containers=[container("a"), container("b")])
    case.patch(path, _in_pod(containers=[container("b", image="x:2")]), pick=_containers)


def patch_cannot_rename(case):
    case.must_create(case.path("configmaps"), config_map("a"))
    case.patch(case.path("configmaps/a"), {"metadata": {"name": "b"}})


def strategic_merges_by_key(case):
    path = _deployment(
        case, containers=[container("a", env=[{"name": "X", "value": "1"}], args=["1", "2"]), container("b")]
    )
    case.patch(
        path,
        _in_pod(containers=[{"name": "a", "env": [{"name": "Y", "value": "2"}], "args": ["3"]}]),
        STRATEGIC,
        pick=_containers,
    )
    case.patch(path, _in_pod(containers=[container("c")]), STRATEGIC, pick=_containers)


def strategic_directives(case):
    path = _deployment(case, containers=[container("a"), container("b"), container("c")])
    case.patch(path, _in_pod(containers=[{"name": "b", "$patch": "delete"}]), STRATEGIC, pick=_containers)
    case.patch(
        path, _in_pod(**{"$setElementOrder/containers": [{"name": "c"}, {"name": "a"}]}), STRATEGIC, pick=_containers
    )
    case.patch(path, _in_pod(containers=[container("z"), {"$patch": "replace"}]), STRATEGIC, pick=_containers)
    case.patch(
        path,
        {"spec": {"strategy": {"$retainKeys": ["type"], "type": "Recreate"}}},
        STRATEGIC,
        pick=lambda d: d["spec"]["strategy"],
    )


def strategic_lists_of_strings(case):
    case.must_create(case.path("configmaps"), config_map("a", finalizers=["example.com/a"]))
    held = lambda seen: sorted(seen["metadata"]["finalizers"])
    case.patch(case.path("configmaps/a"), {"metadata": {"finalizers": ["example.com/b"]}}, STRATEGIC, pick=held)
    case.patch(
        case.path("configmaps/a"),
        {"metadata": {"$deleteFromPrimitiveList/finalizers": ["example.com/a"]}},
        STRATEGIC,
        pick=held,
    )


def strategic_status_conditions(case):
    case.must_create(case.path("pods"), pod("p"))
    kinds = lambda seen: sorted([c["type"], c["status"]] for c in seen["status"]["conditions"])
    for kind, status in (("Ready", "False"), ("Custom", "True"), ("Ready", "True")):
        case.patch(
            case.path("pods/p/status"),
            {"status": {"conditions": [{"type": kind, "status": status}]}},
            STRATEGIC,
            pick=kinds,
        )
