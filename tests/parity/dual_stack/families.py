"""A cluster with both IP families, of which IPv6 is the primary one. `.ci/parity` has its ranges.

Kubernetes is recorded with those, and with `--advertise-address 2001:db8::1 --endpoint-reconciler-type lease`.
"""

import ipaddress

from harness import STRATEGIC, add_node, meta, pod

ADDRESSES = "/apis/networking.k8s.io/v1/ipaddresses"
POLICIES = (None, "SingleStack", "PreferDualStack", "RequireDualStack")
FOUR, SIX = "IPv4", "IPv6"


def _service(name, **spec):
    given = {key: value for key, value in spec.items() if value is not None}
    return meta(name) | {"spec": {"ports": [{"port": 80}], **given}}


def _families(service):
    """The policy, the families, and the family of each cluster IP."""
    spec = service["spec"]
    ips = [ip if ip == "None" else ipaddress.ip_address(ip).version for ip in spec.get("clusterIPs", [])]
    return [spec.get("ipFamilyPolicy"), spec.get("ipFamilies"), ips]


def _outcome(case, label, send):
    """Records the families of the Service that a write returns, or the fields that it refuses."""
    with case.unrecorded():
        answer = send()
    causes = answer.get("details", {}).get("causes", [])
    refused = sorted([each.get("field"), each.get("reason")] for each in causes)
    case.record(label, [case.code, _families(answer) if case.code < 300 else refused])


def defaults_of_the_cluster(case):
    case.get(
        "/api/v1/namespaces/default/services/kubernetes", pick=lambda seen: [_families(seen), seen["spec"]["clusterIP"]]
    )
    case.get("/apis/networking.k8s.io/v1/servicecidrs/kubernetes", pick=lambda seen: seen["spec"])
    case.get(f"{ADDRESSES}/fd00:10:96::1")
    slices = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
    case.get(f"{slices}/kubernetes", pick=lambda seen: [seen["addressType"], seen["endpoints"]])


def policies_and_families_of_a_new_service(case):
    dry = case.path("services?dryRun=All")
    for shape in ({}, {"clusterIP": "None"}, {"clusterIP": "None", "selector": {"a": "b"}}):
        for policy in POLICIES:
            for families in (None, [FOUR], [SIX], [FOUR, SIX], [SIX, SIX]):
                sent = _service("s", ipFamilyPolicy=policy, ipFamilies=families, **shape)
                _outcome(case, f"{shape} {policy} {families}", lambda sent=sent: case.post(dry, sent))


def chosen_addresses(case):
    services = case.path("services")
    for number, policy in enumerate(POLICIES, 1):
        four, six = f"10.96.0.{number}0", f"fd00:10:96::{number}0"
        for ips, families in [
            ([four], None),
            ([six], None),
            ([four, six], None),
            ([six, four], [SIX]),
            ([four], [SIX]),
            ([four], [FOUR, SIX]),
            ([four, "10.96.0.91"], None),
            ([four, "fd00:11::1"], None),
            (["fd00:10:96::1"], None),
            (["fd00:10:96::"], None),
            (["fd00:10:96::ffff"], None),
            ([f"FD00:10:96:0::{number}0"], None),
        ]:
            sent = _service("s", ipFamilyPolicy=policy, ipFamilies=families, clusterIP=ips[0], clusterIPs=ips)
            _outcome(case, f"{policy} {ips} {families}", lambda sent=sent: case.post(services, sent))
            # Kubernetes' repair loop can bring back the IPAddress of a Service that is deleted at once.
            case.wait_for_caches(0.2)
            case.delete_unrecorded(f"{services}/s")


