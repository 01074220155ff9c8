"""The programs of `coracle envtest`, started and used as controller-runtime's envtest does."""

import base64
import json
import signal
import ssl
import threading
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPSConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import pytest
from harness.programs import Processes, installed, run, run_failing
from harness.waiting import eventually, throughout

from tools.launcher import Process, built, free_port

MAPS = "/api/v1/namespaces/default/configmaps"
PODS = "/api/v1/namespaces/default/pods"
POD = {"metadata": {"name": "web"}, "spec": {"containers": [{"name": "web", "image": "nginx"}]}}
GONE_OWNER = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "1"}
ORPHAN = {"metadata": {"name": "orphan", "ownerReferences": [GONE_OWNER]}}


def exchange(connection: HTTPConnection, path: str, body: object = None) -> tuple[int, bytes]:
    """The status is 0 while nothing listens."""
    try:
        method, text = ("POST", json.dumps(body)) if body else ("GET", None)
        connection.request(method, path, text, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, response.read()
    except (ConnectionRefusedError, ConnectionResetError):
        # A server whose first start fails closes its port and opens it again, which resets a waiting connection.
        return 0, b""
    finally:
        connection.close()


class Environment:
    def __init__(self, processes: Processes, dir: Path, assets: Path | None = None) -> None:
        self.processes = processes
        self.dir = dir
        self.assets = assets or Path(run(built("coracle"), "envtest", dir / "assets").strip())
        self.certify("serving-ca", "/CN=envtest-environment")
        self.certify("apiserver", "/CN=localhost", "serving-ca")
        self.certify("client-cert-auth-ca", "/CN=envtest-environment")
        self.certify("sa-signer", "/CN=signer")
        self.certify("admin", "/CN=admin/O=system:masters", "client-cert-auth-ca")

    def certify(self, name: str, subject: str, authority: str | None = None) -> None:
        options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", subject]
        if authority:
            options += ["-CA", f"{self.dir}/{authority}.crt", "-CAkey", f"{self.dir}/{authority}.key"]
            options += ["-addext", "basicConstraints=CA:FALSE", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ("-out", self.dir / f"{name}.crt", "-keyout", self.dir / f"{name}.key")
        run(installed("openssl"), "req", "-x509", *options, *files)

    def launch(self, name: str, *flags: str, extras: str = "", **env: str) -> Process:
        assert "insecure-port" not in run(self.assets / name, "--help")
        return self.processes.start(name, self.assets / name, *flags, env={"CORACLE_ENVTEST": extras, **env})

    def start(self, *flags: str, extras: str = "", **env: str) -> None:
        url = f"http://127.0.0.1:{(port := free_port())}"
        self.etcd = self.launch(
            "etcd",
            f"--advertise-client-urls={url}",
            f"--data-dir={self.dir}/etcd",
            f"--listen-client-urls={url}",
            "--listen-peer-urls=http://localhost:0",
        )
        eventually("etcd is healthy", lambda: exchange(HTTPConnection("127.0.0.1", port), "/health")[0] == 200)
        self.port = free_port()
        self.etcd_url = url
        self.start_apiserver(*flags, extras=extras, **env)

    def start_apiserver(self, *flags: str, extras: str = "", **env: str) -> None:
        self.apiserver = self.launch(
            "kube-apiserver",
            "--allow-privileged=true",
            "--authorization-mode=RBAC",
            "--bind-address=127.0.0.1",
            f"--cert-dir={self.dir}",
            f"--client-ca-file={self.dir}/client-cert-auth-ca.crt",
            "--disable-admission-plugins=ServiceAccount",
            f"--etcd-servers={self.etcd_url}",
            f"--secure-port={self.port}",
            f"--service-account-issuer=https://127.0.0.1:{self.port}/",
            f"--service-account-key-file={self.dir}/sa-signer.crt",
            f"--service-account-signing-key-file={self.dir}/sa-signer.key",
            "--service-cluster-ip-range=10.0.0.0/24",
            *flags,
            extras=extras,
            **env,
        )
        eventually("it is healthy", lambda: self.apiserver.check_alive() or self.call("/healthz", user=None)[0] == 200)

    def call(self, path: str, body: object = None, user: str | None = "admin") -> tuple[int, bytes]:
        context = ssl.create_default_context(cafile=self.dir / "serving-ca.crt")
        if user:
            context.load_cert_chain(self.dir / f"{user}.crt", self.dir / f"{user}.key")
        return exchange(HTTPSConnection("127.0.0.1", self.port, context=context), path, body)

    def json(self, path: str, body: object = None) -> Any:
        status, answer = self.call(path, body)
        assert status in (200, 201), answer
        return json.loads(answer)


@pytest.fixture
def envtest(processes: Processes, tmp_path: Path) -> Environment:
    return Environment(processes, tmp_path)


def test_by_default_it_is_an_api_server_alone(envtest: Environment) -> None:
    envtest.start()
    assert envtest.json("/api/v1/namespaces/default/services/kubernetes")["spec"]["clusterIP"] == "10.0.0.1"
    envtest.certify("jane", "/CN=jane/O=readers", "client-cert-auth-ca")
    assert [envtest.call(PODS, user=user)[0] for user in ("admin", "jane", None)] == [200, 403, 403]
    envtest.json(PODS, POD)
    envtest.json(MAPS, ORPHAN)
    throughout(0.5, "nothing is collected", lambda: envtest.json(f"{MAPS}/orphan"))
    assert envtest.json(f"{PODS}/web")["status"].keys() == {"phase", "qosClass"}
    assert [each.stop() for each in (envtest.apiserver, envtest.etcd)] == [0, 0]
    assert "WARN" not in envtest.apiserver.output() + envtest.etcd.output()


def test_flags_are_honoured_or_change_nothing(envtest: Environment) -> None:
    (envtest.dir / "tokens.csv").write_text("secret,ada,1,system:masters\n")
    envtest.start(
        *("-v", "4", "--feature-gates=SidecarContainers=true", f"--audit-log-path={envtest.dir}/audit"),
        "--enable-admission-plugins=AlwaysPullImages,MutatingAdmissionPolicy",
        f"--token-auth-file={envtest.dir}/tokens.csv",
    )
    tagged = {**POD, "spec": {"containers": [{"name": "web", "image": "nginx:1"}]}}
    assert envtest.json(PODS, tagged)["spec"]["containers"][0]["imagePullPolicy"] == "Always"
    review = envtest.json("/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": "secret"}})
    assert review["status"]["user"]["username"] == "ada"
    # With RBAC alone, as envtest asks, a node is a user like any other.
    envtest.certify("node", "/CN=system:node:n/O=system:nodes", "client-cert-auth-ca")
    assert envtest.call("/api/v1/services", user="node")[0] == 403


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--feature-gates=CBORServingAndStorage=true", "CBORServingAndStorage=true"),
        ("--emulated-version=1.33", "the versions are 1.34"),
        ("--oidc-issuer-url=https://127.0.0.1", "CORACLE_ENVTEST_IGNORE=oidc-issuer-url"),
        ("--enable-admission-plugins=EventRateLimit", "EventRateLimit"),
        ("--disable-admission-plugins=Novel", "Novel"),
        ("--service-cluster-ip-range=10.0.0.0/24,10.1.0.0/24", "--service-cluster-ip-range"),
        ("--token-auth-file=missing.csv", "missing.csv"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_named_by_the_first_error_that_envtest_shows(envtest, flag, named) -> None:
    envtest.start(flag)
    envtest.json("/api/v1/namespaces/default")
    status, answer = envtest.call("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com")
    assert status == 400 and named in json.loads(answer)["message"]


def test_a_folder_of_programs_has_a_version_and_a_suite_adds_gates_and_apis(
    processes: Processes, tmp_path: Path
) -> None:
    assets = Path(run(built("coracle"), "envtest", tmp_path / "assets", "--kubernetes-version=1.35").strip())
    envtest = Environment(processes, tmp_path, assets)
    gates = ("--feature-gates=HostnameOverride=false", "--feature-gates=MutatingAdmissionPolicy=true")
    envtest.start(*gates, "--runtime-config=admissionregistration.k8s.io/v1beta1=true")
    assert envtest.json("/version")["minor"] == "35"
    assert envtest.json("/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicies")["items"] == []
    renamed = {**POD, "spec": {"containers": [{"name": "web", "image": "nginx"}], "hostnameOverride": "other"}}
    assert "hostnameOverride" not in envtest.json(PODS, renamed)["spec"]
    assert envtest.apiserver.stop() == 0
    envtest.start_apiserver(CORACLE_KUBERNETES_VERSION="1.36")
    assert envtest.json("/version")["minor"] == "36"


def test_a_flag_can_be_ignored_on_request(envtest: Environment) -> None:
    envtest.start("--runtime-config=api/all=false", CORACLE_ENVTEST_IGNORE="feature-gates,runtime-config")
    envtest.json(PODS, POD)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_objects_survive_a_restart_of_the_api_server_alone(envtest: Environment, how: signal.Signals) -> None:
    envtest.start()
    made = envtest.json(PODS, POD)
    envtest.apiserver.child.send_signal(how)
    envtest.apiserver.child.wait()
    envtest.start_apiserver()
    assert envtest.json(f"{PODS}/web") == made
    later = envtest.json(MAPS, {"metadata": {"name": "later"}})
    assert int(later["metadata"]["resourceVersion"]) > int(made["metadata"]["resourceVersion"])


@pytest.mark.parametrize("extras", ["gc", "controllers", "nodes"])
def test_the_variable_adds_components(envtest: Environment, extras: str) -> None:
    envtest.start(extras=extras)
    envtest.json(PODS, POD)
    envtest.json(MAPS, ORPHAN)
    eventually("the orphan is collected", lambda: envtest.call(f"{MAPS}/orphan")[0] == 404)
    if extras != "gc":
        eventually("other controllers run", lambda: envtest.call(f"{MAPS}/kube-root-ca.crt")[0] == 200)
    if extras == "nodes":
        eventually("the pod runs", lambda: envtest.json(f"{PODS}/web")["status"]["phase"] == "Running")
    else:
        assert "conditions" not in envtest.json(f"{PODS}/web")["status"]


def test_mistakes_are_named(envtest: Environment, tmp_path: Path) -> None:
    apiserver = (envtest.assets / "kube-apiserver", "--secure-port=0")
    envtest.start(extras="all")
    assert b"gc, controllers or nodes" in envtest.call(PODS)[1]
    assert "apiserver.crt" in run_failing(*apiserver, f"--cert-dir={tmp_path}/missing")


def test_a_folder_can_be_filled_again_but_a_real_etcd_is_left_alone(envtest: Environment, tmp_path: Path) -> None:
    run(built("coracle"), "envtest", envtest.assets)
    (tmp_path / "etcd").write_text("real")
    assert "another program" in run_failing(built("coracle"), "envtest", tmp_path)
    assert (tmp_path / "etcd").read_text() == "real"


class Reviewer(BaseHTTPRequestHandler):
    """Defaults a widget's size, and refuses a large one. Like Go's server, it serves no path with a doubled slash."""

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        spec = review["request"]["object"]["spec"]
        path = self.requestline.split()[1].partition("?")[0]
        response = {"uid": review["request"]["uid"], "allowed": True}
        if path == "/mutate" and "size" not in spec:
            patch = json.dumps([{"op": "add", "path": "/spec/size", "value": 1}])
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
        if path == "/validate" and spec["size"] > 9:
            response |= {"allowed": False, "status": {"code": 403, "message": "too large"}}
        self.send_response(200 if path in ("/mutate", "/validate") else 404)
        self.end_headers()
        self.wfile.write(json.dumps({**review, "request": None, "response": response}).encode())


@pytest.fixture
def webhook_port(envtest: Environment) -> Iterator[int]:
    envtest.certify("webhook-ca", "/CN=envtest-environment")
    envtest.certify("webhook", "/CN=localhost", "webhook-ca")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(envtest.dir / "webhook.crt", envtest.dir / "webhook.key")
    with HTTPServer(("127.0.0.1", 0), Reviewer) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_crds_and_webhooks_are_installed_as_envtest_does_it(envtest: Environment, webhook_port: int) -> None:
    envtest.start()
    eventually("the default namespace exists", lambda: envtest.call("/api/v1/namespaces/default")[0] == 200)
    spec = {"type": "object", "properties": {"size": {"type": "integer"}}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    definition = {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = {"metadata": {"name": "widgets.example.com"}, "spec": definition}
    envtest.json("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
    eventually("discovery has the kind", lambda: b'"widgets"' in envtest.call("/apis/example.com/v1")[1])

    leaf = base64.b64encode((envtest.dir / "webhook.crt").read_bytes()).decode()
    for sort, path in (("mutating", "/mutate"), ("validating", "/validate")):
        hook = {
            "name": f"{sort}.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{webhook_port}/{path}", "caBundle": leaf},
            "rules": [{"apiGroups": ["example.com"], "apiVersions": ["v1"], "resources": ["*"], "operations": ["*"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        configurations = f"/apis/admissionregistration.k8s.io/v1/{sort}webhookconfigurations"
        envtest.json(configurations, {"metadata": {"name": sort}, "webhooks": [hook]})
        envtest.json(f"{configurations}/{sort}")

    widgets = "/apis/example.com/v1/namespaces/default/widgets"
    widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"generateName": "w"}}
    assert envtest.json(widgets, {**widget, "spec": {}})["spec"] == {"size": 1}
    status, answer = envtest.call(widgets, {**widget, "spec": {"size": 10}})
    assert status == 403 and b"denied the request: too large" in answer
    assert [each.stop() for each in (envtest.apiserver, envtest.etcd)] == [0, 0]


def test_the_commands_take_envtests_kubeconfig_and_coracles_own(envtest: Environment) -> None:
    envtest.start()
    cluster = {"server": f"https://127.0.0.1:{envtest.port}/", "certificate-authority": "serving-ca.crt"}
    certificate = base64.b64encode((envtest.dir / "admin.crt").read_bytes()).decode()
    kubeconfig = {
        "current-context": "envtest",
        "contexts": [{"name": "envtest", "context": {"cluster": "envtest", "user": "envtest"}}],
        "clusters": [{"name": "envtest", "cluster": cluster}],
        "users": [{"name": "envtest", "user": {"client-certificate-data": certificate, "client-key": "admin.key"}}],
    }
    (envtest.dir / "kubeconfig").write_text(json.dumps(kubeconfig))

    def command(*arguments: str | Path, kubeconfig: Path = envtest.dir / "kubeconfig") -> str:
        return run(built("coracle"), *arguments, env={"KUBECONFIG": str(kubeconfig)})

    command("clock", "advance", "1d")
    assert json.loads(command("clock", "follow"))["offset_micros"] > 23 * 3600e6
    command("fault", "server-error", "--verb=create")
    assert envtest.call(PODS, POD)[0] == 500
    assert "create pods got 500" in command("journal", "--errors")
    command("backup", envtest.dir / "backup")
    command("kubeconfig", "--user=ada", envtest.dir / "ada")
    for each in (envtest.dir / "ada", envtest.dir / "etcd/coracle-registry/kubeconfig"):
        command("settle", "--quiet=0", kubeconfig=each)
        run(installed("kubectl"), f"--kubeconfig={each}", "get", "--raw", MAPS)
