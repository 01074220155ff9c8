"""Definitions that change while they have objects, and what reads and writes then do."""

from extensions import (
    CRDS,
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
from harness import JSON_PATCH, config_map, meta, name, names, spec, version


def _code(k, label, send):
    with k.quietly():
        send()
    k.see(label, k.code)


def object_that_was_never_migrated(k):
    schema = struct(a=TEXT)
    install(k, crd_version("v1", schema), crd_version("v2", schema, storage=False))
    k.make(widgets_path(k), widget(k, {"a": "1"}))
    redefine(k, crd_version("v1", schema, storage=False), crd_version("v2", schema))
    k.patch(crd_path(k), {"spec": {"versions": [crd_version("v2", schema)]}}, pick=name)
    k.edit(crd_path(k) + "/status", {"status": {"storedVersions": ["v2"]}})
    redefine(k, crd_version("v2", schema))
    path = widgets_path(k, "v2")
    k.get(f"{path}/w")
    _code(k, "patch", lambda: k.patch(f"{path}/w", {"spec": {"a": "2"}}))
    _code(k, "apply", lambda: k.apply(f"{path}/w", "one", widget(k, {"a": "2"}, at="v2")))
    _code(k, "delete", lambda: k.delete(f"{path}/w"))
    redefine(k, crd_version("v1", schema, storage=False), crd_version("v2", schema))
    k.get(f"{path}/w", pick=spec)


def entries_of_versions_that_a_built_in_kind_lacks(k):
    entry = lambda manager, at: {
        "manager": manager,
        "operation": "Apply",
        "apiVersion": at,
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:data": {"f:a": {}}},
    }
    path = k.path("configmaps")
    k.post(path, config_map("c", managedFields=[entry("old", "v1beta1"), entry("new", "v1")]), pick=owners)
    k.patch(f"{path}/c", {"metadata": {"managedFields": [entry("old", "other/v1"), entry("new", "v1")]}}, pick=owners)
    k.put(f"{path}/c", config_map("c", managedFields=[]), pick=owners)
    k.post(path, config_map("d", managedFields=[]), pick=owners)
    k.patch(f"{path}/d", [{"op": "replace", "path": "/metadata/managedFields", "value": []}], JSON_PATCH, pick=owners)


def empty_list_does_not_clear_the_entries_of_a_custom_object(k):
    path = install(k, crd_version("v1", struct(a=TEXT)))
    k.make(path, widget(k, {"a": "1"}))
    k.patch(f"{path}/w", {"metadata": {"managedFields": []}}, pick=owners)
    k.patch(f"{path}/w", {"metadata": {"managedFields": [{}]}}, pick=owners)


def items_that_have_no_key(k):
    path = k.path("serviceaccounts")
    account = lambda each, **more: {"apiVersion": "v1", "kind": "ServiceAccount", **meta(each), **more}
    k.post(path, account("a", secrets=[{"kind": "Secret"}]), pick=owners)
    k.apply(f"{path}/a", "one", account("a"), pick=owners)
    k.post(path, account("b", secrets=[{"name": "s"}]), pick=owners)
    k.patch(f"{path}/b", {"secrets": [{"kind": "Secret"}]}, pick=owners)
    k.apply(f"{path}/c", "one", account("c", secrets=[{"kind": "Secret"}]), pick=owners)
    k.post(path, account("d", imagePullSecrets=[{}]), pick=owners)
    pairs = array(struct(n=WHOLE) | {"x-kubernetes-map-type": "atomic"}) | {"x-kubernetes-list-type": "set"}
    widgets = install(k, crd_version("v1", struct(pairs=pairs)))
    k.post(widgets, widget(k, {"pairs": [{"n": 1}]}), pick=spec_and_owners)
    k.apply(f"{widgets}/x", "one", widget(k, {"pairs": [{"n": 1}]}, "x"), pick=spec_and_owners)


def field_that_changes_its_type_or_its_way_of_merging(k):
    rows = array(struct(id=TEXT, n=WHOLE), "id")
    path = install(k, crd_version("v1", struct(rows=rows, whole=array(struct(id=TEXT)), size=TEXT, note=TEXT)))
    k.apply(f"{path}/w", "one", widget(k, {"rows": [{"id": "a"}], "whole": [{"id": "a"}]}), pick=spec_and_owners)
    k.apply(f"{path}/x", "one", widget(k, {"size": "big"}, "x"), pick=spec_and_owners)
    swapped = struct(rows=array(rows["items"]), whole=array(struct(id=TEXT), "id"), size=WHOLE, note=TEXT)
    redefine(k, crd_version("v1", swapped))
    k.patch(f"{path}/w", {"spec": {"note": "a"}}, pick=spec_and_owners)
    k.apply(f"{path}/w", "two", widget(k, {"whole": [{"id": "b"}]}), pick=spec_and_owners)
    k.apply(f"{path}/w", "one", widget(k, {"note": "a"}), pick=spec_and_owners)
    k.apply(f"{path}/x", "one", widget(k, {"size": 1}, "x"), pick=spec_and_owners)
    k.patch(f"{path}/x", {"spec": {"size": 1}}, pick=spec_and_owners)


def default_status_is_added_when_it_is_read(k):
    status = lambda phase: struct(phase=TEXT, ready=WHOLE | {"default": 0}) | {"default": {"phase": phase}}
    versions = lambda phase: [crd_version("v1", struct(), status(phase), subresources={"status": {}})]
    path, seen = install(k, *versions("Waiting")), lambda each: [each.get("status"), each["metadata"]["generation"]]
    k.post(f"{path}?dryRun=All", widget(k, {}), pick=seen)
    k.apply(f"{path}/applied", "one", widget(k, {}, "applied"), pick=seen)
    made = k.post(path, widget(k, {}, status={"phase": "Done"}), pick=seen)
    k.put(f"{path}/w", made, pick=lambda each: [seen(each), version(each) == version(made)])
    k.patch(f"{path}/w/status", {"status": None}, pick=seen)
    redefine(k, *versions("New"))
    k.get(path, pick=lambda listing: [seen(each) for each in listing["items"]])


def webhook_that_adds_what_the_schema_lacks(k):
    asked = []

    def answer(route, request):
        asked.append([route, request["object"].get("spec")])
        value = None if request["name"] == "null" else "x"
        return patched({"op": "add", "path": "/spec/a", "value": value}, {"op": "add", "path": "/spec/b", "value": 1})

    path = install(k, crd_version("v1", struct(a=TEXT)))
    with webhooks(k, "mutating", answer, ["widgets"], routes=("first", "second"), group=f"{k.id}.example.com"):
        k.post(path, widget(k, {}), pick=spec_and_owners)
        k.patch(f"{path}/w", {"spec": {}}, pick=lambda each: [each["spec"], each["metadata"]["generation"]])
        k.post(path, widget(k, {}, "null"), pick=spec)
        k.see("asked", asked[:2])


def bundle_without_a_certificate(k):
    with review_server(None) as client:
        hook = {"conversionReviewVersions": ["v1"], "clientConfig": client("convert") | {"caBundle": "Cg=="}}
        k.make(CRDS, definition(k, crd_version("v1", struct()), conversion={"strategy": "Webhook", "webhook": hook}))
        k.wait(lambda: k.read(widgets_path(k)))
        k.post(widgets_path(k), widget(k, {}), pick=name)
        k.get(widgets_path(k), pick=names)
        _code(k, "discovery", lambda: k.get(f"/apis/{k.id}.example.com/v1"))
        k.patch(crd_path(k), {"spec": {"conversion": {"strategy": "None", "webhook": None}}}, pick=name)
        k.wait(lambda: k.read(f"/apis/{k.id}.example.com/v1")["resources"][0]["name"], "discovered")


def finalizers_that_get_a_warning(k):
    path = install(k, crd_version("v1", struct()))
    for index, finalizers in enumerate([["kubernetes"], ["orphan"], ["a.b", "c", "c"], ["example.com/a"]]):
        k.post(path, widget(k, {}) | meta(f"w{index}", finalizers=finalizers), pick=name)
        k.edit(f"{path}/w{index}", {"metadata": {"finalizers": None}})


def request_timeouts(k):
    for timeout in ("soon", "5", "0s", "-1s", "1m30s"):
        _code(k, timeout, lambda: k.get(k.path(f"configmaps?timeout={timeout}")))


def create_that_fails_still_costs_quota(k):
    hard = {"configmaps": "3"}
    k.make(k.path("resourcequotas"), meta("q") | {"spec": {"hard": hard}})
    k.edit(k.path("resourcequotas/q/status"), {"status": {"hard": hard, "used": {"configmaps": "0"}}})
    k.wait_for_caches()
    for _ in range(2):
        _code(k, "create", lambda: k.post(k.path("configmaps"), config_map("c")))
    k.get(k.path("resourcequotas/q"), pick=lambda quota: quota["status"]["used"])


def storage_version_hashes(k):
    for path in ("/api/v1", "/apis/autoscaling/v1", "/apis/events.k8s.io/v1", "/apis/authorization.k8s.io/v1"):
        listed = (each for each in k.read(path)["resources"] if "/" not in each["name"])
        k.see(path, {each["name"]: each["storageVersionHash"] for each in listed if "storageVersionHash" in each})


def objects_that_etcd_would_not_take(k):
    path = install(k, crd_version("v1", struct(text=TEXT, notes={"type": "object", "additionalProperties": TEXT})))
    tracked = lambda each: "managedFields" in each["metadata"]
    large = widget(k, {"text": "x" * 1_600_000})
    k.post(f"{path}?dryRun=All", large, pick=tracked)
    k.post(path, large, pick=tracked)
    notes = {"notes": {f"{index:01000}": "" for index in range(900)}}
    k.apply(f"{path}/w", "one", widget(k, notes), pick=tracked)
    k.post(path, widget(k, notes), pick=tracked)
    # Base64 makes this too large as JSON, and protobuf does without it.
    secret = meta("s", annotations={"a": "x" * 250_000}) | {"stringData": {"a": "x" * 1_040_000}}
    k.post(k.path("secrets"), secret, pick=tracked)