def changes_of_a_service(case):
    services = case.path("services")
    path = f"{services}/s"
    external = {"type": "ExternalName", "externalName": "example.com"}
    for start in (
        {},
        {"ipFamilyPolicy": "PreferDualStack", "ipFamilies": [FOUR]},
        {"ipFamilyPolicy": "RequireDualStack"},
        {"clusterIP": "None"},
        {"clusterIP": "None", "selector": {"a": "b"}},
        external,
    ):
        ips = case.must_create(services, _service("s", **start))["spec"].get("clusterIPs", [])
        case.delete_unrecorded(path)
        pinned = start | ({"clusterIP": ips[0], "clusterIPs": ips} if ips else {})
        changes = [{"ipFamilyPolicy": policy} for policy in POLICIES]
        changes += [{"ipFamilies": families} for families in (None, [FOUR], [SIX], [FOUR, SIX], [SIX, FOUR])]
        changes += [
            {"clusterIPs": ips[:1]},
            {"clusterIPs": ips[:1], "ipFamilyPolicy": "SingleStack"},
            {"clusterIPs": [*ips[:1], "10.96.0.92"], "ipFamilyPolicy": "RequireDualStack"},
            {"clusterIP": None, "clusterIPs": None, "ipFamilies": None, "ipFamilyPolicy": None},
            {"ipFamilies": [SIX], "ipFamilyPolicy": "SingleStack"},
            external,
            {"type": "ClusterIP", "externalName": None, "ipFamilyPolicy": "PreferDualStack"},
        ]
        for number, change in enumerate(changes):
            case.must_create(services, _service("s", **pinned))
            _outcome(case, f"{start}, change {number}", lambda change=change: case.patch(path, {"spec": change}))
            case.delete_unrecorded(path)


def each_cluster_ip_has_an_address(case):
    made = case.must_create(case.path("services"), _service("s", ipFamilyPolicy="RequireDualStack"))
    held = lambda: [
        (case.read(f"{ADDRESSES}/{ip}") or {}).get("metadata", {}).get("labels") for ip in made["spec"]["clusterIPs"]
    ]
    case.record("both", held())
    case.must_patch(case.path("services/s"), {"spec": {"ipFamilyPolicy": "SingleStack"}})
    case.record("the first", held())


def node_gets_a_subnet_of_each_family(case):
    node = add_node(case, "a")
    spec = case.wait(lambda: (seen := case.read(f"/api/v1/nodes/{node}")["spec"])["podCIDRs"] and seen)
    subnets = [ipaddress.ip_network(each) for each in spec["podCIDRs"]]
    case.record(
        "subnets", [spec["podCIDR"] == spec["podCIDRs"][0], [[each.version, each.prefixlen] for each in subnets]]
    )


def slices_of_both_families(case):
    node = add_node(case, "a")
    for each, ips in (("both", ["fd00:10:244::9", "10.128.0.9"]), ("four", ["10.128.0.8"])):
        case.must_create(case.path("pods"), pod(each, {"app": "web"}, nodeName=node, terminationGracePeriodSeconds=0))
        status = {
            "podIP": ips[0],
            "podIPs": [{"ip": ip} for ip in ips],
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        case.must_patch(case.path(f"pods/{each}/status"), {"status": status}, STRATEGIC)

    def published(service, count, addresses):
        def slices():
            found = case.read(
                case.path(f"endpointslices?labelSelector=kubernetes.io/service-name%3D{service}", "discovery.k8s.io/v1")
            )
            listed = lambda each: sorted(endpoint["addresses"][0] for endpoint in each["endpoints"] or [])
            seen = sorted([each["addressType"], listed(each), len(each["ports"] or [])] for each in found["items"])
            return len(seen) == count and sum(len(each[1]) for each in seen) == addresses and seen

        case.wait(slices, f"slices of {service}")

    services = case.path("services")
    case.must_create(services, _service("web", selector={"app": "web"}, ipFamilyPolicy="PreferDualStack"))
    published("web", 2, 3)
    subsets = lambda: case.read(case.path("endpoints/web"))["subsets"]
    case.wait(lambda: [each["ip"] for each in subsets()[0]["addresses"]], "endpoints")
    case.must_patch(f"{services}/web", {"spec": {"ipFamilyPolicy": "SingleStack"}})
    published("web", 1, 1)
    case.must_create(services, _service("four", selector={"app": "web"}, clusterIP="None", ipFamilies=[FOUR]))
    published("four", 1, 2)
    case.must_create(services, _service("empty", selector={"app": "none"}, ipFamilyPolicy="RequireDualStack"))
    published("empty", 2, 0)
