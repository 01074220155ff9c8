"""MutatingAdmissionPolicy: the kinds, both patch types, and their place among the other plugins."""

from extensions import FLAG, TEXT, WHOLE, array, crd_version, install, owners, patched, struct, webhooks, widget
from harness import TABLE, config_map, container, meta, nothing, pod, spec, workload

ADMISSION = "/apis/admissionregistration.k8s.io/v1beta1"
POLICIES = f"{ADMISSION}/mutatingadmissionpolicies"
BINDINGS = f"{ADMISSION}/mutatingadmissionpolicybindings"
ANYTHING = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]}
MISSING = "Object{metadata: Object.metadata{name: object.missing}}"


def _apply(expression):
    return {"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}}


def _patch(expression):
    return {"patchType": "JSONPatch", "jsonPatch": {"expression": expression}}


def _add(path, value):
    return _patch(f"[JSONPatch{{op: 'add', path: '{path}', value: {value}}}]")


def _data(key, value):
    return _apply(f"Object{{data: {{'{key}': {value}}}}}")


def _annotate(key, value):
    return _apply(f"Object{{metadata: Object.metadata{{annotations: {{'{key}': {value}}}}}}}")


def _trace(mark):
    return _data("trace", f"object.data.trace + '{mark}'")


def _policy(name, *mutations, rule=None, **more):
    constraints = {"resourceRules": [ANYTHING | (rule or {})]}
    body = {"matchConstraints": constraints, "reinvocationPolicy": "Never", "mutations": list(mutations)}
    return meta(name) | {"spec": body | more}


def _bind(case, suffix, *mutations, label=None, binding=None, **more):
    """Installs a policy for the case's namespace, and for objects with the label `policy: LABEL` if there is one."""
    name = f"{case.id}-{suffix}"
    policy = _policy(name, *mutations, **more)
    constraints = policy["spec"]["matchConstraints"]
    if label:
        constraints["objectSelector"] = {"matchLabels": {"policy": f"{case.id}-{label}"}}
    else:
        constraints["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": case.id}}
        constraints["resourceRules"][0]["scope"] = "Namespaced"
    case.must_create(POLICIES, policy)
    case.must_create(BINDINGS, meta(name) | {"spec": {"policyName": name, **(binding or {})}})


def _labelled(case, new, label):
    return new | {"metadata": new["metadata"] | {"labels": {"policy": f"{case.id}-{label}"}}}


def _without_defaults(obj):
    kept = {key: value for key, value in obj["metadata"].items() if key not in ("uid", "creationTimestamp")}
    return obj | {"metadata": kept}


def _try_each(case, path, new, policies, pick=_without_defaults, seconds=1.5):
    """Creates `new` once under each policy, which is a mutation or the arguments of `_bind`."""
    for index, policy in enumerate(policies):
        more = {"mutations": [policy]} if "patchType" in policy else policy
        _bind(case, index, label=str(index), **more)
    case.wait_for_caches(seconds)
    for index, policy in enumerate(policies):
        case.record("policy", str(policy))
        case.post(f"{path}?dryRun=All", _labelled(case, new, index), pick=pick)


def the_kinds(case):
    case.managed_fields = True
    kinds = case.read(ADMISSION)["resources"]
    case.record("discovery", [each | {"storageVersionHash": ""} for each in kinds if "Mutating" in each["kind"]])
    kind = {"apiVersion": "v1", "kind": "ConfigMap"}
    policy = _policy(case.id, _apply("Object{}"), rule={"resources": ["none"]}, paramKind=kind)
    reference = {"name": "a", "parameterNotFoundAction": "Allow"}
    binding = meta(case.id) | {"spec": {"policyName": case.id, "paramRef": reference, "matchResources": {}}}
    for path, new, change in [
        (POLICIES, policy, {"failurePolicy": "Ignore"}),
        (BINDINGS, binding, {"policyName": "other"}),
    ]:
        one = f"{path}/{case.id}"
        case.leftovers.append(one)
        case.put(one, new)
        case.post(path, new)
        case.put(one, new)
        case.patch(one, {"metadata": {"finalizers": ["plain"]}}, pick=lambda each: each["metadata"]["generation"])
        case.patch(one, {"metadata": {"finalizers": None}, "spec": change}, pick=lambda each: each["metadata"])
        case.patch(one, {"metadata": {"labels": {"-": "a"}}})
        case.get(
            one,
            TABLE,
            pick=lambda table: [[each["name"] for each in table["columnDefinitions"]], table["rows"][0]["cells"][:-1]],
        )
        case.get(f"{one}/status", pick=nothing)
        case.delete(one)


