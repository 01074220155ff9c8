"""Every REST route and gRPC method refuses a caller with no credentials, one with false ones, and one with no rights.

The routes come from discovery, the roles and the docs, and the methods from reflection, so a new one is covered.
"""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from http.client import HTTPSConnection
from itertools import product
from typing import Any

import pytest
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from harness.cluster import Cluster
from harness.grpc_client import GrpcClient
from harness.programs import EXAMPLES
from harness.raw_client import RawClient

from tools.launcher import ROOT

PUBLIC = ["GET /healthz", "GET /livez", "GET /readyz", "GET /version", "GET /version/", "grpc.health.v1.Health/*"]
FOR_ANY_USER = [
    *PUBLIC,
    *["GET /api", "GET /apis", "GET /openapi", "GET /openapi/*"],
    # The page has no data of its own.
    "GET /live",
    # Kubernetes' default roles grant these to every service account.
    *["GET /.well-known/openid-configuration*", "GET /openid/v1/jwks*"],
    "POST /apis/authentication.k8s.io/v1/selfsubjectreviews",
    "POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
    "POST /apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
    "coracle.v1.Api/Discover",
    "grpc.reflection.*",
]
DISCOVERY = re.compile(r"GET /(api/[^/]*|apis/[^/]*(/[^/]*)?)")

CONNECTIONS = 8
METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "a"}
TEXTS = {"namespace": "default", "json": "{}", "group": "", "version": "v1", "plural": "configmaps"}


def is_among(patterns: list[str], name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@pytest.fixture
def raw_client(new_cluster: Cluster) -> RawClient:
    cluster = new_cluster.up("--memory", "--nodes=0")
    cluster.kubectl("apply", f"--filename={EXAMPLES / 'operator-python/install.yaml'}")
    cluster.kubectl.wait("condition=Established", "crd", "--all")
    cluster.kubectl("create", "serviceaccount", "nobody")
    return RawClient(cluster)


@pytest.fixture
def without_rights(raw_client: RawClient) -> str:
    return raw_client.cluster.kubectl("create", "token", "nobody").strip()


def resource_routes(raw_client: RawClient) -> Iterator[tuple[str, str]]:
    groups = raw_client.json("GET", "/apis")["groups"]
    for base in ["/api/v1", *(f"/apis/{each['groupVersion']}" for group in groups for each in group["versions"])]:
        yield "GET", base
        for resource in raw_client.json("GET", base)["resources"]:
            plural, _, subresource = resource["name"].partition("/")
            collection = f"{'namespaces/default/' * resource['namespaced']}{plural}"
            if subresource:
                yield from product(METHODS[:4], [f"{base}/{collection}/x/{subresource}"])
                continue
            yield from product(("GET", "POST", "DELETE"), [f"{base}/{collection}"])
            yield from product(("GET", "PUT", "PATCH", "DELETE"), [f"{base}/{collection}/x"])
            yield from product(["GET"], [f"{base}/{plural}", f"{base}/{plural}?watch=1", f"{base}/watch/{collection}"])


def other_routes(raw_client: RawClient) -> Iterator[tuple[str, str]]:
    roles = raw_client.json("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles")["items"]
    granted = [url for role in roles for rule in role["rules"] or [] for url in rule.get("nonResourceURLs", [])]
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    documented = re.findall(r"(?:`|:\d{4})(/(?!apis?/)[a-z][\w/.-]*)", pages)
    listed = [path for path in raw_client.json("GET", "/")["paths"] if not path.startswith(("/api/", "/apis/"))]
    paths = {"/", "/no/such/page", *listed, *documented, *(url.replace("*", "x") for url in granted if url != "*")}
    return product((*METHODS, "OPTIONS"), paths)


def code(connection: HTTPSConnection, method: str, path: str, token: str) -> int:
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    # A session's upgrade must be refused like any other request.
    connection.request(method, path, None, headers | (UPGRADE if "/pods/x/" in path else {}))
    response = connection.getresponse()
    if response.status in (401, 403):
        response.read()
    else:
        connection.close()
    return response.status


def test_every_rest_route(raw_client: RawClient, without_rights: str) -> None:
    routes = sorted({*resource_routes(raw_client), *other_routes(raw_client)})
    assert {("POST", "/api/v1/namespaces/default/pods/x/eviction"), ("GET", "/openapi/v2")} <= set(routes)
    assert any("greetings" in path for _, path in routes)

    def wrongly_answered(share: list[tuple[str, str]]) -> list[tuple[str, list[int]]]:
        connection = raw_client.http1()
        wrong = []
        for method, path in share:
            name = f"{method} {path}"
            is_for_any_user = is_among(FOR_ANY_USER, name) or bool(DISCOVERY.fullmatch(name))
            codes = [code(connection, method, path, token) for token in ("", without_rights, "false")]
            # The live page answers an anonymous caller with 401 and its sign-in form.
            refusal = 401 if name == "GET /live" else 403
            if [codes[0] != refusal, codes[1] != 403, codes[2]] != [is_among(PUBLIC, name), is_for_any_user, 401]:
                wrong.append((name, codes))
        return wrong

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        assert sum(pool.map(wrongly_answered, [routes[n::CONNECTIONS] for n in range(CONNECTIONS)]), []) == []
    print(f"{len(routes)} routes")


def plausible(message: Descriptor) -> dict[str, Any]:
    """A request that is complete enough to reach authorization."""
    filled: dict[str, Any] = {}
    for field in message.fields:
        if field.is_repeated or field.name.endswith(("selector", "subresource")):
            continue
        if field.containing_oneof and field != field.containing_oneof.fields[0]:
            continue
        if field.type == FieldDescriptor.TYPE_STRING:
            filled[field.name] = TEXTS.get(field.name, "x")
        elif field.enum_type:
            filled[field.name] = 1
        elif field.message_type and field.message_type.file.package == message.file.package:
            filled[field.name] = plausible(field.message_type)
    return filled


def test_every_grpc_method(raw_client: RawClient, without_rights: str) -> None:
    rpc = GrpcClient(raw_client)
    protos = "".join(file.read_text() for file in (ROOT / "proto/coracle").rglob("*.proto"))
    assert len([name for name in rpc.methods if name.startswith("coracle.")]) == len(re.findall(r"\n +rpc ", protos))

    wrong = []
    for name, method in rpc.methods.items():
        codes = [rpc.call(name, plausible(method.input_type), token)[0] for token in ("", without_rights, "false")]
        let_in = [codes[0] != "UNAUTHENTICATED", codes[1] != "PERMISSION_DENIED", codes[2] != "UNAUTHENTICATED"]
        if let_in != [is_among(PUBLIC, name), is_among(FOR_ANY_USER, name), False]:
            wrong.append((name, codes))
    assert not wrong
