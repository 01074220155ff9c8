"""What 1.35 and 1.36 change in admission, authorization, CEL and custom resources.

The expected answers come from Kubernetes' source. `tests/parity/mutating` has what a real server could be asked.
"""

import http.client
import json
import ssl
from collections.abc import Iterator
from typing import Any, NamedTuple

import pytest
from harness.cluster import Cluster
from harness.programs import Processes
from harness.waiting import eventually

from tools.robustness.connection import Credentials

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
AUTHENTICATION = "authentication.k8s.io"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
PODS = "/api/v1/namespaces/default/pods"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
RULE = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}


class Reply(NamedTuple):
    code: int
    body: Any
    warnings: list[str]


class Server:
    def __init__(self, cluster: Cluster, minor: int) -> None:
        self.minor = minor
        self.credentials = Credentials.read(cluster.dir / "kubeconfig")
        self.tls = ssl.create_default_context(cadata=self.credentials.authority)

    def send(self, method: str, path: str, body: object = None, token: str = "", **headers: str) -> Reply:
        sent = {
            "Authorization": f"Bearer {token or self.credentials.token}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        sent |= {name.replace("_", "-"): value for name, value in headers.items()}
        connection = http.client.HTTPSConnection(self.credentials.address, context=self.tls, timeout=60)
        try:
            connection.request(method, path, None if body is None else json.dumps(body), sent)
            response = connection.getresponse()
            return Reply(response.status, json.loads(response.read()), response.headers.get_all("Warning", []))
        finally:
            connection.close()

    def create(self, path: str, name: str, **fields: object) -> Any:
        reply = self.send("POST", path, {"metadata": {"name": name}, **fields})
        assert reply.code == 201, reply.body
        return reply.body

    def grant(self, user: str, *rules: tuple[str, str, str, list[str]]) -> None:
        """Gives the user rules of a verb, an API group, a resource and names, in place of those that it had."""
        name = user.replace(":", "-")
        for kind in ["clusterroles", "clusterrolebindings"]:
            self.send("DELETE", f"{RBAC}/{kind}/{name}")
        listed = [{"verbs": [v], "apiGroups": [g], "resources": [r], "resourceNames": n} for v, g, r, n in rules]
        self.create(f"{RBAC}/clusterroles", name, rules=listed)
        role = {"kind": "ClusterRole", "name": name}
        self.create(f"{RBAC}/clusterrolebindings", name, roleRef=role, subjects=[{"kind": "User", "name": user}])

    def account_on_node(self, name: str, node: str) -> tuple[str, str]:
        """Returns the user name and the token of a new service account, whose pod is on a new node."""
        self.create("/api/v1/nodes", node)
        self.create("/api/v1/namespaces/default/serviceaccounts", name)
        self.create(PODS, name, spec=pod_spec(nodeName=node, serviceAccountName=name))
        spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}}
        request = self.create(f"/api/v1/namespaces/default/serviceaccounts/{name}/token", name, spec=spec)
        return f"system:serviceaccount:default:{name}", request["status"]["token"]

    def define(self, group: str, spec: object) -> Reply:
        schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": {"type": "object"}}}}
        version = {"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
        names = {"plural": "widgets", "kind": "Widget"}
        body = {"group": group, "scope": "Cluster", "names": names, "versions": [version]}
        reply = self.send("POST", CRDS, {"metadata": {"name": f"widgets.{group}"}, "spec": body})
        if reply.code == 201:
            eventually("the definition is established", lambda: self.is_established(f"widgets.{group}"))
        return reply

    def is_established(self, name: str) -> bool:
        conditions = self.send("GET", f"{CRDS}/{name}").body["status"].get("conditions") or []
        return any(each["type"] == "Established" and each["status"] == "True" for each in conditions)

    def write_widget(self, group: str, spec: object, query: str = "?dryRun=All") -> Reply:
        widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": spec}
        return self.send("POST", f"/apis/{group}/v1/widgets{query}", widget)


@pytest.fixture(scope="module", params=[34, 35, 36])
def server(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("admission")
    processes = Processes(folder)
    try:
        yield Server(
            Cluster(processes, folder).up("--api-only", f"--kubernetes-version=1.{request.param}"), request.param
        )
    finally:
        processes.end()


def pod_spec(container: dict[str, object] | None = None, **more: object) -> dict[str, object]:
    return {"containers": [{"name": "app", "image": "nginx", **(container or {})}], **more}


def test_a_mutating_policy_is_stable_in_1_36(server: Server) -> None:
    def install(name: str, value: str) -> int:
        patch = {"expression": f"[JSONPatch{{op: 'add', path: '/metadata/finalizers', value: {value}}}]"}
        spec = {
            "matchConstraints": {"resourceRules": [RULE | {"resourceNames": [name]}]},
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": patch}],
            "reinvocationPolicy": "Never",
            "failurePolicy": "Ignore",
        }
        named = {"metadata": {"name": name}}
        server.send("POST", f"{ADMISSION}/mutatingadmissionpolicybindings", named | {"spec": {"policyName": name}})
        return server.send("POST", f"{ADMISSION}/mutatingadmissionpolicies", named | {"spec": spec}).code

    assert install("sorted", "['a.io/b', 'a.io/a'].sort()") == (201 if server.minor >= 36 else 404)
    if server.minor >= 36:
        assert server.create(CONFIG_MAPS, "sorted")["metadata"]["finalizers"] == ["a.io/a", "a.io/b"]
        # Kubernetes drops the connection on this value, so the failure policy cannot ignore it.
        assert install("objects", "[Object.metadata.finalizers{}]") == 201
        assert server.send("POST", CONFIG_MAPS, {"metadata": {"name": "objects"}}).code == 500


def test_new_expressions_may_use_the_list_extension_from_1_35(server: Server) -> None:
    checks = [
        "self.sort() == [1, 2, 2] && self.distinct() == [2, 1] && self.slice(1, 2).reverse() == [1]",
        "self.sortBy(n, -n) == [2, 2, 1] && [[1], [2, 3]].flatten() == [1, 2, 3] && lists.range(2) == [0, 1]",
        "[[[1]], [[2]]].flatten(2) == [1, 2] && ['b', 'a'].sort().reverse() == ['b', 'a']",
    ]
    rules = [{"rule": each} for each in checks]
    numbers = {"type": "array", "items": {"type": "integer"}, "x-kubernetes-validations": rules}
    code = 201 if server.minor >= 35 else 422
    policy = {"matchConstraints": {"resourceRules": [RULE]}, "validations": [{"expression": "[1].sort() == [1]"}]}
    selectors = {"selectors": [{"cel": {"expression": "lists.range(1) == [0]"}}]}
    for path, spec in [
        (f"{ADMISSION}/validatingadmissionpolicies", policy),
        ("/apis/resource.k8s.io/v1/deviceclasses", selectors),
    ]:
        assert server.send("POST", f"{path}?dryRun=All", {"metadata": {"name": "a"}, "spec": spec}).code == code
    assert server.define("lists.example.com", numbers | {"maxItems": 100}).code == code
    if server.minor >= 35:
        assert server.write_widget("lists.example.com", [2, 1, 2]).code == 201
        assert len(server.write_widget("lists.example.com", [2, 3]).body["details"]["causes"]) == 2
        # A sort costs the square of the list's length.
        assert "exceeds budget" in server.define("long.example.com", numbers | {"maxItems": 3000}).body["message"]


def test_formats_and_rule_messages_of_custom_resources(server: Server) -> None:
    group = "formats.example.com"
    properties = {
        "name": {"type": "string", "format": "k8s-short-name"},
        "small": {"type": "integer", "format": "int32"},
        "odd": {"type": "integer", "format": "int16"},
        "size": {"type": "integer", "x-kubernetes-validations": [{"rule": "self < 3", "message": "too large"}]},
    }
    rule = {"rule": "!has(self.odd)", "message": "odd"}
    defined = server.define(group, {"type": "object", "properties": properties, "x-kubernetes-validations": [rule]})
    unrecognized = [name for name in ["k8s-short-name", "int16", "int32"] if name in str(defined.warnings)]
    assert unrecognized == {34: ["k8s-short-name"], 35: [], 36: ["int16"]}[server.minor]
    assert server.write_widget(group, {"name": "Not A Name"}).code == (422 if server.minor >= 35 else 201)
    assert server.write_widget(group, {"small": 2**31}).code == (422 if server.minor >= 36 else 201)
    assert server.write_widget(group, {"small": -(2**31), "name": "a"}).code == 201
    causes = server.write_widget(group, {"size": 5, "odd": 1}).body["details"]["causes"]
    assert [cause["message"] for cause in causes] == (
        ["Invalid value: odd", "Invalid value: 5: too large"]
        if server.minor >= 35
        else ['Invalid value: "object": odd', 'Invalid value: "integer": too large']
    )


def test_an_apply_to_the_status_of_a_custom_resource_owns_no_metadata_from_1_36(server: Server) -> None:
    group = "status.example.com"
    assert server.define(group, {"type": "object"}).code == 201
    assert server.write_widget(group, {}, query="").code == 201
    applied = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"labels": {"a": "b"}, "name": "a"}}
    path = f"/apis/{group}/v1/widgets/a/status?fieldManager=status"
    reply = server.send("PATCH", path, applied | {"status": {}}, **{"Content-Type": "application/apply-patch+yaml"})
    assert ("f:labels" in json.dumps(reply.body["metadata"]["managedFields"])) == (server.minor < 36)