def invalid_policies_and_bindings(case):
    valid = _apply("Object{}")
    uses = [{"name": "c", "expression": "variables.a == 1"}]
    for change in [
        {"mutations": None, "matchConstraints": None, "reinvocationPolicy": None},
        {"failurePolicy": "Maybe", "reinvocationPolicy": "Always", "paramKind": {}},
        {"matchConstraints": {}},
        {"matchConstraints": {"resourceRules": [ANYTHING | {"operations": ["CREATE", "DELETE", "CONNECT", "GET"]}]}},
        {
            "matchConstraints": {
                "resourceRules": [ANYTHING],
                "excludeResourceRules": [ANYTHING | {"operations": ["DELETE"]}],
            }
        },
        {"mutations": [{}, {"patchType": "Merge"}, {"patchType": "JSONPatch"}, {"patchType": "ApplyConfiguration"}]},
        {"mutations": [valid | {"jsonPatch": {}}, valid | {"patchType": "JSONPatch"}, _apply(" "), _patch("")]},
        {"variables": [{"name": "a", "expression": "1"}], "matchConditions": uses},
        {
            "variables": [
                {"name": "a", "expression": "Object{}"},
                {"name": "b", "expression": "jsonpatch.escapeKey('')"},
            ]
        },
        {"variables": [{"name": "in", "expression": "1"}, {"name": "a"}, {"expression": "variables.z"}]},
        {"variables": [{"name": "a", "expression": "1"}, {"name": "a", "expression": "2"}]},
        {"matchConditions": [{"name": "c", "expression": "params == null"}, {"name": "c", "expression": "1"}]},
    ]:
        policy = _policy(case.id, valid)
        case.post(f"{POLICIES}?dryRun=All", policy | {"spec": policy["spec"] | change}, pick=nothing)
    for body in [
        {},
        {"policyName": "A", "paramRef": {}},
        {"policyName": "a", "paramRef": {"name": "a"}},
        {"policyName": "a", "paramRef": {"name": "a", "selector": {}, "parameterNotFoundAction": "Skip"}},
        {"policyName": "a", "matchResources": {"resourceRules": [ANYTHING | {"operations": ["DELETE"]}]}},
    ]:
        case.post(f"{BINDINGS}?dryRun=All", meta(case.id) | {"spec": body}, pick=spec)


def what_a_mutation_compiles(case):
    objects = [
        "{'data': 1}",
        "object",
        "dyn(Object{})",
        "Object.spec{}",
        "Other{}",
        "Objects{}",
        ".Object{a: 1,}",
        "Object{,}",
        "Object{a: 1, a: 2}",
        "Object{'a': 1}",
        "Object{`a-b`: 1}",
        "Object{namespace: 1, if: 2}",
        "Object{in: 1}",
        "Object{a: Object.a.namespace{}}",
        "Object{a: (Object).a{}}",
        "Object{?a: optional.none()}",
        "Object{?a: 1}",
        "Object{?a: object.a}",
        "Object{a: [Object.a{}, Object.b{}]}",
        "Object{a: [Object.a{}, {'b': 1}]}",
        "Object{a: [Object.a{}] + [Object.b{}]}",
        "Object{a: {'b': 1, 'c': 'd'}}",
        "Object{a: Object{}.b.c, d: has(Object{}.b), e: Object{}.?b}",
        "Object{a: Object{}['b']}",
        "Object{a: Object{} == Object.a{}}",
        "Object{a: Object{} == null}",
        "Object{a: size(Object{})}",
        "Object{a: Object{}.all(key, true)}",
        "Object{a: type(1) == Object.spec || type(1) == JSONPatch}",
        "Object{a: params}",
        "Object{a: jsonpatch.escapeKey(1)}",
        "Object{a: [2, 1].sort()}",
        "true ? Object{} : null",
        "true ? null : Object{}",
        "true ? Object{} : object",
        "[Object{}][0]",
    ]
    patches = [
        "[]",
        "JSONPatch{}",
        "[JSONPatch{}]",
        "[Object{}]",
        "[{'op': 'add'}]",
        "[JSONPatch{op: 1}]",
        "[JSONPatch{op: null}]",
        "[JSONPatch{op: object.a, from: 'a', value: null}]",
        "[JSONPatch{?path: optional.of('a'), ?value: object.?a}]",
        "[JSONPatch{?path: optional.of(1)}]",
        "[JSONPatch{value: JSONPatch{}.op + 1}]",
        "true ? [] : [JSONPatch{}]",
        "[] + [JSONPatch{}]",
        "object.a.map(each, JSONPatch{})",
        "[?optional.of(JSONPatch{})]",
    ]
    for mutation in [*map(_apply, objects), *map(_patch, patches)]:
        with case.unrecorded():
            case.post(f"{POLICIES}?dryRun=All", _policy(case.id, mutation))
        case.record(str(mutation), case.code)


