"""Service-account tokens, and the roles that a cluster starts with."""

import base64
import hashlib
import json

from harness import meta, pod, spec

RBAC = "/apis/rbac.authorization.k8s.io/v1"


def _part(token, index):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[index] + "=="))


def _review(case, token, *audiences):
    case.post(
        "/apis/authentication.k8s.io/v1/tokenreviews",
        {"spec": {"token": token, "audiences": audiences}},
        pick=lambda seen: seen["status"] | {"error": "error" in seen["status"]},
    )


def claims_of_bound_tokens(case):
    path = case.path("serviceaccounts/robot/token")
    case.must_create(case.path("serviceaccounts"), meta("robot"))
    case.must_create("/api/v1/nodes", meta(case.id))
    case.must_create(case.path("secrets"), meta("s"))
    case.must_create(case.path("pods"), pod("placed", serviceAccountName="robot", nodeName=case.id))
    case.must_create(case.path("pods"), pod("waiting", serviceAccountName="robot"))
    tokens = {}
    for kind, name, fields in [
        ("Pod", "placed", {}),
        ("Pod", "waiting", {"expirationSeconds": 3607}),
        ("Pod", "waiting", {"expirationSeconds": 3607, "audiences": ["b", "a"]}),
        ("Secret", "s", {"expirationSeconds": 3607}),
        ("Node", case.id, {"expirationSeconds": 2**32}),
    ]:
        request = case.post(path, {"spec": {"boundObjectRef": {"kind": kind, "name": name}} | fields}, pick=spec)
        tokens[name] = token = request["status"]["token"]
        claims = _part(token, 1)
        about = {
            name: value - claims["iat"] if name == "warnafter" else value
            for name, value in claims["kubernetes.io"].items()
        }
        case.record("claims", [sorted(_part(token, 0)), claims["iss"], claims["exp"] - claims["iat"], about])
        _review(case, token, *reversed(fields.get("audiences", [])))
    case.delete_unrecorded(f"/api/v1/nodes/{case.id}")
    # Another audience, because Kubernetes remembers a verdict for ten seconds.
    for name in ("placed", case.id):
        _review(case, tokens[name], "other", "https://kubernetes.default.svc")


def requests_for_tokens(case):
    path = case.path("serviceaccounts/robot/token")
    account = case.must_create(case.path("serviceaccounts"), meta("robot"))
    for body in [
        meta("robot", uid=account["metadata"]["uid"], labels={"a": "b"}),
        meta("robot", uid="wrong"),
        meta("robot", namespace="other"),
        {"spec": {"expirationSeconds": 0}},
        {"spec": {"expirationSeconds": 2**32 + 1}},
        {"spec": {"audiences": [""]}},
        {"spec": {"boundObjectRef": {}}},
        {"spec": {"boundObjectRef": {"kind": "Secret"}}},
        {"spec": {"boundObjectRef": {"kind": "Pod", "apiVersion": "apps/v1", "name": "a"}}},
        {"spec": {"boundObjectRef": {"kind": "Node", "name": "none"}}},
    ]:
        case.post(path, body)
    case.post(f"{path}?dryRun=All", {})
    case.post(case.path("serviceaccounts/none/token"), {"spec": {"expirationSeconds": 1}})
    for token in ("", "wrong"):
        _review(case, token)


def openid_discovery(case):
    case.must_create(case.path("serviceaccounts"), meta("robot"))
    token = case.must_create(case.path("serviceaccounts/robot/token"), {})["status"]["token"]
    own = f"https://{case.cluster.url.netloc}"
    for path in ("/.well-known/openid-configuration", "/openid/v1/jwks"):
        response = case.cluster.send("GET", path, None, {"Accept": "*/*"}, token)
        document = json.loads(response.read().decode().replace(own, ""))
        for key in document.get("keys", []):
            key |= {"kid": key["kid"] == _part(token, 0)["kid"], "x": len(key["x"]), "y": len(key["y"])}
        case.record(path, [response.headers["Content-Type"], response.headers["Cache-Control"], document])
        case.get(path, token="")
        case.record("as JSON alone", case.cluster.send("GET", path).status)


def default_roles_and_bindings(case):
    """Each is recorded as a digest of what it grants, which is shorter and does not depend on how rules are grouped."""

    def grants(rule):
        for verb in rule["verbs"]:
            yield from ((verb, path) for path in rule.get("nonResourceURLs", []))
            for group in rule.get("apiGroups", []):
                for resource in rule["resources"]:
                    yield from ((verb, group, resource, name) for name in rule.get("resourceNames", [""]))

    def digest(item):
        granted = sorted({grant for rule in item.get("rules") or [] for grant in grants(rule)})
        facts = [granted, item["metadata"]["labels"], *map(item.get, ("aggregationRule", "roleRef", "subjects"))]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:8]

    for resource in ("clusterroles", "clusterrolebindings", "roles", "rolebindings"):
        items = case.read(f"{RBAC}/{resource}?labelSelector=kubernetes.io/bootstrapping")["items"]
        named = {f"{item['metadata'].get('namespace', '')}/{item['metadata']['name']}": item for item in items}
        case.record(resource, {name: digest(item) for name, item in named.items() if "coracle" not in name})
