import socket

import pytest
from coracle import Cluster, CoracleError

CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
WEBHOOK = {
    "name": "guard.example.com",
    "admissionReviewVersions": ["v1beta1"],
    "sideEffects": "None",
    "clientConfig": {"service": {"namespace": "system", "name": "guard"}},
    "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["configmaps"]}],
}


def test_a_service_that_does_not_exist_admits_everything_or_is_mapped(cluster: Cluster) -> None:
    cluster.admit_all("system/guard")
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    cluster.apply({**kind, "metadata": {"name": "guard"}, "webhooks": [WEBHOOK]})
    cluster.apply(CONFIG_MAP)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cluster.map_service("system/guard:443", f"127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(CoracleError, match="connection refused"):
            cluster.apply(CONFIG_MAP)
    cluster.reset_service("system/guard")
    with pytest.raises(CoracleError, match="coracle service admit system/guard"):
        cluster.apply(CONFIG_MAP)
    with pytest.raises(CoracleError, match="expected NAMESPACE/NAME"):
        cluster.admit_all("guard")