def apply_configurations(case):
    def of_spec(fields):
        return _apply(f"Object{{spec: Object.spec{{{fields}}}}}")

    def of_container(fields):
        return of_spec(f"containers: [Object.spec.containers{{name: 'app', {fields}}}]")

    new = pod("a", automountServiceAccountToken=False, hostname="h", initContainers=[container("first")])
    policies = [
        of_spec("initContainers: [Object.spec.initContainers{name: 'proxy', image: 'p', restartPolicy: 'Always'}]"),
        of_spec("containers: object.spec.containers.map(c, Object.spec.containers{name: c.name, image: 'x'})"),
        of_spec("containers: object.spec.containers.map(c, Object.spec.wrong{name: c.name, image: 'x'})"),
        of_spec("containers: [Object.spec.wrong{name: 'app'}]"),
        of_spec("containers: [{'name': 'b', 'image': 'b'}, {'name': 'app', 'image': 'c'}]"),
        of_spec("containers: [Object.spec.containers{image: 'x'}]"),
        of_spec("containers: [Object.spec.containers{name: 'b'}, Object.spec.containers{name: 'b'}]"),
        of_spec("containers: object.spec.containers"),
        of_spec("containers: [{'name': 'b', 'image': 'b'}] + [{'name': 'c', 'image': 'c'}]"),
        of_spec("initContainers: []"),
        of_spec("tolerations: []"),
        of_spec("tolerations: [Object.spec.tolerations{operator: 'Exists'}]"),
        of_spec("nodeSelector: {'a': 'b'}"),
        of_spec("hostname: null, initContainers: null, nodeSelector: null"),
        of_spec("hostname: 1"),
        of_spec("unknown: 1"),
        of_spec("hostname: 'Not Valid'"),
        of_spec("?hostname: optional.none(), ?subdomain: optional.of('s')"),
        of_spec("subdomain: optional.of('s')"),
        of_spec("activeDeadlineSeconds: 5u"),
        of_spec("activeDeadlineSeconds: 5.0"),
        of_spec("activeDeadlineSeconds: 5.5"),
        of_spec("hostname: duration('1s')"),
        of_container("args: ['a']"),
        of_container("env: [Object.spec.containers.env{name: 'A', value: object.metadata.name}]"),
        of_container(
            "env: [Object.spec.containers.env{name: 'A', valueFrom: Object.spec.containers.env.valueFrom{"
            "fieldRef: {'fieldPath': 'metadata.name'}}}]"
        ),
        of_container("ports: [Object.spec.containers.ports{containerPort: 80}]"),
        of_container("resources: Object.spec.containers.resources{limits: {'cpu': '0.5'}}"),
        of_container("resources: {'limits': {'cpu': '0.5'}}"),
        of_container("resources: {'limits': {'cpu': 'much'}}"),
        _apply("Object{spec: Object.status{}}"),
        _apply("Object{kind: 'Secret', apiVersion: 'v2'}"),
        _apply("Object{metadata: Object.metadata{name: 'b', finalizers: ['a.io/b']}}"),
        _apply("Object{metadata: Object.metadata{namespace: 'default'}}"),
        _apply("Object{metadata: Object.metadata{labels: {1: 'a'}}}"),
        _apply(
            "Object{metadata: Object.metadata{ownerReferences: "
            "[{'apiVersion': 'v1', 'kind': 'Pod', 'name': 'a', 'uid': '1'}]}}"
        ),
        _apply("Object{status: Object.status{phase: 'Running'}}"),
        _apply(MISSING),
    ]
    case.wait(lambda: case.read(case.path("serviceaccounts/default")) or _create_account(case))
    _try_each(case, case.path("pods"), new, policies)


