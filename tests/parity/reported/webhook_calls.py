"""Further cases on which webhook certificates and responses are accepted, and on which requests reach a webhook."""

import base64
import contextlib
import http.server
import json
import pathlib
import ssl
import subprocess
import tempfile
import threading

from harness import meta, pod
from reported.webhooks import HOOKS, LEAF, P256, SAN, _allow, _ask, _certificate, _serve

P384, P521 = P256.replace("256", "384"), P256.replace("256", "521")


def _openssl(command):
    subprocess.run(["openssl", *command.split()], check=True, capture_output=True)


def _append(path, *others):
    with open(f"{path}.crt", "a") as file:
        file.writelines(pathlib.Path(f"{other}.crt").read_text() for other in others)
    return path


def _ask_with_certificates(case, stack, rows):
    hooks = {label: (_serve(stack, leaf, _allow, *tls), bundle) for label, (leaf, bundle, *tls) in rows.items()}
    _ask(case, hooks)


def keys_and_signatures(case):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def issue(name, flags, issuer=None):
            return _certificate(folder, name, flags, issuer)

        def signed(name, authority, flags=""):
            return issue(name, f"{P256} {SAN} {LEAF} {flags}", authority), authority

        def own(name, flags):
            return (issue(name, f"{flags} {SAN}"),) * 2

        p256 = issue("p256", P256)
        rsa = issue("rsa", "-newkey rsa:2048")
        small = issue("small", "-newkey rsa:1024")
        pss = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest"
        rows = {
            "a P-256 key": own("a", P256),
            "a P-521 key": own("b", P521),
            "an RSA key of 1024 bits": own("c", "-newkey rsa:1024"),
            "the same over TLS 1.2": (*own("d", "-newkey rsa:1024"), ssl.TLSVersion.TLSv1_2),
            "a P-384 key over TLS 1.2": (*own("e", P384), ssl.TLSVersion.TLSv1_2),
            "an RSA key of 768 bits": own("f", "-newkey rsa:768"),
            "self-signed with SHA-1": own("g", f"{P256} -sha1"),
            "signed with P-521": signed("h", issue("p521", P521), "-sha512"),
            "signed with P-256 and SHA-512": signed("i", p256, "-sha512"),
            "signed with P-384 and SHA-512": signed("j", issue("p384", P384), "-sha512"),
            "signed with P-256 and SHA-224": signed("k", p256, "-sha224"),
            "signed with Ed25519": signed("l", issue("ed", "-newkey ed25519")),
            "signed with RSA and SHA-512": signed("m", rsa, "-sha512"),
            "signed with RSA and PSS": signed("n", rsa, pss),
            "signed with RSA of 1024 bits": signed("o", small),
            "signed with RSA of 1024 bits and PSS": signed("p", small, f"{pss} -sha384"),
            "an authority that signed itself with SHA-1": signed("q", issue("sha1", f"{P256} -sha1")),
        }
        for label, name, flags in [("P-521", "r", P521), ("RSA of 1024 bits", "s", "-newkey rsa:1024")]:
            leaf, authority = signed(name, issue(f"{name}-ca", flags), pss if "RSA" in label else "")
            rows[f"another {label} authority of the same name"] = (leaf, issue(pathlib.Path(authority).name, flags))
        _ask_with_certificates(case, stack, rows)


