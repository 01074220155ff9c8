"""What people reported about the API server. Each case names the public reports that it comes from."""

import base64
import json
import subprocess
import tempfile

from extensions import (
    CRDS,
    FLAG,
    NEW_KEY,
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
    validations,
    webhooks,
    widget,
    widgets_path,
)
from harness import (
    JSON_PATCH,
    STRATEGIC,
    TABLE,
    config_map,
    container,
    meta,
    name,
    names,
    nothing,
    owner,
    pod,
    spec,
    template,
    version,
    workload,
)

APPS, BATCH = "apps/v1", "batch/v1"


def _service(name, **spec):
    return {"apiVersion": "v1", "kind": "Service", **meta(name), "spec": {"ports": [{"port": 80}], **spec}}


def apply_empties_a_struct(k):
    """kubernetes 135841, 104694: a struct that had content is applied as {}."""
    path = install(k, crd_version("v1", struct(sync=struct(auto=struct(heal=FLAG)), note=TEXT))) + "/w"
    k.apply(path, "one", widget(k, {"sync": {"auto": {"heal": True}}}), pick=spec_and_owners)
    k.apply(path, "one", widget(k, {"sync": {"auto": {}}}), pick=spec_and_owners)
    k.get(path, pick=spec)


def apply_drops_a_struct(k):
    """kubernetes 103011, 117447: the only field of a struct, or the struct, is left out."""
    path = install(k, crd_version("v1", struct(tls=struct(on=FLAG) | {"required": ["on"]}, note=TEXT)))
    for each, later in (("a", {"note": "x"}), ("b", {}), ("c", None)):
        k.apply(f"{path}/{each}", "one", widget(k, {"tls": {"on": True}}, each), pick=spec)
        k.apply(f"{path}/{each}", "one", widget(k, later, each), pick=spec_and_owners)


def apply_null_over_a_value(k):
    """structured-merge-diff 330, kubernetes 101036: null is applied to fields that hold something."""
    maybe = {"nullable": True}
    path = (
        install(
            k,
            crd_version(
                "v1",
                struct(
                    box=struct(n=WHOLE) | {"required": ["n"]} | maybe,
                    word=TEXT | maybe,
                    rows=array(TEXT) | maybe,
                    strict=TEXT,
                    kept=TEXT,
                ),
            ),
        )
        + "/w"
    )
    full = {"box": {"n": 1}, "word": "a", "rows": ["a"], "strict": "a", "kept": "a"}
    for field in ("box", "word", "rows", "strict"):
        k.apply(path, "one", widget(k, full), pick=nothing)
        k.apply(path, "one", widget(k, full | {field: None}), pick=spec_and_owners)


def apply_after_a_version_is_removed(k):
    """kubernetes 111937, cluster-api 10051: a manager's entry names a version that the definition has lost."""
    schema = struct(a=TEXT, b=TEXT)
    path = install(k, crd_version("v2", schema), crd_version("v1", schema, storage=False)) + "/w"
    k.apply(widgets_path(k) + "/w", "old", widget(k, {"a": "1"}), pick=spec_and_owners)
    redefine(k, crd_version("v2", schema))
    k.apply(path, "new", widget(k, {"b": "1"}, at="v2"), pick=spec_and_owners)
    k.patch(path, {"spec": {"b": "2"}}, pick=spec_and_owners)


def apply_through_a_conversion(k):
    """kubernetes 117260: managers use two versions, and the webhook renames the field."""

    def convert(_, request):
        old, new = ("size", "count") if request["desiredAPIVersion"].endswith("v2") else ("count", "size")
        moved = [
            each
            | {"apiVersion": request["desiredAPIVersion"]}
            | (
                {"spec": {new if key == old else key: value for key, value in each["spec"].items()}}
                if each.get("spec")
                else {}
            )
            for each in request["objects"]
        ]
        return {"result": {"status": "Success"}, "convertedObjects": moved}

    with review_server(convert) as client:
        hook = {
            "strategy": "Webhook",
            "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client("convert")},
        }
        install(
            k,
            crd_version("v1", struct(size=WHOLE, note=TEXT)),
            crd_version("v2", struct(count=WHOLE, note=TEXT), storage=False),
            conversion=hook,
        )
        k.apply(widgets_path(k) + "/w", "one", widget(k, {"size": 1, "note": "a"}), pick=spec_and_owners)
        k.apply(widgets_path(k, "v2") + "/w", "two", widget(k, {"count": 2}, at="v2"), pick=spec_and_owners)
        k.apply(widgets_path(k, "v2") + "/w", "one", widget(k, {"note": "a"}, at="v2"), pick=spec_and_owners)
        k.drop(widgets_path(k) + "/w")