def test_pod_security_exempts_user_namespaces_from_1_35(server: Server) -> None:
    context = {"runAsUser": 0, "procMount": "Unmasked"}
    new = {"metadata": {"name": "a"}, "spec": pod_spec({"securityContext": context}, hostUsers=False)}
    reasons = ["procMount", "runAsUser=0", "runAsNonRoot"]
    exempt = server.minor >= 35
    for level, version, expected in [
        ("baseline", "latest", [] if exempt else reasons[:1]),
        ("baseline", "v1.34", reasons[:1]),
        ("restricted", "v1.99", reasons[:1] if exempt else reasons),
        ("restricted", "v1.34", reasons),
    ]:
        name = f"{level}-{version}".replace(".", "-")
        labels = {"pod-security.kubernetes.io/enforce": level, "pod-security.kubernetes.io/enforce-version": version}
        server.create("/api/v1/namespaces", name, metadata={"name": name, "labels": labels})
        message = server.send("POST", f"/api/v1/namespaces/{name}/pods?dryRun=All", new).body.get("message", "")
        assert [reason for reason in reasons if reason in message] == expected, name


def test_a_resize_that_the_node_cannot_carry_out_is_refused_from_1_36(server: Server) -> None:
    def requesting(cpu: str, name: str = "app") -> list[object]:
        return [{"name": name, "image": "nginx", "resources": {"requests": {"cpu": cpu}}}]

    def resize(**spec: object) -> Reply:
        return server.send("PATCH", f"{PODS}/resized/resize?dryRun=All", {"spec": spec})

    server.create("/api/v1/nodes", "small", status={"capacity": {"cpu": "2", "memory": "1Gi"}})
    spec = {"nodeName": "small", "containers": requesting("1"), "initContainers": requesting("1", "first")}
    server.create(PODS, "resized", spec=spec)
    assert resize(containers=requesting("2")).code == 200
    too_large = resize(containers=requesting("3"))
    assert too_large.code == (403 if server.minor >= 36 else 200)
    if server.minor >= 36:
        assert too_large.body["details"]["causes"] == [{"reason": "NodeCapacity"}]
        assert "cpu, requested: 3000, allocatable: 2000" in too_large.body["message"]
        feature = "InPlacePodVerticalScalingInitContainers"
        assert f"requires features {feature}" in resize(initContainers=requesting("2", "first")).body["message"]
        server.send("PATCH", "/api/v1/nodes/small/status", {"status": {"declaredFeatures": [feature]}})
        assert resize(initContainers=requesting("2", "first")).code == 200
        server.send("PATCH", "/api/v1/nodes/small", {"metadata": {"labels": {"kubernetes.io/os": "windows"}}})
        assert resize(containers=requesting("2")).body["details"]["causes"] == [{"reason": "UnsupportedPlatform"}]


