"""The API server's own beta gates, on and off."""

import json
import ssl
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from http.client import HTTPSConnection
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from harness.cluster import Cluster
from harness.docker import Pods
from harness.programs import Processes
from harness.raw_client import RawClient, read_response

from tools.launcher import ROOT

GATES = """AllowParsingUserUIDFromCertAuth OpenAPIEnums PortForwardWebsockets ServiceAccountNodeAudienceRestriction
    StorageVersionHash TokenRequestServiceAccountUIDValidation TranslateStreamCloseWebsocketRequests WatchList"""
DEFAULT = "/api/v1/namespaces/default"


@pytest.fixture(scope="module", params=[True, False])
def is_on(request: pytest.FixtureRequest) -> bool:
    return bool(request.param)


@pytest.fixture(scope="module")
def ada(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A key with a certificate that has a uid, and that is its own authority."""
    key = Ed25519PrivateKey.generate()
    name = x509.Name.from_rfc4514_string("CN=ada,1.3.6.1.4.1.57683.2=ada-uid")
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
    certificate = builder.add_extension(x509.BasicConstraints(True, None), True).sign(key, None)
    pem = tmp_path_factory.mktemp("user") / "ada.pem"
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    pem.write_bytes(certificate.public_bytes(Encoding.PEM) + private)
    return pem


@pytest.fixture(scope="module")
def client(is_on: bool, ada: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[RawClient]:
    folder = tmp_path_factory.mktemp("gates")
    cluster = Cluster(Processes(folder), folder)
    gates = [f"--feature-gates={gate}={is_on}" for gate in GATES.split()]
    cluster.up("--memory", "--nodes=1", f"--client-ca-file={ada}", *gates)
    Pods(cluster.kubectl, "app:1").create("web")
    cluster.kubectl.wait_for_ready_pod("web")
    yield RawClient(cluster)
    cluster.processes.end()


def test_every_beta_gate_has_a_kind_of_support() -> None:
    rows = [line.split("\t") for line in (ROOT / "crates/model/api/feature-gates.tsv").read_text().splitlines()]
    supported = (ROOT / "crates/server/apiserver/src/config/gate-support.tsv").read_text().split()
    betas = {name for name, *cells in rows if any(cell.startswith("beta") and "locked" not in cell for cell in cells)}
    assert "WatchList" in betas and betas - set(supported) == set()


def test_a_watch_sends_initial_events(client: RawClient, is_on: bool) -> None:
    query = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&timeoutSeconds=1"
    assert client.call("GET", f"{DEFAULT}/pods?{query}").code == (200 if is_on else 422)


def test_documents_have_enums_and_storage_version_hashes(client: RawClient, is_on: bool) -> None:
    assert ("storageVersionHash" in client.call("GET", "/api/v1").text) == is_on
    assert ("ENUM:" in client.cluster.kubectl("explain", "pod.spec.restartPolicy")) == is_on


def test_a_token_request_is_checked_for_its_uid_and_a_nodes_audience(client: RawClient, is_on: bool) -> None:
    path = f"{DEFAULT}/serviceaccounts/default/token"
    answer = client.call("POST", path, {"metadata": {"uid": "other"}})
    assert answer.code == (409 if is_on else 201)
    if not is_on:
        token = json.loads(answer.text)["status"]["token"]
        assert client.call("GET", "/api", authorization=f"Bearer {token}").code == 200
    uid = client.json("GET", f"{DEFAULT}/pods/web")["metadata"]["uid"]
    spec = {"audiences": ["unused"], "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": "web", "uid": uid}}
    node = {"Impersonate_User": "system:node:node01", "Impersonate_Group": "system:nodes"}
    assert client.call("POST", path, {"spec": spec}, **node).code == (403 if is_on else 201)


@pytest.mark.parametrize(
    ("route", "protocol"),
    [("exec?command=true&stdout=1", "v5.channel.k8s.io"), ("portforward", "SPDY/3.1+portforward.k8s.io")],
)
def test_kubectls_websocket_protocols_are_served(client: RawClient, is_on: bool, route: str, protocol: str) -> None:
    upgrade = ("Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: YQ==")
    with client.begin("GET", f"{DEFAULT}/pods/web/{route}", *upgrade, f"Sec-WebSocket-Protocol: {protocol}") as stream:
        # Once the protocol is agreed, the node answers 400, because a simulated container runs nothing.
        assert read_response(stream).code == (400 if is_on else 403)


def test_a_client_certificate_gives_a_uid(client: RawClient, is_on: bool, ada: Path) -> None:
    tls = ssl.create_default_context(cadata=client.authority)
    tls.load_cert_chain(ada)
    connection = HTTPSConnection("127.0.0.1", client.cluster.port, context=tls, timeout=60)
    connection.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}")
    user = json.load(connection.getresponse())["status"]["userInfo"]
    connection.close()
    assert (user["username"], user.get("uid")) == ("ada", "ada-uid" if is_on else None)
