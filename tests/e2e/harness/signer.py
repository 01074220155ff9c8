"""A signer of PodCertificateRequests, which answers when the test tells it to."""

import base64
import json
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, load_der_public_key

from harness.kubectl import Kubectl, Object
from harness.waiting import eventually

FLAGS = (
    "--feature-gates=PodCertificateRequest=true,ClusterTrustBundle=true,ClusterTrustBundleProjection=true",
    "--runtime-config=certificates.k8s.io/v1beta1=true",
)
KEY = Ed25519PrivateKey.generate()


def projection(key_type: str = "ED25519", **fields: object) -> Object:
    source = {"signerName": "example.com/pods", "keyType": key_type, "credentialBundlePath": "bundle", **fields}
    return {"podCertificate": source}


def requests_of(kubectl: Kubectl, pod: str) -> list[Object]:
    return kubectl.items("podcertificaterequests", f"--field-selector=spec.podName={pod}")


def pending_request(kubectl: Kubectl, pod: str) -> Object:
    def pending() -> list[Object]:
        return [each for each in requests_of(kubectl, pod) if not each["status"].get("conditions")]

    return eventually(f"{pod} asks for a certificate", pending)[0]


def answer(kubectl: Kubectl, request: Object, outcome: str, **status: str) -> None:
    now = request["metadata"]["creationTimestamp"]
    condition = {"type": outcome, "status": "True", "reason": "Policy", "message": "", "lastTransitionTime": now}
    answered = request | {"status": {"conditions": [condition], **status}}
    kubectl("replace", "--subresource=status", "--filename=-", stdin=json.dumps(answered))


def issue(kubectl: Kubectl, request: Object) -> str:
    """Issues a certificate for an hour, to be refreshed after half of that, and returns it."""
    spec = request["spec"]
    if "stubPKCS10Request" in spec:
        stub = x509.load_der_x509_csr(base64.b64decode(spec["stubPKCS10Request"]))
        assert stub.is_signature_valid
        key: object = stub.public_key()
    else:
        key = load_der_public_key(base64.b64decode(spec["pkixPublicKey"]))
    start = datetime.fromisoformat(request["metadata"]["creationTimestamp"])
    refresh, end = start + timedelta(minutes=30), start + timedelta(hours=1)
    name = x509.Name.from_rfc4514_string("CN=test")
    certificate = x509.CertificateBuilder(name, name, key, 1, start, end).sign(KEY, None)  # type: ignore[arg-type]
    chain = certificate.public_bytes(Encoding.PEM).decode()
    times = {"notBefore": start.isoformat(), "beginRefreshAt": refresh.isoformat(), "notAfter": end.isoformat()}
    answer(kubectl, request, "Issued", certificateChain=chain, **times)
    return chain
