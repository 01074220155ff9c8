"""APIServices: their conditions, the requests that pass through them, discovery, and the controllers that use them."""

import json
import queue
import socket
import threading

from extension_server import (
    API_SERVICES,
    api_service,
    availability,
    extension_server,
    register,
    resource_list,
    wait_for_reason,
)
from extensions import crd_path, crd_version, install, redefine, struct
from harness import config_map, meta, nothing, owner

AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
GADGETS = {
    "name": "gadgets",
    "singularName": "gadget",
    "namespaced": True,
    "kind": "Gadget",
    "verbs": ["delete", "get", "list", "watch"],
    "shortNames": ["gd"],
    "categories": ["toys"],
}
SCALE = {"name": "gadgets/scale", "namespaced": True, "group": "autoscaling", "version": "v1", "kind": "Scale"}
NOT_FOUND = 404, {"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": "NotFound", "code": 404}


def _group(case):
    return f"{case.id}.example.com"


def _aggregated(case):
    """This case's group in aggregated discovery."""
    with case.unrecorded():
        items = case.get("/apis", AGGREGATED)["items"]
    return [each["versions"] for each in items if each["metadata"]["name"] == _group(case)]


def _wait_for_freshness(case, freshness, label=None):
    case.wait(lambda: (seen := _aggregated(case))[0][0]["freshness"] == freshness and seen, label)


def _echo(case):
    """A server with legacy discovery, which describes every other request back to its sender."""

    def answer(request):
        if request.route == f"/apis/{_group(case)}/v1":
            return 200, resource_list(f"{_group(case)}/v1", GADGETS, SCALE | {"verbs": ["get", "update"]})
        if "/gadgets" not in request.route:
            return NOT_FOUND
        if request.route.endswith("/moved"):
            return 302, {}, {"Location": "/elsewhere"}
        prefixes = ("x-remote-", "impersonate-", "authorization", "x-mine", "x-forwarded-uri", "x-forwarded-proto")
        headers = [[key.lower(), value] for key, value in request.headers.items() if key.lower().startswith(prefixes)]
        seen = {"method": request.command, "path": request.route, "query": request.query, "headers": sorted(headers)}
        return int(request.query.get("code", 200)), seen | {"body": request.body.decode()}, {"Warning": '299 - "hi"'}

    return answer


def api_service_without_a_backend(case):
    """helm 6361, argo-cd 1015: discovery while an APIService names a Service that does not exist."""
    group = _group(case)
    case.must_create(API_SERVICES, api_service(case, group))
    wait_for_reason(case, f"v1.{group}", "ServiceNotFound", "conditions")
    case.get("/apis", pick=lambda seen: [each for each in seen["groups"] if each["name"] == group])
    case.get(f"/apis/{group}")
    case.get(f"/apis/{group}/v1")
    case.get(f"/apis/{group}/v2")
    case.get(case.path("gadgets", f"{group}/v1"))
    _wait_for_freshness(case, "Stale", "aggregated discovery")
    case.kubectl("get", "apiservice", f"v1.{group}")
    case.kubectl("api-resources", f"--api-group={group}")
    case.delete_unrecorded(f"{API_SERVICES}/v1.{group}")
    case.wait(lambda: not _aggregated(case))
    case.get(f"/apis/{group}/v1")


def reasons_follow_the_service(case):
    name = f"v1.{_group(case)}"
    path = case.path("services/extension")
    case.must_create(case.path("services"), meta("extension") | {"spec": {"ports": [{"port": 80}]}})
    case.must_create(API_SERVICES, api_service(case, _group(case)))
    wait_for_reason(case, name, "ServicePortError", "another port")
    case.must_patch(path, {"spec": {"ports": [{"port": 443}]}})
    wait_for_reason(case, name, "EndpointsNotFound", "no selector")
    case.must_patch(path, {"spec": {"selector": {"app": "none"}}})
    wait_for_reason(case, name, "MissingEndpoints", "no pods")
    case.must_patch(f"{API_SERVICES}/{name}", {"spec": {"service": None, "insecureSkipTLSVerify": None}})
    wait_for_reason(case, name, "Local", "made local")
    case.wait_for_caches()
    case.get(f"/apis/{_group(case)}")
    case.get(f"/apis/{_group(case)}/v1")


