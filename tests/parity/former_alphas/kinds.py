"""Kinds that are alpha in Kubernetes 1.34.3 and beta in 1.36. The answers are those of the alpha versions.

Give Kubernetes `--runtime-config=certificates.k8s.io/v1alpha1=true,resource.k8s.io/v1alpha3=true` and
`--feature-gates=PodCertificateRequest=true,DRADeviceTaints=true`.
"""

import base64
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from harness import MERGE, TABLE, meta, names

RBAC = "/apis/rbac.authorization.k8s.io/v1"
SIGNER = "example.com/pods"
POD_UID = "pod-uid"


def _requests(case):
    version = "v1alpha1" if case.cluster.is_kubernetes else "v1beta1"
    return case.path("podcertificaterequests", f"certificates.k8s.io/{version}")


def _send(case, label, method, path, body=None, headers=None, pick=lambda _: None):
    """Records the parts of an answer that do not name the version."""
    with case.unrecorded():
        content_type = {"Content-Type": MERGE} if method == "PATCH" else {}
        answer = case.request(method, path, body, content_type | (headers or {}))
    causes = [[each.get("field"), each["reason"]] for each in answer.get("details", {}).get("causes", [])]
    case.record(label, [case.code, pick(answer) if case.code < 300 else sorted(causes)])


def _sign(key, message):
    if isinstance(key, rsa.RSAPrivateKey):
        return key.sign(message, padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.MAX_LENGTH), hashes.SHA256())
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return key.sign(message, ec.ECDSA(hashes.SHA256()))
    return key.sign(message)


def _request(key, signed=POD_UID, **changes):
    public = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    spec = {
        "signerName": SIGNER,
        "podName": "pod",
        "podUID": POD_UID,
        "serviceAccountName": "account",
        "serviceAccountUID": "account-uid",
        "nodeName": "node",
        "nodeUID": "node-uid",
        "pkixPublicKey": base64.b64encode(public).decode(),
        "proofOfPossession": base64.b64encode(_sign(key, signed.encode())).decode(),
    }
    return meta("r") | {"spec": spec | changes}


def _condition(kind, status="True"):
    return {"type": kind, "status": status, "reason": "Because", "lastTransitionTime": "2026-01-01T00:00:00Z"}


def _issued(key, age=0, lifetime=7200, refresh=1800, **changes):
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=age)
    times = {"notBefore": 0, "beginRefreshAt": refresh, "notAfter": lifetime}
    subject = x509.Name.from_rfc4514_string("CN=pod")
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, start, start + timedelta(seconds=lifetime))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("pod.example.com")]), critical=False)
    chain = builder.sign(ed25519.Ed25519PrivateKey.generate(), None).public_bytes(Encoding.PEM).decode()
    status = {field: f"{start + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%SZ}" for field, seconds in times.items()}
    return status | {"conditions": [_condition("Issued")], "certificateChain": chain} | changes


def _cells(table):
    columns = [column for column in table["columnDefinitions"] if not column["priority"]]
    cells = zip(columns, table["rows"][0]["cells"], strict=False)
    return [[column["name"], column["name"] in ("Age", "TimeAdded") or cell] for column, cell in cells]


def a_request_proves_that_it_has_its_key(case):
    keys = {
        "Ed25519": ed25519.Ed25519PrivateKey.generate(),
        "P-224": ec.generate_private_key(ec.SECP224R1()),
        "P-256": ec.generate_private_key(ec.SECP256R1()),
        "P-384": ec.generate_private_key(ec.SECP384R1()),
        "P-521": ec.generate_private_key(ec.SECP521R1()),
        "RSA 2048": rsa.generate_private_key(65537, 2048),
        "RSA 3072": rsa.generate_private_key(65537, 3072),
    }
    path = f"{_requests(case)}?dryRun=All"
    for label, key in keys.items():
        _send(case, label, "POST", path, _request(key), pick=lambda seen: seen["spec"]["maxExpirationSeconds"])
        _send(case, f"{label}, for another pod", "POST", path, _request(key, signed="other"))
    for changes in [
        {"pkixPublicKey": "AAAA"},
        {"signerName": "", "podName": "", "serviceAccountUID": "", "nodeName": "Bad", "nodeUID": "a" * 129},
        {"maxExpirationSeconds": 3599},
        {"maxExpirationSeconds": 91 * 86400},
        {"maxExpirationSeconds": 86401, "signerName": "a.kubernetes.io/b"},
    ]:
        _send(case, " ".join(changes), "POST", path, _request(keys["Ed25519"], **changes))


