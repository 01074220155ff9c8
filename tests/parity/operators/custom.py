"""Custom resources."""

from harness import STRATEGIC, meta, names

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def _object(**properties):
    return {"type": "object", "properties": properties}


def _version(name, spec_schema, storage=True, **more):
    schema = _object(spec=spec_schema, status=_object(ready=WHOLE))
    return {"name": name, "served": True, "storage": storage, "schema": {"openAPIV3Schema": schema}, **more}


def _definition(k, *versions, **more):
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        **meta(f"widgets.{k.id}.example.com"),
        "spec": {
            "group": f"{k.id}.example.com",
            "scope": "Namespaced",
            "versions": list(versions),
            "names": {"plural": "widgets", "kind": "Widget", "shortNames": [f"w{k.id}"]},
            **more,
        },
    }


def _install(k, *versions, **more):
    k.make(CRDS, _definition(k, *versions, **more))
    path = k.path("widgets", f"{k.id}.example.com/{versions[0]['name']}")
    k.wait(lambda: k.read(path))
    return path


def _widget(k, name, spec, at="v1", **more):
    return {"apiVersion": f"{k.id}.example.com/{at}", "kind": "Widget", **meta(name), "spec": spec, **more}


def establishes_and_appears_in_discovery(k):
    _install(k, _version("v1", _object(), subresources={"status": {}}))
    k.get(
        f"{CRDS}/widgets.{k.id}.example.com",
        pick=lambda seen: [seen["spec"]["names"], seen["spec"]["conversion"], seen["status"]],
    )
    k.wait(
        lambda: [
            [r["name"], r["kind"], sorted(r["verbs"])] for r in k.read(f"/apis/{k.id}.example.com/v1")["resources"]
        ],
        "discovery",
    )
    k.wait(lambda: f"apis/{k.id}.example.com/v1" in k.read("/openapi/v3")["paths"], "published in OpenAPI")


def invalid_definitions(k):
    k.post(CRDS, _definition(k, _version("v1", _object())) | meta("other.example.com"))
    k.post(CRDS, _definition(k, _version("v1", _object(a={"description": "no type"}))))
    k.post(CRDS, _definition(k, _version("v1", _object(a=WHOLE | {"default": "text"}))))


def pruning_and_defaults(k):
    path = _install(
        k,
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
    k.post(
        path,
        _widget(
            k,
            "w",
            {"stray": 1, "note": None, "maybe": None, "free": {"any": [1, {"b": None}]}, "port": "http", "rows": [{}]},
        ),
    )
    k.post(f"{path}?fieldValidation=Strict", _widget(k, "x", {"stray": 1}))


def schema_validation(k):
    path = _install(
        k,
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
        k.post(path, _widget(k, "w", wrong))


def cel_rules(k):
    path = _install(
        k,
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
    k.post(path, _widget(k, "w", {"low": 2, "high": 1}))
    k.post(path, _widget(k, "w", {"low": 2, "id": "a"}))
    k.patch(f"{path}/w", {"spec": {"id": "b"}})


def status_scale_and_generation(k):
    path = _install(
        k,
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
    k.post(path, _widget(k, "w", {"size": 1}, status={"ready": 9}), pick=seen)
    k.patch(f"{path}/w/status", {"spec": {"size": 7}, "status": {"ready": 1}}, pick=seen)
    k.patch(f"{path}/w/scale", {"spec": {"replicas": 4}})
    k.patch(f"{path}/w", {"metadata": {"labels": {"a": "b"}}}, pick=seen)


def without_a_status_subresource(k):
    path = _install(k, _version("v1", _object()))
    k.post(path, _widget(k, "w", {}, status={"ready": 1}))
    k.patch(f"{path}/w/status", {"status": {"ready": 2}})
    k.patch(f"{path}/w", {"status": {"ready": 2}}, pick=lambda w: w["metadata"]["generation"])


def stricter_than_built_in_kinds(k):
    path = _install(k, _version("v1", _object(size=WHOLE)))
    k.make(path, _widget(k, "w", {"size": 1}))
    k.put(f"{path}/w", _widget(k, "w", {"size": 2}))
    k.patch(f"{path}/w", {"spec": {"size": 2}}, STRATEGIC)
    k.get(path)


def two_versions(k):
    path = _install(
        k, _version("v1", _object(size=WHOLE)), _version("v2", _object(size=WHOLE), storage=False, deprecated=True)
    )
    k.make(path, _widget(k, "w", {"size": 1}))
    k.get(k.path("widgets/w", f"{k.id}.example.com/v2"))
    k.wait(lambda: k.read(f"/apis/{k.id}.example.com")["preferredVersion"], "preferred version")


def selectable_fields_and_columns(k):
    path = _install(
        k,
        _version(
            "v1",
            _object(color=TEXT),
            selectableFields=[{"jsonPath": ".spec.color"}],
            additionalPrinterColumns=[{"name": "Color", "type": "string", "jsonPath": ".spec.color"}],
        ),
    )
    for color in ("red", "blue"):
        k.make(path, _widget(k, color, {"color": color}))
    k.get(f"{path}?fieldSelector=spec.color%3Dred", pick=names)
    k.wait(lambda: "red" in k.kubectl("get", f"w{k.id}"))
    k.kubectl("get", f"w{k.id}")


def apply_follows_list_types(k):
    rows = {"type": "array", "items": _object(id=TEXT, n=WHOLE) | {"required": ["id"]}}
    path = _install(
        k,
        _version(
            "v1",
            _object(plain=rows, keyed=rows | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["id"]}),
        ),
    )
    k.managed_fields = True
    k.apply(f"{path}/w", "one", _widget(k, "w", {"plain": [{"id": "a"}], "keyed": [{"id": "a", "n": 1}]}))
    k.apply(f"{path}/w", "two", _widget(k, "w", {"keyed": [{"id": "b"}]}))
    k.apply(f"{path}/w", "two", _widget(k, "w", {"plain": [{"id": "b"}]}))


def deleting_the_definition_waits_for_its_objects(k):
    path = _install(k, _version("v1", _object()))
    k.make(path, _widget(k, "w", {}) | meta("w", finalizers=["example.com/hold"]))
    k.drop(f"{CRDS}/widgets.{k.id}.example.com")
    k.wait(lambda: "deletionTimestamp" in k.read(f"{path}/w")["metadata"], "the object is being deleted")
    k.edit(f"{path}/w", {"metadata": {"finalizers": None}})
    k.wait(lambda: not k.read(f"{CRDS}/widgets.{k.id}.example.com") and not k.read(path), "both are gone")