def an_object_with_a_repeated_key(case):
    new = pod("a") | {"spec": {"containers": [container(env=[{"name": "A"}, {"name": "A"}])]}}
    case.wait(lambda: case.read(case.path("serviceaccounts/default")) or _create_account(case))
    _try_each(case, case.path("pods"), new, [_annotate("a", "'b'")], pick=nothing)


def _create_account(case):
    return case.post(case.path("serviceaccounts"), meta("default"))


def json_patches(case):
    test = "JSONPatch{op: 'test', path: '%s', value: %s}"
    add = "JSONPatch{op: 'add', path: '/data/b', value: '2'}"
    owner = "{'apiVersion': 'v1', 'kind': 'Pod', 'name': 'a', 'uid': '1'}"
    plain_owner = "{apiVersion: 'v1', kind: 'Pod', name: 'a', uid: '1'}"
    policies = [
        _patch("[JSONPatch{op: 'add', path: '/metadata/labels/' + jsonpatch.escapeKey('a.io/b'), value: 'c'}]"),
        _add("/metadata/annotations", "{'escaped': jsonpatch.escapeKey('~/~1')}"),
        _add("/metadata/annotations/a", "'b'"),
        _patch("[JSONPatch{op: 'remove', path: '/data/a'}]"),
        _patch("[JSONPatch{op: 'remove', path: '/data/z'}]"),
        _patch("[JSONPatch{op: 'replace', path: '/data/z', value: 'a'}]"),
        _patch("[JSONPatch{op: 'move', from: '/data/a', path: '/data/b'}]"),
        _patch("[JSONPatch{op: 'copy', from: '/data/a', path: '/data/b'}]"),
        _patch("[JSONPatch{op: 'copy', path: '/data/b'}]"),
        _patch("[JSONPatch{op: 'add', path: '/data/b'}]"),
        _patch("[JSONPatch{op: 'add', value: 'a'}]"),
        _patch("[JSONPatch{}]"),
        _patch("[JSONPatch{op: dyn(1)}]"),
        _patch(f"[{test % ('/data/a', repr('1'))}, {add}]"),
        _patch(f"[{add}, {test % ('/data/a', repr('2'))}]"),
        _patch(f"[{add}, {test % ('/data/z', repr('2'))}]"),
        _patch(f"[{add}, {test % ('/data/z', 'null')}]"),
        _patch(f"[{add}, {test % ('/missing/z', repr('2'))}]"),
        _patch(f"false ? [{add}] : []"),
        _add("/data", "Object.data{b: '2'}"),
        _add("/data", "Object.anything{b: '2'}"),
        _add("/metadata", "Object.metadata{name: 'b', labels: Object.wrong{}}"),
        _add("/data/b", "1"),
        _add("/data/b", "duration('1m')"),
        _add("/data/b", "timestamp('2020-01-01T00:00:00Z') > timestamp(0) ? 'a' : 'b'"),
        _add("/data/b", "quantity('1')"),
        _add("/data/b", "optional.of('a')"),
        _add("/data/b", "optional.none()"),
        _add("/data/b", "9007199254740993"),
        _add("/data/b", "JSONPatch{op: 'a'}.op + JSONPatch{}.path + string(has(JSONPatch{op: ''}.op))"),
        _add("/data/b", "string(Object{a: 1}.a) + string(has(Object{}.a)) + string(Object{}.a == null)"),
        _add("/data/b", "string(Object{a: 1} == Object{a: 1}) + string(dyn(Object{}) == {})"),
        _add("/metadata/ownerReferences", f"[{owner}]"),
        _add("/metadata", f"Object.metadata{{name: 'a', ownerReferences: [{owner}]}}"),
        _add(
            "/metadata",
            f"Object.metadata{{name: 'a', ownerReferences: [Object.metadata.ownerReferences{plain_owner}]}}",
        ),
        _add(
            "/metadata",
            "{'name': dyn('a'), 'labels': dyn({'a': 'b'}), 'generation': dyn(1u), 'annotations': dyn(null)}",
        ),
        _add("/metadata", "Object.metadata{name: 'a', generation: 1u}"),
        _add("/metadata", "Object.metadata{name: 'a', labels: null}"),
        _add("/binaryData", "Object.binaryData{b: b'abc'}"),
        _add("/data", "{1: 'a'}"),
        _add("/binaryData", "{'b': b'abc'}"),
        _add("/unknown", "1"),
        _add("/metadata/unknown", "1"),
        _add("/kind", "'Secret'"),
        _patch("[JSONPatch{op: 'remove', path: '/kind'}]"),
        _add("/metadata/name", "'b'"),
        _add("/metadata/namespace", "'default'"),
        _add("/metadata/managedFields", "[{'manager': 'broken'}]"),
        _apply("Object{binaryData: {'b': b'abc'}}"),
    ]
    _try_each(case, case.path("configmaps"), config_map("a"), policies)


