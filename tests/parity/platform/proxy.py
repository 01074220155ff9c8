"""The proxy subresources, as far as they answer without reaching a pod or a node."""

from extensions import webhooks
from harness import meta, pod


def proxy_subresources_are_discovered(case):
    case.get("/api/v1", pick=lambda seen: [each for each in seen["resources"] if each["name"].endswith("/proxy")])


def pod_proxy_needs_a_pod_with_an_address(case):
    case.wait(lambda: case.read(case.path("serviceaccounts/default")))
    case.must_create(case.path("pods"), pod("p"))
    for target in [
        "none/proxy/",
        "p/proxy/",
        "https:p:443/proxy/a//b",
        "ftp:p:21/proxy/",
        "a:b:c:d/proxy/",
        ":80/proxy",
    ]:
        case.get(case.path(f"pods/{target}"))
    case.delete(case.path("pods/p/proxy/a"))
    case.get(case.path("pods/p:80/proxy/a"), headers={"Impersonate-User": "ada"})
    case.put(case.path("pods/p/proxy/a"), {}, headers={"Impersonate-User": "ada"})


def service_proxy_needs_endpoints(case):
    ports = [{"name": "web", "port": 80}]
    case.must_create(case.path("services"), meta("empty") | {"spec": {"ports": ports, "selector": {"app": "none"}}})
    case.must_create(case.path("services"), meta("manual") | {"spec": {"ports": ports}})
    case.wait(lambda: case.read(case.path("endpoints/empty")))
    for target in ["none", "none:80", "empty", "empty:web", "empty:80", "empty:81", "manual:web", "ftp:empty:80"]:
        case.get(case.path(f"services/{target}/proxy/"))
    # An address that is no pod's is never dialled.
    subsets = [{"addresses": [{"ip": "192.0.2.1"}], "ports": ports}]
    case.must_create(case.path("endpoints"), meta("manual") | {"subsets": subsets})
    case.get(case.path("services/manual:web/proxy/"))


def node_proxy_needs_a_node_with_an_address(case):
    case.must_create("/api/v1/nodes", meta(case.id))
    for target in [f"{case.id}-none", case.id, f"ftp:{case.id}:1"]:
        case.get(f"/api/v1/nodes/{target}/proxy/healthz")


def proxy_requests_are_admitted(case):
    def refuse(_, request):
        case.record("the review", [request[key] for key in ("operation", "name", "kind", "subResource", "object")])
        return {"allowed": False}

    with webhooks(case, "validating", refuse, ["pods/proxy", "services/proxy"]):
        case.get(case.path("pods/p:80/proxy/a/b/?c=d"))
        case.post(case.path("services/s/proxy"), {})
