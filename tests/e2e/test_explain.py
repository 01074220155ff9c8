"""The descriptions that `kubectl explain` shows. Their text comes from another project, so none is quoted here."""

import json

from harness.cluster import Cluster

WIDGET = {"type": "object", "description": "Mine.", "properties": {"size": {"type": "integer", "description": "Big."}}}
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": WIDGET}}],
    },
}


def test_both_documents_describe_built_in_and_custom_kinds(new_cluster: Cluster) -> None:
    kubectl = new_cluster.up("--api-only", "--memory").kubectl
    kubectl("create", "--filename=-", stdin=json.dumps(DEFINITION))
    kubectl.wait("condition=Established", "crd/widgets.example.com")
    for output in ("--output=plaintext", "--output=plaintext-openapiv2"):
        containers = kubectl("explain", "deployment.spec.template.spec.containers", output)
        assert "<no description>" not in containers and "<empty>" not in containers
        assert len(containers.split()) > 500
        assert "audiences" in kubectl("explain", "tokenreview.spec", output)
        widget = kubectl("explain", "widget", output)
        assert "Mine." in widget and "Big." in widget and len(widget.split()) > 50
