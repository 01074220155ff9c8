"""The beta APIs other than resource.k8s.io. `.ci/parity` has the flags that both servers need."""

from datetime import UTC, datetime

from harness import TABLE, meta, name, names, nothing

CANDIDATES = "coordination.k8s.io/v1beta1"
BUNDLES = "/apis/certificates.k8s.io/v1beta1/clustertrustbundles"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
GROUPS = ["certificates", "coordination", "networking", "resource", "storage"]
AUTHORITY = """-----BEGIN CERTIFICATE-----
MIHuMIGhoAMCAQICFFaYvHFVuql0dBz7XXaOHElvgrGxMAUGAytlcDAMMQowCAYD
VQQDDAFhMCAXDTI3MDEwMTExMjEwNFoYDzIxMjYxMjA4MTEyMTA0WjAMMQowCAYD
VQQDDAFhMCowBQYDK2VwAyEAL+MgfwNQHD8aycAYu+ARxu9JLx0TAOO5SXGX8+zV
YZejEzARMA8GA1UdEwEB/wQFMAMBAf8wBQYDK2VwA0EAhpZIbi7KzQ3B5YQjZNFW
lC0fK2YTQ7CrD8MsWxDvWByjr+WczrlsJbhMip4zGw6Lc/joj9mIXDmSK7nhqo6h
Bw==
-----END CERTIFICATE-----
"""
OTHER_AUTHORITY = """-----BEGIN CERTIFICATE-----
MIHuMIGhoAMCAQICFGgCCJ4yzFPg4Op1cv4fXg2oLCkXMAUGAytlcDAMMQowCAYD
VQQDDAFiMCAXDTI3MDEwMTExMjEwNFoYDzIxMjYxMjA4MTEyMTA0WjAMMQowCAYD
VQQDDAFiMCowBQYDK2VwAyEA5jlBU2Q8QRIZscawwb12ZG8yfJ9piQ9kSgLPRUCb
uIijEzARMA8GA1UdEwEB/wQFMAMBAf8wBQYDK2VwA0EA9pVWMR14ho/GIfePmThF
ZkrKOuDG/j0PesfqABj98ucuLOaiv5hoAO4vBoYHBAOx3dzAUnIRbRxBek7dYPi4
Ag==
-----END CERTIFICATE-----
"""
LEAF = """-----BEGIN CERTIFICATE-----
MIHoMIGboAMCAQICFB7pSy4UiB8zFyr4oFAE7Eme9GDmMAUGAytlcDAMMQowCAYD
VQQDDAFjMCAXDTI3MDEwMTExMjEwNFoYDzIxMjYxMjA4MTEyMTA0WjAMMQowCAYD
VQQDDAFjMCowBQYDK2VwAyEAxaOQTmLgAmlqR3xYe2+iuQMoH5w6nUmV5+xUBEc5
n5CjDTALMAkGA1UdEwQCMAAwBQYDK2VwA0EA2q5MJVSoaRsFmsJmPqfbpTALtd0W
+fwtqQd7c94PAObbneWudMoYFMOmAslp0M39q9ijDwu6k24hmntgGc53Cw==
-----END CERTIFICATE-----
"""


def _table(table):
    headings = [
        [column[key] for key in ("name", "type", "format", "priority")] for column in table["columnDefinitions"]
    ]
    return [
        headings,
        [cell for cell, heading in zip(table["rows"][0]["cells"], headings, strict=False) if heading[0] != "Age"],
    ]


def discovery(case):
    for group in GROUPS:
        for version in case.get(f"/apis/{group}.k8s.io")["versions"]:
            if "beta" in version["version"]:
                case.get(
                    f"/apis/{version['groupVersion']}",
                    pick=lambda seen: [each | {"storageVersionHash": None} for each in seen["resources"]],
                )
                service = f"/apis/apiregistration.k8s.io/v1/apiservices/{version['version']}.{group}.k8s.io"
                case.get(service, pick=lambda seen: seen["spec"])