def conditions_variables_and_failures(case):
    def condition(*expressions):
        return [{"name": f"c{n}", "expression": each} for n, each in enumerate(expressions)]

    check = "authorizer.group('').resource('pods').check('get').allowed()"
    size = [{"name": "size", "expression": "size(object.data)"}]
    broken = _apply(MISSING)
    mark = _data("b", "'2'")
    policies = [
        {"mutations": [mark], "matchConditions": condition("true", "object.data.a == '2'")},
        {"mutations": [mark], "matchConditions": condition("object.missing == 1")},
        {"mutations": [mark], "matchConditions": condition("object.missing == 1", "false")},
        {"mutations": [mark], "matchConditions": condition("object.missing == 1"), "failurePolicy": "Ignore"},
        {"mutations": [mark], "matchConditions": condition("namespaceObject == null", check)},
        {"mutations": [_data(key, "string(variables.size)") for key in "bc"], "variables": size},
        {"mutations": [mark], "variables": [{"name": "unused", "expression": "object.missing"}]},
        {"mutations": [mark, broken, _data("c", "'3'")], "failurePolicy": "Ignore"},
        {"mutations": [broken, mark, _patch("[JSONPatch{op: 'remove', path: '/z'}]")]},
        {"mutations": [mark, _add("/unknown", "1")], "failurePolicy": "Ignore"},
        _data("b", "namespaceObject.metadata.name + request.operation + string(oldObject == null)"),
        _data("b", "string(authorizer.requestResource.check('create').allowed()) + request.name"),
        _data("b", f"string({check} && {check} && {check})"),
        {"mutations": [_data("b", f"string({check} && {check})")] * 16},
    ]
    _try_each(case, case.path("configmaps"), config_map("a"), policies)


def parameters(case):
    for name in ["x", "y"]:
        case.must_create(case.path("configmaps"), config_map(name, {name: name}, labels={"use": "yes"}))

    def uses(reference, kind="ConfigMap", **more):
        mutation = _apply("params == null ? Object{data: {'none': ''}} : Object{data: params.data}")
        binding = {"paramRef": {"parameterNotFoundAction": "Deny"} | reference} if reference else {}
        return {"mutations": [mutation], "paramKind": {"apiVersion": "v1", "kind": kind}, "binding": binding, **more}

    policies = [
        uses({"name": "x"}),
        uses({"selector": {"matchLabels": {"use": "yes"}}}),
        uses(None),
        uses({"name": "z"}),
        uses({"name": "z"}, failurePolicy="Ignore"),
        uses({"name": "z", "parameterNotFoundAction": "Allow"}),
        uses({"name": "x"}, kind="Missing"),
        uses({"name": "x"}, matchConditions=[{"name": "c", "expression": "has(params.data.y)"}]),
        uses({"name": "x"}, matchConditions=[{"name": "c", "expression": "has(params.data.x)"}]),
    ]
    _try_each(case, case.path("configmaps"), config_map("a"), policies, seconds=3)


