"""Who may do what, and admission webhooks."""

import base64
import contextlib
import http.server
import json
import ssl
import subprocess
import tempfile
import threading

from harness import config_map, meta, name, nothing, workload

RBAC = "rbac.authorization.k8s.io/v1"


def _grant(case, subject, *rules):
    case.must_create(case.path("roles", RBAC), meta("r") | {"rules": list(rules)})
    case.must_create(
        case.path("rolebindings", RBAC), meta("r") | {"subjects": [subject], "roleRef": {"kind": "Role", "name": "r"}}
    )


def _rule(resource, *verbs, group="", **more):
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs), **more}


@contextlib.contextmanager
def _webhook(case, kind, answer, trust="ca.crt", route="/"):
    """Serves `answer(request)` on loopback as a webhook for this case's config maps."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert not self.requestline.split()[1].startswith("//"), "the path was not cleaned"
            reply = {"uid": review["request"]["uid"], **answer(review.pop("request"))}
            body = json.dumps(review | {"response": reply}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with tempfile.TemporaryDirectory() as at, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        for command in (
            "-subj /CN=ca -keyout ca.key -out ca.crt",
            "-subj /CN=hook -keyout key -out crt -CA ca.crt -CAkey ca.key "
            "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ):
            subprocess.run(
                f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes {command}".split(),
                cwd=at,
                check=True,
                capture_output=True,
            )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(f"{at}/crt", f"{at}/key")
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with open(f"{at}/{trust}", "rb") as authority:
            client = {
                "url": f"https://127.0.0.1:{server.server_port}{route}",
                "caBundle": base64.b64encode(authority.read()).decode(),
            }
        case.must_create(
            f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations",
            meta(case.id)
            | {
                "webhooks": [
                    {
                        "name": "hook.example.com",
                        "clientConfig": client,
                        "sideEffects": "None",
                        "admissionReviewVersions": ["v1"],
                        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": case.id}},
                        "rules": [
                            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]}
                        ],
                    }
                ]
            },
        )
        try:
            yield
        finally:
            server.shutdown()


def strangers_are_refused(case):
    case.get(case.path("configmaps"), token="wrong")
    case.get(case.path("configmaps"), token="")
    case.get("/readyz", token="")


def roles_grant_exactly_what_they_name(case):
    _grant(
        case,
        {"kind": "User", "name": "ada"},
        _rule("pods", "get", "list", "patch"),
        _rule("configmaps", "get", resourceNames=["a"]),
    )
    ada = {"Impersonate-User": "ada"}
    case.wait(lambda: case.get(case.path("pods"), headers=ada) and case.code == 200)
    case.get("/api/v1/pods", headers=ada)
    case.patch(case.path("pods/p/status"), {}, headers=ada)
    case.get(case.path("configmaps/a"), headers=ada)
    case.get(case.path("configmaps/b"), headers=ada)
    case.kubectl("auth", "can-i", "list", "pods", "--as=ada")
    case.kubectl("auth", "can-i", "delete", "pods", "--as=ada")


def no_one_grants_more_than_they_hold(case):
    _grant(case, {"kind": "User", "name": "ada"}, _rule("roles", "create", "list", group="rbac.authorization.k8s.io"))
    ada = {"Impersonate-User": "ada"}
    case.wait(lambda: case.get(case.path("roles", RBAC), headers=ada) and case.code == 200)
    case.post(case.path("roles", RBAC), meta("more") | {"rules": [_rule("secrets", "get")]}, headers=ada)


def service_account_token(case):
    case.must_create(case.path("serviceaccounts"), meta("robot"))
    _grant(case, {"kind": "ServiceAccount", "name": "robot"}, _rule("pods", "list"))
    token = case.post(case.path("serviceaccounts/robot/token"), {"spec": {}}, pick=lambda seen: seen["status"])[
        "status"
    ]["token"]
    case.wait(lambda: case.get(case.path("pods"), token=token) and case.code == 200)
    case.get(case.path("secrets"), token=token)
    case.post(
        "/apis/authentication.k8s.io/v1/selfsubjectreviews",
        {},
        token=token,
        pick=lambda seen: [seen["status"]["userInfo"]["username"], sorted(seen["status"]["userInfo"]["groups"])],
    )


def mutating_webhook(case):
    patch = base64.b64encode(json.dumps([{"op": "add", "path": "/data/added", "value": "yes"}]).encode()).decode()
    answer = lambda request: (
        {"allowed": True, "warnings": ["touched"]}
        | ({"patchType": "JSONPatch", "patch": patch} if request["object"] else {})
    )
    with _webhook(case, "mutating", answer):
        case.wait(lambda: "added" in case.post(case.path("configmaps?dryRun=All"), config_map("a"))["data"])
        case.post(case.path("configmaps"), config_map("a"))


def validating_webhook(case):
    asked = []

    def answer(request):
        asked.append(
            [request[key] for key in ("operation", "name", "kind", "resource", "dryRun")]
            + [bool(request["object"]), bool(request["oldObject"])]
        )
        return {"allowed": "bad" not in (request["object"] or {}).get("data", {}), "status": {"message": "no bad keys"}}

    with _webhook(case, "validating", answer):
        case.wait(lambda: case.post(case.path("configmaps?dryRun=All"), config_map("a")) and asked)
        asked.clear()
        case.post(case.path("configmaps"), config_map("a"), pick=name)
        case.patch(case.path("configmaps/a"), {"data": {"bad": "1"}})
        case.delete(case.path("configmaps/a"), pick=nothing)
        case.record("asked", [row for index, row in enumerate(asked) if row not in asked[:index]])
    with case.unrecorded():
        case.post(case.path("configmaps"), config_map("b"))
    case.record("code while the webhook is down", case.code)


def webhook_as_envtest_registers_it(case):
    """The bundle is the server's own certificate, not its issuer's, and the path has a doubled slash."""
    with _webhook(
        case,
        "validating",
        lambda request: {"allowed": False, "status": {"code": 403, "message": "no"}},
        trust="crt",
        route="//deny",
    ):
        case.wait(lambda: case.post(case.path("configmaps?dryRun=All"), config_map("a")) and case.code != 201)
        case.post(case.path("configmaps"), config_map("a"))


def validating_policy(case):
    root = "/apis/admissionregistration.k8s.io/v1/validatingadmission"
    case.must_create(
        f"{root}policies",
        meta(case.id)
        | {
            "spec": {
                "matchConstraints": {
                    "resourceRules": [
                        {
                            "apiGroups": ["apps"],
                            "apiVersions": ["v1"],
                            "operations": ["CREATE"],
                            "resources": ["deployments"],
                        }
                    ]
                },
                "validations": [{"expression": "object.spec.replicas <= 3", "message": "too many"}],
            }
        },
    )
    case.must_create(
        f"{root}policybindings",
        meta(case.id)
        | {
            "spec": {
                "policyName": case.id,
                "validationActions": ["Deny"],
                "matchResources": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": case.id}}},
            }
        },
    )
    path = case.path("deployments?dryRun=All", "apps/v1")
    case.wait(lambda: case.post(path, workload("Deployment", "d", replicas=4)) and case.code != 201)
    case.post(path, workload("Deployment", "d", replicas=4))
    case.post(path, workload("Deployment", "d"), pick=name)
