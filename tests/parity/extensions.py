"""What cases share for extending the API: the definition of a Widget, and webhooks on loopback."""

import base64
import contextlib
import http.server
import json
import shlex
import ssl
import subprocess
import tempfile
import threading

from harness import CRDS, meta

HOOKS = "/apis/admissionregistration.k8s.io/v1"
NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key"
TEXT, WHOLE, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}


def struct(**properties):
    return {"type": "object", "properties": properties}


def array(items, *keys, **more):
    keyed = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": list(keys)} if keys else {}
    return {"type": "array", "items": items | ({"required": list(keys)} if keys else {}), **keyed, **more}


def validations(*rules):
    return {"x-kubernetes-validations": [rule if isinstance(rule, dict) else {"rule": rule} for rule in rules]}


def crd_version(name, spec_schema, status=None, storage=True, **more):
    schema = struct(spec=spec_schema, status=status or struct(ready=WHOLE))
    return {"name": name, "served": True, "storage": storage, "schema": {"openAPIV3Schema": schema}, **more}


def definition(case, *versions, **more):
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        **meta(f"widgets.{case.id}.example.com"),
        "spec": {
            "group": f"{case.id}.example.com",
            "scope": "Namespaced",
            "versions": list(versions),
            "names": {"plural": "widgets", "kind": "Widget"},
            **more,
        },
    }


def crd_path(case):
    return f"{CRDS}/widgets.{case.id}.example.com"


def widgets_path(case, at="v1"):
    return case.path("widgets", f"{case.id}.example.com/{at}")


def install(case, *versions, **more):
    case.must_create(CRDS, definition(case, *versions, **more))
    case.wait(lambda: case.read(widgets_path(case, versions[0]["name"])))
    return widgets_path(case, versions[0]["name"])


def redefine(case, *versions):
    case.must_patch(crd_path(case), {"spec": {"versions": list(versions)}})
    case.wait_for_caches()


def widget(case, spec, name="w", at="v1", **more):
    return {
        "apiVersion": f"{case.id}.example.com/{at}",
        "kind": "Widget",
        **meta(name),
        **({} if spec is None else {"spec": spec}),
        **more,
    }


def owners(obj):
    entries = obj["metadata"].get("managedFields", [])
    return sorted(
        ([e["manager"], e["operation"], e["apiVersion"], e.get("subresource"), e.get("fieldsV1")] for e in entries),
        key=str,
    )


def spec_and_owners(obj):
    return {"spec": obj.get("spec", "absent"), "owners": owners(obj)}


@contextlib.contextmanager
def review_server(answer):
    """Answers reviews on loopback with `answer(route, request)`. Yields a function from a route to its clientConfig."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            body = json.dumps(
                review | {"response": {"uid": request["uid"], **answer(self.path.split("?")[0][1:], request)}}
            ).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with tempfile.TemporaryDirectory() as at, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        subprocess.run(
            shlex.split(
                f"openssl req -x509 {NEW_KEY} -subj /CN=hook -out crt "
                "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
            ),
            cwd=at,
            check=True,
            capture_output=True,
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(f"{at}/crt", f"{at}/key")
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with open(f"{at}/crt", "rb") as own:
            bundle = base64.b64encode(own.read()).decode()
        try:
            yield lambda route: {"url": f"https://127.0.0.1:{server.server_port}/{route}", "caBundle": bundle}
        finally:
            server.shutdown()


@contextlib.contextmanager
def webhooks(case, kind, answer, resources, routes=("hook",), group="", **more):
    """One webhook per route, for this case's namespace, removed again on the way out."""
    with review_server(answer) as client:
        case.must_create(
            f"{HOOKS}/{kind}webhookconfigurations",
            meta(case.id)
            | {
                "webhooks": [
                    {
                        "name": f"{route}.example.com",
                        "clientConfig": client(route),
                        "sideEffects": "None",
                        "admissionReviewVersions": ["v1"],
                        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": case.id}},
                        "rules": [
                            {"apiGroups": [group], "apiVersions": ["*"], "resources": resources, "operations": ["*"]}
                        ],
                        **more,
                    }
                    for route in routes
                ]
            },
        )
        case.wait_for_caches()
        try:
            yield
        finally:
            case.delete_unrecorded(f"{HOOKS}/{kind}webhookconfigurations/{case.id}")


def patched(*operations):
    return {
        "allowed": True,
        "patchType": "JSONPatch",
        "patch": base64.b64encode(json.dumps(operations).encode()).decode(),
    }
