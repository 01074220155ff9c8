"""Pod security by version, and what the expressions of a validating admission policy see and may cost."""

import re

from harness import config_map, meta, nothing, pod

ADMISSION = "/apis/admissionregistration.k8s.io/v1"


def pod_security_by_version(case):
    sysctls = ["net.ipv4.ip_local_reserved_ports", "net.ipv4.tcp_fin_timeout", "net.ipv4.tcp_rmem"]
    pods = [pod("a", securityContext={"sysctls": [{"name": name, "value": "1"}]}) for name in sysctls]
    pods.append(pod("a", os={"name": "windows"}))
    pods.append(pod("a", securityContext={"runAsUser": 0, "seLinuxOptions": {"type": "container_engine_t"}}))
    pods.append(pod("a", securityContext={"seccompProfile": {"type": "Unconfined"}}))
    pods[-1]["spec"]["containers"][0] |= {
        "securityContext": {"capabilities": {"add": ["BPF"]}},
        "livenessProbe": {"tcpSocket": {"host": "127.0.0.1", "port": 80}},
    }
    pods.append(pod("a") | meta("a", annotations={"seccomp.security.alpha.kubernetes.io/pod": "unconfined"}))

    def reasons(new):
        with case.unrecorded():
            answer = case.post(case.path("pods?dryRun=All"), new)
        return re.sub(r" \(.*?\)", "", answer.get("message", "").partition("PodSecurity ")[2])

    for level, minors in [("baseline", [18, 19, 34]), ("restricted", [7, 8, 19, 22, 23, 25, 27, 29, 31, 32, 99])]:
        for minor in minors:
            labels = {"enforce": level, "enforce-version": f"v1.{minor}"}
            labels = {f"pod-security.kubernetes.io/{key}": value for key, value in labels.items()}
            case.must_patch(f"/api/v1/namespaces/{case.id}", {"metadata": {"labels": labels}})
            case.wait(lambda named=f"{level}:v1.{minor}": named in reasons(pod("b", hostPID=True)))
            case.record(f"{level} v1.{minor}", [reasons(each) for each in pods])


def _policy(name, **spec):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}
    selector = {"matchLabels": {"policy": name}}
    return meta(name) | {"spec": {"matchConstraints": {"resourceRules": [rule], "objectSelector": selector}, **spec}}


def _checks(*expressions):
    return [{"expression": each} for each in expressions]


def what_a_policy_evaluates(case):
    # One check of the authorizer costs 350,000. An expression may cost 1,000,000, and a binding 10,000,000.
    check = "authorizer.group('').resource('pods').check('get').allowed()"
    two = {"name": "two", "expression": f"{check} && {check}"}
    costly_message = "string(object.data.a.contains(object.data.a))"
    policies = {
        "a variable has its own limit": {"variables": [two], "validations": _checks(f"variables.two && {check}")},
        "a variable is paid for once": {"variables": [two], "validations": _checks(*["variables.two"] * 20)},
        "one expression over its limit": {"validations": _checks(f"{check} && {check} && {check}")},
        "all over their budget": {"validations": _checks(*[check] * 29)},
        "messages over the budget": {"validations": [{"expression": "true", "messageExpression": costly_message}] * 16},
        "conditions over their budget": {
            "matchConditions": [{"name": f"c{n}", "expression": check if n else "false"} for n in range(9)],
            "validations": _checks("true"),
        },
        "the authorizer in an annotation": {"auditAnnotations": [{"key": "a", "valueExpression": f"string({check})"}]},
        "an empty resource": {"validations": _checks("!authorizer.group('').resource('').check('get').errored()")},
        "a quantity in a variable": {
            "variables": [{"name": "q", "expression": "quantity('1')"}],
            "validations": _checks("variables.q != 1"),
        },
        "a namespace": {"validations": _checks("namespaceObject.metadata.name == request.namespace")},
        "the namespace in a condition": {
            "matchConditions": [{"name": "c", "expression": "namespaceObject == null"}],
            "validations": _checks("false"),
        },
    }
    for index, spec in enumerate(policies.values()):
        name = f"{case.id}-{index}"
        case.must_create(f"{ADMISSION}/validatingadmissionpolicies", _policy(name, **spec))
        binding = meta(name) | {"spec": {"policyName": name, "validationActions": ["Deny"]}}
        case.must_create(f"{ADMISSION}/validatingadmissionpolicybindings", binding)
    case.wait_for_caches()
    for index, label in enumerate(policies):
        new = config_map("a", {"a": "a" * 8000}, labels={"policy": f"{case.id}-{index}"})
        with case.unrecorded():
            case.post(case.path("configmaps?dryRun=All"), new)
        case.record(label, case.code)


def what_a_policy_compiles(case):
    for expression in [
        "object.?data[?'a'].orValue(false)",
        "object.data[?'a'].orValue(false)",
        "object.?data.orValue(false)",
        "object.data.all(key, key in [])",
        "[object.kind, 'a'].size() == 2",
        "'%d'.format([request.name]) == ''",
    ]:
        policy = _policy(case.id, validations=_checks(expression))
        case.post(f"{ADMISSION}/validatingadmissionpolicies?dryRun=All", policy, pick=nothing)
