"""Servers behind the API server: an extension server that checks the front proxy, a proxied page, and the metrics."""

import http.server
import json
import shlex
import ssl
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness.cluster import Cluster
from harness.grpcurl import grpcurl
from harness.kubectl import Kubectl, condition
from harness.programs import run, try_run
from harness.raw_client import RawClient
from harness.waiting import eventually

from tools.launcher import ROOT, built

NEW_KEY = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=extension"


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


def serve_tls(server: http.server.HTTPServer, folder: Path) -> None:
    pem = folder / "server.pem"
    run(*NEW_KEY.split(), "-keyout", pem, "-out", pem)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pem)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    serve(server)


def test_an_extension_server_can_verify_the_front_proxy(
    new_cluster: Cluster, server: http.server.HTTPServer, tmp_path: Path
) -> None:
    cluster = new_cluster.up("--api-only", f"--webhook-service=default/extension=127.0.0.1:{server.server_port}")
    kubectl = cluster.kubectl
    published = kubectl.get("configmap", "--namespace=kube-system", "extension-apiserver-authentication")["data"]
    pem = tmp_path / "server.pem"
    run(*NEW_KEY.split(), "-keyout", pem, "-out", pem)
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


def test_an_autoscaler_scales_to_zero_and_back_but_leaves_a_paused_target(
    new_cluster: Cluster, server: http.server.HTTPServer, tmp_path: Path
) -> None:
    metric = {"metricName": "queue", "value": "0"}
    uids = set()

    class Metrics(Handler):
        def do_GET(self) -> None:
            uids.add(self.headers["X-Remote-Uid"])
            self.send_response(200)
            self.end_headers()
            resources = [{"name": "queue", "namespaced": True, "kind": "ExternalMetricValueList", "verbs": ["get"]}]
            self.wfile.write(json.dumps({"items": [metric], "resources": resources}).encode())

    server.RequestHandlerClass = Metrics
    serve_tls(server, tmp_path)
    flags = ("--kubernetes-version=1.36", "--feature-gates=HPAScaleToZero=true,RemoteRequestHeaderUID=false")
    cluster = new_cluster.up("--nodes=1", *flags, f"--webhook-service=default/metrics=127.0.0.1:{server.server_port}")
    kubectl = cluster.kubectl
    client = RawClient(cluster)
    group = "external.metrics.k8s.io"
    spec = {"group": group, "version": "v1beta1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": {"namespace": "default", "name": "metrics"}, "insecureSkipTLSVerify": True}
    api_service = {"metadata": {"name": f"v1beta1.{group}"}, "spec": spec}
    client.json("POST", "/apis/apiregistration.k8s.io/v1/apiservices", api_service)
    kubectl.wait("condition=Available", f"apiservice/v1beta1.{group}")
    external = {"metric": {"name": "queue"}, "target": {"type": "AverageValue", "averageValue": "10"}}
    for name, replicas in [("busy", 1), ("paused", 0)]:
        kubectl("create", "deployment", name, "--image=app", f"--replicas={replicas}")
        spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}}
        spec |= {"minReplicas": 0, "maxReplicas": 5, "metrics": [{"type": "External", "external": external}]}
        autoscalers = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers"
        client.json("POST", autoscalers, {"metadata": {"name": name}, "spec": spec})

    for value, duration, replicas, is_at_zero in [("0", "6m", 0, "True"), ("30", "1m", 3, "False")]:
        metric["value"] = value
        run(built("coracle"), "clock", "advance", duration, env=kubectl.env)
        assert [each["spec"]["replicas"] for each in kubectl.items("deployments")] == [replicas, 0]
        assert condition(kubectl.get("hpa/busy"), "ScaledToZero")["status"] == is_at_zero
    client.json("GET", f"/apis/{group}/v1beta1", Impersonate_User="ada", Impersonate_Uid="ada-uid")
    assert uids == {None}