def chains_and_extensions(case):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def issue(name, extensions="", issuer=None, flags=""):
            added = " ".join(f"-addext {extension}" for extension in extensions.split())
            return _certificate(folder, name, f"{P256} {added} {flags}", issuer)

        def leaf(name, issuer, extensions="", names="IP:127.0.0.1"):
            return issue(name, f"basicConstraints=CA:FALSE subjectAltName={names} {extensions}", issuer)

        def under(name, extensions, **how):
            authority = issue(f"{name}-ca", extensions)
            return leaf(name, authority, **how), authority

        def through(name, root, extensions=""):
            middle = issue(f"{name}-middle", extensions, root)
            return _append(leaf(name, middle), middle), root

        ca = issue("ca", "subjectAltName=IP:127.0.0.1")
        middle = issue("middle", "", ca)
        first_version = issue("v1")
        under_first_version = leaf("j", first_version)
        _openssl(f"req -new -key {first_version}.key -subj /CN=v1 -out {first_version}.csr")
        _openssl(f"x509 -req -in {first_version}.csr -signkey {first_version}.key -out {first_version}.crt")
        expired = leaf("expired", ca)
        _openssl(f"x509 -in {expired}.crt -signkey {expired}.key -days -1 -out {expired}.crt")
        pinned = leaf("pinned", ca)
        loopback = "IP:127.0.0.0/255.0.0.0"
        elsewhere = "IP:192.0.2.0/255.255.255.0"
        named = "IP:127.0.0.1,DNS:a.example.org"
        rows = {
            "self-signed": (ca, ca),
            "an intermediate that is sent": through("a", ca),
            "an intermediate that is not sent": (leaf("b", middle), ca),
            "an intermediate as the bundle": (leaf("c", middle), middle),
            "an intermediate that is no authority": through("d", ca, "basicConstraints=CA:FALSE"),
            "an intermediate for clients only": through("e", ca, "extendedKeyUsage=clientAuth"),
            "an intermediate past the path length": through("f", issue("f-ca", "basicConstraints=CA:TRUE,pathlen:0")),
            "a path length of 0": under("g", "basicConstraints=CA:TRUE,pathlen:0"),
            "the authority comes second in the bundle": (leaf("h", ca), _append(issue("other"), ca)),
            "the chain holds an unrelated certificate": (_append(leaf("i", ca), issue("unrelated"), ca), ca),
            "the leaf as the bundle": (pinned, pinned),
            "a leaf that has expired": (expired, expired),
            "an authority of version 1": (under_first_version, first_version),
            "an authority that may not sign certificates": under("k", "keyUsage=digitalSignature"),
            "an authority for clients only": under("l", "extendedKeyUsage=clientAuth"),
            "an authority with an unknown critical extension": under("m", "1.2.3.4=critical,DER:05:00"),
            "a leaf with an unknown critical extension": (leaf("n", ca, "1.2.3.4=critical,DER:05:00"), ca),
            "a leaf with a critical policy": (leaf("o", ca, "certificatePolicies=critical,1.2.3.4"), ca),
            "a leaf for encipherment only": (leaf("p", ca, "keyUsage=keyEncipherment"), ca),
            "a leaf for clients and servers": (leaf("q", ca, "extendedKeyUsage=clientAuth,serverAuth"), ca),
            "a negative serial number": (issue("r", "subjectAltName=IP:127.0.0.1", ca, "-set_serial -5"), ca),
            "the address as a DNS name": (leaf("s", ca, names="DNS:127.0.0.1"), ca),
            "a malformed name beside the address": (leaf("t", ca, names="IP:127.0.0.1,DNS:a..b_"), ca),
            "a permitted address": under("u", f"nameConstraints=critical,permitted;{loopback}"),
            "an address that is not permitted": under("v", f"nameConstraints=critical,permitted;{elsewhere}"),
            "an excluded address": under("w", f"nameConstraints=excluded;{loopback}"),
            "another name that is permitted": under("x", "nameConstraints=permitted;DNS:example.org", names=named),
            "another name that is not": under("y", "nameConstraints=permitted;DNS:example.com", names=named),
        }
        _ask_with_certificates(case, stack, rows)


def _review(uid, **fields):
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": {"uid": uid, "allowed": True}}
    return json.dumps({name: value for name, value in (review | fields).items() if value is not None}).encode()


def _without_message(answer):
    if answer["kind"] != "Status" or answer.get("reason") == "InternalError":
        return {}
    return {"status": {field: value for field, value in answer.items() if field != "message"}}


def redirects_and_retries(case):
    def redirect(code, location, hops=1):
        def answer(handler, uid):
            if handler.path.count("next") >= hops or handler.path.startswith("/done"):
                return _allow(handler, uid)
            return code, {"Location": location} if location else {}, _review(uid)

        return answer

    def busy(code, times, delay="0"):
        calls = []
        return lambda handler, uid: (
            _allow(handler, uid) if len(calls) >= times else (calls.append(1) or code, {"Retry-After": delay}, None)
        )

    class Plain(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = _review(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]["uid"])
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        own, stranger = (_certificate(folder, name, f"{P256} {SAN}") for name in ("own", "stranger"))
        plain = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Plain))
        threading.Thread(target=plain.handle_request, daemon=True).start()
        rows = {
            "308": redirect(308, "/done"),
            "302, which becomes a GET": redirect(302, "/done"),
            "307 without a location": redirect(307, ""),
            "307 to a relative path": redirect(307, "a/../done?x=1#y"),
            "9 redirects": redirect(307, "next/", 9),
            "10 redirects": redirect(307, "next/", 10),
            "307 to another port": redirect(307, f"https://127.0.0.1:{_serve(stack, own, _allow)}"),
            "307 without a scheme": redirect(307, f"//127.0.0.1:{_serve(stack, own, _allow)}/"),
            "307 to a stranger": redirect(307, f"https://127.0.0.1:{_serve(stack, stranger, _allow)}/"),
            "307 to plain HTTP": redirect(307, f"http://127.0.0.1:{plain.server_port}/"),
            "10 retries": busy(500, 10),
            "11 retries": busy(500, 11),
            "400 with Retry-After": busy(400, 1),
            "Retry-After as a date": busy(503, 1, "Wed, 21 Oct 2015 07:28:00 GMT"),
            "a negative Retry-After": busy(429, 1, "-1"),
        }
        _ask(case, {label: (_serve(stack, own, answer), own) for label, answer in rows.items()})


