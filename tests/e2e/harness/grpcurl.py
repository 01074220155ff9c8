"""grpcurl, which knows the API only by reflection."""

import json

from harness.cluster import Cluster
from harness.programs import installed
from tools.launcher import Process

CONFIG_MAPS = {"version": "v1", "plural": "configmaps"}


def grpcurl(cluster: Cluster, *words: str, request: object = None, anonymous: bool = False) -> list[str]:
    """Returns the command line for one call to the cluster."""
    connection = cluster.connection()
    authority = cluster.dir.parent / "ca.pem"
    authority.write_text(connection["CORACLE_CA"])
    token = [] if anonymous else ["-H", f"authorization: Bearer {connection['CORACLE_TOKEN']}"]
    body = [] if request is None else ["-d", json.dumps(request)]
    return [installed("grpcurl"), f"-cacert={authority}", *token, *body, connection["CORACLE_ADDRESS"], *words]


def watch_config_maps(cluster: Cluster, after_revision: int = 0) -> Process:
    request = {"resource": CONFIG_MAPS, "after_revision": after_revision}
    return cluster.processes.start("grpcurl", *grpcurl(cluster, "coracle.v1.Api/Watch", request=request))