def test_a_grpc_call_reaches_an_extension_server_under_constrained_impersonation(
    new_cluster: Cluster, server: http.server.HTTPServer, tmp_path: Path
) -> None:
    serve_tls(server, tmp_path)
    mapping = f"--webhook-service=default/toys=127.0.0.1:{server.server_port}"
    cluster = new_cluster.up("--api-only", "--memory", "--kubernetes-version=1.36", mapping)
    kubectl = cluster.kubectl
    client = RawClient(cluster)
    spec = {"group": "toys.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": {"namespace": "default", "name": "toys"}, "insecureSkipTLSVerify": True}
    api_service = {"metadata": {"name": "v1.toys.example.com"}, "spec": spec}
    client.json("POST", "/apis/apiregistration.k8s.io/v1/apiservices", api_service)
    kubectl.wait("condition=Available", "apiservice/v1.toys.example.com")
    rules = [
        {"apiGroups": ["authentication.k8s.io"], "resources": ["users"], "verbs": ["impersonate:user-info"]},
        {"apiGroups": ["toys.example.com"], "resources": ["kites"], "verbs": ["impersonate-on:user-info:get"]},
    ]
    role = {"metadata": {"name": "proxy"}, "rules": rules}
    client.json("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", role)
    kubectl("create", "serviceaccount", "proxy")
    kubectl("create", "clusterrolebinding", "proxy", "--clusterrole=proxy", "--serviceaccount=default:proxy")
    kubectl("create", "clusterrolebinding", "ada", "--clusterrole=cluster-admin", "--user=ada")
    token = kubectl("create", "token", "proxy").strip()
    headers = ("-H", f"authorization: Bearer {token}", "-H", "impersonate-user: ada")
    definitions = (f"-import-path={ROOT / 'proto'}", "-proto=coracle/v1/api.proto")

    def get(plural: str) -> list[str]:
        request = {"resource": {"group": "toys.example.com", "version": "v1", "plural": plural}, "name": "red"}
        program, *rest = grpcurl(cluster, "coracle.v1.Api/Get", request=request, anonymous=True)
        return [program, *definitions, *headers, *rest]

    assert json.loads(json.loads(run(*get("kites")))["object"]["json"])["user"] == "ada"
    assert "cannot impersonate-on:user-info:get" in try_run(*get("drums")).stderr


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


@pytest.mark.skipif(
    sys.platform != "linux" or try_run("unshare", "-rm", "true").returncode != 0,
    reason="this host allows no user namespace",
)
def test_a_running_program_is_proxied_and_measured(new_cluster: Cluster, tmp_path: Path) -> None:
    (tmp_path / "greeting").write_text("hello")
    command = shlex.join([sys.executable, "-m", "http.server", "--bind=127.0.0.1", f"--directory={tmp_path}", "8080"])
    kubectl = new_cluster.up("--nodes=1", f"--exec=example.com/files={command}").kubectl
    container = {"name": "p", "image": "example.com/files"}
    ports = [{"name": "web", "containerPort": 8080, "hostPort": 18080}]
    probe = {"tcpSocket": {"port": "web"}, "periodSeconds": 1}
    overrides = json.dumps({"spec": {"containers": [container | {"ports": ports, "readinessProbe": probe}]}})
    kubectl("run", "p", "--image=example.com/files", f"--overrides={overrides}")
    kubectl("expose", "pod", "p", "--port=80", "--target-port=web")
    node = kubectl.wait_for_ready_pod("p")
    kubectl.wait("jsonpath={.subsets[0].addresses[0].targetRef.name}=p", "endpoints/p")
    client = RawClient(new_cluster)
    namespace = "namespaces/default"
    for target in f"{namespace}/pods/p", f"{namespace}/services/p", f"{namespace}/services/p:80", f"nodes/{node}:18080":
        assert client.call("GET", f"/api/v1/{target}/proxy/greeting").text == "hello", target
    assert client.call("GET", f"/api/v1/{namespace}/pods/p:8081/proxy/").code == 503
    [used] = client.json("GET", f"/apis/metrics.k8s.io/v1beta1/{namespace}/pods/p")["containers"]
    assert used["usage"]["memory"] != "0"


def test_an_extension_server_on_a_simulated_pod_keeps_no_namespace(kubectl: Kubectl) -> None:
    spec = {"group": "example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": {"namespace": "default", "name": "adapter"}, "insecureSkipTLSVerify": True}
    api_service = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService"}
    kubectl(
        "create", "--filename=-", stdin=json.dumps(api_service | {"metadata": {"name": "v1.example.com"}, "spec": spec})
    )
    kubectl("create", "namespace", "doomed")
    kubectl("delete", "namespace", "doomed", "--wait=false")
    kubectl.wait("condition=NamespaceDeletionDiscoveryFailure", "namespace/doomed")
    kubectl("run", "adapter", "--image=adapter", "--port=443", "--expose")
    kubectl.wait("delete", "namespace/doomed")
    available = condition(kubectl.get("apiservice/v1.example.com"), "Available")
    assert (available["status"], available["reason"]) == ("False", "FailedDiscoveryCheck")
    assert "is simulated" in available["message"]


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
