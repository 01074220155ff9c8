"""Seeded walks of applies, updates and patches by several managers, compared after each step.

PARITY_WALKS sets the number of walks in each case. To look for new bugs, raise it, record against Kubernetes, and
run against Coracle.
"""

import os
import random

from extensions import FLAG, TEXT, WHOLE, array, crd_version, install, review_server, struct, widget, widgets_path
from harness import JSON_PATCH, meta

WALKS, STEPS = int(os.environ.get("PARITY_WALKS", "4")), 10
WORDS = ["a", "b", "c"]
LABELS = {"type": "object", "additionalProperties": TEXT}
FREE = {"x-kubernetes-preserve-unknown-fields": True}
FIELDS = {
    "word": TEXT,
    "size": WHOLE | {"default": 1},
    "maybe": struct(n=WHOLE, on=FLAG) | {"nullable": True},
    "nested": struct(inner=struct(n=WHOLE, mode=TEXT | {"default": "a"}), note=TEXT),
    "labels": LABELS,
    "whole": LABELS | {"x-kubernetes-map-type": "atomic"},
    "boxes": {"type": "object", "additionalProperties": struct(n=WHOLE, on=FLAG)},
    "plain": array(TEXT),
    "tags": array(TEXT) | {"x-kubernetes-list-type": "set"},
    "rows": array(struct(id=TEXT, n=WHOLE, labels=LABELS), "id"),
    "open": struct(known=struct(n=WHOLE)) | FREE,
    "any": FREE,
}
STATUS = struct(phase=TEXT, ready=WHOLE, conditions=array(struct(type=TEXT, status=TEXT), "type"))
SUBRESOURCES = {"status": {}, "scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.ready"}}


def _sample(chance, schema, nulls=0.04):
    """Returns a value for the schema. There are few choices, so that managers often write the same field."""
    if chance.random() < nulls:
        return None
    if "enum" in schema:
        return chance.choice(schema["enum"])
    kind = schema.get("type") or chance.choice(["string", "object", "object"])
    if kind == "array":
        keys = schema.get("x-kubernetes-list-map-keys")
        words = chance.sample(WORDS, chance.randrange(3))
        return [_sample(chance, schema["items"], 0) | {keys[0]: word} if keys else word for word in words]
    if kind != "object":
        return chance.choice({"string": WORDS, "integer": [0, 1, 2], "boolean": [True, False]}[kind])
    values = schema.get("additionalProperties") or (schema.get("x-kubernetes-preserve-unknown-fields") and FREE)
    fields = schema.get("properties", {}) | ({word: values for word in WORDS[:2]} if values else {})
    return {name: _sample(chance, each) for name, each in fields.items() if chance.random() < 0.4}


def _seen(obj):
    entries = obj["metadata"].get("managedFields", [])
    owners = [[e["manager"], e["operation"], e["apiVersion"], e.get("subresource"), e["fieldsV1"]] for e in entries]
    kept = {name: obj["metadata"].get(name) for name in ("generation", "labels")}
    rest = {name: value for name, value in obj.items() if name not in ("apiVersion", "kind", "metadata")}
    return kept | rest | {"owners": sorted(owners, key=str)}


def _record(case, send):
    """Records a refusal without its text, which keeps the recording small."""
    with case.unrecorded():
        answer = send()
    if case.code < 300:
        return case.record("ok", _seen(answer))
    causes = answer.get("details", {}).get("causes", [])
    case.record("refused", [case.code, sorted([cause.get("reason"), cause.get("field")] for cause in causes)])


def _walk(case, chance, routes, subresources):
    """`routes` has, for each version, the object's path and a function that makes a body."""
    for _ in range(STEPS):
        path, make = chance.choice(routes)
        body = make()
        manager = chance.choice(["one", "two"])
        force = chance.random() < 0.6
        action = chance.choice(["apply"] * 6 + ["merge", "put", "remove", *subresources])
        query = f"?fieldManager={manager}"
        if action in ("apply", "status"):
            _record(case, lambda: case.apply(path + "/status" * (action == "status"), manager, body, force))
        elif action == "merge":
            _record(case, lambda: case.patch(path + query, body))
        elif action == "put":
            held = (case.read(path) or body)["metadata"]
            _record(case, lambda: case.put(path + query, body | {"metadata": held}))
        elif action == "remove":
            _record(case, lambda: case.patch(path + query, [{"op": "remove", "path": "/metadata/labels"}], JSON_PATCH))
        else:
            scale = {"apiVersion": "autoscaling/v1", "kind": "Scale", **meta(body["metadata"]["name"])}
            scale["spec"] = {"replicas": chance.randrange(1, 4)}
            with case.unrecorded():
                if chance.random() < 0.5:
                    case.apply(f"{path}/scale", manager, scale, force)
                else:
                    case.patch(f"{path}/scale{query}", scale)
            case.record("scaled", case.code)
            _record(case, lambda: case.get(path))