def apply_after_a_map_becomes_atomic(k):
    """structured-merge-diff 170: the definition changes how a field merges while it has owners."""
    labels = {"type": "object", "additionalProperties": TEXT}
    path = install(k, crd_version("v1", struct(match=labels, note=TEXT))) + "/w"
    k.apply(path, "one", widget(k, {"match": {"a": "1"}}), pick=spec_and_owners)
    redefine(k, crd_version("v1", struct(match=labels | {"x-kubernetes-map-type": "atomic"}, note=TEXT)))
    k.apply(path, "two", widget(k, {"note": "x"}), pick=spec_and_owners)
    k.apply(path, "two", widget(k, {"match": {"b": "1"}}), pick=spec_and_owners)


def apply_conditions_from_two_controllers(k):
    """kubernetes 88901: conditions of a custom resource, applied to status by two managers."""
    status = struct(conditions=array(struct(type=TEXT, status=TEXT), "type"), phase=TEXT)
    path = install(k, crd_version("v1", struct(size=WHOLE), status, subresources={"status": {}})) + "/w"
    seen = lambda w: [w["metadata"]["generation"], w["metadata"].get("labels"), w["spec"], w.get("status"), owners(w)]
    report = lambda *pairs: (
        widget(k, {"size": 9}, status={"conditions": [{"type": a, "status": b} for a, b in pairs]})
        | meta("w", labels={"a": "b"})
    )
    k.apply(path, "user", widget(k, {"size": 1}, status={"phase": "Done"}), pick=seen)
    k.apply(f"{path}/status", "one", report(("Ready", "False")), pick=seen)
    k.apply(f"{path}/status", "two", report(("Synced", "True")), pick=seen)
    k.apply(f"{path}/status", "two", report(("Ready", "True")), pick=seen)
    k.apply(f"{path}/status", "one", report(), pick=seen)
    k.apply(f"{path}/status", "two", report(), pick=seen)
    k.apply(f"{path}/status", "two", widget(k, None), pick=seen)


def placeholder_conversion_bundle(k):
    """kubernetes 125569, 123835: a definition ships with a newline for its caBundle."""
    with review_server(None) as client:
        hook = lambda **more: {
            "strategy": "Webhook",
            "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client("convert") | more},
        }
        conditions = lambda seen: [[c["type"], c["status"], c["reason"]] for c in seen["status"]["conditions"]]
        k.make(CRDS, definition(k, crd_version("v1", struct()), conversion=hook(caBundle="Cg==")))
        k.wait_for_caches()
        k.get(crd_path(k), pick=conditions)
        k.get(widgets_path(k), pick=names)
        k.edit(crd_path(k), {"spec": {"conversion": hook()}})
        k.wait(lambda: k.read(widgets_path(k)) and conditions(k.read(crd_path(k))), "served once the bundle is real")
        k.patch(crd_path(k), {"spec": {"conversion": hook(caBundle="Cg==")}}, pick=name)


