"""Rows for certificate requests and trust bundles."""

import base64
import subprocess

from tools.robustness.connection import Json

from .cluster import Cluster, expect, row
from .objects import PODS, is_ready, new, nodes_for, pod

NEW_REQUEST = "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=user -keyout user.key"
BETA = "certificates.k8s.io/v1beta1"
BETA_FLAGS = (
    "--kubernetes-version=1.36",
    f"--runtime-config={BETA}=true",
    "--feature-gates=PodCertificateRequest=true,ClusterTrustBundle=true,ClusterTrustBundleProjection=true",
)


def pod_with_projection(name: str, source: Json) -> Json:
    volumes = [{"name": "certificates", "projected": {"sources": [source]}}]
    return pod(name, serviceAccountName="default", volumes=volumes)


@row("A CertificateSigningRequest approved and signed among N", 100)
def signing_requests(cluster: Cluster, size: int) -> None:
    pem = subprocess.run(NEW_REQUEST.split(), cwd=cluster.plane.folder, capture_output=True, check=True).stdout
    spec = {"request": base64.b64encode(pem).decode(), "usages": ["client auth"]}
    spec |= {"signerName": "kubernetes.io/kube-apiserver-client"}

    def sign(name: str) -> None:
        created = cluster.create(new("certificates.k8s.io/v1", "CertificateSigningRequest", name, "", spec=spec))
        cluster.patch(created, {"status": {"conditions": [{"type": "Approved", "status": "True"}]}}, "/approval")

    cluster.up()
    for number in range(size):
        sign(f"old{number}")
    signed = cluster.repeat(15, lambda number: sign(f"new{number}"))
    path = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
    expect("certificates", cluster.count(path, lambda each: each["status"].get("certificate")), size + signed)


@row("A pod that asks for a certificate, among N that wait for theirs", 100)
def pod_certificates(cluster: Cluster, size: int) -> None:
    source = {"podCertificate": {"signerName": "example.com/pods", "keyType": "ED25519", "credentialBundlePath": "b"}}
    cluster.up(*BETA_FLAGS, nodes=nodes_for(size))
    cluster.load(pod_with_projection(f"old{n}", source) for n in range(size))
    created = cluster.repeat(10, lambda number: cluster.create(pod_with_projection(f"new{number}", source)))
    expect("requests", cluster.count(f"/apis/{BETA}/podcertificaterequests"), size + created)


@row("A pod that mounts one of N trust bundles", 50)
def trust_bundles(cluster: Cluster, size: int) -> None:
    def mount(number: int) -> None:
        cluster.create(pod_with_projection(f"p{number}", {"clusterTrustBundle": {"name": f"b{number}", "path": "ca"}}))

    cluster.up(*BETA_FLAGS)
    spec = {"trustBundle": cluster.credentials().authority}
    cluster.load(new(BETA, "ClusterTrustBundle", f"b{n}", "", spec=spec) for n in range(size))
    created = cluster.repeat(15, mount)
    expect("ready pods", cluster.count(PODS, is_ready), created)