def promoted_kinds_are_served_in_both_versions(case):
    for group, plural, body in [
        ("storage", "volumeattributesclasses", meta(case.id) | {"driverName": "a.io", "parameters": {"a": "b"}}),
        ("networking", "ipaddresses", meta("192.0.2.77") | {"spec": {"parentRef": {"resource": "a", "name": "b"}}}),
        ("networking", "servicecidrs", meta(case.id) | {"spec": {"cidrs": ["198.51.100.64/28"]}}),
    ]:
        beta, stable = (f"/apis/{group}.k8s.io/{version}/{plural}" for version in ("v1beta1", "v1"))
        case.post(beta, meta(name(body)))
        case.post(beta, body)
        case.get(f"{stable}/{name(body)}")
        case.get(f"{beta}/{name(body)}", TABLE, pick=_table)
        case.patch(f"{beta}/{name(body)}", {"metadata": {"finalizers": None}})
        case.delete(f"{beta}/{name(body)}")


def lease_candidates(case):
    path = case.path("leasecandidates", CANDIDATES)
    valid = {"leaseName": "l", "binaryVersion": "1.2.0", "strategy": "example.com/mine"}
    for change in [
        {"leaseName": "", "binaryVersion": "", "strategy": ""},
        {"binaryVersion": "v1.2.0", "emulationVersion": "1.2"},
        {"binaryVersion": "1.2", "emulationVersion": "1.2.0"},
        {"emulationVersion": "1.10.0"},
        {"emulationVersion": "1.2.0+build"},
        {"strategy": "OldestEmulationVersion"},
        {"strategy": "Newest"},
        {"strategy": "a/b/c"},
    ]:
        case.post(f"{path}?dryRun=All", meta("c") | {"spec": valid | change}, pick=nothing)
    case.post(f"{path}?dryRun=All", meta("a:b") | {"spec": valid})
    case.put(f"{path}/Host_1", meta("Host_1", finalizers=["plain"]) | {"spec": valid})
    case.put(f"{path}/Host_1", meta("Host_1") | {"spec": valid})
    case.patch(f"{path}/Host_1", {"spec": {"leaseName": "other"}})
    case.get(path, TABLE, pick=_table)
    case.get(f"{path}?fieldSelector=spec.leaseName=l", pick=names)
    case.patch(f"{path}/Host_1", {"metadata": {"finalizers": None}}, pick=name)
    case.delete(f"{path}/Host_1")


def the_candidate_with_the_oldest_version_is_elected(case):
    candidates = case.path("leasecandidates", CANDIDATES)
    leases = case.path("leases", "coordination.k8s.io/v1")
    now = lambda: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"

    def stand(candidate, lease, version, strategy="OldestEmulationVersion"):
        spec = {"leaseName": lease, "binaryVersion": version, "emulationVersion": version, "strategy": strategy}
        case.must_create(candidates, meta(candidate) | {"spec": spec | {"renewTime": now()}})

    def lease_with(lease, field, value):
        """Answers pings meanwhile, as a candidate's program does."""
        for candidate in case.read(candidates)["items"]:
            if candidate["spec"].get("pingTime", "") > candidate["spec"]["renewTime"]:
                case.must_patch(f"{candidates}/{name(candidate)}", {"spec": {"renewTime": now()}})
        spec = case.read(f"{leases}/{lease}")["spec"]
        return spec[field] == value and spec

    stand("new", "l", "1.10.0")
    case.wait(lambda: lease_with("l", "holderIdentity", "new"), "the only candidate holds the lease")
    case.must_patch(f"{leases}/l", {"spec": {"leaseDurationSeconds": 600, "acquireTime": now()}})
    stand("old", "l", "1.9.0")
    case.wait(lambda: lease_with("l", "preferredHolder", "old"), "a better one is preferred")
    case.must_patch(f"{leases}/l", {"spec": {"holderIdentity": ""}})
    case.wait(lambda: lease_with("l", "holderIdentity", "old"), "it gets the lease that the holder gives up")
    stand("foreign", "other", "1.0.0", "example.com/mine")
    case.wait(lambda: lease_with("other", "strategy", "example.com/mine"), "another strategy gets no holder")