def test_a_stream_into_a_pod_needs_create_from_1_35(server: Server) -> None:
    server.create(PODS, "streamed", spec=pod_spec())
    for subresource in ["exec", "attach", "portforward"]:
        rules = [(verb, "", f"pods/{subresource}", ["streamed"]) for verb in ["get", "create"]]
        # An authorized request fails with 400, because it asks for no upgrade.
        for count, code in [(1, 403 if server.minor >= 35 else 400), (2, 400)]:
            server.grant("streamer", *rules[:count])
            path = f"{PODS}/streamed/{subresource}?command=ls&stdout=true"
            assert server.send("GET", path, Impersonate_User="streamer").code == code


def test_view_and_edit_cover_the_newer_events_from_1_35(server: Server) -> None:
    for role in ["system:aggregate-to-view", "system:aggregate-to-edit", "system:node"]:
        rules = server.send("GET", f"{RBAC}/clusterroles/{role}").body["rules"]
        [groups] = [rule["apiGroups"] for rule in rules if "events" in rule["resources"]]
        assert groups == (["", "events.k8s.io"] if server.minor >= 35 else [""])


def test_constrained_impersonation_from_1_36(server: Server) -> None:
    caller, token = server.account_on_node("proxy", "own")
    account = "system:serviceaccount:default:other"
    for user in ["ada", account, "system:node:own", "system:node:far"]:
        server.grant(user, ("*", "", "configmaps", []))
    allowed = 200 if server.minor >= 36 else 403

    def code(user: str, method: str = "GET", **headers: str) -> int:
        return server.send(method, CONFIG_MAPS, token=token, Impersonate_User=user, **headers).code

    for mode, resource, names, user, refused in [
        ("user-info", "users", ["ada"], "ada", account),
        ("serviceaccount", "serviceaccounts", ["other"], account, "ada"),
        ("arbitrary-node", "nodes", ["far"], "system:node:far", "system:node:own"),
        ("associated-node", "nodes", [], "system:node:own", "system:node:far"),
    ]:
        identity = (f"impersonate:{mode}", AUTHENTICATION, resource, names)
        action = (f"impersonate-on:{mode}:list", "", "configmaps", list[str]())
        for only in [identity, action]:
            server.grant(caller, only)
            assert code(user) == 403
        server.grant(caller, identity, action, (f"impersonate:{mode}", AUTHENTICATION, "groups", []))
        assert [code(user), code(user, "DELETE"), code(refused)] == [allowed, 403, 403], mode
        assert code(user, Impersonate_Group="team") == (allowed if mode == "user-info" else 403)
        assert code(user, Impersonate_Group="system:masters") == 403
    server.grant(caller, ("impersonate", "", "users", ["ada"]))
    assert code("ada") == 200


