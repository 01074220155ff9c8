"""Definitions that change while they have objects, and what reads and writes then do."""

from extensions import (
    TEXT,
    WHOLE,
    array,
    crd_path,
    crd_version,
    definition,
    install,
    owners,
    patched,
    redefine,
    review_server,
    spec_and_owners,
    struct,
    webhooks,
    widget,
    widgets_path,
)
from harness import CRDS, JSON_PATCH, config_map, meta, name, names, spec, version


def _code(case, label, send):
    with case.unrecorded():
        send()
    case.record(label, case.code)


def object_that_was_never_migrated(case):
    schema = struct(a=TEXT)
    install(case, crd_version("v1", schema), crd_version("v2", schema, storage=False))
    case.must_create(widgets_path(case), widget(case, {"a": "1"}))
    redefine(case, crd_version("v1", schema, storage=False), crd_version("v2", schema))
    case.patch(crd_path(case), {"spec": {"versions": [crd_version("v2", schema)]}}, pick=name)
    case.must_patch(crd_path(case) + "/status", {"status": {"storedVersions": ["v2"]}})
    redefine(case, crd_version("v2", schema))
    path = widgets_path(case, "v2")
    case.get(f"{path}/w")
    _code(case, "patch", lambda: case.patch(f"{path}/w", {"spec": {"a": "2"}}))
    _code(case, "apply", lambda: case.apply(f"{path}/w", "one", widget(case, {"a": "2"}, at="v2")))
    _code(case, "delete", lambda: case.delete(f"{path}/w"))
    redefine(case, crd_version("v1", schema, storage=False), crd_version("v2", schema))
    case.get(f"{path}/w", pick=spec)


def entries_of_versions_that_a_built_in_kind_lacks(case):
    entry = lambda manager, at: {
        "manager": manager,
        "operation": "Apply",
        "apiVersion": at,
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:data": {"f:a": {}}},
    }
    path = case.path("configmaps")
    case.post(path, config_map("c", managedFields=[entry("old", "v1beta1"), entry("new", "v1")]), pick=owners)
    case.patch(
        f"{path}/c", {"metadata": {"managedFields": [entry("old", "other/v1"), entry("new", "v1")]}}, pick=owners
    )
    case.put(f"{path}/c", config_map("c", managedFields=[]), pick=owners)
    case.post(path, config_map("d", managedFields=[]), pick=owners)
    case.patch(
        f"{path}/d", [{"op": "replace", "path": "/metadata/managedFields", "value": []}], JSON_PATCH, pick=owners
    )


def empty_list_does_not_clear_the_entries_of_a_custom_object(case):
    path = install(case, crd_version("v1", struct(a=TEXT)))
    case.must_create(path, widget(case, {"a": "1"}))
    case.patch(f"{path}/w", {"metadata": {"managedFields": []}}, pick=owners)
    case.patch(f"{path}/w", {"metadata": {"managedFields": [{}]}}, pick=owners)


def items_that_have_no_key(case):
    path = case.path("serviceaccounts")
    account = lambda each, **more: {"apiVersion": "v1", "kind": "ServiceAccount", **meta(each), **more}
    case.post(path, account("a", secrets=[{"kind": "Secret"}]), pick=owners)
    case.apply(f"{path}/a", "one", account("a"), pick=owners)
    case.post(path, account("b", secrets=[{"name": "s"}]), pick=owners)
    case.patch(f"{path}/b", {"secrets": [{"kind": "Secret"}]}, pick=owners)
    case.apply(f"{path}/c", "one", account("c", secrets=[{"kind": "Secret"}]), pick=owners)
    case.post(path, account("d", imagePullSecrets=[{}]), pick=owners)
    pairs = array(struct(n=WHOLE) | {"x-kubernetes-map-type": "atomic"}) | {"x-kubernetes-list-type": "set"}
    widgets = install(case, crd_version("v1", struct(pairs=pairs)))
    case.post(widgets, widget(case, {"pairs": [{"n": 1}]}), pick=spec_and_owners)
    case.apply(f"{widgets}/x", "one", widget(case, {"pairs": [{"n": 1}]}, "x"), pick=spec_and_owners)


def field_that_changes_its_type_or_its_way_of_merging(case):
    rows = array(struct(id=TEXT, n=WHOLE), "id")
    path = install(case, crd_version("v1", struct(rows=rows, whole=array(struct(id=TEXT)), size=TEXT, note=TEXT)))
    case.apply(f"{path}/w", "one", widget(case, {"rows": [{"id": "a"}], "whole": [{"id": "a"}]}), pick=spec_and_owners)
    case.apply(f"{path}/x", "one", widget(case, {"size": "big"}, "x"), pick=spec_and_owners)
    swapped = struct(rows=array(rows["items"]), whole=array(struct(id=TEXT), "id"), size=WHOLE, note=TEXT)
    redefine(case, crd_version("v1", swapped))
    case.patch(f"{path}/w", {"spec": {"note": "a"}}, pick=spec_and_owners)
    case.apply(f"{path}/w", "two", widget(case, {"whole": [{"id": "b"}]}), pick=spec_and_owners)
    case.apply(f"{path}/w", "one", widget(case, {"note": "a"}), pick=spec_and_owners)
    case.apply(f"{path}/x", "one", widget(case, {"size": 1}, "x"), pick=spec_and_owners)
    case.patch(f"{path}/x", {"spec": {"size": 1}}, pick=spec_and_owners)