def built_in_groups_have_local_api_services(case):
    def rows(listing):
        kept = [each for each in listing["items"] if "example.com" not in each["metadata"]["name"]]
        return [[each["metadata"]["name"], each["metadata"]["labels"], each["spec"]] for each in kept]

    case.get(API_SERVICES, pick=rows)
    case.managed_fields = True
    case.get(f"{API_SERVICES}/v1.apps")
    case.get("/apis", pick=lambda seen: [each["name"] for each in seen["groups"] if "example.com" not in each["name"]])
    case.get("/apis/metrics.k8s.io/v1beta1")
    case.get("/apis/metrics.k8s.io/v1beta1/pods")
    case.kubectl("top", "nodes")


def definitions_get_local_api_services(case):
    first, second = (f"{API_SERVICES}/{version}.{_group(case)}" for version in ("v1", "v2"))
    install(case, crd_version("v1", struct()), crd_version("v2", struct(), storage=False))
    case.wait(lambda: case.read(first) and case.read(second))
    uid = case.get(first)["metadata"]["uid"]
    case.delete_unrecorded(first)
    case.wait(lambda: case.read(first)["metadata"]["uid"] != uid, "made again")
    case.must_patch(first, {"spec": {"versionPriority": 7}})
    case.wait(lambda: case.read(first)["spec"]["versionPriority"] == 100, "its spec is restored")
    redefine(case, crd_version("v1", struct()), crd_version("v2", struct(), storage=False, served=False))
    case.wait(lambda: not case.read(second), "gone with its version")
    case.delete_unrecorded(crd_path(case))
    case.wait(lambda: not case.read(first), "gone with its definition")


def versions_and_groups_are_ordered_by_priority(case):
    group = _group(case)
    for version, priority in [("v1", 5), ("v2", 5), ("v1alpha1", 9), ("v3", 1)]:
        spec = {"versionPriority": priority, "groupPriorityMinimum": 20000 if version == "v3" else 1}
        case.must_create(API_SERVICES, api_service(case, group, version, **spec))
    case.wait(lambda: len(_aggregated(case)[0]) == 4)
    case.wait_for_caches()
    case.get("/apis", pick=lambda seen: seen["groups"][:2])
    case.get("/apis", AGGREGATED, pick=lambda seen: seen["items"][0]["versions"])


def requests_pass_through_with_the_callers_identity(case):
    group = _group(case)
    gadgets = case.path("gadgets", f"{group}/v1")
    ada = {"Impersonate-User": "ada", "Impersonate-Group": "team", "Impersonate-Uid": "7"}
    ada |= {"Impersonate-Extra-example.com%2fscope": "a b", "X-Mine": "kept"}
    ada |= {"X-Remote-User": "root", "X-Remote-Group": "system:masters", "X-Remote-Extra-Forged": "1"}
    rule = {"apiGroups": [group], "resources": ["gadgets", "gadgets/scale"], "verbs": ["get", "create", "patch"]}
    rbac = "rbac.authorization.k8s.io/v1"
    case.must_create(case.path("roles", rbac), meta("r") | {"rules": [rule]})
    binding = {"roleRef": {"kind": "Role", "name": "r"}, "subjects": [{"kind": "User", "name": "ada"}]}
    case.must_create(case.path("rolebindings", rbac), meta("r") | binding)
    with extension_server(case, _echo(case)) as backend:
        register(case, group, "v1", backend)
        case.get(f"{API_SERVICES}/v1.{group}", pick=lambda seen: seen["status"])
        case.get(f"/apis/{group}/v1", headers=ada)
        case.get(f"{gadgets}/g?a=b%20c", headers=ada)
        case.get(f"{gadgets}/g/scale/more?code=418", headers=ada)
        case.post(f"{gadgets}?code=201", {"a": 1}, headers=ada)
        case.patch(f"{gadgets}/g", {"a": 2}, headers=ada)
        case.request("HEAD", f"{gadgets}/g", headers=ada)
        case.get(gadgets, headers=ada)
        case.get(f"{gadgets}?watch=1", headers=ada)
        case.delete(f"{gadgets}/g", headers=ada)
        case.get(f"{gadgets}/g/status", headers=ada)
        case.get(f"{gadgets}/g", token="")
        with case.unrecorded():
            case.get(f"{gadgets}/moved")
        case.record("a redirect", case.code)
        _wait_for_freshness(case, "Current", "aggregated discovery")
        case.kubectl("api-resources", f"--api-group={group}")


