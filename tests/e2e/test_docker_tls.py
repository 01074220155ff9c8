"""Docker over TLS, with a relay to its socket that demands a client certificate, as `dockerd --tlsverify` does."""

import contextlib
import select
import shutil
import socket
import socketserver
import ssl
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness.cluster import Cluster
from harness.docker import one_node, require_docker
from harness.programs import run, run_failing

from tools.launcher import ROOT, built

TLS_HANDSHAKE = b"\x16"


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, certificates: Path) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates / "ca.crt")
        self.context.load_cert_chain(certificates / "tls.crt", certificates / "tls.key")
        self.context.verify_mode = ssl.CERT_REQUIRED
        self.first_bytes: set[bytes] = set()

    def finish_request(self, request: socket.socket, client_address: object) -> None:
        self.first_bytes.add(request.recv(1, socket.MSG_PEEK))
        with (
            contextlib.suppress(OSError),
            self.context.wrap_socket(request, server_side=True) as client,
            socket.socket(socket.AF_UNIX) as docker,
        ):
            docker.connect("/var/run/docker.sock")
            while True:
                for source in select.select([client, docker], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        client.unwrap()
                        return
                    (docker if source is client else client).sendall(data)


def client_folder(certificates: Path) -> Path:
    """Makes an authority and certificates, and returns a folder for DOCKER_CERT_PATH."""
    run(ROOT / "tools/etcd-certificates", certificates, "localhost")
    for made, name in (("ca.crt", "ca.pem"), ("tls.crt", "cert.pem"), ("tls.key", "key.pem")):
        shutil.copy(certificates / "client" / made, certificates / name)
    return certificates


@pytest.fixture
def relay(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Relay]:
    require_docker()
    monkeypatch.setenv("DOCKER_CERT_PATH", str(client_folder(tmp_path / "own")))
    with Relay(tmp_path / "own/member") as relay:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{relay.server_address[1]}")
        monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
        threading.Thread(target=relay.serve_forever).start()
        yield relay
        relay.shutdown()
    assert relay.first_bytes == {TLS_HANDSHAKE}


def test_a_pod_runs_over_tls(relay: Relay, tmp_path: Path) -> None:
    with one_node(tmp_path) as pods:
        pods.create("main")
        pods.kubectl.wait_for_ready_pod("main")
        assert pods.kubectl("exec", "main", "--", "echo", "hi") == "hi\n"


def test_only_the_authority_in_ca_pem_is_trusted(relay: Relay, new_cluster: Cluster, tmp_path: Path) -> None:
    # The system trusts the relay's authority here, and that must not count.
    stranger = {"DOCKER_CERT_PATH": str(client_folder(tmp_path / "other")), "SSL_CERT_FILE": f"{tmp_path}/own/ca.pem"}
    up = (built("coracle"), "up", "--runtime=docker", "--memory", "--port=0", f"--dir={tmp_path / 'refused'}")
    assert "invalid peer certificate" in run_failing(*up, env=stranger)
    assert "ca.pem" in run_failing(*up, env={"DOCKER_CERT_PATH": str(tmp_path / "absent")})

    flags = (f"--kubeconfig={new_cluster.up('--api-only', '--memory').kubeconfig}", "--machine-inventory-docker=tls")
    controller = new_cluster.processes.start("node-controller", built("coracle-node-controller"), *flags, env=stranger)
    controller.wait_for_output("cannot list Docker's containers.*invalid peer certificate")