def scale_without_a_count(k):
    """kubernetes 111781: the field behind the scale subresource is absent."""
    scale = {
        "specReplicasPath": ".spec.pool.size",
        "statusReplicasPath": ".status.ready",
        "labelSelectorPath": ".status.selector",
    }
    path = install(
        k,
        crd_version(
            "v1",
            struct(pool=struct(size=WHOLE | {"maximum": 5})),
            struct(ready=WHOLE, selector=TEXT),
            subresources={"status": {}, "scale": scale},
        ),
    )
    k.make(path, widget(k, {}))
    k.get(f"{path}/w/scale")
    k.patch(f"{path}/w/scale", {"metadata": {"labels": {"a": "b"}}})
    for count in (2, 9, -1, 0):
        k.patch(f"{path}/w/scale", {"spec": {"replicas": count}})
    k.patch(f"{path}/w", {"spec": {"pool": {"size": -1}}}, pick=spec)
    k.patch(
        f"{path}/w/status", {"status": {"ready": 1, "selector": "not a (selector"}}, pick=lambda seen: seen["status"]
    )
    k.get(
        f"{path}/w/scale",
        TABLE,
        pick=lambda seen: [seen["kind"], [c["name"] for c in seen.get("columnDefinitions", [])]],
    )
    k.get(f"{path}/w", pick=spec_and_owners)


def published_schema(k):
    """kubernetes 78784, pulumi-kubernetes 4589: what each OpenAPI document keeps of a custom schema."""
    install(
        k,
        crd_version(
            "v1",
            struct(
                maybe=struct(n=WHOLE) | {"nullable": True},
                size=WHOLE | {"default": 1, "minimum": 0},
                mode=TEXT | {"enum": ["a"], "description": "How."},
                port={"x-kubernetes-int-or-string": True, "anyOf": [WHOLE, TEXT]},
                free=struct(n=WHOLE) | {"x-kubernetes-preserve-unknown-fields": True},
                inner=struct(spec=struct()) | {"x-kubernetes-embedded-resource": True},
                rows=array(struct(id=TEXT), "id"),
            )
            | {"required": ["maybe", "mode"]}
            | validations("has(self.mode)"),
        ),
    )
    bare = lambda value: (
        {key: bare(each) for key, each in value.items() if key != "description" or each == "How."}
        if isinstance(value, dict)
        else value
    )
    model = f"com.example.{k.id}.v1.Widget"
    k.wait(lambda: bare(k.read("/openapi/v2")["definitions"][model]), "version 2")
    document = k.wait(lambda: k.read(f"/openapi/v3/apis/{k.id}.example.com/v1"))
    k.see("version 3", bare(document["components"]["schemas"][model]))
    k.see(
        "operations",
        {
            path: {verb: each["operationId"].lower() for verb, each in verbs.items() if verb != "parameters"}
            for path, verbs in document["paths"].items()
        },
    )


def metadata_only_writes_and_watches(k):
    """controller-runtime 1789, kube-rs 1193: each verb when the client asks for metadata alone."""
    one, many = (f"application/json;as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1" for suffix in ("", "List"))
    shape = lambda seen: [seen.get("apiVersion"), seen.get("kind"), sorted(seen)]
    path = k.path("configmaps")
    start = version(k.post(path, config_map("a", finalizers=["example.com/hold"]), headers={"Accept": one}, pick=shape))
    k.patch(f"{path}/a", {"data": {"b": "2"}}, headers={"Accept": one}, pick=shape)
    k.delete(f"{path}/a", headers={"Accept": one}, pick=shape)
    k.make(path, config_map("b"))
    k.delete(f"{path}/b", headers={"Accept": one}, pick=shape)
    k.get(path, one, pick=shape)
    k.get(f"{path}/a", many, pick=shape)
    k.get(f"{path}/a", one.replace("v=v1", "v=v1beta1"), pick=shape)
    k.delete(path, headers={"Accept": many}, pick=shape)
    for query, accept in ((f"resourceVersion={start}", one), ("resourceVersion=0", TABLE)):
        lines = (
            k.cluster.send("GET", f"{path}?watch=true&timeoutSeconds=1&{query}", None, {"Accept": accept})
            .read()
            .splitlines()
        )
        k.see("watched", [[event["type"], shape(event["object"])] for event in map(json.loads, lines)])


