"""Custom resources."""

from harness import CRDS, STRATEGIC, meta, names

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def _object(**properties):
    return {"type": "object", "properties": properties}


def _version(name, spec_schema, storage=True, **more):
    schema = _object(spec=spec_schema, status=_object(ready=WHOLE))
    return {"name": name, "served": True, "storage": storage, "schema": {"openAPIV3Schema": schema}, **more}


def _definition(case, *versions, **more):
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        **meta(f"widgets.{case.id}.example.com"),
        "spec": {
            "group": f"{case.id}.example.com",
            "scope": "Namespaced",
            "versions": list(versions),
            "names": {"plural": "widgets", "kind": "Widget", "shortNames": [f"w{case.id}"]},
            **more,
        },
    }


def _install(case, *versions, **more):
    case.must_create(CRDS, _definition(case, *versions, **more))
    path = case.path("widgets", f"{case.id}.example.com/{versions[0]['name']}")
    case.wait(lambda: case.read(path))
    return path


def _widget(case, name, spec, at="v1", **more):
    return {"apiVersion": f"{case.id}.example.com/{at}", "kind": "Widget", **meta(name), "spec": spec, **more}


def establishes_and_appears_in_discovery(case):
    _install(case, _version("v1", _object(), subresources={"status": {}}))
    case.get(
        f"{CRDS}/widgets.{case.id}.example.com",
        pick=lambda seen: [seen["spec"]["names"], seen["spec"]["conversion"], seen["status"]],
    )
    case.wait(
        lambda: [
            [r["name"], r["kind"], sorted(r["verbs"])]
            for r in case.read(f"/apis/{case.id}.example.com/v1")["resources"]
        ],
        "discovery",
    )
    case.wait(lambda: f"apis/{case.id}.example.com/v1" in case.read("/openapi/v3")["paths"], "published in OpenAPI")


def invalid_definitions(case):
    case.post(CRDS, _definition(case, _version("v1", _object())) | meta("other.example.com"))
    case.post(CRDS, _definition(case, _version("v1", _object(a={"description": "no type"}))))
    case.post(CRDS, _definition(case, _version("v1", _object(a=WHOLE | {"default": "text"}))))


def pruning_and_defaults(case):
    path = _install(
        case,
        _version(
            "v1",
            _object(
                size=WHOLE | {"default": 3},
                note=TEXT,
                maybe=TEXT | {"nullable": True},
                absent=_object(inner=TEXT | {"default": "x"}),
                free={"type": "object", "x-kubernetes-preserve-unknown-fields": True},
                port={"x-kubernetes-int-or-string": True},
                rows={"type": "array", "items": _object(weight=WHOLE | {"default": 1})},
            ),
        ),
    )
    case.post(
        path,
        _widget(
            case,
            "w",
            {"stray": 1, "note": None, "maybe": None, "free": {"any": [1, {"b": None}]}, "port": "http", "rows": [{}]},
        ),
    )
    case.post(f"{path}?fieldValidation=Strict", _widget(case, "x", {"stray": 1}))


def schema_validation(case):
    path = _install(
        case,
        _version(
            "v1",
            _object(
                size=WHOLE | {"minimum": 1},
                mode=TEXT | {"enum": ["a", "b"]},
                id=TEXT | {"pattern": "^[a-z]+$", "maxLength": 3},
                tags={"type": "array", "items": TEXT, "x-kubernetes-list-type": "set"},
            )
            | {"required": ["size"]},
        ),
    )
    for wrong in (
        {},
        {"size": 0},
        {"size": "1"},
        {"size": 1.5},
        {"size": 1, "mode": "c"},
        {"size": 1, "id": "A"},
        {"size": 1, "id": "abcd"},
        {"size": 1, "tags": ["a", "a"]},
    ):
        case.post(path, _widget(case, "w", wrong))


def cel_rules(case):
    path = _install(
        case,
        _version(
            "v1",
            _object(
                low=WHOLE,
                high=WHOLE,
                id=TEXT
                | {
                    "maxLength": 20,
                    "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "is immutable"}],
                },
            )
            | {
                "x-kubernetes-validations": [
                    {"rule": "!has(self.high) || self.low <= self.high", "message": "low exceeds high"}
                ]
            },
        ),
    )
    case.post(path, _widget(case, "w", {"low": 2, "high": 1}))
    case.post(path, _widget(case, "w", {"low": 2, "id": "a"}))
    case.patch(f"{path}/w", {"spec": {"id": "b"}})


