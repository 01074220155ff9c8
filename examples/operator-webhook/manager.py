#!/usr/bin/env python3
"""An operator that keeps a ConfigMap for each Banner, and whose webhook refuses a text that is too long.

It is written to run in a pod: it uses its ServiceAccount, and reads its settings and its certificate from volumes.
"""

import argparse
import json
import os
import ssl
import threading
import time
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
BANNERS = "/apis/example.com/v1/banners"
CONFIG_MAPS = "/api/v1/configmaps?labelSelector=example.com/banner"
MAX_LENGTH = Path("/etc/banners/max-length")
RETRY_SECONDS = 0.5

Object = dict[str, Any]


def request(method: str, path: str, body: Object | None = None) -> HTTPResponse:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    connection = HTTPSConnection(host, port, context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt"))
    headers = {
        "Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}",
        "Content-Type": "application/apply-patch+yaml",
        "Connection": "close",
    }
    connection.request(method, path, json.dumps(body) if body else None, headers)
    response = connection.getresponse()
    if response.status >= 300:
        raise HTTPException(f"{method} {path}: {response.read().decode()}")
    return response


def apply(path: str, body: Object) -> None:
    request("PATCH", f"{path}?fieldManager=banners&force=true", body).read()


def reconcile(banner: Object) -> None:
    name, namespace, uid = (banner["metadata"][field] for field in ("name", "namespace", "uid"))
    kind = {"apiVersion": "example.com/v1", "kind": "Banner"}
    owner = {**kind, "name": name, "uid": uid, "controller": True}
    metadata = {"name": name, "labels": {"example.com/banner": ""}, "ownerReferences": [owner]}
    data = {"banner.txt": banner["spec"]["text"].upper()}
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    apply(f"/api/v1/namespaces/{namespace}/configmaps/{name}", config_map)
    status = {"observedGeneration": banner["metadata"]["generation"]}
    if banner.get("status") != status:
        path = f"/apis/example.com/v1/namespaces/{namespace}/banners/{name}/status"
        apply(path, {**kind, "metadata": {"name": name}, "status": status})
        print(f"published {namespace}/{name}")


def watch(path: str, changed: threading.Event) -> None:
    while True:
        try:
            events = request("GET", f"{path}{'&' if '?' in path else '?'}watch=true")
            # Something may have changed while no watch was open.
            changed.set()
            for _ in events:
                changed.set()
        except (OSError, HTTPException) as error:
            print(error)
        time.sleep(RETRY_SECONDS)


class Webhook(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply({})

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked = review.pop("request")
        limit = int(MAX_LENGTH.read_text())
        response = {"uid": asked["uid"], "allowed": len(asked["object"]["spec"]["text"]) <= limit}
        if not response["allowed"]:
            response["status"] = {"message": f"the text is longer than {limit} characters"}
        self.reply({**review, "response": response})

    def reply(self, body: Object) -> None:
        encoded = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--cert-dir", type=Path, required=True)
    flags = parser.parse_args()

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(flags.cert_dir / "tls.crt", flags.cert_dir / "tls.key")
    server = ThreadingHTTPServer(("", flags.port), Webhook)
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    changed = threading.Event()
    for path in (BANNERS, CONFIG_MAPS):
        threading.Thread(target=watch, args=(path, changed), daemon=True).start()
    while changed.wait():
        changed.clear()
        try:
            for banner in json.load(request("GET", BANNERS))["items"]:
                reconcile(banner)
        except (OSError, HTTPException) as error:
            print(error)
            time.sleep(RETRY_SECONDS)
            changed.set()


if __name__ == "__main__":
    main()
