"""The warnings that a ValidatingAdmissionPolicy gets in `status.typeChecking`."""

import re

from extensions import HOOKS, TEXT, WHOLE, array, crd_path, crd_version, definition, struct
from harness import CRDS, meta

POLICIES = f"{HOOKS}/validatingadmissionpolicies"


def _rule(group, *resources, versions=("v1",)):
    return {"apiGroups": [group], "apiVersions": versions, "operations": ["CREATE"], "resources": resources}


def _status(case, path):
    def current():
        seen = case.read(path)
        return seen["status"]["observedGeneration"] == seen["metadata"]["generation"] and seen["status"]

    return case.wait(current)


def _check(case, rules, *expressions, **more):
    """Records the kinds for which each expression gets a warning."""
    policy_name = f"{case.id}-{len(case.leftovers)}"
    validations = [each if isinstance(each, dict) else {"expression": each} for each in expressions]
    spec = {"matchConstraints": {"resourceRules": rules}, "validations": validations, **more}
    case.must_create(POLICIES, meta(policy_name) | {"spec": spec})
    warnings = _status(case, f"{POLICIES}/{policy_name}")["typeChecking"].get("expressionWarnings", [])
    for at, validation in enumerate(validations):
        for field, expression in validation.items():
            text = "".join(
                each["warning"] for each in warnings if each["fieldRef"] == f"spec.validations[{at}].{field}"
            )
            case.record(expression, {"kinds": re.findall(r"^(\S+, Kind=\w+):", text, re.MULTILINE), "message": text})
    case.record("warnings", len(warnings))
    return f"{POLICIES}/{policy_name}"


def fields_of_built_in_kinds(case):
    first = "object.spec.containers[0]"
    _check(
        case,
        [_rule("", "pods")],
        "object.spec.containers.all(c, c.image.startsWith('a'))",
        "object.spec.containers.all(c, c.imag == '')",
        "object.spec.priority == '1'",
        "object.metadata.labels['a'] == oldObject.metadata.annotations.b",
        "object.metadata.namespace == object.kind && object.metadata.uid != object.apiVersion",
        "object.metadata.creationTimestamp < timestamp('2020-01-01T00:00:00Z')",
        "object.metadata.creationTimestamp == ''",
        "object.metadata.managedFields[0].fieldsV1.x == 1",
        "has(object.metadata.managedFields[0].fieldsV1)",
        f"has({first}.resources.limits)",
        f"{first}.resources.limits.cpu == '1'",
        "has(object.spec.volumes[0].emptyDir.sizeLimit)",
        f"{first}.livenessProbe.httpGet.port == 80 || {first}.livenessProbe.httpGet.port == 'a'",
        "object.spec == oldObject.spec && oldObject != null",
        "object.spec.containers == object.spec.initContainers",
        "(object.spec.containers + object.spec.initContainers).size() > 0",
        "[object.spec.containers, oldObject.spec.containers].size() > 0",
        "object.?spec.?nodeName.orValue('') == ''",
        "object.?spec.?nodeNam.orValue('') == ''",
        "object.spec.nodeName != null",
        "object.spec.containers != null",
        "object.spec.securityContext != null",
        "object.spec['nodeName'] == ''",
        "'nodeName' in object.spec",
        "dyn(object).anything == 1",
        "authorizer.group('').resource(object.kind).check('get').allowed()",
        {"expression": "true", "messageExpression": "'a' + object.spec.priority"},
        {"expression": "object.x == 1", "messageExpression": "'a' + object.metadata.name"},
    )
    _check(case, [_rule("", "secrets")], "object.data.a == b'a'", "object.data.a == 'a'")
    _check(case, [_rule("apps", "controllerrevisions")], "has(object.data)", "has(object.data.a)")
    root = "object.spec.versions[0].schema.openAPIV3Schema"
    _check(
        case,
        [_rule("apiextensions.k8s.io", "customresourcedefinitions")],
        f"{root}.type == ''",
        f"has({root}.properties.spec)",
        f"{root}.properties.spec.type == ''",
        f"has({root}.default)",
        "object.spec.grou == ''",
    )