def warnings_that_operators_log(k):
    """kubernetes 134040, longhorn 13631, percona-xtradb-cluster-operator 1689: which requests get a warning."""
    widgets = install(k, crd_version("v1", struct()))
    k.post(k.path("services"), _service("a", clusterIP="None"), pick=name)
    k.post(
        k.path("services"),
        _service("b", clusterIP="None", sessionAffinity="ClientIP", externalIPs=["192.0.2.1"]),
        pick=name,
    )
    k.get(k.path("endpoints"), pick=names)
    k.get(k.path("endpoints/none"))
    k.post(widgets, widget(k, {}) | meta("w", finalizers=["cleanup"]), pick=name)
    k.patch(f"{widgets}/w", {"metadata": {"labels": {"a": "b"}}}, pick=name)
    k.patch(f"{widgets}/w", {"metadata": {"finalizers": ["cleanup", "example.com"]}}, pick=name)
    k.edit(f"{widgets}/w", {"metadata": {"finalizers": None}})
    k.post(k.path("configmaps"), config_map("c", finalizers=["cleanup"]), pick=name)
    twice = config_map("d", ownerReferences=2 * [owner(k.make(k.path("configmaps"), config_map("e")))])
    k.post(k.path("configmaps"), twice, pick=lambda seen: len(seen["metadata"]["ownerReferences"]))
    k.post(
        k.path("deployments", APPS),
        workload(
            "Deployment",
            "a.b",
            {
                "nodeSelector": {"beta.kubernetes.io/os": "linux"},
                "containers": [container(env=2 * [{"name": "A"}], resources={"limits": {"memory": "100m"}})],
            },
        ),
        pick=name,
    )
    k.make(k.path("jobs", BATCH), meta("j") | {"spec": {"template": template("j", restartPolicy="Never")}})
    k.delete(k.path("jobs/j", BATCH), pick=lambda seen: seen["metadata"].get("finalizers"))


def tokens_for_an_audience_and_a_pod(k):
    """kubernaut 1900, spire 5142: a token is asked for with an audience and a binding, and then reviewed."""
    k.make(k.path("serviceaccounts"), meta("robot"))
    k.make(k.path("pods"), pod("p", serviceAccountName="robot", nodeName="n"))
    k.make(k.path("pods"), pod("other"))
    ask = lambda **fields: k.post(k.path("serviceaccounts/robot/token"), {"spec": fields}, pick=spec)
    review = lambda token, *audiences: k.post(
        "/apis/authentication.k8s.io/v1/tokenreviews",
        {"spec": {"token": token, "audiences": audiences}},
        pick=lambda seen: seen["status"] | {"error": "error" in seen["status"]},
    )
    bound = lambda pod_name, **more: {"apiVersion": "v1", "kind": "Pod", "name": pod_name, **more}
    token = ask(audiences=["vault", "mesh"], boundObjectRef=bound("p"))["status"]["token"]
    claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    k.see(
        "claims", [sorted(claims), claims["aud"], claims["sub"], claims["exp"] - claims["iat"], claims["kubernetes.io"]]
    )
    review(token)
    review(token, "mesh", "else")
    k.get("/api", token=token)
    ask(expirationSeconds=60)
    ask(boundObjectRef=bound("other"))
    ask(boundObjectRef=bound("none"))
    ask(boundObjectRef=bound("p", uid="wrong"))
    ask(boundObjectRef=bound("p", kind="ConfigMap"))


