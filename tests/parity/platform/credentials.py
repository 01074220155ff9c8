"""Token Secrets and CertificateSigningRequests, and the credentials that come from them.

Kubernetes is recorded with a signing authority. Its controller manager has that as `--cluster-signing-cert-file` and
`--cluster-signing-key-file`, and its API server as `--client-ca-file`.
"""

import base64
import copy
import datetime
import json
import pathlib
import re
import ssl
import subprocess
import tempfile
import time

from harness import meta, name, names

ACCOUNT = "kubernetes.io/service-account.name"
ACCOUNT_UID = "kubernetes.io/service-account.uid"
TOKEN_TYPE = "kubernetes.io/service-account-token"
REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
CLIENT = "kubernetes.io/kube-apiserver-client"
NODE_CLIENT = "kubernetes.io/kube-apiserver-client-kubelet"
NODE_SERVING = "kubernetes.io/kubelet-serving"
NODE = "/O=system:nodes/CN=system:node:n"
P256 = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")


def _encode(text):
    return base64.b64encode(text.encode()).decode()


def _decode(text):
    return base64.b64decode(text).decode()


def _token_secret(case, secret, account, data=None, annotations=None):
    made = meta(secret, annotations={ACCOUNT: account} | (annotations or {})) | {"type": TOKEN_TYPE, "data": data or {}}
    case.must_create(case.path("secrets"), made)


def _filled(case, secret):
    return case.wait(lambda: len((seen := case.read(case.path(f"secrets/{secret}")))["data"]) >= 3 and seen)


def _user(review):
    return review["status"]["userInfo"]