def test_each_part_of_a_claims_status_needs_its_own_permission_from_1_36(server: Server) -> None:
    user, token = server.account_on_node("driver", "allocated")
    claims = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
    server.create(claims, "a", spec={"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "c"}}]}})
    device = {"driver": "a.example.com", "pool": "p", "device": "d"}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["allocated"]}]}
    allocation = {"devices": {"results": [device | {"request": "r"}]}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    refused = 422 if server.minor >= 36 else 200

    def patch(status: object, verb: str, subresource: str, *names: str, query: str = "?dryRun=All") -> int:
        rule = (verb, "resource.k8s.io", f"resourceclaims/{subresource}", list(names))
        server.grant(user, ("patch", "resource.k8s.io", "resourceclaims/status", []), rule)
        return server.send("PATCH", f"{claims}/a/status{query}", {"status": status}, token=token).code

    assert patch({"allocation": allocation}, "update", "binding") == refused
    assert patch({"allocation": allocation}, "patch", "binding", query="") == 200
    assert patch({"devices": [device]}, "patch", "binding") == refused
    assert patch({"devices": [device]}, "arbitrary-node:patch", "driver", "b.example.com") == refused
    for scope in ["arbitrary-node", "associated-node"]:
        assert patch({"devices": [device]}, f"{scope}:patch", "driver", "a.example.com") == 200
    elsewhere = server.send("PATCH", f"{claims}/a/status", {"status": {"devices": [device]}}, Impersonate_User=user)
    assert elsewhere.code == refused
