"""An HTTPS server for a pod: an admission webhook, a conversion webhook and an aggregated API.

It listens on the address that its argument gives, and signs each answer with the pod's name.
"""

import json
import os
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

POD = os.environ["HOSTNAME"]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        group = "served.example.com/v1"
        self.reply({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group, "resources": [], "pod": POD})

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        if review["kind"] == "ConversionReview":
            version = request["desiredAPIVersion"]
            converted = [{**each, "apiVersion": version, "convertedBy": POD} for each in request["objects"]]
            response = {"result": {"status": "Success"}, "convertedObjects": converted}
        else:
            response = {"allowed": False, "status": {"message": f"refused by {POD}"}}
        self.reply({**review, "response": {"uid": request["uid"], **response}})

    def reply(self, body: object) -> None:
        encoded = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/tls/tls.crt", "/tls/tls.key")
server = ThreadingHTTPServer((sys.argv[1], 8443), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