def order_and_reinvocation(case):
    # Kubernetes runs the policies in no fixed order, so those that match together leave the same mark.
    again = {"reinvocationPolicy": "IfNeeded"}
    relabel = _add("/metadata/labels/policy", f"'{case.id}-later'")
    for label, policies in {
        "alone": [([_trace("a")], again)],
        "three": [([_trace("a")], again), ([_trace("a")], {}), ([_trace("a")], again)],
        "unchanged": [([_data("trace", "object.data.trace")], again)],
        "once": [
            ([_trace("a")], again | {"matchConditions": [{"name": "c", "expression": "object.data.trace == ''"}]})
        ],
        "first": [([relabel], {}), ([_trace("a")], {})],
        "later": [([_trace("z")], again)],
    }.items():
        for index, (mutations, more) in enumerate(policies):
            _bind(case, f"{label}-{index}", *mutations, label=label, **more)
    case.wait_for_caches()

    def create_each():
        for label in ["alone", "three", "unchanged", "once", "first", "none"]:
            new = _labelled(case, config_map("a", {"trace": ""}), label)
            case.post(case.path("configmaps?dryRun=All"), new, pick=lambda each: each["data"])

    def answer(_, request):
        return patched({"op": "add", "path": "/data/trace", "value": request["object"]["data"]["trace"] + "W"})

    create_each()
    for policy in ["Never", "IfNeeded"]:
        with webhooks(case, "mutating", answer, ["configmaps"], reinvocationPolicy=policy):
            create_each()


def built_in_plugins_run_again(case):
    case.wait(lambda: case.read(case.path("serviceaccounts/default")) or _create_account(case))
    limits = {"spec": {"limits": [{"type": "Container", "default": {"cpu": "1"}}]}}
    case.must_create(case.path("limitranges"), meta("a") | limits)
    sidecar = _add("/spec/containers/-", "Object.spec.containers{name: 'b', image: 'b'}")
    _try_each(case, case.path("pods"), pod("a"), [sidecar], pick=lambda each: each["spec"]["containers"])


def updates_and_subresources(case):
    case.managed_fields = True
    path = case.path("deployments", "apps/v1")
    rule = {"resources": ["deployments", "deployments/status"]}
    before = "oldObject == null ? 'none' : string(oldObject.spec.replicas)"
    _bind(case, "main", _annotate("seen", f"request.operation + ({before})"), rule=rule)
    doubled = _apply("Object{spec: Object.spec{replicas: object.spec.replicas * 2}}")
    _bind(case, "scale", doubled, rule={"resources": ["deployments/scale"]})
    tripled = _add("/spec/replicas", "object.spec.replicas * 3")
    _bind(case, "scale-patch", tripled, rule={"resources": ["statefulsets/scale"]})
    case.must_create(case.path("statefulsets", "apps/v1"), workload("StatefulSet", "a", replicas=0))
    _bind(case, "rename", _add("/metadata/name", "'b'"), label="rename")
    _bind(case, "broken", _apply(MISSING), label="broken", rule={"operations": ["*"], "resources": ["secrets"]})
    secret = case.must_create(case.path("secrets"), meta("a"))
    case.wait_for_caches()

    def seen(obj):
        entries = [each for each in owners(obj) if each[0] != "kube-controller-manager"]
        claimed = [each[0] for each in entries if "f:seen" in str(each)]
        return [obj["metadata"]["annotations"]["seen"], obj["spec"]["replicas"], claimed]

    case.post(path, workload("Deployment", "a", replicas=0, paused=True), pick=seen)
    case.apply(f"{path}/a", "applier", workload("Deployment", "a", replicas=0, paused=True), pick=seen)
    case.patch(f"{path}/a/scale?dryRun=All", {"spec": {"replicas": 2}}, pick=spec)
    case.patch(case.path("statefulsets/a/scale?dryRun=All", "apps/v1"), {"spec": {"replicas": 2}}, pick=spec)
    with case.unrecorded():
        case.patch(f"{path}/a", {"metadata": {"labels": {"policy": f"{case.id}-rename"}}})
    case.record("a new name", case.code)
    case.put(case.path("secrets/a"), _labelled(case, secret, "broken"))
    case.post(case.path("secrets"), _labelled(case, {"metadata": {"generateName": "a"}}, "broken"))
    policy = _labelled(case, _policy(case.id, _apply("Object{}")), "rename")
    case.post(f"{POLICIES}?dryRun=All", policy, pick=lambda each: each["metadata"]["name"])


