"""Servers behind the API server: an extension server that checks the front proxy, a proxied page, and the metrics."""

import http.server
import json
import ssl
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness.cluster import Cluster
from harness.kubectl import Kubectl
from harness.programs import run
from harness.raw_client import RawClient
from harness.waiting import eventually


class Handler(http.server.BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, and ends each body by closing the connection."""

    def do_GET(self) -> None:
        self.send_response(302 if self.path == "/old" else 200)
        if self.path == "/old":
            self.send_header("Location", "/page")
        self.send_header("Content-Type", "text/html" if self.path == "/page" else "application/json")
        self.end_headers()
        peer = self.connection.getpeercert() if isinstance(self.connection, ssl.SSLSocket) else None
        seen = {"path": self.path, "peer": peer and peer["subject"][0][0][1]}
        seen |= {"user": self.headers["X-Remote-User"], "token": self.headers["Authorization"]}
        self.wfile.write(b'<a href="/old">' if self.path == "/page" else json.dumps(seen).encode())

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture
def server() -> Iterator[http.server.HTTPServer]:
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        yield server
        server.shutdown()


def serve(server: http.server.HTTPServer) -> None:
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()


def test_an_extension_server_can_verify_the_front_proxy(
    new_cluster: Cluster, server: http.server.HTTPServer, tmp_path: Path
) -> None:
    cluster = new_cluster.up("--api-only", f"--webhook-service=default/extension=127.0.0.1:{server.server_port}")
    kubectl = cluster.kubectl
    published = kubectl.get("configmap", "--namespace=kube-system", "extension-apiserver-authentication")["data"]
    pem = tmp_path / "server.pem"
    new_key = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=extension"
    run(*new_key.split(), "-keyout", pem, "-out", pem)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=published["requestheader-client-ca-file"])
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(pem)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    serve(server)
    spec = {"group": "example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": {"namespace": "default", "name": "extension"}, "insecureSkipTLSVerify": True}
    client = RawClient(cluster)
    api_service = {"metadata": {"name": "v1.example.com"}, "spec": spec}
    client.json("POST", "/apis/apiregistration.k8s.io/v1/apiservices", api_service)
    kubectl.wait("condition=Available", "apiservice/v1.example.com")

    [allowed] = json.loads(published["requestheader-allowed-names"])
    path = "/apis/example.com/v1/things"
    expected = {"path": path, "peer": allowed, "user": "admin", "token": None}
    assert json.loads(kubectl("get", f"--raw={path}")) == expected
    # An extension server that has read the ConfigMap once must go on working.
    cluster.server.kill()
    cluster.start_server()
    assert (
        eventually("an answer", lambda: (it := client.call("GET", path)).code == 200 and json.loads(it.text))
        == expected
    )


def test_a_service_is_proxied_and_its_links_lead_through_the_proxy(
    new_cluster: Cluster, server: http.server.HTTPServer
) -> None:
    serve(server)
    cluster = new_cluster.up("--nodes=1", f"--webhook-service=default/web:80=127.0.0.1:{server.server_port}")
    cluster.kubectl("create", "service", "clusterip", "web", "--tcp=80")
    client = RawClient(cluster)
    proxy = "/api/v1/namespaces/default/services/web:80/proxy"
    seen = client.json("GET", f"{proxy}/a%2Fb//c?d=e")
    assert seen == {"path": "/a%2Fb//c?d=e", "peer": None, "user": None, "token": None}
    assert json.loads(cluster.kubectl("get", f"--raw={proxy}"))["path"] == "/"
    assert cluster.kubectl("get", f"--raw={proxy}/old") == f'<a href="{proxy}/old">'

    cluster.kubectl("run", "p", "--image=web", "--port=80")
    cluster.kubectl.wait_for_ready_pod("p")
    refusal = client.call("GET", "/api/v1/namespaces/default/pods/p/proxy/")
    assert refusal.code == 503 and "is simulated" in refusal.text


def test_kubectl_top_and_the_node_proxy_show_scripted_usage(kubectl: Kubectl) -> None:
    usage = "--annotations=sim.coracle.dev/cpu=250m", "--annotations=sim.coracle.dev/memory=64Mi"
    kubectl("run", "p", "--image=web", "--labels=app=web", *usage)
    node = kubectl.wait_for_ready_pod("p")

    def words(*arguments: str) -> list[str]:
        return kubectl(*arguments, "--no-headers").split()

    assert words("top", "pods", "--selector=app=web") == ["p", "250m", "64Mi"]
    assert words("top", "pod", "p", "--containers") == ["p", "p", "250m", "64Mi"]
    assert words("get", "podmetrics", "--all-namespaces") == ["default", "p", "250m", "64Mi", "1s"]
    assert words("top", "node", node)[1::2] == ["250m", "64Mi"]
    assert len(kubectl("top", "nodes", "--no-headers").splitlines()) == 3
    summary = json.loads(kubectl("get", f"--raw=/api/v1/nodes/{node}/proxy/stats/summary"))
    assert summary["pods"][0]["cpu"]["usageNanoCores"] == 250_000_000