def leases_have_a_strategy(case):
    for spec in [
        {"strategy": "OldestEmulationVersion", "preferredHolder": "a"},
        {"preferredHolder": "a"},
        {"preferredHolder": ""},
        {"strategy": "", "preferredHolder": "a"},
        {"strategy": "a b/c"},
    ]:
        case.post(case.path("leases?dryRun=All", "coordination.k8s.io/v1"), meta("l") | {"spec": spec})


def trust_bundles(case):
    def attempt(bundle_name, text=AUTHORITY, signer=""):
        body = meta(bundle_name) | {"spec": {"signerName": signer, "trustBundle": text}}
        case.post(f"{BUNDLES}?dryRun=All", body, pick=name)

    attempt("a", f"# A comment.\n{AUTHORITY}\n{OTHER_AUTHORITY}".replace("\n", "\r\n"))
    for text in ["", "text", LEAF, AUTHORITY * 2, AUTHORITY.replace("CERTIFICATE", "KEY") + LEAF, "x" * 2**20 + "x"]:
        case.post(f"{BUNDLES}?dryRun=All", meta("a") | {"spec": {"trustBundle": text}})
    attempt("a", AUTHORITY.replace("-\n", "-\nHeader: value\n\n", 1))
    attempt("a", "-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n" + AUTHORITY)
    attempt("a:b")
    attempt("Bad")
    attempt("a", signer="example.com/s")
    attempt("example.com:s:Bad", signer="example.com/s")
    attempt("bad:a", signer="bad")
    attempt("kubernetes.io:legacy-unknown:a", signer="kubernetes.io/legacy-unknown")
    spec = {"signerName": f"example.com/{case.id}", "trustBundle": AUTHORITY}
    generated = {"metadata": {"generateName": f"example.com:{case.id}:a-"}, "spec": spec}
    case.post(f"{BUNDLES}?dryRun=All", generated, pick=nothing)
    path = f"{BUNDLES}/example.com:{case.id}:a"
    case.post(BUNDLES, meta(f"example.com:{case.id}:a") | {"spec": spec})
    case.put(path, meta(f"example.com:{case.id}:a") | {"spec": spec})
    case.patch(path, {"spec": {"trustBundle": OTHER_AUTHORITY}})
    case.patch(path, {"spec": {"signerName": None}})
    case.get(path, TABLE, pick=_table)
    case.get(f"{BUNDLES}?fieldSelector=spec.signerName=example.com/{case.id}", pick=names)
    case.get(f"{BUNDLES}?fieldSelector=metadata.namespace=a", pick=names)
    case.delete(path)


def a_signers_bundle_needs_permission_to_attest(case):
    def grant(suffix, resource, verbs, **more):
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": f"{case.id}-{suffix}"}
        rule = {"apiGroups": ["certificates.k8s.io"], "resources": [resource], "verbs": verbs, **more}
        case.must_create(f"{RBAC}/clusterroles", meta(role["name"]) | {"rules": [rule]})
        binding = {"roleRef": role, "subjects": [{"kind": "User", "name": case.id}]}
        case.must_create(f"{RBAC}/clusterrolebindings", meta(role["name"]) | binding)
        case.wait_for_caches()

    how = {"headers": {"Impersonate-User": case.id}, "pick": name}
    signed = meta(f"example.com:{case.id}:a") | {
        "spec": {"signerName": f"example.com/{case.id}", "trustBundle": AUTHORITY}
    }
    grant("write", "clustertrustbundles", ["create", "patch"])
    case.post(f"{BUNDLES}?dryRun=All", meta(case.id) | {"spec": {"trustBundle": AUTHORITY}}, **how)
    case.post(BUNDLES, signed, **how)
    case.must_create(BUNDLES, signed)
    path = f"{BUNDLES}/{name(signed)}?dryRun=All"
    case.patch(path, {"metadata": {"finalizers": ["example.com/f"]}}, **how)
    case.patch(path, {"metadata": {"labels": {"a": "b"}}}, **how)
    grant("attest", "signers", ["attest"], resourceNames=["example.com/*"])
    case.patch(path, {"metadata": {"labels": {"a": "b"}}}, **how)
