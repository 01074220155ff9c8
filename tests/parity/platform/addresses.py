"""ServiceCIDRs, IPAddresses, and the endpoints of the `kubernetes` Service.

Kubernetes is recorded with `--advertise-address 198.51.100.1 --endpoint-reconciler-type lease`.
"""

from harness import meta, nothing, spec

RANGES = "/apis/networking.k8s.io/v1/servicecidrs"
ADDRESSES = "/apis/networking.k8s.io/v1/ipaddresses"


def _service(name, **more):
    return meta(name) | {"spec": {"ports": [{"port": 80}], **more}}


def _without_message(status):
    return [{key: value for key, value in each.items() if key != "message"} for each in status["conditions"]]


def default_range_and_address(case):
    case.wait(lambda: case.read(f"{RANGES}/kubernetes")["metadata"]["finalizers"])
    case.get(f"{RANGES}/kubernetes")
    case.get(f"{ADDRESSES}/10.96.0.1")
    case.kubectl("get", "ipaddress", "10.96.0.1")


def kubernetes_service_has_endpoints(case):
    service = case.read("/api/v1/namespaces/default/services/kubernetes")
    port = service["spec"]["ports"][0]["targetPort"]
    case.record("its target is the server's port", port == case.cluster.url.port)

    def without_port(value):
        if isinstance(value, dict):
            return {key: without_port(each) for key, each in value.items()}
        return (
            [without_port(each) for each in value] if isinstance(value, list) else "<port>" if value == port else value
        )

    case.record("service", without_port(service))
    case.get("/api/v1/namespaces/default/endpoints/kubernetes", pick=without_port)
    case.get("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes", pick=without_port)


def address_follows_its_service(case):
    services = case.path("services")
    address = f"{ADDRESSES}/{case.must_create(services, _service('a'))['spec']['clusterIP']}"
    case.get(address)
    case.must_patch(f"{services}/a", {"spec": {"type": "ExternalName", "externalName": "example.com"}})
    case.get(address, pick=nothing)
    back = case.must_patch(f"{services}/a", {"spec": {"type": "ClusterIP", "externalName": None}})
    address = f"{ADDRESSES}/{back['spec']['clusterIP']}"
    # Kubernetes' repair loop may delete the new IPAddress, and make it again once its cache shows the Service's change.
    case.wait_for_caches()
    case.get(address, pick=spec)
    case.must_patch(f"{services}/a", {"metadata": {"finalizers": ["example.com/hold"]}})
    case.delete_unrecorded(f"{services}/a")
    case.get(address, pick=spec)
    case.must_patch(f"{services}/a", {"metadata": {"finalizers": None}})
    case.get(address, pick=nothing)
    case.post(f"{services}?dryRun=All", _service("dry", clusterIP="10.96.0.77"), pick=nothing)
    case.get(f"{ADDRESSES}/10.96.0.77", pick=nothing)


def address_that_a_user_holds_is_not_allocated(case):
    parent = {"group": "gateway.networking.k8s.io", "resource": "gateways", "namespace": case.id, "name": "g"}
    case.must_create(ADDRESSES, meta("10.96.0.78") | {"spec": {"parentRef": parent}})
    case.wait_for_caches()
    case.post(case.path("services"), _service("a", clusterIP="10.96.0.78"))
    case.delete_unrecorded(f"{ADDRESSES}/10.96.0.78")
    case.post(case.path("services"), _service("a", clusterIP="10.96.0.78"), pick=nothing)
    case.delete_unrecorded(case.path("services/a"))


def added_range_serves_until_it_is_deleted(case):
    services = case.path("services")
    path = f"{RANGES}/{case.id}"
    case.post(services, _service("a", clusterIP="10.97.0.2"))
    case.must_create(RANGES, meta(case.id) | {"spec": {"cidrs": ["10.97.0.0/29", "fd00:97::/120"]}})
    case.wait(lambda: _without_message(case.read(path)["status"]), "ready")
    case.get(path, pick=lambda seen: seen["metadata"])
    case.wait_for_caches()
    for number in (0, 1, 2, 7):
        case.post(services, _service(f"s{number}", clusterIP=f"10.97.0.{number}"), pick=spec)
    case.post(services, _service("six", ipFamilies=["IPv6"]))
    case.post(services, _service("six", clusterIP="fd00:97::5"))
    case.delete(path, pick=lambda seen: seen["metadata"]["finalizers"])
    case.wait(lambda: (seen := _without_message(case.read(path)["status"]))[0]["status"] == "False" and seen, "in use")
    case.wait_for_caches()
    case.post(services, _service("late", clusterIP="10.97.0.3"))
    case.patch(f"{services}/s2", {"metadata": {"labels": {"a": "b"}}}, pick=spec)
    for number in (1, 2):
        case.delete_unrecorded(f"{services}/s{number}")
