"""What each `Accept` header gets, on each sort of route, and watches over a WebSocket."""

import base64
import json

from harness import CRDS, MERGE, config_map, meta, version, workload

PROTOBUF = "application/vnd.kubernetes.protobuf"


def _as(kind, version="v1", media_type="application/json"):
    return f"{media_type};as={kind};g=meta.k8s.io;v={version}"


def _fields(message):
    """The length-delimited fields of a protobuf message whose other fields are varints."""

    def varint():
        nonlocal message
        length = next(index for index, byte in enumerate(message) if byte < 128) + 1
        digits = message[:length]
        message = message[length:]
        return sum((byte & 127) << (7 * index) for index, byte in enumerate(digits))

    fields = {}
    while message:
        key = varint()
        value = varint()
        if key & 7 == 2:
            fields[key >> 3] = message[:value]
            message = message[value:]
    return fields


def _shape(body):
    """What a body is, without its contents."""
    if body.startswith(b"k8s\0"):
        names = _fields(_fields(body[4:])[1])
        return ["protobuf", names[1].decode(), names[2].decode()]
    try:
        seen = json.loads(body)
    except ValueError:
        return sorted(line for line in body.decode().splitlines() if line.startswith(("kind:", "apiVersion:")))
    inner = [row["object"] for row in seen.get("rows") or []] + (seen.get("items") or [])
    inner = [each and [each.get("apiVersion"), each.get("kind")] for each in inner[:1]]
    return [seen.get("apiVersion"), seen.get("kind"), seen.get("reason"), inner, "code" not in seen and b"\n " in body]


def _see(case, accept, path, method="GET", body=None, token=None, **headers):
    response = case.cluster.send(method, path, body, {"Accept": accept} | headers, token)
    case.record(
        f"{method} {path} as {accept}", [response.status, response.headers["Content-Type"], _shape(response.read())]
    )


def _watch(case, accept, path):
    response = case.cluster.send("GET", f"{path}?watch=true&resourceVersion=0", None, {"Accept": accept})
    kind = response.headers["Content-Type"]
    if response.status != 200:
        first = _shape(response.read())
    elif kind.startswith(PROTOBUF):
        event = _fields(response.read(int.from_bytes(response.read(4))))
        first = [event[1].decode(), _shape(_fields(event[2])[1])]
    else:
        event = json.loads(response.readline())
        first = [event["type"], _shape(json.dumps(event["object"]).encode())]
    response.close()
    case.record(f"{path} as {accept}", [response.status, kind, first])