def custom_resources(case):
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = struct(
        size=WHOLE | {"maximum": 9},
        ratio={"type": "number"},
        plain=array(TEXT),
        unique=array(TEXT, **{"x-kubernetes-list-type": "set"}),
        parts=array(struct(name=TEXT, on=FLAG | {"default": True}), "name"),
        whole=struct(a=TEXT) | {"x-kubernetes-map-type": "atomic"},
        lists={"type": "object", "additionalProperties": array(TEXT)},
        free=free,
    )
    path = install(case, crd_version("v1", schema), crd_version("v2", schema, storage=False))

    def of_spec(fields):
        return _apply(f"Object{{spec: Object.spec{{{fields}}}}}")

    version = _annotate("version", "object.apiVersion + ' ' + request.requestKind.version")
    policies = [
        of_spec("size: 2, ratio: 0.5, unique: ['b'], parts: [Object.spec.parts{name: 'b'}]"),
        of_spec("size: 10"),
        of_spec("size: 'a'"),
        of_spec("size: null"),
        of_spec("unknown: 1"),
        of_spec("plain: ['b']"),
        of_spec("whole: {'a': 'b'}"),
        of_spec("lists: {'a': ['b']}"),
        of_spec("free: {'a': ['b']}"),
        of_spec("free: Object.spec.free{b: Object.spec.free.b{c: [1]}}"),
        _add("/spec/plain/0", "'b'"),
        _add("/spec/parts/-", "{'name': 'b'}"),
        _add("/spec/size", "2.0"),
        _add("/spec/unknown", "1"),
        _add("/metadata/unknown", "1"),
        {"mutations": [_add("/spec/unknown", "1"), of_spec("size: 2")]},
        {"mutations": [version], "rule": {"apiVersions": ["v2"]}},
    ]
    new = widget(case, {"size": 1, "plain": ["a"], "unique": ["a"], "parts": [{"name": "a"}], "free": {"z": 1}})
    # Kubernetes reads the schemas for its policies every five seconds.
    _try_each(case, path, new, policies, seconds=8)


def other_versions_of_a_built_in_kind(case):
    target = {"kind": "Deployment", "name": "a", "apiVersion": "apps/v1"}
    new = meta("a") | {"spec": {"scaleTargetRef": target, "maxReplicas": 2}}
    percent = _apply("Object{spec: Object.spec{targetCPUUtilizationPercentage: 10}}")
    policies = [
        {"mutations": [mutation], "rule": {"apiVersions": ["v1"]}}
        for mutation in [percent, _add("/spec/targetCPUUtilizationPercentage", "20")]
    ]
    _try_each(case, case.path("horizontalpodautoscalers", "autoscaling/v2"), new, policies, pick=spec)


def the_options_of_a_connection(case):
    case.wait(lambda: case.read(case.path("serviceaccounts/default")) or _create_account(case))
    case.must_create(case.path("pods"), pod("a"))
    _bind(case, "exec", _add("/container", "'missing'"), rule={"resources": ["pods/exec"]})
    _bind(case, "attach", _apply("Object{container: 'app'}"), rule={"resources": ["pods/attach"]})
    case.wait_for_caches()
    for subresource in ["exec", "attach"]:
        with case.unrecorded():
            answer = case.get(case.path(f"pods/a/{subresource}?command=ls&stdout=true"))
        case.record(subresource, [case.code, "container missing" in answer["message"], {"message": answer["message"]}])
