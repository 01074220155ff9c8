"""Keys and client certificates as `openssl` makes them."""

import http.client
import json
import ssl
from dataclasses import replace
from pathlib import Path

import pytest
from harness.api_server import ApiServer
from harness.programs import Processes, run

from tools.robustness.connection import Credentials
from tools.robustness.rest import RestClient

WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"
NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


def openssl(command: str) -> None:
    run("openssl", *command.split())


@pytest.mark.parametrize("make", ["genrsa -traditional", "genrsa", "ecparam -name prime256v1 -genkey"])
def test_a_key_signs_tokens_in_each_form(processes: Processes, tmp_path: Path, make: str) -> None:
    key = tmp_path / "sa.key"
    public = tmp_path / "sa.pub"
    openssl(f"{make} -out {key}")
    openssl(f"pkey -in {key} -pubout -out {public}")
    flags = f"--service-account-signing-key-file={key}", f"--service-account-key-file={public}"
    server = ApiServer(processes, tmp_path / "cluster", *flags)
    server.rest.call("POST", ACCOUNTS, {"metadata": {"name": "robot"}})
    token = server.rest.call("POST", f"{ACCOUNTS}/robot/token", {})["status"]["token"]
    robot = RestClient(server.credentials.address, replace(server.credentials, token=token))
    assert len(robot.call("GET", "/openid/v1/jwks")["keys"]) == 1


def who(credentials: Credentials, certificate: Path, key: Path, token: str = "") -> str | int:
    """The user's name, or else the status code."""
    tls = ssl.create_default_context(cadata=credentials.authority)
    tls.load_cert_chain(certificate, key)
    connection = http.client.HTTPSConnection(credentials.address, context=tls, timeout=60)
    connection.request("POST", WHO_AM_I, "{}", {"Authorization": f"Bearer {token}"} if token else {})
    response = connection.getresponse()
    return json.load(response)["status"]["userInfo"]["username"] if response.status == 201 else response.status


def test_client_certificates_are_judged_as_kubernetes_judges_them(processes: Processes, tmp_path: Path) -> None:
    ca, other, key, request, extensions = (tmp_path / name for name in ("ca", "other", "key", "request", "extensions"))
    for authority in (ca, other):
        openssl(f"req -x509 {NEW_KEY} -subj /CN=ca -keyout {authority}.key -out {authority}")
    openssl(f"req -new {NEW_KEY} -subj /CN=ada/O=dev -keyout {key} -out {request}")
    extensions.write_text("extendedKeyUsage=serverAuth")
    server = ApiServer(processes, tmp_path / "cluster", f"--client-ca-file={ca}")
    certificate = tmp_path / "certificate"
    # Without extensions, this makes a certificate of version 1.
    for authority, flags, alone, with_a_token in [
        (ca, "", "ada", "ada"),
        (other, "", 401, "admin"),
        (ca, "-days -1", 401, "admin"),
        (ca, f"-extfile {extensions}", 401, "admin"),
    ]:
        openssl(f"x509 -req -in {request} -CA {authority} -CAkey {authority}.key -out {certificate} {flags}")
        assert who(server.credentials, certificate, key) == alone
        assert who(server.credentials, certificate, key, server.credentials.token) == with_a_token
    published = server.rest.call("GET", "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication")
    assert published["data"]["client-ca-file"].startswith(ca.read_text())