def signing_request_is_approved_and_signed(k):
    """kubernetes 108633: which subresource may write which part of a signing request."""
    with tempfile.TemporaryDirectory() as at:
        run = lambda more: base64.b64encode(
            subprocess.run(
                f"openssl req {more} {NEW_KEY} -subj /CN=ada".split(),
                cwd=at,
                check=True,
                capture_output=True,
            ).stdout
        ).decode()
        request, certificate = run("-new"), run("-x509")
    root = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
    k.make(
        root,
        meta(k.id)
        | {
            "spec": {
                "request": request,
                "signerName": "example.com/signer",
                "usages": ["client auth"],
                "username": "forged",
            }
        },
    )
    holds = lambda *kinds, status="True": {
        "status": {"conditions": [{"type": kind, "status": status} for kind in kinds]}
    }
    seen = lambda csr: [
        csr["spec"]["usages"],
        csr["spec"]["username"] == "forged",
        csr["status"].get("conditions"),
        "certificate" in csr["status"],
    ]
    for part, change in (
        ("", holds("Approved") | {"spec": {"usages": ["server auth"]}}),
        ("/status", holds("Approved")),
        ("/approval", holds("Approved", status="False")),
        ("/approval", holds("Approved", "Denied")),
        ("/approval", holds("Approved")),
        ("/approval", holds()),
        ("/approval", {"status": {"certificate": certificate}}),
        ("/status", {"status": {"certificate": "Cg=="}}),
        ("/status", {"status": {"certificate": certificate}}),
        ("/status", {"status": {"certificate": None}}),
    ):
        k.patch(f"{root}/{k.id}{part}", change, pick=seen)
    k.get(f"{root}/{k.id}", TABLE, pick=lambda table: table["rows"][0]["cells"][-2:])


def new_object_shows_its_default_status(k):
    """gateway-api 470: the schema gives status a default, and status is a subresource."""
    waiting = {"conditions": [{"type": "Accepted", "status": "Unknown"}]}
    status = struct(conditions=array(struct(type=TEXT, status=TEXT), "type")) | {"default": waiting}
    column = {"name": "Accepted", "type": "string", "jsonPath": ".status.conditions[0].status"}
    path = install(
        k, crd_version("v1", struct(), status, subresources={"status": {}}, additionalPrinterColumns=[column])
    )
    start, status_of = version(k.read(path)), lambda seen: seen.get("status")
    k.post(path, widget(k, {}), pick=status_of)
    k.get(f"{path}/w", pick=status_of)
    k.get(path, TABLE, pick=lambda seen: seen["rows"][0]["cells"])
    k.watch(path, f"resourceVersion={start}", status_of)
    k.patch(
        f"{path}/w/status",
        [{"op": "replace", "path": "/status/conditions/0/status", "value": "True"}],
        JSON_PATCH,
        pick=status_of,
    )


def webhook_for_an_equivalent_version(k):
    """cluster-api 2442, cloud-on-k8s 4271: a webhook names one version and the client uses another."""
    asked = []

    def answer(_, request):
        asked.append(
            [request["kind"], request["requestKind"], request["object"]["apiVersion"], request["object"]["spec"]]
        )
        return patched(
            {"op": "add", "path": "/spec/a", "value": "set"},
            {"op": "add", "path": "/spec/stray", "value": 1},
            {"op": "add", "path": "/spec/rows", "value": [{}]},
        )

    rows = array(struct(n=WHOLE | {"default": 1}))
    install(
        k,
        crd_version("v1", struct(a=TEXT, rows=rows, old=TEXT | {"default": "o"})),
        crd_version("v2", struct(a=TEXT, rows=rows, new=TEXT), storage=False),
    )
    rules = [
        {
            "apiGroups": [f"{k.id}.example.com"],
            "apiVersions": ["v1"],
            "resources": ["widgets"],
            "operations": ["CREATE"],
        }
    ]
    for policy in ("Equivalent", "Exact"):
        with webhooks(k, "mutating", answer, [], rules=rules, matchPolicy=policy):
            k.post(widgets_path(k, "v2"), widget(k, {"new": "n"}, policy.lower(), "v2"), pick=spec_and_owners)
            k.get(f"{widgets_path(k)}/{policy.lower()}", pick=spec)
            k.see("asked", asked)


