"""An extension API server on loopback, which a cluster reaches through an ExternalName Service."""

import base64
import contextlib
import http.server
import json
import pathlib
import shlex
import ssl
import subprocess
import tempfile
import threading
import urllib.parse

from extensions import NEW_KEY
from harness import meta

API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"


def api_service(case, group, version="v1", **spec):
    return meta(f"{version}.{group}") | {
        "spec": {
            "group": group,
            "version": version,
            "groupPriorityMinimum": 100,
            "versionPriority": 1,
            "insecureSkipTLSVerify": "caBundle" not in spec,
            "service": {"namespace": case.id, "name": "extension"},
            **spec,
        }
    }


def availability(case, name):
    conditions = case.read(f"{API_SERVICES}/{name}")["status"].get("conditions", [])
    return [[each["type"], each["status"], each["reason"]] for each in conditions]


def wait_for_reason(case, name, reason, label=None):
    case.wait(lambda: (seen := availability(case, name))[0][2] == reason and seen, label)


def resource_list(group_version, *resources):
    return {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group_version, "resources": list(resources)}


class Handler(http.server.BaseHTTPRequestHandler):
    """Passes each request to the server's `answer`, which returns a code and a body, or None if it has replied."""

    protocol_version = "HTTP/1.1"

    def handle_any(self):
        url = urllib.parse.urlsplit(self.path)
        self.route = urllib.parse.unquote(url.path)
        self.query = dict(urllib.parse.parse_qsl(url.query))
        self.body = self.read_body()
        if answer := self.server.answer(self):
            self.reply(*answer)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def reply(self, code, body, headers=None):
        raw = json.dumps(body).encode()
        self.send_response(code)
        for key, value in ({"Content-Type": "application/json", "Content-Length": len(raw)} | (headers or {})).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(raw)

    def stream(self, events):
        """Sends each event of a watch as soon as `events` yields it."""
        self.close_connection = True
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            line = json.dumps(event).encode() + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        """Clients hang up in the middle of watches and handshakes."""


@contextlib.contextmanager
def extension_server(case, answer):
    """Serves `answer(request)`. Yields the fields of an APIService's spec that lead to it."""
    with tempfile.TemporaryDirectory() as at, Server(("127.0.0.1", 0), Handler) as server:
        command = f"openssl req -x509 {NEW_KEY} -subj /CN=extension -out crt"
        command += f" -addext subjectAltName=DNS:extension.{case.id}.svc"
        subprocess.run(shlex.split(command), cwd=at, check=True, capture_output=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(f"{at}/crt", f"{at}/key")
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        external = {"type": "ExternalName", "externalName": "localhost"}
        case.must_create(case.path("services"), meta("extension") | {"spec": external})
        try:
            yield {
                "service": {"namespace": case.id, "name": "extension", "port": server.server_port},
                "caBundle": base64.b64encode(pathlib.Path(at, "crt").read_bytes()).decode(),
            }
        finally:
            server.shutdown()


def register(case, group, version, backend):
    """Creates an APIService, and waits until requests pass through it."""
    case.must_create(API_SERVICES, api_service(case, group, version, **backend))
    wait_for_reason(case, f"{version}.{group}", "Passed")
    case.wait(lambda: case.read(f"/apis/{group}/{version}"))