def _walk_widgets(case, versions):
    """`versions` has the fields of each version's spec."""
    for seed in range(WALKS):
        chance = random.Random(seed)
        name = f"w{seed}"
        # A few fields for each walk, so that its writes overlap.
        chosen = chance.sample(range(len(FIELDS)), 3)

        def route(at, fields):
            schema = struct(**dict(list(fields.items())[index] for index in chosen))

            def make():
                parts = {"spec": schema, "status": STATUS}
                labels = dict.fromkeys(_sample(chance, LABELS, 0), "x")
                body = widget(case, None, name, at) | meta(name, labels=labels or None)
                return body | {part: _sample(chance, each) for part, each in parts.items() if chance.random() < 0.9}

            return f"{widgets_path(case, at)}/{name}", make

        _walk(case, chance, [route(*each) for each in versions.items()], ["status", "scale"])
        case.delete_unrecorded(f"{widgets_path(case)}/{name}")


def _versions(versions):
    return [
        crd_version(at, struct(**fields), STATUS, storage=at == "v1", subresources=SUBRESOURCES)
        for at, fields in versions.items()
    ]


def custom_kind_with_one_version(case):
    install(case, *_versions({"v1": FIELDS}))
    _walk_widgets(case, {"v1": FIELDS})


RENAMED = {"word": "text", "rows": "lines", "nested": "deep", "labels": "marks"}
TWO_VERSIONS = {"v1": FIELDS, "v2": {RENAMED.get(name, name): schema for name, schema in FIELDS.items()}}


def custom_kind_whose_versions_differ_without_a_webhook(case):
    install(case, *_versions(TWO_VERSIONS))
    _walk_widgets(case, TWO_VERSIONS)


def custom_kind_whose_webhook_renames_fields(case):
    def convert(_, request):
        wanted = request["desiredAPIVersion"]
        names = RENAMED if wanted.endswith("v2") else {new: old for old, new in RENAMED.items()}
        for each in request["objects"]:
            each["apiVersion"] = wanted
            if each.get("spec"):
                each["spec"] = {names.get(name, name): value for name, value in each["spec"].items()}
        return {"result": {"status": "Success"}, "convertedObjects": request["objects"]}

    with review_server(convert) as client:
        hook = {"conversionReviewVersions": ["v1"], "clientConfig": client("convert")}
        install(case, *_versions(TWO_VERSIONS), conversion={"strategy": "Webhook", "webhook": hook})
        _walk_widgets(case, TWO_VERSIONS)


def _one_of(*values):
    return {"enum": list(values)}


def deployment(case):
    container = struct(
        args=array(TEXT),
        env=array(struct(name=TEXT, value=TEXT), "name"),
        resources=struct(limits=struct(cpu=_one_of("1", "1000m", "2"))),
        securityContext=struct(runAsUser=WHOLE, capabilities=struct(add=array(TEXT))),
    )
    pod = struct(nodeSelector=LABELS, imagePullSecrets=array(struct(name=TEXT), "name"), affinity=struct())
    strategy = struct(rollingUpdate=struct(maxSurge=_one_of(1, "50%")))
    own = struct(replicas=WHOLE, paused=FLAG, strategy=strategy)
    status = struct(replicas=WHOLE, conditions=STATUS["properties"]["conditions"])
    for seed in range(WALKS):
        chance = random.Random(seed)
        name = f"d{seed}"

        def make():
            words = chance.sample(WORDS[:2], chance.randrange(1, 3))
            containers = [_sample(chance, container, 0) | {"name": word, "image": "i"} for word in words]
            template = {
                "metadata": {"labels": {"app": "a"}},
                "spec": _sample(chance, pod, 0) | {"containers": containers},
            }
            spec = _sample(chance, own, 0) | {"selector": {"matchLabels": {"app": "a"}}, "template": template}
            parts = {"spec": spec, "status": _sample(chance, status)}
            return {"apiVersion": "apps/v1", "kind": "Deployment", **meta(name), **parts}

        _walk(case, chance, [(case.path(f"deployments/{name}", "apps/v1"), make)], ["status", "scale"])


def autoscaler_in_both_versions(case):
    usage = lambda share: {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": share}}
    metrics = _one_of(*([{"type": "Resource", "resource": usage(share)}] for share in (50, 60)))
    own = {"v1": struct(targetCPUUtilizationPercentage=_one_of(50, 60)), "v2": struct(metrics=metrics)}
    for seed in range(WALKS):
        chance = random.Random(seed)
        name = f"h{seed}"

        def route(at):
            def make():
                target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}
                spec = _sample(chance, own[at], 0) | _sample(chance, struct(minReplicas=_one_of(1, 2)), 0)
                spec |= {"scaleTargetRef": target, "maxReplicas": chance.choice([3, 4])}
                return {
                    "apiVersion": f"autoscaling/{at}",
                    "kind": "HorizontalPodAutoscaler",
                    **meta(name),
                    "spec": spec,
                }

            return case.path(f"horizontalpodautoscalers/{name}", f"autoscaling/{at}"), make

        _walk(case, chance, [route(at) for at in own], [])