def a_request_is_answered_once(case):
    key = ec.generate_private_key(ec.SECP256R1())
    path = f"{_requests(case)}/r"
    case.must_create(_requests(case), _request(key))
    junk = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    for label, status in {
        "an unknown condition": {"conditions": [_condition("Approved")]},
        "two outcomes": {"conditions": [_condition("Denied"), _condition("Failed", "False")]},
        "no outcome": {"certificateChain": "a"},
        "denied": {"conditions": [_condition("Denied")]},
        "denied with a chain": {"conditions": [_condition("Denied")], "certificateChain": "a"},
        "no chain": _issued(key, certificateChain="text"),
        "a malformed leaf": _issued(key, certificateChain=junk),
        "another key": _issued(ed25519.Ed25519PrivateKey.generate()),
        "no times": _issued(key, notBefore=None, notAfter=None, beginRefreshAt=None),
        "another end": _issued(key, notAfter="2026-01-01T00:00:00Z"),
        "an old start": _issued(key, age=600),
        "a short life": _issued(key, lifetime=3599),
        "a long life": _issued(key, lifetime=86401),
        "an early refresh": _issued(key, refresh=599),
        "a late refresh": _issued(key, refresh=6601),
    }.items():
        _send(case, label, "PATCH", f"{path}/status?dryRun=All", {"status": status})
    _send(case, "pending", "GET", path, headers={"Accept": TABLE}, pick=_cells)
    _send(case, "another spec", "PATCH", path, {"spec": {"podName": "other"}})
    _send(case, "no version", "PUT", path, _request(key))
    _send(case, "issued", "PATCH", f"{path}/status", {"status": _issued(key)}, pick=lambda seen: sorted(seen["status"]))
    _send(case, "issued again", "PATCH", f"{path}/status", {"status": _issued(key)})
    _send(case, "answered", "GET", path, headers={"Accept": TABLE}, pick=_cells)
    for selector in (f"spec.signerName={SIGNER}", "spec.podName=other", "spec.nodeName=node", "metadata.namespace=a"):
        _send(case, selector, "GET", f"{_requests(case)}?fieldSelector={selector}", pick=names)
    _send(case, "deleted", "DELETE", path, pick=lambda seen: seen["kind"])


def an_answer_needs_permission_to_sign(case):
    case.must_create(_requests(case), _request(ed25519.Ed25519PrivateKey.generate()))
    for resource, verb, allowed in [("podcertificaterequests/status", "patch", []), ("signers", "sign", [SIGNER])]:
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": f"{case.id}-{verb}"}
        rule = {"apiGroups": ["certificates.k8s.io"], "resources": [resource], "verbs": [verb]}
        case.must_create(f"{RBAC}/clusterroles", meta(role["name"]) | {"rules": [rule | {"resourceNames": allowed}]})
        binding = {"roleRef": role, "subjects": [{"kind": "User", "name": case.id}]}
        case.must_create(f"{RBAC}/clusterrolebindings", meta(role["name"]) | binding)
        case.wait_for_caches()
        denied = {"status": {"conditions": [_condition("Denied")]}}
        _send(case, verb, "PATCH", f"{_requests(case)}/r/status", denied, {"Impersonate-User": case.id})


def taint_rules(case):
    rules = f"/apis/resource.k8s.io/{'v1alpha3' if case.cluster.is_kubernetes else 'v1beta2'}/devicetaintrules"
    path = f"{rules}/{case.id}"
    selector = {"driver": "a b", "pool": "", "device": "Bad"}
    _send(case, "invalid", "POST", rules, meta(case.id) | {"spec": {"deviceSelector": selector}})
    rule = meta(case.id) | {"spec": {"taint": {"key": "a", "value": "b", "effect": "NoSchedule"}}}
    summary = lambda seen: [seen["metadata"]["generation"], seen["spec"]]
    _send(case, "created", "POST", rules, rule, pick=summary)
    _send(case, "selected", "PATCH", path, {"spec": {"deviceSelector": {"pool": "a/b"}}}, pick=summary)
    _send(case, "no version", "PUT", path, rule, pick=summary)
    _send(case, "table", "GET", path, headers={"Accept": TABLE}, pick=_cells)
    _send(case, "deleted", "DELETE", path, pick=lambda seen: seen["kind"])