def rules_choose_the_kinds(case):
    more = ["serviceaccounts", "resourcequotas", "podtemplates"]
    for rules in [
        [_rule("apps", "replicasets", "daemonsets", "deployments"), _rule("", "pods", "secrets")],
        [_rule("*", "pods"), _rule("", "secrets", versions=["*"]), _rule("", "*")],
        [_rule("", "pods/status", "pods/*", "configmaps", "missing")],
        [_rule("", "deployments", "events", "secret")],
        [_rule("autoscaling", "horizontalpodautoscalers", versions=["v2", "v1", "v3"])],
        [_rule("", "services", "secrets", "pods", "nodes", "namespaces", "limitranges", "endpoints", "configmaps")]
        + [_rule("", "serviceaccounts", "resourcequotas", "podtemplates", "persistentvolumes")],
        [_rule("", "services", "secrets", "pods", "nodes", "namespaces", "limitranges", "events", "configmaps", *more)],
    ]:
        _check(case, rules, "object.spec.replicas > 1")


def variables_and_parameters_have_types(case):
    pods = [_rule("", "pods")]
    variables = {
        "priority": "object.spec.priority",
        "containers": "object.spec.containers",
        "broken": "object.missing",
        "next": "variables.priority + 1",
    }
    _check(
        case,
        pods,
        "variables.priority > 1",
        "variables.priority == 'a'",
        "variables.containers.all(c, c.missing == 1)",
        "variables.containers == 1",
        "variables.broken == 1",
        "variables.next > 1",
        variables=[{"name": key, "expression": value} for key, value in variables.items()],
        matchConditions=[{"name": "m", "expression": "object.missing == 1"}],
        auditAnnotations=[{"key": "k", "valueExpression": "string(object.missing)"}],
    )
    expressions = ["params.data.a == 'a'", "params.spec.a == 1", "params == null", "params.metadata == object.metadata"]
    _check(case, pods, *expressions, paramKind={"apiVersion": "v1", "kind": "ConfigMap"})
    _check(case, pods, "params.a == 1", "true", paramKind={"apiVersion": "missing.example.com/v1", "kind": "Missing"})


def fields_of_custom_kinds(case):
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    fields = {"size": WHOLE, "tags": array(TEXT), "free": free, "port": {"x-kubernetes-int-or-string": True}}
    fields |= {"inner": free | {"x-kubernetes-embedded-resource": True}, "max-age": TEXT | {"format": "duration"}}
    fields |= {"any": {"x-kubernetes-preserve-unknown-fields": True}}
    case.must_create(CRDS, definition(case, crd_version("v1", struct(**fields))))
    case.wait(lambda: any(each["type"] == "Established" for each in case.read(crd_path(case))["status"]["conditions"]))
    case.wait_for_caches(35)
    group = f"{case.id}.example.com"
    _check(
        case,
        [_rule(group, "widgets")],
        "object.spec.size > 1 && 'a' in object.spec.tags",
        "object.spec.size == 'a'",
        "object.spec.colour == 'a'",
        "object.metadata.labels.a == object.kind",
        "object.spec.free.a == 1",
        "has(object.spec.any)",
        "object.spec.port == 1",
        "object.spec.inner.metadata.name == object.spec.inner.kind",
        "has(object.spec.inner.metadata.labels)",
        "object.spec.max__dash__age > duration('1s')",
        "params.spec.size == object.status.ready",
        "params.spec.siz == 1",
        paramKind={"apiVersion": f"{group}/v1", "kind": "Widget"},
    )


def warnings_follow_the_generation(case):
    path = _check(case, [_rule("apps", "deployments")], "object.replicas > 1")
    case.must_patch(path, {"spec": {"validations": [{"expression": "object.spec.replicas > 1"}]}})
    case.record("mended", _status(case, path))
    case.must_patch(path, {"spec": {"failurePolicy": "Ignore"}})
    case.record("changed again", _status(case, path))
