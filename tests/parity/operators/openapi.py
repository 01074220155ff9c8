"""What the OpenAPI documents say of a custom kind. Descriptions that Kubernetes wrote are left out."""

from harness import CRDS, meta

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
OPEN = {"x-kubernetes-preserve-unknown-fields": True}
EMBEDDED = {"x-kubernetes-embedded-resource": True}
EITHER = {"x-kubernetes-int-or-string": True}


def _object(**properties):
    return {"type": "object", "properties": properties}


def _define(case, kind, schema, scope="Namespaced", **version):
    group = f"{case.id}.example.com"
    plural = f"{kind.lower()}s"
    served = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}} | version
    spec = {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [served]}
    case.must_create(CRDS, meta(f"{plural}.{group}") | {"spec": spec})


def _bare(value):
    if isinstance(value, dict):
        is_theirs = lambda key, each: key == "description" and isinstance(each, str) and not each.startswith("Mine")
        return {key: _bare(each) for key, each in value.items() if not is_theirs(key, each)}
    return [_bare(each) for each in value] if isinstance(value, list) else value


def _documents(case, count):
    """Both documents, once each has `count` of this case's types."""
    own = lambda named: {name: _bare(each) for name, each in named.items() if case.id in name}
    for path, find in [
        ("/openapi/v2", lambda document: document["definitions"]),
        (f"/openapi/v3/apis/{case.id}.example.com/v1", lambda document: document["components"]["schemas"]),
    ]:
        document = case.wait(lambda: (seen := case.read(path)) and len(own(find(seen))) == count and seen)  # noqa: B023
        yield document, own(find(document)), own(document["paths"])


def keywords_of_a_schema(case):
    spec = _object(
        notes=TEXT | {"title": "T", "description": "Mine.", "example": "e", "externalDocs": {"url": "https://a"}},
        bounded={"type": "number", "minimum": 0.5, "maximum": 9, "exclusiveMaximum": True, "multipleOf": 0.5},
        sized=TEXT | {"minLength": 0, "maxLength": 3, "pattern": "^a", "enum": ["a"], "default": "a"},
        known=TEXT | {"format": "date-time"},
        unknown=TEXT | {"format": "colour"},
        misplaced=WHOLE | {"format": "email"},
        unset=TEXT | {"nullable": False, "uniqueItems": False, "x-kubernetes-embedded-resource": False},
        port=EITHER,
        limited=EITHER | {"anyOf": [{"pattern": "%$"}, {"minimum": 1}]},
        nested=EITHER | {"allOf": [{"anyOf": [WHOLE, TEXT]}, {"pattern": "%$"}]},
        choice=_object(a=TEXT, b=TEXT)
        | {"oneOf": [{"required": ["a"]}], "not": {"properties": {"b": {"enum": ["x"]}}}},
        maybe_list={"type": "array", "nullable": True, "items": TEXT, "maxItems": 2},
        maybe_map={"type": "object", "nullable": True, "additionalProperties": TEXT},
        map_of_maybe={"type": "object", "required": ["a"], "additionalProperties": TEXT | {"nullable": True}},
        anything={"type": "object", "additionalProperties": True},
        atomic=_object(a=TEXT) | {"x-kubernetes-map-type": "atomic", "default": {"a": "b"}, "minProperties": 1},
        members={"type": "array", "items": WHOLE | {"default": 1}, "x-kubernetes-list-type": "set"},
        free=OPEN,
        free_list={"type": "array", "items": _object(a=TEXT)} | OPEN,
        free_required=_object(a=TEXT | {"nullable": True}) | OPEN | {"required": ["a"]},
        free_object={"type": "object"} | OPEN | EMBEDDED,
        maybe_object=_object(a=TEXT) | EMBEDDED | {"nullable": True},
        objects={"type": "array", "items": _object(kind=TEXT | {"enum": ["A"]}) | EMBEDDED | {"required": ["kind"]}},
        ruled=TEXT | {"x-kubernetes-validations": [{"rule": "true", "message": "m", "reason": "FieldValueForbidden"}]},
    )
    root = _object(
        apiVersion=TEXT | {"description": "Mine."}, metadata=_object(name=TEXT | {"maxLength": 9}), spec=spec
    )
    _define(case, "Widget", root | {"description": "Mine too."}, selectableFields=[{"jsonPath": ".spec.sized"}])
    _define(case, "Free", _object(spec=_object(a=TEXT)) | OPEN)
    _define(case, "Empty", {"type": "object"})
    for _, types, _ in _documents(case, 6):
        case.record("types", types)


def operations_of_a_kind(case):
    def described(document, item):
        shared = document.get("parameters", {})
        resolved = [
            shared[each["$ref"].split("/")[-1]] if "$ref" in each else each for each in item.get("parameters", [])
        ]
        return " ".join(sorted(f"{each['in']}:{each['name']}" + "!" * each.get("required", False) for each in resolved))

    def operation(document, each):
        answers = {
            code: answer.get("schema") or answer.get("content", {}).get("application/json", {}).get("schema")
            for code, answer in each["responses"].items()
        }
        kept = ("x-kubernetes-action", "x-kubernetes-group-version-kind", "consumes", "produces")
        return {name: each.get(name) for name in kept} | {
            "names": [each["operationId"].lower(), *map(str.lower, each["tags"])],
            "parameters": described(document, each),
            "takes": sorted(each.get("requestBody", {}).get("content", [])),
            "answers": {code: schema and schema["$ref"].split(".")[-1] for code, schema in answers.items()},
        }

    scale = {"specReplicasPath": ".spec.n", "statusReplicasPath": ".status.n"}
    _define(case, "Widget", {"type": "object"}, "Cluster", subresources={"status": {}, "scale": scale})
    for document, _, paths in _documents(case, 2):
        for path, item in sorted(paths.items()):
            verbs = {verb: operation(document, each) for verb, each in item.items() if verb != "parameters"}
            case.record(path, [described(document, item), verbs])
