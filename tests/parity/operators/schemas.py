"""How a custom resource's schema validates: keywords, formats, ratcheting, and CEL with its costs."""

import re

from harness import CRDS, meta, nothing, spec

TEXT = {"type": "string"}
WHOLE = {"type": "integer"}
RULES = "x-kubernetes-validations"


def _object(**properties):
    return {"type": "object", "properties": properties}


def _list(items, **more):
    return {"type": "array", "items": items, **more}


def _map_list(items, *keys):
    return _list(items | {"required": list(keys)}) | {
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": list(keys),
    }


def _ruled(schema, rule, **more):
    return schema | {RULES: [{"rule": rule, **more}]}


def _versions(root):
    schema = {"openAPIV3Schema": root}
    return [{"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}]


def _definition(case, root):
    group = f"{case.id}.example.com"
    names = {"plural": "things", "kind": "Thing"}
    return meta(f"things.{group}") | {
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": _versions(root)}
    }


def _install(case, root):
    case.must_create(CRDS, _definition(case, root))
    things = case.path("things", f"{case.id}.example.com/v1")
    case.wait(lambda: case.read(things))
    return things


def _thing(case, content):
    return {"apiVersion": f"{case.id}.example.com/v1", "kind": "Thing", **meta("a"), "spec": content}


def _try_definition(case, label, schema):
    """Records the causes, and the factor by which each rule is over budget."""
    with case.unrecorded():
        answer = case.post(f"{CRDS}?dryRun=All", _definition(case, _object(spec=schema)))
    causes = answer.get("details", {}).get("causes", [])
    seen = [[each["reason"], each["field"], re.findall(r"factor of (.+?x)", each["message"])] for each in causes]
    case.record(label, [case.code, sorted(seen)])


def _try_values(case, rows):
    """Each row is a schema and then the values to create with it."""
    things = _install(case, _object(spec=_object(**{f"f{index}": row[0] for index, row in enumerate(rows)})))
    for index, (schema, *values) in enumerate(rows):
        for value in values:
            with case.unrecorded():
                answer = case.post(f"{things}?dryRun=All", _thing(case, {f"f{index}": value}))
            causes = answer.get("details", {}).get("causes", [])
            case.record(
                f"{value!a:.60} for {schema!a:.200}", [case.code, sorted([c["reason"], c["field"]] for c in causes)]
            )


def numbers_and_types(case):
    _try_values(
        case,
        [
            (WHOLE, 1.0, 1.5, 1.0000000000001, 1e17, 1e19),
            (WHOLE | {"format": "int32"}, 2**40, "1"),
            (WHOLE | {"maximum": 2**63 - 1}, 1),
            (WHOLE | {"maximum": 2**53}, 2**53, 2**53 + 1),
            ({"type": "number", "minimum": 0.5}, 0, 0.0, 0.25),
            ({"type": "number", "multipleOf": 0.5}, 1, 1.0, 1.5, 1.2),
            (WHOLE | {"enum": [1]}, 1, 1.5, 2),
            (_ruled(WHOLE, "self > 0"), 1, 1.0),
            (TEXT | {"format": "date-time"}, ["a"], 1, {}),
            (_object() | {"format": "uri"}, "/a", "a"),
            ({"x-kubernetes-preserve-unknown-fields": True, "format": "ipv4"}, 1, "1.2.3.4", "x"),
            (_object(a=TEXT, b=WHOLE) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {}, {"a": "", "b": 1}),
        ],
    )


def whole_doubles_are_stored_as_integers(case):
    fields = _object(a=_ruled(WHOLE | {"default": 1}, "self > 0"), b=WHOLE | {"default": 2.0}, c={"type": "number"})
    things = _install(case, _object(spec=fields))

    def seen(obj):
        return [repr(sorted(obj["spec"].items())), obj["metadata"]["generation"]]

    new = _thing(case, {"c": 3.0})
    case.post(f"{things}?dryRun=All", new, pick=seen)
    case.apply(f"{things}/a", "one", new, pick=seen)
    case.apply(f"{things}/a", "two", new, pick=seen)
    case.patch(f"{things}/a", {"spec": {"c": 3.0}}, pick=seen)


def formats_of_objects(case):
    rows = {
        "k8s-short-name": ["A_"],
        "date-time": ["9999-12-31T23:59:59Z", "2024-01-01t00:00:00,5z", "2024-01-01T00:00:00+99:99", "2024-01-01"],
        "uri": ["http://a:1:2/", "http://x[::1]/", "http://[a]/", "http://a#b", "/a#%zz", "a:b", "http://%41/"],
        "email": ["a@[1.2.3.4]", "g: a@b;", "a@b (c)", "a b@c", "a.@b"],
        "hostname": ["a-", "ab-c", "€.co", "٣.co"],
        "ipv4": ["::ffff:01.2.3.4", "0001.2.3.4"],
        "cidr": ["1.2.3.4/008", "1.2.3.4/+8", "00001::/8"],
        "mac": ["001a2b3c4d5e"],
        "byte": ["", "YQ=a", "a+/="],
        "creditcard": ["4111x1111x1111x1111"],
        "duration": ["1 fortnight", "P1D", "1.5d"],
    }
    _try_values(case, [(TEXT | {"format": name}, *values) for name, values in rows.items()])


def warnings_of_unknown_formats(case):
    unknown = TEXT | {"format": "color"}
    fields = _object(a=unknown, b=_list(unknown), c=TEXT | {"format": "k8s-long-name"}, d=WHOLE | {"format": "int8"})
    case.post(f"{CRDS}?dryRun=All", _definition(case, _object(spec=fields)), pick=nothing)
    _install(case, _object(spec=unknown))
    changed = {"spec": {"versions": _versions(_object(spec=fields))}}
    case.patch(f"{CRDS}/things.{case.id}.example.com", changed, pick=nothing)


def defaults_that_break_their_schema(case):
    for label, schema in {
        "an item": _list(WHOLE, default=["a"]),
        "a rule of an item": _list(_ruled(WHOLE, "self > 0"), default=[0]),
        "an alternative": TEXT | {"anyOf": [{"minLength": 2}], "default": "a"},
        "int-or-string": {"x-kubernetes-int-or-string": True, "default": True},
        "both kinds of rule": WHOLE | {"default": 1, RULES: [{"rule": "self > 1"}, {"rule": "self > oldSelf"}]},
        "optionalOldSelf without oldSelf": _ruled(WHOLE, "self > 0", optionalOldSelf=False),
    }.items():
        _try_definition(case, label, schema)


def estimated_costs(case):
    def text(length):
        return TEXT | {"maxLength": length}

    row = _object(name=text(60), tags=_list(text(90), maxItems=2000), namespace=text(9))
    fields = _object(s=text(2000), u=TEXT, n=WHOLE, rows=_list(row, maxItems=2000), namespace=text(9))
    for rule in [
        "self.?s.orValue('').contains('a')",
        "self.?s.orValue('') == 'a'",
        "url(self.s).getHost().matches('a+')",
        "self.rows.all(r, r.tags.all(t, t != r.name))",
        "self.rows.all(r, r.tags.all(t, t != self.s))",
        "self.rows.all(a, self.rows.exists_one(b, a.name == b.name))",
        "self.rows.map(r, r.name).all(n, n.matches('^[a-z]+$'))",
        "self.rows.all(r, self.s.split(',').exists(p, p == r.name))",
        "self.s.split(',').isSorted()",
        "self.rows.all(r, self.u.lowerAscii() != r.name)",
        "self.rows.all(r, !format.dns1123Label().validate(self.s).hasValue())",
        "self.rows.all(r, sets.equivalent(r.tags, ['a', 'b', 'c']))",
        "self.namespace.contains('a')",
        "self.__namespace__.contains('a')",
        "('n' + string(self.n)).size() > 0",
    ]:
        _try_definition(case, rule, _ruled(fields, rule))
    _try_definition(case, "a bad rule within another", _ruled(_object(n=_ruled(WHOLE, "nope")), "nope"))
    for message in ["'n is ' + string(self.n)", "'n is %d'.format([self.n])", "'n is %d'.format([self.s])"]:
        _try_definition(case, message, _ruled(fields, "true", messageExpression=message))


def actual_costs(case):
    numbers = _list(WHOLE, maxItems=2000)
    _try_values(
        case,
        [
            # Each pair is the longest value within the cost limit of one evaluation, and a value that is one longer.
            (_ruled(numbers, "self.all(a, a in self)"), list(range(997)), list(range(998))),
            (_ruled(numbers, "self.all(a, self == self)"), list(range(2000))),
        ],
    )


def rules_that_go_decides(case):
    short = TEXT | {"maxLength": 40}
    pair = _object(name=short, namespace=short)
    atomic = _object(a=WHOLE) | {"x-kubernetes-map-type": "atomic"}
    twins = [{"name": "a", "namespace": "x"}, {"name": "a", "namespace": "y"}]
    _try_values(
        case,
        [
            (_ruled(short, "quantity(self).isInteger()"), "1k", "1.5k", "1.0", "100Ti", "1Gi"),
            (_ruled(short, "quantity(self).add(1) == quantity('2')"), "1"),
            (_ruled(short, "quantity('2') == quantity(self).add(1)"), "1"),
            (_ruled(TEXT | {"format": "byte"}, "size(self) > 0"), "YQ==", "a+/="),
            (_ruled(TEXT | {"format": "date-time"}, "string(self).endsWith('+02:00')"), "2024-01-01T00:00:00+02:00"),
            (_ruled({"type": "number"}, "'%e'.format([self]) == '1.500000\\u00d710\\u2070\\u00b3'"), 1500),
            (_ruled(_map_list(pair, "name", "namespace"), "self == self"), twins[:1], twins),
            (_ruled(_list(atomic) | {"x-kubernetes-list-type": "set"}, "self == self"), [], [{"a": 1}]),
            (_ruled(_list(WHOLE), "optional.ofNonZeroValue(self).hasValue()"), []),
            ({"x-kubernetes-preserve-unknown-fields": True, "properties": {"a": _ruled(WHOLE, "false")}}, {"a": 1}),
        ],
    )
    for rule in ["[2, 1].sort() == [1, 2]", "type(self) in [int, string]", "size([1],) == 1", "duration(1) != null"]:
        _try_definition(case, rule, _ruled(short, rule))


def ratcheting(case):
    def schema(strict):
        low = WHOLE | ({"minimum": 1} if strict else {})
        even = _ruled(WHOLE, "self % 2 == 0") if strict else WHOLE
        bound = {"maxItems": 1} if strict else {}
        required = {"required": ["b"]} if strict else {}
        content = _object(
            other=WHOLE,
            low=low,
            even=even,
            plain=_list(even),
            keyed=_map_list(_object(id=WHOLE, low=low), "id") | bound,
            free=_object(a=WHOLE, b=WHOLE) | {"x-kubernetes-preserve-unknown-fields": True} | required,
        )
        root = _object(spec=content, status=_object(low=low, even=even, other=WHOLE))
        return _ruled(root, "!has(self.spec.other) || self.spec.other != 7") if strict else root

    things = _install(case, schema(strict=False))
    keyed = [{"id": 1, "low": 0}, {"id": 2}]
    case.must_create(things, _thing(case, {"low": 0, "even": 1, "plain": [1], "keyed": keyed}))
    case.must_patch(f"{things}/a/status", {"status": {"low": 0, "even": 1}})
    case.must_create(things, _thing(case, {"free": {"a": 1, "unknown": 1}}) | meta("free"))
    case.must_create(things, _thing(case, {"other": 7}) | meta("root"))
    case.must_patch(f"{CRDS}/things.{case.id}.example.com", {"spec": {"versions": _versions(schema(strict=True))}})
    case.wait_for_caches()
    for change in [
        {"other": 1},
        {"keyed": keyed[::-1]},
        {"plain": [1, 2]},
        {"low": -1},
        {"keyed": [*keyed, {"id": 3}]},
    ]:
        case.patch(f"{things}/a?dryRun=All", {"spec": change}, pick=spec)
    for change in [{"other": 1}, {"low": -1}]:
        case.patch(f"{things}/a/status?dryRun=All", {"status": change}, pick=nothing)
    case.patch(f"{things}/free?dryRun=All", {"spec": {"other": 1}}, pick=nothing)
    case.patch(f"{things}/root?dryRun=All", {"spec": {"other": 7}}, pick=nothing)


def an_optional_old_self(case):
    rule = "self.n > 1 || oldSelf.hasValue() && oldSelf.value().n > 1"
    message = "'was %d'.format([oldSelf.value().n])"
    content = _ruled(_object(n=WHOLE, at=TEXT | {"format": "date-time"}), rule, optionalOldSelf=True)
    content[RULES].append({"rule": "oldSelf.?at.orValue(self.at) == self.at", "optionalOldSelf": True})
    content[RULES].append(content[RULES][0] | {"rule": f"self.n != 0 && ({rule})", "messageExpression": message})
    things = _install(case, _object(spec=content))
    case.post(things, _thing(case, {"n": 2, "at": "2024-01-01T00:00:00Z"}), pick=nothing)
    with case.unrecorded():
        answer = case.patch(f"{things}/a", {"spec": {"n": 0}})
    case.record(
        "what each cause says", [cause["message"].partition('"object": ')[2] for cause in answer["details"]["causes"]]
    )