def a_server_that_is_not_trusted_gets_no_request(case):
    group = _group(case)
    with extension_server(case, _echo(case)) as backend:
        case.must_create(API_SERVICES, api_service(case, group, service=backend["service"], caBundle=""))
        wait_for_reason(case, f"v1.{group}", "Passed", "the check does not verify")
        case.wait_for_caches()
        with case.unrecorded():
            case.get(f"/apis/{group}/v1")
        case.record("a request", case.code)
        _wait_for_freshness(case, "Stale", "aggregated discovery")
        case.must_patch(f"{API_SERVICES}/v1.{group}", {"spec": {"insecureSkipTLSVerify": True}})
        case.wait(lambda: case.read(f"/apis/{group}/v1")["kind"], "without verification")
        case.must_create(API_SERVICES, api_service(case, group, "v2", **backend))
        wait_for_reason(case, f"v2.{group}", "FailedDiscoveryCheck", "a version that the server lacks")
        case.record("the other version", availability(case, f"v1.{group}"))


def watches_and_upgrades_stream(case):
    group = _group(case)
    gadgets = case.path("gadgets", f"{group}/v1")
    first_was_read = threading.Event()

    def events():
        yield {"type": "ADDED"}
        yield {"type": "DELETED", "after the first was read": first_was_read.wait(10)}

    def answer(request):
        if request.headers["Upgrade"]:
            request.close_connection = True
            request.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: shout\r\n\r\n")
            request.wfile.write(request.headers["X-Remote-User"].encode() + request.rfile.read(5).upper())
            return None
        return request.stream(events()) if request.query.get("labelSelector") == "mine" else _echo(case)(request)

    with extension_server(case, answer) as backend:
        register(case, group, "v1", backend)
        response = case.cluster.send("GET", f"{gadgets}?watch=true&labelSelector=mine")
        case.record("the first event", json.loads(response.readline()))
        first_was_read.set()
        case.record("the rest", json.loads(response.read()))
        url = case.cluster.url
        plain = socket.create_connection((url.hostname, url.port), 10)
        connection = case.cluster.tls.wrap_socket(plain, server_hostname=url.hostname)
        with connection, connection.makefile("rb") as reader:
            head = f"GET {gadgets}/g/console HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {case.cluster.token}\r\n"
            connection.sendall(f"{head}Connection: Upgrade\r\nUpgrade: shout\r\n\r\n".encode())
            case.record("the upgrade", reader.readline().decode())
            while reader.readline().strip():
                pass
            connection.sendall(b"hello")
            case.record("the answer", reader.read(10).decode())


def documents_of_the_server_are_published(case):
    group = _group(case)
    kind = {"x-kubernetes-group-version-kind": [{"group": group, "version": "v1", "kind": "Gadget"}]}
    schema = {"type": "object", "properties": {"size": {"type": "integer"}}} | kind
    found = {"200": {"description": "OK", "schema": {"$ref": "#/definitions/com.example.Gadget"}}}
    paths = {f"/apis/{group}/v1/gadgets": {"get": {"responses": found}}, "/other": {"get": {"responses": found}}}
    info = {"title": "t", "version": "1"}
    resource = {"resource": "things", "singularResource": "thing", "scope": "Cluster", "verbs": ["get"]}
    resource["responseKind"] = {"group": group, "version": "v1", "kind": "Thing"}
    versions = [{"version": "v1", "resources": [resource], "freshness": "Current"}]
    discovery = {"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2"}
    documents = {
        "/apis": (discovery | {"items": [meta(group) | {"versions": versions}]}, {"Content-Type": AGGREGATED}),
        "/openapi/v2": [
            {"swagger": "2.0", "info": info, "paths": paths, "definitions": {"com.example.Gadget": schema}}
        ],
        "/openapi/v3": [{"paths": {f"apis/{group}/v1": {"serverRelativeURL": f"/openapi/v3/apis/{group}/v1?hash=A"}}}],
        f"/openapi/v3/apis/{group}/v1": [{"openapi": "3.0.0", "info": info, "paths": {}}],
    }

    def answer(request):
        return (200, *documents[request.route]) if request.route in documents else _echo(case)(request)

    with extension_server(case, answer) as backend:
        register(case, group, "v1", backend)
        _wait_for_freshness(case, "Current", "aggregated discovery")
        case.wait(lambda: case.read("/openapi/v3")["paths"][f"apis/{group}/v1"], "the index")
        case.get(f"/openapi/v3/apis/{group}/v1?hash=A")
        merged = case.wait(lambda: "com.example.Gadget" in (seen := case.read("/openapi/v2"))["definitions"] and seen)
        case.record("the definition", merged["definitions"]["com.example.Gadget"])
        case.record("the paths", [path for path in merged["paths"] if path in paths])


