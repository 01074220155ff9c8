"""What people reported about the API server. Each case names the public reports that it comes from."""

import base64
import json
import subprocess
import tempfile

from extensions import (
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
    CRDS,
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


def apply_empties_a_struct(case):
    """kubernetes 135841, 104694: a struct that had content is applied as {}."""
    path = install(case, crd_version("v1", struct(sync=struct(auto=struct(heal=FLAG)), note=TEXT))) + "/w"
    case.apply(path, "one", widget(case, {"sync": {"auto": {"heal": True}}}), pick=spec_and_owners)
    case.apply(path, "one", widget(case, {"sync": {"auto": {}}}), pick=spec_and_owners)
    case.get(path, pick=spec)


def apply_drops_a_struct(case):
    """kubernetes 103011, 117447: the only field of a struct, or the struct, is left out."""
    path = install(case, crd_version("v1", struct(tls=struct(on=FLAG) | {"required": ["on"]}, note=TEXT)))
    for each, later in (("a", {"note": "x"}), ("b", {}), ("c", None)):
        case.apply(f"{path}/{each}", "one", widget(case, {"tls": {"on": True}}, each), pick=spec)
        case.apply(f"{path}/{each}", "one", widget(case, later, each), pick=spec_and_owners)


def apply_null_over_a_value(case):
    """structured-merge-diff 330, kubernetes 101036: null is applied to fields that hold something."""
    maybe = {"nullable": True}
    path = (
        install(
            case,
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
        case.apply(path, "one", widget(case, full), pick=nothing)
        case.apply(path, "one", widget(case, full | {field: None}), pick=spec_and_owners)


def apply_after_a_version_is_removed(case):
    """kubernetes 111937, cluster-api 10051: a manager's entry names a version that the definition has lost."""
    schema = struct(a=TEXT, b=TEXT)
    path = install(case, crd_version("v2", schema), crd_version("v1", schema, storage=False)) + "/w"
    case.apply(widgets_path(case) + "/w", "old", widget(case, {"a": "1"}), pick=spec_and_owners)
    redefine(case, crd_version("v2", schema))
    case.apply(path, "new", widget(case, {"b": "1"}, at="v2"), pick=spec_and_owners)
    case.patch(path, {"spec": {"b": "2"}}, pick=spec_and_owners)


def apply_through_a_conversion(case):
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
            case,
            crd_version("v1", struct(size=WHOLE, note=TEXT)),
            crd_version("v2", struct(count=WHOLE, note=TEXT), storage=False),
            conversion=hook,
        )
        case.apply(widgets_path(case) + "/w", "one", widget(case, {"size": 1, "note": "a"}), pick=spec_and_owners)
        case.apply(widgets_path(case, "v2") + "/w", "two", widget(case, {"count": 2}, at="v2"), pick=spec_and_owners)
        case.apply(widgets_path(case, "v2") + "/w", "one", widget(case, {"note": "a"}, at="v2"), pick=spec_and_owners)
        case.delete_unrecorded(widgets_path(case) + "/w")


def apply_after_a_map_becomes_atomic(case):
    """structured-merge-diff 170: the definition changes how a field merges while it has owners."""
    labels = {"type": "object", "additionalProperties": TEXT}
    path = install(case, crd_version("v1", struct(match=labels, note=TEXT))) + "/w"
    case.apply(path, "one", widget(case, {"match": {"a": "1"}}), pick=spec_and_owners)
    redefine(case, crd_version("v1", struct(match=labels | {"x-kubernetes-map-type": "atomic"}, note=TEXT)))
    case.apply(path, "two", widget(case, {"note": "x"}), pick=spec_and_owners)
    case.apply(path, "two", widget(case, {"match": {"b": "1"}}), pick=spec_and_owners)


def apply_conditions_from_two_controllers(case):
    """kubernetes 88901: conditions of a custom resource, applied to status by two managers."""
    status = struct(conditions=array(struct(type=TEXT, status=TEXT), "type"), phase=TEXT)
    path = install(case, crd_version("v1", struct(size=WHOLE), status, subresources={"status": {}})) + "/w"
    seen = lambda w: [w["metadata"]["generation"], w["metadata"].get("labels"), w["spec"], w.get("status"), owners(w)]
    report = lambda *pairs: (
        widget(case, {"size": 9}, status={"conditions": [{"type": a, "status": b} for a, b in pairs]})
        | meta("w", labels={"a": "b"})
    )
    case.apply(path, "user", widget(case, {"size": 1}, status={"phase": "Done"}), pick=seen)
    case.apply(f"{path}/status", "one", report(("Ready", "False")), pick=seen)
    case.apply(f"{path}/status", "two", report(("Synced", "True")), pick=seen)
    case.apply(f"{path}/status", "two", report(("Ready", "True")), pick=seen)
    case.apply(f"{path}/status", "one", report(), pick=seen)
    case.apply(f"{path}/status", "two", report(), pick=seen)
    case.apply(f"{path}/status", "two", widget(case, None), pick=seen)


def placeholder_conversion_bundle(case):
    """kubernetes 125569, 123835: a definition ships with a newline for its caBundle."""
    with review_server(None) as client:
        hook = lambda **more: {
            "strategy": "Webhook",
            "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client("convert") | more},
        }
        conditions = lambda seen: [[c["type"], c["status"], c["reason"]] for c in seen["status"]["conditions"]]
        case.must_create(CRDS, definition(case, crd_version("v1", struct()), conversion=hook(caBundle="Cg==")))
        case.wait_for_caches()
        case.get(crd_path(case), pick=conditions)
        case.get(widgets_path(case), pick=names)
        case.must_patch(crd_path(case), {"spec": {"conversion": hook()}})
        case.wait_for_caches()
        case.wait(
            lambda: case.read(widgets_path(case)) and conditions(case.read(crd_path(case))),
            "served once the bundle is real",
        )
        case.patch(crd_path(case), {"spec": {"conversion": hook(caBundle="Cg==")}}, pick=name)


def scale_without_a_count(case):
    """kubernetes 111781: the field behind the scale subresource is absent."""
    scale = {
        "specReplicasPath": ".spec.pool.size",
        "statusReplicasPath": ".status.ready",
        "labelSelectorPath": ".status.selector",
    }
    path = install(
        case,
        crd_version(
            "v1",
            struct(pool=struct(size=WHOLE | {"maximum": 5})),
            struct(ready=WHOLE, selector=TEXT),
            subresources={"status": {}, "scale": scale},
        ),
    )
    case.must_create(path, widget(case, {}))
    case.get(f"{path}/w/scale")
    case.patch(f"{path}/w/scale", {"metadata": {"labels": {"a": "b"}}})
    for count in (2, 9, -1, 0):
        case.patch(f"{path}/w/scale", {"spec": {"replicas": count}})
    case.patch(f"{path}/w", {"spec": {"pool": {"size": -1}}}, pick=spec)
    case.patch(
        f"{path}/w/status", {"status": {"ready": 1, "selector": "not a (selector"}}, pick=lambda seen: seen["status"]
    )
    case.get(
        f"{path}/w/scale",
        TABLE,
        pick=lambda seen: [seen["kind"], [c["name"] for c in seen.get("columnDefinitions", [])]],
    )
    case.get(f"{path}/w", pick=spec_and_owners)


def published_schema(case):
    """kubernetes 78784, pulumi-kubernetes 4589: what each OpenAPI document keeps of a custom schema."""
    install(
        case,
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
    model = f"com.example.{case.id}.v1.Widget"
    case.wait(lambda: bare(case.read("/openapi/v2")["definitions"][model]), "version 2")
    document = case.wait(lambda: case.read(f"/openapi/v3/apis/{case.id}.example.com/v1"))
    case.record("version 3", bare(document["components"]["schemas"][model]))
    case.record(
        "operations",
        {
            path: {verb: each["operationId"].lower() for verb, each in verbs.items() if verb != "parameters"}
            for path, verbs in document["paths"].items()
        },
    )


def metadata_only_writes_and_watches(case):
    """controller-runtime 1789, kube-rs 1193: each verb when the client asks for metadata alone."""
    one, many = (f"application/json;as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1" for suffix in ("", "List"))
    shape = lambda seen: [seen.get("apiVersion"), seen.get("kind"), sorted(seen)]
    path = case.path("configmaps")
    start = version(
        case.post(path, config_map("a", finalizers=["example.com/hold"]), headers={"Accept": one}, pick=shape)
    )
    case.patch(f"{path}/a", {"data": {"b": "2"}}, headers={"Accept": one}, pick=shape)
    case.delete(f"{path}/a", headers={"Accept": one}, pick=shape)
    case.must_create(path, config_map("b"))
    case.delete(f"{path}/b", headers={"Accept": one}, pick=shape)
    case.get(path, one, pick=shape)
    case.get(f"{path}/a", many, pick=shape)
    case.get(f"{path}/a", one.replace("v=v1", "v=v1beta1"), pick=shape)
    case.delete(path, headers={"Accept": many}, pick=shape)
    for query, accept in ((f"resourceVersion={start}", one), ("resourceVersion=0", TABLE)):
        lines = (
            case.cluster.send("GET", f"{path}?watch=true&timeoutSeconds=1&{query}", None, {"Accept": accept})
            .read()
            .splitlines()
        )
        case.record("watched", [[event["type"], shape(event["object"])] for event in map(json.loads, lines)])


def warnings_that_operators_log(case):
    """kubernetes 134040, longhorn 13631, percona-xtradb-cluster-operator 1689: which requests get a warning."""
    widgets = install(case, crd_version("v1", struct()))
    case.post(case.path("services"), _service("a", clusterIP="None"), pick=name)
    case.post(
        case.path("services"),
        _service("b", clusterIP="None", sessionAffinity="ClientIP", externalIPs=["192.0.2.1"]),
        pick=name,
    )
    case.get(case.path("endpoints"), pick=names)
    case.get(case.path("endpoints/none"))
    case.post(widgets, widget(case, {}) | meta("w", finalizers=["cleanup"]), pick=name)
    case.patch(f"{widgets}/w", {"metadata": {"labels": {"a": "b"}}}, pick=name)
    case.patch(f"{widgets}/w", {"metadata": {"finalizers": ["cleanup", "example.com"]}}, pick=name)
    case.must_patch(f"{widgets}/w", {"metadata": {"finalizers": None}})
    case.post(case.path("configmaps"), config_map("c", finalizers=["cleanup"]), pick=name)
    twice = config_map("d", ownerReferences=2 * [owner(case.must_create(case.path("configmaps"), config_map("e")))])
    case.post(case.path("configmaps"), twice, pick=lambda seen: len(seen["metadata"]["ownerReferences"]))
    case.post(
        case.path("deployments", APPS),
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
    case.must_create(case.path("jobs", BATCH), meta("j") | {"spec": {"template": template("j", restartPolicy="Never")}})
    case.delete(case.path("jobs/j", BATCH), pick=lambda seen: seen["metadata"].get("finalizers"))


def tokens_for_an_audience_and_a_pod(case):
    """kubernaut 1900, spire 5142: a token is asked for with an audience and a binding, and then reviewed."""
    case.must_create(case.path("serviceaccounts"), meta("robot"))
    case.must_create(case.path("pods"), pod("p", serviceAccountName="robot", nodeName="n"))
    case.must_create(case.path("pods"), pod("other"))
    ask = lambda **fields: case.post(case.path("serviceaccounts/robot/token"), {"spec": fields}, pick=spec)
    review = lambda token, *audiences: case.post(
        "/apis/authentication.k8s.io/v1/tokenreviews",
        {"spec": {"token": token, "audiences": audiences}},
        pick=lambda seen: seen["status"] | {"error": "error" in seen["status"]},
    )
    bound = lambda pod_name, **more: {"apiVersion": "v1", "kind": "Pod", "name": pod_name, **more}
    token = ask(audiences=["vault", "mesh"], boundObjectRef=bound("p"))["status"]["token"]
    claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    case.record(
        "claims", [sorted(claims), claims["aud"], claims["sub"], claims["exp"] - claims["iat"], claims["kubernetes.io"]]
    )
    review(token)
    review(token, "mesh", "else")
    case.get("/api", token=token)
    ask(expirationSeconds=60)
    ask(boundObjectRef=bound("other"))
    ask(boundObjectRef=bound("none"))
    ask(boundObjectRef=bound("p", uid="wrong"))
    ask(boundObjectRef=bound("p", kind="ConfigMap"))


def signing_request_is_approved_and_signed(case):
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
        request = run("-new")
        certificate = run("-x509")
    root = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
    case.must_create(
        root,
        meta(case.id)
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
        case.patch(f"{root}/{case.id}{part}", change, pick=seen)
    case.get(f"{root}/{case.id}", TABLE, pick=lambda table: table["rows"][0]["cells"][-2:])


def new_object_shows_its_default_status(case):
    """gateway-api 470: the schema gives status a default, and status is a subresource."""
    waiting = {"conditions": [{"type": "Accepted", "status": "Unknown"}]}
    status = struct(conditions=array(struct(type=TEXT, status=TEXT), "type")) | {"default": waiting}
    column = {"name": "Accepted", "type": "string", "jsonPath": ".status.conditions[0].status"}
    path = install(
        case, crd_version("v1", struct(), status, subresources={"status": {}}, additionalPrinterColumns=[column])
    )
    start = version(case.read(path))
    status_of = lambda seen: seen.get("status")
    case.post(path, widget(case, {}), pick=status_of)
    case.get(f"{path}/w", pick=status_of)
    case.get(path, TABLE, pick=lambda seen: seen["rows"][0]["cells"])
    case.watch(path, f"resourceVersion={start}", status_of)
    case.patch(
        f"{path}/w/status",
        [{"op": "replace", "path": "/status/conditions/0/status", "value": "True"}],
        JSON_PATCH,
        pick=status_of,
    )


def webhook_for_an_equivalent_version(case):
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
        case,
        crd_version("v1", struct(a=TEXT, rows=rows, old=TEXT | {"default": "o"})),
        crd_version("v2", struct(a=TEXT, rows=rows, new=TEXT), storage=False),
    )
    rules = [
        {
            "apiGroups": [f"{case.id}.example.com"],
            "apiVersions": ["v1"],
            "resources": ["widgets"],
            "operations": ["CREATE"],
        }
    ]
    for policy in ("Equivalent", "Exact"):
        with webhooks(case, "mutating", answer, [], rules=rules, matchPolicy=policy):
            case.post(widgets_path(case, "v2"), widget(case, {"new": "n"}, policy.lower(), "v2"), pick=spec_and_owners)
            case.get(f"{widgets_path(case)}/{policy.lower()}", pick=spec)
            case.record("asked", asked)


def apply_after_an_ordinary_create(case):
    """kustomize-controller 486, helm 31516: one manager creates and then applies, and clears the old entry."""
    path = case.path("configmaps/c")
    seen = lambda c: [c.get("data"), owners(c)]
    case.post(case.path("configmaps?fieldManager=tool"), config_map("c", {"a": "1", "b": "1"}), pick=seen)
    case.apply(path, "tool", config_map("c", {"a": "2"}), pick=seen)
    case.apply(path, "tool", config_map("c", {"a": "2"}), force=True, pick=seen)
    case.patch(path, {"metadata": {"managedFields": []}}, pick=seen)
    case.patch(path, {"metadata": {"managedFields": [{}]}}, pick=seen)
    case.patch(path, {"data": {"c": "1"}}, pick=seen)
    case.apply(path, "tool", config_map("c", {"a": "2"}), pick=seen)
    case.apply(path, "tool", config_map("c", managedFields=[{"manager": "x"}]), pick=seen)


def events_that_recorders_send(case):
    """kube-rs 870, kopf 164, kubernetes 89062: events about cluster-wide objects, their times, and their series."""
    node = {"kind": "Node", "name": "n"}
    when = "2026-01-01T00:00:00.000000Z"
    modern = lambda each, **more: (
        meta(each)
        | {
            "eventTime": when,
            "regarding": {"kind": "Pod", "name": "p", "namespace": case.id},
            "type": "Normal",
            "reason": "R",
            "action": "A",
            "reportingController": "example.com/c",
            "reportingInstance": "i",
            "note": "n",
            **more,
        }
    )
    path = case.path("events", "events.k8s.io/v1")
    case.post(case.path("events"), meta("a") | {"involvedObject": node})
    case.post(case.path("events"), meta("a") | {"involvedObject": node | {"namespace": case.id}, "eventTime": when})
    case.post(path, modern("a", regarding=node))
    case.post("/apis/events.k8s.io/v1/namespaces/default/events?dryRun=All", modern("a", regarding=node), pick=name)
    for more in (
        {"eventTime": "2026-01-01T00:00:00Z"},
        {"note": "x" * 1025},
        {"type": "Odd"},
        {"deprecatedCount": 1},
        {"series": {"count": 1, "lastObservedTime": when}},
        {},
    ):
        case.post(path, modern("b", **more), pick=name)
    case.patch(
        f"{path}/b", {"series": {"count": 2, "lastObservedTime": when}}, STRATEGIC, pick=lambda seen: seen["series"]
    )
    case.patch(f"{path}/b", {"note": "other"}, pick=name)
    case.patch(case.path("events/b"), {"message": "other"})
    case.get(f"{path}?fieldSelector=regarding.name%3Dp,reportingController%3Dexample.com/c", pick=names)


def applier_that_owns_only_the_name(case):
    """Cluster API gives a manager an entry with nothing but the object's name, and then applies."""
    at = case.path("configmaps/a")
    case.must_create(case.path("configmaps"), config_map("a"))
    case.must_patch(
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
    case.apply(at, "m", config_map("a", {"b": "2"}), pick=lambda obj: [obj["data"], owners(obj)])


def dry_run_goes_through_the_storage_version(case):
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
        install(case, crd_version("v1", shape, storage=False), crd_version("v2", shape), conversion=hook)
        for query in "?dryRun=All", "":
            case.post(widgets_path(case) + query, widget(case, {"note": "a", "lost": "x"}), pick=spec)
        case.patch(widgets_path(case) + "/w?dryRun=All", {"spec": {"lost": "y"}}, pick=spec)
        case.delete_unrecorded(widgets_path(case) + "/w")