def apply_after_an_ordinary_create(k):
    """kustomize-controller 486, helm 31516: one manager creates and then applies, and clears the old entry."""
    path = k.path("configmaps/c")
    seen = lambda c: [c.get("data"), owners(c)]
    k.post(k.path("configmaps?fieldManager=tool"), config_map("c", {"a": "1", "b": "1"}), pick=seen)
    k.apply(path, "tool", config_map("c", {"a": "2"}), pick=seen)
    k.apply(path, "tool", config_map("c", {"a": "2"}), force=True, pick=seen)
    k.patch(path, {"metadata": {"managedFields": []}}, pick=seen)
    k.patch(path, {"metadata": {"managedFields": [{}]}}, pick=seen)
    k.patch(path, {"data": {"c": "1"}}, pick=seen)
    k.apply(path, "tool", config_map("c", {"a": "2"}), pick=seen)
    k.apply(path, "tool", config_map("c", managedFields=[{"manager": "x"}]), pick=seen)


def events_that_recorders_send(k):
    """kube-rs 870, kopf 164, kubernetes 89062: events about cluster-wide objects, their times, and their series."""
    node, when = {"kind": "Node", "name": "n"}, "2026-01-01T00:00:00.000000Z"
    modern = lambda each, **more: (
        meta(each)
        | {
            "eventTime": when,
            "regarding": {"kind": "Pod", "name": "p", "namespace": k.id},
            "type": "Normal",
            "reason": "R",
            "action": "A",
            "reportingController": "example.com/c",
            "reportingInstance": "i",
            "note": "n",
            **more,
        }
    )
    path = k.path("events", "events.k8s.io/v1")
    k.post(k.path("events"), meta("a") | {"involvedObject": node})
    k.post(k.path("events"), meta("a") | {"involvedObject": node | {"namespace": k.id}, "eventTime": when})
    k.post(path, modern("a", regarding=node))
    k.post("/apis/events.k8s.io/v1/namespaces/default/events?dryRun=All", modern("a", regarding=node), pick=name)
    for more in (
        {"eventTime": "2026-01-01T00:00:00Z"},
        {"note": "x" * 1025},
        {"type": "Odd"},
        {"deprecatedCount": 1},
        {"series": {"count": 1, "lastObservedTime": when}},
        {},
    ):
        k.post(path, modern("b", **more), pick=name)
    k.patch(
        f"{path}/b", {"series": {"count": 2, "lastObservedTime": when}}, STRATEGIC, pick=lambda seen: seen["series"]
    )
    k.patch(f"{path}/b", {"note": "other"}, pick=name)
    k.patch(k.path("events/b"), {"message": "other"})
    k.get(f"{path}?fieldSelector=regarding.name%3Dp,reportingController%3Dexample.com/c", pick=names)


def applier_that_owns_only_the_name(k):
    """Cluster API gives a manager an entry with nothing but the object's name, and then applies."""
    at = k.path("configmaps/a")
    k.make(k.path("configmaps"), config_map("a"))
    k.edit(
        at,
        {
            "metadata": {
                "managedFields": [
                    {
                        "manager": "m",
                        "operation": "Apply",
                        "apiVersion": "v1",
                        "fieldsType": "FieldsV1",
                        "fieldsV1": {"f:metadata": {"f:name": {}}},
                    }
                ]
            }
        },
    )
    k.apply(at, "m", config_map("a", {"b": "2"}), pick=lambda thing: [thing["data"], owners(thing)])


def dry_run_goes_through_the_storage_version(k):
    """Cluster API compares a dry run with what is stored, and loops for ever if the conversion is skipped."""

    def convert(_, request):
        kept = [
            each | {"apiVersion": request["desiredAPIVersion"], "spec": {"note": each.get("spec", {}).get("note", "")}}
            for each in request["objects"]
        ]
        return {"result": {"status": "Success"}, "convertedObjects": kept}

    with review_server(convert) as client:
        hook = {
            "strategy": "Webhook",
            "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client("convert")},
        }
        shape = struct(note=TEXT, lost=TEXT)
        install(k, crd_version("v1", shape, storage=False), crd_version("v2", shape), conversion=hook)
        for query in "?dryRun=All", "":
            k.post(widgets_path(k) + query, widget(k, {"note": "a", "lost": "x"}), pick=spec)
        k.patch(widgets_path(k) + "/w?dryRun=All", {"spec": {"lost": "y"}}, pick=spec)
        k.drop(widgets_path(k) + "/w")