def controllers_collect_aggregated_objects(case):
    """The garbage collector follows owners in both directions."""
    group = _group(case)
    parent = case.must_create(case.path("configmaps"), config_map("parent"))
    gadgets = {
        name: {"apiVersion": f"{group}/v1", "kind": "Gadget"}
        | meta(name, namespace=case.id, uid=f"{case.id}-{name}", resourceVersion="5", **more)
        for name, more in [("child", {"ownerReferences": [owner(parent)]}), ("owner", {})]
    }
    case.must_create(case.path("configmaps"), config_map("owned", ownerReferences=[owner(gadgets["owner"])]))
    changes = queue.SimpleQueue()

    def answer(request):
        name = request.route.partition("/gadgets/")[2]
        if "sendInitialEvents" in request.query or (
            "/namespaces/" in request.route and case.id not in request.route.split("/")
        ):
            return NOT_FOUND
        if request.query.get("watch"):
            return request.stream(iter(changes.get, None))
        if request.route.endswith("/gadgets"):
            listing = {"kind": "GadgetList", "apiVersion": f"{group}/v1", "metadata": {"resourceVersion": "5"}}
            return 200, listing | {"items": list(gadgets.values())}
        if name not in gadgets:
            return (404, NOT_FOUND[1] | {"details": {"name": name}}) if name else _echo(case)(request)
        if request.command != "DELETE":
            return 200, gadgets[name]
        gone = gadgets.pop(name)
        changes.put({"type": "DELETED", "object": gone})
        return 200, gone

    with extension_server(case, answer) as backend:
        register(case, group, "v1", backend)
        case.delete_unrecorded(case.path("configmaps/parent"))
        case.wait(lambda: "child" not in gadgets and list(gadgets), "gadgets that stay")
        case.get(case.path("configmaps/owned"), pick=nothing)
        case.delete_unrecorded(case.path("gadgets/owner", f"{group}/v1"))
        case.wait(lambda: not case.read(case.path("configmaps/owned")), "the gadget's dependent is gone")
        changes.put(None)


def namespace_deletion_needs_every_api_service(case):
    group = _group(case)
    doomed = f"/api/v1/namespaces/{case.id}-doomed"
    case.must_create("/api/v1/namespaces", meta(f"{case.id}-doomed"))
    case.must_create(f"{doomed}/configmaps", config_map("c"))
    gadgets = [meta("g", namespace=f"{case.id}-doomed", uid="g")]

    def answer(request):
        if "-doomed/gadgets" not in request.route:
            return NOT_FOUND if "gadgets" in request.route else _echo(case)(request)
        if request.command == "DELETE":
            gadgets.clear()
            return 200, {"kind": "Status", "apiVersion": "v1", "status": "Success"}
        return 200, {"kind": "GadgetList", "apiVersion": f"{group}/v1", "metadata": {}, "items": gadgets}

    def conditions():
        return [[each["type"], each["status"], each["reason"]] for each in case.read(doomed)["status"]["conditions"]]

    with extension_server(case, answer) as backend:
        register(case, group, "v1", backend)
        case.must_create(API_SERVICES, api_service(case, f"broken.{group}", service={"namespace": "a", "name": "b"}))
        case.delete_unrecorded(doomed)
        case.wait(conditions, "conditions")
        case.record("what is left", [gadgets, case.read(f"{doomed}/configmaps")["items"]])
        case.delete_unrecorded(f"{API_SERVICES}/v1.broken.{group}")
        case.wait(lambda: not case.read(doomed), "gone with the APIService")