def default_status_is_added_when_it_is_read(case):
    status = lambda phase: struct(phase=TEXT, ready=WHOLE | {"default": 0}) | {"default": {"phase": phase}}
    versions = lambda phase: [crd_version("v1", struct(), status(phase), subresources={"status": {}})]
    path = install(case, *versions("Waiting"))
    seen = lambda each: [each.get("status"), each["metadata"]["generation"]]
    case.post(f"{path}?dryRun=All", widget(case, {}), pick=seen)
    case.apply(f"{path}/applied", "one", widget(case, {}, "applied"), pick=seen)
    made = case.post(path, widget(case, {}, status={"phase": "Done"}), pick=seen)
    case.put(f"{path}/w", made, pick=lambda each: [seen(each), version(each) == version(made)])
    case.patch(f"{path}/w/status", {"status": None}, pick=seen)
    redefine(case, *versions("New"))
    case.get(path, pick=lambda listing: [seen(each) for each in listing["items"]])


def webhook_that_adds_what_the_schema_lacks(case):
    asked = []

    def answer(route, request):
        asked.append([route, request["object"].get("spec")])
        value = None if request["name"] == "null" else "x"
        return patched({"op": "add", "path": "/spec/a", "value": value}, {"op": "add", "path": "/spec/b", "value": 1})

    path = install(case, crd_version("v1", struct(a=TEXT)))
    with webhooks(case, "mutating", answer, ["widgets"], routes=("first", "second"), group=f"{case.id}.example.com"):
        case.post(path, widget(case, {}), pick=spec_and_owners)
        case.patch(f"{path}/w", {"spec": {}}, pick=lambda each: [each["spec"], each["metadata"]["generation"]])
        case.post(path, widget(case, {}, "null"), pick=spec)
        case.record("asked", asked[:2])


def bundle_without_a_certificate(case):
    with review_server(None) as client:
        hook = {"conversionReviewVersions": ["v1"], "clientConfig": client("convert") | {"caBundle": "Cg=="}}
        case.must_create(
            CRDS, definition(case, crd_version("v1", struct()), conversion={"strategy": "Webhook", "webhook": hook})
        )
        case.wait(lambda: case.read(widgets_path(case)))
        case.post(widgets_path(case), widget(case, {}), pick=name)
        case.get(widgets_path(case), pick=names)
        _code(case, "discovery", lambda: case.get(f"/apis/{case.id}.example.com/v1"))
        case.patch(crd_path(case), {"spec": {"conversion": {"strategy": "None", "webhook": None}}}, pick=name)
        case.wait(lambda: case.read(f"/apis/{case.id}.example.com/v1")["resources"][0]["name"], "discovered")


def finalizers_that_get_a_warning(case):
    path = install(case, crd_version("v1", struct()))
    for index, finalizers in enumerate([["kubernetes"], ["orphan"], ["a.b", "c", "c"], ["example.com/a"]]):
        case.post(path, widget(case, {}) | meta(f"w{index}", finalizers=finalizers), pick=name)
        case.must_patch(f"{path}/w{index}", {"metadata": {"finalizers": None}})


def request_timeouts(case):
    for timeout in ("soon", "5", "0s", "-1s", "1m30s"):
        _code(case, timeout, lambda: case.get(case.path(f"configmaps?timeout={timeout}")))


def create_that_fails_still_costs_quota(case):
    hard = {"configmaps": "3"}
    case.must_create(case.path("resourcequotas"), meta("q") | {"spec": {"hard": hard}})
    case.must_patch(case.path("resourcequotas/q/status"), {"status": {"hard": hard, "used": {"configmaps": "0"}}})
    case.wait_for_caches()
    for _ in range(2):
        _code(case, "create", lambda: case.post(case.path("configmaps"), config_map("c")))
    case.get(case.path("resourcequotas/q"), pick=lambda quota: quota["status"]["used"])


def storage_version_hashes(case):
    for path in ("/api/v1", "/apis/autoscaling/v1", "/apis/events.k8s.io/v1", "/apis/authorization.k8s.io/v1"):
        listed = (each for each in case.read(path)["resources"] if "/" not in each["name"])
        case.record(path, {each["name"]: each["storageVersionHash"] for each in listed if "storageVersionHash" in each})


def objects_that_etcd_would_not_take(case):
    path = install(case, crd_version("v1", struct(text=TEXT, notes={"type": "object", "additionalProperties": TEXT})))
    tracked = lambda each: "managedFields" in each["metadata"]
    large = widget(case, {"text": "x" * 1_600_000})
    case.post(f"{path}?dryRun=All", large, pick=tracked)
    case.post(path, large, pick=tracked)
    notes = {"notes": {f"{index:01000}": "" for index in range(900)}}
    case.apply(f"{path}/w", "one", widget(case, notes), pick=tracked)
    case.post(path, widget(case, notes), pick=tracked)
    # This is too large as JSON, because of base64, but not as protobuf.
    secret = meta("s", annotations={"a": "x" * 250_000}) | {"stringData": {"a": "x" * 1_040_000}}
    case.post(case.path("secrets"), secret, pick=tracked)