def token_secret_has_a_legacy_token(case):
    case.must_create(case.path("serviceaccounts"), meta("robot"))
    _token_secret(case, "t", "robot")
    secret = _filled(case, "t")
    token = _decode(secret["data"]["token"])
    authority = case.wait(lambda: case.read(case.path("configmaps/kube-root-ca.crt")))["data"]["ca.crt"]
    case.record("data", [_decode(secret["data"]["namespace"]), _decode(secret["data"]["ca.crt"]) == authority])
    case.record("metadata", secret["metadata"])
    case.record("claims", json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    case.get(case.path("serviceaccounts/robot"))
    case.post(WHO_AM_I, {}, token=token, pick=_user)
    case.get(case.path("secrets"), token=token)
    labels = case.wait(lambda: case.read(case.path("secrets/t"))["metadata"]["labels"])
    case.record("labels", {key: re.sub(r"\d", "9", value) for key, value in labels.items()})
    reviews = "/apis/authentication.k8s.io/v1/tokenreviews"
    case.post(reviews, {"spec": {"token": token}}, pick=lambda seen: seen["status"])
    case.post(reviews, {"spec": {"token": token, "audiences": ["x"]}}, pick=lambda seen: sorted(seen["status"]))


def token_secret_is_repaired(case):
    case.must_create(case.path("serviceaccounts"), meta("robot"))
    given = {"token": _encode("mine"), "namespace": _encode("other"), "ca.crt": _encode("old"), "more": _encode("1")}
    _token_secret(case, "t", "robot", given)
    path = case.path("secrets/t")
    data = case.wait(lambda: (seen := case.read(path)["data"])["ca.crt"] != given["ca.crt"] and seen)
    case.record("kept", [key for key in sorted(given) if data[key] == given[key]])
    case.must_patch(path, {"data": {"token": None}})
    token = _decode(case.wait(lambda: case.read(path)["data"]["token"]))
    case.post(WHO_AM_I, {}, token=token, pick=_user)


def token_secret_needs_its_account(case):
    case.must_create(case.path("serviceaccounts"), meta("robot") | {"secrets": [{"name": "kept"}, {"name": "t"}]})
    case.must_create(case.path("secrets"), meta("opaque", annotations={ACCOUNT: "nobody"}))
    _token_secret(case, "orphan", "nobody")
    _token_secret(case, "stale", "robot", annotations={ACCOUNT_UID: "another"})
    _token_secret(case, "t", "robot")
    _filled(case, "t")
    case.wait(lambda: len(left := names(case.read(case.path("secrets")))) == 2 and left, "secrets")
    case.delete_unrecorded(case.path("secrets/t"))
    account = case.path("serviceaccounts/robot")
    case.wait(lambda: len(left := case.read(account)["secrets"]) == 1 and left, "the account's secrets")


def _openssl(*args, stdin=None):
    return subprocess.run(["openssl", *args], input=stdin, text=True, capture_output=True, check=True).stdout


def _ask(case, signer, subject, usages, extension=None, key=P256, token=None, **spec):
    """Creates a request with a new key. Returns its path and the key."""
    extensions = ["-addext", extension] if extension else []
    both = _openssl("req", "-new", "-newkey", *key, "-nodes", "-keyout", "-", "-subj", subject, *extensions)
    start = both.index("-----BEGIN CERTIFICATE REQUEST")
    spec |= {"signerName": signer, "usages": usages, "request": _encode(both[start:])}
    with case.unrecorded():
        made = case.post(REQUESTS, {"metadata": {"generateName": f"{case.id}-"}, "spec": spec}, token=token)
    assert case.code == 201, made
    case.leftovers.append(f"{REQUESTS}/{name(made)}")
    return case.leftovers[-1], both[:start]


def _decide(case, path, decision="Approved"):
    case.must_patch(f"{path}/approval", {"status": {"conditions": [{"type": decision, "status": "True"}]}})


def _conditions(status):
    return [[each["type"], each["status"], each.get("reason")] for each in status.get("conditions", [])]


def _outcome(case, path):
    """Waits for a certificate or a failure, records it, and returns the certificate."""
    status = case.wait(
        lambda: ("certificate" in (seen := case.read(path)["status"]) or len(seen["conditions"]) > 1) and seen
    )
    if "certificate" not in status:
        return case.record("refused", _conditions(status))
    certificate = _decode(status["certificate"])
    shown = "basicConstraints,keyUsage,extendedKeyUsage,subjectAltName"
    flags = ["-noout", "-dates", "-subject", "-nameopt", "RFC2253,show_type", "-ext", shown]
    first, last, *lines = [line.strip() for line in _openssl("x509", *flags, stdin=certificate).splitlines()]
    start, end = (ssl.cert_time_to_seconds(line.split("=")[1]) for line in (first, last))
    times = {"minutes ago": round((time.time() - start) / 60), "lasts": str(datetime.timedelta(seconds=end - start))}
    case.record("issued", [_conditions(status), lines, times])
    return certificate


def _who_has(case, certificate, key):
    """Records whom the server takes the holder of this certificate for."""
    admin = case.cluster
    case.cluster = copy.copy(admin)
    case.cluster.token = None
    case.cluster.tls = ssl.create_default_context(cadata=b"".join(admin.tls.get_ca_certs(binary_form=True)))
    with tempfile.TemporaryDirectory() as folder:
        file = pathlib.Path(folder, "client.pem")
        file.write_text(certificate + key)
        case.cluster.tls.load_cert_chain(file)
    try:
        case.post(WHO_AM_I, {}, pick=lambda seen: _user(seen) | {"extra": sorted(_user(seen)["extra"])})
    finally:
        case.cluster = admin


def client_certificate_authenticates(case):
    subject = "/CN=ann/O=testers/O=dev/OU=unit/L=town/C=DE/emailAddress=a@example.com"
    path, key = _ask(case, CLIENT, subject, ["client auth"], "basicConstraints=critical,CA:TRUE")
    _decide(case, path)
    _who_has(case, _outcome(case, path), key)
    usages = ["digital signature", "key encipherment", "client auth"]
    alternatives = "subjectAltName=URI:spiffe://a/b,IP:192.0.2.1,email:a@example.com,DNS:a.example.com,RID:1.2.3"
    path, key = _ask(case, CLIENT, "/CN=a_b@c", usages, alternatives, ("rsa:2048",), expirationSeconds=600)
    _decide(case, path)
    _who_has(case, _outcome(case, path), key)
    for seconds in (8 * 3600 - 1, 8 * 3600, 2**31 - 1):
        path, key = _ask(
            case, CLIENT, "/O=a", ["client auth"], "subjectAltName=DNS:a", ("ed25519",), None, expirationSeconds=seconds
        )
        _decide(case, path)
        _outcome(case, path)
    path, key = _ask(case, CLIENT, "/", ["client auth"], "subjectAltName=DNS:a")
    _decide(case, path)
    _outcome(case, path)


def signers_keep_to_their_rules(case):
    client = ["digital signature", "client auth"]
    server = ["digital signature", "server auth"]
    host = "subjectAltName=DNS:n,IP:2001:db8::1"
    for signer, subject, usages, extension in [
        (CLIENT, "/CN=a", ["digital signature"], None),
        (CLIENT, "/CN=a", ["client auth", "server auth"], None),
        (NODE_CLIENT, NODE, [*client, "key encipherment"], None),
        (NODE_CLIENT, NODE, ["client auth"], None),
        (NODE_CLIENT, NODE, client, host),
        (NODE_CLIENT, f"/O=system:masters{NODE}", client, None),
        (NODE_CLIENT, "/O=system:nodes/CN=n", client, None),
        (NODE_SERVING, NODE, server, None),
        (NODE_SERVING, NODE, client, host),
        (NODE_SERVING, NODE, server, f"{host},URI:https://n"),
        (NODE_SERVING, "/CN=system:node:n", server, host),
    ]:
        # A requester who may not have a node's certificate keeps the approver out of this case.
        path, _ = _ask(case, signer, subject, usages, extension, token=_requester(case))
        _decide(case, path)
        _outcome(case, path)
    path, key = _ask(case, NODE_SERVING, NODE, server, host)
    _decide(case, path)
    _who_has(case, _outcome(case, path), key)


def _requester(case, account="plain", *roles):
    """The token of a service account that may create requests, and has these ClusterRoles too."""
    if not case.read(case.path(f"serviceaccounts/{account}")):
        case.must_create(case.path("serviceaccounts"), meta(account))
        for number, role in enumerate(["system:node-bootstrapper", *roles]):
            subjects = [{"kind": "ServiceAccount", "name": account, "namespace": case.id}]
            binding = {"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": subjects}
            root = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
            case.must_create(root, meta(f"{case.id}-{account}-{number}") | binding)
        case.wait_for_caches()
    with case.unrecorded():
        return case.post(case.path(f"serviceaccounts/{account}/token"), {})["status"]["token"]


def only_a_nodes_client_request_is_approved_automatically(case):
    client = ["digital signature", "client auth"]
    role = "system:certificates.k8s.io:certificatesigningrequests:"
    allowed = _requester(case, "allowed", role + "nodeclient")
    left = [
        _ask(case, NODE_CLIENT, NODE, client, token=_requester(case))[0],
        _ask(case, NODE_CLIENT, NODE, client, token=_requester(case, "renews", role + "selfnodeclient"))[0],
        _ask(case, NODE_CLIENT, "/CN=a", client, token=allowed)[0],
        _ask(case, NODE_SERVING, NODE, ["digital signature", "server auth"], "subjectAltName=DNS:n")[0],
        _ask(case, CLIENT, NODE, client)[0],
    ]
    for signer, decision in ((CLIENT, "Denied"), ("example.com/mine", "Approved")):
        left.append(_ask(case, signer, "/CN=a", client)[0])
        _decide(case, left[-1], decision)
    path, key = _ask(case, NODE_CLIENT, NODE, client, token=allowed)
    _who_has(case, _outcome(case, path), key)
    statuses = [case.read(each)["status"] for each in left]
    case.record("left alone", [[_conditions(status), "certificate" in status] for status in statuses])
