"""Which webhook certificates and responses the API server accepts.

The webhooks listen on loopback, and the certificates come from `openssl`.
"""

import base64
import contextlib
import gzip
import http.server
import json
import pathlib
import ssl
import subprocess
import tempfile
import threading

from harness import config_map, meta

HOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
P256 = "-newkey ec -pkeyopt ec_paramgen_curve:P-256"
LEAF = "-addext basicConstraints=CA:FALSE"
SAN = "-addext subjectAltName=IP:127.0.0.1"


def _allow(handler, uid):
    return 200, {}, {"uid": uid, "allowed": True}


def _serve(stack, pem, answer, version=ssl.TLSVersion.TLSv1_3):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
            code, headers, response = answer(self, self.asked["uid"])
            review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
            body = response if isinstance(response, bytes) else json.dumps(review).encode()
            body = gzip.compress(body) if "Content-Encoding" in headers else body
            self.send_response(code)
            for name, value in ({"Content-Type": "application/json", "Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.maximum_version = version
    tls.set_ciphers("DEFAULT:@SECLEVEL=0")
    tls.load_cert_chain(f"{pem}.crt", f"{pem}.key")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    stack.callback(server.server_close)
    stack.callback(server.shutdown)
    return server.server_port


def _certificate(folder, name, flags, issuer=None):
    path = f"{folder}/{name}"
    signed = f"-CA {issuer}.crt -CAkey {issuer}.key" if issuer else ""
    command = f"openssl req -x509 -nodes -days 2 -subj /CN={name} -keyout {path}.key -out {path}.crt {flags} {signed}"
    subprocess.run(command.split(), check=True, capture_output=True)
    return path


def _ask(case, hooks, pick=lambda answer: {}):
    """`hooks` maps a label to a port and a caBundle's file. Each webhook gets one ConfigMap."""

    def hook(number, port, bundle):
        return {
            "name": f"h{number}.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 8,
            "clientConfig": {
                "url": f"https://127.0.0.1:{port}/admit",
                "caBundle": base64.b64encode(pathlib.Path(f"{bundle}.crt").read_bytes()).decode(),
            },
            "objectSelector": {"matchLabels": {case.id: f"h{number}"}},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}
            ],
        }

    def create(number):
        with case.unrecorded():
            return case.post(case.path("configmaps?dryRun=All"), config_map("a", labels={case.id: f"h{number}"}))

    with contextlib.ExitStack() as stack:
        bundle = next(iter(hooks.values()))[1]
        refusing = _serve(stack, bundle, lambda _, uid: (200, {}, {"uid": uid, "allowed": False}))
        case.must_create(
            HOOKS,
            {
                **meta(case.id),
                "webhooks": [hook(number, *each) for number, each in enumerate([(refusing, bundle), *hooks.values()])],
            },
        )
        case.wait(lambda: create(0)["kind"] == "Status")
    for number, label in enumerate(hooks, 1):
        answer = create(number)
        case.record(
            label, {"code": case.code, "reason": answer.get("reason"), "data": answer.get("data")} | pick(answer)
        )


def certificates(case):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def issue(name, flags, issuer=None):
            return _certificate(folder, name, flags, issuer)

        ca = issue("ca", P256)
        plain = issue("plain", f"{P256} {LEAF}")
        rsa = issue("rsa", "-newkey rsa:2048")
        rows = {
            "self-signed, an authority": (issue("a", f"{P256} {SAN}"), None),
            "signed by an authority": (issue("b", f"{P256} {SAN} {LEAF}", ca), ca),
            "signed with `openssl req -x509 -CA`, so CA:TRUE": (issue("c", f"{P256} {SAN}", ca), ca),
            "no subjectAltName": (issue("d", f"{P256} {LEAF}", ca), ca),
            "an RSA key of 2048 bits": (issue("f", f"-newkey rsa:2048 {SAN} {LEAF}", ca), ca),
            "a P-384 key": (issue("g", f"{P256.replace('256', '384')} {SAN} {LEAF}", ca), ca),
            "an Ed25519 key": (issue("j", f"-newkey ed25519 {SAN} {LEAF}", ca), ca),
            "signed with RSA and SHA-1": (issue("l", f"{P256} {SAN} {LEAF} -sha1", rsa), rsa),
            "signed by a certificate that is no authority": (issue("m", f"{P256} {SAN} {LEAF}", plain), plain),
            "self-signed, for clients only": (issue("n", f"{P256} {SAN} -addext extendedKeyUsage=clientAuth"), None),
            "for any purpose": (
                issue("o", f"{P256} {SAN} {LEAF} -addext extendedKeyUsage=anyExtendedKeyUsage", ca),
                ca,
            ),
        }
        old = issue("old", P256)
        rows["an authority that has expired"] = (issue("p", f"{P256} {SAN} {LEAF}", old), old)
        subprocess.run(
            f"openssl x509 -in {old}.crt -signkey {old}.key -days -1 -out {old}.crt".split(),
            check=True,
            capture_output=True,
        )
        hooks = {label: (_serve(stack, leaf, _allow), bundle or leaf) for label, (leaf, bundle) in rows.items()}
        _ask(case, hooks)


def answers(case):
    def patch(*operations):
        return {
            "allowed": True,
            "patchType": "JSONPatch",
            "patch": base64.b64encode(json.dumps(operations).encode()).decode(),
        }

    def fixed(response, code=200, **headers):
        return lambda _, uid: (
            code,
            {name.replace("_", "-"): value for name, value in headers.items()},
            {"uid": uid, **response},
        )

    def redirected(handler, uid):
        return _allow(handler, uid) if handler.path.startswith("/admit/") else (307, {"Location": "/admit/"}, None)

    def busy_at_first(code):
        calls = []
        return lambda handler, uid: (
            _allow(handler, uid) if calls else (calls.append(1) or code, {"Retry-After": "1"}, None)
        )

    rows = {
        "text/plain": fixed({"allowed": True}, Content_Type="text/plain"),
        "gzip": fixed({"allowed": True}, Content_Encoding="gzip"),
        "201": fixed({"allowed": True}, 201),
        "307 to a last slash": redirected,
        "429 with Retry-After, then an answer": busy_at_first(429),
        "503 with Retry-After, then an answer": busy_at_first(503),
        "a reason of its own": fixed({"allowed": False, "status": {"code": 403, "reason": "no owner label"}}),
        "a cause of its own": fixed(
            {"allowed": False, "status": {"code": 422, "details": {"causes": [{"reason": "Mine", "field": "a"}]}}}
        ),
        "allowed, with a status of 200": fixed(
            {"allowed": True, "status": {"code": 200, "status": "Success", "metadata": {}}}
        ),
        "a patch": fixed(patch({"op": "add", "path": "/data/b", "value": "2"})),
        "a patch without a value": fixed(patch({"op": "add", "path": "/data/b"})),
        "a patch whose path has no slash": fixed(patch({"op": "add", "path": "data/b", "value": "2"})),
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        own = _certificate(folder, "own", f"{P256} {SAN}")
        _ask(case, {label: (_serve(stack, own, answer), own) for label, answer in rows.items()})
