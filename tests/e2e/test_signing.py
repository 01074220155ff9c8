"""The tokens and certificates that the cluster signs, as other programs check them, and as time passes."""

import base64
import json
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import jwt
import pytest
from harness.cluster import Cluster
from harness.kubectl import Kubectl
from harness.programs import run
from harness.waiting import eventually

from tools.launcher import built
from tools.robustness.connection import Credentials
from tools.robustness.rest import RestClient

SECRET = """
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata: {name: robot, annotations: {kubernetes.io/service-account.name: robot}}
"""


def secret_token(kubectl: Kubectl) -> str:
    token = eventually("the Secret has a token", lambda: kubectl.get("secret/robot").get("data", {}).get("token"))
    return base64.b64decode(token).decode()


def user_of(kubectl: Kubectl, *credentials: str) -> str:
    return kubectl("auth", "whoami", "--output=jsonpath={.status.userInfo.username}", *credentials)


def ask(kubectl: Kubectl, folder: Path, name: str, signer: str = "kubernetes.io/kube-apiserver-client") -> None:
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", folder / f"{name}.key")
    request = base64.b64encode(run("openssl", "req", "-new", *key, "-subj", f"/CN={name}").encode()).decode()
    manifest = {
        "apiVersion": "certificates.k8s.io/v1",
        "kind": "CertificateSigningRequest",
        "metadata": {"name": name},
        "spec": {"request": request, "signerName": signer, "usages": ["client auth"]},
    }
    kubectl("create", "--filename=-", stdin=json.dumps(manifest))


def test_other_programs_can_verify_what_is_signed(cluster: Cluster, tmp_path: Path) -> None:
    kubectl = cluster.kubectl
    kubectl("create", "serviceaccount", "robot")
    kubectl("create", "--filename=-", stdin=SECRET)
    ask(kubectl, tmp_path, "ada")
    kubectl("certificate", "approve", "ada")
    legacy = secret_token(kubectl)
    bound = kubectl("create", "token", "robot", "--audience=vault").strip()
    certificate = eventually("it is issued", lambda: kubectl.get("csr/ada")["status"].get("certificate"))
    (tmp_path / "ada.crt").write_bytes(base64.b64decode(certificate))
    cluster.server.stop()
    cluster.start_server()

    credentials = Credentials.read(cluster.kubeconfig)
    robot = RestClient(credentials.address, replace(credentials, token=legacy))
    discovery = robot.call("GET", "/.well-known/openid-configuration")
    assert urlsplit(discovery["jwks_uri"]).netloc == credentials.address
    key = jwt.PyJWKSet.from_dict(robot.call("GET", urlsplit(discovery["jwks_uri"]).path))[
        jwt.get_unverified_header(bound)["kid"]
    ]
    algorithms = discovery["id_token_signing_alg_values_supported"]
    claims = jwt.decode(bound, key, algorithms, audience="vault", issuer=discovery["issuer"])
    assert claims["sub"] == jwt.decode(legacy, key, algorithms)["sub"] == "system:serviceaccount:default:robot"
    with pytest.raises(jwt.InvalidSignatureError):
        jwt.decode(f"{bound.rpartition('.')[0]}.{legacy.rpartition('.')[2]}", key, algorithms, audience="vault")

    (tmp_path / "ca.crt").write_text(credentials.authority)
    run("openssl", "verify", "-x509_strict", "-purpose=sslclient", "-CAfile", tmp_path / "ca.crt", tmp_path / "ada.crt")
    files = (f"--client-certificate={tmp_path}/ada.crt", f"--client-key={tmp_path}/ada.key")
    assert user_of(kubectl, *files) == "ada"


def test_old_requests_are_deleted(new_cluster: Cluster, tmp_path: Path) -> None:
    kubectl = new_cluster.up("--nodes=0", "--memory").kubectl
    for name in ("issued", "denied", "pending"):
        ask(kubectl, tmp_path, name)
    ask(kubectl, tmp_path, "failed", "kubernetes.io/kubelet-serving")
    ask(kubectl, tmp_path, "unsigned", "example.com/mine")
    kubectl("certificate", "approve", "issued", "failed", "unsigned")
    kubectl("certificate", "deny", "denied")
    for duration, left in [
        ("59m", {"issued", "denied", "failed", "pending", "unsigned"}),
        ("2m", {"pending", "unsigned"}),
        ("23h", {"unsigned"}),
    ]:
        run(built("coracle"), "clock", "advance", duration, env=kubectl.env)
        assert kubectl.names("csr") == left


def test_a_restored_secret_gets_a_token_of_its_new_cluster(new_cluster: Cluster, tmp_path: Path) -> None:
    kubectl = new_cluster.up("--nodes=0", "--memory").kubectl
    kubectl("create", "serviceaccount", "robot")
    kubectl("create", "--filename=-", stdin=SECRET)
    first = secret_token(kubectl)
    run(built("coracle"), "snapshot", tmp_path / "snapshot", env=kubectl.env)
    new_cluster.server.stop()
    new_cluster.start_server()
    run(built("coracle"), "restore", tmp_path / "snapshot", env=kubectl.env)
    assert user_of(kubectl, f"--token={secret_token(kubectl)}") == "system:serviceaccount:default:robot"
    assert not kubectl.succeeds("auth", "whoami", f"--token={first}")