def bodies_of_answers(case):
    def raw(write, code=200, kind="application/json"):
        return lambda _, uid: (code, {"Content-Type": kind}, write(uid))

    def response(**fields):
        return lambda _, uid: (200, {}, {"uid": uid, "allowed": True} | fields)

    def refusal(**status):
        return response(allowed=False, status=status)

    def patch(text, **more):
        return response(**{"patchType": "JSONPatch", "patch": base64.b64encode(text.encode()).decode()} | more)

    add = '[{"op": "add", "path": "/data/b", "value": "??>"}]'
    rows = {
        "206": raw(_review, 206),
        "207": raw(_review, 207),
        "403 with a review": raw(_review, 403),
        "text/html": raw(_review, kind="text/html; charset=utf-8"),
        "an empty content type": raw(_review, kind=""),
        "a malformed content type": raw(_review, kind="application/json; charset"),
        "two content types": raw(_review, kind="application/json, text/plain"),
        "a content type without a slash": raw(_review, kind="json"),
        "no body": raw(lambda _: b""),
        "YAML": raw(
            lambda uid: (
                f"apiVersion: admission.k8s.io/v1\nkind: AdmissionReview\nresponse: {{uid: {uid}, allowed: true}}"
            ).encode()
        ),
        "text after the review": raw(lambda uid: _review(uid) + b" x"),
        "a byte order mark": raw(lambda uid: b"\xef\xbb\xbf" + _review(uid)),
        "bytes that are not UTF-8": raw(lambda uid: _review(uid, note="@").replace(b"@", b"\xff")),
        "no kind": raw(lambda uid: _review(uid, kind=None)),
        "no apiVersion": raw(lambda uid: _review(uid, apiVersion=None)),
        "v1beta1": raw(lambda uid: _review(uid, apiVersion="admission.k8s.io/v1beta1")),
        "Allowed in capitals": lambda _, uid: (200, {}, {"uid": uid, "Allowed": True}),
        "allowed as text": response(allowed="true"),
        "warnings as text": response(warnings="a"),
        "a null warning": response(warnings=[None]),
        "audit annotations that are not text": response(auditAnnotations={"a": 1}),
        "a status as text": response(status="fine"),
        "a code as text": response(status={"code": "200"}),
        "a code as a fraction": response(status={"code": 200.0}),
        "a status whose own status is a number": response(status={"status": 200}),
        "allowed with a negative code": response(status={"code": -1}),
        "refused with a negative code": refusal(code=-1),
        "refused with 200 and Success": refusal(code=200, status="Success", reason="Forbidden"),
        "refused with a status of its own": refusal(code=403, status="Denied"),
        "refused with 599": refusal(code=599),
        "refused with 409": refusal(code=409, reason="AlreadyExists", message="no"),
        "refused with details": refusal(
            code=422,
            reason="Invalid",
            metadata={"continue": ""},
            details={"name": "n", "group": "g", "kind": "K", "uid": "u", "causes": [{"message": "m"}, {}], "x": 1},
        ),
        "refused with empty details": refusal(code=403, details={"causes": [], "retryAfterSeconds": 0}),
        "refused with a delay": refusal(code=429, details={"retryAfterSeconds": 3}),
        "refused with a patch": patch(add, allowed=False),
        "refused with a patch of another type": patch(add, allowed=False, patchType="Merge"),
        "an empty patch type": response(patchType=""),
        "an empty patch and its type": patch(""),
        "an empty list of another type": patch("[]", patchType="Merge"),
        "a patch of null": patch("null"),
        "a patch of another type": patch(add, patchType="Merge"),
        "a patch as a list": response(patchType="JSONPatch", patch=json.loads(add)),
        "a patch as numbers": response(patchType="JSONPatch", patch=list(add.encode())),
        "a patch without padding": patch("", patch=base64.b64encode(add.encode()).decode().rstrip("=")),
        "a patch in URL-safe base64": patch("", patch=base64.urlsafe_b64encode(b" " + add.encode()).decode()),
        "a patch in lines": patch("", patch=base64.encodebytes(add.encode() + 60 * b" ").decode()),
        "a patch with a null operation": patch("[null]"),
        "a patch with an unknown operation": patch('[{"op": "set", "path": "/data/b", "value": "2"}]'),
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        own = _certificate(folder, "own", f"{P256} {SAN}")
        _ask(case, {label: (_serve(stack, own, answer), own) for label, answer in rows.items()}, _without_message)


def reviews_and_connections_reach_webhooks(case):
    """The webhook notes what it is asked about this case's user, and refuses a review for the verb `refuse`."""
    asked = []
    user = {"Impersonate-User": case.id, "Impersonate-Group": "system:masters"}

    def answer(handler, uid):
        kept = ("kind", "resource", "subResource", "name", "namespace", "operation", "object", "oldObject", "options")
        asked.append({field: handler.asked.get(field) for field in kept})
        return 200, {}, {"uid": uid, "allowed": "refuse" not in json.dumps(handler.asked["object"])}

    def post(path, body):
        case.post(path, body, headers=user, pick=lambda _: None)
        case.record("asked", asked)
        asked.clear()

    case.must_create(case.path("pods"), pod("p"))
    case.must_create(case.path("serviceaccounts"), meta("robot"))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        own = _certificate(folder, "own", f"{P256} {SAN}")
        hook = {
            "name": "all.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": f"https://127.0.0.1:{_serve(stack, own, answer)}",
                "caBundle": base64.b64encode(pathlib.Path(f"{own}.crt").read_bytes()).decode(),
            },
            "matchConditions": [{"name": "ours", "expression": f"request.userInfo.username == '{case.id}'"}],
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]}],
        }
        for hooks in (HOOKS, HOOKS.replace("mutating", "validating")):
            case.must_create(hooks, meta(case.id) | {"webhooks": [hook]})
        case.wait_for_caches()
        authorization, authentication = (f"/apis/{group}.k8s.io/v1" for group in ("authorization", "authentication"))
        for verb in ("get", "refuse"):
            attributes = {"resourceAttributes": {"verb": verb, "namespace": case.id}}
            post(f"{authorization}/subjectaccessreviews", {"spec": attributes | {"user": "a"}})
            post(f"{authorization}/selfsubjectaccessreviews", {"spec": attributes})
            post(
                f"{authorization}/namespaces/{case.id}/localsubjectaccessreviews", {"spec": attributes | {"user": "a"}}
            )
        post(f"{authorization}/subjectaccessreviews", {"spec": {}})
        post(f"{authorization}/selfsubjectrulesreviews", {"spec": {"namespace": "a"}})
        post(f"{authentication}/tokenreviews", {"spec": {"token": "a"}})
        post(f"{authentication}/selfsubjectreviews", {})
        post(case.path("serviceaccounts/robot/token"), {})
        post(case.path("pods/p/exec?command=refuse&stdout=true&container=app"), None)
        post(case.path("pods/p/exec?command=ls&stdout=true"), None)
        post(case.path("pods/none/exec?command=ls&stdout=true"), None)
        post(case.path("pods/p/portforward?ports=80,81"), None)
        case.get(case.path("pods/p/log"), headers=user)
        case.record("asked", asked)


def warnings_of_a_webhook(case):
    rows = [
        ["plain", "v1 \u2014 caf\u00e9", 'a "quote" and a \\', "plain", ""],
        ["two\nlines", "a\ttab", "kept"],
        [f"{number} " + 900 * "\u00e9" for number in range(25)],
    ]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        own = _certificate(folder, "own", f"{P256} {SAN}")
        answer = lambda row: lambda _, uid: (200, {}, {"uid": uid, "allowed": True, "warnings": row})
        with case.unrecorded():
            _ask(case, {number: (_serve(stack, own, answer(row)), own) for number, row in enumerate(rows)})
        for number in range(1, len(rows) + 1):
            response = case.cluster.send(
                "POST", case.path("configmaps?dryRun=All"), meta("a", labels={case.id: f"h{number}"})
            )
            texts = [text.encode("latin-1").decode() for text in response.headers.get_all("Warning")]
            case.record("warnings", [[text[:40], len(text)] for text in texts])