def status_scale_and_generation(case):
    path = _install(
        case,
        _version(
            "v1",
            _object(size=WHOLE),
            subresources={
                "status": {},
                "scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.ready"},
            },
        ),
    )
    seen = lambda w: [w["metadata"]["generation"], w["spec"], w.get("status")]
    case.post(path, _widget(case, "w", {"size": 1}, status={"ready": 9}), pick=seen)
    case.patch(f"{path}/w/status", {"spec": {"size": 7}, "status": {"ready": 1}}, pick=seen)
    case.patch(f"{path}/w/scale", {"spec": {"replicas": 4}})
    case.patch(f"{path}/w", {"metadata": {"labels": {"a": "b"}}}, pick=seen)


def without_a_status_subresource(case):
    path = _install(case, _version("v1", _object()))
    case.post(path, _widget(case, "w", {}, status={"ready": 1}))
    case.patch(f"{path}/w/status", {"status": {"ready": 2}})
    case.patch(f"{path}/w", {"status": {"ready": 2}}, pick=lambda w: w["metadata"]["generation"])


def stricter_than_built_in_kinds(case):
    path = _install(case, _version("v1", _object(size=WHOLE)))
    case.must_create(path, _widget(case, "w", {"size": 1}))
    case.put(f"{path}/w", _widget(case, "w", {"size": 2}))
    case.patch(f"{path}/w", {"spec": {"size": 2}}, STRATEGIC)
    case.get(path)


def two_versions(case):
    path = _install(
        case, _version("v1", _object(size=WHOLE)), _version("v2", _object(size=WHOLE), storage=False, deprecated=True)
    )
    case.must_create(path, _widget(case, "w", {"size": 1}))
    case.get(case.path("widgets/w", f"{case.id}.example.com/v2"))
    case.wait(lambda: case.read(f"/apis/{case.id}.example.com")["preferredVersion"], "preferred version")


def selectable_fields_and_columns(case):
    path = _install(
        case,
        _version(
            "v1",
            _object(color=TEXT),
            selectableFields=[{"jsonPath": ".spec.color"}],
            additionalPrinterColumns=[{"name": "Color", "type": "string", "jsonPath": ".spec.color"}],
        ),
    )
    for color in ("red", "blue"):
        case.must_create(path, _widget(case, color, {"color": color}))
    case.get(f"{path}?fieldSelector=spec.color%3Dred", pick=names)
    case.wait(lambda: "red" in case.kubectl("get", f"w{case.id}"))
    case.kubectl("get", f"w{case.id}")


def apply_follows_list_types(case):
    rows = {"type": "array", "items": _object(id=TEXT, n=WHOLE) | {"required": ["id"]}}
    path = _install(
        case,
        _version(
            "v1",
            _object(plain=rows, keyed=rows | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["id"]}),
        ),
    )
    case.managed_fields = True
    case.apply(f"{path}/w", "one", _widget(case, "w", {"plain": [{"id": "a"}], "keyed": [{"id": "a", "n": 1}]}))
    case.apply(f"{path}/w", "two", _widget(case, "w", {"keyed": [{"id": "b"}]}))
    case.apply(f"{path}/w", "two", _widget(case, "w", {"plain": [{"id": "b"}]}))


def deleting_the_definition_waits_for_its_objects(case):
    path = _install(case, _version("v1", _object()))
    case.must_create(path, _widget(case, "w", {}) | meta("w", finalizers=["example.com/hold"]))
    case.delete_unrecorded(f"{CRDS}/widgets.{case.id}.example.com")
    case.wait(lambda: "deletionTimestamp" in case.read(f"{path}/w")["metadata"], "the object is being deleted")
    case.must_patch(f"{path}/w", {"metadata": {"finalizers": None}})
    case.wait(lambda: not case.read(f"{CRDS}/widgets.{case.id}.example.com") and not case.read(path), "both are gone")
