"""The objects by which the API server calls a pod through its Service."""

import base64
import json
from pathlib import Path

from harness.docker import Pods
from harness.kubectl import Object
from harness.programs import run

# What a container and its pod need to serve HTTPS on port 8443, with the certificate in /tls.
CONTAINER = {"ports": [{"name": "tls", "containerPort": 8443}], "volumeMounts": [{"name": "tls", "mountPath": "/tls"}]}
VOLUMES = [{"name": "tls", "secret": {"secretName": "served"}}]


def create(pods: Pods, version: str, kind: str, name: str, **fields: object) -> None:
    manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
    pods.kubectl("create", "--filename=-", stdin=json.dumps(manifest))


def create_service(pods: Pods, folder: Path) -> Object:
    """Creates the Service `served` and its certificate. Returns the `clientConfig` that leads to it."""
    key, certificate = folder / "tls.key", folder / "tls.crt"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=served"
    names = "subjectAltName=DNS:served.default.svc"
    run("openssl", *request.split(), "-addext", names, "-keyout", key, "-out", certificate)
    pods.kubectl("create", "secret", "tls", "served", f"--cert={certificate}", f"--key={key}")
    ports = [{"name": "other", "port": 80}, {"name": "https", "port": 443, "targetPort": "tls"}]
    pods.apply("Service", "served", spec={"selector": {"app": "served"}, "ports": ports})
    authority = base64.b64encode(certificate.read_bytes()).decode()
    return {"caBundle": authority, "service": {"namespace": "default", "name": "served"}}


def create_webhook(pods: Pods, client_config: Object) -> None:
    """Sends each new ResourceQuota to the Service."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["resourcequotas"], "operations": ["CREATE"]}
    webhook = {"name": "served.example.com", "clientConfig": client_config, "rules": [rule], "timeoutSeconds": 30}
    webhook |= {"admissionReviewVersions": ["v1"], "sideEffects": "None"}
    create(pods, "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "served", webhooks=[webhook])


def webhook_error(pods: Pods) -> str:
    return pods.kubectl.run_failing("create", "quota", "asked", "--dry-run=server")