def _widgets(case):
    group = f"{case.id}.example.com"
    served = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"scale": {"specReplicasPath": ".spec.n", "statusReplicasPath": ".status.n"}},
    }
    names = {"kind": "Widget", "plural": "widgets"}
    case.must_create(
        CRDS,
        meta(f"widgets.{group}")
        | {"spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [served]}},
    )
    path = case.path("widgets", f"{group}/v1")
    case.wait(lambda: case.read(path))
    case.must_create(path, {"apiVersion": f"{group}/v1", "kind": "Widget", "spec": {"n": 1}} | meta("a"))
    return path


def forms_of_objects_and_lists(case):
    maps = case.path("configmaps")
    widgets = _widgets(case)
    case.must_create(maps, config_map("a"))
    for accept in [
        PROTOBUF,
        *(_as(kind, "v1beta1") for kind in ("Table", "PartialObjectMetadata", "PartialObjectMetadataList")),
        *(_as(kind, "v1", PROTOBUF) for kind in ("Table", "PartialObjectMetadata", "PartialObjectMetadataList")),
        _as("Table", "v1", "application/yaml"),
        _as("Table", "v2"),
    ]:
        for path in (maps, f"{maps}/a", f"{maps}/none", widgets, f"{widgets}/a", f"{widgets}/none"):
            # Kubernetes answers 500 to this one, by accident.
            if not (path == f"{widgets}/a" and "List" in accept):
                _see(case, accept, path)


def spellings_of_accept(case):
    path = case.path("configmaps/a")
    case.must_create(case.path("configmaps"), config_map("a"))
    for accept in [
        "",
        "*/*, application/yaml",
        "application/*, application/yaml",
        "application/json;q=0",
        "application/json;q=0.1, application/yaml;q=0.2",
        "application/json;q=x, application/yaml;q=0.2",
        "APPLICATION/JSON",
        "application/json; charset=utf-8",
        "application/json;pretty=1",
        "application/json;stream=watch",
        "application/json;stream=other",
        "application/yaml;stream=watch",
        "application/json;as=Table",
        "application/json;v=v1",
        "application/json; as = Table; g = meta.k8s.io; v = v1",
        "application/json;as=APIGroupDiscoveryList;g=apidiscovery.k8s.io;v=v2",
        _as("Table", "v1", "*/*"),
        "application/cbor",
        "text/plain",
        "text/html, */*;q=0.8",
        "text/html,",
    ]:
        _see(case, accept, path)
    for query in ("pretty=true", "pretty=1", "pretty=yes", "pretty="):
        _see(case, "application/json", f"{path}?{query}")


def forms_of_writes_and_subresources(case):
    maps = case.path("configmaps")
    widgets = _widgets(case)
    deployments = case.path("deployments", "apps/v1")
    case.must_create(deployments, workload("Deployment", "a"))
    case.must_create(case.path("serviceaccounts"), meta("a"))
    for accept in (PROTOBUF, _as("Table"), _as("PartialObjectMetadata"), _as("PartialObjectMetadataList"), "text/html"):
        _see(case, accept, maps, "POST", config_map("a"))
        _see(case, accept, f"{maps}/a", "PATCH", {}, **{"Content-Type": MERGE})
        _see(case, accept, f"{maps}/a", "DELETE")
        _see(case, accept, maps, "DELETE")
        _see(case, accept, f"{deployments}/a/scale")
        _see(case, accept, f"{widgets}/a/scale")
        _see(case, accept, case.path("serviceaccounts/a/token"), "POST", {})
        _see(case, accept, "/apis/authentication.k8s.io/v1/selfsubjectreviews", "POST", {})
        _see(case, accept, maps, token="")
        _see(case, accept, maps, token="wrong")


def forms_of_discovery(case):
    aggregated = ";as=APIGroupDiscoveryList;g=apidiscovery.k8s.io;v=v2"
    for accept in (PROTOBUF, "application/yaml", "text/html", _as("Table"), f"application/json{aggregated}"):
        for path in ("/api", "/api/v1", "/apis", "/apis/apps", "/apis/apps/v1"):
            _see(case, accept, path)
    _see(case, PROTOBUF, "/version")
    for accept in (PROTOBUF + aggregated, f"application/yaml{aggregated}", f"application/json{aggregated}beta1"):
        _see(case, accept, "/apis")


def forms_of_watches(case):
    maps = case.path("configmaps")
    widgets = _widgets(case)
    case.must_create(maps, config_map("a"))
    for accept in [
        PROTOBUF,
        f"{PROTOBUF};stream=watch",
        "application/yaml",
        "application/yaml, application/json",
        _as("Table", "v1beta1"),
        _as("PartialObjectMetadata", "v1beta1"),
        _as("PartialObjectMetadata", "v1", PROTOBUF),
    ]:
        for path in (maps, widgets):
            _watch(case, accept, path)


def protobuf_is_sent_to_a_client_that_prefers_it(case):
    maps = case.path("configmaps")
    widgets = _widgets(case)
    # client-go's typed clients, controller-runtime, and a client that prefers JSON.
    for accept in (f"{PROTOBUF},application/json", f"{PROTOBUF}, */*", f"application/json, {PROTOBUF}"):
        _see(case, accept, maps, "POST", config_map("a"))
        for path in (maps, widgets):
            for suffix in ("", "/a", "/none"):
                _see(case, accept, path + suffix)
            _see(case, accept, f"{path}/a", "PATCH", {}, **{"Content-Type": MERGE})
            _watch(case, accept, path)
        for path in (
            f"{widgets}/a/scale",
            "/api",
            "/api/v1",
            "/apis",
            "/apis/apps/v1",
            widgets.split("/namespaces")[0],
        ):
            _see(case, accept, path)
        _see(case, accept, f"{maps}/a", "DELETE")
    # client-go's client for metadata.
    for kind, path in [("PartialObjectMetadata", f"{widgets}/a"), ("PartialObjectMetadataList", widgets)]:
        _see(case, f"{_as(kind, 'v1', PROTOBUF)},{_as(kind)},application/json", path)


def watches_over_a_websocket(case):
    maps = case.path("configmaps")
    start = version(case.must_create(maps, config_map("a")))
    case.must_patch(f"{maps}/a", {"data": {"a": 200 * "2"}})
    case.must_create(case.path("serviceaccounts"), meta("robot"))
    token = case.must_create(case.path("serviceaccounts/robot/token"), {})["status"]["token"]
    offer = lambda text: "base64url.bearer.authorization.k8s.io." + base64.urlsafe_b64encode(text.encode()).decode()
    offer_own = offer(case.cluster.token).rstrip("=")

    def watch(label, query="resourceVersion=0", path=maps, token=None, frames=1, **more):
        headers = {
            "Connection": "keep-alive, Upgrade",
            "Upgrade": "WebSocket",
            "Origin": "https://localhost",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
        } | {name.replace("_", "-"): value for name, value in more.items()}
        headers = {name: value for name, value in headers.items() if value}
        response = case.cluster.send("GET", f"{path}?watch=true&{query}", None, headers, token)
        seen = [response.status, response.headers["Sec-WebSocket-Accept"], response.headers["Sec-WebSocket-Protocol"]]
        for _ in range(frames if response.status == 101 else 0):
            first, length = response.fp.read(2)
            payload = response.fp.read(int.from_bytes(response.fp.read(2)) if length == 126 else length)
            if first == 0x81:
                event = json.loads(payload)
                seen.append(["text", event["type"], event["object"]["kind"], payload.endswith(b"\n")])
            elif first == 0x82:
                seen.append(["binary", _fields(payload)[1].decode()])
            else:
                seen.append([first, int.from_bytes(payload)])
        response.close()
        case.record(label, seen)

    watch("until it times out", f"resourceVersion={start}&timeoutSeconds=1", frames=2)
    watch("one object", path=f"/api/v1/watch/namespaces/{case.id}/configmaps/a")
    watch("a table", Accept=_as("Table"))
    watch("protobuf", Accept=PROTOBUF)
    watch("a bad selector", "labelSelector=%21")
    watch("one protocol", Sec_WebSocket_Protocol="anything")
    watch("two protocols", Sec_WebSocket_Protocol="a, b")
    watch("no origin", Origin=None)
    watch("no key", Sec_WebSocket_Key=None)
    watch("an older version", Sec_WebSocket_Version="8")
    watch("no Connection header", "timeoutSeconds=1", Connection=None)
    for label, protocols in {
        "a token as a protocol": f"{offer_own}, base64.binary.k8s.io",
        "a token alone": offer_own,
        "two tokens": f"{offer_own}, {offer_own}, a",
        "a wrong token": f"a, {offer('wrong!')}",
        "a token that may not watch": f"a, {offer(token).rstrip('=')}",
        "no token": "a",
    }.items():
        watch(label, token="", Sec_WebSocket_Protocol=protocols)


def spellings_of_paths_methods_and_content_types(case):
    maps = case.path("configmaps")
    case.must_create(maps, config_map("a"))
    version_2 = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"
    for method, path, headers in [
        *(("HEAD", path, {}) for path in (maps, f"{maps}/a", "/api", "/version", "/readyz")),
        *(("GET", path, {}) for path in (f"{maps}/", f"{maps}//a", f"/{maps}", "/api//v1/nodes", "/apis//v1/nodes")),
        ("GET", "/api/v1/namespaces//configmaps", {}),
        ("POST", f"{maps}?dryRun=All", {"Content-Type": "Application/JSON"}),
        ("GET", "/openapi/v2", {"Accept": "application/yaml"}),
        ("GET", "/openapi/v3/apis/node.k8s.io/v1", {"Accept": version_2}),
    ]:
        response = case.cluster.send(method, path, config_map("b") if method == "POST" else None, headers)
        case.record(f"{method} {path}", response.status)
